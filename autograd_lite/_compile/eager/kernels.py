"""Running single large operations, and their backward rules, as generated kernels in eager mode.

Where a kernel may round otherwise than NumPy (sums, products, exp and the like), the choice depends
on the shapes alone, so that a result does not depend on what the process did before. Any other is
compiled once NumPy has spent about as long on the operation as compiling takes.
"""

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_lite._compile.cpu.object_layout import PYTHON_IS_SUPPORTED
from autograd_lite._compile.eager import threaded_numpy
from autograd_lite._compile.eager.strided_inputs import StridedInput
from autograd_lite._compile.ir.elementwise import Scalar
from autograd_lite._compile.lower.rules import CONTRACTIONS, RULES, LoweringRule, implementation
from autograd_lite._compile.rewrite import fourier
from autograd_lite._compile.rewrite.complexes import in_real_numbers
from autograd_lite._compile.rewrite.pairs import as_complex, as_pairs
from autograd_lite._compile.rewrite.simplify import frozen
from autograd_lite._compile.runtime import threads
from autograd_lite._core import (
    ELEMENTWISE,
    REDUCTION,
    Node,
    Op,
    Options,
    Shape,
    Value,
    apply_rules,
    shape_of,
)
from autograd_lite._ops.elementwise import power, stop_gradient
from autograd_lite._ops.products import BLAS_THREADED, matmul
from autograd_lite._ops.shapes import concatenate, inverse_permutation, strided, unbroadcast
from autograd_lite._program.program import Instruction, Program
from autograd_lite._program.recorder import trace
from autograd_lite._tensor.context import context
from autograd_lite.errors import TraceError

MAX_KERNELS = 1024
MAX_SCRATCH_BYTES = 256 * 2**20  # that stay allocated, since these kernels outlive their callers
# Beyond these, shapes evidently keep changing, and a new one must recur before it is compiled.
MAX_SHAPES_PER_LAYER, MAX_SHAPES_PER_OP = 8, 64
_MAX_OPERANDS = 32

# In microseconds of NumPy's time, as `_numpy_time` estimates it.
_COMPILE_TIME = 8_000
_WORTH_COMPILING_AT_ONCE = 40
_kernels: dict[Any, "_Kernel | None"] = {}
_compiled: Counter[Any] = Counter()


def forward(op: Op, arrays: Sequence[Value], options: Options) -> Value:
    """The operation's result, or None if NumPy should compute it."""
    if op.view or not PYTHON_IS_SUPPORTED:
        return None
    if op.family is ELEMENTWISE and len(arrays) == 1 and 0 in arrays[0].strides:
        (x,) = arrays  # such as the gradient of a sum: each distinct element needs doing once
        if (distinct := unbroadcast(x)).size < x.size:
            return np.broadcast_to(op(distinct, **options), x.shape)

    def function(*operands: Value) -> Sequence[Value]:
        out = op(*operands, **options)
        return out if op.multiple else [out]

    if _has_kernels(op) and (outputs := _run(op, None, options, function, arrays)):
        return tuple(outputs) if op.multiple else outputs[0]
    return threaded_numpy.forward(op, arrays, options)


def backward(node: Node, g: Value) -> list[Value] | None:
    """The gradients of a node's inputs, or None if NumPy should compute them."""
    op = node.op
    assert op is not None and node.saved is not None
    if not _has_kernels(op) or (op in RULES and not RULES[op].eager_backward):
        return None
    *operands, out = node.saved
    gs, outs = (list(x) if op.multiple and x is not None else [x] for x in (g, out))

    def function(*values: Value) -> Sequence[Value]:
        first, second = len(gs), len(gs) + len(outs)
        g, out = (x if op.multiple else x[0] for x in (values[:first], values[first:second]))
        return apply_rules(node.with_saved([*values[second:], out]), g)

    pairs = zip(node.inputs, node.wanted, strict=True)
    sources = tuple([(shape_of(x), x.dtype.str if wanted else None) for x, wanted in pairs])
    return _run(op, sources, node.options, function, [*gs, *outs, *operands])


@functools.lru_cache(maxsize=1024)
def _has_kernels(op: Op) -> bool:
    known = op.composite or op.family is ELEMENTWISE or op in RULES or op in fourier.RULES
    return PYTHON_IS_SUPPORTED and known and not op.effectful and not op.moves_only


def _is_input(op: Op, value: Value) -> bool:
    """Whether a scalar may change without a new kernel. An exponent shapes the code."""
    return isinstance(value, np.generic) or (type(value) is float and op is not power)


def _run(
    op: Op, sources: Any, options: Options, function: Callable[..., Any], values: Sequence[Value]
) -> Any:
    """`function(*values)` by a kernel, or None. `sources` describes a backward rule's inputs."""
    if len(values) > _MAX_OPERANDS or (context.deferral and context.deferral.tentative):
        return None
    key = [op, sources, threads.count, frozen(tuple(options.values())) if options else None]
    for x in values:
        if type(x) is np.ndarray:
            key.append((x.shape, x.strides, x.dtype))
        elif _is_input(op, x):
            key.append(type(x))
        elif x is None or type(x) in (int, bool, float, complex):
            key.append(repr(x))
        else:
            return None
    try:
        kernel = _kernels[signature := tuple(key)]
    except KeyError:
        if len(_kernels) >= MAX_KERNELS:
            _kernels.pop(next(iter(_kernels)), None)
        kernel = _kernels[signature] = _record(op, sources is None, function, values)
    return kernel and kernel(values)


