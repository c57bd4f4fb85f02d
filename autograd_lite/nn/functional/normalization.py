"""Batch, layer, group and RMS normalisation."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lite._core import Shape, Value
from autograd_lite._functions.activations import as_floating
from autograd_lite._functions.images import LAYOUT_HINTS, check_layout
from autograd_lite._functions.layouts import chosen_layout
from autograd_lite._numpy.shapes import as_shape
from autograd_lite._ops.elementwise import sqrt
from autograd_lite._ops.layers import normalize
from autograd_lite._tensor.context import scoped
from autograd_lite._tensor.grad_mode import no_grad
from autograd_lite._tensor.precision import in_float32, widened
from autograd_lite._tensor.tensor import Tensor, as_setting, as_value
from autograd_lite.errors import ShapeError


def _to_channels_last(name: str, x: Tensor, layout: str) -> Tensor:
    check_layout(name, x, layout)
    if x.ndim < 2:
        raise ShapeError(f"{name}: the input {x.shape} needs a batch axis and a channel axis.")
    return x.transpose(0, *range(2, x.ndim), 1) if layout == "NCHW" and x.ndim > 2 else x


def _to_layout(layout: str, y: Tensor, given: Tensor) -> Tensor:
    if layout == "NCHW" and y.ndim > 2:
        y = y.transpose(0, y.ndim - 1, *range(1, y.ndim - 1))
    y._layout = given._layout
    return y


def check_channels(name: str, x: Tensor, channels: Shape, layout: str) -> None:
    """Raise unless `channels` is the shape of one value per channel of `x`."""
    check_layout(name, x, layout)
    found = x.shape[1:2] if layout == "NCHW" else x.shape[-1:]
    if channels != found:
        raise ShapeError(
            f"{name}: input {x.shape} has channels of shape {found}, but the layer's are "
            f"{channels}. {LAYOUT_HINTS[layout]}"
        )


def _per_channel(name: str, x: Tensor, layout: str, shape: Shape, *vectors: Any) -> list[Value]:
    """Checked vectors with one value per channel, in `shape`. Scalar defaults pass through."""
    values: list[Value] = [v if type(v) is float else as_value(v) for v in vectors]
    for value in values:
        if type(value) is not float:
            check_channels(name, x, value.shape, layout)
    return [v if type(v) is float else v.reshape(shape) for v in values]


def _affine(weight: Any, bias: Any) -> tuple[Any, Any]:
    return 1.0 if weight is None else weight, 0.0 if bias is None else bias


@scoped
@in_float32("weight", "bias")
def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
    layout: str | None = None,
) -> Tensor:
    """Normalise each channel of (m, ..., channels), then scale and shift it.

    Training uses the batch's statistics and moves the running ones (unless None) towards them.

    >>> batch_norm([[1.0], [3.0]], None, None, training=True, eps=0)
    Tensor([[-1.],
            [ 1.]])
    """
    layout = chosen_layout(layout)
    name, given, eps = "batch_norm", as_floating(input), as_setting(eps)
    x = _to_channels_last(name, given, layout)
    shape, count = (1,) * (x.ndim - 1) + x.shape[-1:], math.prod(x.shape[:-1])
    w, b = _per_channel(name, given, layout, shape, *_affine(weight, bias))
    tracked = running_mean is not None and running_var is not None
    if tracked:
        mean, variance = _per_channel(name, given, layout, x.shape[-1:], running_mean, running_var)
    if not training:
        if not tracked:
            raise ValueError(f"{name}: training=False needs running_mean and running_var")
        return _to_layout(layout, (x - mean) * (w / sqrt(widened(variance) + eps)) + b, given)
    if count == 1:
        raise ShapeError(
            f"{name}: training needs more than one value per channel, but the input is "
            f"{given.shape}. Call model.eval() to predict, or drop a last batch of one example."
        )
    y, batch_mean, batch_variance = normalize(x, w, b, eps, axis=tuple(range(x.ndim - 1)))
    if tracked and count:
        with no_grad():
            momentum = as_setting(momentum)
            unbiased = batch_variance.ravel() * (count / (count - 1))
            running_mean[...] = (1 - momentum) * widened(mean) + momentum * batch_mean.ravel()
            running_var[...] = (1 - momentum) * widened(variance) + momentum * unbiased
    return _to_layout(layout, y, given)


@scoped
@in_float32("weight", "bias")
def group_norm(
    input: Any,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    layout: str | None = None,
) -> Tensor:
    """Normalise each group of channels within each example of (m, ..., channels).

    >>> group_norm([[1.0, 3.0, 0.0, 8.0]], 2, eps=0)
    Tensor([[-1.,  1., -1.,  1.]])
    """
    layout = chosen_layout(layout)
    name, given = "group_norm", as_floating(input)
    x = _to_channels_last(name, given, layout)
    channels = x.shape[-1]
    if num_groups < 1 or channels % num_groups:
        raise ShapeError(
            f"{name}: {num_groups} groups do not divide the {channels} channels of {given.shape} "
            f"(read as {layout})."
        )
    split = (num_groups, channels // num_groups)
    w, b = _per_channel(name, given, layout, split, *_affine(weight, bias))
    grouped = x.reshape(len(x), math.prod(x.shape[1:-1]), *split)
    y = normalize(grouped, w, b, as_setting(eps), axis=(1, 3))[0]
    return _to_layout(layout, y.reshape(x.shape), given)


def _last_axes(name: str, x: Tensor, normalized_shape: Any, *factors: Any) -> tuple[int, ...]:
    shape = as_shape(normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(f"{name}: the input {x.shape} must end in normalized_shape, {shape}.")
    for factor in factors:
        if factor is not None and np.shape(factor) != shape:
            raise ShapeError(f"{name}: a weight or bias has shape {np.shape(factor)}, not {shape}.")
    return tuple(range(x.ndim - len(shape), x.ndim))


@scoped
@in_float32("weight", "bias")
def layer_norm(
    input: Any,
    normalized_shape: int | Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise over the last axes, whose shape is `normalized_shape`, then scale and shift.

    >>> layer_norm([1.0, 3.0], 2, eps=0)
    Tensor([-1.,  1.])
    """
    x = as_floating(input)
    axis = _last_axes("layer_norm", x, normalized_shape, weight, bias)
    y = normalize(x, *_affine(weight, bias), as_setting(eps), axis=axis)[0]
    y._layout = x._layout
    return y


@scoped
def rms_norm(
    input: Any, normalized_shape: int | Sequence[int], weight: Any = None, eps: float | None = None
) -> Tensor:
    """Divide by the root mean square over the last axes. `eps` defaults to the dtype's own.

    >>> rms_norm([3.0, -3.0], 2)
    Tensor([ 1., -1.])
    """
    x = as_floating(input)
    axis = _last_axes("rms_norm", x, normalized_shape, weight)
    y = _rms_normalize(x, axis, as_setting(np.finfo(x.dtype).eps if eps is None else eps))
    return y if weight is None else y * weight


@in_float32()
def _rms_normalize(x: Tensor, axis: tuple[int, ...], eps: Value) -> Tensor:
    return x * (1 / sqrt((x * x).mean(axis, keepdims=True) + eps))
