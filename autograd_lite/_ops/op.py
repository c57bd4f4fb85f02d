"""`Op`: one record that defines a primitive for every part of the engine."""

from __future__ import annotations

import enum
import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

from autograd_lite.errors import ShapeError

Value: TypeAlias = Any
"""An array, a Python or NumPy scalar, or a tensor of any level."""
Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = tuple[int, ...]
Options: TypeAlias = dict[str, Any]

LARGE = 16384
"""The size of operand from which an eager operation may run as a generated kernel."""


@functools.cache
def accelerator() -> Any:
    """The compiler's eager mode. Nothing below it depends on it: it may always decline."""
    return importlib.import_module("autograd_lite._compile.eager")


class Family(enum.Enum):
    """What a group of primitives has in common. The transforms derive their rules from it."""

    ELEMENTWISE = enum.auto()  # operands broadcast; a rule is g times a local derivative
    LINEAR = enum.auto()  # linear in all the operands that have a rule, taken together
    BILINEAR = enum.auto()  # linear in each of two operands
    REDUCTION = enum.auto()  # takes axis (a tuple) and keepdims; rules see g and out with keepdims
    GENERAL = enum.auto()


ELEMENTWISE, LINEAR, BILINEAR, REDUCTION, GENERAL = Family


class Interceptor:
    """A value that takes over the primitives that are applied to it."""

    __slots__ = ()

    @staticmethod
    def _intercept(op: Op, operands: Sequence[Value], options: Options) -> Value:
        raise NotImplementedError


class Rule:
    """A derivative rule. The names of its parameters after `g` say what it needs.

    They may be an operand's name, `<operand>_shape`, `out` or an option's name. A rule for all
    operands at once may also ask for `operands`, `shapes` and `wanted` (a flag per operand).
    """

    __slots__ = ("apply", "saves", "saves_all")

    def __init__(self, function: Callable[..., Value], operands: Sequence[str]) -> None:
        code = function.__code__
        names = code.co_varnames[1 : code.co_argcount]
        self.apply = _on_node(function, [_getter(name, operands) for name in names])
        # Positions in a node's `saved`, whose last entry is the output.
        self.saves = [operands.index(name) for name in names if name in operands]
        self.saves += [-1] * ("out" in names)
        self.saves_all = "operands" in names


def _on_node(function: Callable[..., Value], getters: list[Any]) -> Callable[[Value, Any], Value]:
    """`function` as one of g and a node. The short forms are twice as fast as the last."""
    match getters:
        case []:
            return lambda g, node: function(g)
        case [first]:
            return lambda g, node: function(g, first(node))
        case [first, second]:
            return lambda g, node: function(g, first(node), second(node))
    return lambda g, node: function(g, *[get(node) for get in getters])


def _getter(name: str, operands: Sequence[str]) -> Callable[[Any], Any]:
    if name in operands or name == "out":
        position = -1 if name == "out" else operands.index(name)
        return lambda node: node.saved[position]
    if name.removesuffix("_shape") in operands:
        position = operands.index(name.removesuffix("_shape"))
        return lambda node: shape_of(node.inputs[position])
    if name == "operands":
        return lambda node: node.saved[:-1]
    if name == "shapes":
        return lambda node: [shape_of(source) for source in node.inputs]
    if name == "wanted":
        return lambda node: node.wanted
    return lambda node: node.options[name]


