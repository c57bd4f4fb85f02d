"""`compile`: record a function once per situation, and replay it as native code."""

import dataclasses
import functools
import os
import threading
import types
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, ParamSpec, TypeVar

from autograd_lite._compile.capture.bytecode_names import CodeLog
from autograd_lite._compile.capture.inputs import Inputs, kind_of
from autograd_lite._compile.capture.reachable import Reachable
from autograd_lite._compile.capture.recording import (
    Kind,
    NeedsPlainCall,
    Recording,
    Source,
    record,
    restore_abandoned,
)
from autograd_lite._compile.capture.replay import Replay
from autograd_lite._compile.capture.script import MISS
from autograd_lite._compile.capture.side_effects import StateBefore
from autograd_lite._compile.cpu.object_layout import PYTHON_IS_SUPPORTED
from autograd_lite._compile.runtime.profile import Profile
from autograd_lite._core import mode
from autograd_lite._objects.source import SourceLine, user_line
from autograd_lite._objects.tree import Structure, flatten, is_record, kinds
from autograd_lite._ops.mathematics import floor_divide, remainder
from autograd_lite._program.program import Var
from autograd_lite._program.recorder import Capture
from autograd_lite._tensor.context import context
from autograd_lite._tensor.tensor import Tensor
from autograd_lite._transforms.boundary import global_name
from autograd_lite.errors import TraceError, UnsupportedError

P = ParamSpec("P")
R = TypeVar("R")

MAX_REPLAYS = 64
MISSES_BEFORE_WARNING = 8  # recordings in a row before a warning
_recording = threading.RLock()  # recording swaps values in the user's objects for a moment


