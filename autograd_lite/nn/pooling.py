"""The pooling functions of `functional`, as layers.

>>> import numpy as np
>>> MaxPool2d(2)(np.ones((1, 28, 28, 6))).shape
(1, 14, 14, 6)
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from autograd_lite._functions.layouts import chosen_layout
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.nn import functional as F
from autograd_lite.nn.module import Module


@dataclass(eq=False, repr=False)
class _Pooling(Module):
    layout: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self.layout = chosen_layout(self.layout)


@dataclass(eq=False, repr=False)
class _MaxPool(_Pooling):
    _function: ClassVar[Any]
    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    dilation: Any = 1
    return_indices: bool = False
    ceil_mode: bool = False

    def forward(self, input: Any) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return self._function(input, *window, self.ceil_mode, self.return_indices, self.layout)


class MaxPool1d(_MaxPool):
    """The largest value in each window of (m, length, channels)."""

    _function = staticmethod(F.max_pool1d)


class MaxPool2d(_MaxPool):
    """The largest value in each window of (m, height, width, channels)."""

    _function = staticmethod(F.max_pool2d)


@dataclass(eq=False, repr=False)
class _AvgPool(_Pooling):
    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    ceil_mode: bool = False
    count_include_pad: bool = True

    def _settings(self) -> tuple[Any, Any, Any, bool, bool]:
        return self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad


class AvgPool1d(_AvgPool):
    """The mean of each window of (m, length, channels)."""

    def forward(self, input: Any) -> Tensor:
        return F.avg_pool1d(input, *self._settings(), self.layout)


@dataclass(eq=False, repr=False)
class AvgPool2d(_AvgPool):
    """The mean of each window of (m, height, width, channels)."""

    divisor_override: int | None = None

    def forward(self, input: Any) -> Tensor:
        return F.avg_pool2d(input, *self._settings(), self.divisor_override, self.layout)


@dataclass(eq=False, repr=False)
class AdaptiveAvgPool1d(_Pooling):
    """Average (m, length, channels) down to the length `output_size`."""

    output_size: int

    def forward(self, input: Any) -> Tensor:
        return F.adaptive_avg_pool1d(input, self.output_size, self.layout)


@dataclass(eq=False, repr=False)
class AdaptiveAvgPool2d(_Pooling):
    """Average (m, height, width, channels) down to `output_size`."""

    output_size: Any

    def forward(self, input: Any) -> Tensor:
        return F.adaptive_avg_pool2d(input, self.output_size, self.layout)
