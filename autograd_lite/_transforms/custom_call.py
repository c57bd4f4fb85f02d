"""How a `custom_op` calls the user's two functions, on arrays or on tensors."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lite._core import Options, Value
from autograd_lite._objects.tree import Structure, flatten, unflatten
from autograd_lite._tensor.tensor import Tensor, as_array, as_value
from autograd_lite.errors import GradientError, UnsupportedError

NO_GRADIENT = np.zeros(0, bool)
"""How the backward `Op`, which has to return arrays, says None."""


@dataclass(eq=False)
class Invocation:
    """The arguments of one call, with a hole for each operand."""

    structure: Structure  # of (positional arguments, keyword options)
    leaves: list[Any]
    holes: list[int]  # per operand: its place in `leaves`
    positions: list[int]  # per operand that can have a gradient (they come first): its position
    several: bool = False  # forward returned a tuple of outputs

    def arguments(self, operands: Sequence[Value]) -> tuple[list[Any], Options]:
        """The positional arguments and the options, with `operands` in the holes."""
        leaves = list(self.leaves)
        for hole, operand in zip(self.holes, operands, strict=True):
            leaves[hole] = operand
        return unflatten(self.structure, leaves)

    def split(self, values: Sequence[Value]) -> tuple[Value, Any, Any, Any]:
        """The backward `Op`'s operands: the memory, forward's operands, outputs and upstream."""
        inputs_end = 1 + len(self.holes)
        outputs_end = (len(values) + inputs_end) // 2
        return values[0], values[1:inputs_end], values[inputs_end:outputs_end], values[outputs_end:]


@dataclass(eq=False)
class Memory:
    """What forward leaves for backward."""

    cache: Any
    random_state: Any  # of np.random before forward, so that it can run again with the same draws


class UserFunctions:
    """The user's forward and backward, with the checks on what goes in and comes out."""

    def __init__(self, forward: Callable[..., Any], backward: Callable[..., Any], name: str):
        self.forward, self.backward, self.name = forward, backward, name
        self._parameters = positional_names(forward)
        self._backward_options = _keyword_filter(backward)

    def input_name(self, position: int) -> str:
        """What `forward` calls its positional argument."""
        return self._parameters[position] if position < len(self._parameters) else f"x{position}"

    def take_apart(self, inputs: Sequence[Any], options: Options) -> tuple[Invocation, list[Value]]:
        inputs = [as_array(x) if is_number_list(x) else x for x in inputs]
        leaves, structure = flatten((inputs, options))
        holes, positions, start = [], [], 0
        for position, x in enumerate(inputs):
            if _is_array(x) or isinstance(x, float | np.inexact):
                holes.append(start)
                positions.append(position)
            start += len(flatten(x)[0])
        # Arrays in options and containers are operands too, so that a compiled step sees new ones.
        for hole, leaf in enumerate(leaves):
            if _is_array(leaf) and hole not in holes:
                if isinstance(leaf, Tensor):
                    leaf._refuse_to_drop_gradient(
                        f"{self.name}: passing a tensor by keyword or inside a container",
                        "a positional argument of its own, or t.detach()",
                    )
                holes.append(hole)
        operands = [as_value(leaves[i]) if _is_array(leaves[i]) else leaves[i] for i in holes]
        for hole in holes:
            leaves[hole] = None
        return Invocation(structure, leaves, holes, positions), operands

    def call_forward(self, operands: Sequence[Value], call: Invocation) -> tuple[list[Any], Any]:
        inputs, options = call.arguments(operands)
        result = self.forward(*inputs, **options)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise UnsupportedError(
                f"{self.name}: forward must return (output, cache), but returned "
                f"{_described(result)}. With nothing to keep, return (output, None); with several "
                "outputs, ((first, second), cache)."
            )
        output, cache = result
        call.several = isinstance(output, tuple | list)
        return list(output) if call.several else [output], cache

    def call_backward(
        self, upstream: Sequence[Value], cache: Any, operands: Sequence[Value], call: Invocation
    ) -> list[Any]:
        """One gradient, or None, for each operand that can have one."""
        inputs, options = call.arguments(operands)
        options = {key: copied(x) for key, x in options.items() if self._backward_options(key)}
        result = self.backward(tuple(upstream) if call.several else upstream[0], cache, **options)
        gradients = list(result) if isinstance(result, tuple | list) else [result]
        if len(gradients) != len(inputs):
            names = ", ".join(map(self.input_name, range(len(inputs))))
            raise GradientError(
                f"{self.name}: backward returned {_described(result)}, but there must be one "
                f"gradient for each of the {len(inputs)} inputs ({names}), in that order. "
                "Return None for an input that has no gradient."
            )
        return [gradients[position] for position in call.positions]

    def kept_state(self, cache: Any) -> Any:
        """All that forward leaves for backward: a method can also keep things on its object."""
        return cache, getattr(self.forward, "__self__", None)


def copied(tree: Any, keep: Sequence[Any] = ()) -> Any:
    """A deep copy that shares only `keep` and what cannot be copied, such as an open solver."""
    memo = {id(x): x for x in keep}

    def copy_leaf(leaf: Any) -> Any:
        try:
            return copy.deepcopy(leaf, memo)
        except TypeError:
            return leaf

    leaves, structure = flatten(tree)
    return unflatten(structure, map(copy_leaf, leaves))


def _is_array(x: Any) -> bool:
    return isinstance(x, Tensor | np.ndarray)


def is_number_list(x: Any) -> bool:
    """Whether `x` is a nested list of Python numbers, which stands for an array."""
    return type(x) is list and all(isinstance(leaf, int | float) for leaf in flatten(x)[0])


def _described(result: Any) -> str:
    if isinstance(result, tuple | list):
        return f"{len(result)} value" + "s" * (len(result) != 1)
    return "None" if result is None else "a single value"


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # some built-in functions do not tell
        return []


def positional_names(function: Callable[..., Any]) -> list[str]:
    """The names of the parameters that can be passed by position."""
    return [p.name for p in _parameters(function) if p.kind <= p.POSITIONAL_OR_KEYWORD]


def _keyword_filter(backward: Callable[..., Any]) -> Callable[[str], bool]:
    """Tells whether `backward` takes an option of that name."""
    parameters = _parameters(backward)[2:]
    names = {p.name for p in parameters}
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
    return lambda name: takes_all or name in names
