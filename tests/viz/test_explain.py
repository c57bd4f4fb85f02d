"""`explain`: the formulas read like a textbook, and the code gives the engine's gradients."""

import ast
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autograd_lite as ag
from autograd_lite import nn
from autograd_lite.errors import LimitError, UnsupportedError
from autograd_lite.nn import functional as F


def leaf(name, *shape):
    rng = np.random.default_rng(list(name.encode()))
    return ag.Tensor(rng.normal(size=shape), requires_grad=True, name=name)


def function_of(explanation):
    """The generated function, after checking that its source needs only NumPy."""
    for part in ast.walk(ast.parse(explanation.code)):
        if isinstance(part, ast.Import):
            assert part.names[0].name in {"numpy", *sys.stdlib_module_names}
        assert not isinstance(part, ast.ImportFrom)
    namespace = {}
    exec(explanation.code, namespace)
    return namespace["gradients"]


def assert_code_matches_engine(f, leaves):
    """The code is written at one point and checked at another, so no value can be baked in."""
    explanation = ag.explain(f(*leaves))
    for x in leaves:
        x.assign(x.numpy() * 1.1 + 0.01)
    out = f(*leaves)
    out.backward(np.ones(out.shape))
    moved = {x.name: x.numpy() for x in leaves if x.name in explanation.arguments}
    found = function_of(explanation)(**explanation.arguments | moved)
    assert found.keys() == {x.name for x in leaves if x.grad is not None}
    for x in leaves:
        if x.grad is not None:
            assert (found[x.name].shape, found[x.name].dtype) == (x.shape, x.dtype)
            np.testing.assert_allclose(found[x.name], x.grad.numpy(), rtol=1e-9, atol=1e-11)
    assert "zero_wins(" not in str(explanation)


@pytest.mark.parametrize("freed", [False, True])
def test_two_layer_network_reads_like_the_textbook(freed):
    X = np.ones((3, 5))
    W1, b1, W2, b2 = leaf("W1", 4, 3), leaf("b1", 4, 1), leaf("W2", 2, 4), leaf("b2", 2, 1)
    Z1 = W1 @ X + b1
    A1 = ag.tanh(Z1)
    Z2 = W2 @ A1 + b2
    loss = (Z2**2).sum()
    if freed:
        loss.backward()
    explanation = ag.explain(loss)
    assert str(explanation).splitlines() == [
        "# forward",
        "Z1 = W1 @ X + b1",
        "A1 = tanh(Z1)",
        "Z2 = W2 @ A1 + b2",
        "loss = sum(Z2 ** 2)",
        "",
        "# backward",
        "dZ2 = 2 * Z2",
        "db2 = sum(dZ2, axis=1, keepdims=True)",
        "dW2 = dZ2 @ A1.T",
        "dA1 = W2.T @ dZ2",
        "dZ1 = dA1 * (1 - A1 ** 2)",
        "db1 = sum(dZ1, axis=1, keepdims=True)",
        "dW1 = dZ1 @ X.T",
    ]
    assert r"dW_{2} &= dZ_{2} \, {A_{1}}^\top \\" in explanation.latex
    assert r"dZ_{1} &= dA_{1} \odot \left(1 - {A_{1}}^{2}\right)" in explanation.latex
    assert list(explanation.arguments) == ["W1", "X", "b1", "W2", "b2"]
    assert (W1.grad is not None) == freed


def written(x, key, value):
    x = x * 1
    x[key] = value
    return x


