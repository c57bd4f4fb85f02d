"""The case table: one expression per row, which test_properties.py crosses with every property.

An expression names its inputs from `INPUTS`. Run on arrays it is its own reference, unless
`  ==  ` and another expression follow. A row that starts with `? ` has a shape or dtype that
depends on values, so `vmap` and `compile` must refuse it.
"""

# ruff: noqa: E501  (a row cannot be wrapped)

import ast
import zlib
from types import SimpleNamespace

import numpy as np
import scipy.special

import autograd_lite as ag


def _normal(*shape):
    return lambda rng: rng.normal(size=shape)


def _uniform(low, high, *shape):
    return lambda rng: rng.uniform(low, high, shape)


def _complex(*shape):
    return lambda rng: rng.normal(size=shape) + 1j * rng.normal(size=shape)


def _regular(draw):
    """Well conditioned, with a positive definite matrix in either triangle, but not symmetric."""

    def make(rng):
        noise = draw(rng)
        return 0.3 * noise + np.diag(np.arange(3.0, 3 + noise.shape[-1]))

    return make


def _with_nans(rng):
    values = rng.normal(size=(3, 4))
    values[[0, 0, 2], rng.permutation(4)[:3]] = np.nan
    return values


INPUTS = {
    "s": _uniform(0.5, 1.5),
    "v": _normal(4),
    "w": _normal(4),
    "long": _normal(7),
    "rising": lambda rng: np.arange(4) - 1.5 + rng.uniform(-0.3, 0.3, 4),
    "x": _normal(3, 4),
    "y": _normal(3, 4),
    "tall": _normal(5, 3),
    "t": _normal(2, 3, 4),
    "p": _uniform(0.5, 2, 3, 4),  # positive
    "u": _uniform(0.1, 0.9, 3, 4),  # in the unit interval
    "gaps": _with_nans,
    "A": _regular(_normal(3, 3)),
    "As": _regular(_normal(2, 3, 3)),
    "B": _normal(3, 3),
    "z": _complex(3, 4),
    "zv": _complex(4),
    "Z": _regular(_complex(3, 3)),
    "image": _normal(1, 5, 4, 2),
    "filters": _normal(2, 3, 2, 2),
    "i": lambda rng: rng.integers(-3, 3, (3, 2)),
    "labels": lambda rng: rng.integers(0, 3, 4),
    "mask": lambda rng: np.array([rng.permutation([True, True, True, False]) for _ in range(3)]),
}


def assigned(target, key, value):
    target = target + 0 * np.sum(value)  # a copy, which is a tensor if either of them is
    target[key] = value
    return target


def after(action, target):
    """`target` once `action` has changed a copy of it in place."""
    target = target.copy()
    action(target)
    return target


