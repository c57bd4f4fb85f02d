"""The objects that a function can reach, and the random generators among them."""

import functools
import gc
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autograd_lite._core import BaseTensor, Op
from autograd_lite._objects.source import library, nested

_MAX_OBJECTS = 50_000  # nearer objects come first, so a captured data set does not hide a model
_ATOMS = frozenset([str, int, float, bool, type(None), np.ndarray, np.dtype, np.ufunc, Op])
ENTROPY = random.SystemRandom.getrandbits.__code__, random.SystemRandom.random.__code__
"""The code that runs when a generator is made without a seed."""


def reachable(roots: Iterable[Any]) -> Iterator[Any]:
    """What `roots` refer to, directly or not, short of the insides of libraries."""
    queue = deque(roots)
    seen: dict[int, Any] = {}
    while queue and len(seen) < _MAX_OBJECTS:
        x = queue.popleft()
        if type(x) not in _ATOMS and id(x) not in seen:
            seen[id(x)] = x
            yield x
            queue.extend(_referents(x)[: _MAX_OBJECTS // 10])


def _referents(x: Any) -> list[Any]:
    if isinstance(x, BaseTensor | np.ndarray | ModuleType):
        return []
    if not isinstance(x, type | FunctionType):
        return gc.get_referents(x)
    is_users = library(x) is None
    if isinstance(x, type):
        return [*vars(x).values(), *x.__bases__] if is_users else []
    mentioned = names(x.__code__) if is_users else ()
    used: list[Any] = [*(x.__closure__ or ()), x.__defaults__, x.__kwdefaults__, vars(x) or None]
    scopes, opened = [x.__globals__], set()
    if "random" in mentioned:  # it may be imported inside the function, or be a closure's
        used += [random, np.random]
    for scope in scopes:  # as for scipy.stats.norm
        for value in [scope[name] for name in mentioned if name in scope]:
            used.append(value)
            if isinstance(value, ModuleType) and value not in opened:
                opened.add(value)
                scopes.append(vars(value))
    return used


@functools.lru_cache(maxsize=1024)
def names(code: CodeType) -> frozenset[str]:
    """The globals and attributes that this code, and the functions inside it, mention."""
    return frozenset(name for part in nested(code) for name in part.co_names)


@contextmanager
def noting_calls(note: Callable[[CodeType], None]) -> Iterator[Callable[[], bool]]:
    """Show `note` the code of each Python call in this thread. Yields whether it still sees all."""
    outer = sys.gettrace()
    debugger = outer if isinstance(outer, FunctionType | MethodType) else None

    def trace(frame: Any, event: str, argument: Any) -> Any:
        note(frame.f_code)
        return debugger and debugger(frame, event, argument)

    sys.settrace(trace)
    try:
        yield lambda: sys.gettrace() is trace
    finally:
        if sys.gettrace() is trace:  # unless breakpoint() took over
            sys.settrace(outer)


@contextmanager
def untraced() -> Iterator[None]:
    """Spare a long piece of our own work the cost of a trace function."""
    outer = sys.gettrace()
    sys.settrace(None if getattr(outer, "is_ours", False) else outer)
    try:
        yield
    finally:
        sys.settrace(outer)


def random_state(x: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    """Functions that get and set the state of a random generator, or None if `x` is not one."""
    if x is random or (isinstance(x, random.Random) and not isinstance(x, random.SystemRandom)):
        return x.getstate, x.setstate
    library = sys.modules.get("numpy.random")  # without it, there are none of its generators
    if library is None:
        return None
    if x is library or isinstance(x, library.RandomState):
        return functools.partial(x.get_state, legacy=False), x.set_state
    if isinstance(x, library.Generator):
        bits = x.bit_generator
        return lambda: bits.state, functools.partial(setattr, bits, "state")
    return None
