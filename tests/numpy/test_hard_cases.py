"""Inputs on which NumPy's functions easily get a wrong gradient, and the calls that are refused."""

import math
import subprocess
import sys

import numpy as np
import pytest
import scipy.special

import autograd_lite as ag
from autograd_lite.errors import GradientError, ShapeError, TraceError, UnsupportedError


def leaf(values):
    return ag.Tensor(values, requires_grad=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (np.linalg.norm, [0, 0], [0, 0]),
        (np.linalg.norm, [0j, 0j], [0, 0]),
        (lambda x: np.linalg.norm(x, 3), [0, 0], [0, 0]),
        (lambda x: np.linalg.norm(x, 0.5), [0, 4], [0, 1]),
        (lambda x: np.linalg.norm(x, axis=1), [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
        (np.std, [2, 2], [0, 0]),
        (np.maximum.accumulate, [1, 0, 1, 1, 2], [1 + 1 + 5 / 6, 0, 5 / 6, 1 / 3, 1]),
        (np.minimum.accumulate, [2, np.nan, 1, np.nan], [1, 2, 0, 1]),
        (np.nanstd, [2, np.nan, 2], [0, 0, 0]),
        (lambda x: np.hypot(x[0], x[1]), [0, 0], [0, 0]),
        (np.angle, [0j], [0]),
        (np.prod, [4, 0, 5], [0, 20, 0]),
        (np.prod, [0, 0, 5], [0, 0, 0]),
        (np.prod, [1e-200, 1e-200], [1e-200, 1e-200]),
        (np.cumprod, [4, 0, 5], [1, 24, 0]),
        (np.vander, [0, 0, 2], [1, 1, 5]),
        (np.linalg.det, [[2, 6], [1, 3]], [[3, -1], [-6, 2]]),
        (np.arcsinh, [1e200], [1e-200]),
        (np.arccosh, [1e200], [1e-200]),
        (lambda x: np.hypot(x[0], x[1]), [3e200, 4e200], [0.6, 0.8]),
        (lambda x: np.arctan2(x[0], x[1]), [1e-200, 1e-200], [5e199, -5e199]),
        (np.expm1, [-50], [math.exp(-50)]),
        (lambda x: np.logaddexp(x[0], x[1]), [1e20, 1e20], [0.5, 0.5]),
        (lambda x: np.logaddexp(x[0], x[1]), [-np.inf, 0], [0, 1]),
        (lambda x: np.einsum("ii->", x), [[1, 2], [3, 4]], [[1, 0], [0, 1]]),
        (lambda x: np.einsum("ij->i", x), [[1, 2], [3, 4]], [[1, 1], [1, 1]]),
        (np.sinc, [0], [0]),
        (lambda x: np.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (lambda x: np.log(x, where=x > 0, out=ag.zeros(3)), [-1, 0, 2], [0, 0, 0.5]),
        (np.nanmax, [np.nan, 1, 1], [0, 0.5, 0.5]),
        (lambda x: np.linalg.eigh(x)[0], [[1, 0], [0, 1]], [[1, 0], [0, 1]]),
        (lambda x: np.linalg.svd(x).S, [[1, 0], [0, 1]], [[1, 0], [0, 1]]),
        (lambda x: scipy.special.xlogy(0, x), [0, 2], [0, 0]),
    ],
)
def test_gradient_at_an_awkward_point(function, x, expected):
    x = leaf(x)
    function(x).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), expected, 1e-12)


def test_higher_derivatives_at_zeros():
    np.testing.assert_array_equal(
        ag.hessian(np.prod)(np.array([0.0, 0.0, 5.0])), [[0, 5, 0], [5, 0, 0], [0, 0, 0]]
    )
    hessian = ag.hessian(np.linalg.det)(np.zeros((2, 2))).reshape(4, 4)
    np.testing.assert_allclose(hessian, np.fliplr(np.diag([1, -1, -1, 1])), atol=1e-15)
    assert ag.grad(ag.grad(np.sinc))(np.array(0.0)) == pytest.approx(-(np.pi**2) / 3)


def test_a_product_whose_gradient_would_underflow_on_the_way():
    x = ag.Tensor(np.float32([1e-15, 2]), requires_grad=True)
    for function, seed, first in [(np.prod, 1e-32, 2e-32), (np.cumprod, [0, 1e-32], 2e-32)]:
        x.grad = None
        function(x).backward(np.float32(seed))
        assert x.grad[0].item() == pytest.approx(first, rel=1e-6, abs=0)


