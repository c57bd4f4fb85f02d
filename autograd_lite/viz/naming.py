"""Names for a graph's values: given ones, then module paths, then the caller's variables."""

import itertools
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from autograd_lite._tensor.labels import Constant
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.viz.graph import Graph, Item, is_parameter, is_source, scopes

_MAX_CONTAINER = 10_000  # a longer list or dict is data, and is not searched for tensors


def variables_of(frame: FrameType) -> dict[str, Any]:
    """What a frame can see, locals first, without private names such as a notebook's `_`."""
    seen = {**frame.f_locals, **frame.f_globals, **frame.f_locals}
    return {name: x for name, x in seen.items() if name[:1].isalpha() and name != "Out"}


def printable(text: str) -> str:
    """`text` with line breaks and control characters spelled as escapes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class Names:
    """Every name is unique, the gradients' included.

    Attributes:
        given: The names that come from the user.
        paths: By the id of a module, its path.
        unused: The parameters that belong with the graph's own but are not in it.
    """

    def __init__(self, graph: Graph, variables: dict[str, Any]) -> None:
        self.graph = graph
        self.paths: dict[int, str] = {}
        self._by_object: dict[int, str] = {}
        self._expected: dict[int, Tensor] = {}
        self._taken: set[str] = set()
        self._counters: dict[str, Iterator[int]] = {}
        self._names: dict[Item, str] = {}
        self._gradients: dict[Item, str] = {}
        self._read_modules(variables)
        self._read_variables(variables)
        for item in graph.items:
            name = item.name or self._by_object.get(id(graph.holder(item)))
            if name := name or self._copied_from(item, variables):
                self._names[item] = self._unique(name)
        self.given = dict(self._names)
        present = {id(graph.holder(item)) for item in graph.sources}
        self.unused = [
            (x.name or self._by_object[key], x)
            for key, x in self._expected.items()
            if key not in present and x.requires_grad
        ]

    def _read_modules(self, variables: dict[str, Any]) -> None:
        innermost = {id(node.scope): node for node in self.graph.nodes}.values()
        called = [call[0] for node in innermost for call in scopes(node)]
        modules = {id(x): x for x in called if not isinstance(x, str)}
        inner = {id(x) for module in modules.values() for _, x in [*module.named_modules()][1:]}
        roots = [module for key, module in modules.items() if key not in inner]
        by_id = {id(x): name for name, x in reversed(variables.items())}
        several = sum(any(True for _ in root.named_parameters()) for root in roots) > 1
        for root in roots:
            prefix = f"{by_id.get(id(root), type(root).__name__)}." if several else ""
            for path, module in root.named_modules():
                self.paths.setdefault(id(module), (prefix + path).rstrip("."))
            for path, parameter in root.named_parameters():
                self._by_object.setdefault(id(parameter), prefix + path)
                self._expected[id(parameter)] = parameter

    def _read_variables(self, variables: dict[str, Any]) -> None:
        """A dict's key beats a variable, which may be a loop's leftover, and that a list index."""
        leaves = {id(self.graph.holder(x)) for x in self.graph.parameters}
        keyed: list[tuple[str, Any]] = []
        indexed: list[tuple[str, Any]] = []
        for name, container in variables.items():
            if not isinstance(container, dict | list | tuple) or len(container) > _MAX_CONTAINER:
                continue
            entries = container.items() if isinstance(container, dict) else enumerate(container)
            tensors = [(key, x) for key, x in entries if isinstance(x, Tensor | np.ndarray)]
            keyed += [(key, x) for key, x in tensors if isinstance(key, str)]
            indexed += [(f"{name}[{key}]", x) for key, x in tensors if not isinstance(key, str)]
            siblings = {id(x): x for _, x in tensors if isinstance(x, Tensor)}
            if not leaves.isdisjoint(siblings):
                self._expected |= {key: x for key, x in siblings.items() if x.is_leaf}
        for name, x in [*keyed, *variables.items(), *indexed]:
            if isinstance(x, Tensor | np.ndarray):
                self._by_object.setdefault(id(x), name)

    def _copied_from(self, item: Item, variables: dict[str, Any]) -> str | None:
        """Layers copy a plain array into a tensor; its contents still tell which array it was."""
        if not isinstance(item, Constant) or (array := self.graph.array(item)) is None:
            return None
        arrays = ((name, x) for name, x in variables.items() if isinstance(x, np.ndarray))
        same = (name for name, x in arrays if x.shape == array.shape and np.array_equal(x, array))
        return next(same, None) if array.size > 1 else None

    def _unique(self, name: str) -> str:
        if name in self._taken:
            return self.fresh(f"{name}_", start=2)
        self._taken.add(name)
        return name

    def fresh(self, stem: str, start: int = 1) -> str:
        """A name that nothing has yet: `stem` and a number."""
        numbers = self._counters.setdefault(stem, itertools.count(start))
        return self._unique(next(f"{stem}{n}" for n in numbers if f"{stem}{n}" not in self._taken))

    def of(self, item: Item) -> str:
        """The item's name. One that the user did not name gets its own on first request."""
        if item not in self._names:
            stem = "p" if is_parameter(item) else "c" if is_source(item) else "t"
            is_output = item is self.graph.root
            self._names[item] = self._unique("out") if is_output else self.fresh(stem)
        return self._names[item]

    def of_gradient(self, item: Item) -> str:
        """The name of the item's gradient: dW for W."""
        if item not in self._gradients:
            name = self.of(item)
            name = f"d{name}" if name.isidentifier() else f"d({name})"
            self._gradients[item] = self._unique(name)
        return self._gradients[item]
