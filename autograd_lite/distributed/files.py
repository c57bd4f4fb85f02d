"""Checkpoints that only rank 0 touches, so the machines need no shared file system."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from autograd_lite._serialize import files
from autograd_lite.distributed.world import communicator, rank, rendezvous


def _on_rank_zero(purpose: str, action: Callable[[], Any]) -> Any:
    """Every rank gets the result or the exception, so all of them take the same path afterwards."""
    rendezvous(purpose)
    result = problem = None
    if rank() == 0:
        try:
            result = action()
        except Exception as error:
            problem = error
    shared, shared_problem = communicator.bcast((result, problem))
    if shared_problem is not None:
        raise problem or shared_problem
    return shared


def save(state: Mapping[Any, Any], path: str | os.PathLike[str]) -> None:
    """`ag.save` of rank 0's state. Every rank calls it, and returns when the file is whole."""
    _on_rank_zero("save", lambda: files.save(state, path))


def load(path: str | os.PathLike[str]) -> dict[Any, Any]:
    """`ag.load` on rank 0, handed to every rank. So is an error, such as `FileNotFoundError`."""
    return _on_rank_zero("load", lambda: files.load(path))