def _record(
    op: Op, is_forward: bool, function: Callable[..., Any], values: Sequence[Value]
) -> "_Kernel | None":
    inputs = [
        StridedInput.of(position, x) if isinstance(x, np.ndarray) else StridedInput(position)
        for position, x in enumerate(values)
        if isinstance(x, np.ndarray) or _is_input(op, x)
    ]
    outputs: list[int | Shape | None] = []

    def on_storage(*stored: Value) -> list[Value]:
        stand_ins, computed = list(values), []
        orders: dict[
            Shape, Shape | None
        ] = {}  # a result lies as the first operand of its shape does
        for given, stand_in in zip(inputs, stored, strict=True):
            x = values[given.position]
            stand_ins[given.position] = given.restored(stand_in, x)
            if isinstance(x, np.ndarray) and 0 not in x.strides and op not in CONTRACTIONS:
                orders.setdefault(x.shape, given.order)
        for result in function(*stand_ins):
            passed = [i for i, x in enumerate(stand_ins) if x is result]
            if result is None or passed:
                outputs.append(None if result is None else passed[0])
                continue
            order = orders.get(result.shape)
            computed.append(result.transpose(order) if order else result)
            outputs.append(inverse_permutation(order or ()))
        return computed

    try:
        program = trace(on_storage, *[given.stored(values[given.position]) for given in inputs])
    except TraceError:  # a rule reads a value
        return None
    program = in_real_numbers(program.without_dead_code()).without_dead_code()
    warm_up = _warm_up_calls(program, (op, is_forward), values)
    return None if warm_up is None else _Kernel(program, inputs, outputs, warm_up)


def _warm_up_calls(program: Program, kind: Any, values: Sequence[Value]) -> int | None:
    """How many calls to leave to NumPy before compiling, or None for all."""
    steps = [x for x in program.instructions if not x.op.view and x.op is not stop_gradient]
    records: list[Any] = list(map(implementation, steps))
    if not records or None in records:
        return None
    ops, time = {step.op for step in steps}, sum(map(_numpy_time, steps, records))
    if any(step.op is strided for step in program.instructions):  # NumPy copies these to buffers
        time *= 2
    if as_pairs in ops or as_complex in ops:  # one complex operation has become several
        time /= 5
    if time < _WORTH_COMPILING_AT_ONCE and not any(map(_wakes_blas, steps)):
        later = not any(record.inexact for record in records) and ops != {concatenate}
        return int(_COMPILE_TIME / time) if later else None
    layer = kind, tuple(shape_of(x)[-1:] for x in values)
    if _compiled[layer] >= MAX_SHAPES_PER_LAYER or _compiled[kind] >= MAX_SHAPES_PER_OP:
        return 1 + int(_COMPILE_TIME / time)
    _compiled.update([layer, kind])
    return 0


def _wakes_blas(step: Instruction) -> bool:
    """Whether NumPy's product would start threads, which then spin on the cores that ours need."""
    if step.op is not matmul:
        return False
    a, b = step.operands
    return a.size * b.shape[-1] > BLAS_THREADED or max(a.size, b.size) > 2**16


def _numpy_time(step: Instruction, record: Scalar | LoweringRule) -> float:
    sizes = [math.prod(shape_of(x)) for x in (*step.operands, *step.outputs)]
    if step.op in CONTRACTIONS:  # each of the three arrays has two of the three groups of axes
        time = math.sqrt(math.prod(sizes)) * (2e-5 if step.op is matmul else 2e-3)
        return 1 + max(time, sizes[-1] * 3e-4)  # an outer product's time goes in writing
    if step.op.may_raise:  # it takes an index
        return 1 + max(sizes[1:]) * 1.5e-3
    if step.op.family is REDUCTION:  # NumPy's inner loop may be only as long as the last axis
        return 1 + sizes[0] * (3e-4 + 1e-2 / (1, *shape_of(step.operands[0]))[-1])
    return 1 + max(sizes) * record.numpy_time


class _Kernel:
    """One operation on one signature. It leaves the first `warm_up` calls to NumPy.

    Each of `outputs` is None, the position of a value that is passed through, or the axes that
    restore a result's order.
    """

    def __init__(
        self, program: Program, inputs: list[StridedInput], outputs: list[Any], warm_up: int
    ) -> None:
        self.program, self.inputs, self.outputs, self.warm_up = program, inputs, outputs, warm_up
        self.executable: Any = None

    def __call__(self, values: Sequence[Value]) -> list[Value] | None:
        if self.warm_up > 0:
            self.warm_up -= 1
            return None
        if self.executable is None:
            from autograd_lite._compile.runtime.executable import Executable  # loads LLVM

            self.executable = Executable(self.program, most_scratch=MAX_SCRATCH_BYTES)
        computed = iter(
            self.executable([given.stored(values[given.position]) for given in self.inputs])
        )
        results = []
        for how in self.outputs:
            if type(how) is tuple:
                results.append(next(computed).transpose(how) if how else next(computed))
            else:
                results.append(None if how is None else values[how])
        return results
