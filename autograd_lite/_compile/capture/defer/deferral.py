"""`Deferral`: one real call of a function, whose operations wait until a value is read.

The function gets its own arguments and works on the user's own objects, so it does just what the
plain one does. An operation that could raise is checked, or run, at the line that asks for it.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from autograd_lite._compile.capture.defer.journal import Journal
from autograd_lite._compile.capture.defer.segments import (
    NATIVE_CALL,
    Segment,
    Segments,
    Step,
    interpret,
)
from autograd_lite._compile.capture.defer.whole_backward import deferred_backward, reverse_pass
from autograd_lite._compile.capture.error_state import ERROR_STATE, raises_on_errors
from autograd_lite._compile.capture.outlining import Activity
from autograd_lite._core import ELEMENTWISE, Node, Op, Options, Value, backward, mode
from autograd_lite._core.dtypes import is_exact, is_float, is_number
from autograd_lite._objects.source import SourceLine, user_line
from autograd_lite._ops.elementwise import add, divide, multiply, power, require, subtract
from autograd_lite._ops.indexing import slice_
from autograd_lite._ops.shapes import unbroadcast
from autograd_lite._program import recorder
from autograd_lite._program.program import Var
from autograd_lite._tensor.context import context
from autograd_lite._tensor.deferred import DEFERRED, Deferred, Future, computed
from autograd_lite._transforms.boundary import run

# The user's arrays may change before they are needed, so a segment keeps copies.
_LARGEST_COPY, _MOST_COPIED = 2**24, 2**28  # in bytes
_ARITHMETIC = frozenset([add, subtract, multiply, divide])
_FLOAT = ((), float)
_new = object.__new__


class Deferral:
    """`call` the function, and then `flush`.

    Attributes:
        tentative: The call may yet be replayed instead, so nothing is compiled for it.
        compiles: It stops being tentative once it is known that it will not be replayed.
        reads: The lines that read a value, if the call is being observed; otherwise None.
        failed_at: The line of an operation that raised.
        report: Is told what else would keep a replay from doing the same.
        reversible: The journal can take back all that the call did.
        saved, wasted: The work that native code has saved, and that logging has cost for nothing.
    """

    failed_at: SourceLine | None = None
    report: Callable[[str], None] = staticmethod(lambda text: None)

    def __init__(self, segments: Segments, observed: bool = False, tentative: bool = False) -> None:
        self._segments, self.segment = segments, Segment(segments.root)
        self.tentative, self.reversible = tentative, True
        self.reads: dict[SourceLine, None] | None = {} if observed else None
        self.saved = self.wasted = self._flushed = 0.0
        self.journal = Journal(observed)
        segments.calls += 1
        self._error_state: Any = False  # the last one that was found to be harmless
        self._borrowed: set[int] = set()  # arrays too large to copy, whose operations cannot wait
        self._copied = 0
        self._has_read = False
        self.compiles = True

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Run the function. If it returns, some of its operations may still be pending."""
        try:
            context.deferral = self
            return self.journal.call(function, args, kwargs)
        except KeyboardInterrupt:
            raise
        except BaseException:
            self.flush()
            raise
        finally:
            context.deferral = None

    # Logging

    def own(self, x: Value) -> Value:
        """An operand that the user cannot change: a copy of an array, unless it is very large."""
        if type(x) is not ndarray:
            return x
        if 0 in x.strides and x.size > 1:  # a broadcast array
            return np.broadcast_to(unbroadcast(x).astype(x.dtype.newbyteorder("=")), x.shape)
        if x.nbytes > _LARGEST_COPY:
            self._borrowed.add(id(x))
            return x
        self._copied += x.nbytes
        if self._copied > _MOST_COPIED:
            self.flush()
            self._copied = 0
        return x.copy() if x.dtype.isnative else x.astype(x.dtype.newbyteorder())

    def apply(self, op: Op, values: Sequence[Value], options: Options) -> Value:
        """The result for arrays and `Deferred`s: one of those, or a tuple of them."""
        segment = self.segment
        key: list[Any] = [op]
        fresh: list[Any] = []  # the operands that become inputs of the segment
        operand: Any
        name: Any
        pending = False
        for x in values:
            kind = type(x)
            if kind is Deferred:
                future = x._data
                if future.segment is segment:
                    key.append(future.var)
                    pending = True
                    continue
                x, kind = future.array if future.segment is None else future.result(), ndarray
            elif kind is int and -3 < x < 3:
                key.append(x)
                continue
            elif kind is not ndarray and (kind is not float or op is power or op is reverse_pass):
                kind = type(x := _as_input(op, x, values))
            if kind is ndarray:
                if (operand := segment.known.get(name := id(x))) is None:
                    fresh.append((name, x))
                    operand = x.shape, x.dtype
            elif kind is float:
                if (operand := segment.known.get(name := (x or repr(x),))) is None:  # for -0.0
                    fresh.append((name, x))
                    operand = _FLOAT
            else:
                operand = x
            key.append(operand)

        unusual = ERROR_STATE.get(None) is not self._error_state or self._borrowed
        if (unusual or not pending or op.may_raise or op.effectful) and not self._may_wait(
            op, values, options, pending
        ):
            return self._at_once(op, values, options)
        last = segment.last
        step = last.likeliest
        if step.key != key or not (step.options is options or _equal(step.options, options)):
            step = last.likeliest = self._step(last, key, options, pending)
        if step.instruction is None:
            return self._at_once(op, values, options)

        if fresh:
            for var, (name, x) in zip(step.inputs, fresh, strict=False):
                segment.known[name] = var
                segment.inputs.append(x)
        segment.last, results = step, []
        for var, shape, dtype, ndim, size in step.results:  # as `Deferred(future)` would
            future, out = _new(Future), _new(Deferred)
            future.var, future.segment = var, segment
            out._data, out._trace, out._version = future, DEFERRED, 0
            out.shape, out.dtype, out.ndim, out.size = shape, dtype, ndim, size
            out._node = out._grad = out._view = out._name = out._layout = out._mutability = None
            segment.futures.append(future)
            results.append(out)
        if step.is_last:
            self.report(recorder.too_long())
            self.flush()
        return tuple(results) if op.multiple else out

    def _step(self, last: Step, key: list[Any], options: Options, pending: bool) -> Step:
        """The step that follows `last` with this operation and these operands."""
        known = last.children.setdefault(tuple(key), [])
        for step in known:
            if _equal(step.options, options):
                return step
        known[:] = [step := self._learn(key, options, pending), *known[:63]]
        step.key = key
        return step

    def _learn(self, key: list[Any], options: Options, pending: bool) -> Step:
        op, operands, inputs = key[0], [], []
        self.wasted += 10
        for x in key[1:]:
            if type(x) is tuple and type(x[0]) is tuple:  # a shape and a dtype
                inputs.append(Var(x[0], np.dtype(x[1]), weak=x is _FLOAT))
                operands.append(inputs[-1])
            else:
                operands.append(x[2] if type(x) is tuple else x)
        arrays = [x for x in operands if type(x) is Var and not x.weak]
        small = all(x.size <= 1 for x in arrays) and "shape" not in options
        small &= not self._segments.lockstep
        labels = op.family is ELEMENTWISE and all(map(is_exact, arrays))
        if (not pending and (small or labels)) or not all(map(is_number, arrays)):
            return Step(None, options, None)
        return self._segments.add(self.segment.last, op, operands, options, inputs)

    def _may_wait(self, op: Op, values: Sequence[Value], options: Options, pending: bool) -> bool:
        """Whether an operation can be deferred without anyone noticing."""
        if ERROR_STATE.get(None) is not self._error_state and not self._accepts_error_state():
            return False
        if self._borrowed and not self._borrowed.isdisjoint(map(id, values)):
            return False
        if op.effectful and is_collective(op):  # what follows stays whole, as in a rank's replay
            self._segments.lockstep = True
            if not pending:
                self.flush()
                self.reversible = False
            self.segment.actor = threading.get_ident() if pending else None
        if op.effectful:
            return pending and bool(self.segment.actor) and (op is require or is_collective(op))
        if op.may_raise:
            return pending and _is_valid_lookup(op, values, options)
        return pending or op is not slice_  # whose key may be new on every call

    def _at_once(self, op: Op, values: Sequence[Value], options: Options) -> Value:
        arrays = [*map(computed, values)]
        try:
            return run(op, arrays, options)
        except Exception:
            self.failed_at = user_line()
            raise

    def _accepts_error_state(self) -> bool:
        raises = raises_on_errors()
        self._error_state = False if raises else ERROR_STATE.get(None)
        if raises:
            self.report(
                "np.errstate asks this to raise, which native code cannot. Use np.isfinite."
            )
        return not raises

    def backward(
        self, seeds: list[tuple[Node, Value]], keep: Callable[[Any], bool], retain_graph: bool
    ) -> dict[Any, Value]:
        """The core's reverse pass, as one operation where that is possible."""
        found = None if mode.observers else deferred_backward(self, seeds, keep, retain_graph)
        return backward(seeds, keep, retain_graph) if found is None else found

    # Reading

    def note_read(self, value: Value) -> None:
        """Python is about to read this value."""
        if self.reads is not None:
            self.reads[user_line()] = None
            self._has_read = True
            self.tentative &= type(value) is not Deferred or not self.compiles

    def flush(self) -> None:
        """Compute what is pending. If that fails, no tensor has changed."""
        segment = self.segment
        if not segment.futures:
            return
        self.segment = Segment(self._segments.root)
        self.reversible &= not segment.actor
        self._flushed += segment.last.work
        try:
            segment.fulfil(self._compute)
        except BaseException:
            self.journal.undo()
            raise
        segment.futures = []
        self.journal.settle()

    def discard(self) -> None:
        """Drop what is pending, once the journal has taken it back."""
        self.journal.forget()
        self.segment.futures = []
        self.segment = Segment(self._segments.root)

    def activity(self) -> Activity:
        """What an observed call has done since this was last asked."""
        work = self._flushed + self.segment.last.work
        done = Activity(work, tuple(self.journal.updates), self._has_read)
        self.journal.updates, self._has_read, self._flushed = [], False, self._flushed - work
        return done

    def _compute(self, last: Step, outputs: tuple[Var, ...], inputs: list[Value]) -> list[Value]:
        ending = self._segments.ending(
            last, outputs, may_compile=not (self.tentative and self.reversible)
        )
        if ending.executable is None:
            self.wasted += 0 if ending.streak > 1 else last.work + NATIVE_CALL
            return interpret(ending.program, inputs)
        self.saved += last.work - NATIVE_CALL
        return ending.executable(inputs)


