"""Differentiable collectives. A gradient is that of the sum of all the ranks' losses.

Each primitive is linear, and its rule is its transpose: a sum over ranks is its own, a broadcast
pairs with a sum onto the root, and a gather pairs with a sum of which each rank keeps its row.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lite._compile.runtime import buffer_pool
from autograd_lite._core import LINEAR, Op, Shape, Value
from autograd_lite._core.dtypes import is_inexact
from autograd_lite._tensor.tensor import Tensor, as_tensor
from autograd_lite.distributed.world import communicator, rank, rendezvous, world_size


def wire_type(dtype: np.dtype) -> np.dtype:
    """The dtype in which values travel. MPI need not have half precision."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def _collective(
    name: str,
    exchange: Callable[..., None],
    rule: Callable[..., Value],
    out_shape: Callable[[Shape], Shape] = tuple,
) -> Op:
    """`exchange(local, out, **options)` fills a new array from a contiguous one."""

    def forward(x: np.ndarray, **options: Any) -> np.ndarray:
        rendezvous(f"{name} of {x.dtype} {x.shape} {options or ''}")
        local = np.asarray(x, wire_type(x.dtype), order="C")
        # Pooled, since the page faults of fresh memory cost more than the sum.
        out = buffer_pool.empty(out_shape(x.shape), local.dtype)
        exchange(local, out, **options)
        return out.astype(x.dtype, copy=False)

    def infer(x: Value, **options: Any) -> tuple[Shape, np.dtype]:
        return out_shape(x.shape), x.dtype

    return Op(name, forward, LINEAR, [rule], infer=infer, effectful=True)


def _send_from_root(local: np.ndarray, out: np.ndarray, src: int) -> None:
    out[...] = local
    communicator.Bcast(out, src)


def _add_onto_root(local: np.ndarray, out: np.ndarray, src: int) -> None:
    out[...] = 0
    communicator.Reduce(local, out if rank() == src else None, root=src)


_sum = _collective("all_reduce", communicator.Allreduce, lambda g: _sum(g))
_broadcast = _collective("broadcast", _send_from_root, lambda g, src: _reduce(g, src=src))
_reduce = _collective("broadcast's gradient", _add_onto_root, lambda g, src: _broadcast(g, src=src))
_gather = _collective(
    "all_gather",
    communicator.Allgather,
    lambda g: _scatter(g),
    lambda shape: (world_size(), *shape),
)
_scatter = _collective(
    "all_gather's gradient",
    communicator.Reduce_scatter_block,
    lambda g: _gather(g),
    lambda shape: shape[1:],
)


def all_reduce(x: Any, op: str = "sum") -> Tensor:
    """The elementwise "sum", "mean", "max" or "min" of every rank's `x`, as a new tensor.

    >>> all_reduce([1.0, 2.0], "mean")
    Tensor([1., 2.])
    """
    if op in ("max", "min"):
        return getattr(all_gather(x), op)(axis=0)
    if op not in ("sum", "mean"):
        raise ValueError(f'all_reduce: op must be "sum", "mean", "max" or "min", not {op!r}')
    x = as_tensor(x)
    if op == "mean" and x.dtype == np.float16:  # the sum may not fit where the mean does
        return all_reduce(x.astype(np.float32), op).astype(np.float16)
    total = _sum(x if is_inexact(x) else x[None].sum(axis=0))  # widen, as np.sum does
    return total / world_size() if op == "mean" else total


def broadcast(x: Any, src: int = 0) -> Tensor:
    """Rank `src`'s `x`, as a new tensor. The others pass one of the same shape and dtype.

    >>> broadcast([1, 2])
    Tensor([1, 2])
    """
    if src not in range(world_size()):
        raise ValueError(f"broadcast: src must be a rank from 0 to {world_size() - 1}, not {src!r}")
    return _broadcast(as_tensor(x), src=int(src))


def all_gather(x: Any) -> Tensor:
    """Every rank's `x`, in order: shape (world_size, *x.shape).

    >>> all_gather([1, 2])
    Tensor([[1, 2]])
    """
    return _gather(as_tensor(x))


_barrier = _collective("barrier", communicator.Allreduce, lambda g: g)


def barrier() -> None:
    """Wait until every rank has come here."""
    _barrier(as_tensor(0))
