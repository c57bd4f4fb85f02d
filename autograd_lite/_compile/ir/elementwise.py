"""The code for each elementwise operation, by its NumPy name."""

import math
import operator
from collections.abc import Callable
from typing import Any

from autograd_lite._compile.ir import transcendental
from autograd_lite._compile.ir.builder import BOOL, Val


def _isnan(x: Val) -> Val:
    return x.differs(x)


def _extreme(beats: Callable[[Val, Val], Val]) -> Callable[[Val, Val], Val]:
    def pick(a: Val, b: Val) -> Val:
        winner = beats(a, b).choose(a, b)  # b if either is a NaN
        return _isnan(a).choose(a, winner) if a.dtype.kind == "f" else winner

    return pick


def _absolute(x: Val) -> Val:
    return x.call("fabs") if x.dtype.kind == "f" else (x < 0).choose(-x, x)


def _sign(x: Val) -> Val:
    return (x > 0).choose(1, (x < 0).choose(-1, x.equals(0).choose(0, x)))


def _is(test: Callable[[Val], Val], otherwise: bool) -> Callable[[Val], Val]:
    return lambda x: test(x) if x.dtype.kind == "f" else x.fn.constant(otherwise, BOOL, x.lanes)


def _intrinsic(name: str) -> Callable[..., Val]:
    return lambda x, *others: x.call(name, *others)


def power(x: Val, exponent: Any) -> Val:
    """With a constant exponent, which is mostly a small integer."""
    if exponent == 0.5:
        return x.call("sqrt")
    if exponent not in range(-1, 5):
        return x.call("pow", exponent)
    if exponent <= 0:
        return 1 / x if exponent else x.like(1)
    return x * x * (x * x) if exponent == 4 else math.prod([x] * (int(exponent) - 1), start=x)


FLOAT_ONLY: dict[str, Callable[..., Val]] = {
    "divide": operator.truediv,
    "reciprocal": lambda x: 1 / x,
    "power": _intrinsic("pow"),
    "exp": transcendental.exp,
    "exp2": lambda x: transcendental.exp(x, binary=True),
    "expm1": transcendental.expm1,
    "log": transcendental.log,
    "log1p": transcendental.log1p,
    "tanh": transcendental.tanh,
    "logaddexp": transcendental.logaddexp,
    "logaddexp2": lambda a, b: transcendental.logaddexp(a, b, base=2),
    "hypot": transcendental.hypot,
    "fmod": transcendental.fmod,
    "remainder": transcendental.remainder,
    "sin": lambda x: transcendental.sine(x, "sin"),
    "cos": lambda x: transcendental.sine(x, "cos"),
    "sigmoid": lambda x: 1 / (transcendental.exp(-x) + 1),
    "zero_wins": lambda g, product: g.equals(0).choose(0, product),  # it is 0 or NaN there
    **{name: _intrinsic(name) for name in ("sqrt", "fabs", "copysign")},
    **{name: _intrinsic(name) for name in ("floor", "ceil", "trunc", "rint")},
}
OPERATIONS: dict[str, Callable[..., Val]] = {
    **FLOAT_ONLY,
    "copy": lambda x: x,
    "add": lambda a, b: a | b if a.dtype == BOOL else a + b,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "square": lambda x: x * x,
    "absolute": _absolute,
    "sign": _sign,
    "relu": lambda x: (x <= 0).choose(0, x),
    "maximum": _extreme(operator.gt),
    "minimum": _extreme(operator.lt),
    "where": Val.choose,
    "equal": Val.equals,
    "not_equal": Val.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "logical_and": operator.and_,  # these compute in their result's type, bool
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.invert,
    "invert": operator.invert,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "isnan": _isnan,
    "isinf": _is(lambda x: x.call("fabs").equals(math.inf), False),
    "isfinite": _is(lambda x: x.call("fabs") < math.inf, True),
}
INEXACT = (
    *("exp", "exp2", "expm1", "log", "log1p", "tanh", "sigmoid", "power", "sin", "cos"),
    *("logaddexp", "logaddexp2", "hypot"),
)
"""The operations that may round otherwise than NumPy's."""
COSTLY = (*[name for name in INEXACT if name != "power"], "sqrt", "fmod", "remainder")
BRANCHING = ("sin", "cos", "fmod", "remainder", "check")
