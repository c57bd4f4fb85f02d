"""Optimizers and schedules that users write as for PyTorch. Each runs on either library."""

import copy
import math
from collections import Counter, deque

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
from autograd_lite import optim
from autograd_lite.errors import CheckpointError
from autograd_lite.optim import lr_scheduler


def optimizers(library):
    class Custom(library.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 0.01, "eps": (1e-30, 1e-3), "updates": 0})

        def __setstate__(self, state):
            super().__setstate__(state)

        @library.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    p -= group["lr"] * self.direction(p, group)

    class NoCount(Custom):
        def direction(self, p, group):
            if p not in self.state:
                self.state[p] = {"velocity": library.zeros_like(p.grad)}
            self.state[p]["velocity"] += p.grad
            return self.state[p]["velocity"]

    class PythonValues(Custom):
        def direction(self, p, group):
            state = self.state[p]
            if len(state) == 0:
                state.update(step=0, history=[], scale=None)
            state["step"] += 1
            state["history"].append(p.grad.sum())
            return sum(state["history"]) / state["step"]

    class SharedCounts(Custom):
        def direction(self, p, group):
            group["updates"] += 1
            self.state["calls"] = self.state.get("calls", 0) + 2
            return p.grad * group["updates"] / (1 + self.state["calls"])

    class Averaged(library.optim.Adam):
        @library.no_grad()
        def step(self):
            super().step()
            for p in self.param_groups[0]["params"]:
                self.state[p]["slow"] = (self.state[p].get("slow", 0) + p) / 2
                p += 0.1 * self.state[p]["slow"]

    return {kind.__name__: kind for kind in (NoCount, PythonValues, SharedCounts, Averaged)}


