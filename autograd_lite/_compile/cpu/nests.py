"""From fused kernels to loop nests: which loops there are, how they are blocked, what they cost."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._compile.cpu.codegen.prefetch import LINE
from autograd_lite._compile.cpu.spec import Line, Literal, Load, Spec, Store, lines_of
from autograd_lite._compile.cpu.target import Target
from autograd_lite._compile.cpu.tiling import Axis, choose_tile, chunk_size, in_chunks
from autograd_lite._compile.ir.elementwise import Scalar
from autograd_lite._compile.lower.kernel import (
    Check,
    Contract,
    Fallback,
    Fourier,
    Gather,
    Kernel,
    Map,
    Reduce,
    Scan,
    Scatter,
    Statement,
    Step,
    Transpose,
)
from autograd_lite._compile.lower.strides import Access, Buffer, loop_sizes, merged, strides_over
from autograd_lite._compile.rewrite.fourier import working_length
from autograd_lite._core import Shape
from autograd_lite._core.dtypes import is_float

_LONGEST_SUM = 512  # additions into one accumulator; longer sums go in stages, for accuracy
_PARALLEL_SUM = 4096  # elements from which a sum over the outermost axis is worth sharing
_BEYOND_L1 = 2**16  # bytes
_LOAD, _STORE = Load(), Store()


class Operand(NamedTuple):
    """A pointer that a nest gets. An `indirect` one may go anywhere in its buffer."""

    buffer: Buffer
    offset: int
    strides: Shape
    written: bool = False
    indirect: bool = False


@dataclass(eq=False)
class Nest:
    """A kernel with its loops decided. `spec` and `cycles` are set last."""

    sizes: Shape
    summed: tuple[bool, ...]
    operands: list[Operand]
    body: tuple[Line, ...]
    origins: list[int]
    overwrites: bool
    spec: Spec = None  # type: ignore[assignment]
    cycles: float = 0.0
    most_parts: int = 1 << 30  # more would repeat work
    alone: bool = False  # part 0 runs all of it
    scratch: int = 0  # bytes that each thread needs for itself

    def reads(self) -> Iterator[Buffer]:
        return (operand.buffer for operand in self.operands if not operand.written)

    def writes(self) -> Iterator[Buffer]:
        return (operand.buffer for operand in self.operands if operand.written)

    @property
    def result_bytes(self) -> int:
        """How much it writes."""
        return sum(
            x.buffer.dtype.itemsize
            * math.prod(n for n, step in zip(self.sizes, x.strides, strict=True) if step)
            for x in self.operands
            if x.written
        )

    def has(self, *kinds: type) -> bool:
        return any(type(line.action) in kinds for line in self.body)

    def scalars(self) -> list[Scalar]:
        return [line.action.scalar for line in lines_of(self.body, Map)]


def to_nests(steps: list[Step], target: Target, threads: int) -> list[Nest | Fallback]:
    """The nests of all kernels. A result that only its own kernel reads is never stored."""
    readers = Counter(buffer for step in steps for buffer in set(step.reads()))
    result: list[Nest | Fallback] = []
    for step in steps:
        if isinstance(step, Fallback):
            result.append(step)
            continue
        own = set(step.reads())
        stored = {b for b in step.writes() if b.slot is not None or readers[b] > (b in own)}
        result += _finished(_nest(step, stored), target, threads)
    return result


def plain_copy(source: Buffer, out: Buffer, target: Target) -> Nest:
    """A nest that copies a whole buffer, of any type, as bytes."""
    byte = np.dtype(np.uint8)
    body = Line(_LOAD, byte, (), (0,)), Line(_STORE, byte, (0,), (1,))
    operands = [Operand(source, 0, (1,), indirect=True), Operand(out, 0, (1,), True, indirect=True)]
    nest = _as_map(Nest((out.nbytes,), (False,), operands, body, [], False), target)
    nest.spec = nest.spec._replace(dtypes=(byte, byte))
    return nest


def _nest(kernel: Kernel, stored: set[Buffer]) -> Nest:
    """Number the kernel's values and operands."""
    sizes = loop_sizes(kernel.cuts()) or (1,)
    depth = next((a.axes for a, _, _ in kernel.statements if type(a) is Contract), ())
    summed = (False,) * len(sizes)
    operands: dict[Operand, int] = {}
    body: dict[Line, int] = {}
    values: dict[Access, int] = {}
    stores: list[tuple[Any, ...]] = []

    def operand(access: Access, inner: Shape = (), **role: bool) -> int:
        strides = (*strides_over(access.runs, sizes), *(inner or (0,) * len(depth)))
        return operands.setdefault(
            Operand(access.buffer, access.offset, strides, **role), len(operands)
        )

    def line(action: Any, dtype: np.dtype, args: Any, *pointers: int) -> int:
        return body.setdefault(Line(action, dtype, tuple(args), pointers), len(body))

    def value(arg: Any) -> int:
        if type(arg) is not Access:
            return line(Literal(arg.tobytes()), arg.dtype, ())
        return values[arg] if arg in values else line(_LOAD, arg.dtype, (), operand(arg))

    for action, args, out in kernel.statements:
        if out is None:
            stores.append((action, np.dtype(bool), [value(args[0])]))
        elif isinstance(action, Reduce | Scan):
            totals = action.totals if isinstance(action, Scan) else out.runs
            summed = tuple(stride == 0 for stride in strides_over(totals, sizes))
            stores.append((action, out.dtype, [value(args[0])], operand(out, written=True)))
        elif isinstance(action, Fourier):
            for access in (args[0], out, args[1]):
                operand(access, written=access is out, indirect=True)
            line(action, out.dtype, ())
        elif isinstance(action, Scatter):
            table = operand(out, written=True, indirect=True)
            stores.append((action, out.dtype, list(map(value, args)), table))
        else:
            if isinstance(action, Contract):
                factors = [operand(args[i], tuple(axis[1 + i] for axis in depth)) for i in (0, 1)]
                values[out] = line(action, out.dtype, (), *factors)
            elif isinstance(action, Gather):
                table = operand(args[0], indirect=True)
                values[out] = line(action, out.dtype, [value(args[1])], table)
            else:
                values[out] = line(action, out.dtype, map(value, args))
            if out.buffer in stored:
                stores.append((_STORE, out.dtype, [values[out]], operand(out, written=True)))
    for store in stores:  # last, so that a result can take the place of an operand
        line(*store)
    return Nest(
        (*sizes, *[axis[0] for axis in depth]),
        (*summed, *[True] * len(depth)),
        list(operands),
        tuple(body),
        kernel.origins,
        kernel.overwrites,
    )


