"""Matrix products."""

import numpy as np

from autograd_lite._graph.mode import scoped
from autograd_lite._ops import products as ops
from autograd_lite._ops.op import Value
from autograd_lite._ops.shapes import reshape
from autograd_lite._tensor.overrides import implements
from autograd_lite._tensor.tensor import as_value
from autograd_lite.errors import ShapeError


@implements(np.matmul)
def _matmul(a: Value, b: Value) -> Value:
    a, b = as_value(a), as_value(b)
    return ops.matmul(a, b) if a.ndim > 1 and b.ndim > 1 else matmul(a, b)


@scoped
def matmul(a: Value, b: Value) -> Value:
    """With a vector on either side: a row on the left, a column on the right."""
    if problem := ops.matmul_hint(a.shape, b.shape):
        raise ShapeError(f"matmul: {problem}")
    out = ops.matmul(
        reshape(a, shape=(1, *a.shape)) if a.ndim == 1 else a,
        reshape(b, shape=(*b.shape, 1)) if b.ndim == 1 else b,
    )
    return reshape(out, shape=out.shape[:-2] + a.shape[-2:-1] + b.shape[1:][-1:])
