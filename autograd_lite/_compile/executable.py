"""`Executable`: a program, compiled and loaded, that runs on arrays."""

import ctypes
import functools
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from types import MappingProxyType
from typing import Any

import numpy as np

from autograd_lite._compile import blocks, threads
from autograd_lite._compile.codegen import runtime
from autograd_lite._compile.lower import native_name
from autograd_lite._compile.machine_code import Library
from autograd_lite._compile.plan import (
    ARENA,
    Address,
    Call,
    NumpyCall,
    Request,
    Section,
    Strided,
    make_plan,
)
from autograd_lite._compile.pool import Arena, pool
from autograd_lite._compile.simplify import simplify, without_dead_code
from autograd_lite._compile.target import host
from autograd_lite._graph.program import Program, Var
from autograd_lite._ops import elementwise, indexing
from autograd_lite.errors import TraceError

_CHECKED = (elementwise.require, *indexing.INDEXED)


class Executable:
    """Native code for a program.

    `run` takes one array per entry of `slots`: the inputs, then room for the outputs.

    Args:
        replaces: For each output that is to be written over an input, that input's position.
            Such an output has no slot of its own.
        protected: Further outputs whose arrays must stay as they are if the call fails.
        shortcuts: Try methods first that hold only for finite numbers.
    """

    def __init__(
        self,
        program: Program,
        replaces: Mapping[int, int] = MappingProxyType({}),
        protected: Collection[int] = (),
        shortcuts: bool = True,
    ) -> None:
        self.program, self._constants = simplify(program)
        self.threads = threads.count
        self.runs = 0
        self._pool, target = pool(), host()
        given, first_output = len(program.inputs), len(self.program.inputs)
        shortcuts = shortcuts and _can_try_twice(self.program)
        self._retry = (
            functools.cache(lambda: Executable(program, replaces, protected, False))
            if shortcuts
            else None
        )
        request = Request(
            {first_output + output: source for output, source in replaces.items()},
            {first_output + output for output in (*replaces, *protected)},
            target,
            self.threads,
            shortcuts,
        )
        plan = make_plan(self.program, request)
        self._given, self._arena_bytes = given, plan.arena_bytes
        self._library = Library(plan.code, target)
        self._kernels = [self._library.address(f"k{i}") for i in range(plan.kernels)]
        outputs = [i for i in range(len(program.outputs)) if i not in replaces]
        self.slots: list[Var] = [*program.inputs, *[self.program.outputs[i] for i in outputs]]
        self._positions = {first_output + i: position for position, i in enumerate(outputs, given)}
        self._positions |= {first_output + output: source for output, source in replaces.items()}
        self.owned = {self._positions[first_output + i] for i in (*replaces, *protected)}
        self._positions |= {i: i for i in range(given)}
        self._tables: list[np.ndarray] = []
        self.timers: list[tuple[Call, np.ndarray]] = []  # each call, and its row of the tables
        self._stages: list[Any] = [self._job([], check=True)]
        for native, group in groupby(plan.stages, lambda stage: isinstance(stage, Section)):
            stages: list[Any] = list(group)
            self._stages += (
                [self._job(stages, len(stages) == len(plan.stages))] if native else stages
            )
        self._only_job = self._stages[-1] if all(type(s) is Section for s in plan.stages) else None
        if all(stage.parts == 1 for stage in plan.stages if isinstance(stage, Section)):
            self.threads = 1

    def _table(self, rows: Any) -> int:
        self._tables.append(np.array(rows, np.int64))
        return self._tables[-1].ctypes.data

    def _operand(self, address: Address) -> tuple[int, ...]:
        slot, offset, *rest = address
        if slot == ARENA or slot in self._positions:
            return self._positions.get(slot, len(self.slots)), offset, *rest
        return len(self.slots) + 1, self._constants[slot - self._given].ctypes.data + offset, *rest

    def _job(self, sections: list[Section], check: bool) -> ctypes.c_void_p:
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
                rows.append((self._kernels[call.kernel], units, len(call.operands), operands, 0))
                operands += 32 * len(call.operands)
            phases.append((parts, len(calls), self._table(rows), 4 * cycles // parts + 500_000))
            self.timers += zip(calls, self._tables[-1], strict=True)
        workers = min(self.threads, max((section.parts for section in sections), default=1))
        cycles = sum(section.cycles for section in sections)
        job = len(slots), self._table(slots), len(phases), self._table(phases), workers, cycles
        return ctypes.c_void_p(self._table([*job, len(self.slots)]))

    def run(self, arrays: tuple[Any, ...]) -> int | None:
        """Run, unless an array does not fit its slot: then do nothing, and return its position.

        An array in an `owned` slot must come from `blocks.leased`, and have one other reference.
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
        if shared.awake < self.threads:
            shared.wake(self.threads)
        if self._only_job is None:
            status = self._run_stages(arrays, arena)
        else:
            status = shared.enter(self._only_job, arrays, arena.address)
        shared.arenas.append(arena)
        if status == runtime.FAILED:
            if self._retry:
                return self._retry().run(arrays)
            self._raise_failure(arrays)
        return status - runtime.BAD_SLOT if status else None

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
        checks = [step.outputs[0] for step in steps if step.op in _CHECKED and native_name(step)]
        program = without_dead_code(Program(self.program.inputs, steps, checks), effects=False)
        with np.errstate(all="ignore"):
            program.run([*arrays[: self._given], *self._constants])
        raise ValueError("a value was at the very edge of its valid range, and rounded past it")

    def __call__(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        """Run a program that replaces nothing, on arrays in any layout, and return its outputs."""
        outputs = [blocks.empty(var.shape, var.dtype) for var in self.slots[self._given :]]
        if self.run((*inputs, *outputs)) is not None:
            misfit = self.run((*map(fitted, inputs, self.slots), *outputs))
            assert misfit is None
        return outputs


def _can_try_twice(program: Program) -> bool:
    """Whether it has convolutions, and no effect comes before the last of them."""
    steps = program.instructions
    last = max([i for i, step in enumerate(steps) if "geometry" in step.options], default=None)
    return last is not None and all(native_name(s) for s in steps[:last] if s.op.effectful)


def canonical(dtype: np.dtype) -> np.dtype:
    """The one dtype object, of all equal ones, that generated code expects."""
    return np.dtype(dtype.str)


def fitted(value: Any, var: Var) -> Any:
    """A value of the variable's shape and dtype, laid out as generated code expects."""
    if var.weak:
        return float(value)
    return np.require(value, requirements=["C", "A", "E"]).view(canonical(var.dtype))
