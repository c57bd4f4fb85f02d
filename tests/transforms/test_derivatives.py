"""grad, vjp, jvp, jacobian, hessian and hvp as a caller sees them."""

import tracemalloc
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
from autograd_lite._program.recorder import Recorder
from autograd_lite._transforms import jacobians
from autograd_lite.errors import GradientError, LimitError, ShapeError, UnsupportedError

Layer = namedtuple("Layer", "w b")


def test_gradients_are_nested_like_the_argument():
    params = {"layers": [Layer(np.array([1.0, 2.0]), 3)], "unused": np.ones(2), "absent": None}
    got = ag.grad(lambda p: (p["layers"][0].w * p["layers"][0].b).sum())(params)
    assert_array_equal(got["layers"][0].w, [3, 3])
    assert got["layers"][0].b == 3
    assert_array_equal(got["unused"], [0, 0])
    assert got["absent"] is None


def test_argnums_keywords_and_aux():
    def f(a, label, b, *, scale):
        return a * b * scale, {"label": label, "sum": a + b}

    (value, aux), (db, da) = ag.value_and_grad(f, (-1, 0), has_aux=True)(2.0, "x", 3.0, scale=10)
    assert (value, da, db) == (60, 30, 20)
    assert aux == {"label": "x", "sum": 5}
    assert type(aux["sum"]) is np.ndarray


def test_python_control_flow():
    def f(x):
        while x < 10:
            x = x * x
        return x if x < 100 else 0

    assert ag.grad(f)(2.0) == ag.jvp(f, (2.0,), (1.0,))[1] == ag.jacobian(f)(2.0) == 32
    assert ag.hessian(f)(2.0) == 48
    assert ag.grad(f)(200.0) == 0


def test_tensors_in_give_tensors_out():
    got = ag.grad(lambda x: x * x)(ag.Tensor(3.0))
    assert isinstance(got, ag.Tensor)
    assert (got.item(), got.requires_grad) == (6, False)


def test_a_captured_parameter_makes_the_result_tracked():
    w = ag.Tensor(3.0, requires_grad=True)
    slope = ag.grad(lambda x: w * w * x)
    penalty = slope(1.0)
    assert w.grad is None
    penalty.backward()
    assert w.grad.item() == 6
    with ag.no_grad():
        assert type(slope(1.0)) is np.ndarray


def test_the_outer_graph_is_not_freed():
    x = ag.Tensor(3.0, requires_grad=True)
    y = x * x
    assert ag.grad(lambda z: z * y)(1.0).item() == 9
    y.backward()
    assert x.grad.item() == 6


def test_no_array_is_shared_with_the_caller():
    x, g = np.array([1.0, 2.0]), np.ones(2)
    out, pullback = ag.vjp(lambda x: (np.exp(x) * x, x), x)
    expected = np.exp(x) * (1 + x) + 1
    x[:] = out[0][:] = out[1][:] = 0
    for _ in range(2):
        (got,) = pullback((g, g))
        assert_allclose(got, expected)
        got[:] = 0
    assert not np.shares_memory(pullback((None, g))[0], g)
    a, b = ag.grad(lambda a, b: (a + b).sum(), (0, 1))(x, x)
    a += 1
    assert_array_equal(b, [1, 1])


def test_a_later_write_to_a_tensor_does_not_reach_a_pullback():
    x = ag.Tensor([1.0, 2.0])
    out, pullback = ag.vjp(np.exp, x)
    x[:] = out[:] = 0
    assert_allclose(pullback(np.ones(2))[0].numpy(), np.exp([1, 2]))


@pytest.mark.parametrize("make", [np.array, ag.Tensor])
def test_writing_to_the_argument_changes_only_the_functions_copy(make):
    def f(x):
        x[0] *= x[1]
        return x.sum()

    x = make([2.0, 3.0])
    assert ag.grad(f)(x).tolist() == [3, 3]
    assert x.tolist() == [2, 3]


def test_tangents_are_matched_by_key():
    tangent = ag.jvp(lambda p: p["a"] + 10 * p["b"], ({"a": 0.0, "b": 0.0},), [{"b": 1, "a": 2}])
    assert tangent[1] == 12


def test_a_recorded_python_float_counts_as_float64():
    recorder, x = Recorder(), np.ones(2, np.float32)
    f = ag.value_and_grad(lambda s: (s * x).sum())
    with recorder.active():
        recorded = [y.dtype for y in f(recorder.input(2.0))]
    assert recorded == [y.dtype for y in f(2.0)]


def test_complex_gradients_point_uphill():
    z = np.array([1 + 2j])
    assert_allclose(ag.grad(lambda z: (abs(z) ** 2).sum())(z), 2 * z)
    assert_allclose(ag.jacobian(lambda z: abs(z) ** 2 * np.ones(2))(z), [2 * z, 2 * z])
    assert_allclose(ag.jacobian(lambda x: np.exp(1j * x).sum())(np.zeros(2)), [1j, 1j])
    assert_allclose(ag.hvp(lambda z: (abs(z) ** 2).sum(), (z,), (1j * z,))[0], 2j * z)