class Op:
    """A primitive. Call it with arrays to compute, or with tensors to compute and record.

    Args:
        name: What errors and drawings call it.
        forward: `forward(*operands, **options)` on plain arrays. It never writes to an operand.
        family: See `Family`.
        rules: One `Rule` function per operand, or None for an operand that has no gradient. Rules
            are NumPy expressions that also run on tensors, and they carry no conjugates. The pass
            sums a result back to its operand's shape and casts it to its dtype.
        operands: The operands' names, if not "x" or "a b".
        backward: In place of `rules`, one rule that returns a gradient (or None) per operand.
        formula: For display: a format string over the operands' and options' names.
        infer: `infer(*operands, **options)` gives the output's (shape, dtype) from theirs alone.
            Without it or a family that implies it, recording runs `forward` to find out.
        batch: The rule for `vmap`: `batch(*operands, **options)` gets every operand but Python
            scalars with the batch on axis 0, and returns it there. An elementwise or composite
            operation needs none, nor does one whose `axis` option only has to move up by one.
        batch_shared: `batch_shared(mapped, *operands, **options)` goes before `batch`, and gets
            the operands that all examples share as they are; `mapped` flags the others. It may
            return None to leave the case to `batch`.
        hint: `hint(*shapes, **options)` says what is wrong with shapes that `forward` refused.
        accumulate: A `Rule` function `(g, ...)` that returns `add(total)`, which adds the first
            operand's gradient to an array in place, for gradients that are mostly zeros.
        gauge: `gauge(out)` gives a change of the outputs that would be just as right, because
            `forward` chose among equal answers; or None. No derivative may depend on it.
        composite: `forward` is itself written with primitives, so it can run on tensors.
        multiple: `forward` returns a tuple; `g` and `out` are tuples, `infer` returns a list.
        view: NumPy would return a view of the first operand.
        effectful: It raises or acts on the world, so a compiler keeps every call, in order.
        in_parts: `forward` is slow, so threads may each run it on a part: of an elementwise
            operation, or of one that has a single operand and works along its `axis` option.
            A function says whether they may at present.
        effort: How many times more work it does per element than most, to compare with `LARGE`.
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Value],
        family: Family = GENERAL,
        rules: Sequence[Callable[..., Value] | None] = (),
        *,
        operands: str | None = None,
        backward: Callable[..., Sequence[Value]] | None = None,
        formula: str | None = None,
        infer: Callable[..., Any] | None = None,
        batch: Callable[..., Value] | None = None,
        batch_shared: Callable[..., Value] | None = None,
        hint: Callable[..., str | None] | None = None,
        accumulate: Callable[..., Callable[[np.ndarray], None]] | None = None,
        gauge: Callable[[Any], Sequence[Value] | None] | None = None,
        composite: bool = False,
        multiple: bool = False,
        view: bool = False,
        effectful: bool = False,
        in_parts: bool | Callable[[], bool] = False,
        effort: int = 1,
    ) -> None:
        self.name = name
        self.forward = forward
        self.family = family
        self.operands = (operands or ("a b" if len(rules) == 2 else "x")).split()
        self.rules = [rule and Rule(rule, self.operands) for rule in rules]
        self.backward = backward and Rule(backward, self.operands)
        self.accumulate = accumulate and Rule(accumulate, self.operands)
        self.differentiable = backward is not None or any(rules)
        self.formula = formula
        self.infer = infer
        self.batch = batch
        self.batch_shared = batch_shared
        self.hint = hint or (_broadcast_hint if family is ELEMENTWISE else None)
        self.gauge = gauge
        self.composite = composite
        self.multiple = multiple
        self.view = view
        self.effectful = effectful
        self.in_parts = in_parts
        self.effort = effort
        self._needs: dict[int, Any] = {}

    def __repr__(self) -> str:
        return f"Op({self.name})"

    def __call__(self, *operands: Value, **options: Any) -> Value:
        for operand in operands:
            if type(operand) is not ndarray and isinstance(operand, Interceptor):
                return operand._intercept(self, operands, options)
        return self.run(operands, options)

    def run(self, arrays: Sequence[Value], options: Options) -> Value:
        """Compute on plain arrays."""
        try:
            for x in arrays:
                if type(x) is ndarray and x.size * self.effort >= LARGE:
                    if (out := accelerator().forward(self, arrays, options)) is not None:
                        return out
                    break
            return self.forward(*arrays, **options) if options else self.forward(*arrays)
        except ValueError:
            self.check_shapes(arrays, options)
            raise

    def needs(self, tracked: int) -> tuple[tuple[bool, ...], tuple[int, ...], Any]:
        """What a node keeps, given one bit per tracked operand and a leading 1 after the last.

        That is: which operands get a gradient (empty if none does), the positions in `saved` that
        their rules read, and a blank `saved`.
        """
        if tracked in self._needs:
            return self._needs[tracked]
        count = tracked.bit_length() - 1
        flags = f"{tracked:b}"[:0:-1] if self.differentiable else ""
        rules = [
            (self.backward or self.rules[i]) if on == "1" else None for i, on in enumerate(flags)
        ]
        needed = {position for rule in rules if rule for position in rule.saves}
        if any(rules) and self.backward and self.backward.saves_all:
            needed.update(range(count))
        found = tuple(map(bool, rules)) * any(rules), tuple(needed), (None,) * (count + 1)
        if count <= 8:
            self._needs[tracked] = found
        return found

    def check_shapes(self, operands: Sequence[Value], options: Options) -> None:
        """Raise a `ShapeError` if `hint` finds fault with the operands' shapes."""
        problem = self.hint and self.hint(*map(shape_of, operands), **options)
        if problem:
            raise ShapeError(f"{self.name}: {problem}") from None


def shape_of(value: Value) -> Shape:
    """The shape of an array or tensor, or () for a Python scalar."""
    return getattr(value, "shape", ())


def dtype_of(*values: Value) -> np.dtype:
    """The dtype that the values promote to. Python scalars never widen it."""
    return np.result_type(*[getattr(value, "dtype", value) for value in values])


def _broadcast_hint(*shapes: Shape, **options: Any) -> str | None:
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        problem = (
            f"shapes {' and '.join(map(str, shapes))} do not broadcast: counted from the last "
            "axis, sizes must be equal or 1."
        )
        short, long = sorted(shapes[-2:], key=len)
        if short and short == long[::-1]:
            return f"{problem} One is the other's transpose: is a .T missing?"
        if short and short == long[: len(short)]:
            column = short + (1,) * (len(long) - len(short))
            return f"{problem} To line up the first axes, reshape {short} to {column}."
        return f"{problem} Reshape one of them, or use @ if you meant a matrix product."
    return None
