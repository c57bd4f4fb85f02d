"""Linear maps, embeddings, dropout and reshaping."""

import math
from collections.abc import Sequence
from typing import Any, Self

from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from autograd_lite._functions.layouts import chosen_layout
from autograd_lite._tensor.tensor import Tensor, as_tensor
from autograd_lite.errors import ShapeError
from autograd_lite.nn import functional as F
from autograd_lite.nn import init
from autograd_lite.nn.functional.dense import check_probability
from autograd_lite.nn.module import Module, Parameter, blank


class Linear(Module):
    """x @ weight.T + bias: (..., in_features) to (..., out_features).

    >>> Linear(3, 2)([[1.0, 2.0, 3.0]]).shape
    (1, 2)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = blank(out_features, in_features, dtype=dtype)
        self.bias = blank(out_features, dtype=dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new starting values."""
        init.default_(self.weight, self.bias)

    def forward(self, input: Any) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class Embedding(Module):
    """A table of vectors: integers (...) to (..., embedding_dim).

    >>> Embedding(10, 4)([[1, 2, 3]]).shape
    (1, 3, 4)
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"padding_idx {padding_idx} is not one of {num_embeddings} rows")
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.weight = blank(num_embeddings, embedding_dim, dtype=dtype)
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Any, freeze: bool = True, padding_idx: int | None = None
    ) -> Self:
        """A layer with the given (num_embeddings, embedding_dim) table."""
        weight = Parameter(embeddings, requires_grad=not freeze)
        if weight.ndim != 2:
            raise ShapeError(f"from_pretrained: expected a matrix, not shape {weight.shape}.")
        layer = cls(weight.shape[0], weight.shape[1], padding_idx)
        layer.weight = weight
        return layer

    def reset_parameters(self) -> None:
        """Draw new starting values."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.data[self.padding_idx] = 0

    def forward(self, input: Any) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx)


class Dropout(Module):
    """In training, zero each element with probability `p` and divide the others by 1 - p.

    >>> Dropout().eval()([1.0, 2.0])
    Tensor([1., 2.])
    """

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        check_probability(p)
        self.p, self.inplace = p, inplace

    def forward(self, input: Any) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


class Dropout2d(Dropout):
    """`Dropout` of whole channels of images."""

    def __init__(self, p: float = 0.5, inplace: bool = False, *, layout: str | None = None) -> None:
        super().__init__(p, inplace)
        self.layout = chosen_layout(layout)

    def forward(self, input: Any) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.inplace, self.layout)


class Identity(Module):
    """Returns its input. It takes and ignores any settings, so it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Module):
    """Merge the axes from `start_dim` to `end_dim`.

    >>> Flatten()([[[1, 2], [3, 4]]]).shape
    (1, 4)
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Any) -> Tensor:
        x = as_tensor(input)
        start = normalize_axis_index(self.start_dim, x.ndim, "Flatten")
        end = normalize_axis_index(self.end_dim, x.ndim, "Flatten") + 1
        if start >= end:
            raise ShapeError(f"Flatten: start_dim comes after end_dim for shape {x.shape}.")
        return x.reshape(*x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:])


class Unflatten(Module):
    """Split the axis `dim` into several.

    >>> Unflatten(1, (2, 2))([[1, 2, 3, 4]]).shape
    (1, 2, 2)
    """

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, tuple(unflattened_size)

    def forward(self, input: Any) -> Tensor:
        x = as_tensor(input)
        axis = normalize_axis_index(self.dim, x.ndim, "Unflatten")
        return x.reshape(*x.shape[:axis], *self.unflattened_size, *x.shape[axis + 1 :])
