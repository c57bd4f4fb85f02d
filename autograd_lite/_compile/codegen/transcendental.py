"""exp, log and their relatives on vectors, to about one unit in the last place.

They keep IEEE behaviour for NaN, infinities and subnormal numbers.
"""

import math
from collections.abc import Sequence

import numpy as np

from autograd_lite._compile.codegen.builder import Val

_LN2_HIGH = 0.693359375  # few bits, so that its multiples are exact
_LN2_LOW = -2.1219444005469057e-4  # ln 2 minus that


def _polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    """From the constant term up. Estrin's scheme pairs terms, for a short chain of dependencies."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [high.fma(x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _integer_type(x: Val) -> np.dtype:
    return np.dtype(f"i{x.dtype.itemsize}")


def _clamped(x: Val, low: float, high: float) -> Val:
    x = (x < low).choose(low, x)  # a NaN passes through
    return (x > high).choose(high, x)


def _reduced(x: Val) -> tuple[Val, Val]:
    """(n, exp(r) - 1) for x = n ln 2 + r, with an integer n and |r| <= ln 2 / 2."""
    rounder = 1.5 * 2.0 ** np.finfo(x.dtype).nmant  # adding it leaves an integer in the low bits
    shifted = x.fma(1 / math.log(2), rounder)
    n = shifted - rounder
    r = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))
    degree = 7 if x.dtype.itemsize == 4 else 13
    series = _polynomial(r, [1 / math.factorial(k) for k in range(2, degree + 1)])
    whole = _integer_type(x)
    exponent = shifted.convert("bitcast", whole) - int(x.dtype.type(rounder).view(whole))
    return exponent, series.fma(r * r, r)


def _two_to_the(n: Val, dtype: np.dtype) -> Val:
    info = np.finfo(dtype)
    return ((n + (info.maxexp - 1)) << info.nmant).convert("bitcast", dtype)


def exp(x: Val) -> Val:
    info = np.finfo(x.dtype)
    n, rest = _reduced(_clamped(x, math.log(info.smallest_subnormal) - 1, math.log(info.max) + 1))
    half = n >> 1  # two factors, so that overflow and underflow happen in the last product
    scale = _two_to_the(half, x.dtype)
    return rest.fma(scale, scale) * _two_to_the(n - half, x.dtype)


def _moderate_expm1(x: Val) -> Val:
    n, rest = _reduced(x)
    scale = _two_to_the(n, x.dtype)
    return rest.fma(scale, scale - 1)


def expm1(x: Val) -> Val:
    return (x > 40).choose(exp(x), _moderate_expm1(_clamped(x, -40, 40))).call("copysign", x)


def tanh(x: Val) -> Val:
    size = x.call("fabs")
    grown = _moderate_expm1((size > 20).choose(20, size) * 2)
    return (grown / (grown + 2)).call("copysign", x)


def log(x: Val) -> Val:
    info, whole = np.finfo(x.dtype), _integer_type(x)
    subnormal = x < float(info.smallest_normal)
    bits = subnormal.choose(x * 2.0**64, x).convert("bitcast", whole)
    # x = m * 2**n with m in [sqrt(1/2), sqrt(2))
    n = (bits - int(x.dtype.type(math.sqrt(0.5)).view(whole))) >> info.nmant
    f = (bits - (n << info.nmant)).convert("bitcast", x.dtype) - 1
    n = subnormal.choose(n - 64, n).astype(np.dtype(np.int32)).astype(x.dtype)
    # log m = 2 atanh(s) for s = f / (2 + f), and 2 s = f - s f
    s = f / (f + 2)
    terms = 4 if x.dtype.itemsize == 4 else 10
    series = _polynomial(s * s, [2 / (2 * k + 3) for k in range(terms)])
    result = n.fma(_LN2_HIGH, n.fma(_LN2_LOW, s.fma(series.fma(s * s, -f), f)))
    special = x.equals(0).choose(-math.inf, (x < 0).choose(math.nan, x))
    return ((x > 0) & (x < math.inf)).choose(result, special)


def log1p(x: Val) -> Val:
    rounded = x + 1
    ordinary = (rounded > 0) & (rounded < math.inf)
    return log(rounded) + ordinary.choose((x - (rounded - 1)) / rounded, 0)
