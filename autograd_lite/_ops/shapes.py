"""Primitives that rearrange elements without changing them."""

import functools
import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from autograd_lite._core import LINEAR, Op, Options, Shape, Value
from autograd_lite._core.dtypes import dtype_of
from autograd_lite._ops.batching import align
from autograd_lite._ops.indexing import Key, along, resized, set_slice, unslice


def _reshape_hint(old: Shape, shape: Shape) -> str:
    return (
        f"cannot turn {old}, which has {math.prod(old)} elements, into {shape}. "
        "The sizes must multiply to the same number; one of them may be -1."
    )


def _batch_reshape(x: Value, shape: Shape) -> Value:
    if not x.shape[0]:  # without elements, only one example's shape can settle a -1
        shape = np.broadcast_to(0, x.shape[1:]).reshape(shape).shape
    return reshape(x, shape=(x.shape[0], *shape))


reshape = Op(
    "reshape",
    lambda x, shape: np.asarray(x).reshape(shape),
    LINEAR,
    [lambda g, x_shape: g.reshape(x_shape)],
    formula="{x}.reshape({shape})",
    batch=_batch_reshape,
    hint=_reshape_hint,
    view=True,
    moves_only=True,
)


def unbroadcast(x: np.ndarray) -> np.ndarray:
    """A view with just one entry along each axis of stride 0."""
    return x[tuple(slice(None if stride else 1) for stride in x.strides)]


@functools.lru_cache(maxsize=1024)
def inverse_permutation(axes: Shape) -> tuple[int, ...]:
    """The axes of the transposition that undoes `axes`."""
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


transpose = Op(
    "transpose",
    lambda x, axes: x.transpose(axes),
    LINEAR,
    [lambda g, axes: g.transpose(inverse_permutation(axes))],
    formula="{x}.transpose({axes})",
    batch=lambda x, axes: transpose(x, axes=(0, *[axis + 1 for axis in axes])),
    view=True,
    moves_only=True,
)


def _broadcast_to(x: Value, shape: Shape) -> np.ndarray:
    x = np.asarray(x)
    if x.size == 1 and x.ndim <= len(shape):  # these two are several times faster than NumPy's way
        return np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
    if x.ndim == len(shape) and x.size and x.flags.c_contiguous:
        sizes = zip(x.shape, shape, x.strides)  # noqa: B905
        strides = [0 if have == 1 else step for have, want, step in sizes if have in (1, want)]
        if len(strides) == x.ndim:
            return np.ndarray(shape, x.dtype, x, 0, strides)
    return np.broadcast_to(x, shape)


broadcast_to = Op(
    "broadcast_to",
    _broadcast_to,
    LINEAR,
    [lambda g: g],
    batch=lambda x, shape: broadcast_to(align(x, len(shape)), shape=(x.shape[0], *shape)),
    hint=lambda old, shape: f"cannot stretch {old} to {shape}: only axes of size 1 can grow.",
    view=True,
)


# `steps` are strides, in elements of the vector `x`. A kernel reads a non-contiguous array so.
strided = Op(
    "strided",
    lambda x, shape, steps: np.lib.stride_tricks.as_strided(
        x, shape, [step * x.strides[0] for step in steps]
    ),
    view=True,
)


def _split_gradient(g: Value, shapes: list[Shape], wanted: list[bool], axis: int) -> list[Value]:
    parts, start = [], 0
    for shape, want in zip(shapes, wanted, strict=True):
        parts.append(g[along(axis, slice(start, start + shape[axis]))] if want else None)
        start += shape[axis]
    return parts


def _concatenate_hint(*shapes: Shape, axis: int) -> str | None:
    for shape in shapes:
        if len(shape) != len(shapes[0]) or any(
            a != b for i, (a, b) in enumerate(zip(shape, shapes[0], strict=True)) if i != axis
        ):
            return (
                f"shapes {shapes[0]} and {shape} must agree on every axis but {axis}. "
                "Pass the axis on which they differ, or reshape one of them."
            )
    return None


def _infer_concatenate(*parts: Value, axis: int) -> tuple[Shape, np.dtype]:
    size = sum(part.shape[axis] for part in parts)
    return resized(parts[0].shape, axis, size), dtype_of(*parts)


