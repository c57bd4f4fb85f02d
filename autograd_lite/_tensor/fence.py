"""Keeping other threads off the tensors that native code is overwriting without the GIL.

For that time a tensor's class is one whose attributes wait for the step. Swapping the class is
atomic, and costs the rest of the engine nothing. A thread that took the array earlier holds a
reference to it, and the step then works on a copy.
"""

import functools
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_turn = threading.RLock()  # a reader holds it while it waits, so that no next step gets ahead
_steps: dict[int, tuple[int, Any]] = {}  # by tensor: the writing thread and its lock
_originals: dict[type, type] = {}
_set_class = object.__dict__["__class__"].__set__


@contextmanager
def fenced(tensors: Sequence[Any]) -> Iterator[None]:
    """Make other threads wait for the end of the block before they read these tensors."""
    step = threading.get_ident(), threading.Lock()
    with step[1]:
        try:
            with _turn:
                for tensor in tensors:
                    kind = _waiting_class(tensor.__class__)  # waits for another thread's step
                    _steps[id(tensor)] = step
                    _set_class(tensor, kind)
            yield
        finally:
            for tensor in tensors:
                if _steps.get(id(tensor)) is step:
                    _release(tensor)


def _release(tensor: Any) -> None:
    _set_class(tensor, _originals.get(type(tensor), type(tensor)))
    _steps.pop(id(tensor), None)


def _read_after_step(tensor: Any, name: str) -> Any:
    thread, lock = _steps.get(id(tensor), (None, None))
    if lock and thread == threading.get_ident() and lock.locked():  # as from a signal handler
        if name == "__class__":
            return _originals[type(tensor)]
        return object.__getattribute__(tensor, name)
    with _turn:
        if step := _steps.get(id(tensor)):
            with step[1]:
                _release(tensor)  # an interrupt may have kept the step from doing so
        return getattr(tensor, name)


@functools.cache
def _waiting_class(kind: type) -> type:
    waiting = type(kind.__name__, (kind,), {"__slots__": (), "__getattribute__": _read_after_step})
    _originals[waiting] = kind
    return waiting


def _finish_steps() -> None:
    """A child process must not start with half a step."""
    _turn.acquire()
    for thread, lock in set(_steps.values()):
        if thread != threading.get_ident():
            with lock:
                pass


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_finish_steps, after_in_parent=_turn.release, after_in_child=_turn.release
    )
