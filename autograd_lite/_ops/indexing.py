"""Reading and writing parts of an array: by a constant slice, or by an integer operand.

`key` is a tuple of integers, slices and None, as in NumPy's basic indexing.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from autograd_lite._core import LINEAR, Op, Shape, Value
from autograd_lite._ops.batching import align, fold, move_axis, unfold
from autograd_lite._ops.elementwise import cast, require, where

Key: TypeAlias = tuple[Any, ...]


def along(axis: int, index: Any) -> Key:
    """The key that applies `index` to one axis."""
    return (slice(None),) * axis + (index,)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    """`shape` with another size on one axis."""
    return (*shape[:axis], size, *shape[axis + 1 :])


def lying_along(vector: Value, axis: int, ndim: int) -> Value:
    """A vector in the shape that broadcasts along `axis` of an array with `ndim` axes."""
    return vector if axis == ndim - 1 else vector.reshape(vector.size, *[1] * (ndim - axis - 1))


class _OutOfBounds(NamedTuple):
    size: int

    def __call__(self, indices: np.ndarray) -> IndexError:
        return IndexError(f"index {indices[0]} is out of bounds for an axis of size {self.size}")


def checked_index(index: Value, size: int) -> Value:
    """`index` counted from the start of an axis of `size`. It raises if that is out of bounds."""
    index = cast(index, np.dtype(np.intp))
    if type(index) is np.ndarray and index.size and index.min() >= 0 and index.max() < size:
        return index
    index = require(index, (index >= -size) & (index < size), error=_OutOfBounds(size))
    return where(index < 0, index + size, index)


def _folded_index(index: Value, size: int) -> Value:
    """Each example's index into an axis of `size`, once the batch is folded into that axis."""
    starts = np.arange(index.shape[0]) * size
    return checked_index(index, size) + align(starts, index.ndim - 1)


def _sliced_ndim(ndim: int, key: Key) -> int:
    return ndim + sum((entry is None) - isinstance(entry, int | np.integer) for entry in key)


def _add_to_slice(g: np.ndarray, key: Key) -> Callable[[np.ndarray], None]:
    def add(total: np.ndarray) -> None:
        total[key] += g

    return add


def _slice_rule(g: Value, key: Key, x_shape: Shape) -> Value:
    if g.shape == x_shape and all(type(entry) is slice for entry in key):  # at most a flip
        return slice_(g, key=key)
    return unslice(g, key=key, shape=x_shape)


slice_ = Op(
    "slice",
    lambda x, key: x[key],
    LINEAR,
    [_slice_rule],
    formula="{x}[{key}]",
    batch=lambda x, key: slice_(x, key=(slice(None), *key)),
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
    batch=lambda x, key, shape: unslice(
        align(x, _sliced_ndim(len(shape), key)), key=(slice(None), *key), shape=(len(x), *shape)
    ),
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
    batch=lambda x, value, key: set_slice(
        x, align(value, _sliced_ndim(x.ndim - 1, key)), key=(slice(None), *key)
    ),
)


def _add_at(g: np.ndarray, index: np.ndarray, axis: int) -> Callable[[np.ndarray], None]:
    def add(total: np.ndarray) -> None:
        if g.size < 256:
            return np.add.at(total, along(axis, index), g)
        # ufunc.at is fast only on one flat axis, so spell out every element's position.
        size, inner = total.shape[axis], math.prod(total.shape[axis + 1 :])
        positions = np.ravel(index).astype(np.intp)
        positions = np.where(positions < 0, positions + size, positions)
        if axis:
            positions = np.arange(math.prod(total.shape[:axis]))[:, None] * size + positions
        if inner != 1:
            positions = positions[..., None] * inner + np.arange(inner)
        _add_flat(total, positions, g)

    return add


def _add_flat(total: np.ndarray, positions: np.ndarray, values: np.ndarray) -> None:
    """Add to the C-ordered `total` at positions in its flattened form."""
    # In float16, 2048 + 1 is 2048.
    wide = total.astype(np.float32) if total.dtype == np.float16 else total
    np.add.at(wide.reshape(-1), positions.ravel(), np.ravel(values))
    if wide is not total:
        total[...] = wide


def _batch_take(mapped: list[bool], x: Value, index: Value, axis: int) -> Value:
    if not mapped[1]:
        return take(x, index, axis=axis + 1)
    if mapped[0]:
        x, index = fold(x, axis), _folded_index(index, x.shape[axis + 1])
    return move_axis(take(x, index, axis=axis), axis, 0)


