"""The one reverse pass.

Values may be arrays (the ordinary case), or tensors of a lower level, in which case the pass is
itself recorded: that gives higher derivatives.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from heapq import heappop, heappush
from typing import Any

import numpy as np

from autograd_lite._core.backend import backend
from autograd_lite._core.dtypes import is_inexact
from autograd_lite._core.mode import mode
from autograd_lite._core.node import OUTPUT, Node
from autograd_lite._core.op import ELEMENTWISE, REDUCTION, Rule, Value
from autograd_lite._core.shapes import reduced_shape, sum_to_shape
from autograd_lite.errors import GradientError


@np.errstate(all="ignore")
def backward(
    seeds: Iterable[tuple[Node, Value]], keep: Callable[[Any], bool], retain_graph: bool
) -> dict[Any, Value]:
    """Send each seed gradient back from its node, and return the gradients of the nodes to `keep`.

    Later nodes go first, so a node's gradient is complete when its turn comes.
    """
    pending, results = _Pending(), {}
    for node, g in seeds:
        pending.add_all([node], [conjugated(g)])
    observers, heap, totals = mode.observers, pending.heap, pending.totals
    while heap:
        node = heappop(heap)[1]
        g, op = totals.pop(node), node.op
        if keep(node):
            results[node] = conjugated(g)
        gradients: Sequence[Value] = ()
        if op is None:
            pass  # a leaf
        elif node.saved is None:
            raise GradientError(
                "backward: an earlier backward() has freed this part of the graph. Pass "
                "retain_graph=True to that call, compute the value again, or, if it is carried "
                "over from an earlier step, cut it loose with .detach()."
            )
        elif op is OUTPUT:
            pending.add_output(node.inputs[0], node.options["index"], g)
        elif observers or not op.accumulate or not pending.add_in_place(node, op.accumulate, g):
            gradients = backend.pull_back(node, g) or apply_rules(node, g)
            pending.add_all(node.inputs, gradients)
        for observer in observers:
            observer.backward(node, g, gradients)
        # A node with several views is kept, so that each piece can have its own backward().
        if not retain_graph and op is not None and not (op.multiple and op.view):
            node.saved = None
    return results


def apply_rules(node: Node, g: Value) -> list[Value]:
    """The gradient of each of a node's inputs (None where none is wanted), given its output's."""
    op = node.op
    assert op is not None
    if op.multiple:  # an output that nothing used has a gradient of zeros
        parts = zip(g, node.shape, node.dtype, strict=True)
        g = tuple([np.zeros(s, t) if x is None and is_inexact(t) else x for x, s, t in parts])
    elif op.family is REDUCTION and not node.options["keepdims"] and node.shape:
        node, g = _with_keepdims(node, g)
    joint = op.backward and op.backward.apply(g, node)
    gradients: list[Value] = []
    for position, wanted in enumerate(node.wanted):
        gradient = None
        if wanted and joint:
            gradient = joint[position]
        elif wanted and (rule := op.rules[position]):
            gradient = rule.apply(g, node)
            if rule.saves and op.family is ELEMENTWISE and not op.multiple:
                gradient = backend.zero_wins(g, gradient)
        if gradient is not None:
            source = node.inputs[position]
            if gradient.shape != source.shape:
                gradient = sum_to_shape(gradient, source.shape)
            if gradient.dtype is not source.dtype:
                gradient = backend.cast(gradient, source.dtype)
        gradients.append(gradient)
    return gradients


def _with_keepdims(node: Node, g: Value) -> tuple[Node, Value]:
    """A reduction's node and gradient, as if it had kept its axes."""
    shape = reduced_shape(node.inputs[0].shape, node.options["axis"], True)
    if node.saved and node.saved[-1] is not None:
        node = node.with_saved([*node.saved[:-1], node.saved[-1].reshape(shape)])
    return node, g.reshape(shape)


def conjugated(g: Value) -> Value:
    """Rules carry no conjugates; taking them at both ends gives PyTorch's complex gradients."""
    return g.conj() if g.dtype.kind == "c" else g


class _Pending:
    """The gradients that have arrived so far, for the nodes that wait for their turn."""

    def __init__(self) -> None:
        self.heap: list[tuple[int, Node]] = []
        self.totals: dict[Node, Value] = {}
        self._writable: set[Node] = set()  # nodes whose total is an array that we made

    def add_all(self, nodes: Sequence[Node], gradients: Sequence[Value]) -> None:
        totals = self.totals
        for position, g in enumerate(gradients):
            if g is None:
                continue
            if (node := nodes[position]) in totals:
                totals[node] = backend.add(totals[node], g)
                self._writable.discard(node)
            else:
                heappush(self.heap, (node.order, node))
                totals[node] = g

    def add_output(self, node: Node, index: int, g: Value) -> None:
        if node not in self.totals:
            self.add_all([node], [[None] * len(node.shape)])
        self.totals[node][index] = g

    def add_in_place(self, node: Node, rule: Rule, g: Value) -> bool:
        """Add a mostly zero gradient without building it, if everything is a plain array.

        This keeps a loop that reads a long tensor piece by piece linear in its length.
        """
        source = node.inputs[0]
        total = self.totals.get(source)
        if 3 * g.size > math.prod(source.shape):
            return False
        for value in (g, total, *(node.saved or ())):
            if hasattr(value, "_trace"):
                return False
        if total is None:
            self.add_all([source], [np.zeros(source.shape, source.dtype)])
        elif source not in self._writable:
            self.totals[source] = np.array(total, order="C")
        self._writable.add(source)
        rule.apply(g, node)(self.totals[source])
        return True
