"""Softmax and its relatives, shifted by the maximum so that no exponential overflows."""

import numpy as np

from autograd_lite._core import REDUCTION, Axes, Op, Value, reduced_shape
from autograd_lite._ops.elementwise import exp, log, stop_gradient, where
from autograd_lite._ops.reductions import max_, sum_keepdims


def _shift(x: Value, axis: Axes) -> Value:
    """The largest element where that is finite. Any shift gives the same result."""
    if x.size == 0:
        return sum_keepdims(x, axis)
    shift = max_(stop_gradient(x), axis=axis, keepdims=True)
    return np.where(np.isfinite(shift), shift, 0)


def _softmax(x: Value, axis: Axes) -> Value:
    weights = exp(x - _shift(x, axis))
    return weights * (1 / sum_keepdims(weights, axis))


def _log_softmax(x: Value, axis: Axes) -> Value:
    shifted = x - _shift(x, axis)
    return shifted - log(sum_keepdims(exp(shifted), axis))


@np.errstate(divide="ignore", over="ignore")  # all -inf gives -inf, and one inf gives inf
def _logsumexp(x: Value, axis: Axes, keepdims: bool) -> Value:
    shift = _shift(x, axis)
    out = log(sum_keepdims(exp(x - shift), axis)) + shift
    return out.reshape(reduced_shape(x.shape, axis, keepdims))


softmax = Op(
    "softmax",
    _softmax,
    rules=[lambda g, out, axis: out * (g - sum_keepdims(g * out, axis))],
    composite=True,
)
log_softmax = Op(
    "log_softmax",
    _log_softmax,
    rules=[lambda g, out, axis: g - exp(out) * sum_keepdims(g, axis)],
    composite=True,
)
# exp(x - out) would lose digits where x is large; an element at -inf has no influence.
logsumexp = Op(
    "logsumexp",
    _logsumexp,
    REDUCTION,
    [lambda g, x, axis: where(x == -np.inf, 0, g * softmax(x, axis=axis))],
    composite=True,
)
