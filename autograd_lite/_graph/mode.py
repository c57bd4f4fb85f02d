"""What the current thread is doing: grad mode, recording, the enclosing module, observers."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from types import GeneratorType
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar

from autograd_lite._ops.op import Op, Options, Value

if TYPE_CHECKING:
    from autograd_lite._graph.node import Node

P = ParamSpec("P")
R = TypeVar("R")

next_level = itertools.count(1).__next__
"""Each transform takes the next level, so an inner one always has the higher number."""


class Observer:
    """Sees the operations of a thread while it is in `mode.observers`."""

    def forward(
        self, op: Op, operands: Sequence[Value], options: Options, out: Value, node: Node | None
    ) -> None:
        """An operation ran on plain arrays. `node` is None if nothing was tracked."""

    def backward(self, node: Node, g: Value, gradients: Sequence[Value]) -> None:
        """The pass reached `node` with `g`, and gave one gradient (or None) to each input."""


class Mode(threading.local):
    """Per-thread settings."""

    paused = -1  # traces up to this level record nothing; the ordinary tape is level 0
    outer: Any = None  # (`paused` before the innermost no_grad block, `outer` before it)
    recorder: Any = None  # the `Recorder` that stands between tensors and their arrays
    scope: Any = None  # (module or function name, enclosing scope): one tuple per call
    observers: tuple[Observer, ...] = ()
    key_filters: tuple[Callable[[Value], Value], ...] = ()  # how transforms adapt a random key


mode = Mode()


@contextmanager
def setting(**values: Any) -> Iterator[None]:
    """Change attributes of `mode` for the length of a block."""
    before = {name: getattr(mode, name) for name in values}
    vars(mode).update(values)
    try:
        yield
    finally:
        vars(mode).update(before)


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
        mode.outer = mode.paused, mode.outer
        mode.paused = self._level()

    def __exit__(self, *exception: object) -> None:
        mode.paused, mode.outer = mode.outer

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
    return mode.paused < 0


def scoped(function: Callable[P, R]) -> Callable[P, R]:
    """Mark the nodes that `function` records as its own, so that a drawing shows one operation."""
    name = function.__name__

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        outer = mode.scope
        mode.scope = (name, outer)
        try:
            return function(*args, **kwargs)
        finally:
            mode.scope = outer

    return wrapper


class SourceLine(NamedTuple):
    """A place in the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        import linecache

        text = linecache.getline(self.file, self.line).strip()
        return f"{os.path.basename(self.file)}:{self.line}" + (f": {text}" if text else "")


_LIBRARIES = ("autograd_lite", "numpy", "contextlib")


def user_line(frame: Any = None) -> SourceLine:
    """The innermost line of the call stack, from `frame` outwards, that is not library code."""
    frame = frame or sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return SourceLine(frame.f_code.co_filename, frame.f_lineno)
