"""`numpy.linalg`, but for its norms and products."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from autograd_lite._core import Value
from autograd_lite._core.dtypes import dtype_of, is_complex
from autograd_lite._numpy.norms import matrix_norm
from autograd_lite._numpy.reductions import as_floating
from autograd_lite._numpy.registry import (
    composes,
    constant,
    is_degenerate,
    refuse_option,
    values_of,
)
from autograd_lite._numpy.selecting import gather
from autograd_lite._numpy.shapes import broadcasted, flattened, moveaxis, reshaped, with_ndim
from autograd_lite._ops import decompositions
from autograd_lite._ops import elementwise as ew
from autograd_lite._ops import linalg as ops
from autograd_lite._ops.elementwise import cast
from autograd_lite._tensor.grad_mode import is_grad_enabled
from autograd_lite._tensor.tensor import as_value
from autograd_lite.errors import ShapeError, UnsupportedError


class EigResult(NamedTuple):
    eigenvalues: Value
    eigenvectors: Value


class QRResult(NamedTuple):
    Q: Value
    R: Value


class SlogdetResult(NamedTuple):
    sign: Value
    logabsdet: Value


class SVDResult(NamedTuple):
    U: Value
    S: Value
    Vh: Value


def _floating(name: str, a: Any) -> Value:
    a = as_value(a)
    if a.dtype.char in "egG":
        raise UnsupportedError(f"{name}: linalg works in float32 and float64, not {a.dtype}.")
    return as_floating(a)


def _matrices(name: str, a: Any) -> Value:
    a = _floating(name, a)
    if a.ndim < 2:
        raise LinAlgError(f"{name}: shape {a.shape} is not a matrix or a stack of them.")
    return a


def _square(name: str, a: Any) -> Value:
    a = _matrices(name, a)
    if a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"{name}: the last two axes of shape {a.shape} must be equally long.")
    return a


@composes(np.linalg.inv)
def inv(a: Value) -> Value:
    return ops.inv(_square("inv", a))


@composes(np.linalg.det)
def _det(a: Value) -> Value:
    return ops.det(_square("det", a))


@composes(np.linalg.slogdet)
def _slogdet(a: Value) -> SlogdetResult:
    return SlogdetResult(*ops.slogdet(_square("slogdet", a)))


@composes(np.linalg.solve)
def _solve(a: Value, b: Value) -> Value:
    a, b = _square("solve", a), _floating("solve", b)
    columns = reshaped(b, (len(b), 1)) if b.ndim == 1 else b
    if b.ndim == 0 or columns.shape[-2] != a.shape[-1]:
        raise ShapeError(
            f"solve: a has shape {a.shape}, so b needs {a.shape[-1]} rows, but has shape "
            f"{b.shape}. For a stack of vectors, pass b[..., None]."
        )
    ndim, dtype = max(a.ndim, columns.ndim), dtype_of(a, b)
    x = ops.solve(with_ndim(cast(a, dtype), ndim), with_ndim(cast(columns, dtype), ndim))
    return reshaped(x, x.shape[:-1]) if b.ndim == 1 else x


def _hermitian(a: Value) -> Value:
    """The matrix that NumPy takes `a` for when it reads only the lower triangle."""
    below = np.tril(a, -1)
    return below + ops.adjoint(below) + a.real * ops.identity(a)


@composes(np.linalg.pinv)
def _pinv(a: Value, rcond: Any = None, hermitian: bool = False, *, rtol: Any = 1e-15) -> Value:
    a = _hermitian(_square("pinv", a)) if hermitian else _matrices("pinv", a)
    cutoff = rtol if rcond is None else rcond
    if cutoff is None:
        cutoff = max(a.shape[-2:]) * np.finfo(a.dtype).eps
    if np.ndim(cutoff):
        raise UnsupportedError("pinv: on a Tensor, rcond= and rtol= must be single numbers.")
    return ops.pinv(a, rcond=float(cutoff))


def least_squares(a: Any, b: Any, rcond: Any) -> tuple[Value, Callable[[], tuple[Value, ...]]]:
    """The solution, and a function that gives the rest of what `np.linalg.lstsq` returns."""
    a, b = _matrices("lstsq", a), _floating("lstsq", b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise LinAlgError(f"lstsq: shapes {a.shape} and {b.shape} are not (m, n) and (m[, k]).")
    a, (rows, columns), eps = cast(a, dtype_of(a, b)), a.shape, np.finfo(np.float64).eps
    rcond = float(eps * max(rows, columns) if rcond is None else eps if rcond < 0 else rcond)
    x = ops.pinv(a, rcond=rcond) @ b

    def details() -> tuple[Value, ...]:
        s = decompositions.svdvals(a)
        rank = (s > rcond * s[:1]).sum(dtype=np.int32)
        if rows <= columns or is_degenerate(rank < columns, "lstsq: the matrix lacks full rank"):
            return constant(np.zeros(0, s.dtype), x), rank, s
        return with_ndim(np.square(abs(b - a @ x)).sum(0), 1), rank, s

    return x, details


@composes(np.linalg.lstsq)
def _lstsq(a: Value, b: Value, rcond: Any = None) -> tuple[Value, ...]:
    x, details = least_squares(a, b, rcond)
    return x, *details()


@composes(np.linalg.cholesky)
def _cholesky(a: Value, *, upper: bool = False) -> Value:
    a = _square("cholesky", a)
    return decompositions.cholesky(a.mT).mT if upper else decompositions.cholesky(a)


@composes(np.linalg.qr)
def _qr(a: Value, mode: str = "reduced") -> Any:
    refuse_option("qr", "mode", mode, "reduced", "complete", "r")
    result = QRResult(*decompositions.qr(_matrices("qr", a), complete=mode == "complete"))
    return result.R if mode == "r" else result


def _is_upper(triangle: str) -> bool:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f'UPLO must be "L" or "U", not {triangle!r}.')
    return triangle.upper() == "U"


@composes(np.linalg.eigh)
def _eigh(a: Value, UPLO: str = "L") -> EigResult:
    return EigResult(*decompositions.eigh(_square("eigh", a), upper=_is_upper(UPLO)))


def _needs_vectors(a: Value) -> bool:
    """Whether a backward pass is likely, which would otherwise decompose `a` a second time."""
    return getattr(a, "requires_grad", False) and is_grad_enabled()


@composes(np.linalg.eigvalsh)
def _eigvalsh(a: Value, UPLO: str = "L") -> Value:
    a, upper = _square("eigvalsh", a), _is_upper(UPLO)
    if _needs_vectors(a):
        return decompositions.eigh(a, upper=upper)[0]
    return decompositions.eigvalsh(a, upper=upper)


@composes(np.linalg.eig)
def _eig(a: Value) -> EigResult:
    values, vectors = decompositions.eig(_square("eig", a))
    narrows = np.isrealobj(np.linalg.eigvals([[1.0]]))  # newer NumPys always give complex results
    if narrows and not is_complex(a) and not values_of(values).imag.any():
        return EigResult(values.real, vectors.real)
    return EigResult(values, vectors)


@composes(np.linalg.eigvals)
def _eigvals(a: Value) -> Value:
    return _eig(a).eigenvalues


def _hermitian_svd(a: Value) -> SVDResult:
    values, vectors = _eigh(a)
    order = np.argsort(abs(values))[..., ::-1]
    values = gather(values, order, values.ndim - 1)
    u = gather(vectors, order[..., None, :], values.ndim)
    return SVDResult(u, abs(values), ops.adjoint(ew.where(values[..., None, :] < 0, -u, u)))


@composes(np.linalg.svd)
def _svd(
    a: Value, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian:
        return _hermitian_svd(a) if compute_uv else np.sort(abs(_eigvalsh(a)))[..., ::-1]
    if not compute_uv:
        return _svdvals(a)
    return SVDResult(*decompositions.svd(_matrices("svd", a), complete=bool(full_matrices)))


@composes(np.linalg.svdvals)
def _svdvals(x: Value) -> Value:
    if _needs_vectors(x := _matrices("svdvals", x)):
        return decompositions.svd(x, complete=False)[1]
    return decompositions.svdvals(x)


@composes(np.linalg.cond)
def _cond(x: Value, p: Any = None) -> Value:
    if _matrices("cond", x).size == 0:
        raise LinAlgError(f"cond: shape {x.shape} is empty.")
    if p in (None, 2, -2):
        s = _svdvals(x)
        singular = s[..., 0] == 0
        with np.errstate(all="ignore"):
            ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        x = _square("cond", x)
        singular = _slogdet(ew.stop_gradient(x)).sign == 0
        x = ew.where(singular[..., None, None], ops.identity(x), x)
        ratio = matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
    return ew.where(singular, np.inf, ratio)


@composes(np.linalg.matrix_power)
def _matrix_power(a: Value, n: int) -> Value:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"matrix_power: shape {a.shape} is not that of square matrices.")
    if (n := operator.index(n)) == 0:
        return broadcasted(constant(np.eye(a.shape[-1], dtype=a.dtype), a), a.shape)
    squares = [a if n > 0 else inv(a)]
    while len(squares) < abs(n).bit_length():
        squares.append(squares[-1] @ squares[-1])
    return functools.reduce(operator.matmul, [x for i, x in enumerate(squares) if abs(n) >> i & 1])


@composes(np.linalg.tensorsolve)
def _tensorsolve(a: Value, b: Value, axes: Sequence[int] | None = None) -> Value:
    a, b = as_value(a), as_value(b)
    a = a if axes is None else moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim - a.ndim :]
    if not a.size == math.prod(shape) ** 2 == b.size**2:
        raise LinAlgError(f"tensorsolve: shapes {a.shape} and {b.shape} make no square system.")
    return reshaped(_solve(reshaped(a, (b.size, b.size)), flattened(b)), shape)


@composes(np.linalg.tensorinv)
def _tensorinv(a: Value, ind: int = 2) -> Value:
    if ind < 1:
        raise ValueError(f"tensorinv: ind must be at least 1, not {ind}.")
    rows, columns = a.shape[:ind], a.shape[ind:]
    return reshaped(inv(reshaped(a, (math.prod(rows), math.prod(columns)))), columns + rows)
