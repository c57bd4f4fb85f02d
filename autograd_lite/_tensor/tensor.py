"""`Tensor`: the core's tensor, with conversions, names, views and writes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Self
from weakref import ref

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike

from autograd_lite._core import TAPE, BaseTensor, Trace, Value, backward, mode, next_level, snapshot
from autograd_lite._core.dtypes import is_exact, is_inexact, is_integer, is_number
from autograd_lite._ops.elementwise import astype, cast, stop_gradient
from autograd_lite._tensor.context import context
from autograd_lite._tensor.labels import Constant, LabelledNode
from autograd_lite._tensor.methods import ArrayMethods
from autograd_lite._tensor.mutability import ARRAY, ELEMENT, is_scalar, mutable, mutable_like
from autograd_lite._tensor.overrides import OVERRIDES
from autograd_lite._tensor.views import ViewLink, refresh
from autograd_lite._tensor.writes import slice_writer, write
from autograd_lite.errors import GradientError, ShapeError, UnsupportedError

SCALARS = (float, int, bool, complex)


class Tensor(ArrayMethods):
    """An array that records how it was computed, so that gradients can flow back through it.

    A tensor is a cell that holds an array which never changes: assignment puts a new array in the
    cell. So no write can corrupt what an earlier operation saved.

    >>> W = Tensor([[1.0, -2.0]], requires_grad=True, name="W")
    >>> loss = (W @ np.array([[3.0], [4.0]])).sum()
    >>> loss.backward()
    >>> W.grad.numpy()
    array([[3., 4.]])
    """

    __slots__ = ("_layout", "_name", "_version", "_view")
    _node_type = LabelledNode
    _view: ViewLink | None
    _version: int  # changes with every write, which is how its views notice
    _name: str | None
    _layout: str | None  # the layout of the convolution that this came from, to catch a mix-up

    def __init__(
        self,
        data: Any,
        requires_grad: bool = False,
        name: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if type(requires_grad) is not bool:
            _check_flag(data, requires_grad)
        if isinstance(data, Tensor):
            if not requires_grad or data._current()._trace.level > 0:
                data._refuse_to_drop_gradient("Tensor(t)", "t.copy(), or t.detach() to drop it")
            data = wrap(data.detach())
            data = data if dtype is None else cast(data, np.dtype(dtype))
        else:
            array = as_array(data, dtype).copy(order="K")
            typed = dtype is not None or isinstance(data, ndarray | np.generic)
            if requires_grad and not typed and is_exact(array):
                array = array.astype(np.float64)
            data = wrap(array)
        self._data, self._trace, self._layout = data._data, data._trace, None
        self._node = self._grad = self._view = None
        self._mutability, self._version = ARRAY, 0
        self._name = None if name is None else str(name)
        if requires_grad:
            self.requires_grad = True

    @staticmethod
    def _wrap(value: Value, tape: Trace) -> Tensor:
        return wrap(value)

    @staticmethod
    def _constant(operand: Value) -> Any:
        if isinstance(operand, Tensor):
            return Constant(operand, operand._name)
        return Constant(operand, None) if type(operand) is ndarray else operand

    @staticmethod
    def _reverse_pass(seeds: Any, keep: Any, retain_graph: bool) -> dict[Any, Value]:
        if context.journal is not None:
            context.journal.note_backward()
        deferral = context.deferral
        return (backward if deferral is None else deferral.backward)(seeds, keep, retain_graph)

    def _settled(self) -> Any:
        """What a tensor that wraps this one should hold by now."""
        return self

    def _current(self) -> Tensor:
        """The cell to read or write (a recorder has its own), with a stale view refreshed."""
        if type(data := self._data) is not ndarray and isinstance(data, Tensor):
            settled = data._settled()
            if self._data is data:  # or another thread has written meanwhile
                self._data = settled
        if type(self._data) is ndarray and self._trace is TAPE and context.recorder is not None:
            self = context.recorder.shadow(self)
        if self._trace.finished:
            BaseTensor._current(self)._view = None
        if self._view is not None:
            refresh(self)
        return self

    # Reading

    def _array(self) -> ndarray:
        """The plain array inside, not a copy."""
        value: Any = self
        if context.deferral is not None:
            context.deferral.note_read(self._current()._data)
        while isinstance(value, Tensor):
            value = value._current()
            value = value._trace.lower(value)
        return np.asarray(value)

    def _refuse_to_drop_gradient(self, conversion: str, instead: str) -> None:
        value: Any = self
        while is_tensor(value):
            value = value._current()
            if value._trace.carries_gradient(value):
                raise GradientError(
                    f"{conversion} would silently drop this tensor's gradient. Use {instead}."
                )
            value = value._trace.lower(value) if value._trace.readable else None

    def numpy(self) -> ndarray:
        """The values, as an array of their own."""
        return self._array().copy()

    def item(self) -> Any:
        """The only element, as a Python number."""
        data = self._data
        if type(data) is not ndarray or self._view or context.recorder or context.deferral:
            data = self._array()
        if data.size != 1:
            raise ShapeError(f"item: shape {data.shape} is not one element. Use .numpy().")
        return data.item()

    def tolist(self) -> Any:
        """The values, as nested lists."""
        return self._array().tolist()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> ndarray:
        self._refuse_to_drop_gradient(
            "Converting to a NumPy array",
            ".numpy() or .item() for the values alone, np.stack([t1, t2]) in place of "
            "np.array([t1, t2]), and a Tensor as the target of an assignment",
        )
        if copy is False:
            raise ValueError("a Tensor cannot be read as an array without a copy")
        return np.array(self._array(), dtype)

    def _number(self, conversion: str) -> Any:
        self._refuse_to_drop_gradient(
            f"{conversion}, which math functions and array[i] = t also call,",
            ".item() or .numpy() for the value alone, or NumPy's functions, such as np.exp(t)",
        )
        return self.item()

    def __float__(self) -> Any:
        return float(self._number("float(t)"))

    def __complex__(self) -> complex:
        return complex(self._number("complex(t)"))

    def __int__(self) -> int:
        return int(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __index__(self) -> int:
        if not is_integer(self.dtype) or self.ndim:
            raise UnsupportedError("only a 0-d integer tensor can stand for a Python integer")
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self._array())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or not self.ndim else str(self)

    def __repr__(self) -> str:
        kind = type(self).__name__
        value: Any = self
        while isinstance(value, Tensor) and (value := value._current())._trace.readable:
            value = value._trace.lower(value)
        if isinstance(value, Tensor):
            parts = [f"shape={self.shape}"]
        else:
            parts = [np.array2string(np.asarray(value), separator=", ", prefix=f"{kind}(")]
        parts += [f"dtype={self.dtype}"] * (self.dtype not in (np.float64, np.int64, bool))
        parts += ["requires_grad=True"] * self.requires_grad
        parts += [f"name={self._name!r}"] * (self._name is not None)
        return f"{kind}({', '.join(parts)})"

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.is_leaf or self._current()._trace.level > 0:
            self._refuse_to_drop_gradient("Copying or pickling", "t.copy() or t.detach()")
        leaf = self.requires_grad and self.is_leaf
        arguments = self.__class__, self._array(), leaf, self._name
        return _restore, arguments, (None, {"_mutability": None}) if is_scalar(self) else None

    @property
    def name(self) -> str | None:
        """What drawings and formulas call this tensor."""
        return self._name

    def named(self, name: str) -> Self:
        """Set the name, and return this tensor."""
        self._name = str(name)
        if self._node is not None:
            self._node.name = self._name
        return self

    def detach(self) -> Tensor:
        """The present values, outside the graph. Later writes to either do not reach the other."""
        return mutable_like(self, stop_gradient(self))

    # Gradients

    @property
    def requires_grad(self) -> bool:
        """Whether operations on this tensor are recorded."""
        return self._current()._node is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        cell = self._current()
        if bool(wanted) == (cell._node is not None):
            return
        if not cell.is_leaf or cell._trace is not TAPE:
            raise GradientError(
                "requires_grad can be changed only on a leaf outside any transform. "
                "Use t.detach() to take a computed tensor out of the graph."
            )
        if wanted and not is_inexact(cell):
            raise GradientError(
                f"a {cell.dtype} tensor cannot have a gradient. Use a float type, "
                "such as Tensor(data, requires_grad=True, dtype=float)."
            )
        if context.journal is not None:
            context.journal.note_write(cell)
        cell._view, cell._mutability = None, ARRAY  # a leaf is there to be updated
        cell._adopt(LabelledNode(cell.shape, cell.dtype) if wanted else None)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad`, and return this tensor."""
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded operation made this tensor."""
        return self._node is None or self._node.op is None

    @property
    def grad(self) -> Any:
        """The sum of the gradients that have reached this tensor: a `Tensor`, or None."""
        return self._grad if context.recorder is None else context.recorder.grad(self._current())

    @grad.setter
    def grad(self, value: Any) -> None:
        if value is not None:
            value = as_tensor(value).detach()
            if value.shape != self.shape:
                raise ShapeError(f"grad: shape {value.shape} is not its owner's, {self.shape}.")
            value = mutable(cast(value, self.dtype))
        if context.journal is not None:
            context.journal.note_write(self)
        (self if context.recorder is None else self._current())._grad = value

    def backward(self, grad: Any = None, retain_graph: bool = False) -> None:
        """Add this tensor's gradient to `.grad` of every tracked tensor that it came from.

        Args:
            grad: The gradient of the final result with respect to this tensor; 1 for a scalar.
            retain_graph: Keep what the graph saved, so that another pass can go through it.
        """
        BaseTensor.backward(self, None if grad is None else as_tensor(grad), retain_graph)

    def _add_to_grad(self, g: Value) -> None:
        if context.journal is not None:
            context.journal.note_write(self)
        earlier = self._grad if context.recorder is None else self.grad
        total = self._grad = wrap(g if earlier is None else earlier._current()._data + g)
        total._mutability = ARRAY

    # Writing

    def _adopt(self, node: Any) -> None:
        self._node = node
        if node is not None:
            node.owner, node.name = ref(self), self._name

    def _write(self, fresh: Value) -> None:
        """Take over a value of this shape and dtype that nothing else refers to."""
        write(self._current(), wrap(fresh)._current())

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._mutability is ELEMENT:
            raise UnsupportedError(
                "a single element, as x[i] gives, is a copy, so this write would not reach x. "
                "Write x[i] = value or x.data[i] = value, or use ag.array(x[i])."
            )
        if not is_inexact(self.dtype) and isinstance(value, Tensor):
            value._refuse_to_drop_gradient(f"Writing into a {self.dtype} tensor", "a float target")
        self._write(OVERRIDES[operator.setitem](self, key, value, slice_writer(self._current())))

    def assign(self, value: Any) -> Self:
        """Replace the values, without recording it. `value` must broadcast to this shape."""
        transformed = isinstance(value, Tensor) and value._current()._trace.level > 0
        if transformed and self._trace is TAPE and self._node:
            value._refuse_to_drop_gradient(
                "Assigning to a parameter inside a transform",
                "the tensor itself in the parameter's place, or assign t.detach()",
            )
        with mode.setting(no_grad_level=next_level()):
            self[...] = value
        return self

    @property
    def data(self) -> Tensor:
        """An untracked view: writing to it changes this tensor without recording."""
        alias, cell = mutable(self.detach()), self._current()
        view = cell._view or ViewLink(cell, cell._version, None, 0)
        alias._view = view._replace(no_grad_level=next_level())
        return alias

    @data.setter
    def data(self, value: Any) -> None:
        if np.shape(value) != self.shape:
            raise ShapeError(f"data: shape {np.shape(value)} is not the tensor's, {self.shape}.")
        self.assign(value)


def _check_flag(data: Any, requires_grad: Any) -> None:
    if isinstance(requires_grad, np.bool_ | None):
        return
    if isinstance(data, int | np.integer) or requires_grad not in (0, 1):
        raise UnsupportedError(
            f"Tensor: the second argument is requires_grad, True or False, not {requires_grad!r}. "
            "For a shape write ag.zeros((rows, columns)), and for a type pass dtype=."
        )


def _restore(kind: type[Tensor], array: ndarray, requires_grad: bool, name: str | None) -> Tensor:
    tensor = object.__new__(kind)
    Tensor.__init__(tensor, array, requires_grad, name)
    return tensor


def as_array(data: Any, dtype: DTypeLike | None = None) -> ndarray:
    """Anything array-like as a numeric array in the machine's byte order, not always a copy."""
    if hasattr(data, "mask") and isinstance(data, ndarray):
        raise UnsupportedError("a masked array would lose its mask. Pass array.filled(value).")
    array = np.asarray(data, None if data is None else dtype)  # NumPy would turn None into NaN
    if not is_number(array):
        raise UnsupportedError(
            f"expected numbers, but got {type(data).__name__} of dtype {array.dtype}."
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def wrap(value: Value) -> Tensor:
    """A value that nothing else will write to, as a tensor, without a copy."""
    if type(value) is ndarray and context.recorder is None:
        return TAPE.tensor(value)
    if not isinstance(value, Tensor):
        value = np.asarray(value)
        return TAPE.tensor(value if context.recorder is None else context.recorder.tensor(value))
    return value if value._trace.level >= 0 else TAPE.tensor(snapshot(value))


def is_tensor(value: Any) -> bool:
    """Whether it is a tensor, and not a recorder's stand-in for an array or a float."""
    return isinstance(value, Tensor) and value._trace.level >= 0


def as_setting(value: Any) -> Value:
    """A number as a Python float, which never widens float32, unless it is kept in a tensor."""
    if not isinstance(value, Tensor):
        return float(value)
    return value if is_tensor(value) or value.ndim else value._trace.item(value)


def as_tensor(value: Any) -> Tensor:
    """A tensor as it is, or a copy of anything else."""
    if isinstance(value, Tensor):
        return value if value._trace.level >= 0 else wrap(value)
    tensor = Tensor(value)
    tensor._mutability = None
    return mutable_like(value, tensor)


def as_value(value: Any) -> Value:
    """A tensor as it is, or anything else as an array: something with a shape and a dtype."""
    return value if isinstance(value, Tensor) else as_array(value)


def plain_values(values: Sequence[Value]) -> list[Value] | None:
    """What these tensors hold, or None if a view, transform, recorder or observer is involved."""
    if context.recorder is not None or mode.observers:
        return None
    arrays = []
    for x in values:
        if isinstance(x, Tensor):
            if x._trace is not TAPE or x._view is not None:
                return None
            x = x._data if type(x._data) is ndarray else x._data._settled()
        arrays.append(x)
    return arrays


def duplicate(value: Value) -> Value:
    """A tracked copy, linked to nothing."""
    return astype(value, dtype=value.dtype)


def _of_trace(trace: Trace, data: Any, node: Any = None) -> Tensor:
    tensor = _new(Tensor)
    tensor._data, tensor._trace, tensor._node = data, trace, node
    tensor._grad = tensor._view = tensor._name = tensor._layout = tensor._mutability = None
    tensor._version = 0
    return tensor


_new = object.__new__
Trace.tensor_type, Trace.tensor = Tensor, _of_trace  # type: ignore[method-assign, assignment]
