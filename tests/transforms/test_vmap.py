import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
from autograd_lite import nn
from autograd_lite._core import Op
from autograd_lite._functions import randomness
from autograd_lite._program.recorder import Recorder
from autograd_lite.errors import GradientError, ShapeError, TraceError, UnsupportedError

X = np.arange(6.0).reshape(2, 3)


def test_axes_may_be_nested_negative_or_none():
    def f(pair, scale, *, shift):
        return {"y": pair["a"] * pair["b"] * scale + shift, "scale": scale, "nothing": None}

    mapped = ag.vmap(f, ({"b": None, "a": -1}, None), {"nothing": 0, "scale": None, "y": 1})
    out = mapped({"a": X, "b": np.array([1, 10])}, 2, shift=np.arange(3))
    assert_array_equal(out["y"], X * [[2], [20]] + np.arange(3))
    assert (out["scale"], out["nothing"]) == (2, None)


def test_a_result_that_all_examples_share_is_repeated():
    out = ag.vmap(lambda x: np.ones(4))(X)
    out[0] = 5
    assert_array_equal(out, [[5] * 4, [1] * 4])


def test_nested_maps_make_a_table():
    a, b = np.arange(3.0), np.arange(4.0)
    table = ag.vmap(ag.vmap(lambda a, b: a - b, (None, 0)), (0, None))(a, b)
    assert_array_equal(table, a[:, None] - b)


def test_an_empty_batch():
    f = ag.grad(lambda x, i: (x.reshape(-1, 1) ** 2)[i].sum())
    assert ag.vmap(f)(np.ones((0, 3)), np.ones(0, int)).shape == (0, 3)
    f = ag.grad(lambda w, x: ag.conv2d(x, w).sum())
    w = np.ones((2, 2, 3, 5))
    assert ag.vmap(f, (None, 0))(w, np.ones((0, 1, 4, 4, 3))).shape == (0, *w.shape)


def test_a_mapped_index_reads_a_shared_array():
    assert_array_equal(ag.vmap(lambda x, i: x[i], (None, 0))(X, np.array([1, 0])), X[::-1])


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_cannot_reach_the_next_example(index):
    with pytest.raises(IndexError, match=f"index {index} is out of bounds"):
        ag.vmap(lambda x, i: x[i])(X, np.array([index, index]))


def test_writes_inside_stay_per_example():
    def f(x):
        out = ag.zeros(4)
        out[1:] = x
        out[out > 3] = -1
        x *= 2
        return out + x.sum()

    given = X.copy()
    assert_array_equal(ag.vmap(f)(given), [f(ag.Tensor(x)).numpy() for x in X])
    assert_array_equal(given, X)


def recorded(f, *examples):
    recorder = Recorder()
    with recorder.active():
        f(*map(recorder.input, examples))
    return recorder.program.instructions


def test_the_number_of_operations_does_not_grow_with_the_batch():
    f = ag.vmap(ag.grad(lambda x: ag.logsumexp(np.tanh(x)[x.argmax()] * x)))
    assert len(recorded(f, np.ones((2, 3)))) == len(recorded(f, np.ones((50, 3))))


@pytest.mark.parametrize("product", [lambda w, x: x @ w, lambda w, x: w @ x])
def test_a_shared_matrix_is_not_copied_per_example(product):
    steps = recorded(ag.vmap(product, (None, 0)), np.ones((3, 3)), np.ones((50, 3)))
    shapes = [[x.shape for x in step.operands] for step in steps if step.op.name == "matmul"]
    assert shapes == [[(50, 1, 3), (3, 3)]]


def test_each_example_draws_its_own_random_numbers():
    def noise():
        ag.manual_seed(0)
        return ag.vmap(ag.vmap(lambda x: randomness.uniform((5,))))(np.ones((4, 4)))

    assert len(np.unique(noise())) == 80
    assert_array_equal(noise(), noise())


def test_a_compiled_function_draws_for_each_example_too():
    noise = ag.compile(lambda: randomness.uniform((5,)))
    noise()
    assert len(np.unique(ag.vmap(lambda x: noise())(X))) == 10


def test_a_module_gives_the_same_gradients_mapped_or_batched():
    model = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.GELU(), nn.Linear(4, 2))
    gradients = []
    for run in (model, ag.vmap(model)):
        model.zero_grad()
        (run(X.astype(np.float32)) ** 2).sum().backward()
        gradients.append([p.grad.numpy() for p in model.parameters()])
    for a, b in zip(*gradients, strict=True):
        assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x[x > 1],
        lambda x: x.numpy(),
        lambda x: float(x[0]),
        lambda x: X[0][x.argmax()],
    ],
)
def test_reading_a_value_is_refused_with_the_line(f):
    with pytest.raises(TraceError, match=r"(?s)test_vmap.py:\d+: lambda x: .*np.where"):
        ag.vmap(f)(X)


def test_shared_state_is_refused_and_left_as_it_was():
    norm = nn.BatchNorm1d(3)
    with pytest.raises(TraceError, match=r"model.eval\(\)"):
        ag.vmap(norm)(np.ones((4, 2, 3), np.float32))
    assert norm.running_mean.tolist() == [0, 0, 0]


def test_a_tensor_that_escapes_is_refused():
    stored = []
    ag.vmap(stored.append)(X)
    with pytest.raises(TraceError, match="Return it from the function"):
        stored[0] + 1


def test_a_mapped_tensor_does_not_drop_its_gradient():
    with pytest.raises(GradientError, match="silently drop"):
        ag.vmap(ag.Tensor)(ag.Tensor(X, requires_grad=True))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ag.vmap(np.add)(X, X.T), ShapeError, r"different sizes, \[2, 3\]"),
        (lambda: ag.vmap(np.add)(X, 1.0), ShapeError, "Give None in in_axes"),
        (lambda: ag.vmap(np.exp, 2)(X), ShapeError, r"axis 2 of shape \(2, 3\)"),
        (lambda: ag.vmap(np.exp, None)(X), ShapeError, "are missing"),
        (lambda: ag.vmap(np.add, (0,))(X, X), ShapeError, "length 1"),
        (lambda: ag.vmap(np.exp, "0")(X), UnsupportedError, "integers and None"),
        (lambda: ag.vmap(np.exp, 0, None)(X), ShapeError, "differs between examples"),
        (lambda: ag.vmap(lambda x: x + np.ones(2))(X), ShapeError, r"\(3,\) and \(2,\)"),
        (lambda: ag.vmap(lambda x: x.reshape(2))(X), ShapeError, r"cannot turn \(3,\)"),
        (lambda: ag.vmap(Op("mystery", np.sort))(X), TraceError, "cannot batch mystery"),
    ],
)
def test_misuse_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()
