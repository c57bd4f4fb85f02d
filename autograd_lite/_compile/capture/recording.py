"""Recording one call: the program, where its inputs come from and where its outputs go."""

import enum
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._compile.capture.places import ATOMS, Place
from autograd_lite._compile.capture.reachable import Reachable
from autograd_lite._compile.capture.side_effects import StateBefore
from autograd_lite._core import Op, Options, backward, conjugated
from autograd_lite._objects.tree import Structure, field_names, flatten, kinds, unflatten
from autograd_lite._program.program import Program, Var
from autograd_lite._program.recorder import UNREAD, Capture, Recorder
from autograd_lite._tensor.mutability import is_scalar
from autograd_lite._tensor.tensor import Tensor, as_array
from autograd_lite._transforms.custom_op import UserOp
from autograd_lite.errors import GradientError, TraceError

_swaps: dict[int, tuple[int, list[tuple[Place, Any, Any]]]] = {}  # those in force, and their thread


class NeedsPlainCall(Exception):
    """The call has effects that only the plain function can give."""


class Kind(enum.Enum):
    """What a source or a result is."""

    TENSOR = enum.auto()
    ARRAY = enum.auto()
    FLOAT = enum.auto()
    CONSTANT = enum.auto()  # a Python value, which must stay the same


@dataclass(eq=False)
class Source:
    """An argument, or a place in the function's surroundings whose value keeps changing."""

    value: Any
    kind: Kind
    place: Place | None = None
    var: Var | None = None


class Result(NamedTuple):
    """One thing that the function returned. `value` is a `Var`, a constant, or a `Capture`."""

    kind: Kind
    value: Any
    tensor: Tensor | None = None
    grad: Any = None
    scalar: bool = False


@dataclass(eq=False)
class Recording:
    """A recorded call.

    Attributes:
        arguments: The containers of (args, kwargs). `structure` has those of the results.
        settings: Functions that read the surroundings, whose answers must stay the same.
        flags: The places that were set to True or False, as `model.eval()` does.
        writes: The captured tensors that got a new value.
        grads: Those that got a new `.grad`, which may be None.
        tracked: The results that `backward()` can still pass through.
        reverse: Their backward pass, from residuals and then one gradient per tracked result, to
            one gradient per entry of `leaves`.
    """

    program: Program
    arguments: Structure
    sources: list[Source]
    captures: list[Capture]
    structure: Structure
    results: list[Result]
    settings: set[Callable[[], Any]]
    flags: list[tuple[Place, bool]] = field(default_factory=list)
    writes: dict[Capture, Any] = field(default_factory=dict)
    grads: dict[Capture, Any] = field(default_factory=dict)
    tracked: list[Result] = field(default_factory=list)
    leaves: list[Capture] = field(default_factory=list)
    residuals: list[Var] = field(default_factory=list)
    reverse: Program | None = None


class _FloatStandIn(Tensor):
    """Raises where a tensor would quietly act unlike a float: as a key, or as text."""

    __slots__ = ()

    def __hash__(self) -> int:
        return hash(self.item())

    def __repr__(self) -> str:
        return repr(self.item())


class _Rehearsal(Recorder):
    """Runs custom operations to learn their shapes, and can take back what that did in Python."""

    def __init__(self) -> None:
        super().__init__()
        self._trials: list[
            tuple[StateBefore, StateBefore]
        ] = []  # an operation's state, before and after

    def _try_out(self, op: Op, operands: list[Any], options: Options) -> list[Var]:
        if not isinstance(op, UserOp):
            return super()._try_out(op, operands, options)
        roots = [(op.name, op.custom.forward), (op.name, op.custom.backward)]
        before = StateBefore(Reachable(roots))
        try:
            return super()._try_out(op, operands, options)
        finally:
            self._trials.append((before, StateBefore(Reachable(roots))))

    def undo_trials(self) -> None:
        for before, after in reversed(self._trials):
            if after.change():  # the function itself did that, which must not be hidden
                break
            before.undo()


def record(
    function: Callable[..., Any], arguments: Structure, sources: Sequence[Source]
) -> Recording:
    """Record `function`, whose (args, kwargs) are the sources without a place, in `arguments`."""
    recorder = _Rehearsal()
    with recorder.active():
        stand_ins = {source: _stand_in(recorder, source) for source in sources}
        with _swapped_in(stand_ins):
            try:
                returned = _call(
                    function, arguments, [stand_ins[s] for s in sources if not s.place]
                )
                leaves, structure = flatten(returned, field_names)
            finally:
                recorder.undo_trials()
        for source, stand_in in stand_ins.items():
            if source.kind is Kind.ARRAY and recorder.operand(stand_in) is not source.var:
                raise NeedsPlainCall("it writes to a plain array")
        distinct = {id(leaf): _result(recorder, leaf) for leaf in leaves}
        results = [distinct[id(leaf)] for leaf in leaves]
        captures = list(recorder.captures.values())
        recording = Recording(
            recorder.program, arguments, [*sources], captures, structure, results, recorder.settings
        )
        for capture in captures:
            _note_effects(recorder, recording, capture)
        _record_backward(recorder, recording, list(distinct.values()))
    return recording


@contextmanager
def _swapped_in(stand_ins: dict[Source, Any]) -> Iterator[None]:
    """Put the stand-ins in their places. One that the block replaces is left for `StateBefore`."""
    placed = [(s.place, s.value, stand_in) for s, stand_in in stand_ins.items() if s.place]
    try:
        _swaps[id(placed)] = threading.get_ident(), placed
        for place, _, stand_in in placed:
            place.set(stand_in)
        yield
    finally:
        _swap_back(placed)


