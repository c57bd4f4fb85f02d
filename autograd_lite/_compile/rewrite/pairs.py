"""Complex numbers as generated code sees them: real arrays with a last axis of two."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from autograd_lite._core import Op, Value
from autograd_lite._core.dtypes import dtype_of
from autograd_lite._ops.elementwise import astype, multiply
from autograd_lite._ops.shapes import stack

as_pairs = Op(
    "as_pairs",
    lambda z: np.stack([z.real, z.imag], -1),
    infer=lambda z: ((*z.shape, 2), np.finfo(z.dtype).dtype),
)
as_complex = Op(
    "as_complex",
    lambda pairs: np.ascontiguousarray(pairs).view(dtype_of(pairs, 1j))[..., 0],
    infer=lambda pairs: (pairs.shape[:-1], dtype_of(pairs, 1j)),
)


def is_pair_type(dtype: np.dtype) -> bool:
    """Whether this is a complex type whose parts generated code handles."""
    return dtype.char in "FD" and dtype.isnative


class Complex:
    """A recorder's complex value, as two parts or as pairs. Each form is made when it is needed."""

    def __init__(self, real: Value, imag: Value, is_real: bool = False) -> None:
        self.real, self.imag, self.is_real = real, imag, is_real
        self._pairs: Value = None

    @staticmethod
    def of_pairs(pairs: Value) -> Complex:
        z = Complex(pairs[..., 0], pairs[..., 1])
        z._pairs = pairs
        return z

    @property
    def pairs(self) -> Value:
        if self._pairs is None:  # cached_property has a lock, which a fork could leave held
            self._pairs = stack(self.real, self.imag, axis=self.real.ndim)
        return self._pairs

    def reshape(self, *shape: int) -> Complex:
        return Complex.of_pairs(self.pairs.reshape(*shape, 2))

    def astype(self, dtype: np.dtype) -> Complex:
        """With parts of this real type."""
        if self.real.dtype == dtype:
            return self
        return Complex(astype(self.real, dtype=dtype), astype(self.imag, dtype=dtype))

    def times(
        self, other: Complex | np.ndarray, product: Callable[..., Value] = multiply
    ) -> Complex:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(product(a, c) - product(b, d), product(a, d) + product(b, c))
