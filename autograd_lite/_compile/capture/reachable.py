"""The Python state that a function can reach: closures, globals, attributes and containers.

An attribute or global counts only if some reachable code mentions its name, so unrelated state on
the same object, such as a history of losses, may change freely. The walk is made twice. Before a
recording all code counts, so that whatever the call changes can be undone. After it only the code
that ran counts, which gives the state that the recording depends on.
"""

import collections
import contextvars
import copy
import enum
import functools
import gc
import importlib.util
import inspect
import os
import random
import sys
import types
import weakref
from collections.abc import Iterable, Iterator, Mapping, MappingView, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autograd_lite._compile.capture.bytecode_names import CodeLog, mentions
from autograd_lite._compile.capture.places import ATOMS, MISSING, Place
from autograd_lite._core import Op
from autograd_lite._objects.reach import names
from autograd_lite._objects.source import library, nested
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.errors import LimitError, TraceError

MAX_PLACES = 200_000
_OURS = "autograd_lite"
_INERT = (*ATOMS, Op, np.ufunc, type(np.sum), types.GenericAlias, types.UnionType)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_DESCRIPTORS = (property, staticmethod, classmethod, functools.cached_property)
_REFLECTION = {"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple", "globals"}
_LRU_CACHE = type(functools.cache(len))
_UNREPEATABLE = {"random", "open", "input", "next", "default_rng"}
_PURE = {"builtins", "numpy", "scipy", _OURS, "math", "cmath", "operator", "_operator", "abc"}
_PURE |= {"functools", "_functools", "itertools", "collections", "typing", "types", "contextlib"}


@dataclass
class _Namespace:
    """The attributes of a module, class or object, and those of them that are followed so far."""

    owner: Any
    values: Mapping[str, Any]
    path: str
    whole: bool = False  # code that is not followed reads them
    followed: set[str] = field(default_factory=set)


