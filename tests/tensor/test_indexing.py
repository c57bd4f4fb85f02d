"""Indexing, assignment and views, with NumPy as the oracle.

All of these only move elements, so NumPy also gives the exact gradient: run the same thing on
each element's number, and see where the numbers end up.
"""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

import autograd_lite as ag
from autograd_lite.errors import ShapeError, UnsupportedError

seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)
shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)


def numbered(shape, start=0):
    return np.arange(start, start + math.prod(shape), dtype=float).reshape(shape)


def assert_moves_like(result, expected, *leaves):
    """The leaves hold 0, 1, 2, ... between them, and `expected` says where each went."""
    assert_array_equal(result.numpy(), expected, strict=True)
    weights = numbered(result.shape, start=1)
    (result * weights).sum().backward()
    count = sum(leaf.size for leaf in leaves)
    gradient = np.bincount(np.ravel(expected).astype(int), weights.ravel(), minlength=count)
    for leaf in leaves:
        got = np.zeros(leaf.shape) if leaf.grad is None else leaf.grad.numpy()
        assert_array_equal(got, gradient[leaf.numpy().astype(int)])


@st.composite
def keys(draw, shape):
    """Any mix of integers, slices, None, an ellipsis, index arrays, lists and masks."""
    key, axis, ellipsis = [], 0, False
    while draw(st.integers(0, 4)) and len(key) < 5:
        kinds = ["new", "flag"] + ["ellipsis"] * (not ellipsis)
        if axis < len(shape):
            kinds = ["int", "array", "list"] * 2 * (shape[axis] > 0) + ["slice", "mask"] * 2 + kinds
        kind = draw(st.sampled_from(kinds))
        if kind in ("new", "flag"):
            key.append(None if kind == "new" else draw(st.booleans()))
        elif kind == "ellipsis":
            key.append(...)
            axis, ellipsis = draw(st.integers(axis, len(shape))), True
        elif kind == "mask":
            key.append(draw(hnp.arrays(bool, shape[axis : axis + draw(st.integers(1, 2))])))
            axis += key[-1].ndim
        elif kind == "slice":
            key.append(draw(st.slices(shape[axis])))
            axis += 1
        else:
            places = st.integers(-shape[axis], shape[axis] - 1)
            sizes = st.sampled_from([(2,), (1,), (2, 1), (), (0,)])
            index = draw(places if kind == "int" else hnp.arrays(np.int8, sizes, elements=places))
            key.append(index.tolist() if kind == "list" else index)
            axis += 1
    return key[0] if len(key) == 1 and draw(st.booleans()) else tuple(key)


def with_tensors(key):
    if isinstance(key, tuple):
        return tuple(map(with_tensors, key))
    return ag.Tensor(key) if isinstance(key, np.ndarray) else key


@seeded
@given(st.data(), shapes, st.booleans())
def test_reading(data, shape, tensor_key):
    key, array = data.draw(keys(shape)), numbered(shape)
    x = ag.Tensor(array, requires_grad=True)
    try:
        expected = array[key]
    except IndexError:
        with pytest.raises(IndexError):
            x[key]
    else:
        assert_moves_like(x[with_tensors(key) if tensor_key else key], expected, x)


@seeded
@given(st.data(), shapes, st.booleans())
def test_writing(data, shape, tensor_key):
    key, array = data.draw(keys(shape)), numbered(shape)
    x = ag.Tensor(array, requires_grad=True)
    y = x * 1
    try:
        room = array[key].shape
    except IndexError:
        with pytest.raises(IndexError):
            y[key] = 0
        return
    kept = room[data.draw(st.integers(0, len(room))) :]
    value = numbered([data.draw(st.sampled_from([size, 1])) for size in kept], start=x.size)
    v = ag.Tensor(value, requires_grad=True)
    array[key] = value
    y[with_tensors(key) if tensor_key else key] = v
    assert_moves_like(y, array, x, v)


def draw_view(data, shape):
    """A function that takes a view of an array or a tensor of this shape."""
    kind = data.draw(st.sampled_from(["slice", "transpose", "reshape"]))
    if kind == "slice":
        key = data.draw(hnp.basic_indices(shape, allow_newaxis=True, max_dims=4))
        return lambda x: x[key]
    if kind == "transpose":
        axes = data.draw(st.permutations(range(len(shape))))
        return lambda x: x.transpose(axes)
    new = data.draw(st.sampled_from([(math.prod(shape),), shape[::-1], (1, *shape)]))
    return lambda x: x.reshape(new)


