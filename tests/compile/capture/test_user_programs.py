"""Ordinary programs give the same outcome compiled as plainly, with few recordings."""

import collections
import contextlib
import dataclasses
import enum
import functools
import importlib
import logging
import math
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autograd_lite as ag
import autograd_lite.nn.functional as F
from autograd_lite import nn
from tests.compile.capture.outcomes import X, agree, batches, network

PROGRAMS = []


def program(recordings):
    """Register a generator that is given `ag.compile` or the identity, and yields what it sees."""
    return lambda run: PROGRAMS.append(pytest.param(run, recordings, id=run.__name__))


SCRIPT = """
import autograd_lite as ag
model = network()
optimizer = ag.optim.SGD(model.parameters(), lr=0.1)

@wrap
def train(x, y):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), y) + model[0].weight.data.mean()
    loss.backward()
    optimizer.step()
    return loss

losses = []
for step, data in enumerate(batches()):
    mean = float(train(*data))
    losses.append(mean)
"""


@program(recordings=1)
def a_script_whose_globals_are_named_like_attributes(wrap):
    scope = {"__name__": "__main__", "network": network, "batches": batches, "F": F, "wrap": wrap}
    exec(SCRIPT, scope)
    yield scope["losses"]


@program(recordings=3)
def a_notebook_that_redefines_things(wrap):
    cells = {"__name__": "__main__"}
    exec("def f(x): return abs(x) + 1\ndef g(x): return x * 3", cells)
    f = wrap(cells["f"])
    yield f(-X)
    exec("def abs(x): return x * 2", cells)
    yield f(-X)
    cells["f"].__code__ = cells["g"].__code__  # as autoreload does
    yield f(-X)


@program(recordings=1)
def a_trainer_with_counters_a_log_and_data(wrap):
    @dataclasses.dataclass
    class Trainer:
        model: nn.Module
        step: int = 0
        history: list = dataclasses.field(default_factory=list)
        data: list = dataclasses.field(default_factory=lambda: [0] * 300_000)
        log: logging.Logger = dataclasses.field(default_factory=logging.getLogger)

        def update(self, x, y):
            self.model.train()
            self.optimizer.zero_grad()
            loss = F.cross_entropy(self.model(x), y)
            loss.backward()
            self.optimizer.step()
            return loss

        def train(self):
            self.optimizer = ag.optim.Adam(self.model.parameters())
            update = wrap(self.update)
            for x, y in batches():
                self.history.append(update(x, y).item())
                self.log.debug("%s of %s", self.step, len(self.data))
                self.step += 1
            return self.history

    yield Trainer(network()).train()


@program(recordings=2)
def steps_that_switch_the_mode_themselves(wrap):
    model = network(nn.BatchNorm1d(5), nn.Dropout(0.5))
    optimizer = ag.optim.SGD(model.parameters(), lr=0.1)

    @wrap
    def train(x, y):
        model.train()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
        optimizer.zero_grad()

    @wrap
    @ag.no_grad()
    def evaluate(x):
        model.eval()
        return model(x)

    for x, y in batches():
        train(x, y)
        yield model.training, evaluate(x), model[2].training, model.state_dict()


@program(recordings=2)
def hand_written_updates_with_a_decaying_rate(wrap):
    params = {name: ag.Tensor(X, requires_grad=True) for name in ("W", "b")}
    hidden, average = ag.zeros(4, dtype=float), ag.zeros(4, dtype=float)

    @wrap
    def step(params, x, lr):
        h = np.tanh(params["W"] * x + hidden) + params["b"]
        (h * h).sum().backward()
        with ag.no_grad():
            params["W"] -= lr * params["W"].grad
        params["b"].data -= lr * params["b"].grad
        params["W"].grad = None
        hidden.assign(h)
        average.assign(0.9 * average + 0.1 * params["W"])

    params["b"].grad = np.zeros(4)
    for i in range(5):
        step(params, X / (i + 1), 0.1 / (i + 1))
        yield params, params["b"].grad, hidden, average


