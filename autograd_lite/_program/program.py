"""`Program`: a straight list of primitives over variables of known shape and dtype.

An instruction's option may be a program of its own, as the body of a `checkpoint` is.
"""

from __future__ import annotations

import functools
import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autograd_lite._core import Op, Options, Shape, Value
from autograd_lite._objects.source import SourceLine

_SELF_DESCRIBING = (int, float, complex, str, slice, type(None), np.generic, np.dtype)
Apply = Callable[[Op, list[Value], Options], Value]


class Var:
    """A value that is known only when the program runs. A `weak` one acts as a Python float."""

    __slots__ = ("dtype", "shape", "source", "weak")

    def __init__(self, shape: Shape, dtype: np.dtype, weak: bool = False) -> None:
        self.shape = shape
        self.dtype = dtype
        self.weak = weak
        self.source: Instruction | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return "float" if self.weak else _type_name(self.dtype, self.shape)


@functools.lru_cache(maxsize=1024)
def _type_name(dtype: np.dtype, shape: Shape) -> str:
    return f"{dtype}{list(shape)}"


def _with_numpy(op: Op, arrays: list[Value], options: Options) -> Value:
    out = op.forward(*arrays, **options)
    return tuple(map(np.asarray, out)) if op.multiple else np.asarray(out)


@dataclass(eq=False, slots=True)
class Instruction:
    """One primitive. Each operand is a `Var`, a constant array or a scalar."""

    op: Op
    operands: Sequence[Any]
    options: Options
    outputs: Sequence[Var]
    line: SourceLine | None = None

    def __post_init__(self) -> None:
        for output in self.outputs:
            output.source = self

    def variables(self) -> list[Var]:
        """The operands that are not constants."""
        return [operand for operand in self.operands if type(operand) is Var]

    def run(self, values: dict[Var, Value], apply: Apply = _with_numpy) -> None:
        """Read the operands from `values`, and add the outputs to it."""
        out = apply(
            self.op, [values[x] if type(x) is Var else x for x in self.operands], self.options
        )
        for var, value in zip(self.outputs, out if self.op.multiple else [out], strict=True):
            values[var] = float(value) if var.weak else value


@dataclass(eq=False)
class Program:
    """Instructions in an order in which they can run. An output may be a constant."""

    inputs: list[Var] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)

    def run(self, arguments: Iterable[Value], apply: Apply = _with_numpy) -> list[Value]:
        """Interpret it. An array is dropped after its last use."""
        values = dict(zip(self.inputs, arguments, strict=True))
        last_use: dict[int, Any] = {
            id(x): step for step in self.instructions for x in step.operands
        }
        last_use |= dict.fromkeys(map(id, self.outputs))
        for step in self.instructions:
            step.run(values, apply)
            for x in step.operands:
                if last_use[id(x)] is step and type(x) is Var:
                    values.pop(x, None)
        return [values[x] if type(x) is Var else x for x in self.outputs]

    def uses(self) -> Counter[Var]:
        """How often each variable is an operand or an output."""
        operands = [x for step in self.instructions for x in step.operands]
        return Counter([x for x in (*operands, *self.outputs) if type(x) is Var])

    def without_dead_code(self, effects: bool = True) -> Program:
        """Drop the instructions that no output needs; with `effects`, not those that act or raise.

        A variable that is among the inputs needs no instruction.
        """
        given, kept = set(self.inputs), []
        live = {x for x in self.outputs if type(x) is Var} - given
        for step in reversed(self.instructions):
            matters = effects and (step.op.effectful or step.op.may_raise)
            if matters or not live.isdisjoint(step.outputs):
                live.update([x for x in step.operands if type(x) is Var and x not in given])
                kept.append(step)
        return Program(self.inputs, kept[::-1], self.outputs)

    def __str__(self) -> str:
        return "\n    ".join(self.lines())

    def structural_hash(self, identify: Callable[[Any], Any] = id) -> str:
        """Equal for programs with the same operations, wiring, types, options and constants.

        `identify` tells apart the objects that have no value, such as primitives and functions.
        """
        return hashlib.sha256("\n".join(self.lines(identify)).encode()).hexdigest()

    def lines(self, identify: Callable[[Any], Any] | None = None) -> Iterator[str]:
        """The inputs, each instruction and the outputs. With `identify`, nothing is left out."""
        names: dict[Var, str] = {}

        def define(variables: Sequence[Var]) -> str:
            for var in variables:
                names[var] = f"%{len(names)}"
            return ", ".join([f"{names[var]}: {var}" for var in variables])

        def text(x: Any) -> str:
            return names[x] if type(x) is Var else _literal(x, identify)

        yield f"program({define(self.inputs)}):"
        for step in self.instructions:
            options = [f"{key}={text(value)}" for key, value in step.options.items()]
            arguments = ", ".join([*map(text, step.operands), *options])
            yield f"{define(step.outputs)} = {text(step.op)}({arguments})"
        yield f"return {', '.join(map(text, self.outputs))}"


def _literal(x: Any, identify: Callable[[Any], Any] | None) -> str:
    if isinstance(x, _SELF_DESCRIBING):
        return repr(x)
    if isinstance(x, tuple | list):
        return f"({', '.join([_literal(item, identify) for item in x])}{',' * (len(x) == 1)})"
    if isinstance(x, Program):
        return "\n        ".join(["{", *x.lines(identify)]) + "\n    }"
    if isinstance(x, np.ndarray) and not x.dtype.hasobject:
        kind = _type_name(x.dtype, x.shape)
        if identify is None:
            return f"{kind}({x.tolist() if x.size <= 4 else '...'})"
        # A long double is padded with whatever was in memory.
        content = repr(x.tolist()).encode() if x.dtype.char in "gG" else x.tobytes()
        return f"{kind}({hashlib.sha256(content).hexdigest()})"
    name = x.name if isinstance(x, Op) else f"<{type(x).__name__}>"
    return f"{name}@{identify(x)}" if identify else name
