"""The engine against the hand-derived formulas of the L-layer network.

Each column is an example: W is (n_l, n_{l-1}), b is (n_l, 1), and A and Z are (n_l, m).
"""

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import autograd_lite as ag

# The textbook, in plain NumPy.


def sigmoid(Z):
    return 1 / (1 + np.exp(-Z))


g = {"relu": lambda Z: np.maximum(0, Z), "sigmoid": sigmoid, "tanh": np.tanh}
g_prime = {
    "relu": lambda Z: Z > 0,
    "sigmoid": lambda Z: sigmoid(Z) * (1 - sigmoid(Z)),
    "tanh": lambda Z: 1 - np.tanh(Z) ** 2,
}


def forward_propagation(X, W, b, activation):
    A, Z = {0: X}, {}
    for l in W:
        Z[l] = W[l] @ A[l - 1] + b[l]
        A[l] = g[activation[l]](Z[l])
    return A, Z


def compute_cost(AL, Y):
    m = Y.shape[1]
    return -(1 / m) * np.sum(Y * np.log(AL) + (1 - Y) * np.log(1 - AL))


def backward_propagation(Y, W, A, Z, activation):
    L, m = len(W), Y.shape[1]
    dA, dZ, dW, db = {}, {}, {}, {}
    dA[L] = -(Y / A[L] - (1 - Y) / (1 - A[L]))
    for l in reversed(W):
        dZ[l] = dA[l] * g_prime[activation[l]](Z[l])
        dW[l] = (1 / m) * dZ[l] @ A[l - 1].T
        db[l] = (1 / m) * np.sum(dZ[l], axis=1, keepdims=True)
        dA[l - 1] = W[l].T @ dZ[l]
    return dA, dZ, dW, db


# The engine, which is told only the forward pass.


def engine(X, Y, W, b, activation):
    W, b = ({l: ag.Tensor(p[l], requires_grad=True) for l in p} for p in (W, b))
    A, Z = {0: ag.Tensor(X, requires_grad=True)}, {}
    for l in W:
        Z[l] = W[l] @ A[l - 1] + b[l]
        A[l] = getattr(ag, activation[l])(Z[l])
    AL = A[len(W)]
    cost = -(Y * ag.log(AL) + (1 - Y) * ag.log(1 - AL)).sum() / Y.shape[1]
    cost.backward()
    return cost, A, Z, W, b


@st.composite
def networks(draw):
    L, m = draw(st.integers(1, 5)), draw(st.integers(1, 8))
    n = [draw(st.integers(1, 6)) for _ in range(L + 1)]
    activation = {l: draw(st.sampled_from(list(g))) for l in range(1, L)} | {L: "sigmoid"}
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    # Rounded values put many a Z exactly on ReLU's kink.
    decimals, scale = draw(st.sampled_from([15, 0])), draw(st.floats(0.1, 1.5))

    def values(*shape):
        return (scale * rng.standard_normal(shape)).round(decimals)

    W = {l: values(n[l], n[l - 1]) for l in activation}
    b = {l: values(n[l], 1) for l in activation}
    return values(n[0], m), rng.integers(0, 2, (n[L], m)), W, b, activation


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(networks())
def test_every_quantity_matches_the_formulas(network):
    X, Y, W, b, activation = network
    L, m = len(W), X.shape[1]
    A, Z = forward_propagation(X, W, b, activation)
    assume(np.abs(Z[L]).max() < 12)  # beyond that, 1 - AL has few digits left
    dA, dZ, dW, db = backward_propagation(Y, W, A, Z, activation)

    cost, our_A, our_Z, our_W, our_b = engine(*network)

    def same(ours, textbook):
        assert_allclose(ours.numpy(), textbook, rtol=1e-8, atol=1e-10, strict=True)

    same(cost, compute_cost(A[L], Y))
    for l in W:
        same(our_Z[l], Z[l])
        same(our_A[l], A[l])
        same(our_W[l].grad, dW[l])
        same(our_b[l].grad, db[l])
        # The textbook's dZ and dA are per example: m times the gradient of the mean cost.
        same(m * our_Z[l].grad, dZ[l])
    for l in A:
        same(m * our_A[l].grad, dA[l])
