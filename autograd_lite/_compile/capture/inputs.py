"""`Inputs`: which values a recording takes as inputs, and which as constants.

Tensors, array arguments and large arrays are always inputs. Any other value starts as a constant.
If it changes, it is *moving*, and becomes an input. If Python then has to read it, it is *pinned*
as a constant. An argument is known by its position among the leaves, and a place by its identity.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from autograd_lite._compile.capture.observe.observation import Reason
from autograd_lite._compile.capture.observe.places import Place, same
from autograd_lite._compile.capture.observe.reachable import Reachable
from autograd_lite._compile.capture.record.recording import Kind, Source
from autograd_lite._core.dtypes import is_number
from autograd_lite._objects.source import SourceLine
from autograd_lite._objects.tree import Structure, field_names, is_record
from autograd_lite._tensor.tensor import Tensor


def kind_of(value: Any) -> Kind:
    """How a value that changes between calls enters the program."""
    if issubclass(type(value), Tensor):
        return Kind.TENSOR
    is_array = type(value) in (np.ndarray, np.memmap) or issubclass(type(value), np.floating)
    if is_array and is_number(value):
        return Kind.ARRAY
    return Kind.FLOAT if type(value) is float else Kind.CONSTANT


class Inputs:
    """What one compiled function has learnt from its calls so far."""

    def __init__(self) -> None:
        self._moving: set[Any] = set()
        self._pinned: set[Any] = set()
        self._opened: set[type] = set()
        self._last: tuple[Reachable, dict[int, Any], Structure] | None = None

    def fields(self, record: Any) -> Iterable[str] | None:
        """A record's fields, if its kind comes anew with each call, so that they are inputs."""
        return field_names(record) if type(record) in self._opened else None

    def remember(self, state: Reachable, leaves: list[Any], arguments: Structure) -> None:
        """Keep what an observed call used, to see later what has changed."""
        constants = {
            i: x for i, x in enumerate(leaves) if kind_of(x) in (Kind.CONSTANT, Kind.FLOAT)
        }
        self._last = state, constants, arguments

    def learn(self, leaves: list[Any], arguments: Structure, line: SourceLine) -> list[Reason]:
        """Note what has changed since the last observed call, and describe what cannot move."""
        if self._last is None:
            return []
        state, constants, last_arguments = self._last
        stuck, changed = [], dict(state.changes())
        for identity, (place, value) in state.places.items():
            has_changed = changed.pop(identity, None) or id(value) in changed
            if has_changed and not self._moves(identity, place.get(), value):
                stuck.append((state.lines[identity], place.path))
        held = {id(value) for _, value in state.places.values() if kind_of(value) is Kind.ARRAY}
        stuck += [(state.lines[key], path) for key, path in changed.items() if key not in held]
        for i, before in constants.items() if arguments == last_arguments else ():
            if not same(now := leaves[i], before):
                if not self._moves(i, now, before):
                    stuck.append((line, f"argument {i + 1}, of type {type(now).__name__}"))
                if is_record(type(now)) and type(now) is type(before):
                    self._opened.add(type(now))
        text = "This uses {}, which keeps changing. Keep that value in a Tensor."
        return [Reason(line, text.format(path)) for line, path in stuck]

    def _moves(self, key: Any, now: Any, before: Any) -> bool:
        """Make a value that has changed an input. False if it cannot be one."""
        if kind_of(now) is kind_of(before):
            self._moving.add(key)
        return kind_of(now) is not Kind.CONSTANT and key not in self._pinned

    def sources(self, leaves: list[Any], reachable: Reachable) -> dict[Any, Source]:
        """Every argument, and then the places that are inputs."""
        sources: dict[Any, Source] = {}
        for i, leaf in enumerate(leaves):
            settled = type(leaf) is float and i not in self._moving
            pinned = i in self._pinned and isinstance(leaf, float | np.floating)
            sources[i] = Source(leaf, Kind.CONSTANT if settled or pinned else kind_of(leaf))
        for identity, (place, value) in reachable.places.items():
            wanted = identity in self._moving or _is_declared(place)
            wanted = id(value) in reachable.large or (wanted and identity not in self._pinned)
            if wanted and kind_of(value) is not Kind.CONSTANT:
                sources[identity] = Source(value, kind_of(value), place)
        return sources

    def pin(self, sources: dict[Any, Source]) -> bool:
        """Make some inputs constants again, declared ones last. False if there are none."""
        optional = {key: source for key, source in sources.items() if _can_be_constant(source)}
        optional = {key: source for key, source in optional.items() if key not in self._pinned}
        undeclared = [key for key, s in optional.items() if not (s.place and _is_declared(s.place))]
        chosen = undeclared or list(optional)
        self._pinned.update(chosen)
        return bool(chosen)

    @contextmanager
    def unpinned_on_failure(self) -> Iterator[Callable[[], None]]:
        """Unless the block calls what it is given, what it pinned was not the cause."""
        kept = set(self._pinned)
        try:
            yield lambda: kept.update(self._pinned)
        finally:
            self._pinned = kept


def _is_declared(place: Place) -> bool:
    """Whether its holder asks for it to be an input from the start, as for a learning rate."""
    return type(place.key) is str and place.key in getattr(type(place.holder), "runtime_keys", ())


def _can_be_constant(source: Source) -> bool:
    if source.kind is Kind.ARRAY:
        return source.place is not None or isinstance(source.value, np.floating)
    return source.kind is Kind.FLOAT
