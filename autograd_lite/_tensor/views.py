"""Views: a slice, reshape or transpose of a tensor stays linked to it, as in NumPy.

Arrays never change, so the link is a path of operations from a root tensor. Reading a view replays
the path if the root has changed; writing to it builds the root's new value along the same path.
"""

from typing import Any, NamedTuple

import numpy as np

from autograd_lite._ops.indexing import set_slice, slice_
from autograd_lite._ops.op import Op, Options, Value
from autograd_lite._ops.shapes import inverse_permutation, reshape, transpose
from autograd_lite.errors import UnsupportedError


class View(NamedTuple):
    """How a tensor derives from `root`, whose array was `seen` at the time."""

    root: Any
    seen: Any
    path: Any  # (earlier path, op, options), or None for the root itself
    paused: int  # the grad mode in which the view was taken

    def steps(self) -> list[tuple[Op, Options]]:
        """The operations from the root to the view."""
        steps, path = [], self.path
        while path:
            path, op, options = path
            steps.append((op, options))
        return steps[::-1]

    def is_copy(self) -> bool:
        """Whether the last step is a reshape that NumPy would copy. A root counts as C-contiguous.

        Such a tensor becomes a root when a view of it is taken, so no earlier step can be one.
        """
        if not (self.path and self.path[0] and self.path[1] is reshape):
            return False
        before = self._replace(path=self.path[0]).read(np.empty(self.root.shape, bool))
        return before.size > 0 and not np.may_share_memory(before, reshape(before, **self.path[2]))

    def read(self, root: Value) -> Value:
        """The view's value, given the root's."""
        for op, options in self.steps():
            root = op(root, **options)
        return root

    def embed(self, root: Value, value: Value) -> Value:
        """The root's value once the view holds `value`."""
        steps, bases = self.steps(), [root]
        for op, options in steps[:-1]:
            bases.append(op(bases[-1], **options))
        for (op, options), base in zip(reversed(steps), reversed(bases), strict=False):
            if op is slice_:
                value = set_slice(base, value, **options)
            elif op is reshape:
                value = reshape(value, shape=base.shape)
            elif op is transpose:
                value = transpose(value, axes=inverse_permutation(options["axes"]))
            else:
                raise UnsupportedError(
                    f"the result of {op.name} is read-only, as in NumPy. Write to a .copy() of it."
                )
        return value
