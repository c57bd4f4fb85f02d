"""The Python state that a function can reach: closures, globals, attributes and containers.

An attribute or global counts only if some reachable code mentions its name, so unrelated state on
the same object, such as a history of losses, may change freely.
"""

import collections
import copy
import enum
import functools
import gc
import pathlib
import random
import re
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._ops.op import Op
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.errors import LimitError, TraceError

MAX_PLACES = 200_000
ATOMS = (
    *(type(None), bool, int, float, complex, str, bytes, range, slice, type(...), frozenset),
    *(np.generic, np.dtype, enum.Enum, pathlib.PurePath, re.Pattern),
)
_INERT = (*ATOMS, Tensor, Op, np.ufunc, type(np.sum), types.GenericAlias, types.UnionType)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_REFLECTION = {"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple", "globals"}
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "scipy", "autograd_lite"} - {"__main__"}
_PURE = {"builtins", "numpy", "scipy", "autograd_lite", "math", "cmath", "operator", "_operator"}
_PURE |= {"functools", "_functools", "itertools", "collections", "typing", "types", "abc"}
MISSING: Any = object()


class Place(NamedTuple):
    """Where a value is kept: `holder[key]`, or with `attribute`, `holder.key`."""

    holder: Any
    key: Any
    attribute: bool
    path: str

    @property
    def identity(self) -> tuple[int, Any]:
        return id(self.holder), id(self.key) if isinstance(self.key, Tensor) else self.key

    def get(self) -> Any:
        try:
            return getattr(self.holder, self.key) if self.attribute else self.holder[self.key]
        except (LookupError, AttributeError, ValueError):
            return MISSING

    def set(self, value: Any) -> None:
        if value is not MISSING:
            (setattr if self.attribute else type(self.holder).__setitem__)(
                self.holder, self.key, value
            )
        elif self.get() is not MISSING:
            (delattr if self.attribute else type(self.holder).__delitem__)(self.holder, self.key)


