"""`Node`: one step of the recorded graph."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_lite._ops.op import Op, Options, Value

# A graph is built and freed on every step. glibc would hand its memory back to the system each
# time, and fault it in again, unless it has once seen a block this large come and go.
np.empty(30 * 2**20, np.uint8)

_next_order = itertools.count(0, -1).__next__

OUTPUT = Op("output", lambda outputs, index: outputs[index])
"""The operation of a node that stands for one output of an operation with several."""
FREED = Op("freed", lambda: None)
"""The operation of a stub that stands for a graph which a backward pass has used up."""


@functools.lru_cache(maxsize=64)
def output_options(index: int) -> Options:
    """The options of an `OUTPUT` node."""
    return {"index": index}


def _nobody() -> None:
    return None


class Node:
    """How a tracked value was made, and what its derivative rules need.

    Attributes:
        op: The primitive, or None for a leaf.
        inputs: Per operand: its `Node`, a `Constant`, or the scalar itself.
        wanted: Per operand: whether it gets a gradient.
        saved: The operands, then the output, with None for those that no rule needs. The backward
            pass drops them; the rest stays, so that the graph can still be drawn.
        shape, dtype: The output's; tuples of them if there are several outputs.
        order: Lower for later nodes, which is the order of the backward pass.
        owner: A weak reference to the tensor that receives `.grad`.
        scope: `mode.scope` when it was recorded.
        notes: Whatever an observer wants to keep.
    """

    __slots__ = (
        "dtype",
        "inputs",
        "name",
        "notes",
        "op",
        "options",
        "order",
        "owner",
        "saved",
        "scope",
        "shape",
        "wanted",
    )  # fmt: skip

    def __init__(
        self,
        shape: Any,
        dtype: Any,
        op: Op | None = None,
        options: Options | None = None,
        inputs: Sequence[Any] = (),
        wanted: Sequence[bool] = (),
        saved: Sequence[Value] | None = None,
        scope: Any = None,
    ) -> None:
        self.op = op
        self.options: Any = options
        self.inputs = inputs
        self.wanted = wanted
        self.saved = saved
        self.shape = shape
        self.dtype = dtype
        self.order = _next_order()
        self.owner: Callable[[], Any] = _nobody
        self.name: str | None = None
        self.scope = scope
        self.notes: Any = None

    @property
    def freed(self) -> bool:
        """Whether a backward pass has used this node up."""
        return self.saved is None and self.op is not None

    def stub(self) -> Node:
        """A stand-in for this freed node that does not keep its history alive."""
        stub = Node(self.shape, self.dtype, FREED)
        stub.name = self.name
        return stub


class Constant:
    """An untracked operand, as a drawing knows it. `owner` is a weak reference to it."""

    __slots__ = ("dtype", "kind", "name", "owner", "shape")

    def __init__(self, value: Value, name: str | None, owner: Callable[[], Any]) -> None:
        self.shape = value.shape
        self.dtype = value.dtype
        self.kind = type(value)  # a tensor, unlike an array, may have been computed from a leaf
        self.name = name
        self.owner = owner
