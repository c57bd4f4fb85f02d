"""The names that Python code uses, from its bytecode, and whether it ran."""

import dis
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType
from typing import NamedTuple

from autograd_lite._objects.reach import noting_calls
from autograd_lite._tensor.context import context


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
