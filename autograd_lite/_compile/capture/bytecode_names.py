"""What Python code can look at: the names in it, whose code it is, and whether it ran."""

import dis
import functools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from autograd_lite._objects.reach import noting_calls
from autograd_lite._tensor.context import context

_STANDARD_FOLDER = os.path.dirname(dis.__file__)


class Mentions(NamedTuple):
    """The names in one code object, by how it uses them."""

    globals: set[str]
    attributes: set[str]
    methods: set[str]  # attributes that are called at once
    imports: set[str]


@functools.lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    found = Mentions(set(), set(), set(), set())
    for step in dis.get_instructions(code):
        if step.opname == "MATCH_CLASS":
            found.globals.add("getattr")  # which is what such a pattern does
        if step.opcode not in dis.hasname:
            continue
        if step.opname == "LOAD_METHOD" or "NULL|self" in step.argrepr:  # up to 3.11, and later
            found.methods.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            found.imports.add(step.argval)
        elif "GLOBAL" in step.opname or "NAME" in step.opname:
            found.globals.add(step.argval)
        else:
            found.attributes.add(step.argval)
    return found


def nested(code: CodeType) -> Iterator[CodeType]:
    """This code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def library(thing: Any) -> str | None:
    """The library that defines a module, class, function or frame, or None if it is the user's.

    Only NumPy, SciPy, this package and Python's own count: they keep no settings of the user's.
    """
    if isinstance(thing, FunctionType):
        name = thing.__globals__.get("__name__", "")  # `__module__` may be a wrapped function's
    elif isinstance(thing, FrameType):
        name = thing.f_globals.get("__name__", "")
    else:
        name = thing.__name__ if isinstance(thing, ModuleType) else str(thing.__module__)
    package = name.partition(".")[0]
    if package in ("numpy", "scipy", "autograd_lite"):
        return package
    if package not in sys.stdlib_module_names or package == "__main__":
        return None
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    namesake = file.endswith(".py") and not file.startswith(_STANDARD_FOLDER)
    return None if namesake else package


class CodeLog:
    """The code that ran while this thread was recording. Custom operations run outside that."""

    def __init__(self) -> None:
        self._ran: dict[int, CodeType] = {}
        self._complete = True

    def __contains__(self, code: CodeType) -> bool:
        return id(code) in self._ran or not self._complete

    @contextmanager
    def listening(self) -> Iterator[None]:
        def note(code: CodeType) -> None:
            if context.recorder is not None:
                self._ran[id(code)] = code

        with noting_calls(note) as sees_all:
            yield
            self._complete = sees_all()
