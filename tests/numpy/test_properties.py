"""Every row of the case table, crossed with every property."""

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite._program.recorder import Recorder
from autograd_lite.errors import TraceError
from tests.compile.programs import everything_large
from tests.numpy.cases import CASES

STEP = 1e-6


def is_floating(value):
    return value.dtype.kind in "fc"


def over(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.source)


DIFFERENTIABLE = [
    case
    for case in CASES
    if any(map(is_floating, case.inputs()))
    and any(map(is_floating, case.reference(*case.inputs())))
]


def plain(value):
    return value.numpy() if isinstance(value, ag.Tensor) else np.asarray(value)


def tracked(inputs):
    return [ag.Tensor(x, requires_grad=is_floating(x)) for x in inputs]


def assert_same(found, expected, tolerance=1e-10):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(plain(ours), plain(theirs), tolerance, tolerance, strict=True)


def noise(values, seed):
    """A random array like each of the values."""
    rng = np.random.default_rng(seed)
    draws = [rng.normal(size=x.shape) + 1j * rng.normal(size=x.shape) for x in values]
    return [
        np.asarray(d if x.dtype.kind == "c" else d.real) for d, x in zip(draws, values, strict=True)
    ]


def inner(first, second):
    return sum(np.sum(np.real(np.conj(a) * b)) for a, b in zip(first, second, strict=True))


class Problem:
    """A case as a function from its floating inputs to its floating outputs, and their loss."""

    def __init__(self, case, draw=0):
        self.case, self.inputs = case, case.inputs(draw)
        self.point = [x for x in self.inputs if is_floating(x)]
        self.weights = noise(self.outputs(self.point, case.reference), 1)
        self.direction = noise(self.point, 2)

    def outputs(self, point, function=None):
        given, constant = iter(point), np.asarray if function else ag.Tensor
        inputs = [next(given) if is_floating(x) else constant(x) for x in self.inputs]
        return [y for y in (function or self.case.function)(*inputs) if is_floating(y)]

    def loss(self, point, function=None):
        """Curved, so that even a linear function has a second derivative to get right."""
        outputs = self.outputs(point, function)
        return inner(self.weights, outputs) + np.sin(inner(self.weights, outputs) / 100)

    def moved(self, step):
        return [np.asarray(x + step * d) for x, d in zip(self.point, self.direction, strict=True)]


@over(CASES)
def test_value(case):
    found = case.function(*tracked(case.inputs()))
    assert all(isinstance(y, ag.Tensor) for y in found)
    assert_same(found, case.reference(*case.inputs()))


@over([case for case in CASES if case.source.startswith("np.")])
def test_ag_namespace(case):
    function, expected = case.through_ag(), case.reference(*case.inputs())
    for inputs in (case.inputs(), tracked(case.inputs())):
        found = function(*inputs)
        assert all(isinstance(y, ag.Tensor) for y in found)
        assert_same(found, expected)


@over(DIFFERENTIABLE)
def test_gradient(case):
    problem = Problem(case)
    leaves = tracked(problem.point)
    (
        problem.loss(leaves) + sum(np.sum(leaf[..., None][..., :0].real) for leaf in leaves)
    ).backward()
    for position, (x, leaf) in enumerate(zip(problem.point, leaves, strict=True)):
        expected = np.zeros_like(x)
        for index in np.ndindex(x.shape):
            for unit in (1, 1j) if x.dtype.kind == "c" else (1,):
                for sign in (1, -1):
                    point = [*problem.point[:position], x.copy(), *problem.point[position + 1 :]]
                    point[position][index] += sign * unit * STEP
                    expected[index] += sign * unit * problem.loss(point, case.reference) / STEP / 2
        assert_same([leaf.grad], [expected], 1e-6 * max(1, np.abs(expected).max()))


@over(DIFFERENTIABLE)
def test_second_derivative(case):
    problem = Problem(case)
    gradient = ag.grad(problem.loss)
    ahead, behind = gradient(problem.moved(STEP)), gradient(problem.moved(-STEP))
    expected = [(a - b) / (2 * STEP) for a, b in zip(ahead, behind, strict=True)]
    tolerance = 1e-6 * max(1, *[np.abs(x).max() for x in expected])
    by_reverse = ag.grad(lambda point: inner(problem.direction, gradient(point)))(problem.point)
    assert_same(by_reverse, expected, tolerance)
    assert_same(
        ag.hvp(problem.loss, (problem.point,), (problem.direction,))[0], expected, tolerance
    )


