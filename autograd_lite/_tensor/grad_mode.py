"""`no_grad` and `enable_grad`, as blocks and as decorators."""

import functools
from collections.abc import Callable, Generator
from types import GeneratorType
from typing import Any, ParamSpec, TypeVar

from autograd_lite._core import mode, next_level
from autograd_lite._tensor.context import context

P = ParamSpec("P")
R = TypeVar("R")


class no_grad:
    """Record nothing in this block or decorated function, in this thread.

    >>> import autograd_lite as ag
    >>> w = ag.Tensor([1.0], requires_grad=True)
    >>> with ag.no_grad():
    ...     w -= 0.5
    >>> w.item()
    0.5
    """

    _level = staticmethod(next_level)

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        """As a decorator, it works with or without parentheses."""
        self = super().__new__(cls)
        return self if function is None else self(function)

    def __enter__(self) -> None:
        context.outer_levels = mode.no_grad_level, context.outer_levels
        mode.no_grad_level = self._level()

    def __exit__(self, *exception: object) -> None:
        mode.no_grad_level, context.outer_levels = context.outer_levels

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            with self:
                result: Any = function(*args, **kwargs)
            if isinstance(result, GeneratorType):  # its body has yet to run
                result = self._resumed(result)
            return result

        return wrapper

    def _resumed(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """`generator`, with this mode in force only while it runs."""
        resume: Callable[[Any], Any] = generator.send
        sent = None
        while True:
            try:
                with self:
                    item = resume(sent)
            except StopIteration as stop:
                return stop.value
            try:
                resume, sent = generator.send, (yield item)
            except BaseException as error:
                resume, sent = generator.throw, error


class enable_grad(no_grad):
    """Record again inside a `no_grad` block."""

    _level = staticmethod(lambda: -1)


def is_grad_enabled() -> bool:
    """Whether operations on tensors that require a gradient are being recorded."""
    return mode.no_grad_level < 0
