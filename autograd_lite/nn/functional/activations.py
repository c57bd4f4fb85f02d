"""Activation functions. Each keeps its input's shape.

>>> leaky_relu([-100.0, 2.0]), softplus([-1000.0, 1000.0])
(Tensor([-1.,  2.]), Tensor([   0., 1000.]))
"""

from typing import Any

from autograd_lite._functions import activations
from autograd_lite._functions.activations import as_floating
from autograd_lite._ops import elementwise, layers
from autograd_lite._tensor.context import scoped
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.errors import ShapeError
from autograd_lite.nn.functional.dense import maybe_inplace


def relu(input: Any, inplace: bool = False) -> Tensor:
    """max(x, 0)."""
    return maybe_inplace(input, activations.relu(input), inplace)


def sigmoid(input: Any) -> Tensor:
    """1 / (1 + exp(-x))."""
    return activations.sigmoid(input)


def tanh(input: Any) -> Tensor:
    """The hyperbolic tangent."""
    return elementwise.tanh(as_floating(input))


def gelu(input: Any, approximate: str = "none") -> Tensor:
    """x times the normal distribution function at x, or with "tanh" its approximation."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f'gelu: approximate must be "none" or "tanh", not {approximate!r}')
    return (layers.gelu if approximate == "none" else layers.gelu_tanh)(as_floating(input))


def leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x where it is positive, and negative_slope * x elsewhere."""
    return maybe_inplace(input, layers.leaky_relu(as_floating(input), negative_slope), inplace)


def hardtanh(
    input: Any, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """x clipped to a range, with gradient 0 at the range's ends."""
    return maybe_inplace(input, layers.hardtanh(as_floating(input), min_val, max_val), inplace)


@scoped
def relu6(input: Any, inplace: bool = False) -> Tensor:
    """x clipped to [0, 6]."""
    return hardtanh(input, 0.0, 6.0, inplace)


@scoped
def hardsigmoid(input: Any, inplace: bool = False) -> Tensor:
    """relu6(x + 3) / 6."""
    return maybe_inplace(input, relu6(as_floating(input) + 3) / 6, inplace)


@scoped
def hardswish(input: Any, inplace: bool = False) -> Tensor:
    """x * hardsigmoid(x)."""
    x = as_floating(input)
    return maybe_inplace(input, x * hardsigmoid(x), inplace)


def elu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    return maybe_inplace(input, layers.elu(as_floating(input), alpha), inplace)


@scoped
def selu(input: Any, inplace: bool = False) -> Tensor:
    """The scaled ELU that keeps mean 0 and variance 1."""
    return maybe_inplace(input, 1.0507009873554805 * elu(input, 1.6732632423543772), inplace)


@scoped
def silu(input: Any, inplace: bool = False) -> Tensor:
    """x * sigmoid(x)."""
    x = as_floating(input)
    return maybe_inplace(input, x * elementwise.sigmoid(x), inplace)


def logsigmoid(input: Any) -> Tensor:
    """log(sigmoid(x)), finite for every finite x."""
    return layers.logsigmoid(as_floating(input))


def softplus(input: Any, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * x)) / beta, or just x where beta * x exceeds `threshold`."""
    return layers.softplus(as_floating(input), beta, threshold)


@scoped
def mish(input: Any, inplace: bool = False) -> Tensor:
    """x * tanh(softplus(x))."""
    x = as_floating(input)
    return maybe_inplace(input, x * elementwise.tanh(softplus(x)), inplace)


def _axis(name: str, x: Tensor, dim: int | None) -> int:
    if dim is None and x.ndim > 2:
        raise ShapeError(f"{name}: say which axis of {x.shape} to normalise, as in dim=-1.")
    return -1 if dim is None else dim


def softmax(input: Any, dim: int | None = None, *, axis: int | None = None) -> Tensor:
    """exp(x) / sum(exp(x)) along `dim`, which may also be spelled `axis`."""
    x = as_floating(input)
    return activations.softmax(x, _axis("softmax", x, axis if dim is None else dim))


def log_softmax(input: Any, dim: int | None = None, *, axis: int | None = None) -> Tensor:
    """x - logsumexp(x) along `dim`, which may also be spelled `axis`."""
    x = as_floating(input)
    return activations.log_softmax(x, _axis("log_softmax", x, axis if dim is None else dim))
