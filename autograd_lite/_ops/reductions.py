"""Primitives that collapse axes. `axis` is a sorted tuple of non-negative axes."""

from typing import Any

import numpy as np

from autograd_lite._core import REDUCTION, Axes, Op, Shape, Value
from autograd_lite._ops.elementwise import cast, isnan, where
from autograd_lite._ops.shapes import broadcast_to


def _sum(x: Value, axis: Axes, keepdims: Any) -> Value:
    if type(x) is np.ndarray and x.dtype.type is np.float16:  # where 2048 + 1 is 2048
        return np.add.reduce(x, axis, np.float32, keepdims=keepdims).astype(np.float16)
    return np.add.reduce(x, axis, keepdims=keepdims)


sum_ = Op("sum", _sum, REDUCTION, [lambda g, x_shape: broadcast_to(g, shape=x_shape)])


def sum_keepdims(x: Value, axis: Axes) -> Value:
    """The sum over `axis`, in a shape that broadcasts against `x`."""
    return sum_(x, axis=axis, keepdims=True)


def _share_among_ties(g: Value, x: Value, out: Value, axis: Axes) -> Value:
    winners = (x == out) | isnan(x)
    count = sum_(cast(winners, np.promote_types(g.dtype, np.float32)), axis=axis, keepdims=True)
    return where(winners, g / count, 0)


def _empty_hint(shape: Shape, axis: Axes, keepdims: bool) -> str | None:
    empty = [i for i in axis if shape[i] == 0]
    return f"axis {empty[0]} of shape {shape} is empty, so it has no extreme." if empty else None


max_ = Op(
    "max",
    lambda x, axis, keepdims: np.maximum.reduce(x, axis, keepdims=keepdims),
    REDUCTION,
    [_share_among_ties],
    hint=_empty_hint,
)
min_ = Op(
    "min",
    lambda x, axis, keepdims: np.minimum.reduce(x, axis, keepdims=keepdims),
    REDUCTION,
    [_share_among_ties],
    hint=_empty_hint,
)


def _arg_extreme(extreme: Op) -> Op:
    name = f"arg{extreme.name}"

    def forward(x: Value, axis: int | None) -> Value:
        if isinstance(x, np.ndarray):
            return getattr(x, name)(axis)
        if axis is None:
            x, axis = x.reshape(x.size), 0
        size = x.shape[axis]
        positions = np.arange(size).reshape((size,) + (1,) * (x.ndim - axis - 1))
        winners = (x == extreme(x, axis=(axis,), keepdims=True)) | isnan(x)
        return min_(where(winners, positions, size), axis=(axis,), keepdims=False)

    return Op(name, forward, composite=True)


argmax = _arg_extreme(max_)
argmin = _arg_extreme(min_)
