"""Rewriting complex arithmetic as real arithmetic, which is all that generated code knows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lite._compile.ir.elementwise import is_native
from autograd_lite._compile.rewrite import fourier
from autograd_lite._compile.rewrite.pairs import Complex, as_complex, as_pairs, is_pair_type
from autograd_lite._core import Op, Value
from autograd_lite._core.dtypes import dtype_of, is_complex
from autograd_lite._ops import elementwise as ew
from autograd_lite._ops import indexing, mathematics, reductions, scans, shapes
from autograd_lite._ops.products import matmul
from autograd_lite._program.program import Instruction, Program, Var
from autograd_lite._program.recorder import Recorder


def _quotient(a: Complex, b: Complex) -> Complex:
    """Smith's method, which squares nothing. Dividing by 0 gives infinities, as in NumPy."""
    wide = abs(b.real) >= abs(b.imag)
    large, small = ew.where(wide, b.real, b.imag), ew.where(wide, b.imag, b.real)
    ratio, zero = small / large, _equal(b, Complex(0, 0))
    divisor = ew.where(zero, 0, large + small * ratio)
    x, y = ew.where(wide, a.real, a.imag), ew.where(wide, a.imag, a.real)
    real, imag = ew.where(zero, x, x + y * ratio), ew.where(zero, y, y - x * ratio)
    return Complex(real / divisor, ew.where(wide, imag, -imag) / divisor)


def _sign(z: Complex) -> Complex:
    size = mathematics.hypot(z.real, z.imag)
    divisor, on_axis = ew.where(size == 0, 1, size), ew.isinf(z.real) ^ ew.isinf(z.imag)
    parts = z.real, z.imag
    return Complex(
        *[ew.where(on_axis, ew.where(ew.isinf(x), ew.sign(x), 0), x / divisor) for x in parts]
    )


def _zero_wins(g: Complex, product: Complex) -> Complex:
    zero = _equal(g, Complex(0, 0))
    return Complex(ew.where(zero, 0, product.real), ew.where(zero, 0, product.imag))


def _equal(a: Complex, b: Complex) -> Value:
    return (a.real == b.real) & (a.imag == b.imag)


_RULES: dict[Op, Callable[..., Any]] = {
    ew.real: lambda z: z.real,
    ew.imag: lambda z: z.imag,
    ew.conjugate: lambda z: Complex(z.real, -z.imag),
    ew.absolute: lambda z: mathematics.hypot(z.real, z.imag),
    ew.sign: _sign,
    ew.multiply: Complex.times,
    mathematics.square: lambda z: z.times(z),
    matmul: lambda a, b: a.times(b, matmul),
    ew.divide: _quotient,
    ew.zero_wins: _zero_wins,
    ew.isnan: lambda z: ew.isnan(z.real) | ew.isnan(z.imag),
    ew.equal: _equal,
    ew.not_equal: lambda a, b: ~_equal(a, b),
    ew.astype: lambda z, dtype: z,
    ew.stop_gradient: lambda z: z,
    shapes.strided: lambda z, **layout: Complex(
        *[shapes.strided(x, **layout) for x in (z.real, z.imag)]
    ),
    **fourier.RULES,
}
# These treat the two parts alike. An operand without a derivative rule is an index or a mask.
_BY_PARTS = {
    *(ew.add, ew.subtract, ew.negative, ew.where, reductions.sum_, scans.cumsum),
    *(shapes.reshape, shapes.transpose, shapes.broadcast_to, shapes.concatenate),
    *(indexing.slice_, indexing.unslice, indexing.set_slice),
    *(indexing.take, indexing.put, indexing.scatter_add, indexing.take_along, indexing.add_along),
}


def in_real_numbers(program: Program) -> Program:
    """The program with real arithmetic in place of the complex arithmetic that has a rule."""
    if not any(map(_type_to_split, program.instructions)):
        return program
    splitter = _Splitter(program.inputs)
    for step in program.instructions:
        splitter.add(step)
    return splitter.recorder.builder.finish([splitter.whole(x) for x in program.outputs])


