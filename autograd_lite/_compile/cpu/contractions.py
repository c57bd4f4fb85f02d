"""Lowering of matmul and of convolution with its gradients, all to one kind of statement.

A contraction is two views over the same axes, of which the last few are summed over. What is left
to choose is the axis that vectors run along; operands that lie otherwise are copied first.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from autograd_lite._compile.cpu.target import Target
from autograd_lite._compile.cpu.tiling import Axis, choose_tile, chunk_size, in_chunks
from autograd_lite._compile.ir.elementwise import ADD, MULTIPLY
from autograd_lite._compile.lower.emitter import Emitter
from autograd_lite._compile.lower.kernel import SUM, Contract, Map, Statement
from autograd_lite._compile.lower.rules import window_axes
from autograd_lite._compile.lower.strides import View
from autograd_lite._core import Shape
from autograd_lite._ops.convolution import Geometry
from autograd_lite._ops.windows import Pair, Window


class CpuEmitter(Emitter):
    """An emitter that knows the processor, for which contractions choose their layouts."""

    def __init__(self, target: Target, threads: int) -> None:
        super().__init__()
        self.target, self.threads = target, threads


class Factor(NamedTuple):
    """An operand: `spread(base padded by widths)` is its view over the contraction's axes."""

    base: View
    spread: Callable[[View], View]
    widths: Sequence[Pair] = ()
    shared: bool = False  # other contractions use it too, so one copy can serve them all

    @property
    def is_padded(self) -> bool:
        return any(map(any, self.widths))

    def arranged(self, order: Sequence[int]) -> View:
        """Its view as it would be after a copy in `order`; nothing is emitted."""
        widths = self.widths or [(0, 0)] * len(order)
        shape = tuple(n + sum(w) for n, w in zip(self.base.shape, widths, strict=True))
        return self.spread(View.dense(shape, self.base.dtype, order))

    def view(self, order: Sequence[int] | None) -> View:
        if order is None and not self.is_padded:
            return self.spread(self.base)
        return self.arranged(order or self.base.order())

    def lies_along(self, axis: int) -> bool:
        """Whether vectors can run along `axis` without a copy."""
        return self.view(None).strides[axis] in (0, 1)

    def order_along(self, axis: int) -> Shape | None:
        """The order of a copy that would make `axis` contiguous, if one is needed and possible."""
        if self.lies_along(axis):
            return None
        present = self.base.order()
        for inner in self.base.strided_axes():
            order = (*[i for i in present if i != inner], inner)
            if self.arranged(order).strides[axis] == 1:
                return order
        return None

    def emit(self, emitter: CpuEmitter, order: Sequence[int] | None) -> View:
        if self.is_padded:
            return self.spread(emitter.padded(self.base, self.widths, order or self.base.order()))
        return self.spread(self.base if order is None else emitter.reordered(self.base, order))


class _Candidate(NamedTuple):
    cycles: float
    vector: int
    factors: tuple[Factor, Factor]
    orders: tuple[Sequence[int] | None, Sequence[int] | None]


def _merged_axes(a: View, b: View, axes: Sequence[int]) -> tuple[Axis, ...]:
    result: list[Axis] = []
    for i in axes:
        axis = Axis(a.shape[i], a.strides[i], b.strides[i])
        if result and result[-1][1:] == (axis.size * axis.a, axis.size * axis.b):
            axis = axis._replace(size=axis.size * result.pop().size)
        if axis.size > 1:
            result.append(axis)
    return tuple(result) or (Axis(1, 0, 0),)


def _loops(a: View, b: View, kept: int, vector: int) -> tuple[list[int], tuple[Axis, ...]]:
    """The order of the output's axes, and the summed loops."""
    order = sorted(range(kept), key=lambda i: i == vector)
    summed = sorted(
        range(kept, len(a.shape)), key=lambda i: (i == vector, -abs(a.strides[i] * b.strides[i]))
    )
    return order, _merged_axes(a, b, summed)


