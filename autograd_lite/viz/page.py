"""A diagram as one interactive HTML page that needs no network."""

import importlib.resources
import json
import re
from typing import Any

from autograd_lite.viz.captions import Captions
from autograd_lite.viz.derivation import MAX_OPERATIONS
from autograd_lite.viz.diagram import Box
from autograd_lite.viz.dot import box_ids
from autograd_lite.viz.naming import printable


def to_page(captions: Captions, picture: str) -> str:
    """The page around `picture`, the SVG of the same captions."""
    ids = box_ids(captions)
    boxes = {
        ids[box]: {
            "title": printable(caption.title),
            "kind": box.kind,
            "facts": caption.facts or [("shape", line) for line in caption.lines],
            "problems": [what for what, _ in caption.problems],
        }
        for box, caption in captions.of.items()
    }
    data = {
        "boxes": boxes,
        "steps": _steps(captions, ids),
        "problems": captions.problems,
        "note": captions.note,
    }
    parts = {"PICTURE": picture, "DATA": json.dumps(data).replace("<", "\\u003c")}
    template = (importlib.resources.files("autograd_lite.viz") / "page.html").read_text("utf-8")
    return re.sub("%(PICTURE|DATA)%", lambda match: parts[match[1]], template)


def _steps(captions: Captions, ids: dict[Box, str]) -> list[dict[str, Any]]:
    """Each step forwards, then each backwards, with the elements to light up."""
    arrows: dict[Box, list[int]] = {}
    for number, arrow in enumerate(captions.diagram.arrows):
        arrows.setdefault(arrow.head if arrow.step else arrow.tail, []).append(number)
    operations = [box for box in captions.diagram.boxes if box.steps]
    steps = []
    for direction, boxes, formulas in (
        ("forward", operations, captions.forward_formulas),
        ("backward", operations[::-1], captions.backward_formulas),
    ):
        for box in boxes:
            near = [captions.diagram.arrows[i] for i in arrows.get(box, [])]
            lit = [ids[box], *[ids[end] for arrow in near for end in (arrow.tail, arrow.head)]]
            lanes = ["arrow", "gradient"] if direction == "backward" else ["arrow"]
            lit += [f"{lane}{i}" for i in arrows.get(box, []) for lane in lanes]
            small = len(captions.graph.nodes) <= MAX_OPERATIONS
            lines = formulas(box) if small else [f"no formulas past {MAX_OPERATIONS:,} operations"]
            lines = [printable(line) for line in lines]
            steps.append(
                {"box": ids[box], "pass": direction, "lit": sorted({*lit}), "lines": lines}
            )
    return steps
