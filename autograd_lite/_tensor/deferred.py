"""Values that a compiled function has asked for, and that are computed when something reads them.

While such a function's Python runs, `context.deferral` logs its operations. A tensor then holds a
`Deferred` in place of its array, until `Tensor._current` finds that the array is there.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from autograd_lite._core import Op, Options, Trace, Value, mode
from autograd_lite._tensor.context import context
from autograd_lite._tensor.ownership import set_data
from autograd_lite._tensor.tensor import Tensor


class Future:
    """An `array`, or while `segment` is not None, that segment's variable `var`."""

    __slots__ = ("array", "segment", "var")
    array: Any
    segment: Any
    var: Any

    shape, dtype = property(attrgetter("var.shape")), property(attrgetter("var.dtype"))
    ndim, size = property(attrgetter("var.ndim")), property(attrgetter("var.size"))

    def result(self) -> np.ndarray:
        if (segment := self.segment) is not None:
            segment.evaluate()
        return self.array


class Deferred(Tensor):
    """Stands for a plain array, so that rules and transforms can compute with it."""

    __slots__ = ("dtype", "ndim", "shape", "size")
    shape: Any
    dtype: Any
    ndim: Any
    size: Any

    def __init__(self, future: Future) -> None:
        x = future.var
        self.shape, self.dtype, self.ndim, self.size = x.shape, x.dtype, x.ndim, x.size
        self._data, self._trace, self._version = future, DEFERRED, 0
        self._node = self._grad = self._view = self._name = self._layout = self._mutability = None

    def _settled(self) -> Any:
        if (segment := self._data.segment) is None:
            return self._data.array
        deferral = context.deferral
        ours = deferral is not None and segment is deferral.segment
        waits = ours and context.recorder is None and not mode.observers
        return self if waits else self._data.result()


class _Deferring(Trace):
    def tensor(self, data: Any, node: Any = None) -> Deferred:
        if type(data) is not Future:
            array, data = np.asarray(data), Future()
            data.array, data.segment, data.var = array, None, array
        return Deferred(data)

    def apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        if context.deferral is None:
            out = op(*map(computed, operands), **options)
        else:
            out = context.deferral.apply(op, operands, options)
        return tuple(map(self._lifted, out)) if op.multiple else self._lifted(out)

    def _lifted(self, value: Value) -> Deferred:
        return value if type(value) is Deferred else self.tensor(value)

    def lower(self, tensor: Deferred) -> Value:
        return tensor._data.result()

    def overwrite(self, tensor: Deferred, fresh: Tensor) -> None:
        """Write to an array of the engine's own."""
        value = fresh if fresh._trace is self else fresh._data
        set_data(tensor, self._lifted(value)._data)


DEFERRED = _Deferring(level=-1)


def computed(value: Value) -> Value:
    """The array for a `Deferred`, or arrays for a tuple of them. Anything else as it is."""
    if type(value) is tuple:
        return tuple(map(computed, value))
    return value._data.result() if type(value) is Deferred else value
