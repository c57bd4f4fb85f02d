"""The one reverse pass.

Values may be arrays (the ordinary case), or tensors of a lower level, in which case the pass is
itself recorded: that gives higher derivatives, compiled steps and formulas.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from heapq import heappop, heappush

import numpy as np
from numpy import ndarray

from autograd_lite._graph.mode import mode
from autograd_lite._graph.node import OUTPUT, Node
from autograd_lite._ops import op as primitives
from autograd_lite._ops.elementwise import add, cast, conjugate, unless_zero
from autograd_lite._ops.op import ELEMENTWISE, REDUCTION, Interceptor, Rule, Value
from autograd_lite._ops.reductions import reduced_shape, sum_to_shape
from autograd_lite._ops.shapes import split
from autograd_lite.errors import GradientError


@np.errstate(all="ignore")
def backward(
    seeds: Iterable[tuple[Node, Value]], keep: Callable[[Node], bool], retain_graph: bool
) -> dict[Node, Value]:
    """Send each seed gradient back from its node, and return the gradients of the nodes to `keep`.

    Later nodes go first, so a node's gradient is complete when its turn comes.
    """
    pending, results = _Pending(), {}
    for node, g in seeds:
        pending.add(node, conjugated(g))
    observers, heap, totals = mode.observers, pending.heap, pending.totals
    while heap:
        node = heappop(heap)[1]
        g, op = totals.pop(node), node.op
        if keep(node):
            results[node] = conjugated(g)
        gradients: Sequence[Value] = ()
        if op is None:
            pass
        elif node.saved is None:
            raise GradientError(
                "backward: an earlier backward() has freed this part of the graph. Pass "
                "retain_graph=True to that call, compute the value again, or, if it is carried "
                "over from an earlier step, cut it loose with .detach()."
            )
        elif op is OUTPUT:
            pending.add_output(node.inputs[0], node.options["index"], g)
        elif observers or not op.accumulate or not pending.add_in_place(node, op.accumulate, g):
            gradients = pull_back(node, g)
            for position, gradient in enumerate(gradients):
                if gradient is not None:
                    pending.add(node.inputs[position], gradient)
        for observer in observers:
            observer.backward(node, g, gradients)
        if not retain_graph and op is not split:  # each of its parts may have a pass of its own
            node.saved = None
    return results


def pull_back(node: Node, g: Value) -> list[Value]:
    """The gradient of each of a node's inputs (None where none is wanted), given its output's."""
    for x in (g, *node.saved):  # type: ignore[misc]
        if type(x) is ndarray and x.size * node.op.effort >= primitives.LARGE:  # type: ignore[union-attr]
            return primitives.accelerator().backward(node, g) or apply_rules(node, g)
    return apply_rules(node, g)


def apply_rules(node: Node, g: Value) -> list[Value]:
    """`pull_back`, by the operation's rules."""
    op = node.op
    assert op is not None
    if op.multiple:
        g = list(g)
        for i, part in enumerate(g):
            if part is None and node.dtype[i].kind in "fc":
                g[i] = np.zeros(node.shape[i], node.dtype[i])
        g = tuple(g)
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
            if rule.saves and op.family is ELEMENTWISE:
                gradient = unless_zero(g, gradient)
        if gradient is not None:
            source = node.inputs[position]
            if gradient.shape != source.shape:
                gradient = sum_to_shape(gradient, source.shape)
            if gradient.dtype is not source.dtype:
                gradient = cast(gradient, source.dtype)
        gradients.append(gradient)
    return gradients


def _with_keepdims(node: Node, g: Value) -> tuple[Node, Value]:
    """A reduction's node and gradient, as if it had kept its axes."""
    shape = reduced_shape(node.inputs[0].shape, node.options["axis"], True)
    if node.saved and node.saved[-1] is not None:
        saved = [*node.saved[:-1], node.saved[-1].reshape(shape)]
        node = Node(shape, node.dtype, node.op, node.options, node.inputs, node.wanted, saved)
    return node, g.reshape(shape)


def conjugated(g: Value) -> Value:
    """Rules carry no conjugates; taking them at both ends gives PyTorch's complex gradients."""
    return conjugate(g) if g.dtype.kind == "c" else g


class _Pending:
    """The gradients that have arrived so far, for the nodes that wait for their turn."""

    def __init__(self) -> None:
        self.heap: list[tuple[int, Node]] = []
        self.totals: dict[Node, Value] = {}
        self._writable: set[Node] = set()  # nodes whose total is an array that we made

    def add(self, node: Node, g: Value) -> None:
        total = self.totals.get(node)
        if total is None:
            heappush(self.heap, (node.order, node))
            self.totals[node] = g
        else:
            self.totals[node] = total + g if g.size < primitives.LARGE else add(total, g)
            self._writable.discard(node)

    def add_output(self, node: Node, index: int, g: Value) -> None:
        if node not in self.totals:
            self.add(node, [None] * len(node.shape))
        self.totals[node][index] = g

    def add_in_place(self, node: Node, rule: Rule, g: Value) -> bool:
        """Add a mostly zero gradient without building it, if everything is a plain array.

        This keeps a loop that reads a long tensor piece by piece linear in its length.
        """
        source = node.inputs[0]
        total = self.totals.get(source)
        if g.size >= primitives.LARGE and 3 * g.size > math.prod(source.shape):
            return False  # it is not mostly zero
        for value in (g, total, *(node.saved or ())):
            if isinstance(value, Interceptor):
                return False
        if total is None:
            self.add(source, np.zeros(source.shape, source.dtype))
        elif source not in self._writable:
            self.totals[source] = np.array(total, order="C")
        self._writable.add(source)
        rule.apply(g, node)(self.totals[source])
        return True
