"""Views: a slice, reshape, transpose or diagonal of a tensor stays linked to it, as in NumPy.

The link is a path of operations from a root tensor. Reading a view replays the path if the root's
version has changed; writing to it builds the root's new value along the same path.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._core import Op, Options, Value, mode
from autograd_lite._ops.elementwise import where
from autograd_lite._ops.indexing import set_slice, slice_
from autograd_lite._ops.shapes import diagonal, inverse_permutation, on_diagonal, reshape, transpose
from autograd_lite._tensor.context import context
from autograd_lite._tensor.mutability import ARRAY, ELEMENT, is_scalar
from autograd_lite._tensor.ownership import IN_PLACE_SIZE, become
from autograd_lite.errors import UnsupportedError


class ViewLink(NamedTuple):
    """How a tensor derives from `root`, as of that `version` of it."""

    root: Any
    version: int
    path: Any  # [earlier path, op, options, an array laid out alike or None]; None for the root
    no_grad_level: float  # when the view was taken

    def steps(self) -> list[tuple[Op, Options]]:
        """The operations from the root to the view."""
        steps, path = [], self.path
        while path:
            path, op, options, _ = path
            steps.append((op, options))
        return steps[::-1]

    def is_copy(self) -> bool:
        """Whether the last step is a reshape that NumPy would copy. A root counts as C-contiguous.

        Such a tensor becomes a root when a view of it is taken, so no earlier step can be one.
        """
        return (
            bool(self.path and self.path[0] and self.path[1] is reshape) and self._probe() is None
        )

    def is_contiguous(self) -> bool:
        """Whether NumPy would have the view's elements side by side."""
        probe = self._probe()
        return probe is None or probe.flags.forc

    def _probe(self) -> np.ndarray | None:
        """An array with the strides of NumPy's view, or None if NumPy would copy."""
        path, steps = self.path, []
        while path and path[3] is None:  # back to a step already judged, so a chain stays linear
            steps.append(path)
            path = path[0]
        probe = path[3] if path else np.empty(self.root.shape, bool)
        try:
            for _, op, options, _ in reversed(steps):
                keeps = op is reshape
                probe = (
                    probe.reshape(options["shape"], copy=False) if keeps else op(probe, **options)
                )
        except ValueError:
            return None
        self.path[3] = probe
        return probe

    def read(self, root: Value) -> Value:
        """The view's value, given the root's."""
        for op, options in self.steps():
            root = op(root, **options)
        return root

    def embed(self, root: Value, value: Value, set_root_slice: Callable[..., Value]) -> Value:
        """The root's value once the view holds `value`."""
        steps, bases = self.steps(), [root]
        for op, options in steps[:-1]:
            bases.append(op(bases[-1], **options))
        for (op, options), base in zip(reversed(steps), reversed(bases), strict=False):
            if op is slice_:
                value = (set_root_slice if base is root else set_slice)(base, value, **options)
            elif op is reshape:
                value = reshape(value, shape=base.shape)
            elif op is transpose:
                value = transpose(value, axes=inverse_permutation(options["axes"]))
            elif op is diagonal:
                shape = base.shape[-2:]
                mask = np.eye(shape[0], shape[1], options["offset"], bool)
                value = where(mask, on_diagonal(value, shape=shape, **options), base)
            else:
                raise UnsupportedError(
                    f"the result of {op.label} is read-only. Write to its operand or a .copy()."
                )
        return value


def link(view: Any, base: Any, op: Op, options: Options) -> None:
    """Make the tensor `view`, which is `op` applied to `base`, follow and pass on writes."""
    if not base._data.ndim and is_scalar(base):  # NumPy makes a new array of a scalar
        return
    if not view._data.ndim:
        view._mutability = ELEMENT if op is slice_ else ARRAY
    if op is slice_ and base._version:
        _unpin(view, base)
    if view._mutability is ELEMENT:  # x[0] of a vector is a copy in NumPy
        return
    level = mode.no_grad_level
    root, version, path, before = base._view or (base, base._version, None, level)
    if path and path[1] is reshape and base._view.is_copy():
        base._view, root, version, path, before = None, base, base._version, None, level
    fields = root, version, [path, op, options, None], before if before > level else level
    view._view = tuple.__new__(ViewLink, fields)  # twice as fast as the constructor
    if base._layout and op is slice_ and all(type(part) is slice for part in options["key"]):
        view._layout = base._layout


def _unpin(part: Any, base: Any) -> None:
    """Copy a small part of a large tensor that gets written to.

    A node that saved the part would keep the whole array alive, and so force each write to copy it.
    """
    data = part._data
    if type(data) is np.ndarray and 8 * data.size <= base._data.size >= IN_PLACE_SIZE:
        part._data = data.copy(order="K")


def refresh(view: Any) -> None:
    """Bring a view up to date with its root."""
    known = view._view
    root = known.root._current()
    if (version := root._version) == known.version:
        return
    if known.is_copy():
        view._view = None
        return
    if context.journal is not None:
        context.journal.note_write(view)
    with mode.setting(no_grad_level=known.no_grad_level):
        become(view, known.read(root) if known.path else root.detach())
    view._view = known._replace(version=version)
