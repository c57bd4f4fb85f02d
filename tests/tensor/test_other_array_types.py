"""Operands that are not plain arrays: byte orders, and the rules of NEP 13 and NEP 18."""

import operator

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
from autograd_lite.errors import ShapeError, UnsupportedError


def swapped(dtype):
    return np.dtype(dtype).newbyteorder()


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i2", "u4", "c16"])
@pytest.mark.parametrize("size", [5, 20_000, 200_000])
def test_the_other_byte_order_gives_numpys_values_on_every_call(dtype, size):
    x, data = np.ones(size), (np.arange(size) % 7).astype(swapped(dtype))
    w, expected = ag.Tensor(x, requires_grad=True), x * data
    for _ in range(500 if size == 20_000 else 20):  # a kernel may wait until it would pay
        product = w * data
    assert_array_equal(product.numpy(), expected)
    product.real.sum().backward()
    assert_array_equal(w.grad.numpy(), expected.real)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "i8", "c8"])
def test_compile_reads_the_other_byte_order_captured_or_passed(dtype):
    data = np.arange(1, 7).astype(swapped(dtype))
    compiled = ag.compile(lambda x, y: x * data + y)
    for y in (data, data.astype(dtype), data[::-1]):
        assert_array_equal(compiled(np.ones(6), y), data + y)
    data[0] = 9
    assert_array_equal(compiled(np.ones(6), data), data + data)


class Overriding:
    def __array__(self, dtype=None, copy=None):
        return np.ones(2)

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return ufunc.__name__

    def __array_function__(self, function, types, args, kwargs):
        return function.__name__


class OptingOut:
    __array_ufunc__ = None

    def __array__(self, dtype=None, copy=None):
        return np.ones(2)

    def __radd__(self, other):
        return "reflected"

    __rmul__ = __rmatmul__ = __gt__ = __radd__


@pytest.mark.parametrize("combine", [operator.add, operator.mul, operator.matmul, operator.lt])
@pytest.mark.parametrize("other", [Overriding(), OptingOut()], ids=lambda x: type(x).__name__)
def test_an_operator_defers_as_an_arrays_does(combine, other):
    assert combine(ag.ones(2), other) == combine(np.ones(2), other)


def test_a_function_defers_as_for_an_array():
    x = ag.ones(2)
    assert np.add(x, Overriding()) == "add"
    assert np.concatenate([x, Overriding()]) == "concatenate"
    with pytest.raises(TypeError):
        np.add(x, OptingOut())
    with pytest.raises(TypeError):
        x += OptingOut()


@pytest.mark.parametrize("other", [None, "mean", object()], ids=lambda x: type(x).__name__)
def test_a_tensor_equals_nothing_that_is_no_number(other):
    for shape in [(), (2,)]:
        x = np.ones(shape)
        assert_array_equal((ag.Tensor(x) == other).numpy(), x == other, strict=True)
        assert_array_equal((ag.Tensor(x) != other).numpy(), x != other, strict=True)


def test_only_a_tensor_with_axes_is_iterable():
    assert not np.iterable(ag.Tensor(1.0))
    assert np.iterable(ag.Tensor([1.0]))


@pytest.mark.parametrize("kind", [pd.Series, pd.DataFrame])
def test_pandas_data_on_the_left_keeps_the_gradient(kind):
    data = kind([3.0, 5.0], index=[1, 0])
    w = ag.Tensor(np.ones(data.shape), requires_grad=True)
    ((data - w) ** 2).sum().backward()
    assert_allclose(w.grad.numpy().ravel(), [-4, -8])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_is_not_multiplied_elementwise():
    with pytest.raises(UnsupportedError, match="Write @"):
        ag.eye(2) * np.matrix([[1.0, 2.0], [3.0, 4.0]])


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: ag.ones((2, 3)).transpose(0, 1), "swapaxes"),
        (lambda: ag.ones((2, 3, 4)).transpose(1, 2), "swapaxes"),
        (lambda: ag.Tensor(3, 4), "ag.zeros"),
        (lambda: ag.zeros(1, np.prod((6,))), "one argument"),
        (lambda: ag.ones(2, 3), "one argument"),
    ],
)
def test_pytorchs_spelling_never_takes_another_meaning(call, advice):
    with pytest.raises((UnsupportedError, ShapeError), match=advice):
        call()