SQUARE, IMAGES = [(3, 3), (3, 3)], (2, 5, 5, 4)
CASES = {
    "identity": (lambda a: a, [(2,)]),
    "scalars": (lambda a, b: a * b + a, [(), ()]),
    "only sums": (lambda a, b: (a + b).sum(), [(2, 3), (3,)]),
    "negative base": (lambda a: (-a) ** 2 + a**-2 - -3 * a, [(3,)]),
    "power": (lambda a, b: abs(a) ** b + 2.0**b, SQUARE),
    "unused branch": (lambda a: ag.where(a > 0, ag.sqrt(a), a), [(3, 3)]),
    "vectors": (lambda a, b: a @ b @ a, [(3,), (3, 3)]),
    "batches": (lambda a, b: (a @ b) ** 2, [(2, 2, 3), (3, 2)]),
    "extremes": (lambda a, b: np.maximum(a, b).max(0) * a.min(), SQUARE),
    "repeated index": (lambda a: a[[0, 0, 2], 1:] ** 2, [(3, 3)]),
    "two indices": (lambda a: a[[0, 1], [2, 2]] ** 2, [(3, 3)]),
    "assignment": (lambda a, b: written(a, [1, 1], b[:2]) ** 2 * written(b, 0, 2), SQUARE),
    "joins": (lambda a, b: np.concatenate([np.stack([a, b]), a[None]]) ** 3, SQUARE),
    "softmax": (lambda a, b: ag.softmax(a) * ag.log_softmax(b, 0) + ag.logsumexp(a), SQUARE),
    "statistics": (lambda a: a.std(0) * a.var() + a.prod(1), [(3, 3)]),
    "scans": (lambda a: np.cumsum(a, 0) * np.cumprod(a, 1) * np.sort(a), [(3, 3)]),
    "ufuncs": (lambda a, b: np.arctan2(a, b) + np.sin(a) * np.logaddexp(a, b) % 2, SQUARE),
    "einsum": (lambda a, b: np.einsum("ij,jk,kk->i", a, b, a), SQUARE),
    "solve": (lambda a, b: np.linalg.solve(a, b) * np.linalg.det(a) + np.linalg.inv(b), SQUARE),
    "eigh": (lambda a: np.linalg.eigh(a).eigenvectors ** 4, [(3, 3)]),
    "fft": (lambda a: abs(np.fft.rfft(a)), [(6,)]),
    "complex": (lambda a, b: ((a + 1j * b) ** 2).imag, SQUARE),
    "checkpoint": (lambda a, b: ag.checkpoint(lambda x: ag.tanh(x) * b)(a) ** 2, SQUARE),
    "conv": (
        lambda x, w, b: ag.conv2d(x, w, b, stride=2, padding="same", groups=2) ** 2,
        [IMAGES, (2, 3, 2, 6), (6,)],
    ),
    "max pool": (lambda x: ag.max_pool2d(x, 3, 2, 1, layout="NCHW") ** 2, [IMAGES]),
    "average pool": (lambda x: ag.avg_pool2d(x, 2, ceil_mode=True) ** 2, [IMAGES]),
    "layers": (
        lambda x, w, b: F.cross_entropy(
            F.layer_norm(F.gelu(F.linear(x, w, b)), (3,), b, b), np.array([0, 2])
        ),
        [(2, 4), (3, 4), (3,)],
    ),
    "attention": (
        lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True),
        [(2, 3, 4), (2, 3, 4)],
    ),
}


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:explain. the code holds")
@pytest.mark.parametrize("case", CASES)
def test_code_gives_the_engines_gradients(case):
    f, shapes = CASES[case]
    with ag.inspect():
        assert_code_matches_engine(f, [leaf(f"x{i}", *shape) for i, shape in enumerate(shapes)])


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a / (2 + b * b),
    lambda a, b: -a,
    lambda a, b: 1 - a * 1,
    lambda a, b: ag.tanh(a),
    lambda a, b: ag.relu(a),
    lambda a, b: ag.sigmoid(a) ** 2,
    lambda a, b: a.T,
    lambda a, b: a.sum(axis=0, keepdims=True),
    lambda a, b: a.mean(axis=1, keepdims=True),
    lambda a, b: np.broadcast_to(a, (3, 3)) @ np.broadcast_to(b, (3, 3)) / 3,
]
INDEX = st.integers(0, 99)


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(STEPS), INDEX, INDEX, st.booleans()), max_size=10))
def test_code_and_text_of_random_graphs_match_the_engine(steps):
    def f(*leaves):
        values = list(leaves)
        for number, (step, i, j, named) in enumerate(steps):
            value = step(values[i % len(values)], values[j % len(values)])
            values.append(value.named(f"v{number}") if named else value)
        return (values[-1] * values[-2]).sum()

    leaves = [leaf("A", 3, 3), leaf("b", 3, 1), leaf("c", 1, 3)]
    assert_code_matches_engine(f, leaves)

    # The text is what people copy, so it has to be right too, up to implied broadcasting.
    scope = {x.name: x.numpy() for x in leaves}
    scope |= {name: getattr(np, name) for name in ("sum", "mean", "tanh", "full", "broadcast_to")}
    scope |= {"relu": lambda x: np.maximum(x, 0), "sigmoid": lambda x: 1 / (1 + np.exp(-x))}
    exec(str(ag.explain(f(*leaves))), scope)
    for x in leaves:
        if x.grad is not None:
            np.testing.assert_allclose(scope[f"d{x.name}"], x.grad.numpy(), atol=1e-9)


