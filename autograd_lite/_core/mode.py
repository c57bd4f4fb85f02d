"""What the current thread records, and who watches it."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from autograd_lite._core.op import Op, Options, Value

next_level = itertools.count(1).__next__
"""Each transform takes the next level, so an inner one always has the higher number."""


class Observer:
    """Sees the operations of a thread while it is in `mode.observers`."""

    def forward(
        self, op: Op, operands: Sequence[Value], options: Options, out: Value, node: Any
    ) -> None:
        """An operation ran on plain arrays. `node` is None if nothing was tracked."""

    def backward(self, node: Any, g: Value, gradients: Sequence[Value]) -> None:
        """The pass reached `node` with `g`, and gave one gradient (or None) to each input."""


class ThreadState(threading.local):
    """Settings that each thread has for itself."""

    @contextmanager
    def setting(self, **values: Any) -> Iterator[None]:
        """Change attributes for the length of a block."""
        before = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(before)


class Mode(ThreadState):
    no_grad_level: float = -1  # traces up to this level record nothing; the tape is level 0
    observers: tuple[Observer, ...] = ()


mode = Mode()
