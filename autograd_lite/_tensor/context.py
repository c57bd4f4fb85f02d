"""What surrounds the current thread's operations: a recorder, a module's call, a transform."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from autograd_lite._core import ThreadState, Value

P = ParamSpec("P")
R = TypeVar("R")


class Context(ThreadState):
    recorder: Any = None  # the `Recorder` that stands between tensors and their arrays
    deferral: Any = None  # the `Deferral` of the compiled function whose Python is running
    journal: Any = None  # the `Journal` of what that function writes
    scope: Any = None  # (module or function name, enclosing scope): one tuple per call
    outer_levels: Any = None  # a linked stack of the levels that `no_grad` blocks will restore
    key_filters: tuple[Callable[[Value], Value], ...] = ()  # how transforms adapt a random key


context = Context()


def scoped(function: Callable[P, R]) -> Callable[P, R]:
    """Mark the nodes that `function` records as its own, so that a drawing shows one operation."""
    name = function.__name__

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        outer = context.scope
        context.scope = (name, outer)
        try:
            return function(*args, **kwargs)
        finally:
            context.scope = outer

    return wrapper
