"""Plain NumPy source for instructions.

A primitive is spelled by its formula, or by the NumPy function that is its forward. Failing both,
the source of its forward is copied in, with whatever that refers to, so the code cannot disagree
with the engine.
"""

import ast
import builtins
import copy
import functools
import linecache
import math
import sys
from collections.abc import Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from autograd_lite._core import Op
from autograd_lite._ops.elementwise import zero_wins
from autograd_lite._ops.reductions import max_, min_, sum_
from autograd_lite._ops.shapes import broadcast_to
from autograd_lite._program.program import Instruction
from autograd_lite.errors import UnsupportedError
from autograd_lite.viz.derivation import Derivation
from autograd_lite.viz.notation import Notation, Tree, call, short_options

# Their forwards are these functions, written another way for speed.
_SAME_AS = {sum_: "np.sum", max_: "np.max", min_: "np.min", broadcast_to: "np.broadcast_to"}


class NumPyNotation(Notation):
    """Writes instructions as code, and collects the `imports` and `definitions` that it needs."""

    def __init__(self, derivation: Derivation, reserved: set[str]) -> None:
        super().__init__(derivation)
        self.imports = {"import numpy as np"}
        self.definitions: list[str] = []
        self._variables = reserved  # shared with whoever names the variables
        self._taken = {"np", "gradients", *dir(builtins)}
        self._defined: dict[int, str] = {}

    def resolve(self, value: Any) -> Any:
        return value

    def accepts(self, op: Op, template: Tree, fields: frozenset[str]) -> bool:
        names = {x.id for x in ast.walk(template) if isinstance(x, ast.Name)}
        return op is not zero_wins and names == fields

    def simplified(self, tree: Tree) -> Tree:
        return tree  # even a * (b * c) may overflow as a * b * c

    def call(self, instruction: Instruction, operands: Sequence[Tree]) -> Tree:
        op = instruction.op
        options = short_options(instruction) if op in _SAME_AS else instruction.options
        try:
            function = _SAME_AS.get(op) or self._refer(op, op.label)
            return call(function, *operands, **{k: self.literal(x) for k, x in options.items()})
        except UnsupportedError as error:
            raise UnsupportedError(
                f"explain: cannot write {op.label} as plain NumPy, because {error}. "
                "The formulas are still there as text and as .latex."
            ) from None

    def literal(self, value: Any) -> Tree:
        if isinstance(value, np.ndarray):
            dtype, shape = self.literal(value.dtype), self.literal(value.shape)
            if not value.size or (value.ndim and (value == value.flat[0]).all()):
                fill = self.literal(value.flat[0].item() if value.size else 0)
                return call("np.full", shape, fill, dtype)
            return call("np.array", self.literal(value.tolist()), dtype)
        if isinstance(value, np.generic):
            return call(f"np.{value.dtype}", self.literal(value.item()))
        if isinstance(value, np.dtype):
            return call("np.dtype", ast.Constant(value.name))
        if hasattr(value, "_fields"):
            fields = {name: self.literal(x) for name, x in value._asdict().items()}
            return call(self._refer(type(value), type(value).__name__), **fields)
        if isinstance(value, slice):
            return ast.Subscript(ast.Name("np.s_"), self.index((value,)))
        if isinstance(value, tuple | list):
            return (ast.Tuple if type(value) is tuple else ast.List)([*map(self.literal, value)])
        if isinstance(value, int | float) and value < 0:
            return ast.UnaryOp(ast.USub(), self.literal(-value))
        if isinstance(value, float) and not math.isfinite(value):
            return ast.Name(f"np.{value}")
        if value is None or isinstance(value, int | float | complex | str):
            return ast.Constant(value)
        return ast.Name(self._refer(value, getattr(value, "__name__", "option")))

    def _refer(self, thing: Any, name: str) -> str:
        """An expression for a module, function, class or constant, defined on first use."""
        if isinstance(thing, Op):
            thing, name = thing.forward, thing.name
        if isinstance(thing, ModuleType) and _is_standard(thing.__name__):
            if thing is not np:
                self.imports.add(f"import {thing.__name__}")
            return "np" if thing is np else thing.__name__
        module, own_name = getattr(thing, "__module__", None) or "", getattr(thing, "__name__", "")
        for public in (np, np.linalg, np.fft, np.lib.stride_tricks, sys.modules.get(module)):
            if public and _is_standard(public.__name__) and getattr(public, own_name, 0) is thing:
                within = public.__name__.removeprefix("numpy")
                owner = self._refer(public, "") if within == public.__name__ else f"np{within}"
                return f"{owner}.{own_name}"
        thing = getattr(thing, "__wrapped__", thing)  # a decorator here only caches or silences
        if isinstance(thing, np.ndarray | np.generic | np.dtype | int | float | str | tuple | None):
            return ast.unparse(ast.Tuple([self.literal(thing)]))[:-2] + ")"
        if id(thing) not in self._defined:
            name = name.lstrip("_") if name.lstrip("_").isidentifier() else "function"
            while name in self._taken or name in self._variables:
                name += "_"
            self._variables.add(name)
            self._defined[id(thing)] = name
            self.definitions.append(self._definition(thing, name))
        return self._defined[id(thing)]

    def _definition(self, thing: Any, name: str) -> str:
        if isinstance(thing, type) and hasattr(thing, "_fields"):
            self.imports.add("import collections")
            base = f"collections.namedtuple({name!r}, {list(thing._fields)})"
            methods = [
                self._definition(x, key).replace("\n", "\n    ")
                for key, x in vars(thing).items()
                if isinstance(x, FunctionType) and x.__module__ == thing.__module__
                if not key.startswith("_")
            ]
            return f"class {name}({base}):\n    " + "\n\n    ".join(methods or ["pass"])
        if isinstance(thing, type) and issubclass(thing, Exception):
            return f"class {name}(Exception):\n    pass"
        if not isinstance(thing, FunctionType) or not thing.__module__.startswith("autograd_lite"):
            raise UnsupportedError(f"it calls {getattr(thing, '__name__', type(thing).__name__)}")
        tree = _function_tree(thing.__code__)
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        outside = thing.__globals__ | dict(zip(thing.__code__.co_freevars, cells, strict=True))
        own = {x.arg for x in ast.walk(tree) if isinstance(x, ast.arg)}
        names = [x for x in ast.walk(tree) if isinstance(x, ast.Name)]
        own |= {x.id for x in names if isinstance(x.ctx, ast.Store)}
        own |= {x.name for x in ast.walk(tree) if isinstance(x, ast.FunctionDef) and x is not tree}
        self._taken |= own
        for reference in names:
            if reference.id in outside and reference.id not in own:
                reference.id = self._refer(outside[reference.id], reference.id)
        tree.name = name
        return ast.unparse(tree)


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in {"numpy", *sys.stdlib_module_names}


