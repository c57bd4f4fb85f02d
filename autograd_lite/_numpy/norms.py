"""Vector and matrix norms. Each has gradient 0 at 0."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autograd_lite._core import Value, reduced_shape
from autograd_lite._core.dtypes import is_complex
from autograd_lite._numpy.reductions import Axis, as_axes, as_floating, max_, min_, sum_
from autograd_lite._numpy.registry import composes
from autograd_lite._numpy.shapes import moveaxis, reshaped
from autograd_lite._ops import elementwise as ew
from autograd_lite._ops import moments
from autograd_lite._ops.elementwise import cast
from autograd_lite._tensor.precision import widened
from autograd_lite.errors import ShapeError


@composes(np.linalg.vector_norm)
def vector_norm(x: Value, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Value:
    if x.dtype == np.float16:
        return cast(vector_norm(widened(x), axis=axis, keepdims=keepdims, ord=ord), x.dtype)
    if isinstance(ord, str):
        raise ValueError(f"norm: ord={ord!r} is not a norm of vectors.")
    x, axes, keepdims = as_floating(x), as_axes(axis, x.ndim), bool(keepdims)
    if ord is None or ord == 2:
        return moments.norm(abs(x) if is_complex(x) else x, axis=axes, keepdims=keepdims)
    sizes = abs(x)
    if ord == np.inf:
        return (max_ if x.size else sum_)(sizes, axes, keepdims=keepdims)
    if ord == -np.inf:
        return min_(sizes, axes, keepdims=keepdims)
    if ord in (0, 1):
        return sum_(sizes if ord else ew.sign(sizes), axes, keepdims=keepdims)
    # The powers have infinite slopes at 0, which `where` keeps away from `x`.
    total = sum_(ew.where(sizes == 0, 0, sizes) ** ord, axes, keepdims=keepdims)
    return cast(ew.where(total == 0, 0, total) ** (1 / ord), sizes.dtype)


def _matrix_norm(x: Value, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Value:
    if ord in (None, "fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    matrices = moveaxis(as_floating(x), axes, (-2, -1))
    if ord in (2, -2, "nuc"):
        sizes = np.linalg.svdvals(matrices)
    elif ord in (1, -1, np.inf, -np.inf):
        sizes = sum_(abs(matrices), -2 if ord in (1, -1) else -1)
    else:
        raise ValueError(f"norm: ord={ord!r} is not a norm of matrices.")
    combine: Any = sum_ if ord == "nuc" or not x.size else max_ if ord > 0 else min_
    return reshaped(combine(sizes, -1), reduced_shape(x.shape, axes, keepdims))


@composes(np.linalg.matrix_norm)
def matrix_norm(x: Value, *, keepdims: bool = False, ord: Any = "fro") -> Value:
    return _matrix_norm(x, ord, normalize_axis_tuple((-2, -1), x.ndim), keepdims)


@composes(np.linalg.norm)
def _norm(x: Value, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Value:
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ShapeError(
            f"norm: axes {axes} of shape {x.shape} make neither a vector nor a matrix. "
            "np.linalg.vector_norm takes any number of axes."
        )
    return _matrix_norm(x, ord, axes, keepdims)
