"""Where generated code finds the fields of Python's and NumPy's objects, with a self-test."""

import ctypes
import sys
import sysconfig
import types
from typing import Any

import numpy as np

from autograd_lite._tensor.ownership import UNSHARED, references

REFERENCES = 0
HEAD = object.__basicsize__  # a float's value follows it
TYPE, ITEMS = HEAD - 8, tuple.__basicsize__
DATA, NDIM, SHAPE, _, BASE, DTYPE, FLAGS = range(HEAD, HEAD + 56, 8)
CONTIGUOUS_AND_ALIGNED, WRITEABLE = 0x101, 0x400


def _field(value: object, offset: int, kind: Any = ctypes.c_int64) -> Any:
    return kind.from_address(id(value) + offset).value


def offsets_hold() -> bool:
    """Whether samples have at these offsets what Python says they have."""
    array, flags = np.zeros(6).reshape(2, 3), CONTIGUOUS_AND_ALIGNED | WRITEABLE
    owner, counted = types.SimpleNamespace(array=np.zeros(1)), ctypes.c_int32
    return (
        references(owner.array) == UNSHARED
        and counted.from_address(id(owner.array) + REFERENCES).value == 1
        and (_field(0.25, HEAD, ctypes.c_double), _field((array,), ITEMS)) == (0.25, id(array))
        and [_field(array, offset) for offset in (TYPE, DATA, BASE, DTYPE)]
        == [id(np.ndarray), array.ctypes.data, id(array.base), id(array.dtype)]
        and (_field(array, NDIM, counted), _field(array, FLAGS, counted) & flags) == (2, flags)
        # Only now is it safe to follow a pointer.
        and (ctypes.c_int64 * 2).from_address(_field(array, SHAPE))[:] == [2, 3]
    )


PYTHON_IS_SUPPORTED = (
    sys.implementation.name == "cpython"
    and sys.maxsize > 2**32
    and not sysconfig.get_config_var("Py_GIL_DISABLED")
    and offsets_hold()
)
