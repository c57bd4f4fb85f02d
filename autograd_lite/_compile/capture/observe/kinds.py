"""Which of Python's objects a replay can rely on. What is not listed here keeps Python running."""

import argparse
import collections
import functools
import gc
import operator
import pathlib
import sys
import types
import weakref
from collections.abc import Mapping, MappingView, Sequence
from typing import Any

import numpy as np

from autograd_lite._compile.capture.observe.places import ATOMS
from autograd_lite._core import Op
from autograd_lite._objects.source import library
from autograd_lite._tensor.tensor import Tensor

OURS = "autograd_lite"

INERT = (
    *(*ATOMS, Op, np.ufunc, np.finfo, np.iinfo, np.errstate, type(np.s_), type(np.r_), type(np.c_)),
    *(type(np.mgrid), type(np.ogrid), types.GenericAlias, types.UnionType, types.CodeType),
    *(type(NotImplemented), types.MemberDescriptorType, types.GetSetDescriptorType),
    *(type(collections.namedtuple("Field", "x").x), operator.itemgetter),  # type: ignore[attr-defined]
)
"""Objects with no state that a function could see change."""

# The modules whose functions only compute, with the modules below them.
_PURE = (
    *("abc", "_abc", "bisect", "_bisect", "builtins", "cmath", "collections", "_collections"),
    *("contextlib", "copy", "dataclasses", "enum", "functools", "_functools", "itertools", "math"),
    *("numbers", "operator", "_operator", "types", "typing", "numpy", "scipy.special", OURS),
)
_IMPURE = (
    *("numpy.random", "numpy.testing", "numpy.lib._npyio_impl", "numpy.lib.format"),
    *[f"{OURS}.{name}" for name in ("viz", "_gradcheck", "data", "nn.summary", "_compile.runtime")],
    *(f"{OURS}._serialize.files", f"{OURS}.distributed.files"),
)
_IMPURE_NAMES = {
    *("print", "input", "open", "exec", "eval", "breakpoint", "__import__", "globals", "help"),
    *("load", "save", "savez", "savez_compressed", "savetxt", "loadtxt", "genfromtxt", "fromfile"),
    *("fromregex", "memmap", "seterr", "seterrcall", "geterr", "set_printoptions", "datetime64"),
    *("chdir", "redirect_stdout", "redirect_stderr"),
}
IMPURE_METHODS: dict[type, set[str]] = {
    pathlib.Path: {*dir(pathlib.Path)} - {*dir(pathlib.PurePath)},
    np.ndarray: {"tofile", "dump"},
}
"""The methods of known kinds that reach outside the process."""

_REFLECTIVE = getattr, hasattr, setattr, delattr, vars, operator.attrgetter, operator.methodcaller
_TYPE_TESTS = isinstance, type, hasattr, callable, np.isscalar
_DESCRIPTORS = property, staticmethod, classmethod, functools.cached_property
CONTAINERS = (
    *(object, tuple, list, dict, set, types.SimpleNamespace, argparse.Namespace),
    *(collections.deque, collections.OrderedDict, collections.defaultdict),
)
_HEAP_TYPE, _IMMUTABLE_OR_FINAL = 1 << 9, 1 << 8 | 1 << 7  # flags of a class


def module_of(value: Any) -> str:
    """The name of the module that defines a class or a function."""
    if isinstance(value, types.FunctionType):  # `__module__` may be a wrapped function's
        name = value.__globals__.get("__name__", "")
        return "collections" if name.startswith("namedtuple_") else name
    return getattr(getattr(value, "__objclass__", value), "__module__", None) or ""


def described(kind: type) -> str:
    """A class's name, after its package's."""
    package = module_of(kind).partition(".")[0].lstrip("_")
    return kind.__name__ if package in ("builtins", "main__") else f"{package}.{kind.__name__}"


def is_pure(value: Any) -> bool:
    """Whether a library's function or class has no effect and no state."""
    module = module_of(value)
    named = getattr(value, "__name__", "") in _IMPURE_NAMES and not module.startswith(OURS)
    return _is_default_rng(value) or (not named and is_pure_module(module))


def _is_default_rng(value: Any) -> bool:
    """With a seed it is pure, and without one it is seen to read entropy."""
    return "numpy.random" in sys.modules and value is np.random.default_rng


