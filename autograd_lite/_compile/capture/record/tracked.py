"""A replay's results as nodes of the graph, so that `backward()` passes through them.

Results that share part of their graph are one node, whose backward pass is a program of its own.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from autograd_lite._compile.runtime.executable import Executable
from autograd_lite._core import OUTPUT, BaseTensor, Node, Op, backward, conjugated, output_options
from autograd_lite._program.program import Program, Var
from autograd_lite._program.recorder import Capture, Recorder
from autograd_lite._tensor.labels import LabelledNode
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.errors import GradientError

_NOT_FILLED = np.dtype(int)  # the core gives zeros for an unused output only if it is a float


class CompiledBackward:
    """The backward pass of some results.

    Attributes:
        results: Their positions among the tracked ones.
        leaves: The tensors from outside that they depend on.
        residuals: What the pass needs from the forward program.
    """

    def __init__(
        self, recorder: Recorder, nodes: dict[int, Node], masks: dict[Node, int], leaves: Any
    ) -> None:
        program = recorder.program
        inputs, steps = len(program.inputs), len(program.instructions)
        seeds = {node: recorder.input(np.ones(node.shape, node.dtype)) for node in nodes.values()}
        inner = {node: i for i, node in nodes.items() if masks[node] != 1 << i}
        try:
            starts = [(node, conjugated(g)) for node, g in seeds.items()]
            found = backward(starts, lambda x: x in leaves or x in inner, retain_graph=True)
            found = {node: conjugated(g) for node, g in found.items()}
            ends = [node for node in found if node in leaves]
            gradients = [found[x] for x in ends] + [conjugated(found[x] - seeds[x]) for x in inner]
            outputs = [*map(recorder.operand, gradients)]
            self._program = Program(program.inputs[inputs:], program.instructions[steps:], outputs)
        finally:
            del program.inputs[inputs:], program.instructions[steps:]
        self.results = list(nodes)
        self.leaves: list[Capture] = [leaves[node] for node in ends]
        self.residuals = _take_residuals(program, self._program)
        self._seeds = [(node.shape, node.dtype) for node in seeds]
        self._inner = [self.results.index(i) for i in inner.values()]
        # Per output of the program: the results whose gradients reach it.
        self._masks = [masks[x] for x in ends] + [masks[x] ^ 1 << i for x, i in inner.items()]
        self._op = Op(
            "compiled", lambda: None, backward=lambda g, out: self._run(g, out), multiple=True
        )
        self._executable: Executable | None = None

    def _run(self, gradients: Sequence[Any], saved: Any) -> list[Any]:
        if saved is None or any(isinstance(g, BaseTensor) for g in gradients):
            raise GradientError(
                "a compiled function's backward pass has no formulas. Call the plain function."
            )
        residuals, owners = saved
        used = sum(1 << i for i, g in zip(self.results, gradients, strict=True) if g is not None)
        seeds = [
            np.zeros(*x) if g is None else g for x, g in zip(self._seeds, gradients, strict=True)
        ]
        self._executable = self._executable or Executable(self._program)
        outputs = zip(self._executable([*residuals, *seeds]), self._masks, strict=True)
        found = [g if mask & used else None for g, mask in outputs]
        for owner, g in zip(owners, found[len(self.leaves) :], strict=True):
            if g is not None and (tensor := owner()) is not None:  # another result depends on it
                tensor._add_to_grad(g)
        return found[: len(self.leaves)]

    def attach(self, results: list[Tensor], leaves: list[Tensor], residuals: list[Any]) -> None:
        """Make the results one node of the graph."""
        shapes, dtypes = tuple(r.shape for r in results), (_NOT_FILLED,) * len(results)
        sources = [leaf._node for leaf in leaves]
        owners: list[Any] = []
        saved = [*[None] * len(leaves), [residuals, owners]]
        node = LabelledNode(shapes, dtypes, self._op, {}, sources, [True] * len(leaves), saved)
        for i, result in enumerate(results):
            shape, dtype = result.shape, result.dtype
            result._adopt(
                LabelledNode(shape, dtype, OUTPUT, output_options(i), (node,), (True,), [])
            )
        owners += [results[i]._node.owner for i in self._inner]


def record_backward(recorder: Recorder, nodes: Sequence[Node]) -> list[CompiledBackward]:
    """The backward passes of the results that have these nodes."""
    captures = recorder.captures.values()
    leaves = {node: x for x in captures for node in (x.node, x.shadow._node) if node}
    masks = _dependent_results(nodes)
    groups: list[int] = []
    for mask in {mask for node, mask in masks.items() if node.op is not None}:
        for other in [group for group in groups if group & mask]:
            groups.remove(other)
            mask |= other
        groups.append(mask)
    passes = []
    for group in sorted(groups):
        if not any(node.freed and mask & group for node, mask in masks.items()):  # or it raises
            members = {i: node for i, node in enumerate(nodes) if group >> i & 1}
            passes.append(CompiledBackward(recorder, members, masks, leaves))
    return passes


def _dependent_results(nodes: Sequence[Node]) -> dict[Node, int]:
    """For each node of the graph, a bit for each result that depends on it."""
    masks: dict[Node, int] = {node: 1 << i for i, node in enumerate(nodes)}
    graph = list(masks)
    for node in graph:  # which grows
        new = [x for x in dict.fromkeys(_sources(node)) if x not in masks]
        masks.update(dict.fromkeys(new, 0))
        graph += new
    for node in sorted(graph, key=attrgetter("order")):
        for source in _sources(node):
            masks[source] |= masks[node]
    return masks


def _sources(node: Node) -> list[Node]:
    return [x for x, wanted in zip(node.inputs, node.wanted, strict=True) if wanted]


def _take_residuals(forward: Program, reverse: Program) -> list[Var]:
    """Make what `reverse` needs from `forward` its first inputs, and return those.

    Views are taken again in the backward pass, so that only what they show is kept.
    """
    own = {*reverse.inputs, *[var for step in reverse.instructions for var in step.outputs]}
    needed = {x: None for step in reverse.instructions for x in step.variables() if x not in own}
    needed |= {x: None for x in reverse.outputs if type(x) is Var and x not in own}
    for step in reversed(forward.instructions):
        if step.op.view and step.outputs[0] in needed:
            del needed[step.outputs[0]]
            needed |= dict.fromkeys(step.variables())
            reverse.instructions.insert(0, step)
    reverse.inputs[:0] = needed
    return list(needed)
