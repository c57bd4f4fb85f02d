"""How many threads generated code may use."""

import operator
import os

from autograd_lite.errors import LimitError

MAX_THREADS = 256


def _default() -> int:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(asked) if asked.isdigit() and int(asked) else cores, cores, MAX_THREADS)


count = _default()


def get_num_threads() -> int:
    """The number of threads that generated code uses.

    It starts as the cores that this process may run on, or `OMP_NUM_THREADS` if that is lower.
    """
    return count


def set_num_threads(threads: int) -> None:
    """Set the number of threads. Compiled functions compile again for the new number."""
    global count
    if not 1 <= operator.index(threads) <= MAX_THREADS:
        raise LimitError(f"set_num_threads: {threads} is not between 1 and {MAX_THREADS}.")
    count = operator.index(threads)
