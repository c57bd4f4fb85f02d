"""Hand-written layers, correct and faulty, for the gradient checkers' comparison and the tests.

Each is a forward and a backward in plain NumPy. `cases(seed)` draws their inputs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

F32 = np.float32


class Case(NamedTuple):
    """A layer and its inputs. `cause` is None if it is correct, else words that name the fault."""

    name: str
    forward: Callable
    backward: Callable
    inputs: tuple
    cause: str | None = None


def elementwise(f, slope):
    return lambda x: (f(x), x), lambda g, x: g * slope(x)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def dense(fault=lambda dA, dW, db, dZ, A, W: (dA, dW, db), dtype=None):
    def forward(A, W, b):
        A, W, b = (x.astype(dtype or x.dtype) for x in (A, W, b))
        return W @ A + b, (A, W)

    def backward(dZ, cache):
        A, W = cache
        return fault(W.T @ dZ, dZ @ A.T, dZ.sum(axis=1, keepdims=True), dZ, A, W)

    return forward, backward


def row_max(share):
    def backward(g, x):
        return g[:, None] * share(x == x.max(axis=1, keepdims=True))

    return lambda x: (x.max(axis=1), x), backward


def correlate(x, w):
    return np.einsum("ijkl,kl->ij", sliding_window_view(x, w.shape), w)


def convolution(flip=True, corner=1.0):
    def backward(g, cache):
        x, w = cache
        dx = correlate(np.pad(g, len(w) - 1), w[::-1, ::-1] if flip else w)
        dx[-1, -1] *= corner
        return dx, correlate(x, g)

    return lambda x, w: (correlate(x, w), (x, w)), backward


def embedding(accumulate):
    def backward(g, cache):
        table, index = cache
        total = np.zeros_like(table)
        if accumulate:
            np.add.at(total, index, g)
        else:
            total[index] += g
        return total, None

    return lambda table, index: (table[index], (table, index)), backward


def dropout(redraw=False, scale=2.0):
    def forward(x):
        mask = np.random.rand(*x.shape) < 0.5
        return x * mask * 2, mask

    return forward, lambda g, mask: g * scale * (np.random.rand(*g.shape) < 0.5 if redraw else mask)


def normalise(axis, mean_term=1.0, dtype=None):
    """Normalisation of x + b: along axis 0 the bias cancels, and its gradient is only noise."""

    def forward(x, b):
        z = (x + b).astype(dtype or x.dtype)
        spread = z.std(axis, keepdims=True)
        y = (z - z.mean(axis, keepdims=True)) / spread
        return y, (y, spread)

    def backward(g, cache):
        y, spread = cache
        dz = g - mean_term * g.mean(axis, keepdims=True) - y * (g * y).mean(axis, keepdims=True)
        return dz / spread, (dz / spread).sum(axis=0)

    return forward, backward


def softmax(jacobian=True):
    def forward(x):
        weights = np.exp(x - x.max(axis=1, keepdims=True))
        return (y := weights / weights.sum(axis=1, keepdims=True)), y

    def backward(g, y):
        return y * (g - (g * y).sum(axis=1, keepdims=True)) if jacobian else g * y * (1 - y)

    return forward, backward


def cross_entropy(divide=True):
    def forward(z, labels):
        shifted = z - z.max(axis=1, keepdims=True)
        log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        return -log_p[np.arange(len(z)), labels].mean(), (np.exp(log_p), labels)

    def backward(g, cache):
        p, labels = cache
        return g * (p - np.eye(p.shape[1])[labels]) / (len(p) if divide else 1), None

    return forward, backward


def sort(inverse=True):
    def forward(x):
        order = np.argsort(x, kind="stable")
        return x[order], order

    return forward, lambda g, order: g[np.argsort(order) if inverse else order]


def recurrence(through_time=True):
    def forward(x, W):
        states = [np.zeros(len(W))]
        for step in x:
            states.append(np.tanh(W @ states[-1] + step))
        return np.stack(states[1:]), (states, W)

    def backward(g, cache):
        states, W = cache
        dx, dW, carried = np.zeros_like(g), np.zeros_like(W), 0
        for t in reversed(range(len(g))):
            dx[t] = (g[t] + carried) * (1 - states[t + 1] ** 2)
            dW += np.outer(dx[t], states[t])
            carried = W.T @ dx[t] * through_time
        return dx, dW

    return forward, backward


def solve(transposed=True):
    def backward(g, cache):
        A, x = cache
        db = np.linalg.solve(A.T if transposed else A, g)
        return -np.outer(db, x), db

    return lambda A, b: (x := np.linalg.solve(A, b), (A, x)), backward


def two_layers(dtype=None):
    def forward(x, W, V):
        x, W, V = (a.astype(dtype or a.dtype) for a in (x, W, V))
        hidden = np.maximum(x @ W, 0)
        return ((hidden @ V) ** 2).sum(), (x, W, V, hidden)

    def backward(g, cache):
        x, W, V, hidden = cache
        dy = 2 * g * (hidden @ V)
        dh = dy @ V.T * (hidden > 0)
        return dh @ W.T, x.T @ dh, hidden.T @ dy

    return forward, backward


def cases(seed=0):
    """Every case, with inputs drawn from `seed`."""
    rng = np.random.default_rng(seed)

    def normal(*shape):
        return rng.standard_normal(shape)

    x, positive = normal(4, 5), rng.uniform(0.5, 2, (4, 5))
    zeros = np.where(np.arange(5) % 2, x, 0.0)
    tied = np.array([[1.0, 3, 3], [2, 2, 2], [5, 0, 4]]) + normal(3, 1)
    layer, square = (normal(3, 8), normal(4, 3), normal(4, 1)), (*normal(2, 4, 4), normal(4, 1))
    layer32 = tuple(a.astype(F32) for a in layer)
    image, table = (normal(6, 6), normal(3, 3)), (normal(5, 3), np.array([0, 2, 2, 4, 0]))
    logits, system = (
        (normal(6, 4), rng.integers(0, 4, 6)),
        (normal(3, 3) + 4 * np.eye(3), normal(3)),
    )
    sequence, network = (normal(4, 3), normal(3, 3)), (normal(5, 3), normal(3, 6), normal(6, 2))

    def relu(x):
        return np.maximum(x, 0)

    def tanh32(x):
        return np.tanh(x.astype(F32))

    def tanh_slope(x):
        return 1 - np.tanh(x) ** 2

    def silu_slope(x):
        return sigmoid(x) * (1 + x * (1 - sigmoid(x)))

    def case(name, functions, *inputs, cause=None):
        return Case(name, *functions, inputs, cause)

    def tanh(backward):
        return lambda x: (np.tanh(x), x), backward

    def product(backward):
        return lambda a, b: (a * b, (a, b)), backward

    e = elementwise
    # fmt: off
    return [
        case("dense", dense(), *layer),
        case("dense, float32 inputs", dense(), *layer32),
        case("dense, float32 inside", dense(dtype=F32), *layer),
        case("dense, inputs of 1e6", dense(), *(a * 1e6 for a in layer)),
        case("dense, inputs of 1e-6", dense(), *(a * 1e-6 for a in layer)),
        case("relu at 0", e(relu, lambda x: x > 0), zeros),
        case("relu at 0, slope 1", e(relu, lambda x: x >= 0), zeros),
        case("relu, all inputs 0", e(relu, lambda x: x > 0), np.zeros(4)),
        case("relu, inputs of 1e-6", e(relu, lambda x: x > 0), x * 1e-6),
        case("abs at 0", e(np.abs, np.sign), zeros),
        case("clip at its bounds", e(lambda x: x.clip(-1, 1), lambda x: abs(x) < 1), x.round()),
        case("threshold at its jump", e(lambda x: (x + 1) * (x > 0), lambda x: x > 0), zeros),
        case("floor", e(np.floor, np.zeros_like), x * 5),
        case("tied maxima, shared", row_max(lambda m: m / m.sum(axis=1, keepdims=True)), tied),
        case("tied maxima, first wins", row_max(lambda m: m & (m.cumsum(axis=1) == 1)), tied),
        case("sort with ties", sort(), tied.ravel()),
        case("tanh, float32 inputs", e(np.tanh, tanh_slope), x.astype(F32)),
        case("tanh, float32 inside", e(tanh32, lambda x: 1 - tanh32(x) ** 2), x * 4),
        case("silu, float32 gate", e(lambda x: x * sigmoid(x.astype(F32)), silu_slope), x * 2),
        case("saturated tanh", e(np.tanh, tanh_slope), x * 20),
        case("sin, inputs of 1e6", e(np.sin, np.cos), x * 1e6),
        case("sin of 1e4 x", e(lambda x: np.sin(1e4 * x), lambda x: 1e4 * np.cos(1e4 * x)), x),
        case("cube, inputs of 1e6", e(lambda x: x**3, lambda x: 3 * x**2), x * 1e6),
        case("exp, inputs of 1e-6", e(np.exp, np.exp), x * 1e-6),
        case("large exponentials", e(np.exp, np.exp), np.array([-30.0, 1, 50, 300, 700])),
        case("log near 0", e(np.log, lambda x: 1 / x), positive * 1e-8),
        case("sqrt near 0", e(np.sqrt, lambda x: 0.5 / np.sqrt(x)), positive * 1e-10),
        case("x ** 1.5 at 0", e(lambda x: x**1.5, lambda x: 1.5 * np.sqrt(x)), abs(zeros)),
        case("arcsin near 1", e(np.arcsin, lambda x: (1 - x * x) ** -0.5), 1 - positive * 1e-6),
        case("offset of 1e8", e(lambda x: x * x + 1e8, lambda x: 2 * x), x),
        case("dropout", dropout(), x),
        case("convolution", convolution(), *image),
        case("embedding", embedding(True), *table),
        case("layer norm", normalise(1), x, normal(5)),
        case("batch norm after a bias", normalise(0), x, normal(5)),
        case("batch norm, float32 inside", normalise(0, dtype=F32), x, normal(5)),
        case("softmax, large logits", softmax(), x * 30),
        case("cross-entropy", cross_entropy(), *logits),
        case("recurrence", recurrence(), *sequence),
        case("linear solve", solve(), *system),
        case("two layers and a loss, float32 inside", two_layers(F32), *network),

        case("missing transpose", dense(lambda dA, dW, db, dZ, A, W: (W @ dZ, dW, db)), *square,
             cause="W.T"),
        case("dW transposed", dense(lambda dA, dW, db, *_: (dA, dW.T, db)), *square,
             cause="equals the transpose"),
        case("reshape for transpose", dense(lambda dA, dW, db, *_: (dA, dW.T.reshape(4, 3), db)),
             *layer, cause="not .reshape"),
        case("missing 1/m", cross_entropy(divide=False), *logits, cause="missing 1/m"),
        case("extra 1/m", dense(lambda dA, dW, db, *_: (dA, dW / 8, db / 8)), *layer,
             cause="upstream gradient already"),
        case("extra 1/m, float32 inputs", dense(lambda dA, dW, db, *_: (dA, dW / 8, db / 8)),
             *layer32, cause="extra 1/m"),
        case("mean for sum", dense(lambda dA, dW, db, dZ, *_: (dA, dW, dZ.mean(1, keepdims=True))),
             *layer, cause="a mean where a sum"),
        case("db not summed", dense(lambda dA, dW, db, dZ, *_: (dA, dW, dZ)), *layer,
             cause="summed"),
        case("db of one example", dense(lambda dA, dW, db, dZ, *_: (dA, dW, dZ[:, :1])), *layer,
             cause="not summed"),
        case("every tie gets it all", row_max(lambda m: m), tied, cause="tied maximum"),
        case("ties get nothing", row_max(lambda m: m * (m.sum(axis=1, keepdims=True) == 1)), tied,
             cause="tied maximum"),
        case("wrong sign", e(np.cos, np.sin), x, cause="sign is wrong"),
        case("wrong sign, gradients of 1e-6", e(lambda x: 1e-6 * x + 1, lambda x: -1e-6), x,
             cause="sign is wrong"),
        case("factor of 2", e(np.square, lambda x: x), x, cause="factor of 2"),
        case("factor of 2, inputs of 1e-6", e(np.square, lambda x: x), x * 1e-6,
             cause="factor of 2"),
        case("error of 0.05%", e(np.tanh, lambda x: 1.0005 * tanh_slope(x)), x, cause="0.05%"),
        case("error of 0.05%, float32 inside", e(tanh32, lambda x: 1.0005 * tanh_slope(x)), x,
             cause="% too large"),
        case("upstream ignored", tanh(lambda g, x: tanh_slope(x)), x, cause="ignores"),
        case("upstream clipped", tanh(lambda g, x: g.clip(-5, 5) * tanh_slope(x)), x,
             cause="clipped"),
        case("relu masks by the upstream", (lambda x: (relu(x), x), lambda g, x: relu(g) * (x > 0)),
             x, cause="instead of to the cached input"),
        case("gradients swapped", product(lambda g, c: (g * c[0], g * c[1])), x, positive,
             cause="swapped"),
        case("gradient forgotten", product(lambda g, c: (g * c[1], None)), x, positive,
             cause="no gradient"),
        case("repeated indices", embedding(False), *table, cause="np.add.at"),
        case("kernel not flipped", convolution(flip=False), *image, cause="not flipped"),
        case("one border element", convolution(corner=0.0), *image, cause="border"),
        case("σ′ of the input", e(sigmoid, lambda x: x * (1 - x)), x, cause="wrong variable"),
        case("σ′ of the output", e(sigmoid, lambda x: (s := sigmoid(sigmoid(x))) * (1 - s)), x,
             cause="wrong variable"),
        case("leaky slope lost", e(lambda x: np.maximum(x, 0.01 * x), lambda x: x > 0), x,
             cause="x < 0"),
        case("relu unmasked, inputs of 1e-6", e(relu, np.ones_like), x * 1e-6, cause="unchanged"),
        case("slope 5 at the kink", e(relu, lambda x: (x > 0) + 5 * (x == 0)), zeros, cause="kink"),
        case("NaN at 0", e(np.abs, lambda x: x / abs(x)), zeros, cause="division by zero"),
        case("zeroed, float32 inside", e(tanh32, np.zeros_like), x, cause="zero everywhere"),
        case("zeroed, steep tanh", e(lambda x: np.tanh(1e6 * x), np.zeros_like), x * 1e-6,
             cause="zero everywhere"),
        case("dropout mask drawn again", dropout(redraw=True), x, cause="random"),
        case("dropout scale lost", dropout(scale=1.0), normal(5, 7), cause="factor of 2"),
        case("layer norm, a term lost", normalise(1, mean_term=0), x, normal(5), cause=""),
        case("softmax, diagonal only", softmax(jacobian=False), x, cause=""),
        case("sort not inverted", sort(inverse=False), normal(9), cause="wrong places"),
        case("no backprop through time", recurrence(through_time=False), *sequence, cause=""),
        case("solve without transpose", solve(transposed=False), *system, cause=""),
    ]
    # fmt: on
