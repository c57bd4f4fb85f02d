"""Steps that read values, use unknown objects or change Python state do what the plain ones do."""

import collections
import contextlib
import functools
import io
import itertools
import logging
import os
import queue
import re
import sys
import threading
import tracemalloc
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
import tqdm

import autograd_lite as ag
import autograd_lite.nn.functional as F
from autograd_lite import nn
from autograd_lite._compile.capture import dispatcher as capture
from autograd_lite._compile.capture.observe import reachable
from autograd_lite.errors import TraceError
from tests.compile.capture.outcomes import X, agree, batches, network

pytestmark = pytest.mark.filterwarnings("ignore:.*runs its Python")
PROGRAMS = []


def program(replays=False, recordings=4):
    """Register a generator for `agree`, with whether its last calls skip their Python."""
    return lambda run: PROGRAMS.append(pytest.param(run, replays, recordings, id=run.__name__))


def training(wrap, extra, optimizer=ag.optim.Adam, count=8, middle=(), **settings):
    """A step that calls `extra(loss, optimizer)` in place of the update, and its batches."""
    model = network(*middle)
    optimizer = optimizer(model.parameters(), lr=0.05, **settings)

    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        return extra(loss, optimizer)

    return wrap(step), model, optimizer, batches(count)


def update(loss, optimizer):
    optimizer.step()
    return loss


# Objects within reach


@program()
def library_objects(wrap):
    frame, series = pd.DataFrame({"a": [1.0, 2.0]}), pd.Series([2.0, 3.0])
    matrix, polynomial = scipy.sparse.csr_matrix(np.eye(4)), np.poly1d([1.0, 2.0])
    masked, objects = np.ma.array(X.copy(), mask=[0, 1, 0, 0]), np.array([{"k": 1}, None])
    local, event, scale = threading.local(), threading.Event(), [1]
    scaled = np.vectorize(lambda v: v * scale[0])
    functions = [
        lambda x: x / len(frame),
        lambda x: x * series.iloc[0],
        lambda x: x * (matrix @ X),
        lambda x: x * polynomial(2.0),
        lambda x: x * masked.sum(),
        lambda x: x * objects[0]["k"],
        lambda x: x * scaled(X),
        lambda x: x * local.value,
        lambda x: x * event.is_set(),
        lambda x: x * int(os.environ["SCALE_FOR_TEST"]),
    ]
    functions = [wrap(f) for f in functions]
    with pytest.MonkeyPatch.context() as patch:
        for i in (1, 1, 1, 2, 3):
            frame.loc[i + 1], series.iloc[0], matrix.data[:], polynomial[0] = 1.0, i, i, i
            masked[i], objects[0]["k"], local.value, scale[0] = np.ma.masked, i, i, i
            (event.set if i == 2 else event.clear)()
            patch.setenv("SCALE_FOR_TEST", str(i))
            yield [f(ag.Tensor(X)) for f in functions]


@program(replays=True)
def library_objects_that_are_not_used(wrap):
    class Scaler:
        cache_clear = None
        mean_ = X.copy()

    state = types.SimpleNamespace(scaler=Scaler(), frame=pd.DataFrame({"a": X}), log=logging.root)
    with tqdm.tqdm(total=9, file=io.StringIO()) as bar:
        f = wrap(lambda x, show=False: bar.update() if show else np.log(x) - state.scaler.mean_)
        for _ in range(4):
            yield f(X)
            bar.update()
            state.scaler.mean_ += 1


@program(replays=True, recordings=6)
def state_that_no_name_in_the_code_leads_to(wrap):
    scale, terms = [2.0], {"a": 1, "b": 10}
    model, keyed = nn.Sequential(lambda x: x * scale[0], nn.Tanh()), {nn.Dropout(1.0): 1}
    functions = [
        model,
        lambda x: functools.reduce(lambda y, k: y * 2 + k, terms.values(), x),
        lambda x: sum(layer(x) for layer in keyed),
        lambda x: F.relu(x - 2),
    ]
    functions = [wrap(f) for f in functions]
    with pytest.MonkeyPatch.context() as patch:
        changes = [
            lambda: scale.__setitem__(0, 0.1),
            lambda: model.__setitem__(0, np.negative),
            lambda: terms.update(a=terms.pop("a")),
            lambda: next(iter(keyed)).eval(),
            lambda: patch.setattr(F, "relu", np.abs),
        ]
        for change in (bool, *changes):
            change()
            yield [f(ag.Tensor(X)) for f in functions for _ in range(20)]


