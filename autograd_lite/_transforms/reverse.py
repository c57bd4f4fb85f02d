"""Reverse mode as a function of functions: `grad`, `value_and_grad` and `vjp`."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from autograd_lite._core import Op, Options, Reverse, Value, snapshot
from autograd_lite._core.dtypes import is_complex, is_float
from autograd_lite._objects.tree import LEAF, flatten, unflatten
from autograd_lite._tensor.labels import LabelledNode
from autograd_lite._tensor.mutability import mutable_like
from autograd_lite._tensor.tensor import Tensor
from autograd_lite._transforms.boundary import (
    Function,
    all_plain,
    enter_like,
    enter_primal,
    flatten_data,
    leave,
    leave_all,
    results_of,
    running,
    transformed,
)
from autograd_lite._transforms.kinks import SQUARES, Kinks
from autograd_lite.errors import GradientError, UnsupportedError

Argnums: TypeAlias = int | Sequence[int]


class _Vjp(Reverse):
    """Hands the operations with a kink to a trace just above it, for second derivatives."""

    is_plain = True  # on arrays it only records, so the fast path can stand in for it

    def __init__(self) -> None:
        super().__init__()
        self.kinks = Kinks(self.level + 0.5)

    def apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        if op in SQUARES and self.kinks.wants(self, operands):
            return self.kinks.apply(op, operands, options)
        return Reverse.apply(self, op, operands, options)


class Linearization:
    """One call of `f(primals)`, recorded as a graph of its own.

    Attributes:
        inputs, outputs: The leaves of the primals and of the result.
        sources, sinks: Their nodes, with None for a leaf that has none.
        plain: The caller gave arrays, and so gets arrays.
    """

    def __init__(self, name: str, f: Function, primals: Any, has_aux: bool = False) -> None:
        leaves, self.in_structure = flatten_data(primals)
        self.plain = all_plain(leaves)
        self.inputs = [enter_primal(name, leaf) for leaf in leaves]
        self.sources = [None if x is None else LabelledNode(x.shape, x.dtype) for x in self.inputs]
        with running(_Vjp()) as trace:
            arguments = [
                node and mutable_like(leaf, trace.tensor(x, node))
                for leaf, x, node in zip(leaves, self.inputs, self.sources, strict=True)
            ]
            with running(trace.kinks):
                out = f(unflatten(self.in_structure, arguments))
            if has_aux and not (isinstance(out, tuple | list) and len(out) == 2):
                raise UnsupportedError(f"{name}: with has_aux, return a pair (result, aux).")
            out, aux = out if has_aux else (out, None)
            results, self.out_structure = results_of(name, out)
            extras, aux_structure = flatten(aux)
            extras = [snapshot(x) if isinstance(x, Tensor) else x for x in extras]
        self.sinks = [y._node if trace.owns(y) else None for y in results]
        self.outputs = [y._data if trace.owns(y) else y for y in results]
        extras = [leave(x._current(), self.plain) if isinstance(x, Tensor) else x for x in extras]
        self.aux = unflatten(aux_structure, extras)

    def result(self) -> Any:
        """What `f` returned, for the caller."""
        return leave_all(self.out_structure, self.outputs, self.plain)

    def pull_back(self, cotangents: Sequence[Value], retain_graph: bool) -> list[Value]:
        """A gradient for each input, given a cotangent (or None) for each output."""
        seeds = [(n, g) for n, g in zip(self.sinks, cotangents, strict=True) if n and g is not None]
        found = Tensor._reverse_pass(seeds, lambda node: node.op is None, retain_graph)
        return [
            n and (found[n] if n in found else np.zeros(n.shape, n.dtype)) for n in self.sources
        ]


def select(
    name: str, f: Function, argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Function, Any]:
    """`f` as a function of one tree, the arguments that `argnums` names; and that tree."""
    several = isinstance(argnums, Sequence)
    places = [operator.index(n) for n in (argnums if isinstance(argnums, Sequence) else [argnums])]
    if not all(-len(args) <= place < len(args) for place in places):
        raise UnsupportedError(
            f"{name}: argnums={argnums}, but the call has {len(args)} positional arguments. "
            "Pass what you differentiate with respect to by position."
        )
    if len({place % len(args) for place in places}) < len(places):
        raise UnsupportedError(f"{name}: argnums={argnums} names an argument twice.")

    def partial(chosen: Any) -> Any:
        arguments = list(args)
        for place, value in zip(places, chosen if several else [chosen], strict=True):
            arguments[place] = value
        return f(*arguments, **kwargs)

    return partial, tuple(args[place] for place in places) if several else args[places[0]]


def _gradient(name: str, call: Linearization) -> Any:
    out = call.outputs[0] if call.out_structure == LEAF else None
    if out is None:
        raise GradientError(
            f"{name}: the function must return one scalar, not {type(call.result()).__name__}. "
            "To return more next to it, pass has_aux=True."
        )
    if out.size != 1 or is_complex(out) or (not is_float(out) and isinstance(out, Tensor)):
        raise GradientError(
            f"{name}: the function must return a real floating scalar, not {out.dtype} values of "
            f"shape {out.shape}. Reduce them, as in y.sum(), or use ag.jacobian or ag.vjp."
        )
    gradients = call.pull_back([np.ones(out.shape, out.dtype)], retain_graph=False)
    return leave_all(call.in_structure, gradients, call.plain)


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives the gradient of scalar-valued `f`, shaped like the argument.

    Args:
        argnums: Which positional argument to differentiate; a tuple gives a tuple of gradients.
        has_aux: `f` returns (scalar, aux), and the new function returns (gradient, aux).

    >>> grad(lambda x: (x**2).sum())(np.array([1.0, 3.0]))
    array([2., 6.])
    """

    @transformed(grad, f, argnums, has_aux)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        call = Linearization("grad", *select("grad", f, argnums, args, kwargs), has_aux)
        result = _gradient("grad", call)
        return (result, call.aux) if has_aux else result

    return gradient


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but returns (value, gradient), or ((value, aux), gradient) with `has_aux`.

    >>> value_and_grad(lambda x: (x**2).sum())(np.array([1.0, 3.0]))
    (array(10.), array([2., 6.]))
    """
    name = "value_and_grad"

    @transformed(value_and_grad, f, argnums, has_aux)
    def both(*args: Any, **kwargs: Any) -> Any:
        call = Linearization(name, *select(name, f, argnums, args, kwargs), has_aux)
        return (call.result(), call.aux) if has_aux else call.result(), _gradient(name, call)

    return both


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and a pullback from a cotangent shaped like it to one gradient per primal.

    The pullback can be called any number of times. With `has_aux`, aux is a third result.

    >>> out, pullback = vjp(lambda x: x * x, np.array([1.0, 3.0]))
    >>> pullback(np.array([1.0, 10.0]))
    (array([ 2., 60.]),)
    """
    call = Linearization("vjp", lambda arguments: f(*arguments), primals, has_aux)

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        seeds = enter_like("vjp: the cotangent", cotangent, call.out_structure, call.outputs)
        plain = call.plain and all_plain(flatten_data(cotangent)[0])
        return leave_all(call.in_structure, call.pull_back(seeds, retain_graph=True), plain)

    return (call.result(), pullback, call.aux) if has_aux else (call.result(), pullback)
