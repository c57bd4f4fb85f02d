"""Matrix products and convolutions: a tile of sums stays in registers over the summed loops.

The rest of the kernel's body, such as a bias, an activation or an optimizer's update, then runs on
the tile before it is stored.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from autograd_lite._compile.cpu.codegen.body import Cursor, Visit, evaluate, for_each_unit, walk
from autograd_lite._compile.cpu.codegen.copies import copy_block
from autograd_lite._compile.cpu.codegen.prefetch import (
    LINE,
    distant_operands,
    find_stream,
    prefetch_points,
)
from autograd_lite._compile.cpu.spec import Spec, Store, lines_of
from autograd_lite._compile.cpu.tiling import chunk_size
from autograd_lite._compile.ir.builder import POINTER, Function, Val
from autograd_lite._compile.lower.kernel import Contract
from autograd_lite._core import Shape

_LONGEST_UNROLLED_BODY = 8
_BLOCK = 128


def generate(fn: Function, spec: Spec) -> None:
    kept, lanes = spec.summed.index(True), spec.lanes
    factors = lines_of(spec.body, Contract)[0].operands
    dtype = spec.dtypes[factors[0]]
    vector = len(spec.sizes) - 1 if spec.vector_reduction else kept - 1
    depth = [-(-n // lanes) if i == vector else n for i, n in enumerate(spec.sizes)][kept:]
    origin, steps = Cursor.start(fn, spec), math.prod(depth)
    streams = [s for factor in factors if (s := find_stream(spec, origin, factor, steps))]

    def block(cursor: Cursor, extents: list[int], unit: Val) -> None:
        pair = cursor.only(*factors)
        if spec.packs:
            pair = _packed(fn, spec, pair, extents, unit)
        starts = [
            range(0, n, lanes if axis == vector else 1) for axis, n in enumerate(extents[:kept])
        ]
        points = list(product(*starts))
        for stream in streams:
            ahead = [0] * kept + list(_dense_steps(depth, range(len(depth)), stream.rate))
            ahead[-1] = -(-ahead[-1] // lanes) if spec.vector_reduction else ahead[-1]
            pair = pair.plus(stream.start(spec, origin, unit, steps), tuple(ahead), dtype)

        def live(point: Shape, count: int) -> int:
            return count if spec.vector_reduction else min(lanes, extents[vector] - point[vector])

        def multiply_add(pair: Cursor, count: int, totals: Sequence[Val]) -> list[Val]:
            loaded: dict[tuple[int, int, int], Val] = {}
            for stream, pointer in zip(streams, pair.pointers[2:], strict=False):
                for offset in range(0, stream.rate, LINE):
                    pointer.plus(offset).prefetch(level=2)

            def factor(side: int, point: Shape) -> Val:
                offset = sum(map(int.__mul__, point, pair.steps[side]))
                wanted = live(point, count) if pair.steps[side][vector] else 1
                if spec.packs and side:
                    wanted = lanes  # the panel has room for whole vectors
                if (key := (side, offset, wanted)) not in loaded:
                    loaded[key] = pair.load(side, vector, lanes, wanted, offset).splat(lanes)
                    if spec.vector_reduction and count < lanes and not pair.steps[side][vector]:
                        loaded[key] = fn.first_lanes(count, lanes).choose(loaded[key], 0)
                return loaded[key]

            return [
                factor(0, p).fma(factor(1, p), total)
                for p, total in zip(points, totals, strict=True)
            ]

        zeros = [fn.constant(0, dtype, lanes)] * len(points)
        pair, add_up = _with_body_prefetched(fn, spec, cursor, pair, points, multiply_add)
        totals = _sum_in_blocks(fn, spec, pair, vector, add_up, zeros)
        if spec.vector_reduction or len(spec.body) > _LONGEST_UNROLLED_BODY:
            _finish_in_a_loop(
                fn,
                spec,
                cursor,
                extents[:kept],
                _summed(totals) if spec.vector_reduction else totals,
            )
            return
        for point, total in zip(points, totals, strict=True):
            offsets = [sum(map(int.__mul__, point, steps)) for steps in cursor.steps]
            here = cursor._replace(pointers=list(map(Val.plus, cursor.pointers, offsets)))
            evaluate(fn, spec.body, here, vector, lanes, live(point, 0), total)

    for_each_unit(fn, spec, block)


AddUp = Callable[[Cursor, list[tuple[int, int]], Sequence[Val]], Sequence[Val]]
"""Adds the products over some (axis, size) loops to a tile's sums."""


