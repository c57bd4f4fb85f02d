"""Arrays built from a shape, from end points, or from a diagonal or triangle."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autograd_lite._core import Value
from autograd_lite._core.dtypes import is_integer
from autograd_lite._numpy.elementwise import as_operand, promoted
from autograd_lite._numpy.reductions import as_dtype, sum_
from autograd_lite._numpy.registry import composes, constant, refuse_option, unlinked
from autograd_lite._numpy.shapes import as_shape, broadcasted, flattened, moveaxis, reshaped
from autograd_lite._ops import elementwise as ew
from autograd_lite._ops import shapes
from autograd_lite._ops.elementwise import cast
from autograd_lite._ops.indexing import set_slice
from autograd_lite._ops.mathematics import floating_dtype
from autograd_lite._tensor.overrides import implements
from autograd_lite._tensor.tensor import Tensor, as_value, duplicate, is_tensor, wrap
from autograd_lite.errors import ShapeError


@composes(np.full_like)
def full_like(
    a: Value, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True,
    shape: Any = None, *, device: Any = None,
) -> Value:  # fmt: skip
    refuse_option("full_like", "device", device, None, "cpu")
    shape = a.shape if shape is None else as_shape(shape)
    dtype = a.dtype if dtype is None else np.dtype(dtype)
    if isinstance(fill_value, Tensor):
        filled = broadcasted(cast(fill_value, dtype), shape)
        return wrap(filled) if is_tensor(a) else filled
    if math.prod(shape) >= ew.BROADCAST_SIZE:
        fill = np.full(np.shape(fill_value)[-len(shape) :], fill_value, dtype)
        return constant(np.broadcast_to(fill, shape), a)
    zero = type(fill_value) is int and fill_value == 0
    return constant(np.zeros(shape, dtype) if zero else np.full(shape, fill_value, dtype), a)


def _register_filled_like(fill_value: int, *functions: Any) -> None:
    @implements(*functions)
    def filled_like(
        a: Value, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None, *,
        device: Any = None,
    ) -> Value:  # fmt: skip
        return full_like(a, fill_value, dtype, shape=shape, device=device)


_register_filled_like(0, np.zeros_like, np.empty_like)
_register_filled_like(1, np.ones_like)


def _end_points(*points: Any) -> list[Value]:
    """The points, in one floating type."""
    values = [as_operand(point) for point in points]
    dtype = floating_dtype(promoted(*values))
    return [as_dtype(value, dtype) for value in values]


@composes(np.linspace)
def _linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False,
    dtype: Any = None, axis: int = 0, *, device: Any = None,
) -> Value:  # fmt: skip
    refuse_option("linspace", "device", device, None, "cpu")
    if (num := operator.index(num)) < 0:
        raise ValueError(f"linspace: the number of samples cannot be {num}.")
    start, stop = _end_points(start, stop)
    gaps = num - bool(endpoint)
    step = (stop - start) / max(gaps, 1)
    points = np.arange(num, dtype=step.dtype).reshape(num, *[1] * step.ndim) * step + start
    if endpoint and num > 1:
        points = set_slice(points, stop, key=(-1,))
    if dtype is not None and is_integer(np.dtype(dtype)):
        points = np.floor(points)
    points = as_dtype(moveaxis(points, 0, axis), dtype)
    return (points, step if gaps > 0 else math.nan) if retstep else points


@composes(np.logspace)
def _logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0,
    dtype: Any = None, axis: int = 0,
) -> Value:  # fmt: skip
    start, stop = _end_points(start, stop)
    shape = np.broadcast_shapes(start.shape, stop.shape, np.shape(base))
    powers = ew.power(base, _linspace(broadcasted(start, shape), stop, num, endpoint))
    return as_dtype(moveaxis(powers, 0, axis), dtype)


def _zero_end(offenders: np.ndarray) -> ValueError:
    return ValueError("geomspace: a geometric sequence cannot start or stop at 0.")


@composes(np.geomspace)
def _geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Value:
    ends = _end_points(start, stop, np.zeros((), dtype))[:2]
    start, stop = (ew.require(end, end != 0, error=_zero_end) for end in ends)
    phase = ew.sign(start)
    points = phase * _logspace(np.log10(start / phase), np.log10(stop / phase), num, endpoint)
    for place, end in [(0, start), (-1, stop)][: min(num, 1 + bool(endpoint))]:
        points = set_slice(points, end, key=(place,))
    return as_dtype(moveaxis(points, 0, axis), dtype)


@implements(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError(f'meshgrid: indexing must be "xy" or "ij", not {indexing!r}.')
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = [
        reshaped(x, [x.size if i == axis else 1 for i in range(len(xi))])
        for axis, x in zip(axes, map(as_value, xi), strict=True)
    ]
    if not sparse:
        grids = list(np.broadcast_arrays(*grids))
    if copy:
        grids = [unlinked(x, xi) if isinstance(x, Tensor) else duplicate(x) for x in grids]
    return tuple(grids)


@implements(np.diagonal)
def diagonal(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    if a.ndim < 2:
        raise ShapeError(f"diagonal: shape {a.shape} has fewer than two axes.")
    pair = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    if pair != (a.ndim - 2, a.ndim - 1):
        a = moveaxis(a, pair, (-2, -1))
    return shapes.diagonal(a, offset=operator.index(offset))


@implements(np.linalg.diagonal)
def _last_diagonal(x: Value, *, offset: int = 0) -> Value:
    return diagonal(x, offset, -2, -1)


@composes(np.trace)
def _trace(
    a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Value:
    return sum_(diagonal(a, offset, axis1, axis2), -1, dtype)


@composes(np.linalg.trace)
def _last_trace(x: Value, *, offset: int = 0, dtype: Any = None) -> Value:
    return _trace(x, offset, -2, -1, dtype)


@composes(np.diagflat)
def _diagflat(v: Value, k: int = 0) -> Value:
    size = v.size + abs(k := operator.index(k))
    return shapes.on_diagonal(flattened(v), shape=(size, size), offset=k)


@implements(np.diag)
def _diag(v: Value, k: int = 0) -> Value:
    if v.ndim not in (1, 2):
        raise ShapeError(f"diag: shape {v.shape} is neither a vector's nor a matrix's.")
    return _diagflat(v, k) if v.ndim == 1 else diagonal(v, k)


def _up_to_diagonal(m: Value, k: int) -> np.ndarray:
    if m.ndim == 0:
        raise ShapeError("a 0-d tensor has no triangle.")
    return np.tri(m.shape[-2:][0], m.shape[-1], k, bool)


@composes(np.tril)
def _tril(m: Value, k: int = 0) -> Value:
    return ew.where(_up_to_diagonal(m, k), m, m.dtype.type(0))


@composes(np.triu)
def _triu(m: Value, k: int = 0) -> Value:
    return ew.where(_up_to_diagonal(m, k - 1), m.dtype.type(0), m)


@composes(np.vander)
def _vander(x: Value, N: int | None = None, increasing: bool = False) -> Value:
    if x.ndim != 1:
        raise ShapeError(f"vander: shape {x.shape} is not a vector's.")
    x = cast(x, np.promote_types(x.dtype, int))
    count = len(x) if N is None else N
    powers = [np.ones_like(x)]
    for _ in range(count - 1):
        powers.append(powers[-1] * x)
    return np.stack(powers if increasing else powers[::-1])[:count].T
