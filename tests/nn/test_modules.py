"""What modules own, and the hard cases of layers and losses."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
import autograd_lite.nn.functional as F
from autograd_lite import nn
from autograd_lite.errors import GradientError, ShapeError, UnsupportedError


class Holder(nn.Module):
    def __init__(self, parts):
        super().__init__()
        self.parts = parts


def test_layers_in_plain_containers_are_found_or_refused():
    model = Holder({"a": [(nn.Linear(1, 1, False), nn.Dropout())], "b": ag.compile(nn.RMSNorm(1))})
    assert list(model.state_dict()) == ["parts.a.0.0.weight", "parts.b.weight"]
    assert not model.eval().parts["a"][0][1].training
    with pytest.raises(TypeError, match="set"):
        list(Holder({nn.Linear(1, 1)}).parameters())
    model.parts = Holder(model)
    with pytest.raises(TypeError, match="refers back"):
        model.train()


def test_containers():
    stack = nn.Sequential(nn.Linear(1, 2), nn.ReLU(), nn.Linear(2, 1, False))
    assert list(stack[1:].state_dict()) == ["2.weight"]
    del stack[1]
    model = Holder(nn.ModuleDict({"x": nn.ModuleList([stack[-1]]), "y": stack[1:]}))
    assert list(model.state_dict()) == ["parts.x.0.weight", "parts.y.1.weight"]
    twin = pickle.loads(pickle.dumps(model))
    assert len(list(twin.parameters())) == 1 and repr(twin) == repr(model)


def test_logits_at_the_extremes():
    z = ag.Tensor([-1000.0, 0, 1000], requires_grad=True)
    loss = F.binary_cross_entropy_with_logits(z, [1, 1, 0], reduction="sum")
    loss.backward()
    assert_allclose([loss.item(), *z.grad.tolist()], [2000 + np.log(2), -1, -0.5, 1])
    z = ag.Tensor([[1000.0, -1000, -np.inf]], requires_grad=True)
    for target in ([1], [[0.0, 1, 0]]):
        z.grad, loss = None, F.cross_entropy(z, target)
        loss.backward()
        assert (loss.item(), z.grad.tolist()) == (2000, [[1, -1, 0]])


@pytest.mark.parametrize("name", ["gelu", "silu", "mish", "elu", "softplus", "logsigmoid"])
def test_activations_stay_finite(name):
    x = ag.Tensor(np.float32([-1e30, -1000, 0, 1000, 1e30]), requires_grad=True)
    y = getattr(F, name)(x)
    y.backward(np.ones(5))
    assert np.isfinite([y.numpy(), x.grad.numpy()]).all()


@pytest.mark.parametrize(
    "name", ["mse_loss", "l1_loss", "huber_loss", "kl_div", "binary_cross_entropy"]
)
def test_targets_never_broadcast(name):
    with pytest.raises(ShapeError, match=r"\(3, 1\).*\(3,\)"):
        getattr(F, name)(np.ones((3, 1)), np.ones(3))


@pytest.mark.parametrize("loss", [F.cross_entropy, F.nll_loss, lambda z, y: F.embedding(y, z.T)])
@pytest.mark.parametrize("wrapper", [lambda f: f, ag.compile])
def test_bad_labels(loss, wrapper):
    loss, z = wrapper(loss), np.zeros((2, 3))
    loss(z, np.array([0, 2]))
    for bad in (3, -1):
        with pytest.raises(IndexError, match=f"{bad} is out of range"):
            loss(z, np.array([0, bad]))


def test_the_layout_is_checked_through_norms_and_dropout():
    with nn.default_layout("NCHW"):
        body = nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.ReLU(True), nn.Dropout())
    for wrong in (nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)):
        with pytest.raises(ShapeError, match="layout"):
            wrong(body(np.ones((4, 4, 4, 4))))


def test_a_query_that_sees_no_key_gives_zeros():
    q = ag.Tensor(np.ones((2, 3)), requires_grad=True)
    out = F.scaled_dot_product_attention(q, q, q, np.array([[True, False], [False, False]]))
    out.sum().backward()
    assert out.tolist() == q.grad.tolist() == [[1, 1, 1], [0, 0, 0]]


def test_causal_and_grouped_attention():
    q, k = np.zeros((4, 3, 1)), np.arange(6.0).reshape(2, 3, 1)
    out = F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True)
    assert_allclose(out.numpy()[..., 0], [[0, 0.5, 1]] * 2 + [[3, 3.5, 4]] * 2)


def test_the_padding_row_gets_no_gradient():
    layer = nn.Embedding(2, 1, padding_idx=0)
    layer([0, 1, 1]).sum().backward()
    assert layer.weight[0].item() == 0 and layer.weight.grad.tolist() == [[0], [2]]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_initialisation_knows_the_fans_in_either_layout(layout):
    ag.manual_seed(0)
    w = nn.Conv2d(16, 64, 3, layout=layout).weight
    assert abs(w).max().item() == pytest.approx(1 / 12, rel=0.01)
    assert nn.init.kaiming_normal_(w.data).numpy().std() == pytest.approx(2**0.5 / 12, rel=0.05)
    assert abs(nn.init.trunc_normal_(w, a=-0.5, b=0.5)).max().item() <= 0.5
    nn.init.orthogonal_(w)
    rows = w.numpy().reshape(64, -1) if layout == "NCHW" else w.numpy().reshape(-1, 64).T
    assert_allclose(rows @ rows.T, np.eye(64), atol=1e-5)


def test_summary_changes_nothing():
    model = nn.Sequential(nn.Linear(2, 3).requires_grad_(False), nn.BatchNorm1d(3))
    table = ag.summary(model, np.ones((4, 2)))
    assert (table.total, table.trainable, table.rows[-1].shape) == (15, 6, (4, 3))
    assert model[1].training and model[1].num_batches_tracked.item() == 0


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_in_place_activations_give_the_same_gradients(layout):
    conv, x = nn.Conv2d(2, 2, 1, layout=layout), np.sin(np.arange(16.0)).reshape(2, 2, 2, 2)
    grads = []
    for inplace in (False, True):
        conv.zero_grad()
        z = conv(x)
        out = F.silu(z, inplace)
        (z if inplace else out).sum().backward()
        grads.append(conv.weight.grad.numpy())
    assert_allclose(*grads)


def test_a_parameter_does_not_drop_a_transforms_gradient():
    with pytest.raises(GradientError, match=r"Parameter\(t\)"):
        ag.grad(lambda w: (nn.Parameter(w) ** 2).sum())(np.ones(2))
    with pytest.raises(GradientError, match=r"Parameter\(t\)"):
        ag.jvp(nn.Parameter, (np.ones(2),), (np.ones(2),))
    assert nn.Parameter(nn.Parameter([1.0]) * 2).is_leaf


def test_a_parameter_is_not_replaced_by_accident():
    layer = nn.Linear(3, 2)
    for value in (np.ones((2, 3)), layer.weight * 2):
        with pytest.raises(UnsupportedError, match="no longer be trained"):
            layer.weight = value
    forward = ag.compile(lambda x: layer(x).sum())
    for value in (1.0, 2.0, 3.0, 4.0):
        layer.weight, layer.bias = nn.Parameter(np.full((2, 3), value)), None
        assert forward(np.ones(3)).item() == 6 * value


def test_habits_from_pytorch_get_the_fix():
    with pytest.raises(UnsupportedError, match="example batch"):
        ag.summary(nn.Linear(2, 2), (1, 2))
    with pytest.raises(UnsupportedError, match="one tuple"):
        ag.data.DataLoader(np.ones((4, 2)), np.arange(4))
    with pytest.raises(AttributeError, match=r"ag\.Tensor\(data\)"):
        ag.tensor([1.0])
