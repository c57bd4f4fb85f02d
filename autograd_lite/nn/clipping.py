"""Gradient clipping. PyTorch keeps it in `nn.utils`, which is this module's other name."""

import functools
import math
from collections.abc import Iterable

import numpy as np

from autograd_lite._core.dtypes import is_complex
from autograd_lite._ops.elementwise import isfinite, maximum, minimum, require, sqrt
from autograd_lite._tensor.grad_mode import no_grad
from autograd_lite._tensor.precision import widened
from autograd_lite._tensor.tensor import Tensor


def _with_gradients(name: str, parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else list(dict.fromkeys(parameters))
    if not listed:
        raise ValueError(
            f"{name} got no parameters. model.parameters() can be read only once, so call it "
            "again for each use."
        )
    return [parameter for parameter in listed if parameter.grad is not None]


def _not_finite(found: np.ndarray) -> Exception:
    return RuntimeError(f"clip_grad_norm_: the norm of the gradients is {found[0]}")


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale all gradients alike so that their joint norm is at most `max_norm`.

    Returns the norm that they had, in float32 if they are float16.

    >>> w = Tensor([0.0, 0.0], requires_grad=True)
    >>> w.grad = [3.0, 4.0]
    >>> clip_grad_norm_([w], 1.0).item(), w.grad.numpy().round(3)
    (5.0, array([0.6, 0.8]))
    """
    if not norm_type > 0:
        raise ValueError(f"clip_grad_norm_: norm_type must be positive, not {norm_type}")
    params = _with_gradients("clip_grad_norm_", parameters)
    grads = [widened(p.grad) for p in params if p.size]
    if not grads:
        return Tensor(0.0)
    if norm_type == math.inf:
        norm = functools.reduce(maximum, [abs(g).max() for g in grads])
    elif norm_type == 2:
        norm = sqrt(sum((abs(g) ** 2 if is_complex(g) else g * g).sum() for g in grads))
    else:
        norm = sum((abs(g) ** norm_type).sum() for g in grads) ** (1 / norm_type)
    if error_if_nonfinite:
        norm = require(norm, isfinite(norm), error=_not_finite)
    scale = minimum(max_norm / (norm + 1e-6), 1)
    for parameter in params:
        parameter.grad = parameter.grad * scale
    return norm


@no_grad()
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Clip every element of every gradient to [-clip_value, clip_value].

    >>> w = Tensor([0.0, 0.0], requires_grad=True)
    >>> w.grad = [3.0, -0.5]
    >>> clip_grad_value_([w], 1.0)
    >>> w.grad
    Tensor([ 1. , -0.5])
    """
    for parameter in _with_gradients("clip_grad_value_", parameters):
        parameter.grad = minimum(maximum(parameter.grad, -clip_value), clip_value)
