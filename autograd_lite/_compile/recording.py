"""Recording one call: the program, where its inputs come from and where its outputs go."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._compile.reachable import ATOMS, Place
from autograd_lite._graph.backward import backward, conjugated
from autograd_lite._graph.program import Program, Var
from autograd_lite._tensor.recorder import Capture, Recorder
from autograd_lite._tensor.tensor import UNREAD, Tensor, as_array
from autograd_lite._tree import Structure, flatten, unflatten
from autograd_lite.errors import GradientError, TraceError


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


@dataclass(eq=False)
class Recording:
    """A recorded call.

    Attributes:
        writes: The captured tensors that got a new value.
        grads: Those that got a new `.grad`, which may be None.
        tracked: The results that `backward()` can still pass through.
        reverse: Their backward pass, from residuals and then one gradient per tracked result, to
            one gradient per entry of `leaves`.
    """

    program: Program
    sources: list[Source]
    captures: list[Capture]
    structure: Structure
    results: list[Result]
    writes: dict[Capture, Any] = field(default_factory=dict)
    grads: dict[Capture, Any] = field(default_factory=dict)
    tracked: list[Result] = field(default_factory=list)
    leaves: list[Capture] = field(default_factory=list)
    residuals: list[Var] = field(default_factory=list)
    reverse: Program | None = None


def record(
    function: Callable[..., Any], structure: Structure, sources: Sequence[Source]
) -> Recording:
    """Record `function`, whose (args, kwargs) are the sources without a place, in `structure`."""
    recorder = Recorder()
    with recorder.active():
        values = [_stand_in(recorder, source) for source in sources]
        pairs = list(zip(sources, values, strict=True))
        args, kwargs = unflatten(structure, [value for source, value in pairs if not source.place])
        try:
            for source, value in pairs:
                if source.place:
                    source.place.set(value)
            leaves, shape = flatten(function(*args, **kwargs))
        finally:
            for source, value in pairs:
                if source.place and source.place.get() is value:
                    source.place.set(source.value)
        if any(
            source.kind is Kind.ARRAY and recorder.operand(x) is not source.var
            for source, x in pairs
        ):
            raise NeedsPlainCall("it writes to a plain array")
        known: dict[int, Result] = {}
        results = [known.setdefault(id(leaf), _result(recorder, leaf)) for leaf in leaves]
        recording = Recording(
            recorder.program, list(sources), [*recorder.captures.values()], shape, results
        )
        for capture in recording.captures:
            _note_effects(recorder, recording, capture)
        _record_backward(recorder, recording, list(known.values()))
    return recording


def _stand_in(recorder: Recorder, source: Source) -> Any:
    if source.kind is Kind.TENSOR:
        recorder.shadow(source.value, follow_view=False)
    if source.kind in (Kind.TENSOR, Kind.CONSTANT):
        return source.value
    stand_in = recorder.input(source.value if source.kind is Kind.FLOAT else as_array(source.value))
    source.var = stand_in._data
    return stand_in


def _result(recorder: Recorder, leaf: Any) -> Result:
    if isinstance(leaf, np.ndarray):
        return Result(Kind.ARRAY, leaf.copy())
    if isinstance(leaf, ATOMS):
        return Result(Kind.CONSTANT, leaf)
    if not isinstance(leaf, Tensor):
        raise TraceError(
            f"a compiled function cannot return a {type(leaf).__name__}. Return tensors, arrays "
            "and numbers, in lists, tuples or dicts."
        )
    cell = leaf._current()
    if id(leaf) in recorder.captures:
        return Result(Kind.TENSOR, recorder.captures[id(leaf)])
    value = recorder.operand(cell)
    if cell._trace is recorder:
        return Result(Kind.FLOAT if getattr(value, "weak", False) else Kind.ARRAY, value)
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
    # Views are taken again in the backward pass, so that only what they show is kept.
    own = {*reverse.inputs, *[var for step in reverse.instructions for var in step.outputs]}
    needed = {x: None for step in reverse.instructions for x in step.variables() if x not in own}
    needed |= {x: None for x in outputs if type(x) is Var and x not in own}
    for step in reversed(program.instructions):
        if step.op.view and step.outputs[0] in needed:
            del needed[step.outputs[0]]
            needed |= dict.fromkeys(step.variables())
            reverse.instructions.insert(0, step)
    recording.tracked, recording.leaves = tracked, [leaves[node] for node in found]
    recording.residuals, recording.reverse = list(needed), reverse
    reverse.inputs[:0] = needed
