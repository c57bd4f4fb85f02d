"""The activation functions of `functional`, as layers.

>>> LeakyReLU(0.5)([-1.0, 2.0])
Tensor([-0.5,  2. ])
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from autograd_lite._tensor.tensor import Tensor
from autograd_lite.nn import functional as F
from autograd_lite.nn.module import Module


@dataclass(eq=False, repr=False)
class _InPlace(Module):
    _function: ClassVar[Any]
    inplace: bool = False

    def forward(self, input: Any) -> Tensor:
        return self._function(input, self.inplace)


class ReLU(_InPlace):
    """max(x, 0)."""

    _function = staticmethod(F.relu)


class Sigmoid(Module):
    """1 / (1 + exp(-x))."""

    def forward(self, input: Any) -> Tensor:
        return F.sigmoid(input)


class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, input: Any) -> Tensor:
        return F.tanh(input)


@dataclass(eq=False, repr=False)
class GELU(Module):
    """x times the normal distribution function at x."""

    approximate: str = "none"

    def forward(self, input: Any) -> Tensor:
        return F.gelu(input, self.approximate)


@dataclass(eq=False, repr=False)
class LeakyReLU(Module):
    """x where it is positive, and negative_slope * x elsewhere."""

    negative_slope: float = 0.01
    inplace: bool = False

    def forward(self, input: Any) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


@dataclass(eq=False, repr=False)
class Hardtanh(Module):
    """x clipped to a range."""

    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False

    def forward(self, input: Any) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class ReLU6(_InPlace):
    """x clipped to [0, 6]."""

    _function = staticmethod(F.relu6)


class Hardsigmoid(_InPlace):
    """relu6(x + 3) / 6."""

    _function = staticmethod(F.hardsigmoid)


class Hardswish(_InPlace):
    """x * hardsigmoid(x)."""

    _function = staticmethod(F.hardswish)


@dataclass(eq=False, repr=False)
class ELU(Module):
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, input: Any) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)


class SELU(_InPlace):
    """The scaled ELU that keeps mean 0 and variance 1."""

    _function = staticmethod(F.selu)


class SiLU(_InPlace):
    """x * sigmoid(x)."""

    _function = staticmethod(F.silu)


class Mish(_InPlace):
    """x * tanh(softplus(x))."""

    _function = staticmethod(F.mish)


class LogSigmoid(Module):
    """log(sigmoid(x))."""

    def forward(self, input: Any) -> Tensor:
        return F.logsigmoid(input)


@dataclass(eq=False, repr=False)
class Softplus(Module):
    """log(1 + exp(beta * x)) / beta."""

    beta: float = 1.0
    threshold: float = 20.0

    def forward(self, input: Any) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


@dataclass(eq=False, repr=False)
class Softmax(Module):
    """exp(x) / sum(exp(x)) along `dim`."""

    dim: int | None = None

    def forward(self, input: Any) -> Tensor:
        return F.softmax(input, self.dim)


@dataclass(eq=False, repr=False)
class LogSoftmax(Module):
    """x - logsumexp(x) along `dim`."""

    dim: int | None = None

    def forward(self, input: Any) -> Tensor:
        return F.log_softmax(input, self.dim)
