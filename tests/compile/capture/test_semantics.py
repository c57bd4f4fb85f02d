"""A compiled function gives the results and the effects of the plain one."""

import collections
import copy
import dataclasses
import pickle
import random
import time
import types

import numpy as np
import pytest

import autograd_lite as ag
import autograd_lite.nn.functional as F
from autograd_lite import nn
from autograd_lite.errors import GradientError, ShapeError, TraceError

X = np.arange(1.0, 5.0)


def leaf(values):
    return ag.Tensor(values, requires_grad=True)


def close(got, expected):
    got, expected = (x.numpy() if isinstance(x, ag.Tensor) else x for x in (got, expected))
    np.testing.assert_allclose(got, expected, rtol=2e-4, atol=1e-6)


def warmed(function, *args):
    compiled = ag.compile(function)
    for _ in range(5):
        compiled(*args)
    return compiled


class Run:
    """A small model in training, plain or compiled, from fixed seeds."""

    def __init__(self, compiled, optimizer=ag.optim.Adam, **settings):
        ag.manual_seed(0)
        layers = nn.Linear(5, 7), nn.LayerNorm(7), nn.ReLU(), nn.Dropout(0.3), nn.Linear(7, 3)
        self.model = nn.Sequential(*layers)
        self.optimizer = optimizer(self.model.parameters(), lr=0.01, **settings)
        self.step = ag.compile(self.plain) if compiled else self.plain
        self.losses = []

    def plain(self, x, y):
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(x), y)
        loss.backward()
        self.optimizer.step()
        return loss

    def train(self, steps=5, rows=6):
        rng = np.random.default_rng(len(self.losses))
        for _ in range(steps):
            x, y = rng.standard_normal((rows, 5), np.float32), rng.integers(3, size=rows)
            self.losses.append(float(self.step(x, y)))

    def everything(self):
        parameters = list(self.model.parameters())
        grads = [p.grad for p in parameters if p.grad is not None]
        return [np.array(self.losses), *[t.numpy() for t in (*parameters, *grads)]]


CHANGES = {
    "nothing": lambda run: None,
    "rate": lambda run: run.optimizer.param_groups[0].update(lr=0.5),
    "decay": lambda run: run.optimizer.param_groups[0].update(weight_decay=0.5),
    "betas": lambda run: run.optimizer.param_groups[0].update(betas=(0.5, 0.6)),
    "eval": lambda run: run.model.eval(),
    "dropout": lambda run: setattr(run.model[3], "p", 0.6),
    "freeze": lambda run: run.model[0].requires_grad_(False),
    "load": lambda run: run.model.load_state_dict(
        {k: v * 0.5 for k, v in run.model.state_dict().items()}
    ),
    "layer": lambda run: run.model.append(nn.Tanh()),
    "seed": lambda run: ag.manual_seed(5),
    "rows": lambda run: run.train(2, rows=1),
    "write": lambda run: run.model[0].weight.data.__setitem__(0, 1.0),
    "threads": lambda run: ag.set_num_threads(3),
}


@pytest.mark.parametrize("change", CHANGES)
def test_training_follows_whatever_changes(change):
    results, threads = [], ag.get_num_threads()
    for compiled in (False, True):
        run = Run(compiled)
        run.train()
        CHANGES[change](run)
        run.train()
        ag.set_num_threads(threads)
        results.append(run.everything())
    for expected, got in zip(*results, strict=True):
        close(got, expected)


@pytest.mark.parametrize("rate", [float, np.float64])
def test_a_schedule_and_unrelated_state_cause_no_more_recordings(rate):
    run = Run(True, ag.optim.SGD, momentum=0.9)
    for step in range(10):
        run.optimizer.param_groups[0]["lr"] = rate(0.1 / (1 + step))
        run.train(1)
    assert run.step.recordings == 1


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float


class Settings:
    scale = 2.0

    @property
    def doubled(self):
        return 2 * self.scale


