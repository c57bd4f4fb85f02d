"""`inspect`: keep each node's statistics and source line, which the engine otherwise drops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lite._core import Observer, Op, Options, Value, mode
from autograd_lite._core.dtypes import is_complex
from autograd_lite._objects.source import SourceLine, user_line
from autograd_lite._ops.elementwise import relu
from autograd_lite._tensor.labels import Constant, LabelledNode

TINY = 4  # an array of at most this many elements is shown in full


@dataclass(frozen=True)
class Statistics:
    """A summary of an array. The figures cover its finite elements; complex ones by magnitude."""

    size: int
    nans: int
    infinities: int
    low: float
    high: float
    mean: float
    std: float
    norm: float
    values: np.ndarray | None  # the array itself, if it is tiny

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, array: Value) -> Statistics:
        array = np.asarray(array)
        numbers = (np.abs(array) if is_complex(array) else array).astype(np.float64)
        finite = numbers[np.isfinite(numbers)]
        nans = int(np.isnan(numbers).sum())
        infinities = numbers.size - finite.size - nans
        finite = finite if finite.size else np.zeros(1)
        scale = np.abs(finite).max() or 1.0  # so that no square overflows or underflows
        scaled = finite / scale
        figures = scaled.mean(), scaled.std(), np.linalg.norm(scaled)
        mean, std, norm = (float(scale * figure) for figure in figures)
        low, high = float(finite.min()), float(finite.max())
        values = array.copy() if 0 < array.size <= TINY else None
        return cls(array.size, nans, infinities, low, high, mean, std, norm, values)

    @property
    def fault(self) -> str | None:
        """The kind of element that is not finite, if there is one."""
        return "NaN" if self.nans else "infinity" if self.infinities else None

    def brief(self) -> str:
        """What follows a name in a picture: the values if there are few, or else the norm."""
        if self.values is not None:
            numbers = ", ".join(f"{x:.3g}" for x in (self.values.ravel() + 0).tolist())
            return f"= {numbers}" if self.size == 1 else f"= [{numbers}]"
        return f"has {self.fault}" if self.fault else f"norm {self.norm:.3g}"

    def __str__(self) -> str:
        if self.size == 1:
            return self.brief().removeprefix("= ")
        parts = [f"min {self.low:.3g}", f"max {self.high:.3g}", f"mean {self.mean:.3g}"]
        parts += [f"std {self.std:.3g}", f"norm {self.norm:.3g}"]
        parts *= self.nans + self.infinities < self.size
        parts += [f"{self.nans:,} NaN"] * bool(self.nans)
        parts += [f"{self.infinities:,} infinite"] * bool(self.infinities)
        return ", ".join(parts) or "empty"


def zero_fractions(array: np.ndarray) -> list[float]:
    """Per axis, the fraction of its positions at which the array is zero throughout."""
    axes = range(array.ndim if array.size else 0)
    return [1 - float(array.any(tuple(i for i in axes if i != axis)).mean()) for axis in axes]


@dataclass
class Notes:
    """What `inspect` keeps in `LabelledNode.notes`.

    A leaf outlives the pass, so what is known of it is kept by the nodes that read it.
    """

    line: SourceLine
    outputs: list[Statistics | None]
    operands: dict[int, Statistics]  # by position, for leaves and untracked operands
    constants: dict[int, np.ndarray]  # by position, for untracked operands
    dead: list[float] | None  # `zero_fractions` of a ReLU's output
    leaf_gradients: dict[LabelledNode, Statistics]  # shared by all the nodes of one block
    gradient: Statistics | None = None
    backward_fault: str | None = None  # NaN or infinity in the gradients of its inputs


class _Inspector(Observer):
    def __init__(self) -> None:
        self.leaf_gradients: dict[LabelledNode, Statistics] = {}

    def forward(
        self, op: Op, operands: Sequence[Value], options: Options, out: Value, node: Any
    ) -> None:
        if node is None:
            return
        sources, constants = {}, {}
        for position, (source, value) in enumerate(zip(node.inputs, operands, strict=True)):
            untracked = type(source) is Constant
            if untracked or (type(source) is LabelledNode and source.op is None):
                sources[position] = Statistics.of(value)
            if untracked:  # a tensor's array never changes, but the caller's own may
                constants[position] = value.copy() if source.owner() is value else value
        parts = out if op.multiple else [out]
        outputs = [None if y.dtype == object else Statistics.of(y) for y in parts]
        dead = zero_fractions(out) if op is relu else None
        node.notes = Notes(user_line(), outputs, sources, constants, dead, self.leaf_gradients)

    def backward(self, node: LabelledNode, g: Value, gradients: Sequence[Value]) -> None:
        plain = np.ndarray | np.generic
        if isinstance(g, plain) and node.op is None:
            self.leaf_gradients[node] = Statistics.of(g)
        elif node.notes:
            node.notes.gradient = Statistics.of(g) if isinstance(g, plain) else None
            bad = [x for x in gradients if isinstance(x, plain) and not np.isfinite(x).all()]
            node.notes.backward_fault = Statistics.of(bad[0]).fault if bad else None


@contextmanager
def inspect() -> Iterator[None]:
    """Keep the statistics and source line of every node recorded in this block, in this thread.

    Run the backward pass inside the block too, to keep the statistics of every gradient.

    >>> import autograd_lite as ag
    >>> w = ag.Tensor([4.0, -1.0], requires_grad=True, name="w")
    >>> with ag.inspect(), np.errstate(invalid="ignore"):
    ...     loss = ag.sqrt(w).sum()
    >>> ag.draw(loss).problems[0].startswith("sqrt: first NaN")
    True
    """
    with mode.setting(observers=(*mode.observers, _Inspector())):
        yield
