"""Finds what is wrong in a graph: NaNs, dead ReLUs, and gradients that are absent or extreme."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from autograd_lite._core import FREED, shape_of
from autograd_lite._objects.source import SourceLine
from autograd_lite._ops.elementwise import add, relu
from autograd_lite._ops.products import matmul
from autograd_lite._ops.shapes import transpose
from autograd_lite._tensor.labels import LabelledNode
from autograd_lite.viz.graph import Graph, Item, is_parameter, is_source, op_of
from autograd_lite.viz.inspection import zero_fractions

DEAD_FRACTION = 0.4  # of a ReLU's units
MIN_EXAMPLES = 8  # with fewer, a healthy unit may well be zero on all of them
VANISHING = 1e-5  # of the norm of the last layer's gradient, or of 1 if that is larger
EXPLODING = 1e3  # the root mean square of a gradient


class Problem(NamedTuple):
    """Something wrong with `item`, and the user's line that made it, if that was kept."""

    item: Item
    text: str
    line: SourceLine | None = None


def find_problems(graph: Graph) -> list[Problem]:
    """The problems that can be seen in what the graph has kept, the gravest first."""
    problems = [*_first_fault(graph)]
    if not _fault(graph, graph.root):  # otherwise every gradient is at fault, and none to blame
        problems += _first_gradient_fault(graph)
    return [*problems, *_dead_relus(graph), *_extreme_gradients(graph), *_no_gradient(graph)]


def _fault(graph: Graph, item: Item) -> str | None:
    statistics = graph.statistics.get(item)
    return statistics.fault if statistics else None


def _first_fault(graph: Graph) -> Iterator[Problem]:
    items, spoiled = graph.items, _fault(graph, graph.root)
    if spoiled:  # follow the fault back; one that some later step absorbed is not to blame
        trail: set[Item] = {graph.root}
        for node in reversed(graph.nodes):
            if node in trail and (node not in graph.statistics or _fault(graph, node)):
                trail.update(graph.operands(node))
        items = [item for item in items if item in trail]
    masked: set[Item] = set()  # infinities that the user put there, such as an attention mask
    for item in items:
        fault = _fault(graph, item)
        inputs = graph.inputs.get(item, [])
        given = any(
            x in masked if isinstance(x, Item) else x in (math.inf, -math.inf) for x in inputs
        )
        mask = given or (is_source(item) and not is_parameter(item) and not spoiled)
        if fault != "NaN" and mask and item is not graph.root:
            masked.add(item)
        elif fault:
            certain = all(x in graph.statistics for x in inputs if isinstance(x, Item))
            text = f"first {fault}" if certain else f"first {fault} seen: it arose here or earlier"
            text += "" if spoiled else " (the output is finite)"
            yield Problem(item, text, graph.line(item))
            return


def _first_gradient_fault(graph: Graph) -> Iterator[Problem]:
    if not graph.after_backward:
        return
    for node in reversed(graph.nodes):
        if node.notes and node.notes.backward_fault:
            yield Problem(
                node, f"first {node.notes.backward_fault} in the backward pass", node.notes.line
            )
            return
    for item, gradient in reversed(graph.gradients.items()):
        if gradient.fault:
            yield Problem(item, f"{gradient.fault} in its gradient")
            return


def _unit_axis(node: LabelledNode) -> int:
    """The axis along which a ReLU's units lie, going by the layer in front of it."""
    axes, layer = list(range(len(node.shape))), node.inputs[0]
    while op_of(layer) is transpose:
        order = layer.options["axes"]
        axes, layer = [axes[order.index(i)] for i in range(len(axes))], layer.inputs[0]
    if op_of(layer) is add:
        for x in layer.inputs:
            long = [i for i, size in enumerate(shape_of(x)[::-1]) if size > 1]
            if is_parameter(x) and len(long) == 1:
                return axes[-1 - long[0]]
        layer = layer.inputs[0]
    if op_of(layer) is matmul and len(layer.shape) == len(axes):
        left, right = map(is_parameter, layer.inputs)
        return axes[-2 if left and not right else -1]
    return axes[-1]


def _dead_relus(graph: Graph) -> Iterator[Problem]:
    for node in graph.nodes:
        if node.op is not relu or not node.shape or not math.prod(node.shape):
            continue
        if node.notes:
            fractions = node.notes.dead
        elif (array := graph.array(node)) is not None:
            fractions = zero_fractions(array)
        else:
            continue
        axis, size = _unit_axis(node), math.prod(node.shape)
        units, fraction = node.shape[axis], fractions[axis]
        threshold = DEAD_FRACTION if size // units >= MIN_EXAMPLES else 1
        if fraction >= threshold - 1e-9 and size >= MIN_EXAMPLES:
            text = f"{fraction:.0%} dead ReLUs ({round(fraction * units)} of {units} units)"
            yield Problem(node, text, graph.line(node))


def _is_bias(graph: Graph, item: Item) -> bool:
    added = all(node.op is add or position == 2 for node, position in graph.uses[item])
    op = op_of(item)
    return added and (op.view if op else is_parameter(item))


def _extreme_gradients(graph: Graph) -> Iterator[Problem]:
    gradients = {
        x: g
        for x, g in graph.gradients.items()
        if x is not graph.root and op_of(x) is not FREED and not g.fault and g.norm
    }
    norms = {x: g.norm for x, g in gradients.items()}
    exploding = [x for x, g in gradients.items() if g.norm > EXPLODING * g.size**0.5]
    last_layer = max([norms[x] for x in graph.parameters if x in norms][-2:], default=0)
    # Not biases: one in front of a normalisation gets only rounding noise, and that is no fault.
    threshold = VANISHING * min(last_layer, 1)
    vanishing = [x for x in norms if norms[x] < threshold and not _is_bias(graph, x)]
    for kind, items, extreme in (("exploding", exploding, max), ("vanishing", vanishing, min)):
        if items:
            worst = extreme([x for x in items if is_parameter(x)] or items, key=norms.__getitem__)
            yield Problem(worst, f"{kind} gradient: norm {norms[worst]:.2g}", graph.line(worst))


def _no_gradient(graph: Graph) -> Iterator[Problem]:
    for item in graph.parameters:
        gradient = graph.gradients.get(item)
        if gradient and gradient.size and not gradient.norm and not gradient.fault:
            yield Problem(item, "no gradient: it is all zeros")
