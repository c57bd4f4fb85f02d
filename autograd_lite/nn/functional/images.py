"""Convolution and pooling with PyTorch's arguments, and a `layout`.

With "NHWC", data is (m, *size, channels) and filters are PyTorch's with the window first and the
two channel axes exchanged. With "NCHW", both are as in PyTorch.
"""

from typing import Any

import numpy as np

from autograd_lite._core import Value
from autograd_lite._functions import images
from autograd_lite._functions.activations import as_floating
from autograd_lite._functions.images import (
    IntOrPair,
    as_pair,
    channels_last,
    check_layout,
    in_layout,
)
from autograd_lite._functions.layouts import chosen_layout
from autograd_lite._ops.convolution import Geometry, conv_input_grad
from autograd_lite._ops.windows import Window
from autograd_lite._tensor.context import scoped
from autograd_lite._tensor.precision import in_float32
from autograd_lite._tensor.tensor import Tensor, as_tensor, as_value
from autograd_lite.errors import ShapeError
from autograd_lite.nn.functional.dense import drop


def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: IntOrPair = 1,
    padding: IntOrPair | str = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
    layout: str | None = None,
) -> Tensor:
    """`ag.conv2d`, with PyTorch's names for the arguments.

    >>> conv2d(np.ones((1, 6, 6, 3)), np.ones((3, 3, 3, 10))).shape
    (1, 4, 4, 10)
    """
    return images.conv2d(input, weight, bias, stride, padding, dilation, groups, layout)


def _as_row(name: str, input: Any, layout: str) -> Tensor:
    """A batch of sequences, as images that are one pixel high."""
    x = as_tensor(input)
    check_layout(name, x, layout)
    if x.ndim != 3:
        form = "(batch, length, channels)" if layout == "NHWC" else "(batch, channels, length)"
        raise ShapeError(f"{name}: expected {form}, but the input has shape {x.shape}.")
    row = x[:, None] if layout == "NHWC" else x[:, :, None]
    row._layout = x._layout
    return row


def _from_row(row: Tensor, layout: str) -> Tensor:
    x = row[:, 0] if layout == "NHWC" else row[:, :, 0]
    x._layout = row._layout
    return x


def as_single(value: Any) -> Any:
    """An option of a 1-D layer, which PyTorch also takes as a tuple of one."""
    return value[0] if isinstance(value, tuple | list) and len(value) == 1 else value


def _along_row(value: Any, vertical: int) -> Any:
    """A 1-D option as the (vertical, horizontal) pair for `_as_row`'s images."""
    return value if isinstance(value, str | None) else (vertical, as_single(value))


@scoped
def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: int = 1,
    padding: int | str = 0,
    dilation: int = 1,
    groups: int = 1,
    layout: str | None = None,
) -> Tensor:
    """Convolve (m, length, in) with filters (f, in / groups, out).

    >>> conv1d(np.ones((1, 6, 3)), np.ones((3, 3, 10))).shape
    (1, 4, 10)
    """
    layout = chosen_layout(layout)
    row, w = _as_row("conv1d", input, layout), as_value(weight)
    if w.ndim != 3:
        raise ShapeError(f"conv1d: the filters have shape {w.shape}, but must have 3 axes.")
    w = w[None] if layout == "NHWC" else w[:, :, None]
    geometry = _along_row(stride, 1), _along_row(padding, 0), _along_row(dilation, 1)
    return _from_row(images.conv2d(row, w, bias, *geometry, groups, layout), layout)


@scoped
def conv_transpose2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    output_padding: IntOrPair = 0,
    groups: int = 1,
    dilation: IntOrPair = 1,
    layout: str | None = None,
) -> Tensor:
    """The gradient of `conv2d` with respect to its input. Filters are (f, f, out / groups, in).

    >>> conv_transpose2d(np.ones((1, 4, 4, 3)), np.ones((2, 2, 10, 3)), stride=2).shape
    (1, 8, 8, 10)
    """
    layout = chosen_layout(layout)
    name, given, w = "conv_transpose2d", as_floating(input), as_value(weight)
    x = channels_last(name, given, layout)
    filters = w.transpose(2, 3, 1, 0) if layout == "NCHW" and w.ndim == 4 else w
    if w.ndim != 4 or 0 in w.shape or filters.shape[3] != x.shape[3]:
        form = "(f, f, out, in)" if layout == "NHWC" else "(in, out, f, f)"
        raise ShapeError(
            f"{name}: input {given.shape} has {x.shape[3]} channels (read as {layout}), which must "
            f"be the `in` of the {form} filters {w.shape}. Check the layout."
        )
    if groups < 1 or x.shape[3] % groups:
        raise ShapeError(f"{name}: groups={groups} must divide the {x.shape[3]} input channels.")
    steps = as_pair(f"{name}: stride", stride, 1), as_pair(f"{name}: dilation", dilation, 1)
    window = Window(filters.shape[:2], *steps)
    pad = as_pair(f"{name}: padding", padding, 0)
    extra = as_pair(f"{name}: output_padding", output_padding, 0)
    if any(extra[i] >= window.stride[i] for i in (0, 1)):
        raise ValueError(f"{name}: output_padding {extra} must be less than the stride {stride}")
    size = tuple(
        (x.shape[1 + i] - 1) * window.stride[i] + window.span(i) - 2 * pad[i] + extra[i]
        for i in (0, 1)
    )
    if min(size) < 1:
        raise ShapeError(f"{name}: padding {pad} leaves nothing of the output for {given.shape}.")
    geometry = Geometry(window, ((pad[0], pad[0]), (pad[1], pad[1])), groups)
    z = conv_input_grad(x, filters, geometry=geometry, size=size)
    if bias is not None:
        if np.shape(bias) != z.shape[3:]:
            raise ShapeError(f"{name}: the bias has shape {np.shape(bias)}, not {z.shape[3:]}.")
        z = z + bias
    return in_layout(z, layout, layout)


