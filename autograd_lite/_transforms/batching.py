"""`vmap`: run a function of one example on a whole batch, one batched operation at a time."""

import itertools
import math
import operator
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autograd_lite._core import ELEMENTWISE, Op, Options, Trace, Value, shape_of, snapshot
from autograd_lite._functions import randomness
from autograd_lite._objects.source import user_line
from autograd_lite._objects.tree import Structure, field_names, flatten, subtrees, unflatten
from autograd_lite._ops.batching import align, move_axis
from autograd_lite._ops.shapes import broadcast_to
from autograd_lite._tensor.context import context
from autograd_lite._tensor.mutability import mutable_like
from autograd_lite._tensor.tensor import Tensor, wrap
from autograd_lite._transforms.boundary import (
    Function,
    all_plain,
    carries_gradient,
    enter,
    flatten_data,
    is_array_like,
    is_numeric,
    is_weak,
    leave_all,
    results_of,
    run,
    running,
    transformed,
)
from autograd_lite._transforms.draws import Draws
from autograd_lite.errors import ShapeError, TraceError, UnsupportedError


class Batched:
    """One example, as the function sees it. `stack` holds all of them along axis 0."""

    __slots__ = ("dtype", "ndim", "shape", "size", "stack")

    def __init__(self, stack: Value) -> None:
        self.stack = stack if isinstance(stack, Tensor) else np.asarray(stack)
        self.shape, self.dtype = stack.shape[1:], stack.dtype
        self.ndim, self.size = len(self.shape), math.prod(self.shape)


