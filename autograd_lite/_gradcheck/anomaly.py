"""`detect_anomaly`: stop at the first operation that makes a NaN.

A NaN is seldom where the trouble began. Usually an earlier operation made an infinity, which then
met a zero; so infinities and saturated probabilities are followed from where they arise.
"""

import itertools
import sys
import traceback
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np

from autograd_lite._core import (
    ELEMENTWISE,
    LINEAR,
    OUTPUT,
    Observer,
    Op,
    Options,
    Value,
    apply_rules,
    mode,
)
from autograd_lite._core.dtypes import is_inexact
from autograd_lite._gradcheck.culprit import operand_name
from autograd_lite._objects.source import SourceLine, user_line
from autograd_lite._ops import elementwise as ops
from autograd_lite._ops.mathematics import arccos, arcsin
from autograd_lite._ops.softmax import softmax
from autograd_lite._tensor.context import context
from autograd_lite._tensor.labels import LabelledNode
from autograd_lite._tensor.tensor import Tensor
from autograd_lite._transforms.tangents import push_forward
from autograd_lite.errors import AnomalyError, TraceError

_MAX_LINES = 1_000_000  # source lines, of the latest operations
_LOGARITHMS = (ops.log, ops.log1p)
_SATURATION_FIX = {
    ops.sigmoid: "The sigmoid saturated to exactly 0 or 1. Compute the loss from the logits, with "
    "binary_cross_entropy_with_logits(z, y); log(sigmoid(z)) is -np.logaddexp(0, -z).",
    softmax: "The softmax underflowed to exactly 0. Use ag.log_softmax(z), or "
    "cross_entropy(z, labels), on the logits.",
}
_FIX = {
    ops.log: "log needs a positive argument. Add a small constant, as in log(x + 1e-12), or "
    "clip it.",
    ops.log1p: "log1p needs an argument above -1. Clip it.",
    ops.sqrt: "sqrt has an infinite slope at 0 and no value below. Add a small constant, as in "
    "sqrt(x + 1e-12), or use np.linalg.norm or np.std, whose gradient at 0 is 0.",
    ops.power: "A fractional power has no value below 0, and at 0 a power under 1 has an infinite "
    "slope. Keep the base positive, as in (abs(x) + 1e-12) ** p.",
    ops.divide: "Keep the divisor away from zero, as in a / (b + 1e-12).",
    ops.exp: "exp overflowed. Subtract the maximum first, or use ag.softmax, ag.logsumexp or "
    "ag.sigmoid. If the values grew during training, lower the learning rate.",
    arcsin: "Clip the argument to just inside [-1, 1].",
    arccos: "Clip the argument to just inside [-1, 1].",
}


