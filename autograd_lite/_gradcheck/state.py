"""Everything that a function may change when it runs, saved so that every run starts alike."""

import gc
import random
import sys
from collections import deque
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from autograd_lite import _random
from autograd_lite._tensor.tensor import Tensor

_MAX_OBJECTS = 50_000  # nearer objects come first, so a captured data set does not hide a model
_LIBRARIES = sys.stdlib_module_names | {"autograd_lite", "numpy", "scipy", "pytest", "_pytest"}
_TENSOR_SLOTS = ("_data", "_trace", "_node", "_grad", "_view", "_name", "_layout")


class SavedState:
    """The tensors, modules and random generators that can be reached from `roots`, as they are."""

    def __init__(self, *roots: Any) -> None:
        found = list(_reachable([*roots, _random.state]))
        self.tensors = [x._current() for x in found if isinstance(x, Tensor)]
        self._slots = [[getattr(x, name) for name in _TENSOR_SLOTS] for x in self.tensors]
        modules = [x for x in found if hasattr(type(x), "named_parameters")]
        self._attributes = [(vars(x), dict(vars(x))) for x in modules if hasattr(x, "__dict__")]
        legacy: list[Any] = [np.random, *(x for x in found if isinstance(x, np.random.RandomState))]
        self._legacy = [(x, x.get_state(legacy=False)) for x in legacy]
        self._bits = [(x, x.state) for x in found if isinstance(x, np.random.BitGenerator)]
        python: list[Any] = [random, *(x for x in found if type(x) is random.Random)]
        self._python = [(x, x.getstate()) for x in python]

    def restore(self) -> None:
        """Put everything back."""
        for x, slots in zip(self.tensors, self._slots, strict=True):
            x._data, x._trace, x._node, x._grad, x._view, x._name, x._layout = slots
            if x._node is not None and x._node.owner() is None:
                x._adopt(x._node)
        for attributes, saved in self._attributes:
            attributes.clear()
            attributes.update(saved)
        for generator, state in self._legacy:
            generator.set_state(state)
        for bits, state in self._bits:
            bits.state = state
        for generator, state in self._python:
            generator.setstate(state)


def _reachable(roots: list[Any]) -> Iterator[Any]:
    queue = deque(roots)
    seen: dict[int, Any] = {}
    while queue and len(seen) < _MAX_OBJECTS:
        x = queue.popleft()
        if id(x) not in seen and not isinstance(x, str | int | float | np.ndarray | ModuleType):
            seen[id(x)] = x
            yield x
            queue.extend(_referents(x)[: _MAX_OBJECTS // 10])


def _referents(x: Any) -> list[Any]:
    """What `x` refers to, short of the insides of libraries."""
    if isinstance(x, Tensor):
        return []
    if isinstance(x, np.random.Generator):
        return [x.bit_generator]
    if not isinstance(x, type | FunctionType):
        return gc.get_referents(x)
    is_users = str(x.__module__).partition(".")[0] not in _LIBRARIES
    if isinstance(x, type):
        return [*vars(x).values(), *x.__bases__] if is_users else []
    names = _names(x.__code__) if is_users else ()
    used = [x.__globals__[name] for name in names if name in x.__globals__]
    return [x.__closure__, x.__defaults__, x.__kwdefaults__, vars(x), *used]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
