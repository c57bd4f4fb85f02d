"""`Program`: a straight list of primitives over variables of known shape and dtype."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autograd_lite._core import (
    ELEMENTWISE,
    REDUCTION,
    Op,
    Options,
    Shape,
    Value,
    reduced_shape,
    shape_of,
)
from autograd_lite._objects.source import SourceLine

_PYTHON_ARITHMETIC = ("add", "subtract", "multiply", "divide", "power", "negative", "abs")


class Var:
    """A value that is known only when the program runs. A `weak` one acts as a Python float."""

    __slots__ = ("dtype", "shape", "source", "weak")

    def __init__(self, shape: Shape, dtype: np.dtype, weak: bool = False) -> None:
        self.shape = shape
        self.dtype = dtype
        self.weak = weak
        self.source: Instruction | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(eq=False, slots=True)
class Instruction:
    """One primitive. Each operand is a `Var`, a constant array or a scalar."""

    op: Op
    operands: Sequence[Any]
    options: Options
    outputs: Sequence[Var]
    line: SourceLine | None = None

    def __post_init__(self) -> None:
        for output in self.outputs:
            output.source = self

    def variables(self) -> list[Var]:
        """The operands that are not constants."""
        return [operand for operand in self.operands if type(operand) is Var]

    def run(self, values: dict[Var, Value]) -> None:
        """Compute with NumPy, reading operands from `values` and adding the outputs to it."""
        arrays = [values[x] if type(x) is Var else x for x in self.operands]
        out = self.op.forward(*arrays, **self.options)
        for var, array in zip(self.outputs, out if self.op.multiple else [out], strict=True):
            values[var] = float(array) if var.weak else np.asarray(array)


@dataclass(eq=False)
class Program:
    """Instructions in an order in which they can run. An output may be a constant."""

    inputs: list[Var] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)

    def run(self, arrays: Iterable[Value]) -> list[Value]:
        """Compute the outputs with NumPy."""
        values = dict(zip(self.inputs, arrays, strict=True))
        for instruction in self.instructions:
            instruction.run(values)
        return [values[x] if type(x) is Var else x for x in self.outputs]


def infer(op: Op, operands: Sequence[Any], options: Options) -> list[Var] | None:
    """Variables for an operation's outputs, or None if only running it can tell their shapes."""
    if op.view:
        x = operands[0]
        hollow = np.ndarray(x.shape, x.dtype, np.empty(1, x.dtype), 0, (0,) * x.ndim)
        out = op.run([hollow], options)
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
    weak = dtype == np.float64 and op.name in _PYTHON_ARITHMETIC and all(map(_is_weak, operands))
    return [Var(shape, dtype, weak)]


def _is_weak(operand: Any) -> bool:
    return operand.weak if type(operand) is Var else type(operand) in (bool, int, float)


def _sample(operand: Any) -> Value:
    """One element that promotes as `operand` does."""
    if type(operand) is Var and operand.weak:
        return 1.0
    if isinstance(operand, Var | np.ndarray):
        return np.ones((1,) * operand.ndim, operand.dtype)
    return operand
