"""Noticing, undoing and reporting the changes to Python state that a recorded call made."""

import operator
import pickle
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from autograd_lite._compile.reachable import MISSING, Reachable, same, same_content
from autograd_lite._graph.mode import SourceLine, user_line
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
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return lambda: bits.state, lambda state: setattr(bits, "state", state)
    if hasattr(generator, "get_state"):
        return generator.get_state, generator.set_state
    if hasattr(generator, "getstate"):
        return generator.getstate, generator.setstate
    frame = getattr(generator, "gi_frame", None)  # an iterator, which cannot be wound back
    return lambda: (operator.length_hint(generator), frame and frame.f_lasti), lambda state: None


class Watch:
    """The state before a call."""

    def __init__(self, reachable: Reachable) -> None:
        self.reachable = reachable
        sources = [(np.random, "np.random"), (random, "random"), *reachable.generators]
        accesses = [(path, *_state_access(generator)) for generator, path in sources]
        self.generators = [(path, get, put, pickle.dumps(get())) for path, get, put in accesses]

    def change(self) -> str | None:
        """What has changed since, and what to do about it."""
        state = self.reachable
        for path, get, _, before in self.generators:
            if pickle.dumps(get()) != before:
                return f"This draws from {path}. {_RANDOM_FIX}"
        paths = [
            place.path for place, value in state.places.values() if not same(place.get(), value)
        ]
        paths += [place.path for place in state.unset if place.get() is not MISSING]
        paths += [path for live, path, kept in state.containers if len(live) != len(kept)]
        paths += [path for live, path, kept in state.contents if not same_content(live, kept)]
        return f"This changes {paths[0]}. {_STATE_FIX}" if paths else None

    def undo(self) -> None:
        state = self.reachable
        for _, _, put, before in self.generators:
            put(pickle.loads(before))
        for live, _, kept in state.containers:
            if len(live) != len(kept):
                live.clear()
                (live.update if isinstance(live, dict) else live.extend)(kept)
        for place, value in (*state.places.values(), *[(place, MISSING) for place in state.unset]):
            if place.get() is not value:
                with suppress(TypeError):  # a class's namespace is read-only
                    place.set(value)
        for live, _, kept in state.contents:
            if isinstance(live, set):
                live.intersection_update(kept)
                live.update(kept)
            elif not same_content(live, kept):
                live[:] = kept

    def refuse_changes(self, again: Callable[[], Any]) -> None:
        """If anything changed, undo it and raise. `again` repeats the call, to find the line."""
        problem = self.change()
        if problem is None:
            return
        self.undo()
        lines: list[SourceLine] = []

        def look(frame: Any, event: str, _: Any) -> Any:
            if event == "call":
                return look if frame.f_code.co_filename == user_line(frame).file else None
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
        raise TraceError(f"{lines[-1] if lines else user_line()}\n{problem}")


class _Found(BaseException):
    """Ends the repeated call at the line that made the change."""
