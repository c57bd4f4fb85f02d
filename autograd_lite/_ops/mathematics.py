"""The rest of NumPy's ufuncs: trigonometry, other bases, rounding and remainders."""

import math

import numpy as np

from autograd_lite._core import ELEMENTWISE, Op, Value
from autograd_lite._core.dtypes import dtype_of, is_inexact
from autograd_lite._ops.elementwise import (
    exp,
    isnan,
    maximum,
    minimum,
    promoted,
    sigmoid,
    sign,
    sqrt,
    stop_gradient,
    ufunc_op,
    where,
    zero_gradient,
)

_LN2, _LN10 = math.log(2), math.log(10)


square = ufunc_op(np.square, lambda g, x: g * (2 * x), formula="{x} ** 2")
reciprocal = ufunc_op(np.reciprocal, lambda g, out: -(g * out) * out, formula="1 / {x}")
cbrt = ufunc_op(np.cbrt, lambda g, out: g / (3 * (out * out)))
exp2 = ufunc_op(np.exp2, lambda g, out: g * (out * _LN2))
expm1 = ufunc_op(np.expm1, lambda g, x: g * exp(x))  # out + 1 has no digits left where x << 0
log2 = ufunc_op(np.log2, lambda g, x: g / x / _LN2)
log10 = ufunc_op(np.log10, lambda g, x: g / x / _LN10)


sin = ufunc_op(np.sin, lambda g, x: g * cos(x))
cos = ufunc_op(np.cos, lambda g, x: g * -sin(x))
tan = ufunc_op(np.tan, lambda g, out: g * (1 + out * out))
arcsin = ufunc_op(np.arcsin, lambda g, x: g / sqrt((1 - x) * (1 + x)))
arccos = ufunc_op(np.arccos, lambda g, x: g / -sqrt((1 - x) * (1 + x)))
arctan = ufunc_op(np.arctan, lambda g, x: g / (1 + x * x))
sinh = ufunc_op(np.sinh, lambda g, x: g * cosh(x))
cosh = ufunc_op(np.cosh, lambda g, x: g * sinh(x))
arcsinh = ufunc_op(np.arcsinh, lambda g, out: g / cosh(out))  # sqrt(1 + x * x) would overflow
arccosh = ufunc_op(np.arccosh, lambda g, x: g / sqrt(x - 1) / sqrt(x + 1))
arctanh = ufunc_op(np.arctanh, lambda g, x: g / ((1 - x) * (1 + x)))


def nonzero_or_inf(length: Value) -> Value:
    """A divisor that makes the gradient 0 at the kink where a length is 0."""
    return where(length == 0, np.inf, length)


def _over_squared_length(g: Value, side: Value, a: Value, b: Value) -> Value:
    """g * side / (a**2 + b**2). Any scale gives the same result; this one cannot overflow."""
    a, b = promoted(a, g), promoted(b, g)
    scale = nonzero_or_inf(stop_gradient(maximum(abs(a), abs(b))))
    return g * (side / scale / maximum(square(a / scale) + square(b / scale), 0.5) / scale)


hypot = ufunc_op(
    np.hypot,
    lambda g, a, out: g * (a / nonzero_or_inf(out)),
    lambda g, b, out: g * (b / nonzero_or_inf(out)),
)
arctan2 = ufunc_op(
    np.arctan2,
    lambda g, a, b: _over_squared_length(g, b, a, b),
    lambda g, a, b: _over_squared_length(-g, a, a, b),
)


def _difference(a: Value, b: Value) -> Value:
    """a - b, with 0 where both are the same infinity."""
    gap = a - b
    return where(isnan(gap) & (a == b), 0, gap)


logaddexp = ufunc_op(
    np.logaddexp,
    lambda g, a, b: g * sigmoid(_difference(a, b)),
    lambda g, a, b: g * sigmoid(_difference(b, a)),
)
logaddexp2 = ufunc_op(
    np.logaddexp2,
    lambda g, a, b: g * sigmoid(_difference(a, b) * _LN2),
    lambda g, a, b: g * sigmoid(_difference(b, a) * _LN2),
)


def _share_if_chosen(g: Value, own: Value, other: Value, out: Value) -> Value:
    return where(own == other, g * 0.5, g * (own == out))


_EXTREME_RULES = (
    lambda g, a, b, out: _share_if_chosen(g, a, b, out),
    lambda g, a, b, out: _share_if_chosen(g, b, a, out),
)
fmax = ufunc_op(np.fmax, *_EXTREME_RULES)
fmin = ufunc_op(np.fmin, *_EXTREME_RULES)

# On a bound, the whole gradient goes to `x`, as in PyTorch.
clip = Op(
    "clip",
    lambda x, low, high: minimum(maximum(x, low), high),
    ELEMENTWISE,
    [
        lambda g, x, out: g * ((x == out) | isnan(x)),
        lambda g, x, low, high: g * ((x < low) & (low < high)),
        lambda g, x, low, high: g * ((x > high) | ((low >= high) & (x != high))),
    ],
    operands="x low high",
    composite=True,
)

floor = ufunc_op(np.floor, zero_gradient)
ceil = ufunc_op(np.ceil, zero_gradient)
trunc = ufunc_op(np.trunc, zero_gradient)
rint = ufunc_op(np.rint, zero_gradient)
round_ = Op("round", lambda x, decimals: np.round(x, decimals), ELEMENTWISE, [zero_gradient])
floor_divide = ufunc_op(np.floor_divide, zero_gradient, zero_gradient, formula="{a} // {b}")
remainder = ufunc_op(
    np.remainder, lambda g: g, lambda g, a, b, out: g * rint((out - a) / b), formula="{a} % {b}"
)
fmod = ufunc_op(np.fmod, lambda g: g, lambda g, a, b, out: g * rint((out - a) / b))
copysign = ufunc_op(np.copysign, lambda g, a, out: g * (sign(a) * sign(out)), zero_gradient)
heaviside = ufunc_op(np.heaviside, zero_gradient, lambda g, a: g * (a == 0))
nextafter = ufunc_op(np.nextafter, lambda g: g, zero_gradient)
ldexp = ufunc_op(np.ldexp, lambda g, b: ldexp(g, b), None)
binary_exponent = Op("frexp_exponent", lambda x: np.frexp(x)[1], ELEMENTWISE)

logical_and = ufunc_op(np.logical_and)
logical_or = ufunc_op(np.logical_or)
logical_xor = ufunc_op(np.logical_xor)
logical_not = ufunc_op(np.logical_not)
signbit = ufunc_op(np.signbit)
spacing = ufunc_op(np.spacing)
gcd = ufunc_op(np.gcd)
lcm = ufunc_op(np.lcm)
bitwise_count = ufunc_op(np.bitwise_count)


def floating_dtype(*values: Value) -> np.dtype:
    """The dtype that the values promote to, or float64 in place of an integer type."""
    dtype = getattr(values[0], "dtype", None) if len(values) == 1 else None
    dtype = dtype_of(*values) if dtype is None else dtype
    return dtype if is_inexact(dtype) else np.dtype(np.float64)
