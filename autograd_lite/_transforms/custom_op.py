"""`custom_op`: a primitive whose forward and backward are the user's own NumPy functions.

Both functions become an `Op`, so they run on plain arrays wherever the call is recorded. The cache
goes from one to the other in a 0-d object array. Only the derivative of the backward `Op` (second
derivatives and forward mode) needs more: there the user's functions run again, on tensors.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._core import (
    Op,
    Options,
    Reverse,
    Shape,
    Value,
    backward,
    conjugated,
    mode,
    shape_of,
    snapshot,
)
from autograd_lite._core.dtypes import is_inexact
from autograd_lite._objects.tree import Structure, flatten, unflatten
from autograd_lite._ops.elementwise import cast, require, sign, stop_gradient
from autograd_lite._ops.indexing import slice_
from autograd_lite._ops.shapes import concatenate, reshape
from autograd_lite._tensor.labels import LabelledNode
from autograd_lite._tensor.tensor import Tensor, as_array, as_value, wrap
from autograd_lite._transforms.boundary import carries_gradient, run, untaped
from autograd_lite._transforms.custom_cache import (
    derived_values,
    matches_finite_differences,
    with_outputs,
)
from autograd_lite.errors import GradientError, ShapeError, UnsupportedError

_NO_GRADIENT = np.zeros(0, bool)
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
class _Memory:
    """What forward leaves for backward."""

    cache: Any
    random_state: Any  # of np.random before forward, so that it can run again with the same draws


class CustomOp:
    """What `custom_op` returns. Invocation it as you would call `forward`; it returns tensors."""

    def __init__(self, forward: Callable[..., Any], backward: Callable[..., Any], name: str):
        self.forward, self.backward, self.name = forward, backward, name
        self.__name__, self.__doc__ = name, getattr(forward, "__doc__", None)
        self._parameters = positional_names(forward)
        self._backward_options = _keyword_filter(backward)
        # Effectful, since it may draw random numbers: two equal calls are not one.
        self._forward_op = UserOp(
            self,
            name,
            self._run_forward,
            backward=lambda g, operands, out, call: self._rule(g, operands, out, call),
            effectful=True,
        )
        self._backward_op = UserOp(
            self,
            f"{name}_backward",
            self._run_backward,
            backward=lambda g, operands, wanted, out, call: self._second_rule(
                g, operands, wanted, out, call
            ),
        )
        self._check_op = UserOp(self, f"{name}_check", self._run_check, effectful=True)

    def __repr__(self) -> str:
        return f"custom_op({self.name})"

    def __reduce__(self) -> tuple[Any, ...]:
        return CustomOp, (self.forward, self.backward, self.name)

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        call, operands = self._take_apart(inputs, options)
        if not any(isinstance(x, Tensor) for x in operands):
            if not operands:
                raise UnsupportedError(f"{self.name}: pass at least one array or tensor.")
            operands[0] = Tensor(operands[0])
        *outputs, _ = self._forward_op(*operands, call=call)
        return tuple(outputs) if call.several else outputs[0]

    def input_name(self, position: int) -> str:
        """What `forward` calls its positional argument."""
        return self._parameters[position] if position < len(self._parameters) else f"x{position}"

    def _take_apart(
        self, inputs: Sequence[Any], options: Options
    ) -> tuple[Invocation, list[Value]]:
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

    # Calling the user's functions, on arrays or on tensors

    def _call_forward(self, operands: Sequence[Value], call: Invocation) -> tuple[list[Any], Any]:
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

    def _call_backward(
        self, upstream: Sequence[Value], cache: Any, operands: Sequence[Value], call: Invocation
    ) -> list[Any]:
        """One gradient, or None, for each operand that can have one."""
        inputs, options = call.arguments(operands)
        options = {key: _copied(x) for key, x in options.items() if self._backward_options(key)}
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

    # The two operations, on plain arrays. The user's code only ever sees copies.

    def _run_forward(self, *operands: Value, call: Invocation) -> tuple[np.ndarray, ...]:
        random_state = np.random.get_state(legacy=False)
        copies = [snapshot(x) for x in operands]
        with mode.setting(observers=()):
            outputs, cache = self._call_forward(copies, call)
        arrays = [self._result(output, "forward's output") for output in outputs]
        memory = np.empty((), object)
        memory[()] = _Memory(_copied(cache, keep=copies), random_state)
        return *arrays, memory

    def _run_backward(self, *values: Value, call: Invocation) -> tuple[np.ndarray, ...]:
        memory, operands, _, upstream = call.split(values)
        upstream, cache = [np.array(g) for g in upstream], _copied(memory[()].cache)
        with mode.setting(observers=()):
            gradients = self._call_backward(upstream, cache, operands, call)
        results = []
        for gradient, x, position in zip(gradients, operands, call.positions, strict=False):
            dtype, name = np.result_type(x), self.input_name(position)
            if gradient is None or not is_inexact(dtype):
                results.append(_NO_GRADIENT)
                continue
            gradient = self._result(gradient, f"the gradient for {name}")
            if gradient.shape != shape_of(x) and not isinstance(x, float | np.generic):
                raise ShapeError(
                    f"{self.name}: backward returned shape {gradient.shape} for input {position} "
                    f"({name}), which has shape {x.shape}. "
                    + _shape_advice(gradient.shape, x.shape, [shape_of(y) for y in operands])
                )
            results.append(cast(gradient, dtype))
        return tuple(results)

    def _run_check(
        self, memory: Value, *operands: Value, call: Invocation, moving: tuple[int, ...]
    ) -> tuple[np.ndarray]:
        def forward(values: Sequence[Value]) -> tuple[list[Any], Any]:
            with _same_draws(memory):
                outputs, cache = self._call_forward(list(map(snapshot, values)), call)
            return outputs, self._kept(cache)

        with mode.setting(observers=(), no_grad_level=-1):
            if not matches_finite_differences(forward, operands, moving):
                raise GradientError(
                    f"{self.name}: its second derivative needs the slope of a value that forward "
                    "keeps, but forward's steps do not give it, as happens with a solver. Keep "
                    "only inputs and outputs in the cache, and compute the rest from them in "
                    "backward. Such a value can be a further output."
                )
        return (_NO_GRADIENT,)

    def _kept(self, cache: Any) -> Any:
        """All that forward leaves for backward: a method can also keep things on its object."""
        return cache, getattr(self.forward, "__self__", None)

    def _result(self, value: Any, what: str) -> np.ndarray:
        if isinstance(value, Tensor):
            value._refuse_to_drop_gradient(
                f"{self.name}: {what} depends on a tensor that is not an input. That",
                "an input of the operation for that tensor",
            )
        try:
            return as_array(value).copy(order="K")
        except (UnsupportedError, ValueError) as error:
            raise UnsupportedError(f"{self.name}: {what} is not an array: {error}") from None

    # Their derivative rules

    def _rule(self, g: Any, operands: list[Value], out: Any, call: Invocation) -> list[Value]:
        # The user's backward sees complex gradients as `.grad` holds them.
        upstream = [
            np.zeros(y.shape) if part is None else conjugated(part)
            for part, y in zip(g[:-1], out[:-1], strict=True)
        ]
        gradients = self._backward_op(out[-1], *operands, *out[:-1], *upstream, call=call)
        found = [None if part.dtype == bool else conjugated(part) for part in gradients]
        return found + [None] * (len(operands) - len(found))

    def _second_rule(
        self, g: Any, operands: list[Value], wanted: list[bool], out: Any, call: Invocation
    ) -> list[Value]:
        """Differentiate the user's backward, and the forward that made its cache."""
        trace = _Rerun()
        values = [trace.lift(x, want) for x, want in zip(operands, wanted, strict=True)]
        nodes = [x._node if want else None for x, want in zip(values, wanted, strict=True)]
        try:
            gradients = self._rerun(trace, values, out, call)
        except Exception as error:
            raise GradientError(
                f"{self.name}: second derivatives and forward mode run its forward and backward on "
                f"tensors, which failed ({type(error).__name__}: {error}) Write both with NumPy "
                "functions that tensors support, and without np.array(x), np.asarray(x) or .item()."
            ) from error
        finally:
            trace.running = False
        memory, inputs, _, _ = call.split(operands)
        moving = tuple(i for i, x in enumerate(inputs) if wanted[1 + i] or carries_gradient(x))
        if moving and trace.suspect:
            self._check_op(memory, *inputs, call=call, moving=moving)
        seeds = [
            (gradient._node, conjugated(cast(seed, gradient.dtype)))
            for gradient, seed in zip(gradients, g, strict=True)
            if isinstance(gradient, Tensor)
            and gradient._current()._trace is trace
            and gradient._node
        ]
        found = backward(seeds, set(nodes).__contains__, retain_graph=False)
        trace.finished = True
        return [conjugated(untaped(found[node])) if node in found else None for node in nodes]

    def _rerun(
        self, trace: _Rerun, values: list[Value], first_gradients: Any, call: Invocation
    ) -> list[Value]:
        memory, operands, first_outputs, upstream = call.split(values)
        if not any(isinstance(x, Tensor) for x in (memory, *operands)):
            cache = _copied(memory[()].cache)
        else:
            with _same_draws(memory):
                outputs, cache = self._call_forward(operands, call)
            given = set(map(id, operands))
            derived = derived_values(self._kept(cache), outputs)
            trace.suspect = trace.has_decided and not given.issuperset(map(id, derived))
            self._require_same(outputs, first_outputs)
            # An output's slope is what backward says, whatever steps forward took to find it.
            made = [object() if id(y) in given else y for y in outputs]
            cache = with_outputs(cache, made, first_outputs)
        gradients = self._call_backward(upstream, cache, operands, call)
        gradients = [
            None if first.dtype == bool else gradient
            for gradient, first in zip(gradients, first_gradients, strict=True)
        ]
        self._require_same(gradients, first_gradients)
        return gradients

    def _require_same(self, values: Sequence[Value], first_values: Sequence[Value]) -> None:
        """The derivative of a run that gave other numbers would be wrong."""
        for value, first in zip(values, first_values, strict=True):
            if value is not None and first.size and is_inexact(first):
                value, first = stop_gradient(as_value(value)), stop_gradient(first)
                differs = abs(value - first) > 1e-3 * (abs(first) + abs(first).mean()) + 1e-12
                require(differs, ~differs, error=_Unrepeatable(self.name))


