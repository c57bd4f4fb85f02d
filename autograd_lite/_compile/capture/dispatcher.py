"""`Dispatcher`: the choice of a way to make each call of a compiled function.

A call takes the first of these ways that applies:

1. A `Replay` whose guard holds runs, and no Python does.
2. The function really runs, with its operations deferred. Now and then that call is observed. If it
   used only what a guard can check and changed none of it, a replay is recorded. If that is true of
   most of its statements, those are outlined, and get a dispatcher of their own.
3. Where deferring has not paid, the function runs without it.
"""

import os
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any

from autograd_lite._compile.capture.defer.deferral import Deferral
from autograd_lite._compile.capture.defer.journal import Journal
from autograd_lite._compile.capture.defer.segments import Segments
from autograd_lite._compile.capture.inputs import Inputs
from autograd_lite._compile.capture.observe.observation import Reason
from autograd_lite._compile.capture.outlining import Source, has_source
from autograd_lite._compile.capture.record.replay import Replay
from autograd_lite._compile.capture.record.script import MISS
from autograd_lite._compile.capture.trial import Trial
from autograd_lite._compile.runtime.executable import Executable
from autograd_lite._core import mode
from autograd_lite._objects.source import definition_line
from autograd_lite._program.program import Program
from autograd_lite._tensor.context import context
from autograd_lite.errors import TraceError

MAX_REPLAYS = 64
# One changing value may cause so many recordings in a row, unless so many replays come between.
MAX_CHANGES, CALLS_TO_SETTLE = 2, 16
FIRST_AUDIT = 8192  # the call at which a replay is first checked against the Python again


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


class Dispatcher:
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
        self._plain: Any = function.__func__ if type(function) is types.MethodType else function
        self._may_outline = not strict
        self._part: Dispatcher | None = None  # that of the outlined statements
        self._outlined: Any = None  # the function that calls it

    def programs(self) -> int:
        """How many have been compiled."""
        own = self.recordings + len(self.segments.executables)
        return own + (self._part.programs() if self._part else 0)

    def executables(self) -> list[Executable]:
        """Those that a call may run."""
        own = [*[replay.executable for replay in self.replays], *self.segments.executables]
        return own + (self._part.executables() if self._part else [])

    def call(self, args: Any, kwargs: Any) -> Any:
        """What the function gives for these arguments."""
        if context.recorder or context.deferral or mode.observers or context.key_filters:
            return self._function(*args, **kwargs)
        self.calls = calls = self.calls + 1
        if calls < self.next_audit:
            replays = self.replays
            for replay in replays:
                result = replay.run(args, kwargs)
                if result is not MISS:
                    if replay is not replays[0]:
                        self._move_to_front(replay)
                    return result
        return self._run_python(args, kwargs)

    def _move_to_front(self, replay: Replay) -> None:
        self.replays = [replay, *[x for x in self.replays if x is not replay]]

    def _run_python(self, args: Any, kwargs: Any) -> Any:
        self._python_calls += 1
        audited = []
        if self.calls >= self.next_audit:
            self.next_audit *= 2
            audited = [replay for replay in self.replays if replay.holds(args, kwargs)]
        if audited or self._strict or not (self._distrusted or self._observing.waits()):
            return self._observed(args, kwargs, audited)
        function = self._outlined if self._part and self._outline_holds() else self._function
        if self._deferring.waits():
            return Journal().call(function, args, kwargs)
        deferral = Deferral(self.segments)
        result = deferral.call(function, args, kwargs)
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
        # What may yet be replayed, as a whole or in part, is not worth compiling in another form.
        outlining = self._may_outline and (self._part or not self._observing.failures)
        tentative = bool(outlining) or not self._observing.failures
        deferral = Deferral(self.segments, observed=True, tentative=tentative)
        deferral.compiles = not (outlining and has_source(self._plain))
        trial.run(deferral, self._strict)
        if changing and not trial.reasons:
            trial.reasons.append(changing)
        try:
            if not trial.reasons:
                self._record(trial, audited, recordings)
            if self._strict and trial.reasons:
                raise TraceError(trial.reasons[0])
        except BaseException:
            deferral.journal.undo()
            raise
        if trial.result is MISS:  # so nothing has happened yet
            return Journal().call(self._function, args, kwargs)
        deferral.tentative = trial.is_inside_transform() or not deferral.compiles
        deferral.flush()
        if trial.reasons:
            self._outline(trial)
            self._give_up(trial.reasons)
        return trial.result

    def _outline(self, trial: Trial) -> None:
        """Give the statements that need no Python a dispatcher of their own, if there are some."""
        if self._part or not self._may_outline or self.segments.lockstep:
            return
        source, self._code = Source.of(self._plain), getattr(self._plain, "__code__", None)
        outlined = source and source.outlined(trial.lines, self._adopt)
        self._may_outline, self._outlined = outlined is not None, outlined
        if outlined and isinstance(self._function, types.MethodType):
            self._outlined = types.MethodType(outlined, self._function.__self__)

    def _adopt(self, run: Callable[..., Any]) -> Callable[..., Any]:
        part = self._part = Dispatcher(run, strict=False)
        part._warned, part._may_outline = True, False

        def call(*args: Any) -> Any:
            deferral, journal = context.deferral, context.journal
            if deferral is not None:
                deferral.flush()
            journal.forget()  # it would keep the replay from updating in place
            try:
                context.deferral = context.journal = None
                return part.call(args, {})
            finally:
                context.deferral, context.journal = deferral, journal

        return call

    def _outline_holds(self) -> bool:
        """Whether the part replays, and the function is still the one that it was taken from."""
        part: Any = self._part
        steady = part._observing.failures < 2 and part.recordings <= 4 + part.calls // 64
        self._may_outline &= steady and self._plain.__code__ is self._code
        return self._may_outline

    def _changing(self, changes: list[Reason]) -> Reason | None:
        """A value that has caused too many recordings for the replays that they gave."""
        replayed = self.calls - self._python_calls
        before = {} if replayed - self._replayed_before >= CALLS_TO_SETTLE else self._changes
        self._changes = {change: before.get(change, 0) + 1 for change in changes}
        self._replayed_before = replayed
        return next((x for x, count in self._changes.items() if count > MAX_CHANGES), None)

    def _record(self, trial: Trial, audited: list[Replay], recordings: int) -> None:
        """Add a replay of an observed call, and let it take the call's place."""
        with _recording, trial.taken_back() as settle:
            if self.recordings != recordings:  # another thread has just made one
                return settle(self.replays[0])
            if (recording := trial.record()) is None:
                return None
            program = recording.whole_program()
            audited = [x for x in audited if str(x.program.inputs) == str(program.inputs)]
            if audited and not _same_operations(audited[0].program, program):
                trial.reasons.append(Reason(definition_line(self._function), _UNSEEN))
                self.replays, self._distrusted = [], True
                return None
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
        lasting = self._observing.failures > 0 or not all(reason.passing for reason in reasons)
        if lasting:
            self._observing.failures = max(self._observing.failures, 3)
        # In a notebook the line may soon be gone, which matters less if most of the step replays.
        self._observing.fail(longest=4096 if self._part and self._may_outline else 256)
        if lasting and not self._warned:
            self._warned = True
            name = getattr(self._function, "__name__", type(self._function).__name__)
            warnings.warn(
                f"{name} runs its Python on every call, which is right but slower. "
                f"{reasons[0]}\nThe compiled function's why_slow() lists all such lines.",
                stacklevel=6,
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
