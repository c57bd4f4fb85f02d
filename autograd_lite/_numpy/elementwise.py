"""The ufuncs, and NumPy's other functions that work element by element."""

from typing import Any

import numpy as np

from autograd_lite._core import Op, Value
from autograd_lite._core.dtypes import dtype_of, is_bool, is_complex, is_float, is_integer
from autograd_lite._numpy.reductions import as_dtype, as_floating
from autograd_lite._numpy.registry import check_cast, composes, refuse_option, values_of
from autograd_lite._ops import elementwise as ew
from autograd_lite._ops import mathematics, special
from autograd_lite._ops.elementwise import cast
from autograd_lite._tensor.mutability import mutable_like
from autograd_lite._tensor.overrides import OVERRIDES, implements
from autograd_lite._tensor.tensor import SCALARS, Tensor, as_array, as_value, duplicate
from autograd_lite._tensor.views import link
from autograd_lite.errors import UnsupportedError

OVERRIDES.update(
    {
        op.forward: op
        for op in (*vars(ew).values(), *vars(mathematics).values())
        if type(op) is Op and type(op.forward) is np.ufunc
    }
)
implements(np.power)(ew.power)
implements(np.positive)(duplicate)
implements(np.real)(lambda val: _part(ew.real, val) if is_complex(val) else val)
implements(np.imag)(lambda val: _part(ew.imag, val))


def _part(op: Op, z: Value) -> Value:
    """A view as in NumPy, so it follows writes to `z`. A write to it raises."""
    part = op(z)
    link(part, z._current(), op, {})
    return part


def as_operand(value: Any) -> Value:
    """An array-like as an operand. A Python scalar stays one, so that it widens nothing."""
    return value if type(value) in SCALARS else as_value(value)


def promoted(*operands: Value) -> np.dtype:
    """As `dtype_of`, but right also for the 0-d tensors that `compile` makes of Python floats."""
    scalars = [x for x in operands if isinstance(x, Tensor) and x.ndim == 0]
    others = [x for x in operands if not isinstance(x, Tensor) or x.ndim]
    strong = [x for x in others if type(x) not in SCALARS]
    total = sum(scalars, np.zeros((), dtype_of(False, *strong)))
    return dtype_of(total, *others)


def _real_floats(name: str, x: Value) -> Value:
    if is_complex(x):
        raise UnsupportedError(f"{name} takes real numbers, not {x.dtype}.")
    return cast(x, np.promote_types(x.dtype, np.float16))


# NumPy's own loops for these three are not vectorised.
@composes(np.fabs)
def _fabs(x: Value) -> Value:
    return ew.absolute(_real_floats("fabs", x))


@composes(np.deg2rad, np.radians)
def _deg2rad(x: Value) -> Value:
    return _real_floats("deg2rad", x) * (np.pi / 180)


@composes(np.rad2deg, np.degrees)
def _rad2deg(x: Value) -> Value:
    return _real_floats("rad2deg", x) * (180 / np.pi)


@composes(np.float_power)
def _float_power(x1: Any, x2: Any) -> Value:
    base, exponent = as_value(x1), as_operand(x2)
    return ew.power(cast(base, dtype_of(np.dtype(np.float64), base, exponent)), exponent)


@composes(np.divmod)
def _divmod(x1: Any, x2: Any) -> tuple[Value, Value]:
    return mathematics.floor_divide(x1, x2), mathematics.remainder(x1, x2)


@composes(np.modf)
def _modf(x: Value) -> tuple[Value, Value]:
    x = _real_floats("modf", x)
    whole = mathematics.trunc(x)
    infinite = ew.isinf(x)
    return ew.where(infinite, 0, x) - ew.where(infinite, 0, whole), whole


@composes(np.frexp)
def _frexp(x: Value) -> tuple[Value, Value]:
    exponent = mathematics.binary_exponent(x)
    return mathematics.ldexp(x, -exponent), exponent


@composes(np.sinc)
def _sinc(x: Value) -> Value:
    return special.sinc(x, order=0)


@composes(np.i0)
def _i0(x: Value) -> Value:
    return special.bessel_i(x, order=0)


@composes(np.round, np.around)
def _round(a: Value, decimals: int = 0, out: Any = None) -> Value:
    if decimals == 0 and is_float(a):
        return mathematics.rint(a)
    return mathematics.round_(a, decimals=decimals)


@composes(np.clip)
def _clip(
    a: Value, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None,
    max: Any = None, dtype: Any = None,
) -> Value:  # fmt: skip
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("clip: pass a_min and a_max, or min= and max=, but not both.")
    a = as_dtype(a, dtype)
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    floor, ceiling = _extremes(a.dtype)
    # A Python integer outside an integer type's range is no bound at all.
    low = floor if low is None or (type(low) is int and low < floor) else low
    high = ceiling if high is None or (type(high) is int and high > ceiling) else high
    clipped = mathematics.clip(a, low, high)
    return clipped if dtype is None else cast(clipped, a.dtype)


def _extremes(dtype: np.dtype) -> tuple[Any, Any]:
    if is_integer(dtype):
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if is_bool(dtype) else (-np.inf, np.inf)


@implements(np.nan_to_num)
def _nan_to_num(
    x: Value, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Value:
    def finite(part: Value) -> Value:
        limits = np.finfo(part.dtype)
        fixed = ew.where(part == np.inf, limits.max if posinf is None else posinf, part)
        fixed = ew.where(part == -np.inf, limits.min if neginf is None else neginf, fixed)
        return cast(ew.where(ew.isnan(part), nan, fixed), part.dtype)

    if is_complex(x):
        result = finite(x.real) + 1j * finite(x.imag)
    else:
        result = finite(x) if is_float(x) else duplicate(x)
    if copy:
        return result
    x[...] = result
    return x


@composes(np.angle)
def _angle(z: Value, deg: bool = False) -> Value:
    angle = mathematics.arctan2(z.imag if is_complex(z) else 0, z.real)
    return _rad2deg(angle) if deg else angle


@implements(np.real_if_close)
def _real_if_close(a: Value, tol: float = 100) -> Value:
    real = is_complex(a) and not is_complex(np.real_if_close(values_of(a), tol))
    return a.real if real else a


@implements(np.astype)
def _astype(
    x: Value, dtype: Any, *, copy: bool = True, casting: str = "unsafe", device: Any = None
) -> Value:
    refuse_option("astype", "device", device, None, "cpu")
    dtype = as_array(np.empty(0, dtype)).dtype
    check_cast("astype", x.dtype, dtype, casting)
    if x.dtype == dtype:
        return mutable_like(x, duplicate(x)) if copy else x
    return mutable_like(x, x != 0 if is_bool(dtype) else cast(x, dtype))


@implements(np.copy)
def _copy(a: Value, order: str = "K", subok: bool = False) -> Value:
    return mutable_like(a, duplicate(a))


@composes(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Value:
    a, b = (ew.stop_gradient(x) if isinstance(x, Tensor) else as_operand(x) for x in (a, b))
    b = b if type(b) in SCALARS else as_floating(b)
    with np.errstate(invalid="ignore"):
        close = ((abs(a - b) <= atol + rtol * abs(b)) & ew.isfinite(b)) | (a == b)
    return close | (ew.isnan(a) & ew.isnan(b)) if equal_nan else close


@composes(np.isposinf)
def _isposinf(x: Value, out: Any = None) -> Value:
    return x == np.inf


@composes(np.isneginf)
def _isneginf(x: Value, out: Any = None) -> Value:
    return x == -np.inf


implements(np.isreal)(lambda x: x.imag == 0)
implements(np.iscomplex)(lambda x: x.imag != 0)
