"""Matrix products."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autograd_lite._core import Value
from autograd_lite._core.dtypes import dtype_of
from autograd_lite._numpy.reductions import sum_
from autograd_lite._numpy.registry import composes
from autograd_lite._numpy.shapes import flattened, moveaxis, reshaped, transposed, with_ndim
from autograd_lite._ops import products as ops
from autograd_lite._ops.linalg import conj
from autograd_lite._ops.shapes import pad_with, reshape
from autograd_lite._tensor.overrides import implements
from autograd_lite._tensor.tensor import as_value
from autograd_lite.errors import ShapeError


@implements(np.matmul, np.linalg.matmul)
def _matmul(a: Value, b: Value) -> Value:
    a, b = as_value(a), as_value(b)
    if a.ndim > 1 and b.ndim > 1:
        return ops.matmul(a, b)
    if a.ndim and b.ndim in (1, 2):
        return ops.matvec(a, b) if b.ndim == 1 else ops.vecmat(a, b)
    ops.matmul.check_shapes((a, b), {})  # it refuses a scalar, and names the shapes as given
    return ops.matvec(b.mT, a)


@composes(np.dot)
def dot(a: Value, b: Value, out: Any = None) -> Value:
    a, b = as_value(a), as_value(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return _matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@composes(np.tensordot)
def tensordot(a: Value, b: Value, axes: Any = 2) -> Value:
    a, b = as_value(a), as_value(b)
    pair = axes if isinstance(axes, Sequence | np.ndarray) else (range(-axes, 0), range(axes))
    ours, theirs = normalize_axis_tuple(pair[0], a.ndim), normalize_axis_tuple(pair[1], b.ndim)
    shared = [a.shape[i] for i in ours]
    if shared != [b.shape[i] for i in theirs]:
        raise ShapeError(
            f"tensordot: axes {ours} of shape {a.shape} and axes {theirs} of shape {b.shape} "
            "must be equally long."
        )
    left = [i for i in range(a.ndim) if i not in ours]
    right = [i for i in range(b.ndim) if i not in theirs]
    rows, columns = [a.shape[i] for i in left], [b.shape[i] for i in right]
    product = ops.matmul(
        reshaped(transposed(a, (*left, *ours)), (math.prod(rows), math.prod(shared))),
        reshaped(transposed(b, (*theirs, *right)), (math.prod(shared), math.prod(columns))),
    )
    return reshaped(product, rows + columns)


@composes(np.linalg.tensordot)
def _linalg_tensordot(x1: Value, x2: Value, *, axes: Any = 2) -> Value:
    return tensordot(x1, x2, axes)


@composes(np.inner)
def _inner(a: Value, b: Value) -> Value:
    return dot(a, b) if np.ndim(a) == 0 or np.ndim(b) <= 1 else tensordot(a, b, (-1, -1))


@composes(np.vdot)
def _vdot(a: Value, b: Value) -> Value:
    a, b = as_value(a), as_value(b)
    return _matmul(flattened(conj(a)), flattened(b))


@composes(np.outer)
def _outer(a: Value, b: Value, out: Any = None) -> Value:
    a, b = as_value(a), as_value(b)
    return reshaped(a, (a.size, 1)) * flattened(b)


@composes(np.linalg.outer)
def _linalg_outer(x1: Value, x2: Value) -> Value:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ShapeError(f"outer: shapes {np.shape(x1)} and {np.shape(x2)} must be vectors'.")
    return _outer(x1, x2)


def _with_core(name: str, x: Any, ndim: int) -> Value:
    if np.ndim(x) < ndim:
        raise ShapeError(f"{name}: an operand of shape {np.shape(x)} has too few axes.")
    return as_value(x)


@composes(np.matvec)
def _matvec(x1: Value, x2: Value) -> Value:
    a, v = _with_core("matvec", x1, 2), _with_core("matvec", x2, 1)
    if v.ndim == 1:
        return ops.matvec(a, v)
    if a.ndim == 2:
        return ops.matmul(v, a.mT)
    product = ops.matmul(a, reshape(v, shape=(*v.shape, 1)))
    return reshape(product, shape=product.shape[:-1])


@composes(np.vecmat)
def _vecmat(x1: Value, x2: Value) -> Value:
    return _matvec(_with_core("vecmat", x2, 2).mT, conj(_with_core("vecmat", x1, 1)))


@composes(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Value, x2: Value, *, axis: int = -1, keepdims: bool = False) -> Value:
    a, b = (moveaxis(_with_core("vecdot", x, 1), axis, -1) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"vecdot: shapes {np.shape(x1)} and {np.shape(x2)} differ on axis {axis}.")
    total = sum_(conj(a) * b, -1, dtype_of(a, b))
    return np.expand_dims(total, axis) if keepdims else total


@composes(np.kron)
def _kron(a: Value, b: Value) -> Value:
    ndim = max(np.ndim(a), np.ndim(b))
    a, b = with_ndim(as_value(a), ndim), with_ndim(as_value(b), ndim)
    coarse = reshaped(a, [n for size in a.shape for n in (size, 1)])
    fine = reshaped(b, [n for size in b.shape for n in (1, size)])
    return reshaped(coarse * fine, [m * n for m, n in zip(a.shape, b.shape, strict=True)])


@composes(np.cross)
def _cross(
    a: Value, b: Value, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Value:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = moveaxis(as_value(a), axisa, -1), moveaxis(as_value(b), axisb, -1)
    sizes = u.shape[-1], v.shape[-1]
    if not {*sizes} <= {2, 3}:
        raise ShapeError(f"cross: vectors need 2 or 3 components, not {sizes[0]} and {sizes[1]}.")
    if sizes == (2, 2):
        return u[..., 0] * v[..., 1] - u[..., 1] * v[..., 0]
    if 2 in sizes:
        u, v = (pad_with(x, [(0, 0)] * (x.ndim - 1) + [(0, 3 - x.shape[-1])]) for x in (u, v))
    return moveaxis(ops.cross(u, v), -1, axisc)


@composes(np.linalg.cross)
def _linalg_cross(x1: Value, x2: Value, *, axis: int = -1) -> Value:
    if np.shape(x1)[axis] != 3 or np.shape(x2)[axis] != 3:
        raise ShapeError(f"cross: shapes {np.shape(x1)} and {np.shape(x2)} need 3 on axis {axis}.")
    return _cross(x1, x2, axis=axis)


@composes(np.linalg.multi_dot)
def _multi_dot(arrays: Sequence[Value], *, out: Any = None) -> Value:
    chain = [as_value(a) for a in arrays]
    if len(chain) < 2:
        raise ValueError("multi_dot needs at least two arrays.")
    if len(chain) == 2:
        return dot(*chain)
    if any(a.ndim != 2 for a in chain[1:-1]) or not {chain[0].ndim, chain[-1].ndim} <= {1, 2}:
        raise ShapeError("multi_dot takes matrices, and a vector at either end.")
    sizes = [math.prod(chain[0].shape[:-1]), *map(len, chain[1:]), math.prod(chain[-1].shape[1:])]
    # The fewest multiplications for each run of the chain, and where to split it for that.
    best = {(i, i + 1): (0, i) for i in range(len(chain))}
    for length in range(2, len(chain) + 1):
        for i, j in enumerate(range(length, len(chain) + 1)):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Value:
        k = best[i, j][1]
        return chain[i] if j == i + 1 else _matmul(product(i, k), product(k, j))

    return product(0, len(chain))
