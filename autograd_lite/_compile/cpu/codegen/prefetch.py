"""Asking for memory ahead of time, where the walk is too irregular for the hardware to guess."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from autograd_lite._compile.cpu.codegen.body import Cursor
from autograd_lite._compile.cpu.spec import Load, Spec, lines_of
from autograd_lite._compile.ir.builder import Val
from autograd_lite._core import Shape

LINE = 64
_CACHED = 2**19  # bytes of an operand that probably stay in the second-level cache
_AHEAD = 2048
_LONGEST_BLOCK = 2**19


def _span(sizes: Sequence[int], steps: Shape) -> int:
    return sum((size - 1) * abs(step) for size, step in zip(sizes, steps, strict=True))


def distant_operands(spec: Spec, cursor: Cursor, factors: Shape) -> list[int]:
    """The operands of a contraction's body that are too large to be in the nearest cache."""
    spans = enumerate(_span(spec.sizes, steps) for steps in cursor.steps)
    return [operand for operand, span in spans if operand not in factors and span >= _CACHED // 8]


def prefetch_points(pointer: Val, steps: Shape, points: Sequence[Shape], write: bool) -> None:
    """Request each cache line in which one of a tile's vectors starts."""
    for line in sorted({sum(map(int.__mul__, point, steps)) // LINE for point in points}):
        pointer.plus(line * LINE).prefetch(write)


def prefetch_ahead(spec: Spec, cursor: Cursor) -> None:
    """Request what a map will load from its large operands a little later."""
    for operand in [line.operands[0] for line in lines_of(spec.body, Load)]:
        steps = cursor.steps[operand]
        if steps[-1] == spec.dtypes[operand].itemsize and _span(spec.sizes, steps) >= _CACHED:
            for offset in range(0, spec.lanes * steps[-1], LINE):
                cursor.pointers[operand].plus(_AHEAD + offset).prefetch()


class Stream(NamedTuple):
    """A large factor that passes by in contiguous blocks of `units` units and `size` bytes.

    While one block is in use the next is fetched, `rate` bytes per step of the summed loops.
    """

    operand: int
    level: int
    units: int
    size: int
    rate: int

    def start(self, spec: Spec, origin: Cursor, unit: Val, steps: int) -> Val:
        """The pointer from which this unit fetches."""
        pointer, rest, counts = origin.pointers[self.operand], unit // self.units + 1, spec.counts()
        for level in reversed(range(self.level + 1)):
            axis, step = spec.blocks[level]
            index, rest = (rest % counts[level], rest // counts[level]) if level else (rest, rest)
            pointer = pointer.plus(index * (step * origin.steps[self.operand][axis]))
        return pointer.plus(unit % self.units * (steps * self.rate))


def find_stream(spec: Spec, origin: Cursor, operand: int, steps: int) -> Stream | None:
    """How to prefetch a factor, if it needs it. A tile's summed loops take `steps` steps."""
    strides, extents, counts = origin.steps[operand], list(spec.sizes), spec.counts()
    if _span(extents, strides) < _CACHED:
        return None
    for level, (axis, step) in enumerate(spec.blocks):
        extents[axis] = min(step, extents[axis])
        size, units = _span(extents, strides), math.prod(counts[level + 1 :])
        if (
            strides[axis]
            and counts[level] > 1
            and size <= min(_LONGEST_BLOCK, strides[axis] * step)
        ):
            rate = -(-size // (units * steps))
            return Stream(operand, level, units, size, rate) if rate <= 2 * LINE else None
    return None
