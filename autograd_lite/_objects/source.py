"""Lines of the user's code, for errors and profiles."""

import functools
import os
import sys
from typing import Any, NamedTuple


class SourceLine(NamedTuple):
    """A place in the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        import linecache

        text = linecache.getline(self.file, self.line).strip()
        return f"{os.path.basename(self.file)}:{self.line}" + (f": {text}" if text else "")


@functools.lru_cache(maxsize=1024)
def _is_library(module: str) -> bool:
    return module.partition(".")[0] in ("autograd_lite", "numpy", "contextlib")


def user_line(frame: Any = None) -> SourceLine:
    """The innermost line of the call stack, from `frame` outwards, that is not library code."""
    frame = frame or sys._getframe(1)
    while frame.f_back and _is_library(frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    return SourceLine(frame.f_code.co_filename, frame.f_lineno)
