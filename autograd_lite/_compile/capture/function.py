"""`compile`: run a function as native code, and skip its Python where that is safe."""

import functools
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, ParamSpec, TypeVar

from autograd_lite._compile.capture.dispatcher import Dispatcher
from autograd_lite._compile.cpu.object_layout import PYTHON_IS_SUPPORTED
from autograd_lite._compile.runtime.profile import Profile
from autograd_lite._transforms.boundary import global_name
from autograd_lite.errors import UnsupportedError

P = ParamSpec("P")
R = TypeVar("R")


def compile(function: Callable[P, R], *, strict: bool = False) -> "Compiled[P, R]":
    """Run a function, a module or a whole training step as generated native code.

    The results and the effects are those of the plain function, whatever it does. It is fastest if
    it reads no tensor's value and changes no Python object, since later calls then skip its Python.

    Args:
        strict: Raise `TraceError` at a line that keeps Python running, in place of a warning.

    >>> import autograd_lite as ag
    >>> w = ag.Tensor([1.0, 2.0], requires_grad=True)
    >>> @ag.compile
    ... def step(x):
    ...     w.grad = None
    ...     loss = ((w - x) ** 2).sum()
    ...     loss.backward()
    ...     w.assign(w - 0.25 * w.grad)
    ...     return loss
    >>> [step(ag.zeros(2)).item() for _ in range(3)]
    [5.0, 1.25, 0.3125]
    >>> step.why_slow()
    []
    """
    if not callable(function):
        raise TypeError(f"compile takes a function or a module, not a {type(function).__name__}")
    if not PYTHON_IS_SUPPORTED:
        raise UnsupportedError(
            "compile needs a 64-bit CPython that is not free-threaded. Call the plain function."
        )
    return Compiled(function, strict)


class Compiled(Generic[P, R]):
    """A compiled function. Other attributes, such as `parameters`, are the original's."""

    def __init__(self, function: Callable[P, R], strict: bool = False) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._strict = function, strict
        self._dispatcher = Dispatcher(function, strict)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._dispatcher.call(args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._function, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        else:
            setattr(self._function, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._function, name)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return global_name(self) or (Compiled, (self._function, self._strict))

    @property
    def recordings(self) -> int:
        """How many programs have been compiled for the function."""
        return self._dispatcher.programs()

    def why_slow(self) -> list[str]:
        """The lines that keep Python running or split the step, each with its fix."""
        return [str(reason) for reason in self._dispatcher.reasons]

    @contextmanager
    def profile(self) -> Iterator[Profile]:
        """Time each kernel during the calls in this block. Call the function once before."""
        dispatcher = self._dispatcher
        if not dispatcher.calls:
            raise RuntimeError("profile: call the compiled function once before profiling it.")
        report = Profile(dispatcher.executables())
        with report.measuring(lambda: dispatcher.calls):
            yield report
