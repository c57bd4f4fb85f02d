"""Data-parallel training on MPI. Importing this joins the job that `mpiexec` started, if any."""

from autograd_lite.distributed.collectives import all_gather, all_reduce, barrier, broadcast
from autograd_lite.distributed.files import load, save
from autograd_lite.distributed.optimizer import DistributedOptimizer
from autograd_lite.distributed.world import rank, world_size

__all__ = [
    "DistributedOptimizer",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "load",
    "rank",
    "save",
    "world_size",
]
