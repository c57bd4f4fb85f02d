"""Sums, products and extremes, whole or running, and their versions that skip NaNs."""

import math
from collections.abc import Callable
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
from autograd_lite._ops.mathematics import floating_dtype
from autograd_lite._ops.shapes import broadcast_to, concatenate, pad_with
from autograd_lite._tensor.tensor import Tensor, as_value
from autograd_lite.errors import UnsupportedError

Axis: TypeAlias = int | tuple[int, ...] | None
Composition: TypeAlias = Callable[..., Value]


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


def as_floating(a: Value) -> Value:
    """`a`, as float64 if it holds integers or booleans."""
    return cast(a, floating_dtype(a))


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


def _extreme(op: Op, *functions: Any) -> Composition:
    @composes(*functions)
    def extreme(
        a: Value, axis: Axis = None, out: Any = None, keepdims: bool = False, initial: Any = None,
        where: Any = True,
    ) -> Value:  # fmt: skip
        a = as_value(a)
        axes = as_axes(axis, a.ndim)
        if initial is None:
            if where is not True:
                raise ValueError(
                    f"{op.label}: where= needs initial=, for a slice with nothing left."
                )
            return op(a, axis=axes, keepdims=bool(keepdims))
        shape, initial = reduced_shape(a.shape, axes, keepdims), _typed(initial, a)
        rows = axes_last(masked(a, where, initial), axes)
        last = rows.ndim - 1
        rows = concatenate(rows, broadcast_to(initial, shape=(*rows.shape[:-1], 1)), axis=last)
        return op(rows, axis=(last,), keepdims=False).reshape(shape)

    return extreme


max_ = _extreme(ops.max_, np.max, np.amax)
min_ = _extreme(ops.min_, np.min, np.amin)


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


def _register_nan_total(function: Any, total: Composition, identity: int) -> None:
    @composes(function)
    def nan_total(
        a: Value, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False,
        initial: Any = None, where: Any = True,
    ) -> Value:  # fmt: skip
        return total(without_nans(a, identity), axis, dtype, None, keepdims, initial, where)


_register_nan_total(np.nansum, sum_, identity=0)
_register_nan_total(np.nanprod, prod, identity=1)


def _nan_extreme(function: Any, extreme: Composition, identity: float) -> Composition:
    @composes(function)
    def nan_extreme(
        a: Value, axis: Axis = None, out: Any = None, keepdims: bool = False, initial: Any = None,
        where: Any = True,
    ) -> Value:  # fmt: skip
        a = as_value(a)
        found = extreme(without_nans(a, identity), axis, None, keepdims, initial, where)
        if initial is not None or not is_inexact(a):
            return found
        return ew.where(max_(a == a, axis, keepdims=keepdims), found, np.nan)

    return nan_extreme


nanmax = _nan_extreme(np.nanmax, max_, -np.inf)
nanmin = _nan_extreme(np.nanmin, min_, np.inf)


def _all_nan(offenders: np.ndarray) -> ValueError:
    return ValueError("a slice holds nothing but NaNs, so it has no position of an extreme.")


def _register_positions(op: Op, function: Any, nan_function: Any, identity: float) -> None:
    @composes(function)
    def position(a: Value, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Value:
        rows, along = (a, None) if axis is None else with_axis(a, axis)
        if (a.size if along is None else rows.shape[along]) == 0:
            raise ValueError(f"{op.label}: shape {a.shape} is empty, so it has no extreme.")
        found = op(rows, axis=along)
        if keepdims:
            return found.reshape(reduced_shape(a.shape, as_axes(axis, a.ndim), True))
        return found

    @composes(nan_function)
    def skipping(a: Value, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Value:
        found = position(without_nans(a, identity), axis, keepdims=keepdims)
        return ew.require(found, any_(a == a, axis, keepdims=keepdims), error=_all_nan)


_register_positions(ops.argmax, np.argmax, np.nanargmax, -np.inf)
_register_positions(ops.argmin, np.argmin, np.nanargmin, np.inf)


def accumulator(a: Any, dtype: Any) -> Value:
    """`a` in the type in which NumPy adds it up: small integers widen."""
    a = as_value(a)
    if dtype is None and is_exact(a):
        dtype = np.uint64 if a.dtype.kind == "u" else np.int64
    return as_dtype(a, dtype)


def _register_scans(op: Op, function: Any, nan_function: Any, standard: Any, identity: int) -> None:
    """`standard` is the array API's version of `function`."""

    @composes(function)
    def scan(a: Value, axis: int | None = None, dtype: Any = None, out: Any = None) -> Value:
        a, axis = with_axis(accumulator(a, dtype), axis)
        return op(a, axis=axis)

    @composes(nan_function)
    def skipping(a: Value, axis: int | None = None, dtype: Any = None, out: Any = None) -> Value:
        return scan(without_nans(a, identity), axis, dtype)

    @composes(standard)
    def cumulative(
        x: Value, *, axis: int | None = None, dtype: Any = None, out: Any = None,
        include_initial: bool = False,
    ) -> Value:  # fmt: skip
        x = accumulator(x, dtype)
        if axis is None and x.ndim > 1:
            raise ValueError(f"{standard.__name__}: shape {x.shape} needs an axis= argument.")
        x, axis = with_axis(x, axis)
        widths = [(int(include_initial and i == axis), 0) for i in range(x.ndim)]
        return pad_with(op(x, axis=axis), widths, identity)


_register_scans(scans.cumsum, np.cumsum, np.nancumsum, np.cumulative_sum, identity=0)
_register_scans(scans.cumprod, np.cumprod, np.nancumprod, np.cumulative_prod, identity=1)
