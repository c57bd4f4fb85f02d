"""Noticing that a function under `vmap`, which runs only once, has drawn random numbers."""

import pickle
from typing import Any

from autograd_lite._graph.mode import user_line
from autograd_lite._reach import random_state, reachable
from autograd_lite.errors import TraceError


class Draws:
    """The state of the generators that `roots` can reach."""

    def __init__(self, *roots: Any) -> None:
        found = map(random_state, reachable(roots))
        self._getters = [access[0] for access in found if access]
        self.allow()

    def allow(self) -> None:
        """Accept the draws so far."""
        self._before = self._states()

    def refuse(self) -> None:
        """Raise if there has been a draw since."""
        if self._states() != self._before:
            raise TraceError(
                f"{user_line()}\nvmap runs the function once, so all examples would share its draw "
                "from np.random or random. Use ag.rand, ag.randn or nn.Dropout, which draw for "
                "each example, or draw outside and pass the numbers in."
            )

    def _states(self) -> list[bytes]:
        return [pickle.dumps(get()) for get in self._getters]
