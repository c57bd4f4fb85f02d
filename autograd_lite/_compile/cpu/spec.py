"""`Spec`: all that the code generator knows about a kernel. Equal specs share their code."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._core import Shape

MAX_PARTS_PER_THREAD = 32


class Load(NamedTuple):
    name: str = "load"


class Store(NamedTuple):
    name: str = "store"


class Literal(NamedTuple):
    value: bytes
    name: str = "constant"


class Line(NamedTuple):
    """One value of a kernel's body. `args` number earlier lines, and `operands` its pointers."""

    action: Any
    dtype: np.dtype
    args: tuple[int, ...]
    operands: tuple[int, ...] = ()


def lines_of(body: Sequence[Line], *kinds: type) -> list[Line]:
    """The lines with such actions."""
    return [line for line in body if type(line.action) in kinds]


class Spec(NamedTuple):
    """A loop nest with constant sizes and strides.

    The work comes in numbered units, which threads share. A unit is one block of the nest:
    `blocks` lists (axis, block size) from the outermost in.
    """

    generator: type  # Map, Contract, Transpose or Fourier
    sizes: Shape
    summed: tuple[bool, ...]
    dtypes: tuple[np.dtype, ...]  # per operand
    strides: tuple[Shape, ...]  # per operand and axis
    body: tuple[Line, ...]
    blocks: tuple[tuple[int, int], ...]
    lanes: int
    vector_reduction: bool = False  # a contraction's vectors run along its last summed axis
    interleaves: bool = False  # a map's block is a few rows of one vector each, run side by side
    packs: bool = False  # a contraction copies panels of its second factor to its last operand

    def counts(self) -> list[int]:
        """The number of blocks along each entry of `blocks`."""
        return [-(-self.sizes[axis] // step) for axis, step in self.blocks]

    @property
    def units(self) -> int:
        return math.prod(self.counts())


def part_range(units: int, part: int, parts: int) -> tuple[int, int]:
    """The units of one part. A single unit belongs to part 0."""
    return -(-units * part // parts), -(-units * (part + 1) // parts)
