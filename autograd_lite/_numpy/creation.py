"""Making tensors: `ag.zeros` and its kin, which also take `requires_grad` and `name`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autograd_lite._numpy.building import full_like
from autograd_lite._numpy.public import public
from autograd_lite._numpy.reductions import as_dtype
from autograd_lite._tensor.mutability import is_scalar, mutable
from autograd_lite._tensor.tensor import Tensor, as_tensor, duplicate
from autograd_lite.errors import UnsupportedError


def _finished(tensor: Tensor, requires_grad: bool, name: str | None) -> Tensor:
    if requires_grad:
        tensor.requires_grad = True
    return tensor if name is None else tensor.named(name)


def _is_size(dtype: Any = None) -> bool:
    """Whether a size stands where the dtype belongs. NumPy would take an np.int64 for its type."""
    return isinstance(dtype, int | np.generic | np.ndarray | Tensor)


def creator(function: Any) -> Callable[..., Tensor]:
    """The public version of a NumPy function that makes a new array."""
    make = public(function)

    def create(*args: Any, requires_grad: bool = False, name: Any = None, **kwargs: Any) -> Tensor:
        if function in (np.zeros, np.ones, np.empty) and _is_size(*args[1:2]):
            raise UnsupportedError(
                f"{function.__name__}: the shape is one argument, as in NumPy. "
                f"Write ag.{function.__name__}({args})."
            )
        return _finished(make(*args, **kwargs), requires_grad, name)

    create.__name__ = create.__qualname__ = function.__name__
    create.__doc__ = f"As NumPy's `{function.__name__}`, with `requires_grad` and `name` too."
    return create


def _holds_tensor(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return any(map(_holds_tensor, data))
    return isinstance(data, Tensor)


def asarray(data: Any, dtype: DTypeLike | None = None) -> Tensor:
    """`data` as a tensor. Tensors in it, even in nested lists, keep their gradients.

    >>> t = Tensor(2.0, requires_grad=True)
    >>> asarray([[t, 0.0], [1.0, -t]]).requires_grad
    True
    """
    joined = _joined(data, dtype)
    return mutable(duplicate(joined)) if is_scalar(joined) else joined


def _joined(data: Any, dtype: DTypeLike | None) -> Tensor:
    if not _holds_tensor(data):
        return Tensor(data, dtype=dtype)
    joined = data if isinstance(data, Tensor) else np.stack([_joined(row, dtype) for row in data])
    return as_tensor(as_dtype(joined, dtype))


def array(
    data: Any, dtype: DTypeLike | None = None, *, requires_grad: bool = False,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """As `asarray`, but always a new tensor.

    >>> array([1, 2], np.float32)
    Tensor([1., 2.], dtype=float32)
    """
    if not _holds_tensor(data):
        return Tensor(data, requires_grad, name, dtype)
    return _finished(mutable(duplicate(_joined(data, dtype))), requires_grad, name)


def full(
    shape: Any, fill_value: Any, dtype: DTypeLike | None = None, *, requires_grad: bool = False,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """A tensor of this shape that holds `fill_value`, which may be a tensor, everywhere.

    >>> full(2, 7.0)
    Tensor([7., 7.])
    """
    value = _joined(fill_value, dtype)
    return _finished(mutable(duplicate(full_like(value, value, shape=shape))), requires_grad, name)
