"""`compile`: record a function once per situation, and replay it as native code."""

import functools
import threading
import types
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from autograd_lite._compile.entry import MISS, Entry
from autograd_lite._compile.profile import Profile
from autograd_lite._compile.reachable import Reachable, same, same_content
from autograd_lite._compile.recording import Kind, NeedsPlainCall, Recording, Source, record
from autograd_lite._compile.side_effects import Watch
from autograd_lite._compile.simplify import frozen
from autograd_lite._compile.target import PYTHON_IS_SUPPORTED
from autograd_lite._graph.mode import mode, user_line
from autograd_lite._graph.program import Var
from autograd_lite._tensor.tensor import Tensor
from autograd_lite._tree import Structure, flatten
from autograd_lite.errors import TraceError, UnsupportedError

P = ParamSpec("P")
R = TypeVar("R")

MAX_ENTRIES = 64
_recording = threading.RLock()  # recording swaps values in the user's objects for a moment


def compile(function: Callable[P, R]) -> "Compiled[P, R]":
    """Run a function, a module or a whole training step as generated native code.

    The result and the effects on tensors are those of the plain function. The first call records
    and compiles it; so does any later call for which a shape or a Python value has changed.

    >>> import autograd_lite as ag
    >>> w = ag.Tensor([1.0, 2.0], requires_grad=True)
    >>> @ag.compile
    ... def step(x):
    ...     w.grad = None
    ...     loss = ((w - x) ** 2).sum()
    ...     loss.backward()
    ...     w.assign(w - 0.25 * w.grad)
    ...     return loss
    >>> [step(np.zeros(2)).item() for _ in range(3)]
    [5.0, 1.25, 0.3125]
    """
    if not callable(function):
        raise TypeError(f"compile takes a function or a module, not a {type(function).__name__}")
    if not PYTHON_IS_SUPPORTED:
        raise UnsupportedError(
            "compile needs a 64-bit CPython that is not free-threaded. Call the plain function."
        )
    return Compiled(function)


def _kind(value: Any) -> Kind:
    """How a value that changes between calls enters the program."""
    if isinstance(value, Tensor):
        return Kind.TENSOR
    if isinstance(value, np.ndarray | np.floating) and value.dtype.kind in "fciub":
        return Kind.ARRAY
    return Kind.FLOAT if type(value) is float else Kind.CONSTANT


