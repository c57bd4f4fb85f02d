"""Watching a call, instruction by instruction, to learn whether its Python could be skipped."""

import gc
import sys
import sysconfig
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

from autograd_lite._compile.capture.observe.bytecode import uses
from autograd_lite._compile.capture.observe.kinds import OURS
from autograd_lite._compile.capture.observe.places import Place
from autograd_lite._compile.capture.observe.reachable import NOT_LOADED, Reachable
from autograd_lite._compile.capture.outlining import Activity
from autograd_lite._objects.reach import ENTROPY
from autograd_lite._objects.source import SourceLine, library, user_line
from autograd_lite._tensor.context import context

MAX_INSTRUCTIONS_WATCHED = 3_000_000
_INSTALLED = sysconfig.get_path("purelib"), sysconfig.get_path("platlib")
_STATEFUL = tuple(f"{OURS}.{name}" for name in ("nn", "optim", "distributed", "_transforms.custom"))
_DRAW_FIX = "Use nn.Dropout, ag.rand or ag.randn, or pass the values in."


class Reason(NamedTuple):
    """Why Python has to run. One that is `passing` may not hold on the next call."""

    line: SourceLine
    text: str
    passing: bool = False

    def __str__(self) -> str:
        return f"{self.line}\n{self.text}"


class Diverged(BaseException):
    """Ends a recording at the first instruction that the real call did not run there."""

    def __init__(self, line: SourceLine) -> None:
        self.line = line


