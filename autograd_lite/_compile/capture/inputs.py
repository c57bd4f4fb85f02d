"""`Inputs`: which values a recording takes as inputs, and which as constants.

Tensors and array arguments are always inputs. Any other value starts as a constant. If it changes,
it is *moving*, and becomes an input. If Python then has to read it, it is *pinned* as a constant.
An argument is known by its position among the leaves, and a place by its identity.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from autograd_lite._compile.capture.places import Place, same, same_content
from autograd_lite._compile.capture.reachable import Reachable
from autograd_lite._compile.capture.recording import Kind, Source
from autograd_lite._compile.capture.replay import Replay
from autograd_lite._core.dtypes import is_number
from autograd_lite._objects.tree import Structure, field_names, is_record
from autograd_lite._tensor.tensor import Tensor


def kind_of(value: Any) -> Kind:
    """How a value that changes between calls enters the program."""
    if isinstance(value, Tensor):
        return Kind.TENSOR
    if isinstance(value, np.ndarray | np.floating) and is_number(value):
        return Kind.ARRAY
    return Kind.FLOAT if type(value) is float else Kind.CONSTANT


class Inputs:
    """What one compiled function has learnt from its calls so far."""

    def __init__(self) -> None:
        self._moving: set[Any] = set()
        self._pinned: set[Any] = set()
        self._opened: set[type] = set()

    def fields(self, record: Any) -> Iterable[str] | None:
        """A record's fields, if its kind comes anew with each call, so that they are inputs."""
        return field_names(record) if type(record) in self._opened else None

    def learn(self, last: Replay, leaves: list[Any], arguments: Structure) -> list[str]:
        """Note what has changed since `last` was recorded, and describe each change."""
        changes, state = [], last.reachable
        stale = {id(live) for live, _, kept in state.contents if not same_content(live, kept)}
        for identity, (place, value) in state.places.items():
            if not same(now := place.get(), value) or id(value) in stale:
                changes.append(place.path)
                if kind_of(now) is kind_of(value):
                    self._moving.add(identity)
        changes += [path for live, path, kept in state.containers if len(live) != len(kept)]
        for i, before in last.constants.items() if arguments == last.arguments else ():
            if not same(now := leaves[i], before):
                changes.append(f"an argument that is now {now!r}")
                self._moving.add(i)
                if is_record(type(now)) and type(now) is type(before):
                    self._opened.add(type(now))
        return changes

    def sources(self, leaves: list[Any], reachable: Reachable) -> dict[Any, Source]:
        """Every argument, and then the places that are inputs."""
        sources: dict[Any, Source] = {}
        for i, leaf in enumerate(leaves):
            settled = type(leaf) is float and i not in self._moving
            pinned = i in self._pinned and isinstance(leaf, float | np.floating)
            sources[i] = Source(leaf, Kind.CONSTANT if settled or pinned else kind_of(leaf))
        for identity, (place, value) in reachable.places.items():
            wanted = identity in self._moving or _is_declared(place)
            if wanted and identity not in self._pinned and kind_of(value) is not Kind.CONSTANT:
                sources[identity] = Source(value, kind_of(value), place)
        return sources

    def pin(self, sources: dict[Any, Source], declared: bool = True) -> bool:
        """Make some inputs constants again, declared ones last. False if there are none."""
        optional = {key: source for key, source in sources.items() if _can_be_constant(source)}
        undeclared = [key for key, s in optional.items() if not (s.place and _is_declared(s.place))]
        chosen = undeclared or (list(optional) if declared else [])
        self._pinned.update(chosen)
        return bool(chosen)

    @contextmanager
    def unpinned_on_failure(self) -> Iterator[None]:
        """If the block fails even so, what it pinned was not the cause."""
        before = set(self._pinned)
        try:
            yield
        except BaseException:
            self._pinned = before
            raise


def _is_declared(place: Place) -> bool:
    """Whether its holder asks for it to be an input from the start, as for a learning rate."""
    return type(place.key) is str and place.key in getattr(type(place.holder), "runtime_keys", ())


def _can_be_constant(source: Source) -> bool:
    if source.kind is Kind.ARRAY:
        return source.place is not None or isinstance(source.value, np.floating)
    return source.kind is Kind.FLOAT
