"""`Place`: somewhere that Python keeps a value, and what it means for that value to be the same."""

import enum
import operator
import pathlib
import re
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._tensor.tensor import Tensor

ATOMS = (
    *(type(None), bool, int, float, complex, str, bytes, range, slice, type(...), frozenset),
    *(np.generic, np.dtype, enum.Enum, pathlib.PurePath, re.Pattern),
)
"""Immutable values, for which an equal one is as good as the original."""
MISSING: Any = object()
"""The value of an empty place."""


class Place(NamedTuple):
    """`holder[key]`, or with `attribute`, `holder.key`. `path` is what messages call it.

    If `holder` is a place itself, this is one item of the tuple there: `key` is (index, length).
    """

    holder: Any
    key: Any
    attribute: bool
    path: str

    @property
    def identity(self) -> tuple[Any, Any]:
        if type(self.holder) is Place:
            return self.holder.identity, self.key
        return id(self.holder), id(self.key) if isinstance(self.key, Tensor) else self.key

    def get(self) -> Any:
        holder, key = self.holder, self.key
        try:
            if type(holder) is Place:
                return item_of(holder.get(), *key)
            if isinstance(holder, type):
                return vars(holder)[key]  # neither inherited nor bound
            if self.attribute:
                return object.__getattribute__(holder, key)
            return dict.get(holder, key, MISSING) if isinstance(holder, dict) else holder[key]
        except (LookupError, AttributeError, ValueError):
            return MISSING

    def set(self, value: Any) -> None:
        holder, key = self.holder, self.key
        if type(holder) is Place:
            holder.set(tuple(value if i == key[0] else x for i, x in enumerate(holder.get())))
        elif not self.attribute:
            (dict.__setitem__ if isinstance(holder, dict) else operator.setitem)(holder, key, value)
        elif isinstance(holder, type):
            setattr(holder, key, value)
        else:
            object.__setattr__(holder, key, value)  # it may be a frozen dataclass


def item_of(items: Any, index: int, length: int) -> Any:
    """An item of a tuple that has this length."""
    return items[index] if type(items) is tuple and len(items) == length else MISSING


def same(a: Any, b: Any) -> bool:
    """Whether two values are one object, or equal immutable ones."""
    if a is b or type(a) is not type(b):
        return a is b
    if issubclass(type(a), tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, float | complex | np.generic):
        return repr(a) == repr(b)  # NaN is itself, and -0.0 is not 0.0
    return isinstance(a, ATOMS) and a == b


def same_content(live: Any, kept: Any) -> bool:
    """Whether a small array or a bytearray still equals the copy that was kept."""
    if not isinstance(live, np.ndarray):
        return bool(live == kept)
    return (live.shape, live.dtype) == (kept.shape, kept.dtype) and live.tobytes() == kept.tobytes()
