"""`Optimizer`: parameter groups, their state, and the loop that updates them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from autograd_lite._core import Op, Options, Value, backend
from autograd_lite._ops.elementwise import cast
from autograd_lite._serialize.state import clear_gradients, copied, restore_tensors
from autograd_lite._tensor.context import context
from autograd_lite._tensor.grad_mode import enable_grad, no_grad
from autograd_lite._tensor.ownership import next_version, set_data
from autograd_lite._tensor.tensor import Tensor, is_tensor, plain_values, wrap
from autograd_lite.errors import CheckpointError, GradientError, UnsupportedError

State = dict[str, Any]


class ParamGroup(dict[str, Any]):
    """Parameters, under "params", and the settings that they share."""

    runtime_keys = ("lr",)  # a compiled step takes these as inputs, so a change costs nothing


def is_on(setting: Any) -> bool:
    """Whether a setting may be other than 0, as one that is kept in a tensor always may."""
    return is_tensor(setting) or bool(setting != 0)


def state_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype in which to update a parameter. In float16, `eps` and small squares would be 0."""
    return np.dtype(np.float32) if dtype.char == "e" else dtype


def update_with(
    op: Op, operands: Sequence[Value], options: Options, targets: Sequence[Tensor]
) -> None:
    """Make each of the operation's results the value of its target, in the target's dtype."""
    # A target may be written directly only if it is known to be plain, as an operand is.
    arrays = plain_values(operands) if operands[0] is targets[0] else None
    if arrays is None:
        for target, result in zip(targets, op(*operands, **options), strict=True):
            target._write(cast(result, target.dtype))
        return
    if context.journal is not None:
        for target in targets:
            context.journal.note_update(target)
    if context.deferral is not None:
        for target, result in zip(
            targets, context.deferral.apply(op, arrays, options), strict=True
        ):
            dtype = target._data.dtype
            set_data(target, result if result.dtype is dtype else cast(result, dtype))
    else:
        small = arrays[0].size < backend.threshold
        results = op.forward(*arrays, **options) if small else op(*arrays, **options)
        for target, result in zip(targets, results, strict=True):
            target._data, target._version = np.asarray(result, target._data.dtype), next_version()


