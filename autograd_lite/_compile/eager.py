"""Running single large operations, and their backward rules, as generated kernels in eager mode.

A kernel that rounds exactly as NumPy does is compiled once NumPy has spent about as long on that
operation as compiling takes. For the others (sums, products, exp and the like) the choice depends
on the shapes alone, so that a result does not depend on what the process did before.
"""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_lite._compile import threads
from autograd_lite._compile.lower import CONTRACTIONS, native_name
from autograd_lite._compile.simplify import frozen, without_dead_code
from autograd_lite._graph.backward import apply_rules
from autograd_lite._graph.node import Node
from autograd_lite._graph.program import Instruction, Program
from autograd_lite._ops.elementwise import power
from autograd_lite._ops.op import ELEMENTWISE, REDUCTION, Op, Options, Value
from autograd_lite._ops.products import matmul
from autograd_lite._ops.shapes import inverse_permutation
from autograd_lite._ops.windows import overlap_add
from autograd_lite._tensor.recorder import Recorder
from autograd_lite.errors import TraceError

MAX_KERNELS = 1024
# Beyond these, shapes evidently keep changing, and a new one must recur before it is compiled.
MAX_SHAPES_PER_LAYER, MAX_SHAPES_PER_OP = 8, 64

# In microseconds of NumPy's time, as `_numpy_time` estimates it.
_COMPILE_TIME = 20_000
_WORTH_ROUNDING_DIFFERENTLY = 40
_INEXACT = {"exp", "expm1", "log", "log1p", "tanh", "sigmoid", "power", "sin", "cos", "sum"}
_INEXACT |= {op.name for op in CONTRACTIONS}

_kernels: dict[Any, "_Kernel | None"] = {}
_compiled: Counter[Any] = Counter()


def forward(op: Op, arrays: Sequence[Value], options: Options) -> Value:
    """The operation's result, or None if NumPy should compute it."""
    if not _has_kernels(op):
        return None

    def function(*operands: Value) -> Sequence[Value]:
        out = op(*operands, **options)
        return out if op.multiple else [out]

    outputs = _run((op, None), options, function, arrays)
    return outputs and (tuple(outputs) if op.multiple else outputs[0])


def backward(node: Node, g: Value) -> list[Value] | None:
    """The gradients of a node's inputs, or None if NumPy should compute them."""
    op = node.op
    assert op is not None and node.saved is not None
    if not _has_kernels(op):
        return None
    *operands, out = node.saved
    parts = [list(x) if op.multiple and x is not None else [x] for x in (g, out)]
    first, second = len(parts[0]), len(parts[0]) + len(parts[1])

    def function(*values: Value) -> Sequence[Value]:
        g, out = (tuple(x) if op.multiple else x[0] for x in (values[:first], values[first:second]))
        saved = [*values[second:], out]
        return apply_rules(
            Node(node.shape, node.dtype, op, node.options, node.inputs, node.wanted, saved), g
        )

    sources = tuple(
        [
            (x.shape, x.dtype) if w else getattr(x, "shape", ())
            for x, w in zip(node.inputs, node.wanted, strict=True)
        ]
    )
    return _run(
        (op, tuple(node.wanted), sources), node.options, function, [*parts[0], *parts[1], *operands]
    )


@functools.lru_cache(maxsize=1024)
def _has_kernels(op: Op) -> bool:
    known = (
        op.composite
        or op.family in (ELEMENTWISE, REDUCTION)
        or op in CONTRACTIONS
        or op is overlap_add
    )
    passes_on = op.name in ("stop_gradient", "real", "overwrite", "checkpoint")
    return known and not op.effectful and not passes_on


def _run(what: Any, options: Options, function: Callable[..., Any], values: Sequence[Value]) -> Any:
    key = [what, threads.count, frozen(tuple(options.values())) if options else None]
    for x in values:
        if type(x) is np.ndarray:
            key.append((x.shape, x.strides, x.dtype))
        elif isinstance(x, np.generic):
            key.append(x.dtype)
        elif type(x) is float and what[0] is not power:
            key.append(float)
        elif x is None or type(x) in (int, bool, float):
            key.append((x, type(x)))
        else:
            return None
    try:
        kernel = _kernels[signature := tuple(key)]
    except KeyError:
        if len(_kernels) >= MAX_KERNELS:
            _kernels.pop(next(iter(_kernels)), None)
        kernel = _kernels[signature] = _record(what, function, values)
    return kernel and kernel(values)


