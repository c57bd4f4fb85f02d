"""`BaseTensor`: a value with its place in the graph. `ag.Tensor` adds NumPy's interface to it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, ClassVar
from weakref import ref

import numpy as np

from autograd_lite._core.backend import backend
from autograd_lite._core.backward import backward as reverse_pass
from autograd_lite._core.dtypes import is_complex
from autograd_lite._core.node import Node
from autograd_lite._core.op import Op, Options, Value
from autograd_lite._core.shapes import Shape
from autograd_lite.errors import GradientError, ShapeError


class BaseTensor:
    """A cell. No one sees its array change, so nothing that a node saved can go stale.

    Attributes:
        _data: An array, or whatever its trace wraps.
        _trace: The `Trace` that handles operations on it.
        _node: How it was made, or None if no gradient flows through it.
        _grad: The sum of the gradients that have reached it.
    """

    __slots__ = ("__weakref__", "_data", "_grad", "_node", "_trace")
    _node_type: ClassVar[type[Node]] = Node

    def __init__(self, data: Any, trace: Any, node: Any = None) -> None:
        self._data, self._trace, self._node = data, trace, node
        self._grad: Any = None

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def dtype(self) -> np.dtype:
        return self._data.dtype

    @staticmethod
    def _apply(op: Op, operands: Sequence[Value], options: Options) -> Value:
        """Hand an operation to the highest trace among its operands."""
        operands = [x._current() if isinstance(x, BaseTensor) else x for x in operands]
        traces = [x._trace for x in operands if isinstance(x, BaseTensor)]
        return max(traces, key=operator.attrgetter("level")).apply(op, operands, options)

    def _current(self) -> Any:
        """The cell to read or write. One that has outlived its trace turns into what it wraps."""
        while self._trace.finished:
            inner = self._trace.untracked(self._trace.lower(self))._current()
            self._data, self._trace, self._node = inner._data, inner._trace, inner._node
        return self

    def _adopt(self, node: Any) -> None:
        """Become the tensor that receives this node's gradient."""
        self._node = node
        if node is not None:
            node.owner = ref(self)

    def backward(self, grad: Any = None, retain_graph: bool = False) -> None:
        """Add this tensor's gradient to that of every tracked tensor that it came from."""
        cell, given = self._current(), None if grad is None else grad._current()
        if cell._trace.level > 0 or (given is not None and given._trace.level > 0):
            raise GradientError(
                "backward() cannot run inside a transform such as grad or vmap. "
                "Return the value, or use ag.grad or ag.vjp on the inner function."
            )
        if cell._node is None:
            raise GradientError(
                "backward: this tensor has no graph. Create its inputs with requires_grad=True, "
                "and compute it outside no_grad."
            )
        if given is None:
            if cell._data.size != 1 or is_complex(cell):
                raise GradientError(
                    f"backward: a {cell.dtype} tensor of shape {cell.shape} is not a real scalar. "
                    "Reduce it first, as in y.sum().backward(), or pass grad."
                )
            seed = np.array(1, cell.dtype).reshape(cell.shape)
        else:
            seed = backend.cast(given._data, cell.dtype)
            if seed.shape != cell.shape:
                raise ShapeError(f"backward: grad has shape {seed.shape}, not {cell.shape}.")
        for node, g in self._reverse_pass([(cell._node, seed)], _is_held, retain_graph).items():
            if (owner := node.owner()) is not None:
                owner._add_to_grad(g)

    def _add_to_grad(self, g: Value) -> None:
        self._grad = self._trace.tensor(g if self._grad is None else self._grad._data + g)

    # `ag.Tensor` overrides the rest, to keep more and to run faster.

    _reverse_pass = staticmethod(reverse_pass)

    @staticmethod
    def _wrap(value: Value, tape: Any) -> Any:
        """A tensor as it is, or an array as an ordinary tensor."""
        return value if isinstance(value, BaseTensor) else tape.tensor(value)

    @staticmethod
    def _constant(operand: Value) -> Any:
        """What a node keeps of an untracked operand."""
        return Node(operand.shape, operand.dtype) if hasattr(operand, "shape") else operand


def _is_held(node: Node) -> bool:
    """Whether someone still has the tensor of this node, and so can read its gradient."""
    owner = node.owner()
    return owner is not None and owner._node is node


def snapshot(value: Value) -> Value:
    """A value as it is now, safe from later writes to the array or the cell."""
    if isinstance(value, BaseTensor):
        value = value._current()
        return value._trace.tensor(value._data, value._node)
    return value.copy(order="K") if isinstance(value, np.ndarray) else value
