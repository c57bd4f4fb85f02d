"""Running a program with `ag.compile` and without, and comparing what it sees."""

import numpy as np

import autograd_lite as ag
from autograd_lite import nn
from autograd_lite._objects.tree import flatten

X = np.arange(1.0, 5.0)


def batches(count=5, rows=6):
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield rng.standard_normal((rows, 4), np.float32), rng.integers(3, size=rows)


def network(*middle):
    return nn.Sequential(nn.Linear(4, 5), *middle, nn.Tanh(), nn.Linear(5, 3))


def outcome(run, wrap):
    ag.manual_seed(0)
    np.random.seed(0)
    seen = []
    for tree in run(wrap):
        for x in flatten(tree)[0]:
            tensor = isinstance(x, ag.Tensor)
            value = x.numpy() if tensor else np.array(x)
            seen.append(((type(x), value.dtype, tensor and x.requires_grad), value))
    return seen


def agree(run):
    """Check a generator that is given `ag.compile` or the identity. Returns what it compiled."""
    made = []
    expected = outcome(run, lambda function: function)
    got = outcome(run, lambda function: made.append(ag.compile(function)) or made[-1])
    assert expected
    for (kind, value), (expected_kind, expected_value) in zip(got, expected, strict=True):
        assert kind == expected_kind
        if value.dtype.kind in "fc":
            np.testing.assert_allclose(value, expected_value, rtol=1e-3, atol=1e-5)
        else:
            np.testing.assert_array_equal(value, expected_value)
    return made
