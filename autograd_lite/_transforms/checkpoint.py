"""`checkpoint`: keep a function's operations instead of their values, and redo them when needed.

The Python function runs only once. Its trace computes each value untracked and logs the operation,
and the results join the outer graph through a single node, whose rule replays the log. So side
effects happen once, and random numbers are the same in the replay.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lite._core import Op, Options, Trace, Value, conjugated, mode, snapshot
from autograd_lite._core.dtypes import is_inexact
from autograd_lite._objects.source import user_line
from autograd_lite._objects.tree import flatten, unflatten
from autograd_lite._ops.elementwise import require
from autograd_lite._program.builder import Builder
from autograd_lite._program.program import Program, Var
from autograd_lite._tensor.context import context
from autograd_lite._tensor.mutability import ARRAY, is_scalar
from autograd_lite._tensor.tensor import Tensor, wrap
from autograd_lite._transforms.batching import map_leaves
from autograd_lite._transforms.boundary import (
    Boxed,
    Function,
    all_plain,
    carries_gradient,
    is_numeric,
    is_weak,
    leave,
    run,
    running,
    transformed,
    untaped,
)
from autograd_lite._transforms.reverse import Linearization
from autograd_lite.errors import TraceError

Maps = tuple[tuple[int, tuple[bool, ...]], ...]
"""For each `vmap` around a body, outermost first: the batch size, and which inputs are mapped."""


def replay(body: Program, maps: Maps, inputs: Sequence[Value]) -> list[Value]:
    """Apply the logged operations again, to values of any level."""
    if not maps:
        return body.run(inputs, run)
    size, mapped = maps[0]
    return map_leaves(functools.partial(replay, body, maps[1:]), size, inputs, mapped)


def _replay_rule(
    g: tuple[Value, ...], operands: list[Value], wanted: list[bool], body: Program, maps: Maps
) -> list[Value]:
    inputs, wanted = operands[len(g) :], wanted[len(g) :]

    def partial(tracked: list[Value]) -> list[Value]:
        values = [x if t is None else t for x, t in zip(inputs, tracked, strict=True)]
        return replay(body, maps, values)

    primals = [x if w else None for x, w in zip(inputs, wanted, strict=True)]
    call = Linearization("checkpoint", partial, primals)
    # A whole pass conjugates at both ends, and a rule must not.
    gradients = call.pull_back([conjugated(part) for part in g], retain_graph=False)
    return [None] * len(g) + [None if x is None else conjugated(untaped(x)) for x in gradients]


def _batch(mapped: list[bool], *operands: Value, body: Program, maps: Maps) -> Value:
    size, count = operands[mapped.index(True)].shape[0], len(body.outputs)
    known = [
        y if m else np.broadcast_to(y, (size, *y.shape))
        for y, m in zip(operands[:count], mapped, strict=False)
    ]
    maps = ((size, tuple(mapped[count:])), *maps)
    return recomputed(*known, *operands[count:], body=body, maps=maps)


# Passes on its first operands, which are what `body` makes of the others.
recomputed = Op(
    "checkpoint",
    lambda *operands, body, maps: operands[: len(body.outputs)],
    backward=_replay_rule,
    batch_shared=_batch,
    composite=True,
    multiple=True,
    moves_only=True,
)


@dataclass(eq=False, slots=True)
class Logged(Boxed):
    """A value detached from the lower levels' derivatives, and its variable in the log."""

    value: Value
    var: Var
    tracked: bool


