"""Joining, splitting, inserting and deleting."""

import functools
import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autograd_lite._core import Value
from autograd_lite._numpy.reductions import as_dtype, with_axis
from autograd_lite._numpy.registry import check_cast, composes, values_of
from autograd_lite._numpy.shapes import broadcasted, flattened, moveaxis, reshaped, with_ndim
from autograd_lite._ops import shapes as ops
from autograd_lite._ops.elementwise import cast
from autograd_lite._ops.indexing import along, resized, slice_, take
from autograd_lite._tensor.overrides import implements
from autograd_lite._tensor.tensor import as_value
from autograd_lite.errors import ShapeError


@composes(np.concatenate)
def concatenate(
    arrays: Sequence[Value], axis: int | None = 0, out: Any = None, *, dtype: Any = None,
    casting: str = "same_kind",
) -> Value:  # fmt: skip
    parts = [as_value(part) for part in arrays]
    if axis is None:
        parts, axis = [flattened(part) for part in parts], 0
    if dtype is not None or casting != "same_kind":
        dtype = np.result_type(*[part.dtype for part in parts] if dtype is None else [dtype])
        for part in parts:
            check_cast("concatenate", part.dtype, dtype, casting)
        parts = [cast(part, dtype) for part in parts]
    if not parts or 0 in [part.ndim for part in parts]:
        raise ShapeError("concatenate needs parts that have an axis. Use np.stack for scalars.")
    return ops.concatenate(*parts, axis=normalize_axis_index(axis, parts[0].ndim, "concatenate"))


@composes(np.stack)
def stack(
    arrays: Sequence[Value], axis: int = 0, out: Any = None, *, dtype: Any = None,
    casting: str = "same_kind",
) -> Value:  # fmt: skip
    parts = [as_value(part) for part in arrays]
    shape = parts[0].shape
    for part in parts:
        if part.shape != shape:
            raise ShapeError(
                f"stack: shapes {shape} and {part.shape} differ. Use concatenate to join along an "
                "axis that exists."
            )
    axis = normalize_axis_index(axis, len(shape) + 1, "stack")
    if dtype is None and casting == "same_kind":
        return ops.stack(*parts, axis=axis)
    parts = [np.expand_dims(part, axis) for part in parts]
    return concatenate(parts, axis, dtype=dtype, casting=casting)


@composes(np.vstack)
def _vstack(tup: Sequence[Value], *, dtype: Any = None, casting: str = "same_kind") -> Value:
    parts = [with_ndim(as_value(part), 2) for part in tup]
    return concatenate(parts, dtype=dtype, casting=casting)


@composes(np.hstack)
def _hstack(tup: Sequence[Value], *, dtype: Any = None, casting: str = "same_kind") -> Value:
    parts = [with_ndim(as_value(part), 1) for part in tup]
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype, casting=casting)


@composes(np.dstack)
def _dstack(tup: Sequence[Value]) -> Value:
    return concatenate([np.atleast_3d(part) for part in tup], 2)


@composes(np.column_stack)
def _column_stack(tup: Sequence[Value]) -> Value:
    parts = [as_value(part) for part in tup]
    return concatenate([a if a.ndim > 1 else reshaped(a, (a.size, 1)) for a in parts], 1)


def _extent(blocks: Any) -> tuple[int, int]:
    """How deep the lists are nested, and the most axes that any block has."""
    if isinstance(blocks, tuple):
        raise TypeError("block: arrange the blocks in lists, not tuples.")
    if not isinstance(blocks, list):
        return 0, np.ndim(blocks)
    extents = [_extent(inner) for inner in blocks]
    if len({depth for depth, _ in extents}) != 1:
        raise ValueError("block: the lists must not be empty, and must be nested equally deep.")
    return extents[0][0] + 1, max(ndim for _, ndim in extents)


