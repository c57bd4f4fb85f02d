"""Inputs on which an autodiff engine easily goes wrong, one kind of fault at a time."""

import gc
import math
import operator
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
from autograd_lite.errors import GradientError

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, for sqrt(-9)
inf, nan = np.inf, np.nan


def leaf(values, dtype=np.float64):
    return ag.Tensor(np.array(values, dtype), requires_grad=True)


def gradients(function, *values):
    leaves = [leaf(value) for value in values]
    function(*leaves).sum().backward()
    return [x.grad.numpy() for x in leaves]


def image(rows):
    return np.array(rows, float)[None, :, :, None]


ONE_INPUT = {
    "unused sqrt": (lambda x: ag.where(x > 0, ag.sqrt(x), x), [-9, 0, 4], [1, 1, 0.25]),
    "used sqrt": (ag.sqrt, [-9, 0, 4], [nan, inf, 0.25]),
    "unused log": (lambda x: ag.where(x > 0, x * ag.log(x), 0), [-1, 0, 1], [0, 0, 1]),
    "unused quotient": (lambda x: ag.where(x != 0, 1 / x, 0), [0, 2], [0, -0.25]),
    "unused exp": (lambda x: ag.where(x < 9, ag.exp(x), x), [0, 1000], [1, 1]),
    "unused power": (lambda x: ag.where(x > 0, x**0.5, 0), [-1, 0, 4], [0, 0, 0.25]),
    "unread element": (lambda x: ag.sqrt(x)[1], [0, 4], [0, 0.25]),
    "unused loser of max": (lambda x: ag.max(ag.log(x)), [0, 2], [0, 0.5]),
    "root of relu": (lambda x: ag.sqrt(ag.relu(x)), [-1, 4], [0, 0.25]),
    "root of maximum": (lambda x: ag.sqrt(ag.maximum(x, 0)), [-1, 4], [0, 0.25]),
    "root of minimum": (lambda x: ag.sqrt(-ag.minimum(x, 0)), [1, -4], [0, -0.25]),
    "x ** 0": (lambda x: x**0, [0, 3], [0, 0]),
    "x ** array of 0": (lambda x: x ** np.zeros(2), [0, 3], [0, 0]),
    "x ** 1": (lambda x: x**1, [0, 3], [1, 1]),
    "x ** 2": (lambda x: x**2, [0, -3], [0, -6]),
    "x ** unsigned": (lambda x: x ** np.array([0, 2], np.uint8), [2, -3], [0, -6]),
    "0 ** y": (lambda y: 0.0**y, [2.5], [0]),
    "tied max": (ag.max, [5, 1, 5], [0.5, 0, 0.5]),
    "tied min": (lambda x: ag.min(x, axis=1), [[1, 1], [2, 1]], [[0.5, 0.5], [0, 1]]),
    "tied pool": (lambda x: ag.max_pool2d(x, 2), image([[1, 7], [7, 7]]), image([[0, 1], [0, 0]])),
    "relu at 0": (ag.relu, [0], [0]),
    "abs at 0": (abs, [0], [0]),
    "maximum at 0": (lambda x: ag.maximum(x, 0), [0], [0.5]),
    "minimum with itself": (lambda x: ag.minimum(x, x), [3], [1]),
    "saturated sigmoid": (ag.sigmoid, [-1000, 0, 1000], [0, 0.25, 0]),
    "saturated tanh": (ag.tanh, [-1000, 0, inf], [0, 1, 0]),
    "saturated softmax": (lambda x: ag.softmax(x)[0], [1000, 1000, -inf], [0.25, -0.25, 0]),
    "saturated log_softmax": (lambda x: ag.log_softmax(x, axis=0)[1], [1000, -1000], [-1, 1]),
    "masked log_softmax": (lambda x: ag.log_softmax(x)[0], [0, 0, -inf], [0.5, -0.5, 0]),
    "saturated logsumexp": (lambda x: ag.logsumexp(x, axis=0), [1000, 1000, -inf], [0.5, 0.5, 0]),
    "repeated index": (lambda x: x[[0, 0, 2]], [1, 2, 3], [2, 0, 1]),
    "one place by two names": (lambda x: x[[2, -1]], [1, 2, 3], [0, 0, 2]),
    "empty broadcast": (lambda b: b + np.zeros((3, 0)), np.ones((3, 1)), np.zeros((3, 1))),
    "empty mask": (lambda x: x[x > 9], [1, 2], [0, 0]),
    "empty product": (lambda w: np.ones((0, 2)) @ w, np.ones((2, 3)), np.zeros((2, 3))),
    "empty batch of images": (
        lambda w: ag.max_pool2d(ag.conv2d(np.ones((0, 4, 4, 1)), w), 2),
        np.ones((2, 2, 1, 1)),
        np.zeros((2, 2, 1, 1)),
    ),
    "0-d": (lambda s: s * np.ones((2, 3)), 5, 6),
}