def is_collective(op: Op) -> bool:
    """Whether running it twice would act twice. A custom operation's Python is observed."""
    return op.effectful and op is not require and op.infer is not None


def _as_input(op: Op, x: Value, values: Sequence[Value]) -> Value:
    """A scalar as a float or an array, which may differ on the next call; or a constant's key."""
    kind = type(x)
    if kind is int and op in _ARITHMETIC and 2 < abs(x) < 2**53:
        if any(hasattr(other, "dtype") and is_float(other) for other in values):
            return float(x)
    elif kind is float:  # but x**2 and x**0.5 have code of their own
        if not (x in (0.5, 2) if op is reverse_pass else op is power and not (2 * x) % 1):
            return x
    elif isinstance(x, np.generic):
        return np.asarray(x)
    return kind, x if kind is int else repr(x), x


def _is_valid_lookup(op: Op, values: Sequence[Value], options: Options) -> bool:
    """Whether it is a gather or a scatter whose indices are known, and within bounds."""
    if "axis" not in options:
        return False
    x, index = values[:2]
    if type(index) is Deferred and index._data.segment is not None:
        return False
    index, size = computed(index), options.get("size", x.shape[options["axis"]] if x.ndim else 0)
    return bool(index.size and -size <= index.min() and index.max() < size)


def _equal(first: Options, second: Options) -> bool:
    try:
        return first == second
    except ValueError:  # they hold arrays
        return False
