"""Broadcasting, and how to undo it."""

import functools
from typing import Any, TypeAlias

from autograd_lite._core.backend import backend

Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = tuple[int, ...]


def shape_of(value: Any) -> Shape:
    """The shape of an array or tensor, or () for a Python scalar."""
    return getattr(value, "shape", ())


@functools.lru_cache(maxsize=1024)
def reduced_shape(shape: Shape, axis: Axes, keepdims: bool) -> Shape:
    """The shape that is left after reducing `axis`."""
    return tuple([1 if i in axis else n for i, n in enumerate(shape) if keepdims or i not in axis])


def sum_to_shape(g: Any, shape: Shape) -> Any:
    """The gradient of an operand that was broadcast: the sum over all its copies."""
    extra = g.ndim - len(shape)
    if extra > 0 and g.shape[extra:] == shape:  # as for a bias
        return backend.sum(g, tuple(range(extra)), False)
    if extra >= 0:
        stretched = [i for i, size in enumerate(shape, extra) if size == 1 and g.shape[i] != 1]
        if extra or stretched:
            g = backend.sum(g, (*range(extra), *stretched), bool(stretched))
        if extra and stretched:
            g = g.reshape(g.shape[extra:])
    return g if g.shape == shape else backend.broadcast_to(g, shape)
