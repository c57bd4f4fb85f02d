"""`ag.foo`: NumPy's function, with a tensor as the result even if no argument was one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lite._tensor.overrides import refuse_pytorch_keywords
from autograd_lite._tensor.tensor import Tensor, as_tensor


def _public(function: Any) -> Callable[..., Tensor]:
    def public(*args: Any, **kwargs: Any) -> Tensor:
        if kwargs:
            refuse_pytorch_keywords(function.__name__, kwargs)
        return as_tensor(function(*args, **kwargs))

    public.__name__ = public.__qualname__ = function.__name__
    public.__doc__ = f"As `numpy.{function.__name__}`, on tensors."
    return public


abs = _public(np.abs)
add = _public(np.add)
concatenate = _public(np.concatenate)
divide = _public(np.divide)
exp = _public(np.exp)
log = _public(np.log)
matmul = _public(np.matmul)
max = _public(np.max)
maximum = _public(np.maximum)
mean = _public(np.mean)
min = _public(np.min)
minimum = _public(np.minimum)
multiply = _public(np.multiply)
negative = _public(np.negative)
ones = _public(np.ones)
power = _public(np.power)
reshape = _public(np.reshape)
sqrt = _public(np.sqrt)
stack = _public(np.stack)
subtract = _public(np.subtract)
sum = _public(np.sum)
tanh = _public(np.tanh)
transpose = _public(np.transpose)
where = _public(np.where)
zeros = _public(np.zeros)
