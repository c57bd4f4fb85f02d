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
    Value,
    backend,
    install,
    mode,
)
from autograd_lite._ops.elementwise import add, cast, unless_zero
from autograd_lite._ops.indexing import slice_
from autograd_lite._ops.reductions import sum_
from autograd_lite._ops.shapes import concatenate, split_slices
from autograd_lite._tensor.context import context
from autograd_lite._tensor.foreign import PLAIN
from autograd_lite._tensor.labels import LabelledNode
from autograd_lite._tensor.tensor import Tensor, as_array
from autograd_lite._tensor.views import link


class PrimitiveBackend(Backend):
    """The backward pass's own arithmetic as primitives, which a program then records as one."""

    threshold: float = np.inf  # `run` is only `op.forward` while all operands are smaller

    cast, zero_wins = staticmethod(cast), staticmethod(unless_zero)

    def add(self, a: Value, b: Value) -> Value:
        return a + b if b.size < self.threshold else add(a, b)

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
    result = top.apply(op, ready, options)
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
    trace = layout = None
    values, inputs = [], []
    tracked, bit = 0, 1  # one bit per operand
    complete, large = True, False  # `inputs` has no constant or stub to fill in
    for x in operands:
        source = x
        if isinstance(x, Tensor):
            view, source = x._view, x._node
            if x._trace is not trace:
                if trace is not None:
                    return apply_generally(op, operands, options)
                trace = x._trace
            layout, x = layout or x._layout, x._data
            if type(x) is not ndarray or (view is not None and view[0]._version != view[1]):
                return apply_generally(op, operands, options)
            if source is None:
                complete = False
            else:
                tracked |= bit
                if source.saved is None and source.op is not None:
                    source = source.stub()
            large = large or x.size >= backend.threshold
        elif type(x) is ndarray:
            complete, large = False, large or x.size >= backend.threshold
        elif type(x) not in PLAIN:
            return apply_generally(op, operands, options)
        values.append(x)
        inputs.append(source)
        bit += bit
    assert trace is not None
    plain = trace is TAPE or (getattr(trace, "is_plain", False) and not trace.finished)
    if not plain or op.multiple or context.recorder is not None or mode.observers:
        return apply_generally(op, operands, options)

    try:
        out = op.run(values, options) if large else op.forward(*values, **options)
    except ValueError:
        op.check_shapes(values, options)
        raise
    if type(out) is not ndarray:
        out = np.asarray(out)

    result = _new(Tensor)
    result._data, result._trace, result._node = out, TAPE, None
    result._grad = result._view = result._name = result._layout = result._mutability = None
    result._version = 0
    if tracked and trace.level > mode.no_grad_level and out.dtype.kind in "fc":
        wanted, reads = op.known_needs.get(tracked | bit) or _needs(op, tracked, len(values))
        if True in wanted:
            saved: list[Value] = [None] * (len(values) + 1)
            for i in reads:
                x = out if i < 0 else values[i]
                saved[i] = (
                    x.copy(order="K") if type(x) is ndarray and x is operands[i] and i >= 0 else x
                )
            if not complete:
                for i, x in enumerate(operands):
                    if not tracked >> i & 1:
                        inputs[i] = Tensor._constant(x)
            node = LabelledNode(out.shape, out.dtype, op, options, tuple(inputs), wanted, saved)
            result._trace, result._node, node.owner = trace, node, ref(result)
    return _related(op, result, operands[0], options, layout) if op.view or layout else result


def _needs(op: Op, tracked: int, count: int) -> tuple[tuple[bool, ...], tuple[int, ...]]:
    """`op.needs`, remembered under the bits, with a leading 1 to mark their count."""
    found = op.needs(tuple([bit == "1" for bit in reversed(f"{tracked:0{count}b}")]))
    if count <= 8:
        op.known_needs[tracked | 1 << count] = found
    return found


_new = object.__new__
Tensor._apply = staticmethod(apply)  # type: ignore[method-assign]
install(PrimitiveBackend)
