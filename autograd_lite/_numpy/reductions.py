"""Sums, products and extremes, whole or running, and their versions that skip NaNs."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autograd_lite._core import Op, Value, reduced_shape
from autograd_lite._core.dtypes import is_exact, is_inexact
from autograd_lite._numpy.registry import composes
from autograd_lite._ops import elementwise as ew
from autograd_lite._ops import reductions as ops
from autograd_lite._ops import scans
from autograd_lite._ops.elementwise import cast
from autograd_lite._ops.shapes import broadcast_to, concatenate, pad_with
from autograd_lite._tensor.tensor import Tensor, as_value
from autograd_lite.errors import UnsupportedError

Axis: TypeAlias = int | tuple[int, ...] | None


def as_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    """NumPy's `axis` argument as the sorted tuple that reductions take."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int:
        return (normalize_axis_index(axis, ndim),)
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def with_axis(a: Value, axis: int | None) -> tuple[Value, int]:
    """An operand and a non-negative axis of it. None stands for the flattened operand."""
    a = as_value(a)
    if axis is None or a.ndim == 0:
        a = a if a.ndim == 1 else a.reshape(a.size)
    return a, normalize_axis_index(axis or 0, a.ndim)


def axes_last(a: Value, axes: tuple[int, ...]) -> Value:
    """`a` with `axes` merged into one, at the end."""
    if axes == (a.ndim - 1,):
        return a
    kept = [i for i in range(a.ndim) if i not in axes]
    shape = (*[a.shape[i] for i in kept], math.prod(a.shape[i] for i in axes))
    return (a.transpose((*kept, *axes)) if kept else a).reshape(shape)


def as_dtype(a: Any, dtype: Any) -> Value:
    """`a` as an operand, converted if a `dtype=` argument was given."""
    return as_value(a) if dtype is None else cast(as_value(a), np.dtype(dtype))


def as_mask(where: Any, a: Value) -> Value:
    """A `where=` argument, with the shape of `a`."""
    mask = as_value(where)
    if mask.dtype != bool:
        raise UnsupportedError(f"where= must hold booleans, not {mask.dtype}.")
    return mask if mask.shape == a.shape else broadcast_to(mask, shape=a.shape)


def masked(a: Value, where: Any, fill: Any) -> Value:
    """`a` with `fill` in the places that a `where=` argument leaves out."""
    return a if where is True else ew.where(as_mask(where, a), a, _typed(fill, a))


def without_nans(a: Any, fill: Any) -> Value:
    """`a` with `fill` in place of its NaNs."""
    a = as_value(a)
    return ew.where(ew.isnan(a), fill, a) if is_inexact(a) else a


def _typed(value: Any, a: Value) -> Value:
    return cast(value, a.dtype) if isinstance(value, Tensor) else np.array(value, a.dtype)


@composes(np.sum)
def sum_(
    a: Value, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False,
    initial: Any = None, where: Any = True,
) -> Value:  # fmt: skip
    if dtype is None and initial is None and where is True and isinstance(a, Tensor):
        return ops.sum_(a, axis=as_axes(axis, a.ndim), keepdims=bool(keepdims))
    a = masked(as_dtype(a, dtype), where, 0)
    total = as_dtype(ops.sum_(a, axis=as_axes(axis, a.ndim), keepdims=bool(keepdims)), dtype)
    return total if initial is None else total + _typed(initial, total)


@composes(np.prod)
def prod(
    a: Value, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False,
    initial: Any = None, where: Any = True,
) -> Value:  # fmt: skip
    a = masked(as_dtype(a, dtype), where, 1)
    total = as_dtype(scans.prod(a, axis=as_axes(axis, a.ndim), keepdims=bool(keepdims)), dtype)
    return total if initial is None else total * _typed(initial, total)


def _extreme(op: Op, a: Value, axis: Axis, keepdims: bool, initial: Any, where: Any) -> Value:
    a = as_value(a)
    axes = as_axes(axis, a.ndim)
    if initial is None:
        if where is not True:
            raise ValueError(f"{op.name}: where= needs initial=, for a slice with nothing left.")
        return op(a, axis=axes, keepdims=bool(keepdims))
    shape, initial = reduced_shape(a.shape, axes, keepdims), _typed(initial, a)
    rows = axes_last(masked(a, where, initial), axes)
    last = rows.ndim - 1
    rows = concatenate(rows, broadcast_to(initial, shape=(*rows.shape[:-1], 1)), axis=last)
    return op(rows, axis=(last,), keepdims=False).reshape(shape)


@composes(np.max, np.amax)
def max_(
    a: Value, axis: Axis = None, out: Any = None, keepdims: bool = False, initial: Any = None,
    where: Any = True,
) -> Value:  # fmt: skip
    return _extreme(ops.max_, a, axis, keepdims, initial, where)


@composes(np.min, np.amin)
def min_(
    a: Value, axis: Axis = None, out: Any = None, keepdims: bool = False, initial: Any = None,
    where: Any = True,
) -> Value:  # fmt: skip
    return _extreme(ops.min_, a, axis, keepdims, initial, where)


@composes(np.ptp)
def ptp(a: Value, axis: Axis = None, out: Any = None, keepdims: bool = False) -> Value:
    return max_(a, axis, keepdims=keepdims) - min_(a, axis, keepdims=keepdims)