@program()
def arguments_of_other_kinds(wrap):
    class Foreign:  # as another library's tensor, whose memory is its own
        def __init__(self):
            self.memory = memoryview(bytearray(X.tobytes())).cast("d")

        def __array__(self, dtype=None, copy=None):
            return np.array(self.memory, dtype)

    w, kept = ag.Tensor(X), Foreign()
    f, product = wrap(lambda x: w * x), wrap(lambda a: a * a)
    for i in range(5):
        kept.memory[0] = i
        yield (
            f(kept),
            f(Foreign()),
            f(pd.Series(X * i)),
            f(pd.DataFrame([X * i])),
            f([i, 1.0, 2, 3]),
        )
        with pytest.warns(PendingDeprecationWarning):
            yield product(np.matrix([[1.0, i], [3, 4]]))


def test_a_pytorch_tensor_as_an_argument():
    torch = pytest.importorskip("torch")
    w, kept = ag.Tensor(X), torch.ones(4)
    f = ag.compile(lambda x: np.sin(w * x) * 2)
    for i in range(2, 12):
        kept += 1
        for x in (kept, torch.full((4,), float(i))):
            np.testing.assert_allclose(f(x).numpy(), np.sin(X * i) * 2, atol=1e-12)
    assert f.recordings <= 1 and "torch.Tensor" in f.why_slow()[0]


@program()
def iterators_and_draws(wrap):
    cycle, count = itertools.cycle([ag.Tensor(X), ag.Tensor(-X)]), itertools.count()
    started, waiting, rng = (i * i for i in range(99)), queue.Queue(), np.random.default_rng(0)
    normal = scipy.stats.norm()
    next(started)
    draws = [
        lambda: next(cycle),
        lambda: next(count),
        lambda: next(started),
        waiting.get,
        lambda: rng.integers(100),
        normal.rvs,
        lambda: np.random.randn(4),
    ]
    functions = [wrap(lambda x, draw=draw: np.sin(x * draw())) for draw in draws]
    for i in range(8):
        waiting.put(i)
        yield [f(ag.Tensor(X)) for f in functions]


def test_a_new_generator_without_a_seed():
    f = ag.compile(lambda x: x + np.random.default_rng().integers(2**40))
    assert len({f(X)[0] for _ in range(5)}) == 5


# Effects


@program(recordings=2)
def logging_and_skipping_bad_batches(wrap):
    losses, text = [], io.StringIO()

    def extra(loss, optimizer):
        losses.append(loss.item())
        print(f"{loss:.3f}", file=text)
        if np.isfinite(loss):
            optimizer.step()

    step, model, _, data = training(wrap, extra)
    for i, (x, y) in enumerate(data):
        with np.errstate(all="ignore"):
            step(x * (np.inf if i == 3 else 1), y)
        yield losses, model.state_dict(), text.getvalue().count("\n")


@program(recordings=2)
def a_step_that_decays_its_rate_and_hands_its_loss_on(wrap):
    handed, holder = queue.Queue(), types.SimpleNamespace()

    def extra(loss, optimizer):
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.5
        holder.last_loss = loss
        handed.put(loss)

    step, model, optimizer, data = training(wrap, extra)
    for x, y in data:
        step(x, y)
        yield holder.last_loss, handed.get_nowait() is holder.last_loss, handed.qsize()
        yield optimizer.param_groups[0]["lr"], model.state_dict()


@program(replays=True)
def a_layer_that_is_set_on_the_compiled_module(wrap):
    class Net(nn.Module):
        def forward(self, x):
            return self.fc(x)

    model = wrap(Net())
    for outputs in (3, 2):
        model.fc = nn.Linear(4, outputs)
        yield model(X.astype(np.float32)), model.state_dict()


