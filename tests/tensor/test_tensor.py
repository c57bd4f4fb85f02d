"""Making, reading and updating tensors, and what `backward` leaves in `.grad`."""

import copy
import gc
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
from autograd_lite._functions import randomness
from autograd_lite.errors import GradientError, ShapeError, UnsupportedError


def leaf(values, **options):
    return ag.Tensor(values, requires_grad=True, **options)


class TestMaking:
    def test_copies_its_data(self):
        array = np.ones(2)
        t = ag.Tensor(array)
        array[0] = 5
        t[1] = 7
        assert (t.tolist(), array.tolist()) == ([1, 7], [5, 1])

    def test_a_copy_of_a_tensor_is_independent(self):
        source = ag.Tensor([1.0, 2.0])
        twin = leaf(source)
        source[0] = 9
        assert twin.tolist() == [1, 2] and twin.is_leaf and not source.requires_grad

    @pytest.mark.parametrize(
        ("data", "options", "dtype"),
        [
            ([1, 2], {}, np.int64),
            ([1, 2], {"requires_grad": True}, np.float64),
            (3, {"requires_grad": True}, np.float64),
            (np.ones(2, np.float32), {"requires_grad": True}, np.float32),
            (np.arange(2), {"requires_grad": True, "dtype": "float32"}, np.float32),
            (np.ones(2, ">f4"), {}, np.float32),
            ([True], {}, bool),
        ],
    )
    def test_dtype(self, data, options, dtype):
        assert ag.Tensor(data, **options).dtype == dtype

    @pytest.mark.parametrize("other", [2, 2.5, True, 1j, np.float64(2), np.int8(2), np.arange(2)])
    @pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32, np.uint8])
    def test_promotes_as_numpy(self, dtype, other):
        array = np.ones(2, dtype)
        for function in (np.add, np.multiply, np.maximum, np.power):
            assert function(ag.Tensor(array), other).dtype == function(array, other).dtype
            assert function(other, ag.Tensor(array)).dtype == function(other, array).dtype

    @pytest.mark.parametrize("data", ["text", None, [object()], {"a": 1}, np.ma.array([1.0])])
    def test_refuses_what_is_not_numbers(self, data):
        with pytest.raises(UnsupportedError):
            ag.Tensor(data)

    @pytest.mark.parametrize(
        "clone", [copy.copy, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))]
    )
    def test_copy_and_pickle(self, clone):
        original = leaf([1.0, 2.0], name="w")
        twin = clone(original)
        (twin * twin).sum().backward()
        assert (twin.name, twin.grad.tolist(), original.grad) == ("w", [2, 4], None)


class TestReading:
    def test_numpy_is_safe_to_keep(self):
        t = ag.Tensor([1.0, 2.0])
        for kept in (t.numpy(), np.asarray(t)):
            kept[0] = 5
            assert t[0].item() == 1
        kept = t.numpy()
        t += 1
        assert kept.tolist() == [1, 2]

    def test_attributes(self):
        t = leaf(np.zeros((4, 3), np.float32))
        assert (t.shape, t.ndim, t.dtype, len(t), t.size) == ((4, 3), 2, np.float32, 4, 12)
        assert t.named("Z1") is t and t.name == "Z1"

    def test_a_tracked_scalar_prints(self):
        loss = leaf([1 / 3]).sum()
        assert f"{loss:.3f}" == "0.333" and round(loss, 2) == 0.33 and loss.item() == 1 / 3
        assert repr(leaf([1], name="b")) == "Tensor([1.], requires_grad=True, name='b')"

    def test_item_needs_one_element(self):
        with pytest.raises(ShapeError, match=r"\(2,\)"):
            ag.Tensor([1, 2]).item()

    def test_the_messages_say_how_to_convert(self):
        x = leaf([1, 2])
        with pytest.raises(GradientError, match=r"\.numpy\(\).*np\.stack"):
            np.array([x, x])
        with pytest.raises(GradientError, match=r"\.item\(\)"):
            float(x[0])

    def test_converts_under_no_grad_and_after_backward(self):
        x = leaf([1, 2])
        loss = x.sum()
        with ag.no_grad():
            assert float(loss) == 3 and np.asarray(x).tolist() == [1, 2]
        loss.backward()
        assert float(loss) == 3 and np.asarray([loss, loss]).tolist() == [3, 3]

    def test_detach_is_a_snapshot(self):
        y = leaf([1, 2]) * 1
        detached = y.detach()
        y[0], detached[1] = 5, 6
        assert (y.tolist(), detached.tolist(), detached.requires_grad) == ([5, 2], [1, 6], False)


