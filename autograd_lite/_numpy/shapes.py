"""Reshaping, transposing and joining."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autograd_lite._ops import shapes as ops
from autograd_lite._ops.op import Shape, Value
from autograd_lite._tensor.overrides import implements
from autograd_lite._tensor.tensor import as_value, wrap
from autograd_lite.errors import ShapeError, UnsupportedError


def as_shape(shape: Any) -> Shape:
    """An integer or a sequence of them, as a tuple."""
    return tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))


@implements(np.reshape)
def _reshape(a: Value, shape: Any, order: str = "C") -> Value:
    if order == "F":
        return ops.reshape(a.T, shape=as_shape(shape)[::-1]).T
    if order != "C":
        raise UnsupportedError(f'reshape: order={order!r} depends on memory. Use "C" or "F".')
    return ops.reshape(a, shape=as_shape(shape))


@implements(np.ravel)
def _ravel(a: Value, order: str = "C") -> Value:
    return _reshape(a, a.size, order)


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


@implements(np.matrix_transpose)
def _matrix_transpose(x: Value) -> Value:
    return _swapaxes(x, -1, -2)


@implements(np.broadcast_to)
def _broadcast_to(array: Value, shape: Any) -> Value:
    return ops.broadcast_to(array, shape=as_shape(shape))


@implements(np.concatenate)
def _concatenate(arrays: Sequence[Value], axis: int | None = 0) -> Value:
    parts = [as_value(part) for part in arrays]
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    return ops.concatenate(*parts, axis=normalize_axis_index(axis, parts[0].ndim, "concatenate"))


@implements(np.stack)
def _stack(arrays: Sequence[Value], axis: int = 0) -> Value:
    parts = [as_value(part) for part in arrays]
    shape = parts[0].shape
    for part in parts:
        if part.shape != shape:
            raise ShapeError(
                f"stack: shapes {shape} and {part.shape} differ. Use concatenate to join along an "
                "axis that exists."
            )
    axis = normalize_axis_index(axis, len(shape) + 1, "stack")
    shape = (*shape[:axis], 1, *shape[axis:])
    return ops.concatenate(*[ops.reshape(part, shape=shape) for part in parts], axis=axis)


@implements(np.zeros_like)
def _zeros_like(a: Value, dtype: Any = None) -> Value:
    zeros = np.zeros(a.shape, dtype or a.dtype)
    return a._trace.tensor(zeros) if a._trace.level < 0 else wrap(zeros)


implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
