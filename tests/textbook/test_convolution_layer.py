"""The engine against the textbook's loops for convolution and pooling layers.

A is (m, nH, nW, nC_prev), W is (f, f, nC_prev, nC) and b is (1, 1, 1, nC).
"""

from itertools import product

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import autograd_lite as ag

seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)

# The textbook, in plain NumPy. Dilation d and groups extend it; at 1 they change nothing.


def output_size(n, f, p, s, d=1):
    return (n + 2 * p - (d * (f - 1) + 1)) // s + 1


def zero_pad(A, p, value=0):
    return np.pad(A, ((0, 0), (p, p), (p, p), (0, 0)), constant_values=value)


def conv_windows(Z_shape, W_shape, s, d, groups):
    """Each place in Z, and the slice of the padded input that it is computed from."""
    f, _, depth, n_C = W_shape
    for i, h, w, c in np.ndindex(Z_shape):
        first = c // (n_C // groups) * depth
        vertical, horizontal = slice(h * s, h * s + d * f, d), slice(w * s, w * s + d * f, d)
        yield (i, h, w, c), (i, vertical, horizontal, slice(first, first + depth))


def conv_forward(A_prev, W, b, s, p, d, groups):
    (m, n_H, n_W, _), (f, _, _, n_C) = A_prev.shape, W.shape
    A_pad = zero_pad(A_prev, p)
    Z = np.zeros((m, output_size(n_H, f, p, s, d), output_size(n_W, f, p, s, d), n_C))
    for (i, h, w, c), window in conv_windows(Z.shape, W.shape, s, d, groups):
        Z[i, h, w, c] = np.sum(A_pad[window] * W[..., c]) + b[0, 0, 0, c]
    return Z


def conv_backward(dZ, A_prev, W, s, p, d, groups):
    A_pad, (_, n_H, n_W, _) = zero_pad(A_prev, p), A_prev.shape
    dA_pad, dW, db = np.zeros(A_pad.shape), np.zeros(W.shape), np.zeros((1, 1, 1, W.shape[3]))
    for (i, h, w, c), window in conv_windows(dZ.shape, W.shape, s, d, groups):
        dA_pad[window] += W[..., c] * dZ[i, h, w, c]
        dW[..., c] += A_pad[window] * dZ[i, h, w, c]
        db[..., c] += dZ[i, h, w, c]
    return dA_pad[:, p : p + n_H, p : p + n_W], dW, db


def pool(A_prev, dA, f, s, p, mode):
    """The output, and dA_prev. The first of tied maxima takes the gradient."""
    A_pad, (_, n_H, n_W, _) = zero_pad(A_prev, p, -np.inf if mode == "max" else 0), A_prev.shape
    A, dA_pad = np.zeros(dA.shape), np.zeros(A_pad.shape)
    for i, h, w, c in np.ndindex(A.shape):
        window = i, slice(h * s, h * s + f), slice(w * s, w * s + f), c
        if mode == "max":
            A[i, h, w, c] = np.max(A_pad[window])
            share = np.arange(f * f).reshape(f, f) == np.argmax(A_pad[window])
        else:
            A[i, h, w, c], share = np.mean(A_pad[window]), 1 / (f * f)
        dA_pad[window] += share * dA[i, h, w, c]
    return A, dA_pad[:, p : p + n_H, p : p + n_W]


# The engine.

small = st.integers(1, 3)
layouts = st.sampled_from(["NHWC", "NCHW"])
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
IMAGE_AXES = {"NHWC": (0, 1, 2, 3), "NCHW": (0, 3, 1, 2)}
FILTER_AXES = {"NHWC": (0, 1, 2, 3), "NCHW": (3, 2, 0, 1)}


def same(ours, textbook):
    assert_allclose(ours.numpy(), textbook, atol=1e-12, strict=True)


@seeded
@given(st.data(), small, small, st.integers(0, 2), st.integers(1, 2), small, layouts, generators)
def test_convolution_layer(data, f, s, p, d, groups, layout, rng):
    smallest = max(1, d * (f - 1) + 1 - 2 * p)
    n_H, n_W = (data.draw(st.integers(smallest, smallest + 4)) for _ in range(2))
    m, depth, n_C = data.draw(st.integers(1, 2)), data.draw(small), groups * data.draw(small)
    shapes = (m, n_H, n_W, depth * groups), (f, f, depth, n_C), (1, 1, 1, n_C)
    A_prev, W, b = map(rng.standard_normal, shapes)

    Z = conv_forward(A_prev, W, b, s, p, d, groups)
    dA = rng.standard_normal(Z.shape)
    dA_prev, dW, db = conv_backward(dA * (Z > 0), A_prev, W, s, p, d, groups)

    image, filters = IMAGE_AXES[layout], FILTER_AXES[layout]
    our_A_prev = ag.Tensor(A_prev.transpose(image), requires_grad=True)
    our_W = ag.Tensor(W.transpose(filters), requires_grad=True)
    our_b = ag.Tensor(b.transpose(image), requires_grad=True)
    our_Z = ag.conv2d(our_A_prev, our_W, our_b, s, p, d, groups, layout)
    our_A = ag.relu(our_Z)
    our_A.backward(dA.transpose(image))

    same(our_A, np.maximum(0, Z).transpose(image))
    same(our_Z.grad, (dA * (Z > 0)).transpose(image))
    same(our_A_prev.grad, dA_prev.transpose(image))
    same(our_W.grad, dW.transpose(filters))
    same(our_b.grad, db.transpose(image))


@seeded
@given(st.data(), small, small, st.sampled_from(["max", "avg"]), layouts, generators)
def test_pooling_layer(data, f, s, mode, layout, rng):
    p = data.draw(st.integers(0, f // 2))
    n_H, n_W = (data.draw(st.integers(f, f + 4)) for _ in range(2))
    A_prev = rng.integers(-3, 2, (2, n_H, n_W, 2)).astype(float)  # with many ties
    dA = rng.standard_normal((2, output_size(n_H, f, p, s), output_size(n_W, f, p, s), 2))
    A, dA_prev = pool(A_prev, dA, f, s, p, mode)

    image = IMAGE_AXES[layout]
    our_A_prev = ag.Tensor(A_prev.transpose(image), requires_grad=True)
    our_A = getattr(ag, f"{mode}_pool2d")(our_A_prev, f, s, p, layout)
    our_A.backward(dA.transpose(image))

    same(our_A, A.transpose(image))
    same(our_A_prev.grad, dA_prev.transpose(image))


def test_output_size_is_the_floor_formula():
    for n, f, p, s in product([5, 6, 7], [1, 2, 3, 5], [0, 1, 2], [1, 2, 3]):
        Z = ag.conv2d(np.zeros((1, n, n, 1)), np.zeros((f, f, 1, 1)), stride=s, padding=p)
        assert Z.shape[1] == Z.shape[2] == np.floor((n + 2 * p - f) / s + 1)


def test_ten_3x3x3_filters_have_280_parameters():
    layer = ag.nn.Conv2d(3, 10, 3)
    layer(np.ones((1, 6, 6, 3), np.float32)).sum().backward()
    assert sum(parameter.grad.size for parameter in layer.parameters()) == 280
