"""`Builder`: the one way in which instructions are made, and the inference of their shapes."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from autograd_lite._core import ELEMENTWISE, REDUCTION, Op, Options, Value, reduced_shape, shape_of
from autograd_lite._objects.source import SourceLine
from autograd_lite._ops import elementwise as ew
from autograd_lite._program.program import Instruction, Program, Var

_PYTHON_ARITHMETIC = ew.add, ew.subtract, ew.multiply, ew.divide, ew.power, ew.negative, ew.absolute


class Builder:
    """Appends to `program`. New instructions come from the user's `line`."""

    def __init__(self, inputs: Iterable[Var] = ()) -> None:
        self.program = Program(list(inputs))
        self.line: SourceLine | None = None

    def add(self, op: Op, operands: Sequence[Any], options: Options, outputs: Sequence[Var]) -> Any:
        """An instruction whose outputs are known. Returns the variables that hold them."""
        self.program.instructions.append(Instruction(op, operands, options, outputs, self.line))
        return outputs

    def emit(self, op: Op, *operands: Any, **options: Any) -> Var:
        """An instruction with one output, whose shape and dtype are inferred."""
        return self.add(op, operands, options, infer(op, operands, options) or ())[0]

    def copy(self, instruction: Instruction, operands: Sequence[Any]) -> Any:
        """Another program's instruction, on these operands."""
        self.line = instruction.line
        return self.add(instruction.op, operands, instruction.options, instruction.outputs)

    def finish(self, outputs: Iterable[Any]) -> Program:
        self.program.outputs = list(outputs)
        return self.program


def infer(op: Op, operands: Sequence[Any], options: Options) -> list[Var] | None:
    """Variables for an operation's outputs, or None if only running it can tell their shapes."""
    if op.view:
        x = operands[0]
        hollow = np.ndarray(x.shape, x.dtype, np.empty(1, x.dtype), 0, (0,) * x.ndim)
        out = op(hollow, **options)
        return [Var(part.shape, x.dtype) for part in (out if op.multiple else [out])]
    if op.infer:
        op.check_shapes(operands, options)
        found = op.infer(*operands, **options)
        return [Var(shape, np.dtype(dtype)) for shape, dtype in (found if op.multiple else [found])]
    if op.multiple or op.family not in (ELEMENTWISE, REDUCTION):
        return None
    if op.family is REDUCTION:
        op.check_shapes(operands, options)
        shape = reduced_shape(operands[0].shape, options["axis"], options["keepdims"])
    elif len(shapes := {shape_of(x) for x in operands} - {()}) > 1:
        op.check_shapes(operands, options)
        shape = np.broadcast_shapes(*shapes)
    else:
        shape = shapes.pop() if shapes else ()
    with np.errstate(all="ignore"):
        dtype = np.result_type(op.forward(*map(_sample, operands), **options))
    weak = dtype == np.float64 and op in _PYTHON_ARITHMETIC and all(map(_is_weak, operands))
    return [Var(shape, dtype, weak)]


def _is_weak(operand: Any) -> bool:
    return operand.weak if type(operand) is Var else type(operand) in (bool, int, float)


def _sample(operand: Any) -> Value:
    """One element that promotes as `operand` does."""
    if type(operand) is Var and operand.weak:
        return 1.0
    if isinstance(operand, Var | np.ndarray):
        return _one(operand.ndim, operand.dtype)
    return operand


@functools.cache
def _one(ndim: int, dtype: np.dtype) -> np.ndarray:
    return np.ones((1,) * ndim, dtype.str)  # equal dtypes share this, so it has the usual one
