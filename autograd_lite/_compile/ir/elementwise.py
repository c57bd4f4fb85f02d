"""One record for each elementwise operation that has generated code."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._compile.ir import transcendental
from autograd_lite._compile.ir.builder import BOOL, Val
from autograd_lite._core import Op
from autograd_lite._core.dtypes import is_bool, is_exact, is_float
from autograd_lite._ops import elementwise as ew


class Scalar(NamedTuple):
    """The code for one element, which works on vectors too.

    Attributes:
        floats_only: NumPy runs it for other types.
        compares: It computes in its operands' common type, not in its result's.
        cheap: Computing it again costs less than storing and loading it.
        costly: It takes many cycles, so several vectors should overlap.
        inexact: It may round otherwise than NumPy's.
        branches: Its code has branches, so rows cannot be interleaved.
        identity: For a dtype, the value from which a reduction by it starts.
    """

    name: str
    code: Callable[..., Val]
    floats_only: bool = False
    compares: bool = False
    cheap: bool = False
    costly: bool = False
    inexact: bool = False
    branches: bool = False
    identity: Any = None

    @property
    def numpy_time(self) -> float:
        """About how many microseconds NumPy takes per element."""
        return 1e-3 if self.costly or self is WHERE else 3e-4


def is_native(dtype: np.dtype) -> bool:
    """Whether generated code handles this type."""
    return (is_exact(dtype) and dtype.isnative) or dtype in (np.float32, np.float64)


def _bound(dtype: np.dtype, highest: bool) -> float:
    if is_float(dtype):
        return math.inf if highest else -math.inf
    return highest if is_bool(dtype) else np.iinfo(dtype).max if highest else np.iinfo(dtype).min


def _isnan(x: Val) -> Val:
    return x.differs(x)


def _extreme(beats: Callable[[Val, Val], Val]) -> Callable[[Val, Val], Val]:
    def pick(a: Val, b: Val) -> Val:
        winner = beats(a, b).choose(a, b)  # b if either is a NaN
        return _isnan(a).choose(a, winner) if is_float(a) else winner

    return pick


def _absolute(x: Val) -> Val:
    return x.call("fabs") if is_float(x) else (x < 0).choose(-x, x)


def _sign(x: Val) -> Val:
    return (x > 0).choose(1, (x < 0).choose(-1, x.equals(0).choose(0, x)))


def _is(test: Callable[[Val], Val], otherwise: bool) -> Callable[[Val], Val]:
    return lambda x: test(x) if is_float(x) else x.fn.constant(otherwise, BOOL, x.lanes)


def _intrinsic(name: str) -> Callable[..., Val]:
    return lambda x, *others: x.call(name, *others)


def constant_power(x: Val, exponent: Any) -> Val:
    """x to a constant exponent, which is mostly a small integer."""
    if exponent == 0.5:
        return x.call("sqrt")
    if exponent not in range(-1, 5):
        return x.call("pow", exponent)
    if exponent <= 0:
        return 1 / x if exponent else x.like(1)
    return x * x * (x * x) if exponent == 4 else math.prod([x] * (int(exponent) - 1), start=x)


SCALAR_CODE: dict[Any, Scalar] = {}
"""By primitive, or by the ufunc that is its `forward`."""


def _define(key: Op | np.ufunc, code: Callable[..., Val], **traits: Any) -> Scalar:
    SCALAR_CODE[key] = Scalar(key.name if isinstance(key, Op) else key.__name__, code, **traits)
    return SCALAR_CODE[key]


_cheap = functools.partial(_define, cheap=True)
_test = functools.partial(_define, compares=True, cheap=True)
_floating = functools.partial(_define, floats_only=True)
_transcendental = functools.partial(_floating, costly=True, inexact=True)

COPY = SCALAR_CODE[ew.astype] = Scalar("copy", lambda x: x, cheap=True)
ADD = _cheap(np.add, lambda a, b: a | b if a.dtype == BOOL else a + b, identity=lambda dtype: 0)
SUBTRACT = _cheap(np.subtract, operator.sub)
MULTIPLY = _cheap(np.multiply, operator.mul, identity=lambda dtype: 1)
MAXIMUM = _cheap(np.maximum, _extreme(operator.gt), identity=lambda dtype: _bound(dtype, False))
MINIMUM = _cheap(np.minimum, _extreme(operator.lt), identity=lambda dtype: _bound(dtype, True))
WHERE = _cheap(ew.where, Val.choose)
_cheap(np.divide, operator.truediv, floats_only=True)
_cheap(np.negative, operator.neg)
_cheap(np.square, lambda x: x * x)
_cheap(np.absolute, _absolute)
_cheap(ew.relu, lambda x: (x <= 0).choose(0, x))
_cheap(np.bitwise_and, operator.and_)
_cheap(np.bitwise_or, operator.or_)
_cheap(np.invert, operator.invert)

_define(np.sign, _sign)
_define(np.bitwise_xor, operator.xor)
_define(np.logical_and, operator.and_)  # these compute in their result's type, bool
_define(np.logical_or, operator.or_)
_define(np.logical_xor, operator.xor)
_define(np.logical_not, operator.invert)
SHIFTS = _define(np.left_shift, operator.lshift), _define(np.right_shift, operator.rshift)

LESS, AT_LEAST = _test(np.less, operator.lt), _test(np.greater_equal, operator.ge)
ISFINITE = _test(np.isfinite, _is(lambda x: x.call("fabs") < math.inf, True), cheap=False)
_test(np.isinf, _is(lambda x: x.call("fabs").equals(math.inf), False), cheap=False)
_test(np.isnan, _isnan)
_test(np.equal, Val.equals)
_test(np.not_equal, Val.differs)
_test(np.less_equal, operator.le)
_test(np.greater, operator.gt)

POWER = _floating(ew.power, _intrinsic("pow"), inexact=True)
_floating(np.reciprocal, lambda x: 1 / x)
_floating(np.sqrt, _intrinsic("sqrt"), costly=True)
_floating(np.fmod, transcendental.fmod, costly=True, branches=True)
_floating(np.remainder, transcendental.remainder, costly=True, branches=True)
_floating(ew.zero_wins, lambda g, product: g.equals(0).choose(0, product))  # it is 0 or NaN there
for _ufunc in (np.fabs, np.copysign, np.floor, np.ceil, np.trunc, np.rint):
    _floating(_ufunc, _intrinsic(_ufunc.__name__))

_transcendental(np.exp, transcendental.exp)
_transcendental(np.exp2, lambda x: transcendental.exp(x, binary=True))
_transcendental(np.expm1, transcendental.expm1)
_transcendental(np.log, transcendental.log)
_transcendental(np.log1p, transcendental.log1p)
_transcendental(np.tanh, transcendental.tanh)
_transcendental(np.logaddexp, transcendental.logaddexp)
_transcendental(np.logaddexp2, lambda a, b: transcendental.logaddexp(a, b, base=2))
_transcendental(np.hypot, transcendental.hypot)
_transcendental(np.sin, lambda x: transcendental.sine(x, "sin"), branches=True)
_transcendental(np.cos, lambda x: transcendental.sine(x, "cos"), branches=True)
_transcendental(ew.sigmoid, lambda x: 1 / (transcendental.exp(-x) + 1))