class Reachable:
    """A snapshot of all that some roots reach, through any code or only through that which `ran`.

    Attributes:
        places: Each mutable place, with its value.
        containers: Each dict, list and namespace, with its path and a copy.
        contents: Arrays, sets and the like, with their paths and copies.
        unset: Globals that the code mentions but that do not exist, such as built-in names.
        generators: Random generators and iterators, with their paths.
        user_names: Every name that the user's code mentions.
        references: By id, in how many ways each value is reached.
        uncertain: The code may depend on something that is not in the snapshot, such as a clock.
        refusal: Why the snapshot is incomplete, if it is.
    """

    def __init__(self, roots: Iterable[tuple[str, Any]], ran: CodeLog | None = None) -> None:
        self.places: dict[Any, tuple[Place, Any]] = {}
        self.containers: list[tuple[Any, str, Any]] = []
        self.contents: list[tuple[Any, str, Any]] = []
        self.unset: list[Place] = []
        self.generators: list[tuple[Any, str]] = []
        self.tensors: list[Tensor] = []
        self.user_names: set[str] = set()
        self.references: collections.Counter[int] = collections.Counter()
        self.uncertain = False
        self.refusal: Exception | None = None
        self._ran = ran
        self._attributes: set[str] = set()  # that the user's code reads or writes
        self._methods: set[str] = set()  # that it calls
        self._library_names: set[str] = set()
        self._namespaces: list[_Namespace] = []
        self._queue = collections.deque(roots)
        self._walk()

    def release(self, place: Place) -> None:
        """This place is read on every call now, so it no longer pins its value."""
        if place.identity in self.places:
            _, value = self.places[place.identity]
            self.references[id(value)] -= 1
            if not self.references[id(value)]:
                self.contents = [item for item in self.contents if item[0] is not value]

    def _walk(self) -> None:
        seen: dict[int, Any] = {}
        while self._queue:
            while self._queue:
                path, value = self._queue.popleft()
                self.references[id(value)] += 1
                if id(value) not in seen:
                    seen[id(value)] = value
                    self._visit(value, path)
            for namespace in self._namespaces:  # more names may have been mentioned by now
                self._scan(namespace)

    def _follow(self, path: str, *values: Any) -> None:
        self._queue += [(path, value) for value in values]

    def _keep(self, holder: Any, key: Any, path: str, attribute: bool = False) -> None:
        place = Place(holder, key, attribute, path)
        if place.identity in self.places:
            return
        value = place.get()
        if value is MISSING:
            self.unset.append(place)
        else:
            self.places[place.identity] = place, value
            self._follow(path, value)

    # One value

    def _visit(self, value: Any, path: str) -> None:
        if isinstance(value, weakref.ProxyTypes):
            self._follow(path, value.__repr__.__self__)
        elif isinstance(value, Tensor):
            self.tensors.append(value)
            self._follow(path, value._view and value._view.root)
            if hasattr(value, "__dict__"):  # the user's own subclass
                self._object(value, path)
        elif isinstance(value, enum.Enum):
            self._follow(path, type(value))
        elif isinstance(value, _INERT):
            pass
        elif isinstance(value, _GENERATORS):
            self.generators.append((value, path))
        elif isinstance(value, np.ndarray | set | bytearray):
            self.contents.append((value, path, copy.copy(value)))
        elif isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, types.ModuleType):
            self._module(value)
        elif isinstance(value, type):
            self._class(value)
        elif type(value) is _LRU_CACHE and inspect.isfunction(value.__wrapped__):
            self._function(value.__wrapped__, cached=True)
        elif (parts := _wrapped_parts(value)) is not None:
            self._follow(path, *parts)
        else:
            self._object(value, path)

    def _function(self, function: types.FunctionType, cached: bool = False) -> None:
        """If it is `cached`, its result may have been used although it did not run."""
        ran = None if cached else self._ran
        code, name, owner = function.__code__, function.__name__, library(function)
        if owner is None and vars(function).keys() - {"__wrapped__"}:
            self._open(function, name)
        if ran is not None and code not in ran:
            return
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._keep(cell, "cell_contents", variable, attribute=True)
        if function is os.getenv:
            self._follow("os.environ", os.environ)
        if owner is not None:
            self._library_names.update(names(code))
            self.uncertain |= owner not in _PURE and not hasattr(function, "__wrapped__")
            return
        self._keep(function, "__code__", name, attribute=True)  # a notebook's autoreload swaps it
        self._follow(name, function.__defaults__, function.__kwdefaults__)
        for part in nested(code):
            if ran is None or part in ran:
                self._user_code(part, function.__globals__)

    def _user_code(self, code: types.CodeType, scope: dict[str, Any]) -> None:
        found = mentions(code)
        self.user_names.update(code.co_names, found.globals)
        self._attributes |= found.attributes
        self._methods |= found.methods
        self.uncertain |= not _UNREPEATABLE.isdisjoint(code.co_names)
        for name in (
            scope.keys() - {"__builtins__"} if "globals" in found.globals else found.globals
        ):
            self._keep(scope, name, name)
        for name in found.imports:
            self._follow(name, *_imported(name, scope.get("__package__")))

    def _module(self, module: types.ModuleType) -> None:
        self.uncertain |= library(module) not in _PURE
        if library(module) is None or module.__name__ == "os":  # for os.environ
            self._namespaces.append(_Namespace(module, vars(module), module.__name__))

    def _class(self, kind: type) -> None:
        self._follow(kind.__name__, *kind.__bases__)
        if library(kind) is None:
            self._open(kind, kind.__name__)
        elif library(kind) == _OURS:
            self._namespaces.append(_Namespace(kind, vars(kind), kind.__name__))
        else:
            self.uncertain |= library(kind) not in _PURE

    def _open(self, owner: Any, path: str, whole: bool = False) -> None:
        """Follow the attributes in `vars(owner)`, and notice if one is added."""
        self.containers.append((vars(owner), path, dict(vars(owner))))
        self._namespaces.append(_Namespace(owner, vars(owner), path, whole))

    def _object(self, value: Any, path: str) -> None:
        kind = type(value)
        self._follow(path, kind)
        has_dict = isinstance(getattr(value, "__dict__", None), dict)
        if isinstance(value, tuple | dict | list | collections.deque):
            self._container(value, path)
        elif isinstance(value, Iterator) and not hasattr(value, "write"):
            self.generators.append((value, path))
        elif not (has_dict or hasattr(kind, "__slots__") or callable(value)):
            self._opaque(value, path)
        if has_dict:
            self._open(value, path, whole=_is_library_collection(value))
        if slots := _slots(kind):
            self._namespaces.append(_Namespace(value, slots, path))

    def _container(self, value: Any, path: str) -> None:
        if len(self.places) + len(value) > MAX_PLACES:
            self.refusal = LimitError(
                f"the function reaches more than {MAX_PLACES:,} Python values (some are in {path})"
                ", too many to check on every call. Keep data in an array or a Tensor."
            )
        elif isinstance(value, tuple):
            self._queue += [(f"{path}[{i}]", item) for i, item in enumerate(value)]
        elif isinstance(value, dict):
            self.containers.append((value, path, dict(value)))
            for key in value:
                self._keep(value, key, f"{path}[{repr(key) if isinstance(key, ATOMS) else '...'}]")
        else:
            self.containers.append((value, path, list(value)))
            for i in range(len(value)):
                self._keep(value, i, f"{path}[{i}]")

    def _opaque(self, value: Any, path: str) -> None:
        """Something written in C, with no attributes to look at."""
        if _is_buffer(value):
            self.contents.append((value, path, copy.copy(value)))
        elif library(type(value)) is not None and not isinstance(value, contextvars.ContextVar):
            self.uncertain |= not isinstance(value, types.CodeType)
        else:
            self.refusal = TraceError(
                f"a compiled function cannot follow {path}, a {type(value).__name__}. "
                "Pass what it holds as an argument, or keep that in a Tensor."
            )

    # Attributes

    def _scan(self, namespace: _Namespace) -> None:
        owner, values = namespace.owner, namespace.values
        for name, value in list(values.items()):
            if name in namespace.followed or not self._may_be_used(namespace, name, value):
                continue
            namespace.followed.add(name)
            path = f"{namespace.path}.{name}"
            if isinstance(owner, type) and library(owner) and name != "forward":
                self._follow(path, value)  # of our own methods, only `forward` gets replaced
            elif isinstance(values, dict) and values is getattr(owner, "__dict__", None):
                self._keep(values, name, path)
            else:
                self._keep(owner, name, path, attribute=True)

    def _may_be_used(self, namespace: _Namespace, name: str, value: Any) -> bool:
        owner = namespace.owner
        if namespace.whole or name in self._attributes:
            return True
        if name in self._methods and not isinstance(value, (*ATOMS, list, dict, np.ndarray)):
            return True  # so `optimizer.step()` says nothing about a counter `self.step`
        if name.startswith("__"):
            return isinstance(owner, type) and self._may_run_unnamed(name, value)
        if not self.user_names.isdisjoint(_REFLECTION):
            is_module = isinstance(owner, types.ModuleType)
            if not is_module or not (library(owner) or isinstance(value, types.ModuleType)):
                return True
        if isinstance(owner, type):
            return name in self._library_names and (_is_ours(owner) or callable(value))
        return _is_ours(type(owner)) and (name in self._library_names or _holds_state(value))

    def _may_run_unnamed(self, name: str, method: Any) -> bool:
        """Whether Python may call this special method for the function."""
        if self._ran is None:  # a constructor mentions every attribute, and seldom runs
            return callable(method) and name not in ("__init__", "__repr__", "__getstate__")
        if isinstance(method, types.FunctionType):
            return method.__code__ in self._ran
        return callable(method)


