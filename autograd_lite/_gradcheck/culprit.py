"""Find the faulty operation of a model, by checking each alone on the inputs that it had."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lite._core import Observer, Op, Options, Value, mode
from autograd_lite._core.dtypes import is_inexact, is_integer
from autograd_lite._gradcheck.examination import Examination
from autograd_lite._gradcheck.state import SavedState
from autograd_lite._gradcheck.subject import Subject, joined
from autograd_lite._objects.source import SourceLine, user_line
from autograd_lite._tensor.labels import LabelledNode
from autograd_lite._tensor.tensor import wrap
from autograd_lite._transforms.custom_op import UserOp

_SECONDS = 20.0  # after which only one call of each operation from each line is checked


@dataclass
class Suspect:
    """One tracked operation. `mask` flags the outputs that a gradient reached."""

    op: Op
    operands: Sequence[Value]
    options: Options
    node: LabelledNode
    line: SourceLine
    mask: np.ndarray | None = None

    @property
    def name(self) -> str:
        """The operation's name; for the backward of a custom one, that one's."""
        return self.op.custom.name if isinstance(self.op, UserOp) else self.op.label

    def enclosing(self) -> list[str]:
        """The modules and library functions that it ran in, outermost first."""
        names, scope = [], self.node.scope
        while scope:
            owner, scope = scope
            names.append(owner if isinstance(owner, str) else type(owner).__name__)
        return names[::-1]

    def subject(self, state: SavedState) -> Subject:
        """This operation alone."""
        operands, cells, indices = list(self.operands), {}, {}
        for position, x in enumerate(self.operands):
            name = operand_name(self.op, self.options, position)
            if self.node.wanted[position]:
                operands[position] = cells[name] = wrap(x)
            elif isinstance(x, np.ndarray) and is_integer(x):
                indices[name] = x
        return Subject(lambda: self.op(*operands, **self.options), cells, indices, state)


def operand_name(op: Op, options: Options, position: int) -> str:
    """What the operation's own code calls an operand."""
    if isinstance(op, UserOp):
        positions = options["call"].positions
        if position < len(positions):
            return op.custom.input_name(positions[position])
    elif position < len(op.operands):
        return op.operands[position]
    return f"operand {position}"


class _Log(Observer):
    def __init__(self) -> None:
        self.steps: dict[LabelledNode, Suspect] = {}

    def forward(
        self, op: Op, operands: Sequence[Value], options: Options, out: Value, node: Any
    ) -> None:
        if node is not None:
            self.steps[node] = Suspect(op, operands, options, node, user_line())

    def backward(self, node: LabelledNode, g: Value, gradients: Sequence[Value]) -> None:
        if step := self.steps.get(node):
            output = g, node.shape, node.dtype
            parts = [
                np.zeros(shape, dtype) if part is None else np.asarray(part)
                for part, shape, dtype in (
                    zip(*output, strict=True) if step.op.multiple else [output]
                )
                if is_inexact(dtype)
            ]
            step.mask = joined(parts) != 0


def suspects(examination: Examination) -> Iterator[Suspect]:
    """The operations that the gradient went through, the likeliest culprits first."""
    log = _Log()
    with mode.setting(observers=(log,)), suppress(Exception):  # a backward that raises is a finding
        examination.subject.gradients(examination.point, examination.upstream)
    seen: Counter[tuple[Op, SourceLine]] = Counter()
    ranked = []
    for step in reversed(log.steps.values()):
        reached = step.mask is not None and step.mask.any()
        if reached or (step.mask is None and examination.error is not None):
            ranked.append((not isinstance(step.op, UserOp), seen[step.op, step.line], step))
            seen[step.op, step.line] += 1
    deadline = time.process_time() + _SECONDS
    for _, repeat, step in sorted(ranked, key=lambda entry: entry[:2]):
        if not repeat or time.process_time() < deadline:
            yield step
