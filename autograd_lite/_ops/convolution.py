"""Convolution and its two gradients: three views of one bilinear map, each the others' derivative.

Images are (batch, height, width, channels); filters are (height, width, inputs per group, outputs).
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._core import BILINEAR, Op, Shape, Value
from autograd_lite._core.dtypes import dtype_of
from autograd_lite._ops.batching import as_more_rows, fold, unfold
from autograd_lite._ops.shapes import pad_with
from autograd_lite._ops.windows import Pair, Window, overlap_add, windows


class Geometry(NamedTuple):
    """Where a convolution's windows lie. `padding` is ((top, bottom), (left, right))."""

    window: Window
    padding: tuple[Pair, Pair]
    groups: int

    def padded(self, size: Shape) -> Pair:
        """An image's (height, width) with the padding."""
        return size[0] + sum(self.padding[0]), size[1] + sum(self.padding[1])


def _infer_output(x: Value, w: Value, geometry: Geometry) -> tuple[Shape, np.dtype]:
    counts = geometry.window.counts(*geometry.padded(x.shape[1:3]))
    return (x.shape[0], *counts, w.shape[3]), dtype_of(x, w)


def _infer_input(z: Value, w: Value, geometry: Geometry, size: Pair) -> tuple[Shape, np.dtype]:
    return (z.shape[0], *size, w.shape[2] * geometry.groups), dtype_of(z, w)


def _infer_filter(x: Value, z: Value, geometry: Geometry) -> tuple[Shape, np.dtype]:
    return (*geometry.window.size, x.shape[3] // geometry.groups, z.shape[3]), dtype_of(x, z)


def _patches(x: np.ndarray, geometry: Geometry) -> np.ndarray:
    """One row per window: (groups, windows, window height * width * channels per group)."""
    view = windows(pad_with(x, [(0, 0), *geometry.padding, (0, 0)]), window=geometry.window)
    batch, rows, height, columns, width, channels = view.shape
    depth = channels // geometry.groups
    view = view.reshape(*view.shape[:5], geometry.groups, depth).transpose(5, 0, 1, 3, 2, 4, 6)
    return view.reshape(geometry.groups, batch * rows * columns, height * width * depth)


def _by_group(x: np.ndarray, groups: int) -> np.ndarray:
    """Filters or outputs as (groups, everything else, outputs per group)."""
    rows = x.shape[0] * x.shape[1] * x.shape[2]
    return x.reshape(rows, groups, x.shape[3] // groups).transpose(1, 0, 2)


def _conv(x: np.ndarray, w: np.ndarray, geometry: Geometry) -> np.ndarray:
    z = _patches(x, geometry) @ _by_group(w, geometry.groups)
    return z.transpose(1, 0, 2).reshape(_infer_output(x, w, geometry)[0])


def _conv_filter_grad(x: np.ndarray, z: np.ndarray, geometry: Geometry) -> np.ndarray:
    w = _patches(x, geometry).mT @ _by_group(z, geometry.groups)
    return w.transpose(1, 0, 2).reshape(_infer_filter(x, z, geometry)[0])


def _conv_input_grad(z: np.ndarray, w: np.ndarray, geometry: Geometry, size: Pair) -> np.ndarray:
    window, ((top, _), (left, _)), groups = geometry
    patches = _by_group(z, groups) @ _by_group(w, groups).mT
    spread = patches.reshape(groups, *z.shape[:3], *w.shape[:3]).transpose(1, 2, 4, 3, 5, 0, 6)
    spread = spread.reshape(*spread.shape[:5], groups * w.shape[2])
    padded = overlap_add(spread, window=window, size=geometry.padded(size))
    return padded[:, top : top + size[0], left : left + size[1]]


def _as_more_groups(op: Op, a: Value, b: Value, geometry: Geometry, **options: Any) -> Value:
    """Batch both operands: each example gets its own groups of channels."""
    count = a.shape[0]
    if not count:  # there cannot be zero groups
        assert op.infer is not None
        examples = [np.empty(x.shape[1:], x.dtype) for x in (a, b)]
        shape, dtype = op.infer(*examples, geometry, **options)
        return np.zeros((0, *shape), dtype)
    geometry = geometry._replace(groups=geometry.groups * count)
    out = op(fold(a, 3), fold(b, 3), geometry=geometry, **options)
    return unfold(out, 3, count, out.shape[3] // count)


def _as_more_images(op: Op, mapped: list[bool], images: Value, w: Value, **options: Any) -> Value:
    return None if mapped[1] else as_more_rows(op, images, w, **options)


def _bilinear(name: str, forward: Any, operands: str, infer: Any, *rules: Any) -> Op:
    op = Op(name, forward, BILINEAR, rules, operands=operands, infer=infer)
    op.batch = functools.partial(_as_more_groups, op)
    return op


conv = _bilinear(
    "conv2d",
    _conv,
    "x w",
    _infer_output,
    lambda g, w, geometry, x_shape: conv_input_grad(g, w, geometry=geometry, size=x_shape[1:3]),
    lambda g, x, geometry: conv_filter_grad(x, g, geometry=geometry),
)
conv_input_grad = _bilinear(
    "conv2d_input_grad",
    _conv_input_grad,
    "z w",
    _infer_input,
    lambda g, w, geometry: conv(g, w, geometry=geometry),
    lambda g, z, geometry: conv_filter_grad(g, z, geometry=geometry),
)
conv_filter_grad = _bilinear(
    "conv2d_filter_grad",
    _conv_filter_grad,
    "x z",
    _infer_filter,
    lambda g, z, geometry, x_shape: conv_input_grad(z, g, geometry=geometry, size=x_shape[1:3]),
    lambda g, x, geometry: conv(x, g, geometry=geometry),
)
conv.batch_shared = functools.partial(_as_more_images, conv)
conv_input_grad.batch_shared = functools.partial(_as_more_images, conv_input_grad)
