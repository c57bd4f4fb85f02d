"""A diagram as a Graphviz graph. The colours are Okabe and Ito's, made for colour-blind readers."""

import html
import textwrap

import graphviz

from autograd_lite.viz.captions import Caption, Captions
from autograd_lite.viz.diagram import Arrow, Box, Frame
from autograd_lite.viz.naming import printable

_INK, _MUTED, _GRADIENT, _TROUBLE = "#1f2933", "#5c6773", "#0072b2", "#c43e00"
# Each kind differs in outline as well as in colour, so a black and white print still reads.
_STYLES = {
    "input": {"style": "filled", "fillcolor": "#eceff2", "color": "#8a949e"},
    "parameter": {"style": "filled", "fillcolor": "#ffe6ad", "color": "#d99400", "penwidth": "2"},
    "operation": {"shape": "ellipse", "fillcolor": "white", "color": _INK, "margin": "0.02"},
    "module": {"shape": "box3d", "style": "filled", "fillcolor": "#f7e6f0", "color": "#b05c8b"},
    "tensor": {"fillcolor": "#e6f3fb", "color": "#56b4e9"},
    "output": {"fillcolor": "#cdefe3", "color": "#009e73", "penwidth": "2.5"},
}
_WIDEST = 64  # characters in a line


def _text(text: str, size: float, colour: str = _INK, bold: bool = False) -> str:
    text = printable(text)
    text = text if len(text) <= _WIDEST else text[: _WIDEST - 1] + "…"
    # Graphviz expands \N and the like even here, and its parser stumbles over "]".
    text = html.escape(text).replace("\\", "\\\\").replace("]", "&#93;")
    text = f"<b>{text}</b>" if bold else text
    return f'<font point-size="{size}" color="{colour}">{text}</font>'


def _table(cells: list[str], padding: int = 1) -> str:
    rows = "".join(f"<tr>{cell}</tr>" for cell in cells)
    return f'<<table border="0" cellspacing="0" cellpadding="{padding}">{rows}</table>>'


def _label(box: Box, caption: Caption) -> str:
    operation = box.kind == "operation"
    size = 18 if len(caption.title) == 1 and operation else 13 if operation else 14
    texts = [_text(caption.title, size, bold=not operation)]
    texts += [_text(line, 10.5, _MUTED) for line in caption.lines]
    texts += [_text(line, 10.5, _GRADIENT) for line in caption.gradients]
    cells = [f"<td>{text}</td>" for text in texts]
    for what, line in caption.problems:
        texts = [_text(part, 11, "white", bold=True) for part in textwrap.wrap(what, 34)]
        texts += [_text(line, 9.5, "white")] if line else []
        cells += [f'<td bgcolor="{_TROUBLE}" cellpadding="3">{text}</td>' for text in texts]
    return _table(cells)


def _legend(captions: Captions) -> str:
    kinds = {box.kind for box in captions.diagram.boxes}
    cells = [
        f'<td bgcolor="{style["fillcolor"]}" color="{style["color"]}" border="1">'
        f"{_text(kind, 9, _MUTED)}</td>"
        for kind, style in _STYLES.items()
        if kind in kinds and kind != "operation"
    ]
    cells.append(f"<td>{_text('–– forward', 9, _INK)}</td>")
    cells += [f"<td>{_text('- - gradient', 9, _GRADIENT)}</td>"] * _shows_gradients(captions)
    key = f'<table border="0" cellspacing="5" cellpadding="3"><tr>{"".join(cells)}</tr></table>'
    note = [f'<td><font point-size="9" color="{_MUTED}">{captions.note}</font></td>']
    return _table(['<td height="8"></td>', f"<td>{key}</td>", *note * bool(captions.note)], 0)


def _shows_gradients(captions: Captions) -> bool:
    return captions.graph.after_backward or captions.formulas


def box_ids(captions: Captions) -> dict[Box, str]:
    """The id of each box's element in the SVG. That of arrow i is forward{i} or backward{i}."""
    return {box: f"box{i}" for i, box in enumerate(captions.diagram.boxes)}


def to_digraph(captions: Captions, direction: str, legend: bool) -> graphviz.Digraph:
    """The picture. No name of the user's appears outside a label."""
    font = {"fontname": "Helvetica"}
    digraph = graphviz.Digraph(
        graph_attr={"rankdir": direction, "nodesep": "0.25", "ranksep": "0.35", "pad": "0.15"}
        | {"bgcolor": "white", **font},
        node_attr={"shape": "box", "style": "filled,rounded", "margin": "0.1,0.04", **font}
        | {"width": "0.5", "height": "0.5", "penwidth": "1.2"},
        edge_attr={"color": _INK, "arrowsize": "0.65", "penwidth": "1.1", **font},
    )
    ids = box_ids(captions)
    _add_frame(digraph, captions.diagram.top, captions, ids)
    for number, arrow in enumerate(captions.diagram.arrows):
        _add_arrow(digraph, number, arrow, captions, ids)
    if legend:  # last, or the frames would inherit it
        digraph.attr(label=_legend(captions), labelloc="b")
    return digraph


def _add_frame(
    digraph: graphviz.Digraph, frame: Frame, captions: Captions, ids: dict[Box, str]
) -> None:
    for part in frame.parts:
        if isinstance(part, Box):
            caption, style = captions.of[part], _STYLES[part.kind]
            if part.kind == "operation" and caption.lines:
                style = {"fillcolor": "white", "color": _INK}
            if caption.problems:
                style = style | {"shape": "box", "color": _TROUBLE, "penwidth": "3"}
                style |= {"margin": "0.1,0.08"}
            digraph.node(ids[part], _label(part, caption), id=ids[part], **style)
            continue
        number = list(captions.frames).index(part)
        with digraph.subgraph(name=f"cluster{number}") as cluster:
            title = captions.frames[part]
            if part.modules:
                label = _text(title, 11, "#8c3f69")
                cluster.attr(style="rounded,filled", color="#d9a9c4", fillcolor="#cc79a710")
            else:
                label = _text(title, 16, bold=True)
                cluster.attr(style="rounded,filled,dashed", color=_MUTED, fillcolor="#1f293308")
            cluster.attr(label=f"<{label}>", labeljust="l", labelloc="t", margin="10")
            _add_frame(cluster, part, captions, ids)


def _add_arrow(
    digraph: graphviz.Digraph, number: int, arrow: Arrow, captions: Captions, ids: dict[Box, str]
) -> None:
    # An arrow to the next turn is laid out the other way round, so that the graph has no cycle.
    ends = (ids[arrow.tail], ids[arrow.head])[:: -1 if arrow.back else 1]
    onward, against = ("back", "forward") if arrow.back else ("forward", "back")
    label = f"<{_text(' next turn ', 10, _MUTED)}>" if arrow.back else None
    weight = "0" if arrow.back else "1" if arrow.tail.kind == "parameter" else "4"
    digraph.edge(*ends, label, id=f"forward{number}", dir=onward, weight=weight)
    if arrow.tracked and _shows_gradients(captions):
        formula = captions.arrow_formula(arrow) if captions.formulas else None
        lines = textwrap.wrap(printable(formula or ""), 40)
        label = _table([f"<td>{_text(x, 10.5, _GRADIENT)}</td>" for x in lines]) if lines else None
        style = {"color": _GRADIENT, "style": "dashed", "weight": weight}
        digraph.edge(*ends, label, id=f"backward{number}", dir=against, **style)
