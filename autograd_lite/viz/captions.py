"""`Captions`: the words of a picture, which its SVG, text view and page all share."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from autograd_lite._core import FREED
from autograd_lite.viz.derivation import Derivation
from autograd_lite.viz.diagram import Box, Diagram, Frame
from autograd_lite.viz.equations import StepFormulas
from autograd_lite.viz.folding import Step
from autograd_lite.viz.graph import Item, op_of
from autograd_lite.viz.inspection import Statistics
from autograd_lite.viz.naming import Names
from autograd_lite.viz.notation import Notation
from autograd_lite.viz.trouble import Problem, find_problems

_SYMBOLS = {"add": "+", "subtract": "−", "multiply": "×", "divide": "÷", "power": "**"}
_MAX_UNUSED = 6  # more unused parameters share one box
_MAX_PROBLEMS = 2  # in one box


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
        self.shows_gradients = self.graph.after_backward or formulas
        self.of = {box: self._caption(box) for box in diagram.boxes}
        self.problems: list[str] = []
        for problem in find_problems(self.graph):
            self._report(problem)
        self._add_unused_parameters()
        # The ids of the SVG's elements. Arrow i is arrow{i}, with gradient{i}.
        self.ids = {box: f"box{i}" for i, box in enumerate(diagram.boxes)}
        self.frames = {x: self._title(x) for x in diagram.top.walk() if isinstance(x, Frame)}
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
            caption.title = "earlier graph" if op_of(items[0]) is FREED else "input"
        caption.facts[:0] = self._facts(box)
        if not items:
            return caption
        name = f"{self.name(items)} " * bool(box.steps and named)
        shapes = _span([str(x.shape) for x in items])
        value = self.graph.statistics.get(items[0]) if len(items) == 1 else None
        if value and value.values is not None:
            brief = name + value.brief() if box.steps else value.brief().removeprefix("= ")
            caption.lines += [shapes] * (len(items[0].shape) > 1) + [brief]
        else:
            caption.lines.append(name + ("scalar" if shapes == "()" else shapes))
        known = [g for x in items if (g := self.graph.gradients.get(x))]
        label = self.name(items, gradient=True) if named else "grad"
        if known and (named or not box.parameters):
            caption.gradients.append(f"{label} {_brief(known)}")
        return caption

    def _facts(self, box: Box) -> list[tuple[str, str]]:
        graph = self.graph
        items = box.items or [x for step in box.steps for x in step.outputs]
        facts = [("shape", _span([str(x.shape) for x in items])), ("dtype", str(items[0].dtype))]
        ends = [(" (first)", items[0]), (" (last)", items[-1])] if items[1:] else [("", items[0])]
        for title, known in (("value", graph.statistics), ("gradient", graph.gradients)):
            facts += [(title + end, str(known[x])) for end, x in ends if x in known]
        if line := graph.line(items[0]):
            facts.append(("source", str(line)))
        return facts

    def _step_caption(self, box: Box) -> Caption:
        step = box.steps[0]
        titles = {self._operation(x) for x in box.steps}
        caption = Caption(titles.pop() if len(titles) == 1 else step.label)
        if step.iterations > 1:
            caption.title = f"× {step.iterations:,}"
            counts = [f"{n} {label}" for label, n in Counter(step.body).most_common()]
            caption.lines += [", ".join(counts[i : i + 3]) for i in range(0, len(counts), 3)]
        elif box.kind == "module":
            caption.title, size = self._modules([x.module for x in box.steps])
            caption.lines.append(size)
        gradients = {x: g for x in box.parameters if (g := self.graph.gradients.get(x))}
        if gradients:
            faults = [g.fault for g in gradients.values() if g.fault]
            norm = math.hypot(*[g.norm for g in gradients.values()])
            total = f"has {faults[0]}" if faults else f"norm {norm:.3g}"
            caption.gradients.append(f"grad {total}")
        caption.facts += [(self.names.of_gradient(x), str(g)) for x, g in gradients.items()]
        return caption

    def _operation(self, step: Step) -> str:
        if step.label not in _SYMBOLS or len(step.nodes) > 1:
            return step.label
        left, right = ("" if isinstance(x, Item) else f"{x + 0:.4g}" for x in step.nodes[0].inputs)
        return f"{left} {_SYMBOLS[step.label]} {right}".strip()

    def _modules(self, modules: Sequence[Any]) -> tuple[str, str]:
        """A title and a parameter count for one module, or for those of a loop's iterations."""
        kind, path = type(modules[0]).__name__, _span([self.names.paths[id(x)] for x in modules])
        size = _count(sum(x.size for _, x in modules[0].named_parameters()), "parameter")
        each = " each" * any(x is not modules[0] for x in modules)
        return f"{path}: {kind}" if path else kind, size + each

    def _title(self, frame: Frame) -> Sequence[str]:
        return self._modules(frame.modules) if frame.modules else [f"× {frame.iterations:,}"]

    def _report(self, problem: Problem) -> None:
        item, text, line = problem
        box = self.diagram.homes[item]
        if item in box.parameters or (item in self.names.given and len(box.items) > 1):
            text = f"{self.names.of(item)}: {text}"
        elif len(box.steps or box.items) > 1:
            iterations: list[Any] = [x.nodes for x in box.steps] or [[x] for x in box.items]
            iteration = next((i for i, inside in enumerate(iterations, 1) if item in inside), None)
            text += f" (step {iteration} of {len(iterations)})" if iteration else ""
        caption = self.of[box]
        self.problems.append(f"{caption.title}: {text}" + (f" at {line}" if line else ""))
        if len(caption.problems) < _MAX_PROBLEMS:
            caption.problems.append((text, line and str(line)))
        elif len(caption.problems) == _MAX_PROBLEMS:
            caption.problems.append(("and more", None))

    def _add_unused_parameters(self) -> None:
        unused, text = self.names.unused, "no gradient: the output does not depend on it"
        self.problems += [f"{name}: {text}" for name, _ in unused]
        captions = [Caption(name, [str(x.shape)]) for name, x in unused]
        if len(unused) > _MAX_UNUSED:
            title = _span([name for name, _ in unused])
            captions = [Caption(title, [_count(len(unused), "tensor")])]
        for caption in captions:
            caption.problems.append((text, None))
            box = Box("parameter", [])
            self.diagram.top.parts.append(box)
            self.diagram.boxes.append(box)
            self.of[box] = caption

    @functools.cached_property
    def _notation(self) -> Notation:
        return Notation(Derivation(self.graph, expand=False))

    def formulas_of(self, step: Step) -> StepFormulas:
        """What a step computes, and what it gives to the gradients of its inputs."""
        return StepFormulas(self._notation, self.names, step)


def _brief(gradients: list[Statistics]) -> str:
    """One gradient, or those of a loop's first and last iteration."""
    if faulty := [g for g in gradients if g.fault]:
        return faulty[0].brief()
    if len(gradients) == 1:
        return gradients[0].brief()
    return f"norm {gradients[0].norm:.3g} … {gradients[-1].norm:.3g}"