def patches(image, size, stride=1, padding=0, fill=0):
    image = np.pad(image, [(0, 0), (padding,) * 2, (padding,) * 2, (0, 0)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(image, size, (1, 2))[:, ::stride, ::stride]


def _each(template, names):
    return [template.replace("#", name) for name in names.split()]


def rows(text):
    return [row.strip() for row in text.replace(" ;; ", "\n").splitlines() if row.strip()]


_QUANTILE_METHODS = """inverted_cdf averaged_inverted_cdf closest_observation hazen weibull linear
interpolated_inverted_cdf median_unbiased normal_unbiased lower higher midpoint nearest"""

ELEMENTWISE = [
    *_each(
        "np.#(x)",
        """negative positive abs fabs sign cbrt square exp exp2 expm1 sin cos arctan sinh cosh tanh
        arcsinh deg2rad radians rad2deg degrees sinc i0 floor ceil trunc round rint modf frexp
        real imag conj angle real_if_close""",
    ),
    *_each("np.#(p)", "sqrt reciprocal log log2 log10 log1p"),
    *_each("np.#(u)", "tan arcsin arccos arctanh"),
    *_each(
        "np.#(x, v)",
        """add subtract multiply maximum minimum hypot arctan2 logaddexp logaddexp2 copysign
        heaviside less greater_equal equal logical_and logical_xor isclose""",
    ),
    *_each("np.#(x, p)", "divide remainder fmod divmod floor_divide"),
    *_each("np.#(p, v)", "power float_power"),
    *_each("np.#(gaps, v)", "fmax fmin"),
    *_each(
        "np.#(z)",
        """abs sign square reciprocal sqrt exp expm1 log log2 log1p sin cos tanh arcsin arccos arctan
        arcsinh arccosh arctanh sinc real imag conj angle nan_to_num isreal""",
    ),
    *_each("special.#(x)", "erf erfc erfcx expit log_expit ndtr log_ndtr i0 i1 expm1 exp2 cbrt"),
    *_each("special.#(p)", "gammaln loggamma gamma digamma entr log1p"),
    *_each("special.#(u)", "logit erfinv erfcinv ndtri"),
    *_each("special.#(p, u)", "xlogy xlog1py rel_entr beta betaln"),
    *rows("""
    np.arccosh(1 + p) ;; np.sinc(x - x[0, 0]) ;; np.i0(9 * p) ;; np.round(x, 1)
    np.ldexp(x, labels) ;; np.heaviside(mask * 1.0, x) ;; np.nextafter(x, 9) ;; np.signbit(x)
    np.nan_to_num(gaps) ;; np.nan_to_num(np.where(mask, x, -np.inf), neginf=-3) ;; np.isnan(gaps)
    np.clip(x, -0.5, 0.5) ;; np.clip(x, v, w) ;; np.clip(x, None, s) ;; x.clip(min=0)
    np.clip(i, -1, 1000) ;; np.angle(z, deg=True) ;; ? np.real_if_close(x + 1e-40j) ;; 2 ** x
    x ** 3 ;; 1 / p ;; x % 0.7 ;; 3 // p ;; +x ;; z * zv ;; z / (zv + 9) ;; z ** 2 ;; z * x
    np.hypot(x, 2) ;; np.arctan2(1, x) ;; np.logaddexp(0, x) ;; np.float_power(p, 2)
    np.add(x, 1, dtype=np.float64) ;; np.log(x * (2 * mask - 1) ** 2 + 9, out=y * 1, where=mask)
    np.multiply(s, v, out=x * 1) ;; np.divmod(x, p, out=(x * 0, x * 0)) ;; np.where(mask, x, v)
    np.copy(x) ;; x.copy() ;; np.astype(x, complex) ;; x.astype(np.int32) ;; z.astype(bool)
    ag.relu(x)  ==  np.maximum(x, 0)
    ag.sigmoid(x)  ==  special.expit(x)
    ag.erf(x)  ==  special.erf(x)
    """),
]

REDUCTIONS = [
    *_each("np.#(t)", "sum prod max min ptp cumsum cumprod mean var std average median argmax"),
    *_each("np.#(t, 1)", "sum prod max min ptp cumsum cumprod mean var std median argmin"),
    *_each("np.#(t, (0, -1), keepdims=True)", "sum prod max min ptp mean var std average median"),
    *_each("t.#(-1)", "sum mean max min prod std var cumsum cumprod argmax argsort"),
    *_each("np.#(z, 0)", "sum prod cumsum cumprod mean var std"),
    *_each("np.#(i, 0)", "sum prod max cumsum cumprod mean var median any all count_nonzero"),
    *_each("np.#(x, 1, where=mask)", "sum prod mean var std any all nansum nanmean"),
    *_each("np.#(x, 0, initial=0.3, where=mask)", "sum prod max min nanmax"),
    *_each("np.#(x, 1, np.float64)", "sum prod mean var cumsum"),
    *_each("np.#(x, 0, ddof=1)", "var std nanvar"),
    *_each("np.#(x, axis=0, out=v * 1)", "sum max mean std median"),
    *_each("np.#(x, axis=1, include_initial=True)", "cumulative_sum cumulative_prod"),
    *_each("np.#(x * mask, 1)", "prod cumprod"),
    *_each("np.#(gaps)", "nansum nanmax nancumsum nanmean nanstd nanmedian nanargmin"),
    *_each(
        "np.#(gaps, 1)",
        "nansum nanprod nanmax nanmin nancumsum nancumprod nanmean nanvar nanstd nanmedian nanargmax",
    ),
    *_each("np.#.reduce(p, 1)", "add multiply maximum fmin logaddexp hypot subtract divide"),
    *_each("np.#.accumulate(long)", "add multiply maximum minimum logaddexp subtract"),
    *_each("np.#.reduceat(x, [0, 3, 1], 1)", "add multiply maximum"),
    *_each("np.#.outer(x, v)", "add multiply hypot"),
    *_each("np.quantile(t, [0, 0.25, 0.375, 0.6, 1], -1, method='#')", _QUANTILE_METHODS),
    *_each("np.nanquantile(gaps, 0.4, 1, method='#')", "linear hazen nearest"),
    *rows("""
    np.hypot.reduce(t, (0, 2), keepdims=True) ;; np.hypot.reduce(x, 1, where=mask)
    np.logaddexp.reduce(x, 1, where=mask) ;; np.subtract.reduce(x, 1, initial=2, where=mask)
    np.logical_or.reduce(mask) ;; np.add.reduce(x, None) ;; np.multiply.accumulate(x, 1)
    np.minimum.accumulate(x[:, [0, 1, 0, 2, 0, 3, 3]], 1) ;; np.maximum.accumulate(i)
    np.maximum.accumulate(t, 1) ;; after(lambda a: np.add.at(a, [0, 2, 0], y), x)
    np.max(x[:, :0], 1, initial=1) ;; np.cumsum(np.tile(x, 70), 0)
    np.cumprod(long * (np.arange(7) % 3 != 1)) ;; np.prod(s)
    np.var(x, 1, mean=p[:, :1], correction=1) ;; np.argmax(t, 1, keepdims=True)
    np.average(x, 1, p[0], returned=True) ;; np.average(x, weights=p)
    np.average(x, 0, returned=True) ;; np.average(t, (2, 1), p.T) ;; np.median(long)
    np.quantile(x, 0.3) ;; np.quantile(x, u[0], 1)
    np.percentile(t, [[10, 70]], (0, 2), keepdims=True) ;; np.nanpercentile(gaps, [20, 50], 1)
    np.quantile(x, [0, 0.4, 1], 1, method='inverted_cdf', weights=p) ;; np.percentile(i, 30)
    np.cov(x) ;; np.cov(v) ;; np.cov(v, w, bias=True) ;; np.cov(x, y, rowvar=False) ;; np.cov(z)
    np.cov(x, fweights=[1, 2, 1, 3], aweights=p[0]) ;; np.corrcoef(x) ;; np.corrcoef(v, w)
    np.bincount([0, 3, 3, 1], v, minlength=6) ;; ? np.bincount(labels, v) ;; ? np.bincount(labels)
    np.histogram(x, 3) ;; np.histogram(x, 3, (-1, 1), weights=y)
    np.histogram(x, rising, density=True, weights=p) ;; ? np.histogram(x, 'sturges')
    ag.softmax(t, 1)  ==  special.softmax(t, 1)
    ag.log_softmax(x)  ==  special.log_softmax(x, -1)
    ag.logsumexp(t, (0, 2))  ==  special.logsumexp(t, (0, 2))
    """),
]

SHAPES = [
    *_each("np.#(t)", "ravel transpose matrix_transpose flip fliplr flipud rot90 unstack"),
    *_each("np.#(s, v, x)", "atleast_1d atleast_2d atleast_3d broadcast_arrays"),
    *_each(
        "np.#([x, y, np.ones((3, 4), 'f')])", "concatenate stack vstack hstack dstack column_stack"
    ),
    *_each("np.#([v, w])", "stack vstack hstack dstack column_stack"),
    *_each(
        "np.pad(x, [(1, 2), (9, 5)], '#')",
        "constant edge wrap reflect symmetric linear_ramp maximum minimum mean median",
    ),
    *_each("np.pad(v, (9, 14), '#', reflect_type='odd')", "reflect symmetric"),
    *_each("np.#(x)", "zeros_like ones_like tril triu diag diagflat trace diagonal"),
    *_each("np.#(x, -1)", "tril triu diag trace diagonal"),
    *rows("""
    np.reshape(t, (4, -1)) ;; np.reshape(t, (4, 6), order='F') ;; np.transpose(t, (1, 2, 0))
    t.reshape(6, 4) ;; t.ravel() ;; t.flatten('F') ;; t.transpose(2, 0, 1) ;; t.T ;; t.mT
    t.swapaxes(0, 1) ;; x[None].squeeze() ;; x.repeat(2) ;; x.diagonal(1) ;; t.trace()
    np.swapaxes(t, 0, -1) ;; np.moveaxis(t, (0, 1), (-1, 0)) ;; np.rollaxis(t, 2, 1)
    np.rollaxis(t, 0, 3) ;; np.expand_dims(x, (0, -1)) ;; np.squeeze(x[:1, None], 1)
    np.broadcast_to(v, (2, 3, 4)) ;; np.flip(t, (0, 2)) ;; np.rot90(t, 2, (2, 1)) ;; np.rot90(x, -1)
    np.roll(z, (1, 2, 3), (1, 0, 1)) ;; np.diagonal(z, 1)
    np.roll(x, 5) ;; np.roll(x, 0) ;; np.roll(t, (1, -1), (1, 2)) ;; np.tile(x, 2)
    np.tile(v, (2, 1, 3)) ;; np.tile(x, 1) ;; np.repeat(x, 3, 0) ;; np.repeat(x, [1, 0, 2], 0)
    ? np.repeat(v, labels) ;; np.repeat(x, 1, 0) ;; np.resize(x, (5, 3)) ;; np.resize(x, 5)
    np.pad(x, 0) ;; np.pad(x, 1, constant_values=2.5)
    np.pad(x, (1, 2), constant_values=[(1, 2), (3, 4)]) ;; np.pad(i, 2, 'mean')
    np.pad(x, 2, 'linear_ramp', end_values=(1, -2)) ;; np.pad(x, 1, 'maximum', stat_length=2)
    np.lib.stride_tricks.sliding_window_view(long, 2)
    np.lib.stride_tricks.sliding_window_view(x, (3, 2))
    np.lib.stride_tricks.sliding_window_view(t, (3, 2), (2, 0))
    np.concatenate([x, y[:, :1]], -1) ;; np.concatenate([x, v], None) ;; np.stack([s, s * 2])
    np.concatenate([x, y], dtype=np.float64) ;; np.stack([x, y], -1) ;; np.concatenate(t)
    np.block([[x, B], [v, np.ones(3, 'f')]]) ;; np.block([s, v]) ;; np.append(x, v)
    np.append(x, y, 1) ;; np.insert(v, 1, w) ;; np.insert(x, 1, B[0], 1)
    np.insert(x, [3, 0, 3], B, 1) ;; np.insert(x, -1, 2.5, 0) ;; np.insert(long, slice(0, 4), v)
    np.delete(x, 1, 0) ;; np.delete(x, [0, 5]) ;; np.delete(v, slice(1, 3)) ;; np.split(x, 2, 1)
    np.split(long, [2, 5, 9]) ;; np.array_split(long, 3) ;; np.hsplit(x, [1]) ;; np.vsplit(x, 3)
    np.split(long, [4, 2, -1]) ;; np.split(z, [1, 1], 1)[::2] ;; np.split(x, 3)[1]
    np.dsplit(t, 2) ;; np.unstack(x, axis=1) ;; np.full_like(x, 2.5) ;; np.full_like(x, s)
    np.full_like(x, v, shape=(2, 4)) ;; np.ones_like(x, int) ;; np.linspace(s, 3, 5)
    np.linspace(v, w, 3, endpoint=False, retstep=True, axis=1) ;; np.logspace(v, 1, 3)
    np.logspace(0, v, 3, base=s + 1) ;; np.geomspace(s, 9, 4) ;; np.geomspace(-p, -3, 3)
    np.meshgrid(v, long) ;; np.meshgrid(v, long, w, indexing='ij', sparse=True) ;; np.diag(v)
    np.diag(v, -2) ;; np.diagflat(v, 1) ;; np.triu(t, 1) ;; np.tril(v) ;; np.diagonal(x, 9)
    np.diagonal(t, 1, 2, 0) ;; np.trace(t, 0, 1, 2) ;; np.vander(v)
    np.vander(v, 3, increasing=True)
    """),
]

INDEXING = rows("""
    x[[2]] ;; v[np.array(1)] ;; np.take_along_axis(v, np.array([1]), 0)
    x[1] ;; t[..., ::-2] ;; t[1, None, 1:] ;; x[[0, 0, 2]] ;; x[i] ;; t[:, i, labels[:2]]
    t[0, :, [3, 3]] ;; x[np.eye(3, 4, dtype=bool)] ;; ? x[mask] ;; x[np.arange(3), i[:, 0]]
    assigned(x, 1, v) ;; assigned(x, np.s_[:, ::2], s) ;; assigned(x, [2, 0, 2], y)
    assigned(x, mask, s) ;; assigned(x, (labels, np.arange(4)), v)
    after(lambda a: a[1:].__imul__(v), x) ;; after(lambda a: a.sort(), x)
    after(lambda a: np.einsum('ii->i', a.T).__imul__(B[0]), A)
    after(lambda a: a.fill(s), x) ;; after(lambda a: np.fill_diagonal(a, s), x)
    after(lambda a: np.put(a, [1, 7, 2], v[:2]), x)
    after(lambda a: np.put_along_axis(a, i[:, :1], s, 1), x) ;; np.take(x, [1, 7, 1])
    np.take(x, i, 1) ;; x.take(2, 0) ;; np.take(v, i * 3, mode='wrap')
    np.take(v, i * 3, mode='clip') ;; np.take_along_axis(x, i, 1)
    np.take_along_axis(t, i[None, :, :1], 1) ;; np.take_along_axis(z[:1], i, 1)
    np.take_along_axis(x, i[:, :1], 0) ;; np.take_along_axis(x, labels, None)
    np.compress([1, 0, 1], x, 0) ;; ? np.compress(mask[0], x, 1) ;; x.compress([0, 1])
    ? np.extract(mask, x) ;; np.choose(labels, [x, v, 2.0]) ;; np.choose(labels, x)
    np.choose(labels + 2, [v, w], mode='wrap') ;; ? np.where(mask) ;; ? np.nonzero(mask)
    ? np.argwhere(mask) ;; np.select([x > 0.5, x < 0], [y, v], 0.25)
    np.piecewise(x, [x < 0, x > 1], [-1, 2])
    ? np.piecewise(x, [x < 0, x > 1], [np.sin, 2, lambda a: a ** 2])
    np.apply_along_axis(lambda a: a[0] * a.sum(), 1, t)
    np.apply_along_axis(np.outer, 0, x, np.ones(2, 'f')) ;; np.sort(x) ;; np.sort(t, 1, stable=True)
    np.sort(x, None) ;; np.argsort(x, 0) ;; np.sort(z) ;; np.partition(x, (0, 1, 2))
    np.partition(t, 1, 1) ;; np.argpartition(x, 1, 0) ;; np.searchsorted(rising, x)
    np.searchsorted(v, s, 'right', np.argsort(v)) ;; ? np.unique(x)
    ? np.unique(np.tile(v, 2), True, True, True) ;; ? np.unique(x[[0, 1, 0]], axis=0)
    ag.conv2d(image, filters)  ==  np.einsum('nhwcij,ijco->nhwo', patches(image, (2, 3)), filters)
    ag.conv2d(image, filters, v[:2], 2, 1)  ==  np.einsum('nhwcij,ijco->nhwo', patches(image, (2, 3), 2, 1), filters) + v[:2]
    ag.max_pool2d(image, 2)  ==  patches(image, (2, 2), 2).max((4, 5))
    ag.max_pool2d(image, 3, 2, 1)  ==  patches(image, (3, 3), 2, 1, -np.inf).max((4, 5))
    ag.avg_pool2d(image, 3, 1, 1)  ==  patches(image, (3, 3), 1, 1).mean((4, 5))
""")

PRODUCTS = rows("""
    np.dot(v, w) ;; np.dot(x, v) ;; np.dot(s, x) ;; np.dot(t, y.T) ;; np.dot(B, t) ;; B.dot(x)
    np.dot(z, zv) ;; np.matmul(As, x) ;; t @ v ;; v @ t.mT ;; np.vdot(x, y) ;; np.vdot(z, x)
    np.inner(t, x) ;; np.inner(v, w) ;; np.outer(x, v) ;; np.vecdot(z, v) ;; np.vecdot(x, y, axis=0)
    np.matvec(t, v) ;; np.matvec(x, y) ;; np.vecmat(zv, x.T) ;; np.vecmat(B, t[:, None])
    np.tensordot(t, x) ;; np.tensordot(t, x, ([2, 1], [1, 0])) ;; np.tensordot(v, x, 0)
    np.kron(x, B) ;; np.kron(v, x) ;; np.cross(tall, B[0]) ;; np.cross(x, y, axis=0)
    np.cross(t[..., :3], B, axisc=0) ;; v @ y.T ;; np.matvec(x, v) ;; np.vecmat(v, x.T)
    np.einsum('ii->', B) ;; np.einsum('ii->i', B) ;; np.einsum('ij->i', x) ;; np.einsum('ji', x)
    np.einsum('ij,kj', x, y) ;; np.einsum('ij,ij->', x, y) ;; np.einsum('i,j->ji', v, long)
    np.einsum('bij,bjk->kbi', As, t) ;; np.einsum('...j,...j->...', t, x)
    np.einsum('bii,ij->jb', As, x) ;; np.einsum('ij,jk,lk,l->i', A, x, y, B[0])
    np.einsum('ij,ij->j', x, y[:1]) ;; np.einsum(',i', s, v)
    np.einsum(t, [..., 0, 1], z, [0, 1], [1, ...]) ;; np.einsum('ij,k->k', x, v)
    np.einsum('ij,ik', i, i)
    np.einsum('ij,jk,k', B, x, v, optimize=['einsum_path', (1, 2), (0, 1)])
""")

CALCULUS = [
    *_each("np.convolve(long, v, '#')", "full same valid"),
    *_each("np.convolve(v, long, '#')", "full same valid"),
    *_each("np.correlate(long, zv, '#')", "full same valid"),
    *_each("np.correlate(v, long, '#')", "full same valid"),
    *rows("""
    np.correlate(v, w, 'same') ;; np.diff(x) ;; np.diff(x, 2, 0, prepend=s, append=y)
    np.diff(mask) ;; np.ediff1d(x) ;; np.ediff1d(v, w, 2.0) ;; np.gradient(x)
    np.gradient(x, s, axis=1, edge_order=2) ;; np.gradient(x, 2.0, rising)
    np.gradient(x.T, rising, axis=0, edge_order=2) ;; np.gradient(i) ;; np.trapezoid(x)
    np.trapezoid(x, rising) ;; np.trapezoid(x, y, axis=0) ;; np.trapezoid(v, dx=s)
    np.trapezoid(t, dx=0.3, axis=1) ;; np.trapezoid(z) ;; np.trapezoid(x[:1], axis=0) ;; np.trapezoid(i)
    np.interp(x, rising, v) ;; np.interp(2 * x, rising, zv, s, 3)
    np.interp(3 * x, rising, v, period=5) ;; np.interp(x, [0, 1], [2, 5]) ;; np.unwrap(5 * x)
    np.unwrap(3 * x, 2.5, 0, period=2) ;; np.polyval(v, x) ;; np.polyval([1, 2, 3], s)
    np.polyval(v, 2.0) ;; np.polyadd(v, long) ;; np.polysub(long, v) ;; np.polymul(v, long)
    np.polydiv(long, p[0])[0] ;; np.polydiv(long, np.insert(v, 0, 2)) ;; np.polydiv(v, long)
    np.polyder(long, 2) ;; np.polyint(v) ;; np.polyint(v, 2, w[:2]) ;; np.polyfit(rising, v, 2)
    np.polyfit(rising, x.T, 1, w=p[0], cov=True) ;; np.polyfit(rising, v, 1, full=True)
    np.polyfit(rising, v, 1, cov='unscaled')
    """),
]

LINALG = [
    *_each("np.linalg.#(As)", "det slogdet inv cholesky eigh eigvalsh cond trace diagonal qr svd"),
    *_each("np.linalg.#(Z)", "det slogdet inv cholesky eigh eigvalsh eig eigvals qr"),
    *_each("np.linalg.#(x)", "norm vector_norm matrix_norm pinv qr svdvals cond"),
    *_each("np.linalg.#(tall)", "pinv qr svdvals"),
    *_each("np.linalg.#(z)", "norm pinv qr svdvals"),
    *_each("np.linalg.norm(x, #, 1)", "0 1 2 3 0.5 -1 np.inf -np.inf"),
    *_each("np.linalg.norm(t, #, (2, 0), True)", "'fro' 'nuc' 1 -1 2 -2 np.inf -np.inf"),
    *_each("np.linalg.cond(A, #)", "1 -2 'fro' np.inf"),
    *_each("np.linalg.matrix_power(As, #)", "0 1 5 -2"),
    *rows("""
    np.linalg.vector_norm(t, axis=(0, 2), ord=3, keepdims=True) ;; np.linalg.matrix_norm(t, ord=1)
    np.linalg.det(B * [1, 1, 0]) ;; np.linalg.det(Z * [1, 0, 0]) ;; np.linalg.norm(i)
    np.linalg.solve(A, x) ;; np.linalg.solve(As, B[0]) ;; np.linalg.solve(A, t)
    np.linalg.solve(Z, x) ;; np.linalg.pinv(z.T) ;; np.linalg.pinv(A, hermitian=True)
    np.linalg.pinv(np.outer(v, long), 1e-4) ;; np.linalg.lstsq(tall, long[:5])
    np.linalg.lstsq(x, B) ;; np.linalg.lstsq(z.T, y.T) ;; np.linalg.cholesky(Z, upper=True)
    np.linalg.eigh(Z, 'U') ;; np.linalg.eigvalsh(Z, 'U') ;; np.linalg.qr(x.T, 'complete')
    np.linalg.qr(tall, 'r') ;; np.linalg.qr(z.T) ;; ? np.linalg.eig(A) ;; ? np.linalg.eigvals(As)
    ? np.linalg.eig(A * [[1, 9, 1], [0, 1, 1], [1, 1, 1]] + [[0, 9, 0], [-9, 0, 0], [0, 0, 0]])
    np.linalg.svd(x) ;; np.linalg.svd(tall, False) ;; np.linalg.svd(x, compute_uv=False)
    np.linalg.svd(A - 4 * np.eye(3, dtype='f'), hermitian=True)
    (lambda r: (r.U @ r.Vh, abs(r.U), r.S))(np.linalg.svd(z, False))
    (lambda r: r.U @ r.Vh)(np.linalg.svd(z.T, False))
    np.linalg.multi_dot([B, x, y.T, A]) ;; np.linalg.multi_dot([v, x.T, B[0]])
    np.linalg.outer(v, long)
    np.linalg.tensorsolve(np.kron(A, A).reshape(9, 3, 3), B.ravel())
    np.linalg.tensorinv(np.kron(A, A).reshape(3, 3, 9)) ;; np.linalg.cross(tall, B[0])
    np.linalg.vecdot(x, y)
    """),
]

FOURIER = [
    *_each("np.fft.#(z)", "fft ifft irfft fft2 ifft2 irfft2 fftn ifftn irfftn hfft"),
    *_each("np.fft.#(t)", "fft rfft rfft2 rfftn ihfft fftshift ifftshift"),
    *_each("np.fft.#(x, 5, 0, 'ortho')", "fft ifft rfft irfft hfft ihfft"),
    *_each("np.fft.#(long, 4, norm='forward')", "fft ifft rfft irfft"),
    *_each("np.fft.#(t, (5, 3), (2, 0))", "fftn rfftn irfftn"),
    *_each("np.fft.#(x, 0)", "fftshift ifftshift"),
]


class Case:
    def __init__(self, row, helpers=()):
        self.helpers = dict(helpers)
        self.dynamic = row.startswith("? ")
        if "linalg.eig" in row and np.iscomplexobj(np.linalg.eigvals([[1.0]])):
            self.dynamic = False  # newer NumPys' results are complex whatever the values
        self.source, _, reference = row.removeprefix("? ").partition("  ==  ")
        self.expected = reference or self.source
        self.tree = ast.parse(self.source, mode="eval")
        used = {node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name)}
        self.names = [name for name in INPUTS if name in used]
        self.function = self._function(self.source)
        self.reference = self._function(self.expected)

    def _function(self, source, namespace=np):
        scope = {"np": namespace, "ag": ag, "special": scipy.special, **self.helpers}
        scope.update(assigned=assigned, after=after, patches=patches)
        function = eval(f"lambda {', '.join(self.names)}: {source}", scope)
        return lambda *inputs: _leaves(function(*inputs))

    def through_ag(self):
        """The function with `ag.foo` for each `np.foo`."""
        windows = SimpleNamespace(stride_tricks=ag)
        constants = {
            "lib": windows,
            **{n: getattr(np, n) for n in ("inf", "float64", "int32", "s_")},
        }
        return self._function(self.source, _Namespace(constants))

    def inputs(self, draw=0):
        rng = np.random.default_rng([zlib.crc32(self.source.encode()), draw])
        return [np.asarray(INPUTS[name](rng)) for name in self.names]


class _Namespace:
    def __init__(self, constants):
        vars(self).update(constants)

    def __getattr__(self, name):
        return getattr(ag, name)


def _leaves(result):
    """The arrays or tensors in a result, without Python numbers."""
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in _leaves(part)]
    return [result] if isinstance(result, ag.Tensor | np.ndarray | np.generic) else []


_ROWS = ELEMENTWISE + REDUCTIONS + SHAPES + INDEXING + PRODUCTS + CALCULUS + LINALG + FOURIER
CASES = [Case(row) for row in _ROWS]