@pytest.mark.parametrize("dtype", [float, complex])
def test_decompositions_of_matrices_large_enough_to_invert_by_halves(dtype):
    real, imag = np.random.default_rng(0).normal(size=(2, 2, 75, 75)) / 20
    a = (real + 1j * imag if dtype is complex else real) + 3 * np.eye(75)
    for function in (np.linalg.cholesky, lambda a: np.linalg.qr(a).Q):
        weights, step = np.cos(np.arange(75)), 1e-6 * a[::-1].mT

        def loss(a, function=function, weights=weights):
            return (function(a).real * weights).sum()

        slope = np.vdot(ag.grad(loss)(a), step).real
        assert slope == pytest.approx((loss(a + step) - loss(a - step)) / 2, rel=1e-6, abs=0)


def test_a_large_filled_tensor_is_like_any_other():
    x = ag.Tensor(np.zeros((200, 100)))
    ones, sevens = np.ones_like(x), np.full_like(x, [[np.arange(100)]], np.int8)
    ones[0, 1] = 5
    assert ones.sum().item() == 20_004 and ones.numpy().flags.writeable
    np.testing.assert_array_equal(
        sevens, np.full_like(x.numpy(), np.arange(100), np.int8), strict=True
    )


def test_a_product_is_taken_in_order():
    x = np.tile([2, 0.5], 100_000)
    assert np.prod(ag.Tensor(x)).item() == 1
    assert ag.compile(np.prod)(np.array([1e200, 1e-200] * 2)) == pytest.approx(1)


@pytest.mark.parametrize("transform", [lambda f: f, ag.compile])
def test_an_infinite_gradient_stays_with_its_own_running_minimum(transform):
    gradient = transform(ag.grad(lambda x: np.sqrt(np.minimum.accumulate(x)).sum()))
    assert gradient(np.array([4.0, 4, 1, 0])).tolist() == [0.375, 0.125, 0.5, np.inf]


def test_scipys_errstate_holds_for_a_large_array():
    x = np.r_[np.full(500_000, 0.5), 2]
    with scipy.special.errstate(all="raise"), pytest.raises(scipy.special.SpecialFunctionError):
        scipy.special.ndtri(ag.Tensor(x))


def test_the_inverse_of_a_float16_spectrum_is_float16():
    half = np.float16([3, 1, 2])
    np.testing.assert_array_equal(np.fft.irfft(ag.Tensor(half)), np.fft.irfft(half), strict=True)


def test_a_mask_is_no_index_along_an_axis():
    with pytest.raises(IndexError, match="not booleans"):
        np.take_along_axis(leaf([[5, 6]]), np.array([[True, False]]), 1)


def test_each_part_of_a_split_takes_a_backward_pass_of_its_own():
    x = leaf([1, 2, 3, 4])
    for part in np.split(x, 2):
        (part * part).sum().backward()
    assert x.grad.tolist() == [2, 4, 6, 8]
    with pytest.raises(GradientError, match="freed"):
        part.sum().backward()


def test_third_derivative_of_det():
    a, d = np.random.default_rng(0).normal(size=(2, 3, 3))
    third = ag.grad(ag.grad(ag.grad(lambda t: np.linalg.det(a + t * d))))(np.array(0.0))
    assert third == pytest.approx(6 * np.linalg.det(d))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_functions_are_accurate(name, dtype):
    x = np.r_[np.linspace(-9, 9, 4000), 1e-30, 0, 1e30, np.inf, -np.inf, np.nan].astype(dtype)
    expected = np.array([getattr(math, name)(value) for value in x.tolist()], dtype)
    found = getattr(ag, name)(x).numpy()
    np.testing.assert_allclose(found, expected, 6 * np.finfo(dtype).eps, strict=True)


def test_a_long_fit_needs_no_matrix_as_wide_as_it_is_long():
    x = np.linspace(-1, 1, 200_000)
    gradient = ag.grad(lambda x: np.polyfit(x, np.linspace(-2, 2, len(x)), 1)[1])(x)
    np.testing.assert_allclose(gradient, -2 / len(x))


def test_digamma_gradient_on_a_large_array():
    x = np.geomspace(1e-3, 1e3, 1000)
    gradient = ag.grad(lambda x: scipy.special.digamma(x).sum())(x)
    np.testing.assert_allclose(gradient, scipy.special.polygamma(1, x), 1e-14)


def test_an_infinite_tap_reaches_only_its_own_outputs():
    a, taps = [1.0, 2.0, 3.0], [np.inf, 1.0]
    assert np.convolve(leaf(a), taps).tolist() == np.convolve(a, taps).tolist()


@pytest.mark.parametrize(
    "function",
    [
        np.quantile,
        np.full_like,
        lambda x, number: np.linspace(x, number, 3),
        lambda x, number: np.clip(x, -number, number),
        lambda x, number: np.choose([0, 1, 0], [x, number]),
        lambda x, number: np.unwrap(x, period=number),
    ],
)
def test_a_changing_python_float_widens_nothing_when_compiled(function):
    settings, x = {}, ag.Tensor([1, -2, 0.13], dtype=np.float32)
    compiled = ag.compile(lambda x: function(x, settings["number"]))
    for number in (0.35, 0.45, 0.55, 0.65):
        settings["number"] = number
        expected = function(x, number).numpy()
        np.testing.assert_allclose(compiled(x).numpy(), expected, 1e-5, strict=True)


