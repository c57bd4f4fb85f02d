"""`Recorder`: turns the operations on tensors into a `Program`, without running them.

It sits below the tape. Its own tensors stand for plain arrays: they wrap a `Var`, or an array that
is known already. So the tape, the transforms and the backward pass run as ever, and whatever they
would have computed lands in the program.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lite._core import TAPE, Op, Options, Trace, Value, mode
from autograd_lite._objects.source import user_line
from autograd_lite._objects.tree import flatten
from autograd_lite._ops.elementwise import astype
from autograd_lite._program.builder import Builder, infer
from autograd_lite._program.program import Program, Var
from autograd_lite._tensor.context import context
from autograd_lite._tensor.deferred import computed
from autograd_lite._tensor.labels import LabelledNode
from autograd_lite._tensor.mutability import mutable, mutable_like
from autograd_lite._tensor.ownership import set_data
from autograd_lite._tensor.tensor import Tensor, wrap
from autograd_lite.errors import GradientError, LimitError, TraceError

MAX_INSTRUCTIONS = 200_000
READS_VALUE = (
    "This reads a value in Python (as `if`, .item(), .numpy(), float(), print and a shape that "
    "depends on values, such as x[mask], do). Use np.where(condition, a, b), or return the tensor "
    "and read it outside."
)
HANDLES_ERROR = "This handles an error that depends on values. Test for that with np.where."
UNREAD: Any = object()
"""The `_grad` of a shadow until the recorded function reads or sets it."""


@dataclass(eq=False)
class Capture:
    """A tensor from outside that the function touched. `shadow` takes all its reads and writes."""

    tensor: Tensor
    shadow: Tensor
    var: Var
    node: LabelledNode | None
    grad_read: bool = False  # the function depends on the `.grad` that the tensor came with
    grad_var: Var | None = None  # that gradient, if there was one


def too_long() -> str:
    """The message for a function that goes past `MAX_INSTRUCTIONS`."""
    return (
        f"The function runs more than {MAX_INSTRUCTIONS:,} operations, and every loop is unrolled. "
        "Compile a shorter part of it."
    )


def _constant(operand: Value) -> Value:
    """An operand as a program keeps it: a private copy, in the machine's byte order."""
    if isinstance(operand, np.ndarray):
        return operand.astype(operand.dtype.newbyteorder("="))
    return operand


