"""Polynomials as vectors of coefficients, highest power first."""

import math
from typing import Any

import numpy as np

from autograd_lite._core import Value
from autograd_lite._numpy.linalg import inv, least_squares
from autograd_lite._numpy.registry import composes, constant, is_degenerate
from autograd_lite._numpy.shapes import broadcasted, reshaped, with_ndim
from autograd_lite._ops.elementwise import cast
from autograd_lite._ops.mathematics import floating_dtype
from autograd_lite._ops.shapes import pad_with
from autograd_lite._tensor.tensor import as_value
from autograd_lite.errors import ShapeError


def _coefficients(name: str, p: Any) -> Value:
    p = with_ndim(as_value(p), 1)
    if p.ndim != 1:
        raise ShapeError(f"{name}: the coefficients have shape {p.shape}, not one axis.")
    return p


def _trimmed(name: str, p: Value, tolerance: float) -> Value:
    """`p` without the leading zeros that NumPy drops."""
    while len(p) > 1 and is_degenerate(abs(p[0]) <= tolerance, f"{name}: a leading term is 0"):
        p = p[1:]
    return p


@composes(np.polyval)
def _polyval(p: Value, x: Any) -> Value:
    total = np.zeros_like(x := as_value(x))
    for coefficient in as_value(p):
        total = total * x + coefficient
    return total


def _aligned(name: str, *polynomials: Any) -> list[Value]:
    parts = [_coefficients(name, p) for p in polynomials]
    return [pad_with(p, [(max(map(len, parts)) - len(p), 0)]) for p in parts]


@composes(np.polyadd)
def _polyadd(a1: Value, a2: Value) -> Value:
    return np.add(*_aligned("polyadd", a1, a2))


@composes(np.polysub)
def _polysub(a1: Value, a2: Value) -> Value:
    return np.subtract(*_aligned("polysub", a1, a2))


@composes(np.polymul)
def _polymul(a1: Value, a2: Value) -> Value:
    a, b = (_trimmed("polymul", _coefficients("polymul", p), 0) for p in (a1, a2))
    return np.convolve(a, b)


@composes(np.polydiv)
def _polydiv(u: Value, v: Value) -> tuple[Value, Value]:
    u, v = _coefficients("polydiv", u), _coefficients("polydiv", v)
    u, degree = cast(u, floating_dtype(u, v)), len(v) - 1
    if len(u) <= degree:
        return np.zeros_like(u, shape=1), _trimmed("polydiv", u, 1e-8)
    leading, tail, rest, quotient = v[0], v[1:], u[:degree], []
    for i in range(degree, len(u)):
        rest = np.concatenate([rest, u[i : i + 1]])
        quotient.append(rest[0] / leading)
        rest = rest[1:] - quotient[-1] * tail
    remainder = _trimmed("polydiv", rest, 1e-8) if degree else np.zeros_like(rest, shape=1)
    return np.stack(quotient), remainder


@composes(np.polyder)
def _polyder(p: Value, m: int = 1) -> Value:
    if m < 0:
        raise ValueError(f"polyder: the order cannot be {m}. Use polyint.")
    p = _coefficients("polyder", p)
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@composes(np.polyint)
def _polyint(p: Value, m: int = 1, k: Any = None) -> Value:
    p, constants = _coefficients("polyint", p), _coefficients("polyint", 0.0 if k is None else k)
    if m < 0 or 1 < len(constants) < m:
        raise ValueError(f"polyint: order {m} needs one constant, or one for each integration.")
    constants = broadcasted(constants, (m,)) if len(constants) == 1 else constants
    for i in range(m):
        p = np.concatenate([p / np.arange(len(p), 0, -1), constants[i : i + 1]])
    return p


@composes(np.polyfit)
def _polyfit(
    x: Value, y: Value, deg: int, rcond: Any = None, full: bool = False, w: Any = None,
    cov: Any = False,
) -> Any:  # fmt: skip
    x, y, order = as_value(x) + 0.0, as_value(y), int(deg) + 1
    if order < 1 or x.ndim != 1 or not x.size or y.ndim > 2 or y.shape[:1] != x.shape:
        raise ShapeError(f"polyfit: cannot fit degree {deg} to shapes {x.shape} and {y.shape}.")
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    design, targets = np.vander(x, order), reshaped(y, (len(y), math.prod(y.shape[1:])))
    if w is not None:
        if np.shape(w) != x.shape:
            raise ShapeError(f"polyfit: weights of shape {np.shape(w)} for {len(x)} points.")
        design, targets = design * as_value(w)[:, None], targets * as_value(w)[:, None]
    scale = np.linalg.norm(design, axis=0)  # columns of one length are better conditioned
    design = design / scale
    solution, details = least_squares(design, targets, rcond)
    fit = reshaped(solution / scale[:, None], (order, *y.shape[1:]))
    if full:
        return fit, *details(), constant(rcond, fit)
    if not cov:
        return fit
    covariance = inv(design.T @ design) / np.outer(scale, scale)
    covariance = covariance[..., None] if y.ndim == 2 else covariance
    if cov == "unscaled":
        return fit, covariance
    if len(x) <= order:
        raise ValueError(f"polyfit: a covariance needs more than {order} points.")
    return fit, covariance * (details()[0] / (len(x) - order))
