"""Convolutional layers. See `functional` for the shapes of data and filters in each layout."""

from typing import Any, ClassVar

from numpy.typing import DTypeLike

from autograd_lite._functions.images import IntOrPair, as_pair
from autograd_lite._functions.layouts import chosen_layout
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.nn import functional as F
from autograd_lite.nn import init
from autograd_lite.nn.functional.images import as_single
from autograd_lite.nn.module import Module, blank


class _Convolution(Module):
    _function: ClassVar[Any]
    _axes: ClassVar[int] = 2
    _transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: IntOrPair | str = 0,
        dilation: IntOrPair = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        layout: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: groups={groups} must divide {in_channels} and {out_channels} channels"
            )
        size = as_single(kernel_size) if self._axes == 1 else kernel_size
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = as_pair(f"{name}: kernel_size", size, 1)[: self._axes]
        self.stride: Any = stride
        self.padding: Any = padding
        self.dilation: Any = dilation
        self.groups, self.layout = groups, chosen_layout(layout)
        full, split = (
            (in_channels, out_channels) if self._transposed else (out_channels, in_channels)
        )
        if self.layout == "NCHW":
            self.weight = blank(full, split // groups, *self.kernel_size, dtype=dtype)
        else:
            self.weight = init.Filters(blank(*self.kernel_size, split // groups, full, dtype=dtype))
        self.bias = blank(out_channels, dtype=dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new starting values."""
        init.default_(self.weight, self.bias)

    def forward(self, input: Any) -> Tensor:
        geometry = self.stride, self.padding, self.dilation
        return self._function(input, self.weight, self.bias, *geometry, self.groups, self.layout)


class Conv1d(_Convolution):
    """(m, length, in_channels) to (m, new length, out_channels).

    >>> import numpy as np
    >>> Conv1d(3, 8, 5)(np.ones((2, 20, 3))).shape
    (2, 16, 8)
    """

    _axes = 1
    _function = staticmethod(F.conv1d)


class Conv2d(_Convolution):
    """(m, height, width, in_channels) to (m, new height, new width, out_channels).

    >>> sum(p.size for p in Conv2d(3, 10, 3).parameters())
    280
    """

    _function = staticmethod(F.conv2d)


class ConvTranspose2d(_Convolution):
    """A convolution run backwards, which enlarges images.

    >>> import numpy as np
    >>> ConvTranspose2d(3, 8, 2, stride=2)(np.ones((1, 4, 4, 3))).shape
    (1, 8, 8, 8)
    """

    _transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: IntOrPair = 0,
        output_padding: IntOrPair = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: IntOrPair = 1,
        *,
        layout: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        geometry = kernel_size, stride, padding, dilation
        super().__init__(
            in_channels, out_channels, *geometry, groups, bias, layout=layout, dtype=dtype
        )
        self.output_padding = output_padding

    def forward(self, input: Any) -> Tensor:
        geometry = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return F.conv_transpose2d(input, self.weight, self.bias, *geometry, self.layout)
