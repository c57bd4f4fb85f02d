"""Updates that rounding would turn into NaN, infinity or nothing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
from autograd_lite import optim

both_modes = pytest.mark.parametrize(
    "wrapper", [lambda f: f, ag.compile], ids=["eager", "compiled"]
)


def trained(name, settings, gradient, steps, wrapper):
    w = ag.Tensor(np.zeros_like(gradient), requires_grad=True)
    optimizer = getattr(optim, name)([w], **settings)
    w.grad, step = gradient, wrapper(optimizer.step)
    for _ in range(steps):
        step()
    return w, optimizer.state[w]


@both_modes
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_centred_rmsprop_descends_a_steady_gradient(dtype, wrapper):
    gradient = np.linspace(0.1, 3, 50, dtype=dtype)
    w, _ = trained("RMSprop", {"alpha": 0.8, "centered": True}, gradient, 300, wrapper)
    assert np.isfinite(w).all() and (w < 0).all()


def test_an_alpha_that_makes_the_mean_square_negative_is_refused():
    with pytest.raises(ValueError, match=r"alpha must be in \[0, 1\]"):
        optim.RMSprop([ag.Tensor([1.0], requires_grad=True)], alpha=1.5)


@both_modes
@pytest.mark.parametrize("repeats", [1, 10_000], ids=["small", "kernel"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"lr": 1e-8}),  # the rate is 0 in float16
        ("SGD", {"lr": 1e-3, "momentum": 0.9}),  # the velocity passes 65,504
        ("Adam", {}),
        ("AdamW", {"amsgrad": True}),
        ("RMSprop", {"centered": True, "momentum": 0.5}),
    ],
)
def test_float16_parameters_move_as_float32_ones_do(name, settings, repeats, wrapper):
    gradient = np.tile(np.array([0, 1e-3, -300, 60_000], np.float16), repeats)
    half, state = trained(name, settings, gradient, 3, wrapper)
    single, _ = trained(name, settings, gradient.astype(np.float32), 3, wrapper)
    assert half.dtype == np.float16 and all(x.dtype == np.float32 for x in state.values())
    assert_allclose(half.numpy(), single.numpy(), rtol=2e-3, atol=1e-7)