@program(replays=True)
def writes_to_returned_views(wrap):
    w, array = ag.Tensor(np.zeros((2, 4))), X.copy()
    f = wrap(lambda a, t: (w[1], a[1:], t.T[::2], y := t * 2, y[0], a))
    for i in range(3):
        row, tail, part, y, first, same = f(array, t := ag.Tensor(np.eye(3)))
        row += 1
        tail += i
        part[...] = 5
        first -= 1
        yield w, array, t, y, same is array


@program()
def writes_to_plain_arrays_and_containers(wrap):
    total, large, history = np.zeros(4), np.zeros((300, 300)), {}

    def add(x, out, log):
        total[:] += x
        large[0, :4] += x
        out *= 2
        log["seen"] = log.get("seen", 0) + 1
        return history, total

    f, out, log = wrap(add), X.copy(), {}
    for _ in range(4):
        a, b = f(X, out, log)
        yield total, large[0], out, log, a is history, b is total


@program(replays=True)
def a_cache_that_is_built_on_first_use(wrap):
    class Net(nn.Module):
        table = None

        @functools.cached_property
        def mask(self):
            return ag.Tensor(X) > 2

        def forward(self, x):
            if self.table is None:
                self.table = np.sin(ag.Tensor(X))
            return x * self.table * self.mask

    f = wrap(Net())
    yield [f(X * i) for i in range(4)]


@program()
def masks_and_a_target_network(wrap):
    online, target = network(), network()
    optimizer = ag.optim.SGD(online.parameters(), lr=0.1)

    @wrap
    def step(x, y):
        optimizer.zero_grad()
        logits = online(x)
        keep = logits.max(axis=1) > target(x).mean()
        (F.cross_entropy(logits[keep], y[keep.numpy()]) if keep.any() else logits.sum()).backward()
        optimizer.step()
        target.load_state_dict(online.state_dict())

    for x, y in batches(8):
        step(x, y)
        yield target.state_dict()


@program()
def arguments_that_are_written_or_tracked(wrap):
    layer = nn.Linear(4, 4)

    @wrap
    def residual(x):
        x += layer(x)
        return x

    @wrap
    def saliency(x):
        x = ag.Tensor(x, requires_grad=True)
        layer(x).max().backward()
        return x.grad, x

    for x, _ in batches(3):
        leaf = ag.Tensor(x, requires_grad=True)
        hidden = leaf * 2
        (out := residual(hidden)).sum().backward()
        yield out is hidden, hidden, leaf.grad, layer.weight.grad, saliency(x)


@program()
def an_argument_that_is_stored_where_it_already_is(wrap):
    holder = types.SimpleNamespace(x=(x := X.copy()), pair=(x, 1))

    @wrap
    def f(x):
        holder.x, holder.pair = x, (x, 1)
        return x * 2

    for x in (holder.x, holder.x, X * 3):
        yield f(x), holder.x is x, holder.pair[0] is x


@program(recordings=2)
def a_new_argument_that_gets_tracked_inside(wrap):
    f = wrap(lambda x: (np.sin(x.requires_grad_()).sum().backward(), x.grad)[1])
    for i in range(9):
        yield f(x := ag.Tensor(X * i)), x


@program()
def threads_that_the_step_waits_for(wrap):
    w = ag.Tensor(X)
    with ThreadPoolExecutor(1) as pool:

        @wrap
        def step(x):
            w.assign(np.tanh(w * x) + 1)
            seen = pool.submit(lambda: (w * 2).sum().item()).result()
            pool.submit(lambda: w.assign(w + seen)).result()
            return w / 10

        yield [step(X / i) for i in range(1, 6)], w


def test_another_threads_work_is_not_undone():
    log, entered, appended = [], threading.Event(), threading.Event()

    def f(x):
        n = len(log)
        entered.set()
        appended.wait()
        return x + n

    thread = threading.Thread(target=lambda: (entered.wait(), log.append(1), appended.set()))
    thread.start()
    assert (ag.compile(f)(X)[0], log) == (1, [1])
    thread.join()


