"""Running sums, products and extremes, and `prod`, whose rule is built from them."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from autograd_lite._core import LINEAR, REDUCTION, Axes, Op, Shape, Value
from autograd_lite._ops.elementwise import absolute, cast, divide, isnan, where
from autograd_lite._ops.indexing import add_along, along, lying_along, set_slice
from autograd_lite._ops.shapes import inverse_permutation, pad_with


def like_operand(x: Value, **options: object) -> tuple[Shape, np.dtype]:
    """The `infer` of a primitive that keeps its operand's shape and dtype."""
    return x.shape, x.dtype


def flipped(x: Value, axis: int) -> Value:
    """`x` in reverse order along one axis."""
    return x[along(axis, slice(None, None, -1))]


def _running(ufunc: np.ufunc, x: np.ndarray, axis: int) -> np.ndarray:
    if math.prod(x.shape[axis + 1 :]) < 256:
        return ufunc.accumulate(x, axis, x.dtype)
    out = np.array(x, order="C")  # NumPy would walk down each column; whole rows are much faster
    rows = np.moveaxis(out, axis, 0)
    for previous, row in pairwise(rows):
        ufunc(previous, row, out=row)
    return out


def _scan(name: str, ufunc: np.ufunc, rule: Callable[..., Value], **details: Any) -> Op:
    return Op(
        name, lambda x, axis: _running(ufunc, x, axis), rules=[rule], infer=like_operand, **details
    )


def _reverse_cumsum(g: Value, axis: int) -> Value:
    return flipped(cumsum(flipped(g, axis), axis=axis), axis)


cumsum = _scan("cumsum", np.add, _reverse_cumsum, family=LINEAR)


def _shifted(x: Value, axis: int) -> Value:
    """`x` moved one place along `axis`, with a 1 in front."""
    widths = [(int(i == axis), 0) for i in range(x.ndim)]
    return pad_with(x, widths, 1)[along(axis, slice(-1))]


def _times(a: Value, b: Value) -> Value:
    return where(a, b, 0) if a.dtype == bool else a * b


def _linear_recurrence(a: Value, b: Value, axis: int) -> Value:
    """y[i] = a[i] * y[i - 1] + b[i], by odd-even reduction.

    If `a` is boolean, False starts afresh even after an infinity.
    """
    size = b.shape[axis]
    if size < 2:
        return b
    before, odd, even = (along(axis, slice(*s, 2)) for s in [(0, -1), (1, None), (2, None)])
    at_odd = _linear_recurrence(a[odd] * a[before], _times(a[odd], b[before]) + b[odd], axis)
    at_even = _times(a[even], at_odd[along(axis, slice((size - 1) // 2))]) + b[even]
    return set_slice(set_slice(b, at_odd, key=odd), at_even, key=even)


def _divisible(g: Value, product: Value) -> np.ndarray | None:
    """g * product, if both are plain arrays and dividing a factor out of that is accurate."""
    if not isinstance(g, np.ndarray | np.generic) or not isinstance(product, np.ndarray):
        return None
    size = absolute(product)
    if not np.finfo(product.dtype).tiny < size.min(initial=1) <= size.max(initial=1) < np.inf:
        return None
    try:
        with np.errstate(under="raise", over="raise"):
            return g * product
    except FloatingPointError:
        return None


def _cumprod_rule(g: Value, x: Value, out: Value, axis: int) -> Value:
    if (terms := _divisible(g, out)) is not None:
        sums = _reverse_cumsum(terms, axis)
        if np.isfinite(sums[along(axis, slice(1))]).all():  # an overflow would reach this entry
            return divide(sums, x)
    later = _linear_recurrence(_shifted(flipped(x, axis), axis), flipped(g, axis), axis)
    return _shifted(out, axis) * flipped(later, axis)


cumprod = _scan("cumprod", np.multiply, _cumprod_rule)


def _running_extreme_rule(g: Value, x: Value, out: Value, axis: int) -> Value:
    """Each result's gradient is split evenly among the elements so far that tie for the lead."""
    leads = (x == out) | isnan(x)
    positions = np.arange(x.shape[axis], dtype=np.int32 if x.size < 2**31 else np.intp)
    positions = lying_along(positions, axis, x.ndim)
    later, earlier = along(axis, slice(1, None)), along(axis, slice(-1))
    stays = out[later] == out[earlier]
    if isinstance(leads, np.ndarray) and not (leads[later] & stays).any():
        return add_along(g, cummax(leads * positions, axis=axis), axis=axis, size=x.shape[axis])
    widths = [(int(i == axis), int(i == axis)) for i in range(x.ndim)]
    stays = pad_with(stays | (isnan(out[later]) & ~leads[later]), widths)
    count = _linear_recurrence(stays[earlier], cast(leads, g.dtype), axis)
    shares = _linear_recurrence(flipped(stays[later], axis), flipped(g / count, axis), axis)
    return where(leads, flipped(shares, axis), 0)


cummax = _scan("cummax", np.maximum, _running_extreme_rule)
cummin = _scan("cummin", np.minimum, _running_extreme_rule)


def product_of_others(x: Value) -> Value:
    """For each element, the product of all the others along the last axis, with no division."""
    last = x.ndim - 1
    before = cumprod(_shifted(x, last), axis=last)
    return before * flipped(cumprod(_shifted(flipped(x, last), last), axis=last), last)


def _prod_rule(g: Value, x: Value, out: Value, axis: Axes) -> Value:
    if (terms := _divisible(g, out)) is not None:
        return divide(terms, x)
    kept = [i for i in range(x.ndim) if i not in axis]
    moved = x.transpose((*kept, *axis))
    rows = moved.reshape(*moved.shape[: len(kept)], math.prod(moved.shape[len(kept) :]))
    others = product_of_others(rows).reshape(moved.shape)
    return g * others.transpose(inverse_permutation((*kept, *axis)))


prod = Op(
    "prod",
    lambda x, axis, keepdims: np.multiply.reduce(x, axis, keepdims=keepdims),
    REDUCTION,
    [_prod_rule],
)
