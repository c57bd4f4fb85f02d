"""Cholesky, QR, eigenvalue and singular value decompositions of stacks of matrices.

The rules are the textbook's, which are written for conjugated gradients. So each conjugates the
gradients that it gets, and its result. A gauge is a choice that a decomposition leaves open, such
as the phase of a complex vector.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autograd_lite._core import Shape, ThreadState, Value
from autograd_lite._core.dtypes import dtype_of, is_complex
from autograd_lite._ops.elementwise import (
    cast,
    imag,
    maximum,
    require,
    stop_gradient,
    where,
    zero_wins,
)
from autograd_lite._ops.linalg import adjoint, conj, identity, lower_inv, real_dtype, solve, stacked
from autograd_lite._ops.scans import like_operand
from autograd_lite._ops.shapes import concatenate
from autograd_lite.errors import GradientError

Inferred = list[tuple[Shape, np.dtype]]


class RuleState(ThreadState):
    transposing = False  # g is a placeholder, so what has no derivative gets NaN, not an error


rule_state = RuleState()


def _lower_half(x: Value) -> Value:
    """The lower triangle, with half of the diagonal."""
    return x * (np.tri(x.shape[-1], dtype=real_dtype(x)) - identity(x) / 2)


def _onto_lower(gradient: Value) -> Value:
    """The gradient of a Hermitian matrix, as that of the triangle which NumPy reads."""
    return conj(_lower_half(gradient + adjoint(gradient)))


def _row(x: Value) -> Value:
    return x[..., None, :]


def _cholesky_rule(g: Value, out: Value) -> Value:
    inverse = lower_inv(out)
    return _onto_lower(adjoint(inverse) @ _lower_half(adjoint(out) @ conj(g)) @ inverse)


cholesky = stacked(
    "cholesky", np.linalg.cholesky, _cholesky_rule, infer=like_operand, may_raise=True
)


class _GaugeDependent(NamedTuple):
    name: str

    def __call__(self, _: np.ndarray) -> GradientError:
        return GradientError(
            f"{self.name}: the result depends on an arbitrary choice (the phase of a complex "
            "vector, or the basis of the extra columns of a full decomposition), so it has no "
            'gradient. Use full_matrices=False or mode="reduced", and magnitudes or projectors.'
        )


def require_gauge_invariant(name: str, change: Value, scales: Sequence[Value]) -> None:
    """Raise unless the `change` that another gauge makes is only a rounding error of `scales`."""
    if change.size:
        scale = functools.reduce(maximum, [abs(stop_gradient(x)).max() for x in scales if x.size])
        large = abs(stop_gradient(change)).max() > scale * np.finfo(change.dtype).eps ** 0.4
        require(large, ~large, error=_GaugeDependent(name))


def _gauge_tangent(basis: Value, count: int, phases: bool) -> Value:
    """The tangent of a rotation of the columns after `count`, and with `phases` of each phase."""
    size, has_phase = basis.shape[-1], is_complex(basis)
    if size - count < 2 - has_phase and not phases:
        return None
    noise = np.cos(np.arange(1.0, size * size + 1) ** 2).reshape(size, size)  # no pattern to cancel
    skew = noise - noise.T + (1j * (noise + noise.T) if has_phase else 0)
    skew[:count] = skew[:, :count] = 0
    if phases:
        skew[range(count), range(count)] = 1j * np.sqrt(np.arange(2.0, count + 2))
    return basis @ skew.astype(basis.dtype)


def _qr_gauge(out: Value) -> list[Value] | None:
    change = _gauge_tangent(out[0], min(out[1].shape[-2:]), phases=False)
    return None if change is None else [change, None]


def _svd_gauge(out: Value) -> list[Value] | None:
    count, phases = out[1].shape[-1], is_complex(out[0])
    u, v = (_gauge_tangent(basis, count, phases) for basis in (out[0], adjoint(out[2])))
    return None if u is None and v is None else [u, None, None if v is None else adjoint(v)]


def _fixed_gauge(out: Value) -> None:
    """Eigenvectors have a gauge only among repeated values, which `_divide_by_gaps` handles."""


def _thin_basis(name: str, basis: Value, g: Value, count: int) -> tuple[Value, Value]:
    """The first columns of an orthonormal basis, with the others' gradient moved into theirs."""
    if basis.shape[-1] == count:
        return basis, g
    first, extra, g_extra = basis[..., :count], basis[..., count:], g[..., count:]
    if extra.shape[-1] > 1 or is_complex(basis):
        overlap = adjoint(extra) @ g_extra
        require_gauge_invariant(name, overlap - adjoint(overlap), [g_extra])
    return first, g[..., :count] - extra @ (adjoint(g_extra) @ first)


