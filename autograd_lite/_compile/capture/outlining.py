"""Moving a run of a function's statements into a function of its own, which can then be replayed.

Most steps that keep their Python do so for a line or two, such as `losses.append(loss.item())`.
Nothing here has to judge purity: the new function is observed and guarded like any other.
"""

import ast
import copy
import linecache
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from autograd_lite._objects.reach import names
from autograd_lite._objects.source import library, nested

_CALL = "_outlined_"  # the parameter through which the rest of the function calls the run
_NEEDS_ITS_FRAME = {"super", "locals", "vars", "eval", "exec", "breakpoint"}
_SHOWS_THE_GRAPH = {"draw", "explain"}
_LEAST_SHARE = 0.5  # of the call's work, for which a run is worth a program of its own


class Activity(NamedTuple):
    """What a call did while it stood at one of the function's own lines."""

    work: float = 0
    updates: tuple[Any, ...] = ()  # weak references to the tensors that it wrote to
    needs_python: bool = False

    def plus(self, other: "Activity") -> "Activity":
        """Both together."""
        work, updates, needs_python = other
        return Activity(self.work + work, self.updates + updates, self.needs_python | needs_python)


def has_source(function: Any) -> bool:
    """Whether it is a `def` of the user's whose text can be read."""
    if type(function) is not FunctionType or library(function):
        return False
    code = function.__code__
    return code.co_name != "<lambda>" and bool(linecache.getlines(code.co_filename))


class Source:
    """A function's `def`, in the statement of its file that holds it."""

    def __init__(self, function: FunctionType, top: ast.stmt, node: ast.FunctionDef) -> None:
        self._function, self._top, self._node = function, top, node

    @classmethod
    def of(cls, function: Any) -> "Source | None":
        """None unless the text is there, and is that from which the function was compiled."""
        if not has_source(function):
            return None
        code = function.__code__
        try:
            module = ast.parse("".join(linecache.getlines(code.co_filename)))
            for top in module.body:
                if node := _definition(top, code):
                    units = module.body, [top]  # a notebook compiles each statement by itself
                    same = any(code in _compiled(unit, code.co_filename) for unit in units)
                    return cls(function, top, node) if same else None
        except SyntaxError:  # the file has been edited
            pass
        return None

    def outlined(
        self, lines: Mapping[int, Activity], wrap: Callable[[FunctionType], Any]
    ) -> FunctionType | None:
        """The function, calling `wrap(run)` in place of its busiest run that needs no Python."""
        if not _SHOWS_THE_GRAPH.isdisjoint(names(self._function.__code__)):
            return None  # a replay keeps no graph to show
        body = self._node.body
        done = [_total(lines.get(n, Activity()) for n in _span(statement)) for statement in body]
        movable = [not x.needs_python and _is_movable(s) for x, s in zip(done, body, strict=True)]
        runs = [[*run] for yes, run in groupby(range(len(body)), movable.__getitem__) if yes]
        run = max(runs, key=lambda run: sum(done[i].work for i in run), default=[])
        inside = _total(done[i] for i in run)
        outside = _total(x for i, x in enumerate(done) if i not in run)
        if not outside.needs_python or inside.work <= _LEAST_SHARE * (inside.work + outside.work):
            return None
        if all(any(tensor() is not None for tensor in x.updates) for x in (inside, outside)):
            return None  # Ctrl-C in between would leave half a step
        busy = [i for i in run if done[i].work]
        for start, stop in dict.fromkeys([(run[0], run[-1] + 1), (busy[0], busy[-1] + 1)]):
            if variables := self._variables(start, stop):
                return self._split(start, stop, *variables, wrap)
        return None

    def _variables(self, start: int, stop: int) -> tuple[list[str], list[str]] | None:
        """The locals that go into a run and that come out. None if one may be unbound or stale."""
        code, body = self._function.__code__, self._node.body
        before, run, after = body[:start], body[start:stop], body[stop:]
        local, cells = {*code.co_varnames, *code.co_cellvars}, set(code.co_cellvars)
        parameters = {x.arg for x in ast.walk(self._node.args) if type(x) is ast.arg}
        stored, used = _names(run, stores=True) & local, _names(run) & local
        inputs = used & (parameters | _names(before, stores=True))
        outputs = stored & _names(after)
        bound = parameters | _surely_stored(before)
        shared = cells & ((stored & _names(before)) | (used & _names(after, stores=True)))
        unsure = (
            (inputs - bound) | (outputs - bound - _surely_stored(run)) | (used - inputs - stored)
        )
        if shared or unsure or _has_hidden_bindings(self._node):
            return None
        if not _NEEDS_ITS_FRAME.isdisjoint(_names(run) | (_names(body) - {"super"})):
            return None
        return sorted(inputs), sorted(outputs)

    def _split(
        self, start: int, stop: int, inputs: list[str], outputs: list[str], wrap: Any
    ) -> FunctionType:
        body, given, taken = self._node.body, ", ".join(inputs), f"[{', '.join(outputs)}]"
        scopes = list(filter(_declares_scope, body))
        call, back = f"{taken} = {_CALL}({given})", f"return {taken}"
        arguments = copy.deepcopy(self._node.args)
        arguments.kwonlyargs.append(ast.arg(_CALL))
        arguments.kw_defaults.append(ast.Constant(None))
        rest = self._with(arguments, [*body[:start], _parsed(call, body[start]), *body[stop:]])
        header: Any = _parsed(f"def _({given}): pass", body[start])
        run = self._with(header.args, [*scopes, *body[start:stop], _parsed(back, body[stop - 1])])
        rest.__defaults__ = self._function.__defaults__
        rest.__kwdefaults__ = {**(self._function.__kwdefaults__ or {}), _CALL: wrap(run)}
        return rest

    def _with(self, arguments: ast.arguments, body: list[ast.stmt]) -> FunctionType:
        """A function like this one, which shares its globals and its closure."""
        code, top = self._function.__code__, copy.deepcopy(self._top)
        node = _definition(top, code)
        assert node is not None
        node.args, node.body = arguments, body
        codes = _compiled([ast.fix_missing_locations(top)], code.co_filename)
        place = code.co_name, code.co_firstlineno
        new = next(x for x in codes if (x.co_name, x.co_firstlineno) == place)
        cells = dict(zip(code.co_freevars, self._function.__closure__ or (), strict=True))
        closure = tuple(cells[name] for name in new.co_freevars)
        return FunctionType(new, self._function.__globals__, closure=closure)