@program()
def custom_operations_with_state_and_random_numbers(wrap):
    class Noise(nn.Module):
        calls = 0

        def draw(self, x):
            self.calls += 1
            self.factor = np.random.rand(*x.shape) + self.calls
            return x * self.factor, None

        def forward(self, x):
            return self.op(x)

    np.random.seed(0)
    noise = Noise()
    noise.op = ag.custom_op(noise.draw, lambda g, cache: g * noise.factor)
    f = wrap(ag.grad(lambda x: noise(x).sum()))
    for _ in range(3):
        yield f(X), noise.calls


@program()
def a_counter_on_a_class_and_cached_functions(wrap):
    class Counter:
        count = 0

    def f(x):
        Counter.count += 1
        return x * cached() + general(x)

    settings = {}
    cached = functools.cache(lambda: settings["scale"])
    general = functools.singledispatch(lambda x: x * settings["scale"])
    functions = [wrap(f), wrap(lambda x: x * cached()), wrap(general)]
    for settings["scale"] in (2, 2, 3):
        cached.cache_clear()
        cached()
        yield [f(X) for f in functions], Counter.count


@program(replays=True)
def results_that_are_used_apart(wrap):
    trunk, first, second, alone = (nn.Linear(4, 4) for _ in range(4))
    layers = nn.ModuleList([trunk, first, second, alone])
    f = wrap(lambda x: (h := trunk(x), first(h).sum(), second(h).sum(), alone(x).sum()))
    for i, (x, _) in enumerate(batches(4)):
        layers.zero_grad()
        h, *losses, other = f(x)
        (losses[i % 2] + (h * h).sum() if i > 1 else losses[i % 2]).backward()
        yield h.grad, [[] if p.grad is None else p.grad for p in layers.parameters()]
        other.backward()
        yield alone.weight.grad


@program(replays=True, recordings=1)
def a_model_that_is_frozen_for_a_moment(wrap):
    maker, judge = nn.Linear(4, 4), network()

    @wrap
    def step(x):
        maker.zero_grad()
        judge.requires_grad_(False)
        judge(maker(x)).sum().backward()
        judge.requires_grad_(True)
        return judge(ag.Tensor(x) * 2), ag.Tensor(x) * 2

    for x, _ in batches(3):
        out, doubled = step(x)
        out.sum().backward()
        yield doubled, maker.weight.grad, judge[0].weight.grad


@program()
def custom_operations_that_raise_or_read_state(wrap):
    def root(x):
        if x[0] < 0:
            raise ValueError
        return np.sqrt(x) * (1 + model.training), None

    def guarded(x, s):
        try:
            return op(x)
        except ValueError:
            return x * 0

    def evaluated(x, s):
        model.eval()
        y = op(abs(x))
        model.train()
        return y

    def made_inside(x, s):
        return ag.custom_op(lambda v: (v * s, None), lambda g, cache: g * s)(x)

    model, op = network(), ag.custom_op(root, lambda g, cache: g)
    for f in map(wrap, (guarded, evaluated, made_inside)):
        yield [f(ag.Tensor([s]), s) for s in (-1.0, 4.0, 9.0, -1.0, 4.0, 16.0)]


@program()
def a_schedules_count_and_a_class_of_python(wrap):
    optimizer = ag.optim.SGD(network().parameters(), lr=1.0)
    schedule = ag.optim.lr_scheduler.StepLR(optimizer, 2)
    f = wrap(lambda: (schedule.step(), schedule.last_epoch, schedule.get_last_lr())[1:])
    g = wrap(lambda x: x if isinstance(x, types.FunctionType) else x * 2)
    yield [(f(), g(X)) for _ in range(4)]


# Branches


