"""Which tensors a write changes.

NumPy has two kinds of value without axes. A 0-d array is updated in place. A scalar, which is what
nearly every operation gives, never changes: `s += x` makes a new one. A tensor's `_mutability`
tells them apart. It is None unless something says otherwise, which makes a 0-d tensor a scalar.
"""

import enum
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


class Mutability(enum.Enum):
    ARRAY = enum.auto()  # updated in place, even without axes
    ELEMENT = enum.auto()  # a scalar read from a tensor, which a write would not reach
    READ_ONLY = enum.auto()  # a snapshot of state, which a write would not reach either


ARRAY, ELEMENT, READ_ONLY = Mutability

GIVE_ARRAYS = frozenset([
    np.where, np.copy, np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.tensordot,
    np.select, np.piecewise, np.cov, np.apply_along_axis, np.roll, np.tile, np.pad, np.resize,
    np.block, np.i0, np.linalg.tensordot, np.linalg.tensorsolve,
])  # fmt: skip
"""The functions whose result without axes is a new 0-d array."""


def is_scalar(value: Any) -> bool:
    """Whether a number, an array or a tensor is immutable."""
    if isinstance(value, np.ndarray) or getattr(value, "shape", ()) != ():
        return False
    return getattr(value, "_mutability", None) in (None, ELEMENT)


def mutable(tensor: T) -> T:
    """Make a new tensor an array, even if it has no axes."""
    tensor._mutability = ARRAY  # type: ignore[attr-defined]
    return tensor


def mutable_like(original: Any, tensor: T) -> T:
    """Make a new tensor, which stands for `original`, a 0-d array if that is one."""
    if getattr(original, "ndim", None) == 0 and not is_scalar(original):
        return mutable(tensor)
    return tensor


def read_only(tensor: T) -> T:
    """A snapshot that refuses writes."""
    snapshot = tensor.detach()  # type: ignore[attr-defined]
    snapshot._mutability = READ_ONLY
    return snapshot
