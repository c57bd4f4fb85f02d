"""`explain`: the backward pass as text, as LaTeX and as a NumPy function."""

from __future__ import annotations

import ast
import functools
import keyword
import re
import sys
import unicodedata
import warnings
from collections.abc import Iterable

import numpy as np

from autograd_lite._core.dtypes import is_complex
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.viz import latex
from autograd_lite.viz.derivation import Derivation
from autograd_lite.viz.equations import Equation, equations
from autograd_lite.viz.graph import Graph, is_parameter
from autograd_lite.viz.naming import Names, printable, variables_of
from autograd_lite.viz.notation import Notation, Tree, call
from autograd_lite.viz.numpy_source import NumPyNotation

_MAX_EMBEDDED = 4096  # elements; a larger unnamed constant is an argument of the code


class Explanation:
    """The formulas of a graph. `str()` gives them as text; a notebook shows the LaTeX.

    Attributes:
        arguments: What the function in `code` takes, by name, with the graph's own values, or
            None where nothing has kept one.
    """

    def __init__(self, graph: Graph, names: Names) -> None:
        self._graph, self._names = graph, names
        derivation = Derivation(graph, expand=False)
        self._takes_seed = np.prod(graph.root.shape) != 1 or is_complex(graph.root)
        known: dict = {derivation.values[x]: ast.Name(names.of(x)) for x in graph.sources}
        seed = ast.Name(names.of_gradient(graph.root)) if self._takes_seed else ast.Constant(1)
        self._forward, self._backward = equations(
            Notation(derivation), names, known | {derivation.seed: seed}, whole_forward=True
        )
        arrays = {x: graph.array(x) for x in graph.sources}
        copies = {x: None if array is None else array.copy() for x, array in arrays.items()}
        self._embedded = {
            x: array
            for x, array in copies.items()
            if array is not None and array.size <= _MAX_EMBEDDED
            if x not in names.given and not is_parameter(x)
        }
        self.arguments = {names.of(x): copies[x] for x in copies if x not in self._embedded}

    def __str__(self) -> str:
        names = self._names
        unnamed = [
            f"# {names.of(x)}: an unnamed {'leaf' if is_parameter(x) else 'constant'} {x.shape}"
            for x in self._graph.sources
            if x not in names.given
        ]
        lines = [*unnamed, "# forward", *self._forward, "", "# backward", *self._backward]
        return "\n".join(printable(str(line)) for line in lines)

    __repr__ = __str__

    @property
    def latex(self) -> str:
        """Both passes as an amsmath `aligned` block, to go between $$ or \\[ and \\]."""
        return latex.aligned([*self._forward, *self._backward])

    def _repr_latex_(self) -> str:
        return f"$$\n{self.latex}\n$$"

    @functools.cached_property
    def code(self) -> str:
        """The source of `gradients(**arguments)`, which needs only NumPy.

        It returns the leaves' gradients by name. If the output is not a real scalar, it also takes
        the output's gradient, which is all ones by default.
        """
        graph, names = self._graph, self._names
        derivation = Derivation(graph, expand=True)
        spell = _Identifiers([*self.arguments, *names.given.values()])
        notation = NumPyNotation(derivation, reserved=spell.taken)
        seed = names.of_gradient(graph.root)
        known: dict = {derivation.values[x]: ast.Name(spell(names.of(x))) for x in graph.sources}
        forward, backward = equations(
            notation, names, known | {derivation.seed: ast.Name(spell(seed))}, False, spell
        )
        shape, dtype = notation.literal(graph.root.shape), notation.literal(graph.root.dtype)
        given: Tree = ast.Name(spell(seed)) if self._takes_seed else ast.Constant(1)
        start = Equation([spell(seed)], call("np.full", shape, given, dtype))
        constants = [
            Equation([spell(names.of(x))], notation.literal(array))
            for x, array in self._embedded.items()
        ]
        signature = [name for name in self.arguments if spell(name) == name]
        signature += [f"{spell(seed)}=1"] * bool(self._takes_seed)
        others = [f"{spell(x)} = named[{x!r}]" for x in self.arguments if spell(x) != x]
        leaves = [x for x in graph.sources if x in derivation.gradients]
        results = [f"{names.of(x)!r}: {spell(names.of_gradient(x))}" for x in leaves]
        trees = [tree for _, tree in forward + backward]
        used = {x.id for tree in trees for x in ast.walk(tree) if type(x) is ast.Name}
        computed = [
            names.of(x)
            for x in self._embedded
            if getattr(x, "kind", None) is not np.ndarray and spell(names.of(x)) in used
        ]
        if computed:
            warnings.warn(
                f"explain: the code holds the recorded value of {', '.join(computed)}, made "
                "outside the graph. If that depends on the arguments, as the mask x > 0 in "
                "np.where(x > 0, a, b) does, the code is right only at the recorded ones. "
                "A tensor of your own becomes an argument if you name it.",
                stacklevel=3,
            )
        heading = "# backward"
        if any("zero_wins" in str(line) for line in backward):
            heading += "; zero_wins(g, x) is x, but 0 where g is 0 and x is NaN"
        lines = [*others, *constants, "# forward", *forward, heading, start, *backward]
        signature += ["**named"] * bool(others)
        header = f'@np.errstate(all="ignore")\ndef gradients({", ".join(signature)}):'
        function = "\n    ".join([header, *map(str, lines), f"return {{{', '.join(results)}}}"])
        imports = "\n".join(sorted(notation.imports))
        return "\n\n\n".join([imports, function, *notation.definitions]) + "\n"


class _Identifiers:
    """A distinct Python identifier for each name: the name itself wherever that is one."""

    def __init__(self, names: Iterable[str]) -> None:
        self._spellings = {name: name for name in names if _is_identifier(name)}
        self.taken = set(self._spellings)

    def __call__(self, name: str) -> str:
        if name not in self._spellings:
            spelling = re.sub("[^A-Za-z0-9]+", "_", name).strip("_")
            spelling = spelling if spelling[:1].isalpha() else f"v{spelling}"
            while spelling in self.taken or not _is_identifier(spelling):
                spelling += "_"
            self.taken.add(spelling)
            self._spellings[name] = spelling
        return self._spellings[name]


def _is_identifier(name: str) -> bool:
    reserved = keyword.iskeyword(name) or name in ("np", "named", "__debug__")
    return name.isidentifier() and not reserved and unicodedata.normalize("NFKC", name) == name


def explain(output: Tensor) -> Explanation:
    """The forward and backward pass of `output`, as formulas in your own names.

    They come from the rules that compute the gradients. It works before and after `backward()`.

    >>> import autograd_lite as ag
    >>> W = ag.Tensor(np.ones((4, 3)), requires_grad=True)
    >>> X = np.ones((3, 5))
    >>> Z = W @ X
    >>> loss = (Z**2).sum()
    >>> print(ag.explain(loss))
    # forward
    Z = W @ X
    loss = sum(Z ** 2)
    <BLANKLINE>
    # backward
    dZ = 2 * Z
    dW = dZ @ X.T
    """
    graph = Graph(output, "explain")
    return Explanation(graph, Names(graph, variables_of(sys._getframe(1))))
