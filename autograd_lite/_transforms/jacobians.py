"""Whole matrices of derivatives: `jacobian` and `hessian`.

The function runs once. A batch of unit vectors then goes through its graph: backwards, a row each,
if there are no more outputs than inputs, and otherwise forwards, a column each.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_lite._core import OUTPUT, Node, Value
from autograd_lite._core.dtypes import is_complex
from autograd_lite._objects.tree import unflatten
from autograd_lite._ops.batching import move_axis
from autograd_lite._ops.elementwise import cast
from autograd_lite._ops.shapes import concatenate
from autograd_lite._transforms.batching import has_batch_rule, map_leaves
from autograd_lite._transforms.boundary import Function, leave_all, transformed
from autograd_lite._transforms.gauges import require_unchanged
from autograd_lite._transforms.reverse import Argnums, Linearization, select
from autograd_lite._transforms.tangents import push_forward
from autograd_lite.errors import GradientError, LimitError

MAX_ENTRIES = 2**28
"""The largest Jacobian, 2 GiB in float64."""
BATCH_ELEMENTS = 2**24
"""Unit vectors go in batches that keep each intermediate value about this small."""


def _sources(node: Node) -> list[Node]:
    return [source for source, wanted in zip(node.inputs, node.wanted, strict=True) if wanted]


def _graph(call: Linearization) -> list[Node]:
    """The nodes that the outputs depend on, earliest first."""
    found = {node for node in call.sinks if node}
    waiting = list(found)
    while waiting:
        fresh = set(_sources(waiting.pop())) - found
        found |= fresh
        waiting += fresh
    return sorted(found, key=lambda node: -node.order)


def _sweep(
    call: Linearization, graph: list[Node], start: Node | None, tangent: Value
) -> list[Value]:
    """The outputs' tangents, given one input's."""
    last_reader = {source: node for node in graph for source in _sources(node)}
    sinks, tangents = set(call.sinks), {start: tangent}
    for node in graph:
        pairs = zip(node.inputs, node.wanted, strict=True)
        incoming: list[Value] = [tangents.get(x) if wanted else None for x, wanted in pairs]
        if any(t is not None for t in incoming):
            tangents[node] = (
                incoming[0][node.options["index"]]
                if node.op is OUTPUT
                else push_forward(node, incoming)
            )
        for source in _sources(node):
            if last_reader[source] is node and source not in sinks:
                tangents.pop(source, None)
    return [node and tangents.get(node) for node in call.sinks]


def _check_gauges(call: Linearization, graph: list[Node]) -> None:
    """Raise if an output depends on a gauge, as a reverse pass would."""
    for node in graph:
        if node.op and node.op.gauge and node.saved and (change := node.op.gauge(node.saved[-1])):
            for y, tangent in zip(call.outputs, _sweep(call, graph, node, change), strict=True):
                if tangent is not None:
                    require_unchanged(node.op.label, y, tangent)


def _batch_size(graph: list[Node]) -> int:
    """How many unit vectors go through the graph at once; 0 if they cannot be batched."""
    if not all(has_batch_rule(n.op, n.options) for n in graph if n.op and n.op is not OUTPUT):
        return 0
    sizes = [math.prod(node.shape) for node in graph if not (node.op and node.op.multiple)]
    return max(1, BATCH_ELEMENTS // max([1, *sizes]))


def _on_unit_vectors(
    linear: Callable[[Value], list[Value]], space: Value, batch_size: int
) -> list[Value]:
    """What `linear` makes of each unit vector that is shaped like `space`, stacked on axis 0."""
    batches, step = [], max(batch_size, 1)
    for start in range(0, space.size, step):
        count = min(step, space.size - start)
        units = np.eye(count, space.size, start, space.dtype).reshape(count, *space.shape)
        if count > 1:
            batches.append(map_leaves(lambda unit: linear(*unit), count, [units], [True]))
        else:
            results = linear(units[0, ...])
            batches.append([None if y is None else y.reshape((1, *y.shape)) for y in results])
    return [
        parts[0] if parts[0] is None or len(parts) == 1 else concatenate(*parts, axis=0)
        for parts in zip(*batches, strict=True)
    ]


def _use_forward_mode(
    name: str, inputs: Sequence[Value], outputs: Sequence[Value], batched: bool
) -> bool:
    columns, rows = (sum(x.size for x in side) for side in (inputs, outputs))
    if rows * columns > MAX_ENTRIES:
        raise LimitError(
            f"{name}: {rows:,} by {columns:,} entries is more than the limit of {MAX_ENTRIES:,}. "
            "Use ag.jvp, ag.vjp or ag.hvp for its products with vectors."
        )
    complex_in, complex_out = (any(map(is_complex, side)) for side in (inputs, outputs))
    if complex_in and complex_out:
        raise GradientError(
            f"{name}: from complex inputs to complex outputs there is no single matrix. Pass the "
            "real and imaginary parts as real inputs, or use ag.jvp or ag.vjp."
        )
    # A custom_op, which is what cannot be batched, may have no forward mode either.
    return complex_out or (rows > columns and batched and not complex_in)


def _jacobian(name: str, f: Function, primals: Any) -> Any:
    call = Linearization(name, f, primals)
    inputs = {j: x for j, x in enumerate(call.inputs) if x is not None}
    outputs = {i: y for i, y in enumerate(call.outputs) if y is not None}
    graph = _graph(call)
    batch_size = _batch_size(graph)
    blocks: dict[tuple[int, int], Value] = {}
    if _use_forward_mode(name, list(inputs.values()), list(outputs.values()), batch_size > 0):
        _check_gauges(call, graph)
        for j, x in inputs.items():
            sweep = functools.partial(_sweep, call, graph, call.sources[j])
            for i, columns in enumerate(_on_unit_vectors(sweep, x, batch_size)):
                blocks[i, j] = None if columns is None else move_axis(columns, 0, columns.ndim - 1)
    else:
        for i, y in outputs.items():
            if call.sinks[i]:
                pull = functools.partial(_pull_one, call, i)
                for j, rows in enumerate(_on_unit_vectors(pull, y, batch_size)):
                    blocks[i, j] = rows

    def block(i: int, j: int) -> Value:
        if j not in inputs:
            return None
        shape = outputs[i].shape + inputs[j].shape
        dtype = np.result_type(outputs[i].dtype, inputs[j].dtype)  # the same in either mode
        if blocks.get((i, j)) is None:
            return np.zeros(shape, dtype)
        return cast(blocks[i, j].reshape(shape), dtype)

    def row(i: int) -> Any:
        entries = [block(i, j) for j in range(len(call.inputs))]
        return leave_all(call.in_structure, entries, call.plain)

    trees = [row(i) if i in outputs else None for i in range(len(call.outputs))]
    return unflatten(call.out_structure, trees)


def _pull_one(call: Linearization, output: int, cotangent: Value) -> list[Value]:
    cotangents = [cotangent if i == output else None for i in range(len(call.outputs))]
    return call.pull_back(cotangents, retain_graph=True)


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """The function that gives every derivative of `f`, with shape output.shape + input.shape.

    For nested outputs and inputs, each leaf of the output holds a tree like the input.

    >>> jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """

    @transformed(jacobian, f, argnums)
    def matrix(*args: Any, **kwargs: Any) -> Any:
        return _jacobian("jacobian", *select("jacobian", f, argnums, args, kwargs))

    return matrix


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """The Jacobian of the Jacobian of `f`: shape input.shape * 2 if `f` returns a scalar.

    >>> hessian(lambda x: x[0] ** 2 * x[1])(np.array([2.0, 3.0]))
    array([[6., 4.],
           [4., 0.]])
    """

    @transformed(hessian, f, argnums)
    def matrix(*args: Any, **kwargs: Any) -> Any:
        partial, primals = select("hessian", f, argnums, args, kwargs)
        return _jacobian("hessian", lambda x: _jacobian("hessian", partial, x), primals)

    return matrix
