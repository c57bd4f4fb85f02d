"""What each instruction of a piece of Python code names, and whether it may change an object."""

import collections
import dis
import enum
import functools
from types import CodeType
from typing import NamedTuple

_MUTATORS = {
    name
    for kind, frozen in [(list, tuple), (set, frozenset), (collections.deque, tuple)]
    for name in {*dir(kind)} - {*dir(frozen), "copy"}
} | {"fill", "popitem", "setdefault", "setattr", "delattr"}


class Scope(enum.Enum):
    """Where an instruction looks for its name."""

    GLOBAL = enum.auto()
    CELL = enum.auto()
    ATTRIBUTE = enum.auto()
    METHOD = enum.auto()  # an attribute that is called at once
    IMPORT = enum.auto()
    ANY = enum.auto()  # it reads attributes that it does not name, as `case Point(x, y)` does


class Use(NamedTuple):
    """An instruction that names something or writes.

    Attributes:
        chain: The attributes that a global's value is asked for next, as in `np.linalg.norm`.
        branches: A conditional jump follows on the same line.
    """

    scope: Scope | None
    name: str
    writes: bool
    chain: tuple[str, ...] = ()
    branches: bool = False


@functools.lru_cache(maxsize=4096)
def uses(code: CodeType) -> dict[int, Use]:
    """By offset. An attribute in a global's `chain` has no entry of its own."""
    steps, offsets, prefix = [], [], []
    for step in dis.get_instructions(code):
        prefix.append(step)
        if step.opname != "EXTENDED_ARG":  # a trace function sees only the first of them
            steps.append(step)
            offsets.append([part.offset for part in prefix])
            prefix = []
    targets = {step.argval for step in steps if step.opcode in dis.hasjrel}
    last_jump = {_line(step): i for i, step in enumerate(steps) if "_IF_" in step.opname}
    found: dict[int, Use] = {}
    i = 0
    while i < len(steps):
        step, first, chain = steps[i], i, []
        i += 1
        while step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and offsets[i][0] not in targets:
            if steps[i].opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                break
            chain.append(steps[i].argval)
            i += 1
        scope = _scope(step)
        name = step.argval if scope and scope is not Scope.ANY else ""
        writes = _writes(step) or not _MUTATORS.isdisjoint([name, *chain])
        if scope or writes:
            use = Use(scope, name, writes, tuple(chain), last_jump.get(_line(step), -1) > first)
            found |= dict.fromkeys(offsets[first], use)
    return found


@functools.lru_cache(maxsize=4096)
def attribute_names(code: CodeType) -> frozenset[str]:
    """The attributes of objects that the code names, by a string too."""
    found = [x.name for x in uses(code).values() if x.scope in (Scope.ATTRIBUTE, Scope.METHOD)]
    strings = [x for x in code.co_consts if type(x) is str and "getattr" in code.co_names]
    return frozenset([*found, *strings])


def _line(step: dis.Instruction) -> int | None:
    return step.positions and step.positions.lineno


def _scope(step: dis.Instruction) -> Scope | None:
    if step.opname == "MATCH_CLASS":
        return Scope.ANY
    if "DEREF" in step.opname:
        return Scope.CELL
    if step.opcode not in dis.hasname:
        return None
    if step.opname == "IMPORT_NAME":
        return Scope.IMPORT
    if step.opname == "LOAD_METHOD" or "NULL|self" in step.argrepr:  # up to 3.11, and later
        return Scope.METHOD
    return Scope.GLOBAL if step.opname.endswith(("GLOBAL", "NAME")) else Scope.ATTRIBUTE


def _writes(step: dis.Instruction) -> bool:
    if step.opname == "BINARY_OP":
        return step.argrepr.endswith("=")
    return step.opname.startswith(("STORE", "DELETE")) and "FAST" not in step.opname
