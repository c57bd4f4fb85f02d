"""`Kernel`: statements that share one iteration space. Lowering makes, and fusion joins them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._compile.ir.elementwise import ADD, Scalar
from autograd_lite._compile.lower.strides import Access, Buffer, Runs, View, cuts, loop_sizes


class Map(NamedTuple):
    """An elementwise operation, computed in `dtype`."""

    scalar: Scalar
    dtype: np.dtype

    @property
    def name(self) -> str:
        return self.scalar.name


class Reduce(NamedTuple):
    """Combine all the iterations that the result's access maps to one element."""

    name: str
    combine: Scalar


class Scan(NamedTuple):
    """A running total. `totals` is a walk with stride 0 along its axis."""

    name: str
    combine: Scalar
    totals: Runs


class Contract(NamedTuple):
    """The sum of args[0] * args[1] over further `axes`: (size, stride in a, stride in b).

    With `vector_reduction`, vectors run along the last of those, not along the result's last axis.
    """

    axes: tuple[tuple[int, int, int], ...]
    vector_reduction: bool
    name: str = "contract"


class Gather(NamedTuple):
    """Read args[0] at the index args[1] along an axis of this size and stride."""

    size: int
    stride: int
    name: str = "take"


class Scatter(NamedTuple):
    """Write or add args[0] to the result, at the index args[1] along such an axis."""

    size: int
    stride: int
    adds: bool
    name: str = "scatter"


class Transpose(NamedTuple):
    """A copy between two memory orders."""

    name: str = "transpose"


class Fourier(NamedTuple):
    """One whole transform of args[0], with the tables args[1].

    `source` and `result` are the strides between points, and between a point's two parts.
    """

    points: int
    sign: int
    scale: float
    source: tuple[int, int]
    result: tuple[int, int]
    name: str = "fourier"


class Check(NamedTuple):
    """Fail the call unless args[0] holds. It has no result."""

    name: str = "check"


Action = Map | Reduce | Scan | Contract | Gather | Scatter | Transpose | Fourier | Check
"""What a statement does at each iteration. Each has a `name`, for profiles."""
SUM = Reduce("sum", ADD)


class Statement(NamedTuple):
    """`out = action(*args)` at every iteration. An argument is an `Access` or a NumPy scalar."""

    action: Action
    args: tuple[Any, ...]
    out: Access | None

    def reads(self) -> list[Access]:
        return [arg for arg in self.args if type(arg) is Access]

    def indirect(self) -> tuple[Access, ...]:
        """The arguments that it reads at other places than the current iteration's."""
        kind = type(self.action)
        return self.args if kind is Contract else self.args[:1] if kind is Gather else ()


@dataclass(eq=False)
class Kernel:
    """One loop nest to be. `origins` are the instructions that it came from."""

    size: int
    statements: list[Statement]
    origins: list[int]
    overwrites: bool = False  # it must run after the earlier writers of what it writes

    def reads(self) -> Iterator[Buffer]:
        return (arg.buffer for statement in self.statements for arg in statement.reads())

    def writes(self) -> Iterator[Buffer]:
        return (statement.out.buffer for statement in self.statements if statement.out)

    def cuts(self) -> frozenset[int]:
        found = {1, self.size}
        for statement in self.statements:
            if type(statement.action) is Scan:
                found |= cuts(statement.action.totals)
            for access in (*statement.args, statement.out):
                if type(access) is Access:
                    found |= cuts(access.runs)
        return frozenset(found)

    def admits(self, more: frozenset[int]) -> bool:
        """Whether its loops can also end at these cuts, without spoiling a contraction's tiles."""
        own = self.cuts()
        before, after = loop_sizes(own) or (), loop_sizes(own | more)
        if after is None or loop_kind(self) is not Contract:
            return after is not None
        return after[-1:] == before[-1:] and (len(after) < 2 or after[-2] >= min(before[-2], 16))


@dataclass(eq=False)
class Fallback:
    """An instruction that NumPy runs. `operands` has None for each scalar."""

    instruction: int
    operands: list[View | None]
    outputs: list[View]
    overwrites: bool = field(default=False, init=False)

    def reads(self) -> Iterator[Buffer]:
        return (view.buffer for view in self.operands if view)

    def writes(self) -> Iterator[Buffer]:
        return (view.buffer for view in self.outputs)


Step = Kernel | Fallback


def loop_kind(step: Step) -> Any:
    """What shapes its loops: `Map`, `Contract`, the walk of its reductions, or None (no fusion)."""
    if isinstance(step, Fallback):
        return None
    for action, _, out in step.statements:
        if type(action) in (Scan, Scatter, Transpose, Fourier):
            return None
        if type(action) is Contract:
            return Contract
        if type(action) is Reduce and out:
            return out.runs
    return Map


def dependencies(steps: Sequence[Any]) -> dict[Any, dict[Any, None]]:
    """For each step, the earlier ones that must run before it."""
    writers: dict[Buffer, list[Any]] = defaultdict(list)
    before: dict[Any, dict[Any, None]] = {}
    last_fallback: list[Any] = []
    for step in steps:
        needed = [*step.reads(), *(step.writes() if step.overwrites else ())]
        before[step] = {writer: None for buffer in needed for writer in writers[buffer]}
        for buffer in needed:  # or a loop that writes and reads one buffer would be quadratic
            if len(writers[buffer]) > 32:
                writers[buffer] = [step]
        if isinstance(step, Fallback):  # they may have effects, so they keep their order
            before[step].update(dict.fromkeys(last_fallback))
            last_fallback = [step]
        for buffer in step.writes():
            writers[buffer].append(step)
    return before
