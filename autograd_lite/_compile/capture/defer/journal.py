"""`Journal`: the earlier state of the tensors that a call writes, so that it can be taken back."""

from collections.abc import Callable
from typing import Any
from weakref import ref

from autograd_lite._core.dtypes import is_inexact
from autograd_lite._tensor.context import context
from autograd_lite._tensor.deferred import Deferred
from autograd_lite._tensor.ownership import next_version
from autograd_lite._tensor.tensor import Tensor

_PASSES_PER_STEP = 16  # a call with more backward passes is a training loop, not a step


class Journal:
    """An `observed` call keeps all of it, and `updates` lists the tensors that get new values."""

    def __init__(self, observed: bool = False) -> None:
        self.observed, self._passes = observed, 0
        self.updates: list[Any] = []
        self._before: dict[int, tuple[Any, ...]] = {}

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Run the function. Ctrl-C takes back what it did to tensors."""
        outer = context.journal
        try:
            context.journal = self
            return function(*args, **kwargs)
        except KeyboardInterrupt:
            self.undo()
            raise
        finally:
            context.journal = outer

    def note_write(self, tensor: Tensor) -> None:
        """Something about this tensor is about to change."""
        entry, data = self._before.get(id(tensor)), tensor._data
        if entry is not None and entry[0]() is tensor:
            return
        if type(data) is not Deferred or data._data.segment is None:  # or else the call made it
            state = data, tensor._trace, tensor._node, tensor._grad, tensor._view
            self._before[id(tensor)] = ref(tensor), state

    def note_update(self, tensor: Tensor) -> None:
        """Its value is about to change. What a layer writes is a statistic, and no parameter."""
        self.note_write(tensor)
        if self.observed and context.scope is None and is_inexact(tensor):
            self.updates.append(ref(tensor))

    def note_backward(self) -> None:
        """A backward pass begins."""
        self._passes += 1
        if not (self._passes % _PASSES_PER_STEP or self.observed):
            self.forget()

    def settle(self) -> None:
        """Give the tensors the arrays that have been computed for them, as a replay needs."""
        for reference, _ in self._before.values():
            if (x := reference()) is not None and type(x._data) is Deferred:
                x._data = x._data._settled()

    def exchange(self) -> None:
        """Give the tensors their state from before the call; or, the next time, from after it."""
        for key, (reference, state) in list(self._before.items()):
            if (x := reference()) is not None:
                self._before[key] = reference, (x._data, x._trace, x._node, x._grad, x._view)
                x._data, x._trace, x._node, x._grad, x._view = state
                x._version = next_version()

    def forget(self) -> None:
        """Leave the tensors as they are now, for good."""
        self._before.clear()

    def undo(self) -> None:
        """Leave them as they were before the call, for good."""
        self.exchange()
        self.forget()
