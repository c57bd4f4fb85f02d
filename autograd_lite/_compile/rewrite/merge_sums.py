"""In an unrolled loop, a shared weight's gradient is a long sum of small products: make it one."""

from typing import Any

from autograd_lite._core.dtypes import is_float
from autograd_lite._ops.elementwise import add
from autograd_lite._ops.products import matmul
from autograd_lite._ops.reductions import sum_
from autograd_lite._ops.shapes import concatenate, reshape, transpose
from autograd_lite._program.builder import Builder
from autograd_lite._program.program import Instruction, Program, Var

_FEWEST_TERMS = 4
_SHORT = 128  # a product that sums over more than this is efficient on its own


def merge_sums(program: Program) -> Program:
    """a1 @ b1 + a2 @ b2 + ... becomes [a1 a2 ...] @ [b1; b2; ...], and likewise for `sum`."""
    uses = program.uses()
    chains: dict[Var, list[Instruction]] = {}  # a sum so far, and the instructions that it adds up
    for step in program.instructions:
        out = step.outputs[0]
        if _kind(step) is not None:
            chains[out] = [step]
        elif step.op is add and all(
            type(x) is Var and x in chains and uses[x] == 1 for x in step.operands
        ):
            left, right = (chains[x] for x in step.operands)
            if _kind(left[0]) == _kind(right[0]):
                left += chains.pop(step.operands[1])
                chains[out] = chains.pop(step.operands[0])
    if all(len(terms) < _FEWEST_TERMS for terms in chains.values()):
        return program
    builder = Builder(program.inputs)
    for step in program.instructions:
        terms = chains.get(step.outputs[0], [])
        if len(terms) < _FEWEST_TERMS:
            builder.copy(step, step.operands)
        else:
            _add_merged(builder, terms, step.outputs[0])
    return builder.finish(program.outputs)


def _kind(step: Instruction) -> Any:
    """Equal for two instructions whose results can be summed by joining their operands."""
    if step.op not in (matmul, sum_) or len(step.variables()) < len(step.operands):
        return None
    first, out = step.operands[0], step.outputs[0]
    if step.op is matmul:
        short = out.ndim == 2 and first.shape[1] < _SHORT
    else:
        short = len(step.options["axis"]) == 1 and first.shape[step.options["axis"][0]] < _SHORT
    types = [(x.shape, x.dtype) for x in step.operands]
    return (step.op, step.options, types) if short and is_float(out) else None


def _add_merged(builder: Builder, terms: list[Instruction], out: Var) -> None:
    first, emit = terms[0], builder.emit
    builder.line = first.line

    def interleaved(parts: list[Var], axis: int) -> Var:
        """Row by row and not term by term, so that a thread's rows stay together."""
        before, after = parts[0].shape[: axis + 1], parts[0].shape[axis + 1 :]
        parts = [emit(reshape, x, shape=(*before, 1, *after)) for x in parts]
        whole = emit(concatenate, *parts, axis=axis + 1)
        return emit(reshape, whole, shape=(*before[:-1], before[-1] * len(parts), *after))

    def joined(position: int, axis: int) -> Var:
        parts = [term.operands[position] for term in terms]
        if first.op is matmul and all(x.source and x.source.op is transpose for x in parts):
            # Joining what was transposed lets the bias's sum share the copy.
            whole = interleaved([x.source.operands[0] for x in parts], 1 - axis)
            return emit(transpose, whole, axes=(1, 0))
        return interleaved(parts, axis)

    axes = (1, 0) if first.op is matmul else first.options["axis"]
    operands = [joined(position, axis) for position, axis in enumerate(axes)]
    builder.add(first.op, operands, first.options, [out])
