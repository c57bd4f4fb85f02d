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


@pytest.mark.filterwarnings("ignore:.*runs its Python")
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


def root_by_branching(a):
    low, high = 0.0, 10.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (low, middle) if middle * middle > a else (middle, high)
    return low


def root_by_masking(a):
    low, high = 0 * a, a + 1
    for _ in range(50):
        middle = (low + high) / 2
        low, high = np.where(middle**2 > a, low, middle), np.where(middle**2 > a, middle, high)
    return low


def root_by_signs(a):
    x = 2.0
    for i in range(50):
        x = x + np.sign(a - x * x) / 2**i
    return x


SECOND_DERIVATIVES = [
    ag.hessian,
    lambda f: lambda a: ag.hvp(f, (a,), (1.0,))[0],
    lambda f: ag.grad(lambda a: ag.jvp(f, (a,), (1.0,))[1]),
    lambda f: lambda a: ag.vmap(ag.grad(ag.grad(f)))(np.array([a, 3.0]))[0],
    lambda f: lambda a: ag.compile(ag.grad(ag.grad(f)))(np.array(a)),
]
SOLVERS = [
    *[(root_by_branching, second) for second in SECOND_DERIVATIVES[:3]],
    *[(root, second) for root in (root_by_masking, root_by_signs) for second in SECOND_DERIVATIVES],
]


@pytest.mark.parametrize(("root", "second"), SOLVERS)
def test_a_cached_output_has_the_slope_that_backward_gives(root, second):
    sqrt = ag.custom_op(lambda a: (x := root(a), x), lambda g, x: g / (2 * x))
    assert second(sqrt)(2.0) == pytest.approx(-0.25 * 2**-1.5)


@pytest.mark.parametrize(("root", "second"), SOLVERS)
def test_a_cache_that_only_a_solver_knows_is_refused(root, second):
    class Layer:
        def forward(self, a):
            self.x = root(a)
            return self.x, None

        def backward(self, g, _):
            return g / (2 * self.x)

    layer = Layer()
    doubled = ag.custom_op(lambda a: (x := root(a), 2 * x), lambda g, twice: g / twice)
    # The minimum of x³/3 - ax, whose first derivative is right even along the solver's steps.
    least = ag.custom_op(lambda a: ((x := root(a)) ** 3 / 3 - a * x, x), lambda g, x: -g * x)
    for op in (doubled, least, ag.custom_op(layer.forward, layer.backward)):
        with pytest.raises(GradientError, match=r"as happens with a solver|keeps state"):
            second(op)(2.0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_masks_and_kinks_in_a_cache_are_no_reason_to_refuse(dtype):
    def forward(x):
        z = np.maximum(np.sin(40 * x), 0)
        return z**2, (z, (z > 0).astype(dtype), np.cos(40 * x), 0.5)

    def backward(g, cache):
        return g * 160 * cache[0] * cache[1] * cache[2] * cache[3]

    op, x = (
        ag.custom_op(forward, backward),
        np.random.default_rng(0).normal(size=9999).astype(dtype),
    )
    (found,) = ag.hvp(lambda x: op(x).sum(), (x,), (np.ones_like(x),))
    expected = 3200 * np.cos(80 * x) * (np.sin(40 * x) > 0)
    np.testing.assert_allclose(found, expected, atol=0.1)
