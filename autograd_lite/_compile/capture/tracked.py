"""A compiled call as one node of the graph, so that `backward()` passes through it."""

from typing import Any

import numpy as np

from autograd_lite._compile.runtime.executable import Executable
from autograd_lite._core import OUTPUT, BaseTensor, Op, output_options
from autograd_lite._program.program import Program
from autograd_lite._tensor.labels import LabelledNode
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
        if residuals is None or any(isinstance(g, BaseTensor) for g in gradients):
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
        node = LabelledNode(shapes, dtypes, self._op, {}, sources, [True] * len(leaves), saved)
        for i, result in enumerate(results):
            shape, dtype = result.shape, result.dtype
            result._adopt(
                LabelledNode(shape, dtype, OUTPUT, output_options(i), (node,), (True,), [])
            )