@seeded
@given(st.data(), hnp.array_shapes(max_dims=3, max_side=3))
def test_views_stay_linked_through_any_sequence_of_writes(data, shape):
    arrays, leaves = [numbered(shape)], [ag.Tensor(numbered(shape), requires_grad=True)]
    tensors = [leaves[0] * 1]
    for write in data.draw(st.lists(st.booleans(), min_size=3, max_size=8)):
        i = data.draw(st.integers(0, len(arrays) - 1))
        if write:
            key = data.draw(hnp.basic_indices(arrays[i].shape))
            value = numbered(arrays[i][key].shape, start=sum(leaf.size for leaf in leaves))
            leaves.append(ag.Tensor(value, requires_grad=True))
            arrays[i][key] = value
            tensors[i][key] = leaves[-1]
            continue
        view = draw_view(data, arrays[i].shape)
        if isinstance(array := view(arrays[i]), np.ndarray):
            arrays.append(array)
            tensors.append(view(tensors[i]))
    everything = ag.concatenate([t.reshape(-1) for t in tensors])
    assert_moves_like(everything, np.concatenate([a.ravel() for a in arrays]), *leaves)


@pytest.mark.parametrize(
    "statement",
    [
        "y[0][1] = 5",
        "y[1:] += y[:-1]",
        "y[[0, 0]] *= 3",
        "y[y > 2] -= 1",
        "y.T[0] = y[:, 2]",
        "y[:] = y[::-1]",
        "y[0], y[1] = y[1], y[0]",
        "y.reshape(-1)[4] = 9",
        "y.T.reshape(-1)[4] = 9",
        "flat = y.T.reshape(-1); flat[:2][0] = 9; y[0, 0] = flat[0] + 1",
        "flat = y.T.reshape(-1); part = flat[:2]; flat[0] = 9; y[0, 0] = part[0] + 1",
        "y.flatten()[4] = 9",
        "y[0, 1, ...][...] = 9",
        "element = y[0, 1]; element += 1",
        "for row in y: row /= row.sum()",
    ],
)
def test_statement(statement):
    array, tensor = numbered((2, 3)), ag.Tensor(numbered((2, 3)), requires_grad=True) * 1
    for y in (array, tensor):
        exec(statement, {"y": y})
    assert_array_equal(tensor.numpy(), array)


@pytest.mark.parametrize("statement", ["x[0].assign(5)", "x[0].data -= 1", "x[0][...] = 5"])
def test_a_write_to_an_element_does_not_vanish(statement):
    with pytest.raises(UnsupportedError, match="single element"):
        exec(statement, {"x": ag.Tensor([1.0, 2.0], requires_grad=True)})


def test_a_long_chain_of_views_takes_linear_time_and_stays_linked():
    y = x = ag.zeros((2, 2))
    for _ in range(10_000):
        y = y.reshape(4)[:].reshape(2, 2)
    y[0, 1] = 5
    assert x.tolist() == [[0, 5], [0, 0]]


def test_a_broadcast_view_is_read_only():
    with pytest.raises(UnsupportedError, match="read-only"):
        np.broadcast_to(ag.Tensor([1.0]), (3,))[0] = 5


def test_a_write_to_the_real_part_does_not_vanish():
    with pytest.raises(UnsupportedError, match="read-only"):
        ag.Tensor([1j]).real[0] = 5


@pytest.mark.parametrize(
    "key",
    [2, -3, [2], ([0], [3]), ([0], [-4]), (0, 0, 0), 0.5, [0.5], np.ones(3, bool), (..., ...)],
)
def test_a_bad_index_raises_as_in_numpy(key):
    y = ag.Tensor(numbered((2, 3)))
    with pytest.raises(IndexError):
        y[key]
    with pytest.raises(IndexError):
        y[key] = 1


def test_a_masked_write_needs_one_value_per_place():
    y = ag.Tensor(numbered((4,)))
    with pytest.raises(ShapeError, match=r"\(4,\).*\(2,\)"):
        y[y > 1] = np.ones(4)


@pytest.mark.parametrize("part", [np.real, np.imag])
def test_a_complex_tensors_parts_follow_writes_to_it(part):
    def after_a_write(z):
        view = part(z)[::-1]
        z[0] = 5 + 7j
        return view

    z = np.array([1 + 2j, 3 + 4j])
    assert after_a_write(ag.Tensor(z)).tolist() == after_a_write(z.copy()).tolist()
