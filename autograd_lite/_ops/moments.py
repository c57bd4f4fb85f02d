"""Means, norms and variances: sums with a little arithmetic, each as one operation."""

import math

from autograd_lite._core import REDUCTION, Axes, Op, Shape, Value
from autograd_lite._ops.elementwise import sqrt
from autograd_lite._ops.mathematics import nonzero_or_inf
from autograd_lite._ops.reductions import sum_
from autograd_lite._ops.shapes import broadcast_to


def count_of(shape: Shape, axis: Axes) -> int:
    """How many elements go into each result of a reduction."""
    return math.prod([shape[i] for i in axis])


# `x` is of a floating type.
mean = Op(
    "mean",
    lambda x, axis, keepdims: sum_(x, axis=axis, keepdims=keepdims) / count_of(x.shape, axis),
    REDUCTION,
    [lambda g, x_shape, axis: broadcast_to(g / count_of(x_shape, axis), shape=x_shape)],
    composite=True,
)


def _sum_of_squares(x: Value, axis: Axes, keepdims: bool) -> Value:
    return sum_(x * x, axis=axis, keepdims=keepdims)


# Both take real floats.
sum_of_squares = Op(
    "sum_of_squares", _sum_of_squares, REDUCTION, [lambda g, x: (2 * g) * x], composite=True
)
norm = Op(
    "norm",
    lambda x, axis, keepdims: sqrt(_sum_of_squares(x, axis, keepdims)),
    REDUCTION,
    [lambda g, x, out: (g / nonzero_or_inf(out)) * x],
    composite=True,
)


def _deviation(x: Value, axis: Axes) -> Value:
    return x - mean(x, axis=axis, keepdims=True)


def _variance(x: Value, axis: Axes, keepdims: bool, ddof: float) -> Value:
    return _sum_of_squares(_deviation(x, axis), axis, keepdims) / (count_of(x.shape, axis) - ddof)


def _variance_rule(g: Value, x: Value, axis: Axes, ddof: float) -> Value:
    return g * (2 / (count_of(x.shape, axis) - ddof)) * _deviation(x, axis)


def _std_rule(g: Value, x: Value, out: Value, axis: Axes, ddof: float) -> Value:
    # Centred twice: for equal values the mean's rounding error is all of `out`.
    return _variance_rule(g / nonzero_or_inf(2 * out), _deviation(x, axis), axis, ddof)


# Both take real floats, and more of them than `ddof`.
var = Op("var", _variance, REDUCTION, [_variance_rule], composite=True)
std = Op(
    "std",
    lambda x, axis, keepdims, ddof: sqrt(_variance(x, axis, keepdims, ddof)),
    REDUCTION,
    [_std_rule],
    composite=True,
)
