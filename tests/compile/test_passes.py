"""Each pass on its own, on programs small enough to check by eye."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import autograd_lite as ag
from autograd_lite._compile.cpu.lowering import lower
from autograd_lite._compile.cpu.memory import allocate
from autograd_lite._compile.cpu.nests import to_nests
from autograd_lite._compile.cpu.schedule import schedule
from autograd_lite._compile.cpu.target import Target
from autograd_lite._compile.cpu.tiling import Axis, choose_tile
from autograd_lite._compile.lower.fuse import fuse
from autograd_lite._compile.lower.recompute import recompute
from autograd_lite._compile.lower.strides import View
from autograd_lite._compile.rewrite.simplify import simplify
from autograd_lite._program.recorder import trace

TARGET = Target("x86_64-unknown-linux-gnu", "x86-64-v4", "+avx512f")


def simplified(function, *shapes):
    return simplify(trace(function, *[np.ones(shape, np.float32) for shape in shapes]))[0]


def names(program):
    return [step.op.name for step in program.instructions if step.op.name != "astype"]


def kernels(function, *shapes):
    return recompute(fuse(lower(simplified(function, *shapes), TARGET, 2)))


def phases(function, *shapes):
    return schedule(to_nests(kernels(function, *shapes), TARGET, 2), {}, set(), TARGET, 2)


def test_simplify_drops_dead_repeated_and_trivial_work():
    def function(x):
        np.tanh(x)
        return np.exp(x.T.T * 1) + np.exp(x)

    assert names(simplified(function, (2, 3))) == ["exp", "add"]


def test_a_shared_weights_gradient_becomes_one_product():
    def loss(w, h):
        for _ in range(6):
            h = np.tanh(h @ w)
        return h.sum()

    assert names(simplified(ag.grad(loss), (8, 8), (4, 8))).count("matmul") == 6 + 5 + 1


def test_bias_and_activation_join_the_product():
    (kernel,) = kernels(lambda x, w, b: ag.relu(x @ w + b), (64, 32), (32, 64), (64,))
    assert [statement.action.name for statement in kernel.statements] == [
        "contract",
        "add",
        "relu",
        "copy",
    ]


def test_a_reduction_never_joins_its_consumer():
    assert len(kernels(lambda x: x - x.sum(1, keepdims=True), (8, 8))) == 2


def test_cheap_values_are_recomputed_instead_of_stored():
    def function(x):
        doubled = 2 * x
        return doubled * x / doubled.sum()

    nests = to_nests(kernels(function, (100, 100)), TARGET, 2)
    assert sum(buffer.size == 10_000 for nest in nests for buffer in nest.writes()) == 1


def test_work_on_separate_rows_needs_no_barrier():
    assert len(phases(lambda x, w: ag.softmax(np.tanh(x @ w) @ w), (2048, 64), (64, 64))) == 1
    assert len(phases(lambda x, w: np.tanh(x @ w)[::-1] @ w, (2048, 64), (64, 64))) == 2


def test_a_long_chain_reuses_memory():
    def chain(x, w):
        for _ in range(20):
            x = np.tanh(x @ w)
        return x

    assert allocate(phases(chain, (256, 64), (64, 64)), 2, 0)[1] < 3 * 256 * 64 * 4


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([16, 32]), st.booleans())
def test_a_tile_fits_the_registers(rows, columns, registers, across):
    axes = Axis(rows, 50, 0), Axis(columns, 0, 1)
    height, width = choose_tile(axes, 50, across, 8, registers, 2).extents
    assert 1 <= height <= rows and height * (width if across else width // 8) < registers


@settings(derandomize=True, deadline=None)
@given(st.permutations(range(3)), st.sampled_from([(24,), (6, 4), (2, 12), (4, 3, 2), (3, 1, 8)]))
def test_a_view_reshapes_exactly_when_numpy_can(axes, shape):
    memory = np.arange(24)
    array = memory.reshape(2, 3, 4).transpose(axes).reshape(shape)
    view = View.dense((2, 3, 4), memory.dtype).transpose(axes).reshape(shape)
    assert (view is not None) == np.shares_memory(array, memory)
    if view:
        np.testing.assert_array_equal(np.tensordot(view.strides, np.indices(shape), 1), array)
