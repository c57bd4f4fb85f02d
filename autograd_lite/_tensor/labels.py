"""What the graph keeps so that it can be drawn, even after the backward pass."""

from collections.abc import Sequence
from typing import Any, Self
from weakref import ref

from autograd_lite._core import Node, Op, Value
from autograd_lite._core.node import next_order, nobody
from autograd_lite._tensor.context import context


class LabelledNode(Node):
    """A node with its tensor's `name`, the `scope` it was made in, and an observer's `notes`."""

    __slots__ = ("name", "notes", "scope")

    def __init__(
        self, shape: Any, dtype: Any, op: Op | None = None, options: Any = None,
        inputs: Sequence[Any] = (), wanted: Sequence[bool] = (), saved: Any = None,
    ) -> None:  # fmt: skip
        # Without super(), which would cost every operation a tenth of its time.
        self.shape, self.dtype = shape, dtype
        self.op, self.options = op, options
        self.inputs, self.wanted, self.saved = inputs, wanted, saved
        self.order, self.owner = next_order(), nobody
        self.name: str | None = None
        self.scope = None if op is None else context.scope
        self.notes: Any = None

    def stub(self) -> Self:
        stub = super().stub()
        stub.name, stub.scope = self.name, None
        return stub


class Constant:
    """An untracked operand. `owner` is a weak reference to it."""

    __slots__ = ("dtype", "kind", "name", "owner", "shape")

    def __init__(self, value: Value, name: str | None) -> None:
        self.shape, self.dtype = value.shape, value.dtype
        self.kind = type(value)  # a tensor, unlike an array, may have been computed from a leaf
        self.name, self.owner = name, ref(value)
