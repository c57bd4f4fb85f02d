"""Arithmetic, comparisons and the activations: primitives that work element by element."""

from collections.abc import Callable

import numpy as np

from autograd_lite._core import ELEMENTWISE, Op, Value
from autograd_lite._core.dtypes import is_complex

BROADCAST_SIZE = 2**14  # from this many equal elements, one stands for all
_PLAIN = (np.ndarray, np.generic)


def ufunc_op(
    ufunc: np.ufunc, *rules: Callable[..., Value] | None, formula: str | None = None
) -> Op:
    """The primitive for a ufunc, under its name. Without rules it has no gradient."""
    operands = "a b" if ufunc.nin == 2 else "x"
    return Op(ufunc.__name__, ufunc, ELEMENTWISE, rules, operands=operands, formula=formula)


add = ufunc_op(np.add, lambda g: g, lambda g: g, formula="{a} + {b}")
subtract = ufunc_op(np.subtract, lambda g: g, lambda g: -g, formula="{a} - {b}")
negative = ufunc_op(np.negative, lambda g: -g, formula="-{x}")
multiply = ufunc_op(np.multiply, lambda g, b: g * b, lambda g, a: g * a, formula="{a} * {b}")
# -g * a / b**2 would overflow where b is large and the quotient is not.
divide = ufunc_op(
    np.divide, lambda g, b: g / b, lambda g, b, out: -(g / b) * out, formula="{a} / {b}"
)


def zero_gradient(g: Value) -> Value:
    """The rule of a function that is constant, or constant between its jumps."""
    if g.size < BROADCAST_SIZE:
        return np.zeros_like(g)
    return np.broadcast_to(np.zeros_like(g, shape=()), g.shape)


def promoted(x: Value, g: Value) -> Value:
    """An operand in its gradient's type. In its own, arithmetic could wrap or lose digits."""
    return cast(x, g.dtype) if hasattr(x, "dtype") else x


def _power_base_rule(g: Value, a: Value, b: Value) -> Value:
    if isinstance(b, int | float):
        return zero_gradient(g) if b == 0 else g * (b * (a if b == 2 else a ** (b - 1)))
    b = promoted(b, g)
    # a ** 0 is constant, also at a = 0, where a ** -1 is infinite.
    return g * (b * where((b == 0) & (a == 0), 1, a) ** (b - 1.0))


def _power_exponent_rule(g: Value, a: Value, out: Value) -> Value:
    base = astype(where(a == 0, 1, a), dtype=out.dtype)
    return g * (out * log(base))


power: Op = Op(
    "power",
    # The operator has shortcuts, but NumPy 2.2's ignore the dtype of a NumPy scalar.
    lambda a, b: (
        a**b if type(a) is np.ndarray and a.ndim and type(b) in (int, float) else np.power(a, b)
    ),
    ELEMENTWISE,
    [_power_base_rule, _power_exponent_rule],
    formula="{a} ** {b}",
    batch_shared=lambda mapped, a, b: (  # a bool scalar squared is int64, but an array is int8
        power(a, np.int_(b)) if type(b) is int and a.ndim == 1 and a.dtype == bool else None
    ),
)

exp = ufunc_op(np.exp, lambda g, out: g * out)
log = ufunc_op(np.log, lambda g, x: g / x)
log1p = ufunc_op(np.log1p, lambda g, x: g / (1 + x))
sqrt = ufunc_op(np.sqrt, lambda g, out: g / (2 * out))
tanh = ufunc_op(np.tanh, lambda g, out: g * (1 - out * out))


@np.errstate(over="ignore")  # exp(1000) is infinite, and 1 / inf is the right answer
def _sigmoid(x: Value) -> Value:
    return np.reciprocal(1.0 + np.exp(-1.0 * x))


sigmoid = Op("sigmoid", _sigmoid, ELEMENTWISE, [lambda g, out: g * (out * (1 - out))])


def _only_where(mask: Value, g: Value) -> Value:
    """where(mask, g, 0), several times faster in NumPy. An infinite g gives 0 too, not NaN."""
    return unless_zero(mask, g * mask)


relu = Op("relu", lambda x: np.maximum(x, 0), ELEMENTWISE, [lambda g, out: _only_where(out > 0, g)])


def _sign_rule(g: Value, x: Value, out: Value) -> Value:
    if not is_complex(x):
        return zero_gradient(g)
    # Only the phase moves: d(out) = 1j * out * imag(dx / x).
    return where(x == 0, 0, 1j * imag(g * out) / where(x == 0, 1, x))


sign = ufunc_op(np.sign, _sign_rule)
absolute = Op(
    "abs",
    np.absolute,
    ELEMENTWISE,
    [lambda g, x: g * (conjugate(sign(x)) if is_complex(x) else sign(x))],
)


def _winner_share(g: Value, wins: Value, ties: Value) -> Value:
    return where(ties, g * 0.5, _only_where(wins, g))


