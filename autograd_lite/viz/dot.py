"""A diagram as a Graphviz graph. The colours are Okabe and Ito's, made for colour-blind readers."""

import html
import textwrap

import graphviz

from autograd_lite.viz.captions import Caption, Captions
from autograd_lite.viz.diagram import Arrow, Box, Frame
from autograd_lite.viz.naming import printable

_INK, _MUTED, GRADIENT, _TROUBLE = "#1f2933", "#5c6773", "#0072b2", "#c43e00"
_MODULE = "#8c3f69"
# Each kind differs in outline as well as in colour, so a black and white print still reads.
_STYLES = {
    "input": {"style": "filled", "fillcolor": "#eceff2", "color": "#8a949e"},
    "parameter": {"style": "filled", "fillcolor": "#ffe6ad", "color": "#d99400", "penwidth": "2"},
    "operation": {"shape": "ellipse", "fillcolor": "white", "color": _INK, "margin": "0.02"},
    "module": {"fillcolor": "#f3d9e8", "color": "#b05c8b", "peripheries": "2"},
    "tensor": {"fillcolor": "#e6f3fb", "color": "#56b4e9"},
    "output": {"fillcolor": "#cdefe3", "color": "#009e73", "penwidth": "2.5"},
}
_MAX_LINE = 64  # characters in a line


def _text(text: str, size: float, colour: str = _INK, bold: bool = False) -> str:
    text = printable(text)
    text = text if len(text) <= _MAX_LINE else text[: _MAX_LINE - 1] + "…"
    # Graphviz expands \N and the like even here, and its parser stumbles over "]".
    text = html.escape(text).replace("\\", "\\\\").replace("]", "&#93;")
    text += " " * (sum(ord(c) > 0x2000 for c in text) * 2 // 3)  # it takes wide letters for narrow
    text = f"<b>{text}</b>" if bold else text
    return f'<font point-size="{size}" color="{colour}">{text}</font>'


def _table(cells: list[str], padding: int = 1) -> str:
    rows = "".join(f"<tr>{cell}</tr>" for cell in cells)
    return f'<<table border="0" cellspacing="0" cellpadding="{padding}">{rows}</table>>'


def _label(box: Box, caption: Caption, direction: str) -> str:
    operation = box.kind == "operation"
    size = 18 if len(caption.title) == 1 and operation else 13 if operation else 14
    texts = [_text(caption.title, size, bold=not operation)]
    texts += [_text(line, 11, _MUTED) for line in caption.lines]
    if direction == "TB" and len(texts) == 2 and len(caption.title) < 16:  # height is scarce
        texts = [_text("  ", 11).join(texts)]
    texts += [_text(line, 11, GRADIENT) for line in caption.gradients]
    cells = [f"<td>{text}</td>" for text in texts]
    for what, line in caption.problems:
        texts = [_text(part, 11, "white", bold=True) for part in textwrap.wrap(what, 34)]
        texts += [_text(line, 10, "white")] if line else []
        band = _table([f"<td>{text}</td>" for text in texts])[1:-1]
        cells += ['<td height="3"></td>', f'<td bgcolor="{_TROUBLE}" cellpadding="4">{band}</td>']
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
    cells += [f"<td>{_text('- - gradient', 9, GRADIENT)}</td>"] * captions.shows_gradients
    key = f'<table border="0" cellspacing="5" cellpadding="3"><tr>{"".join(cells)}</tr></table>'
    note = [f'<td><font point-size="9" color="{_MUTED}">{captions.note}</font></td>']
    return _table(['<td height="8"></td>', f"<td>{key}</td>", *note * bool(captions.note)], 0)


def to_digraph(captions: Captions, direction: str, legend: bool) -> graphviz.Digraph:
    """The picture. No name of the user's appears outside a label."""
    font = {"fontname": "Helvetica"}
    digraph = graphviz.Digraph(
        graph_attr={"rankdir": direction, "nodesep": "0.25", "ranksep": "0.36", "pad": "0.15"}
        | {"bgcolor": "white", **font},
        node_attr={"shape": "box", "style": "filled,rounded", "margin": "0.12,0.06", **font}
        | {"width": "0.5", "height": "0.5" if direction == "LR" else "0.4", "penwidth": "1.2"},
        edge_attr={"color": _INK, "arrowsize": "0.6", "penwidth": "1.1", **font},
    )
    _add_frame(digraph, captions.diagram.top, captions, direction)
    for number, arrow in enumerate(captions.diagram.arrows):
        _add_arrow(digraph, number, arrow, captions)
    if legend:  # last, or the frames would inherit it
        digraph.attr(label=_legend(captions), labelloc="b")
    return digraph


def _add_frame(digraph: graphviz.Digraph, frame: Frame, captions: Captions, direction: str) -> None:
    for part in frame.parts:
        if isinstance(part, Box):
            caption, style = captions.of[part], _STYLES[part.kind]
            if part.kind == "operation" and caption.lines:
                style = {"fillcolor": "white", "color": _INK}
            if caption.problems:
                style = style | {"shape": "box", "color": _TROUBLE, "penwidth": "3"}
                style |= {"margin": "0.1,0.08"}
            name = captions.ids[part]
            digraph.node(name, _label(part, caption, direction), id=name, **style)
            continue
        number = list(captions.frames).index(part)
        with digraph.subgraph(name=f"cluster{number}") as cluster:
            title, *details = captions.frames[part]
            if part.modules:
                # In a stack an arrow enters at the top, and must miss the title.
                width = 14 if direction == "TB" and len(part.modules) > 1 else 24
                lines = textwrap.wrap(title, width, break_long_words=False)
                texts = [_text(line, 11, _MODULE, bold=True) for line in lines]
                texts += [_text(line, 10, _MODULE) for line in textwrap.wrap(details[0], width)]
                cluster.attr(style="rounded,filled", color="#d9a9c4", fillcolor="#cc79a70c")
            else:
                texts = [_text(title, 16, bold=True)]
                cluster.attr(style="rounded,filled,dashed", color=_MUTED, fillcolor="#1f293308")
            label = _table([f'<td align="left">{text}</td>' for text in texts], padding=0)
            cluster.attr(label=label, labeljust="l", labelloc="t", margin="10")
            _add_frame(cluster, part, captions, direction)


def _add_arrow(digraph: graphviz.Digraph, number: int, arrow: Arrow, captions: Captions) -> None:
    # A back edge is laid out reversed, so that the graph has no cycle.
    way = -1 if arrow.back else 1
    weight = "0" if arrow.back else "1" if arrow.tail.kind == "parameter" else "4"
    style = {"id": f"arrow{number}", "weight": weight, "dir": "back" if arrow.back else "forward"}
    texts = [_text("next step", 10, _MUTED)] * arrow.back
    if arrow.tracked and captions.shows_gradients:
        style |= {"dir": "both", "color": ":".join((_INK, GRADIENT)[::way]), "class": "two-way"}
        if captions.formulas and arrow.step:
            formula = captions.formulas_of(arrow.step).gradient_of(arrow.item) or ""
            texts += [_text(x, 11, GRADIENT) for x in textwrap.wrap(printable(formula), 42)]
    label = _table([f"<td>{'<br/>'.join(texts)}</td>"], padding=7) if texts else None
    ends = captions.ids[arrow.tail], captions.ids[arrow.head]
    digraph.edge(*ends[::way], label, **style)
