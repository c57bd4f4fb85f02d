"""NumPy's indexing, as a constant slice followed by one `take` or `put` on the indexed axes."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._core import Shape, Value, snapshot
from autograd_lite._core.dtypes import is_exact, is_integer
from autograd_lite._ops.elementwise import cast, where
from autograd_lite._ops.indexing import Key, checked_index, put, set_slice, slice_, take
from autograd_lite._ops.shapes import broadcast_to, inverse_permutation, reshape, transpose
from autograd_lite._tensor.context import scoped
from autograd_lite._tensor.overrides import implements
from autograd_lite._tensor.tensor import Tensor, as_array, as_value, duplicate
from autograd_lite.errors import ShapeError

_PLAIN = {int, type(None)}


class _Selection(NamedTuple):
    """A key in two parts: a basic one, and index arrays by the axis of its result."""

    basic: Key
    arrays: dict[int, Value]
    adjacent: bool  # no slice stands between the arrays, so their axes stay where they are


def _is_plain(entry: Any) -> bool:
    """Whether it is None, a Python integer or a slice of those, as most entries are."""
    if type(entry) is slice:
        return {type(entry.start), type(entry.stop), type(entry.step)} <= _PLAIN
    return type(entry) in _PLAIN


def _entry(entry: Any) -> Any:
    if entry is ... or _is_plain(entry):
        return entry
    if type(entry) is slice:
        bounds = entry.start, entry.stop, entry.step
        return slice(*[bound if bound is None else operator.index(bound) for bound in bounds])
    if isinstance(entry, np.integer):
        return int(entry)
    array = as_value(entry)
    if array.size == 0 and isinstance(entry, list | tuple):
        return array.astype(np.intp)
    if not is_exact(array):
        raise IndexError(f"an index must hold integers or booleans, not {array.dtype}")
    return array


def _is_array(entry: Any) -> bool:
    return isinstance(entry, np.ndarray | Tensor)


def _axes_used(entry: Any) -> int:
    if entry is None or entry is ...:
        return 0
    return entry.ndim if _is_array(entry) and entry.dtype == bool else 1


def _parse(shape: Shape, key: Any) -> _Selection:
    entries = [_entry(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    spare = len(shape) - sum(map(_axes_used, entries))
    if spare < 0:
        raise IndexError(f"too many indices for shape {shape}: {len(shape) - spare} were given")
    if sum(entry is ... for entry in entries) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    basic: list[Any] = []
    arrays: dict[int, Value] = {}
    source = target = 0  # the next axis of the operand, and of the basic key's result
    for entry in entries:
        if entry is ...:
            basic += [slice(None)] * spare
            source, target = source + spare, target + spare
            continue
        used = _axes_used(entry)
        if not _is_array(entry):
            basic.append(entry)
            target += type(entry) is not int
        else:
            basic += [slice(None)] * used or [None]
            for index in _positions(entry, shape[source : source + used]):
                arrays[target] = index
                target += 1
        source += used
    spots = [i for i, entry in enumerate(entries) if type(entry) is int or _is_array(entry)]
    return _Selection(tuple(basic), arrays, not arrays or spots[-1] - spots[0] < len(spots))


def _positions(index: Value, shape: Shape) -> tuple[Value, ...]:
    if index.dtype != bool:
        return (index,)
    if index.shape != shape:
        raise IndexError(f"a boolean index of shape {index.shape} does not match axes {shape}")
    return np.atleast_1d(as_array(index)).nonzero()


def _merge_axes(x: Value, selection: _Selection) -> tuple[tuple[int, ...], Shape, int, Value]:
    """(axis order, merged shape, axis, index): how to make the indexed axes into one."""
    indexed = list(selection.arrays)
    axis = indexed[0] if selection.adjacent else 0
    if indexed == [axis]:
        return tuple(range(x.ndim)), x.shape, axis, selection.arrays[axis]
    others = [i for i in range(x.ndim) if i not in indexed]
    order = (*others[:axis], *indexed, *others[axis:])
    shape = [x.shape[i] for i in others]
    shape.insert(axis, math.prod(x.shape[i] for i in indexed))
    if len(indexed) == 1:
        return order, tuple(shape), axis, selection.arrays[indexed[0]]
    try:
        np.broadcast_shapes(*[index.shape for index in selection.arrays.values()])
    except ValueError:
        shapes = " and ".join(str(index.shape) for index in selection.arrays.values())
        raise IndexError(f"index arrays of shapes {shapes} do not broadcast together") from None
    flat: Value = 0
    for i, index in selection.arrays.items():
        flat = flat * x.shape[i] + checked_index(index, x.shape[i])
    return order, tuple(shape), axis, as_value(flat)


def _sliced(x: Value, key: Key) -> Value:
    return x if all(entry == slice(None) for entry in key) else slice_(x, key=key)


def _rearranged(x: Value, order: tuple[int, ...], shape: Shape) -> Value:
    x = x if order == tuple(range(x.ndim)) else transpose(x, axes=order)
    return x if x.shape == shape else reshape(x, shape=shape)


@implements(operator.getitem)
def _getitem(x: Value, key: Any) -> Value:
    entries = key if type(key) is tuple else (key,)
    if all(map(_is_plain, entries)):
        return slice_(x, key=entries)
    if _is_array(key) and is_integer(key) and x.ndim:  # rows, as of a batch or a table
        return index(x, _Selection((), {0: key}, True))
    selection = _parse(x.shape, key)
    if selection.arrays:
        return index(x, selection)
    whole = len(selection.basic) == x.ndim and all(type(part) is int for part in selection.basic)
    if whole and (key is ... or (isinstance(key, tuple) and len(key) > x.ndim)):
        return reshape(slice_(x, key=(*selection.basic, None)), shape=())  # x[i, ...] is a view
    return slice_(x, key=selection.basic)


@scoped
def index(x: Value, selection: _Selection) -> Value:
    x = _sliced(x, selection.basic)
    order, shape, axis, flat = _merge_axes(x, selection)
    return take(_rearranged(x, order, shape), flat, axis=axis)


def _fitted(value: Value, shape: Shape) -> Value:
    """`value` without leading axes of size 1 that `shape` lacks. It must broadcast to `shape`."""
    extra = value.ndim - len(shape)
    if extra > 0 and set(value.shape[:extra]) == {1}:
        value = reshape(value, shape=value.shape[extra:])
    sizes = zip(value.shape[::-1], shape[::-1], strict=False)
    if value.ndim > len(shape) or any(have not in (1, room) for have, room in sizes):
        raise ShapeError(
            f"assignment: a value of shape {value.shape} does not fit a target of shape {shape}. "
            "Reshape the value, or change the index."
        )
    return value


@implements(operator.setitem)
def _setitem(x: Value, key: Any, value: Any, set_slice: Any = set_slice) -> Value:
    """The value that `x` has after `x[key] = value`."""
    value = cast(value, x.dtype) if isinstance(value, Tensor) else as_array(value, x.dtype)
    masked = _is_array(key) and key.dtype == bool and key.shape == x.shape[: key.ndim]
    if masked and value.ndim <= x.ndim - key.ndim:  # the same for every row: no count is needed
        mask = reshape(key, shape=key.shape + (1,) * (x.ndim - key.ndim))
        return where(mask, _fitted(value, x.shape[key.ndim :]), x)
    selection = _parse(x.shape, key)
    part = _sliced(x, selection.basic)
    if selection.arrays:
        order, shape, axis, flat = _merge_axes(part, selection)
        value = _fitted(value, shape[:axis] + flat.shape + shape[axis + 1 :])
        value = put(_rearranged(part, order, shape), flat, value, axis=axis)
        value = reshape(value, shape=tuple(part.shape[i] for i in order))
        value = transpose(value, axes=inverse_permutation(order))
    value = _fitted(value, part.shape)
    if part is not x:
        del part  # it refers to the array, which `set_slice` could then not overwrite
        return set_slice(x, value, key=selection.basic)
    if not isinstance(value, Tensor):
        value = snapshot(value)
    return duplicate(value if value.shape == x.shape else broadcast_to(value, shape=x.shape))
