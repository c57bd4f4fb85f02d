"""Resetting, copying and restoring the state that modules and optimizers own."""

import copy
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from autograd_lite._objects.tree import flatten, unflatten
from autograd_lite._tensor.mutability import read_only
from autograd_lite._tensor.tensor import Tensor, as_array
from autograd_lite.errors import CheckpointError

_MOST_LISTED = 12


def clear_gradients(tensors: Iterable[Tensor], set_to_none: bool) -> None:
    """Drop each tensor's gradient, or make it zero."""
    for tensor in tensors:
        tensor.grad = None if set_to_none or tensor.grad is None else np.zeros_like(tensor.grad)


def copied(value: Any, writable: bool = True) -> Any:
    """Nested state as it is now: later changes to either do not reach the other."""

    def copy_of(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return Tensor(leaf.detach()) if writable else read_only(leaf)
        return copy.copy(leaf) if isinstance(leaf, np.ndarray | set | deque | dict) else leaf

    leaves, structure = flatten(value)
    return unflatten(structure, map(copy_of, leaves))


def restore_tensors(
    owner: str,
    targets: Mapping[str, Tensor],
    state: Mapping[str, Any],
    strict: bool = True,
    optional: Collection[str] = (),
) -> tuple[list[str], list[str]]:
    """Write `state` into `targets`, all or nothing. Gives the missing and the unexpected keys."""
    if not isinstance(state, Mapping):
        raise CheckpointError(
            f"{owner}.load_state_dict: expected a dict, as from ag.load(path), "
            f"not a {type(state).__name__}."
        )
    problems = []
    found: dict[Tensor, tuple[str, np.ndarray]] = {}  # tied keys share one entry
    for key, target in targets.items():
        if key not in state:
            continue
        value = state[key]
        array = value._array() if isinstance(value, Tensor) else as_array(value)
        first_key, earlier = found.setdefault(target, (key, array))
        if array.shape != target.shape:
            problems.append(_shape_problem(key, array.shape, target.shape))
        elif not np.can_cast(array.dtype, target.dtype, "same_kind"):
            problems.append(f"{key}: saved as {array.dtype}, but needs {target.dtype}")
        elif earlier is not array and not np.array_equal(earlier, array, equal_nan=True):
            problems.append(f"{key}: is tied to {first_key}, but their saved values differ")
    missing = [key for key, x in targets.items() if x not in found and key not in optional]
    unexpected = [key for key in state if key not in targets]
    lines = _shortened(problems)
    for label, keys in [("missing", missing), ("unexpected", unexpected)]:
        if strict and keys:
            lines.append(f"{label} keys: {', '.join(_shortened(keys))}")
    if lines:
        heading = f"the state does not fit this {owner}, which is unchanged:"
        raise CheckpointError("\n  ".join([heading, *lines]))
    for target, (_, array) in found.items():
        target.assign(np.asarray(array, target.dtype, order="C"))
    return missing, unexpected


def _shape_problem(key: str, saved: tuple[int, ...], needed: tuple[int, ...]) -> str:
    problem = f"{key}: saved with shape {saved}, but needs {needed}"
    if len(saved) > 2 and (*saved[2:], saved[1], saved[0]) == needed:
        return f'{problem}. For PyTorch\'s filters, build under nn.default_layout("NCHW")'
    return problem


def _shortened(items: list[str]) -> list[str]:
    more = len(items) - _MOST_LISTED
    return [*map(str, items[:_MOST_LISTED]), *[f"and {more} more"] * (more > 0)]
