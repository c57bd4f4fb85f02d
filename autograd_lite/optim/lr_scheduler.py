"""Learning-rate schedules. Call `step()` after the optimizer's, inside a compiled step or not.

A schedule's count and its rates are tensors, and `rate` is plain arithmetic, so it can be recorded.

>>> from autograd_lite import optim
>>> optimizer = optim.SGD([Tensor([1.0], requires_grad=True)], lr=1.0)
>>> schedule = StepLR(optimizer, step_size=2, gamma=0.5)
>>> [schedule.step() or optimizer.param_groups[0]["lr"] for _ in range(4)]
[1.0, 0.5, 0.5, 0.25]
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from autograd_lite._graph.mode import mode
from autograd_lite._ops.op import Value
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.errors import CheckpointError
from autograd_lite.optim.optimizer import Optimizer, ParamGroup


def _read(scalar: Tensor) -> Value:
    if mode.recorder is None:
        return scalar.item()
    return mode.recorder.item(scalar) if scalar.dtype.kind == "f" else scalar.detach()


class ScheduledGroup(ParamGroup):
    """A group whose "lr" lives in a tensor, where a compiled step can write it.

    It still reads as a float, so that a list of the rates so far keeps its values.
    """

    rate: Tensor

    @classmethod
    def convert(cls, group: Any) -> None:
        """Make a group one of these, in place, since the user may hold on to it."""
        if not isinstance(group, cls):
            group.rate = Tensor(float(group["lr"]))
            group.__class__ = cls

    def __getitem__(self, key: str) -> Any:
        return _read(self.rate) if key == "lr" else super().__getitem__(key)

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "lr":
            self.rate.assign(value)
        else:
            super().__setitem__(key, value)

    def __iter__(self) -> Iterator[str]:  # without this, dict(group) would skip __getitem__
        return super().__iter__()

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return ScheduledGroup, (dict(self),), vars(self)

    get, items, values = Mapping.get, Mapping.items, Mapping.values  # type: ignore[assignment]
    update = MutableMapping.update


class LRScheduler:
    """The base of the schedules. A subclass defines `rate`, or `get_lr` as in PyTorch."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = optimizer
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise ValueError("last_epoch resumes a schedule: load the optimizer's state first")
            group.setdefault("initial_lr", float(group["lr"]))
            ScheduledGroup.convert(group)
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self._count = Tensor(last_epoch)
        self.step()

    @property
    def last_epoch(self) -> Value:
        """How many times `step` has been called."""
        return _read(self._count)

    def rate(self, t: Value, lr: Value, group: int) -> Value:
        """The learning rate of group number `group` after `t` steps, given the one before."""
        raise TypeError(f"{type(self).__name__} defines neither rate() nor get_lr().")

    def get_lr(self) -> list[Value]:
        """The rate that each group should have now."""
        t, groups = self.last_epoch, self.optimizer.param_groups
        self.base_lrs += [group["lr"] for group in groups[len(self.base_lrs) :]]
        return [self.rate(t, group["lr"], i) for i, group in enumerate(groups)]

    def get_last_lr(self) -> list[float]:
        """The rate that each group has."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def step(self) -> None:
        """Move one step along the schedule."""
        self._count.assign(self.last_epoch + 1)
        self._set(self.get_lr())

    def _set(self, rates: Iterable[Value]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            ScheduledGroup.convert(group)  # it may have been added since
            group["lr"] = rate

    def state_dict(self) -> dict[str, Any]:
        """Where the schedule stands. Its settings come from the constructor."""
        rates = {"base_lrs": list(self.base_lrs), "_last_lr": self.get_last_lr()}
        return {"last_epoch": self.last_epoch, **rates}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`, or raise and change nothing."""
        name, groups = type(self).__name__, len(self.optimizer.param_groups)
        if absent := [key for key in self.state_dict() if key not in state_dict]:
            raise CheckpointError(f"{name}: this is not a schedule's state: it lacks {absent}.")
        if (saved := len(state_dict["_last_lr"])) != groups:
            raise CheckpointError(f"{name}: the state has {saved} parameter groups, not {groups}.")
        self._count.assign(state_dict["last_epoch"])
        self.base_lrs[:] = state_dict["base_lrs"]
        self._set(state_dict["_last_lr"])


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


class SequentialLR(LRScheduler):
    """One schedule after another. At each milestone the next begins, from the starting rate."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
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

    def rate(self, t: Value, lr: Value, group: int) -> Value:
        result = lr
        for start, schedule in zip(self.starts, self.schedulers, strict=True):
            before = np.where(t == start, self.base_lrs[group], lr)
            rate = schedule.rate((t - start) * (t >= start), before, group)
            result = np.where(t >= start, rate, result)
        return result
