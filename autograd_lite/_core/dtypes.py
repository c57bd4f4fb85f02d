"""Questions about element types. Each takes a dtype, or a value that has one."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _is_of(kinds: str) -> Callable[[Any], bool]:
    def test(x: Any) -> bool:
        return getattr(x, "dtype", x).kind in kinds

    return test


is_bool, is_integer, is_float, is_complex = map(_is_of, ["b", "iu", "f", "c"])
is_inexact = _is_of("fc")  # only these have gradients
is_exact = _is_of("biu")
is_number = _is_of("biufc")


def dtype_of(*values: Any) -> np.dtype:
    """The dtype that the values promote to. Python scalars never widen it."""
    return np.result_type(*[getattr(value, "dtype", value) for value in values])