@composes(np.any)
def any_(
    a: Value, axis: Axis = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Value:
    return count_nonzero(masked(as_value(a), where, 0), axis, keepdims=keepdims) > 0


@composes(np.all)
def all_(
    a: Value, axis: Axis = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Value:
    return ~any_(as_value(a) == 0, axis, keepdims=keepdims, where=where)


@composes(np.count_nonzero)
def count_nonzero(a: Value, axis: Axis = None, *, keepdims: bool = False) -> Value:
    return sum_(a if a.dtype == bool else a != 0, axis, keepdims=keepdims)


@composes(np.nansum)
def nansum(
    a: Value, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False,
    initial: Any = None, where: Any = True,
) -> Value:  # fmt: skip
    return sum_(without_nans(a, 0), axis, dtype, None, keepdims, initial, where)


@composes(np.nanprod)
def nanprod(
    a: Value, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False,
    initial: Any = None, where: Any = True,
) -> Value:  # fmt: skip
    return prod(without_nans(a, 1), axis, dtype, None, keepdims, initial, where)


def _nan_extreme(op: Op, a: Value, axis: Axis, keepdims: bool, initial: Any, where: Any) -> Value:
    a = as_value(a)
    worst = -np.inf if op is ops.max_ else np.inf
    found = _extreme(op, without_nans(a, worst), axis, keepdims, initial, where)
    if initial is not None or not is_inexact(a):
        return found
    return ew.where(ops.max_(a == a, axis=as_axes(axis, a.ndim), keepdims=keepdims), found, np.nan)


@composes(np.nanmax)
def nanmax(
    a: Value, axis: Axis = None, out: Any = None, keepdims: bool = False, initial: Any = None,
    where: Any = True,
) -> Value:  # fmt: skip
    return _nan_extreme(ops.max_, a, axis, keepdims, initial, where)


@composes(np.nanmin)
def nanmin(
    a: Value, axis: Axis = None, out: Any = None, keepdims: bool = False, initial: Any = None,
    where: Any = True,
) -> Value:  # fmt: skip
    return _nan_extreme(ops.min_, a, axis, keepdims, initial, where)


def _position(op: Op, a: Value, axis: int | None, keepdims: bool) -> Value:
    rows, along = (a, None) if axis is None else with_axis(a, axis)
    if (a.size if along is None else rows.shape[along]) == 0:
        raise ValueError(f"{op.name}: shape {a.shape} is empty, so it has no extreme.")
    found = op(rows, axis=along)
    if keepdims:
        return found.reshape(reduced_shape(a.shape, as_axes(axis, a.ndim), True))
    return found


@composes(np.argmax)
def argmax(a: Value, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Value:
    return _position(ops.argmax, a, axis, keepdims)


@composes(np.argmin)
def argmin(a: Value, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Value:
    return _position(ops.argmin, a, axis, keepdims)


def _all_nan(offenders: np.ndarray) -> ValueError:
    return ValueError("a slice holds nothing but NaNs, so it has no position of an extreme.")


@composes(np.nanargmax)
def nanargmax(
    a: Value, axis: int | None = None, out: Any = None, *, keepdims: bool = False
) -> Value:
    found = argmax(without_nans(a, -np.inf), axis, keepdims=keepdims)
    return ew.require(found, any_(a == a, axis, keepdims=keepdims), error=_all_nan)


@composes(np.nanargmin)
def nanargmin(
    a: Value, axis: int | None = None, out: Any = None, *, keepdims: bool = False
) -> Value:
    found = argmin(without_nans(a, np.inf), axis, keepdims=keepdims)
    return ew.require(found, any_(a == a, axis, keepdims=keepdims), error=_all_nan)


def accumulator(a: Any, dtype: Any) -> Value:
    """`a` in the type in which NumPy adds it up: small integers widen."""
    a = as_value(a)
    if dtype is None and is_exact(a):
        dtype = np.uint64 if a.dtype.kind == "u" else np.int64
    return as_dtype(a, dtype)


@composes(np.cumsum)
def cumsum(a: Value, axis: int | None = None, dtype: Any = None, out: Any = None) -> Value:
    a, axis = with_axis(accumulator(a, dtype), axis)
    return scans.cumsum(a, axis=axis)


@composes(np.cumprod)
def cumprod(a: Value, axis: int | None = None, dtype: Any = None, out: Any = None) -> Value:
    a, axis = with_axis(accumulator(a, dtype), axis)
    return scans.cumprod(a, axis=axis)


@composes(np.nancumsum)
def nancumsum(a: Value, axis: int | None = None, dtype: Any = None, out: Any = None) -> Value:
    return cumsum(without_nans(a, 0), axis, dtype)


@composes(np.nancumprod)
def nancumprod(a: Value, axis: int | None = None, dtype: Any = None, out: Any = None) -> Value:
    return cumprod(without_nans(a, 1), axis, dtype)


def _cumulative(op: Op, x: Value, axis: int | None, include_initial: bool, identity: int) -> Value:
    if axis is None and x.ndim > 1:
        raise ValueError(f"cumulative_{op.name[3:]}: shape {x.shape} needs an axis= argument.")
    x, axis = with_axis(x, axis)
    widths = [(int(include_initial and i == axis), 0) for i in range(x.ndim)]
    return pad_with(op(x, axis=axis), widths, identity)


@composes(np.cumulative_sum)
def cumulative_sum(
    x: Value, *, axis: int | None = None, dtype: Any = None, out: Any = None,
    include_initial: bool = False,
) -> Value:  # fmt: skip
    return _cumulative(scans.cumsum, accumulator(x, dtype), axis, include_initial, 0)


@composes(np.cumulative_prod)
def cumulative_prod(
    x: Value, *, axis: int | None = None, dtype: Any = None, out: Any = None,
    include_initial: bool = False,
) -> Value:  # fmt: skip
    return _cumulative(scans.cumprod, accumulator(x, dtype), axis, include_initial, 1)
