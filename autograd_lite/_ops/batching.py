"""Moves that batch rules share. In a batch rule, axis 0 of a mapped operand is the batch."""

from collections.abc import Callable
from typing import Any

from autograd_lite._core import Value


def move_axis(x: Value, source: int, destination: int) -> Value:
    """`numpy.moveaxis` for one non-negative axis."""
    if source == destination:
        return x
    axes = [axis for axis in range(x.ndim) if axis != source]
    axes.insert(destination, source)
    return x.transpose(tuple(axes))


def align(x: Value, ndim: int) -> Value:
    """Give each example `ndim` axes, as broadcasting would, so that the batch axes line up."""
    missing = ndim + 1 - x.ndim
    return x.reshape(x.shape[:1] + (1,) * missing + x.shape[1:]) if missing > 0 else x


def fold(x: Value, axis: int) -> Value:
    """Lay the examples end to end along their own `axis`."""
    x = move_axis(x, 0, axis)
    return x.reshape((*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))


def unfold(x: Value, axis: int, count: int, each: int) -> Value:
    """Undo `fold` for `count` examples, whose `axis` had size `each`."""
    return move_axis(x.reshape((*x.shape[:axis], count, each, *x.shape[axis + 1 :])), axis, 0)


def as_more_rows(op: Callable[..., Value], x: Value, *shared: Value, **options: Any) -> Value:
    """Batch an operation that treats each entry of its first operand's first axis on its own."""
    out = op(fold(x, 0), *shared, **options)
    return out.reshape(x.shape[:2] + out.shape[1:])
