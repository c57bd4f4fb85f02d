"""For which operand types an elementwise operation has generated code."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lite._compile.ir.elementwise import SCALAR_CODE, SHIFTS, Scalar, is_native
from autograd_lite._core.dtypes import is_float, is_integer
from autograd_lite._program.program import Instruction, Var


def compared_type(operands: Sequence[Any]) -> np.dtype:
    """The type in which NumPy compares these."""
    samples = [(1.0 if x.weak else x.dtype) if type(x) is Var else x for x in operands]
    dtype = np.result_type(*samples)
    integers = [x for x in operands if type(x) is int]
    if is_integer(dtype) and not all(
        np.iinfo(dtype).min <= n <= np.iinfo(dtype).max for n in integers
    ):
        # NumPy compares with an integer that the type cannot hold by its true value.
        return np.dtype(
            np.int64 if dtype.itemsize < 8 and max(map(abs, integers)) < 2**63 else float
        )
    return dtype


def scalar_code(instruction: Instruction) -> Scalar | None:
    """The code for an elementwise instruction, or None if it has none."""
    op, operands = instruction.op, instruction.operands
    scalar = SCALAR_CODE.get(op) or SCALAR_CODE.get(op.forward)
    if scalar is None or op.multiple:
        return None
    dtype = compared_type(operands) if scalar.compares else instruction.outputs[0].dtype
    if not is_native(dtype) or (scalar.floats_only and not is_float(dtype)):
        return None
    if scalar in SHIFTS and (type(operands[1]) is Var or not 0 <= operands[1] < 8 * dtype.itemsize):
        return None
    if (
        scalar.compares
        and is_float(dtype)
        and not any(is_float(np.dtype(getattr(x, "dtype", type(x)))) for x in operands)
    ):
        return None  # integers that no integer type holds both of
    return scalar