def descend(w, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        (w**2).sum().backward()
        optimizer.step()
    return w.tolist()


def leaf(tensor=ag.Tensor):
    return tensor(np.array([1.0, -2.0]), requires_grad=True)


@pytest.mark.parametrize("name", optimizers(ag))
def test_an_optimizer_resumes(name, tmp_path):
    kind, w = optimizers(ag)[name], leaf()
    optimizer = kind([w])
    halfway, snapshot = descend(w, optimizer, 3), optimizer.state_dict()
    twin = copy.deepcopy(optimizer)
    expected = descend(w, optimizer, 3)
    assert descend(twin.param_groups[0]["params"][0], twin, 3) == expected
    ag.save(snapshot, tmp_path / "run")
    for resumed, state in [
        (kind([w]), ag.load(tmp_path / "run")),
        *[(optimizer, snapshot)] * 2,  # going back to it does not change it
    ]:
        w.assign(halfway)
        resumed.load_state_dict(state)
        assert descend(w, resumed, 3) == expected


@pytest.mark.parametrize("name", optimizers(ag))
def test_an_optimizer_against_pytorch(name):
    torch = pytest.importorskip("torch")
    ours, theirs = leaf(), leaf(torch.tensor)
    expected = descend(theirs, optimizers(torch)[name]([theirs]), 5)
    assert_allclose(descend(ours, optimizers(ag)[name]([ours]), 5), expected, 1e-9)


def test_state_is_saved_although_nothing_counts_the_steps():
    class Sum(optim.Optimizer):
        def state_names(self, group):
            return ("total",)

        def updater(self, group):
            return lambda p, g: self.state[p]["total"].assign(self.state[p]["total"] + g)

    optimizer = Sum([w := leaf()], {})
    assert optimizer.state_dict()["state"] == {}
    descend(w, optimizer, 2)
    assert optimizer.state_dict()["state"][0]["total"].tolist() == [4, -8]


def test_switching_a_setting_off_and_on_against_pytorch():
    torch = pytest.importorskip("torch")

    def run(library, w):
        optimizer = library.optim.SGD([w], lr=0.1)
        for momentum in (0, 0.5, 0.9, 0, 0.3):
            optimizer.param_groups[0]["momentum"] = momentum
            descend(w, optimizer, 1)
        return w.tolist(), list(optimizer.state_dict()["state"][0])

    (ours, our_keys), (theirs, their_keys) = run(ag, leaf()), run(torch, leaf(torch.tensor))
    assert ours == pytest.approx(theirs) and our_keys == their_keys


def test_state_is_not_mistaken_for_that_of_another_setting():
    optimizer = optim.RMSprop([w := leaf()], centered=True)
    descend(w, optimizer, 1)
    mean = optimizer.state[w]["grad_avg"].tolist()
    optimizer.param_groups[0].update(centered=False, momentum=0.5)
    descend(w, optimizer, 1)
    assert optimizer.state[w]["grad_avg"].tolist() == mean
    assert optimizer.state[w]["momentum_buffer"].all()


def test_loading_does_not_compile_a_step_again():
    optimizer = optim.Adam([w := leaf()])
    schedule = lr_scheduler.ExponentialLR(optimizer, 0.5)
    step = ag.compile(lambda: (w.sum().backward(), optimizer.step(), optimizer.zero_grad()))
    step(), schedule.step()
    optimizer.load_state_dict(optimizer.state_dict())
    schedule.load_state_dict(schedule.state_dict())
    step()
    assert step.recordings == 1 and optimizer.state[w]["step"] == 2


def schedules(library):
    base = library.optim.lr_scheduler

    class Noam(base._LRScheduler):
        def get_lr(self):
            if not self._get_lr_called_within_step:  # an assert would put pytest in compile's reach
                raise AssertionError
            return [lr * self._step_count**-0.5 for lr in self.base_lrs]

    class Branching(base.LRScheduler):
        def get_lr(self):
            lrs = [group["lr"] for group in self.optimizer.param_groups]
            return lrs if self._is_initial or self.last_epoch % 2 else [lr / 2 for lr in lrs]

    class Counting(base.LRScheduler):
        def __init__(self, optimizer):
            self.seen, self.shape = Counter(), [(2, math.sqrt)]
            self.weights = np.ones(1)
            super().__init__(optimizer)

        def get_lr(self):
            self.seen[self.last_epoch % 5] += 1
            self.weights.fill(0.9 * self.weights[0])
            ((scale, function),) = self.shape
            return [
                lr * self.weights[0] / function(scale * self.seen.total()) for lr in self.base_lrs
            ]

    class Restarts(base.LRScheduler):
        def __init__(self, optimizer):
            self.period, self.phase, self.groups = 2, -1, optimizer.param_groups
            super().__init__(optimizer)

        def get_lr(self):
            return [lr * (1 - self.phase / self.period) for lr in self.base_lrs]

        def step(self):
            self.last_epoch += 1
            self.phase += 1
            if self.phase == self.period:
                self.phase, self.period = 0, 2 * self.period
            for group, lr in zip(self.groups, self.get_lr(), strict=True):
                group["lr"] = lr

    class WarmUp(base.LRScheduler):
        def __init__(self, optimizer):
            self.after = base.LambdaLR(optimizer, lambda t: 0.8**t)
            super().__init__(optimizer)

        def get_lr(self):
            if self.last_epoch < 2:
                return [lr / 10 for lr in self.base_lrs]
            self.after.step()
            return self.after.get_last_lr()

    return {kind.__name__: kind for kind in (Noam, Branching, Counting, Restarts, WarmUp)}


def build(library, w, name, in_sequence):
    optimizer, base = library.optim.SGD([w], lr=1.0), library.optim.lr_scheduler
    if not in_sequence:
        return schedules(library)[name](optimizer)
    stages = [base.LinearLR(optimizer, 0.5, 1, 2), schedules(library)[name](optimizer)]
    return base.SequentialLR(optimizer, stages, [2])


def rates(schedule, steps):
    return [schedule.step() or schedule.optimizer.param_groups[0]["lr"] for _ in range(steps)]


every_schedule = pytest.mark.parametrize("name", schedules(ag))
alone_and_in_sequence = pytest.mark.parametrize("in_sequence", [False, True])


@every_schedule
@alone_and_in_sequence
def test_a_schedule_resumes(name, in_sequence, tmp_path):
    schedule, resumed = (build(ag, leaf(), name, in_sequence) for _ in range(2))
    rates(schedule, 5)
    snapshot = schedule.state_dict()
    expected = rates(schedule, 6)
    ag.save(snapshot, tmp_path / "run")
    resumed.load_state_dict(ag.load(tmp_path / "run"))
    assert rates(resumed, 6) == expected


@every_schedule
@alone_and_in_sequence
@pytest.mark.filterwarnings("ignore:Detected call of")
def test_a_schedule_against_pytorch(name, in_sequence):
    torch = pytest.importorskip("torch")
    expected = rates(build(torch, leaf(torch.tensor), name, in_sequence), 11)
    if name == "Branching" and in_sequence:  # PyTorch does not go back to the starting rate
        expected[1:] = [lr / expected[1] for lr in expected[1:]]
    assert_allclose(rates(build(ag, leaf(), name, in_sequence), 11), expected, 1e-12)


@pytest.mark.parametrize("wrapper", [lambda f: f, ag.compile])
@pytest.mark.filterwarnings("ignore:.*runs its Python")
def test_get_lr_in_nested_sequences(wrapper):
    inner = build(ag, leaf(), "Noam", in_sequence=True)
    first = lr_scheduler.ConstantLR(inner.optimizer, 0.1)
    schedule = lr_scheduler.SequentialLR(inner.optimizer, [first, inner], [2])
    step = wrapper(schedule.step)
    path = [step() or schedule.get_last_lr()[0] for _ in range(6)]
    assert_allclose(path, [0.1, 0.5, 0.75, 1, 2**-0.5, 3**-0.5])


def test_a_schedule_is_not_asked_beyond_its_stage():
    optimizer = optim.SGD([leaf()], lr=1.0)
    table = lr_scheduler.LambdaLR(optimizer, [0.1, 0.2].__getitem__)
    stages = [table, lr_scheduler.ExponentialLR(optimizer, 0.5)]
    assert rates(lr_scheduler.SequentialLR(optimizer, stages, [2]), 3) == [0.2, 1, 0.5]


def test_an_attribute_that_a_file_cannot_hold_is_named(tmp_path):
    schedule = build(ag, leaf(), "Noam", in_sequence=False)
    schedule.losses = deque([1.0])
    with pytest.raises(CheckpointError, match="'losses' is a deque"):
        ag.save(schedule.state_dict(), tmp_path / "run")


def test_a_state_that_does_not_fit_changes_nothing():
    schedule = build(ag, leaf(), "Restarts", in_sequence=True)
    before = schedule.state_dict()
    rates(schedule, 5)
    now = schedule.state_dict()
    for stages in (before["schedulers"][:1], [before["schedulers"][0], {}]):
        with pytest.raises(CheckpointError):
            schedule.load_state_dict({**before, "schedulers": stages})
        assert schedule.state_dict() == now