class Optimizer:
    """Updates parameters from their gradients.

    A subclass defines `updater` and `state_names`. Or, as in PyTorch, it defines `step` and keeps
    what it likes in `self.state[param]`. Either way `state_dict` holds all of `state`.

    Args:
        params: Tensors, or groups: dicts with "params" and the settings that differ for them.
        defaults: The settings of every group that does not give its own.
    """

    def __init__(self, params: Iterable[Any], defaults: Mapping[str, Any]) -> None:
        self.defaults = dict(defaults)
        self.param_groups: list[ParamGroup] = []
        self.state: dict[Any, State] = defaultdict(dict)
        entries = self._listed(params)
        if not entries:
            raise ValueError(
                f"{type(self).__name__} got no parameters. model.parameters() can be read only "
                "once, so call it again for each use."
            )
        for group in entries if isinstance(entries[0], Mapping) else [{"params": entries}]:
            self.add_param_group(group)

    def _listed(self, params: Any) -> list[Any]:
        refused = Tensor | set | frozenset | Mapping
        if isinstance(params, refused) or not isinstance(params, Iterable):
            raise UnsupportedError(
                f"{type(self).__name__}: expected tensors in a fixed order, such as [W, b] or "
                f"model.parameters(), not a {type(params).__name__}."
            )
        return list(params)

    def state_names(self, group: ParamGroup) -> tuple[str, ...]:
        """The tensors of each parameter's shape that the group's updates keep."""
        return ()

    def updater(self, group: ParamGroup) -> Callable[[Tensor, Tensor], None]:
        """A function of (parameter, gradient) that changes one of the group's and its `state`.

        state["step"] counts a parameter's updates, if it has state.
        """
        raise UnsupportedError(f"{type(self).__name__} defines neither updater() nor step().")

    def check(self, group: Mapping[str, Any]) -> None:
        """Raise if a setting makes no sense."""

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Train more parameters, with settings of their own."""
        name = type(self).__name__
        if "params" not in param_group:
            raise ValueError(f'{name}: a group needs "params", but has only {list(param_group)}')
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else self._listed(given)
        params = [p[1] if isinstance(p, tuple) else p for p in params]  # from named_parameters()
        taken = set(self._parameters())
        for param in params:
            if not isinstance(param, Tensor):
                raise UnsupportedError(
                    f"{name}: a {type(param).__name__} cannot be trained. Pass "
                    "model.parameters(), or tensors made with requires_grad=True."
                )
            if not param.is_leaf:
                raise GradientError(
                    f"{name}: the tensor of shape {param.shape} was computed from others, so it "
                    "cannot be trained. Use t.detach().requires_grad_()."
                )
            if param in taken:
                raise ValueError(f"{name}: the parameter of shape {param.shape} is in two groups")
        group = ParamGroup({**self.defaults, **param_group, "params": list(dict.fromkeys(params))})
        self.check(group)
        self.param_groups.append(group)
        if self.state_names(group):  # made now, so that a step changes no Python state
            self.state.update({param: self._fresh_state(param, group) for param in group["params"]})

    def _fresh_state(self, param: Tensor, group: ParamGroup) -> State:
        # np.zeros is allocated lazily, so state that is never written costs no memory.
        dtype = state_dtype(param.dtype)
        state = {name: wrap(np.zeros(param.shape, dtype)) for name in self.state_names(group)}
        return {"step": Tensor(0, dtype=np.float32), **state} if state else {}

    def _parameters(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear every parameter's gradient."""
        for group in self.param_groups:
            clear_gradients(group["params"], set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. `closure` may compute the loss first."""
        loss = None if closure is None else enable_grad()(closure)()
        with no_grad():
            for group in self.param_groups:
                update = self.updater(group)
                for param in group["params"]:
                    if (grad := param.grad) is not None:
                        update(param, grad)
        return loss

    def state_dict(self) -> dict[str, Any]:
        """The settings and the state as they are now, with parameters known by their positions."""
        positions = {param: position for position, param in enumerate(self._parameters())}
        unused = {
            param
            for group in self.param_groups
            for param in group["params"]
            if _is_fresh(self.state.get(param, {}), self.state_names(group))
        }
        return {
            "state": {
                positions.get(key, key): copied(state, writable=False)  # a key may also be a name
                for key, state in self.state.items()
                if key not in unused
            },
            "param_groups": [
                copied({**group, "params": [positions[param] for param in group["params"]]})
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take over a `state_dict`, or raise and change nothing."""
        name = type(self).__name__
        if not isinstance(state_dict, Mapping) or not {"state", "param_groups"} <= set(state_dict):
            raise CheckpointError(f'{name}: an optimizer\'s state has "state" and "param_groups".')
        saved = state_dict["param_groups"]
        sizes = [[len(g.get("params", ())) for g in each] for each in (saved, self.param_groups)]
        if sizes[0] != sizes[1]:
            raise CheckpointError(
                f"{name}: the saved groups have sizes {sizes[0]}, not {sizes[1]}."
            )
        groups = []
        for ours, theirs in zip(self.param_groups, saved, strict=True):
            if absent := [key for key in self.defaults if key not in theirs]:
                raise CheckpointError(
                    f"{name}: the state is another optimizer's: it lacks {absent}."
                )
            groups.append(ParamGroup({**copied(theirs), "params": ours["params"]}))
            self.check(groups[-1])
        saved_order = [position for group in saved for position in group["params"]]
        positions = dict(zip(self._parameters(), saved_order, strict=True))
        self._load_state(state_dict["state"], positions, groups)
        for ours, group in zip(self.param_groups, groups, strict=True):
            ours.update(group)

    def _load_state(
        self, saved: Mapping[Any, Any], positions: dict[Tensor, Any], groups: list[ParamGroup]
    ) -> None:
        """Check the entries that `state_names` declares, and take any others as they are."""
        declared = {p: self._fresh_state(p, group) for group in groups for p in group["params"]}
        targets: State = {}
        values: State = {}
        for param, position in positions.items():
            if entries := saved.get(position):
                targets |= {f"{position}.{key}": x for key, x in declared[param].items()}
                # PyTorch's SGD keeps no count; all that matters is that it has started.
                entries = {"step": 1, **entries}
                values |= {f"{position}.{k}": x for k, x in entries.items() if k in declared[param]}
        restore_tensors(type(self).__name__, targets, values)
        states: dict[Any, State] = {k: copied(x) for k, x in saved.items() if isinstance(k, str)}
        for param, position in positions.items():
            state = self.state.get(param, {})
            for key, value in declared[param].items():
                if isinstance(old := state.get(key), Tensor) and old.dtype == value.dtype:
                    old._write(value)
                    declared[param][key] = old  # the same tensor, so nothing compiles again
            others = {k: x for k, x in saved.get(position, {}).items() if k not in declared[param]}
            state.clear()
            state.update(declared[param] | copied(others))
            if state:
                states[param] = state
        self.state.clear()
        self.state.update(states)

    def __setstate__(self, state: Mapping[str, Any]) -> None:  # PyTorch's subclasses call this
        vars(self).update(state)

    def __repr__(self) -> str:
        lines = [
            ", ".join(f"{k}={len(group[k]) if k == 'params' else group[k]!r}" for k in group)
            for group in self.param_groups
        ]
        return "\n  ".join([f"{type(self).__name__}(", *lines]) + "\n)"


def _is_fresh(state: State, names: Sequence[str]) -> bool:
    """Whether a parameter's state is still as it was made, so that there is nothing to save."""
    made = {"step", *names} if names else set()
    return state.keys() <= made and not any(np.any(value) for value in state.values())
