"""Instructions as Python expression trees, which print as text, as LaTeX and as code."""

import ast
import functools
import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lite._core import ELEMENTWISE, REDUCTION, Op, shape_of
from autograd_lite._ops.elementwise import astype
from autograd_lite._ops.shapes import broadcast_to, reshape, transpose
from autograd_lite._program.program import Instruction, Var
from autograd_lite.viz.derivation import Derivation

Tree = ast.expr


def call(function: str, *arguments: Tree, **keywords: Tree) -> Tree:
    """The tree of `function(*arguments, **keywords)`."""
    named = [ast.keyword(key, value) for key, value in keywords.items()]
    return ast.Call(ast.Name(function), list(arguments), named)


@functools.cache
def _template(formula: str) -> tuple[Tree, frozenset[str]] | None:
    """A formula as a tree with its fields as names, or None if it is not Python."""
    fields = frozenset(field for _, field, _, _ in string.Formatter().parse(formula) if field)
    try:
        return ast.parse(formula.format(**{x: x for x in fields}), mode="eval").body, fields
    except SyntaxError:
        return None


def _substituted(template: Any, parts: dict[str, Tree]) -> Any:
    if isinstance(template, list):
        return [_substituted(x, parts) for x in template]
    if isinstance(template, ast.Name) and template.id in parts:
        return parts[template.id]
    if isinstance(template, ast.AST):
        return type(template)(**{k: _substituted(x, parts) for k, x in ast.iter_fields(template)})
    return template


def _negated(tree: Tree) -> Tree | None:
    """x, if the tree is -x or a product or quotient that starts with a minus."""
    match tree:
        case ast.UnaryOp(ast.USub(), x):
            return x
        case ast.BinOp(a, ast.Mult() | ast.Div() as op, b) if positive := _negated(a):
            return ast.BinOp(positive, op, b)
    return None


def _simplified(tree: Tree) -> Tree:
    """The same value as a person would write it."""
    match tree:
        case ast.BinOp(ast.Constant(1), ast.Mult(), x) | ast.BinOp(x, ast.Mult(), ast.Constant(1)):
            return x
        case ast.BinOp(ast.Name(a), ast.Mult(), ast.Name(b)) if a == b:
            return ast.BinOp(ast.Name(a), ast.Pow(), ast.Constant(2))
        case ast.BinOp(a, ast.Mult(), ast.BinOp(b, ast.Mult(), c)):
            return ast.BinOp(ast.BinOp(a, ast.Mult(), b), ast.Mult(), c)
        case ast.BinOp(a, ast.Add(), b) if positive := _negated(b):
            return ast.BinOp(a, ast.Sub(), positive)
        case ast.UnaryOp(ast.USub(), x) if positive := _negated(x):
            return positive
        case ast.UnaryOp(ast.USub(), ast.BinOp(a, ast.Mult() | ast.Div() as op, b)):
            return ast.BinOp(_simplified(ast.UnaryOp(ast.USub(), a)), op, b)
        case ast.Attribute(ast.Attribute(x, inner), outer) if inner == outer and "T" in inner:
            return x
    return tree