@over(DIFFERENTIABLE)
def test_forward_against_reverse(case):
    problem = Problem(case)
    _, tangents = ag.jvp(problem.outputs, (problem.point,), (problem.direction,))
    (gradients,) = ag.vjp(problem.outputs, problem.point)[1](problem.weights)
    forward = inner(problem.weights, map(plain, tangents))
    assert forward == pytest.approx(inner(map(plain, gradients), problem.direction), 1e-9, 1e-9)


def with_gradients(case):
    """A function of the inputs that gives the outputs, and then any gradients."""
    if case not in DIFFERENTIABLE:
        return case.function

    def function(*inputs):
        def loss(point):
            given = iter(point)
            outputs = case.function(*[next(given) if is_floating(x) else x for x in inputs])
            outputs = [y for y in outputs if is_floating(y)]
            return inner(noise(outputs, 1), outputs)

        return case.function(*inputs) + ag.grad(loss)([x for x in inputs if is_floating(x)])

    return function


@over(CASES)
def test_vmap_against_a_loop(case):
    function, examples = with_gradients(case), [case.inputs(draw) for draw in range(3)]
    stacks = [np.stack(column) for column in zip(*examples, strict=True)]
    if case.dynamic:
        with pytest.raises(TraceError, match="vmap"):
            ag.vmap(function)(*stacks)
        return
    count = len(stacks)
    one_each = [tuple(0 if i == j else None for i in range(count)) for j in range(count)]
    for axes in sorted({(0,) * count, *one_each}, key=str):
        batch = [
            stack if axis == 0 else stack[0, ...] for stack, axis in zip(stacks, axes, strict=True)
        ]
        rows = [
            function(
                *[ag.Tensor(x[k] if axis == 0 else x) for x, axis in zip(batch, axes, strict=True)]
            )
            for k in range(3)
        ]
        expected = [np.stack([plain(y) for y in column]) for column in zip(*rows, strict=True)]
        assert_same(ag.vmap(function, axes)(*batch), expected)


@over([case for case in CASES if not case.dynamic and "ag." not in case.source])
def test_stand_ins_stay_stand_ins(case):
    """Derivative rules run on a recorder's stand-ins for arrays, so any function must."""
    recorder = Recorder()
    with recorder.active():
        outputs = case.function(*map(recorder.input, case.inputs()))
        assert all(y._trace is recorder for y in outputs)
        recorder.program.outputs = [recorder.operand(y) for y in outputs]
    found = recorder.program.run(case.inputs(1))
    assert [(y.shape, y.dtype) for y in outputs] == [(y.shape, y.dtype) for y in found]
    assert_same(found, case.reference(*case.inputs(1)))


@over(CASES)
def test_compiled_against_eager(case):
    function = with_gradients(case)
    compiled = ag.compile(function, strict=True)
    if case.dynamic:
        with pytest.raises(TraceError, match=r"reads a value|needs the values"):
            compiled(*case.inputs())
        return
    for draw in range(2):
        inputs = [ag.Tensor(x) for x in case.inputs(draw)]
        assert_same(compiled(*inputs), function(*inputs), 1e-9)


@over(CASES)
def test_as_large_operations_against_numpy(case):
    """Eager mode, with a kernel or several threads for all that would get them if it were large."""
    function, inputs = with_gradients(case), [ag.Tensor(x) for x in case.inputs()]
    expected = function(*inputs)
    with everything_large():
        assert_same(function(*inputs), expected, 1e-9)


@over(CASES)
def test_dtype_kept(case):
    narrow = {"f": np.float32, "c": np.complex64, "i": np.int32, "b": bool}
    inputs = [x.astype(narrow[x.dtype.kind]) for x in case.inputs()]
    leaves = tracked(inputs)
    found = case.function(*leaves)
    assert_same(found, case.reference(*inputs), 2e-3)
    if live := [y for y in found if y.requires_grad]:
        inner(noise(live, 1), live).backward()
        reached = [leaf for leaf in leaves if leaf.grad is not None]
        assert reached and all(leaf.grad.dtype == leaf.dtype for leaf in reached)


@over(CASES)
def test_inputs_untouched(case):
    """Nothing writes to an input, and a write to a result reaches one only as in NumPy."""
    leaves = tracked(case.inputs())
    if live := [y for y in case.function(*leaves) if y.requires_grad]:
        inner(noise(live, 1), live).backward()
    assert_same(leaves, case.inputs(), 0)
    arrays, tensors = case.inputs(), [ag.Tensor(x) for x in case.inputs()]
    for ours, theirs in zip(case.function(*tensors), case.reference(*arrays), strict=True):
        read_only = case.source.startswith(("np.imag", "np.real"))
        if not read_only and not any(np.shares_memory(theirs, x) for x in arrays):
            ours[...] = 1
    assert_same(tensors, arrays, 0)