class UserOp(Op):
    """The forward, the backward or a check of `custom`, as a primitive."""

    def __init__(self, custom: CustomOp, name: str, forward: Callable[..., Any], **details: Any):
        super().__init__(name, forward, multiple=True, batch_shared=self._each, **details)
        self.custom = custom

    def _each(self, mapped: list[bool], *operands: Value, **options: Any) -> list[Value]:
        """For `vmap`: the user's function knows nothing of batches, so it runs once per example."""
        count = operands[mapped.index(True)].shape[0]
        if count == 0:
            raise ShapeError(f"vmap: {self.name} cannot run on a batch without examples.")
        results = []
        for i in range(count):
            pairs = zip(operands, mapped, strict=True)
            example = [_entry(x, i) if is_mapped else x for x, is_mapped in pairs]
            results.append(run(self, example, options))
        return [
            concatenate(*[reshape(part, shape=(1, *part.shape)) for part in parts], axis=0)
            for parts in zip(*results, strict=True)
        ]


def _entry(stack: Value, index: int) -> Value:
    """`stack[index]`, but as an array even if that is 0-d."""
    return reshape(slice_(stack, key=(slice(index, index + 1),)), shape=stack.shape[1:])


def custom_op(
    forward: Callable[..., Any], backward: Callable[..., Any], name: str | None = None
) -> CustomOp:
    """Make a differentiable operation from a forward and a backward written in plain NumPy.

    Args:
        forward: `forward(*inputs, **options)` returns `(output, cache)`. The output may be a tuple
            of arrays, and the cache is anything that `backward` needs.
        backward: `backward(upstream, cache)` returns one gradient per positional input, each of
            that input's shape, or None. `upstream` has the output's shape, and is a tuple if the
            output is. It also gets those keyword options that its signature names.
        name: What errors, drawings and `gradcheck` call the operation; `forward`'s by default.

    >>> cube = custom_op(lambda x: (x**3, x), lambda g, x: 3 * x**2 * g, name="cube")
    >>> x = Tensor([1.0, 2.0], requires_grad=True)
    >>> cube(x).sum().backward()
    >>> x.grad
    Tensor([ 3., 12.])
    """
    if not callable(forward) or not callable(backward):
        raise UnsupportedError("custom_op takes two functions: custom_op(forward, backward).")
    if name is None:
        name = getattr(forward, "__name__", "<lambda>").removesuffix("_forward")
        name = "custom_op" if name == "<lambda>" else name
    return CustomOp(forward, backward, str(name))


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


