"""The layers in which training spends its time, each as one operation with a short rule."""

import math
from typing import Any

import numpy as np

from autograd_lite._core import BILINEAR, ELEMENTWISE, LINEAR, Axes, Op, Shape, Value, shape_of
from autograd_lite._ops.elementwise import exp, log, log1p, maximum, sigmoid, sqrt, tanh, where
from autograd_lite._ops.mathematics import expm1
from autograd_lite._ops.products import as_rows, matmul, times_matrix
from autograd_lite._ops.reductions import sum_, sum_keepdims
from autograd_lite._ops.softmax import log_softmax, softmax
from autograd_lite._ops.special import erf

# The weight is (out, in), and so is g.T @ x: the optimizer reads both in the same order.
_LINEAR_RULES = [lambda g, w: times_matrix(g, w), lambda g, x: matmul(as_rows(g).T, as_rows(x))]

linear = Op(
    "linear",
    lambda x, w: times_matrix(x, w.T),
    BILINEAR,
    _LINEAR_RULES,
    operands="x w",
    formula="{x} @ {w}.T",
    composite=True,
)
affine = Op(
    "affine",
    lambda x, w, b: times_matrix(x, w.T) + b,
    rules=[*_LINEAR_RULES, lambda g: g],
    operands="x w b",
    label="linear",
    formula="{x} @ {w}.T + {b}",
    composite=True,
)


def _elementwise(name: str, forward: Any, *rules: Any, operands: str = "x") -> Op:
    return Op(name, forward, ELEMENTWISE, rules, operands=operands, composite=True)


def _normal_cdf(x: Value) -> Value:
    return 0.5 + 0.5 * erf(x * math.sqrt(0.5))


gelu = _elementwise(
    "gelu",
    lambda x: x * _normal_cdf(x),
    lambda g, x: g * (_normal_cdf(x) + x * exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))),
)

_LINEAR_TERM = math.sqrt(2 / math.pi)
_CUBIC_TERM = 0.044715 * _LINEAR_TERM


@np.errstate(over="ignore")  # tanh(inf) is the right answer
def _gelu_gate(x: Value) -> Value:
    return 0.5 + 0.5 * tanh(x * (_LINEAR_TERM + _CUBIC_TERM * x * x))


def _gelu_tanh_rule(g: Value, x: Value) -> Value:
    gate = _gelu_gate(x)
    slope = gate * (1 - gate) * x  # exactly 0 long before x * x overflows
    return g * (gate + 2 * _LINEAR_TERM * slope + 6 * _CUBIC_TERM * slope * x * x)


gelu_tanh = _elementwise("gelu_tanh", lambda x: x * _gelu_gate(x), _gelu_tanh_rule)

# A piecewise layer is one operation, so that its test stays in the graph. Written with `where`, the
# graph would hold only the mask that the test gave.
leaky_relu = _elementwise(
    "leaky_relu",
    lambda x, slope: where(x > 0, x, x * slope),
    lambda g, x, slope: where(x > 0, g, g * slope),
    lambda g, x: where(x > 0, 0, g * x),
    operands="x slope",
)
hardtanh = _elementwise(
    "hardtanh",
    lambda x, low, high: where(x <= low, low, where(x >= high, high, x)),
    lambda g, x, low, high: where((x <= low) | (x >= high), 0, g),
    lambda g, x, low: where(x <= low, g, 0),
    lambda g, x, low, high: where((x > low) & (x >= high), g, 0),
    operands="x low high",
)
elu = _elementwise(
    "elu",
    lambda x, alpha: where(x > 0, x, alpha * expm1(where(x > 0, 0, x))),
    lambda g, x, alpha: where(x > 0, g, g * alpha * exp(where(x > 0, 0, x))),
    lambda g, x: g * expm1(where(x > 0, 0, x)),
    operands="x alpha",
)
logsigmoid = _elementwise(
    "logsigmoid", lambda x: where(x < 0, x, 0) - log1p(exp(-abs(x))), lambda g, x: g * sigmoid(-x)
)
softplus = _elementwise(
    "softplus",
    lambda x, beta, limit: where(x * beta > limit, x, (0 - logsigmoid(x * -beta)) / beta),
    lambda g, x, beta, limit: where(x * beta > limit, g, g * sigmoid(x * beta)),
    lambda g, x, beta, limit, out: where(
        x * beta > limit, 0, g * (x * sigmoid(x * beta) - out) / beta
    ),
    None,
    operands="x beta limit",
)


def _mean_weight(shape: Shape, axis: Axes) -> float:
    """The weight of one element in a mean over `axis`."""
    return 1 / max(math.prod(shape[i] for i in axis), 1)


def _normalize(x: Value, w: Value, b: Value, eps: Value, axis: Axes) -> tuple[Value, Value, Value]:
    weight = _mean_weight(x.shape, axis)
    mean = sum_keepdims(x, axis) * weight
    centred = x - mean
    variance = sum_keepdims(centred * centred, axis) * weight
    return centred * (1 / sqrt(variance + eps)) * w + b, mean, variance