def _finished(nest: Nest, target: Target, threads: int) -> list[Nest]:
    if nest.has(Contract):
        return [_as_contraction(nest, target, threads)]
    if nest.has(Transpose):
        return [_as_transpose(nest, target)]
    if nest.has(Fourier):
        return [_as_fourier(nest, target)]
    stages = _split_reduction(nest, _lanes(nest, target)) if nest.has(Reduce) else None
    if stages is None:
        return [_as_map(nest, target)]
    return [done for stage in stages for done in _finished(stage, target, threads)]


def _with_spec(nest: Nest, generator: type, blocks: Any, lanes: int, **flags: bool) -> Nest:
    dtypes = tuple(operand.buffer.dtype for operand in nest.operands)
    strides = tuple(operand.strides for operand in nest.operands)
    nest.spec = Spec(
        generator,
        nest.sizes,
        nest.summed,
        dtypes,
        strides,
        nest.body,
        tuple(blocks),
        lanes,
        **flags,
    )
    return nest


def _lanes(nest: Nest, target: Target) -> int:
    """One register's worth of the widest float, or more to overlap long chains of operations."""
    if nest.has(Scan) and nest.summed[-1]:
        return 1
    for line in lines_of(nest.body, Scatter):
        if not nest.operands[line.operands[0]].strides[-1]:
            return 1  # only the index tells the lanes apart, and it may name a place twice
    floats = [line.dtype for line in nest.body if is_float(line.dtype)]
    widest = max(floats or [line.dtype for line in nest.body], key=lambda dtype: dtype.itemsize)
    lanes, size = min(target.lanes(widest), target.vector_bytes // 2), nest.sizes[-1]
    sums = len(lines_of(nest.body, Reduce))
    costly = any(scalar.costly for scalar in nest.scalars())
    most = 4 if costly or (0 < sums <= 2 and len(nest.body) <= 6) else 1
    while most > 1 and (size % (most * lanes) and size < 16 * most * lanes):
        most //= 2
    return min(lanes * most, 1 << (size - 1).bit_length())


def _body_cycles(nest: Nest, elements: int, lanes: int) -> float:
    costly, moves = sum(x.costly for x in nest.scalars()), len(lines_of(nest.body, Load, Store))
    work = 8 * costly + 1.5 * moves + 0.4 * (len(nest.body) - costly - moves)
    return work * elements / lanes


def _as_map(nest: Nest, target: Target) -> Nest:
    lanes, last = _lanes(nest, target), len(nest.sizes) - 1
    blocks, units = [], 1
    for axis, size in enumerate(nest.sizes):
        if units >= 16 or (axis == last and nest.has(Scatter)):
            break
        # Where a scatter's result has stride 0, two blocks could name the same place.
        if not nest.summed[axis] and all(x.strides[axis] for x in nest.operands if x.written):
            step = 1
            if axis == last:
                vectors = -(-size // lanes)
                step = lanes * chunk_size(vectors, min(vectors * units // 32, 64))
            blocks.append((axis, step))
            units *= -(-size // step)
    width = min(lanes, nest.sizes[-1], target.vector_bytes // 4)
    nest.cycles = 30 + _body_cycles(nest, math.prod(nest.sizes), width)
    short_rows = (
        last > 0 and nest.sizes[-1] <= min(lanes, 2 * width) and True not in nest.summed[:-1]
    )
    costly = any(scalar.costly for scalar in nest.scalars())
    branches = nest.has(Check) or any(scalar.branches for scalar in nest.scalars())
    if short_rows and costly and not branches and nest.sizes[-2] >= 16:
        blocks = [(axis, 4 if axis == last - 1 else 1) for axis in range(last)]
        return _with_spec(nest, Map, blocks, lanes, interleaves=True)
    return _with_spec(nest, Map, blocks, lanes)


def _split_reduction(nest: Nest, lanes: int) -> list[Nest] | None:
    """A long reduction as partial results per chunk of its first summed axis, then their total."""
    axis = next((i for i, size in enumerate(nest.sizes) if nest.summed[i] and size > 1), None)
    if axis is None:
        return None
    count, width = nest.sizes[axis], lanes if nest.summed[-1] else 1
    length = math.prod(n for n, summed in zip(nest.sizes, nest.summed, strict=True) if summed)
    shared = axis == 0 and math.prod(nest.sizes) >= _PARALLEL_SUM and length >= 64 * width
    if not shared and length <= 4 * _LONGEST_SUM * width:
        return None
    wanted = min(count // 16, _LONGEST_SUM * width * count // length)
    chunk = chunk_size(count, max(wanted, 8 * width * count // length))
    total = -(-count // chunk)
    partials, finals = {}, []
    for action, _, _, (position,) in lines_of(nest.body, Reduce):
        out = nest.operands[position].buffer
        partials[position] = Buffer(total * out.size, out.dtype)
        source = Access(partials[position], 0, ((total * out.size, 1),))
        finals.append(
            Statement(action, (source,), Access(out, 0, merged(((total, 0), (out.size, 1)))))
        )
    stages = []
    for start, number, size in in_chunks(count, chunk):
        operands = []
        for position, operand in enumerate(nest.operands):
            step = chunk * operand.strides[axis]
            if position in partials:
                step, operand = operand.buffer.size, operand._replace(buffer=partials[position])
            strides = (*operand.strides[:axis], step, *operand.strides[axis:])
            operands.append(operand._replace(offset=operand.offset + start * step, strides=strides))
        sizes = (*nest.sizes[:axis], number, size, *nest.sizes[axis + 1 :])
        summed = (*nest.summed[:axis], False, *nest.summed[axis:])
        stages.append(replace(nest, sizes=sizes, summed=summed, operands=operands))
    final = Kernel(total * out.size, finals, nest.origins[-1:])
    return [*stages, _nest(final, set())]


def _as_transpose(nest: Nest, target: Target) -> Nest:
    source, last = nest.operands[0], len(nest.sizes) - 1
    lanes, contiguous = target.lanes(source.buffer.dtype), source.strides.index(1)
    steps = {last: 4 * lanes, contiguous: 4 * lanes}
    nest.cycles = 30 + 6 * math.prod(nest.sizes) / lanes
    steps = {
        axis: step if nest.sizes[axis] % step == 0 and nest.sizes[axis] > step else lanes
        for axis, step in steps.items()
    }
    return _with_spec(nest, Transpose, [(i, steps.get(i, 1)) for i in range(last + 1)], lanes)


def _as_fourier(nest: Nest, target: Target) -> Nest:
    action, dtype, *_ = nest.body[0]
    points, last = working_length(action.points), len(nest.sizes) - 1
    lanes = target.lanes(dtype)
    _with_spec(nest, Fourier, [(i, lanes if i == last else 1) for i in range(last + 1)], lanes)
    nest.cycles = 30 + nest.spec.units * points * (10 + 2 * math.log2(points))
    nest.scratch = 4 * points * target.vector_bytes + 64
    return nest


def _as_contraction(nest: Nest, target: Target, threads: int) -> Nest:
    ((action, _, _, factors),) = lines_of(nest.body, Contract)
    vector_reduction = action.vector_reduction
    a, b = (nest.operands[position].strides for position in factors)
    dtype = nest.operands[factors[0]].buffer.dtype
    lanes, kept = target.lanes(dtype), nest.summed.index(True)
    length = steps = math.prod(nest.sizes[kept:])
    if vector_reduction:
        steps = length // nest.sizes[-1] * -(-nest.sizes[-1] // lanes)
    axes = tuple(map(Axis, nest.sizes[:kept], a, b))
    cycles, extents = choose_tile(axes, steps, vector_reduction, lanes, target.registers, threads)
    counts = [-(-size // extent) for size, extent in zip(nest.sizes, extents, strict=False)]

    def footprint(own: Shape, other: Shape) -> int:
        """Bytes of a factor that each block of the other one meets."""
        reach = [nest.sizes[i] for i in range(kept) if own[i] and not other[i]]
        span = sum(
            (size - 1) * abs(step)
            for size, step, skip in zip(
                nest.sizes, own, (*other[:kept], *[0] * len(own)), strict=False
            )
            if not skip
        )
        return min(length * math.prod(reach), span + 1) * dtype.itemsize

    # The loops over a factor that does not fit the cache go outside, so that it streams by once.
    reuse = math.prod(counts[i] for i in range(kept) if not b[i])
    a_bytes, b_bytes, budget = footprint(a, b), footprint(b, a), target.cache_bytes // 2
    gathers = not vector_reduction and b[kept - 1] not in (0, 1)
    # A weight's gradient reads both factors down their columns. Where a tile takes under two cache
    # lines of each row, those lines compete for a few sets of the first-level cache.
    row_bytes = min(abs(a[-1]), abs(b[-1])) * dtype.itemsize
    by_columns = not (vector_reduction or a[kept - 1]) and extents[-1] * dtype.itemsize < 2 * LINE
    by_columns &= row_bytes > LINE and length * row_bytes >= _BEYOND_L1 and reuse >= 8
    gathers |= by_columns and counts[-1] > 1
    outer = (
        b
        if gathers or (b_bytes > budget and (b_bytes > a_bytes or reuse >= 8))
        else a
        if a_bytes > budget
        else None
    )
    order = sorted(range(kept), key=lambda i: outer is not None and not outer[i])
    scattered = abs(b[-1]) * dtype.itemsize >= 2048 and counts[-1] > 1
    packs = gathers or (outer is b and not vector_reduction and reuse >= 8 and scattered)
    if packs:
        panel = length * math.prod(extents[i] for i in range(kept) if b[i])
        nest.scratch = panel * dtype.itemsize
        nest.most_parts = math.prod(counts) // reuse
        cycles += 5 * panel / lanes * nest.most_parts
    nest.cycles = cycles + _body_cycles(nest, math.prod(nest.sizes[:kept]), lanes)
    blocks = [(i, extents[i]) for i in order]
    return _with_spec(nest, Contract, blocks, lanes, vector_reduction=vector_reduction, packs=packs)
