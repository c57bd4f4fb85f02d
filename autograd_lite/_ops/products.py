"""Products of matrices and vectors. `matmul` takes two or more axes; the leading ones broadcast."""

import math

import numpy as np

from autograd_lite._core import BILINEAR, Op, Shape, Value
from autograd_lite._core.dtypes import dtype_of
from autograd_lite._ops.batching import align
from autograd_lite._ops.shapes import stack

BLAS_THREADED = 2**18
"""The multiplications above which OpenBLAS wakes its threads, which then spin on our cores."""


def as_rows(x: Value) -> Value:
    """`x` as one matrix, with all its leading axes merged."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def times_matrix(a: Value, b: Value) -> Value:
    """`a @ b` for a matrix `b`, as one product, which beats a stack of small ones.

    A product that would only just wake BLAS's threads goes in blocks of rows that do not.
    """
    if a.ndim != 2:
        return times_matrix(as_rows(a), b).reshape(*a.shape[:-1], b.shape[1])
    middling = BLAS_THREADED < len(a) * b.size <= 8 * BLAS_THREADED and b.size <= BLAS_THREADED / 8
    if not middling or type(a) is not np.ndarray or type(b) is not np.ndarray:
        return a @ b
    rows = BLAS_THREADED // b.size
    return np.concatenate([a[start : start + rows] @ b for start in range(0, len(a), rows)])


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.shape[-1] == 1 == b.shape[-2]:  # an outer product, at which matmul is slow
        return a * b
    return times_matrix(a, b) if b.ndim == 2 else a @ b


def _right_rule(g: Value, a: Value, b_shape: Shape) -> Value:
    return matmul(as_rows(a).mT, as_rows(g)) if len(b_shape) == 2 else a.mT @ g


def _batch(mapped: list[bool], a: Value, b: Value) -> Value:
    if not mapped[0] and a.ndim == 2:  # with the shared matrix on the right it is one large product
        return matmul(b.mT, a.mT).mT
    ndim = max(a.ndim - mapped[0], b.ndim - mapped[1])
    a, b = align(a, ndim) if mapped[0] else a, align(b, ndim) if mapped[1] else b
    # Per-example weight gradients are outer products, which matmul would take one at a time.
    return a * b if a.shape[-1] == b.shape[-2] == 1 else matmul(a, b)


def _infer(a: Value, b: Value) -> tuple[Shape, np.dtype]:
    leading = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return (*leading, a.shape[-2], b.shape[-1]), dtype_of(a, b)


def matmul_hint(a: Shape, b: Shape) -> str | None:
    """What is wrong with multiplying these shapes, which may also be vectors'."""
    if not a or not b:
        return f"shapes {a} and {b}: a scalar has no matrix product. Use * to scale."
    inner = b[-2] if len(b) > 1 else b[0]
    if a[-1] != inner:
        if a[-1] == b[-1]:
            fix = "Transpose the right operand: a @ b.T."
        elif len(a) > 1 and a[-2] == inner:
            fix = "Transpose the left operand: a.T @ b."
        elif len(a) > 1 and a[-2] == b[-1]:
            fix = "Swap the operands: b @ a."
        else:
            fix = "Check the layer's input size."
        return f"cannot multiply {a} by {b}: {a[-1]} columns against {inner} rows. {fix}"
    if any(1 != i != j != 1 for i, j in zip(a[-3::-1], b[-3::-1], strict=False)):
        return f"the batch axes of {a} and {b} do not broadcast: sizes must be equal or 1."
    return None


matmul: Op = Op(
    "matmul",
    _matmul,
    BILINEAR,
    [lambda g, b: matmul(g, b.mT), _right_rule],
    formula="{a} @ {b}",
    infer=_infer,
    batch_shared=_batch,
    hint=matmul_hint,
)


def _matvec(a: Value, b: Value) -> Value:
    if type(a) is np.ndarray and type(b) is np.ndarray:
        return a @ b
    return matmul(as_rows(a), b[:, None]).reshape(a.shape[:-1])


def _outer(a: Value, b: Value) -> Value:
    """As a matrix product, so that the compiler can merge those of a loop into one."""
    return matmul(a[..., None], b[None])


def _vector_rule(g: Value, a: Value) -> Value:
    return g * a if a.ndim == 1 else vecmat(g.reshape(g.size) if g.ndim > 1 else g, as_rows(a))


# Each is one node in place of four. In the first `b` is a vector, and `a` has any number of axes.
matvec = Op(
    "matvec",
    _matvec,
    BILINEAR,
    [lambda g, b: _outer(g, b) if g.ndim else g * b, _vector_rule],
    formula="{a} @ {b}",
    label="matmul",
    hint=matmul_hint,
    composite=True,
)
vecmat = Op(
    "vecmat",
    lambda a, b: matmul(a[None], b)[0],
    BILINEAR,
    [lambda g, b: matvec(b, g), lambda g, a: _outer(a, g)],
    formula="{a} @ {b}",
    label="matmul",
    hint=matmul_hint,
    composite=True,
)


def _cross(a: Value, b: Value) -> Value:
    (a0, a1, a2), (b0, b1, b2) = ([x[..., i] for i in range(3)] for x in (a, b))
    parts = a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0
    return stack(*parts, axis=parts[0].ndim)


# Along the last axis, whose size is 3.
cross: Op = Op(
    "cross", _cross, BILINEAR, [lambda g, b: cross(b, g), lambda g, a: cross(g, a)], composite=True
)
