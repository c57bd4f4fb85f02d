"""Fused elementwise loops, with any reductions that share them, and running totals."""

from collections.abc import Sequence

import numpy as np

from autograd_lite._compile.cpu.codegen.body import Cursor, evaluate, for_each_unit, walk
from autograd_lite._compile.cpu.codegen.prefetch import prefetch_ahead
from autograd_lite._compile.cpu.spec import Line, Spec, lines_of
from autograd_lite._compile.ir.builder import Function, Val
from autograd_lite._compile.lower.kernel import Reduce, Scan
from autograd_lite._core.dtypes import is_float


def _identity(line: Line) -> float:
    start = line.action.combine.identity(line.dtype)
    return -0.0 if type(line.action) is Scan and is_float(line.dtype) and start == 0 else start


def generate(fn: Function, spec: Spec) -> None:
    """The kept axes go outside and the summed ones inside. Vectors run along the last axis."""
    last, lanes = len(spec.sizes) - 1, spec.lanes
    sums = lines_of(spec.body, Reduce, Scan)

    def accumulate(cursor: Cursor, count: int, totals: Sequence[Val]) -> list[Val]:
        prefetch_ahead(spec, cursor)
        terms = evaluate(fn, spec.body, cursor, last, lanes, count)
        if spec.summed[last] and count < lanes:
            live = fn.first_lanes(count, lanes)
            terms = [live.choose(x, _identity(line)) for line, x in zip(sums, terms, strict=True)]
        new = [
            line.action.combine.code(*pair) for line, *pair in zip(sums, totals, terms, strict=True)
        ]
        if sums and type(sums[0].action) is Scan:
            cursor.store(sums[0].operands[0], last, new[0], count)
        return new

    def block(cursor: Cursor, extents: list[int], unit: Val) -> None:
        inner = [(axis, size) for axis, size in enumerate(extents) if spec.summed[axis]]

        def element(cursor: Cursor, count: int, _: Sequence[Val]) -> None:
            empty = [fn.constant(_identity(line), line.dtype, lanes) for line in sums]
            totals = walk(fn, cursor, inner, (last, lanes), accumulate, empty, count)
            for line, total in zip(sums, totals, strict=True):
                while spec.summed[last] and total.lanes > 1:
                    halves = np.split(np.arange(total.lanes), 2)
                    total = line.action.combine.code(
                        *[total.shuffle(total, h.tolist()) for h in halves]
                    )
                if type(line.action) is Reduce:
                    cursor.store(line.operands[0], last, total, count)

        outer = [(axis, size) for axis, size in enumerate(extents) if not spec.summed[axis]]
        if spec.interleaves:
            rest = outer[last:]
            fn.side_by_side(
                extents[last - 1],
                lambda row: walk(fn, cursor.moved(last - 1, row), rest, (last, lanes), element),
            )
        else:
            walk(fn, cursor, outer, (last, lanes), element)

    for_each_unit(fn, spec, block)
