"""Whether the cache of a `custom_op` can be differentiated by running its forward on tensors.

Often it cannot if the forward is a solver: bisection's result moves with the input, but none of
its steps does. Finite differences of the cache show that.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_lite._core import Value
from autograd_lite._core.dtypes import is_inexact
from autograd_lite._objects.tree import field_names, flatten, unflatten
from autograd_lite._tensor.tensor import Tensor
from autograd_lite._transforms.forward import jvp

Forward = Callable[[Sequence[Value]], tuple[list[Any], Any]]
"""From the operands to the outputs and all that is kept for backward."""

_STEPS = (1e-3, -5e-4)  # unequal, so that a jump or an inflection does not look like a slope


def with_outputs(cache: Any, outputs: Sequence[Any], tracked: Sequence[Value]) -> Any:
    """`cache`, with `tracked` in place of the `outputs` in it."""
    replacements = dict(zip(map(id, outputs), tracked, strict=True))
    leaves, structure = flatten(cache, field_names)
    return unflatten(structure, [replacements.get(id(leaf), leaf) for leaf in leaves])


def derived_values(kept: Any, outputs: Sequence[Any]) -> list[Value]:
    """The floating-point values that forward keeps, but for those that `with_outputs` replaces."""
    found = []
    for leaf in flatten(kept, field_names)[0]:
        if not isinstance(leaf, Tensor) and hasattr(leaf, "__dict__"):
            found += flatten(vars(leaf))[0]
        elif not any(leaf is y for y in outputs):
            found.append(leaf)
    arrays = Tensor | np.ndarray | np.generic
    return [x for x in found if type(x) is float or (isinstance(x, arrays) and is_inexact(x))]


@np.errstate(all="ignore")
def matches_finite_differences(
    forward: Forward, operands: Sequence[Value], moving: Sequence[int]
) -> bool:
    """False if finite differences in the `moving` operands contradict the tangent of the cache."""

    def kept(*values: Value) -> list[Value]:
        moved = dict(zip(moving, values, strict=True))
        outputs, cache = forward([moved.get(i, x) for i, x in enumerate(operands)])
        return derived_values(cache, outputs)

    point = [np.asarray(operands[i]) for i in moving]
    rng = np.random.default_rng(0)
    direction = [(rng.uniform(0.5, 1, x.shape) * _scale(x)).astype(x.dtype) for x in point]
    tangents = jvp(kept, point, direction)[1]
    try:
        nearby = [
            _copies(kept(*[np.asarray(x + h * d) for x, d in zip(point, direction, strict=True)]))
            for h in _STEPS
        ]
    except (ValueError, ArithmeticError, AssertionError):  # the step left the function's domain
        nearby = []
    here = _copies(kept(*point))  # last, so that any state of forward's is this call's
    if not nearby or len({tuple(map(np.shape, run)) for run in (tangents, here, *nearby)}) > 1:
        return True
    return not any(map(_contradicts, tangents, here, *nearby))


def _scale(x: np.ndarray) -> np.ndarray:
    return np.where(x == 0, np.abs(x).max(initial=0) or 1, np.abs(x))


def _copies(values: Sequence[Value]) -> list[np.ndarray]:
    return [np.array(x) for x in values]


def _contradicts(tangent: Value, here: np.ndarray, *nearby: np.ndarray) -> bool:
    """Whether the forward and backward differences agree on another slope than `tangent`."""
    ahead, behind = ((there - here) / h for there, h in zip(nearby, _STEPS, strict=True))
    rounding = 10 * np.finfo(here.dtype).eps / _STEPS[0] * abs(here)
    tolerance = 10 * abs(ahead - behind) + rounding + 0.01 * abs(ahead).max(initial=0)
    return bool(np.mean(abs(ahead - tangent) > tolerance) > 0.01) if here.size else False
