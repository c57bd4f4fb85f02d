"""Operands of other types: who computes `tensor + other`, by NumPy's rules (NEP 13 and NEP 18)."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np

from autograd_lite._core import BaseTensor
from autograd_lite.errors import UnsupportedError

PLAIN = frozenset((np.ndarray, float, int, bool, complex, np.float32, np.float64))
"""The types of operand that need no second look."""

_REFLECTIONS = {
    np.add: "__radd__", np.subtract: "__rsub__", np.multiply: "__rmul__", np.divide: "__rtruediv__",
    np.power: "__rpow__", np.matmul: "__rmatmul__",
}  # fmt: skip


def overrides(kind: type, protocol: str) -> bool:
    """Whether another type takes over NumPy's functions, or refuses them. pandas counts as data."""
    usual = getattr(np.ndarray, protocol)
    is_data = issubclass(kind, BaseTensor) or hasattr(kind, "__pandas_priority__")
    return not is_data and getattr(kind, protocol, usual) is not usual


def operate(ufunc: np.ufunc, tensor: Any, other: Any, reflected: bool) -> Any:
    """The result of an operator, or NotImplemented if it is for `other` to say."""
    kind = type(other)
    if getattr(kind, "__array_ufunc__", ufunc) is None:
        return NotImplemented
    if isinstance(other, np.matrix) and ufunc in (np.multiply, np.power):
        raise UnsupportedError(
            "* and ** mean a matrix product for an np.matrix, but not for a tensor. "
            "Write @, or pass np.asarray(matrix)."
        )
    if not overrides(kind, "__array_ufunc__") and not _may_be_numbers(other):
        if ufunc in (np.equal, np.not_equal):
            if kind.__eq__ is not object.__eq__ and not isinstance(other, str | bytes | None):
                return NotImplemented
            return np.full_like(tensor, ufunc is np.not_equal, bool)[()]
        if hasattr(kind, _REFLECTIONS.get(ufunc, "")) and not (reflected or kind is str):
            return NotImplemented
    return ufunc(other, tensor) if reflected else ufunc(tensor, other)


def _may_be_numbers(value: Any) -> bool:
    if isinstance(value, str | bytes):
        return False
    return isinstance(value, Number | Sequence) or hasattr(value, "__array__")