def _compact(array: np.ndarray) -> tuple[tuple[slice, ...] | None, tuple[int, ...] | None]:
    """The slice that drops broadcast axes, and the axes in memory order, where needed."""
    key = tuple(slice(1 if step == 0 else None) for step in array.strides)
    if array.flags.c_contiguous or not array.ndim:
        return None, None
    order = tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]) or -np.inf))
    return key if 0 in array.strides else None, None if array[key].flags.c_contiguous else order


def _record(what: Any, function: Callable[..., Any], values: Sequence[Value]) -> "_Kernel | None":
    recorder = Recorder()
    inputs: list[tuple[int, Any, Any]] = []
    orders: dict[Any, Any] = {}  # a result keeps the memory order of the first operand of its shape
    with recorder.active():
        stand_ins = list(values)
        for position, x in enumerate(values):
            if isinstance(x, np.ndarray):
                key, order = _compact(x)
                inputs.append((position, key, order))
                stored = x if key is None else x[key]
                stand_in = recorder.input(stored if order is None else stored.transpose(order))
                stand_in = (
                    stand_in if order is None else stand_in.transpose(inverse_permutation(order))
                )
                stand_ins[position] = (
                    stand_in if key is None else np.broadcast_to(stand_in, x.shape)
                )
                if key is None:
                    orders.setdefault(x.shape, order)
            elif isinstance(x, np.generic) or (type(x) is float and what[0] is not power):
                inputs.append((position, None, None))
                stand_ins[position] = recorder.input(x)
        try:
            results = function(*stand_ins)
        except TraceError:  # a rule reads a value
            return None
        outputs: list[Any] = []
        for result in results:
            passed = [i for i, x in enumerate(stand_ins) if x is result]
            order = None if result is None or what[0] in CONTRACTIONS else orders.get(result.shape)
            if result is None or passed:
                outputs.append(passed[0] if passed else None)
                continue
            recorder.program.outputs.append(
                recorder.operand(result if order is None else result.transpose(order))
            )
            outputs.append((order and inverse_permutation(order)) or ())
    program = without_dead_code(recorder.program)
    names = [native_name(step) for step in program.instructions if not step.op.view]
    if not names or None in names:
        return None
    time, exact = _numpy_time(program), _INEXACT.isdisjoint(names)
    products = [step for step in program.instructions if step.op is matmul]
    if not exact and time < _WORTH_ROUNDING_DIFFERENTLY and not any(map(_wakes_blas, products)):
        return None
    layer = what[:2], tuple(np.shape(x)[-1:] for x in values)
    at_once = (
        not exact
        and _compiled[layer] < MAX_SHAPES_PER_LAYER
        and _compiled[what[:2]] < MAX_SHAPES_PER_OP
    )
    if at_once:
        _compiled.update([layer, what[:2]])
    return _Kernel(program, inputs, outputs, 0 if at_once else int(_COMPILE_TIME / time) + 1)


def _wakes_blas(step: Instruction) -> bool:
    """Whether NumPy's product would start threads, which then spin on the cores that ours need."""
    a, b = step.operands
    return a.size * b.shape[-1] > 2**18 or max(a.size, b.size) > 2**16


def _numpy_time(program: Program) -> float:
    total = 0.0
    for step in program.instructions:
        if step.op in CONTRACTIONS:  # each operand has two of the three groups of axes
            sizes = [x.size for x in (*step.operands, *step.outputs)]
            total += np.prod(sizes, dtype=float) ** 0.5 * (
                2e-5 if step.op.name == "matmul" else 2e-3
            )
        elif not step.op.view:
            total += 1 + max(x.size for x in (*step.variables(), *step.outputs)) * 3e-4
    return total


class _Kernel:
    """One operation on one signature. It leaves the first `patience` calls to NumPy.

    `inputs` has each input's position among the values, slice and axis order. `outputs` has None,
    the position of a value that is passed through, or the axes that restore a result's order.
    """

    def __init__(
        self,
        program: Program,
        inputs: list[tuple[int, Any, Any]],
        outputs: list[Any],
        patience: int,
    ) -> None:
        self.program, self.inputs, self.outputs, self.patience = program, inputs, outputs, patience

    @functools.cached_property
    def executable(self) -> Any:
        from autograd_lite._compile.executable import Executable  # loads LLVM

        return Executable(self.program)

    def __call__(self, values: Sequence[Value]) -> list[Value] | None:
        if self.patience > 0:
            self.patience -= 1
            return None
        arrays = []
        for position, key, order in self.inputs:
            x = values[position] if key is None else values[position][key]
            arrays.append(x if order is None else x.transpose(order))
        results = iter(self.executable(arrays))
        return [
            None
            if how is None
            else values[how]
            if type(how) is int
            else next(results).transpose(how)
            if how
            else next(results)
            for how in self.outputs
        ]
