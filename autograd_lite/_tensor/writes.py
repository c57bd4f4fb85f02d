"""What a write does to a tensor: to a view, under `no_grad`, and in the graph."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lite._core import TAPE, Value, mode, snapshot
from autograd_lite._ops.elementwise import astype, overwrite
from autograd_lite._ops.indexing import Key, set_slice
from autograd_lite._tensor.context import context
from autograd_lite._tensor.fence import fenced
from autograd_lite._tensor.mutability import READ_ONLY
from autograd_lite._tensor.ownership import IN_PLACE_SIZE, become, is_exclusive, set_data
from autograd_lite._tensor.views import ViewLink
from autograd_lite.errors import GradientError, UnsupportedError


def write(cell: Any, fresh: Any) -> None:
    """Give an up-to-date tensor the value of `fresh`, which nothing else refers to."""
    if cell._mutability is READ_ONLY:
        raise UnsupportedError(
            "a state_dict is a read-only snapshot, so this write would not reach its owner. "
            "Write to the parameter, or put a new value in the dict, as in "
            "state[key] = state[key] * 0.5, and call load_state_dict(state)."
        )
    if cell._view is not None and not cell._view.is_copy():
        return _write_to_root(cell._view, fresh)
    if context.journal is not None and fresh._data is not cell._data:
        context.journal.note_update(cell)
    if cell._trace.level < 0:  # it stands for a plain array
        cell._trace.overwrite(cell, fresh)
    elif cell._trace.is_tracking or not _keep_derivatives(cell, fresh):
        if _is_tracked_leaf(cell):
            raise GradientError(
                "cannot write to a leaf that requires a gradient while recording. Update it "
                "inside `with ag.no_grad():` or with .assign(), or write to a .copy() of it."
            )
        fresh._trace.admit(cell)
        become(cell, fresh)
    cell._view = None


def _write_to_root(view: ViewLink, fresh: Any) -> None:
    """A view that was taken under `no_grad` writes as if it were still there."""
    with mode.setting(no_grad_level=max(view.no_grad_level, mode.no_grad_level)):
        if view.no_grad_level >= 0:
            fresh = astype(fresh, dtype=fresh.dtype)  # a copy, which the paused traces do not track
        root = view.root._current()
        root._write(view.embed(root, fresh, slice_writer(root)))


def _keep_derivatives(cell: Any, fresh: Any) -> bool:
    """Under `no_grad`, change only the values. False if the tensor has no derivatives to keep."""
    if cell._trace.level > 0 and not fresh._trace.is_tracking:
        with mode.setting(no_grad_level=-1):  # so that every level keeps its own
            become(cell, overwrite(cell, fresh))
    elif cell._node is None:
        return False
    elif fresh._trace.level > cell._trace.level:
        raise GradientError("a tracked tensor from outside a transform is read-only in it.")
    else:
        set_data(cell, fresh._data if fresh._trace is cell._trace else snapshot(fresh))
    return True


def _is_tracked_leaf(cell: Any) -> bool:
    return cell._node is not None and cell._node.op is None and cell._trace is TAPE


def slice_writer(cell: Any) -> Callable[..., Value]:
    """`set_slice`, or a form that may skip the copy, for a large tensor that takes the write."""
    ordinary = cell._trace is TAPE and type(cell._data) is np.ndarray and cell._view is None
    if not ordinary or cell._data.size < IN_PLACE_SIZE or mode.observers:
        return set_slice
    if context.journal is not None and context.journal.observed:
        return set_slice  # the call may have to be taken back
    refuses = cell._mutability is READ_ONLY or (_is_tracked_leaf(cell) and TAPE.is_tracking)
    return set_slice if refuses else _set_slice_in_place


def _set_slice_in_place(cell: Any, value: Value, key: Key) -> Value:
    if context.deferral is not None:
        context.deferral.flush()  # what is pending may hold the array
    array = value._current()._data if TAPE.owns(value) else value
    if type(array) is np.ndarray and (array is value or TAPE.owns(value)):
        with fenced([cell]):
            if is_exclusive(cell):
                node = TAPE.record(set_slice, (cell, value), {"key": key}, cell._data)
                cell._data[key] = array
                return TAPE.result(cell._data, node)
    return set_slice(cell, value, key=key)
