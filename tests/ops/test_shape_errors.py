"""A shape mistake names the operation, the shapes and the likely fix."""

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.errors import ShapeError


def t(*shape):
    return ag.Tensor(np.ones(shape), requires_grad=True)


def channels_first():
    return ag.conv2d(t(1, 4, 6, 6), t(4, 4, 3, 3), layout="NCHW")


MISTAKES = [
    (lambda: t(4, 3) @ t(5, 3), ["matmul", "(4, 3)", "(5, 3)", "b.T"]),
    (lambda: t(3, 4) @ t(3, 5), ["matmul", "(3, 4)", "(3, 5)", "a.T"]),
    (lambda: t(3, 5) @ t(4, 3), ["matmul", "Swap"]),
    (lambda: t(3) @ t(4), ["matmul", "(3,)", "(4,)", "size"]),
    (lambda: t(2, 7, 3) @ t(4, 5), ["matmul", "(2, 7, 3)", "(4, 5)"]),
    (lambda: t(2, 2, 3) @ t(4, 3, 2), ["matmul", "batch axes"]),
    (lambda: t(3) @ 2.0, ["matmul", "Use *"]),
    (lambda: t(4, 9) + t(4), ["add", "(4, 9)", "(4,)", "(4, 1)"]),
    (lambda: t(2, 3) - t(3, 2), ["subtract", ".T"]),
    (lambda: np.ones((2, 3)) * t(3, 4), ["multiply", "(2, 3)", "(3, 4)", "@"]),
    (lambda: ag.where(np.ones(2, bool), t(3), 0), ["where", "(2,)", "(3,)"]),
    (lambda: t(2, 3).reshape(4, -1), ["reshape", "(2, 3)", "6 elements"]),
    (lambda: t(2, 3, 4).transpose(0, 1), ["transpose", "(2, 3, 4)", "swapaxes"]),
    (lambda: ag.concatenate([t(2, 3), t(2, 4)]), ["concatenate", "(2, 3)", "(2, 4)", "axis"]),
    (lambda: ag.stack([t(2), t(3)]), ["stack", "(2,)", "(3,)", "concatenate"]),
    (lambda: t(0, 3).max(axis=0), ["max", "(0, 3)", "empty"]),
    (lambda: (t(3) * 1).__setitem__(slice(2), t(3)), ["assignment", "(3,)", "(2,)"]),
    (lambda: ag.conv2d(t(8, 3, 32, 32), t(3, 3, 3, 4)), ["conv2d", "(8, 3, 32, 32)", '"NCHW"']),
    (lambda: ag.conv2d(t(8, 8, 3), t(3, 3, 3, 4)), ["conv2d", "(8, 8, 3)", "x[None]"]),
    (lambda: ag.conv2d(t(1, 8, 8, 3), t(3, 3, 3)), ["conv2d", "(3, 3, 3)", "(f, f, in, out)"]),
    (lambda: ag.conv2d(t(1, 2, 2, 1), t(3, 3, 1, 1)), ["conv2d", "3x3", "2x2", "padding"]),
    (lambda: ag.conv2d(t(1, 4, 4, 1), t(3, 3, 1, 2), t(3)), ["conv2d", "bias", "(2,)"]),
    (lambda: ag.conv2d(t(1, 4, 4, 2), t(3, 3, 1, 3), groups=2), ["conv2d", "groups=2", "3"]),
    (lambda: ag.max_pool2d(t(1, 2, 2, 1), 3), ["max_pool2d", "3x3", "2x2"]),
    (lambda: ag.max_pool2d(ag.relu(channels_first()), 2), ["max_pool2d", "NCHW", "same layout"]),
    (lambda: ag.avg_pool2d(channels_first() * 2, 2), ["avg_pool2d", "NCHW", "same layout"]),
    (lambda: ag.max_pool2d(ag.concatenate([channels_first()] * 2, 1), 2), ["same layout"]),
    (lambda: ag.max_pool2d(channels_first()[:, :2], 2), ["same layout"]),
]


@pytest.mark.parametrize(("mistake", "words"), MISTAKES, ids=[" ".join(m[1]) for m in MISTAKES])
def test_message(mistake, words):
    with pytest.raises(ShapeError) as error:
        mistake()
    assert [word for word in words if word not in str(error.value)] == []


def test_a_transposed_convolution_output_can_change_layout():
    assert ag.max_pool2d(channels_first().transpose(0, 2, 3, 1), 2).shape == (1, 2, 2, 4)


@pytest.mark.parametrize(
    "option",
    [{"stride": 0}, {"padding": -1}, {"padding": "full"}, {"dilation": 1.5}, {"layout": "HWC"}],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        ag.conv2d(t(1, 4, 4, 1), t(3, 3, 1, 1), **option)
