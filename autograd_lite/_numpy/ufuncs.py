"""Ufunc methods and keywords."""

from typing import Any

import numpy as np

from autograd_lite._ops.op import Value
from autograd_lite._tensor.overrides import implements
from autograd_lite.errors import UnsupportedError


@implements(np.ufunc)
def _any_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Value:
    """Every use of a ufunc but the plain call of a registered one."""
    raise UnsupportedError(f"{ufunc.__name__}.{method} with {sorted(kwargs)} has no gradient rule.")