def _qr_rule(g: Value, out: Value) -> Value:
    count = min(out[1].shape[-2:])
    q, gq = _thin_basis("qr", out[0], conj(g[0]), count)
    r, gr = out[1][..., :count, :], conj(g[1])[..., :count, :]
    wide = r.shape[-1] > count
    if wide:  # the further columns are q.H times those of the operand
        (r, rest), (gr, g_rest) = ((x[..., :count], x[..., count:]) for x in (r, gr))
        gq = gq + q @ (rest @ adjoint(g_rest))
    half = _lower_half(r @ adjoint(gr) - adjoint(gq) @ q)
    gradient = (gq + q @ (half + adjoint(half))) @ lower_inv(adjoint(r))
    return conj(concatenate(gradient, q @ g_rest, axis=q.ndim - 1) if wide else gradient)


def _infer_qr(x: Value, complete: bool) -> Inferred:
    *stack, rows, columns = x.shape
    count = rows if complete else min(rows, columns)
    return [((*stack, rows, count), x.dtype), ((*stack, count, columns), x.dtype)]


qr = stacked(
    "qr",
    lambda x, complete: tuple(np.linalg.qr(x, "complete" if complete else "reduced")),
    _qr_rule,
    multiple=True,
    infer=_infer_qr,
    gauge=_qr_gauge,
)


def _column_norms(g: Value) -> Value:
    """The 1-norm of each column of a gradient: 0 if nothing depends on that column."""
    return abs(stop_gradient(g)).sum(-2, keepdims=True)


def _is_zero(g: Value) -> bool:
    """Whether a gradient is known to be zero, as is that of a result which nothing reads."""
    return isinstance(g, np.ndarray) and not g.any()


def _repeated_values(_: np.ndarray) -> GradientError:
    return GradientError(
        "this matrix has eigenvalues or singular values that are equal to rounding, so their "
        "vectors have no derivative, and the values no second one. Use only the vectors of "
        "distinct values, or part them: add a small diagonal whose entries differ."
    )


def _divide_by_gaps(coupling: Value, values: Value, sizes: Value) -> Value:
    """coupling[i, j] / (values[j] - values[i]) off the diagonal. `sizes` are those of its terms.

    Equal values have no derivative for their vectors, which is harmless if neither is used.
    Where rounding alone separates them, one rounding error over another would be a plausible
    wrong number, so such a gap counts as 0 too.
    """
    if not values.size:
        return coupling
    gaps = where(np.eye(values.shape[-1], dtype=bool), np.inf, _row(values) - values[..., None])
    sizes, widths, eps = sizes + sizes.mT, abs(stop_gradient(gaps)), np.finfo(values.dtype).eps
    terms = abs(stop_gradient(coupling)) / where(widths == 0, np.inf, widths)
    close = widths <= eps**0.75 * abs(_row(stop_gradient(values))).max(-1, keepdims=True)
    swamped = 100 * eps * sizes >= where(close, widths, 0) * terms.max((-2, -1), keepdims=True)
    repeated = close & swamped
    if not rule_state.transposing:
        lost = (repeated & (sizes != 0)).any()
        require(lost, ~lost, error=_repeated_values)
    with np.errstate(divide="ignore", invalid="ignore"):
        return zero_wins(sizes, coupling / where(repeated, 0, gaps))


def _with_fixed_phase(vectors: Value, g: Value, anchor: Value) -> Value:
    """Account for each complex vector being rotated until its entry `anchor` is real."""
    g_phase = imag((conj(vectors) * g).sum(-2, keepdims=True))
    pivot = where(anchor, vectors.real, 0).sum(-2, keepdims=True)
    return g - 1j * where(anchor & (pivot != 0), g_phase / where(pivot == 0, 1, pivot), 0)


def _eigh_rule(g: Value, out: Value, upper: bool) -> Value:
    (values, vectors), g_vectors = out, conj(g[1])
    if _is_zero(g_vectors):
        return _through_eigenvalues(g[0], vectors, upper)
    if is_complex(vectors):
        size = values.shape[-1]
        anchor = np.arange(size)[:, None] == (size - 1 if upper else 0)
        g_vectors = _with_fixed_phase(vectors, g_vectors, anchor)
    overlap = adjoint(vectors) @ g_vectors
    coupling = _divide_by_gaps((overlap - adjoint(overlap)) / 2, values, _column_norms(g_vectors))
    gradient = vectors @ (coupling + _row(g[0]) * identity(vectors)) @ adjoint(vectors)
    return _onto_triangle(gradient, upper)


def _onto_triangle(gradient: Value, upper: bool) -> Value:
    return _onto_lower(gradient.mT).mT if upper else _onto_lower(gradient)


