"""Sums, means and extremes."""

import functools
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autograd_lite._graph.mode import scoped
from autograd_lite._ops import reductions as ops
from autograd_lite._ops.elementwise import cast
from autograd_lite._ops.op import Op, Value
from autograd_lite._tensor.overrides import implements

Axis: TypeAlias = int | tuple[int, ...] | None


def as_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    """NumPy's `axis` argument as the sorted tuple that reductions take."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int:
        return (normalize_axis_index(axis, ndim),)
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


@implements(np.sum)
def _sum(a: Value, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    a = a if dtype is None else cast(a, np.dtype(dtype))
    total = ops.sum_(a, axis=as_axes(axis, a.ndim), keepdims=keepdims)
    return total if dtype is None else cast(total, np.dtype(dtype))


@implements(np.mean)
@scoped
def mean(a: Value, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    count = math.prod([a.shape[i] for i in as_axes(axis, a.ndim)])
    if dtype is None and a.dtype.kind in "iub":
        dtype = np.float64
    return _sum(a, axis, dtype, keepdims=keepdims) / count


def _extreme(op: Op, a: Value, axis: Axis = None, *, keepdims: bool = False) -> Value:
    return op(a, axis=as_axes(axis, a.ndim), keepdims=keepdims)


def _position(op: Op, a: Value, axis: int | None = None, *, keepdims: bool = False) -> Value:
    shape = ops.reduced_shape(a.shape, as_axes(axis, a.ndim), keepdims)
    if axis is None:
        a, axis = a.ravel(), 0
    return op(a, axis=normalize_axis_index(axis, a.ndim)).reshape(shape)


implements(np.max, np.amax)(functools.partial(_extreme, ops.max_))
implements(np.min, np.amin)(functools.partial(_extreme, ops.min_))
implements(np.argmax)(functools.partial(_position, ops.argmax))
implements(np.argmin)(functools.partial(_position, ops.argmin))


@implements(np.any)
def _any(a: Value, axis: Axis = None, *, keepdims: bool = False) -> Value:
    return _sum(a != 0, axis, keepdims=keepdims) > 0


@implements(np.all)
def _all(a: Value, axis: Axis = None, *, keepdims: bool = False) -> Value:
    return _sum(a == 0, axis, keepdims=keepdims) == 0
