"""A whole backward pass as one deferred operation, so that a repeated one runs no rule in Python.

Its operands are the seeds and all that the nodes saved. Its option describes the graph.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any

import numpy as np

from autograd_lite._core import Node, Op, Value, backward, shape_of
from autograd_lite._ops.elementwise import divide, multiply, require
from autograd_lite._tensor.deferred import Deferred

_PLAIN = frozenset([Deferred, np.ndarray, float, int, bool, np.float32, np.float64])


def _reverse_pass(*values: Value, graph: Any, seeds: Any, kept: Sequence[int]) -> tuple[Value, ...]:
    rest = iter(values)
    nodes: list[Node] = []
    for op, options, wanted, shape, dtype, sources, reads in graph:
        inputs = [nodes[x] if type(x) is int else Node(x, None) for x in sources]
        saved: list[Value] = [None] * (len(inputs) + 1)
        for i in reads:
            several = op.multiple and i == len(inputs)
            saved[i] = tuple(islice(rest, len(shape))) if several else next(rest)
        nodes.append(Node(shape, dtype, op, options, inputs, wanted, op and saved))
    starts = [(nodes[i], np.ones(nodes[i].shape, nodes[i].dtype) if one else next(rest))
              for i, one in seeds]  # fmt: skip
    ends = [nodes[i] for i in kept]
    found = backward(starts, set(ends).__contains__, retain_graph=False)
    return tuple([found[x] if x in found else np.zeros(x.shape, x.dtype) for x in ends])


reverse_pass = Op(
    "reverse_pass",
    _reverse_pass,
    infer=lambda *values, graph, seeds, kept: [graph[i][3:5] for i in kept],
    composite=True,
    multiple=True,
)


def deferred_backward(
    deferral: Any, seeds: list[tuple[Node, Value]], keep: Callable[[Any], bool], retain_graph: bool
) -> dict[Any, Value] | None:
    """What `backward` returns, or None if it has to run node by node."""
    nodes = _earliest_first([node for node, _ in seeds])
    positions = {node: i for i, node in enumerate(nodes)}
    graph, values = [], []
    for node in nodes:
        op, sources, reads = node.op, [], []
        if op is not None:
            if node.saved is None or (op.effectful and op is not require):
                return None
            if op.multiple and not (op.view or op.composite):  # a decomposition's rule may raise
                return None
            for i, x in enumerate(node.saved):
                if x is not None:
                    reads.append(i)
                    if type(x) is tuple:
                        values += x
                    elif type(x) is int and abs(x) > 2 and op in (multiply, divide):
                        values.append(float(x))  # it may be a step count
                    else:
                        values.append(x)
            for x, wanted in zip(node.inputs, node.wanted, strict=False):
                sources.append(positions[x] if wanted else shape_of(x))
        graph.append((op, node.options, node.wanted, node.shape, node.dtype, sources, reads))
    ones = [type(g) is np.ndarray and g.size == 1 and g.item() == 1 for _, g in seeds]
    values += [g for (_, g), one in zip(seeds, ones, strict=True) if not one]
    kept = [i for i, node in enumerate(nodes) if keep(node)]
    if not kept or not _PLAIN.issuperset(map(type, values)):
        return None
    starts = [(positions[node], one) for (node, _), one in zip(seeds, ones, strict=True)]
    gradients = deferral.apply(
        reverse_pass, values, {"graph": graph, "seeds": starts, "kept": kept}
    )
    for node in () if retain_graph else nodes:
        if (op := node.op) is not None and not (op.multiple and op.view):
            node.saved = None
    return {nodes[i]: g for i, g in zip(kept, gradients, strict=True)}


def _earliest_first(roots: list[Node]) -> list[Node]:
    """The nodes that a gradient reaches from these."""
    nodes = list(dict.fromkeys(roots))
    seen = set(nodes)
    for node in nodes:
        for source, wanted in zip(node.inputs, node.wanted, strict=False):
            if wanted and source not in seen:
                seen.add(source)
                nodes.append(source)
    return sorted(nodes, key=attrgetter("order"), reverse=True)
