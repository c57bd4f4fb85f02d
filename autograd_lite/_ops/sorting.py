"""Primitives that find positions by order. They have no gradient; `take` carries it."""

from typing import Literal

import numpy as np

from autograd_lite._core import Op, Shape, Value


def _like_positions(x: Value, **options: object) -> tuple[Shape, type]:
    return x.shape, np.intp


argsort = Op("argsort", lambda x, axis, kind: x.argsort(axis, kind), infer=_like_positions)
argpartition = Op(
    "argpartition", lambda x, axis, kth: x.argpartition(kth, axis), infer=_like_positions
)


def _searchsorted(a: np.ndarray, v: np.ndarray, side: Literal["left", "right"]) -> np.ndarray:
    if a.ndim == 1:
        return a.searchsorted(v, side)
    out = np.empty(v.shape, np.intp)
    for row in np.ndindex(a.shape[:-1]):
        out[row] = a[row].searchsorted(v[row], side)
    return out


# `a` is a stack of sorted rows, and the leading axes of `v` are that stack's.
searchsorted: Op = Op(
    "searchsorted",
    _searchsorted,
    operands="a v",
    infer=lambda a, v, side: (v.shape, np.intp),
    batch=lambda a, v, side: searchsorted(a, v, side=side),
    batch_shared=lambda mapped, a, v, side: (
        searchsorted(a, v, side=side) if not mapped[0] and a.ndim == 1 else None
    ),
)
