"""Lowering for a processor, which decides how each contraction is laid out."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from autograd_lite._compile.cpu import contractions, winograd
from autograd_lite._compile.cpu.contractions import CpuEmitter
from autograd_lite._compile.cpu.target import Target
from autograd_lite._compile.lower.kernel import Step
from autograd_lite._compile.lower.rules import Lowering
from autograd_lite._compile.lower.strides import View
from autograd_lite._ops.convolution import conv, conv_filter_grad, conv_input_grad
from autograd_lite._ops.products import matmul
from autograd_lite._program.program import Program, Var

_CONVOLUTIONS = {
    conv: (contractions.conv, winograd.conv),
    conv_input_grad: (contractions.conv_input_grad, winograd.conv_input_grad),
    conv_filter_grad: (contractions.conv_filter_grad, winograd.conv_filter_grad),
}


def lower(
    program: Program,
    target: Target,
    threads: int,
    use_winograd: bool = False,
    protected: Collection[int] = (),
) -> list[Step]:
    """The kernels of a program. Winograd's hold only for finite numbers, and check for those."""
    return _CpuLowering(program, CpuEmitter(target, threads), protected, use_winograd).run()


class _CpuLowering(Lowering):
    emitter: CpuEmitter

    def __init__(
        self, program: Program, emitter: CpuEmitter, protected: Collection[int], use_winograd: bool
    ):
        super().__init__(program, emitter, protected)
        self.use_winograd = use_winograd
        self.factors = Counter(
            x for step in program.instructions if step.op is matmul for x in step.variables()
        )

    def contraction(self, out: Var, a: View, b: View, **options: Any) -> View:
        a, b = self.cast(a, out.dtype), self.cast(b, out.dtype)
        op, wanted = self.instruction.op, self.lookahead.wanted_axis(out)
        if op is matmul:
            shared = [self.factors[x] > 2 for x in self.instruction.operands]
            return contractions.matmul(self.emitter, a, b, out.shape, shared, wanted)
        geometry = options["geometry"]
        image, filters = (b.shape, out.shape) if op is conv_filter_grad else (out.shape, b.shape)
        fast = self.use_winograd and winograd.suits(geometry, image, filters)
        return _CONVOLUTIONS[op][fast](self.emitter, a, b, out.shape, geometry, wanted)
