"""Expression trees as LaTeX."""

import ast
import re
import unicodedata
from collections.abc import Iterable

from autograd_lite.viz.equations import Equation

_ESCAPES = {c: "\\" + c for c in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
_GREEK = {"alpha", "beta", "gamma", "delta", "epsilon", "eta", "theta", "mu", "sigma", "phi"}
_FUNCTIONS = {"exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "max", "min", "det"}
_COMPARISON, _SUM, _PRODUCT, _POWER, _ATOM = range(5)
_OPERATORS: dict[type, tuple[str, int]] = {
    ast.Add: ("+", _SUM),
    ast.Sub: ("-", _SUM),
    ast.MatMult: (r"\,", _PRODUCT),
    ast.Mult: (r"\odot", _PRODUCT),
    ast.Mod: (r"\bmod", _PRODUCT),
    ast.BitAnd: (r"\land", _COMPARISON),
    ast.BitOr: (r"\lor", _COMPARISON),
    ast.Eq: ("=", _COMPARISON),
    ast.NotEq: (r"\ne", _COMPARISON),
    ast.Lt: ("<", _COMPARISON),
    ast.LtE: (r"\le", _COMPARISON),
    ast.Gt: (">", _COMPARISON),
    ast.GtE: (r"\ge", _COMPARISON),
}


def aligned(equations: Iterable[Equation]) -> str:
    """The equations as an amsmath `aligned` block, for use in math mode."""
    rows = [f"{', '.join(map(_name, targets))} &= {_math(tree)}" for targets, tree in equations]
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def _text(text: str) -> str:
    spaced = (" " if unicodedata.category(c) == "Cc" else c for c in text)
    return r"\text{" + "".join(_ESCAPES.get(c, c) for c in spaced) + "}"


def _name(name: str) -> str:
    match = re.fullmatch(r"(d?)([A-Za-z]|" + "|".join(_GREEK) + r")_?([0-9]*)", name)
    if not match:
        return r"\infty" if name == "inf" else _text(name)
    d, letter, number = match.groups()
    return d + (f"\\{letter}" if letter in _GREEK else letter) + (number and f"_{{{number}}}")


def _math(tree: ast.AST, least: int = _COMPARISON) -> str:
    """The tree, in brackets if it binds more loosely than `least`."""
    text, strength = _unbracketed(tree)
    return text if strength >= least else rf"\left({text}\right)"


def _is_number(tree: ast.AST) -> bool:
    return not any(isinstance(x, ast.Name) for x in ast.walk(tree))


def _unbracketed(tree: ast.AST) -> tuple[str, int]:
    match tree:
        case ast.Name(name):
            return _name(name), _ATOM
        case ast.Constant(int() | float() as number) if not isinstance(number, bool):
            digits, _, power = repr(number).partition("e")
            return (rf"{digits} \cdot 10^{{{int(power)}}}", _PRODUCT) if power else (digits, _ATOM)
        case ast.BinOp(a, ast.Div(), b):
            return rf"\frac{{{_math(a)}}}{{{_math(b)}}}", _POWER
        case ast.BinOp(a, ast.Pow(), b):
            return f"{{{_math(a, _ATOM)}}}^{{{_math(b)}}}", _POWER
        case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _OPERATORS:
            symbol, strength = _OPERATORS[type(op)]
            if isinstance(op, ast.Mult) and (_is_number(a) or _is_number(b)):
                symbol = r"\cdot"
            # (A @ B) * C and (A * B) @ C need their brackets.
            mixed = strength == _PRODUCT and isinstance(a, ast.BinOp) and type(a.op) is not type(op)
            left = _math(a, strength + (mixed or strength == _COMPARISON))
            return f"{left} {symbol} {_math(b, strength + 1)}", strength
        case ast.UnaryOp(ast.USub() | ast.Invert() as op, x):
            return ("-" if isinstance(op, ast.USub) else r"\lnot ") + _math(x, _PRODUCT), _SUM
        case ast.Attribute(x, "T" | "mT"):
            return rf"{{{_math(x, _ATOM)}}}^\top", _POWER
        case ast.Subscript(x, key):
            return _math(x, _ATOM) + _text(ast.unparse(ast.Subscript(ast.Name(""), key))), _ATOM
        case ast.Call(ast.Name("sqrt"), [x], []):
            return rf"\sqrt{{{_math(x)}}}", _POWER
        case ast.Call(ast.Name("sum"), [x], keywords):
            axes = [_text(f"axis {ast.unparse(k.value)}") for k in keywords if k.arg == "axis"]
            return r"\sum" + "".join(f"_{{{a}}}" for a in axes) + f" {_math(x, _POWER)}", _SUM
        case ast.Call(ast.Attribute(x, method), arguments, keywords):
            return _unbracketed(ast.Call(ast.Name(method), [x, *arguments], keywords))
        case ast.Call(ast.Name(name), arguments, keywords):
            parts = [*map(_math, arguments), *[_text(ast.unparse(k)) for k in keywords]]
            function = f"\\{name}" if name in _FUNCTIONS else _text(name)
            return rf"{function}\left({', '.join(parts)}\right)", _ATOM
    return _text(ast.unparse(tree)), _ATOM if isinstance(tree, ast.Tuple) else _COMPARISON
