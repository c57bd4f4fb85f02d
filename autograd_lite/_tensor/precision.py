"""Computing in float32 what would overflow or stall in float16, whose largest value is 65,504."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lite._core import Value
from autograd_lite._core.dtypes import is_inexact
from autograd_lite._ops.elementwise import astype, cast
from autograd_lite._tensor.overrides import F

_SINGLE = np.dtype(np.float32)


def _is_half(value: Any) -> bool:
    return getattr(getattr(value, "dtype", None), "char", None) == "e"


def widened(value: Value) -> Value:
    """float16 values as float32, and anything else as it is."""
    return astype(value, dtype=_SINGLE) if _is_half(value) else value


def in_float32(*others: str) -> Callable[[F], F]:
    """Widen a function's float16 first argument, and these others, and narrow its result again.

    The result has the type that those arguments promote to.
    """

    def decorate(function: Any) -> Any:
        first = function.__code__.co_varnames[0]

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if not _is_half(args[0] if args else kwargs.get(first)):
                return function(*args, **kwargs)
            call = inspect.signature(function).bind(*args, **kwargs)
            given = {
                name: call.arguments[name] for name in (first, *others) & call.arguments.keys()
            }
            types = [x.dtype for x in given.values() if hasattr(x, "dtype") and is_inexact(x)]
            call.arguments.update({name: widened(x) for name, x in given.items()})
            return cast(function(*call.args, **call.kwargs), np.result_type(*types))

        return wrapper

    return decorate
