"""The forward-mode rule of every primitive, derived from its family and its reverse rules."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from autograd_lite._core import (
    BILINEAR,
    ELEMENTWISE,
    LINEAR,
    REDUCTION,
    Node,
    Op,
    Reverse,
    Value,
    apply_rules,
    backward,
    conjugated,
    shape_of,
    snapshot,
)
from autograd_lite._core.dtypes import dtype_of, is_complex, is_inexact
from autograd_lite._ops.decompositions import rule_state
from autograd_lite._ops.elementwise import cast, stop_gradient, zero_wins
from autograd_lite._ops.moments import mean
from autograd_lite._ops.reductions import sum_
from autograd_lite._ops.shapes import broadcast_to
from autograd_lite._transforms.boundary import running


@np.errstate(all="ignore")
def push_forward(node: Node, tangents: Sequence[Value]) -> Value:
    """The tangent of a node's output, given its inputs'. None stands for zero, in and out.

    This reads only what the reverse rules read, so it also works on a recorded graph.
    """
    op = node.op
    assert op is not None and node.saved is not None
    given = [(position, t) for position, t in enumerate(tangents) if t is not None]
    if op.family is LINEAR or op in (sum_, mean):
        tangent = _linear(op, node, tangents)
        return tangent if op.multiple else _like_output(tangent, node)
    if op.multiple:
        return _by_transposition(node, tangents)
    # A complex rule need not be its own transpose: abs and sign are not holomorphic.
    real = not is_complex(node.dtype) and all(not is_complex(t) for _, t in given)
    if op.family is BILINEAR:
        saved = node.saved
        terms = [op(*saved[:i], t, *saved[i + 1 : -1], **node.options) for i, t in given]
    elif op.family is ELEMENTWISE and real and not op.backward:
        terms = [_elementwise(op, node, position, t) for position, t in given]
    elif op.family is REDUCTION and real and len(tangents) == 1:
        terms = [_reduction(node, tangents[0])]
    else:
        return _by_transposition(node, tangents)
    return _like_output(functools.reduce(operator.add, terms), node)


def _like_output(tangent: Value, node: Node) -> Value:
    tangent = cast(tangent, node.dtype)
    return tangent if tangent.shape == node.shape else broadcast_to(tangent, shape=node.shape)


def _linear(op: Op, node: Node, tangents: Sequence[Value]) -> Value:
    """A linear map is its own derivative. Operands without a rule, such as indices, stay."""
    assert node.saved is not None
    operands = []
    for position, (source, t) in enumerate(zip(node.inputs, tangents, strict=True)):
        if t is None and (op.backward or op.rules[position]):
            t = np.zeros(shape_of(source), dtype_of(source))
        operands.append(node.saved[position] if t is None else t)
    return op(*operands, **node.options)


def _times(local: Value, tangent: Value) -> Value:
    """Zero beats NaN on both sides: what the reverse pass ignores must not spoil a tangent."""
    return zero_wins(local, zero_wins(tangent, local * tangent))


def _elementwise(op: Op, node: Node, position: int, tangent: Value) -> Value:
    """The rule multiplies by a local derivative, which works in both directions."""
    rule = op.rules[position]
    tangent = cast(tangent, node.dtype)
    if not rule.saves:
        return rule.apply(tangent, node)
    return _times(rule.apply(np.ones((), node.dtype), node), tangent)


def _reduction(node: Node, tangent: Value) -> Value:
    """Each element feeds one output, so the gradient of their sum holds every local derivative."""
    (weights,) = apply_rules(node, np.ones(node.shape, node.dtype))
    terms = _times(weights, tangent)
    return sum_(terms, axis=node.options["axis"], keepdims=node.options["keepdims"])


def _by_transposition(node: Node, tangents: Sequence[Value]) -> Value:
    """For any primitive: the reverse rule is linear in g, and its own reverse is the answer."""
    assert node.op is not None
    several = node.op.multiple
    kinds = zip(node.shape, node.dtype, strict=True) if several else [(node.shape, node.dtype)]
    leaves = [Node(shape, dtype) if is_inexact(dtype) else None for shape, dtype in kinds]
    with running(Reverse()) as trace, rule_state.setting(transposing=True):
        # Any g would do but zero, which would hide an infinite derivative.
        g = [leaf and trace.tensor(np.ones(leaf.shape, leaf.dtype), leaf) for leaf in leaves]
        if node.op.gauge and node.saved:  # its rule wants a gauge-invariant g
            outputs = zip(node.saved[-1], leaves, strict=True)
            g = [trace.tensor(conjugated(stop_gradient(y)), leaf) for y, leaf in outputs]
        gradients = [snapshot(x) for x in apply_rules(node, g if several else g[0])]
    seeds = [
        (gradient._node, conjugated(t))
        for gradient, t in zip(gradients, tangents, strict=True)
        if t is not None and trace.owns(gradient)
    ]
    found = backward(seeds, lambda leaf: leaf.op is None, retain_graph=False)
    parts = tuple(conjugated(found[leaf]) if leaf in found else None for leaf in leaves)
    return parts if several else parts[0]
