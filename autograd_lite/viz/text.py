"""A diagram as a table for the terminal."""

from collections.abc import Iterator
from typing import Any

from autograd_lite.viz.captions import Captions
from autograd_lite.viz.diagram import Box, Frame
from autograd_lite.viz.graph import Item
from autograd_lite.viz.naming import printable


def to_text(captions: Captions) -> str:
    """One row per source and per step, in the order in which they ran."""
    diagram = captions.diagram
    results: dict[Box, list[Box]] = {}
    inputs: dict[Box, list[tuple[Box, bool]]] = {}
    for arrow in diagram.arrows:
        if arrow.step is None:
            results.setdefault(arrow.tail, []).append(arrow.head)
        else:
            inputs.setdefault(arrow.head, []).append((arrow.tail, arrow.back))
    names = {
        box: captions.name(box.items) if box.items else captions.of[box].title
        for box in diagram.boxes
    }

    def rows(frame: Frame, indent: str) -> Iterator[list[str]]:
        for part in frame.parts:
            if isinstance(part, Frame):
                yield [f"{indent}{', '.join(captions.frames[part])}:"]
                yield from rows(part, indent + "  ")
            elif part.kind not in ("tensor", "output"):
                shown = [captions.of[box] for box in [part, *results.get(part, [])]]
                yield [
                    indent + (statement(part) if part.steps else f"{names[part]}: {part.kind}"),
                    "  ".join(line for x in shown for line in x.lines),
                    "  ".join(line for x in shown for line in x.gradients),
                ]
                if captions.formulas and part.steps:
                    formulas = captions.formulas_of(part.steps[-1]).backward()
                    yield from ([f"{indent}    {x}"] for x in formulas)

    def operand(x: Any) -> str:
        if not isinstance(x, Item):
            return str(x)
        home = diagram.homes[x]
        return names[home] if x in home.items else captions.names.of(x)

    def statement(box: Box) -> str:
        step = box.steps[0]
        made = [names[x] for x in [box] * bool(box.items) + results.get(box, [])]
        taken = [f"previous {names[x]}" if back else names[x] for x, back in inputs.get(box, [])]
        if box.kind == "module":
            return f"{', '.join(made)} = [{captions.of[box].title}]({', '.join(taken)})"
        if len(step.nodes) == 1:
            first, last = (captions.graph.inputs[x.nodes[0]] for x in (step, box.steps[-1]))
            pairs = [pair for pair in zip(first, last, strict=False) if pair[0] is not None]
            taken = [" then ".join(dict.fromkeys(map(operand, pair))) for pair in pairs]
        return f"{', '.join(made)} = {step.label}({', '.join(taken)})"

    table = [[printable(cell) for cell in row] for row in rows(diagram.top, "")]
    widths = [max(len(row[i]) for row in table if row[1:]) for i in range(3)]
    lines = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    lines += [f"! {printable(problem)}" for problem in captions.problems]
    text = "\n".join(lines + [f"({captions.note})"] * bool(captions.note))
    return text.replace("−", "-")  # a pipe on Windows has no minus sign