class Compiled(Generic[P, R]):
    """A compiled function. Other attributes, such as `parameters`, are the original's."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._entries: list[Entry] = []
        self._moving: set[Any] = set()  # arguments and places whose values have changed before
        self._pinned: set[Any] = set()  # those that Python has to read, so they cannot be inputs
        self._misses = 0
        self.recordings = 0
        """How many times the function has been recorded."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if mode.recorder is not None or mode.observers or mode.key_filters:
            return self._function(*args, **kwargs)
        entries = self._entries
        for entry in entries:
            result = entry.replay(args, kwargs)
            if result is not MISS:
                if entry is not entries[0]:
                    self._entries = [entry, *[other for other in entries if other is not entry]]
                self._misses = 0
                return result
        with _recording:
            new = self._new_entry(args, kwargs)
        result = MISS if new is None else new.replay(args, kwargs)
        return self._function(*args, **kwargs) if result is MISS else result

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._function, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return compile, (self._function,)

    @contextmanager
    def profile(self) -> Iterator[Profile]:
        """Time each kernel during the calls in this block. Call the function once before."""
        report = Profile([entry.executable for entry in self._entries])
        with report.measuring():
            yield report

    def _new_entry(self, args: Any, kwargs: Any) -> Entry | None:
        """Record this call, or return None if the plain function has to run."""
        leaves, structure = flatten((args, kwargs))
        roots = [("argument", leaf) for leaf in leaves if _kind(leaf) is Kind.CONSTANT]
        name = getattr(self._function, "__name__", "self")
        reachable = Reachable([(name, self._function), *roots])
        tensors = [*reachable.tensors, *[leaf for leaf in leaves if isinstance(leaf, Tensor)]]
        if any(tensor._current()._trace.level for tensor in tensors):
            return None  # inside a transform
        self._learn(leaves, structure)
        try:
            recording = self._record(leaves, structure, reachable)
        except NeedsPlainCall as reason:
            warnings.warn(f"{name} runs without compiling, since {reason}.", stacklevel=3)
            return None
        for source in recording.sources:
            if source.place:
                reachable.release(source.value)
        entry = Entry(recording, structure, reachable)
        self._entries = [entry, *self._entries[: MAX_ENTRIES - 1]]
        self.recordings += 1
        return entry

    def _learn(self, leaves: list[Any], structure: Structure) -> None:
        """Note what has changed since the last recording, so that it can become an input."""
        if not self._entries:
            return
        last, paths = self._entries[0], []
        stale = {id(x) for x, _, kept in last.reachable.contents if not same_content(x, kept)}
        for identity, (place, value) in last.reachable.places.items():
            if not same(now := place.get(), value) or id(value) in stale:
                paths.append(place.path)
                if _kind(now) is _kind(value):
                    self._moving.add(identity)
        for i, (leaf, before) in enumerate(zip(leaves, last.constants, strict=False)):
            if structure == last.structure and before is not None and not same(leaf, before):
                paths.append(f"an argument that is now {leaf!r}")
                self._moving.add(i)
        self._misses += bool(paths)
        if self._misses == 8:
            warnings.warn(
                f"every call is compiled anew, which is slow, since {paths[0]} keeps changing. "
                "Keep that value in a Tensor.",
                stacklevel=4,
            )

    def _sources(self, leaves: list[Any], reachable: Reachable) -> dict[Any, Source]:
        # A stand-in for a float or an array would take another branch of a test on its type.
        swappable = reachable.user_names.isdisjoint(("isinstance", "type"))
        sources: dict[Any, Source] = {}
        for i, leaf in enumerate(leaves):
            fixed = type(leaf) is float and (
                i not in self._moving or i in self._pinned or not swappable
            )
            sources[i] = Source(leaf, Kind.CONSTANT if fixed else _kind(leaf))
        for identity, (place, value) in reachable.places.items():
            kind = _kind(value)
            if (
                kind is Kind.CONSTANT
                or identity in self._pinned
                or isinstance(place.holder, types.MappingProxyType)
            ):
                continue
            declared = type(place.key) is str and place.key in getattr(
                type(place.holder), "runtime_keys", ()
            )
            if declared or (identity in self._moving and (swappable or kind is Kind.TENSOR)):
                sources[identity] = Source(value, kind, place)
        return sources

    def _record(self, leaves: list[Any], structure: Structure, reachable: Reachable) -> Recording:
        watch = Watch(reachable)
        while True:
            sources = self._sources(leaves, reachable)
            attempt = functools.partial(record, self._function, structure, list(sources.values()))
            try:
                recording = attempt()
                break
            except Exception:
                watch.undo()
                swapped = [
                    key
                    for key, s in sources.items()
                    if s.kind is Kind.FLOAT or (s.place and s.kind is Kind.ARRAY)
                ]
                if not swapped:
                    raise
                self._pinned.update([key for key in swapped if key in self._moving] or swapped)
        watch.refuse_changes(attempt)
        if reachable.uncertain:
            first, recording = recording, attempt()
            _refuse_differences(first, recording)
        return recording


def _refuse_differences(first: Recording, second: Recording) -> None:
    """Raise if two recordings of one call differ, as they do if a clock was read."""

    def outline(operands: Any) -> Any:
        return [
            x.tobytes() if isinstance(x, np.ndarray) else repr(x) if type(x) is Var else frozen(x)
            for x in operands
        ]

    steps = [
        [(step.line, step.op.name, outline(step.operands)) for step in r.program.instructions]
        for r in (first, second)
    ]
    ends = [
        outline(
            [
                *r.writes.values(),
                *[x.value for x in r.results if x.tensor is not None or x.kind is not Kind.TENSOR],
            ]
        )
        for r in (first, second)
    ]
    if steps[0] != steps[1] or ends[0] != ends[1]:
        line = next((a[0] for a, b in zip(*steps, strict=False) if a != b), None) or user_line()
        raise TraceError(
            f"{line}\nThis uses a value that differs from call to call, such as a clock, an "
            "iterator or np.random, which a compiled function cannot replay. Pass it in."
        )
