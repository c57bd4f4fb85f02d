"""Aligned arrays whose memory is used again, since fresh pages are slow to touch."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from autograd_lite._core import Shape
from autograd_lite._tensor.ownership import Allocation

SMALL = 4096  # elements below which NumPy's own allocator is as good
_MOST_IDLE_BYTES = 256 * 2**20


class _Idle:
    blocks: dict[int, list[tuple[np.ndarray, int]]] = defaultdict(list)  # noqa: RUF012
    nbytes = 0


class Lease(Allocation):
    """A block from the pool, which goes back there when its array is gone."""

    __slots__ = ("__array_interface__", "block")

    def __init__(self, shape: Shape, dtype: np.dtype) -> None:
        size = math.prod(shape) * dtype.itemsize + 64
        try:
            self.block = _Idle.blocks[size].pop() if size in _Idle.blocks else _new_block(size)
        except IndexError:
            self.block = _new_block(size)
        _Idle.nbytes = max(_Idle.nbytes - size, 0)
        self.__array_interface__: dict[str, Any] = {
            "shape": shape,
            "typestr": dtype.str,
            "data": (self.block[1], False),
            "version": 3,
        }

    def __del__(self, idle: type[_Idle] = _Idle, most: int = _MOST_IDLE_BYTES) -> None:
        if hasattr(self, "block"):
            size = self.block[0].size
            if idle.nbytes + size <= most:
                idle.blocks[size].append(self.block)
                idle.nbytes += size


def _new_block(size: int) -> tuple[np.ndarray, int]:
    if _Idle.nbytes > _MOST_IDLE_BYTES // 2 or len(_Idle.blocks) > 256:  # the shapes have moved on
        _Idle.blocks.clear()
        _Idle.nbytes = 0
    _Idle.nbytes += size
    memory = np.empty(size, np.uint8)
    return memory, -(-memory.ctypes.data // 64) * 64


def page_aligned(nbytes: int) -> np.ndarray:
    memory = np.empty(nbytes + 4096, np.uint8)
    return memory[-memory.ctypes.data % 4096 :][:nbytes]


def leased(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """An uninitialised array that a compiled step may later update in place."""
    return np.asarray(Lease(shape, dtype))


def empty(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """An uninitialised array for a result."""
    if math.prod(shape) < SMALL or dtype.hasobject:
        return np.empty(shape, dtype)
    return np.asarray(Lease(shape, dtype))
