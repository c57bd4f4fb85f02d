"""`default_collate`: a list of samples as one batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autograd_lite._tensor.tensor import Tensor, as_array, wrap
from autograd_lite.data.datasets import by_position, is_pandas
from autograd_lite.errors import ShapeError


def _table_shape(value: Any) -> tuple[int, ...] | None:
    """The shape of scalars in nested lists or tuples of equal lengths, or None for all else."""
    if not isinstance(value, list | tuple):
        return () if np.isscalar(value) else None
    if set(map(type, value)) <= {int, float, bool}:  # spares a call for each element
        return (len(value),)
    shape, *others = set(map(_table_shape, value))
    return None if others or shape is None else (len(value), *shape)


def default_collate(samples: Sequence[Any], keep: int | None = None) -> Any:
    """Stack the first `keep` samples into tensors, within their tuples or dicts.

    A list of numbers, however deeply nested, counts as one array. Any other list counts as a tuple.

    >>> default_collate([{"x": 1.0, "name": "a"}, {"x": 2.0, "name": "b"}])
    {'x': Tensor([1., 2.]), 'name': ['a', 'b']}
    """
    if is_pandas(samples[0]):
        samples = [*map(by_position, samples)]
    first = samples[0]
    if isinstance(first, Mapping):
        if any(sample.keys() != first.keys() for sample in samples):
            raise ShapeError("DataLoader: the samples have different keys. Pass a collate_fn.")
        return {key: default_collate([sample[key] for sample in samples], keep) for key in first}
    if isinstance(first, str | bytes):
        return list(samples[:keep])
    fields = isinstance(first, tuple) or (
        isinstance(first, list) and None in map(_table_shape, samples)
    )
    if len(shapes := {(len(x),) if fields else np.shape(x) for x in samples}) > 1:
        raise ShapeError(
            f"DataLoader: cannot stack samples of shapes {sorted(shapes)[:4]}. Pad them to one "
            "shape, in the data set or in a collate_fn."
        )
    if fields:
        parts = [default_collate(column, keep) for column in zip(*samples, strict=True)]
        return first._make(parts) if hasattr(first, "_make") else tuple(parts)
    batch: Any = np.stack(samples)
    batch = batch if isinstance(batch, Tensor) else wrap(as_array(batch))
    return batch if keep is None else batch[:keep]