@program(recordings=2)
def accumulation_clipping_and_two_optimizers(wrap):
    maker, judge = nn.Linear(4, 4), network()
    optimizers = [ag.optim.Adam(m.parameters(), lr=0.01) for m in (maker, judge)]
    accumulate = wrap(lambda x, y: F.cross_entropy(judge(maker(x)), y).backward())

    @wrap
    def update(x):
        norm = nn.clip_grad_norm_(judge.parameters(), 0.1)
        optimizers[1].step()
        judge(maker(x)).mean().backward()
        optimizers[0].step()
        return norm

    for i, (x, y) in enumerate(batches(6)):
        accumulate(x, y)
        if i % 2:
            yield update(x), maker.weight.grad, maker.state_dict(), judge.state_dict()
            for optimizer in optimizers:
                optimizer.zero_grad()


@program(recordings=2)
def a_compiled_model_with_changing_batch_sizes(wrap):
    model = wrap(network(nn.BatchNorm1d(5), wrap(nn.Linear(5, 5))))
    optimizer = ag.optim.SGD(model.parameters(), lr=0.1)
    for x, y in [*batches(2), *batches(1, rows=3), *batches(2)]:
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
        yield model.state_dict()


@program(recordings=2)
def dataclasses_as_batches_and_results(wrap):
    @dataclasses.dataclass(frozen=True)
    class Batch:
        x: object
        scale: float = 2.0

        def __post_init__(self):
            object.__setattr__(self, "x", self.x + 1)

    f = wrap(lambda batch: Batch(batch.x * batch.scale))
    for i in range(5):
        result = f(Batch(ag.Tensor(X * i)))
        yield result.x, type(result) is Batch


@program(recordings=1)
def a_defaultdict_argument(wrap):
    f = wrap(lambda batch: batch["x"] * 2)
    for i in range(3):
        yield f(collections.defaultdict(list, x=X * i))


@program(recordings=2)
def arrays_in_any_layout(wrap):
    f, square = wrap(lambda x: x @ x + 1), np.arange(16.0).reshape(4, 4)
    for x in (square, square.T, square[::-1], np.broadcast_to(X, (4, 4)), square.astype(">f8")):
        yield f(x)


@program(recordings=2)
def a_view_of_an_argument_that_is_written(wrap):
    @wrap
    def f(a, b):
        a += 1
        return b * 2

    a = ag.Tensor(X)
    yield f(a, ag.Tensor(X)[::-1])
    with pytest.warns(UserWarning) if hasattr(f, "recordings") else contextlib.nullcontext():
        yield f(a, a[::-1])


@program(recordings=1)
def transforms_of_a_function_that_was_already_called(wrap):
    f = wrap(lambda x: (x * x).sum())
    yield f(ag.Tensor(X, requires_grad=True))
    yield ag.grad(f)(X), ag.grad(lambda x: ag.grad(f)(x).sum())(X), ag.vmap(f)(np.eye(4))


@program(recordings=4)
def floats_that_python_has_to_read(wrap):
    uses = [
        lambda x, p: x**p,
        lambda x, p: x * max(p, 1.0),
        lambda x, p: x * math.sqrt(p) * int(p),
        lambda x, p: (x * len(f"{p}"), 1 / p),
        lambda x, p: (x * (p % 2), p > 1),
        lambda x, p: x * {2.25: 3}.get(p, 1),
        lambda x, p: x * len(str(p)),
    ]
    for f in map(wrap, uses):
        yield [f(X.astype(np.float32), p) for p in (0.5, 2.25, np.float64(3), np.float64(0.25))]


@program(recordings=2)
def a_class_attribute_that_keeps_changing(wrap):
    class Config:
        scale = 1.0

    f = wrap(lambda x: x * Config.scale)
    for i in range(5):
        Config.scale = i / 2
        yield f(X)


@program(recordings=3)
def class_attributes_that_are_shadowed_later(wrap):
    base = type("Base", (), {"scale": 1})
    kind = type("Kind", (base,), {})
    config = kind()
    f = wrap(lambda x: x * config.scale)
    for scale, owner in enumerate([base, kind, config], 2):
        owner.scale = scale
        yield f(X)


@program(recordings=3)
def a_replaced_forward(wrap):
    model = nn.Sequential(nn.Tanh())
    f = wrap(model)
    yield f(X)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nn.Tanh, "forward", lambda self, x: x * 2)
        yield f(X)
    model[0].forward = lambda x: x * 3
    yield f(X)