def holders():
    config, items, queue = {"a": {"scale": 2.0}}, [1, 2.0], collections.deque([2.0])
    space, slotted, settings = types.SimpleNamespace(scale=2.0), Slotted(2.0), Settings()
    array, module, name = np.full(4, 2.0), types.ModuleType("config"), "scale"
    module.scale, kind, flags = 2.0, type("Local", (), {"scale": 2.0}), set()
    scale = 2.0

    def rebind(value):
        nonlocal scale
        scale = value

    return [
        (lambda x: x * config["a"]["scale"], lambda v: config["a"].update(scale=v)),
        (lambda x: x * items[-1], items.append),
        (lambda x: x * queue[0], queue.appendleft),
        (lambda x: x * space.scale, lambda v: setattr(space, "scale", v)),
        (lambda x: x * getattr(space, name), lambda v: setattr(space, "scale", v)),
        (lambda x: x * slotted.scale, lambda v: setattr(slotted, "scale", v)),
        (lambda x: x * settings.doubled, lambda v: setattr(settings, "scale", v)),
        (lambda x: x * kind.scale, lambda v: setattr(kind, "scale", v)),
        (lambda x: x * module.scale, lambda v: setattr(module, "scale", v)),
        (lambda x: x * array, array.fill),
        (lambda x: x * array[0], array.fill),
        (lambda x: x * len(flags), flags.add),
        (lambda x: x * scale, rebind),
        (lambda x: x * scale if scale > 4 else x, rebind),
        (lambda x: x * (scale if isinstance(scale, float) else 0), rebind),
        (lambda x: x * scale, lambda v: rebind(ag.Tensor(v))),
        (lambda x: x * scale, lambda v: rebind(int(v))),
    ]


@pytest.mark.filterwarnings("ignore:.*runs its Python")
@pytest.mark.parametrize("number", range(len(holders())))
def test_python_values_never_go_stale(number):
    function, change = holders()[number]
    compiled = warmed(function, ag.Tensor(X))
    for value in (5.0, 3.0, -0.0, 7.0):
        change(value)
        close(compiled(ag.Tensor(X)), function(ag.Tensor(X)))


@pytest.mark.parametrize("make", [float, ag.Tensor, lambda v: np.full(4, v)])
def test_a_value_that_keeps_changing_becomes_an_input(make):
    box = [make(0.0)]
    compiled = ag.compile(lambda x, shift: x * box[0] + shift)
    for value in map(float, range(8)):
        box[0] = make(value)
        close(compiled(X.astype(np.float32), value), X * value + value)
    assert compiled.recordings == 2
    assert compiled(X.astype(np.float32), 1.0).dtype == (X.astype(np.float32) * box[0]).dtype


def test_a_rebound_global_is_used():
    globals()["W"] = leaf([2.0])
    compiled = warmed(lambda x: x * W, X)  # noqa: F821
    globals()["W"] = new = leaf([3.0])
    compiled(X).sum().backward()
    assert new.grad.item() == X.sum()


def test_a_constant_that_keeps_changing_is_pointed_out():
    compiled = ag.compile(lambda x, n: x * n)
    with pytest.warns(UserWarning, match="keeps changing"):
        assert [compiled(X, n)[0] for n in range(10)] == list(range(10))


def unreplayable():
    rng, log, state, numbers = np.random.default_rng(0), [], {"n": 0}, iter(range(99))
    count, total = 0, np.zeros(4)

    def bump(x):
        nonlocal count
        count += 1
        return x

    return [
        (lambda x: x * 2 if x.sum() > 0 else -x, "np.where"),
        (lambda x: x.sum().item(), "return the tensor"),
        (lambda x: x[x > 2], r"x\[mask\]"),
        (lambda x: x + np.random.randn(4), "np.random"),
        (lambda x: x + np.random.default_rng().random(), "without a seed"),
        (lambda x: x + rng.random(), "rng"),
        (lambda x: x * random.random(), "random"),
        (lambda x: x * time.perf_counter(), "time.perf_counter"),
        (lambda x: x * next(numbers), "numbers"),
        (lambda x: log.append(x), "changes log"),
        (lambda x: state.update(n=state["n"] + 1), r"state\['n'\]"),
        (lambda x: total.fill(1), "changes total"),
        (bump, "count \\+= 1"),
    ]


@pytest.mark.parametrize("number", range(len(unreplayable())))
def test_strict_raises_with_the_line_that_cannot_be_replayed(number):
    function, words = unreplayable()[number]
    with pytest.raises(TraceError, match=words) as caught:
        ag.compile(function, strict=True)(ag.Tensor(X))
    assert str(caught.value).startswith("test_semantics.py:")
    assert "ag.compile(function" not in str(caught.value)


