"""The generated code that runs a plan: it checks the arrays, and shares phases among threads.

It interprets tables of 64-bit words, which `executable.py` writes:
    job:   slot count, slots, phase count, phases, threads, estimated cycles, base count
    slot:  kind, dtype object, number of axes, shape
    phase: parts, call count, calls, cycles that a wait may take without being a stall
    call:  kernel, units (negated if part 0 runs them all), operand count, operands,
           a counter for its time or 0
    operand: base, bytes from it, further bytes per thread, further bytes per part
A call's arena starts with the flag for a failed check, the pool, the types that each kind of slot
must have, and from `BASES` on the bases: each slot's address, the arena's, and 0.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_lite._compile.cpu import object_layout as layout
from autograd_lite._compile.cpu.target import Target
from autograd_lite._compile.ir.builder import INT32, INT64, POINTER, Function, Val
from autograd_lite._tensor.ownership import UNSHARED

FLOAT, READ, OWNED = range(3)
"""Kinds of slot: a Python float, an array, and an array that nothing else may refer to."""
FAILED, BAD_SLOT = 1, 2
"""Statuses: a check failed; slot number `status - BAD_SLOT` holds the wrong thing."""
BASES = 8  # the word of the arena at which the bases start
MAX_OPERANDS = 512

# Words of the pool, most on a cache line of their own.
BUSY, CREDIT = 0, 1
LEAVING = 2  # a worker has stopped looking for jobs, and needs the GIL to go on
SERIAL, JOB, ARENA, START, RECALL = range(8, 13)
INSIDE, DONE, CLAIMS = 16, 24, 32
MOST_CREDIT = 40_000_000
_SPIN_CYCLES = 64
_IDLE_SPINS = 60_000  # about a millisecond


def _word(table: Val, index: Any, dtype: np.dtype = INT64) -> Val:
    return table.plus(index * 8).load(dtype)


def _each(
    fn: Function, count: Val, table: Val, words: int, body: Callable[..., Any], *state: Val
) -> None:
    """Call `body(index, row, *state)` for each row of a table that may be empty."""
    with fn.when(count > 0):
        fn.loop(0, count, lambda i, now: body(i, table.plus(i * (8 * words)), *now), state)


def _spin_until(fn: Function, target: Target, condition: Callable[[], Val]) -> Val:
    """Wait, and return roughly how many cycles that took."""

    def look(spins: Val) -> list[Val]:
        waiting = ~condition()
        with fn.when(waiting):
            _pause(fn, target)
        return [waiting, spins + _SPIN_CYCLES]

    return fn.repeat(look, fn.constant(0, INT64))[0]


def _pause(fn: Function, target: Target) -> None:
    if target.is_arm:
        fn.call("llvm.aarch64.isb", [fn.constant(15, INT32)], None)
    elif target.triple.startswith("x86"):
        fn.call("llvm.x86.sse2.pause", [], None)


def _ticks(target: Target, declarations: set[str]) -> Function:
    fn = Function("ticks", [], declarations)
    fn.leave(fn.call("llvm.readcyclecounter", [], INT64))
    return fn


def _run_part(target: Target, declarations: set[str]) -> Function:
    fn = Function("run_part", [POINTER, POINTER, INT64, INT64], declarations)
    phase, arena, thread, part = fn.parameters
    pointers, parts = fn.stack(8 * MAX_OPERANDS), _word(phase, 0)

    def locate(i: Val, operand: Val) -> None:
        offset = _word(operand, 1) + _word(operand, 2) * thread + _word(operand, 3) * part
        pointers.plus(i * 8).store(_word(arena, _word(operand, 0) + BASES, POINTER).plus(offset))

    def run(_: Val, call: Val) -> None:
        units, timer = _word(call, 1), _word(call, 4)
        start, stop = ((units * p + parts - 1) // parts for p in (part, part + 1))
        alone = units < 0
        start, stop = alone.choose(0, start), alone.choose(part.equals(0).choose(-units, 0), stop)
        with fn.when((start < stop) & arena.atomic_load().equals(0)):
            _each(fn, _word(call, 2), _word(call, 3, POINTER), 4, locate)
            with fn.when(timer.differs(0)):
                _word(call, 4, POINTER).atomic("sub", fn.call("ticks", [], INT64))
            fn.call(_word(call, 0, POINTER), [pointers, start, stop, arena], INT64)
            with fn.when(timer.differs(0)):
                _word(call, 4, POINTER).atomic("add", fn.call("ticks", [], INT64))

    _each(fn, _word(phase, 1), _word(phase, 2, POINTER), 5, run)
    return fn


def _take_part(target: Target, declarations: set[str]) -> Function:
    """One thread's walk through the pool's job. The main thread notes how long it was kept waiting.

    The pool counts all the parts ever done, and a phase is known by the count at which it ends. A
    thread claims its own parts first, then any that are left, so a late thread delays nobody.
    """
    fn = Function("take_part", [POINTER, INT64], declarations)
    pool, thread = fn.parameters
    job, arena, done = _word(pool, JOB, POINTER), _word(pool, ARENA, POINTER), pool.plus(8 * DONE)

    def run_phase(_: Val, phase: Val, before: Val) -> list[Val]:
        parts = _word(phase, 0)
        end, each = before + parts, parts // _word(job, 4)

        def attempt(turn: Val, _: Any) -> None:
            part = (thread * each + (turn < each).choose(turn, parts - 1 + each - turn)) % parts
            claim = pool.plus((part * 8 + CLAIMS) * 8)
            with fn.when(claim.atomic_load() < end), fn.when(claim.atomic("max", end) < end):
                fn.call("run_part", [phase, arena, thread, part], INT64)
                done.atomic("add", 1)

        fn.loop(0, parts, attempt)
        stall = _spin_until(fn, target, lambda: done.atomic_load() >= end) - _word(phase, 3)
        with fn.when(thread.equals(0) & (stall > 0)):
            pool.plus(8 * CREDIT).store(_word(pool, CREDIT) - stall)
        return [end]

    with fn.when(thread < _word(job, 4)):
        _each(fn, _word(job, 2), _word(job, 3, POINTER), 4, run_phase, _word(pool, START))
    return fn


def _work(target: Target, declarations: set[str]) -> Function:
    """A worker's loop: join each job that opens, and return when none has, or on a recall."""
    fn = Function("work", [POINTER, INT64], declarations)
    pool = fn.parameters[0]
    serial, inside = pool.plus(8 * SERIAL), pool.plus(8 * INSIDE)

    def look(seen: Val, idle: Val) -> list[Val]:
        now = serial.atomic_load()  # odd while a job is open
        with fn.when(now.differs(seen) & (now & 1).equals(1)):
            inside.atomic("add", 1)
            with fn.when(serial.atomic_load().equals(now)):
                fn.call("take_part", fn.parameters, INT64)
            inside.atomic("sub", 1)
        _pause(fn, target)
        idle = now.equals(seen).choose(idle + 1, 0)
        return [(idle < _IDLE_SPINS) & pool.plus(8 * RECALL).atomic_load().equals(0), now, idle]

    fn.repeat(look, fn.constant(0, INT64), fn.constant(0, INT64))
    pool.plus(8 * LEAVING).store(fn.constant(1, INT64))
    return fn


