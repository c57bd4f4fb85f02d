"""What a drawing points out, and what it leaves alone."""

import re

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite import nn
from autograd_lite.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
X = np.random.default_rng(0).normal(size=(32, 8)).astype("f")


def problems(f, *values, **options):
    x = [ag.Tensor(value, requires_grad=True, name=f"x{i}") for i, value in enumerate(values)]
    with ag.inspect():
        loss = f(*x).sum()
        loss.backward()
    drawing = ag.draw(loss, **options)
    assert ("#c43e00" in drawing.source) == bool(drawing.problems)
    return drawing.problems


def test_the_first_nan_is_named_with_its_line():
    def f(x):
        y = ag.log(x - 2)
        return ag.sqrt(y) * 3

    (problem,) = problems(f, [1.0, 5.0])
    assert re.fullmatch(r"log: first NaN at test_trouble.py:\d+: y = ag.log\(x - 2\)", problem)


def test_an_overflow_is_blamed_for_the_nan_that_follows():
    assert problems(lambda x: ag.exp(x) / ag.exp(x), [1e3])[0].startswith("exp: first infinity")


def test_a_nan_in_the_data_is_blamed():
    assert problems(lambda x: x * np.array([np.nan, 1]), [1.0, 2.0]) == ["input: first NaN"]


def test_a_nan_that_was_absorbed_is_not_blamed_for_a_later_one():
    (problem,) = problems(lambda x: ag.log(ag.where(x > 0, ag.sqrt(x), x)), [-1.0, 4.0])
    assert problem.startswith("log: first NaN")


def test_a_fault_of_the_backward_pass_is_placed():
    (problem,) = problems(lambda x: ag.sqrt(x * 2) + 1, [0.0, 1.0])
    assert problem.startswith("sqrt: first infinity in the backward pass at test_trouble.py")


def test_without_inspect_the_place_of_a_nan_is_not_claimed():
    loss = ag.log(ag.Tensor([-1.0], requires_grad=True)).sum() * 2
    loss.backward()
    assert ag.draw(loss).problems == ["loss: first NaN seen: it arose here or earlier"]


def test_a_nan_inside_a_folded_loop_gives_its_step():
    def f(x):
        for _ in range(30):
            x = ag.sqrt(x) ** 2 - 1
        return x

    assert problems(f, [5.5])[0].startswith("sqrt: first NaN (step 7 of 30)")


@pytest.mark.parametrize("mask", [-np.inf, np.full(3, -np.inf)])
def test_a_mask_of_infinities_is_no_problem(mask):
    def f(x):
        return ag.softmax(ag.where(x > 1, x, mask) * 2) ** 2

    assert problems(f, [1.0, 2.0, 3.0]) == []


@pytest.mark.parametrize(
    "layer",
    [
        lambda W, b: X @ W + b,
        lambda W, b: W @ X.T + b[:, None].detach().requires_grad_(),
        lambda W, b: F.linear(X, W, b),
        lambda W, b: ag.conv2d(X.reshape(2, 8, 4, 4), W[..., None, None], b, layout="NCHW"),
    ],
)
def test_dead_relus_are_counted_by_unit(layer):
    found = problems(lambda W, b: ag.relu(layer(W, b)), np.eye(8), [-99.0] * 6 + [0, 0])
    assert "relu: 75% dead ReLUs (6 of 8 units)" in found[0]


@pytest.mark.parametrize(("gain", "word"), [(0.1, "vanishing"), (5.0, "exploding")])
def test_extreme_gradients(gain, word):
    def f(*weights):
        h = X
        for W in weights:
            h = h @ W if gain > 1 else ag.sigmoid(h @ W)
        return h.mean()

    (problem,) = problems(f, *[np.eye(8) * gain] * 12)
    assert f"{word} gradient" in problem


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.used, self.unused = nn.Linear(8, 2), nn.Linear(8, 2, bias=False)

    def forward(self, x):
        return self.used(x)


@pytest.mark.parametrize("depth", [0, 2])
def test_a_parameter_that_the_output_does_not_use(depth):
    assert problems(lambda: Model()(X), depth=depth) == [
        "unused.weight: no gradient: the output does not depend on it"
    ]


def test_parameters_in_a_dict_that_got_no_gradient():
    parameters = {name: ag.Tensor([1.0], requires_grad=True) for name in ("a", "b", "c")}
    loss = parameters["a"] + parameters["b"] * 0
    loss.backward()
    assert [x.split(": ")[:2] for x in ag.draw(loss).problems] == [
        ["b", "no gradient"],
        ["c", "no gradient"],
    ]


@pytest.mark.parametrize("batch", [X, X[:2]])
def test_a_healthy_model_has_no_problems(batch):
    ag.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 3))
    assert problems(lambda: F.cross_entropy(model(batch), np.arange(len(batch)) % 3)) == []
