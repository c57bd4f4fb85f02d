"""From a simplified `Program` to kernels of one statement each. Views cost nothing."""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._compile.ir.elementwise import (
    ADD,
    AT_LEAST,
    COPY,
    LESS,
    MAXIMUM,
    MINIMUM,
    MULTIPLY,
    WHERE,
    Scalar,
    is_native,
)
from autograd_lite._compile.lower.emitter import Argument, Emitter
from autograd_lite._compile.lower.kernel import (
    Check,
    Fallback,
    Fourier,
    Gather,
    Kernel,
    Map,
    Reduce,
    Scatter,
    Statement,
)
from autograd_lite._compile.lower.lookahead import Lookahead
from autograd_lite._compile.lower.strides import View
from autograd_lite._compile.lower.support import compared_type, scalar_code
from autograd_lite._compile.rewrite.fourier import butterflies
from autograd_lite._compile.rewrite.pairs import as_complex, as_pairs, is_pair_type
from autograd_lite._compile.rewrite.simplify import assemble
from autograd_lite._core import Op, Shape
from autograd_lite._core.dtypes import is_float
from autograd_lite._ops import convolution, indexing, reductions, scans, shapes
from autograd_lite._ops import elementwise as ew
from autograd_lite._ops.indexing import Key, along
from autograd_lite._ops.products import matmul
from autograd_lite._ops.windows import Pair, Window, overlap_add, windows
from autograd_lite._program.program import Instruction, Program, Var

_BOOL = np.dtype(bool)
_INDEX = np.dtype(np.int64)


class LoweringRule(NamedTuple):
    """How an operation that is not elementwise becomes kernels.

    Attributes:
        lower: `lower(lowering, out, *operands, **options)` emits them, and gives the result's view.
        inexact: They may round otherwise than NumPy.
        numpy_time: About how many microseconds NumPy takes per element.
        eager_backward: Its derivative rule gains from a kernel: it does not choose by the values.
    """

    lower: Callable[..., View]
    inexact: bool = False
    numpy_time: float = 3e-4
    eager_backward: bool = True


def implementation(instruction: Instruction) -> LoweringRule | Scalar | None:
    """What compiles an instruction, or None if NumPy has to run it."""
    variables = (*instruction.variables(), *instruction.outputs)
    op, types = instruction.op, {var.dtype for var in variables}
    if not all(var.size for var in variables):
        return None
    if op is ew.astype and len(types) == 1 and is_pair_type(*types):
        return COPY
    if op not in (as_pairs, as_complex) and not all(map(is_native, types)):
        return None
    if op in CONTRACTIONS and not is_float(instruction.outputs[0]):
        return None
    return RULES.get(op) or scalar_code(instruction)


def _dense(var: Var, slot: int | None = None) -> View:
    """New memory for a variable. A complex one lies as pairs of real numbers."""
    if is_pair_type(var.dtype):
        return View.dense((*var.shape, 2), np.finfo(var.dtype).dtype, slot=slot)
    return View.dense(var.shape, var.dtype, slot=slot)


