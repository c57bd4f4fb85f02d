"""Forward mode as a function of functions: `jvp` and `hvp`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lite._core import Op, Options, Value, snapshot
from autograd_lite._objects.tree import unflatten
from autograd_lite._tensor.mutability import mutable_like
from autograd_lite._transforms.boundary import (
    Function,
    all_plain,
    enter_like,
    enter_primal,
    flatten_data,
    leave_all,
    results_of,
    running,
)
from autograd_lite._transforms.duals import Forward
from autograd_lite._transforms.gauges import Gauges
from autograd_lite._transforms.kinks import SQUARES, Kinks
from autograd_lite._transforms.reverse import grad
from autograd_lite.errors import UnsupportedError


class _Jvp(Forward):
    """Hands the few operations that need more than their rule to a trace just above it."""

    def __init__(self) -> None:
        super().__init__()
        self.kinks, self.gauges = Kinks(self.level + 0.25), Gauges(self.level + 0.5)

    def apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        if op in SQUARES and self.kinks.wants(self, operands):
            return self.kinks.apply(op, operands, options)
        if op.gauge and self.is_tracking and self.gauges.wants():
            return self.gauges.apply(op, operands, options)
        return Forward.apply(self, op, operands, options)


def _jvp(name: str, f: Function, primals: Any, tangents: Any) -> tuple[Any, Any]:
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise UnsupportedError(
            f"{name}: primals and tangents are tuples with one entry per argument. "
            f"Write ag.{name}(f, (x,), (v,))."
        )
    leaves, structure = flatten_data(primals)
    plain = all_plain(leaves + flatten_data(tangents)[0])
    values = [enter_primal(name, leaf) for leaf in leaves]
    directions = enter_like(f"{name}: the tangent", tangents, structure, values)
    with running(_Jvp()) as trace:
        arguments = [
            None if x is None else mutable_like(leaf, trace.pair(x, t))
            for leaf, x, t in zip(leaves, values, directions, strict=True)
        ]
        with running(trace.kinks), running(trace.gauges):
            results, out_structure = results_of(name, f(*unflatten(structure, arguments)))
            trace.gauges.check(results)
        results = list(map(snapshot, results))
    outputs = [y._data.value if trace.owns(y) else y for y in results]
    out_tangents = [y._data.tangent if trace.owns(y) else _zeros_like(y) for y in results]
    return leave_all(out_structure, outputs, plain), leave_all(out_structure, out_tangents, plain)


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
