"""The results that Andrew Ng's deep-learning course prints in its notebooks, to the last digit.

The course's cat photographs have no licence, so they are not part of this project. To run that
test, set CATVNONCAT to an .npz file of uint8 arrays train_x, train_y, test_x and test_y.
"""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag


def draw(seed, *shapes):
    random = np.random.RandomState(seed)
    return [ag.Tensor(random.randn(*shape), requires_grad=True) for shape in shapes]


def assert_prints_as(tensor, printed, decimals=8):
    assert_allclose(
        tensor.numpy(), np.array(printed), rtol=0, atol=0.5 * 10**-decimals, strict=True
    )


def forward(A, parameters):
    *hidden, (WL, bL) = zip(parameters[::2], parameters[1::2], strict=True)
    for W, b in hidden:
        A = ag.relu(W @ A + b)
    return ag.sigmoid(WL @ A + bL)


def cost(AL, Y):
    return -(Y * ag.log(AL) + (1 - Y) * ag.log(1 - AL)).mean()


def test_linear_forward():
    A, W, b = draw(1, (3, 2), (1, 3), (1, 1))
    assert_prints_as(W @ A + b, [[3.26295337, -1.23429987]])


def test_three_layers_forward():
    X, *parameters = draw(6, (5, 4), (4, 5), (4, 1), (3, 4), (3, 1), (1, 3), (1, 1))
    assert_prints_as(forward(X, parameters), [[0.03921668, 0.70498921, 0.19734387, 0.04728177]])


def test_cost():
    J = cost(ag.Tensor([[0.8, 0.9, 0.4]]), np.array([[1, 1, 0]]))
    assert_prints_as(J, 0.2797765635793422, 15)  # the last bit depends on the order of the sum


def test_linear_backward():
    dZ, A, W, b = draw(1, (3, 4), (5, 4), (3, 5), (3, 1))
    (W @ A + b).backward(dZ)
    assert_prints_as(
        A.grad,
        [
            [-1.15171336, 0.06718465, -0.3204696, 2.09812712],
            [0.60345879, -3.72508701, 5.81700741, -3.84326836],
            [-0.4319552, -1.30987417, 1.72354705, 0.05070578],
            [-0.38981415, 0.60811244, -1.25938424, 1.47191593],
            [-2.52214926, 2.67882552, -0.67947465, 1.48119548],
        ],
    )
    assert_prints_as(
        W.grad / 4,
        [
            [0.07313866, -0.0976715, -0.87585828, 0.73763362, 0.00785716],
            [0.85508818, 0.37530413, -0.59912655, 0.71278189, -0.58931808],
            [0.97913304, -0.24376494, -0.08839671, 0.55151192, -0.10290907],
        ],
    )
    assert_prints_as(b.grad / 4, [[-0.14713786], [-0.11313155], [-0.13209101]])


def test_sigmoid_layer_backward():
    G, A, W, b, Z = draw(2, (1, 2), (3, 2), (1, 3), (1, 1), (1, 2))
    linear = W @ A + b
    ag.sigmoid(linear + (Z - linear).detach()).backward(G)  # the course draws Z at random
    assert_prints_as(
        A.grad, [[0.11017994, 0.01105339], [0.09466817, 0.00949723], [-0.05743092, -0.00576154]]
    )
    assert_prints_as(W.grad / 2, [[0.10266786, 0.09778551, -0.01968084]])
    assert_prints_as(b.grad / 2, [[-0.05729622]])


def test_convolution_forward():
    Z = ag.conv2d(*draw(1, (10, 5, 7, 4), (3, 3, 4, 8), (1, 1, 1, 8)), padding=1, stride=2)
    assert Z.shape == (10, 3, 4, 8)
    assert_prints_as(Z.mean(), 0.692360880758, 12)
    assert_prints_as(Z[3, 2, 1, :4], [-1.28912231, 2.27650251, 6.61941931, 0.95527176])
    assert_prints_as(Z[3, 2, 1, 4:], [8.25132576, 2.31329639, 13.00689405, 2.34576051])


def test_convolution_backward():
    A, W, b = draw(1, (10, 4, 4, 3), (2, 2, 3, 8), (1, 1, 1, 8))
    Z = ag.conv2d(A, W, b, padding=2, stride=2)
    Z.backward(Z)
    means = ag.stack([t.grad.mean() for t in (A, W, b)])
    assert_prints_as(means, [1.45243777754, 1.72699145831, 7.83923256462], 11)


def test_max_pooling_forward():
    assert_prints_as(
        ag.max_pool2d(*draw(1, (2, 5, 5, 3)), 3, stride=1)[1, 1],
        [
            [1.96710175, 0.84616065, 1.27375593],
            [1.96710175, 0.84616065, 1.23616403],
            [1.62765075, 1.12141771, 1.2245077],
        ],
    )


def test_average_pooling_backward():
    A, G = draw(1, (5, 5, 3, 2), (5, 4, 2, 2))
    ag.avg_pool2d(A, 2, stride=1).backward(G)
    assert_prints_as(
        A.grad[1, 1],
        [[0.08485462, 0.2787552], [1.26461098, -0.25749373], [1.17975636, -0.53624893]],
    )


EVERY_HUNDREDTH_COST = [
    0.771749, 0.672053, 0.648263, 0.611507, 0.567047,
    0.540138, 0.527930, 0.465477, 0.369126, 0.391747,
    0.315187, 0.272700, 0.237419, 0.199601, 0.189263,
    0.161189, 0.148214, 0.137775, 0.129740, 0.121225,
    0.113821, 0.107839, 0.102855, 0.100897, 0.092878,
]  # fmt: skip


@pytest.mark.skipif("CATVNONCAT" not in os.environ, reason="set CATVNONCAT to the course's data")
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_training_the_four_layer_network(compiled):
    with np.load(os.environ["CATVNONCAT"]) as cats:
        (X, Y), (X_test, Y_test) = (
            (
                ag.Tensor(cats[f"{part}_x"].reshape(-1, 12288).T / 255),
                ag.Tensor(cats[f"{part}_y"][None]),
            )
            for part in ("train", "test")
        )
    random, parameters = np.random.RandomState(1), []
    for n_in, n_out in [(12288, 20), (20, 7), (7, 5), (5, 1)]:
        W, b = random.randn(n_out, n_in) / np.sqrt(n_in), np.zeros((n_out, 1))
        parameters += [ag.Tensor(W, requires_grad=True), ag.Tensor(b, requires_grad=True)]

    def step(X, Y):
        J = cost(forward(X, parameters), Y)
        J.backward()
        with ag.no_grad():
            for parameter in parameters:
                parameter -= 0.0075 * parameter.grad
                parameter.grad = None
        return J

    step = ag.compile(step) if compiled else step
    costs = [step(X, Y).item() for _ in range(2500)]
    assert_prints_as(ag.Tensor(costs[::100]), EVERY_HUNDREDTH_COST, 6)
    assert ((forward(X, parameters) > 0.5) == Y).sum().item() == 206
    assert ((forward(X_test, parameters) > 0.5) == Y_test).sum().item() == 40
