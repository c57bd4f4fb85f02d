"""`Tensor`, `apply`, and the reverse-mode trace that records the graph.

A tensor belongs to a `Trace` and wraps a value of a lower level. Ordinary tensors belong to `TAPE`
(level 0) and wrap an array. Each transform makes a trace of a higher level, and a `Recorder` slips
in below the tape. `apply` hands an operation to the highest trace among its operands, which unwraps
its own tensors, applies the operation again to what was inside, and wraps the result.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Self
from weakref import ref

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike

from autograd_lite._graph.backward import backward
from autograd_lite._graph.mode import mode, next_level, setting
from autograd_lite._graph.node import OUTPUT, Constant, Node, output_options
from autograd_lite._ops.elementwise import astype, cast, overwrite, stop_gradient
from autograd_lite._ops.indexing import slice_
from autograd_lite._ops.op import ELEMENTWISE, Op, Options, Value
from autograd_lite._ops.shapes import concatenate, reshape, split, split_slices
from autograd_lite._tensor.foreign import PLAIN
from autograd_lite._tensor.methods import ArrayMethods
from autograd_lite._tensor.mutability import (
    ARRAY,
    ELEMENT,
    READ_ONLY,
    is_scalar,
    mutable,
    mutable_like,
)
from autograd_lite._tensor.overrides import OVERRIDES
from autograd_lite._tensor.views import View
from autograd_lite.errors import GradientError, ShapeError, UnsupportedError

SCALARS = (float, int, bool, complex)
UNREAD: Any = object()
"""The `_grad` of a recorder's shadow tensor until the recorded function reads or sets it."""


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

    __slots__ = ("__weakref__", "_grad", "_layout", "_name", "_node", "_trace", "_view")
    _trace: Trace
    _node: Node | None
    _grad: Tensor | None
    _view: View | None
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
            data = data.detach()
            data = data if dtype is None else cast(data, np.dtype(dtype))
        else:
            array = as_array(data, dtype).copy(order="K")
            typed = dtype is not None or isinstance(data, ndarray | np.generic)
            if requires_grad and not typed and array.dtype.kind in "iub":
                array = array.astype(np.float64)
            data = wrap(array)
        self._data, self._trace, self._layout = data._data, data._trace, None
        self._node = self._grad = self._view = None
        self._mutability = ARRAY
        self._name = None if name is None else str(name)
        if requires_grad:
            self.requires_grad = True

    def _current(self) -> Tensor:
        """The cell to read or write (a recorder has its own), with stale links refreshed."""
        if mode.recorder is not None and type(self._data) is ndarray and self._trace is TAPE:
            self = mode.recorder.shadow(self)
        while self._trace.finished:  # it has outlived its transform
            inner = wrap(self._trace.lower(self))._current()  # its node keeps its own owner
            self._data, self._trace, self._node = inner._data, inner._trace, inner._node
            self._view = None
        view = self._view
        if view is not None and (root := view.root._current())._data is not view.seen:
            if not view.is_copy():
                with setting(paused=view.paused):
                    self._become(view.read(root) if view.path else root.detach())
                self._view = view._replace(seen=root._data)
            else:
                self._view = None
        return self

    # Reading

    def _array(self) -> ndarray:
        """The plain array inside, not a copy."""
        value: Any = self
        while isinstance(value, Tensor):
            value = value._current()
            value = value._trace.lower(value)
        return np.asarray(value)

    def _refuse_to_drop_gradient(self, conversion: str, instead: str) -> None:
        value: Any = self
        while isinstance(value, Tensor):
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
        if type(data) is not ndarray or self._view is not None or mode.recorder is not None:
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
        if self.dtype.kind not in "iu" or self.ndim:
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
        if wanted and cell.dtype.kind not in "fc":
            raise GradientError(
                f"a {cell.dtype} tensor cannot have a gradient. Use a float type, "
                "such as Tensor(data, requires_grad=True, dtype=float)."
            )
        cell._view, cell._mutability = None, ARRAY  # a leaf is there to be updated
        cell._adopt(Node(cell.shape, cell.dtype) if wanted else None)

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
        if mode.recorder is None:
            return self._grad
        cell = self._current()
        if cell._grad is UNREAD:
            cell._grad = mode.recorder.read_grad(cell)
        return cell._grad

    @grad.setter
    def grad(self, value: Any) -> None:
        if value is not None:
            value = as_tensor(value).detach()
            if value.shape != self.shape:
                raise ShapeError(f"grad: shape {value.shape} is not its owner's, {self.shape}.")
            value = mutable(cast(value, self.dtype))
        (self if mode.recorder is None else self._current())._grad = value

    def backward(self, grad: Any = None, retain_graph: bool = False) -> None:
        """Add this tensor's gradient to `.grad` of every tracked tensor that it came from.

        Args:
            grad: The gradient of the final result with respect to this tensor; 1 for a scalar.
            retain_graph: Keep what the graph saved, so that another pass can go through it.
        """
        cell = self._current()
        given = None if grad is None else as_tensor(grad)._current()
        if cell._trace.level > 0 or (given is not None and given._trace.level > 0):
            raise GradientError(
                "backward() cannot run inside a transform such as grad or vmap. "
                "Return the value, or use ag.grad or ag.vjp on the inner function."
            )
        if cell._node is None:
            raise GradientError(
                "backward: this tensor has no graph. Create its inputs with requires_grad=True, "
                "and compute it outside no_grad."
            )
        if given is None:
            if cell.size != 1 or cell.dtype.kind == "c":
                raise GradientError(
                    f"backward: a {cell.dtype} tensor of shape {cell.shape} is not a real scalar. "
                    "Reduce it first, as in y.sum().backward(), or pass grad."
                )
            seed = np.array(1, cell.dtype).reshape(cell.shape)
        else:
            seed = cast(given._data, cell._node.dtype)
            if seed.shape != cell._node.shape:
                raise ShapeError(f"backward: grad has shape {seed.shape}, not {cell.shape}.")
        for node, g in backward([(cell._node, seed)], _is_held, retain_graph).items():
            if (owner := node.owner()) is not None:
                earlier = owner.grad
                total = owner._grad = wrap(g if earlier is None else earlier._current()._data + g)
                total._mutability = ARRAY

    # Writing

    def _adopt(self, node: Node | None) -> None:
        self._node = node
        if node is not None:
            node.owner, node.name = ref(self), self._name

    def _become(self, fresh: Tensor) -> None:
        self._data, self._trace = fresh._data, fresh._trace
        self._adopt(fresh._node)

    def _write(self, fresh: Value) -> None:
        """Take over a value of this shape and dtype that nothing else refers to."""
        cell, fresh = self._current(), wrap(fresh)._current()
        view, node = cell._view, cell._node
        if cell._mutability is READ_ONLY:
            raise UnsupportedError(
                "a state_dict is a read-only snapshot, so this write would not reach its owner. "
                "Write to the parameter, or put a new value in the dict, as in "
                "state[key] = state[key] * 0.5, and call load_state_dict(state)."
            )
        if view is not None and not view.is_copy():
            with setting(paused=max(view.paused, mode.paused)):
                fresh = fresh if view.paused < 0 else duplicate(fresh)  # drops what is paused
                view.root._write(view.embed(view.root, fresh))
        elif cell._trace.level > 0 and max(cell._trace.level, fresh._trace.level) <= mode.paused:
            with setting(paused=-1):  # new values, under the old derivatives of every level
                cell._become(overwrite(cell, fresh))
            cell._view = None
        elif node is not None and cell._trace.level <= mode.paused:
            if fresh._trace.level > cell._trace.level:
                raise GradientError("a tracked tensor from outside a transform is read-only in it.")
            cell._data = fresh._data if fresh._trace is cell._trace else snapshot(fresh)
            cell._view = None
        elif node is not None and node.op is None and cell._trace is TAPE:
            raise GradientError(
                "cannot write to a leaf that requires a gradient while recording. Update it "
                "inside `with ag.no_grad():` or with .assign(), or write to a .copy() of it."
            )
        elif cell._trace.level < 0:
            cell._trace.overwrite(cell, fresh)
        else:
            fresh._trace.admit(cell)
            cell._become(fresh)
            cell._view = None

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._mutability is ELEMENT:
            raise UnsupportedError(
                "a single element, as x[i] gives, is a copy, so this write would not reach x. "
                "Write x[i] = value or x.data[i] = value, or use ag.array(x[i])."
            )
        if self.dtype.kind not in "fc" and isinstance(value, Tensor):
            value._refuse_to_drop_gradient(f"Writing into a {self.dtype} tensor", "a float target")
        self._write(OVERRIDES[operator.setitem](self, key, value))

    def assign(self, value: Any) -> Self:
        """Replace the values, without recording it. `value` must broadcast to this shape."""
        transformed = isinstance(value, Tensor) and value._current()._trace.level > 0
        if transformed and self._trace is TAPE and self._node:
            value._refuse_to_drop_gradient(
                "Assigning to a parameter inside a transform",
                "the tensor itself in the parameter's place, or assign t.detach()",
            )
        with setting(paused=next_level()):
            self[...] = value
        return self

    @property
    def data(self) -> Tensor:
        """An untracked view: writing to it changes this tensor without recording."""
        alias, cell = mutable(self.detach()), self._current()
        view = cell._view or View(cell, cell._data, None, 0)
        alias._view = view._replace(paused=next_level())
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


