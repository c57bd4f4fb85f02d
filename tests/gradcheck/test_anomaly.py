"""`detect_anomaly` stops at a NaN, and says where it began."""

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.errors import AnomalyError


def cross_entropy(z):
    a, y = ag.sigmoid(z + 100), np.ones(2)
    return -(y * ag.log(a) + (1 - y) * ag.log(1 - a)).sum()


def length(x):
    return ag.sqrt((x * x).sum())


def guarded(x):
    return ag.where(x > 0, ag.sqrt(x), x).sum()


def plain(f, x):
    f(ag.Tensor(x, requires_grad=True)).backward()


WAYS = [plain, lambda f, x: ag.grad(f)(x), lambda f, x: plain(ag.compile(f), x)]


@pytest.mark.parametrize("run", WAYS)
@pytest.mark.parametrize(
    ("f", "words"),
    [
        (cross_entropy, ["forward", "ag.log(1 - a)", "with_logits"]),
        (length, ["backward", "ag.sqrt((x * x).sum())", "sqrt(x + 1e-12)"]),
        (lambda x: ag.log(x - 2).sum(), ["log made a NaN", "x = -2", "test_anomaly.py"]),
        (lambda x: (x + np.array([1, np.nan])).sum(), ["already holds a NaN"]),
    ],
)
def test_the_message_gives_the_line_and_the_fix(run, f, words):
    with pytest.raises(AnomalyError) as caught, ag.detect_anomaly():
        run(f, np.zeros(2))
    assert all(word in str(caught.value) for word in words), caught.value


@pytest.mark.parametrize("run", WAYS)
def test_a_nan_that_the_pass_replaces_is_no_anomaly(run):
    with ag.detect_anomaly():
        run(guarded, np.array([0.0, 4.0]))
        assert ag.exp(ag.Tensor(1000.0)).item() == np.inf
