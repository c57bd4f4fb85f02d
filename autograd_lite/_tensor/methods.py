"""The operators and methods that a tensor shares with `numpy.ndarray`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from autograd_lite._core import BaseTensor, Op, Options
from autograd_lite._ops import elementwise as ew
from autograd_lite._tensor.foreign import PLAIN, operate, overrides
from autograd_lite._tensor.mutability import GIVE_ARRAYS, Mutability, is_scalar, mutable
from autograd_lite._tensor.overrides import OVERRIDES, call_override
from autograd_lite.errors import ShapeError, UnsupportedError

if TYPE_CHECKING:
    from autograd_lite._tensor.tensor import Tensor

    Binary = Callable[[Any, Any], Tensor]

_NO_OPTIONS: Options = {}


def _unary(op: Op) -> Callable[[Any], Tensor]:
    return lambda self: self._apply(op, (self,), _NO_OPTIONS)


def _binary(op: Op, ufunc: np.ufunc | None = None) -> tuple[Binary, Binary]:
    """An operator, and its reflection."""
    general, reflected_general = _binary_ufunc(ufunc or op.forward)

    def method(self: Any, other: Any) -> Any:
        if isinstance(other, BaseTensor) or type(other) in PLAIN:
            return self._apply(op, (self, other), _NO_OPTIONS)
        return general(self, other)

    def reflected(self: Any, other: Any) -> Any:
        if type(other) in PLAIN:
            return self._apply(op, (other, self), _NO_OPTIONS)
        return reflected_general(self, other)

    return method, reflected


def _binary_ufunc(ufunc: Any) -> tuple[Binary, Binary]:
    """The same, for an operand of any type."""

    def method(self: Any, other: Any) -> Any:
        if isinstance(other, BaseTensor) or type(other) in PLAIN:
            return OVERRIDES[ufunc](self, other)
        return operate(ufunc, self, other, reflected=False)

    def reflected(self: Any, other: Any) -> Any:
        if type(other) in PLAIN:
            return OVERRIDES[ufunc](other, self)
        return operate(ufunc, self, other, reflected=True)

    return method, reflected


def _method(function: Any) -> Callable[..., Tensor]:
    def method(*args: Any, **kwargs: Any) -> Any:
        return call_override(function, args, kwargs)

    method.__name__ = function.__name__
    method.__doc__ = f"As `numpy.{function.__name__}`."
    return method


def _in_place(function: Callable[[Any, Any], Any], ufunc: np.ufunc, symbol: str) -> Binary:
    def method(self: Any, other: Any) -> Any:
        if not self._data.ndim and is_scalar(self):
            return function(self, other)
        if type(other) not in PLAIN and overrides(type(other), "__array_ufunc__"):
            return ufunc(self, other, out=self)
        result = function(self, other)
        if result.shape != self.shape:
            raise ShapeError(
                f"{symbol}=: the result has shape {result.shape}, which does not fit in "
                f"{self.shape}. Write x = x {symbol} y for a new tensor."
            )
        if result.dtype != self.dtype:
            if not np.can_cast(result.dtype, self.dtype, "same_kind"):
                raise UnsupportedError(
                    f"{symbol}=: a {result.dtype} result does not fit in a {self.dtype} tensor. "
                    f"Write x = x {symbol} y, or create the tensor with a wider dtype."
                )
            result = ew.cast(result, self.dtype)
        self._write(result)
        return self

    return method


def _overwriting(function: Any) -> Callable[..., None]:
    def method(self: Any, *args: Any, **kwargs: Any) -> None:
        self[...] = call_override(function, (self, *args), kwargs)

    method.__name__ = function.__name__
    method.__doc__ = f"As `numpy.ndarray.{function.__name__}`: in place."
    return method


def _pytorch_only(name: str, instead: str) -> Callable[..., NoReturn]:
    def method(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(f".{name}() is PyTorch's. Tensors follow NumPy: write {instead}.")

    return method


def _packed(arguments: tuple[Any, ...]) -> Any:
    """f(2, 3) and f((2, 3)) mean the same."""
    return arguments[0] if len(arguments) == 1 else arguments


class _NoLength(ShapeError, TypeError):
    """A `TypeError` is how Python and `np.iterable` learn that a value is no sequence."""


class ArrayMethods(BaseTensor):
    """Everything here is a primitive or a NumPy function under another spelling."""

    __slots__ = ("_mutability",)
    _mutability: Mutability | None

    __pandas_priority__ = 5000  # above a DataFrame's, so that `frame - tensor` is left to us

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def size(self) -> int:
        """The number of elements, as in NumPy."""
        return self._data.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise _NoLength("len: a 0-d tensor has no length. Use .item() for its value.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __getitem__(self, key: Any) -> Tensor:
        return OVERRIDES[operator.getitem](self, key)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        for kind in types:
            if not issubclass(kind, BaseTensor) and overrides(kind, "__array_function__"):
                return NotImplemented
        result = call_override(function, args, kwargs)
        return (
            mutable(result)
            if function in GIVE_ARRAYS and isinstance(result, BaseTensor)
            else result
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        for x in (*inputs, *kwargs.get("out", ())) if kwargs else inputs:
            if x is not self and type(x) not in PLAIN and overrides(type(x), "__array_ufunc__"):
                return NotImplemented
        if method == "__call__" and not kwargs and (function := OVERRIDES.get(ufunc)):
            if type(function) is Op:
                return self._apply(function, inputs, _NO_OPTIONS)
            return function(*inputs)
        return OVERRIDES[np.ufunc](ufunc, method, *inputs, **kwargs)

    __neg__, __abs__, __invert__ = _unary(ew.negative), _unary(ew.absolute), _unary(ew.invert)
    __pos__ = _method(np.positive)
    __add__, __radd__ = _binary(ew.add)
    __sub__, __rsub__ = _binary(ew.subtract)
    __mul__, __rmul__ = _binary(ew.multiply)
    __truediv__, __rtruediv__ = _binary(ew.divide)
    __pow__, __rpow__ = _binary(ew.power, np.power)
    __and__, __rand__ = _binary(ew.bitwise_and)
    __or__, __ror__ = _binary(ew.bitwise_or)
    __xor__, __rxor__ = _binary(ew.bitwise_xor)
    __lshift__, __rlshift__ = _binary(ew.left_shift)
    __rshift__, __rrshift__ = _binary(ew.right_shift)
    __matmul__, __rmatmul__ = _binary_ufunc(np.matmul)
    __floordiv__, __rfloordiv__ = _binary_ufunc(np.floor_divide)
    __mod__, __rmod__ = _binary_ufunc(np.remainder)
    __divmod__, __rdivmod__ = _binary_ufunc(np.divmod)
    __lt__, __le__ = _binary(ew.less)[0], _binary(ew.less_equal)[0]
    __gt__, __ge__ = _binary(ew.greater)[0], _binary(ew.greater_equal)[0]
    __eq__, __ne__ = _binary(ew.equal)[0], _binary(ew.not_equal)[0]  # type: ignore[assignment]
    __hash__ = object.__hash__

    __iadd__ = _in_place(operator.add, np.add, "+")
    __isub__ = _in_place(operator.sub, np.subtract, "-")
    __imul__ = _in_place(operator.mul, np.multiply, "*")
    __itruediv__ = _in_place(operator.truediv, np.divide, "/")
    __ipow__ = _in_place(operator.pow, np.power, "**")
    __imatmul__ = _in_place(operator.matmul, np.matmul, "@")
    __ifloordiv__ = _in_place(operator.floordiv, np.floor_divide, "//")
    __imod__ = _in_place(operator.mod, np.remainder, "%")
    __iand__ = _in_place(operator.and_, np.bitwise_and, "&")
    __ior__ = _in_place(operator.or_, np.bitwise_or, "|")
    __ixor__ = _in_place(operator.xor, np.bitwise_xor, "^")
    __ilshift__ = _in_place(operator.lshift, np.left_shift, "<<")
    __irshift__ = _in_place(operator.rshift, np.right_shift, ">>")

    sum, mean, prod = _method(np.sum), _method(np.mean), _method(np.prod)
    max, min, std, var = _method(np.max), _method(np.min), _method(np.std), _method(np.var)
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    all, any, nonzero = _method(np.all), _method(np.any), _method(np.nonzero)
    cumsum, cumprod, dot = _method(np.cumsum), _method(np.cumprod), _method(np.dot)
    clip, round, conj = _method(np.clip), _method(np.round), _method(np.conjugate)
    diagonal, trace, repeat = _method(np.diagonal), _method(np.trace), _method(np.repeat)
    copy, astype, take = _method(np.copy), _method(np.astype), _method(np.take)
    ravel, swapaxes, squeeze = _method(np.ravel), _method(np.swapaxes), _method(np.squeeze)
    searchsorted, choose = _method(np.searchsorted), _method(np.choose)
    argpartition, put = _method(np.argpartition), _method(np.put)
    sort, partition = _overwriting(np.sort), _overwriting(np.partition)
    conjugate, __round__ = conj, round

    def compress(self, condition: Any, *args: Any, **kwargs: Any) -> Tensor:
        """As `numpy.ndarray.compress`."""
        return call_override(np.compress, (condition, self, *args), kwargs)

    def fill(self: Any, value: Any) -> None:
        """Set every element to `value`, as `x[...] = value` does."""
        self[...] = value

    def reshape(self, *shape: Any, **kwargs: Any) -> Tensor:
        """As `numpy.ndarray.reshape`."""
        return call_override(np.reshape, (self, _packed(shape)), kwargs)

    def transpose(self, *axes: Any) -> Tensor:
        """As `numpy.ndarray.transpose`: `axes` lists all the axes in their new order."""
        if len(axes) == 2 and axes[0] in (0, -2) and axes[1] in (1, -1) and self.ndim == 2:
            raise UnsupportedError(
                f"transpose{axes} leaves a matrix as it is in NumPy, but exchanges its axes in "
                f"PyTorch. Write x.T or x.swapaxes{axes} to exchange them, or x.transpose({axes})."
            )
        return OVERRIDES[np.transpose](self, _packed(axes) if axes else None)

    def flatten(self, order: str = "C") -> Tensor:
        """A copy with one axis."""
        if not isinstance(order, str):
            _pytorch_only("flatten(start_dim)", "x.reshape(len(x), -1)")(self)
        return self.ravel(order).copy()

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""
        return self.transpose()

    mT = property(_method(np.matrix_transpose))
    real, imag = property(_method(np.real)), property(_method(np.imag))

    view = _pytorch_only("view", "x.reshape(...)")
    permute = _pytorch_only("permute", "x.transpose(...)")
    unsqueeze = _pytorch_only("unsqueeze", "np.expand_dims(x, axis) or x[:, None]")
    expand = _pytorch_only("expand", "np.broadcast_to(x, shape)")
    contiguous = _pytorch_only("contiguous", "just x: reshape works on any tensor")
    clone = _pytorch_only("clone", "x.copy()")
    dim = _pytorch_only("dim", "x.ndim")
    numel = _pytorch_only("numel", "x.size")
    t = _pytorch_only("t", "x.T")
    split = _pytorch_only("split", "np.split(x, number_of_parts, axis)")
    chunk = _pytorch_only("chunk", "np.array_split(x, number_of_parts, axis)")
    clamp = _pytorch_only("clamp", "x.clip(low, high)")
    gather = _pytorch_only("gather", "np.take_along_axis(x, index, axis)")
    masked_fill = _pytorch_only("masked_fill", "np.where(mask, value, x)")
    pow = _pytorch_only("pow", "x ** exponent")
    exp = _pytorch_only("exp", "ag.exp(x)")
    log = _pytorch_only("log", "ag.log(x)")
    sqrt = _pytorch_only("sqrt", "ag.sqrt(x)")
    abs = _pytorch_only("abs", "abs(x)")
    norm = _pytorch_only("norm", "np.linalg.norm(x)")
    softmax = _pytorch_only("softmax", "ag.softmax(x, axis)")
    float = _pytorch_only("float", "x.astype(np.float32)")
    double = _pytorch_only("double", "x.astype(np.float64)")
    long = _pytorch_only("long", "x.astype(np.int64)")
    relu = _pytorch_only("relu", "ag.relu(x)")
    sigmoid = _pytorch_only("sigmoid", "ag.sigmoid(x)")
    tanh = _pytorch_only("tanh", "ag.tanh(x)")
    to = _pytorch_only("to", "x.astype(dtype); tensors are always on the CPU")
    cpu = _pytorch_only("cpu", "just x: tensors are always on the CPU")
    cuda = _pytorch_only("cuda", "just x: there is no GPU support")
    retain_grad = _pytorch_only("retain_grad", "nothing: every tensor that you hold gets a .grad")
    copy_ = _pytorch_only("copy_", "x.assign(value)")
    fill_ = _pytorch_only("fill_", "x.assign(value)")
    zero_ = _pytorch_only("zero_", "x.assign(0)")
    add_ = _pytorch_only("add_", "x += y")
    mul_ = _pytorch_only("mul_", "x *= y")