class _Tracer:
    """Sees the instructions of the user's code. A debugger still gets its events."""

    def __init__(self) -> None:
        self._debugger: Any = None
        self._ignored: dict[int, CodeType] = {}
        self._importing: FrameType | None = None
        self.complete = self._collects = False
        self.error: BaseException | None = None  # the last one that reached the user's code

    @contextmanager
    def tracing(self) -> Iterator[None]:
        outer = sys.gettrace()
        self._debugger = outer if isinstance(outer, FunctionType | MethodType) else None
        sys._getframe().f_trace_opcodes = True  # or Python 3.12 sends no such events
        ignored, start = self._ignored, self._start

        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            return None if id(frame.f_code) in ignored else start(frame, event, argument)

        trace.is_ours = True  # type: ignore[attr-defined]
        self._collects = gc.isenabled()
        try:
            gc.disable()  # what the collector runs in between would seem to be part of the call
            sys.settrace(trace)
            yield
        finally:
            self.complete = sys.gettrace() is trace
            if self.complete or sys.gettrace() is None:  # unless breakpoint() took over
                sys.settrace(outer)
            self._resume_collecting()

    def _resume_collecting(self) -> None:
        if self._collects:
            gc.enable()

    def _start(self, frame: FrameType, event: str, argument: Any) -> Any:
        inner = self._debugger and self._debugger(frame, event, argument)
        if self._importing:
            return inner
        if frame.f_code.co_name == "_find_and_load":
            self._importing = frame
            return self._until_imported
        if not self.wants(frame):
            if not self._debugger:
                self._ignored[id(frame.f_code)] = frame.f_code
            return inner

        def local(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal inner
            if event == "opcode":
                self.instruction(frame)
                return local
            if event == "exception":
                self.error = argument[1]
            if inner:
                inner = inner(frame, event, argument)
            return local

        frame.f_trace = local
        frame.f_trace_opcodes = True
        return local

    def _until_imported(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "return":
            self._importing = None
        return self._until_imported

    def wants(self, frame: FrameType) -> bool:
        """Whether to see the instructions of a function that starts."""
        raise NotImplementedError

    def instruction(self, frame: FrameType) -> None:
        raise NotImplementedError


class Observation(_Tracer):
    """What a real call used, what it changed, and the way that it took.

    Attributes:
        reasons: What keeps Python running, in the order in which it was found.
        flags: The places that went from True to False or back, which a replay can do too.
        path: The offset of each instruction that ran, outside custom operations.
        lines: What happened at each line of the outermost function.
        last_write: The last line that may have changed an object.
    """

    def __init__(
        self,
        roots: Iterable[tuple[str, Any]],
        line: SourceLine,
        found: Callable[[Reason], None],
        activity: Callable[[], Activity],
    ) -> None:
        super().__init__()
        self.state, self.path, self.last_write = Reachable(roots, line), array("i"), line
        self.reasons: list[Reason] = []
        self.flags: list[tuple[Place, bool]] = []
        self.found = found
        self._done: dict[int, tuple[Any, set[int]]] = {}  # per code: the offsets that have run
        self._changed: set[Any] = set()
        self._writer: tuple[FrameType, int] | None = None  # a line whose effect is not checked yet
        self._unknown = 0
        self.lines: dict[int, Activity] = {}
        self._activity = activity
        self._outermost: FrameType | None = None
        self._outermost_line, self._needed_python = 0, False

    def add(self, reason: Reason) -> None:
        """Note a reason, unless its line has one already."""
        self._needed_python = True
        if all(reason.line != other.line for other in self.reasons):
            self.reasons.append(reason)
            self.found(reason)

    def wants(self, frame: FrameType) -> bool:
        code = frame.f_code
        if library(frame) is not None:
            if id(code) not in self._done:
                self._done[id(code)] = code, set()
                module = frame.f_globals.get("__name__", "")
                if code in ENTROPY:
                    self.add(Reason(_users_line(frame), f"This draws without a seed. {_DRAW_FIX}"))
                if module.startswith(_STATEFUL) and ".functional" not in module:
                    self.state.enter(code, is_ours=True)
            return False
        if self.reasons and code.co_filename.startswith(_INSTALLED):
            return False  # there is no fix to offer inside someone else's code
        if id(code) not in self._done:
            self._done[id(code)] = code, set()
            self.state.enter(code)
        if context.deferral is None and not self.reasons and library(frame.f_back):
            self._check_custom_operation(frame)
        return True

    def _check_custom_operation(self, frame: FrameType) -> None:
        """In a replay, it would see Python's state as it is before the call."""
        for _, path in self.state.changes():
            text = f"A custom operation runs while {path} is changed. Change that outside."
            self.add(Reason(user_line(frame.f_back), text))

    def instruction(self, frame: FrameType) -> None:
        code, offset = frame.f_code, frame.f_lasti
        if context.deferral is not None:
            self.path.append(offset)
        if len(self.path) > MAX_INSTRUCTIONS_WATCHED:
            sys.settrace(None)
            self._resume_collecting()
        if self._writer and _has_left(frame, self._writer):
            self._writer = None
            self._find_changes(self.last_write)
        self._outermost = self._outermost or frame
        if frame is self._outermost and frame.f_lineno != self._outermost_line:
            self._leave_line(frame.f_lineno)
        done = self._done[id(code)][1]
        if offset in done:
            return
        done.add(offset)
        if use := uses(code).get(offset):
            self.state.line = _users_line(frame)
            self.state.use(use, frame.f_globals)
            if use.writes:
                self._writer, self.last_write = (frame, frame.f_lineno), self.state.line
            self._find_unknown(frame)

    def _leave_line(self, next_line: int) -> None:
        activity = self._activity().plus(Activity(needs_python=self._needed_python))
        line, self._outermost_line, self._needed_python = self._outermost_line, next_line, False
        self.lines[line] = activity.plus(self.lines.get(line, Activity()))

    def finish(self) -> None:
        """After the call, look for the changes that no line was seen to make."""
        self._find_unknown()
        self._find_changes(self._writer and self.last_write)
        self._leave_line(0)
        self._writer = self._outermost = self.error = None
        if not self.complete:
            text = "This runs too much Python to follow, or under a debugger. Move loops that do "
            self.add(Reason(self.state.line, f"{text}not involve tensors out of the function."))

    def _find_unknown(self, frame: FrameType | None = None) -> None:
        unknown, self._unknown = self.state.unknown[self._unknown :], len(self.state.unknown)
        for line, path, kind in unknown:
            if frame and frame.f_code.co_filename.startswith(_INSTALLED):
                path, kind = frame.f_globals["__name__"].partition(".")[0], "a library"
            text = f"This uses {path}, {kind}. {_unknown_fix(path, kind)}"
            self.add(Reason(line, text, passing=kind == NOT_LOADED))

    def _find_changes(self, line: SourceLine | None) -> None:
        self.flags = []
        for key, path in list(self.state.changes()):
            place, before = self.state.places.get(key, (None, None))
            if place and type(before) is bool and place.get() is (not before):
                self.flags.append((place, not before))
            elif key not in self._changed:
                self._changed.add(key)
                self.add(Reason(line or self.state.lines[key], changes_text(path), passing=True))


class Retracing(_Tracer):
    """Makes a recording take the way of the real call, on which it is known to change nothing."""

    def __init__(self, seen: Observation, line: SourceLine) -> None:
        super().__init__()
        self._seen, self._rest, self._line = seen, iter(seen.path), line
        self._last: tuple[str, int] | None = None

    def wants(self, frame: FrameType) -> bool:
        """Our own code may do more with stand-ins, as a schedule does that tries all its stages."""
        return library(frame) is None or self._seen.wants(frame)

    def instruction(self, frame: FrameType) -> None:
        if context.recorder is None:  # a custom operation runs to show its shapes
            return
        if next(self._rest, None) != frame.f_lasti:
            raise Diverged(SourceLine(*self._last) if self._last else self._line)
        self._last, self.error = (frame.f_code.co_filename, frame.f_lineno), None


def changes_text(path: str) -> str:
    """The reason for a change to Python state."""
    return (
        f"This changes {path}. Do that outside the function, or keep the value in a Tensor and "
        "update it with .assign()."
    )


def _unknown_fix(path: str, kind: str) -> str:
    if any(word in f"{path} {kind}".lower() for word in ("random", "generator", "rng")):
        return _DRAW_FIX
    return (
        "A replay cannot tell what that holds or does. Use it outside the function, and pass in "
        "arrays, tensors or numbers."
    )


def _has_left(frame: Any, writer: tuple[FrameType, int]) -> bool:
    """Whether the writer's line is over, and not just waiting for a call."""
    while frame and frame is not writer[0]:
        frame = frame.f_back
    return frame is None or frame.f_lineno != writer[1]


def _users_line(frame: Any) -> SourceLine:
    """The innermost line that is in no library and no generated code."""
    innermost = frame
    while frame and (
        library(frame) or frame.f_code.co_filename.startswith((*_INSTALLED, "<string"))
    ):
        frame = (
            None
            if frame.f_globals.get("__name__", "").startswith(f"{OURS}._compile.capture")
            else frame.f_back
        )
    frame = frame or innermost
    return SourceLine(frame.f_code.co_filename, frame.f_lineno)
