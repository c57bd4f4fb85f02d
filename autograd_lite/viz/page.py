"""A diagram as one interactive HTML page that needs no network."""

import importlib.resources
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from autograd_lite.viz.captions import Captions
from autograd_lite.viz.derivation import MAX_OPERATIONS
from autograd_lite.viz.diagram import Arrow, Box
from autograd_lite.viz.equations import StepFormulas
from autograd_lite.viz.naming import printable


def to_page(captions: Captions, picture: str) -> str:
    """The page around `picture`, the SVG of the same captions."""
    boxes = {
        captions.ids[box]: {
            "title": printable(caption.title),
            "kind": box.kind,
            "facts": caption.facts or [("shape", line) for line in caption.lines],
            "problems": [what for what, _ in caption.problems],
        }
        for box, caption in captions.of.items()
    }
    data = {
        "boxes": boxes,
        "steps": list(_steps(captions)),
        "problems": captions.problems,
        "note": captions.note,
    }
    parts = {"PICTURE": picture, "DATA": json.dumps(data).replace("<", "\\u003c")}
    template = (importlib.resources.files("autograd_lite.viz") / "page.html").read_text("utf-8")
    return re.sub("%(PICTURE|DATA)%", lambda match: parts[match[1]], template)


def _steps(captions: Captions) -> Iterator[dict[str, Any]]:
    """Each step forwards, then each backwards, with the elements to light up."""
    diagram, ids = captions.diagram, captions.ids
    arrows: dict[Box, dict[int, Arrow]] = defaultdict(dict)
    for number, arrow in enumerate(diagram.arrows):
        arrows[arrow.head if arrow.step else arrow.tail][number] = arrow
    operations = [box for box in diagram.boxes if box.steps]
    for direction, boxes, lanes, formulas in (
        ("forward", operations, ["arrow"], StepFormulas.forward),
        ("backward", operations[::-1], ["arrow", "gradient"], StepFormulas.backward),
    ):
        for box in boxes:
            lit = {ids[box]}
            for number, arrow in arrows[box].items():
                lit |= {ids[arrow.tail], ids[arrow.head], *[f"{lane}{number}" for lane in lanes]}
            lines = [f"no formulas past {MAX_OPERATIONS:,} operations"]
            if len(captions.graph.nodes) <= MAX_OPERATIONS:
                lines = [*map(printable, formulas(captions.formulas_of(box.steps[-1])))]
            yield {"box": ids[box], "pass": direction, "lit": sorted(lit), "lines": lines}
