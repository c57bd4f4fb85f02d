"""Layers accumulate float16 in float32. The reference is the same call in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
import autograd_lite.nn.functional as F
from autograd_lite import nn

rng = np.random.default_rng(0)
WIDE, IMAGES = rng.normal(0, 10, (4, 768)), rng.normal(20, 10, (2, 64, 64, 4))
MANY, LABELS = np.ones(80_000), np.arange(40_000) % 2
CALLS = {
    "layer_norm": (lambda x: F.layer_norm(x, 768), WIDE),
    "rms_norm": (lambda x: F.rms_norm(x, 768, eps=1e-6), WIDE * 30),
    "batch_norm": (lambda x: F.batch_norm(x, None, None, training=True), IMAGES),
    "group_norm": (lambda x: F.group_norm(x, 2), IMAGES),
    "avg_pool2d": (lambda x: F.avg_pool2d(x, 64), IMAGES),
    "adaptive_avg_pool2d": (lambda x: F.adaptive_avg_pool2d(x, 1), IMAGES),
    "softmax": (lambda x: ag.softmax(x), MANY),
    "log_softmax": (lambda x: ag.log_softmax(x), MANY),
    "logsumexp": (lambda x: ag.logsumexp(x), MANY),
    "mean": (lambda x: x.mean(), MANY),
    "mse_loss": (lambda x: F.mse_loss(x, np.zeros_like(x)), MANY),
    "l1_loss": (lambda x: F.l1_loss(x, np.zeros_like(x)), MANY),
    "huber_loss": (lambda x: F.huber_loss(x, np.zeros_like(x)), MANY * 3),
    "cross_entropy": (lambda x: F.cross_entropy(x, LABELS), rng.normal(0, 9, (40_000, 2))),
    "nll_loss": (lambda x: F.nll_loss(x, LABELS), np.full((40_000, 2), -3.0)),
    "logits": (lambda x: F.binary_cross_entropy_with_logits(x, np.zeros_like(x)), MANY),
    "attention": (lambda x: F.scaled_dot_product_attention(x, x, x), WIDE[None] * 9),
}


def value_and_gradient(f, x):
    y, pull = ag.vjp(f, x)
    weights = 64 * np.cos(np.arange(y.size)).reshape(y.shape)
    return y, pull(weights.astype(y.dtype))[0]


@pytest.mark.parametrize("wrap", [lambda f: f, ag.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", CALLS)
def test_nothing_overflows_inside_a_layer(name, wrap):
    f, x = CALLS[name]
    half = x.astype(np.float16)
    found = wrap(lambda x: value_and_gradient(f, x))(ag.Tensor(half))
    for ours, wide in zip(found, value_and_gradient(f, half.astype(float)), strict=True):
        assert ours.dtype == np.float16
        wide = ag.asarray(wide).numpy()
        assert_allclose(ours.numpy(), wide, rtol=0, atol=4e-3 * np.abs(wide).max() + 1e-7)


def test_layer_norm_gives_unit_variance():
    y = nn.LayerNorm(768, dtype=np.float16)(WIDE.astype(np.float16))
    assert_allclose(y.numpy().astype(float).var(axis=1), 1, atol=1e-3)


@pytest.mark.parametrize("wrap", [lambda f: f, ag.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "layer",
    [
        lambda x, b: x + b,
        lambda x, b: F.linear(x, np.eye(2, dtype=np.float16), b),
        lambda x, b: F.layer_norm(x, 2, None, b),
        lambda x, b: F.embedding(np.zeros(len(x), int), b[None]),
        lambda x, b: ag.conv2d(x.reshape(1, 100, 100, 2), np.ones((1, 1, 2, 2), np.float16), b),
    ],
)
def test_a_bias_gradient_does_not_stall(layer, wrap):
    x = np.ones((10_000, 2), np.float16)  # a float16 sum of ones stops at 2,048
    gradient = wrap(ag.grad(lambda b: layer(x, b).sum()))(np.zeros(2, np.float16))
    assert_allclose(ag.asarray(gradient).numpy(), 10_000)


def test_a_norm_is_clipped_though_its_square_would_overflow():
    w = ag.Tensor(np.zeros(2, np.float16), requires_grad=True)
    w.grad = np.array([300, 400], np.float16)
    assert nn.utils.clip_grad_norm_([w], 5).item() == 500
    assert_allclose(w.grad.numpy(), [3, 4], rtol=1e-3)
