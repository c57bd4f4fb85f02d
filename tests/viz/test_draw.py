"""`draw`: names, folding and every output format."""

import runpy
import xml.etree.ElementTree as ET
from pathlib import Path

import graphviz
import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite import nn
from autograd_lite.errors import GradientError, LimitError, UnsupportedError

SVG = "{http://www.w3.org/2000/svg}"


def leaf(*shape, name=None):
    return ag.Tensor(np.random.default_rng(0).normal(size=shape) / 3, True, name)


def groups(drawing, kind):
    """The lines of text in each node, edge or cluster of the rendered picture."""
    found = [g for g in ET.fromstring(drawing.svg).iter(f"{SVG}g") if g.get("class") == kind]
    return [[text.text.strip() for text in g.iter(f"{SVG}text")] for g in found]


def boxes(drawing):
    return {lines[0]: lines[1:] for lines in groups(drawing, "node")}


def neuron():
    x, w = ag.Tensor(2.0, name="x"), ag.Tensor(3.0, True, "w")
    return (w * x + 1).named("y"), w, x


def test_values_before_and_gradients_after_the_backward_pass():
    y, w, _x = neuron()
    before = ag.draw(y)
    assert w.grad is None
    y.backward()
    after = ag.draw(y)
    assert boxes(before) == {"w": ["3"], "x": ["2"], "×": ["scalar"], "+ 1": [], "y": ["7"]}
    assert boxes(after)["w"] == ["3", "dw = 2"]
    assert (before.svg.count('id="gradient'), after.svg.count('id="gradient')) == (0, 3)
    assert w.grad.item() == 2


def test_only_inspect_keeps_inner_values_and_the_drawing_says_so():
    assert "with ag.inspect()" in ag.draw(neuron()[0]).svg
    with ag.inspect():
        y, w, _ = neuron()
        y.backward()
    w.assign(100.0)
    w.grad = None
    drawing = ag.draw(y)
    assert boxes(drawing)["×"] == ["= 6", "grad = 1"]
    assert boxes(drawing)["w"] == ["3", "dw = 2"]
    assert "inspect" not in drawing.svg + str(drawing)
    assert neuron()[0]._node.notes is None


def test_names_come_from_name_then_modules_then_the_caller():
    layer = nn.Sequential(nn.Linear(3, 3))
    parameters, layers, given = {"W1": leaf(3, 3)}, [leaf(3)], leaf(3, name="chosen")
    leftover, alias = parameters["W1"], layer[0].bias
    X = np.arange(6.0).reshape(2, 3)
    hidden = layer(X) @ leftover
    names = boxes(ag.draw((hidden + layers[0] + given + alias).sum())).keys()
    assert names >= {"X", "0.weight", "0.bias", "W1", "layers[0]", "chosen", "hidden", "out"}
    assert not names & {"leftover", "alias", "given"}


def test_a_composite_function_is_one_operation():
    images, filters = leaf(1, 3, 4, 4), leaf(2, 3, 2, 2)
    loss = ag.conv2d(images, filters, layout="NCHW").mean()
    assert boxes(ag.draw(loss)).keys() == {"images", "filters", "conv2d", "mean", "loss"}


def test_formulas_go_on_the_arrows():
    W, X, b = leaf(4, 3), np.ones((3, 5)), leaf(4, 1)
    Z = W @ X + b
    labels = [" ".join(x) for x in groups(ag.draw((Z * W.sum()).sum(), formulas=True), "edge")]
    assert {"dW += dZ @ X.T", "db = sum(dZ, axis=1, keepdims=True)"} <= set(labels)


def test_formulas_of_complex_gradients_carry_their_conjugates():
    x = leaf(4)
    z = x * 1j
    y = z * z
    assert "dx = real(conj(dz) * 1j)" in str(ag.draw(y.imag.sum(), formulas=True))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        return x + self.second(ag.relu(self.first(x)))


def test_depth_opens_modules():
    out = nn.Sequential(Block(), nn.Linear(4, 1))(np.ones((2, 4), "f"))
    assert boxes(ag.draw(out, depth=0))["Sequential"] == ["45 parameters"]
    assert boxes(ag.draw(out, depth=1))["0: Block"] == ["40 parameters", "(2, 4)"]
    assert {"0.first: Linear", "1.weight"} <= boxes(ag.draw(out, depth=2)).keys()
    assert "0.first.weight" in boxes(ag.draw(out))


def test_a_deep_residual_network_stays_small():
    drawing = ag.draw(nn.Sequential(*[Block() for _ in range(50)])(np.ones((2, 4), "f")).sum())
    assert ["× 50"] in groups(drawing, "cluster")
    assert len(groups(drawing, "node")) < 15


def recurrent(cell, steps=200):
    X, U, W = np.ones((steps, 2, 3)), leaf(3, 4, name="U"), leaf(4, 4, name="W")
    states = [np.zeros((2, 4))]
    for x in X:
        states.append(cell(x @ U + states[-1] @ W))
    return states[1:]


def gated(z):
    return ag.sigmoid(z) * ag.tanh(z) + (1 - ag.sigmoid(z * 2)) * z / 2


