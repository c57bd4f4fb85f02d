"""How many threads generated code may use. Only the compiler imports this, and so loky."""

import operator
import os
import platform
import sys

import loky

from autograd_lite.errors import LimitError

MAX_THREADS = 256


def usable_cores() -> int:
    """The cores within this process's affinity and its container's CPU quota.

    SMT siblings count once, since they share the vector units that a kernel keeps busy.
    """
    # Linux lists siblings where loky looks only on x86. Elsewhere loky would print a traceback.
    return loky.cpu_count(
        only_physical_cores=sys.platform != "linux" or platform.machine() == "x86_64"
    )


def _default() -> int:
    cores = usable_cores()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(asked) if asked.isdigit() and int(asked) else cores, cores, MAX_THREADS)


count = _default()


def get_num_threads() -> int:
    """The number of threads that generated code uses.

    It starts as the physical cores that this process may use, within its container's CPU quota,
    or `OMP_NUM_THREADS` if that is lower.
    """
    return count


def set_num_threads(threads: int) -> None:
    """Set the number of threads. Compiled functions compile again for the new number."""
    global count
    if not 1 <= operator.index(threads) <= MAX_THREADS:
        raise LimitError(f"set_num_threads: {threads} is not between 1 and {MAX_THREADS}.")
    count = operator.index(threads)
