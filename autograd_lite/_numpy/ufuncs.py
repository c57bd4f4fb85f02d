"""What all ufuncs share: the keywords, and `reduce`, `accumulate`, `reduceat`, `outer` and `at`."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autograd_lite._core import Value, reduced_shape
from autograd_lite._core.dtypes import is_complex, is_integer
from autograd_lite._numpy import reductions, scipy_special
from autograd_lite._numpy.elementwise import as_operand
from autograd_lite._numpy.reductions import Axis, as_axes, as_dtype, as_mask, axes_last
from autograd_lite._numpy.registry import constant, store, values_of
from autograd_lite._numpy.shapes import broadcasted, reshaped
from autograd_lite._ops import elementwise as ew
from autograd_lite._ops import scans
from autograd_lite._ops.elementwise import cast
from autograd_lite._ops.indexing import along, scatter_add, set_slice, take
from autograd_lite._ops.softmax import logsumexp
from autograd_lite._tensor.overrides import OVERRIDES, implements
from autograd_lite._tensor.tensor import as_value, duplicate
from autograd_lite.errors import ShapeError, UnsupportedError

_REDUCTIONS: dict[Any, Callable[..., Value]] = {
    np.add: reductions.sum_,
    np.multiply: reductions.prod,
    np.maximum: reductions.max_,
    np.minimum: reductions.min_,
    np.fmax: reductions.nanmax,
    np.fmin: reductions.nanmin,
}


def _is_associative(ufunc: np.ufunc) -> bool:
    return ufunc.identity is not None or ufunc in _REDUCTIONS


def _operand_dtypes(ufunc: np.ufunc, inputs: Any, dtype: Any, casting: Any) -> Any:
    """The types that NumPy would convert the inputs to."""
    given = [getattr(x, "dtype", np.dtype(bool) if type(x) is bool else type(x)) for x in inputs]
    signature = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
    given += [None] * ufunc.nout
    return ufunc.resolve_dtypes(tuple(given), signature=signature, casting=casting)[: ufunc.nin]


def _call(
    ufunc: np.ufunc, *inputs: Any, out: Any = None, where: Any = True, dtype: Any = None,
    casting: str = "same_kind", order: str = "K", subok: bool = True, **others: Any,
) -> Any:  # fmt: skip
    if others.keys() - ({"axis", "keepdims"} if ufunc is np.vecdot else set()):
        raise UnsupportedError(f"{ufunc.__name__}: {min(others)}= is not supported on a Tensor.")
    operands = [as_operand(x) for x in inputs]
    if dtype is not None or casting != "same_kind":
        operands = list(map(as_dtype, operands, _operand_dtypes(ufunc, operands, dtype, casting)))
    with np.errstate(all=None if where is True else "ignore"):
        found = OVERRIDES[ufunc](*operands, **others)
    results, parts = [], found if ufunc.nout > 1 else [found]
    for result, target in itertools.zip_longest(parts, out or ()):
        if target is not None and ufunc.signature is None:
            result = broadcasted(result, np.broadcast_shapes(result.shape, target.shape))
        if where is not True:
            before = np.zeros((), result.dtype) if target is None else target
            result = ew.where(as_value(where), result, before)
        results.append(result if target is None else store(ufunc.__name__, result, target, casting))
    return tuple(results) if ufunc.nout > 1 else results[0]


def _outer(ufunc: np.ufunc, a: Any, b: Any, **keywords: Any) -> Any:
    a, b = as_value(a), as_value(b)
    return _call(ufunc, reshaped(a, a.shape + (1,) * b.ndim), b, **keywords)


def _in_reduce_dtype(ufunc: np.ufunc, a: Any, dtype: Any) -> Value:
    """`a` in the type in which NumPy reduces it with this ufunc."""
    a = as_value(a)
    return cast(a, ufunc.reduce(np.ones(1, a.dtype), dtype=dtype).dtype)


def _reduce(
    ufunc: np.ufunc, a: Any, axis: Axis = 0, dtype: Any = None, keepdims: bool = False,
    initial: Any = None, where: Any = True,
) -> Value:  # fmt: skip
    a = _in_reduce_dtype(ufunc, a, dtype)
    axes = as_axes(axis if a.ndim else None, a.ndim)
    if ufunc in _REDUCTIONS:
        found = _REDUCTIONS[ufunc](a, axes, keepdims=keepdims, initial=initial, where=where)
        return cast(found, a.dtype)
    if ufunc is np.logaddexp and initial is None:
        return logsumexp(reductions.masked(a, where, -np.inf), axis=axes, keepdims=keepdims)
    if len(axes) > 1 and not _is_associative(ufunc):
        raise ValueError(f"{ufunc.__name__}.reduce depends on the order, so it takes one axis.")
    rows = axes_last(a, axes)
    mask = None if where is True else axes_last(as_mask(where, a), axes)
    if initial is None and (mask is not None or rows.shape[-1] == 0):
        if ufunc.identity is None:
            raise ValueError(f"{ufunc.__name__}.reduce has no identity, so it needs initial=.")
        initial = ufunc.identity
    if ufunc.identity is not None and rows.shape[-1]:  # halve the rows until one column is left
        rows = rows if mask is None else ew.where(mask, rows, as_dtype(ufunc.identity, a.dtype))
        while (size := rows.shape[-1]) > 1:
            pairs = ufunc(rows[..., : size // 2], rows[..., size - size // 2 :])
            rows = np.concatenate([pairs, rows[..., size // 2, None]], -1) if size % 2 else pairs
        mask = None
    total = None if initial is None else broadcasted(as_dtype(initial, a.dtype), rows.shape[:-1])
    for i in range(rows.shape[-1]):
        joined = rows[..., i] if total is None else ufunc(total, rows[..., i])
        total = joined if mask is None else ew.where(mask[..., i], joined, total)
    return duplicate(reshaped(total, reduced_shape(a.shape, axes, keepdims)))


def _scan(ufunc: np.ufunc, a: Value, axis: int) -> Value:
    """The running results of an associative ufunc, by odd-even reduction."""
    if a.shape[axis] < 2:
        return duplicate(a)
    before, odd, even = (along(axis, slice(*s, 2)) for s in [(0, -1), (1, None), (2, None)])
    at_odd = _scan(ufunc, ufunc(a[before], a[odd]), axis)
    at_even = ufunc(at_odd[along(axis, slice((a.shape[axis] - 1) // 2))], a[even])
    return set_slice(set_slice(a, at_odd, key=odd), at_even, key=even)


def _accumulate(ufunc: np.ufunc, a: Any, axis: int = 0, dtype: Any = None) -> Value:
    a = _in_reduce_dtype(ufunc, a, dtype)
    axis = normalize_axis_index(axis, a.ndim)
    if ufunc in (np.add, np.multiply):
        return (np.cumsum if ufunc is np.add else np.cumprod)(a, axis, a.dtype)
    if ufunc in (np.maximum, np.minimum) and a.size and not is_complex(a):
        return (scans.cummax if ufunc is np.maximum else scans.cummin)(a, axis=axis)
    if _is_associative(ufunc) or a.shape[axis] == 0:
        return _scan(ufunc, a, axis)
    return np.stack(list(itertools.accumulate(np.unstack(a, axis=axis), ufunc)), axis)


def _reduceat(ufunc: np.ufunc, a: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Value:
    a, starts = _in_reduce_dtype(ufunc, a, dtype), values_of(indices)
    size = a.shape[axis := normalize_axis_index(axis, a.ndim)]
    if starts.ndim != 1 or (starts.size and not is_integer(starts)):
        raise ShapeError(f"{ufunc.__name__}.reduceat: the indices must be a vector of integers.")
    if ((starts := starts.astype(np.intp)) < 0).any() or (starts >= size).any():
        raise IndexError(f"{ufunc.__name__}.reduceat: an index is out of bounds for size {size}")
    lengths = np.maximum(np.diff(starts, append=size), 1)
    if ufunc is np.add or not starts.size:
        segments = np.repeat(np.arange(starts.size), lengths)
        members = np.arange(segments.size) + (starts - lengths.cumsum() + lengths)[segments]
        return scatter_add(take(a, members, axis=axis), segments, axis=axis, size=starts.size)
    parts = [a[along(axis, slice(i, i + n))] for i, n in zip(starts, lengths, strict=True)]
    return np.stack([_reduce(ufunc, part, axis, a.dtype) for part in parts], axis)


def _at(ufunc: np.ufunc, a: Any, indices: Any, operand: Any = None) -> None:
    name = f"{ufunc.__name__}.at"
    if ufunc not in (np.add, np.subtract):
        raise UnsupportedError(f"{name} has no gradient rule. add.at and subtract.at have one.")
    places = as_value(constant(np.arange(a.size).reshape(a.shape), a)[indices])
    values = broadcasted(as_dtype(operand, a.dtype), places.shape)
    change = scatter_add(values, places, axis=0, size=a.size).reshape(a.shape)
    store(name, ufunc(a, change), a)


_METHODS: dict[str, Callable[..., Any]] = {
    "__call__": _call,
    "outer": _outer,
    "at": _at,
    "reduce": _reduce,
    "accumulate": _accumulate,
    "reduceat": _reduceat,
}


@implements(np.ufunc)
def _any_use(ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
    """Every use of a ufunc but the plain call of a registered one."""
    if ufunc not in OVERRIDES:
        if (function := scipy_special.find(ufunc)) is None:
            raise UnsupportedError(
                f"the ufunc {ufunc.__name__} has no gradient rule. Call it on t.numpy() if no "
                "gradient should pass through it, or wrap it in ag.custom_op."
            )
        OVERRIDES[ufunc] = function
    if method in ("__call__", "outer", "at"):
        return _METHODS[method](ufunc, *inputs, **keywords)
    (out,) = keywords.pop("out", [None])
    result = _METHODS[method](ufunc, *inputs, **keywords)
    return result if out is None else store(f"{ufunc.__name__}.{method}", result, out)
