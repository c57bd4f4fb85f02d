"""Reading and writing parts of an array: by a constant slice, or by an integer operand.

`key` is a tuple of integers, slices and None, as in NumPy's basic indexing.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from autograd_lite._ops.elementwise import where
from autograd_lite._ops.op import LINEAR, Op, Shape, Value

Key: TypeAlias = tuple[Any, ...]


def along(axis: int, index: Any) -> Key:
    """The key that applies `index` to one axis."""
    return (slice(None),) * axis + (index,)


def _add_to_slice(g: np.ndarray, key: Key) -> Callable[[np.ndarray], None]:
    def add(total: np.ndarray) -> None:
        total[key] += g

    return add


slice_ = Op(
    "slice",
    lambda x, key: x[key],
    LINEAR,
    [lambda g, key, x_shape: unslice(g, key=key, shape=x_shape)],
    formula="{x}[{key}]",
    accumulate=_add_to_slice,
    view=True,
)


def _unslice(x: Value, key: Key, shape: Shape) -> np.ndarray:
    out = np.zeros(shape, x.dtype)
    out[key] = x
    return out


unslice = Op(
    "unslice",
    _unslice,
    LINEAR,
    [lambda g, key: slice_(g, key=key)],
    infer=lambda x, key, shape: (shape, x.dtype),
)


def _set_slice(x: np.ndarray, value: Value, key: Key) -> np.ndarray:
    out = np.array(x)
    out[key] = value
    return out


# `value` has the dtype of `x`, and a shape that broadcasts to that of x[key].
set_slice = Op(
    "set_slice",
    _set_slice,
    LINEAR,
    [
        lambda g, key: set_slice(g, np.zeros((), g.dtype), key=key),
        lambda g, key: slice_(g, key=key),
    ],
    operands="x value",
    infer=lambda x, value, key: (x.shape, x.dtype),
)


def _add_at(g: np.ndarray, index: np.ndarray, axis: int) -> Callable[[np.ndarray], None]:
    def add(total: np.ndarray) -> None:
        # ufunc.at is fast only on one flat axis, so spell out every element's position.
        size, inner = total.shape[axis], math.prod(total.shape[axis + 1 :])
        places = np.ravel(index).astype(np.intp)
        places = np.where(places < 0, places + size, places)
        if axis:
            places = np.arange(math.prod(total.shape[:axis]))[:, None] * size + places
        if inner != 1:
            places = places[..., None] * inner + np.arange(inner)
        np.add.at(total.reshape(-1), places.ravel(), np.ravel(g))

    return add


take = Op(
    "take",
    lambda x, index, axis: x.take(index, axis) if x.flags.c_contiguous else x[along(axis, index)],
    LINEAR,
    [lambda g, index, axis, x_shape: scatter_add(g, index, axis=axis, size=x_shape[axis]), None],
    operands="x index",
    infer=lambda x, index, axis: (x.shape[:axis] + index.shape + x.shape[axis + 1 :], x.dtype),
    accumulate=_add_at,
)


def _infer_scatter(x: Value, index: Value, axis: int, size: int) -> tuple[Shape, np.dtype]:
    return (*x.shape[:axis], size, *x.shape[axis + index.ndim :]), x.dtype


def _scatter_add(x: np.ndarray, index: np.ndarray, axis: int, size: int) -> np.ndarray:
    if index.size and not -size <= int(index.min()) <= int(index.max()) < size:
        raise IndexError(f"scatter_add: an index is out of bounds for an axis of size {size}")
    total = np.zeros(*_infer_scatter(x, index, axis, size))
    _add_at(x, index, axis)(total)
    return total


scatter_add = Op(
    "scatter_add",
    _scatter_add,
    LINEAR,
    [lambda g, index, axis: take(g, index, axis=axis), None],
    operands="x index",
    infer=_infer_scatter,
)


def _put_value_rule(g: Value, index: Value, axis: int) -> Value:
    """Where an index names a place twice, only the last write has any effect."""
    turns = np.arange(index.size).reshape(index.shape)
    last = take(put(np.zeros(g.shape[axis], turns.dtype), index, turns, axis=0), index, axis=0)
    kept = (last == turns).reshape(index.shape + (1,) * (g.ndim - axis - 1))
    return where(kept, take(g, index, axis=axis), 0)


# `value` has the dtype of `x`, and a shape that broadcasts to that of take(x, index, axis).
put = Op(
    "put",
    lambda x, index, value, axis: (
        _set_slice(x, value, along(axis, np.ascontiguousarray(index)))
        if np.ndim(index)
        else _set_slice(x, value, along(axis, index))
    ),
    LINEAR,
    [lambda g, index, axis: put(g, index, np.zeros((), g.dtype), axis=axis), None, _put_value_rule],
    operands="x index value",
    infer=lambda x, index, value, axis: (x.shape, x.dtype),
)