def _is_held(node: Node) -> bool:
    owner = node.owner()
    return owner is not None and owner._node is node


def _restore(kind: type[Tensor], array: ndarray, requires_grad: bool, name: str | None) -> Tensor:
    tensor = object.__new__(kind)
    Tensor.__init__(tensor, array, requires_grad, name)
    return tensor


class Trace:
    """One level of interception. See the module's docstring."""

    finished = False  # its transform has returned
    readable = True  # `lower` works

    def __init__(self, level: float | None = None) -> None:
        self.level = next_level() if level is None else level

    def tensor(self, data: Any, node: Node | None = None) -> Tensor:
        """A tensor of this trace. `data` needs `shape`, `dtype`, `ndim` and `size`."""
        tensor = _new(Tensor)
        tensor._data = data
        tensor._trace = self
        tensor._node = node
        tensor._grad = tensor._view = tensor._name = tensor._layout = tensor._mutability = None
        return tensor

    def apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        """Apply `op` to operands of which at least one is this trace's, and none is higher."""
        raise NotImplementedError

    def lower(self, tensor: Tensor) -> Value:
        """The value one level down, or an error if Python may not read it."""
        return tensor._data

    def carries_gradient(self, tensor: Tensor) -> bool:
        """Whether `lower` would lose a derivative."""
        return False

    def admit(self, tensor: Tensor) -> None:
        """Raise if a write may not make `tensor` one of this trace's."""

    def overwrite(self, tensor: Tensor, fresh: Tensor) -> None:
        """Write to a tensor that stands for a plain array."""
        raise NotImplementedError


