"""Special functions that need nothing but NumPy: erf, erfc, sinc and the Bessel function I."""

import math
from collections.abc import Sequence

import numpy as np

from autograd_lite._core import ELEMENTWISE, Op, Value
from autograd_lite._core.dtypes import is_complex
from autograd_lite._ops.elementwise import absolute, cast, exp, minimum, tanh, where
from autograd_lite._ops.mathematics import floating_dtype, floor
from autograd_lite.errors import UnsupportedError

# Near-minimax polynomials, highest power first, for 32 and 64 bits:
#   _TAIL     exp(x**2) * erfc(x) * (x + 3), in (x - 3) / (x + 3), until erfc underflows
#   _CENTRE   erf(x) / x, in x**2, for x below 0.5
#   _ATANH    arctanh(erf(x)) / x, in x**2, for x below 4
# fmt: off
_TAIL_64 = (
    -1.6131849000325598e-09, -6.384304468234438e-09, 2.4829562265305744e-09,
    4.8813017932609656e-08, 4.009259410305053e-08, -2.3318719338409497e-07,
    -4.0247942021736004e-07, 9.995012088631186e-07, 2.76233565354979e-06, -4.74978324582527e-06,
    -1.7469493531903413e-05, 3.0398391001005668e-05, 0.00010756124911146757,
    -0.0002767778983471239, -0.000548309659577885, 0.003034062007973329, -0.0012124166297047625,
    -0.026827234624950198, 0.11952776128738794, -0.3104672619005527, 0.5902283571041004,
    -0.8833944531698837, 1.0740069070883398,
)
_TAIL_32 = (
    -0.000331862821, -0.00049362845, 0.00308217092, -0.00121794866, -0.0268387951, 0.119526904,
    -0.310466335, 0.590228481, -0.88339447, 1.07400691,
)
_CENTRE_64 = (
    1.4725865480556744e-06, -1.4845849259707869e-05, 0.00012053335124353741,
    -0.0008548297753674966, 0.00522397737302147, -0.026866170632887928, 0.11283791670925353,
    -0.37612638903183476, 1.1283791670955126,
)
_ATANH_32 = (
    1.41852898e-07, -5.66848773e-06, 8.76374037e-05, -0.000619784868, -0.000191830552,
    0.102769056, 1.12837927,
)
# fmt: on


def horner(coefficients: Sequence[float], x: Value) -> Value:
    """The value of a polynomial whose highest power comes first."""
    total = coefficients[0] * x
    for coefficient in coefficients[1:-1]:
        total = (total + coefficient) * x
    return total + coefficients[-1]


def _in_working_precision(name: str, x: Value) -> Value:
    """`x` as float32 or float64."""
    dtype = floating_dtype(x)
    if is_complex(dtype):
        raise UnsupportedError(f"{name} takes real numbers, not {dtype}.")
    return cast(x if hasattr(x, "dtype") else np.asarray(x), np.promote_types(dtype, np.float32))


def _scaled_tail(size: Value) -> Value:
    """exp(size**2) * erfc(size), for a size that is not negative."""
    inverse = 1 / (size + 3)
    coefficients = _TAIL_32 if size.dtype == np.float32 else _TAIL_64
    return horner(coefficients, (size - 3) * inverse) * inverse


@np.errstate(over="ignore")
def _erf(given: Value) -> Value:
    x = _in_working_precision("erf", given)
    if x.dtype == np.float32:
        return cast(tanh(x * horner(_ATANH_32, minimum(x * x, 16))), floating_dtype(given))
    size = minimum(absolute(x), 6)
    squared = size * size
    outer = 1 - exp(-squared) * _scaled_tail(size)
    return where(size < 0.5, x * horner(_CENTRE_64, squared), where(x < 0, -outer, outer))


def _erfc(given: Value) -> Value:
    x = _in_working_precision("erfc", given)
    size = minimum(absolute(x), 11 if x.dtype == np.float32 else 28)
    # exp magnifies the rounding of size**2, so split off a part whose square is exact.
    head = floor(size * 64) * (1 / 64)
    tail = exp((head - size) * (head + size)) * _scaled_tail(size) * exp(-(head * head))
    return cast(where(x < 0, 2 - tail, tail), floating_dtype(given))


_SLOPE = 2 / math.sqrt(math.pi)
erf = Op("erf", _erf, ELEMENTWISE, [lambda g, x: g * (_SLOPE * exp(-(x * x)))], composite=True)
erfc = Op("erfc", _erfc, ELEMENTWISE, [lambda g, x: g * (-_SLOPE * exp(-(x * x)))], composite=True)


@np.errstate(all="ignore")  # each formula is used only where it holds
def _sinc(x: Value, order: int) -> Value:
    # From y * f = sin(y): y * f(n) + n * f(n - 1) = sin(n)(y). That cancels near 0.
    y = np.pi * x
    waves = np.sin(y), np.cos(y) if order else 0
    divisor = np.where(y == 0, 1, y)
    out = waves[0] / divisor
    if order == 0:
        return np.where(y == 0, 1, out)
    for n in range(1, order + 1):
        out = ((waves[n % 2] if n % 4 < 2 else -waves[n % 2]) - n * out) / divisor
    powers = range(order + 20, order - 1, -1)
    series = [(1, 0, -1, 0)[k % 4] / ((k + 1) * math.factorial(k - order)) for k in powers]
    near = horner(series[order % 2 :: 2], y * y)
    return np.where(abs(y) < 1, near * y if order % 2 else near, out) * np.pi**order


sinc = Op(
    "sinc", _sinc, ELEMENTWISE, [lambda g, x, order: g * sinc(x, order=order + 1)], composite=True
)


def _bessel_i(given: Value, order: int) -> Value:
    # The power series has only positive terms, and they become negligible soon after term |x| / 2.
    half = _in_working_precision("i0", given).astype(np.float64) / 2
    reach = min(float(np.fmax.reduce(np.abs(half), None, initial=0)), 360)
    squared, total = half * half, np.ones_like(half)
    for k in range(int(reach + 7 * math.sqrt(reach)) + 5, 0, -1):
        total *= 1 / (k * (k + order))
        total *= squared
        total += 1
    if order:
        total *= half**order / math.factorial(order)
    return total.astype(floating_dtype(given), copy=False)


def _bessel_i_rule(g: Value, x: Value, order: int) -> Value:
    above = bessel_i(x, order=order + 1)
    return g * (0.5 * (bessel_i(x, order=order - 1) + above) if order else above)


bessel_i = Op("bessel_i", _bessel_i, ELEMENTWISE, [_bessel_i_rule])
