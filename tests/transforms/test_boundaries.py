"""What can cross a transform: records, pickles and random draws."""

import dataclasses
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import autograd_lite as ag
from autograd_lite.errors import TraceError


@dataclasses.dataclass(frozen=True)
class Line:
    slope: float
    offset: np.ndarray


def height(line):
    return line.slope**2 * line.offset.sum()


def cube(x):
    return np.sum(x**3)


@ag.compile
def decorated(x):
    return np.sum(x**3)


@pytest.mark.parametrize("wrap", [lambda f: f, ag.compile])
def test_the_gradient_of_a_dataclass_is_one(wrap):
    differentiate = wrap(ag.grad(height))
    for slope in (3.0, 4.0, 5.0):
        gradient = differentiate(Line(slope, np.ones(2)))
        assert type(gradient) is Line
        assert (gradient.slope, gradient.offset.tolist()) == (4 * slope, [slope**2] * 2)


def test_a_dataclass_is_mapped_and_pushed_forward():
    assert ag.vmap(height)(Line(np.array([1.0, 2.0]), np.ones((2, 3)))).tolist() == [3, 12]
    assert ag.jvp(height, (Line(3.0, np.ones(2)),), (Line(1.0, np.zeros(2)),)) == (18, 12)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (ag.grad(cube), [3, 12]),
        (ag.hessian(cube), [[6, 0], [0, 12]]),
        (ag.jacobian(cube), [3, 12]),
        (ag.vmap(ag.grad(cube)), [3, 12]),
        (ag.checkpoint(cube), 9),
        (ag.compile(cube), 9),
        (ag.compile(ag.grad(cube)), [3, 12]),
        (decorated, 9),
    ],
)
def test_a_transformed_function_can_be_pickled(f, expected):
    x = np.array([1.0, 2.0])
    f(x)
    assert_allclose(ag.asarray(pickle.loads(pickle.dumps(f))(x)).numpy(), expected)


generator = np.random.default_rng(0)


class Noise:
    def __init__(self):
        self.source = np.random.RandomState(0)

    def __call__(self, x):
        return x + self.source.rand()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x + np.random.randn(),
        lambda x: x + generator.normal(),
        lambda x: x + random.random(),
        lambda x: x + scipy.stats.norm.rvs(),
        lambda x: x + np.random.default_rng().normal(),
        ag.grad(lambda x: x * np.random.rand()),
        Noise(),
    ],
)
def test_examples_never_share_a_draw(f):
    with pytest.raises(TraceError, match=r"ag\.randn"):
        ag.vmap(f)(np.zeros(3))


def test_draws_that_are_right_are_accepted():
    assert len(set(ag.vmap(lambda x: x + ag.randn())(np.zeros(3)).tolist())) == 3
    seeded = ag.vmap(lambda x: x + np.random.default_rng(1).normal())(np.zeros(3))
    assert seeded.tolist() == [np.random.default_rng(1).normal()] * 3  # as a loop would give


def test_a_draw_is_noticed_though_it_is_the_first_use_of_np_random():
    code = "import numpy as np, autograd_lite as ag; ag.vmap(lambda _: np.random.rand())(ag.eye(2))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "would share its draw" in done.stderr
