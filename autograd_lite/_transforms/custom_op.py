"""`custom_op`: a primitive whose forward and backward are the user's own NumPy functions.

Both functions become an `Op`, so they run on plain arrays wherever the call is recorded. The cache
goes from one to the other in a 0-d object array. Only the derivative of the backward `Op` (second
derivatives and forward mode) needs more: see `custom_rerun`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from autograd_lite._core import Op, Shape, Value, conjugated, mode, shape_of, snapshot
from autograd_lite._core.dtypes import is_inexact
from autograd_lite._ops.elementwise import cast
from autograd_lite._ops.indexing import slice_
from autograd_lite._ops.shapes import concatenate, reshape
from autograd_lite._tensor.context import context
from autograd_lite._tensor.tensor import Tensor, as_array
from autograd_lite._transforms.boundary import run
from autograd_lite._transforms.custom_call import (
    NO_GRADIENT,
    Invocation,
    Memory,
    UserFunctions,
    copied,
)
from autograd_lite._transforms.custom_rerun import check_cache, second_rule
from autograd_lite.errors import ShapeError, UnsupportedError


class CustomOp(UserFunctions):
    """What `custom_op` returns. Call it as you would call `forward`; it returns tensors."""

    def __init__(self, forward: Callable[..., Any], backward: Callable[..., Any], name: str):
        super().__init__(forward, backward, name)
        self.__name__, self.__doc__ = name, getattr(forward, "__doc__", None)
        # Effectful, since it may draw random numbers: two equal calls are not one.
        self._forward_op = UserOp(
            self,
            name,
            self._run_forward,
            backward=lambda g, operands, out, call: self._rule(g, operands, out, call),
            effectful=True,
        )
        check = UserOp(self, f"{name}_check", partial(check_cache, self), effectful=True)
        self._backward_op = UserOp(
            self,
            f"{name}_backward",
            self._run_backward,
            backward=lambda g, operands, wanted, out, call: second_rule(
                self, check, g, operands, wanted, out, call
            ),
        )

    def __repr__(self) -> str:
        return f"custom_op({self.name})"

    def __reduce__(self) -> tuple[Any, ...]:
        return CustomOp, (self.forward, self.backward, self.name)

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        call, operands = self.take_apart(inputs, options)
        if not any(isinstance(x, Tensor) for x in operands):
            if not operands:
                raise UnsupportedError(f"{self.name}: pass at least one array or tensor.")
            operands[0] = Tensor(operands[0])
        *outputs, _ = self._forward_op(*operands, call=call)
        return tuple(outputs) if call.several else outputs[0]

    # The two operations, on plain arrays. The user's code only ever sees copies.

    def _run_forward(self, *operands: Value, call: Invocation) -> tuple[np.ndarray, ...]:
        random_state = np.random.get_state(legacy=False)
        copies = [snapshot(x) for x in operands]
        with mode.setting(observers=()), context.setting(deferral=None):
            outputs, cache = self.call_forward(copies, call)
        arrays = [self._result(output, "forward's output") for output in outputs]
        memory = np.empty((), object)
        memory[()] = Memory(copied(cache, keep=copies), random_state)
        return *arrays, memory

    def _run_backward(self, *values: Value, call: Invocation) -> tuple[np.ndarray, ...]:
        memory, operands, _, upstream = call.split(values)
        upstream, cache = [np.array(g) for g in upstream], copied(memory[()].cache)
        with mode.setting(observers=()), context.setting(deferral=None):
            gradients = self.call_backward(upstream, cache, operands, call)
        results = []
        for gradient, x, position in zip(gradients, operands, call.positions, strict=False):
            dtype, name = np.result_type(x), self.input_name(position)
            if gradient is None or not is_inexact(dtype):
                results.append(NO_GRADIENT)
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

    def _rule(self, g: Any, operands: list[Value], out: Any, call: Invocation) -> list[Value]:
        # The user's backward sees complex gradients as `.grad` holds them.
        upstream = [
            np.zeros(y.shape) if part is None else conjugated(part)
            for part, y in zip(g[:-1], out[:-1], strict=True)
        ]
        gradients = self._backward_op(out[-1], *operands, *out[:-1], *upstream, call=call)
        found = [None if part.dtype == bool else conjugated(part) for part in gradients]
        return found + [None] * (len(operands) - len(found))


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
