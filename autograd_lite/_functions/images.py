"""Convolution and pooling in either layout. The primitives below are always channels-last."""

import math
import operator
from typing import Any, TypeAlias

import numpy as np

from autograd_lite._core import Value
from autograd_lite._core.dtypes import is_integer
from autograd_lite._functions.activations import as_floating
from autograd_lite._functions.layouts import chosen_layout
from autograd_lite._ops.convolution import Geometry, conv
from autograd_lite._ops.shapes import pad_with, transpose
from autograd_lite._ops.windows import Pair, Window, first_winner, max_pool, windows
from autograd_lite._tensor.context import scoped
from autograd_lite._tensor.precision import in_float32
from autograd_lite._tensor.tensor import Tensor, as_tensor, as_value
from autograd_lite.errors import ShapeError

IntOrPair: TypeAlias = int | tuple[int, int]
Padding: TypeAlias = tuple[Pair, Pair]
LAYOUT_HINTS = {  # what to suggest when the channels do not match in this layout
    "NHWC": 'For channels-first data pass layout="NCHW".',
    "NCHW": 'For channels-last data, layout="NHWC".',
}


def as_pair(name: str, value: Any, least: int) -> Pair:
    """An option for rows and columns, given once or for each."""
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2 or not all(hasattr(n, "__index__") and n >= least for n in pair):
        raise ValueError(f"{name} must be an integer of at least {least} or a pair, not {value!r}")
    return operator.index(pair[0]), operator.index(pair[1])


def check_layout(name: str, x: Tensor, layout: str) -> None:
    """Raise if `layout` is not that of the convolution which `x` came from."""
    if x._layout not in (None, layout):
        raise ShapeError(
            f"{name}: its input {x.shape} comes from a convolution with layout={x._layout!r}, "
            f"but it has layout={layout!r}. Pass the same layout to both."
        )


def channels_last(name: str, x: Tensor, layout: str) -> Tensor:
    """A batch of images in `layout`, as (batch, height, width, channels)."""
    check_layout(name, x, layout)
    if x.ndim != 4:
        raise ShapeError(
            f"{name}: expected 4 axes ({layout}), but the input has shape {x.shape}. "
            "Add a missing batch or channel axis with x[None] or x[..., None]."
        )
    return x if layout == "NHWC" else transpose(x, axes=(0, 2, 3, 1))


def in_layout(x: Tensor, layout: str, origin: str | None) -> Tensor:
    """Channels-last images in `layout`. `origin` is the layout that later layers must share."""
    x = x if layout == "NHWC" else transpose(x, axes=(0, 3, 1, 2))
    x._layout = origin
    return x


def _check_fit(name: str, x: Tensor, window: Window, padding: Padding, layout: str) -> None:
    size = tuple(n + sum(pad) for n, pad in zip(x.shape[1:3], padding, strict=True))
    if size[0] < window.span(0) or size[1] < window.span(1):
        raise ShapeError(
            f"{name}: a {window.span(0)}x{window.span(1)} window does not fit a "
            f"{size[0]}x{size[1]} image (read as {layout}, padding included). "
            "Add padding, use a smaller window, or check the layout."
        )


