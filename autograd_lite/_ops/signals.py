"""Fourier transforms along one axis, and the convolution of two sequences."""

import numpy as np

from autograd_lite._core import BILINEAR, LINEAR, Op, Shape, Value
from autograd_lite._core.dtypes import dtype_of
from autograd_lite._ops.elementwise import conjugate
from autograd_lite._ops.indexing import lying_along, resized

# The `norm` that scales the opposite transform by the same factor.
OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _infer_complex(x: Value, axis: int, norm: str) -> tuple[Shape, np.dtype]:
    return x.shape, dtype_of(x, 1j)


# The matrix of each is symmetric, so each is its own rule.
fft = Op(
    "fft",
    lambda x, axis, norm: np.fft.fft(x, None, axis, norm),
    LINEAR,
    [lambda g, axis, norm: fft(g, axis=axis, norm=norm)],
    infer=_infer_complex,
)
ifft = Op(
    "ifft",
    lambda x, axis, norm: np.fft.ifft(x, None, axis, norm),
    LINEAR,
    [lambda g, axis, norm: ifft(g, axis=axis, norm=norm)],
    infer=_infer_complex,
)


def multiplicity(g: Value, axis: int, n: int) -> np.ndarray:
    """How often each entry of half a spectrum occurs in the whole one."""
    counts = np.ones(n // 2 + 1, np.finfo(g.dtype).dtype)
    counts[1 : (n + 1) // 2] = 2
    return lying_along(counts, axis, g.ndim)


def _rfft_rule(g: Value, x_shape: Shape, axis: int, norm: str) -> Value:
    n = x_shape[axis]
    half = conjugate(g) * (1 / multiplicity(g, axis, n))
    return irfft(half, axis=axis, n=n, norm=OPPOSITE[norm])


def _irfft_rule(g: Value, axis: int, n: int, norm: str) -> Value:
    return conjugate(rfft(g, axis=axis, norm=OPPOSITE[norm])) * multiplicity(g, axis, n)


rfft = Op(
    "rfft",
    lambda x, axis, norm: np.fft.rfft(x, None, axis, norm),
    LINEAR,
    [_rfft_rule],
    infer=lambda x, axis, norm: (resized(x.shape, axis, x.shape[axis] // 2 + 1), dtype_of(x, 1j)),
)
# `x` is complex, with n // 2 + 1 entries along the axis.
irfft = Op(
    "irfft",
    lambda x, axis, n, norm: np.fft.irfft(x, n, axis, norm),
    LINEAR,
    [_irfft_rule],
    infer=lambda x, axis, n, norm: (resized(x.shape, axis, n), np.finfo(x.dtype).dtype),
)


def _convolve(a: np.ndarray, b: np.ndarray, start: int, size: int) -> np.ndarray:
    if a.ndim > 1:
        out = np.empty((*a.shape[:-1], size), dtype_of(a, b))
        for row in np.ndindex(a.shape[:-1]):
            out[row] = _convolve(a[row], b[row], start, size)
        return out
    a, b = (a, b) if len(a) >= len(b) else (b, a)
    if size >= len(a):  # most of the full convolution is wanted
        return np.convolve(a, b)[start : start + size]
    first = start - (len(b) - 1)  # the first element of `a` that takes part
    inside = a[max(first, 0) : start + size]
    reached = np.zeros(size + len(b) - 1, a.dtype)
    reached[max(-first, 0) :][: len(inside)] = inside
    return np.convolve(reached, b, "valid")


def _convolve_rule(g: Value, other: Value, start: int, size: int) -> Value:
    return convolve(g, other[..., ::-1], start=other.shape[-1] - 1 - start, size=size)


# `size` entries of the full convolution along the last axis, from `start`. Leading axes are equal.
convolve: Op = Op(
    "convolve",
    _convolve,
    BILINEAR,
    [
        lambda g, b, start, a_shape: _convolve_rule(g, b, start, a_shape[-1]),
        lambda g, a, start, b_shape: _convolve_rule(g, a, start, b_shape[-1]),
    ],
    infer=lambda a, b, start, size: ((*a.shape[:-1], size), dtype_of(a, b)),
    batch=lambda a, b, start, size: convolve(a, b, start=start, size=size),
)
