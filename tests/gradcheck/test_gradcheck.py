"""Verdicts and reports of `gradcheck`, on hand-written layers and on faults planted in rules."""

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite import nn
from autograd_lite._functions import randomness
from autograd_lite._ops import convolution, elementwise, products, reductions, softmax, windows
from benchmarks.gradcheck_cases import cases
from examples import custom_layer

X = np.random.default_rng(0).standard_normal((4, 3))
half = ag.custom_op(lambda x: (x * x, x), lambda g, x: g * x, name="half")


def check(f, *inputs, **options):
    report = ag.gradcheck(f, *inputs, raise_exception=False, **options)
    assert len(str(report).splitlines()) <= 12
    return report, " ".join(str(report).split())


@pytest.mark.parametrize("case", cases(), ids=lambda case: case.name)
def test_layer(case):
    np.random.seed(0)
    report, text = check(ag.custom_op(case.forward, case.backward, "layer"), *case.inputs)
    expected = ("pass", None) if case.cause is None else ("fail", "layer")
    assert (report.status, report.culprit) == expected, text
    assert (case.cause or "") in text


def network(x, w, v):
    pooled = ag.max_pool2d(ag.tanh(ag.conv2d(x, w)), 2).reshape(2, 2)
    hidden = ag.sigmoid(pooled @ v)
    return ag.log_softmax(ag.sqrt(ag.exp(hidden)) / ag.max(hidden, axis=0))


PLANTED = [
    *(elementwise.tanh, elementwise.sigmoid, elementwise.exp, elementwise.sqrt, elementwise.divide),
    *(products.matmul, convolution.conv, windows.max_pool, softmax.log_softmax, reductions.max_),
]
FAULTS = [
    lambda d: -d,
    lambda d: d * 1.0005,
    lambda d: np.roll(d, 1),
    lambda d: np.where(abs(d) == abs(d).max(), 0, d),
]


@pytest.mark.parametrize("seed", range(30))
def test_a_fault_planted_in_a_rule_is_found_and_named(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    inputs = [rng.normal(size=shape) for shape in [(2, 3, 3, 1), (2, 2, 1, 2), (2, 3)]]
    assert ag.gradcheck(network, *inputs)
    op = PLANTED[seed % len(PLANTED)]
    rule, fault = op.rules[rng.integers(len(op.rules))], FAULTS[rng.integers(len(FAULTS))]
    right = rule.apply
    monkeypatch.setattr(rule, "apply", lambda *values: fault(right(*values)))
    report, text = check(network, *inputs)
    assert (report.status, report.culprit) == ("fail", op.name), text
    assert "test_gradcheck.py" in text


def test_a_model_is_checked_and_left_as_it_was():
    ag.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.Dropout(0.3))
    x = ag.Tensor(X.astype(np.float32), requires_grad=True)
    model(x).sum().backward()

    def state():
        tensors = [x, *model.parameters()]
        tensors += [*(t.grad for t in tensors), *model.buffers(), randomness.state]
        return [(t.dtype, t.requires_grad, t.tolist()) for t in tensors], np.random.get_state()[2]

    before = state()
    assert "0.weight" in str(ag.gradcheck(model, x))
    with pytest.raises(ag.GradcheckError, match=r"half\(model\(x\)\)") as caught:
        ag.gradcheck(lambda x: half(model(x)) + np.random.rand(), x)
    assert caught.value.report.culprit == "half"
    assert state() == before


@pytest.mark.parametrize(
    ("f", "x", "status", "words"),
    [
        (lambda x: x * x.detach(), X, "fail", ".detach()"),
        (lambda x: ag.relu(x) - ag.relu(-x), np.zeros(3), "pass", "kink"),
        (lambda x: x * np.random.default_rng().random(), X, "inconclusive", "different outputs"),
        (lambda x: 1e13 + 1e-6 * x, X, "inconclusive", "noise"),
        (ag.log, X, "inconclusive", "NaN"),
        (lambda x: x * 2.0, np.arange(3), "inconclusive", "no floating-point input"),
        (ag.sqrt, np.array([0.0, 1.0]), "fail", "sqrt"),
        (lambda x: ag.where(x > 0, ag.sqrt(x), x), X, "pass", ""),
        (lambda x: ag.softmax(x).sum(), X, "pass", ""),
        (lambda z: abs(z) * z, X + 1j, "pass", ""),
        (lambda p: p["a"] * p["b"], {"a": X, "b": X + 1}, "pass", "p['b']"),
        (lambda x: np.sort(np.cumsum(x)), np.zeros(5), "pass", "not judged"),
        (lambda x: x * x, 3.0, "pass", ""),
    ],
)
def test_verdict(f, x, status, words):
    report, text = check(f, x)
    assert report.status == status and words in text, text


@pytest.mark.parametrize("seed", range(8))
def test_tiny_inputs_near_inner_ties(seed):
    def f(x):
        y = np.sqrt(x * x + 1)
        return np.sin(y - y.max(axis=0))

    layer = ag.custom_op(lambda x: (f(x), x), lambda g, x: ag.vjp(f, x)[1](g)[0])
    x = 1e-6 * np.random.default_rng(seed).standard_normal((3, 4))
    assert check(f, x)[0].status != "fail"
    assert check(layer, x)[0].status != "fail"
    assert check(half, x)[0].status == "fail"
    assert check(lambda x: x * x.detach(), x)[0].status == "fail"


def test_second_derivatives():
    cube = ag.custom_op(lambda x: (x**3, 3 * x * x), lambda g, slope: g * slope)
    assert ag.gradcheck(cube, X, order=2)
    assert ag.gradcheck(nn.Sequential(nn.Linear(3, 2), nn.Tanh()), X, order=2)
    cut = ag.custom_op(
        lambda x: (x * x, x), lambda g, x: 2 * g * ag.Tensor(x, True).detach(), "cut"
    )
    assert ag.gradcheck(cut, X)
    assert check(cut, X, order=2)[0].culprit == "cut"


@pytest.mark.parametrize("fault", ["none", "flipped", "one element"])
def test_a_million_inputs(fault):
    x = np.random.default_rng(0).standard_normal((1000, 1000))
    factors = np.full(x.shape, -1.0 if fault == "flipped" else 1.0)
    factors[617, 283] *= fault != "one element"
    layer = ag.custom_op(lambda x: (x * x, x), lambda g, x: 2 * g * x * factors)
    report, text = check(layer, x)
    assert report.status == ("pass" if fault == "none" else "fail")
    assert fault != "one element" or "x[617, 283]" in text


def test_a_zeroed_gradient_shows_even_if_no_single_element_moves_the_output():
    loss = ag.custom_op(lambda x: ((x.astype(np.float32) ** 2).mean(), x), lambda g, x: 0 * x)
    assert check(loss, np.random.default_rng(0).standard_normal(300_000))[0].status == "fail"


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cancellation_in_a_saturated_softmax_is_no_fault(seed, dtype):
    logits = 30 * np.random.default_rng(seed).standard_normal((4, 5))
    assert check(lambda x: ag.softmax(x.astype(dtype)), logits)[0].status != "fail"


def test_the_example(capsys):
    custom_layer.main()
    printed = capsys.readouterr().out
    assert "extra 1/m" in printed and "gradcheck passed" in printed
    assert float(printed.split()[-1].rstrip("%")) > 95
