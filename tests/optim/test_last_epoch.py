"""A schedule that is made with `last_epoch` must go on as the unbroken run does."""

import pytest

import autograd_lite as ag
from autograd_lite import optim
from autograd_lite.optim import lr_scheduler as s


class Chained(s.LRScheduler):
    def get_lr(self):
        return [0.9 * group["lr"] for group in self.optimizer.param_groups]


class ClosedForm(s.LRScheduler):
    def get_lr(self):
        return [lr / (1 + self.last_epoch) for lr in self.base_lrs]


SCHEDULES = {
    "step": lambda o, last: s.StepLR(o, 5, 0.5, last),
    "multistep": lambda o, last: s.MultiStepLR(o, [2, 5], 0.5, last),
    "exponential": lambda o, last: s.ExponentialLR(o, 0.9, last),
    "linear": lambda o, last: s.LinearLR(o, 0.1, 1, 8, last),
    "constant": lambda o, last: s.ConstantLR(o, 0.5, 5, last),
    "cosine": lambda o, last: s.CosineAnnealingLR(o, 10, 0, last),
    "lambda": lambda o, last: s.LambdaLR(o, lambda t: 0.7**t, last),
    "sequential": lambda o, last: s.SequentialLR(
        o, [s.LinearLR(o, 0.1, 1, 3), s.CosineAnnealingLR(o, 6)], [3], last
    ),
    "chained": Chained,
    "closed form": ClosedForm,
}


def new_optimizer():
    groups = [{"params": ag.Tensor([1.0], requires_grad=True), "lr": lr} for lr in (1.0, 0.3)]
    return optim.SGD(groups)


def loaded(state):
    optimizer = new_optimizer()
    optimizer.load_state_dict(state)
    return optimizer


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("saved", ["after the step", "before the step", "never"])
def test_every_schedule_from_every_step(name, saved):
    optimizer = new_optimizer()
    schedule, states, path = SCHEDULES[name](optimizer, -1), [], []
    for _ in range(15):
        states.append(optimizer.state_dict())
        path.append(schedule.get_last_lr())
        schedule.step()
    for t in range(1, 13):
        if saved == "never":
            optimizer = new_optimizer()
            for group in optimizer.param_groups:
                group["initial_lr"] = group["lr"]
        else:
            optimizer = loaded(states[t - (saved == "before the step")])
        schedule = SCHEDULES[name](optimizer, t - 1)
        assert schedule.last_epoch == t
        for expected in path[t:]:
            assert schedule.get_last_lr() == pytest.approx(expected, rel=1e-12)
            schedule.step()


def test_cosine_halfway():
    optimizer = new_optimizer()
    schedule = s.CosineAnnealingLR(optimizer, 10)
    for _ in range(5):
        schedule.step()
    resumed = s.CosineAnnealingLR(loaded(optimizer.state_dict()), 10, last_epoch=4)
    assert resumed.get_last_lr() == schedule.get_last_lr() == pytest.approx([0.5, 0.15])


def test_two_schedules_on_one_optimizer_keep_each_other_s_effect():
    optimizer, names = new_optimizer(), ("step", "exponential")
    for schedule in [SCHEDULES[name](optimizer, -1) for name in names] * 5:
        schedule.step()
    resumed = loaded(optimizer.state_dict())
    for name in names:
        SCHEDULES[name](resumed, 4)
    assert resumed.param_groups[0]["lr"] == pytest.approx(0.5 * 0.9**5)
