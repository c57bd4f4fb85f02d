"""Applying a primitive to tensors: the general way, and a fast path that gives the same."""

from collections.abc import Sequence
from typing import Any
from weakref import ref

import numpy as np
from numpy import ndarray

from autograd_lite._core import (
    ELEMENTWISE,
    TAPE,
    Axes,
    Backend,
    Op,
    Options,
    Shape,
    Value,
    backend,
    install,
    mode,
    snapshot,
)
from autograd_lite._core.trace import shapes_and_dtypes
from autograd_lite._ops.elementwise import cast, unless_zero
from autograd_lite._ops.indexing import slice_
from autograd_lite._ops.reductions import sum_
from autograd_lite._ops.shapes import broadcast_to, concatenate, split_slices
from autograd_lite._tensor.context import context
from autograd_lite._tensor.deferred import DEFERRED, Deferred
from autograd_lite._tensor.foreign import PLAIN
from autograd_lite._tensor.labels import LabelledNode
from autograd_lite._tensor.tensor import Tensor, as_array
from autograd_lite._tensor.views import link


class PrimitiveBackend(Backend):
    """The backward pass's own arithmetic as primitives, which a program then records as one."""

    __slots__ = ()
    # `run` is only `op.forward` while all operands are smaller, unless the operation is heavy.
    threshold: float = np.inf
    heavy: frozenset[Op] = frozenset()

    cast, zero_wins = staticmethod(cast), staticmethod(unless_zero)

    def broadcast_to(self, x: Value, shape: Shape) -> Value:
        return broadcast_to(x, shape=shape)

    def sum(self, x: Value, axis: Axes, keepdims: bool) -> Value:
        return sum_(x, axis=axis, keepdims=keepdims)


def apply_generally(op: Op, operands: Sequence[Value], options: Options) -> Value:
    """The core's dispatch, for operands of any kind, and then the views and the image layout."""
    top: Any = None
    layout, ready = None, []
    for x in operands:
        if isinstance(x, Tensor):
            x, layout = x._current(), layout or x._layout
            top = top if top and top.level >= x._trace.level else x._trace
        elif type(x) not in PLAIN and not isinstance(x, np.generic):
            x = as_array(x)
        ready.append(x)
    if top.level >= 0 and context.deferral is not None:
        ready = [*map(context.deferral.own, ready)]
    result = top.apply(op, ready, options)
    if top is DEFERRED:  # the engine's own arrays need neither
        return result
    return _related(op, result, ready[0], options, layout) if op.view or layout else result


def _related(op: Op, result: Any, base: Tensor, options: Options, layout: str | None) -> Value:
    if op.view and op.multiple:
        for i, slicing in enumerate(split_slices(options["ends"], options["axis"])):
            link(result[i], base, slice_, slicing)
    elif op.view:
        link(result, base, op, options)
    elif (op.family is ELEMENTWISE or op is concatenate) and not op.multiple:
        result._layout = layout
    return result


def apply(op: Op, operands: Sequence[Value], options: Options) -> Value:
    """`apply_generally` in one pass, where the tensors hold arrays and share a reverse trace."""
    trace: Any = None
    deferral = context.deferral
    layout, values, inputs = None, [], []
    tracked, bit, size = 0, 1, 0  # one bit per operand; their elements in all
    complete = True  # `inputs` has no constant to fill in
    for x in operands:
        source = x
        if isinstance(x, Tensor):
            view, source = x._view, x._node
            if x._trace is not trace:
                if trace is not None:
                    return apply_generally(op, operands, options)
                trace = x._trace
            layout, x = layout or x._layout, x._data
            if type(x) is not ndarray and (deferral is None or type(x) is not Deferred):
                return apply_generally(op, operands, options)
            if view is not None and view[0]._version != view[1]:
                return apply_generally(op, operands, options)
            if source is None:
                complete = False
            else:
                tracked |= bit
                if source.saved is None and source.op is not None:
                    source = source.stub()
            size += x.size
        elif type(x) is ndarray:
            complete, size = False, size + x.size
        elif type(x) not in PLAIN:
            return apply_generally(op, operands, options)
        values.append(x)
        inputs.append(source)
        bit += bit
    plain = trace is TAPE or (getattr(trace, "is_plain", False) and not trace.finished)
    if not plain or context.recorder is not None or mode.observers:
        return apply_generally(op, operands, options)

    try:
        if deferral is not None:
            if not complete:
                values = [deferral.own(x) if x is operands[i] else x for i, x in enumerate(values)]
            out = deferral.apply(op, values, options)
        elif size >= backend.threshold or op in backend.heavy:
            out = backend.run(op, values, options)
        else:
            out = op.forward(*values, **options) if options else op.forward(*values)
    except ValueError:
        op.check_shapes(values, options)
        raise
    multiple, node = op.multiple, None
    if type(out) is not ndarray and deferral is None:
        out = tuple(map(np.asarray, out)) if multiple else np.asarray(out)

    if tracked and trace.level > mode.no_grad_level and (multiple or out.dtype.kind in "fc"):
        wanted, reads = op.known_needs.get(tracked | bit) or _needs(op, tracked, len(values))
        if True in wanted:
            saved: Any = [None] * (len(values) + 1) if reads else (None,) * (len(values) + 1)
            for i in reads:
                x = out if i < 0 else values[i]
                saved[i] = snapshot(x) if not complete and i >= 0 and x is operands[i] else x
            if not complete:
                for i, x in enumerate(operands):
                    if not tracked >> i & 1:
                        inputs[i] = Tensor._constant(x)
            shape, dtype = shapes_and_dtypes(out) if multiple else (out.shape, out.dtype)
            node = LabelledNode(shape, dtype, op, options, inputs, wanted, saved)
    if multiple:
        result = trace.outputs(out, node)
    elif node is None:
        result = TAPE.tensor(out)
    else:
        node.owner = ref(result := trace.tensor(out, node))
    return _related(op, result, operands[0], options, layout) if op.view or layout else result


def _needs(op: Op, tracked: int, count: int) -> tuple[tuple[bool, ...], tuple[int, ...]]:
    """`op.needs`, remembered under the bits, with a leading 1 to mark their count."""
    found = op.needs(tuple([bit == "1" for bit in reversed(f"{tracked:0{count}b}")]))
    if count <= 8:
        op.known_needs[tracked | 1 << count] = found
    return found


Tensor._apply = staticmethod(apply)  # type: ignore[method-assign]
install(PrimitiveBackend)
