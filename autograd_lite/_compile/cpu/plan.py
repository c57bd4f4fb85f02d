"""`Plan`: a program after all passes, as plain data that the cache can keep."""

import math
from typing import NamedTuple

from autograd_lite._compile.cpu.lowering import lower
from autograd_lite._compile.cpu.machine_code import compile_kernels
from autograd_lite._compile.cpu.memory import aligned, allocate
from autograd_lite._compile.cpu.nests import Nest, to_nests
from autograd_lite._compile.cpu.schedule import Phase, schedule
from autograd_lite._compile.cpu.spec import Literal, Load, Spec, Store
from autograd_lite._compile.cpu.target import Target
from autograd_lite._compile.ir.elementwise import COPY
from autograd_lite._compile.lower.fuse import fuse
from autograd_lite._compile.lower.kernel import Contract, Fallback, Reduce
from autograd_lite._compile.lower.recompute import recompute
from autograd_lite._compile.lower.strides import Buffer, View
from autograd_lite._core import Shape
from autograd_lite._core.dtypes import is_float
from autograd_lite._program.program import Program

ARENA = -1


class Address(NamedTuple):
    """Bytes from the start of a slot's array or of the arena, for one thread and part."""

    slot: int
    offset: int
    per_thread: int = 0
    per_part: int = 0


class KernelCall(NamedTuple):
    """One kernel with its operands, and what the profiler says about it."""

    kernel: int
    units: int
    alone: bool
    operands: tuple[Address, ...]
    label: str
    flops: int
    origins: tuple[int, ...]


class PlannedPhase(NamedTuple):
    """A phase: calls between two barriers."""

    parts: int
    cycles: int
    calls: tuple[KernelCall, ...]


class Strided(NamedTuple):
    """An operand or output of a NumPy call. Strides count bytes."""

    address: Address
    strides: Shape


class NumpyCall(NamedTuple):
    """An instruction that NumPy runs. `operands` has None for each scalar."""

    instruction: int
    operands: tuple[Strided | None, ...]
    outputs: tuple[Strided, ...]


class Plan(NamedTuple):
    stages: list[PlannedPhase | NumpyCall]
    kernels: int
    code: bytes
    arena_bytes: int


class Request(NamedTuple):
    """What to compile a program for. `lower` and `schedule` explain the fields."""

    replaces: dict[int, int]
    protected: set[int]
    target: Target
    threads: int
    winograd: bool


def make_plan(program: Program, request: Request) -> Plan:
    """Compile a simplified program."""
    replaces, protected, target, threads, winograd = request
    kernels = lower(program, target, threads, winograd, protected)
    nests = to_nests(recompute(fuse(kernels)), target, threads)
    stages = schedule(nests, replaces, protected, target, threads)
    header = aligned(8 * (len(program.inputs) + len(program.outputs) + 16))
    panel = aligned(max((nest.scratch for nest in nests if isinstance(nest, Nest)), default=0))
    places, arena_bytes = allocate(stages, threads, header + threads * panel)
    specs: dict[Spec, int] = {}

    def address(buffer: Buffer, offset: int) -> Address:
        offset *= buffer.dtype.itemsize
        if buffer.slot is not None:
            return Address(buffer.slot, offset)
        start, per_thread, per_part = places[buffer]
        return Address(ARENA, start + offset, per_thread, per_part)

    def strided(view: View) -> Strided:
        strides = tuple(stride * view.dtype.itemsize for stride in view.strides)
        return Strided(address(view.buffer, view.offset), strides)

    def call(nest: Nest) -> KernelCall:
        operands = [address(operand.buffer, operand.offset) for operand in nest.operands]
        operands += [Address(ARENA, header, panel)] * bool(nest.scratch)
        kernel = specs.setdefault(nest.spec, len(specs))
        origins = tuple(dict.fromkeys(nest.origins))
        return KernelCall(
            kernel, nest.spec.units, nest.alone, tuple(operands), *_described(nest.spec), origins
        )

    def stage(step: Phase | Fallback) -> PlannedPhase | NumpyCall:
        if isinstance(step, Phase):
            cycles = int(sum(nest.cycles for nest in step.nests))
            return PlannedPhase(step.parts, cycles, tuple(map(call, step.nests)))
        operands = tuple(view and strided(view) for view in step.operands)
        return NumpyCall(step.instruction, operands, tuple(map(strided, step.outputs)))

    planned = list(map(stage, stages))
    return Plan(planned, len(specs), compile_kernels(list(specs), target), arena_bytes)


def _described(spec: Spec) -> tuple[str, int]:
    """A kernel's operations and loops in a few words, and its floating-point operations."""
    work = [line for line in spec.body if type(line.action) not in (Load, Store, Literal)]
    work = [line for line in work if line.action.name != COPY.name]
    names = list(dict.fromkeys(line.action.name for line in work)) or ["copy"]
    loops = " ".join(
        f"sum({n})" if summed else str(n) for n, summed in zip(spec.sizes, spec.summed, strict=True)
    )
    arithmetic = sum(is_float(line.dtype) or type(line.action) is Reduce for line in work)
    flops = arithmetic * math.prod(spec.sizes)
    if spec.generator is Contract:
        kept = spec.summed.index(True)
        flops = 2 * math.prod(spec.sizes) + (arithmetic - 1) * math.prod(spec.sizes[:kept])
        loops += " tile " + "x".join(str(step) for _, step in sorted(spec.blocks))
    return f"{'+'.join(names[:4])}{'+...' * (len(names) > 4)} [{loops}]", flops
