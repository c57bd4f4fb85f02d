"""The job's processes: who they are, how they share cores, and how they stay in step or end.

MPI deadlocks if ranks disagree on what comes next. So every exchange, and the end of the
script, begins with `rendezvous`, which turns a disagreement into an error.
"""

import atexit
import faulthandler
import os
import sys
import time
import traceback
import zlib
from typing import Any

import numpy as np

from autograd_lite._compile.runtime.threads import get_num_threads, set_num_threads, usable_cores
from autograd_lite.errors import DistributedError


def _wait_for_all_ranks_to_start() -> tuple[Any, Any]:
    """mpi4py's MPI module, and a communicator of our own.

    Some launchers never notice a rank that dies before it gets here, so the wait has a timeout.
    """
    seconds = float(os.environ.get("AUTOGRAD_LITE_START_TIMEOUT", "120"))
    faulthandler.dump_traceback_later(seconds, exit=True, file=2)
    try:
        from mpi4py import MPI
        from mpi4py.util import pkl5

        # A copy keeps the script's own use of mpi4py apart from ours. pkl5 lifts the 2 GB limit.
        return MPI, pkl5.Intracomm(MPI.COMM_WORLD.Dup())
    except (ImportError, RuntimeError) as error:  # mpi4py raises the second if it finds no MPI
        raise DistributedError(
            "autograd_lite.distributed needs MPI. In the project's folder, run "
            f'pip install ".[distributed]", or ".[cluster]" to use the machine\'s MPI. ({error})'
        ) from error
    finally:
        faulthandler.cancel_dump_traceback_later()


_LAUNCHER_SIZES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"

MPI, communicator = _wait_for_all_ranks_to_start()
_RANK, _SIZE = communicator.rank, communicator.size


def rank() -> int:
    """This process's number, from 0 to `world_size() - 1`.

    >>> rank(), world_size()  # without mpiexec
    (0, 1)
    """
    return _RANK


def world_size() -> int:
    """The number of processes in the job."""
    return _SIZE


def rendezvous(purpose: str) -> None:
    """Wait for every rank, and raise on all of them unless they came for the same purpose."""
    checksum = zlib.crc32(purpose.encode())
    extremes = np.array([checksum, -checksum], np.int64)
    communicator.Allreduce(MPI.IN_PLACE, extremes, MPI.MAX)
    if extremes[0] != -extremes[1]:
        purposes = communicator.allgather(purpose)
        lines = [f"rank {purposes.index(each)}: {each}" for each in dict.fromkeys(purposes)]
        heading = "the ranks are out of step. All must make the same calls, in the same order:"
        raise DistributedError("\n  ".join([heading, *lines]))


def _abort(report: str) -> None:
    try:
        sys.stdout.flush()
        sys.stderr.write(f"Rank {_RANK} of {_SIZE} failed, which ends the job:\n{report}")
        sys.stderr.flush()
        time.sleep(0.2)  # an abort discards the output that the launcher has yet to forward
    finally:
        MPI.COMM_WORLD.Abort(1)


def _on_exception(*exc_info: Any) -> None:
    _abort("".join(traceback.format_exception(*exc_info)))


def _on_exit(process: int) -> None:
    if os.getpid() == process and not MPI.Is_finalized():  # a forked child is not a rank
        try:
            rendezvous("the end of the script")
        except DistributedError as error:
            _abort(f"{error}\n")


def _share_cores() -> None:
    """Divide this rank's cores among the ranks on its machine that may run on any of them."""
    from threadpoolctl import threadpool_limits  # comes with the extra, whose absence is told above

    everything = set(range(os.cpu_count() or 1))
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else everything
    machine = communicator.Split_type(MPI.COMM_TYPE_SHARED)
    sharers = sum(not cores.isdisjoint(theirs) for theirs in machine.allgather(cores))
    machine.Free()
    threads = min(get_num_threads(), max(1, usable_cores() // sharers))
    set_num_threads(threads)
    threadpool_limits(threads)  # NumPy's BLAS


def _refuse_foreign_launcher() -> None:
    """Under another MPI's launcher, each process would quietly train alone as rank 0."""
    for name in _LAUNCHER_SIZES:
        if os.environ.get(name, "1") != "1":
            raise DistributedError(
                f"{name}={os.environ[name]}, but MPI sees one process: the launcher does not "
                f"belong to {MPI.get_vendor()[0]}, which mpi4py loaded. Use that MPI's mpiexec, "
                "or `pip uninstall mpich` to use the cluster's own MPI."
            )


if _SIZE == 1:
    _refuse_foreign_launcher()
else:
    sys.excepthook = _on_exception
    atexit.register(_on_exit, os.getpid())
    _share_cores()