class TestBackward:
    def test_every_held_tensor_gets_a_gradient(self):
        X = np.array([[1.0, -1.0], [2.0, 0.0]])
        W, b = leaf([[1, 1]]), leaf([[0]])
        Z = W @ X + b
        A = ag.relu(Z)
        loss = A.sum()
        loss.backward()
        assert [t.grad.tolist() for t in (W, b, A, Z, loss)] == [
            [[1, 2]], [[1]], [[1, 1]], [[1, 0]], 1,
        ]  # fmt: skip

    def test_grad_has_its_owners_shape_and_dtype(self):
        b = leaf(np.zeros((2, 1), np.float32))
        (b + np.ones((3, 2, 4))).sum().backward()
        assert isinstance(b.grad, ag.Tensor) and not b.grad.requires_grad
        assert_array_equal(b.grad.numpy(), np.full((2, 1), 12, np.float32), strict=True)

    def test_a_non_scalar_needs_grad_of_its_shape(self):
        x = leaf([1, 2])
        y, seed = x + 0, np.array([3.0, 4.0])
        with pytest.raises(GradientError, match=r"\(2,\).*scalar"):
            y.backward()
        with pytest.raises(ShapeError, match=r"\(3,\).*\(2,\)"):
            y.backward(np.ones(3))
        y.backward(seed)
        seed[:] = 0
        assert x.grad.tolist() == [3, 4]

    def test_an_untracked_result_says_why(self):
        with pytest.raises(GradientError, match="requires_grad=True"):
            ag.Tensor([1.0]).sum().backward()

    def test_gradients_add_up_and_can_be_assigned(self):
        x = leaf(np.ones(1, np.float32))
        for expected in (2, 4):
            (x * 2).backward()
            assert x.grad.item() == expected
        x.grad = np.array([10.0])
        (x * 2).backward()
        assert (x.grad.item(), x.grad.dtype) == (12, np.float32)
        x.grad = None
        x.backward()
        assert x.grad.item() == 1
        with pytest.raises(ShapeError, match="grad"):
            x.grad = np.ones(3)

    def test_a_kept_gradient_does_not_change_later(self):
        x = leaf([1, 2])
        x[0].backward()
        first = x.grad
        x[0].backward()
        assert (first.tolist(), x.grad.tolist()) == ([1, 0], [2, 0])

    def test_a_refused_pass_changes_no_gradient(self):
        x = leaf([3])
        shared = x * x
        shared.backward()
        with pytest.raises(GradientError, match="freed"):
            (shared + x).backward()
        assert x.grad.item() == 6

    def test_a_running_total_does_not_keep_every_step(self):
        w, total = leaf(np.ones(10_000)), 0
        tracemalloc.start()
        for _ in range(100):
            loss = ag.exp(w).sum()
            loss.backward()
            total += loss
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert held < 10 * w.size * 8

    def test_a_leaf_frozen_after_the_forward_pass_gets_no_gradient(self):
        a, b = leaf([1]), leaf([2])
        loss = a * b
        a.requires_grad = False
        loss.backward()
        assert (a.grad, b.grad.item()) == (None, 1)

    def test_stepping_against_a_complex_gradient_lowers_the_loss(self):
        z = leaf([1 + 2j])
        (abs(z * (2 - 1j)) ** 2).sum().backward()
        assert_allclose(z.grad, [10 + 20j])  # d/dx + i d/dy of 5 (x² + y²)


def subtract_under_no_grad(W):
    with ag.no_grad():
        W -= 0.5 * W.grad


def subtract_from_data(W):
    W.data -= 0.5 * W.grad