def same(a: Any, b: Any) -> bool:
    """Whether two values are one object, or equal immutable ones."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    return isinstance(a, ATOMS) and (
        repr(a) == repr(b) if isinstance(a, float | complex | np.generic) else a == b
    )


def same_content(live: Any, kept: Any) -> bool:
    """Whether an array, set or the like still equals the copy that was kept."""
    if isinstance(live, np.ndarray):
        if (live.shape, live.dtype) != (kept.shape, kept.dtype):
            return False
        if live.nbytes < 4096 or live.itemsize > 8 or live.dtype.hasobject:
            return live.tobytes() == kept.tobytes()
        return np.array_equal(live.view(f"u{live.itemsize}"), kept.view(f"u{live.itemsize}"))
    return bool(live == kept)


def _package(thing: Any) -> str:
    name = (
        thing.__name__
        if isinstance(thing, types.ModuleType)
        else getattr(thing, "__module__", None)
    )
    return (name or "builtins").partition(".")[0]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


class Reachable:
    """A snapshot of all that some roots reach.

    Attributes:
        places: Each mutable place, with its value.
        containers: Each dict, list and object's namespace, with its path and a copy.
        contents: Arrays, sets and the like, with their paths and copies.
        unset: Names that the code mentions but that a namespace does not have.
        references: By id, in how many ways each value is reached.
        uncertain: The code may depend on something that is not in the snapshot, such as a clock.
    """

    def __init__(self, roots: list[tuple[str, Any]]) -> None:
        self.places: dict[Any, tuple[Place, Any]] = {}
        self.containers: list[tuple[Any, str, Any]] = []
        self.contents: list[tuple[Any, str, Any]] = []
        self.unset: list[Place] = []
        self.generators: list[tuple[Any, str]] = []
        self.tensors: list[Tensor] = []
        self.user_names: set[str] = set()
        self.uncertain = False
        self._names: set[str] = set()
        self.references: collections.Counter[int] = collections.Counter()
        self._seen: dict[int, Any] = {}
        self._namespaces: list[tuple[Any, Any, str, set[str]]] = []
        self._queue = collections.deque(roots)
        while self._queue:
            while self._queue:
                path, value = self._queue.popleft()
                self.references[id(value)] += 1
                if id(value) not in self._seen:
                    self._seen[id(value)] = value
                    self._visit(value, path)
            for namespace in self._namespaces:
                self._scan(*namespace)

    def release(self, value: Any) -> None:
        """One place that holds `value` is read on every call now, so it no longer pins it."""
        self.references[id(value)] -= 1
        if not self.references[id(value)]:
            self.contents = [item for item in self.contents if item[0] is not value]

    def _keep(self, holder: Any, key: Any, path: str, attribute: bool = False) -> None:
        place = Place(holder, key, attribute, path)
        if place.identity in self.places:
            return
        if len(self.places) >= MAX_PLACES:
            raise LimitError(
                f"the function reaches more than {MAX_PLACES:,} Python values (one is {path}), "
                "too many to check on every call. Keep data in an array or a Tensor."
            )
        value = place.get()
        if value is MISSING:
            self.unset.append(place)
        else:
            self.places[place.identity] = place, value
            self._queue.append((path, value))

    def _visit(self, value: Any, path: str) -> None:
        if isinstance(value, Tensor):
            self.tensors.append(value)
            self._queue.append((path, value._view and value._view.root))
        if isinstance(value, _INERT):
            return
        if isinstance(value, _GENERATORS):
            self.generators.append((value, path))
        elif isinstance(value, np.ndarray | set | bytearray):
            self.contents.append((value, path, copy.copy(value)))
        elif isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, types.ModuleType):
            self.uncertain |= _package(value) not in _PURE
            if _package(value) not in _LIBRARIES or value.__name__ == "os":
                self._namespaces.append((value, vars(value), value.__name__, set()))
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            self._queue += [(path, value.__self__), (path, getattr(value, "__func__", None))]
        elif _package(type(value)) == "autograd_lite" and hasattr(value, "__wrapped__"):
            self._queue.append((path, value.__wrapped__))
        elif isinstance(value, functools.partial):
            self._queue += [(path, part) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, property | staticmethod | classmethod | functools.cached_property):
            parts = ("fget", "fset", "__func__", "func")
            self._queue += [(path, getattr(value, part, None)) for part in parts]
        else:
            self._object(value, path)

    def _function(self, function: types.FunctionType) -> None:
        code = function.__code__
        library = function.__globals__.get("__name__", "").partition(".")[0] in _LIBRARIES
        names = set(_names(code))
        self._names |= names
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._keep(cell, "cell_contents", name, attribute=True)
        if library:
            self.uncertain |= _package(function) not in _PURE | {"contextlib"} and not hasattr(
                function, "__wrapped__"
            )
            return
        self.user_names |= names
        self._queue += [
            (code.co_name, function.__defaults__),
            (code.co_name, function.__kwdefaults__),
        ]
        self.uncertain |= not names.isdisjoint(("random", "open", "input", "next", "default_rng"))
        for name in function.__globals__.keys() - {"__builtins__"} if "globals" in names else names:
            self._keep(function.__globals__, name, name)

    def _class(self, kind: type) -> None:
        for base in kind.__mro__:
            if base is not kind:
                self._queue.append((base.__name__, base))
        if _package(kind) not in _LIBRARIES - {"autograd_lite"}:
            self._namespaces.append((kind, vars(kind), kind.__name__, set()))
        self.uncertain |= _package(kind) in _LIBRARIES - _PURE

    def _object(self, value: Any, path: str) -> None:
        kind = type(value)
        self._queue.append((path, kind))
        if isinstance(value, tuple):
            self._queue += [(f"{path}[{i}]", item) for i, item in enumerate(value)]
        elif isinstance(value, types.MappingProxyType | collections.abc.MappingView):
            self._queue += [(path, part) for part in gc.get_referents(value)]
        elif isinstance(value, dict | list | collections.deque):
            self.containers.append(
                (value, path, dict(value) if isinstance(value, dict) else list(value))
            )
            for key in value if isinstance(value, dict) else range(len(value)):
                self._keep(
                    value, key, f"{path}[{key!r}]" if isinstance(key, ATOMS) else f"{path}[...]"
                )
        elif isinstance(value, Iterator) and not hasattr(value, "write"):
            self.generators.append((value, path))
        elif (
            not hasattr(value, "__dict__")
            and not hasattr(kind, "__slots__")
            and not callable(value)
        ):
            self._opaque(value, path)
        if isinstance(getattr(value, "__dict__", None), dict):
            self._namespaces.append((value, vars(value), path, set()))
        slots = {
            name: member
            for base in kind.__mro__
            for name, member in (vars(base) if hasattr(base, "__slots__") else {}).items()
            if isinstance(member, types.MemberDescriptorType)
        }
        if slots:
            self._namespaces.append((value, slots, path, set()))

    def _opaque(self, value: Any, path: str) -> None:
        """Something written in C, with no attributes to look at."""
        try:
            memoryview(value)
        except TypeError:
            if _package(type(value)) not in _LIBRARIES:
                raise TraceError(
                    f"a compiled function cannot follow {path}, a {type(value).__name__}. "
                    "Pass what it holds as an argument, or keep that in a Tensor."
                ) from None
            self.uncertain = True
        else:
            self.contents.append((value, path, copy.copy(value)))

    def _scan(self, owner: Any, namespace: Any, path: str, done: set[str]) -> None:
        """Follow the attributes that have been mentioned since the last scan."""
        is_class = isinstance(owner, type)
        ours = any(
            _package(base) == "autograd_lite"
            for base in (owner if is_class else type(owner)).__mro__
        )
        everything = not self.user_names.isdisjoint(_REFLECTION) and not isinstance(
            owner, types.ModuleType
        )
        plain = isinstance(namespace, dict) and namespace is getattr(owner, "__dict__", None)
        if plain and not done and not isinstance(owner, types.ModuleType):
            done.add("")
            self.containers.append((namespace, path, dict(namespace)))
        for name, value in list(namespace.items()):
            special = (
                name.startswith("__") and name not in _NOT_RUN and callable(value) and is_class
            )
            held = ours and not is_class and _holds_state(value)
            if name in done or not (
                name in self._names or special or held or (everything and not name.startswith("__"))
            ):
                continue
            done.add(name)
            if is_class and (_package(owner) == "autograd_lite" or name.startswith("__")):
                self._queue.append((name, value))
            elif is_class:
                self._queue.append((name, value))
                self._keep(namespace, name, f"{path}.{name}")
            else:
                self._keep(
                    namespace if plain else owner, name, f"{path}.{name}", attribute=not plain
                )


_NOT_RUN = {
    "__init__",
    "__repr__",
    "__str__",
    "__reduce__",
    "__getstate__",
    "__setstate__",
    "__dict__",
}


def _holds_state(value: Any) -> bool:
    """Whether a module's `parameters()` or an optimizer could find something in this attribute."""
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_state, value.values() if isinstance(value, dict) else value[:8]))
    return isinstance(value, Tensor) or any(
        _package(base) == "autograd_lite" for base in type(value).__mro__
    )
