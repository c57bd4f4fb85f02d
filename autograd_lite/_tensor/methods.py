"""The operators and methods that a tensor shares with `numpy.ndarray`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from autograd_lite._ops import elementwise as ew
from autograd_lite._ops.op import Interceptor, Op, Options, Shape
from autograd_lite._tensor.overrides import OVERRIDES, call_override
from autograd_lite.errors import ShapeError, UnsupportedError

if TYPE_CHECKING:
    from autograd_lite._tensor.tensor import Tensor

    Binary = Callable[[Any, Any], Tensor]

_NO_OPTIONS: Options = {}


def _unary(op: Op) -> Callable[[Any], Tensor]:
    return lambda self: self._intercept(op, (self,), _NO_OPTIONS)


def _binary(op: Op) -> Binary:
    return lambda self, other: self._intercept(op, (self, other), _NO_OPTIONS)


def _reflected(op: Op) -> Binary:
    return lambda self, other: self._intercept(op, (other, self), _NO_OPTIONS)


def _reflected_function(function: Any) -> Binary:
    return lambda self, other: call_override(function, (other, self), _NO_OPTIONS)


def _method(function: Any) -> Callable[..., Tensor]:
    def method(*args: Any, **kwargs: Any) -> Any:
        return call_override(function, args, kwargs)

    method.__name__ = function.__name__
    method.__doc__ = f"As `numpy.{function.__name__}`."
    return method


def _in_place(function: Callable[[Any, Any], Any], symbol: str) -> Binary:
    def method(self: Any, other: Any) -> Any:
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


class ArrayMethods(Interceptor):
    """Everything here is a primitive or a NumPy function under another spelling."""

    __slots__ = ("_data",)
    _data: Any

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def dtype(self) -> np.dtype:
        return self._data.dtype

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
            raise ShapeError("len: a 0-d tensor has no length. Use .item() for its value.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __getitem__(self, key: Any) -> Tensor:
        return OVERRIDES[operator.getitem](self, key)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call_override(function, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and (function := OVERRIDES.get(ufunc)):
            if type(function) is Op:
                return self._intercept(function, inputs, _NO_OPTIONS)
            return function(*inputs)
        return OVERRIDES[np.ufunc](ufunc, method, *inputs, **kwargs)

    __neg__, __abs__, __invert__ = _unary(ew.negative), _unary(ew.absolute), _unary(ew.invert)
    __pos__ = _method(np.copy)
    __add__, __radd__ = _binary(ew.add), _reflected(ew.add)
    __sub__, __rsub__ = _binary(ew.subtract), _reflected(ew.subtract)
    __mul__, __rmul__ = _binary(ew.multiply), _reflected(ew.multiply)
    __truediv__, __rtruediv__ = _binary(ew.divide), _reflected(ew.divide)
    __pow__, __rpow__ = _binary(ew.power), _reflected(ew.power)
    __and__, __rand__ = _binary(ew.bitwise_and), _reflected(ew.bitwise_and)
    __or__, __ror__ = _binary(ew.bitwise_or), _reflected(ew.bitwise_or)
    __xor__, __rxor__ = _binary(ew.bitwise_xor), _reflected(ew.bitwise_xor)
    __lshift__, __rlshift__ = _binary(ew.left_shift), _reflected(ew.left_shift)
    __rshift__, __rrshift__ = _binary(ew.right_shift), _reflected(ew.right_shift)
    __matmul__, __rmatmul__ = _method(np.matmul), _reflected_function(np.matmul)
    __floordiv__, __rfloordiv__ = _method(np.floor_divide), _reflected_function(np.floor_divide)
    __mod__, __rmod__ = _method(np.remainder), _reflected_function(np.remainder)
    __divmod__, __rdivmod__ = _method(np.divmod), _reflected_function(np.divmod)
    __lt__, __le__ = _binary(ew.less), _binary(ew.less_equal)
    __gt__, __ge__ = _binary(ew.greater), _binary(ew.greater_equal)
    __eq__, __ne__ = _binary(ew.equal), _binary(ew.not_equal)  # type: ignore[assignment]
    __hash__ = object.__hash__

    __iadd__, __isub__ = _in_place(operator.add, "+"), _in_place(operator.sub, "-")
    __imul__, __itruediv__ = _in_place(operator.mul, "*"), _in_place(operator.truediv, "/")
    __ipow__, __imatmul__ = _in_place(operator.pow, "**"), _in_place(operator.matmul, "@")
    __ifloordiv__, __imod__ = _in_place(operator.floordiv, "//"), _in_place(operator.mod, "%")
    __iand__, __ior__ = _in_place(operator.and_, "&"), _in_place(operator.or_, "|")
    __ixor__ = _in_place(operator.xor, "^")
    __ilshift__, __irshift__ = _in_place(operator.lshift, "<<"), _in_place(operator.rshift, ">>")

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
