"""Modules that hold other modules."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, Self

from autograd_lite._tensor.tensor import Tensor
from autograd_lite.errors import UnsupportedError
from autograd_lite.nn.module import Module


def _checked(container: Module, layer: Any) -> Any:
    if isinstance(layer, type) or not callable(layer):
        fix = (
            "Create one by calling the class" if isinstance(layer, type) else "Unpack a list with *"
        )
        raise UnsupportedError(f"{type(container).__name__}: {layer!r} is not a layer. {fix}.")
    return layer


class _NamedLayers(Module):
    """A container whose layers are attributes.

    A module is a layer however it was set. A function is one only if it was added as a layer, or
    has replaced one.
    """

    calls_attributes = True  # by no name that a compiled function's guard could find in the code
    _helpers: frozenset[str] = frozenset()  # the attributes that can be called but are no layers

    def __setattr__(self, name: str, value: Any) -> None:
        is_module = isinstance(getattr(value, "__wrapped__", value), Module)  # or a compiled one
        is_layer = is_module or self._is_layer(name)
        super().__setattr__(name, value)
        if callable(value):
            self._mark(name, is_layer)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a layer, which may also be a function."""
        super().add_module(name, module)
        self._mark(name, is_layer=True)

    def _mark(self, name: str, is_layer: bool) -> None:
        if is_layer == (name in self._helpers):
            self._helpers ^= {name}

    def _is_layer(self, name: str) -> bool:
        return callable(vars(self).get(name)) and name not in self._helpers

    def _by_name(self) -> dict[str, Any]:
        others = {"forward", *self._helpers}  # `forward` may have been replaced
        return {name: x for name, x in vars(self).items() if callable(x) and name not in others}


class ModuleList(Module, MutableSequence[Any]):
    """A list of layers.

    >>> from autograd_lite import nn
    >>> list(ModuleList([nn.ReLU(), nn.Linear(2, 3)]).state_dict())
    ['1.weight', '1.bias']
    """

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self._layers = [_checked(self, layer) for layer in modules or ()]

    def _attributes(self) -> Iterable[tuple[Any, Any]]:
        others = [entry for entry in vars(self).items() if entry[0] != "_layers"]
        return [*enumerate(self._layers), *others]

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layers)

    def __getitem__(self, index: Any) -> Any:
        return ModuleList(self._layers[index]) if isinstance(index, slice) else self._layers[index]

    def __setitem__(self, index: Any, layer: Any) -> None:
        self._layers[index] = _checked(self, layer)

    def __delitem__(self, index: Any) -> None:
        del self._layers[index]

    def __add__(self, other: Iterable[Module]) -> "ModuleList":
        return ModuleList([*self, *other])

    def insert(self, index: int, module: Module) -> None:
        """Put a layer before position `index`."""
        self._layers.insert(index, _checked(self, module))


class ModuleDict(_NamedLayers, MutableMapping[str, Any]):
    """Layers by name. A name also works as an attribute.

    >>> from autograd_lite import nn
    >>> ModuleDict({"head": nn.Linear(2, 3)}).head.weight.shape
    (3, 2)
    """

    __eq__, __hash__ = object.__eq__, object.__hash__  # a mapping would compare by content

    def __init__(self, modules: Mapping[str, Module] | Iterable[Any] | None = None) -> None:
        super().__init__()
        self.update(modules or {})

    def __len__(self) -> int:
        return len(self._by_name())

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name())

    def __getitem__(self, name: str) -> Any:
        return self._by_name()[name]

    def __setitem__(self, name: str, layer: Module) -> None:
        self.add_module(name, _checked(self, layer))

    def __delitem__(self, name: str) -> None:
        if not self._is_layer(name):
            raise KeyError(name)
        delattr(self, name)


class Sequential(_NamedLayers):
    """Layers that run one after the other, given in order or as a dict by name.

    As in PyTorch, a module that is set as an attribute becomes the last layer. A function does not.

    >>> from autograd_lite import nn
    >>> Sequential(nn.Linear(2, 3), nn.ReLU())
    Sequential(
      (0): Linear(in_features=2, out_features=3)
      (1): ReLU()
    )
    """

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        named = len(layers) == 1 and isinstance(layers[0], Mapping)
        for name, layer in layers[0].items() if named else enumerate(layers):
            self.add_module(str(name), _checked(self, layer))

    def forward(self, input: Any) -> Tensor | Any:
        for layer in self._by_name().values():
            input = layer(input)
        return input

    def __len__(self) -> int:
        return len(self._by_name())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._by_name().values())

    def __getitem__(self, index: int | slice) -> Any:
        chosen: Any = list(self._by_name().items())[index]
        return Sequential(dict(chosen)) if isinstance(index, slice) else chosen[1]

    def __setitem__(self, index: int, layer: Module) -> None:
        setattr(self, list(self._by_name())[index], _checked(self, layer))

    def _renumber(self, layers: list[Any]) -> None:
        for name in self._by_name():
            delattr(self, name)
        for position, layer in enumerate(layers):
            self.add_module(str(position), layer)

    def __delitem__(self, index: int | slice) -> None:
        layers = list(self)
        del layers[index]
        self._renumber(layers)

    def insert(self, index: int, module: Module) -> Self:
        """Put a layer before position `index`, and name all layers by their positions."""
        layers = list(self)
        layers.insert(index, _checked(self, module))
        self._renumber(layers)
        return self

    def append(self, module: Module) -> Self:
        """Add a layer at the end."""
        position = len(self)
        while str(position) in vars(self):  # a slice keeps the names that its layers had
            position += 1
        self.add_module(str(position), _checked(self, module))
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add layers at the end."""
        for module in list(modules):
            self.append(module)
        return self