def _swap_back(placed: list[tuple[Place, Any, Any]]) -> None:
    for place, value, stand_in in placed:
        if place.get() is stand_in:
            place.set(value)
    _swaps.pop(id(placed), None)


def restore_abandoned() -> None:
    """After a fork, put back the values that other threads had swapped for stand-ins."""
    for thread, placed in list(_swaps.values()):
        if thread != threading.get_ident():
            _swap_back(placed)


def _call(function: Callable[..., Any], arguments: Structure, leaves: list[Any]) -> Any:
    """Call the function on containers of its own, which it must leave as they are."""
    args, kwargs = unflatten(arguments, leaves)
    returned = function(*args, **kwargs)
    opened = set(kinds(arguments))
    leaves_now, arguments_now = flatten(
        (args, kwargs), lambda record: field_names(record) if type(record) in opened else None
    )
    if arguments_now != arguments or any(map(operator.is_not, leaves_now, leaves)):
        raise NeedsPlainCall("it changes a list, dict or dataclass that it was given")
    return returned


def _stand_in(recorder: Recorder, source: Source) -> Any:
    if source.kind is Kind.TENSOR:
        recorder.shadow(source.value, follow_view=False)
    if source.kind in (Kind.TENSOR, Kind.CONSTANT):
        return source.value
    stand_in = recorder.input(source.value if is_scalar(source.value) else as_array(source.value))
    source.var = stand_in._data
    if source.kind is Kind.FLOAT:
        stand_in.__class__ = _FloatStandIn
    return stand_in


def _result(recorder: Recorder, leaf: Any) -> Result:
    if isinstance(leaf, np.ndarray):
        return Result(Kind.ARRAY, leaf.copy())
    if isinstance(leaf, ATOMS):
        return Result(Kind.CONSTANT, leaf)
    if not isinstance(leaf, Tensor):
        raise TraceError(
            f"a compiled function cannot return a {type(leaf).__name__}. Return tensors, arrays "
            "and numbers, in lists, tuples, dicts or dataclasses."
        )
    cell = leaf._current()
    if id(leaf) in recorder.captures:
        return Result(Kind.TENSOR, recorder.captures[id(leaf)])
    value = recorder.operand(cell)
    if cell._trace is recorder:
        kind = Kind.FLOAT if getattr(value, "weak", False) else Kind.ARRAY
        return Result(kind, value, scalar=is_scalar(leaf))
    if cell._node is not None and cell._node.op is None:
        raise NeedsPlainCall("it returns a new leaf that requires a gradient")
    return Result(Kind.TENSOR, value, cell, recorder.operand(cell._grad))


def _note_effects(recorder: Recorder, recording: Recording, capture: Capture) -> None:
    tensor, shadow = capture.tensor, capture.shadow
    if shadow._node is not capture.node:
        raise NeedsPlainCall("it changes whether a tensor from outside is tracked")
    if (value := recorder.operand(shadow)) is not capture.var:
        views = [other.tensor._view for other in recording.captures]
        if tensor._view or any(view and view.root is tensor for view in views):
            raise NeedsPlainCall("it writes to a tensor of which it was given a view")
        recording.writes[capture] = value
    if shadow._grad is UNREAD:
        return
    grad = recorder.operand(shadow._grad)
    if grad is not capture.grad_var or (grad is None and not capture.grad_read):
        if grad is not None and not tensor.is_leaf:
            raise NeedsPlainCall("its backward() continues into a graph that was built outside it")
        recording.grads[capture] = grad


def _record_backward(recorder: Recorder, recording: Recording, results: list[Result]) -> None:
    """Record the backward pass of the results that are still tracked, as a program of its own."""
    tracked = [
        r for r in results if r.tensor is not None and r.tensor._node and not r.tensor._node.freed
    ]
    if not tracked:
        return
    program = recording.program
    inputs, steps = len(program.inputs), len(program.instructions)
    nodes = [result.tensor._node for result in tracked]  # type: ignore[union-attr]
    seeds = [(n, conjugated(recorder.input(np.ones(n.shape, n.dtype)))) for n in nodes if n]
    leaves = {capture.node: capture for capture in recording.captures if capture.node}
    try:
        found = backward(seeds, leaves.__contains__, retain_graph=True)
    except GradientError:  # part of their graph is freed, so a later pass would raise too
        found = {}
    outputs = [recorder.operand(conjugated(g)) for g in found.values()]
    reverse = Program(program.inputs[inputs:], program.instructions[steps:], outputs)
    del program.inputs[inputs:], program.instructions[steps:]
    if not found:
        return
    recording.tracked, recording.leaves = tracked, [leaves[node] for node in found]
    recording.residuals, recording.reverse = _take_residuals(program, reverse), reverse


def _take_residuals(forward: Program, reverse: Program) -> list[Var]:
    """Make what `reverse` needs from `forward` its first inputs, and return those.

    Views are taken again in the backward pass, so that only what they show is kept.
    """
    own = {*reverse.inputs, *[var for step in reverse.instructions for var in step.outputs]}
    needed = {x: None for step in reverse.instructions for x in step.variables() if x not in own}
    needed |= {x: None for x in reverse.outputs if type(x) is Var and x not in own}
    for step in reversed(forward.instructions):
        if step.op.view and step.outputs[0] in needed:
            del needed[step.outputs[0]]
            needed |= dict.fromkeys(step.variables())
            reverse.instructions.insert(0, step)
    reverse.inputs[:0] = needed
    return list(needed)
