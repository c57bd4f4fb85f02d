"""The statements of a step that need no Python are replayed, and the step means what it did."""

import importlib
import sys
import traceback

import numpy as np
import pytest

import autograd_lite as ag
import autograd_lite.nn.functional as F
from autograd_lite import nn
from tests.compile.capture.outcomes import X, agree, batches, network

pytestmark = pytest.mark.filterwarnings("ignore:.*runs its Python")
calls = 0


def skips_python(compiled):
    """Whether the outlined part's last calls were replays."""
    part = compiled._dispatcher._part
    return bool(part) and part._python_calls < part.calls and compiled._dispatcher._may_outline


def a_method_with_private_names_and_defaults(wrap):
    class Trainer:
        def __init__(self):
            self.__model = network(nn.BatchNorm1d(5), nn.Dropout(0.2))
            self.optimizer, self.losses = ag.optim.Adam(self.__model.parameters()), []

        def step(self, x, y, scale=2.0, *more, shift=1.0, **others):
            x = x + np.random.randn(4).astype(np.float32)
            self.optimizer.zero_grad()
            logits = self.__model(x * scale + shift)
            loss = F.cross_entropy(logits, y) + sum(p.mean() for p in self.__model.parameters())
            loss.backward()
            self.losses.append(loss.item())
            if np.isfinite(loss):
                self.optimizer.step()
            return logits, logits.grad, more, others

    trainer = Trainer()
    step = wrap(trainer.step)
    for x, y in batches(8):
        yield step(x, y), step(x, y, 2.0, 7, shift=0.5, z=3), trainer.losses


def counters_in_outer_scopes(wrap):
    global calls
    w, total = ag.Tensor(X, requires_grad=True), 0.0
    calls = 0

    @wrap
    def step(x):
        global calls
        nonlocal total
        calls += 1
        with ag.enable_grad():
            y = np.tanh(w * x)
        x = (y * y).sum()
        x.backward()
        w.assign(w - 0.1 * w.grad)
        total += x.item()
        return x

    for i in range(8):
        yield step(X / (i + 1)), w, total, calls


def a_backward_pass_after_the_read(wrap):
    model, seen = network(nn.Tanh(), nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 5)), []

    @wrap
    def forward(x, y):
        loss = F.cross_entropy(model(x), y)
        seen.append(loss.item())
        return loss

    for x, y in batches(8):
        forward(x, y).backward()
        yield seen, model[0].weight.grad


def a_variable_that_may_be_unbound(wrap):
    log = []

    @wrap
    def step(x, flag):
        y = np.sin(x * 2) + 1
        if flag:
            z = y * 3
        log.append(y.sum().item())
        return z if flag else y

    yield [step(ag.Tensor(X), i < 4) for i in range(8)], log


def a_closure_that_sees_a_later_value(wrap):
    log = []

    @wrap
    def step(x):
        y = np.sin(x * 2) + 1
        later = [lambda: y]
        y2 = np.cos(y) * 2
        log.append(y2.sum().item())
        y = x
        return later[0]()

    yield [step(ag.Tensor(X * i)) for i in range(8)], log


def a_step_that_explains_its_graph(wrap):
    w = ag.Tensor(X, requires_grad=True, name="w")

    @wrap
    def step():
        loss = np.tanh(w * w).sum()
        return str(ag.explain(loss))

    yield [step() for _ in range(4)]


@pytest.mark.parametrize(
    ("run", "outlined"),
    [
        (a_method_with_private_names_and_defaults, True),
        (counters_in_outer_scopes, True),
        (a_backward_pass_after_the_read, True),
        (a_variable_that_may_be_unbound, False),
        (a_closure_that_sees_a_later_value, False),
        (a_step_that_explains_its_graph, False),
    ],
)
def test_the_outcome_is_the_plain_one(run, outlined):
    (compiled,) = agree(run)
    assert skips_python(compiled) == outlined


def test_an_error_comes_from_its_line():
    w, log = ag.Tensor(X), []

    @ag.compile
    def step(index):
        y = np.sin(w * 2)[index]
        log.append(y.item())

    for _ in range(4):
        step(np.array([0]))
    with pytest.raises(IndexError) as caught:
        step(np.array([9]))
    assert "y = np.sin(w * 2)[index]" in "".join(traceback.format_tb(caught.tb))
    assert skips_python(step) and len(log) == 4


def test_text_that_is_not_the_functions_is_not_used(tmp_path, monkeypatch):
    text = "def f(x, log):\n    y = x * x * {}\n    log.append(y.sum().item())\n"
    (tmp_path / "edited.py").write_text(text.format(2))
    monkeypatch.syspath_prepend(tmp_path)
    f, log = importlib.import_module("edited").f, []
    del sys.modules["edited"]
    (tmp_path / "edited.py").write_text(text.format(3))
    compiled = ag.compile(f)
    for _ in range(4):
        compiled(ag.Tensor(X), log)
    assert log == [60] * 4


def test_a_function_whose_code_is_replaced():
    def f(x):
        y = x * x * 2
        return y.sum().item()

    compiled = ag.compile(f)
    assert [compiled(ag.Tensor(X)) for _ in range(4)] == [60] * 4 and skips_python(compiled)
    f.__code__ = (lambda x: 0).__code__  # as a notebook's autoreload does
    assert compiled(ag.Tensor(X)) == 0
