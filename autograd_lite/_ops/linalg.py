"""Inverses and determinants, of stacks of matrices of a floating type."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lite._core import Op, Shape, Value
from autograd_lite._core.dtypes import dtype_of, is_complex
from autograd_lite._ops.elementwise import conjugate, imag
from autograd_lite._ops.scans import like_operand, product_of_others


def stacked(name: str, forward: Callable[..., Value], *rules: Any, **details: Any) -> Op:
    """A primitive that works on each matrix of a stack, and so is its own rule for `vmap`."""
    op = Op(name, forward, rules=rules, **details)
    op.batch = op
    return op


def conj(x: Value) -> Value:
    """The complex conjugate, at no cost for a real value."""
    return conjugate(x) if is_complex(x) else x


def adjoint(x: Value) -> Value:
    """The conjugate transpose."""
    return conj(x).mT


def identity(x: Value) -> np.ndarray:
    """The identity matrix that can multiply `x` from the right."""
    return np.eye(x.shape[-1], dtype=real_dtype(x))


def real_dtype(x: Value) -> np.dtype:
    """The dtype of the real part."""
    return np.finfo(x.dtype).dtype


def _scalars(x: Value) -> Value:
    """One number per matrix, in a shape that multiplies the matrices."""
    return x.reshape(*x.shape, 1, 1)


def _trace(x: Value) -> Value:
    return (x * identity(x)).sum((-2, -1), keepdims=True)


def _inv_rule(g: Value, out: Value) -> Value:
    return -(out.mT @ g @ out.mT)


def _lower_inverse(x: np.ndarray) -> np.ndarray:
    """Blockwise, which is mostly matrix products, and several times faster than elimination."""
    half = x.shape[-1] // 2
    if half <= 16:
        return np.linalg.inv(x)
    out = np.zeros(x.shape, x.dtype)
    top = out[..., :half, :half] = _lower_inverse(x[..., :half, :half])
    bottom = out[..., half:, half:] = _lower_inverse(x[..., half:, half:])
    out[..., half:, :half] = -bottom @ (x[..., half:, :half] @ top)
    return out


inv = stacked("inv", np.linalg.inv, _inv_rule, infer=like_operand, may_raise=True)
lower_inv = stacked("lower_inv", _lower_inverse, _inv_rule, infer=like_operand, label="inv")


def _solve_backward(g: Value, a: Value, out: Value, wanted: list[bool]) -> list[Value]:
    db = solve(a.mT, g)
    return [-db @ out.mT if wanted[0] else None, db]


def _infer_solve(a: Value, b: Value) -> tuple[Shape, np.dtype]:
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]), dtype_of(a, b)


# `a` and `b` have equally many axes.
solve = stacked(
    "solve",
    np.linalg.solve,
    operands="a b",
    backward=_solve_backward,
    infer=_infer_solve,
    may_raise=True,
)


def _pinv_rule(g: Value, x: Value, out: Value) -> Value:
    """Golub and Pereyra's derivative, for a matrix whose rank stays the same."""
    g_star, (rows, columns) = g.mT, x.shape[-2:]
    inner = out @ g_star  # columns x columns, so a tall matrix makes nothing large
    if rows < columns:
        return _pinv_rule(g_star, x.mT, out.mT).mT
    left = (g_star - x @ inner) @ (out @ adjoint(out))
    right = adjoint(out) @ (inner - inner @ (out @ x))
    return conj(left + right) - (inner @ out).mT


pinv = stacked(
    "pinv",
    lambda x, rcond: np.linalg.pinv(x, rcond),
    _pinv_rule,
    infer=lambda x, rcond: ((*x.shape[:-2], x.shape[-1], x.shape[-2]), x.dtype),
    may_raise=True,
)


def _svd_with_phase(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The SVD, and det(u @ vh). A matrix that is not finite gets NaN for the latter."""
    finite = np.isfinite(x).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(finite, x, 0))
    return u, s, vh, np.where(finite, _scalars(np.linalg.det(u @ vh)), np.nan)


def _is_nonsingular(determinant: Value) -> bool:
    size = np.abs(determinant)
    return bool(np.all((np.finfo(size.dtype).tiny < size) & (size < np.inf)))


def _cofactors(x: np.ndarray, determinant: np.ndarray) -> np.ndarray:
    if _is_nonsingular(determinant):
        return _scalars(np.asarray(determinant)) * np.linalg.inv(x).mT
    u, s, vh, phase = _svd_with_phase(x)
    return phase * conj((u * product_of_others(s)[..., None, :]) @ vh)


def _cofactor_change(x: np.ndarray, direction: np.ndarray) -> np.ndarray:
    # In the singular basis, entry (i, j) has the product of all singular values but i and j.
    u, s, vh, phase = _svd_with_phase(x)
    eye = identity(x)
    products = product_of_others(np.where(eye, 1, s[..., None, :])) * (1 - eye)
    rotated = adjoint(u) @ direction @ adjoint(vh)
    diagonal = products @ np.diagonal(rotated, 0, -2, -1)[..., None]
    return phase * (conj(u) @ (diagonal * eye - rotated.mT * products) @ conj(vh))


def _third_derivative(g: Value, x: Value, direction: Value) -> Value:
    inverse = inv(x)
    p, q = inverse @ g, inverse @ direction
    scale = _trace(p) * _trace(q) - _trace(p @ q)
    inner = scale * identity(x) - _trace(q) * p - _trace(p) * q + p @ q + q @ p
    return _scalars(det(x)) * (inner @ inverse).mT


# The first two derivatives hold for singular matrices too. `determinant` only saves work.
det = stacked(
    "det",
    np.linalg.det,
    lambda g, x, out: _scalars(g) * cofactors(x, out),
    infer=lambda x: (x.shape[:-2], x.dtype),
)
cofactors = stacked(
    "cofactors",
    _cofactors,
    lambda g, x: cofactor_change(x, g),
    None,
    operands="x determinant",
    infer=lambda x, determinant: like_operand(x),
)
cofactor_change = stacked(
    "cofactor_change",
    _cofactor_change,
    _third_derivative,
    lambda g, x: cofactor_change(x, g),
    operands="x direction",
    infer=lambda x, direction: like_operand(x),
)


def _slogdet_rule(g: Value, x: Value, out: Value) -> Value:
    weight = g[1] + 1j * imag(g[0] * out[0]) if is_complex(x) else g[1]
    return _scalars(weight) * inv(x).mT


slogdet = stacked(
    "slogdet",
    lambda x: tuple(np.linalg.slogdet(x)),
    _slogdet_rule,
    multiple=True,
    infer=lambda x: [(x.shape[:-2], x.dtype), (x.shape[:-2], real_dtype(x))],
)
