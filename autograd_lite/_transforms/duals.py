"""The forward-mode trace: each value carries its tangent along, and no graph is kept."""

from collections.abc import Sequence

from autograd_lite._core import Node, Op, Options, Trace, Value
from autograd_lite._core.dtypes import is_inexact
from autograd_lite._tensor.tensor import Tensor, wrap
from autograd_lite._transforms.boundary import run
from autograd_lite._transforms.tangents import push_forward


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
        return self.is_tracking

    def pair(self, primal: Value, tangent: Value) -> Tensor:
        """A tensor with this tangent, or a constant if that is None."""
        return wrap(primal) if tangent is None else self.tensor(Dual(primal, tangent))

    def apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        primals = [x._data.primal if self.owns(x) else x for x in operands]
        out = run(op, primals, options)
        parts = out if op.multiple else (out,)
        live = op.differentiable and self.is_tracking
        wanted = [
            live and self.owns(x) and bool(op.backward or op.rules[position])
            for position, x in enumerate(operands)
        ]
        if not any(wanted) or not any(is_inexact(part) for part in parts):
            return tuple(map(wrap, out)) if op.multiple else wrap(out)
        shapes, dtypes = zip(*[(part.shape, part.dtype) for part in parts], strict=True)
        shape, dtype = (shapes, dtypes) if op.multiple else (shapes[0], dtypes[0])
        node = Node(shape, dtype, op, options, primals, wanted, [*primals, out])
        tangents = [x._data.tangent if w else None for x, w in zip(operands, wanted, strict=True)]
        tangent = push_forward(node, tangents)
        return tuple(map(self.pair, out, tangent)) if op.multiple else self.pair(out, tangent)
