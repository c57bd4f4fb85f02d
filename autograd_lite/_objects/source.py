"""Whose code is whose, and the user's lines for errors and profiles."""

import functools
import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

_STANDARD_FOLDER = os.path.dirname(functools.__file__)
_KNOWN = {"autograd_lite", "numpy", "scipy", "llvmlite", "loky", "mpi4py", "platformdirs"}


class SourceLine(NamedTuple):
    """A place in the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        import linecache

        text = linecache.getline(self.file, self.line).strip()
        return f"{os.path.basename(self.file)}:{self.line}" + (f": {text}" if text else "")


@functools.lru_cache(maxsize=1024)
def _is_plumbing(module: str) -> bool:
    return module.partition(".")[0] in ("autograd_lite", "numpy", "contextlib")


def user_line(frame: Any = None) -> SourceLine:
    """The innermost line of the call stack, from `frame` outwards, that is not library code."""
    frame = frame or sys._getframe(1)
    while frame.f_back and _is_plumbing(frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    return SourceLine(frame.f_code.co_filename, frame.f_lineno)


def error_line(error: BaseException) -> SourceLine:
    """The innermost line of a traceback that is not library code."""
    found, entry = user_line(), error.__traceback__
    while entry:
        if library(entry.tb_frame) is None:
            found = SourceLine(entry.tb_frame.f_code.co_filename, entry.tb_lineno)
        entry = entry.tb_next
    return found


def definition_line(function: Any) -> SourceLine:
    """Where the user's function or `forward` begins, or else the line that calls it."""
    while not isinstance(function, FunctionType) or library(function):
        parts = [getattr(function, name, None) for name in ("__wrapped__", "func", "forward")]
        function = getattr(function, "__func__", None) or next(filter(callable, parts), None)
        if function is None:
            return user_line()
    return SourceLine(function.__code__.co_filename, function.__code__.co_firstlineno)


def nested(code: CodeType) -> Iterator[CodeType]:
    """This code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def library(thing: Any) -> str | None:
    """The library that defines a module, class, function or frame, or None if it is the user's.

    Only this package, those that it needs, SciPy and Python's own count.
    """
    if isinstance(thing, FunctionType):
        name = thing.__globals__.get("__name__", "")  # `__module__` may be a wrapped function's
    elif isinstance(thing, FrameType):
        name = thing.f_globals.get("__name__", "")
    else:
        name = thing.__name__ if isinstance(thing, ModuleType) else str(thing.__module__)
    package = name.partition(".")[0]
    if package in _KNOWN:
        return package
    if package.startswith("namedtuple_"):  # the globals of its generated methods
        return "collections"
    if package not in sys.stdlib_module_names or package == "__main__":
        return None
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    namesake = file.endswith(".py") and not file.startswith(_STANDARD_FOLDER)
    return None if namesake else package
