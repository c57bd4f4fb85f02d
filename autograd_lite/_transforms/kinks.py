"""Second derivatives of a smooth function that is written with a kink, such as norm(x) ** 2 at 0.

Where r = |x| is 0 its gradient counts as 0, so the chain rule loses the term f''(r) r² / 2 of
f(r). But r² is smooth. This trace follows r through the elementwise operations after it, with each
value's slope in r, and adds that term. It is 0, and so is its first derivative.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._core import ELEMENTWISE, Op, Options, Trace, Value, snapshot
from autograd_lite._core.dtypes import is_complex, is_float, is_inexact
from autograd_lite._ops import moments
from autograd_lite._ops.elementwise import absolute, cast, isfinite, sqrt, stop_gradient, where
from autograd_lite._ops.indexing import take
from autograd_lite._ops.mathematics import hypot
from autograd_lite._ops.reductions import sum_
from autograd_lite._ops.shapes import broadcast_to
from autograd_lite._tensor.tensor import Tensor, wrap
from autograd_lite._transforms.boundary import Boxed, carries_gradient, handling, run, running
from autograd_lite._transforms.duals import Forward
from autograd_lite.errors import TraceError

SQUARES: dict[Op, Callable[..., Value]] = {
    absolute: lambda x: (x * x.conj()).real if is_complex(x) else x * x,
    hypot: lambda a, b: a * a + b * b,
    sqrt: lambda x: x,
    moments.norm: lambda x, **options: sum_(x * x, **options),
    moments.std: moments.var,
}
"""The operations with a kink at 0, and the square of each."""


class _Kink(NamedTuple):
    """`square` is r² where r is 0, and 0 elsewhere. Equal keys mean the same r."""

    key: Hashable
    square: Value
    operands: Any  # keeps the ids in the key from being used again


@dataclass(eq=False, slots=True)
class _Sloped(Boxed):
    """A value, and its slope in the r of a kink."""

    value: Value
    kink: _Kink
    slope: Value


class Kinks(Trace):
    """Lies just above a transform that differentiates, which hands it the operations in SQUARES."""

    def wants(self, trace: Trace, operands: Sequence[Value]) -> bool:
        """Whether a level below `trace` differentiates what `trace` does."""
        return not (handling.kink or self.finished) and any(
            trace.owns(x) and trace.carries_gradient(x) and carries_gradient(trace.lower(x))
            for x in operands
        )

    def lower(self, tensor: Tensor) -> Value:
        return tensor._data.value

    def carries_gradient(self, tensor: Tensor) -> bool:
        return carries_gradient(tensor._data.value)

    def apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        values = [x._data.value if self.owns(x) else x for x in operands]
        with handling.setting(kink=True):
            out = run(op, values, options)
        if op.multiple:
            return tuple(map(wrap, out))
        if not is_inexact(out) or not carries_gradient(out):
            return wrap(out)
        if op in SQUARES and is_float(out) and _may_hold_zero(out):
            square = SQUARES[op](*operands, **options)
            square = square._data.value if self.owns(square) else square
            square = cast(where(out == 0, square, 0), out.dtype)
            kink = _Kink(_key(op, values, options), square, list(map(snapshot, values)))
            return self.tensor(_Sloped(out, kink, np.ones((), out.dtype)))
        if (op.view or op is take) and self.owns(operands[0]):
            return self._gathered(op, operands[0]._data, values[1:], options, out)
        if op.family is ELEMENTWISE and not op.effectful:
            return self._through_elementwise(op, operands, values, options, out)
        return out

    def _gathered(self, op: Op, x: _Sloped, rest: list[Value], options: Options, out: Value) -> Any:
        square, slope = (
            run(op, [broadcast_to(part, shape=x.shape), *rest], options)
            for part in (x.kink.square, x.slope)
        )
        kink = _Kink((x.kink.key, _key(op, rest, options)), square, (x.kink, rest))
        return self.tensor(_Sloped(out, kink, slope))

    def _through_elementwise(
        self, op: Op, operands: Sequence[Value], values: list[Value], options: Options, out: Value
    ) -> Value:
        """`out` with the terms that `op` adds. Past two different kinks, neither is followed."""
        kinks = {x._data.kink.key: x._data.kink for x in operands if self.owns(x)}
        slope = None
        for key, kink in kinks.items():
            slopes = [
                x._data.slope if self.owns(x) and x._data.kink.key == key else None
                for x in operands
            ]
            slope, curvature = _two_derivatives(op, values, slopes, options)
            if curvature is not None:
                term = where(isfinite(curvature), curvature, 0) * (0.5 * kink.square)
                out = out + cast(term, out.dtype)
        if len(kinks) != 1 or slope is None:
            return out
        return self.tensor(_Sloped(out, kink, slope))


@np.errstate(all="ignore")
def _two_derivatives(
    op: Op, values: Sequence[Value], slopes: Sequence[Value], options: Options
) -> tuple[Value, Value]:
    """An elementwise operation's first and second derivative along `slopes`. None means 0."""
    with handling.setting(kink=True), running(Forward()) as inner, running(Forward()) as outer:
        duals = list(values)
        for i, slope in enumerate(slopes):
            if slope is not None:
                tangent = broadcast_to(slope, shape=values[i].shape)
                duals[i] = outer.pair(inner.pair(values[i], tangent), tangent)
        y = run(op, duals, options)
    first: Value = y._data.tangent if outer.owns(y) else None
    return (first._data.value, first._data.tangent) if inner.owns(first) else (first, None)


def _key(op: Op, values: Sequence[Value], options: Options) -> Hashable:
    cells = [(id(x._data), id(x._node)) if isinstance(x, Tensor) else object() for x in values]
    return op, repr(options), *cells


def _may_hold_zero(x: Value) -> bool:
    try:
        return bool((stop_gradient(x) == 0).any())
    except TraceError:  # inside compile or vmap
        return True
