"""A scalar never changes, and a 0-d array is updated in place, as in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
from tests.numpy.cases import CASES


def decay(k):
    y, ys = 1.0, []
    for _ in range(3):
        y -= k * y
        ys.append(y)
    return sum(y * y for y in ys)


def on_the_tape(k):
    k = ag.Tensor(k, requires_grad=True)
    (value := decay(k)).backward()
    return value, k.grad


def mapped(k):
    return [x[0] for x in ag.vmap(ag.value_and_grad(decay))(np.array([k, 0.1]))]


@pytest.mark.parametrize(
    "how",
    [
        on_the_tape,
        mapped,
        ag.value_and_grad(decay),
        ag.value_and_grad(ag.checkpoint(decay)),
        ag.compile(ag.value_and_grad(decay)),
        lambda k: ag.jvp(decay, (k,), (1.0,)),
        lambda k: (ag.compile(decay)(k), ag.jacobian(decay)(k)),
    ],
)
@pytest.mark.parametrize("k", [0.5, np.float64(0.5), np.array(0.5)], ids=repr)
def test_a_loop_collects_each_value(how, k):
    assert [x.item() if hasattr(x, "item") else x for x in how(k)] == [0.328125, -1.6875]


@pytest.mark.parametrize("wrap", [lambda f: f, ag.compile])
def test_a_penalty_is_added_to_one_loss_only(wrap):
    @wrap
    def losses(w):
        mse = loss = (w**2).mean()
        loss += abs(w).sum()
        return mse, loss

    assert [x.item() for x in losses(ag.Tensor([1.0, -3.0]))] == [5, 9]


def test_a_float_argument_keeps_its_old_value_under_another_name():
    @ag.compile
    def advance(t):
        start = t
        t += 0.5
        return start, t

    assert [advance(t) for t in (1.0, 2.0, 3.0, 4.0)] == [(t, t + 0.5) for t in (1, 2, 3, 4)]


@pytest.mark.parametrize("wrap", [lambda f: f, ag.compile])
@pytest.mark.parametrize(
    "make", [lambda: ag.Tensor(0.0), lambda: ag.zeros(()), lambda: ag.nn.Parameter(0.0)]
)
def test_a_0d_array_is_updated_in_place(make, wrap):
    counter = make()

    @wrap
    def count(x):
        with ag.no_grad():
            x += 1

    for _ in range(3):
        count(counter)
    assert counter.item() == 3


def test_an_element_is_a_copy():
    x = ag.Tensor([1.0, 2.0])
    first = x[0]
    first += 5
    x[1] += 5
    assert (first.item(), x.tolist()) == (6, [1, 7])


def is_updated_in_place(value):
    alias = value
    with ag.no_grad():
        alias *= True
    return alias is value


def without_axes(results):
    return [y for y in results if getattr(y, "shape", None) == ()]


@pytest.mark.parametrize(
    "case",
    [c for c in CASES if c.source == c.expected and without_axes(c.reference(*c.inputs()))],
    ids=lambda case: case.source,
)
def test_a_result_without_axes_is_of_numpys_kind(case):
    ours = without_axes(case.function(*map(ag.Tensor, case.inputs())))
    theirs = without_axes(case.reference(*case.inputs()))
    assert list(map(is_updated_in_place, ours)) == list(map(is_updated_in_place, theirs))


@pytest.mark.parametrize("key", [np.s_[::2], np.s_[1:4], np.s_[::-1]], ids=str)
def test_ravel_copies_where_numpys_does(key):
    def written(x):
        flat = x[key].ravel()
        flat[0] = -1
        return x

    assert_allclose(written(ag.arange(6.0)).numpy(), written(np.arange(6.0)))
