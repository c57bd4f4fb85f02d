"""Normalisation layers."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from autograd_lite._core import Shape
from autograd_lite._functions.layouts import chosen_layout
from autograd_lite._numpy.shapes import as_shape
from autograd_lite._tensor.tensor import Tensor, as_tensor
from autograd_lite.errors import ShapeError
from autograd_lite.nn import functional as F
from autograd_lite.nn import init
from autograd_lite.nn.functional.normalization import check_channels
from autograd_lite.nn.module import Module, blank


class _Norm(Module):
    def __init__(self, shape: Shape, weight: bool, bias: bool, dtype: DTypeLike | None) -> None:
        super().__init__()
        self.weight = blank(*shape, dtype=dtype) if weight else None
        self.bias = blank(*shape, dtype=dtype) if weight and bias else None
        _Norm.reset_parameters(self)

    def reset_parameters(self) -> None:
        """Go back to a scale of 1 and a shift of 0."""
        for tensor, value in [(self.weight, 1), (self.bias, 0)]:
            if tensor is not None:
                init.constant_(tensor, value)


class _BatchNorm(_Norm):
    _ranks: ClassVar[tuple[int, ...]]
    _optional_state = ("num_batches_tracked",)  # older PyTorch files lack it
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        layout: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__((num_features,), affine, affine, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self.layout = chosen_layout(layout)
        zeros = np.zeros(num_features, dtype or np.float32)
        start = {"running_mean": zeros, "running_var": zeros + 1, "num_batches_tracked": 0}
        for name, value in start.items():
            self.register_buffer(name, value if track_running_stats else None)

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.running_mean is not None:
            self.running_mean.assign(0)
            self.running_var.assign(1)
            self.num_batches_tracked.assign(0)

    def reset_parameters(self) -> None:
        """Go back to the state of a new layer."""
        super().reset_parameters()
        self.reset_running_stats()

    def forward(self, input: Any) -> Tensor:
        x, name = as_tensor(input), type(self).__name__
        if x.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ShapeError(f"{name}: expected {ranks} axes, but the input has shape {x.shape}.")
        check_channels(name, x, (self.num_features,), self.layout)
        counting = self.training and self.track_running_stats
        mean, variance = self.running_mean, self.running_var
        if self.training and not counting:
            mean = variance = None
        momentum = self.momentum
        if counting and momentum is None:  # the plain average of all batches
            momentum = (1 / (self.num_batches_tracked + 1)).astype(self.running_mean.dtype)
        settings = self.training or mean is None, momentum, self.eps, self.layout
        y = F.batch_norm(x, mean, variance, self.weight, self.bias, *settings)
        if counting:
            self.num_batches_tracked.assign(self.num_batches_tracked + 1)
        return y


class BatchNorm1d(_BatchNorm):
    """Normalise each channel of (m, channels) or (m, length, channels) over the batch.

    >>> list(BatchNorm1d(3).state_dict())
    ['weight', 'bias', 'running_mean', 'running_var', 'num_batches_tracked']
    """

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalise each channel of (m, height, width, channels) over the batch.

    >>> BatchNorm2d(3)(np.ones((2, 4, 4, 3))).shape
    (2, 4, 4, 3)
    """

    _ranks = (4,)


class GroupNorm(_Norm):
    """Normalise each group of channels within each example of (m, ..., channels).

    >>> GroupNorm(2, 6)(np.ones((1, 4, 4, 6))).shape
    (1, 4, 4, 6)
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        layout: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: {num_groups} groups do not divide {num_channels} channels"
            )
        super().__init__((num_channels,), affine, affine, dtype)
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.affine, self.layout = affine, chosen_layout(layout)

    def forward(self, input: Any) -> Tensor:
        x = as_tensor(input)
        check_channels("GroupNorm", x, (self.num_channels,), self.layout)
        return F.group_norm(x, self.num_groups, self.weight, self.bias, self.eps, self.layout)


class LayerNorm(_Norm):
    """Normalise over the last axes, whose shape is `normalized_shape`.

    >>> LayerNorm(2, eps=0)([1.0, 3.0]).tolist()
    [-1.0, 1.0]
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape = as_shape(normalized_shape)
        super().__init__(self.normalized_shape, elementwise_affine, bias, dtype)
        self.eps, self.elementwise_affine = eps, elementwise_affine

    def forward(self, input: Any) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    """Divide by the root mean square over the last axes, and scale.

    >>> RMSNorm(2)([3.0, -3.0]).tolist()
    [1.0, -1.0]
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape = as_shape(normalized_shape)
        super().__init__(self.normalized_shape, elementwise_affine, False, dtype)
        self.eps, self.elementwise_affine = eps, elementwise_affine

    def forward(self, input: Any) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)
