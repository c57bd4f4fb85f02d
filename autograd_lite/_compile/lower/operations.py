"""Which elementwise instructions have generated code, and the type that each computes in."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_lite._compile.ir.elementwise import FLOAT_ONLY, OPERATIONS
from autograd_lite._ops import elementwise as ew
from autograd_lite._program.program import Instruction, Var

_OWN = {
    ew.astype: "copy",
    ew.where: "where",
    ew.relu: "relu",
    ew.sigmoid: "sigmoid",
    ew.power: "power",
    ew.zero_wins: "zero_wins",
}


def _common_type(operands: Sequence[Any]) -> np.dtype:
    samples = [(1.0 if x.weak else x.dtype) if type(x) is Var else x for x in operands]
    dtype = np.result_type(*samples)
    integers = [x for x in operands if type(x) is int]
    if dtype.kind in "iu" and not all(
        np.iinfo(dtype).min <= n <= np.iinfo(dtype).max for n in integers
    ):
        # NumPy compares with an integer that the type cannot hold by its true value.
        return np.dtype(
            np.int64 if dtype.itemsize < 8 and max(map(abs, integers)) < 2**63 else float
        )
    return dtype


COMPARISONS: dict[str, Callable[[Sequence[Any]], np.dtype]] = {
    **dict.fromkeys(
        ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"], _common_type
    ),
    **dict.fromkeys(["isnan", "isinf", "isfinite"], _common_type),
}
"""The operations that compute in another type than their result's."""


def elementwise_name(instruction: Instruction) -> str | None:
    """The instruction's key in `OPERATIONS`, or None if it has none."""
    op, operands = instruction.op, instruction.operands
    name = _OWN.get(op) or (op.forward.__name__ if type(op.forward) is np.ufunc else None)
    if (
        name not in OPERATIONS
        or op.multiple
        or (op not in _OWN and getattr(np, name) is not op.forward)
    ):
        return None
    dtype = COMPARISONS[name](operands) if name in COMPARISONS else instruction.outputs[0].dtype
    if name in FLOAT_ONLY and dtype.kind != "f":
        return None
    if dtype.kind not in "fiub" or dtype == np.float16:
        return None
    if name in ("left_shift", "right_shift") and (
        type(operands[1]) is Var or not 0 <= operands[1] < 8 * dtype.itemsize
    ):
        return None
    mixed = name in COMPARISONS and dtype.kind == "f"
    if mixed and all(np.result_type(getattr(x, "dtype", type(x))).kind != "f" for x in operands):
        return None  # integers that no integer type holds both of
    return name