class Lowering:
    """Emits the kernels of a program. Its inputs, then its outputs, are the buffers with slots.

    The `protected` slots are written only by the copies that end the program's work on them. A
    processor's subclass supplies `contraction`.
    """

    def __init__(self, program: Program, emitter: Emitter, protected: Collection[int]) -> None:
        self.program, self.emitter, self.protected = program, emitter, protected
        ends = {x: _dense(x, slot) for slot, x in enumerate((*program.inputs, *program.outputs))}
        self.views = {var: ends.pop(var) for var in program.inputs}
        self.destinations = ends
        self.lookahead = Lookahead(program, self.views, ends)
        self.joins: dict[Var, View] = {}  # concatenations that have been allocated early
        self.join_keys: dict[Var, list[Key]] = {}
        self.casts: dict[tuple[View, np.dtype], View] = {}
        self.instruction: Instruction

    def run(self) -> list[Kernel | Fallback]:
        for position, instruction in enumerate(self.program.instructions):
            self.emitter.origin = position
            self.add(instruction)
        return self.emitter.kernels

    def add(self, instruction: Instruction) -> None:
        self.instruction, out = instruction, instruction.outputs[0]
        operands = [self.views[x] if type(x) is Var else x for x in instruction.operands]
        how = implementation(instruction)
        if how is None:
            outputs = [
                self.destinations.get(var) or self.final_place(var) or _dense(var)
                for var in instruction.outputs
            ]
            views = [x if isinstance(x, View) else None for x in operands]
            self.emitter.kernels.append(Fallback(self.emitter.origin, views, outputs))
            self.views.update(zip(instruction.outputs, outputs, strict=True))
        elif out in self.destinations:
            self.views[out] = self.destinations[out]
            if operands[0].buffer is not self.views[out].buffer:
                self.emitter.copy(operands[0], self.views[out])
        elif isinstance(how, Scalar):
            self.views[out] = self.elementwise(how, out, operands)
        else:
            self.views[out] = how.lower(self, out, *operands, **instruction.options)

    def final_place(self, var: Var) -> View | None:
        """The output's own memory, for a result whose making could not fuse with the last copy."""
        place = self.lookahead.final_place(var)
        return place if place and place.buffer.slot not in self.protected else None

    def allocate(self, var: Var, order: Sequence[int] | None = None) -> View:
        return self.final_place(var) or View.dense(var.shape, var.dtype, order)

    def cast(self, x: Any, dtype: np.dtype) -> Any:
        if not isinstance(x, View):
            with np.errstate(all="ignore"):
                return np.asarray(x).astype(dtype)[()]
        if x.dtype != dtype and (x, dtype) not in self.casts:
            self.casts[x, dtype] = self.emitter.map(Map(COPY, dtype), [x], dtype)
        return self.casts.get((x, dtype), x)

    def elementwise(self, scalar: Scalar, out: Var, operands: list[Any]) -> View:
        dtype = compared_type(self.instruction.operands) if scalar.compares else out.dtype
        args: list[Argument] = []
        for position, x in enumerate(operands):
            wanted = _BOOL if scalar is WHERE and position == 0 else dtype
            if not isinstance(x, View) or x.size < out.size:  # convert once, not per element
                x = self.cast(x, wanted)
            args.append(x.broadcast_to(out.shape) if isinstance(x, View) else x)
        return self.emitter.map(Map(scalar, dtype), args, out.dtype)

    def require(self, out: Var, x: View, ok: View, error: Any) -> View:
        self.emitter.emit(ok.size, Statement(Check(), (ok.access(ok.order()),), None))
        return x

    def broadcast_to(self, out: Var, x: Any, shape: Shape) -> View:
        if not isinstance(x, View):
            self.emitter.copy(self.cast(x, out.dtype), x := View.dense((), out.dtype))
        return x.broadcast_to(shape)

    def reshape(self, out: Var, x: View, shape: Shape) -> View:
        return self.emitter.reshaped(x, out.shape)

    def strided(self, out: Var, x: View, shape: Shape, steps: Shape) -> View:
        return x.restrided([(n, step * x.strides[0]) for n, step in zip(shape, steps, strict=True)])

    def unslice(self, out: Var, x: View, key: Key, shape: Shape) -> View:
        return self.assemble(out, x, keys=[key], shape=shape)

    def windows(self, out: Var, x: View, window: Window) -> View:
        (image, row, column), (tap_row, tap_column) = window_axes(
            x, window, (out.shape[1], out.shape[3])
        )
        return x.restrided([image, row, tap_row, column, tap_column, (x.shape[3], x.strides[3])])

    def overlap_add(self, out: Var, x: View, window: Window, size: Shape) -> View:
        counts = x.shape[1], x.shape[3]
        tiles = (counts[0] * window.size[0], counts[1] * window.size[1]) == size
        if tiles and window.stride == window.size and (tiled := x.reshape(out.shape)):
            return tiled
        order = [axis - (axis > 1) - (axis > 3) for axis in x.order() if axis not in (2, 4)]
        image = View.dense(out.shape, out.dtype, order)
        if all(window.span(axis) <= window.stride[axis] for axis in (0, 1)):
            if not tiles:
                self.emitter.copy(out.dtype.type(0), image)
            places = self.windows(Var(x.shape, x.dtype), image, window)
            self.emitter.copy(x, places, overwrites=True)
            return image
        self.emitter.copy(out.dtype.type(0), image)
        for i, j in window.taps():
            part = x.slice((slice(None), slice(None), i, slice(None), j))
            self.emitter.add_to(image.slice(window.tap_key((i, j), counts)), part)
        return image

    def assemble(self, out: Var, *parts: View, keys: list[Key], shape: Shape) -> View:
        first = parts[0]
        ordered = len(first.shape) == len(shape)
        gaps = sum(part.size for part in parts) < out.size
        result = self.joins.get(out) or (None if gaps else self.place_in_join(out))
        result = result or self.allocate(out, first.order() if ordered else None)
        if gaps:
            self.emitter.copy(out.dtype.type(0), result)
        for part, key in zip(parts, keys, strict=True):
            place, order = result.slice(key), range(len(part.shape))
            if part.buffer is not place.buffer or part.access(order) != place.access(order):
                self.emitter.copy(part, place, overwrites=gaps)
        return result

    def place_in_join(self, var: Var) -> View | None:
        """Room inside the concatenation that `var` is headed for: that copy could not fuse."""
        step, position = self.lookahead.joined_by(var) or (None, 0)
        if step is None:
            return None
        whole = step.outputs[0]
        if whole not in self.joins:
            self.joins[whole] = self.allocate(whole)
            self.join_keys[whole] = _keys(step.operands, step.options["axis"])
        return self.joins[whole].slice(self.join_keys[whole][position]).reshape(var.shape)

    def concatenate(self, out: Var, *parts: View, axis: int) -> View:
        return self.assemble(out, *parts, keys=_keys(parts, axis), shape=out.shape)

    def set_slice(self, out: Var, x: View, value: Any, key: Key) -> View:
        like = value if isinstance(value, View) and not x.strided_axes() else x
        result = self.allocate(out, like.order() if len(like.shape) == out.ndim else None)
        self.emitter.copy(x, result)
        value = value if isinstance(value, View) else self.cast(value, out.dtype)
        self.emitter.copy(value, result.slice(key), overwrites=True)
        return result

    def indexed(self, table: View, index: View, axis: int) -> tuple[View, View, tuple[int, int]]:
        """The table and the checked index, both in the shape of what is taken, and the axis."""
        axes = list(zip(table.shape, table.strides, strict=True))
        size = table.shape[axis]
        for comparison, bound in ((AT_LEAST, -size), (LESS, size)):
            ok = self.emitter.map(Map(comparison, _INDEX), [index, np.int64(bound)], _BOOL)
            self.require(Var((), _BOOL), ok, ok, None)
        if self.instruction.op in (indexing.take_along, indexing.add_along):
            spread = table.restrided([*axes[:axis], (index.shape[axis], 0), *axes[axis + 1 :]])
            return spread, index, axes[axis]
        spread = table.restrided([*axes[:axis], *[(n, 0) for n in index.shape], *axes[axis + 1 :]])
        index = index.slice((*[slice(None)] * len(index.shape), *[None] * len(axes[axis + 1 :])))
        return spread, index.broadcast_to(spread.shape), axes[axis]

    def take(self, out: Var, x: View, index: View, axis: int) -> View:
        table, index, (size, stride) = self.indexed(x, index, axis)
        result, order = View.dense(out.shape, out.dtype), range(out.ndim)
        args = table.access(order), index.access(order)
        self.emitter.emit(result.size, Statement(Gather(size, stride), args, result.access(order)))
        return result

    def scatter(self, out: Var, initial: Argument, index: View, value: View, axis: int) -> View:
        result = self.allocate(out)
        self.emitter.copy(initial, result)
        table, index, (size, stride) = self.indexed(result, index, axis)
        order = range(len(table.shape))
        args = value.broadcast_to(table.shape).access(order), index.access(order)
        action = Scatter(size, stride, adds=self.instruction.op is not indexing.put)
        statement = Statement(action, args, table.access(order))
        self.emitter.emit(math.prod(table.shape), statement, overwrites=True)
        return result

    def sum_at(self, out: Var, x: View, index: View, axis: int, size: int) -> View:
        return self.scatter(out, out.dtype.type(0), index, x, axis)

    def as_complex(self, out: Var, pairs: View) -> View:
        return (
            pairs if pairs.strides[-1] == 1 else self.emitter.reordered(pairs, range(out.ndim + 1))
        )

    def butterflies(
        self, out: Var, x: View, tables: View, axis: int, to: int, sign: int, scale: float
    ) -> View:
        result, last = self.allocate(out), out.ndim - 1
        ends = (x, axis), (result, to)
        strides = [(view.strides[i], view.strides[last]) for view, i in ends]
        source, target = (view.slice((*along(i, 0), *along(last - 1 - i, 0))) for view, i in ends)
        order = source.order()
        if source.size > 1 and source.access(order).runs[-1][0] < 8:  # too few to fill a vector
            order = tuple(sorted(order, key=source.shape.__getitem__))
        table = tables.slice((0, 0)).broadcast_to(source.shape)
        action = Fourier(x.shape[axis], sign, scale, strides[0], strides[1])
        args = source.access(order), table.access(order)
        self.emitter.emit(source.size, Statement(action, args, target.access(order)))
        return result

    def contraction(self, out: Var, a: View, b: View, **options: Any) -> View:
        """A matrix product, or a convolution or one of its gradients."""
        raise NotImplementedError


