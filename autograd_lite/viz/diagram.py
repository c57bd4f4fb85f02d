"""`Diagram`: the boxes, frames and arrows of a picture, before anything is written in them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from autograd_lite._tensor.labels import Constant
from autograd_lite.viz.folding import Call, Step, Unit, nodes_in
from autograd_lite.viz.graph import Item, is_parameter, is_source, scopes
from autograd_lite.viz.naming import Names

Kind = Literal["input", "parameter", "operation", "module", "tensor", "output"]
_SOURCES = ("input", "parameter")

# More sources of one shape share a box; a source with more readers is drawn once per reader.
_MAX_FAN = 8


@dataclass(eq=False)
class Box:
    """A tensor or a step. In a loop it stands for one from each iteration."""

    kind: Kind
    items: list[Item]  # the values that it shows
    steps: Sequence[Step] = ()
    parameters: list[Item] = field(default_factory=list)  # those folded into a module's box


@dataclass(eq=False)
class Frame:
    """The outline of an opened module, or of a loop."""

    modules: Sequence[Any] = ()
    iterations: int = 1
    parts: list[Box | Frame] = field(default_factory=list)

    def walk(self) -> Iterator[Box | Frame]:
        """Everything inside, depth first."""
        for part in self.parts:
            yield part
            if isinstance(part, Frame):
                yield from part.walk()


@dataclass(eq=False)
class Arrow:
    """Carries `item` to `step`. In a loop, on the last iteration; `back` marks a back edge."""

    tail: Box
    head: Box
    item: Item
    step: Step | None = None
    back: bool = False
    tracked: bool = True  # a gradient flows against it


class Diagram:
    """Lays folded units out as boxes. `homes` gives the box in which each item is to be found."""

    def __init__(self, units: list[Unit], names: Names) -> None:
        self.graph, self._given = names.graph, names.given
        self.top = Frame()
        self.homes: dict[Item, Box] = {}
        self.arrows: list[Arrow] = []
        self._order: dict[Box, int] = {}
        self._frames: dict[Box, Frame] = {}
        self._hidden: set[tuple[Step, Item]] = set()
        self._layers: dict[Item, Unit] = {}
        if not units:
            self._add(Box("parameter", [self.graph.root]), self.top)
        self._place([units], self.top)
        self._connect()
        self._repeat_shared_sources()
        self.boxes = [x for x in self.top.walk() if isinstance(x, Box)]

    def _add(self, box: Box, frame: Frame) -> Box:
        frame.parts.append(box)
        self._order[box], self._frames[box] = len(self._order), frame
        self.homes |= dict.fromkeys(box.items, box)
        return box

    def _place(self, iterations: list[list[Any]], frame: Frame) -> None:
        for alike in zip(*iterations, strict=True):
            if isinstance(alike[0], Step):
                self._place_step(alike, frame)
                continue
            if isinstance(alike[0], Call):
                inner, parts = Frame([x.module for x in alike]), [x.parts for x in alike]
            else:
                inner = Frame(iterations=len(alike[0].iterations))
                parts = [body for loop in alike for body in loop.iterations]
                for loop in alike:
                    self._note_stack(loop.iterations)
            self._place(parts, inner)
            frame.parts.append(inner)

    def _note_stack(self, iterations: list[list[Unit]]) -> None:
        """A stack of like modules needs no arrows from one to the next: "× 6" says it."""
        first, second = (getattr(body[0], "module", None) for body in iterations[:2])
        if len(iterations[0]) == 1 and first is not second:
            for body in iterations:
                self._layers |= dict.fromkeys(nodes_in(body), body[0])

    def _place_step(self, steps: Sequence[Step], frame: Frame) -> None:
        own = _parameter_ids(step.module for step in steps if step.module is not None)
        folded: dict[Item, None] = {}
        for step in steps:
            for x in filter(is_source, step.inputs):
                if id(self.graph.holder(x)) in own:
                    folded[x] = None
                if x in folded or self._is_internal(x, step):
                    self._hidden.add((step, x))
        self._place_sources(steps, frame)

        columns: list[Any] = list(zip(*[step.outputs for step in steps], strict=True))
        named = [c for c in columns if any(x in self._given or x is self.graph.root for x in c)]
        named = named if len(named) <= _MAX_FAN else [c for c in named if self.graph.root in c]
        unnamed = [x for column in columns if column not in named for x in column]
        whole = bool(own) or steps[0].iterations > 1
        box = self._add(Box("module" if whole else "operation", unnamed, steps, [*folded]), frame)
        self.homes |= {node: box for step in steps for node in step.nodes}
        for step in steps:
            self.homes |= {x: box for x in step.inputs if x not in self.homes}
        for column in named:
            users = [user for user, _ in self.graph.uses[column[0]]]
            inside = any(not isinstance(call[0], str) for x in users for call in scopes(x))
            last = len(column) == 1 and not inside
            kind: Kind = "output" if self.graph.root in column else "tensor"
            result = self._add(Box(kind, list(column)), self.top if last else frame)
            self.arrows.append(Arrow(box, result, column[-1]))

    def _is_internal(self, source: Item, step: Step) -> bool:
        """Whether it is a constant that a function or module made for itself."""
        unnamed = isinstance(source, Constant) and source not in self._given
        return unnamed and source not in self.graph.operands(step.nodes[0])

    def _place_sources(self, steps: Sequence[Step], frame: Frame) -> None:
        columns: list[Any] = list(zip(*[step.inputs for step in steps], strict=True))
        hidden = {x for step in steps for x in step.inputs if (step, x) in self._hidden}
        groups: dict[Any, list[Item]] = {}
        for x in filter(is_source, steps[0].inputs if len(steps) == 1 else []):
            groups.setdefault((is_parameter(x), x.shape), []).append(x)
        own = _parameter_ids(frame.modules)
        for column in [*[group for group in groups.values() if len(group) > _MAX_FAN], *columns]:
            new = [x for x in dict.fromkeys(column) if is_source(x) and x not in hidden]
            new = [x for x in new if x not in self.homes or self.homes[x].steps]
            if new:
                inside = len(new) > 1 or id(self.graph.holder(new[0])) in own
                kind: Kind = "parameter" if is_parameter(new[0]) else "input"
                self._add(Box(kind, new), frame if inside else self.top)

    def _connect(self) -> None:
        arrows: dict[tuple[Box, Box], Arrow] = {}
        for head in self._order:
            for step in head.steps:
                wanted = {
                    x
                    for node in step.nodes
                    for x, want in zip(self.graph.inputs[node], node.wanted, strict=True)
                    if want
                }
                for x in step.inputs:
                    if (step, x) not in self._hidden:
                        tail = self.homes[x]
                        back = self._order[tail] >= self._order[head] and not is_source(x)
                        if not back or self._layers.get(x) is self._layers.get(step.nodes[0]):
                            arrows[tail, head] = Arrow(tail, head, x, step, back, x in wanted)
        self.arrows += arrows.values()

    def _repeat_shared_sources(self) -> None:
        """Hundreds of arrows from one box take Graphviz minutes, and nobody can follow them."""
        readers = Counter(arrow.tail for arrow in self.arrows)
        seen = set()
        for arrow in self.arrows:
            tail = arrow.tail
            if tail.kind in _SOURCES and readers[tail] > _MAX_FAN:
                if tail in seen:
                    arrow.tail = replace(tail)
                    self._frames[arrow.head].parts.append(arrow.tail)
                seen.add(tail)

    def ranks(self) -> dict[Box, int]:
        """The length of the longest path to each box. Sources sit just before their reader."""
        ranks = dict.fromkeys(self.boxes, 0)
        onward = sorted((x for x in self.arrows if not x.back), key=lambda x: self._order[x.head])
        for arrow in onward:
            ranks[arrow.head] = max(ranks[arrow.head], ranks[arrow.tail] + 1)
        for arrow in reversed(onward):
            if arrow.tail.kind in _SOURCES:
                ranks[arrow.tail] = ranks[arrow.head] - 1
        return ranks


def _parameter_ids(modules: Iterable[Any]) -> set[int]:
    return {id(x) for module in modules for _, x in module.named_parameters()}
