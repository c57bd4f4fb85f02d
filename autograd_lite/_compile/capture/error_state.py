"""Whether `np.errstate` asks for something that native code cannot do, such as to raise."""

import contextvars

import numpy as np


def _variable() -> contextvars.ContextVar[object]:
    with np.errstate(all="ignore"):
        (variable,) = contextvars.copy_context()
    return variable


ERROR_STATE = contextvars.Context().run(_variable)
"""Where NumPy keeps that state. Reading it is 30 times quicker than `np.geterr`."""


def raises_on_errors() -> bool:
    """Whether a floating-point error should do more than warn."""
    return not {"ignore", "warn"}.issuperset(np.geterr().values())
