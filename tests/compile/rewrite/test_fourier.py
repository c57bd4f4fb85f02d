"""Generated Fourier transforms and complex arithmetic, against NumPy's."""

import itertools

import numpy as np
import pytest

import autograd_lite as ag
from tests.compile.programs import guarded, guarded_memory

# Each radix alone and among others, two steps, and prime factors beyond the largest radix.
LENGTHS = [1, 2, 3, 4, 7, 9, 10, 11, 60, 251, 257, 512, 1001, 1022, 2 * 263, 6000, 9000, 4093, 4099]


def noise(shape, dtype):
    real, imag = np.random.default_rng(0).standard_normal((2, *shape))
    return guarded((real + 1j * imag).astype(dtype), True)


def assert_as_accurate(function, z):
    """The error is a few units in the last place of a typical result, as NumPy's is."""
    compiled = ag.compile(function)
    with guarded_memory():
        found = compiled(z)
    for ours, exact, narrow in zip(found, function(z.astype(complex)), function(z), strict=True):
        assert (ours.shape, ours.dtype) == (narrow.shape, narrow.dtype)
        assert np.linalg.norm(ours - exact) <= 8 * np.finfo(z.dtype).eps * np.linalg.norm(exact)


@pytest.mark.parametrize("n", LENGTHS)
@pytest.mark.parametrize(("rows", "dtype"), [((), "c16"), ((19,), "c8")])
def test_every_kind_of_length(n, rows, dtype):
    def transforms(z):
        half = np.fft.rfft(z.real, norm="ortho")
        return np.fft.fft(z), np.fft.ifft(z), half, np.fft.irfft(z, n, norm="forward")

    assert_as_accurate(transforms, noise((*rows, n), dtype))


@pytest.mark.parametrize("shape", [(12, 20, 3), (2, 300, 2), (3, 263, 5), (2100, 1, 9)])
def test_every_axis_and_layout(shape):
    def transforms(z):
        views = z, z.transpose(2, 0, 1)[:, ::-1], np.broadcast_to(z[..., :1], shape)
        return [np.fft.fft(view, axis=axis) for view in views for axis in range(3)]

    assert_as_accurate(transforms, noise(shape, "c16"))


@pytest.mark.parametrize("n", [202, 400, 1009, 3000])
def test_a_real_signals_spectrum_is_exactly_symmetric(n):
    x = noise((20, n), "c16").real
    for spectrum in ag.compile(lambda x: (np.fft.rfft(x), np.fft.fft(x)))(x):
        ends = spectrum[:, [0] if n % 2 else [0, n // 2]]
        assert set(np.angle(ends).flat) == {0, np.pi}
    np.testing.assert_array_equal(spectrum[:, 1:], spectrum[:, :0:-1].conj())


def test_a_nan_stays_in_its_own_transform():
    z = noise((20, 24), "c8")
    z[3, 5] = np.nan
    assert np.isnan(ag.compile(np.fft.fft)(z)).any(1).tolist() == [i == 3 for i in range(20)]


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize(
    "function",
    [np.add, np.multiply, np.divide, np.equal, np.not_equal, lambda a, b: (np.abs(a), np.sign(b))],
)
def test_complex_arithmetic_at_the_edges(function, dtype):
    huge = float(np.finfo(dtype).max) ** 0.6
    parts = [0.0, 1.5, -2.0, np.inf, -np.inf, np.nan]
    numbers = [*itertools.starmap(complex, itertools.product(parts, parts)), huge, huge * 1j]
    a, b = np.meshgrid(np.array(numbers, dtype), np.array(numbers, dtype))
    with np.errstate(all="ignore"):
        expected = np.array(function(a, b))
    found = np.array(ag.compile(function)(a, b))
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(found), part(expected), 1e-6)
