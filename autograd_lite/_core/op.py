"""`Op`: one record that defines a primitive for every part of the engine."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

from numpy import ndarray

from autograd_lite._core.backend import backend
from autograd_lite._core.shapes import shape_of
from autograd_lite.errors import ShapeError, broadcast_hint

Value: TypeAlias = Any
"""An array, a Python or NumPy scalar, or a tensor of any level."""
Options: TypeAlias = dict[str, Any]


class Family(enum.Enum):
    """What a group of primitives has in common. The transforms derive their rules from it."""

    ELEMENTWISE = enum.auto()  # operands broadcast; a rule is g times a local derivative
    LINEAR = enum.auto()  # linear in all the operands that have a rule, taken together
    BILINEAR = enum.auto()  # linear in each of two operands
    REDUCTION = enum.auto()  # always gets axis (a sorted tuple, none negative) and keepdims
    GENERAL = enum.auto()


ELEMENTWISE, LINEAR, BILINEAR, REDUCTION, GENERAL = Family


@dataclass(eq=False, repr=False, slots=True)
class Op:
    """A primitive. Call it with arrays to compute, or with tensors to compute and record.

    Args:
        name: Unique among the package's primitives.
        forward: `forward(*operands, **options)` on plain arrays. It never writes to an operand.
        rules: Per operand, a function for a `Rule`, or None if it has no gradient. Rules are NumPy
            expressions that also run on tensors, and they carry no conjugates.
        operands: What the rules call the operands, if not "x" or "a b".
        backward: In place of `rules`, one rule that returns a gradient (or None) per operand.
        accumulate: A rule that returns `add(total)`, which adds the first operand's gradient to an
            array in place, for gradients that are mostly zeros.
        multiple: `forward` returns a tuple, so `g` and `out` are tuples too.
        hint: `hint(*shapes, **options)` says what is wrong with shapes that `forward` refused.

    The other fields are for the layers above, and docs/architecture.md lists them.
    """

    name: str
    forward: Callable[..., Value]
    family: Family = GENERAL
    rules: Sequence[Any] = ()
    _: KW_ONLY
    operands: Any = None
    backward: Any = None
    accumulate: Any = None
    multiple: bool = False
    hint: Callable[..., str | None] | None = None

    label: str = ""
    formula: str | None = None
    infer: Callable[..., Any] | None = None
    batch: Callable[..., Value] | None = None
    batch_shared: Callable[..., Value] | None = None
    gauge: Callable[[Any], Sequence[Value] | None] | None = None
    composite: bool = False
    view: bool = False
    moves_only: bool = False
    may_raise: bool = False
    effectful: bool = False

    differentiable: bool = field(init=False)
    known_needs: dict[Any, Any] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.operands = (self.operands or ("a b" if len(self.rules) == 2 else "x")).split()
        self.rules = [rule and Rule(rule, self.operands) for rule in self.rules]
        self.backward = self.backward and Rule(self.backward, self.operands)
        self.accumulate = self.accumulate and Rule(self.accumulate, self.operands)
        self.differentiable = self.backward is not None or any(self.rules)
        self.hint = self.hint or (broadcast_hint if self.family is ELEMENTWISE else None)
        self.label = self.label or self.name

    def __repr__(self) -> str:
        return f"Op({self.name})"

    def __call__(self, *operands: Value, **options: Any) -> Value:
        for x in operands:
            if type(x) is not ndarray and hasattr(x, "_trace"):
                return x._apply(self, operands, options)
        try:
            return backend.run(self, operands, options)
        except ValueError:
            self.check_shapes(operands, options)
            raise

    def check_shapes(self, operands: Sequence[Value], options: Options) -> None:
        """Raise a `ShapeError` if `hint` finds fault with the operands' shapes."""
        if problem := self.hint and self.hint(*map(shape_of, operands), **options):
            raise ShapeError(f"{self.label}: {problem}") from None

    def needs(self, tracked: tuple[bool, ...]) -> tuple[tuple[bool, ...], tuple[int, ...]]:
        """Which tracked operands get a gradient, and the places in `saved` that the rules read."""
        if tracked in self.known_needs:
            return self.known_needs[tracked]
        rules: list[Any] = [
            on and self.differentiable and (self.backward or self.rules[i])
            for i, on in enumerate(tracked)
        ]
        reads = {position for rule in set(filter(None, rules)) for position in rule.saves}
        if any(rules) and self.backward and self.backward.saves_all:
            reads.update(range(len(tracked)))
        found = tuple(map(bool, rules)), tuple(reads)
        if len(tracked) <= 8:
            self.known_needs[tracked] = found
        return found


class Rule:
    """A derivative rule. The names of its parameters after `g` say what it needs.

    They may be an operand's name, `<operand>_shape`, `out` or an option's name. A rule for all
    operands at once may also ask for `operands`, `shapes` and `wanted` (a flag per operand). A
    reduction's rule sees `g` and `out` as if with `keepdims`.
    """

    __slots__ = ("apply", "saves", "saves_all")

    def __init__(self, function: Callable[..., Value], operands: Sequence[str]) -> None:
        code = function.__code__
        names = code.co_varnames[1 : code.co_argcount]
        self.apply = _adapter(names, tuple(operands))(function)
        # Positions in a node's `saved`, whose last entry is the output.
        self.saves = [operands.index(name) for name in names if name in operands]
        self.saves += [-1] * ("out" in names)
        self.saves_all = "operands" in names


@functools.cache
def _adapter(names: tuple[str, ...], operands: tuple[str, ...]) -> Any:
    """What turns a rule with these parameters into a function of g and a node.

    For `(b,)` it is `lambda rule: lambda g, node: rule(g, node.saved[1])`.
    """
    where = {name: f"node.saved[{i}]" for i, name in enumerate(operands)}
    where |= {f"{name}_shape": f"shape_of(node.inputs[{i}])" for i, name in enumerate(operands)}
    where |= {"out": "node.saved[-1]", "operands": "node.saved[:-1]", "wanted": "node.wanted"}
    where["shapes"] = "[*map(shape_of, node.inputs)]"
    arguments = ", ".join(where.get(name, f"node.options[{name!r}]") for name in names)
    return eval(f"lambda rule: lambda g, node: rule(g, {arguments})")
