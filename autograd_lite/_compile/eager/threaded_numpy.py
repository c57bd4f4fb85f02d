"""Sharing a slow NumPy call among the threads, for an operation that has no generated code.

NumPy releases the GIL while it computes. The parts depend on the shapes alone.
"""

import math
from collections.abc import Sequence
from contextvars import copy_context
from functools import partial
from itertools import pairwise, starmap

import numpy as np

from autograd_lite._compile.ir.elementwise import SCALAR_CODE
from autograd_lite._compile.rewrite import fourier
from autograd_lite._compile.runtime import threads
from autograd_lite._core import ELEMENTWISE, Op, Options, Value, shape_of
from autograd_lite._numpy import scipy_special
from autograd_lite._ops import sorting, special
from autograd_lite._ops.indexing import along

# The elements in a part that is worth the 60 microseconds of waking a thread and waiting for it.
PART, QUICK_PART = 2**14, 2**17
# Besides the ufuncs. Each is elementwise, or has one operand and works along its `axis` option.
_SLOW = {sorting.argsort, sorting.argpartition, special.bessel_i, *fourier.RULES}


def forward(op: Op, arrays: Sequence[Value], options: Options) -> np.ndarray | None:
    """The operation's result, or None if it should be one call."""
    ufunc = op.forward if type(op.forward) is np.ufunc and op.family is ELEMENTWISE else None
    rare = ufunc and (ufunc not in SCALAR_CODE or SCALAR_CODE[ufunc].costly)
    if not (rare or op in _SLOW or (op in scipy_special.OPS and scipy_special.ignores_errors())):
        return None
    shape = np.broadcast_shapes(*map(shape_of, arrays))
    count = min(threads.count, math.prod(shape) // (QUICK_PART if ufunc else PART))
    axes = [i for i, size in enumerate(shape) if size >= count and i != options.get("axis")]
    if count < 2 or not axes:
        return None
    # The outermost axis in memory that is long enough to cut evenly, or else the longest.
    strides = next((x.strides for x in arrays if shape_of(x) == shape), shape)
    axis = max(axes, key=lambda i: (min(shape[i], 8 * count), abs(strides[i])))

    def operands(part: slice) -> list[Value]:
        key = (..., part, *[slice(None)] * (len(shape) - axis - 1))
        return [x[key] if _spans(x, axis - len(shape)) else x for x in arrays]

    def compute(part: slice) -> None:
        if ufunc:
            ufunc(*operands(part), out=out[along(axis, part)])
        else:
            out[along(axis, part)] = op.forward(*operands(part), **options)

    from autograd_lite._compile.runtime.thread_pool import pool  # loads LLVM

    empty = op.forward(*operands(slice(0)), **options)
    out = np.empty_like(empty, shape=(*empty.shape[:axis], shape[axis], *empty.shape[axis + 1 :]))
    parts = starmap(slice, pairwise(shape[axis] * i // count for i in range(count + 1)))
    # np.errstate lives in the context.
    pool().share([partial(copy_context().run, compute, part) for part in parts])
    return out


def _spans(x: Value, axis: int) -> bool:
    """Whether an operand varies along this axis, which counts from the end."""
    return len(shape_of(x)) >= -axis and x.shape[axis] > 1
