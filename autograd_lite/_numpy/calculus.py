"""Differences, integrals, interpolation and convolution of sampled functions."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autograd_lite._core import Value
from autograd_lite._core.dtypes import dtype_of, is_float
from autograd_lite._numpy.elementwise import as_operand, promoted
from autograd_lite._numpy.joining import concatenate
from autograd_lite._numpy.reductions import as_floating
from autograd_lite._numpy.registry import check_cast, composes
from autograd_lite._numpy.shapes import broadcasted, with_ndim
from autograd_lite._numpy.sorting import argsort, searchsorted
from autograd_lite._ops import elementwise as ew
from autograd_lite._ops.elementwise import cast
from autograd_lite._ops.indexing import along, lying_along, resized, slice_, take
from autograd_lite._ops.linalg import conj
from autograd_lite._ops.shapes import pad_with
from autograd_lite._ops.signals import convolve
from autograd_lite._tensor.tensor import as_value
from autograd_lite.errors import ShapeError


def _part(x: Value, axis: int, start: int | None, stop: int | None) -> Value:
    return slice_(x, key=along(axis, slice(start, stop)))


@composes(np.diff)
def diff(a: Value, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Value:
    if n < 0:
        raise ValueError(f"diff: the order cannot be {n}.")
    a = as_value(a)
    axis = normalize_axis_index(axis, a.ndim)
    if n and (prepend is not None or append is not None):
        layer = resized(a.shape, axis, 1)
        parts = [as_value(part) for part in (prepend, a, append) if part is not None]
        a = concatenate([part if part.ndim else broadcasted(part, layer) for part in parts], axis)
    subtract = ew.not_equal if a.dtype == bool else ew.subtract
    for _ in range(n):
        a = subtract(_part(a, axis, 1, None), _part(a, axis, None, -1))
    return a


@composes(np.ediff1d)
def _ediff1d(ary: Value, to_end: Any = None, to_begin: Any = None) -> Value:
    steps = diff(np.ravel(ary))
    parts = [as_value(part) for part in (to_begin, steps, to_end) if part is not None]
    for part in parts:
        check_cast("ediff1d", part.dtype, steps.dtype, "same_kind")
    return concatenate(parts, None, dtype=steps.dtype) if len(parts) > 1 else steps


def _finite_differences(f: Value, spacing: Any, axis: int, edge_order: int) -> Value:
    """The derivative of the parabola through each point and its neighbours."""
    size = f.shape[axis]
    if size <= edge_order or np.shape(spacing) not in ((), (size,)):
        raise ShapeError(
            f"gradient: axis {axis} of shape {f.shape} needs more than {edge_order} points, and a "
            f"spacing that is one number or their coordinates, not of shape {np.shape(spacing)}."
        )
    if np.ndim(spacing) == 0:
        inner = (_part(f, axis, 2, None) - _part(f, axis, None, -2)) / (2 * spacing)
        first, last = (
            diff(_part(f, axis, *ends), 1, axis) / spacing for ends in [(0, 2), (-2, None)]
        )
    else:
        steps = lying_along(diff(as_floating(spacing)), axis, f.ndim)
        chords, before, after = diff(f, 1, axis) / steps, steps[:-1], steps[1:]
        inner = _part(chords, axis, None, -1) * after + _part(chords, axis, 1, None) * before
        inner = inner / (before + after)
        first, last = _part(chords, axis, None, 1), _part(chords, axis, -1, None)
    if edge_order == 2:  # a parabola's slope is linear, and a chord has that of its midpoint
        first, last = 2 * first - _part(inner, axis, 0, 1), 2 * last - _part(inner, axis, -1, None)
    return cast(concatenate([first, inner, last], axis), f.dtype)


@composes(np.gradient)
def _gradient(f: Value, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_floating(as_value(f))
    axes = normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    spacings = [as_operand(spacing) for spacing in varargs or [1.0]]
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ValueError("gradient takes one spacing or one for each axis, and edge_order 1 or 2.")
    found = [_finite_differences(f, h, i, edge_order) for h, i in zip(spacings, axes, strict=True)]
    return found[0] if len(found) == 1 else tuple(found)


@composes(np.trapezoid)
def _trapezoid(y: Value, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Value:
    y = as_value(y)
    along_y = normalize_axis_index(axis, y.ndim)
    if x is None and np.ndim(dx) == 0 and is_float(y) and y.shape[along_y] > 1:
        weights = np.ones(y.shape[along_y], y.dtype)
        weights[0] = weights[-1] = 0.5
        return (y * lying_along(weights, along_y, y.ndim)).sum(axis) * dx
    sums = _part(y, along_y, 1, None) + _part(y, along_y, None, -1)
    if x is None:
        return (sums * dx).sum(axis) / 2
    widths = lying_along(diff(x), along_y, y.ndim) if np.ndim(x) == 1 else diff(x, 1, axis)
    return (sums * widths).sum(axis) / 2


@composes(np.interp)
def _interp(
    x: Value, xp: Value, fp: Value, left: Any = None, right: Any = None, period: Any = None
) -> Value:
    double = np.dtype(np.float64)
    x, xp, fp = (cast(v, dtype_of(double, v)) for v in map(as_value, (x, xp, fp)))
    if xp.ndim != 1 or xp.shape != fp.shape or xp.size == 0:
        raise ShapeError(f"interp: xp {xp.shape} and fp {fp.shape} must be equally long vectors.")
    if period is not None:
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = argsort(xp)
        xp, fp = take(xp, order, axis=0), take(fp, order, axis=0)
        xp = concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = concatenate([fp[-1:], fp, fp[:1]])
    # One line per slot of `searchsorted`: flat before the first point and after the last.
    widths = diff(xp)
    slopes = pad_with(diff(fp) / ew.where(widths == 0, 1, widths), [(1, 1)])
    slot = searchsorted(xp, x, "right")
    start = np.maximum(slot - 1, 0)
    offset = ew.where(ew.isinf(x), 0, x) - take(xp, start, axis=0)
    y = take(fp, start, axis=0) + take(slopes, slot, axis=0) * offset
    y = y if left is None else ew.where(x < xp[0], left, y)
    return y if right is None else ew.where(x > xp[-1], right, y)


def _convolved(name: str, a: Value, v: Value, mode: str, late: bool) -> Value:
    """With `late`, "same" starts one entry later where it cannot be centred."""
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ShapeError(f"{name}: shapes {a.shape} and {v.shape} must be non-empty vectors'.")
    short, long = sorted([a.size, v.size])
    spans = {
        "full": (0, long + short - 1),
        "same": ((short - 1 + late) // 2, long),
        "valid": (short - 1, long - short + 1),
    }
    if mode not in spans:
        raise ValueError(f'{name}: mode must be "full", "same" or "valid", not {mode!r}.')
    return convolve(a, v, start=spans[mode][0], size=spans[mode][1])


@composes(np.convolve)
def _convolve(a: Value, v: Value, mode: str = "full") -> Value:
    return _convolved("convolve", with_ndim(as_value(a), 1), with_ndim(as_value(v), 1), mode, False)


@composes(np.correlate)
def _correlate(a: Value, v: Value, mode: str = "valid") -> Value:
    a, v = as_value(a), as_value(v)
    return _convolved("correlate", a, np.flip(conj(v)), mode, a.size < v.size)


@composes(np.unwrap)
def _unwrap(p: Value, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Value:
    axis = normalize_axis_index(axis, p.ndim)
    jumps = diff(ew.stop_gradient(p), 1, axis)
    # The whole periods to take out of each jump. One of exactly half a period stays.
    turns = ew.sign(jumps) * np.ceil(abs(jumps) / period - 0.5)
    turns = turns if discont is None else ew.where(abs(jumps) < discont, 0, turns)
    total = np.cumulative_sum(turns, axis=axis, include_initial=True)
    return p if p.size == 0 else cast(p - total * period, promoted(p, period))