@pytest.mark.parametrize(("function", "x", "dx"), ONE_INPUT.values(), ids=ONE_INPUT)
def test_gradient(function, x, dx):
    assert_allclose(gradients(function, x)[0], np.array(dx, float), strict=True)


def test_saturated_values():
    assert_array_equal(ag.sigmoid([-1000, 0, 1000]), [0, 0.5, 1])
    assert ag.log_softmax([1000, -1000], axis=0)[1].item() == -2000
    assert ag.logsumexp([1000, 1000, -inf], axis=0).item() == 1000 + math.log(2)
    assert ag.logsumexp([-inf, -inf]).item() == -inf


def test_a_quotient_does_not_overflow_inside_its_derivative():
    da, db = gradients(operator.truediv, [1e200, 1e-200], [1e200, 1e-200])
    assert_allclose(da, [1e-200, 1e200])
    assert_allclose(db, -da)


def test_the_last_write_to_a_place_wins():
    x, v = leaf([1, 2, 3]), leaf([7, 8])
    y = x * 1
    y[[1, 1]] = v
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist(), v.grad.tolist()) == ([1, 8, 3], [1, 0, 1], [0, 1])


@pytest.mark.parametrize(
    "shapes",
    [
        ((3,), (3,)),
        ((3, 3), (3,)),
        ((3,), (3, 3)),
        ((2, 2, 3), (3, 2)),
        ((2, 3), (4, 3, 2)),
        ((3,), (2, 3, 4)),
        ((2, 4, 3), (3,)),
        ((2, 1, 2, 3), (4, 3, 1)),
    ],
)
def test_matmul_on_vectors_and_batches(shapes, finite_differences):
    a, b = map(np.random.default_rng(0).standard_normal, shapes)
    assert_allclose((ag.Tensor(a) @ b).numpy(), a @ b, strict=True)
    expected = finite_differences(lambda a, b: np.tanh(a @ b).sum(), a, b)
    for got, want in zip(gradients(lambda a, b: ag.tanh(a @ b), a, b), expected, strict=True):
        assert_allclose(got, want, atol=1e-7, strict=True)


def test_pixels_that_a_stride_skips_get_zero():
    x = leaf(np.ones((1, 6, 6, 1)))
    z = ag.conv2d(x, np.ones((3, 3, 1, 1)), stride=2)
    z.sum().backward()
    assert z.shape == (1, 2, 2, 1)
    assert_array_equal(x.grad[0, :, :, 0], np.outer([1, 1, 2, 1, 1, 0], [1, 1, 2, 1, 1, 0]))


def test_odd_same_padding_goes_at_the_bottom_and_right():
    z = ag.conv2d(np.ones((1, 4, 4, 1)), np.ones((2, 2, 1, 1)), padding="same")
    assert_array_equal(z[0, :, :, 0], np.outer([2, 2, 2, 1], [2, 2, 2, 1]))


def test_padding_never_wins_the_max():
    x = leaf(image([[-1, -2], [-3, -4]]))
    out = ag.max_pool2d(x, 2, padding=1)
    out.sum().backward()
    assert_array_equal(out.numpy(), x.numpy())
    assert_array_equal(x.grad, np.ones(x.shape))


def test_float32_is_not_widened():
    x = leaf([[1, 2], [4, 4]], np.float32)
    y = (ag.max(ag.maximum(x * 2.5, 0.1), axis=1) ** 2 / 3).mean()
    y.backward()
    assert y.dtype == x.grad.dtype == np.float32
    assert_allclose(x.grad, [[0, 25 / 6], [25 / 6, 25 / 6]], rtol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        ag.relu,
        ag.sigmoid,
        ag.softmax,
        ag.log_softmax,
        ag.logsumexp,
        lambda x: 2.0**x - 1 / x,
        lambda x: ag.where(x > 0, x, 0.5),
        lambda x: ag.max_pool2d(x, 2, padding=1),
        lambda x: ag.avg_pool2d(x, 2, padding=1, count_include_pad=False),
        lambda x: ag.conv2d(x, x.reshape(2, 2, 1, 1), padding="same"),
    ],
)
def test_every_operation_keeps_float32(function):
    x = leaf(image([[1, 2], [3, 4]]), np.float32)
    y = function(x)
    y.sum().backward()
    assert y.dtype == x.grad.dtype == np.float32


def test_integer_leaves():
    with pytest.raises(GradientError, match="float type"):
        ag.Tensor(np.arange(3), requires_grad=True)
    x = ag.Tensor([1, 2], requires_grad=True)
    (x / 4).sum().backward()
    assert x.grad.tolist() == [0.25, 0.25]


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "matmul"])
def test_an_array_on_the_left(name, finite_differences):
    A, x = np.array([[1.0, 2], [3, 4]]), np.array([[0.5, 1], [1.5, 2]])
    function = getattr(operator, name)
    (expected,) = finite_differences(lambda x: function(A, x).sum(), x)
    assert_allclose(gradients(lambda x: function(A, x), x)[0], expected, rtol=1e-6)