take = Op(
    "take",
    lambda x, index, axis: (
        x.take(index, axis) if x.flags.c_contiguous and x.size else x[along(axis, index)]
    ),
    LINEAR,
    [lambda g, index, axis, x_shape: scatter_add(g, index, axis=axis, size=x_shape[axis]), None],
    operands="x index",
    infer=lambda x, index, axis: (x.shape[:axis] + index.shape + x.shape[axis + 1 :], x.dtype),
    batch_shared=_batch_take,
    accumulate=_add_at,
    may_raise=True,
)


def _infer_scatter(x: Value, index: Value, axis: int, size: int) -> tuple[Shape, np.dtype]:
    return (*x.shape[:axis], size, *x.shape[axis + index.ndim :]), x.dtype


def _scatter_add(x: np.ndarray, index: np.ndarray, axis: int, size: int) -> np.ndarray:
    if index.size and not -size <= int(index.min()) <= int(index.max()) < size:
        raise IndexError(f"scatter_add: an index is out of bounds for an axis of size {size}")
    total = np.zeros(*_infer_scatter(x, index, axis, size))
    _add_at(x, index, axis)(total)
    return total


def _batch_scatter(x: Value, index: Value, axis: int, size: int) -> Value:
    count, index = x.shape[0], _folded_index(index, size)
    total = scatter_add(move_axis(x, 0, axis), index, axis=axis, size=count * size)
    return unfold(total, axis, count, size)


scatter_add = Op(
    "scatter_add",
    _scatter_add,
    LINEAR,
    [lambda g, index, axis: take(g, index, axis=axis), None],
    operands="x index",
    infer=_infer_scatter,
    batch=_batch_scatter,
    batch_shared=lambda mapped, x, index, axis, size: (
        None if mapped[1] else scatter_add(x, index, axis=axis + 1, size=size)
    ),
    may_raise=True,
)


def _flat_positions(shape: Shape, index: np.ndarray, axis: int) -> np.ndarray:
    """For an index along one axis, the positions in the flattened array."""
    size, inner = shape[axis], math.prod(shape[axis + 1 :])
    index = index.astype(np.intp, copy=False)
    if index.size and index.view(np.uintp).max() >= size:  # some are negative, or too large
        if (outside := (index < -size) | (index >= size)).any():
            raise IndexError(
                f"index {index[outside][0]} is out of bounds for an axis of size {size}"
            )
        index = np.where(index < 0, index + size, index)
    starts = np.arange(math.prod(shape[:axis])) * (size * inner)
    if inner != 1:
        starts, index = starts[:, None] + np.arange(inner), index * inner
    return index + starts.reshape((*shape[:axis], 1, *shape[axis + 1 :]))


def _add_along(x: np.ndarray, index: np.ndarray, axis: int, size: int) -> np.ndarray:
    total = np.zeros((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype)
    _add_flat(total, _flat_positions(total.shape, index, axis), x)
    return total


# `np.take_along_axis` and its transpose. `index` has the shape of `x` on every other axis.
take_along = Op(
    "take_along",
    lambda x, index, axis: x.take(_flat_positions(x.shape, index, axis)),
    LINEAR,
    [lambda g, index, axis, x_shape: add_along(g, index, axis=axis, size=x_shape[axis]), None],
    operands="x index",
    infer=lambda x, index, axis: (index.shape, x.dtype),
    may_raise=True,
)
add_along = Op(
    "add_along",
    _add_along,
    LINEAR,
    [lambda g, index, axis: take_along(g, index, axis=axis), None],
    operands="x index",
    infer=lambda x, index, axis, size: (resized(x.shape, axis, size), x.dtype),
    may_raise=True,
)


def _put_value_rule(g: Value, index: Value, axis: int) -> Value:
    """Where an index repeats a position, only the last write has any effect."""
    writes = np.arange(index.size).reshape(index.shape)
    last = take(put(np.zeros(g.shape[axis], writes.dtype), index, writes, axis=0), index, axis=0)
    kept = (last == writes).reshape(index.shape + (1,) * (g.ndim - axis - 1))
    return where(kept, take(g, index, axis=axis), 0)


def _batch_put(x: Value, index: Value, value: Value, axis: int) -> Value:
    value = move_axis(align(value, x.ndim + index.ndim - 3), 0, axis)
    count, size = x.shape[0], x.shape[axis + 1]
    out = put(fold(x, axis), _folded_index(index, size), value, axis=axis)
    return unfold(out, axis, count, size)


# `value` has the dtype of `x`, and a shape that broadcasts to that of take(x, index, axis).
put = Op(
    "put",
    lambda x, index, value, axis: _set_slice(
        x, value, along(axis, np.ascontiguousarray(index) if np.ndim(index) else index)
    ),
    LINEAR,
    [lambda g, index, axis: put(g, index, np.zeros((), g.dtype), axis=axis), None, _put_value_rule],
    operands="x index value",
    infer=lambda x, index, value, axis: (x.shape, x.dtype),
    batch=_batch_put,
    may_raise=True,
)
