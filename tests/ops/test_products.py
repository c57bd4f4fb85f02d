"""Products that go in blocks of rows are NumPy's."""

import numpy as np
import pytest

import autograd_lite as ag
import autograd_lite.nn.functional as F


@pytest.mark.parametrize("leading", [(26,), (27,), (64,), (5, 21)])
def test_a_middling_product(leading):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((*leading, 120)), rng.standard_normal((84, 120))
    for got in (ag.Tensor(x) @ w.T, F.linear(ag.Tensor(x), w)):
        np.testing.assert_allclose(got.numpy(), x @ w.T, atol=1e-12)