@composes(np.block)
def _block(arrays: Any) -> Value:
    depth, ndim = _extent(arrays)

    def join(blocks: Any, axis: int) -> Value:
        if axis == 0:
            return with_ndim(as_value(blocks), max(depth, ndim))
        return concatenate([join(inner, axis + 1) for inner in blocks], axis)

    return join(arrays, -depth)


@composes(np.append)
def _append(arr: Value, values: Value, axis: int | None = None) -> Value:
    return concatenate([arr, values], axis)


@composes(np.insert)
def _insert(arr: Value, obj: Any, values: Any, axis: int | None = None) -> Value:
    arr, axis = with_axis(arr, axis)
    size, values = arr.shape[axis], with_ndim(as_dtype(values, arr.dtype), arr.ndim)
    places = np.arange(size)[obj] if isinstance(obj, slice) else values_of(obj)
    places = np.flatnonzero(places) if places.dtype == bool else places
    if places.ndim == 0:
        values = moveaxis(values, 0, axis)
    count = values.shape[axis] if places.size == 1 else places.size
    values = broadcasted(values, resized(arr.shape, axis, count))
    fresh = np.arange(size, size + count)
    order = np.insert(np.arange(size), places if places.size else [], fresh)
    return take(ops.concatenate(arr, values, axis=axis), order, axis=axis)


@composes(np.delete)
def _delete(arr: Value, obj: Any, axis: int | None = None) -> Value:
    arr, axis = with_axis(arr, axis)
    places = obj if isinstance(obj, slice | list) else values_of(obj)
    return take(arr, np.delete(np.arange(arr.shape[axis]), places), axis=axis)


@functools.lru_cache(maxsize=64)
def _even_ends(size: int, parts: int) -> tuple[int, ...]:
    if parts < 1:
        raise ValueError(f"split: the number of parts must be at least 1, not {parts}.")
    each, extra = divmod(size, int(parts))
    return tuple([i * each + min(i, extra) for i in range(1, int(parts) + 1)])


@implements(np.array_split)
def _array_split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    axis, cuts = normalize_axis_index(axis, ary.ndim), indices_or_sections
    cuts = cuts if type(cuts) is int else values_of(cuts).tolist()
    size = ary.shape[axis]
    ends = (*map(operator.index, cuts), size) if type(cuts) is list else _even_ends(size, cuts)
    # Parts out of order may overlap. With very many, a pass through one must not touch them all.
    if len(ends) > 31 or (type(cuts) is list and [0, *ends] != sorted([0, *ends])):
        return [slice_(ary, key=along(axis, slice(*pair))) for pair in pairwise((0, *ends))]
    return list(ops.split(ary, ends=ends, axis=axis))


@implements(np.split)
def _split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    parts = _array_split(ary, indices_or_sections, axis)
    if ary.shape[axis] % len(parts) and np.ndim(indices_or_sections) == 0:
        raise ShapeError(
            f"split: axis {axis} of shape {ary.shape} does not divide into {len(parts)} equal "
            "parts. The argument is the number of parts; np.array_split allows unequal ones."
        )
    return parts


@implements(np.hsplit)
def _hsplit(ary: Value, indices_or_sections: Any) -> list[Value]:
    return _split(ary, indices_or_sections, int(ary.ndim > 1))


@implements(np.vsplit)
def _vsplit(ary: Value, indices_or_sections: Any) -> list[Value]:
    if ary.ndim < 2:
        raise ShapeError(f"vsplit: shape {ary.shape} has fewer than two axes.")
    return _split(ary, indices_or_sections, 0)


@implements(np.dsplit)
def _dsplit(ary: Value, indices_or_sections: Any) -> list[Value]:
    return _split(ary, indices_or_sections, 2)


@implements(np.unstack)
def _unstack(x: Value, *, axis: int = 0) -> tuple[Value, ...]:
    axis = normalize_axis_index(axis, x.ndim)
    return tuple(slice_(x, key=along(axis, i)) for i in range(x.shape[axis]))
