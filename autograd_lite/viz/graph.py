"""`Graph`: everything that an output came from, and what is still known of its values."""

import functools
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from autograd_lite._core import FREED, OUTPUT, TAPE, Op, Value
from autograd_lite._objects.source import SourceLine
from autograd_lite._tensor.context import context
from autograd_lite._tensor.deferred import computed
from autograd_lite._tensor.labels import Constant, LabelledNode
from autograd_lite._tensor.tensor import Tensor, is_tensor
from autograd_lite._transforms.checkpoint import recomputed
from autograd_lite.errors import GradientError, LimitError, UnsupportedError
from autograd_lite.viz.inspection import Statistics

Item: TypeAlias = LabelledNode | Constant
"""A value in the graph: a node's output, a leaf or an untracked operand."""

MAX_NODES = 200_000


def op_of(operand: Any) -> Op | None:
    """The operation that made it: None for a leaf, an untracked operand or a scalar."""
    return getattr(operand, "op", None)


def is_source(item: Item) -> bool:
    """Whether no operation of the graph made this value."""
    return op_of(item) in (None, FREED)


def is_parameter(item: Item) -> bool:
    """Whether this is a leaf that requires a gradient."""
    return isinstance(item, LabelledNode) and item.op is None


def is_tuple(item: Item) -> bool:
    """Whether this stands for all the outputs of an operation with several."""
    return (op := op_of(item)) is not None and op.multiple


def scopes(node: LabelledNode) -> list[Any]:
    """The calls that enclosed a node, outermost first. Each is (module or name, outer call)."""
    calls, scope = [], node.scope
    while scope is not None:
        calls.append(scope)
        scope = scope[1]
    return calls[::-1]


def _notes(item: Any) -> Any:
    """The `Notes`, if any, that `inspect` kept of the operation that made `item`."""
    return getattr(item.inputs[0] if op_of(item) is OUTPUT else item, "notes", None)


def _plain(value: Value) -> np.ndarray | None:
    value = computed(value._data if is_tensor(value) else value)
    return value if isinstance(value, np.ndarray) else None


def _read_by(node: LabelledNode, position: int) -> np.ndarray | None:
    """An operand's value as the operation read it, if that was kept."""
    saved = _plain(node.saved[position]) if node.saved else None
    return node.notes.constants.get(position) if saved is None and node.notes else saved