def test_a_refused_call_changes_nothing():
    w, log = leaf([1.0]), [0]

    def step():
        w.assign(5)
        log.append(np.random.rand())

    np.random.seed(0)
    with pytest.raises(TraceError):
        ag.compile(step, strict=True)()
    assert (w.item(), log, np.random.rand()) == (1, [0], np.random.RandomState(0).rand())


@pytest.mark.parametrize("label", [3, -1])
def test_a_bad_label_raises_as_in_eager_mode_and_changes_nothing(label):
    messages = []
    for run in (Run(False), Run(True)):
        run.train()
        state = [t for entry in run.optimizer.state.values() for t in entry.values()]
        before = [t.numpy() for t in (*run.model.parameters(), *state)]
        with pytest.raises((IndexError, ValueError)) as caught:
            run.step(np.ones((6, 5), np.float32), np.array([0, 1, 2, label, 0, 1]))
        messages.append(repr(caught.value))
        for tensor, kept in zip((*run.model.parameters(), *state), before, strict=True):
            np.testing.assert_array_equal(tensor.numpy(), kept)
    assert messages[0] == messages[1]


def test_a_failure_after_the_update_leaves_it_done_once():
    w = ag.Tensor(X)

    @ag.compile
    def step(index):
        w.assign(w + 1)
        return w[index]

    assert step(np.array([1])).item() == 3
    with pytest.raises(IndexError, match="out of bounds"):
        step(np.array([4]))
    close(w, X + 2)


def test_shape_errors_are_the_eager_ones():
    with pytest.raises(ShapeError, match=r"matmul.*\(2, 3\)"):
        ag.compile(lambda a: a @ a)(ag.ones((2, 3)))


def test_gradients_pass_through():
    x, square = leaf([3.0]), ag.compile(lambda x: x * x)
    (square(x).sum() + x.sum()).backward()
    assert x.grad.item() == 7
    x.grad = None
    square(square(2 * x)).backward()
    assert x.grad.item() == 64 * 27
    assert ag.grad(ag.grad(square))(3.0) == 2


def test_a_compiled_module_is_tracked_and_keeps_what_it_saw():
    grads = []
    for wrap in (lambda model: model, ag.compile):
        ag.manual_seed(0)
        model = wrap(nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 1)))
        x = X.astype(np.float32)[None]
        first, second = model(x), model(-x)
        x[:] = 0
        (first * second).backward()
        grads.append([p.grad for p in model.parameters()])
        with ag.no_grad():
            assert not model(x).requires_grad
    for got, expected in zip(*grads, strict=True):
        close(got, expected)


def test_nothing_that_the_user_holds_is_overwritten():
    run = Run(True)
    run.train()
    weight = run.model[0].weight
    held = [weight.detach(), weight.grad, weight.grad.detach(), copy.deepcopy(weight)]
    row, pending = weight[0], (weight * weight).sum()
    before = [t.numpy() for t in held]
    run.train()
    for tensor, kept in zip(held, before, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), kept)
    close(row, weight.numpy()[0])
    weight.grad = None
    pending.backward()
    close(weight.grad, 2 * before[0])


def test_results_keep_their_values_and_shapes_are_not_baked_in():
    compiled = ag.compile(lambda x: x / len(x) + 1)
    batches = [np.full((rows, 3000), float(i)) for i, rows in enumerate([6, 6, 1, 4, 6])]
    for result, x in zip([compiled(x) for x in batches], batches, strict=True):
        close(result, x / len(x) + 1)
    assert compiled(batches[0].astype(np.float32)).dtype == np.float32


def test_gradients_add_up_and_intermediates_get_theirs():
    w = leaf([1.0, 2.0])

    @ag.compile
    def accumulate(x):
        z = w * x
        loss = (z * z).sum()
        loss.backward()
        return {"z": z, "loss": loss, "w": w, "note": "text"}

    for _ in range(3):
        out = accumulate(np.array([1.0, 1.0]))
    close(w.grad, [6, 12])
    close(out["z"].grad, [2, 4])
    assert (out["w"] is w, out["note"], float(out["loss"])) == (True, "text", 5)
    with pytest.raises(GradientError, match="freed"):
        out["loss"].backward()