concatenate = Op(
    "concatenate",
    lambda *parts, axis: np.concatenate(parts, axis),
    LINEAR,
    backward=_split_gradient,
    infer=_infer_concatenate,
    hint=_concatenate_hint,
)


@functools.lru_cache(maxsize=64)
def split_slices(ends: tuple[int, ...], axis: int) -> list[Options]:
    """The options of `slice_` for each part. A loop splits alike in every round."""
    return [{"key": along(axis, slice(*pair))} for pair in pairwise((0, *ends))]


# The `ends` of the parts do not decrease, and the last is that of the axis.
split = Op(
    "split",
    lambda x, ends, axis: tuple([x[part["key"]] for part in split_slices(ends, axis)]),
    LINEAR,
    [lambda g, axis: concatenate(*g, axis=axis)],
    composite=True,
    multiple=True,
    view=True,
    moves_only=True,
)


def _stack(*parts: Value, axis: int) -> Value:
    shape = parts[0].shape
    if axis == 0 and all(type(part) is np.ndarray for part in parts):
        return np.array(parts)
    shape = (*shape[:axis], 1, *shape[axis:])
    return concatenate(*[reshape(part, shape=shape) for part in parts], axis=axis)


# One node in place of a reshape per part.
stack = Op(
    "stack",
    _stack,
    LINEAR,
    backward=lambda g, wanted, axis: [
        g[along(axis, i)] if want else None for i, want in enumerate(wanted)
    ],
    composite=True,
)


def _diagonal_key(shape: Shape, offset: int) -> Key:
    """Where a diagonal lies once each matrix is flattened."""
    rows, columns = shape[-2:]
    length = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    start = offset if offset >= 0 else -offset * columns
    return along(len(shape) - 2, slice(start, start + length * (columns + 1), columns + 1))


def _diagonal(x: Value, offset: int) -> Value:
    if type(x) is np.ndarray:
        return x.diagonal(offset, -2, -1)
    return x.reshape((*x.shape[:-2], x.shape[-2] * x.shape[-1]))[_diagonal_key(x.shape, offset)]


def _on_diagonal(x: Value, shape: Shape, offset: int) -> Value:
    flat = (*x.shape[:-1], shape[0] * shape[1])
    shape = (*x.shape[:-1], *shape)
    return unslice(x, key=_diagonal_key(shape, offset), shape=flat).reshape(shape)


# Both work on the last two axes. `shape` is that of one matrix.
diagonal = Op(
    "diagonal",
    _diagonal,
    LINEAR,
    [lambda g, x_shape, offset: on_diagonal(g, shape=x_shape[-2:], offset=offset)],
    composite=True,
    view=True,
)
on_diagonal = Op(
    "on_diagonal",
    _on_diagonal,
    LINEAR,
    [lambda g, offset: diagonal(g, offset=offset)],
    composite=True,
)


def _roll(x: Value, shift: Shape, axis: Shape) -> Value:
    if type(x) is np.ndarray and len(axis) > 1:  # NumPy takes all the axes in one pass
        return np.roll(x, shift, axis)
    for steps, i in zip(shift, axis, strict=True):
        cut = -steps % x.shape[i]
        x = concatenate(x[along(i, slice(cut, None))], x[along(i, slice(cut))], axis=i)
    return x


# No axis is empty.
roll = Op(
    "roll",
    _roll,
    LINEAR,
    [lambda g, shift, axis: roll(g, shift=tuple([-steps for steps in shift]), axis=axis)],
    composite=True,
)


def pad_with(x: Value, widths: Sequence[tuple[int, int]], fill: float = 0) -> Value:
    """`x` with `widths[axis]` = (before, after) elements of value `fill` around it."""
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    if shape == x.shape:
        return x
    key = tuple(slice(w[0], w[0] + size) for size, w in zip(x.shape, widths, strict=True))
    if fill == 0:
        return unslice(x, key=key, shape=shape)
    return set_slice(broadcast_to(np.array(fill, x.dtype), shape=shape), x, key=key)