class _Origin(NamedTuple):
    """Where an infinity came from, in words, and what to do about it."""

    event: str
    fix: str | None


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Raise `AnomalyError` at the first operation in this block that makes a NaN.

    Forward and backward passes are both watched. The message gives the line that called the
    operation, the offending values and, for the usual causes, the fix. Compiled functions run
    as plain Python in the block.

    >>> import autograd_lite as ag
    >>> with detect_anomaly():  # doctest: +ELLIPSIS
    ...     ag.log(ag.Tensor([1.0, -1.0]))
    Traceback (most recent call last):
    autograd_lite.errors.AnomalyError: log made a NaN in the forward pass...
    """
    with mode.setting(observers=(*mode.observers, _Detector())), np.errstate(all="ignore"):
        yield


class _Detector(Observer):
    def __init__(self) -> None:
        self.lines: dict[int, SourceLine] = {}  # by the order of the node
        self.infinite: dict[int, _Origin] = {}  # by the id of a living array
        self.saturated: dict[int, Op] = {}  # the same, to the operation that saturated
        self.infinite_gradient: dict[int, _Origin] = {}  # by the order of the node that gets it

    def forward(
        self, op: Op, operands: Sequence[Value], options: Options, out: Value, node: Any
    ) -> None:
        line = user_line()
        # A transform makes its node just after the operation has run one level down.
        self.lines[(node or LabelledNode((), None)).order] = line
        if len(self.lines) > 2 * _MAX_LINES:
            self.lines = dict(itertools.islice(self.lines.items(), _MAX_LINES, None))
        saturated = _look_up(self.saturated, operands)
        for y in _floating(out if op.multiple else [out]):
            saturating = op if op in _SATURATION_FIX else saturated
            if saturating and op not in _LOGARITHMS and ((y == 0) | (y == 1)).any():
                _remember(self.saturated, y, saturating)
            if np.isfinite(y).all() or _inside_rule():
                continue
            inputs = _floating(operands)
            origin, fix = _look_up(self.infinite, inputs), _fix(op, saturated)
            values = _offenders(op, options, operands, y)
            if not np.isnan(y).any():
                if origin or all(np.isfinite(x).all() for x in inputs):
                    event = f"{op.label} gave {_first(y)} for {values}, at {line}"
                    _remember(self.infinite, y, origin or _Origin(event, fix))
            elif not any(np.isnan(x).any() for x in inputs):
                _stop(f"{op.label} made a NaN in the forward pass", line, values, origin, fix)
            elif not _passes_nan(op) and not _skips_nan():
                fix = "Check the data and the parameters, or start the block earlier."
                _stop(f"an input of {op.label} already holds a NaN", line, values, None, fix)

    def backward(self, node: LabelledNode, g: Value, gradients: Sequence[Value]) -> None:
        origin = self.infinite_gradient.pop(node.order, None)
        op = node.op
        upstream = _floating(g if op and op.multiple else [g])
        if any(np.isnan(part).any() for part in upstream):
            what = node.name or (f"the result of {op.label}" if op else "a leaf")
            headline = f"the gradient of {what} is NaN in the backward pass"
            values = "opposite infinities were added up" if origin else "the gradient passed in"
            _stop(headline, self._line(node), values, origin, None)
        if op is OUTPUT and origin:
            self.infinite_gradient[node.inputs[0].order] = origin
        for source, gradient in zip(node.inputs, gradients, strict=False):
            for bad in _floating([gradient]):
                if op is None or np.isfinite(bad).all():
                    continue
                saved, line = node.saved or [None], self._line(node)
                values = _offenders(op, node.options, saved[:-1], bad, saved[-1], g)
                cause = origin or _look_up(self.infinite, _floating(saved))
                fix = _fix(op, _look_up(self.saturated, _floating(saved)[::-1]))
                if np.isnan(bad).any():
                    _stop(f"{op.label} made a NaN in the backward pass", line, values, cause, fix)
                event = f"the backward of {op.label} gave {_first(bad)} for {values}, at {line}"
                self.infinite_gradient[source.order] = cause or _Origin(event, fix)

    def _line(self, node: LabelledNode) -> SourceLine | str:
        nearby = (self.lines.get(node.order + levels) for levels in range(4 if node.op else 0))
        unknown = "unknown: run the forward pass inside the block too" if node.op else user_line()
        return next(filter(None, nearby), unknown)


def _remember(table: dict[int, Any], array: np.ndarray, fact: Any) -> None:
    if id(array) not in table:
        weakref.finalize(array, table.pop, id(array), None)
    table[id(array)] = fact


def _look_up(table: dict[int, Any], arrays: Sequence[Value]) -> Any:
    """What `_remember` stored for the first of the arrays that has an entry."""
    return next((table[id(x)] for x in arrays if id(x) in table), None)


def _fix(op: Op, saturated: Op | None) -> str | None:
    if saturated and op in (*_LOGARITHMS, ops.divide):
        return _SATURATION_FIX[saturated]
    return _FIX.get(op)


def _floating(values: Sequence[Value]) -> list[np.ndarray]:
    """The arrays behind those of the values that are real or complex."""
    arrays = []
    for value in values:
        if isinstance(value, Tensor):
            with suppress(TraceError):  # inside vmap there is no one value
                value = value._array()
        if isinstance(value, np.ndarray | np.generic | float):
            arrays.append(np.asarray(value))
    return [array for array in arrays if is_inexact(array)]


def _inside_rule() -> bool:
    """Whether this operation is part of a derivative rule, which may yet replace the NaN."""
    rules = apply_rules.__code__, push_forward.__code__
    return any(frame.f_code in rules for frame, _ in traceback.walk_stack(sys._getframe()))


def _passes_nan(op: Op) -> bool:
    """Whether a NaN may pass through this operation on its way to being masked."""
    return op.moves_only or op.family is LINEAR or op in (ops.where, ops.astype)


def _skips_nan() -> bool:
    """Whether a function such as np.nanmean is running, whose input is meant to hold NaN."""
    scope = context.scope
    while scope and not (isinstance(scope[0], str) and scope[0].startswith("nan")):
        scope = scope[1]
    return bool(scope)


def _bad_mask(array: np.ndarray) -> np.ndarray:
    nan = np.isnan(array)
    return nan if nan.any() else np.isinf(array)


def _first(array: np.ndarray) -> str:
    return str(array[_bad_mask(array)][0])


def _offenders(
    op: Op, options: Options, operands: Sequence[Value], result: np.ndarray,
    out: Value = None, upstream: Value = None,
) -> str:  # fmt: skip
    """The values that led to the first bad element of `result`, or else their ranges."""
    named = {operand_name(op, options, i): x for i, x in enumerate(operands[:4])}
    named |= {"output": out, "upstream gradient": upstream}
    arrays = {
        name: array
        for name, x in named.items()
        for array in _floating([float(x) if isinstance(x, int) else x])
        if array.size
    }
    shapes = [x.shape for x in arrays.values()]
    if op.family is ELEMENTWISE and np.broadcast_shapes(result.shape, *shapes) == result.shape:
        bad = _bad_mask(result)
        index = tuple(map(int, np.argwhere(bad)[0]))
        values = [f"{k} = {np.broadcast_to(x, bad.shape)[index]:.6g}" for k, x in arrays.items()]
        where = f" (element {list(index)}; {bad.sum()} of {bad.size} are affected)"
        return ", ".join(values) + where * (bad.size > 1)
    return "; ".join(f"{name} {x.shape} {_span(x)}" for name, x in arrays.items())


def _span(array: np.ndarray) -> str:
    if np.isnan(array).any():
        return f"with {np.isnan(array).sum()} NaN"
    return f"from {array.min():.4g} to {array.max():.4g}"


def _stop(
    headline: str, line: SourceLine | str, values: str, origin: _Origin | None, fix: str | None
) -> NoReturn:
    rows = {"called at": str(line), "inputs": values}
    if origin:
        rows["began when"], fix = origin.event, origin.fix or fix
    if fix:
        rows["fix"] = fix.replace(". ", ".\n" + " " * 14)
    raise AnomalyError("\n".join([f"{headline}.", *(f"  {k:<12}{v}" for k, v in rows.items())]))
