"""Random DAGs with shared nodes, against finite differences of the same program in plain NumPy."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import autograd_lite as ag
from autograd_lite._core.op import Rule
from autograd_lite._ops import elementwise, products, reductions, softmax

LEAF_SHAPES = [(3, 3), (3, 3), (3, 1), (3,), ()]


def overwritten(a, b):
    out = a * 1
    out[1:, ::2] = b[:2, 1:]
    return out


def either(on_tensors, on_arrays):
    return lambda a, b: (on_tensors if isinstance(a, ag.Tensor) else on_arrays)(a)


# Each takes two 3×3 values and gives one. None has a kink that shared nodes would land on.
STEPS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b[0],
    "multiply": lambda a, b: a * b / 2,
    "divide": lambda a, b: a / (1 + b * b),
    "power": lambda a, b: (1 + np.tanh(a) ** 2) ** np.tanh(b),
    "matmul": lambda a, b: a @ b.T / 3,
    "vector": lambda a, b: a + a[0] @ b / 3,
    "exp": lambda a, b: np.exp(-a * a),
    "log": lambda a, b: np.log(1 + a * a),
    "sqrt": lambda a, b: np.sqrt(1 + a * a),
    "abs": lambda a, b: abs(a - 0.123),
    "maximum": lambda a, b: np.maximum(a, b + 0.123),
    "where": lambda a, b: np.where(a > 0.123, a, b),
    "sum": lambda a, b: a - b.sum(axis=1, keepdims=True) / 3,
    "mean": lambda a, b: a * b.mean(),
    "max": lambda a, b: a + (b + np.eye(3) * 0.123 + np.arange(3) * 0.017).max(axis=1),
    "reshape": lambda a, b: a.T.reshape(9)[::-1].reshape(3, 3),
    "concatenate": lambda a, b: np.concatenate([a[:, 1:], b[:, :1]], axis=1),
    "index": lambda a, b: a[[0, 0, 2]],
    "assign": overwritten,
    "relu": either(lambda a: ag.relu(a + 0.123), lambda a: np.maximum(a + 0.123, 0)),
    "sigmoid": either(ag.sigmoid, lambda a: 1 / (1 + np.exp(-a))),
    "softmax": either(ag.softmax, lambda a: np.exp(a) / np.exp(a).sum(1, keepdims=True)),
    "log_softmax": either(lambda a: ag.log_softmax(a, 0), lambda a: a - np.log(np.exp(a).sum(0))),
    "logsumexp": either(lambda a: a + ag.logsumexp(a), lambda a: a + np.log(np.exp(a).sum())),
}
back = st.integers(0, 5)  # how far back in the list of values an operand lies
programs = st.lists(st.tuples(st.sampled_from(list(STEPS)), back, back), min_size=3, max_size=10)


def run(program, weights, *leaves):
    values = [leaf + np.zeros((3, 3)) for leaf in leaves]
    for name, i, j in program:
        values.append(STEPS[name](values[-1 - i % len(values)], values[-1 - j % len(values)]))
    return (sum(values) * weights).sum()


def check_random_graphs(finite_differences):
    @settings(
        max_examples=60, derandomize=True, deadline=None, database=None, phases=[Phase.generate]
    )
    @given(programs, st.integers(0, 2**32 - 1))
    def check(program, seed):
        weights, *arrays = map(np.random.default_rng(seed).standard_normal, [(3, 3), *LEAF_SHAPES])
        leaves = [ag.Tensor(array, requires_grad=True) for array in arrays]
        run(program, weights, *leaves).backward()
        expected = finite_differences(lambda *arrays: run(program, weights, *arrays), *arrays)
        for leaf, gradient in zip(leaves, expected, strict=True):
            assert_allclose(leaf.grad, gradient, rtol=1e-5, atol=1e-6)

    check()


def test_gradients_match_finite_differences(finite_differences):
    check_random_graphs(finite_differences)


@pytest.mark.parametrize(
    ("op", "position", "wrong"),
    [
        (elementwise.subtract, 1, lambda g: g),
        (elementwise.tanh, 0, lambda g, out: g * (1 - out)),
        (elementwise.sigmoid, 0, lambda g, out: g * out * (1 - out) * 1.01),
        (products.matmul, 0, lambda g, b: g @ b if b.shape[0] == b.shape[1] else g @ b.mT),
        (reductions.max_, 0, lambda g: g / 3),
        (softmax.softmax, 0, lambda g, out: g * out * (1 - out)),
    ],
)
def test_a_rule_broken_on_purpose_is_noticed(op, position, wrong, finite_differences, monkeypatch):
    rules = list(op.rules)
    rules[position] = Rule(wrong, op.operands)
    monkeypatch.setattr(op, "rules", rules)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check_random_graphs(finite_differences)
