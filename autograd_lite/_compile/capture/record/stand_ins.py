"""The tensors that stand in for a function's arrays and floats while it is recorded."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lite._core import Op, Options, Value
from autograd_lite._objects.source import user_line
from autograd_lite._ops import elementwise as ew
from autograd_lite._ops.mathematics import floor_divide, remainder
from autograd_lite._program.program import Instruction, Program, Var
from autograd_lite._program.recorder import Recorder
from autograd_lite._tensor.context import context
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.errors import TraceError

OPERATORS: dict[Op, Any] = {
    ew.add: operator.add, ew.subtract: operator.sub, ew.multiply: operator.mul,
    ew.divide: operator.truediv, ew.power: operator.pow, ew.negative: operator.neg,
    ew.absolute: abs, ew.less: operator.lt, ew.less_equal: operator.le, ew.greater: operator.gt,
    ew.greater_equal: operator.ge, ew.equal: operator.eq, ew.not_equal: operator.ne,
}  # fmt: skip
"""The arithmetic on scalar inputs that a guard can repeat in Python."""


def is_stand_in(value: Any) -> bool:
    """Whether a value belongs to a recording."""
    return issubclass(type(value), Tensor) and isinstance(value._trace, Rehearsal)


class _Scalar(Tensor):
    """Raises where a tensor would quietly act unlike a float: as a key."""

    __slots__ = ()

    def __hash__(self) -> int:
        return hash(self.item())

    def __bool__(self) -> bool:
        return bool(self != 0)


class Rehearsal(Recorder):
    """Lets Python compare scalar inputs, as in `if momentum:`, and notes each answer."""

    readable = True  # so that `repr` tries to read, and fails, where it would print the shape

    def __init__(self) -> None:
        super().__init__()
        self.conditions: dict[Var, bool] = {}
        self.trial_failed = False  # an operation raised on the examples, as it may not on others
        self._given: dict[Var, Value] = {}
        self._scalars: dict[Var, Value] = {}  # those that follow from the scalar inputs alone

    def stand_in(self, value: Value) -> Tensor:
        """A new input, for an array or a float."""
        tensor = self.input(value)
        self._given[tensor._data] = value
        if type(value) is not np.ndarray:
            tensor.__class__, self._scalars[tensor._data] = _Scalar, value
        return tensor

    def apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        if context.recorder is not self:  # another thread, or a custom operation, has found one
            return op(*[self.lower(x) if self.owns(x) else x for x in operands], **options)
        return super().apply(op, operands, options)

    def record(self, op: Op, operands: list[Any], options: Options) -> list[Any]:
        outputs = super().record(op, operands, options)
        if op in OPERATORS and not outputs[0].shape:
            values = [self._scalars.get(x) if type(x) is Var else x for x in operands]
            if all(isinstance(x, int | float | np.floating) for x in values):
                self._scalars[outputs[0]] = OPERATORS[op](*values)
        return outputs

    def _try_out(self, op: Op, operands: list[Any], options: Options) -> list[Var]:
        try:
            return super()._try_out(op, operands, options)
        except Exception:
            self.trial_failed = True
            raise

    def item(self, scalar: Tensor) -> Value:
        result = super().item(scalar)
        if type(scalar._data) is Var and scalar._data in self._scalars:
            self._scalars[result._data] = float(self._scalars[scalar._data])
        return result

    def lower(self, tensor: Tensor) -> Value:
        var = tensor._data
        if type(var) is Var and var.dtype == bool and var in self._scalars:
            return self.conditions.setdefault(var, bool(self._scalars[var]))
        if type(var) is Var and var in self._given and context.recorder is not self:
            return self._given[var]
        return super().lower(tensor)

    def refuse_numpy_types(self, outputs: list[Any]) -> None:
        """Raise if `%`, `//` or a comparison of floats gave a NumPy type, unlike Python's."""
        steps = self.program.instructions
        if not any(map(_loses_python_type, steps)):
            return
        used = Program([], steps, outputs).without_dead_code(effects=False).uses()
        for step in steps:
            if used[step.outputs[0]] and _loses_python_type(step):
                raise TraceError(f"{user_line()}\nThis computes with a float that changes.")


def _loses_python_type(step: Instruction) -> bool:
    return (step.op in (remainder, floor_divide) or step.outputs[0].dtype == bool) and all(
        x.weak if type(x) is Var else type(x) in (int, float) for x in step.operands
    )
