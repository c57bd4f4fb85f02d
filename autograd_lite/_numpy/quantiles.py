"""Medians and quantiles. The gradient goes to the one or two elements that are picked."""

from typing import Any

import numpy as np

from autograd_lite._core import Value, reduced_shape
from autograd_lite._core.dtypes import is_complex, is_float
from autograd_lite._numpy.elementwise import as_operand, promoted
from autograd_lite._numpy.moments import aligned_weights, mean
from autograd_lite._numpy.reductions import Axis, as_axes, as_dtype, axes_last
from autograd_lite._numpy.registry import composes
from autograd_lite._numpy.selecting import gather
from autograd_lite._numpy.shapes import broadcasted, flattened, moveaxis, reshaped, with_ndim
from autograd_lite._numpy.sorting import argpartition, argsort
from autograd_lite._ops import elementwise as ew
from autograd_lite._ops.elementwise import cast
from autograd_lite._ops.mathematics import floating_dtype
from autograd_lite._ops.sorting import searchsorted
from autograd_lite._tensor.tensor import as_value
from autograd_lite.errors import UnsupportedError

# Each method's rank, from 0, for the fraction q of n values (Hyndman and Fan's definitions).
_PICKING: dict[str, Any] = {
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
}
_INTERPOLATING: dict[str, Any] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q)) / 2,
    "interpolated_inverted_cdf": lambda n, q: n * q - 1,
    "hazen": lambda n, q: n * q - 1 / 2,
    "weibull": lambda n, q: (n + 1) * q - 1,
    "median_unbiased": lambda n, q: (n + 1 / 3) * q - 2 / 3,
    "normal_unbiased": lambda n, q: (n + 1 / 4) * q - 5 / 8,
}


def _count(rows: Value, skip_nans: bool) -> Value:
    """How many values each row has."""
    return (rows == rows).sum(-1, keepdims=True) if skip_nans else rows.shape[-1]


def _ranked(rows: Value, ranks: Value, count: Value, skip_nans: bool) -> Value:
    """The values of these ranks in each row. A NaN that is not skipped makes them all NaN."""
    last = rows.ndim - 1
    if rows.shape[last] == 0:
        nans = np.full(ranks.shape[-1], np.nan, floating_dtype(rows))
        return rows.sum(last, keepdims=True) + nans
    ranks = cast(np.maximum(np.minimum(ranks, count - 1), 0), np.dtype(np.intp))
    if type(ranks) is np.ndarray and ranks.ndim == 1:
        places = np.take(argpartition(rows, sorted(set(ranks.tolist()))), ranks, last)
    else:
        places = gather(argsort(rows), with_ndim(ranks, rows.ndim), last)
    found = gather(rows, places, last)
    if skip_nans or not is_float(rows):
        return found
    return ew.where(ew.isnan(ew.stop_gradient(rows).max(last, keepdims=True)), np.nan, found)


def _register_median(function: Any, skip_nans: bool) -> None:
    @composes(function)
    def median(
        a: Value, axis: Axis = None, out: Any = None, overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Value:  # fmt: skip
        axes = as_axes(axis, a.ndim)
        rows = axes_last(a, axes)
        count = _count(rows, skip_nans)
        middle = (count - np.arange(1 if not skip_nans and count % 2 else 2)) // 2
        found = mean(_ranked(rows, middle, count, skip_nans), -1)
        return reshaped(found, reduced_shape(a.shape, axes, keepdims))


_register_median(np.median, skip_nans=False)
_register_median(np.nanmedian, skip_nans=True)


def _out_of_range(offenders: np.ndarray) -> ValueError:
    return ValueError("quantiles must lie between 0 and 1, and percentiles between 0 and 100.")


def _negative_weight(offenders: np.ndarray) -> ValueError:
    return ValueError(f"quantile: weights cannot be negative, but one is {offenders[0]}.")


def _weighted_ranks(rows: Value, weights: Value, fractions: Value) -> Value:
    weights = ew.require(weights, weights >= 0, error=_negative_weight)
    weights = ew.where(ew.isnan(rows), 0, weights)
    cdf = np.cumsum(gather(weights, argsort(rows), rows.ndim - 1), -1, np.float64)
    cdf = ew.where(cdf == 0, -1, cdf / cdf[..., -1:])  # never pick a weight of 0
    fractions = broadcasted(fractions, (*rows.shape[:-1], fractions.size))
    return searchsorted(cdf, fractions, side="left")


def _register_quantile(function: Any, whole: int, skip_nans: bool) -> None:
    """Register a function whose `q` runs from 0 to `whole`."""

    @composes(function)
    def quantile(
        a: Value, q: Any, axis: Axis = None, out: Any = None, overwrite_input: bool = False,
        method: str = "linear", keepdims: bool = False, *, weights: Any = None,
    ) -> Value:  # fmt: skip
        a, rank_of = as_value(a), _PICKING.get(method) or _INTERPOLATING.get(method)
        if is_complex(a):
            raise UnsupportedError(f"{function.__name__} takes real numbers, not {a.dtype}.")
        if rank_of is None or (weights is not None and method != "inverted_cdf"):
            known = [*_PICKING, *_INTERPOLATING] if weights is None else ["inverted_cdf"]
            raise ValueError(f"{function.__name__}: method={method!r} is not one of {known}.")
        fractions = flattened(as_dtype(q, np.float64)) / whole
        fractions = ew.require(fractions, (fractions >= 0) & (fractions <= 1), error=_out_of_range)
        axes = as_axes(axis, a.ndim)
        rows = axes_last(a, axes)
        count = _count(rows, skip_nans)
        if weights is None:
            ranks = rank_of(count, fractions)
        else:
            weights = broadcasted(aligned_weights(function.__name__, weights, a, axis), a.shape)
            ranks = _weighted_ranks(rows, axes_last(weights, axes), fractions)
        if method in _PICKING:
            found = _ranked(rows, ranks, count, skip_nans)
        else:
            below, size = np.floor(ranks), fractions.size
            both = _ranked(rows, np.concatenate([below, below + 1], -1), count, skip_nans)
            dtype = promoted(floating_dtype(a), as_operand(q))
            low, high, share = (
                cast(x, dtype) for x in (both[..., :size], both[..., size:], ranks - below)
            )
            gap = high - low  # start from the nearer end, so that both ends are exact
            found = ew.where(share < 0.5, low + gap * share, high - gap * (1 - share))
        shape = (*np.shape(q), *reduced_shape(a.shape, axes, keepdims))
        return reshaped(moveaxis(found, -1, 0), shape)


_register_quantile(np.quantile, 1, skip_nans=False)
_register_quantile(np.percentile, 100, skip_nans=False)
_register_quantile(np.nanquantile, 1, skip_nans=True)
_register_quantile(np.nanpercentile, 100, skip_nans=True)
