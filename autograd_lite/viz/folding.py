"""Folds operations into a tree: composite functions, module calls, and runs that repeat."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeAlias

from autograd_lite._core import OUTPUT
from autograd_lite._tensor.labels import LabelledNode
from autograd_lite.viz.graph import Item, is_parameter, scopes
from autograd_lite.viz.naming import Names

_MIN_ITERATIONS = 3
_MIN_FOLDED = 16  # operations; a shorter run reads better in full
_MAX_OPEN_BODY = 8  # steps; a longer loop body of bare operations becomes one box
_PERIODS_TRIED = 64


@dataclass(eq=False)
class Step:
    """What a picture shows as one operation: a primitive, a function, a module or a whole loop."""

    label: str
    nodes: list[LabelledNode]
    inputs: list[Item]
    outputs: list[LabelledNode]
    module: Any = None
    body: Sequence[str] = ()  # for a loop, the labels of one iteration
    iterations: int = 1


@dataclass(eq=False)
class Call:
    """An opened call of a module."""

    module: Any
    parts: list[Unit]


@dataclass(eq=False)
class Loop:
    """Runs of units that do the same to the same shapes."""

    iterations: list[list[Unit]]


Unit: TypeAlias = Step | Call | Loop


def nodes_in(units: Sequence[Unit]) -> Iterator[LabelledNode]:
    """Every operation, in the order in which they ran."""
    for unit in units:
        if isinstance(unit, Step):
            yield from unit.nodes
        else:
            for parts in [unit.parts] if isinstance(unit, Call) else unit.iterations:
                yield from nodes_in(parts)


class Folder:
    """Folds a graph. With `loops`, repeated runs fold too."""

    def __init__(self, names: Names, loops: bool) -> None:
        self.graph, self.loops, self._given = names.graph, loops, names.given
        self._calls = {node: scopes(node) for node in self.graph.nodes}
        self._signatures: dict[Any, int] = {}
        self.deepest = max(
            (sum(not isinstance(x[0], str) for x in calls) for calls in self._calls.values()),
            default=0,
        )

    def fold(self, depth: int) -> list[Unit]:
        """The tree, with `depth` levels of modules opened."""
        return self._units(self.graph.nodes, 0, depth)

    def _units(self, nodes: list[LabelledNode], level: int, depth: int) -> list[Unit]:
        def call_id(node: LabelledNode) -> int:
            calls = self._calls[node]
            if level < len(calls):
                return id(calls[level])
            return id(node.inputs[0] if node.op is OUTPUT else node)

        units: list[Unit] = []
        for _, run in groupby(nodes, call_id):
            first, *_ = group = list(run)
            assert first.op is not None
            calls = self._calls[first]
            called = calls[level][0] if level < len(calls) else first.op.label
            if called == "add" and units and (product := self._biased_product(units[-1], group)):
                units[-1] = self._step("linear", product + group)
            elif isinstance(called, str):
                units.append(self._step(called, group))
            elif level >= depth:
                units.append(self._step(type(called).__name__, group, module=called))
            else:
                parts = self._units(group, level + 1, depth)
                bare = len(parts) == 1 and not any(True for _ in called.named_parameters())
                units.append(parts[0] if bare else Call(called, parts))
        return self._with_loops(units) if self.loops else units

    def _biased_product(self, before: Unit, addition: list[LabelledNode]) -> list[LabelledNode]:
        """The nodes of W @ X, if nothing but the addition of a bias names or uses it."""
        if not isinstance(before, Step) or before.label != "matmul":
            return []
        product, operands = before.nodes[-1], self.graph.operands(addition[0])
        private = product not in self._given and len(self.graph.uses[product]) == 1
        biased = product in operands and any(map(is_parameter, operands))
        return before.nodes if private and biased else []

    def _step(self, label: str, nodes: list[LabelledNode], **details: Any) -> Step:
        graph, inside = self.graph, set(nodes)
        inputs = dict.fromkeys(x for node in nodes for x in graph.operands(node) if x not in inside)
        outputs = [
            node
            for node in nodes
            if node is graph.root or any(user not in inside for user, _ in graph.uses[node])
        ]
        return Step(label, nodes, list(inputs), outputs, **details)

    def _signature(self, unit: Unit) -> int:
        """A number that is equal for units which a picture would show alike."""
        key: tuple[Any, ...]
        if isinstance(unit, Step):
            ends = [tuple(x.shape for x in items) for items in (unit.inputs, unit.outputs)]
            inner = unit.module is not None and tuple(node.op for node in unit.nodes)
            key = (unit.label, unit.iterations, tuple(unit.body), inner, *ends)
        elif isinstance(unit, Call):
            key = (type(unit.module), *map(self._signature, unit.parts))
        else:
            key = (len(unit.iterations), *map(self._signature, unit.iterations[0]))
        return self._signatures.setdefault(key, len(self._signatures))

    def _with_loops(self, units: list[Unit]) -> list[Unit]:
        signatures = [self._signature(unit) for unit in units]
        following: dict[int, int] = {}  # the next position with the same signature
        latest: dict[int, int] = {}
        for position, signature in enumerate(signatures):
            following[latest.get(signature, -1)] = latest[signature] = position
        folded: list[Unit] = []
        start = 0
        while start < len(units):
            period, count = _longest_run(signatures, following, start)
            run = units[start : start + period * count]
            nodes = list(nodes_in(run)) if count > 1 else []
            if len(nodes) < _MIN_FOLDED:
                folded.append(units[start])
                start += 1
                continue
            iterations = [self._with_loops(run[i : i + period]) for i in range(0, len(run), period)]
            bare = [x.label for x in iterations[0] if isinstance(x, Step) and x.module is None]
            if len(bare) == len(iterations[0]) > _MAX_OPEN_BODY:
                folded.append(self._step("loop", nodes, body=bare, iterations=count))
            else:
                folded.append(Loop(iterations))
            start += len(run)
        return folded


def _longest_run(signatures: list[int], following: dict[int, int], start: int) -> tuple[int, int]:
    """The (period, count) of the longest repetition that begins at `start`, or (1, 1)."""
    best, end = (1, 1), start
    for _ in range(_PERIODS_TRIED):
        end = following.get(end, len(signatures))
        period, length = end - start, 0
        if start + _MIN_ITERATIONS * period > len(signatures):
            break
        if best[1] > 1 and period % best[0] == 0 and period < best[0] * best[1]:
            continue
        while end + length < len(signatures) and (
            signatures[start + length] == signatures[end + length]
        ):
            length += 1
        count = 1 + length // period
        if count >= _MIN_ITERATIONS and period * count > best[0] * best[1]:
            best = period, count
    return best
