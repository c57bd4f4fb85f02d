"""A whole backward pass as one deferred operation, so that a repeated one runs no rule in Python.

Its operands are the seeds and all that the nodes saved. Its option describes the graph.
"""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from autograd_lite._core import Node, Op, Value, backward, shape_of
from autograd_lite._ops.elementwise import divide, multiply, require
from autograd_lite._tensor.deferred import Deferred

_PLAIN = frozenset([Deferred, np.ndarray, float, int, bool, np.float32, np.float64])


def _reverse_pass(*values: Value, graph: Any, order: Any, seeds: Any, kept: Any) -> Value:
    rest, saved = iter(values), []
    for op, _, _, shape, _, sources, reads in graph:
        count = len(sources)
        saved.append([next(rest) if reads >> i & 1 else None for i in range(count)] + [None])
        if reads >> count:
            saved[-1][-1] = tuple(islice(rest, len(shape))) if op.multiple else next(rest)
    nodes: dict[int, Node] = {}
    for i in order:
        op, options, wanted, shape, dtype, sources, _ = graph[i]
        inputs = [nodes[x] if type(x) is int else Node(x, None) for x in sources]
        nodes[i] = Node(shape, dtype, op, options, inputs, wanted, op and saved[i])
    starts = [(nodes[i], np.ones(nodes[i].shape, nodes[i].dtype) if one else next(rest))
              for i, one in seeds]  # fmt: skip
    ends = [nodes[i] for i in kept]
    found = backward(starts, set(ends).__contains__, retain_graph=False)
    return tuple([found[x] if x in found else np.zeros(x.shape, x.dtype) for x in ends])


reverse_pass = Op(
    "reverse_pass",
    _reverse_pass,
    infer=lambda *values, graph, order, seeds, kept: [graph[i][3:5] for i in kept],
    composite=True,
    multiple=True,
)


def deferred_backward(
    deferral: Any, seeds: list[tuple[Node, Value]], keep: Callable[[Any], bool], retain_graph: bool
) -> dict[Any, Value] | None:
    """What `backward` returns, or None if it has to run node by node."""
    roots = dict.fromkeys([node for node, _ in seeds])
    nodes, positions = list(roots), {node: i for i, node in enumerate(roots)}
    graph: list[Any] = []  # per node: what `Node` takes, and which saved values it has
    values: list[Value] = []
    for node in nodes:  # which grows
        op, saved, reads = node.op, node.saved, 0
        sources: list[Any] = []  # per input: its position in `nodes`, or only its shape
        if op is not None:
            if saved is None or ((op.effectful or op.multiple) and not _can_wait(op)):
                return None
            bit = 1
            for x in saved:
                if x is not None:
                    reads |= bit
                    if type(x) is tuple:
                        values += x
                    elif type(x) is int and abs(x) > 2 and op in (multiply, divide):
                        values.append(float(x))  # it may be a step count
                    else:
                        values.append(x)
                bit += bit
            wanted, i = node.wanted, 0
            for x in node.inputs:
                if not wanted[i]:
                    sources.append(shape_of(x))
                elif x in positions:
                    sources.append(positions[x])
                else:
                    sources.append(positions.setdefault(x, len(nodes)))
                    nodes.append(x)
                i += 1  # noqa: SIM113
        graph.append((op, node.options, node.wanted, node.shape, node.dtype, sources, reads))
    orders = [node.order for node in nodes]
    ones = [type(g) is np.ndarray and g.size == 1 and g.item() == 1 for _, g in seeds]
    values += [g for (_, g), one in zip(seeds, ones, strict=True) if not one]
    kept = [i for i, node in enumerate(nodes) if keep(node)]
    if not kept or not _PLAIN.issuperset(map(type, values)):
        return None
    starts = [(positions[node], one) for (node, _), one in zip(seeds, ones, strict=True)]
    earliest_first = sorted(range(len(nodes)), key=orders.__getitem__, reverse=True)
    options = {"graph": graph, "order": earliest_first, "seeds": starts, "kept": kept}
    gradients = deferral.apply(reverse_pass, values, options)
    for node in () if retain_graph else nodes:
        if (op := node.op) is not None and not (op.multiple and op.view):
            node.saved = None
    return {nodes[i]: g for i, g in zip(kept, gradients, strict=True)}


def _can_wait(op: Op) -> bool:
    """Whether its rule neither acts nor raises, as a decomposition's may."""
    return op is require if op.effectful else op.view or op.composite
