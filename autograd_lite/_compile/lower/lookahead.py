"""How a result's consumers would like it to lie in memory."""

from collections import defaultdict

from autograd_lite._compile.ir.elementwise import is_native
from autograd_lite._compile.lower.strides import View
from autograd_lite._compile.rewrite.pairs import as_complex
from autograd_lite._core import ELEMENTWISE
from autograd_lite._ops.elementwise import astype
from autograd_lite._ops.indexing import slice_
from autograd_lite._ops.shapes import concatenate, reshape, transpose
from autograd_lite._program.program import Instruction, Program, Var

_REACH = 6  # instructions


def _through(step: Instruction, view: View) -> View | None:
    """The result of a slice, transpose or reshape that needs no copy."""
    if step.op is slice_:
        return view.slice(step.options["key"])
    if step.op is transpose:
        return view.transpose(step.options["axes"])
    return view.reshape(step.outputs[0].shape) if step.op is reshape and view.size else None


def _innermost(view: View) -> int | None:
    return min(view.strided_axes(), key=lambda axis: abs(view.strides[axis]), default=None)


class Lookahead:
    """`views` holds the variables that have been lowered so far, and `destinations` the outputs."""

    def __init__(
        self, program: Program, views: dict[Var, View], destinations: dict[Var, View]
    ) -> None:
        self.views, self.destinations = views, destinations
        self.consumers: dict[Var, list[Instruction]] = defaultdict(list)
        self._joins: dict[Var, tuple[Instruction, int]] = {}
        for step in program.instructions:
            if step.op is concatenate and all(
                x.size and x.dtype == step.outputs[0].dtype for x in step.operands
            ):
                self._joins |= {
                    part: (step, position) for position, part in enumerate(step.operands)
                }
            for var in step.variables():
                self.consumers[var].append(step)

    def wanted_axis(self, var: Var) -> int | None:
        """The axis that is innermost in what `var` will be combined with, or stored in."""
        own = view = View.dense(var.shape, var.dtype)
        for _ in range(_REACH):
            if not self.consumers[var]:
                break
            step = self.consumers[var][0]
            out = step.outputs[0]
            if step.op.family is ELEMENTWISE:
                others = [x for x in step.variables() if x is not var and x.size >= var.size]
                partners = [self.destinations.get(out), *[self._preview(x, _REACH) for x in others]]
                view = view.broadcast_to(out.shape)
                for partner in filter(None, partners):
                    if (axis := _innermost(partner.broadcast_to(out.shape))) is not None:
                        matches = [
                            i for i in own.strided_axes() if own.strides[i] == view.strides[axis]
                        ]
                        return matches[0] if matches else None
            elif moved := _through(step, view):
                view = moved
            else:
                break
            var = out
        return None

    def joined_by(self, var: Var) -> tuple[Instruction, int] | None:
        """A concatenation that takes `var`, perhaps reshaped, and its position there."""
        reshaped = [step.outputs[0] for step in self.consumers[var] if step.op is reshape]
        return next((self._joins[part] for part in (var, *reshaped) if part in self._joins), None)

    def final_place(self, var: Var) -> View | None:
        """The output that `var` is going to be copied to, perhaps reshaped."""
        for step in self.consumers[var] if var.size else ():
            out = step.outputs[0]
            if step.op is astype and out in self.destinations:
                return self.destinations[out]
            reshapes = step.op is as_complex or (step.op is reshape and is_native(var.dtype))
            if reshapes and (place := self.final_place(out)):
                return place.reshape(var.shape)
        return None

    def _preview(self, var: Var, reach: int) -> View | None:
        """A view with the memory order that a variable has, or is going to have."""
        if var in self.views or not reach or var.source is None or not var.source.variables():
            return self.views.get(var)
        step = var.source
        view = self._preview(max(step.variables(), key=lambda x: x.size), reach - 1)
        if view and step.op.family is ELEMENTWISE:
            return view.broadcast_to(var.shape)
        return view and _through(step, view)
