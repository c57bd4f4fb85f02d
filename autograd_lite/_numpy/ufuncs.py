"""NumPy's ufuncs, and the functions that work element by element."""

from typing import Any

import numpy as np

from autograd_lite._ops import elementwise as ew
from autograd_lite._ops.op import Op, Value
from autograd_lite._tensor.overrides import OVERRIDES, implements
from autograd_lite._tensor.tensor import duplicate
from autograd_lite.errors import UnsupportedError

OVERRIDES.update(
    {op.forward: op for op in vars(ew).values() if type(op) is Op and type(op.forward) is np.ufunc}
)
OVERRIDES.update({np.power: ew.power, np.real: ew.real, np.imag: ew.imag})


@implements(np.ufunc)
def _any_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Value:
    """Every use of a ufunc but the plain call of a registered one."""
    raise UnsupportedError(f"{ufunc.__name__}.{method} with {sorted(kwargs)} has no gradient rule.")


@implements(np.where)
def _where(condition: Value, x: Value, y: Value) -> Value:
    return ew.where(condition, x, y)


@implements(np.astype)
def _astype(x: Value, dtype: Any, copy: bool = True) -> Value:
    return duplicate(x) if copy and x.dtype == dtype else ew.cast(x, np.dtype(dtype))


@implements(np.copy)
def _copy(a: Value) -> Value:
    return duplicate(a)