@program(recordings=2)
def settings_in_out_of_the_way_places(wrap):
    class Box:
        def __init__(self):
            self.scale = settings["scale"]

    def tagged(x):
        return x * tagged.scale

    class Choice(enum.Enum):
        ONLY = 1

        def scaled(self, x):
            return x * settings["scale"]

    def matched(x):
        match box:
            case Box(scale=scale):
                return x * scale

    def parts(x, kept=(settings := {"scale": 2})):
        yield x * kept["scale"]

    box, module, name = Box(), types.ModuleType("config"), "scale"
    chain, user = collections.ChainMap(settings), collections.UserDict()
    marked = type("Marked", (ag.Tensor,), {})(X)
    weak, proxy = weakref.ref(box), weakref.proxy(box)
    functions = [
        tagged,
        matched,
        lambda x, choice=Choice.ONLY: choice.scaled(x),
        lambda x: x * marked.scale,
        lambda x: x * Box().scale,
        lambda x: sum(parts(x)),
        lambda x: x * chain["scale"],
        lambda x: x * user["scale"],
        lambda x: x * weak().scale,
        lambda x: x * proxy.scale,
        lambda x: x * getattr(module, name),
        functools.partial(lambda x, config: x * config.scale, config=box),
    ]
    functions = [wrap(f) for f in functions]
    for scale in (2, 2, 3):
        settings["scale"] = user["scale"] = box.scale = module.scale = tagged.scale = scale
        marked.scale = scale
        yield [f(X) for f in functions]


@program(recordings=1)
def several_threads(wrap):
    f = wrap(lambda x: np.sin(x) * 2)
    with ThreadPoolExecutor(4) as threads:
        yield list(threads.map(f, [X * i for i in range(40)]))


@program(recordings=1)
def results_that_are_one_object(wrap):
    w = ag.Tensor(X)
    f = wrap(lambda x: (y := x * 2, y, y.copy(), x, w))
    for _ in range(2):
        a, b, c, d, e = f(x := ag.Tensor(X))
        a += 1
        yield a, b, c, d is x, e is w


@pytest.mark.parametrize(("run", "recordings"), PROGRAMS)
def test_the_outcome_is_the_plain_one(run, recordings):
    assert 1 <= max(function.recordings for function in agree(run)) <= recordings


@pytest.mark.parametrize("name", ["my_settings", "tabnanny"])  # the second is also Python's
def test_a_module_of_the_user_that_is_imported_inside(name, tmp_path, monkeypatch):
    (tmp_path / f"{name}.py").write_text("scale = 2\ndef scaled(x): return x * scale")
    monkeypatch.syspath_prepend(tmp_path)
    scope = {}
    exec(f"def f(x):\n from {name} import scaled\n return scaled(x)", scope)
    f = ag.compile(scope["f"])
    try:
        assert f(X)[0] == 2
        importlib.import_module(name).scale = 3
        assert f(X)[0] == 3
    finally:
        del sys.modules[name]


def test_a_change_to_a_container_argument_is_not_lost():
    def run(wrap):
        params, log = {"W": ag.Tensor(X)}, []
        step = wrap(lambda params, log: (params.update(W=params["W"] * 2), log.append(1))[2:])
        for _ in range(6):
            step(params, log)
            yield params, len(log)

    with pytest.warns(UserWarning, match="changes a list, dict or dataclass") as caught:
        agree(run)
    assert len(caught) == 1


def test_a_test_for_arrays_takes_the_right_branch():
    f = ag.compile(lambda x: x / 255 if isinstance(x, np.ndarray) else x * 1)
    assert f(ag.Tensor(X))[0].item() == 1
    with pytest.warns(UserWarning, match="whether a value is an array"):
        assert f(X)[0] == 1 / 255


def test_dividing_by_a_float_that_became_zero():
    f = ag.compile(lambda x, beta: x * (1 / (1 - beta)))
    assert [f(X, beta)[0] for beta in (0.0, 0.5, 0.75)] == [1, 2, 4]
    with pytest.raises(ZeroDivisionError):
        f(X, 1.0)
    assert f(X, 0.875)[0] == 8


def test_a_failed_call_does_not_make_the_rate_a_constant():
    model = network()
    optimizer = ag.optim.SGD(model.parameters(), lr=0.1)
    step = ag.compile(lambda x, y: (F.cross_entropy(model(x), y).backward(), optimizer.step()))
    with pytest.raises(ValueError):
        step(np.ones((6, 9), np.float32), np.zeros(6, int))
    for x, y in batches():
        optimizer.zero_grad()
        optimizer.param_groups[0]["lr"] *= 0.5
        step(x, y)
    assert step.recordings == 1
