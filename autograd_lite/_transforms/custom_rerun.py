"""Second derivatives and forward mode of a `custom_op`: its functions run again, on tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._core import Op, Options, Reverse, Value, backward, conjugated, mode, snapshot
from autograd_lite._core.dtypes import is_inexact
from autograd_lite._ops.elementwise import cast, require, sign, stop_gradient
from autograd_lite._tensor.labels import LabelledNode
from autograd_lite._tensor.tensor import Tensor, as_value, wrap
from autograd_lite._transforms.boundary import carries_gradient, untaped
from autograd_lite._transforms.custom_cache import (
    derived_values,
    matches_finite_differences,
    with_outputs,
)
from autograd_lite._transforms.custom_call import NO_GRADIENT, Invocation, UserFunctions, copied
from autograd_lite.errors import GradientError


def second_rule(
    user: UserFunctions,
    check: Op,
    g: Any,
    operands: list[Value],
    wanted: list[bool],
    out: Any,
    call: Invocation,
) -> list[Value]:
    """Differentiate the user's backward, and the forward that made its cache."""
    trace = _Rerun()
    values = [trace.lift(x, want) for x, want in zip(operands, wanted, strict=True)]
    nodes = [x._node if want else None for x, want in zip(values, wanted, strict=True)]
    try:
        gradients = _rerun(user, trace, values, out, call)
    except Exception as error:
        raise GradientError(
            f"{user.name}: second derivatives and forward mode run its forward and backward on "
            f"tensors, which failed ({type(error).__name__}: {error}) Write both with NumPy "
            "functions that tensors support, and without np.array(x), np.asarray(x) or .item()."
        ) from error
    finally:
        trace.running = False
    memory, inputs, _, _ = call.split(operands)
    moving = tuple(i for i, x in enumerate(inputs) if wanted[1 + i] or carries_gradient(x))
    if moving and trace.suspect:
        check(memory, *inputs, call=call, moving=moving)
    seeds = [
        (gradient._node, conjugated(cast(seed, gradient.dtype)))
        for gradient, seed in zip(gradients, g, strict=True)
        if isinstance(gradient, Tensor) and gradient._current()._trace is trace and gradient._node
    ]
    found = backward(seeds, set(nodes).__contains__, retain_graph=False)
    trace.finished = True
    return [conjugated(untaped(found[node])) if node in found else None for node in nodes]


def _rerun(
    user: UserFunctions, trace: _Rerun, values: list[Value], first_gradients: Any, call: Invocation
) -> list[Value]:
    memory, operands, first_outputs, upstream = call.split(values)
    if not any(isinstance(x, Tensor) for x in (memory, *operands)):
        cache = copied(memory[()].cache)
    else:
        with _same_draws(memory):
            outputs, cache = user.call_forward(operands, call)
        given = set(map(id, operands))
        derived = derived_values(user.kept_state(cache), outputs)
        trace.suspect = trace.has_decided and not given.issuperset(map(id, derived))
        _require_same(user.name, outputs, first_outputs)
        # An output's slope is what backward says, whatever steps forward took to find it.
        made = [object() if id(y) in given else y for y in outputs]
        cache = with_outputs(cache, made, first_outputs)
    gradients = user.call_backward(upstream, cache, operands, call)
    gradients = [
        None if first.dtype == bool else gradient
        for gradient, first in zip(gradients, first_gradients, strict=True)
    ]
    _require_same(user.name, gradients, first_gradients)
    return gradients


def _require_same(name: str, values: Sequence[Value], first_values: Sequence[Value]) -> None:
    """The derivative of a run that gave other numbers would be wrong."""
    for value, first in zip(values, first_values, strict=True):
        if value is not None and first.size and is_inexact(first):
            value, first = stop_gradient(as_value(value)), stop_gradient(first)
            differs = abs(value - first) > 1e-3 * (abs(first) + abs(first).mean()) + 1e-12
            require(differs, ~differs, error=_NotReproducible(name))


def check_cache(
    user: UserFunctions, memory: Value, *operands: Value, call: Invocation, moving: tuple[int, ...]
) -> tuple[np.ndarray]:
    """Raise if finite differences contradict the derivative that a rerun gives the cache."""

    def forward(values: Sequence[Value]) -> tuple[list[Any], Any]:
        with _same_draws(memory):
            outputs, cache = user.call_forward(list(map(snapshot, values)), call)
        return outputs, user.kept_state(cache)

    with mode.setting(observers=(), no_grad_level=-1):
        if not matches_finite_differences(forward, operands, moving):
            raise GradientError(
                f"{user.name}: its second derivative needs the slope of a value that forward "
                "keeps, but forward's steps do not give it, as happens with a solver. Keep "
                "only inputs and outputs in the cache, and compute the rest from them in "
                "backward. Such a value can be a further output."
            )
    return (NO_GRADIENT,)


class _Rerun(Reverse):
    """Tracks the user's functions. While they run, no tracked value can be read out of it."""

    running = True
    has_decided = False  # a tracked value was used in a way that has no slope, as by comparing it
    suspect = False  # forward did so, and keeps more than its inputs and outputs

    def apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        out = super().apply(op, operands, options)
        self.has_decided |= op is sign or not (op.multiple or self.owns(out))
        return out

    def lift(self, value: Value, wanted: bool) -> Value:
        """A tracked tensor for whatever may carry a derivative, and otherwise a private copy."""
        value = untaped(value)
        if wanted or (isinstance(value, Tensor) and is_inexact(value)):
            return self.tensor(wrap(snapshot(value)), LabelledNode(value.shape, value.dtype))
        return snapshot(value)

    def lower(self, tensor: Tensor) -> Value:
        if self.running:
            raise GradientError("reading a tensor's value in Python would drop its gradient.")
        return tensor._data


class _NotReproducible(NamedTuple):
    name: str

    def __call__(self, _: np.ndarray) -> GradientError:
        return GradientError(
            f"{self.name} gave other values when it ran again for a second derivative or forward "
            "mode. If it draws random numbers or keeps state, pass those in as inputs."
        )


@contextmanager
def _same_draws(memory: Value) -> Iterator[None]:
    """Repeat the draws from np.random that the first run made, where `memory` can be read."""
    now = np.random.get_state(legacy=False)
    if not isinstance(memory, Tensor):
        np.random.set_state(memory[()].random_state)
    try:
        yield
    finally:
        np.random.set_state(now)
