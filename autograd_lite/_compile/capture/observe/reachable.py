"""The Python state that a call uses: closures, globals, attributes and containers.

The snapshot grows while the function runs, each time just before an instruction names something
new. So it has the value from before the call of all that the call could read or change, and nothing
that only a branch not taken would. Unrelated state on the same object, such as a history of losses,
may change freely.
"""

import builtins
import collections
import copy
import enum
import operator
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lite._compile.capture.observe import kinds
from autograd_lite._compile.capture.observe.bytecode import Scope, Use, attribute_names
from autograd_lite._compile.capture.observe.kinds import OURS
from autograd_lite._compile.capture.observe.places import ATOMS, MISSING, Place, same, same_content
from autograd_lite._objects.source import SourceLine, library
from autograd_lite._tensor.tensor import Tensor

MAX_ITEMS, MAX_PLACES = 10_000, 100_000  # beyond these, checking costs more than Python does
MAX_COPIED_BYTES = 2**16  # a larger array is an input of the program, or else keeps Python running
NOT_LOADED = "a module that was not loaded yet"
_GENERATE_METHODS = "dataclasses", "reprlib", "typing", "enum"


@dataclass(eq=False)
class _Namespace:
    """The attributes of a module, class or object that are not followed yet."""

    owner: Any
    values: Mapping[str, Any]
    path: str