class Notation:
    """How a textbook writes an instruction. Casts and implied broadcasts are left out."""

    def __init__(self, derivation: Derivation) -> None:
        self.derivation = derivation

    def resolve(self, value: Any) -> Any:
        """Look through the instructions that are not written: identities, casts and the like."""
        while type(value) is Var and value.source:
            op, operands = value.source.op, value.source.operands
            template = op.formula and _template(op.formula)
            if template and isinstance(template[0], ast.Name):
                value = operands[op.operands.index(template[0].id)]
            elif op is astype or (op is reshape and operands[0].size == 1):
                value = operands[0]
            else:
                break
        return value

    def operands(self, instruction: Instruction, named: Any) -> list[Any]:
        """The operands to write. `named` holds the variables that must keep their names."""
        operands = [self.resolve(x) for x in instruction.operands]
        if instruction.op.family is ELEMENTWISE:
            for i, x in enumerate(operands):
                if type(x) is Var and x not in named and x.source and x.source.op is broadcast_to:
                    bare = [*operands[:i], self.resolve(x.source.operands[0]), *operands[i + 1 :]]
                    if np.broadcast_shapes(*map(shape_of, bare)) == instruction.outputs[0].shape:
                        operands = bare
        return operands

    def tree(self, instruction: Instruction, operands: Sequence[Tree]) -> Tree:
        """The instruction, applied to the trees of its operands."""
        op, options = instruction.op, instruction.options
        if op is transpose:
            axes = options["axes"]
            if axes == (*range(len(axes) - 2), len(axes) - 1, len(axes) - 2):
                return _simplified(ast.Attribute(operands[0], "T" if len(axes) == 2 else "mT"))
        if op is reshape and options["shape"]:
            sizes = map(self.literal, options["shape"])
            return ast.Call(ast.Attribute(operands[0], "reshape"), list(sizes), [])
        template = op.formula and _template(op.formula)
        parts = dict(zip(op.operands, operands, strict=False))
        if template and self.accepts(op, *template) and template[1] <= {*parts, *options}:
            parts |= {key: self.option(key, options[key]) for key in template[1] - {*parts}}
            return self.simplified(_substituted(template[0], parts))
        return self.call(instruction, operands)

    def accepts(self, op: Op, template: Tree, fields: frozenset[str]) -> bool:
        """Whether to write `op` by its formula."""
        return True

    def simplified(self, tree: Tree) -> Tree:
        """The tree of a formula, simplified."""
        return _simplified(tree)

    def call(self, instruction: Instruction, operands: Sequence[Tree]) -> Tree:
        """An instruction that has no formula, as a function call."""
        op, options = instruction.op, short_options(instruction)
        if op is broadcast_to and isinstance(operands[0], ast.Constant):
            return call("full", self.literal(options["shape"]), operands[0])
        keywords = {k: self.literal(x) for k, x in options.items() if _is_readable(x)}
        return call(op.label, *operands, **keywords)

    def option(self, name: str, value: Any) -> Tree:
        """An option as a formula's field."""
        return self.index(value) if name == "key" else self.literal(value)

    def index(self, key: tuple[Any, ...]) -> Tree:
        """What goes between the brackets of `x[key]`."""
        parts = [
            ast.Slice(*[None if n is None else self.literal(n) for n in (x.start, x.stop, x.step)])
            if isinstance(x, slice)
            else self.literal(x)
            for x in key
        ]
        return parts[0] if len(parts) == 1 else ast.Tuple(parts)

    def literal(self, value: Any) -> Tree:
        """A constant operand or an option."""
        if isinstance(value, np.ndarray | np.generic):
            if value.size and (value == value.flat[0]).all():
                return self.literal(value.flat[0].item())
            if value.size > 3 and np.array_equal(value, np.arange(value.size)):
                return call("arange", ast.Constant(value.size))
            return ast.Name(str(value.tolist()) if value.size <= 6 else f"array{value.shape}")
        if isinstance(value, tuple) and any(isinstance(x, slice) for x in value):
            return ast.Name(ast.unparse(ast.Subscript(ast.Name(""), self.index(value))))
        if isinstance(value, tuple):
            return ast.Tuple([self.literal(x) for x in value])
        if isinstance(value, int | float) and value < 0:
            return ast.UnaryOp(ast.USub(), self.literal(-value))
        if isinstance(value, float):
            whole = value.is_integer() and value < 1e6
            short = int(value) if whole else float(f"{value:.6g}")
            return ast.Constant(short) if math.isfinite(value) else ast.Name(str(value))
        plain = value is None or isinstance(value, int | complex | str)
        return ast.Constant(value) if plain else ast.Name(str(value))


def short_options(instruction: Instruction) -> dict[str, Any]:
    """The options as NumPy's users pass them: `axis=1`, and nothing that is the default."""
    options = dict(instruction.options)
    if instruction.op.family is REDUCTION:
        if not options["keepdims"]:
            del options["keepdims"]
        if len(options["axis"]) == len(shape_of(instruction.operands[0])):
            del options["axis"]
        if options.get("ddof") == 0:
            del options["ddof"]
    if isinstance(options.get("axis"), tuple) and len(options["axis"]) == 1:
        options["axis"] = options["axis"][0]
    return options


def _is_readable(option: Any) -> bool:
    if type(option) is tuple:
        return all(map(_is_readable, option))
    return isinstance(option, int | float | str | slice | np.generic | None)
