"""Multi-head attention and the transformer encoder."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autograd_lite._core import Value
from autograd_lite._functions.activations import as_floating
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.errors import ShapeError
from autograd_lite.nn import functional as F
from autograd_lite.nn import init
from autograd_lite.nn.containers import ModuleList
from autograd_lite.nn.dense import Dropout, Linear
from autograd_lite.nn.functional.attention import as_bias, attend
from autograd_lite.nn.module import Module, blank
from autograd_lite.nn.normalization import LayerNorm


class MultiheadAttention(Module):
    """Attention in several heads, over (L, m, E), or (m, L, E) with `batch_first`, or (L, E).

    As in PyTorch, True in this layer's masks hides a key.

    >>> x = np.ones((5, 2, 8))
    >>> out, weights = MultiheadAttention(8, 4)(x, x, x)
    >>> out.shape, weights.shape
    ((5, 2, 8), (2, 5, 5))
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        if num_heads < 1 or embed_dim < 1 or embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: {num_heads} heads do not divide {embed_dim}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.dropout, self.batch_first = dropout, batch_first
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim

        def weight(rows: int, columns: int, wanted: bool) -> Any:
            return init.xavier_uniform_(blank(rows, columns, dtype=dtype)) if wanted else None

        packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = weight(3 * embed_dim, embed_dim, packed)
        self.q_proj_weight = weight(embed_dim, embed_dim, not packed)
        self.k_proj_weight = weight(embed_dim, self.kdim, not packed)
        self.v_proj_weight = weight(embed_dim, self.vdim, not packed)
        self.in_proj_bias = blank(3 * embed_dim, dtype=dtype) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype=dtype)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def _project(self, query: Any, key: Any, value: Any) -> list[Tensor]:
        thirds = [slice(i * self.embed_dim, (i + 1) * self.embed_dim) for i in range(3)]
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and query is key is value:
            qkv = F.linear(query, packed, bias)
            return [qkv[..., third] for third in thirds]
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        return [
            F.linear(
                x, w if packed is None else packed[third], None if bias is None else bias[third]
            )
            for x, w, third in zip((query, key, value), separate, thirds, strict=True)
        ]

    def _heads(self, x: Tensor) -> Tensor:
        """A projected sequence as (m, heads, length, head_dim)."""
        x = x[None] if x.ndim == 2 else x if self.batch_first else x.swapaxes(0, 1)
        return x.reshape(*x.shape[:2], self.num_heads, self.head_dim).swapaxes(1, 2)

    def _bias(self, q: Tensor, k: Tensor, attn_mask: Any, key_padding_mask: Any) -> Value:
        (batch, heads, queries, _), keys, bias = q.shape, k.shape[2], None
        if attn_mask is not None:
            bias = as_bias(attn_mask, q.dtype, masked_value=True)
            if bias.shape not in [(queries, keys), (batch * heads, queries, keys)]:
                raise ShapeError(
                    f"MultiheadAttention: attn_mask has shape {bias.shape}, but must be "
                    f"{queries, keys} or {batch * heads, queries, keys}. Check batch_first."
                )
            bias = bias if bias.ndim == 2 else bias.reshape(batch, heads, queries, keys)
        if key_padding_mask is not None:
            padding = as_bias(key_padding_mask, q.dtype, masked_value=True)
            if (1, *padding.shape)[-2:] != (batch, keys) or padding.ndim > 2:
                raise ShapeError(
                    f"MultiheadAttention: key_padding_mask has shape {padding.shape}, but must be "
                    f"{batch, keys}. Check batch_first."
                )
            padding = padding.reshape(batch, 1, 1, keys)
            bias = padding if bias is None else bias + padding
        return bias

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Any]:
        """The output, and the (m, L, S) weights: (m, heads, L, S) if not averaged, or None."""
        shapes = [np.shape(x) for x in (query, key, value)]
        rank, batch_axis = len(shapes[0]), 0 if self.batch_first else 1
        if (
            rank not in (2, 3)
            or len(shapes[1]) != rank
            or shapes[1][:-1] != shapes[2][:-1]
            or (rank == 3 and shapes[0][batch_axis] != shapes[1][batch_axis])
        ):
            raise ShapeError(
                f"MultiheadAttention: query, key and value of shapes {shapes} must share a batch "
                f"size (batch_first={self.batch_first}), and key and value a length."
            )
        q, k, v = map(self._heads, self._project(query, key, value))
        bias = self._bias(q, k, attn_mask, key_padding_mask)
        causal = is_causal and attn_mask is None  # beside a mask, it is only PyTorch's hint
        heads, weights = attend(q, k, v, bias, causal, self.dropout if self.training else 0.0)
        heads = heads.transpose((0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3))
        out = self.out_proj(heads.reshape(shapes[0]))
        if not need_weights:
            return out, None
        weights = weights.mean(axis=1) if average_attn_weights else weights
        return out, weights if rank == 3 else weights[0]


class TransformerEncoderLayer(Module):
    """Self-attention and a two-layer network, each with a residual connection and a layer norm.

    >>> TransformerEncoderLayer(8, 2, 16, batch_first=True)(np.ones((2, 5, 8))).shape
    (2, 5, 8)
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        if not callable(activation) and activation not in ("relu", "gelu"):
            raise ValueError(f'activation must be "relu", "gelu" or a function, not {activation!r}')
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype
        )
        self.linear1 = Linear(d_model, dim_feedforward, bias, dtype=dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, dtype=dtype)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)
        self.activation = activation if callable(activation) else getattr(F, activation)
        self.norm_first = norm_first

    def extra_repr(self) -> str:
        return "norm_first=True" * self.norm_first

    def forward(
        self,
        src: Any,
        src_mask: Any = None,
        src_key_padding_mask: Any = None,
        is_causal: bool = False,
    ) -> Tensor:
        def attend(x: Tensor) -> Tensor:
            out, _ = self.self_attn(x, x, x, src_key_padding_mask, False, src_mask, True, is_causal)
            return self.dropout1(out)

        def feed_forward(x: Tensor) -> Tensor:
            return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))

        x = as_floating(src)
        for block, norm in [(attend, self.norm1), (feed_forward, self.norm2)]:
            x = x + block(norm(x)) if self.norm_first else norm(x + block(x))
        return x


class TransformerEncoder(Module):
    """`num_layers` copies of a layer, and then `norm` if there is one.

    >>> len(TransformerEncoder(TransformerEncoderLayer(8, 2, 16), 3).layers)
    3
    """

    def __init__(self, encoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        src: Any,
        mask: Any = None,
        src_key_padding_mask: Any = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask, bool(is_causal))
        return src if self.norm is None else self.norm(src)
