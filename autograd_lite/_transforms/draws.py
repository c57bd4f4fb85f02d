"""Noticing that a function under `vmap`, which runs only once, has drawn random numbers."""

import pickle
from contextlib import AbstractContextManager, nullcontext
from types import CodeType, FunctionType
from typing import Any

from autograd_lite._objects.reach import ENTROPY, names, noting_calls, random_state, reachable
from autograd_lite._objects.source import user_line
from autograd_lite.errors import TraceError

_MAKERS = frozenset(["default_rng", "Generator", "RandomState", "SeedSequence", "SystemRandom"])


class Draws:
    """The state of the generators that `roots` can reach."""

    def __init__(self, *roots: Any) -> None:
        found = list(reachable(roots))
        self._getters = [access[0] for access in map(random_state, found) if access]
        self._makes_generators = any(
            type(x) is FunctionType and not _MAKERS.isdisjoint(names(x.__code__)) for x in found
        )
        self._entropy_reads = 0
        self.allow()

    def watching(self) -> AbstractContextManager[Any]:
        """A block in which a new generator without a seed counts as a draw too."""
        return noting_calls(self._note) if self._makes_generators else nullcontext()

    def _note(self, code: CodeType) -> None:
        self._entropy_reads += code in ENTROPY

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

    def _states(self) -> list[Any]:
        return [self._entropy_reads, *[pickle.dumps(get()) for get in self._getters]]
