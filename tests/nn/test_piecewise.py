"""Piecewise layers keep their tests in the graph, and differentiate their settings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
import autograd_lite.nn.functional as F

X = 4 * np.random.default_rng(0).standard_normal(12)
TARGET = np.linspace(0, 1, 12)


def huber(x, delta=1.0):
    return F.huber_loss(x, TARGET, "none", delta)


def with_logits(x):
    return F.binary_cross_entropy_with_logits(x, TARGET)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "layer",
    [
        *(F.leaky_relu, F.hardtanh, F.relu6, F.hardsigmoid, F.hardswish, F.elu, F.selu),
        *(F.logsigmoid, F.softplus, F.mish, huber, with_logits),
    ],
)
def test_generated_code_is_right_at_other_inputs(layer):
    x = ag.Tensor(X, requires_grad=True, name="x")
    explanation, namespace = ag.explain(layer(x).sum()), {}
    exec(explanation.code, namespace)
    got = namespace["gradients"](**{**explanation.arguments, "x": -X})["x"]
    assert_allclose(got, ag.grad(lambda x: layer(x).sum())(-X))


@pytest.mark.parametrize(
    ("layer", "settings"),
    [
        (F.leaky_relu, [0.2]),
        (F.hardtanh, [-0.7, 1.3]),
        (F.elu, [0.6]),
        (F.softplus, [1.7]),
        (huber, [1.5]),
    ],
)
def test_settings_can_be_learned(layer, settings):
    assert ag.gradcheck(layer, X, *map(ag.Tensor, settings), order=2)
