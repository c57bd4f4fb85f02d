"""`compile`: run a function's operations as native code, and skip its Python where that is safe.

A call takes the first of these ways that applies:

1. A `Replay` whose guard holds runs, and no Python does.
2. The function really runs, with its operations deferred. Now and then that call is observed. If it
   used only what a guard can check and changed none of it, a replay is recorded.
3. Where deferring has not paid, the plain function runs.
"""

import functools
import os
import threading
import types
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, ParamSpec, TypeVar

from autograd_lite._compile.capture.deferral import Deferral
from autograd_lite._compile.capture.inputs import Inputs
from autograd_lite._compile.capture.observation import Reason
from autograd_lite._compile.capture.replay import Replay
from autograd_lite._compile.capture.script import MISS
from autograd_lite._compile.capture.segments import Segments
from autograd_lite._compile.capture.trial import Trial
from autograd_lite._compile.cpu.object_layout import PYTHON_IS_SUPPORTED
from autograd_lite._compile.runtime.profile import Profile
from autograd_lite._core import mode
from autograd_lite._objects.source import definition_line
from autograd_lite._program.program import Program
from autograd_lite._tensor.context import context
from autograd_lite._transforms.boundary import global_name
from autograd_lite.errors import TraceError, UnsupportedError

P = ParamSpec("P")
R = TypeVar("R")

MAX_REPLAYS = 64
MAX_CHANGES = (
    2  # recordings in a row that one changing value may cause, unless many replays come between
)
CALLS_TO_SETTLE = 16  # that many
FIRST_AUDIT = 8192  # the call at which a replay is first checked against the Python again


def compile(function: Callable[P, R], *, strict: bool = False) -> "Compiled[P, R]":
    """Run a function, a module or a whole training step as generated native code.

    The results and the effects are those of the plain function, whatever it does. It is fastest if
    it reads no tensor's value and changes no Python object, since later calls then skip its Python.

    Args:
        strict: Raise `TraceError` at a line that keeps Python running, in place of a warning.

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
    >>> step.why_slow()
    []
    """
    if not callable(function):
        raise TypeError(f"compile takes a function or a module, not a {type(function).__name__}")
    if not PYTHON_IS_SUPPORTED:
        raise UnsupportedError(
            "compile needs a 64-bit CPython that is not free-threaded. Call the plain function."
        )
    return Compiled(function, strict)


class _Backoff:
    """Exponential backoff: after each failure in a row, four times as many calls wait."""

    def __init__(self) -> None:
        self.failures = self._left = 0

    def fail(self, longest: int = 4096) -> None:
        self._left = min(4 ** min(self.failures, 6), longest) - 1
        self.failures += 1

    def waits(self) -> bool:
        self._left -= 1
        return self._left >= 0


