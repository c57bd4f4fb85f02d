"""Large eager operations, as kernels and as NumPy calls on several threads."""

import subprocess
import sys
import warnings

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite._compile.eager.backend import KernelBackend
from autograd_lite._compile.runtime import threads
from tests.compile.programs import everything_large


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_large_eager_operations_agree_with_numpy(layout, monkeypatch):
    def train():
        ag.manual_seed(0)
        with ag.nn.default_layout(layout):
            model = ag.nn.Sequential(
                *(ag.nn.Conv2d(12, 40, 3, padding=1), ag.nn.BatchNorm2d(40), ag.nn.GELU()),
                *(ag.nn.MaxPool2d(2), ag.nn.Conv2d(40, 64, 3, stride=2), ag.nn.Dropout(0.1)),
            )
        optimizer = ag.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
        for _ in range(3):
            optimizer.zero_grad()
            ag.log_softmax(model(ag.rand(32, 12, 12, 12))).mean().backward()
            optimizer.step()
        return [t.numpy() for t in model.state_dict().values()]

    accelerated = train()
    monkeypatch.setattr(KernelBackend, "threshold", np.inf)
    for got, expected in zip(accelerated, train(), strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-5)


def test_an_eager_result_does_not_depend_on_earlier_calls():
    x = ag.Tensor(np.random.default_rng(0).standard_normal((400, 400)))
    results = {(ag.softmax(x @ x) * x / 3 + x).sum(0).numpy().tobytes() for _ in range(500)}
    assert len(results) == 1


def test_small_eager_programs_never_load_the_compiler():
    code = """if True:
        import sys, autograd_lite as ag
        model = ag.nn.Sequential(ag.nn.Linear(64, 64), ag.nn.ReLU(), ag.nn.Linear(64, 1))
        optimizer = ag.optim.Adam(model.parameters())
        for _ in range(300):
            model(ag.rand(64, 64)).mean().backward()
            optimizer.step()
        assert "llvmlite" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_large_eager_indexing():
    x = np.random.default_rng(0).standard_normal((400, 401))
    np.testing.assert_array_equal(ag.Tensor(x)[np.arange(-400, 0)], x)
    with pytest.raises(IndexError, match="index 400 is out of bounds"):
        ag.Tensor(x)[np.arange(1, 401)]


def test_a_shared_numpy_call_equals_a_single_one(monkeypatch):
    monkeypatch.setattr(threads, "count", 3)
    x = np.random.default_rng(0).standard_normal((3, 700, 300))
    for view in (x, x.T, x[:, ::-2], x.ravel()):
        np.testing.assert_array_equal(np.tan(ag.Tensor(view)), np.tan(view))
        np.testing.assert_array_equal(np.argsort(ag.Tensor(view), 0), np.argsort(view, 0))
    np.testing.assert_array_equal(np.arctan2(ag.Tensor(x), x[0, :, :1]), np.arctan2(x, x[0, :, :1]))


def test_a_shared_numpy_call_obeys_errstate_in_every_part(monkeypatch):
    monkeypatch.setattr(threads, "count", 2)
    for place in (0, -1):
        x = np.zeros(2**19)
        x[place] = 2
        with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
            np.arcsin(ag.Tensor(x))
        with np.errstate(invalid="ignore"), warnings.catch_warnings(action="error"):
            assert np.isnan(np.arcsin(ag.Tensor(x))[place])


def test_a_dtype_that_only_equals_the_usual_one():
    x = np.arange(200_000).astype(np.dtype(np.longlong).newbyteorder("="))
    with everything_large():
        np.testing.assert_array_equal(ag.Tensor(x).astype(x.dtype).cumsum().numpy(), x.cumsum())
