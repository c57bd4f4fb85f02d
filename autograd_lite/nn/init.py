"""Ways to fill a tensor with starting values. Each writes in place and returns the tensor.

>>> from autograd_lite import nn
>>> bool(abs(xavier_uniform_(nn.Linear(3, 3).weight)).max() <= 1)
True
"""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from autograd_lite._functions.randomness import generator
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.errors import ShapeError
from autograd_lite.nn.module import Parameter

_GAINS = {
    **dict.fromkeys(["linear", "conv1d", "conv2d", "conv_transpose2d", "sigmoid"], 1.0),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


class Filters(Parameter):
    """Channels-last filters, (*window, in, out). The type tells the functions here their fans."""

    __slots__ = ()


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance steady through an activation."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"unknown nonlinearity {nonlinearity!r}. Use leaky_relu or {list(_GAINS)}")
    return _GAINS[nonlinearity]


def _is_filters(tensor: Tensor) -> bool:
    """Whether `tensor` is a `Filters` parameter, or the `.data` of one."""
    view = tensor._view
    return isinstance(view.root if view is not None and view.path is None else tensor, Filters)


def _fans(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ShapeError(f"a tensor of shape {tensor.shape} has no fan-in: it needs two axes.")
    shape = tensor.shape[::-1] if _is_filters(tensor) else tensor.shape
    outputs, inputs, *window = shape
    return max(inputs * math.prod(window), 1), max(outputs * math.prod(window), 1)


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Every element is `val`."""
    return tensor.assign(np.full(tensor.shape, val, tensor.dtype))


def zeros_(tensor: Tensor) -> Tensor:
    """Every element is 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Every element is 1."""
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix."""
    if tensor.ndim != 2:
        raise ShapeError(f"eye_: expected a matrix, not shape {tensor.shape}.")
    return tensor.assign(np.eye(tensor.shape[0], tensor.shape[1]))


def _precision(tensor: Tensor) -> Any:
    return np.float32 if tensor.dtype == np.float32 else np.float64


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Uniform between `a` and `b`."""
    return tensor.assign(a + (b - a) * generator().random(tensor.shape, _precision(tensor)))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Normal."""
    return tensor.assign(mean + std * generator().standard_normal(tensor.shape, _precision(tensor)))


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    """Normal, restricted to values between `a` and `b`."""
    normal, random = NormalDist(mean, std), generator()
    low, high = normal.cdf(a), normal.cdf(b)
    if not low < high:
        raise ValueError(f"trunc_normal_: N({mean}, {std}) has no mass between {a} and {b}")
    values = random.normal(mean, std, tensor.shape)
    outside = (values < a) | (values > b)
    redrawn = random.uniform(max(low, 1e-300), min(high, 1 - 1e-16), np.count_nonzero(outside))
    values[outside] = np.clip([normal.inv_cdf(p) for p in redrawn], a, b)
    return tensor.assign(values)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Uniform with variance gain² · 2 / (fan_in + fan_out)."""
    bound = gain * math.sqrt(6 / sum(_fans(tensor)))
    return uniform_(tensor, -bound, bound)


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Normal with variance gain² · 2 / (fan_in + fan_out)."""
    return normal_(tensor, 0.0, gain * math.sqrt(2 / sum(_fans(tensor))))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f'mode must be "fan_in" or "fan_out", not {mode!r}')
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(tensor)[mode == "fan_out"])


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Uniform with variance gain² / fan."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Normal with variance gain² / fan."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity))


def orthogonal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """A random matrix, one row per output, whose rows or columns are orthonormal."""
    columns = _fans(tensor)[0]
    draw = generator().standard_normal((tensor.size // columns, columns))
    wide = len(draw) < columns
    q, r = np.linalg.qr(draw.T if wide else draw)
    q *= gain * np.sign(np.diagonal(r))  # without the signs the distribution is not uniform
    flip = wide != _is_filters(tensor)
    return tensor.assign((q.T if flip else q).reshape(tensor.shape))


def default_(weight: Tensor, bias: Tensor | None) -> None:
    """How linear and convolutional layers start: uniform within 1 / sqrt(fan_in)."""
    bound = 1 / math.sqrt(_fans(weight)[0])
    for tensor in (weight, bias):
        if tensor is not None:
            uniform_(tensor, -bound, bound)
