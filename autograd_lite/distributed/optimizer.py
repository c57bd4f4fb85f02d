"""`DistributedOptimizer`: the same parameters on every rank, stepped by the average gradient."""

from collections.abc import Callable, Iterator, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np

from autograd_lite._ops.elementwise import cast, require
from autograd_lite._tensor.context import context
from autograd_lite._tensor.grad_mode import enable_grad, no_grad
from autograd_lite._tensor.tensor import Tensor, as_tensor
from autograd_lite.data.loader import shard_rows
from autograd_lite.distributed.collectives import all_reduce, broadcast, wire_type
from autograd_lite.distributed.world import communicator, rank, rendezvous, world_size
from autograd_lite.errors import DistributedError, UnsupportedError
from autograd_lite.optim.optimizer import Optimizer

BUCKET_BYTES = 2**26
"""Gradients travel in buffers of about this size, which bounds the extra memory of one exchange."""


class DistributedOptimizer(Optimizer):
    """Wraps an optimizer. Every rank starts from rank 0's parameters and optimizer state.

    >>> from autograd_lite.optim import SGD
    >>> w = Tensor([1.0], requires_grad=True)
    >>> optimizer = DistributedOptimizer(SGD([w], lr=0.25))
    >>> (w * w).backward()
    >>> optimizer.step()
    >>> w.item()
    0.5
    """

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise UnsupportedError(
                f"DistributedOptimizer wraps an optimizer, not a {type(optimizer).__name__}: "
                "DistributedOptimizer(ag.optim.Adam(model.parameters()))."
            )
        self.optimizer = optimizer
        self.defaults, self.state = optimizer.defaults, optimizer.state
        self.param_groups = optimizer.param_groups
        self._sync_from_rank_zero()

    def _sync_from_rank_zero(self) -> None:
        rendezvous("a new DistributedOptimizer or parameter group")
        ours, *others = communicator.allgather(list(self._description()))
        for other_rank, theirs in enumerate(others, 1):
            for first, other in zip_longest(ours, theirs, fillvalue="nothing more"):
                if first != other:
                    raise DistributedError(
                        f"the ranks' models or optimizers differ: rank 0 has {first}, where "
                        f"rank {other_rank} has {other}."
                    )
        for param in self._parameters():
            param.assign(broadcast(param.detach()))
        # As a whole, since a subclass may keep Python values, or have state on rank 0 only.
        saved = self.optimizer.state_dict()
        saved["state"] = communicator.bcast(saved["state"])
        if rank() != 0:
            self.optimizer.load_state_dict(saved)

    def _description(self) -> Iterator[str]:
        yield f"the optimizer {type(self.optimizer).__name__}"
        for position, param in enumerate(self._parameters()):
            frozen = "" if param.requires_grad else ", frozen"
            yield f"parameter {position} as {param.dtype} {param.shape}{frozen}"
        for group in self.param_groups:
            yield f"a group of {len(group['params'])} parameters"
            for name, value in group.items():
                if isinstance(value, int | float | str | tuple | np.number):
                    yield f"{name}={value}"

    def _with_state(self, param: Tensor) -> list[Tensor]:
        return [param, *(x for x in self.state.get(param, {}).values() if isinstance(x, Tensor))]

    def step(
        self,
        closure: Callable[[], Any] | None = None,
        *,
        weight: Any = None,
        before_update: Callable[[], Any] | None = None,
    ) -> Any:
        """Average the gradients over the ranks, then update.

        Args:
            closure: May compute the loss first.
            weight: How many examples this rank's loss is the mean of. By default, the rows of the
                batch that a sharded `DataLoader` is at, or else the same for all ranks.
            before_update: Runs when `.grad` holds the averages: the place to clip them.
        """
        loss = None if closure is None else enable_grad()(closure)()
        params = [p for p in self._parameters() if p.requires_grad or p.grad is not None]
        unused = [param for param in params if param.grad is None]
        with no_grad():
            used: dict[Tensor, Tensor] = {}
            if world_size() > 1:
                for bucket in _buckets(params):
                    used |= _average(bucket, shard_rows if weight is None else as_tensor(weight))
            # A parameter that no rank used must stay as it is.
            if not (context.recorder or context.deferral):
                for param in [*used]:
                    if not used.pop(param):
                        param.grad = None
            if before_update is not None:
                before_update()
            # A compiled step knows which are unused only at run time: it updates, then rolls back.
            backups = [(used[p], x, x.detach()) for p in used for x in self._with_state(p)]
            self.optimizer.step()
            for is_used, tensor, before in backups:
                tensor.assign(np.where(is_used, tensor, before))
        for param in unused:
            param.grad = None
        return loss

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Train more parameters, starting from rank 0's values."""
        self.optimizer.add_param_group(param_group)
        self._sync_from_rank_zero()

    def state_dict(self) -> dict[str, Any]:
        """The wrapped optimizer's state, which is the same on every rank."""
        return self.optimizer.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take over a state saved by any number of ranks, or by a plain optimizer."""
        self.optimizer.load_state_dict(state_dict)


def _buckets(params: list[Tensor]) -> Iterator[list[Tensor]]:
    """Runs of parameters of one dtype, each closed once it has `BUCKET_BYTES`."""
    for dtype in dict.fromkeys(param.dtype for param in params):
        bucket: list[Tensor] = []
        size = 0
        for param in (param for param in params if param.dtype == dtype):
            if size >= BUCKET_BYTES:
                yield bucket
                bucket, size = [], 0
            bucket.append(param)
            size += param.size * dtype.itemsize
        yield bucket


def _bad_weight(values: np.ndarray) -> ValueError:
    return ValueError(
        f"step: weight must be finite and at least 0, and above 0 on some rank, not {values[0]}"
    )


def _average(params: list[Tensor], weight: Tensor) -> dict[Tensor, Tensor]:
    """Make each `.grad` the weighted mean over the ranks, in one exchange.

    The buffer holds the weighted gradients, a flag for each that this rank has, and the weight.
    Returns, for each parameter that this rank did not use, whether any rank did.
    """
    dtype = wire_type(params[0].dtype)
    weight = weight.reshape(1)
    weight = require(weight, (weight >= 0) & (weight < np.inf), error=_bad_weight)
    counts, weight = weight > 0, cast(weight, dtype)
    flags = np.array([param.grad is not None for param in params], dtype)
    # The mean over an empty batch is NaN, which a weight of 0 would not remove.
    parts = [
        np.where(counts, weight * (param.grad.ravel() if flag else np.zeros_like(param).ravel()), 0)
        for param, flag in zip(params, flags, strict=True)
    ]
    sums = all_reduce(np.concatenate([*parts, flags, weight]))
    total = sums[-1].real
    scale = 1 / require(total, total > 0, error=_bad_weight)
    used, start = {}, 0
    for position, param in enumerate(params, -1 - len(params)):
        if param.grad is None:
            used[param] = sums[position] != 0
        param.grad = (sums[start : start + param.size] * scale).reshape(param.shape)
        start += param.size
    return used
