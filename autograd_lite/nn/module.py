"""`Module` and `Parameter`.

A module is an ordinary object. Nothing is registered when an attribute is set: its parameters and
submodules are found by looking through its attributes whenever they are asked for.
"""

from __future__ import annotations

import dataclasses
import inspect
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from autograd_lite._core.dtypes import is_float
from autograd_lite._functions.layouts import HoldsLayout
from autograd_lite._serialize.state import clear_gradients, restore_tensors
from autograd_lite._tensor.context import context
from autograd_lite._tensor.mutability import mutable, read_only
from autograd_lite._tensor.tensor import Tensor, as_tensor
from autograd_lite.errors import UnsupportedError

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class _Returning(Protocol[T_co]):
    """Lets a type checker see that calling a module gives what its `forward` does."""

    @property
    def forward(self) -> Callable[..., T_co]: ...


class Parameter(Tensor):
    """A tensor that a module trains. Python numbers become float32; an array keeps its dtype.

    >>> Parameter([1.0, 2.0])
    Parameter([1., 2.], dtype=float32, requires_grad=True)
    """

    __slots__ = ()

    def __init__(
        self,
        data: Any,
        requires_grad: bool = True,
        name: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if dtype is None and not hasattr(data, "dtype") and not np.iscomplexobj(data):
            dtype = np.float32
        if isinstance(data, Tensor):
            if _is_transformed(data):
                data._refuse_to_drop_gradient(
                    "Inside a transform, Parameter(t)", "t itself, as in layer.weight = t"
                )
            data = data.detach()
        super().__init__(data, requires_grad, name, dtype)


def _is_transformed(value: Any) -> bool:
    return isinstance(value, Tensor) and value._current()._trace.level > 0


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(HoldsLayout):
    """A layer or a model. Subclasses set their parts as attributes and define `forward`.

    Parts inside lists, tuples, dicts and dataclasses count too.

    >>> from autograd_lite import nn
    >>> class Stack(Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.layers = [nn.Linear(3, 4), nn.Linear(4, 2, bias=False)]
    ...     def forward(self, x):
    ...         return self.layers[1](self.layers[0](x))
    >>> list(Stack().state_dict())
    ['layers.0.weight', 'layers.0.bias', 'layers.1.weight']
    """

    training = True
    _buffers: Mapping[str, bool] = {}  # name -> whether it is saved; replaced, never changed
    _optional_state: ClassVar[tuple[str, ...]] = ()  # entries that a loaded state may lack

    def __init__(self) -> None:
        self.training = True

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if (
            isinstance(old, Parameter)
            and isinstance(value, Tensor | np.ndarray)
            and not isinstance(value, Parameter)
            and old.requires_grad
            and not _is_transformed(value)
        ):
            raise UnsupportedError(
                f"{name!r} is a parameter of {type(self).__name__}, and would no longer be trained "
                f"or saved. Write its values with .{name}.assign(value), or replace it with "
                "nn.Parameter(value). To put a plain tensor in its place, `del` it first."
            )
        super().__setattr__(name, value)

    def __call__(self: _Returning[T], *args: Any, **kwargs: Any) -> T:
        outer = context.scope
        context.scope = (self, outer)
        try:
            return self.forward(*args, **kwargs)
        finally:
            context.scope = outer

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(
            f"{type(self).__name__} has no forward method, so it cannot be called."
        )

    forward: Callable[..., Any] = _missing_forward

    # Adding parts

    def add_module(self, name: str, module: Module | None) -> None:
        """Set the attribute `name`, which need not be an identifier."""
        self._register(name, module)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Set the attribute `name`."""
        if param is not None and not isinstance(param, Parameter):
            raise UnsupportedError(f"register_parameter: wrap {name!r} in nn.Parameter(...).")
        self._register(name, param)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Keep a tensor that is not trained. If `persistent`, it is part of `state_dict`."""
        self._register(name, None if tensor is None else mutable(as_tensor(tensor)))
        self._buffers = {**self._buffers, name: persistent}

    def _register(self, name: str, part: Any) -> None:
        if not isinstance(name, str) or not name or "." in name or hasattr(type(self), name):
            raise ValueError(
                f"{name!r} cannot name a part of a {type(self).__name__}: a name is a non-empty "
                "string without a dot, and not that of a method."
            )
        setattr(self, name, part)

    # Finding parts

    def _attributes(self) -> Iterable[tuple[Any, Any]]:
        """Where to look for parts, and under which names."""
        return vars(self).items()

    def _parts(self, kind: type[T]) -> list[tuple[str, T]]:
        """This module's own parameters or direct submodules."""
        return [(name, x) for name, x in _search(self._attributes(), "", ()) if isinstance(x, kind)]

    def _own_buffers(self) -> list[tuple[str, Tensor]]:
        found = [(name, getattr(self, name, None)) for name in self._buffers]
        for name, buffer in found:
            if not isinstance(buffer, Tensor | None):
                raise UnsupportedError(
                    f"the buffer {name!r} of {type(self).__name__} was replaced by a "
                    f"{type(buffer).__name__}. Write to it with .assign(value)."
                )
        return [(name, buffer) for name, buffer in found if buffer is not None]

    def _tree(self, prefix: str, ancestors: tuple[int, ...] = ()) -> Iterator[tuple[str, Module]]:
        """Every path to a module."""
        if id(self) in ancestors:
            raise UnsupportedError(
                f"{prefix!r} refers back to the {type(self).__name__} that owns it. Modules must "
                "form a tree: keep the reference as weakref.ref(owner)."
            )
        yield prefix, self
        for name, child in self._parts(Module):
            yield from child._tree(_join(prefix, name), (*ancestors, id(self)))

    def _children(self) -> list[tuple[str, Module]]:
        """The direct submodules, for callers that recurse and so must not meet a cycle."""
        list(self._tree(""))
        return self._parts(Module)

    def _collect(
        self, own: Callable[[Module], list[tuple[str, T]]], prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, T]]:
        for path, module in self._tree(prefix) if recurse else [(prefix, self)]:
            for name, part in own(module):
                yield _join(path, name), part

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct submodules, with their names."""
        return _unique(self._children())

    def named_modules(
        self, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, with their dotted paths."""
        return _unique(self._tree(prefix), remove_duplicate)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Every parameter, with its dotted path. A tied one comes once."""
        found = self._collect(lambda module: module._parts(Parameter), prefix, recurse)
        return _unique(found, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Every buffer, with its dotted path."""
        return _unique(self._collect(Module._own_buffers, prefix, recurse), remove_duplicate)

    def children(self) -> Iterator[Module]:
        """The direct submodules."""
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        """This module and all below it."""
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Every parameter, once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Every buffer, once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path, such as "layer1.0"."""
        for path, module in self._tree(""):
            if path == target:
                return module
        raise ValueError(f"{type(self).__name__} has no submodule {target!r}")

    # Changing all parts

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call `fn` on every module, each after those below it."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch normalisation to training, or with False to evaluation."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """The same as `train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreeze every parameter, or with False freeze it."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear every parameter's gradient."""
        clear_gradients(self.parameters(), set_to_none)

    def to(self, dtype: DTypeLike) -> Self:
        """Convert the floating-point parameters and buffers in place."""
        if str(dtype).startswith(("cpu", "cuda", "mps")) or not is_float(np.dtype(dtype)):
            raise UnsupportedError(
                f"to: expected a floating-point dtype such as np.float64, not {dtype!r}. "
                "Models always run on the CPU."
            )
        for tensor in [*self.parameters(), *self.buffers()]:
            if is_float(tensor) and tensor.dtype != dtype:
                grad = tensor.grad
                Tensor.__init__(tensor, tensor.detach(), tensor.requires_grad, tensor.name, dtype)
                tensor.grad = grad
        return self

    def float(self) -> Self:
        """The same as `to(np.float32)`."""
        return self.to(np.float32)

    def double(self) -> Self:
        """The same as `to(np.float64)`."""
        return self.to(np.float64)

    # Saving and loading

    def _own_state(self) -> list[tuple[str, Tensor]]:
        saved = [(name, buffer) for name, buffer in self._own_buffers() if self._buffers[name]]
        return [*self._parts(Parameter), *saved]

    def state_dict(self) -> dict[str, Tensor]:
        """A read-only snapshot of the parameters and buffers, by dotted path."""
        return {name: read_only(x) for name, x in self._collect(Module._own_state)}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> IncompatibleKeys:
        """Take over the values of a `state_dict`, or raise and change nothing.

        Tied weights need only one of their names. Unless `strict`, keys may be missing or extra.
        """
        optional = {
            _join(path, name) for path, module in self._tree("") for name in module._optional_state
        }
        targets = dict(self._collect(Module._own_state))
        return IncompatibleKeys(
            *restore_tensors(type(self).__name__, targets, state_dict, strict, optional)
        )

    # Printing

    def extra_repr(self) -> str:
        """The settings to print: the constructor's arguments that differ from their defaults."""
        shown = []
        for name, argument in inspect.signature(type(self).__init__).parameters.items():
            value = vars(self).get(name, argument.default)
            if isinstance(argument.default, bool) and isinstance(value, Tensor | None):
                value = value is not None  # bias=True leaves a tensor, and bias=False leaves None
            if isinstance(value, int | float | str | tuple | None) and value != argument.default:
                shown.append(f"{name}={value!r}")
        return ", ".join(shown)

    def __repr__(self) -> str:
        lines = [f"({name}): {child!r}" for name, child in self._children()]
        if not lines:
            return f"{type(self).__name__}({self.extra_repr()})"
        body = "\n".join(filter(None, [self.extra_repr(), *lines])).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _unique(named: Iterable[tuple[str, T]], distinct: bool = True) -> Iterator[tuple[str, T]]:
    seen = set()
    for name, part in named:
        if id(part) not in seen or not distinct:
            seen.add(id(part))
            yield name, part


def _search(
    entries: Iterable[tuple[Any, Any]], prefix: str, ancestors: tuple[int, ...]
) -> Iterator[tuple[str, Module | Parameter]]:
    """The modules and parameters among `entries` and inside the containers among them."""
    for key, value in entries:
        if isinstance(value, int | float | str | None) or id(value) in ancestors:
            continue
        name, inside = _join(prefix, str(key)), (*ancestors, id(value))
        if isinstance(value, Module | Parameter):
            yield name, value
        elif isinstance(value, Mapping):
            yield from _search(value.items(), name, inside)
        elif isinstance(value, list | tuple | deque):
            yield from _search(enumerate(value), name, inside)
        elif isinstance(value, SimpleNamespace):
            yield from _search(vars(value).items(), name, inside)
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = [(f.name, getattr(value, f.name, None)) for f in dataclasses.fields(value)]
            yield from _search(fields, name, inside)
        elif isinstance(wrapped := getattr(value, "__wrapped__", None), Module):  # a compiled layer
            yield name, wrapped
        elif isinstance(value, set | frozenset) and any(_search(enumerate(value), name, inside)):
            raise UnsupportedError(
                f"{name!r} keeps layers in a set, which has no order to save them in. Use a list."
            )


def blank(*shape: int, dtype: DTypeLike | None = None) -> Parameter:
    """A parameter of zeros, for a layer to initialise."""
    if not all(hasattr(size, "__index__") and size >= 0 for size in shape):
        raise ValueError(f"a layer's sizes must be integers of at least 0, not {shape}")
    return Parameter(np.zeros(shape, dtype or np.float32))
