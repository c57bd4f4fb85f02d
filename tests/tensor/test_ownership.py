"""A write skips its copy only where nobody could tell."""

import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
from autograd_lite._tensor.mutability import read_only
from autograd_lite.errors import GradientError, ShapeError, UnsupportedError

SHAPE = 300, 200


def address(tensor):
    return tensor._array().ctypes.data


def test_a_write_to_a_slice_is_in_place():
    x = ag.Tensor(np.zeros(SHAPE))
    before = address(x)
    x[3], x[:, 5], x[0, 0] = 1, ag.ones(300), 2
    x[4] += 7
    assert (address(x), x.sum().item()) == (before, 200 + 299 + 2 + 1400)


@pytest.mark.parametrize(
    "hold", [ag.Tensor.detach, ag.Tensor.copy, ag.Tensor, lambda x: x.detach()[:2], read_only]
)
def test_what_was_taken_earlier_keeps_its_values(hold):
    x = ag.Tensor(np.zeros(SHAPE))
    x[0] = 0
    held = hold(x)
    x[0] = 1
    assert not held.numpy().any()


def test_views_follow_writes_in_place_and_pass_their_own_on():
    x, expected = ag.Tensor(np.zeros(SHAPE)), np.zeros(SHAPE)
    for array in (x, expected):
        array[0] = 1
        row = array[2]
        array[2, :5] = 3
        row[7] = row[0] + 1
        array[2] *= 2
        array[5] = row
    assert_array_equal(x.numpy(), expected)


def test_a_view_follows_a_compiled_update():
    w = ag.Tensor(np.zeros(SHAPE))
    step = ag.compile(lambda: w.assign(w + 1))
    step()
    row = w[0]
    for count in (2, 3, 4):
        step()
        assert row.tolist() == [count] * 200


@pytest.mark.parametrize(
    ("make", "value", "error"),
    [
        (lambda x: ag.Tensor(x, requires_grad=True), 1, GradientError),
        (lambda x: read_only(ag.Tensor(x)), 1, UnsupportedError),
        (ag.Tensor, np.ones(7), ShapeError),
    ],
)
def test_a_refused_write_changes_nothing(make, value, error):
    x = make(np.zeros(SHAPE))
    with pytest.raises(error):
        x[0] = value
    assert not x.numpy().any()


def recurrence(w, h):
    h[0] = 1
    for t in range(1, len(h)):
        h[t] = np.sin(h[t - 1] * w)
    return h.sum()


def test_a_recurrence_keeps_its_rows_and_no_old_copies(finite_differences):
    w, h = ag.Tensor(0.9, requires_grad=True), ag.zeros(SHAPE)
    tracemalloc.start()
    total = recurrence(w, h)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 8 * h.nbytes
    total.backward()
    (expected,) = finite_differences(lambda w: recurrence(w, np.zeros(SHAPE)), 0.9)
    assert_allclose(w.grad.item(), expected, rtol=1e-6)


def test_another_thread_never_sees_half_a_write():
    x, done = ag.zeros((2, 500_000)), threading.Event()

    def write():
        while not done.is_set():
            x[0] = x[0, 0] + 1

    writer, seen = threading.Thread(target=write), set()
    writer.start()
    try:
        while len(seen) < 20 and writer.is_alive():
            row = x.detach().numpy()[0]
            assert row.min() == row.max()
            seen.add(row[0])
    finally:
        done.set()
        writer.join()
    assert len(seen) == 20