def test_a_model_keeps_its_parameter_paths_and_its_dtype():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3))
    images, labels = np.linspace(0, 1, 72, dtype="f").reshape(2, 6, 6, 1), np.array([0, 2])
    with ag.inspect():
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
    explanation = ag.explain(loss)
    weights = {name: x.numpy() for name, x in model.named_parameters()}
    found = function_of(explanation)(images=images, labels=labels, **weights)
    for name, parameter in model.named_parameters():
        assert found[name].dtype == np.float32
        np.testing.assert_allclose(found[name], parameter.grad.numpy(), atol=1e-6)
    assert "max_pool2d_backward(" in str(explanation)


def test_an_output_that_is_not_a_scalar_takes_its_gradient():
    x = leaf("x", 3)
    y = x * x
    found = function_of(ag.explain(y))(x=np.ones(3), dy=np.arange(3.0))
    assert found["x"].tolist() == [0, 2, 4]


def test_a_constant_that_nothing_kept_becomes_an_argument():
    w = leaf("w", 2)
    loss = (w * np.array([3.0, 4.0])).sum()
    assert function_of(ag.explain(loss))(w=np.ones(2))["w"].tolist() == [3, 4]
    loss.backward()
    explanation = ag.explain(loss)
    assert explanation.arguments["c1"] is None
    assert "# c1: an unnamed constant (2,)" in str(explanation)


def test_a_mask_frozen_into_the_code_is_pointed_out_until_it_is_named(recwarn):
    x = leaf("x", 4)
    with pytest.warns(UserWarning, match="recorded value of c1"):
        function_of(ag.explain(ag.where(x > 0, x, 0).sum()))
    gradients = function_of(ag.explain(ag.where((x > 0).named("mask"), x, 0)[[0, 1]].sum()))
    assert gradients(x=np.ones(4), mask=np.arange(4) > 0)["x"].tolist() == [0, 1, 0, 0]
    assert not recwarn


def test_a_buffer_that_changed_between_uses_is_two_values():
    w, buffer, loss = leaf("w", 2), np.zeros(2), 0
    for value in (1.0, 5.0):
        buffer[:] = value
        loss = loss + (w * buffer).sum()
    explanation = ag.explain(loss)
    assert function_of(explanation)(**explanation.arguments)["w"].tolist() == [6, 6]


@pytest.mark.parametrize(
    "names",
    [
        ("np", "named"),
        ("relu", "zero_wins"),
        ("W", "dW"),
        ("lambda", "a b"),
        ("a.b", "a_b"),
        ("ﬁ", "fi"),
        ("权重", "t1"),
        ("x']\nraise SystemExit #", '"""\\'),
    ],
)
def test_any_name_works_in_the_code(names):
    assert_code_matches_engine(lambda a, b: ag.relu(a * b).sum(), [leaf(x, 9) for x in names])


def test_names_stay_text_in_latex():
    latex = ag.explain(leaf("a_{b}\\input$%\n#&", 2).sum()).latex
    assert r"\text{a\_\{b\}\textbackslash{}input\$\% \#\&}" in latex


def test_a_custom_op_is_a_call_in_the_text_and_refused_in_the_code():
    calls = []

    def forward(a, b):
        calls.append(1)
        return a * b, (a, b)

    scale = ag.custom_op(forward, lambda g, cache: (g * cache[1], g * cache[0]), name="scale")
    z = scale(leaf("a", 2), leaf("b", 2))
    explanation = ag.explain(z.sum())
    assert "z, cache1 = scale(a, b)" in str(explanation)
    assert "da, db = scale_backward(dz, cache1)" in str(explanation)
    assert len(calls) == 1
    with pytest.raises(UnsupportedError, match="cannot write scale as plain NumPy"):
        explanation.code  # noqa: B018


def test_a_compiled_function_is_one_call(tmp_path):
    y = ag.compile(lambda x: x * x)(leaf("x", 2))
    assert "dx = compiled_backward(dy, x)" in str(ag.explain(y))
    assert "compiled_backward(dy)" in ag.draw(y).save(tmp_path / "y.html").read_text("utf-8")


def test_a_long_chain_needs_no_recursion_and_a_longer_one_is_refused():
    y = x = leaf("x", 1)
    for _ in range(1500):
        y = y * 1.001
    found = function_of(ag.explain(y))(x=x.numpy())
    np.testing.assert_allclose(found["x"], 1.001**1500)
    for _ in range(9000):
        y = y * 1.001
    with pytest.raises(LimitError, match="10,500 operations"):
        ag.explain(y)
