"""Recording one call: the program, where its inputs come from and where its outputs go."""

import enum
import operator
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._compile.capture.observe.places import ATOMS, Place, same
from autograd_lite._compile.capture.record.stand_ins import Rehearsal
from autograd_lite._compile.capture.record.tracked import CompiledBackward, record_backward
from autograd_lite._objects.tree import (
    LEAF,
    Structure,
    field_names,
    flatten,
    kinds,
    subtrees,
    unflatten,
)
from autograd_lite._program.program import Program, Var
from autograd_lite._program.recorder import HANDLES_ERROR, UNREAD, Capture, Recorder
from autograd_lite._tensor.mutability import is_scalar
from autograd_lite._tensor.tensor import Tensor, as_array
from autograd_lite._tensor.views import ViewLink
from autograd_lite._transforms.custom_op import UserOp

_swaps: dict[int, tuple[int, list[tuple[Place, Any, Any]]]] = {}  # those in force, and their thread


class NeedsPython(Exception):
    """The call has an effect that a replay cannot give. No text means: on a container argument."""


class Kind(enum.Enum):
    """What a source or a result is."""

    TENSOR = enum.auto()
    ARRAY = enum.auto()
    FLOAT = enum.auto()
    CONSTANT = enum.auto()  # a Python value, which must stay the same


_TYPES: dict[Kind, Any] = {
    Kind.TENSOR: Tensor, Kind.ARRAY: np.ndarray | np.generic, Kind.FLOAT: float,
}  # fmt: skip


@dataclass(eq=False)
class Source:
    """An argument, or a place in the function's surroundings whose value keeps changing."""

    value: Any
    kind: Kind
    place: Place | None = None
    var: Var | None = None


class Result(NamedTuple):
    """One thing that the function returned. `value` is a `Var`, constant, `Capture` or `Source`."""

    kind: Kind
    value: Any
    tensor: Tensor | None = None
    grad: Any = None
    scalar: bool = False
    view: tuple["Result", ViewLink] | None = None  # of a result or an input that others can see

    def is_like(self, real: Any) -> bool:
        """Whether a replay would return the kind of thing that the real call did."""
        if self.kind is Kind.CONSTANT:
            return same(self.value, real) or type(self.value) is type(real) is np.ndarray
        if self.view:
            return (self.view[0].kind is Kind.TENSOR) == isinstance(real, Tensor)
        if not isinstance(real, _TYPES[self.kind]):
            return False
        is_computed = type(self.value) is Var and self.kind is not Kind.FLOAT
        return not is_computed or np.can_cast(real.dtype, self.value.dtype, "equiv")


@dataclass(eq=False)
class Recording:
    """A recorded call.

    Attributes:
        arguments: The containers of (args, kwargs). `structure` has those of the results.
        settings: Functions that read the surroundings, whose answers must stay the same.
        conditions: The comparisons of float inputs that Python has read, with their answers.
        flags: The places that were set to True or False, as `model.eval()` does.
        writes: The captured tensors that got a new value.
        grads: Those that got a new `.grad`, which may be None.
        tracked: The results that `backward()` can still pass through.
        backward: Their backward passes.
    """

    program: Program
    arguments: Structure
    sources: list[Source]
    captures: list[Capture]
    structure: Structure
    results: list[Result]
    settings: set[Callable[[], Any]]
    conditions: dict[Var, bool]
    flags: list[tuple[Place, bool]] = field(default_factory=list)
    writes: dict[Capture, Any] = field(default_factory=dict)
    grads: dict[Capture, Any] = field(default_factory=dict)
    tracked: list[Result] = field(default_factory=list)
    backward: list[CompiledBackward] = field(default_factory=list)

    def whole_program(self) -> Program:
        """The program, with all that it writes and returns as its outputs."""
        results = [(r.view[0] if r.view else r).value for r in self.results]
        results = [x for x in results if type(x) is Var]
        outputs = [*self.writes.values(), *self.grads.values(), *results]
        return replace(self.program, outputs=outputs)


