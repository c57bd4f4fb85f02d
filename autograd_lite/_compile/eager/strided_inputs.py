"""Handing an array of any layout to a kernel without a copy."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autograd_lite._core import Shape, Value
from autograd_lite._ops.shapes import inverse_permutation, strided


class StridedInput(NamedTuple):
    """Which value a kernel's input is, and how to get at its memory as a C-contiguous array."""

    position: int
    key: tuple[slice, ...] | None = None  # drops broadcast axes and turns reversed ones round
    order: Shape | None = None
    steps: Shape | None = None  # if there are gaps: the strides within the span of its memory
    span: int = 0

    @staticmethod
    def of(position: int, array: np.ndarray) -> "StridedInput":
        if array.flags.c_contiguous:
            return StridedInput(position)
        key = tuple(slice(None, None, 1 if s > 0 else -1) if s else slice(1) for s in array.strides)
        ranks = [-abs(stride) or -math.inf for stride in array.strides]
        order = tuple(sorted(range(array.ndim), key=ranks.__getitem__))
        array = array[key]
        if array.flags.c_contiguous:
            return StridedInput(position, key)
        array = array.transpose(order)
        if array.flags.c_contiguous or any(stride % array.itemsize for stride in array.strides):
            return StridedInput(position, key, order)
        steps = tuple(stride // array.itemsize for stride in array.strides)
        span = 1 + sum((size - 1) * step for size, step in zip(array.shape, steps, strict=True))
        return StridedInput(position, key, order, steps, span)

    def stored(self, value: Value) -> Value:
        value = value if self.key is None else value[self.key]
        if self.steps:
            return as_strided(value, (self.span,), (value.itemsize,))
        return value if self.order is None else value.transpose(self.order)

    def restored(self, value: Value, array: np.ndarray) -> Value:
        """`array` in terms of a stand-in for its stored form."""
        if self.key is None:
            return value
        if self.steps:
            value = strided(
                value, shape=array[self.key].transpose(self.order).shape, steps=self.steps
            )
        value = value.transpose(inverse_permutation(self.order)) if self.order else value
        return np.broadcast_to(value[self.key], array.shape)
