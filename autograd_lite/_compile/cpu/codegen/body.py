"""What all generators share: pointers that follow the loops, and the evaluation of a body."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._compile.cpu.spec import Line, Literal, Load, Spec, Store
from autograd_lite._compile.ir.builder import BOOL, INT64, POINTER, Function, Val
from autograd_lite._compile.ir.elementwise import ADD, POWER, WHERE, constant_power
from autograd_lite._compile.lower.kernel import Check, Contract, Gather, Reduce, Scan, Scatter
from autograd_lite._core import Shape

KERNEL_PARAMETERS = (POINTER, INT64, INT64, POINTER)
"""The operands' pointers, the first unit, the end of the units, and the flag for a failed check."""


class Cursor(NamedTuple):
    """Each operand's pointer at the current iteration, and its strides in bytes."""

    pointers: Sequence[Val]
    steps: Sequence[Shape]
    dtypes: Sequence[np.dtype]

    @staticmethod
    def start(fn: Function, spec: Spec) -> Cursor:
        pointers = [fn.parameters[0].plus(8 * i).load(POINTER) for i in range(len(spec.dtypes))]
        steps = [
            tuple(stride * dtype.itemsize for stride in strides)
            for strides, dtype in zip(spec.strides, spec.dtypes, strict=True)
        ]
        return Cursor(pointers, steps, spec.dtypes)

    def moved(self, axis: int, index: Any, scale: int = 1) -> Cursor:
        pointers = [
            pointer.plus(index * (scale * steps[axis])) if steps[axis] else pointer
            for pointer, steps in zip(self.pointers, self.steps, strict=True)
        ]
        return self._replace(pointers=pointers)

    def only(self, *operands: int) -> Cursor:
        return Cursor(*([field[i] for i in operands] for field in self))  # type: ignore[arg-type]

    def plus(self, pointer: Val, steps: Shape, dtype: np.dtype) -> Cursor:
        """With one more operand."""
        return Cursor([*self.pointers, pointer], [*self.steps, steps], [*self.dtypes, dtype])

    def _spread(self, operand: int, axis: int, lanes: int, offset: Any) -> Val:
        """The pointer for a run along `axis`: a vector of pointers unless it is contiguous."""
        pointer, step = self.pointers[operand], self.steps[operand][axis]
        gathers = isinstance(offset, Val) and offset.lanes > 1
        if lanes == 1 or (step == self.dtypes[operand].itemsize and not gathers):
            return pointer.plus(offset)
        places = pointer.fn.vector([lane * step for lane in range(lanes)], INT64)
        return pointer.plus(places + offset) if gathers else pointer.plus(offset).plus(places)

    def load(self, operand: int, axis: int, lanes: int, count: int, offset: Any = 0) -> Val:
        """`count` elements along `axis`. A scalar stands for an operand that does not move."""
        if not self.steps[operand][axis] and getattr(offset, "lanes", 1) == 1:
            lanes = count = 1
        dtype = self.dtypes[operand]
        if step := self._small_step(operand, axis, lanes, offset):
            return self.pointers[operand].plus(offset).load_spaced(dtype, lanes, count, step)
        return self._spread(operand, axis, lanes, offset).load(dtype, lanes, count)

    def store(self, operand: int, axis: int, value: Val, count: int, offset: Any = 0) -> None:
        if step := self._small_step(operand, axis, value.lanes, offset):
            self.pointers[operand].plus(offset).store_spaced(value, count, step)
        else:
            self._spread(operand, axis, value.lanes, offset).store(value, count)

    def _small_step(self, operand: int, axis: int, lanes: int, offset: Any) -> int:
        """The step in elements if a run is reversed or has small gaps, and otherwise 0."""
        step = self.steps[operand][axis] // self.dtypes[operand].itemsize
        regular = lanes > 1 and getattr(offset, "lanes", 1) == 1
        return step if regular and step != 1 and abs(step) <= 4 else 0