class Batch(Trace):
    """Turns each operation on one example into an operation on `count` of them."""

    readable = False

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count
        self.draws: Draws | None = None

    def example(self, stack: Value) -> Tensor:
        """The tensor that stands for each entry of `stack`."""
        return self.tensor(Batched(stack))

    def stack(self, value: Value) -> Value:
        """A value for every example, along axis 0, whether or not it differs between them."""
        if self.owns(value):
            return value._data.stack
        return broadcast_to(snapshot(value), shape=(self.count, *shape_of(value)))

    def vary(self, key: Tensor) -> Tensor:
        """A random key of its own for each example."""
        return randomness.mixed(key + self.example(np.arange(self.count, dtype=np.uint64)))

    def lower(self, tensor: Tensor) -> Value:
        if self.finished:
            raise TraceError(
                f"{user_line()}\nThis tensor was stored or written inside vmap, where it had a "
                "value for each example. Return it from the function instead."
            )
        raise TraceError(
            f"{user_line()}\nInside vmap a tensor has a value for each example, so Python cannot "
            "read it (as `if`, .item(), .numpy(), float(), a shape that depends on values, such "
            "as x[mask], and indexing or writing a plain array do). Use np.where(condition, a, b), "
            "make the array a Tensor, or return the tensor and read it outside."
        )

    def carries_gradient(self, tensor: Tensor) -> bool:
        return carries_gradient(tensor._data.stack)

    def admit(self, tensor: Tensor) -> None:
        if not self.is_tracking and tensor._trace.level < self.level:
            raise TraceError(
                f"{user_line()}\nInside vmap, state that all examples share cannot be updated with "
                "a value for each example. For BatchNorm, call model.eval() first; otherwise "
                "return the value and update the state outside."
            )

    def apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        per_example = self.draws if op.effectful and op.batch_shared else None  # a custom_op
        try:
            if per_example:
                per_example.refuse()
            out = self._batched(op, operands, options)
            if per_example:
                per_example.allow()
        except ValueError:
            op.check_shapes(operands, options)  # to speak of one example's shapes
            raise
        return tuple(map(self.example, out)) if op.multiple else self.example(out)

    def _batched(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        mapped = [self.owns(x) for x in operands]
        values = [x._data.stack if m else x for x, m in zip(operands, mapped, strict=True)]
        if op.batch_shared and (out := op.batch_shared(mapped, *values, **options)) is not None:
            return out
        if op.batch:
            return op.batch(*[x if is_weak(x) else self.stack(x) for x in operands], **options)
        ranks = {len(shape_of(x)) for x in operands}
        if op.family is ELEMENTWISE:
            pairs = zip(values, mapped, strict=True)
            return run(op, [align(x, max(ranks)) if m else x for x, m in pairs], options)
        if options.get("axis") is not None and len(ranks) == 1:
            stacks = [self.stack(x) for x in operands]
            return run(op, stacks, {**options, "axis": _shifted(options["axis"])})
        if op.composite:
            out = op.forward(*operands, **options)
            stacks = [self.stack(snapshot(part)) for part in (out if op.multiple else [out])]
            if not op.differentiable:
                stacks = [x.detach() if isinstance(x, Tensor) else x for x in stacks]
            return stacks if op.multiple else stacks[0]
        raise TraceError(
            f"{user_line()}\nvmap cannot batch {op.label}, which has no batch rule. "
            "Write it with NumPy functions on tensors, or loop over the examples."
        )


def has_batch_rule(op: Op, options: Options) -> bool:
    """Whether `Batch` has a batch rule for this operation, or can derive one."""
    derived = op.family is ELEMENTWISE or op.composite or "axis" in options
    return bool(derived or op.batch or op.batch_shared)


def _shifted(axis: Any) -> Any:
    return tuple(map(_shifted, axis)) if isinstance(axis, tuple) else axis + (axis >= 0)


def map_leaves(f: Function, count: int, values: Sequence[Value], mapped: Sequence[bool]) -> Any:
    """`vmap` for the other transforms: over axis 0, from a list of values to a list of values."""
    with running(Batch(count)) as trace:
        pairs = zip(values, mapped, strict=True)
        results = f([trace.example(x) if m else x for x, m in pairs])
        return [None if y is None else trace.stack(snapshot(y)) for y in results]


def _parts_by_axis(name: str, axes: Any, tree: Any) -> tuple[list[tuple[Any, Any]], Structure]:
    """Each axis with its part of `tree`, and the structure of `axes`."""
    choices, structure = flatten(axes, field_names)
    try:
        parts = subtrees(structure, tree)
    except ValueError as mismatch:
        raise ShapeError(f"vmap: {name}={axes} does not fit: {mismatch}.") from None
    if not all(axis is None or isinstance(axis, int | np.integer) for axis in choices):
        raise UnsupportedError(f"vmap: {name} must hold integers and None, not {axes!r}.")
    return list(zip(choices, parts, strict=True)), structure


def _axis_per_leaf(name: str, axes: Any, tree: Any, whole: Collection[int] = ()) -> list[Any]:
    """Spread `axes`, which may stop short of the leaves of `tree`, over those leaves."""
    pairs, structure = _parts_by_axis(name, axes, tree)
    spread = [
        unflatten(flatten_data(part, whole)[1], itertools.repeat(axis)) for axis, part in pairs
    ]
    # Dicts were matched by key, so read the axes back in the order of the tree's own leaves.
    return subtrees(flatten_data(tree, whole)[1], unflatten(structure, spread))


def _stacked_argument(leaf: Any, axis: int) -> Value:
    value = enter(leaf) if is_array_like(leaf) else None
    if value is None or not -value.ndim <= axis < value.ndim:
        what = f"a {type(leaf).__name__}" if value is None else f"shape {value.shape}"
        raise ShapeError(
            f"vmap: cannot map over axis {axis} of {what}. Give None in in_axes for an argument "
            "that all examples share, and pass a list of numbers as an array."
        )
    return move_axis(value, operator.index(axis) % value.ndim, 0)


def _shared_argument(leaf: Any) -> Any:
    """An array becomes a tensor, which a mapped index can index."""
    if type(leaf) is np.ndarray and is_numeric(leaf):
        return mutable_like(leaf, wrap(enter(leaf)))
    return leaf


def _original_if_same(original: Any, copy: Any) -> Any:
    """A shared container that holds nothing to convert goes in itself, so that changes reach it."""
    same = all(map(operator.is_, flatten(original)[0], flatten(copy)[0]))
    return original if same else copy


def _batch_size(stacks: Sequence[Value]) -> int:
    counts = {stack.shape[0] for stack in stacks}
    if len(counts) != 1:
        found = f"have different sizes, {sorted(counts)}" if counts else "are missing"
        raise ShapeError(f"vmap: the mapped axes {found}. Check in_axes.")
    return counts.pop()


def _with_out_axis(trace: Batch, result: Value, axis: int | None) -> Value:
    if result is None or (axis is None and not trace.owns(result)):
        return result
    if axis is None:
        raise ShapeError("vmap: out_axes is None for a result that differs between examples.")
    axis = normalize_axis_index(axis, result.ndim + 1, "vmap: out_axes")
    return move_axis(trace.stack(result), 0, axis)


def vmap(f: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """The function that applies `f` to every example of a batch, without a loop.

    Args:
        in_axes: The axis along which the examples lie, or None for what they all share: one for
            all positional arguments, or a tuple with one for each, nested as deeply as needed.
            Keyword arguments are mapped over axis 0.
        out_axes: Where the examples go in the results, in the same form.

    >>> vmap(lambda x, w: x @ w, in_axes=(0, None))(np.ones((5, 3)), np.ones(3)).shape
    (5,)
    """

    @transformed(vmap, f, in_axes, out_axes)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        parts = _parts_by_axis("in_axes", in_axes, args)[0]
        shared = {id(leaf) for axis, part in parts if axis is None for leaf in flatten(part)[0]}
        leaves, structure = flatten_data((args, kwargs), shared)
        axes = _axis_per_leaf("in_axes", in_axes, args, shared)
        axes += [0] * (len(leaves) - len(axes))
        stacks = {
            i: _stacked_argument(leaf, axis)
            for i, (leaf, axis) in enumerate(zip(leaves, axes, strict=True))
            if axis is not None and leaf is not None
        }
        with running(Batch(_batch_size(list(stacks.values())))) as trace:
            arguments = [
                trace.example(stacks[i]) if i in stacks else _shared_argument(leaf)
                for i, leaf in enumerate(leaves)
            ]
            given, kwargs = unflatten(structure, arguments)
            trace.draws = Draws(f, [part for axis, part in parts if axis is None])
            with (
                context.setting(key_filters=(*context.key_filters, trace.vary)),
                trace.draws.watching(),
            ):
                out = f(*map(_original_if_same, args, given), **kwargs)
            trace.draws.refuse()
            results, out_structure = results_of("vmap", out)
            pairs = zip(results, _axis_per_leaf("out_axes", out_axes, out), strict=True)
            outputs = [_with_out_axis(trace, result, axis) for result, axis in pairs]
        return leave_all(out_structure, outputs, all_plain(leaves))

    return mapped
