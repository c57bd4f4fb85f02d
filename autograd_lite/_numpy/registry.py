"""What every composition shares: registration, `out=`, and results that are nobody's view."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._core import Value
from autograd_lite._ops.elementwise import cast, require
from autograd_lite._tensor.context import context
from autograd_lite._tensor.overrides import F, implements
from autograd_lite._tensor.tensor import Tensor, as_array, duplicate, wrap
from autograd_lite.errors import ShapeError, TraceError, UnsupportedError


def composes(*functions: Any) -> Callable[[F], F]:
    """Like `implements`, for NumPy functions that return new arrays and not views.

    A write to the result never reaches an argument, and a drawing shows the nodes as one operation.
    If the implementation lists `out`, it may ignore it: the result is stored there for it.
    Other compositions call the bare implementation, which this returns.
    """

    def register(implementation: F) -> F:
        name, code = functions[0].__name__, implementation.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        takes_out = "out" in names
        position = names.index("out") if "out" in names[: code.co_argcount] else None

        @functools.wraps(implementation)
        def function(*args: Any, **kwargs: Any) -> Any:
            outer = context.scope
            context.scope = (name, outer)
            try:
                result = implementation(*args, **kwargs)
            finally:
                context.scope = outer
            if takes_out and (kwargs or len(args) > (position or 0)):
                by_position = position is not None and position < len(args)
                out = args[position or 0] if by_position else kwargs.get("out")
                if out is not None:
                    return store(name, result, out, kwargs.get("casting", "same_kind"))
            return unlinked(result, (*args, *kwargs.values()) if kwargs else args)

        implements(*functions)(function)
        return implementation

    return register


def unlinked(result: Any, arguments: Sequence[Any]) -> Any:
    """`result`, such that a write to a tensor in it reaches none of the arguments."""
    if isinstance(result, Tensor):
        for argument in arguments:
            if argument is result:
                return duplicate(result)
        # Arrays never change, so sharing one is as good as copying it.
        result._view = result._mutability = None
    elif isinstance(result, tuple):
        parts = [unlinked(part, arguments) for part in result]
        return getattr(result, "_make", tuple)(parts)
    return result


def check_cast(name: str, have: np.dtype, want: np.dtype, casting: Any) -> None:
    """Raise unless NumPy's `casting` rule allows the conversion."""
    if not np.can_cast(have, want, casting):
        raise UnsupportedError(f"{name}: cannot cast {have} to {want} with casting={casting!r}.")


def store(name: str, result: Value, out: Any, casting: Any = "same_kind") -> Value:
    """Write `result` to the `out=` argument, and return that."""
    if not isinstance(out, Tensor | np.ndarray):
        raise UnsupportedError(f"{name}: out= must be a Tensor, not {type(out).__name__}.")
    if result.shape != out.shape:
        raise ShapeError(f"{name}: a result of shape {result.shape} does not fit in {out.shape}.")
    check_cast(name, result.dtype, out.dtype, casting)
    if isinstance(out, np.ndarray) and isinstance(result, Tensor):
        result._refuse_to_drop_gradient(
            f"{name}: writing to a NumPy array, as `array += t` and out=array do,",
            "`array = array + t`, a Tensor as the target (such as ag.zeros(shape)), or "
            "t.numpy() for the values alone",
        )
    out[...] = cast(result, out.dtype) if isinstance(out, Tensor) else values_of(result)
    return out


def constant(array: Any, like: Any) -> Tensor:
    """A new array as an untracked tensor, or as a recorder's stand-in if `like` is one."""
    if isinstance(like, Tensor) and like._trace.level < 0:
        return like._trace.tensor(np.asarray(array))
    return wrap(array)


def values_of(value: Any) -> np.ndarray:
    """The plain values, for what has no gradient. `vmap` and a recorder refuse this."""
    return value._array() if isinstance(value, Tensor) else as_array(value)


def refuse_option(name: str, option: str, value: Any, *supported: Any) -> None:
    """Raise unless `value` is one of those that make sense for a tensor."""
    if value not in supported:
        raise UnsupportedError(
            f"{name}: {option}={value!r} is not supported on a Tensor. "
            f"Use {' or '.join(map(repr, supported))}."
        )


class _ValueDependentShape(NamedTuple):
    what: str

    def __call__(self, offenders: np.ndarray) -> TraceError:
        return TraceError(
            f"{self.what}, which changes the shape of NumPy's result. Inside compile and vmap a "
            "shape cannot depend on values, so make this call outside them."
        )


def is_degenerate(condition: Value, what: str) -> bool:
    """Read a rare condition that decides a shape. Where it cannot be read, it must be false."""
    try:
        return bool(condition)
    except TraceError:
        require(condition, ~condition, error=_ValueDependentShape(what))
        return False