class Reachable:
    """A snapshot of what the code so far can reach from some roots. `line` is where it stands.

    Attributes:
        places: Each mutable place, with its value.
        lines: Where each place or container was first used.
        containers: Each dict, list, set and namespace, with its path and its keys or items.
        ordered: The dicts and sets among them, whose order matters.
        contents: Small arrays and the like, with their paths and copies.
        large: By id, the larger arrays, with their paths and lines.
        unset: Globals that the code names but that do not exist, such as built-in names.
        references: By id, in how many ways each value is reached.
        unknown: What was used although its state cannot be checked: the line, path and kind.
        type_test: A line that tests a type and does not branch on the answer.
    """

    def __init__(self, roots: Iterable[tuple[str, Any]], line: SourceLine) -> None:
        self.places: dict[Any, tuple[Place, Any]] = {}
        self.lines: dict[Any, SourceLine] = {}
        self.containers: list[tuple[Any, str, list[Any]]] = []
        self.ordered: set[int] = set()
        self.contents: list[tuple[Any, str, Any]] = []
        self.large: dict[int, tuple[str, SourceLine]] = {}
        self.unset: dict[Any, Place] = {}
        self.tensors: list[Tensor] = []
        self.references: collections.Counter[int] = collections.Counter()
        self.unknown: list[tuple[SourceLine, str, str]] = []
        self.type_test: SourceLine | None = None
        self.seen: dict[int, Any] = {}
        self.line = line
        self._named: dict[Scope, set[str]] = {scope: set() for scope in Scope}
        self._library_names: set[str] = set()
        self._entered: set[int] = set()
        self._followed: set[Any] = set()
        self._hazards: set[str] = set()
        self._functions: dict[int, list[types.FunctionType]] = {}  # not entered yet, by their code
        self._cells: dict[str, list[types.CellType]] = {}  # not used yet
        self._waiting: dict[str, list[_Namespace]] = {}  # by each name not followed yet
        self._modules: list[types.ModuleType] = []  # that the code passes around
        self._queue = collections.deque(roots)
        self._walk()

    def release(self, place: Place) -> None:
        """This place is read on every call now, so it no longer pins its value."""
        _, value = self.places[place.identity]
        self.references[id(value)] -= 1
        if not self.references[id(value)]:
            self.contents = [item for item in self.contents if item[0] is not value]

    def changes(self) -> Iterator[tuple[Any, str]]:
        """The key in `lines`, and the path, of what is no longer as it was."""
        for identity, (place, value) in self.places.items():
            if (now := place.get()) is not value and not same(now, value):
                yield identity, place.path
        yield from ((key, x.path) for key, x in self.unset.items() if x.get() is not MISSING)
        for live, path, kept in self.containers:
            moved = id(live) in self.ordered and any(map(operator.is_not, live, kept))
            if len(live) != len(kept) or moved:
                yield id(live), path
        yield from ((id(x), path) for x, path, kept in self.contents if not same_content(x, kept))

    # What the code does

    def enter(self, code: types.CodeType, is_ours: bool = False) -> None:
        """A function with this code starts: the user's, or one of this package's."""
        self._entered.add(id(code))
        for function in self._functions.pop(id(code), ()):
            self._open_function(function)
        if is_ours:
            new = attribute_names(code) - self._library_names
            self._library_names |= new
            self._scan(new)
        self._walk()

    def use(self, use: Use, scope: dict[str, Any]) -> None:
        """The user's code, whose globals are `scope`, is about to run this instruction."""
        if use.scope is Scope.GLOBAL:
            self._global(use, scope)
        elif use.scope is Scope.IMPORT:
            self._import(use.name, scope.get("__package__"))
        elif use.scope is not None:
            self._name(use.scope, use.name)
        self._walk()

    def _global(self, use: Use, scope: dict[str, Any]) -> None:
        """Follow `np.linalg.norm` through its modules, whose other attributes do not matter."""
        name, path, chain = use.name, use.name, list(use.chain)
        if (value := self._keep(scope, name, path, follow=False)) is MISSING:
            scope, value = {}, getattr(builtins, name, None)
        while chain and type(value) is types.ModuleType:
            module, name = value, chain.pop(0)
            scope, path = vars(module), f"{path}.{name}"
            if library(module):
                hasattr(module, name)  # which loads a lazy one
            if (value := self._keep(scope, name, path, follow=False)) is MISSING:
                self._refuse(path, "an attribute that its module computes")
        if use.branches and kinds.is_type_test(value):  # a recording cannot take the other branch
            if kinds.is_reflective(value):
                self._name(Scope.ANY, "")
        elif scope:
            self._keep(scope, name, path)
        else:
            self._follow(path, value)
        for name in chain:
            self._name(Scope.ATTRIBUTE, name)

    def _import(self, name: str, package: str | None) -> None:
        candidates = [name, name.partition(".")[0], f"{package}.{name}".rstrip(".")]
        self._follow(name, *[sys.modules[name] for name in candidates if name in sys.modules])
        if sys.modules.keys().isdisjoint(candidates[::2]):
            self._refuse(name, NOT_LOADED)

    def _name(self, scope: Scope, name: str) -> None:
        if name in self._named[scope]:
            return
        self._named[scope].add(name)
        if scope is Scope.CELL:
            for cell in self._cells.pop(name, ()):
                self._keep(cell, "cell_contents", name, attribute=True)
            return
        if name in ("__dict__", "__getattribute__"):
            self._name(Scope.ANY, "")
        if name == "__class__":
            self.type_test = self.type_test or self.line
        if name in self._hazards:
            self._refuse(f".{name}", "a method that uses a file")
        self._scan(list(self._waiting) if scope is Scope.ANY else [name])
        for module in self._modules:
            self._scan_module(module)

    # The walk

    def _walk(self) -> None:
        while self._queue:
            path, value = self._queue.popleft()
            self.references[id(value)] += 1
            if id(value) not in self.seen:
                self.seen[id(value)] = value
                self._visit(value, path)

    def _follow(self, path: str, *values: Any) -> None:
        self._queue += [(path, value) for value in values if value is not MISSING]

    def _refuse(self, path: str, kind: str) -> None:
        self.unknown.append((self.line, path, kind))

    def _keep(
        self, holder: Any, key: Any, path: str, attribute: bool = False, follow: bool = True
    ) -> Any:
        place = Place(holder, key, attribute, path)
        value, identity = place.get(), place.identity
        if follow and identity not in self._followed:
            self._followed.add(identity)
            self._follow(path, value)
        if identity in self.lines:
            return value
        self.lines[identity] = self.line
        if value is MISSING:
            self.unset[identity] = place
        elif type(value) is tuple and 0 < len(value) <= 4 and {*map(type, value)} == {float}:
            for i in range(len(value)):  # such as Adam's betas, which may each become an input
                self._keep(place, (i, len(value)), f"{path}[{i}]")
        else:
            self.places[identity] = place, value
        return value

    def _visit(self, value: Any, path: str) -> None:
        kind = type(value)
        for hazardous, methods in kinds.IMPURE_METHODS.items():
            if issubclass(kind, hazardous):
                self._hazards |= methods
                if used := methods & (self._named[Scope.ATTRIBUTE] | self._named[Scope.METHOD]):
                    self._refuse(f"{path}.{min(used)}", "a method that uses a file")
        if issubclass(kind, Tensor):
            self.tensors.append(value)
            self._follow(path, value._view and value._view.root)
            if library(kind) is None:  # the user's own subclass
                self._object(value, path)
        elif issubclass(kind, enum.Enum):
            self._follow(path, kind, value._value_)
        elif issubclass(kind, kinds.INERT) or library(kind) == "typing":
            self._follow(path, *value if kind is frozenset else ())
        elif kind in (np.ndarray, bytearray) and not np.asarray(value).dtype.hasobject:
            self._array(value, path)
        elif issubclass(kind, types.ModuleType):
            self._modules.append(value)
            self._scan_module(value)
        elif issubclass(kind, type):
            self._class(value)
        elif kind is types.FunctionType and library(value) is None:
            self._function(value)
        elif kind is types.FunctionType or kinds.is_native_function(value):
            self._library_value(value, path)
        elif (parts := kinds.wrapped_parts(value)) is not None:
            self._follow(path, *parts)
        elif kinds.is_transparent(kind):
            self._object(value, path)
        else:
            self._refuse(path, f"a {kinds.described(kind)}")

    def _array(self, value: Any, path: str) -> None:
        self.lines[id(value)] = self.line
        if np.asarray(value).nbytes > MAX_COPIED_BYTES:
            self.large[id(value)] = path, self.line
        else:
            self.contents.append((value, path, copy.copy(value)))

    def _function(self, function: types.FunctionType) -> None:
        if vars(function).keys() - {"__wrapped__"}:
            self._open(function, function.__name__)
        if id(function.__code__) in self._entered:
            self._open_function(function)
        else:
            self._functions.setdefault(id(function.__code__), []).append(function)

    def _open_function(self, function: types.FunctionType) -> None:
        code, name = function.__code__, function.__name__
        self._keep(function, "__code__", name, attribute=True)  # a notebook's autoreload swaps it
        self._follow(name, function.__defaults__, function.__kwdefaults__)
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if variable in self._named[Scope.CELL] or variable == "__class__":
                self._keep(cell, "cell_contents", variable, attribute=True)
            else:
                self._cells.setdefault(variable, []).append(cell)

    def _library_value(self, value: Any, path: str) -> None:
        if not kinds.is_pure(value):
            self._refuse(path, "a class" if isinstance(value, type) else "a function")
            return
        if kinds.is_reflective(value):
            self._name(Scope.ANY, "")
        if kinds.is_type_test(value):
            self.type_test = self.type_test or self.line
        cells = type(value) is types.FunctionType and value.__closure__  # it may wrap the user's
        for cell in cells or ():
            self._follow(path, Place(cell, "cell_contents", True, path).get())

    def _class(self, kind: type) -> None:
        if kinds.is_users_class(kind):
            self._open(kind, kind.__name__)
            self._follow(kind.__name__, *[type(kind)] * kinds.is_users_class(type(kind)))
        elif library(kind) == OURS and kinds.is_pure(kind) and kind not in Tensor.__mro__:
            self._watch(_Namespace(kind, vars(kind), kind.__name__))
        else:
            if kind not in kinds.CONTAINERS:
                self._library_value(kind, kind.__name__)
            return
        self._follow(kind.__name__, *kind.__bases__)

    def _object(self, value: Any, path: str) -> None:
        kind = type(value)
        self._follow(
            path, kind, isinstance(value, collections.defaultdict) and value.default_factory
        )
        if issubclass(kind, tuple | dict | list | set | collections.deque):
            self._container(value, path)
        if kind.__dictoffset__:
            self._open(value, path)
            self._keep(value, "__class__", path, attribute=True, follow=False)
        if slots := kinds.slots(kind):
            self._watch(_Namespace(value, slots, path))

    def _container(self, value: Any, path: str) -> None:
        plain = next(kind for kind in type(value).__mro__ if kind in kinds.CONTAINERS)
        if plain.__len__(value) > MAX_ITEMS or len(self.places) > MAX_PLACES:  # type: ignore[attr-defined]
            self._refuse(path, "a container with too many items")
            return
        items = list(plain.__iter__(value))  # type: ignore[attr-defined]
        if plain is tuple:
            self._queue += [(f"{path}[{i}]", item) for i, item in enumerate(items)]
            return
        self.lines[id(value)] = self.line
        self.containers.append((value, path, items))
        if issubclass(plain, dict | set):
            self._follow(f"a key of {path}", *items)
            self.ordered |= set() if kinds.is_ours(type(value)) else {id(value)}
        if plain is not set:
            for key in items if issubclass(plain, dict) else range(len(items)):
                self._keep(value, key, f"{path}[{repr(key) if isinstance(key, ATOMS) else '...'}]")

    # Attributes

    def _open(self, owner: Any, path: str) -> None:
        """Follow the attributes in `vars(owner)` that get used, and notice if one is added."""
        values = vars(owner)
        self.lines[id(values)] = self.line
        self.containers.append((values, path, list(values)))
        self._watch(_Namespace(owner, values, path))

    def _watch(self, namespace: _Namespace) -> None:
        whole = kinds.is_library_collection(namespace.owner)
        for name in list(namespace.values):
            if not self._try_attribute(namespace, name, whole):
                self._waiting.setdefault(name, []).append(namespace)

    def _scan(self, new: Iterable[str]) -> None:
        for name in self._waiting.keys() & new:
            self._waiting[name] = [
                x for x in self._waiting[name] if not self._try_attribute(x, name)
            ]

    def _try_attribute(self, namespace: _Namespace, name: str, whole: bool = False) -> bool:
        owner, values = namespace.owner, namespace.values
        value, path = values.get(name), f"{namespace.path}.{name}"
        if not (whole or self._may_be_used(owner, name, value)):
            return False
        is_class, named = isinstance(owner, type), self._is_named(name)
        if is_class and library(owner) and not named and name != "forward":
            self._follow(path, value)  # of our own methods, only `forward` gets replaced
        elif type(values) is dict and values is getattr(owner, "__dict__", None):
            self._keep(values, name, path)
        else:
            self._keep(owner, name, path, attribute=True)
        return True

    def _is_named(self, name: str) -> bool:
        return name in self._named[Scope.ATTRIBUTE] or name in self._named[Scope.METHOD]

    def _may_be_used(self, owner: Any, name: str, value: Any) -> bool:
        is_class = isinstance(owner, type)
        if name in self._named[Scope.ATTRIBUTE]:
            return True
        if self._is_named(name) and not issubclass(type(value), (*ATOMS, list, dict, np.ndarray)):
            return True  # so `optimizer.step()` says nothing about a counter `self.step`
        if name.startswith("__"):  # Python calls these by itself
            generated = type(value) is types.FunctionType and library(value) in _GENERATE_METHODS
            return is_class and not library(owner) and callable(value) and not generated
        if self._named[Scope.ANY] and not (is_class and (library(owner) or name == "_abc_impl")):
            return True
        if is_class:
            return name in self._library_names and (kinds.is_ours(owner) or callable(value))
        if not kinds.is_ours(type(owner)):
            return False
        is_layer = callable(value) and hasattr(type(owner), "calls_attributes")
        return name in self._library_names or is_layer or kinds.holds_state(value)

    def _scan_module(self, module: types.ModuleType) -> None:
        wanted = self._named[Scope.ATTRIBUTE] | self._named[Scope.METHOD]
        if library(module):
            if not kinds.is_pure_module(module.__name__) and id(module) not in self.lines:
                self.lines[id(module)] = self.line
                self._refuse(module.__name__, "a module")
            if "random" in wanted:
                hasattr(module, "random")  # NumPy loads it on first use
        elif "__getattr__" in vars(module):
            self._refuse(module.__name__, "a module that computes its attributes")
        elif self._named[Scope.ANY]:
            values = vars(module).items()
            wanted |= {k for k, x in values if k[:2] != "__" and type(x) is not types.ModuleType}
        for name in wanted & vars(module).keys():
            self._keep(vars(module), name, f"{module.__name__}.{name}")