def record(
    function: Callable[..., Any],
    arguments: Structure,
    sources: Sequence[Source],
    outside: Mapping[int, Any],
) -> Recording:
    """Record `function`, whose (args, kwargs) are the sources without a place, in `arguments`.

    `outside` has the objects that it can reach, by id.
    """
    recorder = Rehearsal()
    with recorder.active():
        stand_ins = {source: _stand_in(recorder, source) for source in sources}
        given = [stand_ins[source] for source in sources if not source.place]
        call = unflatten(arguments, given)
        with _swapped_in(stand_ins):
            returned = function(*call[0], **call[1])
        _refuse_changed_arguments(call, arguments, given)
        _refuse_custom_operations(recorder, outside)
        for source, stand_in in stand_ins.items():
            if source.kind is Kind.ARRAY and recorder.operand(stand_in) is not source.var:
                raise NeedsPython("This writes to a plain array. Make that a Tensor.")
        leaves, structure = flatten(returned, field_names)
        passed = {id(x) for x in _mutable_containers(call, arguments)}
        for x in _mutable_containers(returned, structure):
            if type(x) is defaultdict:
                raise NeedsPython("This returns a defaultdict. Return a dict.")
            if id(x) in outside or id(x) in passed:
                raise NeedsPython(
                    f"This returns a {type(x).__name__} that is not new. Return a copy."
                )
        found = _Results(recorder, leaves, stand_ins, outside)
        results = [found.result(leaf) for leaf in leaves]
        captures = list(recorder.captures.values())
        recording = Recording(
            recorder.program, arguments, [*sources], captures, structure, results,
            recorder.settings, recorder.conditions,
        )  # fmt: skip
        for capture in captures:
            _note_effects(recorder, recording, capture)
        nodes = [(r, r.tensor._node) for r in found.distinct.values() if r.tensor is not None]
        tracked = [(result, node) for result, node in nodes if node and not node.freed]
        recording.tracked = [result for result, _ in tracked]
        recording.backward = record_backward(recorder, [node for _, node in tracked])
        recorder.refuse_numpy_types(recording.whole_program().outputs)
    return recording


@contextmanager
def _swapped_in(stand_ins: dict[Source, Any]) -> Iterator[None]:
    """Put the stand-ins in their places."""
    placed = [(s.place, s.value, stand_in) for s, stand_in in stand_ins.items() if s.place]
    try:
        _swaps[id(placed)] = threading.get_ident(), placed
        for place, _, stand_in in placed:
            place.set(stand_in)
        yield
        for place, _, stand_in in placed:
            if place.get() is not stand_in:
                raise NeedsPython(f"This sets {place.path}. Do that outside the function.")
    finally:
        _swap_back(placed)


def _swap_back(placed: list[tuple[Place, Any, Any]]) -> None:
    for place, value, stand_in in placed:
        if place.get() is stand_in:
            place.set(value)
    _swaps.pop(id(placed), None)


def _restore_abandoned() -> None:
    """After a fork, put back the values that other threads had swapped for stand-ins."""
    for thread, placed in list(_swaps.values()):
        if thread != threading.get_ident():
            _swap_back(placed)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_abandoned)


def _refuse_changed_arguments(call: Any, arguments: Structure, leaves: list[Any]) -> None:
    opened = set(kinds(arguments))
    leaves_now, arguments_now = flatten(
        call, lambda record: field_names(record) if type(record) in opened else None
    )
    if arguments_now != arguments or any(map(operator.is_not, leaves_now, leaves)):
        raise NeedsPython


def _refuse_custom_operations(recorder: Rehearsal, outside: Mapping[int, Any]) -> None:
    """Raise if one of them could not do in a replay what it did in the real call."""
    if recorder.trial_failed:
        raise NeedsPython(HANDLES_ERROR)
    for op in {step.op for step in recorder.program.instructions if isinstance(step.op, UserOp)}:
        functions = op.custom.forward, op.custom.backward
        if id(op.custom) not in outside and not all(id(f) in outside for f in functions):
            raise NeedsPython(f"This makes the custom operation {op.name}. Make it outside.")


def _mutable_containers(tree: Any, structure: Structure) -> Iterator[Any]:
    if structure.kind is None:
        return
    if not isinstance(tree, tuple):
        yield tree
    parts = subtrees(structure._replace(children=(LEAF,) * len(structure.children)), tree)
    for part, child in zip(parts, structure.children, strict=True):
        yield from _mutable_containers(part, child)


