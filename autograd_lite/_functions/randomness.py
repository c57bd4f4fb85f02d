"""Random numbers whose state is a tensor, so that a compiled step draws new ones on every call."""

import math
import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lite._core import Op, Shape, Value
from autograd_lite._objects.source import user_line
from autograd_lite._ops.elementwise import astype
from autograd_lite._tensor.context import context
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.errors import LimitError, TraceError

state = Tensor(np.frombuffer(os.urandom(8), np.uint64))
"""A counter of shape (1,). Saving it saves every future draw."""


def manual_seed(seed: int) -> None:
    """Fix initialisation, dropout and shuffling."""
    state.assign(np.uint64(operator.index(seed) % 2**64))


def next_key() -> Tensor:
    """Advance the state, and return 64 fresh bits (the SplitMix64 generator)."""
    key = state + np.uint64(0x9E3779B97F4A7C15)
    state.assign(key)
    key = mixed(key)
    for adapt in context.key_filters:
        key = adapt(key)
    return key


def mixed(key: Tensor) -> Tensor:
    """SplitMix64's output function, which turns neighbouring counters into unrelated keys."""
    key = (key ^ (key >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> 27)) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> 31)


def _fmix32(bits: Value) -> Value:
    """MurmurHash3's 32-bit finaliser: every input bit affects every output bit."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def _uniform(key: Value, shape: Shape) -> Value:
    word = np.dtype(np.uint32)
    low, high = astype(key, dtype=word), astype(key >> 32, dtype=word)
    # Each element's position, as row + column, so that no constant is as large as the result.
    columns = shape[-1] if shape else 1
    rows = np.arange(math.prod(shape[:-1]), dtype=word)[:, None] * np.uint32(columns)
    bits = _fmix32(_fmix32((low + rows) + np.arange(columns, dtype=word)) ^ high)
    return (astype(bits >> 8, dtype=np.dtype(np.float32)) * 2.0**-24).reshape(shape)


_uniform_op = Op("uniform", _uniform, operands="key", composite=True)


def uniform(shape: Shape) -> Tensor:
    """float32 numbers in [0, 1). This works inside `compile`."""
    if math.prod(shape) > 2**32:
        raise LimitError(f"cannot draw more than 2**32 random numbers at once (shape {shape})")
    return _uniform_op(next_key(), shape=tuple(shape))


def rand(*shape: int | Sequence[int], requires_grad: bool = False) -> Tensor:
    """float32 numbers in [0, 1), new on every call of a compiled function too.

    >>> rand(2, 3).shape, rand((2, 3)).shape
    ((2, 3), (2, 3))
    """
    sizes: Any = shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
    return uniform(tuple(map(operator.index, sizes))).requires_grad_(requires_grad)


def randn(*shape: int | Sequence[int], requires_grad: bool = False) -> Tensor:
    """Standard normal float32 numbers (by the Box-Muller transform), like `rand`.

    >>> randn(2, 3, requires_grad=True).is_leaf
    True
    """
    radius: Value = np.sqrt(-2 * np.log(1 - rand(*shape)))
    return (radius * np.cos(2 * math.pi * rand(*shape))).requires_grad_(requires_grad)


def generator() -> "np.random.Generator":
    """A NumPy generator seeded from the state, for initialisation and shuffling."""
    if context.recorder is not None:
        raise TraceError(
            f"{user_line()}\nThis initialises a layer or shuffles data. Do that outside."
        )
    return np.random.default_rng(next_key().item())
