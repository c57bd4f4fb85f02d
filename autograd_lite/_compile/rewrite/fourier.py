"""NumPy's Fourier transforms in terms of one kernel, which takes many short transforms at once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lite._compile.rewrite.pairs import Complex, as_complex, as_pairs
from autograd_lite._core import Op, Shape, Value
from autograd_lite._core.dtypes import dtype_of
from autograd_lite._ops import signals
from autograd_lite._ops.indexing import along, set_slice
from autograd_lite._ops.shapes import concatenate, pad_with
from autograd_lite._program.program import Instruction

_LONGEST = 4096  # points, so that a vector of transforms stays in cache
_ENOUGH = 8  # transforms side by side to fill a vector
IN_REGISTERS = (8, 10, 9, 6, 4, 5, 7, 3, 2)  # radices, the best first
LARGEST_RADIX = 255  # a pass costs as many operations per point as its radix


def radices(n: int) -> list[int] | None:
    """The radix of each pass, or None if `n` has too large a prime factor."""
    found: list[int] = []
    for radix in (*IN_REGISTERS, *range(11, LARGEST_RADIX + 1, 2)):
        while n % radix == 0:
            n //= radix
            found.append(radix)
    return found if n == 1 else None


def working_length(n: int) -> int:
    """`n`, or if that has too large a prime factor, the length of the convolution in its place."""
    if radices(n) is not None:
        return n
    lengths = range(8 * (n // 4 + 1), 8 * n, 8)
    return next(size for size in lengths if {*(radices(size) or [size])} <= {*IN_REGISTERS})


def _forward(pairs: Value, tables: Value, axis: int, to: int, sign: int, scale: float) -> Value:
    z = as_complex(pairs)
    z = np.fft.fft(z, None, axis) if sign < 0 else np.fft.ifft(z, None, axis, "forward")
    return as_pairs(np.moveaxis(z * scale, axis, to))


def _infer(pairs: Value, tables: Value, axis: int, to: int, **_: Any) -> tuple[Shape, np.dtype]:
    shape = list(pairs.shape)
    shape.insert(to, shape.pop(axis))
    return tuple(shape), pairs.dtype


butterflies = Op("butterflies", _forward, infer=_infer)
"""scale * sum(x[j] * exp(sign * 2j * pi * j * k / n)) along `axis`, which then moves to `to`."""


def is_left_to_numpy(step: Instruction) -> bool:
    """Whether this is a long transform whose length has a large prime factor."""
    if step.op not in RULES:
        return False
    n = step.options.get("n", step.operands[0].shape[step.options["axis"]])
    return n > _LONGEST and radices(n) is None


def _roots(turns: np.ndarray, n: int) -> np.ndarray:
    """exp(2j * pi * turns / n) for integers, from the smallest angle, and exact on the axes."""
    roots = np.exp(2j * np.pi / n * ((turns + n // 2) % n - n // 2))
    return np.where(4 * turns % n, roots, roots.round())


def _tables(n: int, sign: int, scale: float) -> np.ndarray:
    """What the kernel multiplies by: the roots of unity, then any chirp and its spectrum."""
    size = working_length(n)
    roots = _roots(sign * np.arange(size), size)
    if size == n:
        return roots
    chirp = _roots(sign * np.arange(n) ** 2, 2 * n)
    taps = np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj()
    # The taps are symmetric, so either sign gives this. The kernel applies the scale twice.
    return np.concatenate([roots, chirp, np.fft.fft(taps) / (size * scale)])


def _transform(z: Complex, axis: int, to: int, sign: int, scale: float) -> Complex:
    n = z.real.shape[axis]
    if radices(n) and (n > _LONGEST or (n > LARGEST_RADIX and z.real.size < _ENOUGH * n)):
        return Complex.of_pairs(np.moveaxis(_in_two_steps(z, axis, sign, scale).pairs, axis, to))
    tables = as_pairs(_tables(n, sign, scale)).astype(z.real.dtype)
    return Complex.of_pairs(butterflies(z.pairs, tables, axis=axis, to=to, sign=sign, scale=scale))


def _factors(n: int) -> tuple[int, int]:
    """The two that are nearest to equal."""
    smaller = max(size for size in range(1, math.isqrt(n) + 1) if n % size == 0)
    return smaller, n // smaller


def _in_two_steps(z: Complex, axis: int, sign: int, scale: float) -> Complex:
    """Cooley and Tukey's split of one long transform: as a matrix, its columns, then its rows."""
    n, before, after = z.real.shape[axis], z.real.shape[:axis], z.real.shape[axis + 1 :]
    rows, columns = _factors(n)
    z = _transform(z.reshape(*before, rows, columns, *after), axis, axis, sign, 1.0)
    # Replay (k, j) turns by k * j / n. With j in two digits, that takes two small tables.
    high, low = _factors(columns)
    z, k = z.reshape(*before, rows, high, low, *after), sign * np.arange(rows)[:, None, None]
    for digit in (low * np.arange(high)[:, None], np.arange(low)):
        twiddles = _roots(k * digit, n).astype(dtype_of(z.real, 1j))
        z = z.times(twiddles.reshape(*twiddles.shape, *[1] * len(after)))
    z = _transform(z.reshape(*before, rows, columns, *after), axis + 1, axis, sign, scale)
    return z.reshape(*before, n, *after)


