"""Choosing a contraction's register tile from its shape, by a model of the cycles that it takes."""

import functools
import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from autograd_lite._core import Shape

_BARRIER = 1000  # cycles


class Axis(NamedTuple):
    """One loop of a contraction, with its strides in the two operands."""

    size: int
    a: int
    b: int


class Tile(NamedTuple):
    """How far one block of accumulators reaches along each output axis, and the total cycles."""

    cycles: float
    extents: Shape


@functools.lru_cache(maxsize=4096)
def choose_tile(
    axes: tuple[Axis, ...],
    steps: int,
    vector_reduction: bool,
    lanes: int,
    registers: int,
    threads: int,
) -> Tile:
    """The best tile for these output axes, when each accumulator takes `steps` multiply-adds.

    Vectors run along the last output axis, or with `vector_reduction` along a summed one.
    """
    width = 1 if vector_reduction else lanes
    counts = [axis.size for axis in axes[:-1]] + [-(-axes[-1].size // width)]
    finish = 2.5 if vector_reduction else 1.0  # cycles per accumulator to reduce and store it

    # Rows that are no whole number of vectors long make each load straddle two cache lines.
    straddles = (
        any(stride > 1 and stride % lanes for axis in axes for stride in axis[1:])
        if vector_reduction
        else axes[-1].size % lanes
    )
    per_vector = (0.15 if vector_reduction else 0.4) if straddles else 0.1

    def loads(extents: Shape) -> tuple[int, int]:
        return (
            math.prod([n for n, axis in zip(extents, axes, strict=True) if axis.a]),
            math.prod([n for n, axis in zip(extents, axes, strict=True) if axis.b]),
        )

    def cycles(extents: Shape) -> float:
        blocks: list[tuple[int, Shape]] = [(1, ())]
        for count, extent in zip(counts, extents, strict=True):
            pieces = [(count // extent, extent)] + [(1, count % extent)] * (count % extent > 0)
            blocks = [(n * m, (*shape, size)) for n, shape in blocks for m, size in pieces]
        total = 0.0
        for n, shape in blocks:
            accumulators, (a, b) = math.prod(shape), loads(shape)
            vectors = a + b if vector_reduction or axes[-1].a else b
            # Two multiply-adds and two loads a cycle, and a multiply-add takes four.
            step = max(accumulators / 2, (a + b) / 2, 4) + 0.05 * (a + b) + per_vector * vectors
            total += n * (steps * step + accumulators * finish + 12)
        if -(-counts[0] // extents[0]) % threads or counts[0] % extents[0]:
            total += _BARRIER  # threads cannot keep the rows that they had in the kernel before
        # Ragged edges cost code and balance, and rows that lie far apart crowd the cache.
        rows = [i for i, axis in enumerate(axes[:-1]) if not (axis.a and axis.b)]
        gaps = sum(extents[i] > 1 and extents[j] < counts[j] for i, j in combinations(rows, 2))
        partial = vector_reduction and extents[-1].bit_count() > 1  # its results need masked stores
        return total * (1 + 0.03 * (len(blocks) - 1 + gaps + 2 * partial))

    def candidates() -> Iterator[Shape]:
        for columns in range(1, min(counts[-1], 8) + 1):
            yield (*[1] * (len(axes) - 1), columns)
            for first, count in enumerate(counts[:-1]):
                if axes[first].a and axes[first].b:
                    continue
                most = max(min((registers - 1) // columns - 1, count), 1)
                for rows in {most, largest_divisor(count, most), -(-count // -(-count // most))}:
                    extents = [*[1] * (len(axes) - 1), columns]
                    extents[first] = rows
                    yield tuple(extents)
                    room = (registers - 2) // columns // rows
                    for second in range(len(axes) - 1) if rows == count and room > 1 else ():
                        if second != first:
                            more = largest_divisor(counts[second], room)
                            yield (*extents[:second], more, *extents[second + 1 :])

    fitting = {e for e in candidates() if math.prod(e) + min(loads(e)) + 2 <= registers}
    best, extents = min((cycles(extents), extents) for extents in fitting)
    return Tile(best, (*extents[:-1], extents[-1] * width))


def largest_divisor(n: int, limit: int) -> int:
    """The largest divisor of `n` that is at most `limit`, or 1."""
    return next((d for d in range(min(n, limit), 0, -1) if n % d == 0), 1)


def chunk_size(n: int, wanted: int) -> int:
    """A size near `wanted` for pieces of `n`: a divisor if one is close, to leave no remainder."""
    wanted = max(min(wanted, n), 1)
    divisor = largest_divisor(n, wanted)
    return divisor if 2 * divisor > wanted else wanted


def in_chunks(n: int, chunk: int) -> list[tuple[int, int, int]]:
    """`n` as (first chunk, number of chunks, their size): the whole ones, then any remainder."""
    whole, rest = divmod(n, chunk)
    return [(0, whole, chunk), (whole, 1, rest)] if rest else [(0, whole, chunk)]
