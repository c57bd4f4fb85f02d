"""The forward-mode trace: each value carries its tangent along, and no graph is kept."""

from collections.abc import Sequence
from dataclasses import dataclass

from autograd_lite._core import Node, Op, Options, Trace, Value
from autograd_lite._core.dtypes import is_inexact
from autograd_lite._core.trace import shapes_and_dtypes
from autograd_lite._tensor.tensor import Tensor, wrap
from autograd_lite._transforms.boundary import Boxed, run
from autograd_lite._transforms.tangents import push_forward


@dataclass(eq=False, slots=True)
class Dual(Boxed):
    """A value and its tangent, of one shape and dtype."""

    value: Value
    tangent: Value


class Forward(Trace):
    """Computes a tangent next to each result."""

    def lower(self, tensor: Tensor) -> Value:
        return tensor._data.value

    def carries_gradient(self, tensor: Tensor) -> bool:
        return self.is_tracking

    def pair(self, primal: Value, tangent: Value) -> Tensor:
        """A tensor with this tangent, or a constant if that is None."""
        return wrap(primal) if tangent is None else self.tensor(Dual(primal, tangent))

    def apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        primals = [x._data.value if self.owns(x) else x for x in operands]
        out = run(op, primals, options)
        parts = out if op.multiple else (out,)
        wanted, _ = op.needs(tuple(map(self.owns, operands)))
        if not (any(wanted) and self.is_tracking and any(map(is_inexact, parts))):
            return tuple(map(wrap, out)) if op.multiple else wrap(out)
        shape, dtype = shapes_and_dtypes(out) if op.multiple else (out.shape, out.dtype)
        node = Node(shape, dtype, op, options, primals, wanted, [*primals, out])
        tangents = [x._data.tangent if w else None for x, w in zip(operands, wanted, strict=True)]
        tangent = push_forward(node, tangents)
        return tuple(map(self.pair, out, tangent)) if op.multiple else self.pair(out, tangent)