class Graph:
    """A read-only view of the graph behind `output`, before or after the backward pass.

    Attributes:
        nodes: The operations, in the order in which they ran.
        sources: The leaves and untracked operands, in the order of their first use.
        parameters: The leaves among them.
        items: The sources, then the operations.
        inputs: Per operation, its operands: items and scalars.
        uses: Per item, the (operation, position) of each of its uses.
    """

    def __init__(self, output: Any, caller: str) -> None:
        if not isinstance(output, Tensor):
            raise UnsupportedError(
                f"{caller}: expected a Tensor, such as the loss, but got {type(output).__name__}. "
                "For a model, pass its output: model(x)."
            )
        if context.recorder is not None or output._current()._trace is not TAPE:
            raise UnsupportedError(
                f"{caller} cannot run inside compile or a transform. Call the plain function on "
                "tensors with requires_grad=True, and pass its result."
            )
        if output._node is None:
            raise GradientError(
                f"{caller}: this tensor has no graph. Create its inputs with requires_grad=True, "
                "and compute it outside no_grad and without .detach()."
            )
        self.root: LabelledNode = output._node
        self.after_backward = self.root.freed or output.grad is not None
        self.nodes = _operations(self.root, caller)
        self.inputs: dict[Item, list[Any]] = {}
        self.uses: dict[Item, list[tuple[LabelledNode, int]]] = {}
        self._constants: dict[Any, tuple[Constant, Value]] = {}
        for node in self.nodes:
            self.inputs[node] = [
                self._merged(x, node, position) if type(x) is Constant else x
                for position, x in enumerate(node.inputs)
            ]
            if node.op is recomputed:  # its first operands are its own results
                self.inputs[node][: len(node.shape)] = [None] * len(node.shape)
            for position, x in enumerate(self.inputs[node]):
                if isinstance(x, Item):
                    self.uses.setdefault(x, []).append((node, position))
        self.uses[self.root] = []
        self.sources = [item for item in self.uses if is_source(item)]
        self.parameters = list(filter(is_parameter, self.sources))
        self.items = [*self.sources, *self.nodes]
        self.inspected = all(node.notes or node.op is OUTPUT for node in self.nodes)

    def _merged(self, constant: Constant, node: LabelledNode, position: int) -> Constant:
        """One item for all the uses of an untracked array, unless it was seen to change."""
        key = id(constant.owner), constant.shape  # an object has one weak reference, even once dead
        value: Value = _read_by(node, position)
        earlier, seen = self._constants.get(key, (constant, None))
        both = value is not None and seen is not None and value is not seen
        if both and not np.array_equal(value, seen, equal_nan=True):
            earlier = constant
        self._constants[key] = earlier, seen if value is None else value
        return earlier

    def operands(self, node: LabelledNode) -> list[Item]:
        """An operation's operands, without the scalars."""
        return [x for x in self.inputs[node] if isinstance(x, Item)]

    def line(self, item: Item) -> SourceLine | None:
        """The user's line that made `item`, if `inspect` kept it."""
        notes = _notes(item)
        return notes and notes.line

    def holder(self, item: Item) -> Any:
        """The tensor or array that is this item, if the user still has it."""
        owner = item.owner()
        rebound = isinstance(item, LabelledNode) and owner is not None and owner._node is not item
        return None if rebound else owner

    def _copies(self, item: Item) -> Iterator[Value]:
        """Wherever the value may have survived, the most faithful first."""
        for node, position in self.uses[item]:
            yield _read_by(node, position)
        yield isinstance(item, LabelledNode) and item.saved and item.saved[-1]
        yield self.holder(item)

    def array(self, item: Item) -> np.ndarray | None:
        """The value, if anything has kept it."""
        return next((x for x in map(_plain, self._copies(item)) if x is not None), None)

    @functools.cached_property
    def statistics(self) -> dict[Item, Statistics]:
        """A summary of each value, where that or the value was kept."""
        return {x: summary for x in self.items if (summary := self._summarise(x))}

    def _summarise(self, item: Any) -> Statistics | None:
        if is_tuple(item):
            return None
        if notes := _notes(item):
            return notes.outputs[item.options["index"] if item.op is OUTPUT else 0]
        for node, position in self.uses[item]:
            if node.notes and position in node.notes.operands:
                return node.notes.operands[position]
        array = self.array(item)
        return None if array is None else Statistics.of(array)

    @functools.cached_property
    def gradients(self) -> dict[Item, Statistics]:
        """A summary of each gradient that a backward pass has computed, where it was kept."""
        tracked = [x for x in self.items if self.after_backward and isinstance(x, LabelledNode)]
        return {x: summary for x in tracked if (summary := self._summarise_gradient(x))}

    def _summarise_gradient(self, item: LabelledNode) -> Statistics | None:
        if item.notes and item.notes.gradient:
            return item.notes.gradient
        for node, _ in self.uses[item][:1]:
            if node.notes and item in node.notes.leaf_gradients:
                return node.notes.leaf_gradients[item]
        holder = self.holder(item)
        if holder is None or holder.grad is None:
            return None
        return Statistics.of(holder.grad._array())


def _operations(root: LabelledNode, caller: str) -> list[LabelledNode]:
    found, stack = set(), [root]
    while stack:
        node = stack.pop()
        if not is_source(node) and node not in found:
            found.add(node)
            stack += node.inputs
            if len(found) > MAX_NODES:
                raise LimitError(
                    f"{caller}: the graph has more than {MAX_NODES:,} operations. Run fewer steps, "
                    "or cut off the history with .detach()."
                )
    return sorted(found, key=lambda node: -node.order)
