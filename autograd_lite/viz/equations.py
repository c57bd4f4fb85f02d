"""A derivation as equations: which values get a line of their own, and which are written inline."""

import ast
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from autograd_lite._core import ELEMENTWISE, Op
from autograd_lite._core.dtypes import is_complex
from autograd_lite._ops.elementwise import zero_wins
from autograd_lite._ops.shapes import transpose
from autograd_lite._program.program import Var
from autograd_lite.viz.folding import Step
from autograd_lite.viz.graph import Item
from autograd_lite.viz.naming import Names
from autograd_lite.viz.notation import Notation, Tree, call

_MAX_INLINE = 8  # operations in one expression, past which it gets a name
_MAX_OUTPUTS = 6  # of one step, that get a formula


class Equation(NamedTuple):
    """`targets = tree`. There are several targets if an operation has several outputs."""

    targets: list[str]
    tree: Tree

    def __str__(self) -> str:
        return f"{', '.join(self.targets)} = {ast.unparse(self.tree)}"


def equations(
    notation: Notation,
    names: Names,
    known: Mapping[Var, Tree],
    whole_forward: bool,
    spell: Callable[[str], str] = str,
) -> tuple[list[Equation], list[Equation]]:
    """The forward and the backward pass, from the `known` trees of the sources and the seed."""
    derivation, graph, resolve = notation.derivation, names.graph, notation.resolve
    named = [x for x in graph.nodes if x in names.given and x is not graph.root]
    values: list[Item] = [*named, *[graph.root] * (graph.root in graph.inputs)]
    shown = reversed([*graph.parameters, *named])
    targets: dict[Any, list[str]] = {}  # a value may have several names: dZ and db, in Z = X + b
    for item in values:
        targets.setdefault(resolve(derivation.values[item]), []).append(spell(names.of(item)))
    needed = list(targets) if whole_forward else []
    forward_names = {name for group in targets.values() for name in group}
    constant = []
    for item in filter(derivation.gradients.__contains__, shown):
        gradient, name = resolve(derivation.gradients[item]), spell(names.of_gradient(item))
        if type(gradient) is Var:
            targets.setdefault(gradient, []).append(name)
            needed.append(gradient)
        else:
            constant.append(Equation([name], notation.literal(gradient)))

    uses = Counter(needed)
    for instruction in reversed(derivation.instructions):
        if any(x in uses for x in instruction.outputs):
            uses.update(x for x in notation.operands(instruction, targets) if type(x) is Var)

    owners = {id(resolve(g)): (names.of_gradient, x) for x, g in derivation.gradients.items()}
    owners |= {id(resolve(derivation.values[x])): (names.of, x) for x in graph.nodes}
    passes: tuple[list[Equation], list[Equation]] = ([], [])
    trees, sizes = dict(known), Counter[Var]()

    def emit(name: str, tree: Tree) -> None:
        passes[name not in forward_names].append(Equation([name], tree))

    def temporary_name(var: Var) -> str:
        name_of, item = owners.get(id(var), (None, None))
        if name_of and item and item not in names.given:
            return name_of(item)
        return names.fresh("cache" if var.dtype == object else "u")

    for var, tree in known.items():
        for name in targets.get(var, ()):
            if not isinstance(tree, ast.Name) or tree.id != name:
                emit(name, tree)
    for index, instruction in enumerate(derivation.instructions):
        if not any(x in uses for x in instruction.outputs):
            continue
        operands = notation.operands(instruction, targets)
        parts = [trees[x] if type(x) is Var else notation.literal(x) for x in operands]
        tree, var = notation.tree(instruction, parts), instruction.outputs[0]
        size = 1 + sum(sizes[x] for x in operands if type(x) is Var)
        once = uses[var] == 1 or (size == 1 and _is_trivial(instruction.op))
        if once and size <= _MAX_INLINE and var not in targets and not instruction.op.multiple:
            trees[var], sizes[var] = tree, size
            continue
        groups = [targets.get(x) or [spell(temporary_name(x))] for x in instruction.outputs]
        passes[index >= derivation.forward_length].append(
            Equation([group[0] for group in groups], tree)
        )
        for var, (first, *others) in zip(instruction.outputs, groups, strict=True):
            trees[var] = ast.Name(first)
            for name in others:
                emit(name, trees[var])
    return passes[0], passes[1] + constant


