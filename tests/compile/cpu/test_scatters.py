"""A compiled scatter adds every contribution, however often an index names a place."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag


def test_a_column_taken_twice():
    gradient = ag.compile(ag.grad(lambda x: (x[:, [1, 1]] ** 2).sum()))(np.array([[0.0, 5.0]]))
    assert gradient.tolist() == [[0, 20]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(5,), (1, 2), (3, 17), (4, 3, 9), (150, 130)], ids=str)
@pytest.mark.parametrize(
    "gather",
    [
        lambda x: x[..., [1, 1]],
        lambda x: x[[0] * 19],
        lambda x: np.take(x, [[0, 0], [1, 0]], axis=-1),
        lambda x: np.repeat(x, np.arange(x.shape[-1]) % 3 + 1, -1),
        *[lambda x, mode=mode: np.pad(x, 2, mode) for mode in ("edge", "wrap", "reflect")],
    ],
)
def test_a_gradient_counts_each_use(gather, shape, dtype):
    places = gather(np.arange(np.prod(shape)).reshape(shape))
    weights = np.random.default_rng(0).integers(1, 9, places.shape).astype(dtype)
    gradient = ag.compile(ag.grad(lambda x: (gather(x) * weights).sum()))(np.ones(shape, dtype))
    assert_allclose(
        gradient, np.bincount(places.ravel(), weights.ravel(), gradient.size).reshape(shape)
    )


@pytest.mark.parametrize("key", [np.s_[:, [1, 1]], np.s_[[0, 0]], np.s_[[1, 1], [0, 0]]], ids=str)
def test_add_at(key):
    def added(x):
        x = x * 1
        np.add.at(x, key, x[key] + 1)
        return x

    x = np.arange(6.0).reshape(2, 3)
    assert_allclose(ag.compile(added)(x), added(x))