maximum = ufunc_op(
    np.maximum,
    lambda g, a, b: _winner_share(g, ~less(a, b), equal(a, b)),
    lambda g, a, b: _winner_share(g, ~less(b, a), equal(a, b)),
)
minimum = ufunc_op(
    np.minimum,
    lambda g, a, b: _winner_share(g, ~less(b, a), equal(a, b)),
    lambda g, a, b: _winner_share(g, ~less(a, b), equal(a, b)),
)
where = Op(
    "where",
    np.where,
    ELEMENTWISE,
    [
        None,
        lambda g, condition: where(condition, g, 0),
        lambda g, condition: where(condition, 0, g),
    ],
    operands="condition a b",
)

astype = Op("astype", lambda x, dtype: np.asarray(x).astype(dtype), ELEMENTWISE, [lambda g: g])
stop_gradient = Op("stop_gradient", lambda x: x, ELEMENTWISE, formula="{x}", moves_only=True)
conjugate = Op("conj", np.conjugate, ELEMENTWISE, [lambda g: conjugate(g)])
real = Op("real", np.real, ELEMENTWISE, [lambda g: g], moves_only=True)
imag = Op("imag", np.imag, ELEMENTWISE, [lambda g: g * -1j], moves_only=True)


def unless_zero(g: Value, product: Value) -> Value:
    """`zero_wins`, skipped for an array in which a quick look finds no NaN."""
    plain = type(product) is type(g) is np.ndarray or (
        isinstance(product, _PLAIN) and isinstance(g, _PLAIN)
    )
    if plain and 0 < (size := product.size) == g.size and (size < 8192 or not any(product.strides)):
        # argmax finds the first NaN if there is one, and is the quickest scan that NumPy has.
        largest = product.item(product.argmax() if size < 8192 else 0)
        if largest == largest:
            return product
    return zero_wins(g, product)


def _zero_wins(g: Value, product: Value) -> Value:
    undefined = np.isnan(product)
    if not undefined.any() and np.broadcast(g, product).shape == np.shape(product):
        return product
    return np.where(undefined & (g == 0), 0, product)


# A gradient that is exactly zero stays zero when it meets an infinite or NaN local derivative.
# Only the NaNs are replaced: masking every g == 0 would break second derivatives.
zero_wins = Op(
    "zero_wins",
    _zero_wins,
    ELEMENTWISE,
    [None, lambda g, cotangent, product: where(isnan(product) & (cotangent == 0), 0, g)],
    operands="cotangent product",
    formula="{product}",
)


equal = ufunc_op(np.equal, formula="{a} == {b}")
not_equal = ufunc_op(np.not_equal, formula="{a} != {b}")
less = ufunc_op(np.less, formula="{a} < {b}")
less_equal = ufunc_op(np.less_equal, formula="{a} <= {b}")
greater = ufunc_op(np.greater, formula="{a} > {b}")
greater_equal = ufunc_op(np.greater_equal, formula="{a} >= {b}")
bitwise_and = ufunc_op(np.bitwise_and, formula="{a} & {b}")
bitwise_or = ufunc_op(np.bitwise_or, formula="{a} | {b}")
bitwise_xor = ufunc_op(np.bitwise_xor, formula="{a} ^ {b}")
invert = ufunc_op(np.invert, formula="~{x}")
left_shift = ufunc_op(np.left_shift, formula="{a} << {b}")
right_shift = ufunc_op(np.right_shift, formula="{a} >> {b}")
isnan = ufunc_op(np.isnan)
isinf = ufunc_op(np.isinf)
isfinite = ufunc_op(np.isfinite)


def _require(x: Value, ok: Value, error: Callable[[np.ndarray], Exception]) -> Value:
    if not np.asarray(ok).all():
        raise error(np.asarray(x)[~np.asarray(ok)])
    return x


# Passes `x` on if `ok` (of the same shape) holds everywhere, and otherwise raises
# `error(the offending values)`. Unlike an `if`, it also works inside `compile` and `vmap`.
require = Op(
    "require", _require, ELEMENTWISE, [lambda g: g, None], operands="x ok", formula="{x}",
    batch=lambda x, ok, error: require(x, ok, error=error),
    effectful=True, may_raise=True, moves_only=True,
)  # fmt: skip

# The values of `value` with the derivative of `x`, which has the same shape: an unrecorded write.
overwrite = Op(
    "overwrite", lambda x, value: value, ELEMENTWISE, [lambda g: g, None], operands="x value",
    formula="{value}", batch=lambda x, value: overwrite(x, value), composite=True, moves_only=True,
)  # fmt: skip


def cast(x: Value, dtype: np.dtype) -> Value:
    """`x` as `dtype`, keeping the real part if that is a real type."""
    have = x.dtype
    if is_complex(have) and not is_complex(dtype):
        return cast(real(x), dtype)
    return x if have == dtype else astype(x, dtype=dtype)