@program(recordings=8)
def tests_of_types(wrap):
    check, kinds = isinstance, {np.ndarray: 2, float: 3}
    double = functools.singledispatch(lambda x: x)
    double.register(np.ndarray, lambda x: 2 * x)

    def guarded(x, s):
        try:
            return x / float(x.max())
        except TypeError:
            return x

    def matched(x, s):
        match s:
            case float():
                return x * s
        return x

    functions = [
        guarded,
        matched,
        lambda x, s: x * s if np.isscalar(s) else x,
        lambda x, s: x * np.isscalar(s),
        lambda x, s: x * 2 if check(x, np.ndarray) else x,
        lambda x, s: x + isinstance(x, ag.Tensor),
        lambda x, s: x * kinds.get(type(s), 0),
        lambda x, s: x.detach() * 3 if hasattr(x, "detach") else x,
        lambda x, s: double(x),
    ]
    for f in map(wrap, functions):
        yield [f(X, s) for s in (1.5, 2.5, 3.5, 4.5)]


@program()
def errors_that_the_step_handles(wrap):
    w, handled = ag.Tensor(np.eye(2)), []

    def attempt(function, error):
        def step(x):
            try:
                return function(x)
            except error:
                handled.append(error.__name__)
                return w.sum()

        return wrap(step)

    @np.errstate(over="raise")
    def overflow(x):
        return np.exp(w * x * 1000).sum()

    steps = [
        attempt(overflow, FloatingPointError),
        attempt(lambda x: np.linalg.cholesky(w * (0.5 - x)).sum(), np.linalg.LinAlgError),
        attempt(lambda x: np.linalg.svdvals(w + np.where(x, np.nan, 0)).sum(), ValueError),
        attempt(lambda x: (w * 2)[(x * 3).astype(int)].sum(), IndexError),
        attempt(lambda x: F.cross_entropy(w * 2, (x * [3, 0]).astype(int)), IndexError),
    ]
    for x in (0.0, 0.0, 0.9, 0.0, 0.9):
        yield [step(ag.Tensor([x])) for step in steps], handled


def test_errstate_around_the_call():
    f = ag.compile(lambda x: np.exp(x * 1000))
    with np.errstate(over="ignore"):
        assert np.isinf(f(ag.Tensor(X))).all()
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        f(ag.Tensor(X))


@pytest.mark.parametrize("calls", [0, 5])
@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_a_step_that_is_stopped_in_its_update(error, calls):
    a, b, stop = ag.Tensor(X), ag.Tensor(X), iter([False] * calls + [True])

    @ag.compile
    def step():
        a.assign(a + (b * 0).sum().item() + 1)
        stopped = next(stop)
        if stopped and error is KeyboardInterrupt:
            raise error
        b.assign(b + 1)
        if stopped:
            raise error

    for _ in range(calls):
        step()
    with pytest.raises(error):
        step()
    assert a.tolist() == b.tolist() == list(X + calls + (error is ValueError))


# Settings that change


@program(replays=True)
def settings_that_pass_through_special_values(wrap):
    for number in (float, np.float64):
        dropout = nn.Dropout(0.5)
        step, model, optimizer, data = training(
            wrap, update, ag.optim.SGD, 7, [dropout], momentum=1
        )
        for (x, y), value in zip(data, [0.5, 0.9, 0.0, 0.3, 0.0, 0.2, 0.1], strict=True):
            optimizer.param_groups[0]["momentum"] = dropout.p = number(value)
            yield step(x, y), model.state_dict()


@program(replays=True, recordings=2)
def betas_that_change_on_every_step(wrap):
    step, model, optimizer, data = training(wrap, update, count=12)
    for i, (x, y) in enumerate(data):
        optimizer.param_groups[0]["betas"] = 0.9 - i / 100, 0.999
        yield step(x, y), model.state_dict()


@program(recordings=5)
def a_step_count(wrap):
    w = ag.Tensor(np.ones((50, 4)), requires_grad=True)

    @wrap
    def step(x, t):
        w.grad = None
        np.tanh(w * x / (t + 1)).sum().backward()
        w.assign(w - 0.9**t * w.grad)

    for t in range(80):
        step(X, t)
    yield w


def test_more_shapes_than_are_kept(monkeypatch):
    monkeypatch.setattr(capture, "MAX_REPLAYS", 4)
    f = ag.compile(lambda x: x * 2)
    for size in [*range(1, 7)] * 50:
        assert f(np.ones(size)).sum() == 2 * size
    assert f.recordings <= 10 and "shapes" in f.why_slow()[0]


