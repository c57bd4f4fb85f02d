"""exp, log, sin and their relatives on vectors, to within three units in the last place.

They keep IEEE behaviour for NaN, infinities and subnormal numbers.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from autograd_lite._compile.ir.builder import Val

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


def _reduced(x: Val, binary: bool = False) -> tuple[Val, Val]:
    """(n, exp(r) - 1) for exp(x), or 2**x, = 2**n * exp(r), with an integer n and the least r."""
    rounder = 1.5 * 2.0 ** np.finfo(x.dtype).nmant  # adding it leaves an integer in the low bits
    shifted = x + rounder if binary else x.fma(1 / math.log(2), rounder)
    n = shifted - rounder
    r = (x - n) * math.log(2) if binary else n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))
    degree = 7 if x.dtype.itemsize == 4 else 13
    series = _polynomial(r, [1 / math.factorial(k) for k in range(2, degree + 1)])
    whole = _integer_type(x)
    exponent = shifted.convert("bitcast", whole) - int(x.dtype.type(rounder).view(whole))
    return exponent, series.fma(r * r, r)


def _two_to_the(n: Val, dtype: np.dtype) -> Val:
    info = np.finfo(dtype)
    return ((n + (info.maxexp - 1)) << info.nmant).convert("bitcast", dtype)


def exp(x: Val, binary: bool = False) -> Val:
    info, unit = np.finfo(x.dtype), 1 if binary else math.log(2)
    # From exponents, since the smallest number reads as 0 in a process that flushes subnormals.
    low, high = (unit * n for n in (info.minexp - info.nmant - 2, info.maxexp + 1))
    n, rest = _reduced(_clamped(x, low, high), binary)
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


def logaddexp(a: Val, b: Val, base: float = math.e) -> Val:
    ahead = a > b
    gap = a.equals(b).choose(0, ahead.choose(b - a, a - b))  # two equal infinities included
    return log1p(exp(gap * math.log(base))).fma(1 / math.log(base), ahead.choose(a, b))


def hypot(a: Val, b: Val) -> Val:
    a, b, limit = a.call("fabs"), b.call("fabs"), np.finfo(a.dtype).maxexp
    larger, edge, shift = (a > b).choose(a, b), 2.0 ** (0.4 * limit), 2.0 ** int(0.7 * limit)
    # A power of two keeps the squares in range, and changes no digit.
    scale = (larger > edge).choose(1 / shift, (larger < 1 / edge).choose(a.like(shift), 1))
    a, b, infinite = a * scale, b * scale, a.equals(math.inf) | b.equals(math.inf)
    return infinite.choose(math.inf, a.fma(a, b * b).call("sqrt") / scale)


def _unless_any(rare: Val, quick: Val, slow: Callable[[], Val]) -> Val:
    """`quick`, but in the lanes where it does not hold, `slow()`, which calls the C library."""
    fn = quick.fn
    place = fn.stack(quick.lanes * quick.dtype.itemsize)
    place.store(quick)
    with fn.when(rare.any()):
        place.store(rare.choose(slow(), quick))
    return place.load(quick.dtype, quick.lanes)


def fmod(a: Val, b: Val) -> Val:
    """Exact, since a fused multiply-add rounds once and the remainder is representable."""
    top, bottom = a.call("fabs"), b.call("fabs")
    quotient = (top / bottom).call("trunc")
    rest = (-quotient).call("fma", bottom, top)
    rest = (rest < 0).choose(rest + bottom, rest).call("copysign", a)
    ordinary = (quotient < 2.0 ** np.finfo(a.dtype).nmant) & (bottom < math.inf)
    return _unless_any(~ordinary, rest, lambda: a.fn.emit(a.dtype, a.lanes, f"frem {a}, {b.name}"))


def remainder(a: Val, b: Val) -> Val:
    rest = fmod(a, b)
    shifted = ((rest < 0) ^ (b < 0)).choose(rest + b, rest)
    return rest.equals(0).choose(b.like(0).call("copysign", b), shifted)


def _half_pi_pieces() -> list[float]:
    """pi / 2 as a sum of floats. All but the last are so short that their multiples are exact."""
    rest, pieces = Fraction("1.57079632679489661923132169163975144209858469968755291"), []
    for bits in (30, 62, 94):
        pieces.append(Fraction(int(rest * 2**bits), 2**bits))
        rest -= pieces[-1]
    return [*map(float, pieces), float(rest)]


def sine(x: Val, name: str) -> Val:
    """sin or cos, which is sin a quarter turn on. Both are worked out in float64."""
    wide, rounder = x.astype(np.dtype(np.float64)), 1.5 * 2.0**52
    shifted = wide.fma(2 / math.pi, rounder)
    r, turns = wide, shifted - rounder
    for piece in _half_pi_pieces():
        r = turns.fma(-piece, r)
    square, terms = r * r, range(1, 6 if x.dtype.itemsize == 4 else 9)
    odd, even = (
        _polynomial(square, [(-1) ** k / math.factorial(2 * k + extra) for k in terms])
        for extra in (1, 0)
    )
    quarter = shifted.convert("bitcast", np.dtype(np.int64)) + int(name == "cos")
    value = (quarter & 1).equals(0).choose((odd * square).fma(r, r), even.fma(square, 1))
    value = (quarter & 2).equals(0).choose(value, -value).astype(x.dtype)
    value = x.equals(0).choose(x, value) if name == "sin" else value  # keeps the sign of -0
    return _unless_any(~(x.call("fabs") < 1e6), value, lambda: x.call(name))
