"""The table from NumPy's functions to their differentiable versions. `_numpy` fills it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from autograd_lite.errors import UnsupportedError

F = TypeVar("F", bound=Callable[..., Any])

OVERRIDES: dict[Any, Callable[..., Any]] = {}

_NUMPY_SPELLING = {"dim": "axis", "dims": "axes", "keepdim": "keepdims", "unbiased": "ddof"}


def implements(*functions: Any) -> Callable[[F], F]:
    """Register the decorated function as what NumPy's `functions` do when given a tensor."""

    def register(implementation: F) -> F:
        OVERRIDES.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def refuse_pytorch_keywords(name: str, keywords: Mapping[str, Any]) -> None:
    """Raise, with NumPy's spelling, if a keyword is PyTorch's."""
    for keyword in keywords.keys() & _NUMPY_SPELLING.keys():
        raise UnsupportedError(
            f"{name}: {keyword}= is PyTorch's spelling. Tensors follow NumPy: "
            f"write {_NUMPY_SPELLING[keyword]}=."
        )


def call_override(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call the differentiable version of a NumPy function, or say that there is none."""
    implementation = OVERRIDES.get(function)
    if implementation is None:
        raise UnsupportedError(
            f"{function.__module__}.{function.__name__} has no gradient rule. Call it on "
            "t.numpy() if no gradient should pass through it, or wrap it in ag.custom_op."
        )
    try:
        return implementation(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(implementation).bind(*args, **kwargs)
        except TypeError as mismatch:
            refuse_pytorch_keywords(function.__name__, kwargs)
            raise UnsupportedError(f"{function.__name__} on a Tensor: {mismatch}") from None
        raise
