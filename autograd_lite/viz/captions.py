"""`Captions`: the words of a picture, which its SVG, text view and page all share."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from autograd_lite._core import FREED
from autograd_lite._tensor.labels import LabelledNode
from autograd_lite.viz.derivation import Derivation
from autograd_lite.viz.diagram import Arrow, Box, Diagram, Frame
from autograd_lite.viz.equations import StepFormulas
from autograd_lite.viz.folding import Stage
from autograd_lite.viz.graph import Item
from autograd_lite.viz.inspection import Statistics
from autograd_lite.viz.naming import Names
from autograd_lite.viz.notation import Notation
from autograd_lite.viz.trouble import Problem, find_problems

_SYMBOLS = {"add": "+", "subtract": "−", "multiply": "×", "divide": "÷", "power": "**"}
_MOST_IDLE = 6  # more unused parameters share one box
_MOST_FORMULAS = 6  # for the outputs of one step
_MOST_PROBLEMS = 2  # in one box


@dataclass
class Caption:
    """What is written in a box, and the `facts` that the page shows on a click."""

    title: str
    lines: list[str] = field(default_factory=list)
    gradients: list[str] = field(default_factory=list)
    problems: list[tuple[str, str | None]] = field(default_factory=list)  # (what, source line)
    facts: list[tuple[str, str]] = field(default_factory=list)


def _span(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    if len(names) <= 2:
        return ", ".join(names)
    first, last = names[0].split("."), names[-1].split(".")
    if len(first) == len(last) > 1:  # blocks.0…5.weight
        return ".".join(a if a == b else f"{a}…{b}" for a, b in zip(first, last, strict=True))
    return f"{names[0]} … {names[-1]}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


class Captions:
    """Reads all values at once, so later training does not change a drawing.

    With `formulas`, every value has a name, so that the formulas can refer to it.
    """

    def __init__(self, diagram: Diagram, names: Names, formulas: bool) -> None:
        self.diagram, self.names, self.graph = diagram, names, names.graph
        self.formulas = formulas
        self.of = {box: self._caption(box) for box in diagram.boxes}
        self.problems: list[str] = []
        for problem in find_problems(self.graph):
            self._report(problem)
        self._add_idle_parameters()
        self.frames: dict[Frame, Sequence[str]] = {}
        self._title_frames(diagram.top)
        self.note = None
        if not self.graph.inspected:
            self.note = "Source lines and inner statistics are kept only inside: with ag.inspect()"

    def name(self, items: Sequence[Item], gradient: bool = False) -> str:
        """What to call the values of one box, or their gradients."""
        shown = [x for x in items if x in self.names.given] or items[-1:]
        return _span([*map(self.names.of_gradient if gradient else self.names.of, shown)])

    def _caption(self, box: Box) -> Caption:
        items = box.items
        named = not box.steps or self.formulas
        caption = self._step_caption(box) if box.steps else Caption(self.name(items))
        if box.kind == "input" and not self.formulas and not {*items} & self.names.given.keys():
            caption.title = "earlier graph" if getattr(items[0], "op", 0) is FREED else "input"
        caption.facts[:0] = self._facts(box)
        if not items:
            return caption
        name = f"{self.name(items)} " * bool(box.steps and named)
        shapes = _span([str(x.shape) for x in items])
        value = self.graph.statistics(items[0]) if len(items) == 1 else None
        tiny = value is not None and value.values is not None
        if value and tiny:
            brief = name + value.brief() if box.steps else value.brief().removeprefix("= ")
            caption.lines += [shapes] * (len(items[0].shape) > 1) + [brief]
        else:
            caption.lines.append(name + ("scalar" if shapes == "()" else shapes))
        known = [g for x in items if (g := self.graph.gradient(x))]
        label = self.name(items, gradient=True) if named else "grad"
        if known and (named or not box.parameters):
            caption.gradients.append(f"{label} {_brief(known)}")
        return caption

    def _facts(self, box: Box) -> list[tuple[str, str]]:
        graph = self.graph
        items = box.items or [x for step in box.steps for x in step.outputs]
        facts = [("shape", _span([str(x.shape) for x in items])), ("dtype", str(items[0].dtype))]
        ends = [(" (first)", items[0]), (" (last)", items[-1])] if items[1:] else [("", items[0])]
        for title, read in (("value", graph.statistics), ("gradient", graph.gradient)):
            facts += [(title + end, str(read(x))) for end, x in ends if read(x)]
        if notes := graph.notes(items[0]):
            facts.append(("source", str(notes.line)))
        return facts

    def _step_caption(self, box: Box) -> Caption:
        step = box.steps[0]
        titles = {self._operation(x) for x in box.steps}
        caption = Caption(titles.pop() if len(titles) == 1 else step.label)
        if step.turns > 1:
            caption.title = f"× {step.turns:,}"
            counts = [f"{n} {label}" for label, n in Counter(step.body).most_common()]
            caption.lines += [", ".join(counts[i : i + 3]) for i in range(0, len(counts), 3)]
        elif box.kind == "module":
            caption.title, size = self._modules([x.module for x in box.steps])
            caption.lines.append(size)
        gradients = {x: g for x in box.parameters if (g := self.graph.gradient(x))}
        if gradients:
            faults = [g.fault for g in gradients.values() if g.fault]
            norm = math.hypot(*[g.norm for g in gradients.values()])
            total = f"has {faults[0]}" if faults else f"norm {norm:.3g}"
            caption.gradients.append(f"grad {total}")
        caption.facts += [(self.names.of_gradient(x), str(g)) for x, g in gradients.items()]
        return caption

    def _operation(self, step: Stage) -> str:
        if step.label not in _SYMBOLS or len(step.nodes) > 1:
            return step.label
        left, right = ("" if isinstance(x, Item) else f"{x + 0:.4g}" for x in step.nodes[0].inputs)
        return f"{left} {_SYMBOLS[step.label]} {right}".strip()

    def _modules(self, modules: Sequence[Any]) -> tuple[str, str]:
        """A title and a parameter count for one module, or for those of a loop's turns."""
        kind, path = type(modules[0]).__name__, _span([self.names.paths[id(x)] for x in modules])
        size = _count(sum(x.size for _, x in modules[0].named_parameters()), "parameter")
        each = " each" * any(x is not modules[0] for x in modules)
        return f"{path}: {kind}" if path else kind, size + each

    def _title_frames(self, frame: Frame) -> None:
        for inner in frame.parts:
            if isinstance(inner, Frame):
                title = self._modules(inner.modules) if inner.modules else [f"× {inner.turns:,}"]
                self.frames[inner] = title
                self._title_frames(inner)

    def _report(self, problem: Problem) -> None:
        item, text, line = problem
        box = self.diagram.homes[item]
        if item in box.parameters or (item in self.names.given and len(box.items) > 1):
            text = f"{self.names.of(item)}: {text}"
        elif len(box.steps or box.items) > 1:
            turns: list[Sequence[Item]] = [x.nodes for x in box.steps]
            turns = turns or [[x] for x in box.items]
            turn = next((i for i, inside in enumerate(turns, 1) if item in inside), None)
            text += f" (step {turn} of {len(turns)})" if turn else ""
        caption = self.of[box]
        self.problems.append(f"{caption.title}: {text}" + (f" at {line}" if line else ""))
        if len(caption.problems) < _MOST_PROBLEMS:
            caption.problems.append((text, line and str(line)))
        elif len(caption.problems) == _MOST_PROBLEMS:
            caption.problems.append(("and more", None))

    def _add_idle_parameters(self) -> None:
        idle, text = self.names.idle, "no gradient: the output does not depend on it"
        self.problems += [f"{name}: {text}" for name, _ in idle]
        captions = [Caption(name, [str(x.shape)]) for name, x in idle]
        if len(idle) > _MOST_IDLE:
            captions = [Caption(_span([name for name, _ in idle]), [_count(len(idle), "tensor")])]
        for caption in captions:
            caption.problems.append((text, None))
            box = Box("parameter", [])
            self.diagram.top.parts.append(box)
            self.diagram.boxes.append(box)
            self.of[box] = caption

    @functools.cached_property
    def _notation(self) -> Notation:
        return Notation(Derivation(self.graph, expand=False))

    def _formulas(self, step: Stage) -> StepFormulas:
        outputs: list[LabelledNode] = step.outputs[-_MOST_FORMULAS:]
        return StepFormulas(
            self._notation, self.names, step.label, step.nodes, step.inputs, outputs
        )

    def forward_formulas(self, box: Box) -> list[str]:
        """What a step computes. In a loop, on the last turn."""
        return self._formulas(box.steps[-1]).forward()

    def backward_formulas(self, box: Box) -> list[str]:
        """What a step gives to the gradients of its inputs."""
        formulas, step = self._formulas(box.steps[-1]), box.steps[-1]
        return [line for x in step.inputs if (line := formulas.backward(x))]

    def arrow_formula(self, arrow: Arrow) -> str | None:
        """The gradient that flows against an arrow."""
        return self._formulas(arrow.step).backward(arrow.item) if arrow.step else None


def _brief(gradients: list[Statistics]) -> str:
    """One gradient, or those of a loop's first and last turn."""
    if faulty := [g for g in gradients if g.fault]:
        return faulty[0].brief()
    if len(gradients) == 1:
        return gradients[0].brief()
    return f"norm {gradients[0].norm:.3g} … {gradients[-1].norm:.3g}"
