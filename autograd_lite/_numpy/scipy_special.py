"""The ufuncs of `scipy.special`. Only a caller who has imported SciPy can reach them."""

import importlib
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lite._core import ELEMENTWISE, Op, Value
from autograd_lite._ops import elementwise as ew
from autograd_lite._ops import mathematics, special

_ROOT_PI, _ROOT_2PI = math.sqrt(math.pi), math.sqrt(2 * math.pi)


def _scipy() -> Any:
    return importlib.import_module("scipy.special")


def ignores_errors() -> bool:
    """Whether SciPy's `errstate`, which other threads would not see, asks for nothing."""
    return all(action == "ignore" for kind, action in _scipy().geterr().items() if kind != "memory")


def _op(name: str, *rules: Callable[..., Value]) -> Op:
    return Op(name, lambda *operands: getattr(_scipy(), name)(*operands), ELEMENTWISE, rules)


def _trigamma(x: Value) -> Value:
    """For positive x: twelve terms of the sum of 1 / (x + k)**2, then the asymptotic series."""
    step = 1 / (x + 12)
    bernoulli = [7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6, 1]
    total = step * (special.horner(bernoulli, step * step) + step / 2)
    for k in range(12):
        total += 1 / np.square(x + k)
    return total


def _polygamma(x: Value, order: int) -> Value:
    if order == 1 and np.size(x) > 500 and np.all(x > 0):  # there SciPy's zeta is much slower
        return _trigamma(x)
    return _scipy().zeta(order + 1, x) * ((-1) ** (order + 1) * math.factorial(order))


@np.errstate(all="ignore")
def _logit(x: Value) -> Value:
    """log(x / (1 - x)), as log1p of a positive number, which keeps its digits near x = 1/2."""
    x = ew.cast(x, np.dtype(np.float32 if x.dtype == np.float32 else np.float64))
    lead, lesser = 2 * x - 1, ew.minimum(x, 1 - x)
    size = ew.where(lesser < 1e-30, -ew.log(lesser), ew.log1p(abs(lead) / lesser))
    return ew.where(lead < 0, -size, size)


def _ratio(a: Value, b: Value) -> Value:
    """a / b, and 0 where both are 0."""
    return a / ew.where((a == 0) & (b == 0), 1, b)


polygamma = Op(
    "polygamma", _polygamma, ELEMENTWISE, [lambda g, x, order: g * polygamma(x, order=order + 1)]
)
psi = _op("psi", lambda g, x: g * polygamma(x, order=1))
log_ndtr = _op("log_ndtr", lambda g, x: g * (2 / _ROOT_2PI / erfcx(x / -math.sqrt(2))))
erfcx = _op("erfcx", lambda g, x, out: g * (2 * x * out - 2 / _ROOT_PI))

OPS = [
    polygamma,
    psi,
    log_ndtr,
    erfcx,
    _op("gammaln", lambda g, x: g * psi(x)),
    _op("loggamma", lambda g, x: g * psi(x)),
    _op("gamma", lambda g, x, out: g * (out * psi(x))),
    _op(
        "betaln",
        lambda g, a, b: g * (psi(a) - psi(a + b)),
        lambda g, a, b: g * (psi(b) - psi(a + b)),
    ),
    _op(
        "beta",
        lambda g, a, b, out: g * (out * (psi(a) - psi(a + b))),
        lambda g, a, b, out: g * (out * (psi(b) - psi(a + b))),
    ),
    Op("logit", _logit, ELEMENTWISE, [lambda g, x: g / (x * (1 - x))], composite=True),
    _op("log_expit", lambda g, x: g * ew.sigmoid(-x)),
    _op("xlogy", lambda g, b: g * ew.log(ew.promoted(b, g)), lambda g, a, b: g * _ratio(a, b)),
    _op(
        "xlog1py",
        lambda g, b: g * ew.log1p(ew.promoted(b, g)),
        lambda g, a, b: g * _ratio(a, 1 + b),
    ),
    _op("entr", lambda g, x: g * (-1 - ew.log(x))),
    _op("rel_entr", lambda g, a, b: g * (1 + ew.log(a / b)), lambda g, a, b: g * -_ratio(a, b)),
    _op("erfinv", lambda g, out: g * (_ROOT_PI / 2 * ew.exp(out * out))),
    _op("erfcinv", lambda g, out: g * (-_ROOT_PI / 2 * ew.exp(out * out))),
    _op("ndtr", lambda g, x: g * (ew.exp(-0.5 * (x * x)) / _ROOT_2PI)),
    _op("ndtri", lambda g, out: g * (ew.exp(0.5 * (out * out)) * _ROOT_2PI)),
]
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{op.name: op for op in OPS if op is not polygamma},
    "erf": special.erf,
    "erfc": special.erfc,
    "expit": ew.sigmoid,
    "log1p": ew.log1p,
    "expm1": mathematics.expm1,
    "exp2": mathematics.exp2,
    "cbrt": mathematics.cbrt,
    "i0": lambda x: special.bessel_i(x, order=0),
    "i1": lambda x: special.bessel_i(x, order=1),
}


def find(ufunc: np.ufunc) -> Callable[..., Value] | None:
    """The differentiable version of a ufunc, if it is one of these."""
    is_scipys = getattr(sys.modules.get("scipy.special"), ufunc.__name__, None) is ufunc
    return FUNCTIONS.get(ufunc.__name__) if is_scipys else None