class _Unrepeatable(NamedTuple):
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


def _copied(tree: Any, keep: Sequence[Any] = ()) -> Any:
    """A deep copy that shares only `keep` and what cannot be copied, such as an open solver."""
    memo = {id(x): x for x in keep}

    def copied(leaf: Any) -> Any:
        try:
            return copy.deepcopy(leaf, memo)
        except TypeError:
            return leaf

    leaves, structure = flatten(tree)
    return unflatten(structure, map(copied, leaves))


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


def _shape_advice(got: Shape, wanted: Shape, all_shapes: Sequence[Shape]) -> str:
    if got in all_shapes and len(got) == len(wanted) and 1 not in wanted and got != wanted[::-1]:
        return "That is another input's shape: are the gradients in the order of the inputs?"
    if np.prod(got) == np.prod(wanted):
        if [n for n in got if n != 1] == [n for n in wanted if n != 1]:
            return f"Use keepdims=True in the sum, or .reshape({wanted})."
        return "Is a transpose missing?" if got == wanted[::-1] else "Is a reshape missing?"
    padded = (1,) * (len(got) - len(wanted)) + wanted
    if len(padded) == len(got) and all(n in (1, m) for n, m in zip(padded, got, strict=True)):
        axes = tuple(i for i, n in enumerate(padded) if n != got[i])
        axis = axes[0] if len(axes) == 1 else axes
        keepdims = ", keepdims=True" * (padded == wanted)
        return (
            "An input that was broadcast over the batch needs its gradient summed over it: "
            f".sum(axis={axis}{keepdims})."
        )
    return "A gradient has the shape of its input."