def _is_trivial(op: Op) -> bool:
    """Whether it reads better written twice than named, as 1 - A and W.T do."""
    is_operator = op.family is ELEMENTWISE and bool(op.formula) and op is not zero_wins
    return is_operator or op is transpose


class _TooLong(Exception):
    pass


class StepFormulas:
    """The formulas of one box in a picture, over the names of the values that enter and leave it.

    A formula too long to read is written as a call of the step's label.
    """

    def __init__(self, notation: Notation, names: Names, step: Step) -> None:
        self.notation, self.names, self.label = notation, names, step.label
        self.nodes, self.inputs = set(step.nodes), step.inputs
        self.outputs = step.outputs[-_MAX_OUTPUTS:]
        self.derivation = notation.derivation

    def _tree(self, value: Any, known: Mapping[int, str]) -> Tree:
        budget = iter(range(2 * _MAX_INLINE))
        named = {x for x in self.derivation.gradients.values() if type(x) is Var and id(x) in known}

        def build(x: Any) -> Tree:
            if id(x) in known:
                return ast.Name(known[id(x)])
            if type(x) is not Var:
                return self.notation.literal(x)
            if x.source is None:
                return ast.Name(self._source_name(x))
            if next(budget, None) is None or x.source.op.multiple:
                raise _TooLong
            operands = self.notation.operands(x.source, named)
            return self.notation.tree(x.source, [build(operand) for operand in operands])

        return build(self.notation.resolve(value))

    def _source_name(self, var: Var) -> str:
        if var is self.derivation.seed:
            return self.names.of_gradient(self.names.graph.root)
        values = self.derivation.values
        return next(self.names.of(x) for x in self.names.graph.sources if values[x] is var)

    def _known(self, items: Iterable[Item]) -> dict[int, str]:
        values, resolve = self.derivation.values, self.notation.resolve
        return {id(resolve(values[x])): self.names.of(x) for x in items}

    def _alias(self, item: Item) -> Item:
        """A named value that hands its gradient on to `item` unchanged, as Z does in W @ X + b."""
        gradients, resolve, later = self.derivation.gradients, self.notation.resolve, item
        while len(uses := self.names.graph.uses[later]) == 1 and later not in self.names.given:
            later = uses[0][0]
            if resolve(gradients.get(later)) is not resolve(gradients[item]):
                return item
        return later if later in self.names.given else item

    def forward(self) -> list[str]:
        """One equation per output."""
        known, lines = self._known(self.inputs), []
        for item in self.outputs:
            try:
                tree = self._tree(self.derivation.values[item], known)
            except _TooLong:
                tree = call(self.label, *[ast.Name(self.names.of(x)) for x in self.inputs])
            lines.append(str(Equation([self.names.of(item)], tree)))
        return lines

    def backward(self) -> list[str]:
        """One equation per input that gets a gradient."""
        return list(filter(None, map(self.gradient_of, self.inputs)))

    def gradient_of(self, item: Item) -> str | None:
        """What this step gives to the gradient of one of its inputs, if anything."""
        derivation, names = self.derivation, self.names
        uses = [use for use in names.graph.uses[item] if use in derivation.contributions]
        terms = [derivation.contributions[use] for use in uses if use[0] in self.nodes]
        if not terms:
            return None
        upstream = {}
        for x in filter(derivation.gradients.__contains__, self.outputs):
            gradient = self.notation.resolve(derivation.gradients[x])
            name = names.of_gradient(x if x in names.given else self._alias(x))
            if is_complex(x) and type(gradient) is Var and gradient.source:
                # Rules work on the conjugate of a complex gradient.
                gradient, name = self.notation.resolve(gradient.source.operands[0]), f"conj({name})"
            upstream[id(gradient)] = name
        known = self._known([*self.outputs, *self.inputs]) | upstream
        try:
            if len(terms) > _MAX_INLINE:
                raise _TooLong
            trees = [self._tree(term, known) for term in terms]
            tree = functools.reduce(lambda a, b: ast.BinOp(a, ast.Add(), b), trees)
            tree = call("conj", tree) if is_complex(item) else tree
        except _TooLong:
            tree = call(f"{self.label}_backward", *map(ast.Name, upstream.values()))
        sign = "=" if len(terms) == len(uses) else "+="
        return f"{names.of_gradient(item)} {sign} {ast.unparse(tree)}"
