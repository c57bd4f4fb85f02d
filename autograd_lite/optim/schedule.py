"""`LRScheduler`: how any schedule counts, sets the rates, is saved and resumes."""

import copy
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from functools import cached_property
from typing import Any

import numpy as np

from autograd_lite._core import Value
from autograd_lite._core.dtypes import is_float
from autograd_lite._serialize.state import copied
from autograd_lite._tensor.context import context
from autograd_lite._tensor.deferred import computed
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.errors import CheckpointError
from autograd_lite.optim.optimizer import Optimizer, ParamGroup

_POSITION = ("last_epoch", "base_lrs", "_last_lr")  # the entries of every schedule's state


def _read(scalar: Tensor) -> Value:
    if context.recorder is None:
        return computed(scalar._current()._data).item()  # a replay does not need Python for this
    return context.recorder.item(scalar) if is_float(scalar) else scalar.detach()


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


class _Derived:
    """An attribute that follows `last_epoch`, unless a subclass sets it."""

    def __init__(self, formula: Callable[[Value], Value]) -> None:
        self.formula = formula

    def __get__(self, schedule: "LRScheduler | None", owner: type) -> Value:
        return self if schedule is None else self.formula(schedule.last_epoch)


class LRScheduler:
    """The base of the schedules. A subclass defines `rate`, or `get_lr` as in PyTorch.

    A subclass's attributes are part of its `state_dict`, except for functions and the
    optimizer with its groups and parameters.

    Args:
        last_epoch: To resume without the schedule's own state: load the optimizer's, and pass the
            number of steps so far, less 1.
    """

    # What subclasses that were written for PyTorch read.
    _get_lr_called_within_step = True
    _step_count = _Derived(lambda t: t + 1)
    _is_initial = _Derived(lambda t: t == 0)

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = optimizer
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise ValueError("last_epoch resumes a schedule: load the optimizer's state first")
            group.setdefault("initial_lr", float(group["lr"]))
            ScheduledGroup.convert(group)
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        loaded = self.get_last_lr()
        self.step()
        if last_epoch != -1:
            self._undo_initial_step(loaded)

    @cached_property
    def _count(self) -> Tensor:  # a subclass may set `last_epoch` before it calls `__init__`
        return Tensor(-1)

    @property
    def last_epoch(self) -> Value:
        """How many times `step` has been called."""
        return _read(self._count)

    @last_epoch.setter
    def last_epoch(self, t: Value) -> None:
        self._count.assign(t if isinstance(t, Tensor) else operator.index(t))

    def rate(self, t: Value, lr: Value, group: int) -> Value:
        """The learning rate of group number `group` after `t` steps, given the one before."""
        raise TypeError(f"{type(self).__name__} defines neither rate() nor get_lr().")

    def get_lr(self) -> list[Value]:
        """The rate that each group should have now."""
        t, lrs = self.last_epoch, self._last_lr_of_all_groups()
        return [self.rate(t, lr, group) for group, lr in enumerate(lrs)]

    def _last_lr_of_all_groups(self) -> list[Value]:
        """Like `get_last_lr`, but a group that was added since also gets its starting rate."""
        lrs = [group["lr"] for group in self.optimizer.param_groups]
        self.base_lrs += lrs[len(self.base_lrs) :]
        return lrs

    def get_last_lr(self) -> list[float]:
        """The rate that each group has."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def step(self) -> None:
        """Move one step along the schedule."""
        self.last_epoch += 1
        self._set(self.get_lr())

    def _set(self, rates: Iterable[Value]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            ScheduledGroup.convert(group)  # it may have been added since
            group["lr"] = rate

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(LRScheduler, method)

    def _rates_after(self, t: Value, previous: list[Value]) -> list[Value]:
        """Every group's rate after `t` steps, given those before. The optimizer keeps its own."""
        if not self._overrides("get_lr"):
            return [self.rate(t, lr, group) for group, lr in enumerate(previous)]
        present, self.last_epoch = self.get_last_lr(), t
        self._set(previous)
        try:
            return list(self.get_lr())
        finally:
            self._set(present)

    def _undo_initial_step(self, loaded: list[float]) -> None:
        """On resuming, undo the constructor's step if the `loaded` rates already include it.

        Replaying the schedule from step 0 gives the expected rates. A rate that is off that curve
        was also changed by another schedule or by hand, and stays.
        """
        if not self._overrides("rate") and not self._overrides("get_lr"):
            return  # its own `step` is all that there is to go by
        clone, replayed = copy.copy(self), self.base_lrs
        for t in range(self.last_epoch + 1):
            replayed = clone._rates_after(t, replayed)
        rates = []
        groups = zip(loaded, self.get_last_lr(), replayed, self.base_lrs, strict=True)
        for lr, stepped, expected, base in groups:
            behind = lr == base or math.isclose(stepped, expected)
            rates.append(expected if behind and not math.isclose(lr, expected) else lr)
        self._set(rates)

    def _is_built_in(self) -> bool:
        return type(self).__module__.startswith(f"{__package__}.")

    def _saves(self, name: str) -> bool:
        """Whether an attribute is state. A built-in schedule has only its settings."""
        inherited = hasattr(LRScheduler, name) and name not in vars(self)
        return not (self._is_built_in() or inherited or name in (*_POSITION, "optimizer", "_count"))

    def state_dict(self) -> dict[str, Any]:
        """Where the schedule stands. A built-in one's settings come from the constructor."""
        position = self.last_epoch, list(getattr(self, "base_lrs", ())), self.get_last_lr()
        own = {name: _saved(value) for name, value in vars(self).items() if self._saves(name)}
        return own | dict(zip(_POSITION, position, strict=True))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`, or raise and change nothing."""
        name, groups = type(self).__name__, len(self.optimizer.param_groups)
        if absent := [key for key in _POSITION if key not in state_dict]:
            raise CheckpointError(f"{name}: this is not a schedule's state: it lacks {absent}.")
        if (saved := len(state_dict["_last_lr"])) != groups:
            raise CheckpointError(f"{name}: the state has {saved} parameter groups, not {groups}.")
        before = LRScheduler.state_dict(self)
        try:
            self._apply_saved(state_dict)
        except CheckpointError:  # an attribute does not fit
            self._apply_saved(before)
            raise

    def _apply_saved(self, state: Mapping[str, Any]) -> None:
        for name, value in state.items():
            if self._saves(name):
                vars(self)[name] = _restored(vars(self).get(name), value)
        self.last_epoch = state["last_epoch"]
        vars(self).setdefault("base_lrs", [])[:] = state["base_lrs"]
        self._set(state["_last_lr"])


def _is_reference(value: Any) -> bool:
    """Whether it is not the schedule's own, but comes from the constructor's caller."""
    is_parameter = isinstance(value, Tensor) and value.requires_grad and value.is_leaf
    return is_parameter or callable(value) or isinstance(value, Optimizer | ParamGroup)


def _saved(value: Any) -> Any:
    """An attribute as data, with None in the place of each reference."""
    if _is_reference(value):
        return None
    if isinstance(value, LRScheduler):
        return value.state_dict()
    if isinstance(value, dict):
        return {key: _saved(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_saved, value))
    return copied(value)


def _restored(present: Any, saved: Any) -> Any:
    """What `_saved` gave, with the references, schedules and types of the `present` attribute."""
    if _is_reference(present):
        return present
    if isinstance(present, LRScheduler):
        present.load_state_dict(saved or {})
        return present
    if isinstance(present, dict) and isinstance(saved, dict):
        clone = copy.copy(present)  # it may be a Counter or a defaultdict
        clone.clear()
        clone.update({key: _restored(present.get(key), item) for key, item in saved.items()})
        return clone
    if isinstance(present, list | tuple) and isinstance(saved, list | tuple):
        if len(present) == len(saved):
            return getattr(present, "_make", type(present))(map(_restored, present, saved))
        if any(_is_reference(item) or isinstance(item, LRScheduler) for item in present):
            raise CheckpointError(
                f"the saved schedule held {len(saved)} functions or schedules, where this one "
                f"holds {len(present)}. Build it as it was built then."
            )
    if isinstance(present, np.ndarray) and isinstance(saved, Tensor):  # as `ag.load` gives it
        return saved.numpy()
    return copied(saved)
