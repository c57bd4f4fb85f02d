"""Traces, which intercept operations, and the one among them that records the graph.

A tensor belongs to a `Trace` and wraps a value of a lower level. Ordinary tensors belong to `TAPE`
(level 0) and wrap an array. Each transform makes a trace of a higher level. An operation goes to
the highest trace among its operands, which unwraps its own tensors, applies the operation again to
what was inside, and wraps the result.
"""

from collections.abc import Sequence
from typing import Any, ClassVar
from weakref import ref

import numpy as np

from autograd_lite._core.dtypes import is_inexact
from autograd_lite._core.mode import mode, next_level
from autograd_lite._core.node import OUTPUT, output_options
from autograd_lite._core.op import Op, Options, Value
from autograd_lite._core.tensor import BaseTensor, snapshot


class Trace:
    """One level of interception."""

    tensor_type: ClassVar[Any] = BaseTensor  # the package replaces this, and `tensor`
    finished = False  # its transform has returned
    readable = True  # `lower` works

    def __init__(self, level: float | None = None) -> None:
        self.level = next_level() if level is None else level

    @property
    def is_tracking(self) -> bool:
        """False inside a `no_grad` block that began after this trace."""
        return self.level > mode.no_grad_level

    def owns(self, value: Value) -> bool:
        """Whether an up-to-date value is one of this trace's tensors."""
        return isinstance(value, BaseTensor) and value._trace is self

    def tensor(self, data: Any, node: Any = None) -> Any:
        """A tensor of this trace. `data` needs `shape`, `dtype`, `ndim` and `size`."""
        return BaseTensor(data, self, node)

    def untracked(self, value: Value) -> Any:
        """A value of a lower level as a tensor, which to this trace is a constant."""
        return self.tensor_type._wrap(value, TAPE)

    def apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        """Apply `op` to operands of which at least one is this trace's, and none is higher."""
        raise NotImplementedError

    def lower(self, tensor: Any) -> Value:
        """The value one level down, or an error if Python may not read it."""
        return tensor._data

    def carries_gradient(self, tensor: Any) -> bool:
        """Whether `lower` would lose a derivative."""
        return False

    def admit(self, tensor: Any) -> None:
        """Raise if a write may not make `tensor` one of this trace's."""


class Reverse(Trace):
    """Records a `Node` for each operation that a gradient could flow through."""

    def carries_gradient(self, tensor: Any) -> bool:
        return tensor._node is not None and not tensor._node.freed and self.is_tracking

    def apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        values = [x._data if self.owns(x) else x for x in operands]
        out = op(*values, **options)
        plain = not isinstance(out[0] if op.multiple else out, BaseTensor)
        if plain:  # NumPy gives a scalar for a result without axes
            out = tuple(map(np.asarray, out)) if op.multiple else np.asarray(out)
        node = self.record(op, operands, options, out)
        for observer in mode.observers if plain else ():
            observer.forward(op, values, options, out, node)
        return self.outputs(out, node) if op.multiple else self.result(out, node)

    def record(self, op: Op, operands: Sequence[Value], options: Options, out: Value) -> Any:
        """The node for a result, which saves only what its rules read. None if it needs none."""
        tracked = tuple([self.owns(x) and x._node is not None for x in operands])
        if True not in tracked or not self.is_tracking or not (op.multiple or is_inexact(out)):
            return None
        wanted, reads = op.needs(tracked)
        if True not in wanted:
            return None
        saved: list[Value] = [None] * (len(operands) + 1)
        for i in reads:  # the caller can still change an operand that is not ours
            x = operands[i]
            saved[i] = out if i < 0 else x._data if self.owns(x) else snapshot(x)
        inputs = tuple(map(self._input, operands, tracked))
        shape, dtype = shapes_and_dtypes(out) if op.multiple else (out.shape, out.dtype)
        return self.tensor_type._node_type(shape, dtype, op, options, inputs, wanted, saved)

    def _input(self, operand: Value, tracked: bool) -> Any:
        if not tracked:
            return self.tensor_type._constant(operand)
        return operand._node.stub() if operand._node.freed else operand._node

    def result(self, out: Value, node: Any) -> Any:
        """The tensor for an operation's result."""
        if node is None:
            return self.tensor(out) if self is TAPE else self.untracked(out)
        node.owner = ref(tensor := self.tensor(out, node))
        return tensor

    def outputs(self, parts: Sequence[Value], node: Any) -> tuple[Any, ...]:
        """The tensors for several results, each with a node of its own."""
        tensors = []
        for index, out in enumerate(parts):
            if node is None or out.dtype.kind not in "fc":
                tensors.append(self.result(out, None))
                continue
            own = type(node)(
                out.shape, out.dtype, OUTPUT, output_options(index), (node,), (True,), ()
            )
            own.owner = ref(tensor := self.tensor(out, own))
            tensors.append(tensor)
        return tuple(tensors)


def shapes_and_dtypes(parts: Sequence[Value]) -> tuple[Any, Any]:
    return tuple([y.shape for y in parts]), tuple([y.dtype for y in parts])


TAPE = Reverse(level=0)