def _stand_in(recorder: Rehearsal, source: Source) -> Any:
    if source.kind is Kind.TENSOR:
        recorder.shadow(source.value, follow_view=False)
    if source.kind in (Kind.TENSOR, Kind.CONSTANT):
        return source.value
    stand_in = recorder.stand_in(
        source.value if is_scalar(source.value) else as_array(source.value)
    )
    source.var = stand_in._data
    return stand_in


class _Results:
    """Describes what the function returned. An object that comes twice has one `Result`."""

    def __init__(
        self,
        recorder: Recorder,
        leaves: list[Any],
        stand_ins: dict[Source, Any],
        outside: Mapping[int, Any],
    ) -> None:
        self._recorder, self._outside = recorder, outside
        self.distinct = {
            id(x): Result(Kind.ARRAY, source)
            for source, x in stand_ins.items()
            if source.kind is Kind.ARRAY
        }
        tensors = {id(x): x._current() for x in leaves if isinstance(x, Tensor)}.values()
        self._roots = Counter(id(x._view.root if x._view else x) for x in tensors)
        self._shadows = {id(capture.shadow): capture for capture in recorder.captures.values()}

    def result(self, leaf: Any) -> Result:
        if id(leaf) not in self.distinct:
            self.distinct[id(leaf)] = self._new(leaf)
        return self.distinct[id(leaf)]

    def _new(self, leaf: Any) -> Result:
        recorder = self._recorder
        if type(leaf) is np.ndarray and not leaf.dtype.hasobject:
            arrays = (x for x in self._outside.values() if type(x) is np.ndarray)
            if any(np.may_share_memory(leaf, x) for x in arrays):
                return Result(Kind.CONSTANT, leaf)
            return Result(Kind.ARRAY, leaf.copy())
        if isinstance(leaf, ATOMS):
            return Result(Kind.CONSTANT, leaf)
        if not isinstance(leaf, Tensor):
            raise NeedsPython(
                f"This returns a {type(leaf).__name__}. Return tensors, arrays and numbers, in "
                "lists, tuples, dicts or dataclasses."
            )
        cell = leaf._current()
        if capture := recorder.captures.get(id(leaf)) or self._shadows.get(id(leaf)):
            return Result(Kind.TENSOR, capture)
        if (view := cell._view) and not view.is_copy() and self._is_shared(view.root):
            if not view.path:
                raise NeedsPython("This returns a tensor's .data. Return the tensor, or .detach().")
            grad = recorder.operand(cell._grad)
            return Result(Kind.TENSOR, None, grad=grad, view=(self.result(view.root), view))
        value = recorder.operand(cell)
        if cell._trace is recorder:
            kind = Kind.FLOAT if getattr(value, "weak", False) else Kind.ARRAY
            return Result(kind, value, scalar=is_scalar(leaf))
        if cell._node is not None and cell._node.op is None:
            raise NeedsPython("This returns a new leaf that requires a gradient. Detach it.")
        return Result(Kind.TENSOR, value, cell, recorder.operand(cell._grad))

    def _is_shared(self, root: Tensor) -> bool:
        """Whether a write to a view of this tensor could be seen through something else."""
        known = self._shadows, self._recorder.captures, self.distinct
        return self._roots[id(root)] > 1 or any(id(root) in each for each in known)


def _note_effects(recorder: Recorder, recording: Recording, capture: Capture) -> None:
    tensor, shadow = capture.tensor, capture.shadow
    refrozen = shadow._node and capture.node and shadow.is_leaf and tensor.is_leaf
    if shadow._node is not capture.node and not refrozen:
        raise NeedsPython("This changes whether an outside tensor is tracked. Do that outside.")
    if (value := recorder.operand(shadow)) is not capture.var:
        views = [other.tensor._view for other in recording.captures]
        if tensor._view or any(view and view.root is tensor for view in views):
            raise NeedsPython("This writes to a tensor of which it was given a view. Pass a copy.")
        recording.writes[capture] = value
    if shadow._grad is UNREAD:
        return
    grad = recorder.operand(shadow._grad)
    if grad is not capture.grad_var or (grad is None and not capture.grad_read):
        if grad is not None and not tensor.is_leaf:
            raise NeedsPython(
                "This continues backward() into a graph that was built outside. "
                "Detach the tensor, or compute it inside."
            )
        recording.grads[capture] = grad
