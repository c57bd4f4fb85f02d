"""Picking elements by index or by condition."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autograd_lite._core import Value
from autograd_lite._core.dtypes import is_exact
from autograd_lite._numpy.elementwise import as_operand, promoted
from autograd_lite._numpy.reductions import as_dtype, with_axis
from autograd_lite._numpy.registry import composes, refuse_option, values_of
from autograd_lite._numpy.shapes import broadcasted, moveaxis, reshaped, with_ndim
from autograd_lite._ops import elementwise as ew
from autograd_lite._ops.elementwise import cast
from autograd_lite._ops.indexing import take, take_along
from autograd_lite._tensor.overrides import implements
from autograd_lite._tensor.tensor import Tensor, as_value
from autograd_lite.errors import ShapeError, UnsupportedError


def _as_index(name: str, indices: Any, size: int, mode: str = "raise") -> Value:
    refuse_option(name, "mode", mode, "raise", "wrap", "clip")
    index = as_value(indices)
    if not is_exact(index) and index.size:
        raise IndexError(f"{name}: an index must hold integers, not {index.dtype}")
    index = cast(index, np.dtype(np.intp))
    if mode == "raise":
        return index
    return as_value(index % size if mode == "wrap" else np.clip(index, 0, size - 1))


@composes(np.take)
def _take(
    a: Value, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise"
) -> Value:
    a, axis = with_axis(a, axis)
    return take(a, _as_index("take", indices, a.shape[axis], mode), axis=axis)


def gather(a: Value, index: Value, axis: int) -> Value:
    """`np.take_along_axis`. The two have equally many axes, and broadcast on all but `axis`."""
    outer = [(*x.shape[:axis], *x.shape[axis + 1 :]) for x in (a, index)]
    if outer[0] != outer[1]:
        both = np.broadcast_shapes(*outer)
        a, index = (broadcasted(x, (*both[:axis], x.shape[axis], *both[axis:])) for x in (a, index))
    return take_along(a, index, axis=axis)


def _index_along(name: str, a: Value, indices: Any, axis: int) -> Value:
    if as_value(indices).dtype == bool:
        raise IndexError(f"{name}: an index must hold integers, not booleans")
    index = _as_index(name, indices, a.shape[axis])
    sizes = enumerate(zip(a.shape, index.shape, strict=False))
    if index.ndim != a.ndim or any(i != axis and 1 != m != n != 1 for i, (m, n) in sizes):
        raise ShapeError(
            f"{name}: indices of shape {index.shape} must match shape {a.shape} on every axis but "
            f"{axis}. Add a missing axis with indices[..., None]."
        )
    return index


@composes(np.take_along_axis)
def _take_along_axis(arr: Value, indices: Any, axis: int | None = -1) -> Value:
    arr, axis = with_axis(arr, axis)
    return gather(arr, _index_along("take_along_axis", arr, indices, axis), axis)


def _assign_flat(name: str, target: Value, places: Value, values: Any) -> None:
    if not isinstance(target, Tensor):
        raise UnsupportedError(f"{name}: the target must be a Tensor, such as ag.zeros(shape).")
    flat = target.flatten()
    flat[places] = values
    target[...] = flat.reshape(target.shape)


@implements(np.put_along_axis)
def _put_along_axis(arr: Value, indices: Any, values: Any, axis: int | None) -> None:
    rows, axis = with_axis(arr, axis)
    index = _index_along("put_along_axis", rows, indices, axis)
    places = gather(np.arange(rows.size).reshape(rows.shape), index, axis)
    _assign_flat("put_along_axis", arr, places, values)


@implements(np.put)
def _put(a: Value, ind: Any, v: Any, mode: str = "raise") -> None:
    index = _as_index("put", ind, a.size, mode)
    _assign_flat("put", a, index, np.resize(as_value(v), index.shape))


@implements(np.fill_diagonal)
def _fill_diagonal(a: Value, val: Any, wrap: bool = False) -> None:
    marks = np.zeros(a.shape, bool)
    np.fill_diagonal(marks, True, wrap)
    _put(a, np.flatnonzero(marks), val)


@composes(np.compress)
def _compress(condition: Any, a: Value, axis: int | None = None, out: Any = None) -> Value:
    if np.ndim(condition) != 1:
        raise ShapeError(f"compress: the condition has shape {np.shape(condition)}, not one axis.")
    return _take(a, np.flatnonzero(values_of(condition)), axis)


@composes(np.extract)
def _extract(condition: Any, arr: Value) -> Value:
    return _take(arr, np.flatnonzero(values_of(condition)))


def _no_such_choice(offenders: np.ndarray) -> ValueError:
    return ValueError(f"choose: there is no choice number {offenders[0]}.")


@composes(np.choose)
def _choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Value:
    choices = [as_operand(choice) for choice in choices]
    index, dtype = _as_index("choose", a, len(choices), mode), promoted(*choices)
    index = ew.require(index, (index >= 0) & (index < len(choices)), error=_no_such_choice)
    table = np.stack(np.broadcast_arrays(*[as_dtype(c, dtype) for c in choices]), -1)
    ndim = max(table.ndim, index.ndim + 1)
    found = gather(with_ndim(table, ndim), with_ndim(index[..., None], ndim), ndim - 1)
    return reshaped(found, found.shape[:-1])


@implements(np.where)
def _where(condition: Value, *branches: Value) -> Value:
    if len(branches) not in (0, 2):
        raise ValueError("where takes a condition and both branches, or the condition alone.")
    return ew.where(condition, *branches) if branches else np.nonzero(condition)


@composes(np.select)
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Value:
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError("select needs at least one condition, and one choice for each.")
    *choices, default = map(as_operand, [*choicelist, default])
    result = as_dtype(default, promoted(*choices, default))
    for condition, choice in reversed(list(zip(map(as_value, condlist), choices, strict=True))):
        if condition.dtype != bool:
            raise UnsupportedError(f"select: conditions must be booleans, not {condition.dtype}.")
        result = ew.where(condition, choice, result)
    return result


@composes(np.piecewise)
def _piecewise(x: Value, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Value:
    x = as_value(x)
    single = not isinstance(condlist, list | tuple) and np.ndim(condlist) == 0
    single = single or (x.ndim > 0 and np.ndim(condlist[0]) == 0)
    conditions = [as_value(condition) != 0 for condition in ([condlist] if single else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(np.stack(conditions), 0))
    if len(funclist) != len(conditions):
        raise ValueError("piecewise needs one function for each condition, and at most one more.")
    result = cast(np.zeros_like(x), x.dtype)
    result = result if isinstance(result, Tensor) else Tensor(result)
    for condition, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            result[condition] = piece
        elif (part := x[condition]).size:
            result[condition] = piece(part, *args, **kw)
    return result


@composes(np.apply_along_axis)
def _apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Value, *args: Any, **kwargs: Any
) -> Value:
    axis = normalize_axis_index(axis, arr.ndim)
    moved = moveaxis(arr, axis, -1)
    stack = moved.shape[:-1]
    if 0 in stack:
        raise ShapeError(f"apply_along_axis: shape {arr.shape} has no slices along axis {axis}.")
    results = []
    for row in reshaped(moved, (math.prod(stack), arr.shape[axis])):
        result = func1d(row, *args, **kwargs)
        results.append(np.stack(result) if isinstance(result, list | tuple) else result)
    joined = np.stack(results)
    joined = reshaped(joined, stack + joined.shape[1:])
    inner = range(len(stack), joined.ndim)
    return moveaxis(joined, tuple(inner), tuple(range(axis, axis + len(inner))))
