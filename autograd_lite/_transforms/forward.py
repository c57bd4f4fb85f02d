"""Forward mode: each value carries its tangent along, and no graph is kept."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lite._graph.mode import mode
from autograd_lite._graph.node import Node
from autograd_lite._ops.op import Op, Options, Value
from autograd_lite._tensor.tensor import Tensor, Trace, wrap
from autograd_lite._transforms.boundary import (
    Function,
    all_plain,
    enter_like,
    enter_primal,
    leave_all,
    owns,
    results_of,
    run,
    running,
)
from autograd_lite._transforms.reverse import grad
from autograd_lite._transforms.tangents import push_forward
from autograd_lite._tree import flatten, unflatten
from autograd_lite.errors import UnsupportedError


class Dual:
    """A value and its tangent, of one shape and dtype."""

    __slots__ = ("dtype", "ndim", "primal", "shape", "size", "tangent")

    def __init__(self, primal: Value, tangent: Value) -> None:
        self.primal, self.tangent = primal, tangent
        self.shape, self.dtype = primal.shape, primal.dtype
        self.ndim, self.size = primal.ndim, primal.size


class Forward(Trace):
    """Computes a tangent next to each result."""

    def lower(self, tensor: Tensor) -> Value:
        return tensor._data.primal

    def carries_gradient(self, tensor: Tensor) -> bool:
        return self.level > mode.paused

    def pair(self, primal: Value, tangent: Value) -> Tensor:
        """A tensor with this tangent, or a constant if that is None."""
        return wrap(primal) if tangent is None else self.tensor(Dual(primal, tangent))

    def apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        primals = [x._data.primal if owns(self, x) else x for x in operands]
        out = run(op, primals, options)
        parts = out if op.multiple else (out,)
        live = op.differentiable and self.level > mode.paused
        wanted = [
            live and owns(self, x) and bool(op.backward or op.rules[position])
            for position, x in enumerate(operands)
        ]
        if not any(wanted) or not any(part.dtype.kind in "fc" for part in parts):
            return tuple(map(wrap, out)) if op.multiple else wrap(out)
        shapes, dtypes = zip(*[(part.shape, part.dtype) for part in parts], strict=True)
        shape, dtype = (shapes, dtypes) if op.multiple else (shapes[0], dtypes[0])
        node = Node(shape, dtype, op, options, primals, wanted, [*primals, out])
        tangents = [x._data.tangent if w else None for x, w in zip(operands, wanted, strict=True)]
        tangent = push_forward(node, tangents)
        return tuple(map(self.pair, out, tangent)) if op.multiple else self.pair(out, tangent)


def _check_sequences(name: str, primals: Any, tangents: Any) -> None:
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise UnsupportedError(
            f"{name}: primals and tangents are tuples with one entry per argument. "
            f"Write ag.{name}(f, (x,), (v,))."
        )


def _jvp(name: str, f: Function, primals: Any, tangents: Any) -> tuple[Any, Any]:
    _check_sequences(name, primals, tangents)
    leaves, structure = flatten(primals)
    plain = all_plain(leaves + flatten(tangents)[0])
    values = [enter_primal(name, leaf) for leaf in leaves]
    directions = enter_like(f"{name}: the tangent", tangents, structure, values)
    with running(Forward()) as trace:
        pairs = zip(values, directions, strict=True)
        arguments = [None if x is None else trace.pair(x, t) for x, t in pairs]
        results, out_structure = results_of(name, f(*unflatten(structure, arguments)))
    outputs = [y._data.primal if owns(trace, y) else y for y in results]
    slopes = [y._data.tangent if owns(trace, y) else _zeros_like(y) for y in results]
    return leave_all(out_structure, outputs, plain), leave_all(out_structure, slopes, plain)


def _zeros_like(value: Value) -> Value:
    return None if value is None else np.zeros(value.shape, value.dtype)


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative in the direction of `tangents`, in one forward pass.

    Each tangent is shaped like its primal; None stands for zeros.

    >>> jvp(lambda x: x * x, (np.array([1.0, 3.0]),), (np.array([1.0, 10.0]),))
    (array([1., 9.]), array([ 2., 60.]))
    """
    return _jvp("jvp", f, primals, tangents)


def hvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, ...]:
    """The Hessian of scalar-valued `f` times `tangents`: one product per primal, shaped like it.

    This is forward mode over `grad`, so the Hessian is never built.

    >>> hvp(lambda x: (x**3).sum(), (np.array([1.0, 2.0]),), (np.array([1.0, 0.5]),))
    (array([6., 6.]),)
    """
    return _jvp("hvp", lambda *args: grad(f, range(len(args)))(*args), primals, tangents)[1]
