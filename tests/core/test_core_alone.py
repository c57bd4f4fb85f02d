"""The core is a whole engine, and the faster paths above it change nothing."""

import re
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
from autograd_lite._core import ELEMENTWISE, Backend, Op, backend
from autograd_lite._tensor.dispatch import apply_generally
from tests.numpy.cases import CASES

PACKAGE = Path(ag.__file__).parent
SOURCE = "".join(file.read_text() for file in (PACKAGE / "_core").glob("*.py"))


def test_it_is_short_and_knows_nothing_of_the_layers_above():
    assert SOURCE.count("\n") <= 800
    assert not re.findall(r"(?i)recorder|layout|drawing|kernel|compil(?:e|er)\b", SOURCE)


def test_it_differentiates_without_the_rest_of_the_package():
    code = f"""
        import sys, types
        import numpy as np
        package = sys.modules["autograd_lite"] = types.ModuleType("autograd_lite")
        package.__path__ = [{str(PACKAGE)!r}]
        from autograd_lite._core import ELEMENTWISE, TAPE, Node, Op

        times = Op("times", np.multiply, ELEMENTWISE, [lambda g, b: g * b, lambda g, a: g * a])
        sine = Op("sine", np.sin, ELEMENTWISE, [lambda g, x: g * np.cos(x)])
        x, w = np.arange(6.0).reshape(2, 3), TAPE.tensor(np.float32([1, 2, 3]))
        w._adopt(Node(w.shape, w.dtype))
        times(sine(times(x, w)), w).backward(TAPE.tensor(np.ones((2, 3))))

        v = w._data
        assert np.allclose(w._grad._data, (np.sin(x * v) + v * x * np.cos(x * v)).sum(0))
        assert w._grad.dtype == np.float32
        assert {{name.split(".")[1] for name in sys.modules if "autograd_lite." in name}} == {{
            "_core", "errors"
        }}
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True)


def graph_and_gradients(case):
    """What the recorded graph holds, and then what a backward pass gives."""
    inputs = [ag.Tensor(x, requires_grad=x.dtype.kind in "fc") for x in case.inputs()]
    outputs = [y for y in case.function(*inputs) if y.requires_grad]
    nodes, outline = [y._node for y in outputs], Counter()
    while nodes:
        node = nodes.pop()
        kept = tuple(x is not None for x in node.saved or ())
        sources = tuple(type(x).__name__ for x in node.inputs)
        outline[node.op, node.shape, node.dtype, node.wanted, kept, sources] += 1
        if len(outline) < 50 and outline.total() < 200:
            nodes += [x for x in node.inputs if hasattr(x, "op")]
    if outputs:
        sum((abs(y) ** 2).sum() for y in outputs).backward()
    return outline, [x.grad.numpy() for x in inputs if x.grad is not None]


@pytest.mark.parametrize("first", range(8))
def test_the_fast_path_and_the_backend_match_the_plain_ones(first):
    compared = 0
    for case in CASES[first::8]:
        outline, gradients = graph_and_gradients(case)
        with mock.patch.object(ag.Tensor, "_apply", staticmethod(apply_generally)):
            kind, backend.__class__ = type(backend), Backend
            try:
                plain_outline, plain_gradients = graph_and_gradients(case)
            finally:
                backend.__class__ = kind
        assert outline == plain_outline, case.source
        for ours, plain in zip(gradients, plain_gradients, strict=True):
            assert_allclose(ours, plain, rtol=1e-12, atol=1e-12, strict=True, err_msg=case.source)
            compared += 1
    assert compared > 50


def test_no_two_primitives_share_a_name():
    code = """
        from tests.oracle.primitives import every_primitive
        names = [op.name for op in every_primitive()]
        assert len(names) > 200 and len(set(names)) == len(names), sorted(names)
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True, cwd=PACKAGE.parent)


def test_an_elementwise_primitive_may_have_several_outputs():
    rule = [lambda g, out: g[0] * out[1] - g[1] * out[0]]
    both = Op("both", lambda x: (np.sin(x), np.cos(x)), ELEMENTWISE, rule, multiple=True)

    def f(x):
        sine, cosine = both(x)
        return 2 * sine + cosine

    x = np.array([0.3, 1.0])
    assert_allclose(ag.vmap(ag.grad(f))(x), 2 * np.cos(x) - np.sin(x))
    assert_allclose(ag.vmap(ag.hessian(f))(x), -2 * np.sin(x) - np.cos(x))
