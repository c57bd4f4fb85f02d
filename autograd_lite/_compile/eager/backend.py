"""The backend that the package installs: it offers large operations to the compiler."""

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy import ndarray

from autograd_lite._core import Op, Options, Value
from autograd_lite._ops.convolution import conv, conv_filter_grad, conv_input_grad
from autograd_lite._ops.elementwise import add
from autograd_lite._tensor.context import context
from autograd_lite._tensor.deferred import Deferred, computed
from autograd_lite._tensor.dispatch import PrimitiveBackend

# A graph is built and freed on every step. glibc would hand its memory back to the system each
# time, and fault it in again, unless it has once seen a block this large come and go.
np.empty(30 * 2**20, np.uint8)


@functools.cache
def _kernels() -> ModuleType:
    from autograd_lite._compile.eager import kernels  # a small program never loads the compiler

    return kernels


class KernelBackend(PrimitiveBackend):
    __slots__ = ()
    threshold = 16384  # elements, or an eighth of that for a heavy operation
    heavy = frozenset([conv, conv_filter_grad, conv_input_grad])

    def run(self, op: Op, arrays: Sequence[Value], options: Options) -> Value:
        large = self.threshold / 8 if op in self.heavy else self.threshold
        for x in arrays:
            if type(x) is ndarray and x.size >= large:
                if (out := _kernels().forward(op, arrays, options)) is not None:
                    return out
                break
        return op.forward(*arrays, **options) if options else op.forward(*arrays)

    def pull_back(self, node: Any, g: Value) -> list[Value] | None:
        large = self.threshold / 8 if node.op in self.heavy else self.threshold
        for x in (g, *node.saved):
            if type(x) is Deferred and context.deferral is None:  # a compiled function saved it
                node.saved = [*map(computed, node.saved)]
                return None if x is g else self.pull_back(node, g)
            if type(x) is ndarray and x.size >= large:
                return _kernels().backward(node, g)
        return None

    def add(self, a: Value, b: Value) -> Value:
        return a + b if b.size < self.threshold else add(a, b)
