"""`DataLoader`: the order of the examples, each rank's share, and the place to resume from."""

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from autograd_lite._functions.randomness import generator
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.data.collate import default_collate
from autograd_lite.data.datasets import (
    NamedColumns,
    TensorDataset,
    as_dataset,
    is_numeric,
    take_rows,
)
from autograd_lite.errors import CheckpointError, UnsupportedError

shard_rows = Tensor(1.0)
"""The rows of the batch that a sharded loader is at, or 1. A `DistributedOptimizer` weighs this
rank's gradient by it, which keeps an uneven batch exact. A tensor, so a compiled step sees it."""
_open_batches: dict[object, int] = {}  # their rows, innermost loop last


@contextmanager
def _at_batch(rows: int) -> Iterator[None]:
    _open_batches[key := object()] = rows
    shard_rows._write(np.array(rows, float))
    try:
        yield
    finally:
        del _open_batches[key]
        shard_rows._write(np.array(next(reversed(_open_batches.values()), 1), float))


def _batch(dataset: Any, indices: np.ndarray) -> Any:
    if type(dataset) is TensorDataset:  # a subclass may change each sample
        return dataset[indices]
    if isinstance(dataset, NamedColumns):
        return {key: _batch(column, indices) for key, column in dataset.columns.items()}
    if is_numeric(dataset):
        return take_rows(dataset, indices)
    if not len(indices):
        return default_collate([dataset[0]], keep=0)
    return default_collate([dataset[i] for i in indices.tolist()])


class DataLoader:
    """Iterates over batches, which are tensors in the form of one sample.

    Args:
        dataset: An array, a pandas Series or DataFrame, a tuple or dict of those, or anything
            with `len` and integer indexing.
        shuffle: Use a new random order in each pass.
        drop_last: Leave out a last batch that is not full.
        collate_fn: Makes a batch from a list of samples, in place of `default_collate`.
        seed: Fixes the orders. Without it they follow `ag.manual_seed`.
        shard: (rank, world_size): yield only this rank's run of each batch, which may be empty.
            All ranks must shuffle alike, so `seed` is then 0 by default.

    >>> [y.tolist() for x, y in DataLoader((np.eye(3), np.arange(3)), batch_size=2)]
    [[0, 1], [2]]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        seed: int | None = None,
        shard: tuple[int, int] | None = None,
    ) -> None:
        if not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__"):
            raise UnsupportedError(
                f"DataLoader: a {type(dataset).__name__} has no length or no indexing. "
                "Make it a list, or pass a tuple of arrays."
            )
        if np.ndim(batch_size):
            raise UnsupportedError("DataLoader: pass the arrays as one tuple: DataLoader((X, y)).")
        if not hasattr(batch_size, "__index__") or batch_size < 1:
            raise ValueError(f"DataLoader: batch_size must be a positive integer, not {batch_size}")
        self.shard = shard or (0, 1)
        if not 0 <= self.shard[0] < self.shard[1]:
            raise ValueError(f"DataLoader: shard must be (rank, world_size), not {shard}")
        columns = isinstance(dataset, tuple) and not any(isinstance(x, tuple) for x in dataset)
        self.dataset: Any = TensorDataset(*dataset) if columns else as_dataset(dataset)
        self.batch_size, self.shuffle = operator.index(batch_size), shuffle
        self.drop_last, self.collate_fn = drop_last, collate_fn
        self.seed = 0 if seed is None and shard else seed
        self._passes = 0  # how many have begun
        self._pass: list[int] | None = None  # [shuffle key, batches yielded] during a pass
        self._resuming = False

    def __len__(self) -> int:
        full, rest = divmod(len(self.dataset), self.batch_size)
        return full + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        if not self._resuming or self._pass is None:
            drawn = self.shuffle and self.seed is None
            self._pass = [int(generator().integers(2**63)) if drawn else self._passes, 0]
            self._passes += 1
        progress, self._resuming = self._pass, False
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng([(self.seed or 0) % 2**64, progress[0]]).shuffle(order)
        (rank, ranks), size = self.shard, self.batch_size
        for start in range(progress[1] * size, len(self) * size, size):
            indices = order[start : start + size]
            indices = np.array_split(indices, ranks)[rank] if ranks > 1 else indices
            batch = self._batch(indices)
            progress[1] += 1
            with _at_batch(len(indices)) if ranks > 1 else nullcontext():
                yield batch
        if self._pass is progress:
            self._pass = None

    def _batch(self, indices: np.ndarray) -> Any:
        if self.collate_fn is not None:
            return self.collate_fn([self.dataset[i] for i in indices.tolist()])
        return _batch(self.dataset, indices)

    def _settings(self) -> dict[str, Any]:
        sizes = {"examples": len(self.dataset), "batch_size": self.batch_size}
        return {**sizes, "shuffle": bool(self.shuffle), "seed": self.seed}

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands, also in the middle of a pass."""
        return {**self._settings(), "passes": self._passes, "pass": self._pass and [*self._pass]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next loop go on where the saved one stood, or raise and change nothing."""
        if absent := [key for key in self.state_dict() if key not in state_dict]:
            raise CheckpointError(f"DataLoader: this is not a loader's state: it lacks {absent}.")
        for key, value in self._settings().items():
            if state_dict[key] != value:
                raise CheckpointError(
                    f"DataLoader: saved with {key}={state_dict[key]}, not {value}."
                )
        self._passes, self._resuming = state_dict["passes"], True
        self._pass = state_dict["pass"] and [*state_dict["pass"]]