def max_pool2d(
    input: Any,
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    layout: str | None = None,
) -> Any:
    """`ag.max_pool2d`, with the arguments in PyTorch's order.

    >>> max_pool2d(np.ones((1, 4, 4, 3)), 2).shape
    (1, 2, 2, 3)
    """
    options: Any = {"dilation": dilation, "ceil_mode": ceil_mode, "return_indices": return_indices}
    return images.max_pool2d(input, kernel_size, stride, padding, layout, **options)


def avg_pool2d(
    input: Any,
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    layout: str | None = None,
) -> Tensor:
    """`ag.avg_pool2d`, with the arguments in PyTorch's order.

    >>> avg_pool2d(np.ones((1, 4, 4, 3)), 2).shape
    (1, 2, 2, 3)
    """
    options: Any = {"count_include_pad": count_include_pad, "divisor_override": divisor_override}
    return images.avg_pool2d(
        input, kernel_size, stride, padding, layout, ceil_mode=ceil_mode, **options
    )


@scoped
def max_pool1d(
    input: Any,
    kernel_size: int,
    stride: int | None = None,
    padding: int = 0,
    dilation: int = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    layout: str | None = None,
) -> Any:
    """The largest value in each window of (m, length, channels).

    >>> max_pool1d(np.ones((1, 4, 3)), 2).shape
    (1, 2, 3)
    """
    layout = chosen_layout(layout)
    window = _along_row(kernel_size, 1), _along_row(stride, 1), _along_row(padding, 0)
    row = _as_row("max_pool1d", input, layout)
    out = max_pool2d(row, *window, _along_row(dilation, 1), ceil_mode, return_indices, layout)
    return tuple(_from_row(x, layout) for x in out) if return_indices else _from_row(out, layout)


@scoped
def avg_pool1d(
    input: Any,
    kernel_size: int,
    stride: int | None = None,
    padding: int = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str | None = None,
) -> Tensor:
    """The mean of each window of (m, length, channels).

    >>> avg_pool1d(np.ones((1, 4, 3)), 2).shape
    (1, 2, 3)
    """
    layout = chosen_layout(layout)
    window = _along_row(kernel_size, 1), _along_row(stride, 1), _along_row(padding, 0)
    row = _as_row("avg_pool1d", input, layout)
    return _from_row(avg_pool2d(row, *window, ceil_mode, count_include_pad, None, layout), layout)


def _bin_means(x: Value, axis: int, bins: int) -> Value:
    """Means over `bins` evenly spaced ranges of an axis, which overlap if they do not divide it."""
    n = x.shape[axis]
    if n % bins == 0:
        return x.reshape(*x.shape[:axis], bins, n // bins, *x.shape[axis + 1 :]).mean(axis + 1)
    ranges = [slice(i * n // bins, -(-(i + 1) * n // bins)) for i in range(bins)]
    return np.stack([x[(slice(None),) * axis + (part,)].mean(axis) for part in ranges], axis)


@scoped
@in_float32()
def adaptive_avg_pool2d(input: Any, output_size: Any, layout: str | None = None) -> Tensor:
    """Average an image of any size down to `output_size`. None keeps an axis as it is.

    >>> adaptive_avg_pool2d(np.ones((1, 7, 5, 3)), 1).shape
    (1, 1, 1, 3)
    """
    layout = chosen_layout(layout)
    name, given = "adaptive_avg_pool2d", as_floating(input)
    x = channels_last(name, given, layout)
    sizes = list(output_size) if isinstance(output_size, tuple | list) else [output_size] * 2
    sizes[:2] = [n if size is None else size for n, size in zip(x.shape[1:3], sizes, strict=False)]
    rows, columns = as_pair(f"{name}: output_size", sizes, 1)
    return in_layout(_bin_means(_bin_means(x, 1, rows), 2, columns), layout, given._layout)


@scoped
def adaptive_avg_pool1d(input: Any, output_size: int, layout: str | None = None) -> Tensor:
    """Average (m, length, channels) down to the length `output_size`.

    >>> adaptive_avg_pool1d(np.ones((1, 7, 3)), 2).shape
    (1, 2, 3)
    """
    layout = chosen_layout(layout)
    row = _as_row("adaptive_avg_pool1d", input, layout)
    return _from_row(adaptive_avg_pool2d(row, (1, as_single(output_size)), layout), layout)


@scoped
def dropout2d(
    input: Any,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    layout: str | None = None,
) -> Tensor:
    """`dropout` of whole channels.

    >>> dropout2d(np.ones((1, 2, 2, 3))).shape
    (1, 2, 2, 3)
    """
    layout = chosen_layout(layout)
    batch, _, _, channels = channels_last("dropout2d", as_floating(input), layout).shape
    shape = (batch, 1, 1, channels) if layout == "NHWC" else (batch, channels, 1, 1)
    return drop(input, p, training, inplace, shape)