def subtract_by_rows(W):
    with ag.no_grad():
        for row, gradient in zip(W, W.grad, strict=True):
            row -= 0.5 * gradient


def subtract_from_rows_of_data(W):
    for i in range(len(W)):
        W.data[i] -= 0.5 * W.grad[i]


class TestUpdating:
    @pytest.mark.parametrize(
        "update",
        [
            subtract_under_no_grad,
            subtract_from_data,
            subtract_by_rows,
            subtract_from_rows_of_data,
            lambda W: W.assign(W - 0.5 * W.grad),
            lambda W: W.T.assign((W - 0.5 * W.grad).T),
        ],
    )
    def test_gradient_descent(self, update):
        W = leaf(np.array([[8.0], [16.0]], np.float32))
        for _ in range(3):
            W.grad = None
            (W * W / 2).sum().backward()
            update(W)
        assert W.tolist() == [[1], [2]]
        assert W.is_leaf and W.requires_grad and W.dtype == np.float32

    def test_an_update_does_not_change_an_earlier_graph(self):
        w = leaf([3])
        loss = w * w
        w.assign(100)
        loss.backward()
        assert w.grad.item() == 6

    def test_assign_copies_and_checks_the_shape(self):
        w, value = leaf([1, 2]), np.array([3.0, 4.0])
        w.assign(value)
        value[:] = 0
        assert w.tolist() == [3, 4]
        with pytest.raises(ShapeError, match=r"\(3,\).*\(2,\)"):
            w.assign(np.ones(3))
        with pytest.raises(UnsupportedError, match="None"):
            w.assign(w.grad)

    @pytest.mark.parametrize(
        "write",
        [
            lambda W: W.__isub__(1),
            lambda W: W.__setitem__(0, 1),
            lambda W: W[0].__setitem__(0, 1),
            lambda W: W.T.__imul__(2),
        ],
    )
    def test_a_tracked_write_to_a_leaf_says_how_to_do_it(self, write):
        W = leaf([[5, 6]])
        with pytest.raises(GradientError, match="no_grad"):
            write(W)
        assert W.tolist() == [[5, 6]]

    def test_writing_into_a_buffer_is_differentiable(self):
        x, buffer = leaf([1, 2]), ag.zeros(3)
        alias = buffer
        buffer[1:] = x * x
        buffer += x[0]
        alias.sum().backward()
        assert (alias.tolist(), x.grad.tolist()) == ([1, 2, 5], [5, 4])

    def test_an_integer_tensor_cannot_swallow_a_gradient(self):
        buffer = ag.Tensor([0, 0])
        with pytest.raises(GradientError, match="float"):
            buffer[0] = leaf(1.5)

    def test_in_place_keeps_shape_and_kind(self):
        t = ag.Tensor([1, 2])
        with pytest.raises(UnsupportedError, match="int64"):
            t /= 2
        with pytest.raises(ShapeError, match=r"\(3, 2\)"):
            t += np.ones((3, 2), int)

    def test_no_grad_nests_decorates_and_survives_errors(self):
        x = leaf([1])
        assert not ag.no_grad()(lambda: x * 2)().requires_grad
        assert not ag.no_grad(lambda: x * 2)().requires_grad
        with pytest.raises(ZeroDivisionError), ag.no_grad():
            with ag.enable_grad():
                assert (x * 2).requires_grad
            assert not (x * 2).requires_grad
            raise ZeroDivisionError
        assert (x * 2).requires_grad

    def test_no_grad_covers_the_body_of_a_decorated_generator(self):
        @ag.no_grad()
        def predictions(x):
            yield x * 2

        assert [(y.requires_grad, ag.is_grad_enabled()) for y in predictions(leaf([1]))] == [
            (False, True)
        ]


def test_a_numpy_function_without_a_rule_names_itself():
    with pytest.raises(UnsupportedError, match="packbits"):
        np.packbits(leaf([1]))


def test_manual_seed_fixes_the_draws():
    def draws(seed):
        ag.manual_seed(seed)
        return [randomness.uniform((2, 3)).tolist(), randomness.generator().random()]

    assert draws(1) == draws(1) != draws(2)