@pytest.mark.parametrize(("run", "replays", "recordings"), PROGRAMS)
def test_the_outcome_is_the_plain_one(run, replays, recordings):
    for compiled in agree(run):
        assert compiled.recordings <= recordings
        assert not (replays and compiled.why_slow())


# Memory


@contextlib.contextmanager
def at_most(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 2**20
    finally:
        tracemalloc.stop()


def test_captured_data_is_not_copied(tmp_path):
    table = np.ones((2**13, 2**9))
    mapped = np.memmap(tmp_path / "data", float, "w+", shape=table.shape)
    rows, first = ag.compile(lambda i: table[i] * 2), ag.compile(lambda x: x + mapped[3, :4])
    rows(np.array([0]))
    with at_most(8):
        for size in (2, 3, 4):
            table[0] = mapped[3] = size
            assert rows(np.array([0] * size)).max() == 2 * size
            assert first(X)[0] == 1 + size
    assert not rows.why_slow()


def test_long_lists():
    data = [0.5] * 250_000
    given, captured = ag.compile(lambda v: ag.Tensor(v).sum()), ag.compile(lambda x: x + data[0])
    with at_most(40):
        for data[0] in (0.5, 1.5):
            assert (given(data).item(), captured(X)[0]) == (124_999.5 + data[0], 1 + data[0])


# Saying why


class Remembering(nn.Module):
    def forward(self, x):
        y = x * 2
        self.last_loss = y.sum()
        if y.max() > 1:
            print(end="")
        return y


def test_why_slow_gives_each_line_and_one_warning_gives_the_first():
    f = ag.compile(nn.Sequential(Remembering()))
    with pytest.warns(UserWarning, match=r"test_any_step.py:\d+: self.last_loss = ") as caught:
        for _ in range(30):
            f(ag.Tensor(X))
    assert len(caught) == 1 and caught[0].filename == __file__
    expected = ["self.last_loss =.*\n.*assign", r"if y.max\(\).*\n.*np.where", "print.*\n.*outside"]
    for reason, pattern in zip(f.why_slow(), expected, strict=True):
        assert re.search(pattern, reason)


def test_strict_raises_at_the_first_line():
    with pytest.raises(TraceError, match=r"^test_any_step.py:\d+: self.last_loss = "):
        ag.compile(Remembering(), strict=True)(ag.Tensor(X))


def test_a_change_to_an_item_is_found_at_its_own_line():
    groups, seen = [{"lr": 1.0}], collections.Counter()

    def f(x, log):
        for group in groups:
            group["lr"] *= 0.5
        seen.update("a")
        return x

    compiled = ag.compile(f)
    compiled(X, [])
    assert [reason.split(": ")[1][:11] for reason in compiled.why_slow()] == [
        'group["lr"]',
        "seen.update",
    ]


def test_a_replay_is_audited(monkeypatch):
    """Blinds the guard, to show the net under it."""
    monkeypatch.setattr(capture, "FIRST_AUDIT", 4)
    monkeypatch.setattr(reachable.Reachable, "_container", lambda *args: None)
    scale = [2]
    f = ag.compile(lambda x: x * scale[0])
    assert [f(X)[0] for _ in range(5)] == [2] * 5 and f.recordings == 1
    scale[0] = 3
    with pytest.warns(UserWarning, match="may have been stale"):
        assert [f(X)[0] for _ in range(5)] == [2, 2, 3, 3, 3]


def test_a_debugger_still_sees_the_lines():
    lines = []

    def f(x):
        y = x * 2
        return y + 1

    def debugger(frame, event, argument):
        if frame.f_code is f.__code__:
            lines.append(frame.f_lineno - f.__code__.co_firstlineno)
            return debugger

    outer = sys.gettrace()
    sys.settrace(debugger)
    try:
        assert ag.compile(f, strict=True)(X)[0] == 3
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(outer)
    assert {1, 2} <= set(lines)