@functools.cache
def _functions_in(file: str) -> list[ast.FunctionDef | ast.Lambda]:
    tree = ast.parse("".join(linecache.getlines(file)))
    return [x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef | ast.Lambda)]


def _function_tree(code: CodeType) -> ast.FunctionDef:
    """A function's source as a `def`, without its decorators and annotations."""
    places = [(line, column) for line, _, column, end in code.co_positions() if column or end]
    candidates = [
        x
        for x in _functions_in(code.co_filename)
        if getattr(x, "name", "<lambda>") == code.co_name
        and min(y.lineno for y in [x, *getattr(x, "decorator_list", [])]) == code.co_firstlineno
        and all((x.lineno, x.col_offset) <= p <= (x.end_lineno, x.end_col_offset) for p in places)
    ]
    if not candidates:
        raise UnsupportedError(f"the source of {code.co_qualname} is not available")
    found = copy.deepcopy(candidates[-1])
    tree = ast.parse("def function(): pass").body[0]
    assert isinstance(tree, ast.FunctionDef)
    tree.args = found.args
    tree.body = [ast.Return(found.body)] if isinstance(found, ast.Lambda) else found.body
    for part in ast.walk(tree):
        if isinstance(part, ast.arg):
            part.annotation = None
        elif isinstance(part, ast.FunctionDef):
            part.returns = None
        elif isinstance(part, ast.AnnAssign):
            part.annotation = ast.Constant(...)
    return tree