def _with_body_prefetched(
    fn: Function, spec: Spec, cursor: Cursor, pair: Cursor, points: list[Shape], multiply_add: Visit
) -> tuple[Cursor, AddUp]:
    """The summed loops, which meanwhile request what the body will load and store for the tile.

    They ask for one row at a time where they can: a burst of requests would stall them.
    """
    kept, last = spec.summed.index(True), len(spec.sizes) - 1
    vector = (last if spec.vector_reduction else kept - 1, spec.lanes)
    factors = lines_of(spec.body, Contract)[0].operands
    distant = distant_operands(spec, cursor, factors)
    written = {line.operands[0] for line in lines_of(spec.body, Store)}
    tiled = [axis for axis in range(kept - 1) if points[-1][axis]]
    gap = spec.sizes[last] // (points[-1][tiled[0]] + 1) if len(tiled) == 1 else 0
    gap = min(gap, _BLOCK)
    if not distant or spec.vector_reduction or kept < last or gap < 8:
        for operand in distant:
            prefetch_points(
                cursor.pointers[operand], cursor.steps[operand], points, operand in written
            )
        return pair, lambda pair, axes, sums: walk(fn, pair, axes, vector, multiply_add, sums)
    row = [point for point in points if not point[tiled[0]]]
    for operand in distant:
        steps = (0,) * last + (-(-cursor.steps[operand][tiled[0]] // gap),)
        pair = pair.plus(cursor.pointers[operand], steps, cursor.dtypes[operand])

    def stretch(pair: Cursor, count: int, sums: Sequence[Val]) -> Sequence[Val]:
        for operand, pointer in zip(distant, pair.pointers[-len(distant) :], strict=True):
            prefetch_points(pointer, cursor.steps[operand], row, operand in written)
        return walk(fn, pair, [(last, count)], vector, multiply_add, sums)

    return pair, lambda pair, axes, sums: walk(fn, pair, axes, (last, gap), stretch, sums)


def _sum_in_blocks(
    fn: Function, spec: Spec, pair: Cursor, vector: int, add_up: AddUp, zeros: list[Val]
) -> Sequence[Val]:
    """Run the summed loops. A long sum restarts from zero now and then, for accuracy."""
    depth, lanes = list(enumerate(spec.sizes))[spec.summed.index(True) :], spec.lanes
    steps = [-(-size // lanes) if axis == vector else size for axis, size in depth]
    if math.prod(steps) <= 2 * _BLOCK:
        return add_up(pair, depth, zeros)
    level = next(i for i in range(len(steps)) if math.prod(steps[i + 1 :]) <= _BLOCK)
    axis = depth[level][0]
    chunk = chunk_size(steps[level], _BLOCK // math.prod(steps[level + 1 :]))
    size = lanes * zeros[0].dtype.itemsize
    stack = fn.stack(len(zeros) * size)
    places = [stack.plus(number * size) for number in range(len(zeros))]

    def block(pair: Cursor, count: int, _: Any) -> None:
        inner = [(axis, count), *depth[level + 1 :]]
        sums = add_up(pair, inner, zeros)
        for place, total in zip(places, sums, strict=True):
            place.store(place.load(total.dtype, lanes) + total)

    for place in places:
        place.store(zeros[0])
    walk(fn, pair, depth[: level + 1], (axis, chunk * (lanes if axis == vector else 1)), block)
    return [place.load(zeros[0].dtype, lanes) for place in places]


def _dense_steps(sizes: Sequence[int], order: Sequence[int], itemsize: int) -> Shape:
    steps = [0] * len(sizes)
    for axis in reversed(order):
        steps[axis], itemsize = itemsize, itemsize * sizes[axis]
    return tuple(steps)


def _packed(fn: Function, spec: Spec, pair: Cursor, extents: list[int], unit: Val) -> Cursor:
    """The factors, with the second one in a contiguous panel that is refilled when it changes."""
    kept, steps = spec.summed.index(True), pair.steps[1]
    panel = fn.parameters[0].plus(8 * len(spec.dtypes)).load(POINTER)
    reuse = math.prod(
        n for (axis, _), n in zip(spec.blocks, spec.counts(), strict=True) if not steps[axis]
    )
    moving = [axis for axis in range(kept) if steps[axis]]
    room = [*[dict(spec.blocks)[axis] for axis in range(kept)], *spec.sizes[kept:]]
    dense = _dense_steps(room, [*range(kept, len(room)), *moving], pair.dtypes[1].itemsize)
    with fn.when(unit.equals(fn.parameters[1]) | (unit % reuse).equals(0)):
        copied = [n if axis >= kept or axis in moving else 1 for axis, n in enumerate(extents)]
        copy_block(
            fn,
            Cursor([pair.pointers[1], panel], [steps, dense], pair.dtypes),
            copied,
            kept - 1,
            spec.lanes,
        )
    return Cursor([pair.pointers[0], panel], [pair.steps[0], dense], pair.dtypes)


def _summed(vectors: Sequence[Val]) -> list[Val]:
    """The sum of each vector's lanes, packed into as few vectors as they fit."""
    lanes, sums = vectors[0].lanes, list(vectors)
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(sums[::2], [*sums[1::2], sums[-1]], strict=False)
        sums = [
            a.shuffle(b, range(0, 2 * lanes, 2)) + a.shuffle(b, range(1, 2 * lanes, 2))
            for a, b in pairs
        ]
    return sums


def _finish_in_a_loop(
    fn: Function, spec: Spec, cursor: Cursor, extents: list[int], tile: Sequence[Val]
) -> None:
    """Put the tile on the stack and loop over it, which takes one copy of the body's code."""
    dtype, last = tile[0].dtype, len(extents) - 1
    size = spec.lanes * dtype.itemsize
    stack = fn.stack(len(tile) * size)
    for number, vector in enumerate(tile):
        stack.plus(number * size).store(vector)
    lanes = min(spec.lanes, 1 << (extents[last] - 1).bit_length())
    while lanes >= spec.lanes and extents[last] % (2 * lanes) == 0:
        lanes *= 2  # several registers at once, so that their latencies overlap
    width = extents[last] if spec.vector_reduction else -(-extents[last] // spec.lanes) * spec.lanes
    steps = _dense_steps([*extents[:last], width], range(last + 1), dtype.itemsize)
    cursor = cursor.plus(stack, steps, dtype)

    def loop(fn: Function, pointers: list[Val]) -> None:
        def finish(cursor: Cursor, count: int, _: Any) -> None:
            total = cursor.load(-1, last, lanes, count if spec.vector_reduction else lanes)
            evaluate(fn, spec.body, cursor, last, lanes, count, total)

        walk(
            fn, cursor._replace(pointers=pointers), list(enumerate(extents)), (last, lanes), finish
        )

    fn.subroutine(len(cursor.pointers), loop)(cursor.pointers)
