"""`Kernel`: statements that share one iteration space. Lowering makes, and fusion joins them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._compile.lower.strides import Access, Buffer, View, cuts, loop_sizes

# Not prod: taken in another order, it could overflow where NumPy's does not.
REDUCTIONS = ("sum", "max", "min")
SCANS = ("cumsum", "cumprod", "cummax", "cummin")
SCATTERS = ("scatter_add", "put")


class Statement(NamedTuple):
    """`out = op(*args)` at every iteration. An argument is an `Access` or a NumPy scalar.

    Besides the elementwise operations, whose `detail` is the dtype to compute in, there are:
        sum, max, min: combine all the iterations that `out` maps to one element.
        cumsum and the other scans: `detail` is a walk that stands still along their axis.
        contract: the sum of args[0] * args[1] over further loops; `detail` is a `Depth`.
        take, scatter_add, put: args[1] is an index into the (size, stride) axis in `detail`.
        transpose: a copy between two memory orders.
        fourier: one whole transform of args[0], with tables args[1]; `detail` is a `Spectrum`.
        check: fail the call unless args[0] holds.
    """

    op: str
    args: tuple[Any, ...]
    out: Access | None
    detail: Any = None

    def reads(self) -> list[Access]:
        return [arg for arg in self.args if type(arg) is Access]

    def roaming(self) -> tuple[Access, ...]:
        """The arguments that it reads at other places than the current iteration's."""
        return self.args if self.op == "contract" else self.args[:1] if self.op == "take" else ()


class Depth(NamedTuple):
    """A contraction's summed axes, as (size, stride in a, stride in b).

    With `across`, vectors run along the last of them; otherwise along the output's last axis.
    """

    axes: tuple[tuple[int, int, int], ...]
    across: bool


class Spectrum(NamedTuple):
    """A Fourier transform. `source` and `result` are the strides between points and parts."""

    points: int
    sign: int
    scale: float
    source: tuple[int, int]
    result: tuple[int, int]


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
            found |= cuts(statement.detail if statement.op in SCANS else ())
            for access in (*statement.args, statement.out):
                if type(access) is Access:
                    found |= cuts(access.runs)
        return frozenset(found)

    def admits(self, more: frozenset[int]) -> bool:
        """Whether its loops can also end at these cuts, without spoiling a contraction's tiles."""
        own = self.cuts()
        before, after = loop_sizes(own) or (), loop_sizes(own | more)
        if after is None or kind(self) != "contract":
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


def kind(step: Step) -> Any:
    """What shapes its loops: "map", "contract", the walk of its reductions, or None (no fusion)."""
    if isinstance(step, Fallback):
        return None
    for statement in step.statements:
        if statement.op in ("transpose", "fourier", *SCATTERS, *SCANS):
            return None
        if statement.op == "contract":
            return "contract"
        if statement.op in REDUCTIONS and statement.out:
            return statement.out.runs
    return "map"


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


def is_native(dtype: np.dtype) -> bool:
    """Whether generated code handles this type."""
    return (dtype.kind in "iub" and dtype.isnative) or dtype in (np.float32, np.float64)
