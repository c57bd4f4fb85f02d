"""`ag.foo`: NumPy's function, with tensors as the results even if no argument was one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lite._ops import special
from autograd_lite._tensor.overrides import OVERRIDES, call_override, refuse_pytorch_keywords
from autograd_lite._tensor.tensor import Tensor, as_tensor

_ARRAYS = (Tensor, np.ndarray, np.generic)


def _as_tensors(result: Any) -> Any:
    if isinstance(result, _ARRAYS):
        return as_tensor(result)
    if isinstance(result, tuple | list):
        return getattr(result, "_make", type(result))(map(_as_tensors, result))
    return result


def public_any(function: Any) -> Callable[..., Any]:
    """The public version of a function that may return something other than one array."""
    # NumPy looks for tensors only among some arguments: not in the indices of `take`, say.
    direct = function in OVERRIDES and not isinstance(function, np.ufunc)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            refuse_pytorch_keywords(function.__name__, kwargs)
        plain_first = direct and args and type(args[0]) is np.ndarray
        if plain_first and any(isinstance(x, Tensor) for x in (*args, *kwargs.values())):
            return _as_tensors(call_override(function, args, kwargs))
        return _as_tensors(function(*args, **kwargs))

    wrapper.__name__ = wrapper.__qualname__ = function.__name__
    wrapper.__doc__ = f"As NumPy's `{function.__name__}`, on tensors."
    return wrapper


def public(function: Any) -> Callable[..., Tensor]:
    """The public version of a function that returns one array."""
    return public_any(function)


class Ufunc:
    """The public version of a ufunc of two operands, with its methods."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self._call = public(ufunc)
        self.__name__, self.__doc__ = ufunc.__name__, self._call.__doc__
        self.reduce, self.reduceat = public(ufunc.reduce), public(ufunc.reduceat)
        self.accumulate, self.outer = public(ufunc.accumulate), public(ufunc.outer)
        self.at = public_any(ufunc.at)

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        return self._call(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<ufunc {self.__name__!r} on tensors>"


def erf(x: Any) -> Tensor:
    """The error function of each element.

    >>> erf([0.0, 1.0])
    Tensor([0.        , 0.84270079])
    """
    return special.erf(as_tensor(x))


def erfc(x: Any) -> Tensor:
    """1 - erf(x), accurate also where that is tiny.

    >>> f"{erfc(10.0):.4e}"
    '2.0885e-45'
    """
    return special.erfc(as_tensor(x))