class Recorder(Trace):
    """Records while `active`. With `expand`, composite operations are recorded as their parts."""

    readable = False

    def __init__(self, expand: bool = True) -> None:
        super().__init__(level=-1)
        self.expand = expand
        self.builder = Builder()
        self.program = self.builder.program
        self.captures: dict[int, Capture] = {}  # by the id of the tensor
        self.settings: set[Callable[[], Any]] = set()  # each reads something that it depends on
        self._by_shadow: dict[int, Capture] = {}
        self._views: dict[int, tuple[Tensor, Tensor]] = {}
        self._examples: dict[Var, Value] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        """Record what this thread does in the block. Nothing outside the program changes."""
        try:
            with (
                context.setting(recorder=self, deferral=None, journal=None),
                mode.setting(observers=()),
            ):
                yield
        finally:
            self.finished = True
            self._examples.clear()

    def input(self, example: Value) -> Tensor:
        """A new input of the program that is like `example`, an array or a Python float."""
        weak = type(example) is float
        var = Var(np.shape(example), np.result_type(example), weak)
        self.program.inputs.append(var)
        self._examples[var] = example
        return mutable_like(example, self.tensor(var))

    def operand(self, value: Value) -> Any:
        """How the program refers to an untracked value: by a `Var`, or as a constant."""
        while isinstance(value, Tensor):
            value = value._current()._data
        return value

    def item(self, scalar: Tensor) -> Value:
        """What `scalar.item()` would be, for a 0-d float tensor: it never widens float32."""
        value = self.operand(scalar)
        if type(value) is not Var or value.weak:
            return scalar if type(value) is Var else float(value)
        self.builder.line, weak = user_line(), Var((), np.dtype(float), weak=True)
        return self.tensor(*self.builder.add(astype, [value], {"dtype": weak.dtype}, [weak]))

    def shadow(self, tensor: Tensor, follow_view: bool = True) -> Tensor:
        """The cell that takes the place of a tensor from outside."""
        if id(tensor) in self.captures:
            return self.captures[id(tensor)].shadow
        view = tensor._view
        if follow_view and view is not None and not view.is_copy():
            if id(tensor) not in self._views:
                stale = TAPE.tensor(self.tensor(tensor._data))
                stale._view, stale._mutability = view._replace(version=-1), tensor._mutability
                self._views[id(tensor)] = tensor, stale
            return self._views[id(tensor)][1]
        shadow = TAPE.tensor(self.input(tensor._data))
        shadow._name, shadow._layout, shadow._grad = tensor._name, tensor._layout, UNREAD
        shadow._mutability = tensor._mutability
        shadow._adopt(tensor._node and LabelledNode(tensor.shape, tensor.dtype))
        capture = Capture(tensor, shadow, shadow._data._data, shadow._node)
        self.captures[id(tensor)] = self._by_shadow[id(shadow)] = capture
        return shadow

    def grad(self, cell: Tensor) -> Tensor | None:
        """A cell's `.grad`. The one that a captured tensor came with is an input of the program."""
        if cell._grad is UNREAD:
            capture = self._by_shadow[id(cell)]
            capture.grad_read, cell._grad = True, None
            if capture.tensor._grad is not None:
                grad = self.input(computed(capture.tensor._grad._data))
                capture.grad_var, cell._grad = grad._data, mutable(wrap(grad))
        return cell._grad

    def apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        values = [x._data if isinstance(x, Tensor) else _constant(x) for x in operands]
        if not op.effectful and all(type(x) is not Var for x in values):
            out = op(*values, **options)
            outputs = [np.asarray(part) for part in (out if op.multiple else [out])]
        elif op.composite and self.expand:
            op.check_shapes(operands, options)
            out = op.forward(*operands, **options)
            outputs = [self.operand(part) for part in (out if op.multiple else [out])]
        else:
            outputs = self.record(op, values, options)
        return tuple(map(self.tensor, outputs)) if op.multiple else self.tensor(outputs[0])

    def record(self, op: Op, operands: list[Any], options: Options) -> list[Any]:
        """Add an instruction as it is, and return its outputs."""
        if len(self.program.instructions) >= MAX_INSTRUCTIONS:
            raise LimitError(too_long())
        outputs = infer(op, operands, options) or self._try_out(op, operands, options)
        self.builder.line = user_line()
        return self.builder.add(op, operands, options, outputs)

    def _try_out(self, op: Op, operands: list[Any], options: Options) -> list[Var]:
        """Learn the outputs' shapes by running the operation on the example inputs."""
        with context.setting(recorder=None), np.errstate(all="ignore"):
            for instruction in self.program.instructions:
                if instruction.outputs[0] in self._examples:
                    continue
                if instruction.op.effectful and instruction.op.infer:  # it must not happen
                    for var in instruction.outputs:
                        self._examples[var] = np.ones(var.shape, var.dtype)
                else:
                    instruction.run(self._examples)
            arrays = [self._examples[x] if type(x) is Var else x for x in operands]
            out = op(*arrays, **options)
        parts = [np.asarray(part) for part in (out if op.multiple else [out])]
        outputs = [Var(part.shape, part.dtype) for part in parts]
        self._examples.update(zip(outputs, parts, strict=True))
        return outputs

    def lower(self, tensor: Tensor) -> Value:
        if type(tensor._data) is not Var:
            return tensor._data
        raise TraceError(f"{user_line()}\n{READS_VALUE}")

    def overwrite(self, tensor: Tensor, fresh: Tensor) -> None:
        """Write to a tensor that stands for a plain array."""
        if fresh._trace.carries_gradient(fresh) or fresh._trace.level > 0:
            raise GradientError(
                "writing a tracked tensor into a plain array would silently drop its gradient. "
                "Make the target a Tensor, or write x = x + y."
            )
        set_data(tensor, self.operand(fresh))


def trace(f: Callable[..., Any], *arguments: Value) -> Program:
    """What `f` does to arrays like these. Tensors that it closes over become further inputs.

    >>> print(trace(lambda x: np.sum(x * 2), np.ones(3)))
    program(%0: float64[3]):
        %1: float64[3] = multiply(%0, 2)
        %2: float64[] = sum(%1, axis=(0,), keepdims=False)
        return %2
    """
    recorder = Recorder()
    with recorder.active():
        results = flatten(f(*[recorder.input(x) for x in arguments]))[0]
        return recorder.builder.finish(map(recorder.operand, results))
