"""The generated code against NumPy: random programs, accuracy, and other processors."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite._compile.cpu.target import host
from autograd_lite._compile.eager.backend import KernelBackend
from tests.compile.programs import check, everything_large, guarded, guarded_memory


@pytest.mark.parametrize("first", range(0, 600, 50))
def test_random_programs(first):
    for seed in range(first, first + 50):
        check(seed)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 processor")
@pytest.mark.parametrize("cpu", ["haswell", "x86-64"])
def test_random_programs_on_older_processors(cpu):
    if cpu == "haswell" and host().vector_bytes < 32:
        pytest.skip("needs AVX2")
    command = [sys.executable, "-m", "tests.compile.programs", "150", "1000"]
    subprocess.run(command, env=os.environ | {"AUTOGRAD_LITE_CPU": cpu}, check=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["exp", "exp2", "expm1", "log", "log1p", "tanh", "sin", "cos"])
@np.errstate(all="ignore")
def test_vector_functions_are_accurate_everywhere(name, dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    spread = np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp - 1, 20_000))
    edges = [0, 1, np.inf, np.nan, info.max, info.smallest_subnormal, np.log(info.max)]
    x = np.concatenate([spread, rng.uniform(0, 3, 20_000), rng.uniform(0, 760, 20_000), edges])
    x = np.concatenate([x, -x]).astype(dtype)
    function = getattr(np, name)
    got, exact = ag.compile(function)(x), function(x.astype(np.longdouble))
    expected = exact.astype(dtype)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    assert np.max(abs(got - exact)[finite] / np.spacing(abs(expected[finite]))) < 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["fmod", "remainder", "hypot", "logaddexp", "logaddexp2"])
@np.errstate(all="ignore")
def test_vector_functions_of_two_operands_match_numpy(name, dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    spread = np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp - 1, 100))
    x = np.concatenate([spread, rng.uniform(0, 9, 100), [0, 1, 3, 0.1, np.inf, np.nan, info.max]])
    x = np.concatenate([x, -x]).astype(dtype)
    function = getattr(np, name)
    got, expected = ag.compile(function)(x[:, None], x), function(x[:, None], x)
    error = 0 if name in ("fmod", "remainder") else 3 * info.eps
    absolute = error if name.startswith("log") else error and info.smallest_subnormal
    np.testing.assert_allclose(got, expected, rtol=error, atol=absolute)


def test_long_float32_sums_keep_their_accuracy():
    x = np.random.default_rng(0).random((2, 3_000_017), np.float32)
    results = ag.compile(lambda x: (x.sum(), x.sum(1), x.reshape(-1, 2).sum(0), x @ x.T))(x)
    x = x.astype(np.float64)
    for got, exact in zip(
        results, (x.sum(), x.sum(1), x.reshape(-1, 2).sum(0), x @ x.T), strict=True
    ):
        np.testing.assert_allclose(got, exact, rtol=2e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "sizes",
    [
        (700, 1100, 650),
        (20, 9001, 209),
        (1, 3000, 700),
        (2100, 520, 3),
        (64, 600, 2048),
        (611, 203, 93),
    ],
)
def test_large_products_and_their_gradients(sizes, dtype):
    rng, (m, k, n) = np.random.default_rng(0), sizes
    a, b, g = (rng.integers(-3, 4, shape).astype(dtype) for shape in ((m, k), (k, n), (m, n)))
    results = ag.compile(lambda a, b, g: (a @ b, g @ b.T, a.T @ g, b.T @ a.T))(a, b, g)
    for got, expected in zip(results, (a @ b, g @ b.T, a.T @ g, b.T @ a.T), strict=True):
        np.testing.assert_array_equal(got, expected)  # small integers round exactly


UPSTREAM = np.random.default_rng(1).standard_normal(60_000, np.float32)


def conv_with_gradients(x, w, padding=1):
    z, pullback = ag.vjp(lambda x, w: ag.conv2d(x, w, padding=padding), x, w)
    return z, *pullback(UPSTREAM[: z.size].astype(z.dtype).reshape(z.shape))


@pytest.mark.parametrize("padding", [0, 1, 2])
@pytest.mark.parametrize("shape", [(6, 12, 12, 32, 48), (5, 9, 14, 40, 33), (1, 30, 17, 64, 64)])
def test_winograd_is_as_accurate_as_the_direct_sum(shape, padding, monkeypatch):
    monkeypatch.setattr(KernelBackend, "threshold", np.inf)
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal(shape[:4], "f4"), rng.standard_normal((3, 3, *shape[3:]), "f4")
    compiled = ag.compile(conv_with_gradients)
    results = compiled(x, w, padding), conv_with_gradients(x, w, padding)
    with compiled.profile() as report:
        compiled(x, w, padding)
    assert (
        sum(
            " 16 " in k.kernel or "[16 " in k.kernel
            for k in report.kernels
            if "contract" in k.kernel
        )
        >= 2
    )
    exact = conv_with_gradients(x.astype("f8"), w.astype("f8"), padding)
    for got, direct, expected in zip(*results, exact, strict=True):
        assert np.std(got - expected) < 2 * np.std(direct - expected)


def test_winograd_leaves_infinities_as_they_are(monkeypatch):
    monkeypatch.setattr(KernelBackend, "threshold", np.inf)
    x, w = np.ones((4, 10, 10, 32), "f4"), np.ones((3, 3, 32, 32), "f4")
    x[1, 4, 5, 6] = np.inf
    z = ag.compile(lambda x, w: ag.conv2d(x, w))(x, w).numpy()
    np.testing.assert_array_equal(z, ag.conv2d(x, w).numpy())
    assert np.isinf(z).sum() == 9 * 32


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", "?", "c8"])
@pytest.mark.parametrize("step", [-4, -2, -1, 2, 3, 5])
def test_kernels_read_and_write_across_gaps(step, dtype):
    x = (np.random.default_rng(0).random((9, 150)) * 4).astype(int).astype(dtype)
    key = np.s_[1:, ::step]

    def doubled_in_place(x):
        x = x.copy()
        x[key] = x[key] + x[key][::-1]
        return x

    tensor = ag.Tensor(x)
    tensor._data = guarded(x, step > 0)
    with everything_large(), guarded_memory():
        np.testing.assert_array_equal(doubled_in_place(tensor), doubled_in_place(x))
        np.testing.assert_array_equal(ag.compile(doubled_in_place)(tensor), doubled_in_place(x))


@pytest.mark.parametrize("size", [9, 17, 33, 65])
@pytest.mark.parametrize("source", ["f8", "f4", "i8", "i4"])
def test_a_narrowed_last_element_leaves_its_neighbours_alone(source, size):
    def narrowed(x, *targets):
        results = [target.copy() for target in targets]
        for result in results:
            result[:, :size] = x.astype(result.dtype)
        return results

    x = np.arange(3 * size, dtype=source).reshape(3, size) % 100
    targets = [np.full((3, size + 7), 7, dtype) for dtype in ("u1", "i2", "i4", "f4")]
    for got, expected in zip(ag.compile(narrowed)(x, *targets), narrowed(x, *targets), strict=True):
        np.testing.assert_array_equal(got, expected)