class Reverse(Trace):
    """Records a `Node` for each operation that a gradient could flow through."""

    def carries_gradient(self, tensor: Tensor) -> bool:
        node = tensor._node
        return node is not None and not node.freed and self.level > mode.paused

    def apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        values, inputs = [], []
        tracked, bit = 0, 1  # one bit per operand
        plain = live = True  # no operand is of a lower level; each is a scalar or has a live node
        for x in operands:
            source = x
            if isinstance(x, Tensor):
                if x._trace is self:
                    x, source = x._data, x._node
                if source is None or source is x:
                    live = False
                else:
                    tracked |= bit
                    if source.saved is None and source.op is not None:
                        live = False
                if type(x) is not ndarray:
                    plain = False
            elif type(x) is ndarray:
                live = False
            values.append(x)
            inputs.append(source)
            bit += bit
        if not plain:
            out = apply(op, values, options)
        elif type(out := op.run(values, options)) is not ndarray:
            out = tuple(map(np.asarray, out)) if op.multiple else np.asarray(out)

        node = None
        if tracked and self.level > mode.paused and (op.multiple or out.dtype.kind in "fc"):
            wanted, needed, saved = op.needs(tracked | bit)
            if needed:
                saved = list(saved)
                for position in needed:
                    if position < 0:
                        saved[position] = out
                    else:  # the caller can still change what we did not unwrap
                        x = values[position]
                        saved[position] = snapshot(x) if x is operands[position] else x
            if wanted:
                sources = tuple(inputs if live else map(_source, operands, inputs))
                shape, dtype = _signatures(out) if op.multiple else (out.shape, out.dtype)
                node = Node(shape, dtype, op, options, sources, wanted, saved, mode.scope)
        if mode.observers and plain:
            for observer in mode.observers:
                observer.forward(op, values, options, out, node)
        if op.multiple:
            return self._outputs(node, out)
        if node is None:
            return self.tensor(out) if self is TAPE else wrap(out)
        node.owner = ref(tensor := self.tensor(out, node))
        return tensor

    def _outputs(self, node: Node | None, parts: Sequence[Value]) -> tuple[Tensor, ...]:
        """An operation's several results, each with a node of its own."""
        tensors, inputs = [], (node,)
        for index, out in enumerate(parts):
            if node is None or out.dtype.kind not in "fc":
                tensors.append(TAPE.tensor(out) if self is TAPE else wrap(out))
                continue
            own = Node(
                out.shape, out.dtype, OUTPUT, output_options(index), inputs, (True,), (), node.scope
            )
            tensors.append(self.tensor(out, own))
            own.owner = ref(tensors[-1])
        return tuple(tensors)


