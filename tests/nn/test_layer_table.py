"""Every layer and loss, crossed with finite differences, `compile`, and PyTorch if installed."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
from autograd_lite import nn

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape)


image, signal, rows, steps = normal(2, 4, 7, 6), normal(2, 4, 9), normal(5, 4), normal(3, 2, 4)
labels, chances = np.array([0, 3, -100, 1, 1]), rng.uniform(0.05, 0.95, (5, 4))
hidden = np.array([[False, True, False], [False, False, True]])
ACTIVATIONS = "ReLU Sigmoid Tanh GELU LeakyReLU Hardtanh ReLU6 Hardsigmoid Hardswish "
ACTIVATIONS += "ELU SELU SiLU Mish LogSigmoid Softplus"

# (class, arguments, keywords, inputs), with channels first
CASES = [
    *[(name, (), {}, [3 * rows]) for name in ACTIVATIONS.split()],
    ("GELU", ("tanh",), {}, [3 * rows]),
    ("LogSoftmax", (1,), {}, [signal]),
    ("Linear", (4, 3), {}, [steps]),
    ("Linear", (4, 3, False), {}, [rows[0]]),
    ("Embedding", (5, 3), {}, [np.array([[0, 4, 4]])]),
    ("Conv1d", (4, 6, 3, 2, 1, 2, 2), {}, [signal]),
    ("Conv2d", (4, 6, (3, 2), 2, 1, 1, 2), {}, [image]),
    ("ConvTranspose2d", (4, 6, 3, (2, 3), 1, 1, 2, True, 2), {}, [image]),
    ("MaxPool1d", (3, 2, 1), {}, [signal]),
    ("MaxPool2d", (3, 2), {"ceil_mode": True}, [image]),
    ("AvgPool1d", (2,), {}, [signal]),
    ("AvgPool2d", (3, 2, 1, True, False), {}, [image]),
    ("AdaptiveAvgPool1d", (4,), {}, [signal]),
    ("AdaptiveAvgPool2d", ((3, 2),), {}, [image]),
    ("BatchNorm1d", (4,), {"momentum": None}, [rows]),
    ("BatchNorm1d", (4,), {"affine": False}, [signal]),
    ("BatchNorm2d", (4,), {}, [image]),
    ("GroupNorm", (2, 4), {}, [image]),
    ("LayerNorm", ((2, 4),), {}, [steps]),
    ("LayerNorm", (4,), {"bias": False}, [rows[0]]),
    ("RMSNorm", (4,), {}, [rows]),
    ("RNN", (4, 3, 2, "relu"), {}, [steps, normal(2, 2, 3)]),
    ("GRU", (4, 3), {"batch_first": True, "bidirectional": True}, [steps]),
    ("LSTM", (4, 3, 2), {"bidirectional": True}, [rows[:2]]),
    ("LSTMCell", (4, 3, False), {}, [rows]),
    ("MultiheadAttention", (4, 2), {}, [steps, steps + 1, steps * 2, hidden]),
    ("MultiheadAttention", (4, 2), {"kdim": 3, "vdim": 2}, [rows, normal(3, 3), normal(3, 2)]),
    ("TransformerEncoderLayer", (4, 2, 6, 0.0), {}, [steps, ~np.tri(3, dtype=bool), hidden]),
    ("TransformerEncoderLayer", (4, 2, 6, 0.0, "gelu", 1e-5, True, True), {}, [steps]),
    ("CrossEntropyLoss", (), {}, [rows, labels]),
    ("CrossEntropyLoss", (chances[0],), {"label_smoothing": 0.1}, [rows, labels]),
    ("CrossEntropyLoss", (chances[0],), {"label_smoothing": 0.1}, [rows, chances]),
    (
        "CrossEntropyLoss",
        (),
        {"ignore_index": 1, "reduction": "none"},
        [signal, rng.integers(4, size=(2, 9))],
    ),
    ("NLLLoss", (chances[0],), {}, [rows, labels]),
    ("BCELoss", (chances[0],), {}, [chances, chances**2]),
    ("BCEWithLogitsLoss", (), {"pos_weight": chances[0]}, [rows, chances]),
    *[(name, (), {}, [rows, chances]) for name in ["MSELoss", "L1Loss", "HuberLoss"]],
    ("SmoothL1Loss", (), {"beta": 0.5}, [rows, chances]),
    ("KLDivLoss", (), {"reduction": "batchmean"}, [rows, chances]),
]
every_case = pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])


def build(case, layout="NCHW"):
    ag.manual_seed(0)
    with nn.default_layout(layout):
        layer = getattr(nn, case[0])(*case[1], **case[2]).double()
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.7)
    return layer


def leaves(out):
    return [x for part in out for x in leaves(part)] if isinstance(out, tuple) else [out]


def score(out, convert=np.asarray):
    return sum(
        (x * convert(np.cos(np.arange(np.prod(x.shape))).reshape(x.shape))).sum()
        for x in leaves(out)
    )


def results(layer, arrays, tensor=ag.Tensor):
    """Outputs, gradients and state after one pass."""
    inputs = [tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    out = layer(*inputs)
    score(out, tensor).backward()
    grads = [x.grad for x in [*inputs, *layer.parameters()] if x.requires_grad]
    return [*leaves(out), *grads, *layer.state_dict().values()]


def assert_same(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert a.shape == tuple(b.shape)
        assert_allclose(a.numpy(), b.detach().numpy(), rtol=1e-7, atol=1e-9, equal_nan=False)


@every_case
def test_first_and_second_derivatives_match_finite_differences(case):
    layer, (x, *rest) = build(case), case[3]
    tensors = [ag.Tensor(a, requires_grad=a.dtype.kind == "f") for a in case[3]]
    score(layer(*tensors)).backward()
    for tensor in [t for t in [*tensors, *layer.parameters()] if t.requires_grad]:
        start, way, ends = tensor.numpy(), np.sin(1 + np.arange(tensor.size)), []
        for step in (1e-6, -1e-6, 0):
            tensor.assign(start + step * way.reshape(tensor.shape))
            ends.append(score(layer(*tensors)).item())
        assert_allclose(tensor.grad.numpy().ravel() @ way, (ends[0] - ends[1]) / 2e-6, 1e-5, 1e-6)
    if x.dtype.kind == "f":
        gradient = ag.grad(lambda x: score(layer(x, *rest)) ** 2)
        way = np.sin(1 + np.arange(x.size)).reshape(x.shape)
        layer.requires_grad_(False)
        expected = (gradient(x + 1e-6 * way) - gradient(x - 1e-6 * way)) / 2e-6
        assert_allclose(ag.grad(lambda x: (gradient(x) * way).sum())(x), expected, 1e-4, 1e-5)


@every_case
def test_float32_stays_float32(case):
    inputs = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in case[3]]
    assert {x.dtype for x in leaves(build(case).float()(*inputs))} == {np.dtype(np.float32)}


@every_case
def test_compiled_equals_plain(case):
    layer = build(case)
    twin = ag.compile(copy.deepcopy(layer))
    assert_same(results(twin, case[3]), results(layer, case[3]))


@pytest.mark.parametrize(
    "case", [c for c in CASES if hasattr(build(c), "layout")], ids=lambda c: c[0]
)
def test_the_layouts_agree(case):
    first, last, x = build(case), build(case, "NHWC"), case[3][0]
    last.load_state_dict(
        {
            k: w.transpose(*range(2, w.ndim), 1, 0) if w.ndim > 2 else w
            for k, w in first.state_dict().items()
        }
    )
    assert_same([np.moveaxis(last(np.moveaxis(x, 1, -1)), -1, 1)], [first(x)])


@every_case
def test_against_pytorch(case):
    torch = pytest.importorskip("torch")

    def convert(x):
        return torch.tensor(x) if isinstance(x, np.ndarray) else x

    ours, keywords = build(case), {key: convert(x) for key, x in case[2].items()}
    theirs = getattr(torch.nn, case[0])(*map(convert, case[1]), **keywords).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    theirs.load_state_dict({key: torch.tensor(x.numpy()) for key, x in ours.state_dict().items()})
    for training in (True, True, False):
        ours.train(training), theirs.train(training)
        assert_same(results(ours, case[3]), results(theirs, case[3], torch.tensor))