class Compiled(Generic[P, R]):
    """A compiled function. Other attributes, such as `parameters`, are the original's."""

    def __init__(self, function: Callable[P, R], strict: bool = False) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._strict = function, strict
        self._capture = _Capture(function, strict)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if context.recorder or context.deferral or mode.observers or context.key_filters:
            return self._function(*args, **kwargs)
        capture = self._capture
        capture.calls += 1
        replays = capture.replays
        for replay in replays if capture.calls < capture.next_audit else ():
            result = replay.run(args, kwargs)
            if result is not MISS:
                if replay is not replays[0]:
                    capture.replays = [replay, *[x for x in replays if x is not replay]]
                return result
        return capture.run_python(args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._function, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        else:
            setattr(self._function, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._function, name)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return global_name(self) or (Compiled, (self._function, self._strict))

    @property
    def recordings(self) -> int:
        """How many programs have been compiled for the function."""
        return self._capture.recordings + len(self._capture.segments.executables)

    def why_slow(self) -> list[str]:
        """The lines that keep Python running or split the step, each with its fix."""
        return [str(reason) for reason in self._capture.reasons]

    @contextmanager
    def profile(self) -> Iterator[Profile]:
        """Time each kernel during the calls in this block. Call the function once before."""
        capture = self._capture
        if not capture.calls:
            raise RuntimeError("profile: call the compiled function once before profiling it.")
        report = Profile([*[x.executable for x in capture.replays], *capture.segments.executables])
        with report.measuring(lambda: capture.calls):
            yield report


class _Capture:
    """What one function's calls have taught, and the choice of a way for the next."""

    def __init__(self, function: Callable[..., Any], strict: bool) -> None:
        self._function, self._strict = function, strict
        self.replays: list[Replay] = []
        self.segments, self._inputs = Segments(), Inputs()
        self.reasons: list[Reason] = []
        self.calls = self.recordings = self._python_calls = 0
        self.next_audit = FIRST_AUDIT
        self._observing, self._deferring = _Backoff(), _Backoff()
        self._changes: dict[Reason, int] = {}  # how many recordings in a row each has caused
        self._replayed_before = 0
        self._distrusted = self._warned = False

    def run_python(self, args: Any, kwargs: Any) -> Any:
        """Make a call that no replay has taken."""
        self._python_calls += 1
        audited = []
        if self.calls >= self.next_audit:
            self.next_audit *= 2
            audited = [replay for replay in self.replays if replay.holds(args, kwargs)]
        if audited or self._strict or not (self._distrusted or self._observing.waits()):
            return self._observed(args, kwargs, audited)
        if self._deferring.waits():
            return self._function(*args, **kwargs)
        deferral = Deferral(self.segments)
        result = deferral.call(self._function, args, kwargs)
        deferral.flush()
        if deferral.wasted > deferral.saved and not self.segments.lockstep:
            self._deferring.fail()
        else:
            self._deferring.failures = 0
        return result

    def _observed(self, args: Any, kwargs: Any, audited: list[Replay]) -> Any:
        trial, recordings = Trial(self._function, args, kwargs, self._inputs), self.recordings
        if trial.is_inside_transform():
            return self._function(*args, **kwargs)
        changing = self._changing(trial.changes)
        deferral = Deferral(self.segments, observed=True, tentative=not self._observing.failures)
        result = trial.run(deferral, self._strict)
        if changing and not trial.reasons:
            trial.reasons.append(changing)
        try:
            replayed = MISS if trial.reasons else self._record(trial, audited, recordings)
            if self._strict and trial.reasons:
                raise TraceError(trial.reasons[0])
        except BaseException:
            deferral.exchange()
            raise
        if replayed is not MISS:
            return replayed
        deferral.tentative = trial.is_inside_transform()
        deferral.flush()
        if trial.reasons:
            self._give_up(trial.reasons)
        return result

    def _changing(self, changes: list[Reason]) -> Reason | None:
        """A value that has caused too many recordings for the replays that they gave."""
        replayed = self.calls - self._python_calls
        before = {} if replayed - self._replayed_before >= CALLS_TO_SETTLE else self._changes
        self._changes = {change: before.get(change, 0) + 1 for change in changes}
        self._replayed_before = replayed
        return next((x for x, count in self._changes.items() if count > MAX_CHANGES), None)

    def _record(self, trial: Trial, audited: list[Replay], recordings: int) -> Any:
        """Add a replay of an observed call. If that can take the call's place, give its result."""
        with _recording, trial.taken_back() as settle:
            if self.recordings != recordings:  # another thread has just made one
                return settle(self.replays[0])
            if (recording := trial.record()) is None:
                return MISS
            program = recording.whole_program()
            audited = [x for x in audited if str(x.program.inputs) == str(program.inputs)]
            if audited and not _same_operations(audited[0].program, program):
                trial.reasons.append(Reason(definition_line(self._function), _UNSEEN))
                self.replays, self._distrusted = [], True
                return MISS
            return settle(audited[0] if audited else self._add(trial.replay(recording)))

    def _add(self, replay: Replay) -> Replay:
        self.reasons, self.recordings = [], self.recordings + 1
        if len(self.replays) < MAX_REPLAYS:
            self._observing.failures = 0
        else:
            self.reasons = [Reason(definition_line(self._function), _TOO_MANY)]
            self._observing.fail()
        self.replays = [replay, *self.replays[: MAX_REPLAYS - 1]]
        return replay

    def _give_up(self, reasons: list[Reason]) -> None:
        self.reasons = reasons
        self._observing.fail(longest=256)  # in a notebook, the line may soon be gone
        lasting = self._observing.failures > 1 or not all(reason.passing for reason in reasons)
        if lasting and not self._warned:
            self._warned = True
            name = getattr(self._function, "__name__", type(self._function).__name__)
            warnings.warn(
                f"{name} runs its Python on every call, which is right but slower. "
                f"{reasons[0]}\nThe compiled function's why_slow() lists all such lines.",
                stacklevel=5,
            )


def _same_operations(a: Program, b: Program) -> bool:
    return a.structural_hash(identify=type) == b.structural_hash(identify=type)


_UNSEEN = (
    "The function's operations changed although nothing that its guard checks did, so earlier "
    "calls may have been stale. Please report this."
)
_TOO_MANY = (
    f"The function has had more than {MAX_REPLAYS} shapes or settings. Pad its arguments to a few "
    "sizes."
)
_recording = threading.RLock()  # recording swaps values in the user's objects for a moment


def _unlock_after_fork() -> None:
    global _recording
    _recording = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_after_fork)