def _normalize_rule(g: Value, x: Value, w: Value, eps: Value, out: Value, axis: Axes) -> Value:
    """dx = (u - mean(u) - unit * mean(u * unit)) / std, where u = g * w."""
    (g, g_mean, g_variance), (_, mean, variance) = g, out
    std = sqrt(variance + eps)
    scale = 1 / std
    unit = (x - mean) * scale
    u, dw, db = g * w, g * unit, g
    if shape_of(w) == mean.shape:  # as in batch norm: the sums for dw and db serve dx too
        dw, db = sum_keepdims(dw, axis), sum_keepdims(db, axis)
        sum_u_unit, sum_u = dw * w, db * w
    else:
        sum_u_unit, sum_u = sum_keepdims(u * unit, axis), sum_keepdims(u, axis)
    weight = _mean_weight(x.shape, axis)
    slope = (2 * g_variance * std - sum_u_unit * scale) * weight
    offset = (g_mean - sum_u * scale) * weight
    return u * scale + unit * slope + offset, dw, db, None


# Gives (x - mean) / sqrt(variance + eps) * w + b, and the mean and variance over `axis` with that
# axis kept. `w` and `b` have one shape, which broadcasts to that of `x`, or are scalars.
normalize = Op(
    "normalize",
    _normalize,
    backward=_normalize_rule,
    operands="x w b eps",
    composite=True,
    multiple=True,
)


def is_label(labels: Value, classes: int) -> Value:
    """One-hot rows. Comparing fuses with the arithmetic around it, which gathering does not."""
    return labels[..., None] == np.arange(classes, dtype=labels.dtype)


def _cross_entropy(logits: Value, labels: Value) -> Value:
    last = (logits.ndim - 1,)
    picked = where(is_label(labels, logits.shape[-1]), log_softmax(logits, axis=last), 0)
    return 0 - sum_(picked, axis=last, keepdims=False)


def _cross_entropy_rule(g: Value, logits: Value, labels: Value) -> Value:
    error = softmax(logits, axis=(logits.ndim - 1,)) - is_label(labels, logits.shape[-1])
    return where(labels[..., None] < 0, 0, g[..., None] * error)


# The loss of each row of logits, with classes on the last axis; 0 where the label is negative.
cross_entropy = Op(
    "cross_entropy",
    _cross_entropy,
    rules=[_cross_entropy_rule, None],
    operands="logits labels",
    composite=True,
)


def _label_count(labels: Value, dtype: np.dtype) -> Value:
    if type(labels) is np.ndarray:
        return dtype.type(np.count_nonzero(labels >= 0))
    return sum_((labels >= 0).astype(dtype), axis=tuple(range(labels.ndim)), keepdims=False)


# The mean of those losses over the rows whose label is not negative.
labelled_mean = Op(
    "labelled_mean",
    lambda x, labels: x.sum() / _label_count(labels, x.dtype),
    LINEAR,
    [lambda g, labels: g / _label_count(labels, g.dtype), None],
    operands="x labels",
    label="mean",
    composite=True,
)


@np.errstate(divide="ignore")
def _clamped_logs(p: Value) -> tuple[Value, Value]:
    return maximum(log(p), -100), maximum(log1p(-p), -100)


def _binary_cross_entropy(p: Value, y: Value) -> Value:
    log_yes, log_no = _clamped_logs(p)
    return (y - 1) * log_no - y * log_yes


# PyTorch's lower bounds keep the loss and its gradient finite at p = 0 and p = 1.
binary_cross_entropy = _elementwise(
    "binary_cross_entropy",
    _binary_cross_entropy,
    lambda g, p, y: g * ((p - y) / maximum(p * (1 - p), 1e-12)),
    lambda g, p: g * (_clamped_logs(p)[1] - _clamped_logs(p)[0]),
    operands="p y",
)


def _huber(error: Value, delta: Value) -> Value:
    clipped = hardtanh(error, -delta, delta)
    return clipped * (error - 0.5 * clipped)


huber = _elementwise(
    "huber",
    _huber,
    lambda g, error, delta: g * where(abs(error) > delta, np.sign(error) * delta, error),
    lambda g, error, delta: g * maximum(abs(error) - delta, 0),
    operands="error delta",
)


def _masked_log(mass: Value, logarithm: Value) -> Value:
    return where((mass == 0) & (logarithm == -np.inf), 0, logarithm)


# mass * logarithm, with 0 * log(0) = 0.
weighted_log = _elementwise(
    "weighted_log",
    lambda mass, logarithm: mass * _masked_log(mass, logarithm),
    lambda g, mass, logarithm: g * _masked_log(mass, logarithm),
    lambda g, mass: g * mass,
    operands="mass logarithm",
)