def _keys(parts: Sequence[Any], axis: int) -> list[Key]:
    """Where the parts lie in their concatenation."""
    ends = [0, *accumulate(part.shape[axis] for part in parts)]
    return [along(axis, slice(start, end)) for start, end in pairwise(ends)]


def window_axes(x: View, window: Window, counts: Shape) -> list[list[Pair]]:
    """An image's (size, stride) axes: [batch, row, column], and [row, column] within a window."""
    places = [(counts[i], window.stride[i] * x.strides[1 + i]) for i in (0, 1)]
    taps = [(window.size[i], window.dilation[i] * x.strides[1 + i]) for i in (0, 1)]
    return [[(x.shape[0], x.strides[0]), *places], taps]


def _reduction(combine: Scalar) -> LoweringRule:
    def lower(self: Lowering, out: Var, x: View, axis: Shape, keepdims: bool) -> View:
        result = self.emitter.reduce(Reduce(self.instruction.op.name, combine), x, axis, out.dtype)
        return self.emitter.reshaped(result, out.shape)

    return LoweringRule(lower, inexact=combine is ADD)


def _scan(combine: Scalar) -> LoweringRule:
    def lower(self: Lowering, out: Var, x: View, axis: int) -> View:
        name = self.instruction.op.name
        return self.emitter.scan(name, combine, x, axis, self.allocate(out, x.order()))

    return LoweringRule(lower, numpy_time=1e-3, eager_backward=combine is ADD)


