"""A compiled call as one node of the graph, so that `backward()` passes through it."""

from typing import Any

import numpy as np

from autograd_lite._compile.executable import Executable
from autograd_lite._graph.mode import mode
from autograd_lite._graph.node import OUTPUT, Node, output_options
from autograd_lite._graph.program import Program
from autograd_lite._ops.op import Interceptor, Op
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.errors import GradientError


class CompiledBackward:
    """The compiled backward pass of a function whose results are tracked."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._op = Op(
            "compiled", lambda: None, backward=lambda g, out: self._run(g, out), multiple=True
        )
        self._executable: Executable | None = None

    def _run(self, gradients: tuple[Any, ...], residuals: list[Any] | None) -> list[np.ndarray]:
        if residuals is None or any(isinstance(g, Interceptor) for g in gradients):
            raise GradientError(
                "a compiled function's backward pass has no formulas. Call the plain function."
            )
        self._executable = self._executable or Executable(self._program)
        return self._executable([*residuals, *gradients])

    def attach(self, results: list[Tensor], leaves: list[Tensor], residuals: list[Any]) -> None:
        """Make the results one node of the graph."""
        shapes, dtypes = tuple(r.shape for r in results), tuple(r.dtype for r in results)
        sources = [leaf._node for leaf in leaves]
        saved = [*[None] * len(leaves), residuals]
        node = Node(shapes, dtypes, self._op, {}, sources, [True] * len(leaves), saved, mode.scope)
        for i, result in enumerate(results):
            shape, dtype = result.shape, result.dtype
            result._adopt(
                Node(shape, dtype, OUTPUT, output_options(i), (node,), (True,), [], mode.scope)
            )