def _conv_padding(padding: Any, x: Tensor, window: Window) -> Padding:
    if padding == "same":  # the output is ceil(n / stride); an odd pixel goes at the end
        rows, columns = (
            max((-(-n // stride) - 1) * stride + window.span(axis) - n, 0)
            for axis, (n, stride) in enumerate(zip(x.shape[1:3], window.stride, strict=True))
        )
        return (rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2)
    rows, columns = (0, 0) if padding == "valid" else as_pair("conv2d: padding", padding, 0)
    return (rows, rows), (columns, columns)


@scoped
def conv2d(
    x: Any,
    w: Any,
    b: Any = None,
    stride: IntOrPair = 1,
    padding: IntOrPair | str = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
    layout: str | None = None,
) -> Tensor:
    """Slide filters over a batch of images (a cross-correlation, as in all of deep learning).

    Args:
        x: (m, nH, nW, nC_prev), or (m, nC_prev, nH, nW) with `layout="NCHW"`.
        w: (f, f, nC_prev / groups, nC), or (nC, nC_prev / groups, f, f) with `layout="NCHW"`.
        b: (nC,), or that with axes of size 1 around it, such as (1, 1, 1, nC).
        layout: By default the running module's or `nn.default_layout`'s, and otherwise "NHWC".
        padding: An integer, a (rows, columns) pair, "same" or "valid".

    >>> conv2d(np.ones((1, 6, 6, 3)), np.ones((3, 3, 3, 10)), stride=2).shape
    (1, 2, 2, 10)
    """
    layout = chosen_layout(layout)
    given, w = as_floating(x), as_value(w)
    x = channels_last("conv2d", given, layout)
    if w.ndim != 4 or 0 in w.shape:
        form = "(f, f, in, out)" if layout == "NHWC" else "(out, in, f, f)"
        raise ShapeError(f"conv2d: the filters have shape {w.shape}, but must be {form}.")
    filters = w if layout == "NHWC" else transpose(w, axes=(2, 3, 1, 0))
    height, width, depth, count = filters.shape
    if groups < 1 or count % groups:
        raise ShapeError(f"conv2d: groups={groups} must divide the number of filters, {count}.")
    if x.shape[3] != depth * groups:
        raise ShapeError(
            f"conv2d: input {given.shape} has {x.shape[3]} channels but the filters {w.shape} "
            f"expect {depth * groups}. {LAYOUT_HINTS[layout]}"
        )
    window = Window(
        (height, width),
        as_pair("conv2d: stride", stride, 1),
        as_pair("conv2d: dilation", dilation, 1),
    )
    geometry = Geometry(window, _conv_padding(padding, x, window), groups)
    _check_fit("conv2d", x, window, geometry.padding, layout)
    z = conv(x, filters, geometry=geometry)
    if b is not None:
        b = as_value(b)
        if b.size != count or b.ndim > 4 or count not in (b.shape or (1,)):
            raise ShapeError(f"conv2d: the bias has shape {b.shape}, but must be ({count},).")
        z = z + (b if b.shape[-1:] == (count,) else b.reshape(count))
    return in_layout(z, layout, layout)


def _pool_windows(
    name: str, x: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[Window, Padding]:
    window = Window(
        as_pair(f"{name}: kernel_size", size, 1),
        as_pair(f"{name}: stride", size if stride is None else stride, 1),
        as_pair(f"{name}: dilation", dilation, 1),
    )
    widths = []
    for axis, pad in enumerate(as_pair(f"{name}: padding", padding, 0)):
        if 2 * pad > window.size[axis]:
            raise ValueError(f"{name}: padding {pad} is more than half of the window, {size}")
        n, step = x.shape[1 + axis], window.stride[axis]
        slack = n + 2 * pad - window.span(axis)
        # With ceil_mode a last, partial window counts if it starts before the image ends.
        partial = ceil_mode and math.ceil(slack / step) * step < n + pad
        widths.append((pad, pad + (-slack % step if partial else 0)))
    return window, (widths[0], widths[1])


@scoped
def max_pool2d(
    x: Any,
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    layout: str | None = None,
    *,
    dilation: IntOrPair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest value in each window. Among ties, the first gets the whole gradient.

    With `return_indices`, also each maximum's position in its image, as row * width + column.

    >>> max_pool2d(np.arange(4.0).reshape(1, 2, 2, 1), 2).item()
    3.0
    """
    layout = chosen_layout(layout)
    given = as_tensor(x)
    x = channels_last("max_pool2d", given, layout)
    window, widths = _pool_windows(
        "max_pool2d", x, kernel_size, stride, padding, dilation, ceil_mode
    )
    _check_fit("max_pool2d", x, window, widths, layout)
    lowest = np.iinfo(x.dtype).min if is_integer(x) else -np.inf if x.dtype != bool else 0
    padded = pad_with(x, [(0, 0), *widths, (0, 0)], lowest)
    out = max_pool(padded, window=window)
    if not return_indices:
        return in_layout(out, layout, given._layout)
    rows, columns = (
        np.arange(out.shape[1 + axis])[:, None] * window.stride[axis] - widths[axis][0]
        for axis in (0, 1)
    )
    offsets = [
        i * window.dilation[0] * x.shape[2] + j * window.dilation[1] for i, j in window.taps()
    ]
    argmax = as_tensor(first_winner(padded.detach(), out.detach(), window)).astype(np.intp)
    indices = as_tensor(offsets)[argmax] + (rows[:, None] * x.shape[2] + columns)
    return in_layout(out, layout, given._layout), in_layout(indices, layout, given._layout)


def _window_sums(x: Value, window: Window, widths: Padding) -> Value:
    return windows(pad_with(x, [(0, 0), *widths, (0, 0)]), window=window).sum(axis=(2, 4))


@scoped
@in_float32()
def avg_pool2d(
    x: Any,
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    layout: str | None = None,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window.

    >>> avg_pool2d(np.arange(4.0).reshape(1, 2, 2, 1), 2).item()
    1.5
    """
    layout = chosen_layout(layout)
    given = as_floating(x)
    x = channels_last("avg_pool2d", given, layout)
    window, widths = _pool_windows("avg_pool2d", x, kernel_size, stride, padding, 1, ceil_mode)
    _check_fit("avg_pool2d", x, window, widths, layout)
    if divisor_override == 0:
        raise ValueError("avg_pool2d: divisor_override must not be 0")
    count: Value = divisor_override or math.prod(window.size)
    if divisor_override is None and (ceil_mode or not count_include_pad):
        (top, bottom), (left, right) = widths
        counted = np.ones((1, *x.shape[1:3], 1), x.dtype)
        counted = pad_with(counted, [(0, 0), (top, top), (left, left), (0, 0)], count_include_pad)
        count = _window_sums(counted, window, ((0, bottom - top), (0, right - left)))
    return in_layout(_window_sums(x, window, widths) / count, layout, given._layout)
