"""Calling LLVM safely from a process that may be interrupted or forked."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_inside = threading.RLock()

if hasattr(os, "register_at_fork"):  # llvmlite's own lock would stay held in the child
    os.register_at_fork(
        before=_inside.acquire, after_in_parent=_inside.release, after_in_child=_inside.release
    )


def uninterrupted(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` off the main thread, which is the only one that signal handlers run in.

    llvmlite notes who owns an object only after LLVM has taken it over, so an exception between
    the two frees it twice. Ctrl-C now ends the wait at once, and `function` finishes unseen.
    """

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        outcome: list[Any] = []

        def run() -> None:
            try:
                with _inside:
                    outcome.extend([function(*args, **kwargs), None])
            except BaseException as error:
                outcome.extend([None, error])

        main = threading.main_thread()
        if threading.current_thread() is main and main.is_alive():  # at exit none can start
            thread = threading.Thread(target=run, name="autograd_lite compiler")
            thread.start()
            thread.join()
        else:
            run()
        if outcome[1] is not None:
            raise outcome.pop()
        return outcome[0]

    return wrapper