def test_float16_mean_does_not_overflow():
    mean = ag.full(1000, 500, np.float16).mean()
    assert (mean.dtype, mean.item()) == (np.float16, 500)


def test_a_nan_spreads_to_the_median():
    assert np.isnan(np.median(leaf([1, np.nan, 2, 3, 4])).item())


def test_an_array_takes_a_tensor_in_place_unless_a_gradient_is_lost():
    total, x = np.ones(2), leaf([1, 2])
    total += x.detach()
    with ag.no_grad():
        total *= x
    with pytest.raises(GradientError, match="array = array"):
        total += x
    assert type(total) is np.ndarray and total.tolist() == [2, 6]


def test_out_is_the_result_and_carries_the_gradient():
    x, out = leaf([1, 2]), ag.zeros(2)
    assert np.multiply(x, x, out=out) is out
    out.sum().backward()
    assert x.grad.tolist() == [2, 4]


@pytest.mark.parametrize(
    "view",
    [
        np.flip,
        np.squeeze,
        np.atleast_3d,
        lambda x: np.einsum("ii->i", x),
        lambda x: np.vsplit(x, 2)[1],
    ],
)
def test_a_write_through_a_view_reaches_its_base(view):
    array, tensor = np.zeros((2, 2)), ag.zeros((2, 2))
    view(array)[0], view(tensor)[0] = 7, 7
    assert tensor.tolist() == array.tolist()


def test_questions_without_a_gradient():
    x = leaf([[1, 0], [2, 0]])
    assert np.allclose(x, x) is True and np.array_equal(x, x + 1) is False
    assert (np.shape(x), np.ndim(x), np.size(x, 0), np.result_type(x, 1)) == ((2, 2), 2, 2, float)
    assert np.linalg.matrix_rank(x) == 1 and not np.iscomplexobj(x)
    assert not np.zeros_like(x).requires_grad and not np.argmax(x).requires_grad


def test_creation():
    w = ag.ones((2, 3), np.float32, requires_grad=True, name="w")
    assert (w.dtype, w.requires_grad, w.name) == (np.float32, True, "w")
    assert ag.arange(3).tolist() == [0, 1, 2] and ag.eye(2).tolist() == [[1, 0], [0, 1]]
    t = leaf(2)
    (ag.array([[t, 1], [0, t * t]]).sum() + ag.full(3, t).sum()).backward()
    assert t.grad.item() == 8


def test_ag_functions_see_tensors_that_numpy_does_not_dispatch_on():
    picked = ag.vmap(lambda i: ag.take(np.array([5.0, 6.0]), i))(np.array([1, 0]))
    assert picked.tolist() == [6, 5]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (np.poly, UnsupportedError, "numpy.poly"),
        (scipy.special.j0, UnsupportedError, "j0"),
        (lambda x: np.maximum.at(x * 1, [0], 1), UnsupportedError, "maximum.at"),
        (lambda x: np.matmul(x, x, axes=[(0, 1)] * 3), UnsupportedError, "axes="),
        (lambda x: np.linalg.qr(x, "raw"), UnsupportedError, "mode='raw'"),
        (lambda x: np.pad(x, 1, print), UnsupportedError, "mode="),
        (lambda x: np.sort(x, order="a"), UnsupportedError, "order="),
        (lambda x: x.sum(dim=0), UnsupportedError, "axis="),
        (lambda x: ag.zeros(2, 3), UnsupportedError, r"zeros\(\(2, 3\)\)"),
        (lambda x: np.sum(x, 0, out=np.zeros(2)), GradientError, "drop"),
        (lambda x: np.exp(x, out=ag.zeros((2, 2), int)), UnsupportedError, "cannot cast"),
        (lambda x: np.split(x, 3), ShapeError, "equal parts"),
        (lambda x: np.einsum("ij,j", x, np.ones(3)), ShapeError, "both 2 and 3"),
        (lambda x: np.linalg.solve(x, np.ones(3)), ShapeError, "needs 2 rows"),
        (lambda x: np.take_along_axis(x, np.array([[2], [0]]), 1), IndexError, "out of bounds"),
        (lambda x: np.quantile(x, 50), ValueError, "between 0 and 1"),
        (lambda x: np.linalg.svd(np.tile(x, (2, 1))).U[0, -1].backward(), GradientError, "choice"),
        (lambda x: ag.vmap(lambda y: np.polymul(y - 1, y))(x), TraceError, "leading term"),
    ],
)
def test_refusals_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(leaf([[1, 2], [3, 5]]))


def test_scipy_is_not_imported():
    code = (
        "import sys, autograd_lite as ag; ag.erf(1.); ag.i0(1.); assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
