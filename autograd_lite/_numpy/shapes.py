"""Reshaping, transposing and repeating. Where NumPy returns a view, so do these."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from autograd_lite._core import Shape, Value
from autograd_lite._core.dtypes import is_integer
from autograd_lite._numpy.reductions import Axis, as_axes, with_axis
from autograd_lite._numpy.registry import composes, refuse_option, values_of
from autograd_lite._ops import shapes as ops
from autograd_lite._ops.indexing import slice_, take
from autograd_lite._ops.windows import Window, windows
from autograd_lite._tensor.overrides import implements
from autograd_lite._tensor.tensor import as_value, duplicate
from autograd_lite.errors import ShapeError, UnsupportedError


def as_shape(shape: Any) -> Shape:
    """An integer or a sequence of them, as a tuple."""
    if type(shape) is int:
        return (shape,)
    several = isinstance(shape, tuple | list | range) or np.ndim(shape) > 0
    return tuple(map(operator.index, shape if several else (shape,)))


def reshaped(a: Value, shape: Sequence[int]) -> Value:
    """`a` in a shape with no -1 in it. This records nothing if that is its shape already."""
    return a if a.shape == (shape := tuple(shape)) else ops.reshape(a, shape=shape)


def flattened(a: Value) -> Value:
    """`a` as a vector. This records nothing if it is one already."""
    return a if a.ndim == 1 else ops.reshape(a, shape=(a.size,))


def transposed(a: Value, axes: Sequence[int]) -> Value:
    """`a` with its axes in this order. This records nothing if they are already."""
    return a if (axes := tuple(axes)) == tuple(range(a.ndim)) else ops.transpose(a, axes=axes)


def with_ndim(a: Value, ndim: int) -> Value:
    """`a` with axes of size 1 in front, if it has fewer than `ndim`."""
    return a if a.ndim >= ndim else ops.reshape(a, shape=(1,) * (ndim - a.ndim) + a.shape)


@implements(np.reshape)
def _reshape(a: Value, shape: Any, order: str = "C", *, copy: bool | None = None) -> Value:
    if order == "F":
        out = ops.reshape(a.T, shape=as_shape(shape)[::-1]).T
    elif order in ("C", None):
        out = ops.reshape(a, shape=as_shape(shape))
    else:
        raise UnsupportedError(f'reshape: order={order!r} depends on memory. Use "C" or "F".')
    if copy is False and out._view and out._view.is_copy():
        raise ValueError(f"reshape: copy=False, but turning {a.shape} into {shape} needs a copy.")
    return duplicate(out) if copy else out


@implements(np.ravel)
def _ravel(a: Value, order: str = "C") -> Value:
    out = _reshape(a, a.size, order)
    if out._view and not out._view.is_contiguous():  # unlike reshape, ravel then copies
        out._view = None
    return out


@implements(np.transpose)
def _transpose(a: Value, axes: Sequence[int] | None = None) -> Value:
    if axes is None:
        return ops.transpose(a, axes=tuple(range(a.ndim - 1, -1, -1)))
    if len(as_shape(axes)) != a.ndim:
        raise ShapeError(
            f"transpose: axes {axes} must list all {a.ndim} axes of shape {a.shape}, as in NumPy. "
            "To exchange two of them, as PyTorch's transpose does, use x.swapaxes(i, j)."
        )
    return ops.transpose(a, axes=normalize_axis_tuple(axes, a.ndim))


@implements(np.swapaxes)
def _swapaxes(a: Value, axis1: int, axis2: int) -> Value:
    axes = list(range(a.ndim))
    i, j = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    axes[i], axes[j] = j, i
    return ops.transpose(a, axes=tuple(axes))


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Value) -> Value:
    if x.ndim < 2:
        raise ShapeError(f"matrix_transpose: shape {x.shape} has fewer than two axes.")
    return _swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Value, source: Any, destination: Any) -> Value:
    if type(source) is int and type(destination) is int:  # the usual case, and much quicker
        axes = list(range(a.ndim))
        moving = axes.pop(normalize_axis_index(source, a.ndim, "source"))
        axes.insert(normalize_axis_index(destination, a.ndim, "destination"), moving)
        return transposed(a, axes)
    sources = normalize_axis_tuple(source, a.ndim, "source")
    destinations = normalize_axis_tuple(destination, a.ndim, "destination")
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis: {source} and {destination} must name equally many axes.")
    moved = dict(zip(destinations, sources, strict=True))
    others = (i for i in range(a.ndim) if i not in sources)
    return transposed(a, [moved[i] if i in moved else next(others) for i in range(a.ndim)])


@implements(np.rollaxis)
def _rollaxis(a: Value, axis: int, start: int = 0) -> Value:
    axis = normalize_axis_index(axis, a.ndim)
    start = start if start == a.ndim else normalize_axis_index(start, a.ndim, "start")
    return moveaxis(a, axis, start - (axis < start))


@implements(np.expand_dims)
def _expand_dims(a: Value, axis: Any) -> Value:
    shape = list(a.shape)
    for i in as_axes(axis, a.ndim + len(as_shape(axis))):
        shape.insert(i, 1)
    return ops.reshape(a, shape=tuple(shape))


@implements(np.squeeze)
def _squeeze(a: Value, axis: Axis = None) -> Value:
    axes = [i for i, n in enumerate(a.shape) if n == 1] if axis is None else as_axes(axis, a.ndim)
    if any(a.shape[i] != 1 for i in axes):
        raise ShapeError(f"squeeze: axis {axis} of shape {a.shape} does not have size 1.")
    return ops.reshape(a, shape=tuple([n for i, n in enumerate(a.shape) if i not in axes]))


def _one_or_all(results: list[Value]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.atleast_1d)
def _atleast_1d(*arys: Any) -> Any:
    return _one_or_all([with_ndim(as_value(a), 1) for a in arys])


@implements(np.atleast_2d)
def _atleast_2d(*arys: Any) -> Any:
    return _one_or_all([with_ndim(as_value(a), 2) for a in arys])


@implements(np.atleast_3d)
def _atleast_3d(*arys: Any) -> Any:
    parts = [with_ndim(as_value(a), 2) for a in arys]
    return _one_or_all([a if a.ndim > 2 else reshaped(a, (*a.shape, 1)) for a in parts])


def broadcasted(a: Value, shape: Shape) -> Value:
    """`a` broadcast to `shape`. This records nothing if that is its shape already."""
    return a if a.shape == shape else ops.broadcast_to(a, shape=shape)


@implements(np.broadcast_to)
def _broadcast_to(array: Value, shape: Any, subok: bool = False) -> Value:
    return ops.broadcast_to(array, shape=as_shape(shape))


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Value, ...]:
    parts = [as_value(a) for a in args]
    shape = np.broadcast_shapes(*[a.shape for a in parts])
    return tuple(broadcasted(a, shape) for a in parts)


@implements(np.flip)
def _flip(m: Value, axis: Axis = None) -> Value:
    axes = as_axes(axis, m.ndim)
    return slice_(m, key=tuple([slice(None, None, -1 if i in axes else 1) for i in range(m.ndim)]))


implements(np.fliplr)(lambda m: _flip(m, 1))
implements(np.flipud)(lambda m: _flip(m, 0))


@implements(np.rot90)
def _rot90(m: Value, k: int = 1, axes: Sequence[int] = (0, 1)) -> Value:
    if len(axes) != 2:
        raise ValueError(f"rot90: axes={axes} must name two axes.")
    i, j = normalize_axis_tuple(axes, m.ndim)
    flipped = _flip(m, [(), (j,), (i, j), (i,)][k % 4])
    return _swapaxes(flipped, i, j) if k % 2 else flipped


@composes(np.roll)
def _roll(a: Value, shift: Any, axis: Any = None) -> Value:
    if axis is None:
        return reshaped(_roll(flattened(a), shift, 0), a.shape)
    totals = [0] * a.ndim
    for steps, i in np.broadcast(values_of(shift), axis):
        totals[normalize_axis_index(i, a.ndim)] += int(steps)
    axes = tuple([i for i, size in enumerate(a.shape) if size and totals[i] % size])
    return ops.roll(a, shift=tuple([totals[i] for i in axes]), axis=axes) if axes else a


@composes(np.tile)
def _tile(A: Value, reps: Any) -> Value:
    reps = as_shape(reps)
    a = with_ndim(as_value(A), len(reps))
    pairs = list(zip((1,) * (a.ndim - len(reps)) + reps, a.shape, strict=True))
    spaced = reshaped(a, [n for _, size in pairs for n in (1, size)])
    tiled = broadcasted(spaced, tuple(n for pair in pairs for n in pair))
    return reshaped(tiled, [count * size for count, size in pairs])


@composes(np.repeat)
def _repeat(a: Value, repeats: Any, axis: int | None = None) -> Value:
    (a, axis), counts = with_axis(a, axis), values_of(repeats)
    if counts.size != 1 or not is_integer(counts) or counts.item() < 0:
        return take(a, np.repeat(np.arange(a.shape[axis]), counts), axis=axis)
    before, size, after, count = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :], counts.item()
    spread = broadcasted(reshaped(a, (*before, size, 1, *after)), (*before, size, count, *after))
    return reshaped(spread, (*before, size * count, *after))


@composes(np.resize)
def _resize(a: Value, new_shape: Any) -> Value:
    shape = as_shape(new_shape)
    if a.size == 0 or min(shape, default=0) < 0:
        return np.zeros_like(a, shape=shape)
    size = math.prod(shape)
    return reshaped(_tile(flattened(a), -(-size // a.size))[:size], shape)


@implements(sliding_window_view)
def _sliding_window_view(
    x: Value, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Value:
    refuse_option("sliding_window_view", "writeable", writeable, False)
    sizes = as_shape(window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    if len(sizes) != len(axes):
        raise ShapeError(f"sliding_window_view: window {sizes} does not match axes {tuple(axes)}.")
    for size, i in zip(sizes, axes, strict=True):
        before, length, after = x.shape[:i], x.shape[i], x.shape[i + 1 :]
        if not 0 <= size <= length:
            raise ShapeError(f"sliding_window_view: no window of {size} fits in {length} elements.")
        # Positions and offsets are interchangeable, and the gradient loops over the offsets.
        short, long = sorted([size, length - size + 1])
        image = reshaped(x, (math.prod(before), length, 1, math.prod(after)))
        x = windows(image, window=Window((short, 1), (1, 1), (1, 1)))
        x = moveaxis(reshaped(x, (*before, long, short, *after)), i + (size == short), -1)
    return x