def _forget_recordings() -> None:
    """In a forked child, the threads that were recording are gone."""
    global _recording
    _recording = threading.RLock()
    restore_abandoned()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_recordings)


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
    >>> [step(ag.zeros(2)).item() for _ in range(3)]
    [5.0, 1.25, 0.3125]
    """
    if not callable(function):
        raise TypeError(f"compile takes a function or a module, not a {type(function).__name__}")
    if not PYTHON_IS_SUPPORTED:
        raise UnsupportedError(
            "compile needs a 64-bit CPython that is not free-threaded. Call the plain function."
        )
    return Compiled(function)


class Compiled(Generic[P, R]):
    """A compiled function. Other attributes, such as `parameters`, are the original's."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._replays: list[Replay] = []
        self._name = getattr(function, "__name__", "self")
        self._inputs = Inputs()
        self._misses = 0  # recordings in a row that a changed Python value caused
        self._failures = 0  # recordings in a row that could not be replayed
        self._backoff = 0  # calls to run plainly before the next try
        self.recordings = 0
        """How many times the function has been recorded."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if context.recorder is not None or mode.observers or context.key_filters:
            return self._function(*args, **kwargs)
        replays = self._replays
        for replay in replays:
            result = replay.run(args, kwargs)
            if result is not MISS:
                if replay is not replays[0]:
                    self._replays = [replay, *[other for other in replays if other is not replay]]
                self._misses = 0
                return result
        with _recording:
            recorded_meanwhile = self._replays is not replays  # by another thread
            new = None if recorded_meanwhile else self._new_replay(args, kwargs)
        if recorded_meanwhile:
            return self(*args, **kwargs)
        result = MISS if new is None else new.run(args, kwargs)
        return self._function(*args, **kwargs) if result is MISS else result

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._function, name)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return global_name(self) or (compile, (self._function,))

    @contextmanager
    def profile(self) -> Iterator[Profile]:
        """Time each kernel during the calls in this block. Call the function once before."""
        report = Profile([replay.executable for replay in self._replays])
        with report.measuring():
            yield report

    def _new_replay(self, args: Any, kwargs: Any) -> Replay | None:
        """Record this call, or return None if the plain function has to run."""
        if self._backoff:
            self._backoff -= 1
            return None
        leaves, arguments = self._take_apart(args, kwargs)
        if _inside_transform(leaves):
            return None
        constants = [leaf for leaf in leaves if kind_of(leaf) is Kind.CONSTANT]
        roots = [(self._name, self._function)]
        roots += [("argument", value) for value in (*constants, *kinds(arguments))]
        surroundings = Reachable(roots)
        if _inside_transform(surroundings.tensors):
            return None
        try:
            with self._inputs.unpinned_on_failure():
                recording, reachable = self._record(leaves, arguments, roots, surroundings)
        except NeedsPlainCall as reason:
            warnings.warn(f"{self._name} runs without compiling, since {reason}.", stacklevel=3)
            self._backoff = 2**self._failures - 1  # exponential backoff: the reason may pass
            self._failures += 1
            return None
        for source in recording.sources:
            if source.place:
                reachable.release(source.place)
        replay = Replay(recording, reachable)
        self._replays = [replay, *self._replays[: MAX_REPLAYS - 1]]
        self._failures = 0
        self.recordings += 1
        return replay

    def _take_apart(self, args: Any, kwargs: Any) -> tuple[list[Any], Structure]:
        """The leaves of the arguments, after learning from what has changed since the last call."""
        leaves, arguments = flatten((args, kwargs), self._inputs.fields)
        changes = self._inputs.learn(self._replays[0], leaves, arguments) if self._replays else []
        self._misses += bool(changes)
        if changes and self._misses == MISSES_BEFORE_WARNING:
            warnings.warn(
                f"every call is compiled anew, which is slow, since {changes[0]} keeps changing. "
                "Keep that value in a Tensor.",
                stacklevel=4,
            )
        if any(is_record(type(leaf)) for leaf in leaves):  # it may be one to open by now
            return flatten((args, kwargs), self._inputs.fields)
        return leaves, arguments

    def _record(
        self, leaves: list[Any], arguments: Structure, roots: list[Any], surroundings: Reachable
    ) -> tuple[Recording, Reachable]:
        """A recording, and the Python state that it depends on. That state is left as it was."""
        watch = StateBefore(surroundings)
        while True:
            sources = self._inputs.sources(leaves, surroundings)
            attempt = functools.partial(record, self._function, arguments, list(sources.values()))
            ran = CodeLog()
            try:
                with ran.listening():
                    recording = attempt()
            except BaseException as error:
                watch.undo()
                if isinstance(error, Exception) and self._inputs.pin(sources):
                    continue  # perhaps Python had to read a value that was made an input
                raise
            recording.flags = watch.flags()
            watch.refuse_changes(attempt)
            reachable = Reachable(roots, ran)
            tests_types = not reachable.user_names.isdisjoint(("isinstance", "type"))
            disguised = tests_types or _loses_python_types(recording)
            if not (disguised and self._inputs.pin(sources, declared=False)):
                break
        if reachable.refusal:
            raise reachable.refusal
        if tests_types:
            _refuse_disguised_arrays(recording.sources, reachable)
        unwatched = reachable.places.keys() - surroundings.places.keys()
        if reachable.uncertain or unwatched:
            first, watch = recording, StateBefore(reachable)
            recording = attempt()
            recording.flags = watch.flags()
            watch.refuse_changes(attempt)
            _refuse_differences(first, recording)
        return recording, reachable


def _inside_transform(values: Iterable[Any]) -> bool:
    return any(isinstance(x, Tensor) and x._current()._trace.level for x in values)


def _loses_python_types(recording: Recording) -> bool:
    """Whether `%`, `//` or a comparison of floats gave a NumPy type, where Python's would not."""
    return any(
        (step.op in (remainder, floor_divide) or step.outputs[0].dtype == bool)
        and all(x.weak if type(x) is Var else type(x) in (int, float) for x in step.operands)
        for step in recording.program.instructions
    )


def _refuse_disguised_arrays(sources: list[Source], reachable: Reachable) -> None:
    """An array's stand-in is a tensor, so a test of its type would take the wrong branch."""
    has_arrays = any(source.kind is Kind.ARRAY and not source.place for source in sources)
    if has_arrays and not reachable.user_names.isdisjoint(("ndarray", "Tensor")):
        raise NeedsPlainCall("it may test whether an argument is an array. Pass tensors")


def _refuse_differences(first: Recording, second: Recording) -> None:
    """Raise if two recordings of one call differ, as they do if a clock was read."""
    for (line, a), (_, b) in zip(_outline(first), _outline(second), strict=True):
        if a != b:
            raise TraceError(
                f"{line or user_line()}\nThis uses a value that differs from call to call, "
                "such as a clock, an iterator or np.random, which a compiled function cannot "
                "replay. Pass it in."
            )


def _outline(recording: Recording) -> Iterator[tuple[SourceLine | None, str]]:
    """Each line of the program's text, with the user's line that it came from."""
    results = [r.value for r in recording.results if type(r.value) is not Capture]
    program = dataclasses.replace(recording.program, outputs=[*recording.writes.values(), *results])
    origins = [None, *[step.line for step in program.instructions], None]
    return zip(origins, program.lines(identify=type), strict=True)