def _definition(top: ast.stmt, code: CodeType) -> ast.FunctionDef | None:
    for node in ast.walk(top):
        if type(node) is ast.FunctionDef and node.name == code.co_name:
            first = min([node.lineno, *[x.lineno for x in node.decorator_list]])
            if first == code.co_firstlineno:
                return node
    return None


def _compiled(statements: list[ast.stmt], file: str) -> Iterator[CodeType]:
    return nested(compile(ast.Module(statements, []), file, "exec", dont_inherit=True))


def _parsed(text: str, place: ast.stmt) -> ast.stmt:
    statement = ast.parse(text).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement


def _span(statement: ast.stmt) -> range:
    return range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)


def _total(activities: Iterable[Activity]) -> Activity:
    total = Activity()
    for activity in activities:
        total = total.plus(activity)
    return total


def _declares_scope(node: ast.AST) -> bool:
    return isinstance(node, ast.Global | ast.Nonlocal)


def _has_hidden_bindings(node: ast.FunctionDef) -> bool:
    """Whether a variable may be deleted, or be declared or rebound in an inner block."""
    inner = [x for statement in node.body for x in ast.walk(statement) if x is not statement]
    return any(map(_declares_scope, inner)) or any(type(x) is ast.Del for x in ast.walk(node))


def _is_movable(statement: ast.stmt) -> bool:
    """Whether it stays within the function, and binds names only by plain assignment."""
    binds = ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom | ast.Match | ast.Try
    leaves = ast.Return | ast.Yield | ast.YieldFrom | ast.Await
    return not any(isinstance(x, binds | leaves) or _declares_scope(x) for x in ast.walk(statement))


def _names(statements: Sequence[ast.AST], stores: bool = False) -> set[str]:
    """The variables that they mention, or with `stores` those that they may bind."""
    found = set()
    for node in (node for statement in statements for node in ast.walk(statement)):
        if type(node) is ast.Name:
            found.update([node.id] * (not stores or type(node.ctx) is not ast.Load))
        else:  # a def, an import, a handler or a pattern
            named = (getattr(node, field, None) for field in ("asname", "name", "rest"))
            found.update(name.partition(".")[0] for name in named if type(name) is str)
    return found


def _surely_stored(statements: Sequence[ast.stmt]) -> set[str]:
    found: set[str] = set()
    for statement in statements:
        if isinstance(statement, ast.Assign):
            found |= _names(statement.targets, stores=True)
        elif isinstance(statement, ast.With):
            found |= _surely_stored(statement.body)
        elif isinstance(statement, ast.If):
            found |= _surely_stored(statement.body) & _surely_stored(statement.orelse)
    return found
