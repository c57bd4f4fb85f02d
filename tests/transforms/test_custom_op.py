"""`custom_op` in graphs, transforms and compiled steps."""

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.errors import GradientError, ShapeError

X = np.array([0.5, -1.0, 2.0])
cube = ag.custom_op(lambda x: (x**3, 3 * x * x), lambda g, slope: g * slope, name="cube")


def leaf():
    return ag.Tensor(X, requires_grad=True)


def test_several_outputs_options_and_integers():
    def forward(x, index, *, scale):
        return (x[index] * scale, x.sum(), x.argmax()), index

    def backward(g, index, scale):
        return np.bincount(index, g[0], 3) * scale + g[1], None

    x = leaf()
    picked, total, best = ag.custom_op(forward, backward)(x, np.array([0, 0]), scale=2.0)
    (picked.sum() + total).backward()
    assert x.grad.tolist() == [5, 1, 1] and best.item() == 2


def test_writes_in_the_users_functions_reach_nothing_else():
    def backward(g, x):
        g *= 2
        x *= g
        return x

    x = leaf()
    loss = (ag.custom_op(lambda x: (x * x, x), backward)(x) + x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    assert x.tolist() == X.tolist() and x.grad.tolist() == (4 * X + 2).tolist()


def test_errors_name_the_operation_and_the_input():
    def run(backward):
        ag.custom_op(lambda x, b: (x + b, None), backward, "shift")(leaf(), X[:1]).sum().backward()

    with pytest.raises(GradientError, match=r"shift.*2 inputs \(x, b\)"):
        run(lambda g, _: g)
    with pytest.raises(ShapeError, match=r"shift.*input 1 \(b\)"):
        run(lambda g, _: (g, g))
    with pytest.raises(GradientError, match="positional"):
        ag.custom_op(lambda x, w: (x * w, w), lambda g, w: g * w)(X, w=leaf())


def test_transforms_differentiate_the_cache_too():
    def total(x):
        return cube(x).sum()

    assert np.allclose(ag.hessian(total)(X), np.diag(6 * X))
    assert np.allclose(ag.jvp(cube, (X,), (X,))[1], 3 * X**3)
    assert np.allclose(ag.jacobian(cube)(X), np.diag(3 * X**2))
    assert np.allclose(ag.vmap(ag.grad(ag.grad(total)))(X), 6 * X)
    assert np.allclose(ag.grad(ag.grad(ag.grad(total)))(2.0), 6)
    assert np.allclose(ag.grad(lambda x: ag.jvp(cube, (x,), (X,))[1].sum())(X), 6 * X * X)


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: (x * x, np.asarray(x)),
        lambda x: (x * x, x.item()),
        lambda x: (
            x * x * (noise := np.random.default_rng().normal(size=9).prod()),
            x * noise * 1e9,
        ),
    ],
)
def test_a_second_derivative_that_would_be_wrong_raises(forward):
    with pytest.raises(GradientError, match="square"):
        ag.grad(ag.grad(ag.custom_op(forward, lambda g, x: 2 * g * x, "square")))(3.0)


def test_a_compiled_step_runs_both_functions_on_every_call():
    noisy = ag.custom_op(lambda x: (x * (m := np.random.rand(3)), m), lambda g, m: g * m)
    results = []
    for prepare in (lambda step: step, ag.compile):
        np.random.seed(0)
        w = leaf()

        def step(x, w=w):
            w.grad = None
            (noisy(cube(w * x)) - noisy(w)).sum().backward()
            w.assign(w - 0.01 * w.grad)

        step = prepare(step)
        for i in range(4):
            step(X + i)
        results.append(w.numpy())
    assert np.allclose(*results)
    per_example = ag.compile(ag.vmap(ag.grad(cube)))
    assert np.allclose([per_example(X), per_example(2 * X)], [3 * X**2, 12 * X**2])


def test_a_drawing_shows_the_name():
    assert "cube" in ag.draw(cube(leaf()).sum()).source