def _check_slots(fn: Function, job: Val, arrays: Val, arena: Val, types: Val) -> None:
    """Note each array's address, or leave with the number of the first that does not fit.

    No kernel ever sees an array of another shape, dtype or layout than it was generated for.
    """

    def check(i: Val, slot: Val) -> None:
        item, kind = _word(arrays.plus(layout.ITEMS), i, POINTER), _word(slot, 0)
        base = arena.plus((i + BASES) * 8)

        def expect(condition: Val) -> None:
            with fn.when(~condition):
                fn.leave(i + BAD_SLOT)

        def field(offset: int, dtype: np.dtype = INT64) -> Val:
            return item.plus(offset).load(dtype)

        expect(field(layout.TYPE).equals(_word(types, kind)))
        base.store(item.plus(layout.HEAD))
        with fn.when(kind.differs(FLOAT)):
            flags, ndim = field(layout.FLAGS, INT32), _word(slot, 2)
            expect((flags & layout.CONTIGUOUS_AND_ALIGNED).equals(layout.CONTIGUOUS_AND_ALIGNED))
            expect(
                field(layout.DTYPE).equals(_word(slot, 1))
                & field(layout.NDIM, INT32).astype(INT64).equals(ndim)
            )
            shape = field(layout.SHAPE, POINTER)
            _each(
                fn,
                ndim,
                _word(slot, 3, POINTER),
                1,
                lambda k, n: expect(_word(n, 0).equals(_word(shape, k))),
            )
            base.store(field(layout.DATA))
        with fn.when(kind.equals(OWNED)):  # only its tensor and this call refer to it
            expect(field(layout.REFERENCES, INT32).equals(UNSHARED) & field(layout.BASE).differs(0))
            expect(
                field(layout.BASE, POINTER)
                .plus(layout.TYPE)
                .load(INT64)
                .equals(_word(types, OWNED + 1))
            )
            expect((field(layout.FLAGS, INT32) & layout.WRITEABLE).differs(0))

    _each(fn, _word(job, 0), _word(job, 1, POINTER), 4, check)