def _candidates(
    emitter: CpuEmitter, x: Factor, y: Factor, kept: int, wanted: int | None
) -> list[_Candidate]:
    """One candidate per axis that vectors could run along."""
    target, shape = emitter.target, x.view(None).shape
    last = max([i for i in range(kept) if shape[i] > 1], default=None)
    usual = last if wanted is None else wanted
    lanes, candidates = target.lanes(x.base.dtype), []
    for vector in [i for i, size in enumerate(shape) if size > 1]:
        first, second = (x, y) if y.view(None).strides[vector] else (y, x)
        orders = first.order_along(vector), second.order_along(vector)
        if not all(o or f.lies_along(vector) for o, f in zip(orders, (first, second), strict=True)):
            continue
        a, b = first.view(orders[0]), second.view(orders[1])
        order, depth = _loops(a, b, kept, vector)
        steps = math.prod(axis.size for axis in depth)
        if vector >= kept:
            steps = steps // depth[-1].size * -(-depth[-1].size // lanes)
        axes = _merged_axes(a, b, order)
        cycles = choose_tile(
            axes, steps, vector >= kept, lanes, target.registers, emitter.threads
        ).cycles
        # A copy that all threads read has to travel between their caches; a panel does not.
        per_element = 14 / lanes
        if vector < kept and orders[1] and _packs_itself(emitter, second, first, kept, vector):
            cycles += second.base.size * 8 / lanes
            orders = orders[0], None
        for factor, copied in zip((first, second), orders, strict=True):
            cycles += bool(copied) * factor.base.size * per_element / (1 + 7 * factor.shared)
        if usual is not None and order[-1] != usual and shape[order[-1]] > 1:
            cycles += math.prod(shape[:kept]) * per_element * (1 + (wanted is not None))
        candidates.append(_Candidate(cycles, vector, (first, second), orders))
    return candidates


def contract(emitter: CpuEmitter, x: Factor, y: Factor, kept: int, wanted: int | None) -> View:
    """Sum x * y over all but the first `kept` axes. A consumer wants axis `wanted` innermost."""
    shape, dtype = x.view(None).shape, x.base.dtype
    candidates = _candidates(emitter, x, y, kept, wanted)
    if not candidates or math.prod(shape[kept:]) == 1:
        result = _by_elements(emitter, x.emit(emitter, None), y.emit(emitter, None), kept)
    else:
        _, vector, factors, orders = min(candidates, key=lambda candidate: candidate.cycles)
        first, second = factors
        if vector < kept and not orders[0]:
            orders = _row_order(emitter, first, second, kept, vector), orders[1]
        a, b = first.emit(emitter, orders[0]), second.emit(emitter, orders[1])
        order, depth = _loops(a, b, kept, vector)
        result = View.dense(shape[:kept], dtype, order)
        a, b = (v._replace(shape=v.shape[:kept], strides=v.strides[:kept]) for v in (a, b))
        result = _split_depth(emitter, a, b, result, order, Contract(depth, vector >= kept))
    return result


def _by_elements(emitter: CpuEmitter, a: View, b: View, kept: int) -> View:
    products = emitter.map(Map(MULTIPLY, a.dtype), [a, b], a.dtype)
    total = emitter.reduce(SUM, products, range(kept, len(a.shape)), a.dtype)
    return total._replace(shape=total.shape[:kept], strides=total.strides[:kept])


def _packs_itself(emitter: CpuEmitter, b: Factor, a: Factor, kept: int, vector: int) -> bool:
    """Whether the kernel should copy `b` panel by panel as it goes, which keeps it in cache."""
    view = b.view(None)
    if b.is_padded or not any(view.strides[i] == 1 for i in view.strided_axes() if i >= kept):
        return False
    batched = any(i < kept and i != vector for i in view.strided_axes())
    large = b.base.size * view.dtype.itemsize > emitter.target.cache_bytes // 2
    return not a.view(None).strides[vector] and (
        large or (not b.shared and (batched or b.base.size >= a.base.size))
    )


def _row_order(emitter: CpuEmitter, a: Factor, b: Factor, kept: int, vector: int) -> Shape | None:
    """The order of a copy of `a`, if many passes down its columns would thrash the cache."""
    view, size = a.view(None), a.base.dtype.itemsize
    if len(view.shape) != kept + 1 or view.strides[vector] or abs(view.strides[-1]) * size < 2048:
        return None
    passes = view.shape[vector] * size // (4 * emitter.target.vector_bytes)
    return a.order_along(kept) if passes >= 8 else None


