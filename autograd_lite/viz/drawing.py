"""`draw`: the forward and the backward pass in one picture."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path

from autograd_lite._tensor.tensor import Tensor
from autograd_lite.errors import LimitError
from autograd_lite.viz import render
from autograd_lite.viz.captions import Captions
from autograd_lite.viz.diagram import Diagram
from autograd_lite.viz.dot import GRADIENT, to_digraph
from autograd_lite.viz.folding import Folder
from autograd_lite.viz.graph import Graph
from autograd_lite.viz.lanes import with_lanes
from autograd_lite.viz.naming import Names, variables_of
from autograd_lite.viz.page import to_page
from autograd_lite.viz.text import to_text

MAX_BOXES = 2_000
MAX_DETOUR = 6_000  # rows that arrows pass over, in all; Graphviz lays out a node for each
_READABLE = 30  # boxes; without `depth`, modules open as far as this allows
_MAX_ROW = 12  # boxes in a row; without `direction`, a longer picture runs downwards

_FORMATS: dict[str, Callable[[Drawing], bytes]] = {
    ".svg": lambda drawing: drawing.svg.encode(),
    ".png": lambda drawing: render.png(drawing.svg),
    ".pdf": lambda drawing: render.pdf(drawing.svg),
    ".dot": lambda drawing: drawing.source.encode(),
    ".html": lambda drawing: to_page(drawing._captions, drawing.svg).encode(),
}


class Drawing:
    """A picture of a graph. It shows itself in a notebook, and `str()` gives a text view.

    Attributes:
        digraph: The `graphviz.Digraph`. Changes to it show in what is saved afterwards.
        problems: The trouble that the picture points out, one sentence each.
    """

    def __init__(self, captions: Captions, direction: str, legend: bool) -> None:
        self._captions = captions
        self.digraph = to_digraph(captions, direction, legend)
        self.problems = list(captions.problems)

    @property
    def source(self) -> str:
        """The picture in the DOT language."""
        return self.digraph.source

    @property
    def svg(self) -> str:
        """The picture as SVG."""
        return with_lanes(render.svg(self.source), GRADIENT)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a .svg, .png, .pdf, .dot or .html file, and return its path."""
        path = Path(path).expanduser()
        if path.suffix.lower() not in _FORMATS:
            raise ValueError(
                f"cannot save a drawing as {path.name!r}: the suffix must be one of "
                f"{', '.join(_FORMATS)}."
            )
        contents = _FORMATS[path.suffix.lower()](self)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
        return path

    def __str__(self) -> str:
        return to_text(self._captions)

    __repr__ = __str__

    def _repr_svg_(self) -> str:
        return self.svg


def draw(
    output: Tensor,
    path: str | os.PathLike[str] | None = None,
    *,
    depth: int | None = None,
    formulas: bool = False,
    fold: bool = True,
    direction: str | None = None,
    legend: bool = True,
) -> Drawing:
    """Draw the graph that made `output`; after `backward()`, with the gradients flowing back.

    Args:
        path: Where to save it: a .svg, .png, .pdf, .dot or .html file.
        depth: How many levels of modules to open. By default, as many as stay readable.
        formulas: Write each gradient's formula on its arrow.
        fold: Draw repeated structure once, marked "× 200".
        direction: "LR" (left to right) or "TB" (top to bottom). By default, what fits a page.
        legend: Add a key to the colours.

    >>> import autograd_lite as ag
    >>> w = ag.Tensor(3.0, requires_grad=True)
    >>> with ag.inspect():
    ...     loss = w**2
    ...     loss.backward()
    >>> print(ag.draw(loss))
    w: parameter         3   dw = 6
    loss = power(w, 2)   9   dloss = 1
    """
    if depth is not None and (not hasattr(depth, "__index__") or depth < 0):
        raise ValueError(f"draw: depth must be None or an integer of at least 0, not {depth!r}")
    if direction not in (None, "LR", "TB"):
        raise ValueError(f'draw: direction must be "LR" or "TB", not {direction!r}')
    graph = Graph(output, "draw")
    names = Names(graph, variables_of(sys._getframe(1)))
    diagram = _diagram(Folder(names, fold), names, depth)
    ranks = diagram.ranks()
    detour = sum(max(abs(ranks[x.head] - ranks[x.tail]) - 1, 0) for x in diagram.arrows)
    if len(diagram.boxes) > MAX_BOXES or detour > MAX_DETOUR:
        raise LimitError(
            f"draw: the picture would have {len(diagram.boxes):,} boxes, and arrows that pass over "
            f"{detour:,} rows; the limits are {MAX_BOXES:,} and {MAX_DETOUR:,}. Keep fold=True, "
            "pass a smaller depth=, group the operations into modules, or draw fewer steps."
        )
    short = max(ranks.values()) < (_MAX_ROW // 2 if formulas else _MAX_ROW)
    direction = direction or ("LR" if short else "TB")
    drawing = Drawing(Captions(diagram, names, formulas), direction, legend)
    if path is not None:
        drawing.save(path)
    return drawing


def _diagram(folder: Folder, names: Names, depth: int | None) -> Diagram:
    diagram = Diagram(folder.fold(1 if depth is None else depth), names)
    for deeper in range(2, folder.deepest + 1) if depth is None else ():
        opened = Diagram(folder.fold(deeper), names)
        if len(opened.boxes) > _READABLE:
            break
        diagram = opened
    return diagram
