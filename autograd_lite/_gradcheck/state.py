"""Everything that a function may change when it runs, saved so that every run starts alike."""

import random
from typing import Any

import numpy as np

from autograd_lite._functions import randomness
from autograd_lite._objects.reach import random_state, reachable
from autograd_lite._tensor.ownership import next_version
from autograd_lite._tensor.tensor import Tensor

_TENSOR_SLOTS = ("_data", "_trace", "_node", "_grad", "_view", "_name", "_layout")


class SavedState:
    """The tensors, modules and random generators that can be reached from `roots`, as they are."""

    def __init__(self, *roots: Any) -> None:
        found = list(reachable([*roots, randomness.state, np.random, random]))
        self.tensors = [x._current() for x in found if isinstance(x, Tensor)]
        self._slots = [[getattr(x, name) for name in _TENSOR_SLOTS] for x in self.tensors]
        modules = [x for x in found if hasattr(type(x), "named_parameters")]
        self._attributes = [(vars(x), dict(vars(x))) for x in modules if hasattr(x, "__dict__")]
        self._generators = [(put, get()) for get, put in filter(None, map(random_state, found))]

    def restore(self) -> None:
        """Put everything back."""
        for x, slots in zip(self.tensors, self._slots, strict=True):
            x._data, x._trace, x._node, x._grad, x._view, x._name, x._layout = slots
            x._version = next_version()
            if x._node is not None and x._node.owner() is None:
                x._adopt(x._node)
        for attributes, saved in self._attributes:
            attributes.clear()
            attributes.update(saved)
        for put, state in self._generators:
            put(state)
