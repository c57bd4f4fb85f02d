"""Which axes an image function takes for its rows and columns, when the call does not say."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
import autograd_lite.nn.functional as F
from autograd_lite import nn

X = np.random.default_rng(0).normal(size=(2, 4, 8, 8))
FIRST = X.reshape(2, 4, 4, 2, 4, 2).max((3, 5))
LAST = X.reshape(2, 2, 2, 4, 2, 8).max((2, 4))


class Pooling(nn.Module):
    def forward(self, x):
        return F.max_pool2d(np.pad(x[None].squeeze(0).reshape(x.shape), 0), 2)

    def encode(self, x):
        return ag.max_pool2d(x, 2)


class Outer(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x), F.max_pool2d(x, 2)


def channels_first():
    with nn.default_layout("NCHW"):
        return Pooling()


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (lambda: F.max_pool2d(X, 2), (2, 4, 4, 4)),
        (lambda: F.avg_pool2d(X, 2), (2, 4, 4, 4)),
        (lambda: ag.avg_pool2d(X, 2), (2, 4, 4, 4)),
        (lambda: F.adaptive_avg_pool2d(X, 1), (2, 4, 1, 1)),
        (lambda: F.conv2d(X, np.ones((5, 4, 3, 3))), (2, 5, 6, 6)),
        (lambda: F.max_pool2d(X, 2, layout="NHWC"), (2, 2, 4, 8)),
    ],
)
def test_functions_follow_the_block(call, shape):
    with nn.default_layout("NCHW"):
        assert call().shape == shape


@pytest.mark.parametrize(
    "remake",
    [lambda m: m, ag.compile, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))],
)
def test_a_module_keeps_the_layout_that_it_was_built_in(remake):
    assert_allclose(remake(channels_first())(ag.Tensor(X)).numpy(), FIRST)
    plain = remake(Pooling())
    with nn.default_layout("NCHW"):
        assert_allclose(plain(ag.Tensor(X)).numpy(), LAST)


def test_it_holds_in_every_method_and_only_there():
    module = channels_first()
    assert_allclose(module.encode(X).numpy(), FIRST)
    inner, outer = Outer(module)(ag.Tensor(X))
    assert_allclose(inner.numpy(), FIRST)
    assert_allclose(outer.numpy(), LAST)


def test_it_holds_when_a_checkpoint_runs_the_forward_pass_again():
    class Recomputing(nn.Module):
        def forward(self, x):
            return ag.checkpoint(lambda x: F.max_pool2d(x, 2))(x)

    with nn.default_layout("NCHW"):
        module = Recomputing()
    x = ag.Tensor(X, requires_grad=True)
    module(x).sum().backward()
    assert_allclose(x.grad.numpy(), FIRST.repeat(2, 2).repeat(2, 3) == X)


def test_a_compiled_function_follows_the_block_of_each_call():
    pool = ag.compile(lambda x: F.max_pool2d(x, 2))
    for _ in range(2):
        assert_allclose(pool(X).numpy(), LAST)
        with nn.default_layout("NCHW"):
            assert_allclose(pool(X).numpy(), FIRST)
