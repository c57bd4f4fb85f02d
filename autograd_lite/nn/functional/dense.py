"""Linear maps, embeddings and dropout."""

from typing import Any, NamedTuple

import numpy as np

from autograd_lite._core import Shape, Value
from autograd_lite._core.dtypes import is_integer
from autograd_lite._functions.activations import as_floating
from autograd_lite._functions.randomness import uniform
from autograd_lite._ops import layers
from autograd_lite._ops.elementwise import require, where
from autograd_lite._ops.indexing import take
from autograd_lite._tensor.context import scoped
from autograd_lite._tensor.mutability import is_scalar
from autograd_lite._tensor.tensor import (
    Tensor,
    as_setting,
    as_tensor,
    as_value,
    is_tensor,
    plain_values,
)
from autograd_lite.errors import ShapeError, UnsupportedError


def linear(input: Any, weight: Any, bias: Any = None) -> Tensor:
    """input @ weight.T + bias, for input (..., in), weight (out, in) and bias (out,).

    >>> linear([[1.0, 2.0]], [[3.0, 4.0]], [0.5])
    Tensor([[11.5]])
    """
    x, w = as_value(input), weight if is_tensor(weight) else Tensor(weight)
    shape = w.shape
    if len(shape) != 2 or x.shape[-1:] != shape[1:]:
        raise ShapeError(
            f"linear: the input {x.shape} must end in the `in` of the (out, in) weight {w.shape}. "
            "Check the layer's in_features, or flatten the input first."
        )
    if bias is None:
        return layers.linear(x, w)
    b = as_value(bias)
    if b.shape != shape[:1]:
        raise ShapeError(f"linear: the bias has shape {b.shape}, but must be {w.shape[:1]}.")
    return layers.affine(x, w, b)


class _OutOfRange(NamedTuple):
    name: str
    noun: str
    size: int

    def __call__(self, found: np.ndarray) -> Exception:
        return IndexError(
            f"{self.name}: {self.noun} {found[0]} is out of range: "
            f"there are {self.size}, numbered from 0 to {self.size - 1}."
        )


def checked_indices(
    name: str, noun: str, given: Any, count: int, ignored: int | None = None
) -> Value:
    """Integers that lie in range(count) or equal `ignored`, or an error when they are computed."""
    indices = as_value(given)
    if not is_integer(indices):
        raise UnsupportedError(
            f"{name}: each {noun} must be an integer, not {indices.dtype}. Use .astype(int)."
        )
    indices = indices if indices.dtype == np.int64 else indices.astype(np.int64)
    (array,) = plain_values([indices]) or [None]
    if type(array) is np.ndarray and array.size and array.view(np.uint64).max() < count:
        return indices  # the usual case, in one pass: a negative number counts as a huge one
    ok = (indices >= 0) & (indices < count)
    ok = ok if ignored is None else ok | (indices == ignored)
    return require(indices, ok, error=_OutOfRange(name, noun, count))


@scoped
def embedding(input: Any, weight: Any, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that `input` names. The row `padding_idx` gets no gradient.

    >>> embedding([1, 1], [[1.0, 2.0], [3.0, 4.0]]).shape
    (2, 2)
    """
    table = as_tensor(weight)
    if table.ndim != 2:
        raise ShapeError(f"embedding: the weight has shape {table.shape}, not (rows, width).")
    indices = checked_indices("embedding", "index", input, len(table))
    rows = take(table, indices, axis=0)
    if padding_idx is None:
        return rows
    if not -len(table) <= padding_idx < len(table):
        raise ValueError(f"embedding: padding_idx {padding_idx} is not one of {len(table)} rows")
    return where((indices == padding_idx % len(table))[..., None], rows.detach(), rows)


@scoped
def one_hot(tensor: Any, num_classes: int = -1) -> Tensor:
    """Labels as rows of 0 with one 1. By default the largest label is the last class.

    >>> one_hot([2, 0])
    Tensor([[0, 0, 1],
            [1, 0, 0]])
    """
    labels = as_tensor(tensor)
    classes = int(labels.max()) + 1 if num_classes == -1 else num_classes
    labels = checked_indices("one_hot", "class", labels, classes)
    return layers.is_label(labels, classes).astype(np.int64)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    """Whether `shape` broadcasts to `target` without enlarging it."""
    sizes = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(size in (1, full) for size, full in sizes)


def maybe_inplace(input: Any, result: Tensor, inplace: bool) -> Tensor:
    """`result`, which with `inplace` also becomes the value of `input`."""
    if (
        not inplace
        or not isinstance(input, Tensor)
        or input.dtype != result.dtype
        or is_scalar(input)
    ):
        return result
    input._write(result)
    return input


def check_probability(p: Any) -> None:
    """Raise unless `p` is in [0, 1], or is kept in a tensor."""
    if not is_tensor(p) and not 0 <= p <= 1:
        raise ValueError(f"dropout: the probability must be between 0 and 1, not {p}")


def drop(input: Any, p: Any, training: bool, inplace: bool, shape: Shape | None = None) -> Tensor:
    """Dropout with one draw for each element of `shape`, which broadcasts to the input's."""
    check_probability(p)
    x = as_floating(input)
    if not is_tensor(p):
        p = as_setting(p)
        if training and p == 1:
            return maybe_inplace(input, x * 0, inplace)
        training = training and bool(p > 0)
    if not training:
        return x
    if shape is None and x._layout == "NCHW" and x.ndim == 4:  # its memory is channels-last
        draws = uniform((x.shape[0], *x.shape[2:], x.shape[1])).transpose(0, 3, 1, 2)
    else:
        draws = uniform(shape or x.shape)
    return maybe_inplace(input, where(draws >= p, x * (1 / (1 - p)), 0), inplace)


@scoped
def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and divide the others by 1 - p.

    >>> set(dropout(np.ones(100)).tolist())
    {0.0, 2.0}
    """
    return drop(input, p, training, inplace)
