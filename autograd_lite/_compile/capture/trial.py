"""`Trial`: one observed call, and the recording that is made from it if it turns out to be pure.

A pure call can be repeated without anyone noticing. So the function runs a second time, now with
stand-ins for its arrays and changing floats, and must take the very same way.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from autograd_lite._compile.capture.defer.deferral import Deferral
from autograd_lite._compile.capture.inputs import Inputs, kind_of
from autograd_lite._compile.capture.observe.observation import (
    Diverged,
    Observation,
    Reason,
    Retracing,
    changes_text,
)
from autograd_lite._compile.capture.observe.places import Place
from autograd_lite._compile.capture.observe.reachable import MAX_ITEMS
from autograd_lite._compile.capture.outlining import Activity
from autograd_lite._compile.capture.record.recording import (
    Kind,
    NeedsPython,
    Recording,
    Result,
    Source,
    record,
)
from autograd_lite._compile.capture.record.replay import Replay
from autograd_lite._compile.capture.record.stand_ins import is_stand_in
from autograd_lite._objects.source import SourceLine, definition_line, error_line, user_line
from autograd_lite._objects.tree import field_names, flatten, is_record, kinds
from autograd_lite._program.recorder import HANDLES_ERROR, READS_VALUE
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.errors import LimitError, TraceError

_TYPE_TEST = (
    "This depends on whether a value is an array, a float or a tensor. Pass tensors, or do it "
    "outside the function."
)
_OTHER_RESULT = "This returns a number that a replay would give another type. Return a tensor."
_READS_INPUT = (
    "This needs the values of an array argument or of a changing float, as np.asarray, math and "
    "the index of a plain array do. Do it outside the function, or start from ag.asarray."
)


class Trial:
    """`run` it, and if that gives no reasons, `record` it while it is `taken_back`.

    Attributes:
        changes: What has changed since the last trial, as reasons to give if that goes on.
        reasons: What keeps Python running.
        lines: What happened at each of the function's own lines.
        result: What the call gave, or the replay that took its place, which may have missed.
    """

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, inputs: Inputs
    ) -> None:
        self._function, self._call, self._inputs = function, (args, kwargs), inputs
        self._line = definition_line(function)
        self._leaves, self._arguments = flatten(self._call, inputs.fields)
        self.changes = inputs.learn(self._leaves, self._arguments, self._line)
        if any(is_record(type(leaf)) for leaf in self._leaves):  # it may be one to open by now
            self._leaves, self._arguments = flatten(self._call, inputs.fields)
        self.reasons: list[Reason] = []
        self.lines: dict[int, Activity] = {}
        self.result: Any = None
        self._tensors = self._leaves

    def is_inside_transform(self) -> bool:
        """Whether a tensor that the function is known to reach belongs to `grad` or the like."""
        return any(issubclass(type(x), Tensor) and x._current()._trace.level for x in self._tensors)

    def run(self, deferral: Deferral, strict: bool) -> None:
        """Really call the function. If `strict`, stop it at the first reason."""
        self._deferral, leaves = deferral, self._leaves[:MAX_ITEMS]

        def found(reason: Reason) -> None:
            deferral.tentative &= not deferral.compiles
            self.reasons += [Reason(x, READS_VALUE) for x in deferral.reads or () if x not in lines]
            lines.update(deferral.reads or ())
            self.reasons += [reason] * (reason.line not in lines)
            if strict:
                deferral.journal.undo()
                raise TraceError(self.reasons[0])

        lines: set[SourceLine] = set()
        constants = [leaf for leaf in leaves if kind_of(leaf) is Kind.CONSTANT]
        roots = [(getattr(self._function, "__name__", "self"), self._function)]
        roots += [("an argument", value) for value in (*constants, *kinds(self._arguments))]
        self._seen = seen = Observation(roots, self._line, found, deferral.activity)
        deferral.report = lambda text: seen.add(Reason(user_line(), text))
        with seen.tracing():
            self.result = deferral.call(self._function, *self._call)
        seen.finish()
        if len(self._leaves) > MAX_ITEMS:
            seen.add(Reason(self._line, "An argument holds too many values. Pass an array."))
        if deferral.failed_at:
            seen.add(Reason(deferral.failed_at, HANDLES_ERROR, passing=True))
        if self.reasons:
            self.reasons += [Reason(x, READS_VALUE) for x in deferral.reads or () if x not in lines]
        self._inputs.remember(seen.state, leaves, self._arguments)
        self._tensors, self.lines = seen.state.tensors, seen.lines
        del deferral.report, seen.found  # a cycle would keep the arguments until a collection

    @contextmanager
    def taken_back(self) -> Iterator[Callable[[Replay], None]]:
        """In the block, tensors and flags are as before the call, which has computed nothing yet.

        Yields a function that lets a replay do the call's work. Unless it does, the call stands.
        """
        journal, replaced = self._deferral.journal, False

        def settle(replay: Replay) -> None:
            nonlocal replaced
            if replaced := self._deferral.reversible:
                self.result = None  # with it go the parameters' old arrays
                self._deferral.discard()
                self.result = replay.run(*self._call)

        journal.exchange()
        self._set_flags(before=True)
        try:
            yield settle
        finally:
            if not replaced:
                self._set_flags(before=False)
                journal.exchange()

    def _set_flags(self, before: bool) -> None:
        for place, flag in self._seen.flags:
            place.set(flag != before)

    def record(self) -> Recording | None:
        """A recording, with as many inputs as will do. If there is none, `reasons` says why."""
        if self.is_inside_transform():
            return None
        with self._inputs.unpinned_on_failure() as succeeded:
            while True:
                sources = self._inputs.sources(self._leaves, self._seen.state)
                outcome = self._attempt(list(sources.values()))
                if isinstance(outcome, Recording):
                    succeeded()
                    return outcome
                if not self._inputs.pin(sources):  # perhaps Python must read one of those
                    break
        reads = self._deferral.reads or {}
        self.reasons += [outcome, *[Reason(x, READS_VALUE) for x in reads if x != outcome.line]]
        return None

    def _attempt(self, sources: list[Source]) -> Recording | Reason:
        seen, state = self._seen, self._seen.state
        if state.type_test and any(x.kind in (Kind.ARRAY, Kind.FLOAT) for x in sources):
            return Reason(state.type_test, _TYPE_TEST)
        for key, (path, line) in state.large.items():
            swapped = [x for x in sources if x.place and id(x.value) == key]
            if len(swapped) < state.references[key]:
                return Reason(line, f"This uses {path}, a large array. Wrap it in a Tensor.")
        retracing = Retracing(seen, self._line)
        try:
            with retracing.tracing():
                recording = record(self._function, self._arguments, sources, state.seen)
        except NeedsPython as problem:
            text = str(problem) or changes_text("a list, dict or dataclass that it was given")
            return Reason(self._line if str(problem) else seen.last_write, text)
        except (Diverged, Exception) as error:
            return self._explained(retracing.error or error, error)
        finally:
            self._set_flags(before=True)
            stored = self._remove_stand_ins()
        if not retracing.complete:  # a handler for all exceptions has let it go another way
            return Reason(self._line, _TYPE_TEST)
        if stored:
            return Reason(seen.last_write, changes_text(stored[0].path))
        leaves = flatten(self.result, field_names)[0]
        alike = map(Result.is_like, recording.results, leaves)
        if len(leaves) != len(recording.results) or not all(alike):
            return Reason(self._line, _OTHER_RESULT)
        recording.flags = seen.flags
        return recording

    def _remove_stand_ins(self) -> list[Place]:
        """The real call may have stored an argument where it already was, and so looked pure."""
        places = self._seen.state.places.values()
        found = [(place, x) for place, x in places if place.get() is not x]
        found = [(place, x) for place, x in found if any(map(is_stand_in, flatten(place.get())[0]))]
        for place, value in found:
            place.set(value)
        return [place for place, _ in found]

    def _explained(self, cause: BaseException, error: BaseException) -> Reason:
        """Why the function did with stand-ins what it did not do with the real values."""
        line = error.line if isinstance(error, Diverged) else error_line(error)
        if isinstance(cause, Diverged):
            return Reason(line, _TYPE_TEST)
        if isinstance(cause, TraceError | LimitError):
            text = str(cause).rpartition("\n")[2]
            only_now = text == READS_VALUE and line not in (self._deferral.reads or ())
            return Reason(line, _READS_INPUT if only_now else text)
        return Reason(line, f"This works on an array or a float, but not on a tensor: {cause}")

    def replay(self, recording: Recording) -> Replay:
        """Compile the recording."""
        for source in recording.sources:
            if source.place:
                self._seen.state.release(source.place)
        return Replay(recording, self._seen.state)
