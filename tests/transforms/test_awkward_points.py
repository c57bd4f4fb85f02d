"""Smooth functions that are written with a kink, and results that rest on LAPACK's choices."""

import numpy as np
import pytest
from numpy.linalg import norm, qr, svd
from numpy.testing import assert_allclose

import autograd_lite as ag
from autograd_lite.errors import GradientError

SMOOTH = """
norm(x) ** 2
(abs(x) ** 2).sum()
np.square(np.fabs(x)).sum()
norm(x) * norm(x)
(abs(x) * abs(x)).sum()
np.std(x) ** 2
np.hypot(x[0], x[1]) ** 2
np.sqrt(np.sum(x**2)) ** 2
norm(abs(x)) ** 2
(abs(x[0] + 2j * x[1]) ** 2) + norm(x * 1j) ** 2
np.exp(-((norm(x) / 0.7) ** 2))
np.cos(norm(x)) + np.cosh(abs(x)).sum()
(1 + norm(x)) * np.exp(-norm(x))
(np.minimum(abs(x), 1) ** 2).sum()
np.where(abs(x) < 1, 0.5 * abs(x) ** 2, abs(x) - 0.5).sum()
(np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))).sum()
(norm(x[:, None] - x, axis=1)[::-1, None] ** 2 * [[1], [2], [3]]).sum()
(abs(x - [0, 1, 0])[[0, 0, 1]] ** 2).sum()
(abs(x) ** 3).sum() + (abs(x + 1) ** 1.5).sum()
""".strip().splitlines()


def by_forward_mode(f):
    def slope(x, v):
        return ag.jvp(f, (x,), (v,))[1]

    units = np.eye(3)
    return lambda x: np.array(
        [[ag.jvp(lambda x, u=u: slope(x, u), (x,), (v,))[1] for u in units] for v in units]
    )


def through_the_tape(f):
    def row(x, i):
        t = ag.Tensor(x, requires_grad=True)
        ag.grad(f)(t)[i].backward()
        return t.grad.numpy()

    return lambda x: np.array([row(x, i) for i in range(3)])


def beneath_a_third_level(f):
    return lambda x: ag.hessian(f)(ag.Tensor(x, requires_grad=True)).numpy()


HESSIANS = {
    "hessian": ag.hessian,
    "compiled": lambda f: ag.compile(ag.hessian(f)),
    "mapped": lambda f: lambda x: ag.vmap(ag.hessian(f))(np.stack([x + 0.3, x]))[1],
    "hvp": lambda f: lambda x: np.array([ag.hvp(f, (x,), (v,))[0] for v in np.eye(3)]),
    "forward": by_forward_mode,
    "tape": through_the_tape,
    "checkpoint": lambda f: ag.hessian(ag.checkpoint(f)),
    "third level": beneath_a_third_level,
}


@pytest.mark.parametrize("how", HESSIANS)
@pytest.mark.parametrize("source", SMOOTH)
def test_the_hessian_at_a_kink_that_cancels(source, how):
    f, steps = eval(f"lambda x: {source}"), 1e-4 * np.eye(3)
    expected = [[f(u + v) - f(u - v) - f(v - u) + f(-u - v) for u in steps] for v in steps]
    assert_allclose(HESSIANS[how](f)(np.zeros(3)), np.divide(expected, 4e-8), atol=2e-3)


def test_a_real_kink_keeps_its_conventions_in_a_second_derivative():
    def f(x):
        return abs(x).sum() + norm(x)

    (value, gradient), curvature = ag.jvp(ag.value_and_grad(f), (np.zeros(2),), (np.ones(2),))
    assert not any(map(np.any, (value, gradient, *curvature)))


WIDE = np.cos(np.arange(8.0) ** 2).reshape(2, 4)
ARBITRARY = [
    lambda a: svd(a)[2][-1].sum(),
    lambda a: svd(a.T)[0][0, 2],
    lambda a: qr(a.T, "complete")[0][:, -1].sum(),
    lambda a: svd(a * np.exp(1j * a), False)[0].real.sum(),
    lambda a: qr(a.T[:3] * np.exp(1j * a.T[:3]), "complete")[0][0, 2].real,
]
DETERMINED = [
    lambda a: (lambda null: (null.T @ null)[0, 1])(svd(a)[2][2:]),
    lambda a: (lambda q: (q[:, 2:] @ q[:, 2:].T)[1, 3] + q[0, 0])(qr(a.T, "complete")[0]),
    lambda a: abs(svd(a * np.exp(1j * a))[0][0, 1]),
    lambda a: (lambda null: norm(a @ null.T + 1))(svd(a)[2][2:]) + svd(a)[2][0, 0],
]
GRADIENTS = {
    "grad": ag.grad,
    "compiled": lambda f: ag.compile(ag.grad(f)),
    "mapped": lambda f: lambda a: ag.vmap(ag.grad(f))(np.stack([a, a + 1]))[0],
    "jvp": lambda f: lambda a: ag.vmap(lambda v: ag.jvp(f, (a,), (v,))[1])(UNITS).reshape(2, 4),
    "compiled jvp": lambda f: ag.compile(GRADIENTS["jvp"](f)),
    "rows": lambda f: lambda a: ag.jacobian(lambda a: f(a) * np.ones(2))(a)[0],
    "columns": lambda f: lambda a: ag.jacobian(lambda a: f(a) * np.ones(9))(a)[0],
}
UNITS = np.eye(8).reshape(8, 2, 4)