def test_hessian_and_hvp_of_two_arguments():
    def f(a, b):
        return (a * a).sum() * b

    a, b = np.array([1.0, 2.0]), np.array(3.0)
    (aa, ab), (ba, bb) = ag.hessian(f, (0, 1))(a, b)
    assert_array_equal(aa, 6 * np.eye(2))
    assert_array_equal([ab, ba], [2 * a, 2 * a])
    assert (bb.shape, bb) == ((), 0)
    da, db = ag.hvp(f, (a, b), (np.ones(2), 1.0))
    assert_array_equal(da, 6 + 2 * a)
    assert db == 6


@pytest.mark.parametrize(("rows", "columns"), [(2, 30_000), (30_000, 2)])
def test_jacobian_takes_the_cheaper_mode_and_calls_the_function_once(rows, columns):
    matrix, calls = np.random.default_rng(0).normal(size=(rows, columns)), []

    def f(x):
        calls.append(x)
        return matrix @ x

    ag.jacobian(lambda x: matrix @ x)(np.ones(columns))  # loads and compiles what it needs
    tracemalloc.start()
    got = ag.jacobian(f)(np.ones(columns))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(got, matrix)
    assert peak < 10 * matrix.nbytes
    assert len(calls) == 1


@pytest.mark.parametrize("shape", [(5, 7), (7, 5)])
def test_jacobian_in_several_batches(monkeypatch, shape):
    monkeypatch.setattr(jacobians, "BATCH_ELEMENTS", 14)
    matrix = np.arange(35.0).reshape(shape)
    assert_array_equal(ag.jacobian(lambda x: matrix @ x)(np.ones(shape[1])), matrix)


def test_jacobian_and_hessian_through_a_custom_operation():
    cube = ag.custom_op(lambda x: (x**3, x), lambda g, x: 3 * x**2 * g)
    x = np.array([1.0, 2.0])
    assert_allclose(ag.jacobian(lambda x: cube(x)[[0, 1, 1]])(x), [[3, 0], [0, 12], [0, 12]])
    assert_allclose(ag.hessian(lambda x: cube(x).sum())(x), np.diag(6 * x))


def test_empty_jacobians():
    assert ag.jacobian(lambda x: x[:0])(np.ones(3)).shape == (0, 3)
    assert ag.jacobian(lambda x: x.sum() * np.ones(2))(np.ones(0)).shape == (2, 0)


def test_forward_mode_keeps_no_graph():
    def chain(x):
        for _ in range(100):
            x = np.tanh(x)
        return x

    x = np.ones(10_000)
    tracemalloc.start()
    ag.jvp(chain, (x,), (x,))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * x.nbytes


ONES = np.ones(2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ag.grad(ONES), UnsupportedError, "takes a function"),
        (lambda: ag.grad(np.exp)(ONES), GradientError, r"scalar.*shape \(2,\)"),
        (lambda: ag.grad(lambda x: (x, x))(1.0), GradientError, "has_aux=True"),
        (lambda: ag.grad(lambda x: None)(1.0), GradientError, "not NoneType"),
        (lambda: ag.grad(lambda x: "x")(1.0), UnsupportedError, "returned a str"),
        (lambda: ag.grad(lambda x: x * 1j)(1.0), GradientError, "real floating"),
        (lambda: ag.grad(np.argmax)(ONES), GradientError, "real floating"),
        (lambda: ag.grad(np.exp, has_aux=True)(1.0), UnsupportedError, "return a pair"),
        (lambda: ag.grad(np.sum)(np.arange(2)), GradientError, "float type"),
        (lambda: ag.grad(np.sum)("x"), UnsupportedError, "respect to a str"),
        (lambda: ag.grad(np.sum, 1)(ONES), UnsupportedError, "1 positional"),
        (lambda: ag.grad(np.sum, (0, -1))(ONES), UnsupportedError, "twice"),
        (lambda: ag.grad(float)(1.0), GradientError, "silently drop"),
        (lambda: ag.jvp(float, (1.0,), (1.0,)), GradientError, "silently drop"),
        (lambda: ag.grad(lambda x: x.backward())(1.0), GradientError, "inside a transform"),
        (lambda: ag.vjp(np.exp, ONES)[1](1.0), ShapeError, r"must have \(2,\)"),
        (lambda: ag.jvp(np.exp, ONES, ONES), UnsupportedError, r"\(x,\), \(v,\)"),
        (lambda: ag.jvp(np.add, (1.0, 2.0), (1.0,)), ShapeError, "length 2"),
        (lambda: ag.jvp(np.exp, (1.0,), (1j,)), GradientError, "is complex"),
        (lambda: ag.jacobian(np.exp)(1j), GradientError, "complex inputs to complex"),
        (lambda: ag.jacobian(np.exp)(np.ones(20_000)), LimitError, "20,000 by 20,000"),
        (lambda: ag.hessian(np.sum)(np.ones(20_000)), LimitError, "ag.hvp"),
    ],
)
def test_misuse_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()