def _enter(target: Target, declarations: set[str]) -> Function:
    """Run a job on a tuple of arrays."""
    fn = Function("enter", [POINTER] * 3, declarations)
    job, arrays, arena = fn.parameters
    pool = _word(arena, 1, POINTER)
    _check_slots(fn, job, arrays, arena, _word(arena, 2, POINTER))
    count = _word(job, 6)
    arena.plus((count + BASES) * 8).store(arena)
    arena.plus((count + BASES + 1) * 8).store(fn.constant(0, INT64))
    arena.store(fn.constant(0, INT64))
    with fn.when(_word(job, 4) > 1), fn.when(pool.plus(8 * BUSY).atomic("xchg", 1).equals(0)):
        # Stalls use up credit and work earns it, so on a busy machine one thread runs alone.
        credit = _word(pool, CREDIT) + (_word(job, 5) >> 4)
        pool.plus(8 * CREDIT).store((credit < MOST_CREDIT).choose(credit, MOST_CREDIT))
        with fn.when(credit >= 0):
            for word, value in ((JOB, job), (ARENA, arena), (START, _word(pool, DONE))):
                pool.plus(8 * word).store(value)
            pool.plus(8 * SERIAL).atomic("add", 1)
            fn.call("take_part", [pool, fn.constant(0, INT64)], INT64)
            pool.plus(8 * SERIAL).atomic("add", 1)
            waited = _spin_until(fn, target, lambda: pool.plus(8 * INSIDE).atomic_load().equals(0))
            pool.plus(8 * CREDIT).store(_word(pool, CREDIT) - waited)
            pool.plus(8 * BUSY).atomic("xchg", 0)
            fn.leave(arena.atomic_load())
        pool.plus(8 * BUSY).atomic("xchg", 0)

    def alone(_: Val, phase: Val) -> None:
        def run(part: Val, _: Any) -> None:
            fn.call("run_part", [phase, arena, fn.constant(0, INT64), part], INT64)

        fn.loop(0, _word(phase, 0), run)

    _each(fn, _word(job, 2), _word(job, 3, POINTER), 4, alone)
    fn.leave(arena.atomic_load())
    return fn


def generate(target: Target, declarations: set[str]) -> Sequence[Function]:
    """The runtime's functions, of which Python calls `enter`, `work` and `ticks`."""
    return [make(target, declarations) for make in (_ticks, _run_part, _take_part, _work, _enter)]
