"""`Profile`: where a compiled function spends its time."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from autograd_lite._compile.runtime.executable import Executable
from autograd_lite._compile.runtime.thread_pool import pool
from autograd_lite._objects.source import SourceLine


class KernelTime(NamedTuple):
    """All the calls of one kernel that come from the same source lines."""

    kernel: str
    calls: int
    seconds: float
    gflops: float
    lines: tuple[SourceLine, ...]


class Profile:
    """`kernels` lists them from the slowest down, per step. `str()` gives a table."""

    def __init__(self, executables: list[Executable]) -> None:
        self._executables = executables
        self.kernels: list[KernelTime] = []
        self.steps = 0
        self.seconds = 0.0

    @contextmanager
    def measuring(self, calls: Callable[[], int]) -> Iterator[None]:
        """Time the block, in which the count of `calls` goes up by one for each step."""
        timed = [(e, call, row) for e in self._executables for call, row in e.timers]
        ticks = np.zeros((len(timed), 8), np.int64)  # a cache line each
        for (_, _, row), counter in zip(timed, ticks, strict=True):
            row[4] = counter.ctypes.data
        before = {e: e.runs for e in self._executables}
        clock, earlier_calls = pool().clock, calls()
        start, first_tick = time.perf_counter(), clock()
        try:
            yield
        finally:
            for _, _, row in timed:
                row[4] = 0
        elapsed = time.perf_counter() - start
        tick = elapsed / (clock() - first_tick)
        runs = {e: e.runs - before[e] for e in before}
        self.steps = max(calls() - earlier_calls, 1)
        self.seconds = elapsed / self.steps
        totals: dict[tuple[str, tuple[SourceLine, ...]], np.ndarray] = defaultdict(
            lambda: np.zeros(3)
        )
        for (executable, call, _), counter in zip(timed, ticks[:, 0], strict=True):
            lines = [executable.program.instructions[origin].line for origin in call.origins]
            key = call.label, tuple(dict.fromkeys(line for line in lines if line))
            count = runs[executable]
            totals[key] += (
                count,
                counter * tick / (1 if call.alone else min(executable.threads, call.units)),
                count * call.flops,
            )
        self.kernels = [
            KernelTime(
                label, round(count / self.steps), seconds / self.steps, flops / seconds / 1e9, lines
            )
            for (label, lines), (count, seconds, flops) in totals.items()
            if seconds > 0
        ]
        self.kernels.sort(key=lambda kernel: -kernel.seconds)

    def __str__(self) -> str:
        inside = sum(kernel.seconds for kernel in self.kernels)
        rows = [
            f"{self.seconds * 1e6:,.1f} us a step over {self.steps} steps, "
            f"{inside * 1e6:,.1f} us in kernels",
            f"{'us':>10} {'share':>6} {'calls':>5} {'GFLOP/s':>8}  kernel [loops]  source",
        ]
        for kernel in self.kernels:
            places = ", ".join(str(line).partition(": ")[0] for line in kernel.lines)
            rows.append(
                f"{kernel.seconds * 1e6:10,.1f} {kernel.seconds / inside:6.1%} {kernel.calls:5} "
                f"{kernel.gflops:8.1f}  {kernel.kernel}  {places}"
            )
        return "\n".join(rows)
