"""Optimizers and schedules: against formulas, compiled, resumed, and against PyTorch."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
from autograd_lite import nn, optim

START = np.array([1.0, -2.0, 3.0])
OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {"weight_decay": 0.1, "amsgrad": True, "betas": (0.5, 0.6)}),
    ("AdamW", {}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1}),
]
SCHEDULES = [
    lambda s, o: s.StepLR(o, 3, 0.5),
    lambda s, o: s.MultiStepLR(o, [2, 5]),
    lambda s, o: s.ExponentialLR(o, 0.9),
    lambda s, o: s.ConstantLR(o),
    lambda s, o: s.LambdaLR(o, lambda t: 1 / (1 + t)),
    lambda s, o: s.CosineAnnealingLR(o, 4, 0.001),
    lambda s, o: s.SequentialLR(o, [s.LinearLR(o, 0.1, 1, 3), s.CosineAnnealingLR(o, 6)], [3]),
]
every_pair = pytest.mark.parametrize("case", range(len(OPTIMIZERS)))


def set_up(library, tensor, case):
    w = tensor(START, requires_grad=True)
    name, settings = OPTIMIZERS[case]
    optimizer = getattr(library.optim, name)([w], lr=0.05, **settings)
    schedule = SCHEDULES[case](library.optim.lr_scheduler, optimizer)

    def step():
        optimizer.zero_grad()
        (w**4).sum().backward()
        library.nn.utils.clip_grad_norm_([w], 50.0)
        optimizer.step()

    return w, optimizer, schedule, step


def trajectory(w, optimizer, *calls):
    path = []
    for _ in range(9):
        for call in calls:
            call()
        path.append([*w.tolist(), optimizer.param_groups[0]["lr"]])
    return path


def plain(library, tensor, case):
    w, optimizer, schedule, step = set_up(library, tensor, case)
    return trajectory(w, optimizer, step, schedule.step)


@every_pair
def test_against_pytorch(case):
    torch = pytest.importorskip("torch")
    assert_allclose(plain(ag, ag.Tensor, case), plain(torch, torch.tensor, case), 1e-9, 1e-14)


@every_pair
@pytest.mark.parametrize("inside", [False, True])
def test_a_schedule_works_inside_or_outside_a_step_that_compiles_once(case, inside):
    w, optimizer, schedule, step = set_up(ag, ag.Tensor, case)
    compiled = ag.compile((lambda: (step(), schedule.step())) if inside else step)
    path = trajectory(w, optimizer, compiled, *([] if inside else [schedule.step]))
    assert_allclose(path, plain(ag, ag.Tensor, case), 1e-9, 1e-14)
    assert compiled.recordings == 1


@every_pair
def test_resuming_is_exact(case, tmp_path):
    w, optimizer, schedule, step = set_up(ag, ag.Tensor, case)
    for _ in range(2):
        step(), schedule.step()
    ag.save({"w": w, "o": optimizer.state_dict(), "s": schedule.state_dict()}, tmp_path / "run")
    expected, saved = trajectory(w, optimizer, step, schedule.step), ag.load(tmp_path / "run")
    w, optimizer, schedule, step = set_up(ag, ag.Tensor, case)
    (
        w.assign(saved["w"]),
        optimizer.load_state_dict(saved["o"]),
        schedule.load_state_dict(saved["s"]),
    )
    assert trajectory(w, optimizer, step, schedule.step) == expected


def test_adam_follows_the_paper():
    w, x, m, v = ag.Tensor(START, requires_grad=True), START, 0, 0
    optimizer = optim.Adam([w], lr=0.1)
    for t in range(1, 6):
        w.grad = 2 * w.numpy()
        optimizer.step()
        m, v = 0.9 * m + 0.1 * 2 * x, 0.999 * v + 0.001 * 4 * x * x
        x = x - 0.1 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    assert_allclose(w.numpy(), x, 1e-12)


def test_warm_up_then_cosine():
    rates = [row[-1] / 0.05 for row in plain(ag, ag.Tensor, 6)]
    assert_allclose(rates, [0.4, 0.7, *(1 + np.cos(np.arange(7) * np.pi / 6)) / 2], atol=1e-12)


def test_a_parameter_with_no_gradient_stays():
    used, idle = nn.Parameter([1.0]), nn.Parameter([1.0])
    used.sum().backward()
    optim.SGD([used, idle], lr=0.1, weight_decay=0.5).step()
    assert (used.item(), idle.item()) == (pytest.approx(0.85), 1)


def test_a_tied_weight_steps_once_also_in_a_copy():
    tied = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    tied[1].weight = tied[0].weight.assign(3)
    for model in (copy.deepcopy(tied), tied):
        assert tied[0].weight.item() == 3 and tied[0].weight.grad is None
        model([[1]]).sum().backward()
        optim.SGD(model.parameters(), lr=0.1).step()
        assert model[0].weight is model[1].weight and model[0].weight.item() == pytest.approx(2.4)


def test_mistakes_are_named():
    w = nn.Parameter([1.0])
    for attempt, message in [
        (lambda: optim.SGD([]), "no parameters"),
        (lambda: optim.SGD(w), "fixed order"),
        (lambda: optim.SGD([w * 2]), "computed"),
        (lambda: optim.SGD([w], lr=-1), "lr"),
        (lambda: optim.SGD([{"params": [w]}, {"params": [w]}]), "two groups"),
        (lambda: optim.Adam([w]).load_state_dict(optim.SGD([w]).state_dict()), "another optimizer"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            attempt()


def test_a_scheduled_group_acts_as_a_dict_and_copies():
    _, optimizer, schedule, _ = set_up(ag, ag.Tensor, 2)
    twin = copy.deepcopy(schedule)
    optimizer.param_groups[0].update(lr=2.0)
    schedule.step(), twin.step()
    assert dict(optimizer.param_groups[0])["lr"] == pytest.approx(1.8)
    assert twin.get_last_lr() == [pytest.approx(0.045)]
