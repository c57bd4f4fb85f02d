"""Activations that NumPy lacks."""

from typing import Any

import numpy as np

from autograd_lite._core.dtypes import is_inexact
from autograd_lite._numpy.reductions import Axis, as_axes
from autograd_lite._ops import elementwise
from autograd_lite._ops import softmax as ops
from autograd_lite._tensor.overrides import refuse_pytorch_keywords
from autograd_lite._tensor.precision import in_float32
from autograd_lite._tensor.tensor import Tensor, as_tensor
from autograd_lite.errors import UnsupportedError


def as_floating(x: Any) -> Tensor:
    """`x` as a tensor, with integers and booleans turned into float64."""
    tensor = as_tensor(x)
    return tensor if is_inexact(tensor) else tensor.astype(np.float64)


def _refuse(name: str, keywords: dict[str, Any]) -> None:
    refuse_pytorch_keywords(name, keywords)
    raise UnsupportedError(f"{name}: unexpected keyword {next(iter(keywords))}=")


def relu(x: Any) -> Tensor:
    """max(x, 0), with gradient 0 at 0.

    >>> relu([-1.0, 2.0])
    Tensor([0., 2.])
    """
    return elementwise.relu(as_tensor(x))


def sigmoid(x: Any) -> Tensor:
    """1 / (1 + exp(-x)).

    >>> sigmoid([-1000.0, 0.0])
    Tensor([0. , 0.5])
    """
    return elementwise.sigmoid(as_floating(x))


@in_float32()
def softmax(x: Any, axis: Axis = -1, **unknown: Any) -> Tensor:
    """exp(x) / sum(exp(x)) along `axis`.

    >>> softmax([1000.0, 1000.0])
    Tensor([0.5, 0.5])
    """
    if unknown:
        _refuse("softmax", unknown)
    x = as_floating(x)
    return ops.softmax(x, axis=as_axes(axis, x.ndim))


@in_float32()
def log_softmax(x: Any, axis: Axis = -1, **unknown: Any) -> Tensor:
    """x - logsumexp(x) along `axis`.

    >>> log_softmax([1000.0, -1000.0])
    Tensor([    0., -2000.])
    """
    if unknown:
        _refuse("log_softmax", unknown)
    x = as_floating(x)
    return ops.log_softmax(x, axis=as_axes(axis, x.ndim))


@in_float32()
def logsumexp(x: Any, axis: Axis = None, keepdims: bool = False, **unknown: Any) -> Tensor:
    """log(sum(exp(x))) along `axis`.

    >>> logsumexp([1000.0, -np.inf])
    Tensor(1000.)
    """
    if unknown:
        _refuse("logsumexp", unknown)
    x = as_floating(x)
    return ops.logsumexp(x, axis=as_axes(axis, x.ndim), keepdims=keepdims)
