"""Sliding windows over (batch, height, width, channels) images, and max pooling on them."""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autograd_lite._core import LINEAR, Op, Shape, Value
from autograd_lite._ops.batching import as_more_rows
from autograd_lite._ops.elementwise import isnan, maximum, where
from autograd_lite._ops.indexing import Key

Pair = tuple[int, int]


class Window(NamedTuple):
    """The geometry of a sliding window. Each field is (rows, columns)."""

    size: Pair
    stride: Pair
    dilation: Pair

    def span(self, axis: int) -> int:
        """How many pixels one window reaches across."""
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def counts(self, height: int, width: int) -> Pair:
        """How many windows fit down and across."""
        return (
            (height - self.span(0)) // self.stride[0] + 1,
            (width - self.span(1)) // self.stride[1] + 1,
        )

    def taps(self) -> list[Pair]:
        """The positions within a window, in reading order."""
        return list(product(range(self.size[0]), range(self.size[1])))

    def tap_key(self, tap: Pair, counts: Pair) -> Key:
        """The slice of an image that holds position `tap` of every window."""
        return slice(None), *(
            slice(t * d, t * d + (n - 1) * s + 1, s)
            for t, d, n, s in zip(tap, self.dilation, counts, self.stride, strict=True)
        )


def _windows(x: np.ndarray, window: Window) -> np.ndarray:
    (rows, columns), (image, row, column, channel) = window.counts(*x.shape[1:3]), x.strides
    (height, width), (down, across), (row_gap, column_gap) = window
    return as_strided(
        x,
        (x.shape[0], rows, height, columns, width, x.shape[3]),
        (image, row * down, row * row_gap, column * across, column * column_gap, channel),
        writeable=False,
    )


# (batch, height, width, channels) to (batch, row, row in window, column, column in window,
# channels). In this order, windows that tile the image are a plain reshape of it.
windows = Op(
    "windows",
    _windows,
    LINEAR,
    [lambda g, window, x_shape: overlap_add(g, window=window, size=x_shape[1:3])],
    batch=lambda x, window: as_more_rows(windows, x, window=window),
    view=True,
)


def _infer_overlap_add(x: Value, window: Window, size: Pair) -> tuple[Shape, np.dtype]:
    return (x.shape[0], *size, x.shape[5]), x.dtype


def _overlap_add(x: np.ndarray, window: Window, size: Pair) -> np.ndarray:
    image = np.zeros(*_infer_overlap_add(x, window, size))
    for i, j in window.taps():
        image[window.tap_key((i, j), (x.shape[1], x.shape[3]))] += x[:, :, i, :, j]
    return image


overlap_add = Op(
    "overlap_add",
    _overlap_add,
    LINEAR,
    [lambda g, window: windows(g, window=window)],
    infer=_infer_overlap_add,
    batch=lambda x, window, size: as_more_rows(overlap_add, x, window=window, size=size),
)


def _taps(x: Value, window: Window) -> list[Value]:
    counts = window.counts(*x.shape[1:3])
    return [x[window.tap_key(tap, counts)] for tap in window.taps()]


def first_winner(x: Value, out: Value, window: Window) -> Value:
    """For each window of `x`, the position in reading order of its first maximum, `out`."""
    taps = _taps(x, window)
    number = np.promote_types(x.dtype, np.float32).type
    winner = np.full((1, 1, 1, 1), len(taps) - 1, number)
    for position in reversed(range(len(taps))):
        winner = where((taps[position] == out) | isnan(taps[position]), number(position), winner)
    return winner


def _max_pool(x: Value, window: Window) -> Value:
    out, *others = _taps(x, window)
    for tap in others:
        out = maximum(out, tap)
    return out


def _max_pool_rule(g: Value, x: Value, out: Value, window: Window) -> Value:
    winner = first_winner(x, out, window)[:, :, None, :, None]
    height, width = window.size
    positions = np.arange(height * width, dtype=winner.dtype).reshape(height, 1, width, 1)
    spread = where(winner == positions, g[:, :, None, :, None], 0)
    return overlap_add(spread, window=window, size=x.shape[1:3])


# Running `_max_pool` on tensors would split ties evenly, so the transforms must not expand it.
max_pool = Op(
    "max_pool2d",
    _max_pool,
    rules=[_max_pool_rule],
    batch=lambda x, window: as_more_rows(max_pool, x, window=window),
    composite=True,
)