@functools.cache
def is_pure_module(name: str) -> bool:
    """Whether a library's module is for computing alone."""
    pure, impure = (tuple(f"{x}." for x in names) for names in (_PURE, _IMPURE))
    return f"{name}.".startswith(pure) and not f"{name}.".startswith(impure)


def is_native_function(value: Any) -> bool:
    """Whether it is a function that was written in C, and belongs to no object."""
    if _is_default_rng(value):
        return True
    if isinstance(value, types.BuiltinFunctionType):
        return isinstance(value.__self__, types.ModuleType | None)
    return isinstance(
        value, type(np.sum) | types.MethodDescriptorType | types.WrapperDescriptorType
    )


def is_reflective(value: Any) -> bool:
    """Whether a library's function or class may read attributes that no code names."""
    return any(value is x for x in _REFLECTIVE) or module_of(value) in ("copy", "dataclasses")


def is_type_test(value: Any) -> bool:
    """Whether it could tell an array or a float from the tensor that stands in for it."""
    return any(value is x for x in _TYPE_TESTS)


def is_ours(kind: type) -> bool:
    """Whether it derives from one of this package's classes."""
    return any(library(base) == OURS for base in kind.__mro__)


def is_users_class(kind: type) -> bool:
    """Whether it was written in Python, outside the libraries that `library` knows."""
    flags, constructor = kind.__flags__, vars(kind).get("__new__")
    native = not flags & _HEAP_TYPE or flags & _IMMUTABLE_OR_FINAL
    return not (library(kind) or native or isinstance(constructor, types.BuiltinFunctionType))


def is_transparent(kind: type) -> bool:
    """Whether an instance is only its attributes and its items."""
    return all(_is_transparent_base(base) for base in kind.__mro__)


def _is_transparent_base(base: type) -> bool:
    if is_users_class(base) or base in CONTAINERS or base in argparse.Namespace.__mro__:
        return True
    in_python = base.__flags__ & _HEAP_TYPE and not base.__flags__ & _IMMUTABLE_OR_FINAL
    is_generic = base.__module__ == "typing" and base.__name__ in ("Generic", "Protocol")
    plain = library(base) in (OURS, "abc", "collections", "contextlib") and is_pure(base)
    return is_generic or bool(in_python and plain)


def is_library_collection(value: Any) -> bool:
    """Whether it is like a `ChainMap` or a `UserDict`, whose items are in its attributes."""
    is_collection = isinstance(value, Mapping | Sequence)
    bases = {library(base) for base in type(value).__mro__ if "__init__" in vars(base)}
    return is_collection and bool(bases - {None, OURS, "builtins"})


def wrapped_parts(value: Any) -> Sequence[Any] | None:
    """What a mere wrapper holds, or None if `value` is something else."""
    kind = type(value)
    if kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
        return value.__self__, getattr(value, "__func__", None)
    if kind in (functools.partial, functools.partialmethod):
        return value.func, value.args, value.keywords
    if kind in _DESCRIPTORS:
        return [getattr(value, part, None) for part in ("fget", "fset", "__func__", "func")]
    if kind is types.MappingProxyType or issubclass(kind, MappingView):
        return gc.get_referents(value)
    if kind is weakref.ref:
        return [value()]
    if kind in weakref.ProxyTypes:
        return [value.__repr__.__self__]
    if library(kind) == OURS and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    return None


def slots(kind: type) -> dict[str, Any]:
    """The members that `__slots__` made, but for a tensor's own."""
    return {
        name: member
        for base in kind.__mro__
        if hasattr(base, "__slots__") and base not in Tensor.__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


def holds_state(value: Any, depth: int = 4) -> bool:
    """Whether a module's `parameters()` or an optimizer could find something in this attribute."""
    kind = type(value)
    if issubclass(kind, types.SimpleNamespace) or hasattr(kind, "__dataclass_fields__"):
        value = value if is_ours(kind) else getattr(value, "__dict__", None)
    if issubclass(type(value), list | tuple | dict | collections.deque) and not is_ours(kind):
        items = value.values() if isinstance(value, dict) else value
        others = (x for x in items if type(x) not in (int, float, str))
        return depth > 0 and any(holds_state(x, depth - 1) for x in others)
    return is_ours(kind)
