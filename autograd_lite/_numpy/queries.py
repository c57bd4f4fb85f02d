"""Questions about a tensor that have no gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lite._numpy.registry import constant, values_of
from autograd_lite._tensor.overrides import implements
from autograd_lite._tensor.tensor import Tensor


def _answered_from(
    read: Callable[[Tensor], np.ndarray], function: Callable[..., Any]
) -> Callable[..., Any]:
    """NumPy's own `function` on what `read` makes of each tensor. Arrays return as tensors."""

    def unwrapped(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(unwrapped, value))
        return read(value) if isinstance(value, Tensor) else value

    def wrapped(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(wrapped, value))
        return constant(value.copy(), None) if isinstance(value, np.ndarray) else value

    def answer(*args: Any, **kwargs: Any) -> Any:
        return wrapped(function(*unwrapped(args), **{k: unwrapped(v) for k, v in kwargs.items()}))

    return answer


def _placeholder(tensor: Tensor) -> np.ndarray:
    return np.broadcast_to(np.zeros((), tensor.dtype), tensor.shape)


_ABOUT_TYPES: list[Any] = [
    np.size, np.result_type, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj,
    np.tril_indices_from, np.triu_indices_from, np.diag_indices_from,
]  # fmt: skip
_ABOUT_VALUES: list[Any] = [
    np.nonzero, np.flatnonzero, np.argwhere, np.allclose, np.array_equal, np.array_equiv, np.isin,
    np.digitize, np.lexsort, np.unravel_index, np.ravel_multi_index, np.ix_, np.array2string,
    np.linalg.matrix_rank,
]  # fmt: skip

implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
for _function in _ABOUT_TYPES:
    implements(_function)(_answered_from(_placeholder, _function))
for _function in _ABOUT_VALUES:
    implements(_function)(_answered_from(values_of, _function))
