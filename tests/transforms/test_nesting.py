"""The transforms inside one another, in every order, run eagerly and from a recording."""

import copy
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
from autograd_lite._program.recorder import Recorder
from autograd_lite.errors import GradientError

X = np.array([0.3, -0.7, 0.5])
V = np.array([1.0, -2.0, 0.5])
W = np.random.default_rng(0).normal(size=(3, 3)) / 2


def function(x):
    y = np.tanh(W @ x) * x[::-1]
    view = y[1:]
    view *= x[0]
    y[0] += ag.logsumexp(x)
    return y


def slope(f, x, v, h=1e-3):
    """A fourth-order finite difference."""
    return (8 * (f(x + h * v) - f(x - h * v)) - f(x + 2 * h * v) + f(x - 2 * h * v)) / (12 * h)


def slopes(f, x):
    return np.stack([slope(f, x, v) for v in np.eye(3)], axis=1)


# Each makes a function of three numbers to three numbers from another: (transform, oracle).
STEPS = {
    "grad": (lambda f: ag.grad(lambda x: f(x) @ V), lambda f: lambda x: V @ slopes(f, x)),
    "vjp": (lambda f: lambda x: ag.vjp(f, x)[1](x)[0], lambda f: lambda x: x @ slopes(f, x)),
    "jvp": (lambda f: lambda x: ag.jvp(f, (x,), (x,))[1], lambda f: lambda x: slope(f, x, x)),
    "jacobian": (lambda f: lambda x: ag.jacobian(f)(x) @ V, lambda f: lambda x: slope(f, x, V)),
    "vmap": (
        lambda f: lambda x: ag.vmap(f)(np.stack([x, x / 2])).sum(axis=0),
        lambda f: lambda x: f(x) + f(x / 2),
    ),
    "checkpoint": (ag.checkpoint, lambda f: f),
}
PAIRS, TRIPLES = (list(itertools.product(STEPS, repeat=n)) for n in (2, 3))


def nested(names):
    f, oracle = function, lambda x: function(ag.Tensor(x)).numpy()
    for name in names:
        f, oracle = STEPS[name][0](f), STEPS[name][1](oracle)
    return f, oracle


@pytest.mark.parametrize("names", PAIRS, ids="-".join)
def test_two_transforms_match_finite_differences(names):
    f, oracle = nested(names)
    result = f(X)
    assert type(result) is np.ndarray
    assert_allclose(result, oracle(X), atol=1e-8)
    with ag.no_grad():
        assert_allclose(f(X), result)


@pytest.mark.parametrize("names", TRIPLES, ids="-".join)
def test_a_third_transform_matches_finite_differences_of_two(names):
    inner, _ = nested(names[:2])
    transform, oracle = STEPS[names[2]]
    assert_allclose(transform(inner)(X), oracle(inner)(X), atol=1e-8)


@pytest.mark.parametrize("names", PAIRS, ids="-".join)
def test_backward_passes_through(names):
    f, _ = nested(names)
    x = ag.Tensor(X, requires_grad=True)
    y = f(x)
    assert x.grad is None
    y.backward(V)
    assert_allclose(x.grad.numpy(), V @ slopes(f, X), atol=1e-8)
    assert_allclose(y.grad.numpy(), V)


@pytest.mark.parametrize("names", PAIRS, ids="-".join)
def test_a_recording_replays_on_other_values(names):
    f, _ = nested(names)
    recorder = Recorder()
    with recorder.active():
        out = f(recorder.input(X))
        assert out._trace is recorder
        recorder.program.outputs.append(recorder.operand(out))
    assert_allclose(recorder.program.run([V])[0], f(V))


@pytest.mark.parametrize("names", PAIRS[::5], ids="-".join)
def test_compile_wraps_transforms(names):
    f, _ = nested(names)
    compiled = ag.compile(f)
    for x in (X, V):
        assert_allclose(compiled(x), f(x))
    assert compiled.recordings == 1


@pytest.mark.parametrize("name", STEPS)
def test_transforms_wrap_compile(name):
    transform, compiled = STEPS[name][0], ag.compile(function)
    compiled(ag.Tensor(X))
    assert_allclose(transform(compiled)(X), transform(function)(X))


def derivative(mode):
    if mode == "grad":
        return ag.grad
    return lambda f: lambda x: ag.jvp(f, (x,), (1.0,))[1]


@pytest.mark.parametrize("outer", ["grad", "jvp"])
@pytest.mark.parametrize("inner", ["grad", "jvp"])
class TestLevels:
    def test_perturbations_are_not_confused(self, outer, inner):
        outer, inner = derivative(outer), derivative(inner)
        assert outer(lambda x: x * inner(lambda y: x + y)(x))(np.array(3.0)) == 1
        assert outer(lambda x: x * inner(lambda y: x * y)(np.array(1.0)))(np.array(3.0)) == 6

    def test_detach_and_no_grad_stop_every_level(self, outer, inner):
        def f(x):
            with ag.no_grad():
                constant = x * x
            return x * x * x.detach() * constant

        assert derivative(outer)(derivative(inner)(f))(2.0) == 2 * 2 * 4

    def test_an_unrecorded_write_keeps_every_derivative(self, outer, inner):
        def f(x):
            y = x * x
            y.assign(5.0)
            return y * y  # f' = 2 y 2x, f'' = 2 (2x)**2 + 4 y

        assert derivative(inner)(f)(3.0) == 60
        assert derivative(outer)(derivative(inner)(f))(3.0) == 92

    def test_no_grad_around_an_inner_transform_stops_only_the_outer(self, outer, inner):
        def f(x):
            with ag.no_grad():
                constant = derivative(inner)(lambda y: x * y * y)(x)
            return x * constant

        assert derivative(outer)(f)(3.0) == 18


@pytest.mark.parametrize("mode", ["grad", "jvp"])
@pytest.mark.parametrize(
    "f",
    [
        copy.copy,
        copy.deepcopy,
        lambda x: ag.Tensor(x, requires_grad=True),
        lambda x: ag.Tensor(0.0, requires_grad=True).assign(x),
    ],
)
def test_what_would_cut_off_a_transform_raises(mode, f):
    with pytest.raises(GradientError, match="silently drop"):
        derivative(mode)(f)(1.0)


def test_backward_refuses_a_mapped_seed():
    y = ag.Tensor(1.0, requires_grad=True) * 2
    with pytest.raises(GradientError, match="inside a transform"):
        ag.vmap(y.backward)(V)


def test_a_higher_derivative_where_the_first_is_zero():
    hessian = ag.hessian(lambda x: ((np.sqrt(x) - 2) ** 2).sum())(np.array([4.0]))
    assert_allclose(hessian, [[0.125]])


def test_a_fifth_derivative():
    f = lambda x: x**6  # noqa: E731
    for mode in ["grad", "jvp", "jvp", "grad", "jvp"]:
        f = derivative(mode)(f)
    assert f(2.0) == 720 * 2


def test_a_stored_argument_does_not_take_over_the_leafs_gradient():
    x, stored = ag.Tensor([2.0], requires_grad=True), []
    ag.grad(lambda y: stored.append(y) or y.sum())(x)
    (stored[0] * 3).sum().backward()
    assert x.grad.item() == 3
