"""Forward mode's check that no result depends on a gauge: a choice that LAPACK is free to make.

A reverse rule sees whether its cotangent does. A tangent does not know yet what will become of it,
so a second tangent follows a change of gauge, and must have vanished by the function's results.
"""

from collections.abc import Sequence

import numpy as np

from autograd_lite._core import Op, Options, Value
from autograd_lite._ops.decompositions import require_gauge_invariant
from autograd_lite._ops.elementwise import stop_gradient
from autograd_lite._transforms.boundary import handling
from autograd_lite._transforms.duals import Forward


class Gauges(Forward):
    """Lies just above `jvp`'s trace, which hands it the operations that have a `gauge`."""

    name = ""  # of the last of those

    def wants(self) -> bool:
        return not (handling.gauge or self.finished)

    def apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        if op.gauge is None:
            return super().apply(op, operands, options)
        with handling.setting(gauge=True):
            outputs = super().apply(op, operands, options)
        self.name, results = op.label, []
        changes = op.gauge([stop_gradient(y) for y in outputs]) or [None] * len(outputs)
        for y, change in zip(outputs, changes, strict=True):
            if change is not None and self.owns(y):
                y, change = y._data.value, y._data.tangent + change
            results.append(y if change is None else self.pair(y, change))
        return tuple(results)

    def check(self, results: Sequence[Value]) -> None:
        """Raise if one of the function's results would change with the gauge."""
        for y in results:
            if self.owns(y):
                require_unchanged(self.name, y._data.value, y._data.tangent)


def require_unchanged(name: str, value: Value, change: Value) -> None:
    """Raise unless `change` is a rounding error. `value` may be no more than that itself."""
    floor = np.array(np.finfo(value.dtype).eps ** 0.4)
    require_gauge_invariant(name, change, [value, floor])