@pytest.mark.parametrize("cell", [ag.tanh, gated])
@pytest.mark.parametrize("readout", [lambda h: h[-1], np.stack, sum])
def test_a_recurrent_network_folds(cell, readout, tmp_path):
    loss = readout(recurrent(cell)).sum()
    loss.backward()
    drawing = ag.draw(loss, tmp_path / "rnn.html", formulas=True)
    assert "× 200" in drawing.svg and "× 200" in str(drawing)
    assert len(groups(drawing, "node")) < 20


def test_layers_of_different_sizes_do_not_fold():
    x = leaf(2, 1)
    for width in range(1, 12):
        x = ag.tanh(x @ leaf(width, width + 1))
    assert groups(ag.draw(x), "cluster") == []


def test_unfolded_a_shared_weight_is_drawn_once_per_use():
    drawing = ag.draw(recurrent(ag.tanh, 20)[-1], fold=False)
    assert [lines[0] for lines in groups(drawing, "node")].count("W") == 20


@pytest.mark.parametrize(("steps", "readout"), [(500, lambda h: h[-1]), (100, np.concatenate)])
def test_a_picture_too_large_is_refused(steps, readout):
    with pytest.raises(LimitError, match="Keep fold=True"):
        ag.draw(readout(recurrent(ag.tanh, steps)), fold=False)


def test_a_leaf_a_freed_history_and_several_outputs_draw(tmp_path):
    w = leaf(3, 3)
    assert boxes(ag.draw(w, tmp_path / "leaf.html")) == {"w": ["(3, 3)"]}
    first = w.sum().named("first")
    first.backward()
    assert "first" in boxes(ag.draw(first + w.sum(), tmp_path / "freed.html"))
    halves = ag.custom_op(lambda x: ((x / 2, x / 2), None), lambda g, _: sum(g) / 2, name="halves")
    with ag.inspect():
        left, right = halves(w)
        loss = (left * right).sum()
        loss.backward()
    drawn = boxes(ag.draw(loss, tmp_path / "several.html", formulas=True))
    assert drawn.keys() == {"w", "halves", "left", "right", "×", "sum", "loss"}


@pytest.mark.parametrize(
    ("suffix", "start"),
    [
        (".svg", b"<svg"),
        (".PNG", b"\x89PNG"),
        (".pdf", b"%PDF"),
        (".dot", b"digraph"),
        (".html", b"<!DOCTYPE html>"),
    ],
)
def test_every_format_saves_with_nothing_on_the_path(suffix, start, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    path = tmp_path / "new folder" / f"graph{suffix}"
    ag.draw(neuron()[0], str(path))
    assert path.read_bytes().startswith(start)


def test_notebook_display_and_the_digraph():
    drawing = ag.draw(neuron()[0])
    assert isinstance(drawing.digraph, graphviz.Digraph)
    drawing.digraph.node("added")
    assert ">added<" in drawing._repr_svg_()


@pytest.mark.parametrize(
    "name",
    ["\"quoted\" 'too'", "<b>x</b>", "{a|b}", "a\\N\\l\\", "&lt;&", "]]>", "-->", "权重 θ Привет"],
)
def test_a_name_stays_text(name):
    drawing = ag.draw((leaf(5, name=name) ** 2).sum(), formulas=True)
    assert name in boxes(drawing)
    assert name in str(drawing)


@pytest.mark.parametrize(
    ("name", "shown"), [("a\nb", r"a\nb"), ("\x00\x1b\ud800", r"\x00\x1b\ud800"), (" ", "")]
)
def test_a_control_character_is_spelled_out(name, shown):
    drawing = ag.draw(leaf(5, name=name).sum())
    assert shown in boxes(drawing)
    assert str(drawing).startswith(shown)


@pytest.mark.parametrize("function", [ag.draw, ag.explain])
def test_what_has_no_graph_is_refused(function):
    with pytest.raises(GradientError, match=r"no graph.*requires_grad=True"):
        function(ag.Tensor(1.0) * 2)
    with pytest.raises(UnsupportedError, match=r"expected a Tensor.*Linear"):
        function(nn.Linear(1, 1))
    with pytest.raises(UnsupportedError, match="inside compile or a transform"):
        ag.grad(function)(np.ones(1))


def test_bad_options_are_refused(tmp_path):
    y = neuron()[0]
    with pytest.raises(ValueError, match=r"'graph.jpg'.*\.svg, \.png"):
        ag.draw(y, tmp_path / "graph.jpg")
    with pytest.raises(ValueError, match="depth"):
        ag.draw(y, depth=-1)
    with pytest.raises(ValueError, match="direction"):
        ag.draw(y, direction="up")
    assert list(tmp_path.iterdir()) == []


def test_the_pictures_in_the_docs_can_be_redrawn(tmp_path, monkeypatch):
    script = Path(__file__).parents[2] / "docs/images/draw_graphs.py"
    monkeypatch.setattr("sys.argv", [str(script), str(tmp_path)])
    runpy.run_path(str(script), run_name="__main__")
    redrawn = {x.name for x in tmp_path.iterdir()}
    assert "neuron.svg" in redrawn and redrawn <= {x.name for x in script.parent.iterdir()}
