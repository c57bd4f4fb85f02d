"""Loss functions. `reduction` is "mean", "sum" or "none". Targets never broadcast."""

from typing import Any, NamedTuple

import numpy as np

from autograd_lite._core import Op, Value
from autograd_lite._core.dtypes import is_float, is_inexact
from autograd_lite._functions.activations import as_floating, log_softmax
from autograd_lite._ops import layers
from autograd_lite._ops.elementwise import cast, log, require, where
from autograd_lite._ops.indexing import take
from autograd_lite._tensor.context import scoped
from autograd_lite._tensor.precision import in_float32
from autograd_lite._tensor.tensor import Tensor, as_value, is_tensor
from autograd_lite.errors import ShapeError
from autograd_lite.nn.functional.activations import logsigmoid
from autograd_lite.nn.functional.dense import broadcasts_to, checked_indices


def _reduced(losses: Tensor, reduction: str, count: Value = None) -> Tensor:
    if reduction == "mean":
        return losses.sum() / (losses.size if count is None else count)
    if reduction not in ("sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    return losses.sum() if reduction == "sum" else losses


def _like(x: Tensor, given: Any) -> Value:
    """Data for a loss. Labels and Python numbers take the prediction's dtype, not float64."""
    value = as_value(given)
    typed = hasattr(given, "dtype") and is_inexact(value)
    return value if typed else cast(value, x.dtype)


def _pair(name: str, input: Any, target: Any) -> tuple[Tensor, Value]:
    x = as_floating(input)
    y = _like(x, target)
    if x.shape != y.shape:
        raise ShapeError(
            f"{name}: the input has shape {x.shape} but the target has shape {y.shape}. They must "
            "be equal, since broadcasting would compare the wrong pairs. Reshape one of them."
        )
    return x, y


def _factor(name: str, x: Tensor, given: Any) -> Value:
    factor = _like(x, given)
    if not broadcasts_to(factor.shape, x.shape):
        raise ShapeError(f"{name} has shape {factor.shape}, which does not broadcast to {x.shape}.")
    return factor


class _NotProbability(NamedTuple):
    what: str
    fix: str

    def __call__(self, found: np.ndarray) -> Exception:
        return ValueError(
            f"{self.what} must lie between 0 and 1, but one is {found[0]}. {self.fix}"
        )


def _probabilities(x: Value, what: str, fix: str = "Use the labels 0 and 1.") -> Value:
    return require(x, (x >= 0) & (x <= 1), error=_NotProbability(what, fix))


def _classes_last(name: str, input: Any) -> Tensor:
    x = as_floating(input)
    if x.ndim == 0 or (x.ndim > 2 and x._layout == "NHWC"):
        raise ShapeError(
            f"{name}: the classes go on axis 1 of (batch, classes, ...), but the input is "
            f"{x.shape}. For channels-last scores, pass np.moveaxis(x, -1, 1)."
        )
    return x if x.ndim <= 2 else x.transpose(0, *range(2, x.ndim), 1)


def _class_weights(name: str, x: Tensor, weight: Any) -> Value:
    if weight is None:
        return None
    weights = cast(as_value(weight), x.dtype)
    if weights.shape != x.shape[-1:]:
        raise ShapeError(f"{name}: weight has shape {weights.shape}, but must be {x.shape[-1:]}.")
    return weights


def _labels(name: str, x: Tensor, target: Value, ignore_index: int) -> Value:
    """The checked labels, with -1 for those to ignore."""
    if target.shape != x.shape[:-1]:
        raise ShapeError(
            f"{name}: the input has {x.shape[-1]} classes (on axis 1) and needs labels of shape "
            f"{x.shape[:-1]}, but the target has shape {target.shape}. Reshape the labels; for "
            "(batch, time, classes) scores, pass x.reshape(-1, classes) and target.reshape(-1)."
        )
    return _checked_labels(target, name=name, classes=x.shape[-1], ignored=ignore_index)


def _check_labels(target: Value, name: str, classes: int, ignored: int) -> Value:
    labels = checked_indices(name, "label", target, classes, ignored)
    return where(labels == ignored, -1, labels).astype(np.int32)


_checked_labels = Op("labels", _check_labels, composite=True)


def _weighted(losses: Tensor, labels: Value, weights: Value) -> tuple[Tensor, Value]:
    """Each loss times its class's weight, and the sum of those weights."""
    if weights is None:
        return losses, cast(labels >= 0, losses.dtype).sum()
    each = where(labels >= 0, take(weights, labels, axis=0), 0)
    return losses * each, each.sum()


@scoped
@in_float32("target")
def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The negative log of the probability that softmax(input) gives to the target.

    Args:
        input: Logits, (classes,), (m, classes) or (m, classes, ...).
        target: Integer labels of that shape without the class axis, or probabilities of that shape.
        weight: (classes,). With labels, the mean is weighted by it.

    >>> cross_entropy([[1000.0, -1000.0]], [1])
    Tensor(2000.)
    """
    name = "cross_entropy"
    x, y = _classes_last(name, input), as_value(target)
    weights, classes = _class_weights(name, x, weight), x.shape[-1]
    smoothed = is_tensor(label_smoothing) or bool(label_smoothing != 0)
    if not is_tensor(label_smoothing) and not 0 <= label_smoothing <= 1:
        raise ValueError(f"{name}: label_smoothing must be in [0, 1], not {label_smoothing}")
    if y.shape == np.shape(input) and is_float(y):
        y = _like(x, target)
        y = y if y.ndim <= 2 else y.transpose(0, *range(2, y.ndim), 1)
        y = y * (1 - label_smoothing) + label_smoothing / classes if smoothed else y
        y = y if weights is None else y * weights
        return _reduced(-layers.weighted_log(y, log_softmax(x)).sum(axis=-1), reduction)
    labels = _labels(name, x, y, ignore_index)
    losses = layers.cross_entropy(x, labels)
    if weights is None and not smoothed and reduction == "mean":  # the usual case, in one node
        return layers.labelled_mean(losses, labels)
    losses, count = _weighted(losses, labels, weights)
    if smoothed:  # mix in the loss against a uniform target
        uniform = -log_softmax(x) if weights is None else log_softmax(x) * -weights
        uniform = where(labels >= 0, uniform.sum(axis=-1), 0)
        losses = losses * (1 - label_smoothing) + uniform * (label_smoothing / classes)
    return _reduced(losses, reduction, count)


@scoped
@in_float32()
def nll_loss(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """`cross_entropy` with integer labels, for an input that holds log-probabilities already.

    >>> nll_loss([[-0.5, -1.0]], [1])
    Tensor(1.)
    """
    x = _classes_last("nll_loss", input)
    labels = _labels("nll_loss", x, as_value(target), ignore_index)
    losses = where(layers.is_label(labels, x.shape[-1]), -x, 0).sum(axis=-1)
    losses, count = _weighted(losses, labels, _class_weights("nll_loss", x, weight))
    return _reduced(losses, reduction, count)


@scoped
@in_float32("target", "weight")
def binary_cross_entropy(
    input: Any, target: Any, weight: Any = None, *, reduction: str = "mean"
) -> Tensor:
    """-(y log p + (1 - y) log(1 - p)) for probabilities p. No logarithm goes below -100.

    >>> binary_cross_entropy([0.0, 1.0], [1, 1], reduction="sum")
    Tensor(100.)
    """
    name = "binary_cross_entropy"
    p, y = _pair(name, input, target)
    p = _probabilities(p, f"{name}: inputs", f"For logits, use {name}_with_logits.")
    y = _probabilities(y, f"{name}: targets")
    losses = layers.binary_cross_entropy(p, y)
    return _reduced(losses if weight is None else losses * _factor("weight", p, weight), reduction)


@scoped
@in_float32("target", "weight", "pos_weight")
def binary_cross_entropy_with_logits(
    input: Any, target: Any, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), exact at any logit.

    >>> binary_cross_entropy_with_logits([-1000.0, 1000.0], [1, 1], reduction="sum")
    Tensor(1000.)
    """
    name = "binary_cross_entropy_with_logits"
    z, y = _pair(name, input, target)
    y = _probabilities(y, f"{name}: targets")
    positive = y if pos_weight is None else y * _factor("pos_weight", z, pos_weight)
    losses = 0 - layers.weighted_log(positive, logsigmoid(z))  # 0 - x, unlike -x, is never -0.0
    losses = losses - layers.weighted_log(1 - y, logsigmoid(-z))
    return _reduced(losses if weight is None else losses * _factor("weight", z, weight), reduction)


@scoped
@in_float32("target")
def mse_loss(input: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """(input - target)².

    >>> mse_loss([1.0, 2.0], [1.0, 4.0])
    Tensor(2.)
    """
    x, y = _pair("mse_loss", input, target)
    return _reduced((x - y) ** 2, reduction)


@scoped
@in_float32("target")
def l1_loss(input: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """|input - target|.

    >>> l1_loss([1.0, 2.0], [1.0, 4.0])
    Tensor(1.)
    """
    x, y = _pair("l1_loss", input, target)
    return _reduced(abs(x - y), reduction)


def _huber(name: str, input: Any, target: Any, delta: Any) -> Tensor:
    if not is_tensor(delta) and not delta > 0:
        raise ValueError(f"{name}: the threshold must be positive, not {delta}")
    x, y = _pair(name, input, target)
    return layers.huber(x - y, delta)


@scoped
@in_float32("target")
def huber_loss(input: Any, target: Any, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared error up to `delta`, and a straight line beyond it.

    >>> huber_loss([0.5, 3.0], [0.0, 0.0], reduction="none")
    Tensor([0.125, 2.5  ])
    """
    return _reduced(_huber("huber_loss", input, target, delta), reduction)


@scoped
@in_float32("target")
def smooth_l1_loss(
    input: Any, target: Any, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """`huber_loss` divided by its threshold, `beta`.

    >>> smooth_l1_loss([3.0], [0.0], beta=2.0)
    Tensor(2.)
    """
    if not is_tensor(beta) and beta == 0:
        return l1_loss(input, target, reduction=reduction)
    return _reduced(_huber("smooth_l1_loss", input, target, beta) / beta, reduction)


@scoped
@in_float32("target")
def kl_div(input: Any, target: Any, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """target * (log(target) - input), for log-probabilities `input`.

    `reduction="batchmean"` gives the divergence per row; "mean" divides by all the elements.

    >>> kl_div([[-1.0, -np.inf]], [[1.0, 0.0]], reduction="batchmean")
    Tensor(1.)
    """
    x, y = _pair("kl_div", input, target)
    p, log_p = (np.exp(y), y) if log_target else (y, log(where(y == 0, 1, y)))
    losses = layers.weighted_log(p, log_p) - layers.weighted_log(p, x)
    if reduction == "batchmean":
        return _reduced(losses, "mean", len(x) if x.ndim else 1)
    return _reduced(losses, reduction)
