"""Where elements lie in memory. Offsets and strides count elements.

A `View` is an array's window on a buffer, as in NumPy. An `Access` is how a kernel walks a buffer:
it maps the kernel's flat iteration count to a position, with neighbouring axes merged wherever
possible. So two kernels touch the same elements in the same order exactly if their accesses are
equal, whatever reshapes lie between them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from autograd_lite._core import Shape
from autograd_lite._ops.indexing import Key

Runs: TypeAlias = tuple[tuple[int, int], ...]
"""(size, stride) from the outermost axis in."""


@dataclass(eq=False, slots=True)
class Buffer:
    """A block of memory. One with a `slot` is an array of the caller's; the rest are scratch."""

    size: int
    dtype: np.dtype
    slot: int | None = None

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Access(NamedTuple):
    """How a kernel walks a buffer."""

    buffer: Buffer
    offset: int
    runs: Runs

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def repeats(self) -> bool:
        """Whether it is broadcast along some axis."""
        return any(stride == 0 for _, stride in self.runs)


class View(NamedTuple):
    """An array in a buffer."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    @staticmethod
    def dense(
        shape: Shape, dtype: np.dtype, order: Sequence[int] | None = None, slot: int | None = None
    ) -> View:
        """A new buffer, with the axes in `order` from the outermost in."""
        strides, size = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = size
            size *= shape[axis]
        return View(Buffer(size, dtype, slot), 0, shape, tuple(strides))

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def distinct(self) -> int:
        """How many elements it shows, not counting the repeats of broadcasting."""
        return math.prod([self.shape[axis] for axis in self.strided_axes()])

    def strided_axes(self) -> list[int]:
        """The axes along which the position changes."""
        return [i for i, size in enumerate(self.shape) if size > 1 and self.strides[i]]

    def order(self) -> tuple[int, ...]:
        """The axes in memory order, outermost first. A broadcast one follows its left neighbour."""
        moving = self.strided_axes()
        ranks = [-math.inf]
        for axis, stride in enumerate(self.strides):
            ranks.append(-abs(stride) if axis in moving else ranks[-1])
        return tuple(sorted(range(len(self.shape)), key=ranks[1:].__getitem__))

    def access(self, order: Iterable[int]) -> Access:
        """The walk that has the axes in `order`."""
        runs = merged(tuple([(self.shape[axis], self.strides[axis]) for axis in order]))
        return Access(self.buffer, self.offset, runs)

    def restrided(self, axes: Sequence[tuple[int, int]], offset: int = 0) -> View:
        """Another view of the same memory, with these (size, stride) axes."""
        shape, strides = tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
        return View(self.buffer, self.offset + offset, shape, strides)

    def transpose(self, axes: Sequence[int]) -> View:
        return self.restrided([(self.shape[axis], self.strides[axis]) for axis in axes])

    def broadcast_to(self, shape: Shape) -> View:
        if shape == self.shape:
            return self
        own = [
            0 if size == 1 else step for size, step in zip(self.shape, self.strides, strict=True)
        ]
        return View(self.buffer, self.offset, shape, (*[0] * (len(shape) - len(own)), *own))

    def slice(self, key: Key) -> View:
        rest = iter(zip(self.shape, self.strides, strict=True))
        axes, offset = [], 0
        for entry in key:
            size, stride = (1, 0) if entry is None else next(rest)
            chosen = range(size)[slice(None) if entry is None else entry]
            if isinstance(chosen, range):
                axes.append((len(chosen), chosen.step * stride))
            offset += stride * (chosen.start if isinstance(chosen, range) else chosen)
        return self.restrided([*axes, *rest], offset)

    def reshape(self, shape: Shape) -> View | None:
        """The same elements in another shape, or None if that takes a copy."""
        runs = self.access(range(len(self.shape))).runs
        if not cuts(runs) <= cuts(tuple((size, 1) for size in shape)):
            return None
        return View(self.buffer, self.offset, shape, strides_over(runs, shape))


@functools.lru_cache(maxsize=4096)
def merged(runs: Runs) -> Runs:
    """The same walk with as few axes as possible."""
    result: list[tuple[int, int]] = []
    for size, stride in runs:
        if size == 1:
            continue
        if result and result[-1][1] == size * stride:
            size *= result.pop()[0]
        result.append((size, stride))
    return tuple(result)


@functools.lru_cache(maxsize=4096)
def cuts(runs: Runs) -> frozenset[int]:
    """The iteration counts after which the walk jumps: a loop must end at each of them."""
    counts = [1]
    for size, _ in reversed(runs):
        counts.append(counts[-1] * size)
    return frozenset(counts)


def loop_sizes(all_cuts: Iterable[int]) -> Shape | None:
    """The loops, outermost first, that end at all these cuts, or None if there are none."""
    steps = list(pairwise(sorted(all_cuts)))
    if any(outer % inner for inner, outer in steps):
        return None
    return tuple(outer // inner for inner, outer in reversed(steps))


@functools.lru_cache(maxsize=4096)
def strides_over(runs: Runs, sizes: Shape) -> Shape:
    """The walk's stride in each loop of a nest that ends a loop at each of its cuts."""
    strides, rest = [], list(runs)
    left, stride = 1, 0
    for size in reversed(sizes):
        if left == 1 and size > 1:
            left, stride = rest.pop()
        strides.append(stride if size > 1 else 0)
        left, stride = left // size, stride * size
    return tuple(reversed(strides))