def test_a_numpy_scalar_on_the_left():
    assert_array_equal(gradients(lambda x: np.float64(3) * x, [1, 2])[0], [3, 3])


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: np.asarray(x * 2),
        lambda x: np.array([x[0], x[1]]),
        lambda x: math.exp(x[0]),
        lambda x: complex(x[0]),
        lambda x: np.float64(x[0]),
        lambda x: np.float32(x[0]),
        lambda x: operator.setitem(np.zeros(2), slice(None), x),
        lambda x: ag.Tensor(x * 2),
        lambda x: ag.Tensor([x[0], x[1]]),
        lambda x: x * [x[0], x[1]],
        lambda x: np.ones(2).dot(x),
    ],
)
def test_a_conversion_that_would_drop_the_graph_raises(convert):
    with pytest.raises(GradientError, match="drop"):
        convert(leaf([1, 2]))


def test_storing_a_tracked_element_in_an_array_raises():
    out = np.zeros(2)
    with pytest.raises(ValueError) as error:  # NumPy's own, raised from ours
        out[0] = leaf([1, 2])[0]
    assert ".item()" in str(error.value.__cause__)


def test_a_detached_tensor_converts():
    assert_array_equal(np.asarray((leaf([1, 2]) * 2).detach()), [2, 4])


@pytest.mark.parametrize(
    ("function", "array", "dw"),
    [
        (lambda w, X: w * X, [2.0, 3], [2, 3]),
        (lambda w, X: w @ X, [2.0, 3], [2, 3]),
        (lambda w, X: X.T @ w[:, None], [[2.0], [3]], [2, 3]),
        (lambda w, X: w**X, [2.0, 3], [2, 3]),
        (lambda w, X: w[X], [1, 1], [0, 2]),
        (lambda w, X: w[None][X[0] * 0, X], [1, 1], [0, 2]),
        (lambda w, X: w[X], [False, True], [0, 1]),
        (lambda w, X: ag.where(X, w, 0), [False, True], [0, 1]),
        (lambda w, X: ag.conv2d(w.reshape(1, 1, 1, 2), X), [[[[2.0], [3]]]], [2, 3]),
        (lambda w, X: ag.conv2d(X, w.reshape(1, 1, 2, 1)), [[[[2.0, 3]]]], [2, 3]),
    ],
)
def test_changing_a_plain_array_after_the_forward_pass(function, array, dw):
    w, X = leaf([1, 1]), np.array(array)
    loss = function(w, X).sum()
    X[...] = 0
    loss.backward()
    assert w.grad.tolist() == dw


def test_a_write_does_not_change_what_was_saved():
    x = leaf([2, 3])
    y = x * 1
    z = y * y
    y[0] = 9.0
    result = z + y
    result.sum().backward()
    assert (result.tolist(), x.grad.tolist()) == ([13, 12], [4, 7])


def test_a_write_through_a_view_reaches_the_base():
    x = leaf([2, 3])
    y = x * 1
    view = y[:1]
    view *= 5
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([10, 3], [5, 1])


def test_gradients_share_no_buffer():
    a, b = leaf([1]), leaf([1])
    (a + b).sum().backward()
    with ag.no_grad():
        a.grad *= 0.5
    (a * 3).sum().backward()
    assert (a.grad.item(), b.grad.item()) == (3.5, 1)


def test_a_second_pass_needs_retain_graph():
    x = leaf([3])
    y = (x * x).sum()
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(GradientError, match="retain_graph"):
        y.backward()
    assert x.grad.item() == 12


def test_a_deep_chain_runs_and_is_freed():
    y = x = leaf([1])
    for _ in range(100_000):
        y = y * 1.00001
    y.backward()
    del y
    assert_allclose(x.grad.item(), 1.00001**100_000)


def test_a_deep_chain_is_freed_without_a_backward_pass_or_the_collector():
    first = ag.exp(leaf([0]))
    saved = weakref.ref(first._data)
    y = first
    for _ in range(50_000):
        y = y[:]
    gc.disable()
    try:
        del first, y
        assert saved() is None
    finally:
        gc.enable()


def test_diamonds_take_linear_time():
    y = x = leaf([1])
    for _ in range(60):
        y = y + (y * 2) * 0.5
    y.backward()
    assert x.grad.item() == 2**60


def test_grad_mode_is_per_thread():
    inside, done = threading.Event(), threading.Event()

    def wait_without_grad():
        with ag.no_grad():
            inside.set()
            done.wait()

    thread = threading.Thread(target=wait_without_grad)
    thread.start()
    inside.wait()
    try:
        assert gradients(lambda x: x * x, [3])[0] == 6
    finally:
        done.set()
        thread.join()


def test_one_no_grad_object_can_serve_two_threads():
    block, inside, done = ag.no_grad(), threading.Event(), threading.Event()

    def wait_inside_twice():
        with ag.no_grad(), block:
            inside.set()
            done.wait()

    thread = threading.Thread(target=wait_inside_twice)
    with block:
        thread.start()
        inside.wait()
    enabled = ag.is_grad_enabled()
    done.set()
    thread.join()
    assert enabled
