"""`Node`: one step of the recorded graph."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

from autograd_lite._core.op import Op, Options, Value

next_order = itertools.count(0, -1).__next__

OUTPUT = Op("output", lambda outputs, index: outputs[index])
"""The operation of a node that stands for one output of an operation with several."""
FREED = Op("freed", lambda: None)
"""The operation of a stub that stands for a graph which a backward pass has used up."""


@functools.lru_cache(maxsize=64)
def output_options(index: int) -> Options:
    """The options of an `OUTPUT` node."""
    return {"index": index}


def nobody() -> None:
    return None


class Node:
    """How a tracked value was made, and what its derivative rules need.

    Attributes:
        shape, dtype: The output's; tuples of them if there are several outputs.
        op: The primitive, or None for a leaf.
        inputs: Per operand: its `Node` if it is tracked, and otherwise anything of its shape.
        wanted: Per operand: whether it gets a gradient.
        saved: The operands, then the output, with None for those that no rule reads. The backward
            pass drops the list.
        order: Lower for later nodes, which is the order of the backward pass.
        owner: A weak reference to the tensor that receives `.grad`.
    """

    __slots__ = ("dtype", "inputs", "op", "options", "order", "owner", "saved", "shape", "wanted")

    def __init__(
        self, shape: Any, dtype: Any, op: Op | None = None, options: Any = None,
        inputs: Sequence[Any] = (), wanted: Sequence[bool] = (), saved: Any = None,
    ) -> None:  # fmt: skip
        self.shape, self.dtype = shape, dtype
        self.op, self.options = op, options
        self.inputs, self.wanted, self.saved = inputs, wanted, saved
        self.order = next_order()
        self.owner: Callable[[], Any] = nobody

    @property
    def freed(self) -> bool:
        """Whether a backward pass has used this node up."""
        return self.saved is None and self.op is not None

    def stub(self) -> Self:
        """A stand-in for this freed node that does not keep its history alive."""
        return type(self)(self.shape, self.dtype, FREED)

    def with_saved(self, saved: Sequence[Value]) -> Node:
        """A copy whose rules read these values."""
        return Node(self.shape, self.dtype, self.op, self.options, self.inputs, self.wanted, saved)
