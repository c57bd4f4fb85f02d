"""Learning-rate schedules. Call `step()` after the optimizer's, inside a compiled step or not.

A schedule's count and its rates are tensors, and `rate` is plain arithmetic, so it can be recorded.

>>> from autograd_lite import optim
>>> optimizer = optim.SGD([Tensor([1.0], requires_grad=True)], lr=1.0)
>>> schedule = StepLR(optimizer, step_size=2, gamma=0.5)
>>> [schedule.step() or optimizer.param_groups[0]["lr"] for _ in range(4)]
[1.0, 0.5, 0.5, 0.25]
"""

import math
from bisect import bisect
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from autograd_lite._core import Value
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.optim.optimizer import Optimizer
from autograd_lite.optim.schedule import LRScheduler, ScheduledGroup

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "ScheduledGroup",
    "SequentialLR",
    "StepLR",
]

_LRScheduler = LRScheduler  # the name by which many of PyTorch's subclasses know it


def _positive(name: str, value: Any) -> Any:
    if not value > 0:
        raise ValueError(f"{name} must be positive, not {value}")
    return value


class StepLR(LRScheduler):
    """Multiply the rate by `gamma` every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = _positive("step_size", step_size), gamma
        super().__init__(optimizer, last_epoch)

    def rate(self, t: Value, lr: Value, group: int) -> Value:
        return np.where((t > 0) & (t % self.step_size == 0), lr * self.gamma, lr)


class ExponentialLR(StepLR):
    """Multiply the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class MultiStepLR(LRScheduler):
    """Multiply the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = tuple(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def rate(self, t: Value, lr: Value, group: int) -> Value:
        return lr * self.gamma ** sum(t == milestone for milestone in self.milestones)


class LinearLR(LRScheduler):
    """Warm-up: a factor on the rate goes from `start_factor` to `end_factor` in a straight line."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor, self.end_factor = _positive("start_factor", start_factor), end_factor
        self.total_iters = _positive("total_iters", total_iters)
        super().__init__(optimizer, last_epoch)

    def rate(self, t: Value, lr: Value, group: int) -> Value:
        slope = (self.end_factor - self.start_factor) / self.total_iters
        moving = (t > 0) & (t <= self.total_iters)
        before = self.start_factor + slope * np.where(moving, t - 1, 0)
        return lr * np.where(t == 0, self.start_factor, np.where(moving, 1 + slope / before, 1.0))


class ConstantLR(LRScheduler):
    """Warm-up: the rate is multiplied by `factor` for the first `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.factor, self.total_iters = _positive("factor", factor), total_iters
        super().__init__(optimizer, last_epoch)

    def rate(self, t: Value, lr: Value, group: int) -> Value:
        lr = np.where(t == 0, lr * self.factor, lr)
        return np.where(t == self.total_iters, lr / self.factor, lr)


class CosineAnnealingLR(LRScheduler):
    """The rate falls to `eta_min` along half a cosine in `T_max` steps, and then rises again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = _positive("T_max", T_max), eta_min
        super().__init__(optimizer, last_epoch)

    def rate(self, t: Value, lr: Value, group: int) -> Value:
        # Scaling the last rate keeps the effect of another schedule, or of a change by hand.
        now, before = (np.cos(step * (math.pi / 2 / self.T_max)) ** 2 for step in (t, t - 1))
        bottom = (t - 1) % (2 * self.T_max) == self.T_max
        height = np.where(bottom, self.base_lrs[group], lr) - self.eta_min
        return np.where(t == 0, lr, self.eta_min + height * now / np.where(bottom, 1.0, before))


class LambdaLR(LRScheduler):
    """The starting rate times `lr_lambda(t)`. Give one function, or one for each group."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[Any], Any] | Sequence[Callable[[Any], Any]],
        last_epoch: int = -1,
    ) -> None:
        groups = len(optimizer.param_groups)
        if not callable(lr_lambda) and len(lr_lambda) != groups:
            raise ValueError(f"LambdaLR: {len(lr_lambda)} functions for {groups} parameter groups")
        self.lr_lambda = lr_lambda
        super().__init__(optimizer, last_epoch)

    def rate(self, t: Value, lr: Value, group: int) -> Value:
        factor = self.lr_lambda if callable(self.lr_lambda) else self.lr_lambda[group]
        return self.base_lrs[group] * factor(t)

    def _undo_initial_step(self, loaded: list[float]) -> None:
        """Its rates do not depend on those before, so there is nothing to undo."""


class SequentialLR(LRScheduler):
    """One schedule after another. At each milestone the next begins, from the starting rate."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self.schedulers, self.starts = list(schedulers), [0, *milestones]
        if len(self.starts) != len(schedulers) or any(a > b for a, b in pairwise(self.starts)):
            raise ValueError(
                f"SequentialLR: {len(schedulers)} schedules need {len(schedulers) - 1} milestones "
                f"in rising order, not {milestones}"
            )
        if any(schedule.optimizer is not optimizer for schedule in schedulers):
            raise ValueError("SequentialLR: every schedule must belong to the same optimizer")
        super().__init__(optimizer)
        for schedule in schedulers:
            schedule.base_lrs = self.base_lrs
        for _ in range(last_epoch + 1):  # making the schedules has overwritten any loaded rates
            self.step()

    def get_lr(self) -> list[Value]:
        t, lrs = self.last_epoch, self._last_lr_of_all_groups()
        rates = lrs
        for start, schedule in self._candidates(t):
            pairs = zip(self.base_lrs, lrs, strict=True)
            previous = [_choose(t == start, base, lr) for base, lr in pairs]
            own = schedule._rates_after((t - start) * (t >= start), previous)
            rates = [_choose(t >= start, *pair) for pair in zip(own, rates, strict=True)]
        return rates

    def step(self) -> None:
        t = self.last_epoch + 1
        if any(schedule._overrides("step") for schedule in self.schedulers):
            start, schedule = self._candidates(int(t))[0]
            if t > start:
                self.last_epoch, schedule.last_epoch = t, t - start - 1
                schedule.step()
                return
        super().step()

    def _candidates(self, t: Value) -> list[tuple[int, LRScheduler]]:
        """The schedule that is active, with its start. In a compiled step that may be any."""
        stages = list(zip(self.starts, self.schedulers, strict=True))
        return stages if isinstance(t, Tensor) else [stages[bisect(self.starts, t) - 1]]

    def _overrides(self, method: str) -> bool:
        """Its `step` is more than `get_lr` only if that of one of its schedules is."""
        if method == "step" and type(self).step is SequentialLR.step:
            return any(schedule._overrides(method) for schedule in self.schedulers)
        return super()._overrides(method)

    def _is_built_in(self) -> bool:
        return super()._is_built_in() and all(each._is_built_in() for each in self.schedulers)


def _choose(condition: Value, a: Value, b: Value) -> Value:
    """`np.where`, but plain numbers stay plain."""
    return np.where(condition, a, b) if isinstance(condition, Tensor) else a if condition else b
