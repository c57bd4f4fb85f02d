"""Fused elementwise loops, with any reductions that share them, and running totals."""

import math
from collections.abc import Sequence

import numpy as np

from autograd_lite._compile.cpu.codegen.body import Cursor, evaluate, for_each_unit, walk
from autograd_lite._compile.cpu.codegen.prefetch import prefetch_ahead
from autograd_lite._compile.cpu.spec import Line, Spec
from autograd_lite._compile.ir.builder import Function, Val
from autograd_lite._compile.ir.elementwise import OPERATIONS
from autograd_lite._compile.lower.kernel import REDUCTIONS, SCANS

_COMBINE = {"sum": OPERATIONS["add"], "max": OPERATIONS["maximum"], "min": OPERATIONS["minimum"]}
_COMBINE |= {f"cum{name}": combine for name, combine in _COMBINE.items()}
_COMBINE["cumprod"] = OPERATIONS["multiply"]


def _identity(line: Line) -> float:
    if line.op in ("cumsum", "cumprod"):
        return -0.0 if line.op == "cumsum" else 1
    least = line.op in ("min", "cummin")
    if line.op == "sum" or line.dtype.kind == "b":
        return least
    if line.dtype.kind == "f":
        return math.inf if least else -math.inf
    return np.iinfo(line.dtype).max if least else np.iinfo(line.dtype).min


def generate(fn: Function, spec: Spec) -> None:
    """The kept axes go outside and the summed ones inside. Vectors run along the last axis."""
    last, lanes = len(spec.sizes) - 1, spec.lanes
    sums = [line for line in spec.body if line.op in _COMBINE]

    def accumulate(cursor: Cursor, count: int, totals: Sequence[Val]) -> list[Val]:
        prefetch_ahead(spec, cursor)
        terms = evaluate(fn, spec.body, cursor, last, lanes, count)
        if spec.summed[last] and count < lanes:
            live = fn.first_lanes(count, lanes)
            terms = [live.choose(x, _identity(line)) for line, x in zip(sums, terms, strict=True)]
        new = [_COMBINE[line.op](*pair) for line, *pair in zip(sums, totals, terms, strict=True)]
        if sums and sums[0].op in SCANS:
            cursor.store(sums[0].detail, last, new[0], count)
        return new

    def block(cursor: Cursor, extents: list[int], unit: Val) -> None:
        inner = [(axis, size) for axis, size in enumerate(extents) if spec.summed[axis]]

        def element(cursor: Cursor, count: int, _: Sequence[Val]) -> None:
            empty = [fn.constant(_identity(line), line.dtype, lanes) for line in sums]
            totals = walk(fn, cursor, inner, (last, lanes), accumulate, empty, count)
            for line, total in zip(sums, totals, strict=True):
                while spec.summed[last] and total.lanes > 1:
                    halves = np.split(np.arange(total.lanes), 2)
                    total = _COMBINE[line.op](*[total.shuffle(total, h.tolist()) for h in halves])
                if line.op in REDUCTIONS:
                    cursor.store(line.detail, last, total, count)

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