def _wrapped_parts(value: Any) -> Sequence[Any] | None:
    """What a mere wrapper holds, or None if `value` is something else."""
    if isinstance(value, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType):
        return value.__self__, getattr(value, "__func__", None)
    if isinstance(value, functools.partial | functools.partialmethod):
        return value.func, value.args, value.keywords
    if isinstance(value, _DESCRIPTORS):
        return [getattr(value, part, None) for part in ("fget", "fset", "__func__", "func")]
    if isinstance(value, types.MappingProxyType | MappingView):
        return gc.get_referents(value)
    if isinstance(value, weakref.ref):
        return [value()]
    if library(type(value)) == _OURS and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    return None


def _imported(name: str, package: str | None) -> list[Any]:
    """The modules that an import statement of this name may give, if they are loaded."""
    modules = [name, name.partition(".")[0]]
    if package:
        modules.append(importlib.util.resolve_name(f".{name}", package))
    return [sys.modules[name] for name in modules if name in sys.modules]


def _slots(kind: type) -> dict[str, Any]:
    return {
        name: member
        for base in kind.__mro__
        if hasattr(base, "__slots__")
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


def _is_buffer(value: Any) -> bool:
    try:
        memoryview(value)
    except TypeError:
        return False
    return True


def _is_library_collection(value: Any) -> bool:
    """Whether it is like a `ChainMap` or a `UserDict`, whose items are in its attributes."""
    is_collection = isinstance(value, Mapping | Sequence)
    bases = {library(base) for base in type(value).__mro__ if "__init__" in vars(base)}
    return is_collection and bool(bases - {None, _OURS, "builtins", "weakref"})


def _is_ours(kind: type) -> bool:
    return any(library(base) == _OURS for base in kind.__mro__)


def _holds_state(value: Any) -> bool:
    """Whether a module's `parameters()` or an optimizer could find something in this attribute."""
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_state, value.values() if isinstance(value, dict) else value[:8]))
    return _is_ours(type(value))
