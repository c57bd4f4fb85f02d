"""The exceptions that autograd_lite raises on purpose."""

from typing import Any


class ShapeError(ValueError):
    """An operation got operands whose shapes do not fit together."""


class GradientError(RuntimeError, TypeError):
    """A gradient cannot be computed, or would be lost without notice."""


class TraceError(RuntimeError, TypeError):
    """The function does something that `compile` cannot replay or `vmap` cannot batch."""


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
