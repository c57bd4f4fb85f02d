"""A rule computes in the result's type, however narrow or unsigned the other operand is."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import autograd_lite as ag
from tests.numpy.cases import CASES

UFUNCS = {
    f.__name__: f
    for module in (np, scipy.special)
    for name, f in vars(module).items()
    if isinstance(f, np.ufunc) and f.nin == 2 and "dd->d" in f.types and not f.signature
    if any(f".{name}(" in case.source for case in CASES)
}
VALUES = {
    "?": [1, 1, 0, 1],
    "i1": [-128, 1, 3, 127],
    "u1": [0, 1, 200, 255],
    "u8": [0, 1, 2, 9],
    "f2": [0.1, -0.3, 2.7, 300],
    "f4": [0.1, -0.3, 2.7, 300],
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", UFUNCS)
@pytest.mark.parametrize("order", [1, -1], ids=["second", "first"])
def test_a_narrow_operand_acts_as_its_float64_copy(name, order):
    x = np.array([0.3, 1.7, 0.9, 1.02])

    def derivatives(other):
        def f(x):
            return UFUNCS[name](*(x, other)[::order]).sum()

        return ag.grad(f)(x), ag.jvp(f, (x,), (x,))[1], ag.hvp(f, (x,), (x,))[0]

    for dtype, values in VALUES.items():
        narrow = np.array(values, dtype)
        for found, wide in zip(derivatives(narrow), derivatives(narrow.astype(float)), strict=True):
            assert_allclose(found, wide, rtol=1e-12, err_msg=dtype)