def test_aliased_arguments():
    w = ag.Tensor([1.0])

    def bump(a, b):
        a += 1
        return a + b + w

    compiled = ag.compile(bump)
    for pick in ("ab", "aa", "wa", "aw", "ab", "ww"):
        outcomes = []
        for function in (bump, compiled):
            tensors = {"a": ag.Tensor([10.0]), "b": ag.Tensor([100.0]), "w": w.assign(1)}
            result = function(*[tensors[name] for name in pick])
            outcomes.append([t.item() for t in (result, *tensors.values())])
        assert outcomes[0] == outcomes[1]


def test_swaps_and_views_of_state():
    a, b = ag.Tensor(np.arange(900.0).reshape(30, 30)), ag.Tensor(np.ones((30, 30)))
    transposed, expected = a.T, (a.numpy(), b.numpy())

    @ag.compile
    def shuffle():
        old = a.copy()
        a[...] = b[::-1] + transposed
        b[1:] = old[:-1]

    for _ in range(3):
        shuffle()
        expected = expected[1][::-1] + expected[0].T, np.vstack([expected[1][:1], expected[0][:-1]])
    close(a, expected[0])
    close(b, expected[1])


def test_effects_that_need_python_run_plainly_and_say_so():
    w = leaf([2.0])
    with pytest.warns(UserWarning, match="graph that was built outside"):
        ag.compile(lambda h: (h * h).backward())(w * 3)
    assert w.grad.item() == 36


def test_transforms_and_plain_arrays():
    gradient = ag.compile(ag.vmap(ag.grad(lambda x: np.sin(x) ** 2)))(X)
    assert type(gradient) is np.ndarray
    close(gradient, np.sin(2 * X))


@pytest.mark.filterwarnings("ignore:.*runs its Python")
def test_custom_operations_run_on_every_call():
    calls = []
    cube = ag.custom_op(lambda x: (calls.append(1) or x**3, x), lambda g, x: 3 * g * x * x)
    compiled = warmed(ag.grad(lambda x: cube(2 * x).sum()), X)
    calls.clear()
    close(compiled(-X), 24 * X * X)
    assert calls == [1]


def test_new_random_numbers_on_every_call():
    draws = []
    for function in (lambda: ag.randn(500, 40), ag.compile(lambda: ag.randn(500, 40))):
        ag.manual_seed(1)
        draws.append(np.stack([function().numpy(), function().numpy()]))
    np.testing.assert_allclose(*draws, atol=1e-5)
    assert abs(np.corrcoef(draws[0].reshape(2, -1))[0, 1]) < 0.03
    assert abs(draws[0].mean()) < 0.02 and abs(draws[0].std() - 1) < 0.02


def test_methods_and_pickles():
    class Scaler:
        def __init__(self, scale):
            self.scale = scale

        @ag.compile
        def apply(self, x):
            return x * self.scale

    assert [Scaler(scale).apply(X)[0] for scale in (2, 3)] == [2, 3]
    model = warmed(nn.Linear(4, 2), X.astype(np.float32))
    close(pickle.loads(pickle.dumps(model))(X), model(X))


def test_the_profile_names_kernels_and_lines():
    w = ag.ones((200, 200))
    compiled = warmed(lambda x: ag.relu(x @ w), ag.ones((200, 200)))
    with compiled.profile() as report:
        compiled(ag.ones((200, 200)))
    (kernel,) = report.kernels
    assert kernel.kernel.startswith("contract+relu") and kernel.gflops > 0
    assert "x @ w" in str(kernel.lines[0]) and "test_semantics.py" in str(report)


def test_a_scheduled_rate_acts_as_a_python_float():
    optimizer = ag.optim.SGD([leaf([1.0])], lr=1.0)
    schedule = ag.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.5)
    compiled = ag.compile(lambda x: x * optimizer.param_groups[0]["lr"])
    for rate in (1, 0.5, 0.25):
        result = compiled(np.ones(2, np.float32))
        assert (type(result), result.dtype, result[0]) == (np.ndarray, np.float32, rate)
        schedule.step()
