"""Scaled dot-product attention."""

import math
from typing import Any

import numpy as np

from autograd_lite._core import Value
from autograd_lite._core.dtypes import dtype_of, is_float
from autograd_lite._functions.activations import as_floating, softmax
from autograd_lite._ops.elementwise import cast, where
from autograd_lite._tensor.context import scoped
from autograd_lite._tensor.precision import widened
from autograd_lite._tensor.tensor import Tensor, as_value
from autograd_lite.errors import ShapeError, UnsupportedError
from autograd_lite.nn.functional.dense import broadcasts_to, dropout


def as_bias(mask: Any, dtype: np.dtype, masked_value: bool) -> Value:
    """A mask as an additive bias on the scores. `masked_value` is the boolean that hides a key."""
    mask = as_value(mask)
    if is_float(mask):
        return cast(mask, dtype)
    if mask.dtype != bool:
        raise UnsupportedError(
            f"an attention mask is boolean, or floats to add to the scores, not {mask.dtype}. "
            "For a mask of 0 and 1, pass mask == 1 or mask == 0."
        )
    return where(mask if masked_value else ~mask, dtype.type(-np.inf), dtype.type(0))


def attend(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    """The output and the attention weights. float16 is computed in float32."""
    weights, dtype = _weights(widened(q), widened(k), *options), dtype_of(q, k, v)
    out = weights @ widened(v)
    return (cast(out, dtype), cast(weights, dtype)) if dtype == np.float16 else (out, weights)


def _weights(
    q: Tensor, k: Tensor, bias: Value, is_causal: bool, dropout_p: float, scale: Any = None
) -> Tensor:
    """(..., L, S) weights, which are all 0 for a query that may see no key."""
    scores = (q @ k.mT) * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)
    if bias is not None and not (bias.ndim and broadcasts_to(bias.shape, scores.shape)):
        raise ShapeError(
            f"attention: a mask of shape {bias.shape} does not broadcast to the scores, "
            f"{scores.shape}."
        )
    causal = None
    if is_causal:
        causal = as_bias(np.tri(*scores.shape[-2:], dtype=bool), scores.dtype, masked_value=False)
    if bias is None:
        return dropout(softmax(scores if causal is None else scores + causal), dropout_p)
    bias = bias if causal is None else bias + causal
    fully_masked = (bias == -np.inf).all(axis=-1, keepdims=True)
    weights = softmax(scores + where(fully_masked, 0, bias))  # a row of only -inf would give NaN
    return dropout(where(fully_masked, 0, weights), dropout_p)


@scoped
def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(query @ key.mT * scale + mask) @ value.

    Args:
        query: (..., L, E).
        key: (..., S, E).
        value: (..., S, Ev).
        attn_mask: Broadcasts to (..., L, S): True where a query may look, or floats to add.
        is_causal: Query i sees only the keys up to i.
        scale: 1 / sqrt(E) by default.
        enable_gqa: Each head (axis -3) of `key` and `value` serves a group of the query's heads.

    >>> x = np.ones((2, 4, 5, 8))
    >>> scaled_dot_product_attention(x, x, x, is_causal=True).shape
    (2, 4, 5, 8)
    """
    q, k, v = as_floating(query), as_floating(key), as_floating(value)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(
            f"scaled_dot_product_attention: query {q.shape}, key {k.shape} and value {v.shape} "
            "must be (..., L, E), (..., S, E) and (..., S, Ev)."
        )
    if enable_gqa:
        if min(q.ndim, k.ndim, v.ndim) < 3 or any(q.shape[-3] % x.shape[-3] for x in (k, v)):
            raise ShapeError(
                f"scaled_dot_product_attention: the heads (axis -3) of key {k.shape} and value "
                f"{v.shape} must divide those of query {q.shape}."
            )
        k, v = (x.repeat(q.shape[-3] // x.shape[-3], axis=-3) for x in (k, v))
    bias = None if attn_mask is None else as_bias(attn_mask, q.dtype, masked_value=False)
    factor = scale if isinstance(scale, Tensor | None) else float(scale)
    return attend(q, k, v, bias, is_causal, dropout_p, factor)[0]