def for_each_unit(fn: Function, spec: Spec, body: Callable[[Cursor, list[int], Val], None]) -> None:
    """Call `body(cursor, extents, unit)` for each shape of block, in a loop over the units."""
    start, counts = Cursor.start(fn, spec), spec.counts()

    def unit(number: Val, _: Any) -> None:
        cursor, rest, ragged = start, number, []
        extents = list(spec.sizes)
        for level in reversed(range(len(counts))):
            (axis, step), count = spec.blocks[level], counts[level]
            if count > 1:
                index, rest = (rest % count, rest // count) if level else (rest, rest)
                cursor, extents[axis] = cursor.moved(axis, index, step), step
                if spec.sizes[axis] % step:
                    ragged.append((axis, index.equals(count - 1), spec.sizes[axis] % step))

        def variants(edges: list[tuple[int, Val, int]], shape: list[int]) -> None:
            if not edges:
                return body(cursor, shape, number)
            (axis, is_last, left), *others = edges
            with fn.when(~is_last):
                variants(others, shape)
            with fn.when(is_last):
                variants(others, [*shape[:axis], left, *shape[axis + 1 :]])

        variants(ragged, extents)

    fn.loop(fn.parameters[1], fn.parameters[2], unit)


Visit = Callable[[Cursor, int, Sequence[Val]], Any]


def walk(
    fn: Function,
    cursor: Cursor,
    axes: Sequence[tuple[int, int]],
    vector: tuple[int, int],
    visit: Visit,
    state: Sequence[Val] = (),
    count: int = 1,
) -> Sequence[Val]:
    """Loop over (axis, size) pairs: `state = visit(cursor, live lanes, state)` at the innermost.

    `vector` is (axis, lanes): that axis goes a vector at a time, with a shorter one at its end.
    """
    if not axes:
        return visit(cursor, count, state) or ()
    (axis, size), *inner = axes
    step = vector[1] if axis == vector[0] else 1
    whole, left = divmod(size, step)

    def block(index: Any, state: Sequence[Val], live: int = step) -> Sequence[Val]:
        live = live if axis == vector[0] else count
        return walk(fn, cursor.moved(axis, index, step), inner, vector, visit, state, live)

    state = fn.loop(0, whole, block, state) if whole else state
    return block(whole, state, left) if left else state


def evaluate(
    fn: Function,
    body: Sequence[Line],
    cursor: Cursor,
    axis: int,
    lanes: int,
    count: int,
    product: Val | None = None,
) -> list[Val]:
    """Run a body on `count` elements along `axis`, and return what its running totals take in.

    A value that is the same in all lanes stays a scalar for as long as it can.
    """
    values: list[Any] = []
    reduced = []
    for action, dtype, numbers, operands in body:
        args, value, kind = [values[number] for number in numbers], None, type(action)
        if kind is Load:
            value = cursor.load(operands[0], axis, lanes, count)
        elif kind is Literal:
            value = fn.constant(np.frombuffer(action.value, dtype)[0], dtype)
        elif kind is Contract:
            value = product
        elif kind is Gather:
            value = cursor.load(operands[0], axis, lanes, count, _offset(args[0], dtype, action))
        elif kind is Store:
            cursor.store(operands[0], axis, args[0].splat(lanes), count)
        elif kind is Reduce or kind is Scan:
            reduced.append(args[0].astype(dtype).splat(lanes))
        elif kind is Scatter:
            value, offset = args[0].astype(dtype).splat(lanes), _offset(args[1], dtype, action)
            if action.adds:
                value = ADD.code(
                    cursor.load(operands[0], axis, lanes, count, offset).splat(lanes), value
                )
            cursor.store(operands[0], axis, value, count, offset)
        elif kind is Check:
            _check(fn, args[0].astype(BOOL), count)
        elif action.scalar is POWER and type(exponent := body[numbers[1]].action) is Literal:
            value = constant_power(
                args[0].astype(dtype), float(np.frombuffer(exponent.value, dtype)[0])
            )
        else:
            width, types = max(arg.lanes for arg in args), [action.dtype] * len(args)
            types[0] = BOOL if action.scalar is WHERE else action.dtype
            value = action.scalar.code(
                *[x.astype(t).splat(width) for x, t in zip(args, types, strict=True)]
            )
        values.append(value)
    return reduced


def _offset(index: Val, dtype: np.dtype, axis: Gather | Scatter) -> Val:
    """Bytes to an indexed element. A bad index, which a check reports, goes to the first one."""
    index, size, stride = index.astype(INT64), axis.size, axis.stride
    index = (index < 0).choose(index + size, index)
    return ((index >= 0) & (index < size)).choose(index, 0) * (stride * dtype.itemsize)


def _check(fn: Function, ok: Val, count: int) -> None:
    bad = ~ok if ok.lanes == 1 else ~ok & fn.first_lanes(count, ok.lanes)
    with fn.when(bad.any()):
        fn.parameters[3].atomic("xchg", 1)