class Checkpoint(Trace):
    """Logs operations while the levels below it record nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.no_grad_level = mode.no_grad_level
        self.log = Builder()
        self.known: dict[Var, Value] = {}  # the values that the lower levels know and track
        self._inputs: dict[tuple[int, int], Logged] = {}

    def lift(self, given: Value) -> Tensor:
        """A tensor of this trace for a value from outside."""
        value = snapshot(given)
        # A parameter that is used many times is one input.
        key = (id(value._data), id(value._node)) if isinstance(value, Tensor) else (id(value), 0)
        if key not in self._inputs:
            var = Var(value.shape, value.dtype)
            self.known[var] = value
            self._inputs[key] = Logged(value, var, carries_gradient(value))
        tensor = self.tensor(self._inputs[key])
        tensor._layout = getattr(given, "_layout", None)
        default = ARRAY if type(given) is np.ndarray else None
        tensor._mutability = getattr(given, "_mutability", default)
        return tensor

    def lower(self, tensor: Tensor) -> Value:
        if self.finished:  # the function stored it somewhere, and a gradient may yet come that way
            return self._join([tensor._data])[0]
        return tensor._data.value

    def carries_gradient(self, tensor: Tensor) -> bool:
        return tensor._data.tracked and self.is_tracking

    def apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        if not self.is_tracking:
            out = run(op, [x._data.value if self.owns(x) else x for x in operands], options)
            return tuple(map(wrap, out)) if op.multiple else wrap(out)
        if (op.effectful and op is not require) or mode.no_grad_level < self.no_grad_level:
            return self._apply_below(op, operands, options)
        entries = [self._entry(x) for x in operands]
        with mode.setting(no_grad_level=self.level):
            out = run(op, [x.value if type(x) is Logged else x for x in entries], options)
        tracked = op.differentiable and any(type(x) is Logged and x.tracked for x in entries)
        parts = [
            Logged(part, Var(part.shape, part.dtype), tracked and is_inexact(part))
            for part in (out if op.multiple else [out])
        ]
        names = [x.var if type(x) is Logged else x for x in entries]
        self.log.add(op, names, options, [part.var for part in parts])
        return tuple(map(self.tensor, parts)) if op.multiple else self.tensor(parts[0])

    def _entry(self, operand: Value) -> Any:
        if not isinstance(operand, Tensor | np.ndarray):
            return operand
        tensor: Value = operand if self.owns(operand) else self.lift(operand)
        return tensor._data

    def _apply_below(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        """Record an operation in the ordinary way, because a replay might not give the same."""
        out = run(op, self.hand_out(operands), options)
        return tuple(map(self.lift, out)) if op.multiple else self.lift(out)

    def hand_out(self, leaves: Sequence[Any]) -> list[Any]:
        """`leaves`, with this trace's tensors replaced by ones that the lower levels track."""
        leaves = list(leaves)
        tensors = [(i, x._current()) for i, x in enumerate(leaves) if isinstance(x, Tensor)]
        own = {i: x for i, x in tensors if x._trace is self}
        for i, joined in zip(own, self._join([x._data for x in own.values()]), strict=True):
            joined._layout, joined._mutability = own[i]._layout, own[i]._mutability
            leaves[i] = joined
        return leaves

    def _join(self, entries: Sequence[Logged]) -> list[Tensor]:
        new = {x.var: x.value for x in entries if x.tracked and x.var not in self.known}
        if new:
            body = self._body(list(new))
            inputs = [self.known[var] for var in body.inputs]
            with mode.setting(no_grad_level=self.no_grad_level):
                joined = recomputed(*new.values(), *inputs, body=body, maps=())
            new = dict(zip(new, joined, strict=True))
            self.known.update({var: snapshot(tensor) for var, tensor in new.items()})
        with mode.setting(no_grad_level=-1):  # what is tracked stays so
            return [
                new.pop(x.var) if x.var in new else leave(self.known.get(x.var, x.value), False)
                for x in entries
            ]

    def _body(self, outputs: list[Var]) -> Program:
        """The part of the log that leads from known values to `outputs`."""
        whole = Program(list(self.known), self.log.program.instructions, outputs)
        body = whole.without_dead_code(effects=False)
        body.inputs = [var for var in body.uses() if var in self.known]
        return body


def _call_with(cells: dict[int, Tensor], f: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call `f` with `cells`, by id, in place of the arrays among its arguments."""
    copies = []

    def replaced(argument: Any) -> Any:
        leaves, structure = flatten(argument)
        if cells.keys().isdisjoint(map(id, leaves)):
            return argument
        leaves = [cells.get(id(x), x) for x in leaves]
        copies.append((unflatten(structure, leaves), structure, leaves))
        return copies[-1][0]

    out = f(*map(replaced, args), **{key: replaced(x) for key, x in kwargs.items()})
    for argument, structure, leaves in copies:
        leaves_now, structure_now = flatten(argument)
        if structure_now != structure or any(map(operator.is_not, leaves_now, leaves)):
            raise TraceError(
                f"{user_line()}\ncheckpoint: the function changed a {type(argument).__name__} of "
                "tensors that it was given, which was a copy. Return the new one instead."
            )
    return out


def _plain_if_untracked(leaf: Any) -> Any:
    if not isinstance(leaf, Tensor) or leaf._trace.level > 0 or leaf.requires_grad:
        return leaf
    value = leave(leaf, plain=True)
    return value[()] if is_scalar(leaf) else value


def checkpoint(f: Function) -> Function:
    """`f`, but what it computes from its arguments is computed again in the backward pass.

    That saves the memory of the values in between, for the time of one more forward pass.

    >>> import autograd_lite as ag
    >>> x = ag.Tensor([0.0], requires_grad=True)
    >>> checkpoint(lambda x: np.tanh(np.tanh(x)))(x).sum().backward()
    >>> x.grad
    Tensor([1.])
    """

    @transformed(checkpoint, f)
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        leaves, _ = flatten((args, kwargs))
        arrays = {id(x): x for x in leaves if isinstance(x, Tensor | np.ndarray) and is_numeric(x)}
        with running(Checkpoint()) as trace:
            cells = {i: trace.lift(x) for i, x in arrays.items() if not is_weak(x)}
            before = {i: cell._data for i, cell in cells.items()}
            with context.setting(key_filters=(*context.key_filters, trace.lift)):
                results, structure = flatten(_call_with(cells, f, args, kwargs))
            written = [i for i, cell in cells.items() if cell._current()._data is not before[i]]
            outputs = trace.hand_out(results + [cells[i] for i in written])
        for i, value in zip(written, outputs[len(results) :], strict=True):
            arrays[i][...] = value
        if all_plain(leaves):
            outputs = [_plain_if_untracked(y) for y in outputs]
        return unflatten(structure, outputs)

    return checkpointed