CONTRACTIONS = matmul, convolution.conv, convolution.conv_input_grad, convolution.conv_filter_grad
RULES: dict[Op, LoweringRule] = {
    **dict.fromkeys(
        CONTRACTIONS,
        LoweringRule(
            lambda self, *args, **options: self.contraction(*args, **options), inexact=True
        ),
    ),
    # Not prod: taken in another order, it could overflow where NumPy's does not.
    reductions.sum_: _reduction(ADD),
    reductions.max_: _reduction(MAXIMUM),
    reductions.min_: _reduction(MINIMUM),
    scans.cumsum: _scan(ADD),
    scans.cumprod: _scan(MULTIPLY),
    scans.cummax: _scan(MAXIMUM),
    scans.cummin: _scan(MINIMUM),
    ew.require: LoweringRule(Lowering.require),
    shapes.reshape: LoweringRule(Lowering.reshape),
    shapes.broadcast_to: LoweringRule(Lowering.broadcast_to),
    shapes.transpose: LoweringRule(lambda self, out, x, axes: x.transpose(axes)),
    shapes.strided: LoweringRule(Lowering.strided),
    shapes.concatenate: LoweringRule(Lowering.concatenate, numpy_time=1e-4),
    indexing.slice_: LoweringRule(lambda self, out, x, key: x.slice(key)),
    indexing.unslice: LoweringRule(Lowering.unslice),
    indexing.set_slice: LoweringRule(Lowering.set_slice),
    **dict.fromkeys([indexing.take, indexing.take_along], LoweringRule(Lowering.take)),
    indexing.put: LoweringRule(Lowering.scatter),
    **dict.fromkeys([indexing.scatter_add, indexing.add_along], LoweringRule(Lowering.sum_at)),
    as_pairs: LoweringRule(lambda self, out, x: x, inexact=True),
    as_complex: LoweringRule(Lowering.as_complex, inexact=True),
    butterflies: LoweringRule(Lowering.butterflies, numpy_time=6e-3),
    assemble: LoweringRule(Lowering.assemble),
    windows: LoweringRule(Lowering.windows),
    overlap_add: LoweringRule(Lowering.overlap_add),
}
