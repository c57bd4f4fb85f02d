"""`Executable`: a program, compiled and loaded, that runs on arrays."""

import ctypes
import functools
import sys
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from types import MappingProxyType
from typing import Any

import numpy as np

from autograd_lite._compile.cpu.codegen import runtime
from autograd_lite._compile.cpu.codegen.runtime import LEAVING
from autograd_lite._compile.cpu.machine_code import Library
from autograd_lite._compile.cpu.plan import (
    ARENA,
    Address,
    KernelCall,
    NumpyCall,
    PlannedPhase,
    Request,
    Strided,
    make_plan,
)
from autograd_lite._compile.cpu.target import host
from autograd_lite._compile.lower.rules import implementation
from autograd_lite._compile.rewrite.simplify import simplify
from autograd_lite._compile.runtime import buffer_pool, cache, threads
from autograd_lite._compile.runtime.thread_pool import Arena, pool
from autograd_lite._program.program import Program, Var
from autograd_lite._tensor.fence import fenced
from autograd_lite._tensor.ownership import is_exclusive
from autograd_lite.errors import TraceError

_GIL_CYCLES = 4_000_000  # cycles for which a job may keep the GIL: under Python's own 5 ms turns


class Executable:
    """Native code for a program.

    `run` takes one array per entry of `slots`: the inputs, then room for the outputs.

    Args:
        replaces: For each output that is to be written over an input, that input's position.
            Such an output has no slot of its own.
        protected: Further outputs whose arrays must stay as they are if the call fails.
        winograd: Try Winograd's convolutions first, which hold only for finite numbers.
        most_scratch: The bytes of scratch memory that may stay allocated between its calls.
    """

    def __init__(
        self,
        program: Program,
        replaces: Mapping[int, int] = MappingProxyType({}),
        protected: Collection[int] = (),
        winograd: bool = True,
        most_scratch: int = sys.maxsize,
    ) -> None:
        self.program, self._constants = simplify(program)
        self.threads = threads.count
        self.runs = 0
        self._pool, target = pool(), host()
        given, first_output = len(program.inputs), len(self.program.inputs)
        winograd = winograd and _can_retry(self.program)
        self._retry = (
            functools.cache(lambda: Executable(program, replaces, protected, False, most_scratch))
            if winograd
            else None
        )
        request = Request(
            {first_output + output: source for output, source in replaces.items()},
            {first_output + output for output in (*replaces, *protected)},
            target,
            self.threads,
            winograd,
        )
        plan = cache.cached(_key(self.program, request), lambda: make_plan(self.program, request))
        self._given, self._arena_bytes = given, plan.arena_bytes
        self._keeps_arena = plan.arena_bytes <= most_scratch
        if self._keeps_arena:
            self._pool.reserve(self, plan.arena_bytes)
        self._library = Library(plan.code, target, [f"k{i}" for i in range(plan.kernels)])
        outputs = [i for i in range(len(program.outputs)) if i not in replaces]
        self.slots: list[Var] = [*program.inputs, *[self.program.outputs[i] for i in outputs]]
        self._results = [(var.shape, canonical(var.dtype)) for var in self.slots[given:]]
        self._positions = {first_output + i: position for position, i in enumerate(outputs, given)}
        self._positions |= {first_output + output: source for output, source in replaces.items()}
        self.owned = sorted({self._positions[first_output + i] for i in (*replaces, *protected)})
        self._positions |= {i: i for i in range(given)}
        self._tables: list[np.ndarray] = []
        self.timers: list[
            tuple[KernelCall, np.ndarray]
        ] = []  # each call, and its row of the tables
        # Nothing is overwritten until the last NumPy call is over, since any of them may fail.
        calls = [i for i, stage in enumerate(plan.stages) if isinstance(stage, NumpyCall)]
        split = max(calls, default=-1) + 1
        self._stages: list[Any] = [self._job([], check=True)] if calls else []
        for native, group in groupby(
            plan.stages[:split], lambda stage: type(stage) is PlannedPhase
        ):
            stages: list[Any] = list(group)
            self._stages += [self._job(stages, check=False)] if native else stages
        last: list[Any] = plan.stages[split:]
        self._last_job = self._job(last, check=True)
        self._is_brief = sum(section.cycles for section in last) < _GIL_CYCLES
        if all(stage.parts == 1 for stage in plan.stages if isinstance(stage, PlannedPhase)):
            self.threads = 1

    def _table(self, rows: Any) -> int:
        self._tables.append(np.array(rows, np.int64))
        return self._tables[-1].ctypes.data

    def _operand(self, address: Address) -> tuple[int, ...]:
        slot, offset, *rest = address
        if slot == ARENA or slot in self._positions:
            return self._positions.get(slot, len(self.slots)), offset, *rest
        return len(self.slots) + 1, self._constants[slot - self._given].ctypes.data + offset, *rest

    def _job(self, sections: list[PlannedPhase], check: bool) -> ctypes.c_void_p:
        """The tables that codegen/runtime.py describes."""
        slots = [
            (
                runtime.FLOAT if var.weak and i < self._given else runtime.READ + (i in self.owned),
                id(canonical(var.dtype)),
                var.ndim,
                self._table(var.shape),
            )
            for i, var in enumerate(self.slots if check else ())
        ]
        phases = []
        for parts, cycles, calls in sections:
            operands = self._table([self._operand(x) for call in calls for x in call.operands])
            rows = []
            for call in calls:
                units = -call.units if call.alone else call.units
                rows.append(
                    (self._library.addresses[call.kernel], units, len(call.operands), operands, 0)
                )
                operands += 32 * len(call.operands)
            phases.append((parts, len(calls), self._table(rows), 4 * cycles // parts + 500_000))
            self.timers += zip(calls, self._tables[-1], strict=True)
        workers = min(self.threads, max((section.parts for section in sections), default=1))
        cycles = sum(section.cycles for section in sections)
        job = len(slots), self._table(slots), len(phases), self._table(phases), workers, cycles
        return ctypes.c_void_p(self._table([*job, len(self.slots)]))

    def run(self, arrays: tuple[Any, ...], owners: tuple[Any, ...] = ()) -> int | None:
        """Run, unless an array does not fit its slot: then do nothing, and return its position.

        `owners` has the tensor of each `owned` slot. Its array must come from `buffer_pool.leased`,
        and have no reference but that tensor's and the one in `arrays`.
        """
        shared = self._pool
        self.runs += 1
        try:
            arena = shared.arenas.pop()
        except IndexError:
            arena = None
        if arena is None or arena.size < self._arena_bytes:
            del arena  # before the larger one takes memory
            arena = Arena(self._arena_bytes, shared)
        if self._stages:
            status = self._run_stages(arrays, arena)
            if not status:
                status = self._finish(arrays, owners, arena)
                while status - runtime.BAD_SLOT in self.owned:  # someone took it meanwhile
                    arrays = self.with_own_arrays(list(arrays), owners)
                    status = self._finish(arrays, owners, arena)
        elif self._is_brief and (
            self.threads == 1 or (shared.awake >= self.threads and not shared.words[LEAVING])
        ):
            status = shared.enter_with_gil(self._last_job, arrays, arena.address)
        else:
            status = self._finish(arrays, owners, arena)
        shared.arenas.append(arena)
        if not self._keeps_arena:
            shared.trim()
        if not status:
            return None
        if status == runtime.FAILED:
            if self._retry:
                return self._retry().run(arrays, owners)
            self._raise_failure(arrays)
        return status - runtime.BAD_SLOT

    def with_own_arrays(self, arrays: list[Any], owners: tuple[Any, ...]) -> tuple[Any, ...]:
        """`arrays`, after giving a copy to each owner whose array others can see."""
        for slot, owner in zip(self.owned, owners, strict=True):
            arrays[slot] = None
            if type(owner._data.base) is not buffer_pool.Lease or not is_exclusive(owner):
                arrays[slot] = buffer_pool.leased(self.slots[slot].shape, self.slots[slot].dtype)
                arrays[slot][...] = owner._data
                owner._data = arrays[slot]
            arrays[slot] = owner._data
        return tuple(arrays)

    def _finish(self, arrays: tuple[Any, ...], owners: tuple[Any, ...], arena: Arena) -> int:
        """Run the last job, so that no other thread sees an array that is half overwritten."""
        shared = self._pool
        if shared.awake < self.threads:
            shared.wake(self.threads)  # a worker needs the GIL to get up
        elif self._is_brief and not shared.words[LEAVING]:
            return shared.enter_with_gil(self._last_job, arrays, arena.address)
        if not owners:
            return shared.enter(self._last_job, arrays, arena.address)
        with fenced(owners):
            return shared.enter(self._last_job, arrays, arena.address)

    def _run_stages(self, arrays: tuple[Any, ...], arena: Arena) -> int:
        objects: dict[int, np.ndarray] = {}

        def array(place: Strided, var: Var) -> np.ndarray:
            slot, offset = place.address[:2]
            if slot == ARENA:
                memory = arena.memory
            elif slot in self._positions:
                memory = np.asarray(arrays[self._positions[slot]])
            elif slot < len(self.program.inputs):
                memory = self._constants[slot - self._given]
            else:
                memory = objects.setdefault(slot, np.empty(var.shape, var.dtype))
            if var.dtype.hasobject or not var.size:
                return memory if var.size else np.empty(var.shape, var.dtype)
            # A complex variable's place has a further axis, for its two parts.
            return np.ndarray(var.shape, var.dtype, memory, offset, place.strides[: var.ndim])

        for stage in self._stages:
            if not isinstance(stage, NumpyCall):
                if self._pool.awake < self.threads:
                    self._pool.wake(self.threads)
                if status := self._pool.enter(stage, arrays, arena.address):
                    return status
                continue
            step = self.program.instructions[stage.instruction]
            values: dict[Var, Any] = {}
            for var, place in zip(step.operands, stage.operands, strict=True):
                if place is not None:
                    values[var] = array(place, var).item() if var.weak else array(place, var)
            step.run(values)
            for var, place in zip(step.outputs, stage.outputs, strict=True):
                result = np.asarray(values[var])
                if (result.shape, result.dtype) != (var.shape, var.dtype):
                    raise TraceError(
                        f"{step.line}\n{step.op.name} gave {var} when it was recorded, but now "
                        f"{result.dtype}{list(result.shape)}. In a compiled function, shapes and "
                        "types cannot depend on values."
                    )
                array(place, var)[...] = result
        return 0

    def _raise_failure(self, arrays: tuple[Any, ...]) -> None:
        """Repeat the checks with NumPy, which raises what the plain function would."""
        steps = self.program.instructions
        checks = [step.outputs[0] for step in steps if step.op.may_raise and implementation(step)]
        program = Program(self.program.inputs, steps, checks).without_dead_code(effects=False)
        with np.errstate(all="ignore"):
            program.run([*arrays[: self._given], *self._constants])
        raise ValueError("a value was at the very edge of its valid range, and rounded past it")

    def __call__(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        """Run a program that replaces nothing, on arrays in any layout, and return its outputs."""
        outputs = [buffer_pool.empty(shape, dtype) for shape, dtype in self._results]
        if self.run((*inputs, *outputs)) is not None:
            misfit = self.run((*map(fitted, inputs, self.slots), *outputs))
            assert misfit is None
        return outputs


def _key(program: Program, request: Request) -> str:
    """Equal only where one plan serves. A plan does not depend on the functions that NumPy runs."""
    code = [getattr(how, "name", bool(how)) for how in map(implementation, program.instructions)]
    return f"{request} {code} {program.structural_hash(identify=lambda _: '')}"


def _can_retry(program: Program) -> bool:
    """Whether it has convolutions, and no effect comes before the last of them."""
    steps = program.instructions
    last = max([i for i, step in enumerate(steps) if "geometry" in step.options], default=None)
    return last is not None and all(implementation(s) for s in steps[:last] if s.op.effectful)


def canonical(dtype: np.dtype) -> np.dtype:
    """The one dtype object, of all equal ones, that generated code expects."""
    return np.dtype(dtype.str)


def fitted(value: Any, var: Var) -> Any:
    """A value of the variable's shape and dtype, laid out as generated code expects."""
    if var.weak:
        return float(value)
    return np.require(value, var.dtype, ["C", "A", "E"]).view(canonical(var.dtype))
