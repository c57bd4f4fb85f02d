"""The arithmetic that the engine does itself: the one hook through which it can be made faster."""

from typing import Any

import numpy as np

from autograd_lite._core.dtypes import is_complex


class Backend:
    """Plain NumPy. The package installs a subclass that gives the same results sooner."""

    __slots__ = ()

    def run(self, op: Any, arrays: Any, options: dict[str, Any]) -> Any:
        """An operation's result, on plain arrays."""
        return op.forward(*arrays, **options)

    def pull_back(self, node: Any, g: Any) -> list[Any] | None:
        """The gradients of a node's inputs, or None to have its rules compute them."""
        return None

    def add(self, a: Any, b: Any) -> Any:
        return a + b

    def sum(self, x: Any, axis: tuple[int, ...], keepdims: bool) -> Any:
        return x.sum(axis=axis, keepdims=keepdims)

    def broadcast_to(self, x: Any, shape: tuple[int, ...]) -> Any:
        return np.broadcast_to(x, shape)

    def cast(self, x: Any, dtype: np.dtype) -> Any:
        """`x` as `dtype`, keeping the real part if that is a real type."""
        return (x if is_complex(dtype) else x.real).astype(dtype)

    def zero_wins(self, g: Any, product: Any) -> Any:
        """`product`, which is g times a derivative, but 0 where that was 0 times infinity."""
        return np.where(np.isnan(product) & (g == 0), 0, product)


backend: Any = Backend()


def install(kind: type[Backend]) -> None:
    """Use this backend from now on."""
    backend.__class__ = kind