def _padded(z: Complex, axis: int, size: int) -> Complex:
    widths = [(0, (size - have) * (i == axis)) for i, have in enumerate(z.pairs.shape)]
    return Complex.of_pairs(pad_with(z.pairs, widths))


def _scale(n: int, norm: str, sign: int) -> float:
    scaling = norm if sign < 0 else signals.OPPOSITE[norm]
    return {"backward": 1.0, "ortho": n**-0.5, "forward": 1 / n}[scaling]


def _scaled(z: Complex, axis: int, norm: str, sign: int) -> Complex:
    return _transform(z, axis, axis, sign, _scale(z.real.shape[axis], norm, sign))


def _halves(x: Value, axis: int, n: int) -> bool:
    """Whether to take the points of a real signal two at a time, as one complex number."""
    return n % 2 == 0 and 2 < n <= 2 * _LONGEST and axis == x.ndim - 1


def _untangled(z: Complex, sign: int) -> Complex:
    """From the spectrum of such pairs to the signal's own, or back, but for a constant factor.

    With m = n / 2, both have entries 0 to m. The even points' spectrum is the symmetric part.
    """
    n, mirrored = 2 * (z.real.shape[-1] - 1), Complex(z.real[..., ::-1], -z.imag[..., ::-1])
    turns = (1j * _roots(np.arange(n // 2 + 1), n)).astype(dtype_of(z.real, 1j))
    odd = Complex(z.real - mirrored.real, z.imag - mirrored.imag)
    odd = odd.times(turns if sign > 0 else turns.conj())
    return Complex(z.real + mirrored.real + odd.real, z.imag + mirrored.imag + odd.imag)


def _half_spectrum(z: Complex, axis: int, norm: str, sign: int) -> Complex:
    """Of a real signal. Entries 0 and n / 2 are exactly real, or rounding would flip an angle."""
    n = z.real.shape[axis]
    if sign < 0 and _halves(z.real, axis, n):
        packed = Complex.of_pairs(z.real.reshape(*z.real.shape[:-1], n // 2, 2))
        pairs = _transform(packed, axis, axis, sign, _scale(n, norm, sign) / 2).pairs
        return _untangled(Complex.of_pairs(concatenate(pairs, pairs[..., :1, :], axis=axis)), sign)
    pairs = _scaled(z, axis, norm, sign).pairs[along(axis, slice(n // 2 + 1))]
    ends = along(axis, slice(None, None, n if n % 2 else n // 2))
    key = (*ends, *along(z.real.ndim - axis - 1, 1))
    return Complex.of_pairs(set_slice(pairs, np.zeros((), pairs.dtype), key=key))


def _spectrum(z: Complex, axis: int, norm: str, sign: int) -> Complex:
    """A real signal's is exactly symmetric, as in NumPy, so that argmax finds the first peak."""
    n = z.real.shape[axis]
    if not z.is_real or n <= 2:
        return _scaled(z, axis, norm, sign)
    half, back = _half_spectrum(z, axis, norm, sign), along(axis, slice((n - 1) // 2, 0, -1))
    mirrored = Complex(half.real[back], -half.imag[back])
    return Complex.of_pairs(concatenate(half.pairs, mirrored.pairs, axis=axis))


def _irfft(z: Complex, axis: int, n: int, norm: str) -> Value:
    counts = signals.multiplicity(z.real, axis, n)
    z = Complex(z.real, np.where(counts == 2, z.imag, 0))
    if _halves(z.real, axis, n):
        packed = Complex.of_pairs(_untangled(z, 1).pairs[..., :-1, :])
        signal = _transform(packed, axis, axis, 1, _scale(n, norm, 1)).pairs
        return signal.reshape(*z.real.shape[:-1], n)
    # The half that is left out would add the conjugates, so take the real part of twice the rest.
    doubled = Complex(z.real * counts, z.imag * counts)
    return _scaled(_padded(doubled, axis, n), axis, norm, 1).real


RULES: dict[Op, Callable[..., Any]] = {
    signals.fft: lambda z, axis, norm: _spectrum(z, axis, norm, -1),
    signals.ifft: lambda z, axis, norm: _spectrum(z, axis, norm, 1),
    signals.rfft: lambda z, axis, norm: _half_spectrum(z, axis, norm, -1),
    signals.irfft: _irfft,
}
