"""The forward-mode and batch rules of the primitives, against reverse mode and against a loop."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag

IMAGE = (2, 5, 5, 4)


def written(key):
    def write(x, value):
        x = ag.Tensor(np.zeros(x.shape, x.dtype)) + x
        x[key] = value
        return x

    return write


# name: (function, the operands' shapes, whether it also takes complex numbers)
CASES = {
    "arithmetic": (lambda a, b: a * b - a / b + 2, [(3,), (2, 1)], True),
    "add a scalar": (lambda a, b: a + b, [(), (2, 3)], True),
    "power": (lambda a, b: (a * a + 1) ** b, [(3,), (3,)], True),
    "exponentials": (lambda x: np.tanh(np.exp(x)) + np.log(x * x), [(3,)], True),
    "not holomorphic": (lambda x: np.sign(x) * abs(x) ** 2 + x.conj() * x.imag, [(3,)], True),
    "kinks": (lambda a, b: np.maximum(a, b) * ag.relu(a), [(2, 3), (3,)], False),
    "where": (lambda a, b: np.where(a > 0, a, b), [(3,), (2, 1)], False),
    "sum": (lambda x: x.sum(axis=(0, 2)) * x.mean(), [(2, 3, 2)], True),
    "max": (lambda x: x.max(axis=1, keepdims=True) * x.min(axis=0), [(2, 3)], False),
    "softmax": (lambda x: ag.softmax(x, 0) * ag.log_softmax(x), [(2, 3)], False),
    "logsumexp": (lambda x: ag.logsumexp(x, 1), [(2, 3)], False),
    "reshape": (lambda x: x.T.reshape(-1, 2), [(2, 3)], True),
    "broadcast": (lambda x: np.broadcast_to(x, (2, 4, 3)), [(3,)], True),
    "concatenate": (lambda a, b: np.concatenate([a, b, a], 1), [(2, 1), (2, 3)], True),
    "slice": (lambda x: x[1, None, ::-2], [(2, 3)], True),
    "take": (lambda x: x[:, [[0, -1], [2, 2]]], [(2, 3, 2)], True),
    "take at argmax": (lambda x, y: x[:, y.argmax(axis=0)], [(2, 3, 2), (3, 4)], False),
    "take two axes": (lambda x, y: x[y.argmin(0), y.argmax(0) - 3], [(3, 3), (3, 4)], False),
    "set a slice": (written((1, slice(1, None))), [(2, 3, 2), (2,)], True),
    "put": (written((slice(None), [1, 1, -1])), [(2, 3, 2), (3, 1)], True),
    "put at argmax": (
        lambda x, y, v: written((slice(None), y.argmax(0)))(x, v),
        [(2, 3), (3, 4), (4,)],
        False,
    ),
    "dot": (lambda a, b: a @ b, [(3,), (3,)], True),
    "matrix by vector": (lambda a, b: a @ b, [(2, 3), (3,)], True),
    "vector by matrix": (lambda a, b: a @ b, [(3,), (3, 2)], True),
    "outer product": (lambda a, b: a @ b, [(2, 1), (1, 3)], True),
    "stack by matrix": (lambda a, b: a @ b, [(4, 2, 3), (3, 2)], True),
    "matrix by stack": (lambda a, b: a @ b, [(2, 3), (4, 3, 2)], True),
    "stacks": (lambda a, b: a @ b, [(2, 2, 3), (4, 1, 3, 2)], True),
    "conv2d": (lambda x, w: ag.conv2d(x, w, stride=2, padding=1), [IMAGE, (3, 2, 4, 3)], False),
    "groups": (lambda x, w: ag.conv2d(x, w, dilation=2, groups=2), [IMAGE, (2, 2, 2, 6)], False),
    "max_pool2d": (lambda x: ag.max_pool2d(x, 3, 2, padding=1), [IMAGE], False),
    "avg_pool2d": (lambda x: ag.avg_pool2d(x, 2, 1), [IMAGE], False),
}
every_case = pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name, case in CASES.items() for dtype in [float, complex][: 1 + case[2]]],
)


def draw(shapes, dtype, seed=0):
    rng = np.random.default_rng(seed)
    return tuple(
        np.asarray(
            rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype is complex else 0)
        )
        for shape in shapes
    )


def plain(function):
    return lambda *arrays: function(*map(ag.Tensor, arrays)).numpy()


def gradient_of(function, count):
    return ag.grad(lambda *xs: (abs(function(*xs) + 1) ** 3).sum(), tuple(range(count)))


def subsets(count):
    return [axes for axes in itertools.product([0, None], repeat=count) if 0 in axes]


@every_case
def test_tangent_matches_finite_differences(name, dtype):
    function, shapes, _ = CASES[name]
    primals, all_tangents = draw(shapes, dtype), draw(shapes, dtype, seed=1)
    for moving in subsets(len(shapes)):
        tangents = [t if axis == 0 else None for t, axis in zip(all_tangents, moving, strict=True)]
        out, tangent = ag.jvp(function, primals, tangents)

        def moved(h, tangents=tangents):
            pairs = zip(primals, tangents, strict=True)
            return plain(function)(*[x if t is None else x + h * t for x, t in pairs])

        assert_allclose(out, moved(0))
        assert_allclose(tangent, (moved(1e-6) - moved(-1e-6)) / 2e-6, rtol=1e-5, atol=1e-7)


@every_case
def test_forward_over_reverse_matches_two_reverse_passes(name, dtype):
    function, shapes, _ = CASES[name]
    primals, tangents = draw(shapes, dtype), draw(shapes, dtype, seed=1)
    gradient = gradient_of(function, len(shapes))
    out, pullback = ag.vjp(gradient, *primals)
    (expected,) = ag.vjp(pullback, out)[1](tangents)
    for got, want in zip(ag.jvp(gradient, primals, tangents)[1], expected, strict=True):
        assert_allclose(got, want, atol=1e-9)


@every_case
def test_vmap_matches_a_loop(name, dtype):
    function, shapes, _ = CASES[name]
    gradient = gradient_of(function, len(shapes))

    def everything(*xs):
        return function(*map(ag.add, xs, [0] * len(xs))), *gradient(*xs)

    for axes in subsets(len(shapes)):
        pairs = list(zip(shapes, axes, strict=True))
        operands = draw([shape if axis is None else (3, *shape) for shape, axis in pairs], dtype)
        got = ag.vmap(everything, axes)(*operands)
        for i in range(3):
            example = [x if axis is None else x[i] for x, axis in zip(operands, axes, strict=True)]
            for batch, want in zip(got, everything(*example), strict=True):
                assert batch[i].shape == want.shape
                assert_allclose(batch[i], want, atol=1e-10)


@every_case
def test_checkpoint_changes_no_gradient(name, dtype):
    function, shapes, _ = CASES[name]
    primals = draw(shapes, dtype)
    got = gradient_of(ag.checkpoint(function), len(shapes))(*primals)
    for a, b in zip(got, gradient_of(function, len(shapes))(*primals), strict=True):
        assert_allclose(a, b)


@pytest.mark.parametrize("name", CASES)
def test_float32_stays_float32(name):
    function, shapes, _ = CASES[name]
    primals = [x.astype(np.float32) for x in draw(shapes, float)]
    results = [
        *ag.jvp(function, primals, primals),
        ag.vmap(function)(*[np.stack([x, x]) for x in primals]),
        ag.jacobian(function)(*primals),
    ]
    assert {result.dtype for result in results} == {np.dtype(np.float32)}


@pytest.mark.parametrize("name", CASES)
def test_both_modes_give_one_jacobian(name):
    function, shapes, _ = CASES[name]
    first, *rest = draw(shapes, float)
    size = plain(function)(first, *rest).size
    # Padding one side with unused entries settles which mode is the cheaper.
    forward = ag.jacobian(lambda x: (function(x, *rest), np.zeros(x.size + 1)))(first)[0]
    reverse = ag.jacobian(lambda xs: function(xs[0], *rest))((first, np.zeros(size)))[0]
    assert_allclose(forward, reverse, atol=1e-12)
    tangent = ag.jvp(lambda x: function(x, *rest), (first,), (first,))[1]
    assert_allclose(np.tensordot(forward, first, first.ndim), tangent, atol=1e-12)


def test_max_pool_gives_ties_to_the_first_in_every_transform():
    images = np.ones((3, 1, 2, 2, 1))
    first = np.array([1.0, 0, 0, 0]).reshape(images.shape[1:])

    def pool(x):
        return ag.max_pool2d(x, 2).sum()

    assert_allclose(ag.grad(lambda x: ag.vmap(pool)(x).sum())(images), [first] * 3)
    assert_allclose(ag.vmap(ag.grad(pool))(images), [first] * 3)
    assert ag.jvp(pool, (images[0],), (7 * first + 1,))[1] == 8


def test_a_zero_tangent_beats_an_infinite_derivative():
    x = np.array([-9.0, 0.0, 4.0])
    with np.errstate(invalid="ignore"):
        tangent = ag.jvp(lambda x: np.where(x > 0, np.sqrt(x), x), (x,), (np.ones(3),))[1]
    assert_allclose(tangent, [1, 1, 0.25])
    assert_allclose(ag.jvp(np.sqrt, (x[1:],), (np.array([0.0, 1]),))[1], [0, 0.25])
    assert_allclose(ag.jvp(np.sqrt, (x[1:],), (np.ones(2),))[1], [np.inf, 0.25])
    assert ag.jvp(lambda x: np.sqrt(x).max(), (x[1:],), (np.ones(2),))[1] == 0.25


@pytest.mark.parametrize("after", [lambda y: np.maximum(y, 1), lambda y: ag.relu(y - 1), np.square])
def test_forward_mode_is_finite_where_reverse_mode_is(after):
    def f(x):
        return after(np.sqrt(x))

    x = np.array([0.0, 4.0])
    assert_allclose(ag.jvp(f, (x,), (np.ones(2),))[1], ag.vjp(f, x)[1](np.ones(2))[0])