@pytest.mark.parametrize("how", GRADIENTS)
@pytest.mark.parametrize("f", ARBITRARY)
def test_every_mode_refuses_an_arbitrary_choice(f, how):
    with pytest.raises(GradientError, match="arbitrary choice"):
        GRADIENTS[how](f)(WIDE)


@pytest.mark.parametrize("how", GRADIENTS)
@pytest.mark.parametrize("f", DETERMINED)
def test_every_mode_differentiates_what_no_choice_changes(f, how):
    expected = [(f(WIDE + 1e-6 * v) - f(WIDE - 1e-6 * v)) / 2e-6 for v in UNITS]
    assert_allclose(GRADIENTS[how](f)(WIDE).ravel(), expected, atol=1e-7)


@pytest.mark.parametrize("f", DETERMINED)
def test_second_derivatives_of_what_no_choice_changes(f):
    g, v = ag.grad(f), np.sin(WIDE)
    expected = (g(WIDE + 1e-6 * v) - g(WIDE - 1e-6 * v)) / 2e-6
    assert_allclose(ag.hvp(f, (WIDE,), (v,))[0], expected, atol=1e-6)
    assert_allclose(np.tensordot(ag.hessian(f)(WIDE), v), expected, atol=1e-6)


TURN = qr(np.cos(np.arange(9.0) ** 2).reshape(3, 3))[0]
TIED = {"exactly": np.diag([1.0, 1, 2]), "to rounding": TURN @ np.diag([1.0, 1, 2]) @ TURN.T}
CHANGE = TURN + TURN.T


def square_root(a):
    values, vectors = np.linalg.eigh(a)
    return np.sum((vectors * np.sqrt(values)) @ vectors.T * TURN)


def polar_factor(a):
    u, _, vh = svd(a)
    return np.sum(u @ vh * TURN)


@pytest.mark.parametrize("tied", TIED)
@pytest.mark.parametrize("f", [square_root, polar_factor])
def test_the_vectors_of_repeated_values_give_no_plausible_number(f, tied):
    for gradient in (ag.grad(f), ag.compile(ag.grad(f)), lambda a: ag.vmap(ag.grad(f))(a[None])):
        with pytest.raises(GradientError, match="equal to rounding"):
            gradient(TIED[tied])
    with np.errstate(all="ignore"):
        assert not np.isfinite(ag.jvp(f, (TIED[tied],), (CHANGE,))[1])


@pytest.mark.parametrize("tied", TIED)
@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.log(np.linalg.eigvalsh(a)).sum(),
        lambda a: np.log(np.linalg.eigvals(a)).sum().real,
        lambda a: np.log(svd(a).S).sum(),
        lambda a: (np.linalg.eigh(a)[1][:, -1] @ TURN[0]) ** 2,
    ],
)
def test_repeated_values_leave_a_first_derivative_and_no_plausible_second(f, tied):
    a = TIED[tied]
    slope = (f(a + 1e-6 * CHANGE) - f(a - 1e-6 * CHANGE)) / 2e-6
    assert_allclose(np.sum(ag.grad(f)(a) * CHANGE), slope, atol=1e-7)
    with np.errstate(all="ignore"):
        assert_allclose(ag.jvp(f, (a,), (CHANGE,))[1], slope, atol=1e-7)
        with pytest.raises(GradientError, match="equal to rounding"):
            ag.grad(lambda a: np.sum(ag.grad(f)(a) * CHANGE))(a)
        assert not np.isfinite(ag.hvp(f, (a,), (CHANGE,))[0]).all()


def test_values_that_are_only_close_keep_their_gradient():
    a = TURN @ np.diag([1, 1 + 1e-9, 2]) @ TURN.T
    slope = (square_root(a + 1e-6 * CHANGE) - square_root(a - 1e-6 * CHANGE)) / 2e-6
    assert_allclose(np.sum(ag.grad(square_root)(a) * CHANGE), slope, rtol=1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, ag.compile])
def test_the_std_of_equal_values_is_flat_though_their_mean_rounds(wrap):
    x = np.full(3, 0.1)
    assert x.std() > 0
    assert not wrap(ag.grad(np.std))(x).any()
