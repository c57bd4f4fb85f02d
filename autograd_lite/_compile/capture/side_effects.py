"""Noticing, undoing and reporting the changes to Python state that a recorded call made."""

import operator
import pickle
import random
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from autograd_lite._compile.capture.places import MISSING, Place, same, same_content
from autograd_lite._compile.capture.reachable import Reachable
from autograd_lite._objects.reach import random_state
from autograd_lite._objects.source import SourceLine, library, user_line
from autograd_lite.errors import TraceError

_STATE_FIX = (
    "A compiled function cannot change Python state, since only its first call runs as Python. "
    "Do that outside the function, or keep the value in a Tensor and update it with .assign()."
)
_RANDOM_FIX = (
    "A compiled function would repeat the same draw on every call. Draw outside it and pass the "
    "numbers in, or use nn.Dropout, ag.rand or ag.randn."
)


def _state_access(generator: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """Functions that get and set the state of a random generator or an iterator."""
    if access := random_state(generator):
        return access
    frame = getattr(generator, "gi_frame", None)  # an iterator, which cannot be wound back
    return lambda: (operator.length_hint(generator), frame and frame.f_lasti), lambda state: None


class StateBefore:
    """The state before a call."""

    def __init__(self, reachable: Reachable) -> None:
        self.reachable = reachable
        sources = [(np.random, "np.random"), (random, "random"), *reachable.generators]
        accesses = [(path, *_state_access(generator)) for generator, path in sources]
        self.generators = [(path, get, put, pickle.dumps(get())) for path, get, put in accesses]

    def flags(self) -> list[tuple[Place, bool]]:
        """The places that went from True to False or back. Such a change can be replayed."""
        return [
            (place, not value)
            for place, value in self.reachable.places.values()
            if _is_flipped(value, place.get())
        ]

    def change(self) -> str | None:
        """What else has changed since, and what to do about it."""
        for path, get, _, before in self.generators:
            if pickle.dumps(get()) != before:
                return f"This draws from {path}. {_RANDOM_FIX}"
        changed = next(self._changed_paths(), None)
        return None if changed is None else f"This changes {changed}. {_STATE_FIX}"

    def _changed_paths(self) -> Iterator[str]:
        state = self.reachable
        for place, value in state.places.values():
            if not same(now := place.get(), value) and not _is_flipped(value, now):
                yield place.path
        yield from (place.path for place in state.unset if place.get() is not MISSING)
        yield from (path for live, path, kept in state.containers if len(live) != len(kept))
        yield from (path for live, path, kept in state.contents if not same_content(live, kept))

    def undo(self) -> None:
        state = self.reachable
        for _, get, put, before in self.generators:
            if pickle.dumps(get()) != before:
                put(pickle.loads(before))
        for live, _, kept in state.containers:
            if len(live) != len(kept) and not isinstance(live, types.MappingProxyType):
                live.clear()
                (live.update if isinstance(live, dict) else live.extend)(kept)
        for place, value in (*state.places.values(), *[(place, MISSING) for place in state.unset]):
            if place.get() is not value:
                place.set(value)
        for live, _, kept in state.contents:
            if isinstance(live, set):
                live.intersection_update(kept)
                live.update(kept)
            elif not same_content(live, kept):
                live[:] = kept

    def refuse_changes(self, again: Callable[[], Any]) -> None:
        """Undo everything, and raise if more than flags changed. `again` repeats the call."""
        problem = self.change()
        self.undo()
        if problem is not None:
            raise TraceError(f"{self._changing_line(again)}\n{problem}")

    def _changing_line(self, again: Callable[[], Any]) -> SourceLine:
        """Step through the user's lines until one has changed something."""
        lines: list[SourceLine] = []

        def look(frame: Any, event: str, _: Any) -> Any:
            if event == "call":
                return None if library(frame) else look
            if lines and self.change():
                raise _Found
            lines.append(SourceLine(frame.f_code.co_filename, frame.f_lineno))
            return look

        tracer = sys.gettrace()
        sys.settrace(look)
        try:
            with suppress(_Found, Exception):
                again()
        finally:
            sys.settrace(tracer)
            self.undo()
        return lines[-1] if lines else user_line()


def _is_flipped(before: Any, now: Any) -> bool:
    return type(before) is bool and now is (not before)


class _Found(BaseException):
    """Ends the repeated call at the line that made the change."""
