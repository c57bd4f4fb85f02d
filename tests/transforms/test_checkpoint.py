import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
from autograd_lite import nn
from autograd_lite._compile.eager import kernels
from autograd_lite.errors import TraceError

X = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)


def unchanged(f):
    return f


def peak_memory(step):
    """Only for arrays too small for native kernels, whose buffers are kept for reuse."""
    step()  # whatever is loaded or cached on first use does not count
    tracemalloc.start()
    step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("interface", ["backward", "grad", "grad of vmap"])
def test_peak_memory_falls(interface):
    w = ag.Tensor(np.eye(20), requires_grad=interface == "backward")
    data = np.ones((500, 20))

    def block(x):
        for _ in range(10):
            x = np.tanh(x @ w)
        return x

    def step(wrapped):
        def loss(x):
            for _ in range(10):
                x = wrapped(x)
            return x.sum()

        if interface == "backward":
            loss(data).backward()
        else:
            ag.grad(loss if interface == "grad" else lambda x: ag.vmap(loss)(x).sum())(data)

    assert peak_memory(lambda: step(ag.checkpoint(block))) < 0.4 * peak_memory(lambda: step(block))


def test_dropout_masks_are_drawn_again_instead_of_kept():
    model, x = nn.Sequential(*[nn.Dropout(0.1) for _ in range(40)]), np.ones(10_000)
    forward = ag.checkpoint(model)
    assert peak_memory(lambda: forward(ag.Tensor(x, requires_grad=True))) < 8 * x.nbytes


def test_a_model_trains_exactly_as_without():
    def train(wrap):
        ag.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Linear(4, 2))
        for _ in range(2):
            (wrap(model)(X) ** 2).sum().backward()
        return [*(p.grad for p in model.parameters()), *model.state_dict().values()]

    for a, b in zip(train(ag.checkpoint), train(unchanged), strict=True):
        assert_allclose(a.numpy(), b.numpy(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("draw", [np.random.rand, np.random.default_rng(0).random])
def test_numpy_draws_are_the_same_in_the_replay(draw):
    x = ag.Tensor(np.ones(5), requires_grad=True)
    y = ag.checkpoint(lambda x: x * draw(5))(x)
    y.sum().backward()
    assert_array_equal(x.grad.numpy(), y.numpy())


def test_a_custom_operation_is_not_run_again():
    def forward(x):
        noise = np.random.default_rng().random(x.shape)
        return x * noise, noise

    noisy = ag.custom_op(forward, lambda g, noise: g * noise)
    x = ag.Tensor(np.ones(5), requires_grad=True)
    y = ag.checkpoint(lambda x: noisy(x * 2) * x)(x)
    y.sum().backward()
    assert_allclose(x.grad.numpy(), 2 * y.numpy())


def test_later_changes_to_what_it_read_do_not_reach_the_replay():
    x, w = (ag.Tensor([value], requires_grad=True) for value in (2.0, 3.0))
    scale, config = np.array([5.0]), {"power": 2}
    y = ag.checkpoint(lambda x: (x * w * scale) ** config["power"])(x)
    w.assign(0), x.assign(0), scale.fill(0), config.clear()
    y.backward()
    assert (x.grad.item(), w.grad.item()) == (900, 600)


@pytest.mark.parametrize("wrap", [unchanged, ag.checkpoint])
class TestLikeThePlainFunction:
    def test_a_stored_intermediate_keeps_its_gradient(self, wrap):
        x, stored = ag.Tensor(3.0, requires_grad=True), []

        def f(x):
            stored.append(x * x)
            return stored[0] * x

        (wrap(f)(x) + stored[0]).backward()
        assert x.grad.item() == 27 + 6

    def test_a_write_to_an_argument_reaches_the_caller(self, wrap):
        def square_first(y):
            y[0] *= y[0]

        x = ag.Tensor([3.0, 4.0], requires_grad=True)
        y = x * 1
        wrap(square_first)(y)
        y.sum().backward()
        assert (y.tolist(), x.grad.tolist()) == ([9, 4], [6, 1])

    def test_control_flow_and_several_results(self, wrap):
        def f(x, *, mode):
            y = x[x > 0] ** 2 if x.sum() > 0 else x
            return {"y": y, "same": y, "x": x, "top": y.argmax(), "mode": mode}

        x = ag.Tensor([-1.0, 3.0], requires_grad=True)
        out = wrap(f)(x, mode="a")
        (out["y"].sum() + out["same"].sum() + out["x"].sum()).backward()
        assert (x.grad.tolist(), out["top"].item(), out["mode"]) == ([1, 13], 0, "a")

    def test_grad_mode_inside(self, wrap):
        def f(x):
            with ag.no_grad():
                constant = x * x
            with ag.enable_grad():
                return constant * x

        x = ag.Tensor(3.0, requires_grad=True)
        wrap(f)(x).backward()
        with ag.no_grad():
            y = wrap(f)(x)
        y.backward()
        assert x.grad.item() == 18


def test_large_steps_make_no_new_kernels():
    x, counts = ag.Tensor(np.ones(20_000), requires_grad=True), []
    for _ in range(3):
        ag.checkpoint(lambda x: x * x * x)(x).sum().backward()
        counts.append(set(kernels._kernels))
    assert counts[1] == counts[2]
    assert_array_equal(x.grad.numpy(), 9)


def test_a_change_to_a_container_is_never_lost():
    remember, cache = ag.checkpoint(lambda x, cache: cache.append(x * 2)), []
    remember(ag.Tensor(1.0), cache)
    assert cache[0].item() == 2
    with pytest.raises(TraceError, match="changed a list"):
        remember(ag.Tensor(1.0), cache)


def test_plain_arrays_give_plain_arrays():
    out = ag.checkpoint(np.tanh)(X)
    assert type(out) is np.ndarray
    assert_array_equal(out, np.tanh(X))
