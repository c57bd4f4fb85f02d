"""The exceptions that autograd_lite raises on purpose."""

from typing import Any

import numpy as np


class ShapeError(ValueError):
    """An operation got operands whose shapes do not fit together."""


class GradientError(RuntimeError, TypeError):
    """A gradient cannot be computed, or would be lost without notice."""


class TraceError(RuntimeError, TypeError):
    """The function does something that `vmap` cannot batch, or a strict `compile` cannot replay."""


class UnsupportedError(TypeError):
    """A NumPy function, keyword or type has no differentiable counterpart."""


class LimitError(ValueError):
    """The input is past one of the documented limits."""


class AnomalyError(FloatingPointError, RuntimeError):
    """An operation made a NaN inside `detect_anomaly`."""


class CheckpointError(ValueError, RuntimeError):
    """A saved state cannot be read, or does not fit what it is loaded into."""


class DistributedError(RuntimeError):
    """MPI is missing, or the ranks of a job disagree on their models or on what comes next."""


class GradcheckError(AssertionError):
    """`gradcheck` did not pass. `report` holds the findings."""

    def __init__(self, report: Any) -> None:
        super().__init__(report)
        self.report = report


def broadcast_hint(*shapes: tuple[int, ...], **options: object) -> str | None:
    """What is wrong with broadcasting these shapes together, if anything."""
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        problem = (
            f"shapes {' and '.join(map(str, shapes))} do not broadcast: counted from the last "
            "axis, sizes must be equal or 1."
        )
        short, long = sorted(shapes[-2:], key=len)
        if short and short == long[::-1]:
            return f"{problem} One is the other's transpose: is a .T missing?"
        if short and short == long[: len(short)]:
            column = short + (1,) * (len(long) - len(short))
            return f"{problem} To line up the first axes, reshape {short} to {column}."
        return f"{problem} Reshape one of them, or use @ if you meant a matrix product."
    return None