def _split_depth(
    emitter: CpuEmitter, a: View, b: View, out: View, order: list[int], depth: Contract
) -> View:
    """Emit the contraction. A long sum goes in pieces that fit the cache and run in parallel."""
    (count, a_step, b_step), *inner = depth.axes
    itemsize, budget = out.dtype.itemsize, emitter.target.cache_bytes // 2
    length = count * math.prod(axis[0] for axis in inner)
    # Bytes per step of the outermost summed loop: of both operands, and of one panel.
    touched = itemsize * sum(
        min(abs(step), length // count * view.distinct) if abs(step) > 1 else view.distinct
        for view, step in ((a, a_step), (b, b_step))
    )
    panel = length // count * 4 * emitter.target.vector_bytes
    smaller = min(view.distinct * length for view in (a, b)) * itemsize
    accumulators = out.size // (1 if depth.vector_reduction else emitter.target.lanes(out.dtype))
    few_tiles = accumulators <= 24 * emitter.threads  # too few tiles to share
    if out.size * itemsize <= 2 * budget and (smaller > budget or few_tiles):
        wanted = max(budget // max(touched, 1), 256 * count // length)
    else:
        wanted = budget // panel
    chunk = chunk_size(count, wanted)
    # Where both factors come in rows, as in a weight's gradient, each thread made its own rows.
    in_rows = min(abs(a_step), abs(b_step)) > 1 and count % emitter.threads == 0 and length >= 256
    if in_rows and (a.distinct + b.distinct) * length >= 3 * emitter.threads * out.size:
        chunk = chunk_size(count // emitter.threads, wanted)
    batched = set(a.strided_axes()) & set(b.strided_axes()) - {order[-1]}
    if 3 * chunk > 2 * count or (batched and count * panel <= budget):
        chunk = count
    lifted = [0, *[axis + 1 for axis in order]]
    partial = View.dense((-(-count // chunk), *out.shape), out.dtype, lifted)
    for start, number, size in in_chunks(count, chunk):
        operands = tuple(
            view.restrided(
                [(number, chunk * step), *zip(view.shape, view.strides, strict=True)],
                start * chunk * step,
            ).access(lifted)
            for view, step in ((a, a_step), (b, b_step))
        )
        piece = partial.slice((slice(start, start + number),))
        loops = Contract(((size, a_step, b_step), *inner), depth.vector_reduction)
        emitter.emit(piece.size, Statement(loops, operands, piece.access(lifted)))
    if partial.shape[0] > 8:
        return emitter.reduce(SUM, partial, [0], out.dtype).slice((0,))
    total = partial.slice((0,))
    for piece_number in range(1, partial.shape[0]):  # unlike a reduction, this can fuse onwards
        total = emitter.map(Map(ADD, out.dtype), [total, partial.slice((piece_number,))], out.dtype)
    return total


def matmul(
    emitter: CpuEmitter, a: View, b: View, shape: Shape, shared: Sequence[bool], wanted: int | None
) -> View:
    """Axes: the stack's, row, column; then the summed one."""
    full = (*shape, a.shape[-1])

    def rows(x: View) -> View:
        return x.slice((*[slice(None)] * (len(x.shape) - 1), None)).broadcast_to(full)

    def columns(x: View) -> View:
        n = len(x.shape)
        x = x.transpose((*range(n - 2), n - 1, n - 2))
        return x.slice((*[slice(None)] * (n - 2), None)).broadcast_to(full)

    x, y = Factor(a, rows, shared=shared[0]), Factor(b, columns, shared=shared[1])
    return contract(emitter, x, y, len(shape), wanted)


def _own(x: View, *axes: int) -> list[Pair]:
    return [(x.shape[axis], x.strides[axis]) for axis in axes]


def _absent(*sizes: int) -> list[Pair]:
    return [(size, 0) for size in sizes]


def _grouped(x: View, groups: int) -> tuple[Pair, Pair]:
    """The last axis as (group, channel within the group)."""
    each = x.shape[3] // groups
    return (groups, each * x.strides[3]), (each, x.strides[3])


def _over_groups(emitter: CpuEmitter, x: Factor, y: Factor, wanted: int | None) -> View:
    """`contract` for a convolution, whose result has its last axis split into (group, channel)."""
    return contract(emitter, x, y, 5, 4 if wanted == 3 and x.view(None).shape[4] > 1 else wanted)


def conv(
    emitter: CpuEmitter, x: View, w: View, shape: Shape, geometry: Geometry, wanted: int | None
) -> View:
    """Axes: image, row, column, group, output; then tap row, tap column, input."""
    window, padding, groups = geometry

    def patches(x: View) -> View:
        places, taps = window_axes(x, window, shape[1:3])
        group, channel = _grouped(x, groups)
        return x.restrided([*places, group, *_absent(shape[3] // groups), *taps, channel])

    def filters(w: View) -> View:
        return w.restrided([*_absent(*shape[:3]), *_grouped(w, groups), *_own(w, 0, 1, 2)])

    images = Factor(x, patches, [(0, 0), *padding, (0, 0)])
    return emitter.reshaped(_over_groups(emitter, images, Factor(w, filters), wanted), shape)


def conv_filter_grad(
    emitter: CpuEmitter, x: View, z: View, shape: Shape, geometry: Geometry, wanted: int | None
) -> View:
    """Axes: tap row, tap column, input, group, output; then image, row, column."""
    window, padding, groups = geometry

    def patches(x: View) -> View:
        places, taps = window_axes(x, window, z.shape[1:3])
        group, channel = _grouped(x, groups)
        return x.restrided([*taps, channel, group, *_absent(shape[3] // groups), *places])

    def outputs(z: View) -> View:
        return z.restrided([*_absent(*shape[:3]), *_grouped(z, groups), *_own(z, 0, 1, 2)])

    images = Factor(x, patches, [(0, 0), *padding, (0, 0)])
    return emitter.reshaped(_over_groups(emitter, images, Factor(z, outputs), wanted), shape)


class _Residue(NamedTuple):
    """The pixels `start::stride` of one axis, and the taps that reach them.

    Pixel number j of them gets z[j + first + k * step] * w[taps[k]], summed over k.
    """

    start: int
    count_: int
    taps: range
    first: int
    step: int


def _residues(size: int, geometry: Geometry, axis: int) -> list[_Residue]:
    taps, stride, dilation = (pair[axis] for pair in geometry.window)
    pad, gap = geometry.padding[axis][0], stride // math.gcd(stride, dilation)
    residues = []
    for start in range(min(stride, size)):
        reaching = [t for t in range(taps) if (start + pad - t * dilation) % stride == 0]
        last = reaching[-1] if reaching else -1
        first = (start + pad - last * dilation) // stride
        count = len(range(start, size, stride))
        residues.append(
            _Residue(start, count, range(last, -1, -gap), first, gap * dilation // stride)
        )
    return residues


def conv_input_grad(
    emitter: CpuEmitter, z: View, w: View, shape: Shape, geometry: Geometry, wanted: int | None
) -> View:
    """A convolution of `z` with the flipped filters, once per position within the stride.

    Axes: image, row, column, group, input; then tap row, tap column, output.
    """
    groups, stride = geometry.groups, geometry.window.stride
    residues = [_residues(shape[1 + axis], geometry, axis) for axis in (0, 1)]
    widths = [(0, 0)] * 4
    for axis in (0, 1):
        live = [p for p in residues[axis] if p.taps]
        low = min((p.first for p in live), default=0)
        high = max((p.first + p.count_ + (len(p.taps) - 1) * p.step for p in live), default=0)
        widths[1 + axis] = max(-low, 0), max(high - z.shape[1 + axis], 0)

    def pixels_of(both: Sequence[_Residue], wanted: int | None) -> View:
        counts = [p.count_ for p in both]
        window = Window(
            (len(both[0].taps), len(both[1].taps)), (1, 1), (both[0].step, both[1].step)
        )

        def patches(z: View) -> View:
            places, taps = window_axes(z, window, tuple(counts))
            group, channel = _grouped(z, groups)
            offset = sum((p.first + widths[i][0]) * z.strides[i] for i, p in enumerate(both, 1))
            return z.restrided([*places, group, *_absent(w.shape[2]), *taps, channel], offset)

        def filters(w: View) -> View:
            w = w.slice(tuple(slice(p.taps.start, None, p.taps.step) for p in both))
            group, channel = _grouped(w, groups)
            return w.restrided([*_absent(shape[0], *counts), group, *_own(w, 2, 0, 1), channel])

        factors = Factor(z, patches, widths), Factor(w, filters, shared=stride != (1, 1))
        return _over_groups(emitter, *factors, wanted)

    if stride == (1, 1):
        return emitter.reshaped(pixels_of([residues[0][0], residues[1][0]], wanted), shape)
    result = View.dense(shape, z.dtype)
    for rows, columns in product(*residues):
        key = slice(None), slice(rows.start, None, stride[0]), slice(columns.start, None, stride[1])
        part = result.slice(key)
        if rows.taps and columns.taps:
            pixels = pixels_of([rows, columns], None if wanted is None or shape[3] == 1 else 3)
            emitter.copy(pixels, part.restrided([*_own(part, 0, 1, 2), *_grouped(part, groups)]))
        else:
            emitter.copy(z.dtype.type(0), part)
    return result