def _type_to_split(step: Instruction) -> np.dtype | None:
    """The complex type that an instruction computes in, if it is one to rewrite."""
    variables, out = (*step.variables(), *step.outputs), step.outputs[0]
    if not any(map(is_complex, variables)) or fourier.is_left_to_numpy(step):
        return None
    if step.op not in _RULES and step.op not in _BY_PARTS:
        return None
    for x in (*step.operands, out):
        if getattr(x, "size", 1) == 0 or not (is_native(dtype_of(x)) or is_pair_type(dtype_of(x))):
            return None
    if is_complex(out):
        return out.dtype
    if step.op is ew.astype or step.op in _BY_PARTS:  # a complex number read as a flag
        return None
    return dtype_of(1j, *[1.0 if getattr(x, "weak", False) else x for x in step.operands])


class _Splitter:
    """Copies instructions. A complex variable's new value is a `Var` or a `Complex`."""

    def __init__(self, inputs: list[Var]) -> None:
        self.recorder = Recorder()
        self.recorder.program.inputs += inputs
        self.values: dict[Var, Any] = {var: var for var in inputs}

    def add(self, step: Instruction) -> None:
        instructions = self.recorder.program.instructions
        start, dtype = len(instructions), _type_to_split(step)
        if dtype is None:
            operands = list(map(self.whole, step.operands))
            results: list[Any] = [Var(x.shape, x.dtype, x.weak) for x in step.outputs]
            self.recorder.builder.add(step.op, operands, step.options, results)
        else:
            results = [self.split(step, np.finfo(dtype).dtype)]
        self.values.update(zip(step.outputs, results, strict=True))
        for instruction in instructions[start:]:
            instruction.line = step.line

    def split(self, step: Instruction, dtype: np.dtype) -> Any:
        op, options = step.op, step.options
        if op in _RULES:
            result = _RULES[op](*[self.parts(x, dtype) for x in step.operands], **options)
            return result if isinstance(result, Complex) else self.recorder.operand(result)
        pairs = []
        for position, x in enumerate(step.operands):
            z = self.parts(x, dtype) if op.backward or op.rules[position] else None
            pairs.append((z.real, z.imag) if z else (self.tensor(x),) * 2)
        return Complex(*[op(*side, **options) for side in zip(*pairs, strict=True)])

    def tensor(self, x: Any) -> Value:
        return self.recorder.tensor(self.whole(x)) if type(x) is Var else x

    def whole(self, x: Any) -> Any:
        """An operand, as an instruction that is left alone takes it."""
        value = self.values[x] if type(x) is Var else x
        return self.recorder.operand(as_complex(value.pairs)) if type(value) is Complex else value

    def parts(self, x: Any, dtype: np.dtype) -> Complex:
        """An operand as two variables of this real type."""
        value: Any = self.values[x] if type(x) is Var else np.asarray(x)
        if type(value) is np.ndarray:
            value = Complex(*[self.variable(part, dtype) for part in (value.real, value.imag)])
        elif type(value) is Var and is_pair_type(value.dtype):
            value = Complex.of_pairs(as_pairs(self.recorder.tensor(value)))
        elif type(value) is Var:
            zeros = shapes.broadcast_to(self.variable(np.zeros(()), dtype), shape=value.shape)
            value = Complex(
                ew.astype(self.recorder.tensor(value), dtype=dtype), zeros, is_real=True
            )
        return value.astype(dtype)

    def variable(self, constant: np.ndarray, dtype: np.dtype) -> Value:
        """A constant that the recorder does not fold, so that every result is a variable."""
        with np.errstate(over="ignore"):
            operands = [constant.astype(dtype)]
        return self.recorder.tensor(self.recorder.record(ew.astype, operands, {"dtype": dtype})[0])