def _through_eigenvalues(g: Value, vectors: Value, upper: bool) -> Value:
    return _onto_triangle((vectors * _row(g)) @ adjoint(vectors), upper)


eigh = stacked(
    "eigh",
    lambda x, upper: tuple(np.linalg.eigh(x, "U" if upper else "L")),
    _eigh_rule,
    multiple=True,
    infer=lambda x, upper: [(x.shape[:-1], real_dtype(x)), like_operand(x)],
    gauge=_fixed_gauge,
    may_raise=True,
)
eigvalsh = stacked(
    "eigvalsh",
    lambda x, upper: np.linalg.eigvalsh(x, "U" if upper else "L"),
    lambda g, x, upper: _through_eigenvalues(g, eigh(x, upper=upper)[1], upper),
    infer=lambda x, upper: (x.shape[:-1], real_dtype(x)),
    may_raise=True,
)


def _eig_rule(g: Value, out: Value) -> Value:
    (values, vectors), size = out, out[0].shape[-1]
    if _is_zero(g[1]):
        return solve(vectors.mT, g[0][..., None] * vectors.mT)
    # Each vector has length 1, and its largest entry is real.
    sizes = where(vectors.imag == 0, abs(vectors), 0)
    anchor = np.arange(size)[:, None] == _row(sizes.argmax(-2))
    g_vectors = _with_fixed_phase(vectors, conj(g[1]), anchor)
    along = (conj(vectors) * g_vectors).real.sum(-2, keepdims=True)
    coupling = adjoint(vectors) @ (g_vectors - vectors * along)
    inner = _divide_by_gaps(coupling, conj(values), _column_norms(g[1]))
    inner = inner + _row(conj(g[0])) * identity(vectors)
    return conj(solve(adjoint(vectors), inner @ adjoint(vectors)))


# The results are always complex.
eig = stacked(
    "eig",
    lambda x: tuple(cast(part, dtype_of(x, 1j)) for part in np.linalg.eig(x)),
    _eig_rule,
    multiple=True,
    infer=lambda x: [(x.shape[:-1], dtype_of(x, 1j)), (x.shape, dtype_of(x, 1j))],
    gauge=_fixed_gauge,
    may_raise=True,
)


def _svd_rule(g: Value, out: Value) -> Value:
    s, count = out[1], out[1].shape[-1]
    if _is_zero(g[0]) and _is_zero(g[2]):
        return _through_singular_values(g[1], *out)
    u, gu = _thin_basis("svd", out[0], conj(g[0]), count)
    v, gv = _thin_basis("svd", adjoint(out[2]), g[2].mT, count)
    ugu, vgv = adjoint(u) @ gu, adjoint(v) @ gv
    skew_u, skew_v = ugu - adjoint(ugu), vgv - adjoint(vgv)
    used, eye = _column_norms(gu) + _column_norms(gv), identity(u)
    sizes = used * (_row(stop_gradient(s)) + np.finfo(s.dtype).smallest_normal ** 0.5)
    coupling = skew_u * _row(s) + s[..., None] * skew_v
    inner = _divide_by_gaps(coupling, s * s, sizes) + _row(g[1]) * eye
    if is_complex(u):
        require_gauge_invariant("svd", (skew_u + skew_v) * eye, [gu, gv])
        inner = inner + zero_wins(used, (skew_u - skew_v) * eye / (4 * _row(s)))
    left = u @ inner
    if u.shape[-2] > count:
        left = left + zero_wins(_column_norms(gu), (gu - u @ ugu) / _row(s))
    gradient = left @ adjoint(v)
    if v.shape[-2] > count:
        gradient = gradient + u @ adjoint(zero_wins(_column_norms(gv), (gv - v @ vgv) / _row(s)))
    return conj(gradient)


def _infer_svd(x: Value, complete: bool) -> Inferred:
    *stack, rows, columns = x.shape
    count = min(rows, columns)
    return [
        ((*stack, rows, rows if complete else count), x.dtype),
        ((*stack, count), real_dtype(x)),
        ((*stack, columns if complete else count, columns), x.dtype),
    ]


def _through_singular_values(g: Value, u: Value, s: Value, vh: Value) -> Value:
    return conj((u[..., : s.shape[-1]] * _row(g)) @ vh[..., : s.shape[-1], :])


svd = stacked(
    "svd",
    lambda x, complete: tuple(np.linalg.svd(x, complete)),
    _svd_rule,
    multiple=True,
    infer=_infer_svd,
    gauge=_svd_gauge,
    may_raise=True,
)
svdvals = stacked(
    "svdvals",
    np.linalg.svdvals,
    lambda g, x: _through_singular_values(g, *svd(x, complete=False)),
    infer=lambda x: _infer_svd(x, False)[1],
    may_raise=True,
)