def _source(operand: Value, node: Any) -> Any:
    """What a new node keeps of an operand. `node` is its node, if it is tracked."""
    if type(node) is Node:
        return node.stub() if node.freed else node
    if isinstance(operand, Tensor):
        return Constant(operand, operand._name, ref(operand))
    return Constant(operand, None, ref(operand)) if type(operand) is ndarray else operand


def _signatures(parts: Sequence[Value]) -> tuple[Any, Any]:
    return tuple([part.shape for part in parts]), tuple([part.dtype for part in parts])


TAPE = Reverse(level=0)
_new = object.__new__


def apply(op: Op, operands: Sequence[Value], options: Options) -> Value:
    """Apply a primitive to operands of which at least one is a tensor."""
    top: Trace = TAPE
    layout, ready = None, operands
    ordinary = mode.recorder is None  # then most operations need no preparation
    for x in operands:
        if isinstance(x, Tensor):
            view = x._view
            if x._trace is not TAPE or (view is not None and view[0]._data is not view[1]):
                ordinary = False
            layout = layout or x._layout
        elif type(x) not in PLAIN:
            ordinary = False
    if not ordinary:
        ready = [_prepared(x) for x in operands]
        top = max([x._trace for x in ready if isinstance(x, Tensor)], key=_LEVEL)
    result = top.apply(op, ready, options)
    if op is split:
        for i, slicing in enumerate(split_slices(options["ends"], options["axis"])):
            _link(result[i], ready[0], slice_, slicing)
    elif op.view:
        _link(result, ready[0], op, options)
    elif layout and (op.family is ELEMENTWISE or op is concatenate) and not op.multiple:
        result._layout = layout
    return result


def _link(view: Tensor, base: Tensor, op: Op, options: Options) -> None:
    """Make `view`, which is `op` applied to `base`, follow and pass on writes."""
    if not base._data.ndim and is_scalar(base):  # NumPy makes a new array of a scalar
        return
    if not view._data.ndim:
        view._mutability = ELEMENT if op is slice_ else ARRAY
        if op is slice_:  # x[0] of a vector is a copy in NumPy
            return
    paused = mode.paused
    root, seen, path, before = base._view or (base, base._data, None, paused)
    if path and path[1] is reshape and base._view.is_copy():  # type: ignore[union-attr]
        base._view, root, seen, path, before = None, base, base._data, None, paused
    view._view = _new_view(
        View, (root, seen, [path, op, options, None], before if before > paused else paused)
    )
    if base._layout and op is slice_ and all(type(part) is slice for part in options["key"]):
        view._layout = base._layout


def _prepared(operand: Value) -> Value:
    if isinstance(operand, Tensor):
        return operand._current()
    return (
        operand if type(operand) in PLAIN or isinstance(operand, np.generic) else as_array(operand)
    )


_LEVEL = operator.attrgetter("level")
_new_view = tuple.__new__
Tensor._intercept = staticmethod(apply)  # type: ignore[method-assign]


def as_array(data: Any, dtype: DTypeLike | None = None) -> ndarray:
    """Anything array-like as a numeric array in the machine's byte order, not always a copy."""
    if hasattr(data, "mask") and isinstance(data, ndarray):
        raise UnsupportedError("a masked array would lose its mask. Pass array.filled(value).")
    array = np.asarray(data, None if data is None else dtype)  # NumPy would turn None into NaN
    if array.dtype.kind not in "fciub":
        raise UnsupportedError(
            f"expected numbers, but got {type(data).__name__} of dtype {array.dtype}."
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def wrap(value: Value) -> Tensor:
    """A value that nothing else will write to, as a tensor, without a copy."""
    if type(value) is ndarray and mode.recorder is None:
        return TAPE.tensor(value)
    if not isinstance(value, Tensor):
        value = np.asarray(value)
        return TAPE.tensor(value if mode.recorder is None else mode.recorder.tensor(value))
    return value if value._trace.level >= 0 else TAPE.tensor(snapshot(value))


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
    """These tensors' arrays, or None if a view, transform, recorder or observer is involved."""
    if mode.recorder is not None or mode.observers:
        return None
    arrays = []
    for x in values:
        if isinstance(x, Tensor):
            if x._trace is not TAPE or x._view is not None:
                return None
            x = x._data
        arrays.append(x)
    return arrays


def snapshot(value: Value) -> Value:
    """A value as it is now, safe from later writes to the array or the cell."""
    if isinstance(value, Tensor):
        value = value._current()
        return value._trace.tensor(value._data, value._node)
    return value.copy(order="K") if isinstance(value, ndarray) else value


def duplicate(value: Value) -> Value:
    """A tracked copy, linked to nothing."""
    return astype(value, dtype=value.dtype)
