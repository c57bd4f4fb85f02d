"""Data sets: arrays, pandas objects and dicts of them, indexed by the example's position."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from autograd_lite._core.dtypes import is_number
from autograd_lite._tensor.tensor import Tensor, as_array, wrap
from autograd_lite.errors import ShapeError, UnsupportedError


class Dataset:
    """An optional base for data sets. All that counts is `__len__` and `__getitem__`."""


def is_pandas(data: Any) -> bool:
    """Whether it is a Series or a DataFrame, without importing pandas."""
    return hasattr(type(data), "iloc")


def by_position(data: Any) -> Any:
    """A pandas object's rows, since its own indexing goes by label. Anything else as it is."""
    if not is_pandas(data):
        return data
    if data.ndim == 1:
        values = np.asarray(data)
        return values.tolist() if values.dtype == object else values
    # One by one, because a frame of booleans and floats converts to Python objects.
    columns = [np.asarray(column) for _, column in data.items()]
    if others := [name for name, x in zip(data, columns, strict=True) if not is_numeric(x)]:
        raise UnsupportedError(
            f"the DataFrame's columns {others} are not all numbers. Drop, fill or encode them, or "
            "pass dict(frame) to a DataLoader for batches by column."
        )
    return np.stack(columns, axis=1)


def is_numeric(data: Any) -> bool:
    """Whether it is an array of numbers, whose rows can be taken all at once."""
    return isinstance(data, np.ndarray | Tensor) and is_number(data)


def take_rows(column: Any, index: Any) -> Tensor:
    if isinstance(column, Tensor):
        return column[index]
    return wrap(as_array(column[np.asarray(index)]))  # an array index always gives a copy


class TensorDataset(Dataset):
    """Arrays or tensors with one row per example. They are not copied, so they may be memory maps.

    A pandas Series or DataFrame gives its rows by position, whatever its index.

    >>> TensorDataset(np.eye(2), [5, 6])[1]
    (Tensor([0., 1.]), Tensor(6))
    """

    def __init__(self, *tensors: Any) -> None:
        self.tensors = [x if isinstance(x, Tensor) else as_array(by_position(x)) for x in tensors]
        if len(lengths := {x.shape[:1] for x in self.tensors}) != 1 or () in lengths:
            raise ShapeError(
                f"TensorDataset: shapes {[x.shape for x in self.tensors]} must agree on their "
                "first axis, which counts the examples."
            )

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        index = np.arange(len(self))[index] if isinstance(index, slice) else index
        return tuple(take_rows(column, index) for column in self.tensors)


class NamedColumns(Dataset):
    """A dict with one row per example in each value. A sample is a dict with the same keys."""

    def __init__(self, columns: Mapping[Any, Any]) -> None:
        self.columns = {key: as_dataset(column) for key, column in columns.items()}
        lengths = {key: _length(column) for key, column in self.columns.items()}
        if len(set(lengths.values())) != 1 or None in lengths.values():
            raise ShapeError(
                f"DataLoader: each value of a dict needs one row per example, but their lengths "
                f"are {lengths}."
            )

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, index: int) -> dict[Any, Any]:
        return {key: column[index] for key, column in self.columns.items()}


def _length(column: Any) -> int | None:
    single = isinstance(column, str | bytes) or getattr(column, "ndim", 1) == 0
    return len(column) if isinstance(column, Sized) and not single else None


def as_dataset(data: Any) -> Any:
    """Something whose item i is example i. A dict with integer keys is that already."""
    if isinstance(data, Mapping) and any(isinstance(key, str) for key in data):
        return NamedColumns(data)
    return by_position(data)
