"""`Program`: tracing, interpreting, printing, hashing and dropping dead code."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
from autograd_lite._core import ELEMENTWISE, Op
from autograd_lite._program.recorder import trace

X, TABLE = np.linspace(0, 1, 6).reshape(2, 3), np.arange(6.0).reshape(3, 2)


def test_a_traced_program_gives_numpys_values_on_new_inputs():
    def f(x, k):
        return np.tanh(x[::-1] @ TABLE * k).sum(0), np.split(x, 3, 1)[1]

    for ours, theirs in zip(trace(f, X, 2.0).run([X + 1, 0.5]), f(X + 1, 0.5), strict=True):
        assert_allclose(ours, theirs)


def test_the_interpreter_drops_each_array_after_its_last_use():
    def chain(x):
        for _ in range(50):
            x = x + 1
        return x

    x = np.zeros(100_000)
    program = trace(chain, x)
    tracemalloc.start()
    assert program.run([x])[0][0] == 50
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes


def test_dead_code_goes_but_not_what_may_raise():
    def f(x, i):
        np.exp(x), x[i]
        return -x

    program = trace(f, X, np.array([0]))
    for effects, names in [(True, ["take", "negative"]), (False, ["negative"])]:
        assert [step.op.name for step in program.without_dead_code(effects).instructions] == names


def checkpoint_node(body):
    return ag.checkpoint(body)(ag.Tensor(X, requires_grad=True))._node.inputs[0]


def holding(body):
    """A program whose one instruction has the sub-program that a checkpoint logged."""
    node, program = checkpoint_node(body), trace(np.negative, X)
    program.instructions[0] = dataclasses.replace(
        program.instructions[0], op=node.op, options=node.options
    )
    return program


def test_a_sub_program_is_printed_and_hashed_with_its_parent():
    assert str(holding(np.sin)).splitlines() == [
        "program(%0: float64[2, 3]):",
        "    %1: float64[2, 3] = checkpoint(%0, body={",
        "        program(%0: float64[2, 3]):",
        "        %1: float64[2, 3] = sin(%0)",
        "        return %1",
        "    }, maps=())",
        "    return %1",
    ]
    first, again, other = (holding(f).structural_hash() for f in (np.sin, np.sin, np.cos))
    assert first == again != other


IMPOSTOR = Op("exp", np.sin, ELEMENTWISE)
LONG = np.zeros((5000, 1, 1))
DIFFERENT = {
    "wiring": (lambda a, b: a - b, lambda a, b: b - a),
    "outputs": (lambda a, b: (a, b), lambda a, b: (b, a)),
    "an option": (lambda a, b: a[:1], lambda a, b: a[1:]),
    "a scalar": (lambda a, b: a * 0.0, lambda a, b: a * -0.0),
    "a scalar's type": (lambda a, b: a * 0.1, lambda a, b: a * np.float32(0.1)),
    "a constant": (lambda a, b: a + LONG, lambda a, b: a + np.insert(LONG[1:], 2500, 1, 0)),
    "a dtype": (lambda a, b: a.astype(np.int32), lambda a, b: a.astype(np.uint32)),
    "a primitive of the same name": (lambda a, b: np.exp(a), lambda a, b: IMPOSTOR(a)),
}


@pytest.mark.parametrize("what", DIFFERENT)
def test_the_hash_tells_programs_apart_by(what):
    f, g = DIFFERENT[what]
    first, again, other = (trace(h, X, X).structural_hash() for h in (f, f, g))
    assert first == again != other
