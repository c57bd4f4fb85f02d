"""Sorting, searching and counting. The gradient follows each element to its new place."""

from typing import Any

import numpy as np

from autograd_lite._core import Value
from autograd_lite._numpy.reductions import as_dtype, with_axis
from autograd_lite._numpy.registry import composes, constant, refuse_option, values_of
from autograd_lite._numpy.selecting import gather
from autograd_lite._numpy.shapes import as_shape, flattened
from autograd_lite._ops import elementwise as ew
from autograd_lite._ops import sorting as ops
from autograd_lite._ops.indexing import scatter_add, take
from autograd_lite._ops.mathematics import floating_dtype
from autograd_lite._tensor.tensor import Tensor, as_value, duplicate
from autograd_lite.errors import ShapeError


@composes(np.argsort)
def argsort(
    a: Value, axis: int | None = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Value:
    refuse_option("sort", "order", order, None)
    a, axis = with_axis(a, axis)
    return ops.argsort(a, axis=axis, kind="stable" if stable else kind)


@composes(np.sort)
def _sort(
    a: Value, axis: int | None = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Value:
    a, axis = with_axis(a, axis)
    return gather(a, argsort(a, axis, kind, order, stable=stable), axis)


@composes(np.argpartition)
def argpartition(
    a: Value, kth: Any, axis: int | None = -1, kind: str = "introselect", order: Any = None
) -> Value:
    refuse_option("partition", "order", order, None)
    refuse_option("partition", "kind", kind, "introselect")
    a, axis = with_axis(a, axis)
    return ops.argpartition(a, axis=axis, kth=as_shape(kth))


@composes(np.partition)
def _partition(
    a: Value, kth: Any, axis: int | None = -1, kind: str = "introselect", order: Any = None
) -> Value:
    a, axis = with_axis(a, axis)
    return gather(a, argpartition(a, kth, axis, kind, order), axis)


@composes(np.searchsorted)
def searchsorted(a: Value, v: Any, side: str = "left", sorter: Any = None) -> Value:
    if (a := as_value(a)).ndim != 1:
        raise ShapeError(f"searchsorted: the sorted array has shape {a.shape}, not one axis.")
    a = a if sorter is None else take(a, as_value(sorter), axis=0)
    return ops.searchsorted(a, as_value(v), side=side)


@composes(np.unique)
def _unique(
    ar: Value, return_index: bool = False, return_inverse: bool = False,
    return_counts: bool = False, axis: int | None = None, *, equal_nan: bool = True,
    sorted: bool = True,
) -> Any:  # fmt: skip
    _, inverse, counts = np.unique(values_of(ar), False, True, True, axis, equal_nan=equal_nan)
    first = np.full(len(counts), inverse.size, np.intp)  # NumPy's way needs a slower, stable sort
    np.minimum.at(first, inverse.ravel(), np.arange(inverse.size))
    rows, axis = with_axis(ar, axis)
    values = take(rows, first, axis=axis)
    parts = (first, return_index), (inverse, return_inverse), (counts, return_counts)
    extras = [constant(part, ar) for part, wanted in parts if wanted]
    return (values, *extras) if extras else values


@composes(np.bincount)
def _bincount(x: Value, weights: Any = None, minlength: int = 0) -> Value:
    index = values_of(x)
    counts = np.bincount(index, minlength=minlength)
    if weights is None:
        return constant(counts, x)
    weights = as_dtype(weights, np.float64)
    if weights.shape != index.shape:
        raise ShapeError(f"bincount: weights of shape {weights.shape} for {index.size} values.")
    return scatter_add(weights, index.astype(np.intp), axis=0, size=len(counts))


def _bad_edges(offenders: np.ndarray) -> ValueError:
    return ValueError("histogram: the edges of the bins must be finite and must not decrease.")


@composes(np.histogram_bin_edges)
def _bin_edges(a: Value, bins: Any = 10, range: Any = None, weights: Any = None) -> Value:
    a = as_value(a)
    if isinstance(bins, str):
        refuse_option("histogram with a rule for the bins", "weights", weights is not None, False)
        bins = len(np.histogram_bin_edges(values_of(a), bins, range)) - 1
    if np.ndim(bins) == 0:
        if bins < 1:
            raise ValueError(f"histogram: there must be at least one bin, not {bins}.")
        low, high = range if range is not None else (a.min(), a.max()) if a.size else (0, 1)
        margin = as_dtype(low == high, floating_dtype(a)) / 2
        edges = np.linspace(low - margin, high + margin, bins + 1)
    else:
        edges = as_value(bins)
    if edges.ndim != 1:
        raise ShapeError(f"histogram: the edges have shape {edges.shape}, not one axis.")
    ordered = edges >= np.concatenate([edges[:1], edges[:-1]])
    return ew.require(edges, ordered, error=_bad_edges)


@composes(np.histogram)
def _histogram(
    a: Value, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Value, Value]:
    a, edges = as_value(a), _bin_edges(a, bins, range, weights)
    weights = np.ones(a.shape, np.intp) if weights is None else as_value(weights)
    if weights.shape != a.shape:
        raise ShapeError(f"histogram: weights of shape {weights.shape} for data of {a.shape}.")
    # Slots 0 and -1 collect what lies outside. The last bin includes its right edge.
    slots = ew.where(a == edges[-1], len(edges) - 1, searchsorted(edges, a, "right"))
    counts = scatter_add(flattened(weights), flattened(slots), axis=0, size=len(edges) + 1)[1:-1]
    if density:
        counts = counts / as_dtype(np.diff(edges), np.float64) / counts.sum()
    return counts, duplicate(edges) if isinstance(edges, Tensor) else constant(edges.copy(), counts)
