"""Means, variances and covariances."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autograd_lite._core import Value
from autograd_lite._core.dtypes import dtype_of, is_complex, is_float, is_inexact
from autograd_lite._numpy.reductions import Axis, as_axes, as_dtype, as_mask, masked, sum_
from autograd_lite._numpy.registry import composes
from autograd_lite._ops import elementwise as ew
from autograd_lite._ops import moments as ops
from autograd_lite._ops.elementwise import cast
from autograd_lite._ops.mathematics import floating_dtype
from autograd_lite._tensor.tensor import as_value
from autograd_lite.errors import ShapeError


def _summable(a: Any, dtype: Any) -> tuple[Value, np.dtype]:
    """`a` in the type to add it up in, and the type of its mean. float16 would overflow."""
    a = as_value(a)
    result = floating_dtype(a) if dtype is None else np.dtype(dtype)
    return cast(a, np.dtype(np.float32) if result == np.float16 else result), result


def _count(a: Value, axes: tuple[int, ...], keepdims: bool, where: Any) -> Value:
    if where is True:
        return ops.count_of(a.shape, axes)
    count = sum_(as_mask(where, a), axes, keepdims=keepdims)
    return cast(count, np.finfo(floating_dtype(a)).dtype)


@composes(np.mean)
def mean(
    a: Value, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *,
    where: Any = True,
) -> Value:  # fmt: skip
    a, result = _summable(a, dtype)
    axes = as_axes(axis, a.ndim)
    if where is True and is_inexact(a):
        return cast(ops.mean(a, axis=axes, keepdims=bool(keepdims)), result)
    total = sum_(a, axes, keepdims=keepdims, where=where)
    return cast(total / _count(a, axes, keepdims, where), result)


def _spread(
    root: bool, a: Value, axis: Axis, dtype: Any, ddof: Any, keepdims: bool, where: Any, centre: Any
) -> Value:
    """The variance or, with `root`, the standard deviation, whose gradient at 0 is 0."""
    a, result = _summable(a, dtype if dtype is None or is_inexact(np.dtype(dtype)) else None)
    axes = as_axes(axis, a.ndim)
    result = np.finfo(result).dtype if dtype is None else np.dtype(dtype)
    usual = where is True and centre is None and is_float(a) and type(ddof) in (int, float)
    if usual and ops.count_of(a.shape, axes) > max(ddof, 0):
        op = ops.std if root else ops.var
        return cast(op(a, axis=axes, keepdims=bool(keepdims), ddof=ddof), result)
    centre = mean(a, axes, keepdims=True, where=where) if centre is None else centre
    deviation = masked(a - centre, where, 0)
    if is_complex(deviation):
        deviation = ew.absolute(deviation)
    count = _count(a, axes, keepdims, where) - ddof
    count = max(count, 0) if isinstance(count, int | float) else ew.maximum(count, 0)
    if root:
        spread = ops.norm(deviation, axis=axes, keepdims=bool(keepdims)) / count**0.5
    else:
        spread = ops.sum_of_squares(deviation, axis=axes, keepdims=bool(keepdims)) / count
    return cast(spread, result)


def _present(a: Any, where: Any) -> Value:
    present = ~ew.isnan(as_value(a))
    return present if where is True else present & as_mask(where, present)


@composes(np.nanmean)
def nanmean(
    a: Value, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *,
    where: Any = True,
) -> Value:  # fmt: skip
    return mean(a, axis, dtype, None, keepdims, where=_present(a, where))


def _register_spread(function: Any, root: bool, skip_nans: bool) -> None:
    @composes(function)
    def spread(
        a: Value, axis: Axis = None, dtype: Any = None, out: Any = None, ddof: Any = 0,
        keepdims: bool = False, *, where: Any = True, mean: Any = None, correction: Any = None,
    ) -> Value:  # fmt: skip
        if correction is not None:
            if ddof != 0:
                raise ValueError("ddof= and correction= mean the same. Pass only one.")
            ddof = correction
        if not skip_nans:
            return _spread(root, a, axis, dtype, ddof, keepdims, where, mean)
        present = _present(a, where)
        found = _spread(root, a, axis, dtype, ddof, keepdims, present, mean)
        return ew.where(sum_(present, axis, keepdims=keepdims) > ddof, found, np.nan)


_register_spread(np.var, root=False, skip_nans=False)
_register_spread(np.std, root=True, skip_nans=False)
_register_spread(np.nanvar, root=False, skip_nans=True)
_register_spread(np.nanstd, root=True, skip_nans=True)


def aligned_weights(name: str, weights: Any, a: Value, axis: Axis) -> Value:
    """Weights for all of `a`, or for its axes `axis`, in a shape that broadcasts against it."""
    weights = as_value(weights)
    if weights.shape == a.shape:
        return weights
    axes = () if axis is None else normalize_axis_tuple(axis, a.ndim)
    if axis is None or weights.shape != tuple(a.shape[i] for i in axes):
        raise ShapeError(
            f"{name}: weights of shape {weights.shape} must have the data's shape, {a.shape}, "
            f"or that of the axes named by axis={axis}."
        )
    weights = weights.transpose(np.argsort(axes).tolist())
    return weights.reshape([size if i in axes else 1 for i, size in enumerate(a.shape)])


def _zero_weight(offenders: np.ndarray) -> ZeroDivisionError:
    return ZeroDivisionError("average: the weights sum to zero.")


@composes(np.average)
def average(
    a: Value, axis: Axis = None, weights: Any = None, returned: bool = False, *,
    keepdims: bool = False,
) -> Value:  # fmt: skip
    a = as_value(a)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        scale = np.array(ops.count_of(a.shape, as_axes(axis, a.ndim)), result.dtype)
    else:
        weights = aligned_weights("average", weights, a, axis)
        weights = cast(weights, dtype_of(floating_dtype(a), weights))
        scale = sum_(weights, axis, keepdims=keepdims)
        scale = ew.require(scale, scale != 0, error=_zero_weight)
        result = sum_(a * weights, axis, keepdims=keepdims) / scale
    return (result, np.zeros_like(result) + scale) if returned else result


def _bad_weight(offenders: np.ndarray) -> ValueError:
    return ValueError(f"cov: got the weight {offenders[0]}. None may be negative, and fweights "
                      "must be whole numbers.")  # fmt: skip


def _observation_weights(given: Any, count: int, dtype: np.dtype, whole: bool) -> Value:
    weights = as_dtype(given, np.finfo(dtype).dtype)
    if weights.shape != (count,):
        raise ShapeError(f"cov: weights of shape {weights.shape} for {count} observations.")
    valid = (weights >= 0) & (weights == np.rint(weights)) if whole else weights >= 0
    return ew.require(weights, valid, error=_bad_weight)


@composes(np.cov)
def cov(
    m: Value, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None,
    fweights: Any = None, aweights: Any = None, *, dtype: Any = None,
) -> Value:  # fmt: skip
    parts = [as_value(part) for part in (m, y) if part is not None]
    if any(part.ndim > 2 for part in parts):
        raise ShapeError(f"cov: the data may have two axes, but has shape {parts[0].shape}.")
    dtype = dtype_of(np.dtype(np.float64), *parts) if dtype is None else np.dtype(dtype)
    rows = [np.atleast_2d(cast(part, dtype)) for part in parts]
    if not rowvar:
        rows[0] = rows[0].T if parts[0].ndim == 2 else rows[0]
        rows[1:] = [part.T if len(part) != 1 else part for part in rows[1:]]
    x = rows[0] if y is None else np.concatenate(rows)
    ddof, count = int(not bias) if ddof is None else ddof, x.shape[1]
    if fweights is None and aweights is None:
        x = weighted = x - mean(x, 1, keepdims=True)
        divisor = max(count - ddof, 0)
    else:
        repeats = 1 if fweights is None else _observation_weights(fweights, count, dtype, True)
        reliability = 1 if aweights is None else _observation_weights(aweights, count, dtype, False)
        weights: Value = repeats * reliability
        x = x - average(x, 1, weights, keepdims=True)
        weighted, total = x * weights, weights.sum()
        divisor = ew.maximum(total - ddof * (weights * reliability).sum() / total, 0)
    return np.squeeze(x @ weighted.conj().T / divisor)


@composes(np.corrcoef)
def corrcoef(x: Value, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Value:
    c = cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    deviations = ew.sqrt(np.diagonal(c).real)
    c = c / deviations[:, None] / deviations
    if is_complex(c):
        return c
    # Only rounding carries a value past 1, so clipping it leaves the gradient alone.
    fixed = ew.stop_gradient(c)
    return c + (np.clip(fixed, -1, 1) - fixed)
