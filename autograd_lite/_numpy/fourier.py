"""`numpy.fft`."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autograd_lite._core import Op, Value
from autograd_lite._core.dtypes import dtype_of, is_complex
from autograd_lite._numpy.registry import composes
from autograd_lite._ops import signals as ops
from autograd_lite._ops.elementwise import cast
from autograd_lite._ops.indexing import along
from autograd_lite._ops.linalg import conj
from autograd_lite._ops.shapes import pad_with
from autograd_lite.errors import UnsupportedError


def _cropped_or_padded(a: Value, n: int | None, axis: int) -> tuple[Value, int]:
    """`a` cut or padded to `n` entries along `axis`, and that axis counted from the start."""
    axis = normalize_axis_index(axis, a.ndim)
    size = a.shape[axis]
    n = size if n is None else operator.index(n)
    if n < 1:
        raise ValueError(f"a Fourier transform needs at least one point, not {n}.")
    if n <= size:
        return a if n == size else a[along(axis, slice(n))], axis
    return pad_with(a, [(0, (n - size) * (i == axis)) for i in range(a.ndim)]), axis


def _scaling(norm: str | None) -> str:
    if norm is not None and norm not in ops.OPPOSITE:
        raise ValueError(f'norm must be "backward", "ortho" or "forward", not {norm!r}.')
    return norm or "backward"


def _along_axis(function: Any, op: Op) -> Callable[..., Value]:
    @composes(function)
    def transform(
        a: Value, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None
    ) -> Value:
        if op is ops.rfft and is_complex(a):
            raise UnsupportedError(f"rfft takes real numbers, not {a.dtype}. Use np.fft.fft.")
        a, axis = _cropped_or_padded(a, n, axis)
        return op(a, axis=axis, norm=_scaling(norm))

    return transform


_fft = _along_axis(np.fft.fft, ops.fft)
_ifft = _along_axis(np.fft.ifft, ops.ifft)
_rfft = _along_axis(np.fft.rfft, ops.rfft)


@composes(np.fft.irfft)
def _irfft(a: Value, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Value:
    n = 2 * (a.shape[normalize_axis_index(axis, a.ndim)] - 1) if n is None else operator.index(n)
    half, axis = _cropped_or_padded(cast(a, dtype_of(a, 1j)), n // 2 + 1 if n > 0 else n, axis)
    whole = ops.irfft(half, axis=axis, n=n, norm=_scaling(norm))
    return cast(whole, a.dtype) if a.dtype == np.float16 else whole


@composes(np.fft.hfft)
def _hfft(a: Value, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Value:
    return _irfft(conj(a), n, axis, ops.OPPOSITE[_scaling(norm)])


@composes(np.fft.ihfft)
def _ihfft(a: Value, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Value:
    return conj(_rfft(a, n, axis, ops.OPPOSITE[_scaling(norm)]))


def _over_axes(
    function: Any, last: Callable[..., Value], others: Callable[..., Value], default_axes: Any
) -> None:
    """Register a transform over several axes: `last` along the last of them, `others` elsewhere."""

    @composes(function)
    def transform(
        a: Value, s: Any = None, axes: Any = default_axes, norm: Any = None, out: Any = None
    ) -> Value:
        axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
        if s is not None and len(s) != len(axes):
            raise ValueError(f"{function.__name__}: s={s} and axes={axes} differ in length.")
        sizes = [None] * len(axes) if s is None else s
        steps = [
            (last if i == len(axes) - 1 else others, a.shape[axis] if n == -1 else n, axis)
            for i, (n, axis) in enumerate(zip(sizes, axes, strict=True))
        ]
        for step, n, axis in steps if last is _irfft else reversed(steps):
            a = step(a, n, axis, norm)
        return a


for _axes, _suffix in [(None, "n"), ((-2, -1), "2")]:
    _over_axes(getattr(np.fft, f"fft{_suffix}"), _fft, _fft, _axes)
    _over_axes(getattr(np.fft, f"ifft{_suffix}"), _ifft, _ifft, _axes)
    _over_axes(getattr(np.fft, f"rfft{_suffix}"), _rfft, _fft, _axes)
    _over_axes(getattr(np.fft, f"irfft{_suffix}"), _irfft, _ifft, _axes)


def _roll_by_half(x: Value, axes: Any, direction: int) -> Value:
    axes = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim, None, True)
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


@composes(np.fft.fftshift)
def _fftshift(x: Value, axes: Any = None) -> Value:
    return _roll_by_half(x, axes, 1)


@composes(np.fft.ifftshift)
def _ifftshift(x: Value, axes: Any = None) -> Value:
    return _roll_by_half(x, axes, -1)
