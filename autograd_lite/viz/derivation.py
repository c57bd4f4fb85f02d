"""Both passes as a `Program`, got by running the engine's own backward pass under a recorder."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lite._core import FREED, OUTPUT, Observer, Op, Options, Value, backward, mode
from autograd_lite._ops.windows import max_pool
from autograd_lite._program.program import Var
from autograd_lite._program.recorder import Recorder
from autograd_lite._tensor.context import context
from autograd_lite._tensor.labels import LabelledNode
from autograd_lite._transforms.checkpoint import recomputed, replay
from autograd_lite.errors import LimitError, UnsupportedError
from autograd_lite.viz.graph import Graph, Item, is_tuple

MAX_OPERATIONS = 10_000


class _ShapeRecorder(Recorder):
    """The graph's values may be gone, so unknown shapes are found with made-up operands."""

    def _try_out(self, op: Op, operands: list[Any], options: Options) -> list[Var]:
        random = np.random.default_rng(0)  # in (0, 1): a valid index, and a matrix with an inverse
        samples = [
            np.asarray(random.random(x.shape), x.dtype) if type(x) is Var else x for x in operands
        ]
        with context.setting(recorder=None), mode.setting(observers=()), np.errstate(all="ignore"):
            out = op(*samples, **options)
        return [Var(np.shape(x), np.result_type(x)) for x in (out if op.multiple else [out])]


class Derivation(Observer):
    """The forward and backward pass of a graph, as instructions over variables.

    With `expand`, composite operations are replaced by their parts.

    Attributes:
        values, gradients: Per item, its `Var` (or a constant array).
        contributions: Per (operation, position), the gradient that it gives to that operand.
        forward_length: How many of `instructions` belong to the forward pass.
    """

    def __init__(self, graph: Graph, expand: bool) -> None:
        if len(graph.nodes) > MAX_OPERATIONS:
            raise LimitError(
                f"cannot write formulas for {len(graph.nodes):,} operations; the limit is "
                f"{MAX_OPERATIONS:,}. Use fewer layers or steps: the formulas repeat."
            )
        self.graph = graph
        self._recorder = recorder = _ShapeRecorder(expand)
        self.instructions = recorder.program.instructions
        self.values: dict[Item, Any] = {x: Var(x.shape, x.dtype) for x in graph.sources}
        self.contributions: dict[tuple[LabelledNode, int], Any] = {}
        self.seed = Var(graph.root.shape, graph.root.dtype)
        self._clones: dict[Any, LabelledNode] = {}
        for source in graph.sources:
            if isinstance(source, LabelledNode):  # a copy keeps its place in the order of the pass
                self._clones[source] = copy.copy(source)
                self._clones[source].op = None
        with recorder.active():
            for node in graph.nodes:
                self._replay(node)
            self.forward_length = len(self.instructions)
            self._originals = {clone: node for node, clone in self._clones.items()}
            with mode.setting(observers=(self,)):
                seeds = [(self._clones[graph.root], recorder.tensor(self.seed))]
                found = backward(seeds, lambda clone: not is_tuple(clone), retain_graph=True)
            self.gradients: dict[Item, Any] = {
                node: recorder.operand(g)
                for clone, g in found.items()
                if (node := self._originals[clone]).op is not FREED
            }

    def _replay(self, node: LabelledNode) -> None:
        """Record the operation, and make a clone of its node whose saved values are symbolic."""
        op, recorder, inputs = node.op, self._recorder, self.graph.inputs[node]
        assert op is not None
        operands = [self.values[x] if isinstance(x, Item) else x for x in inputs]
        clone = self._clones[node] = copy.copy(node)
        clone.inputs = [self._clones[x] if isinstance(x, LabelledNode) else x for x in inputs]
        if op is OUTPUT:
            self.values[node], clone.saved = operands[0][node.options["index"]], []
            return
        if recorder.expand and _is_opaque(node):
            raise UnsupportedError(
                f"explain: cannot write {op.label} as plain NumPy, because it runs code of its "
                "own, as a custom op or a compiled function does. The text and .latex show it as a "
                "call."
            )
        tensors = [recorder.tensor(x) if type(x) is Var else x for x in operands]
        if op is recomputed:
            out = replay(node.options["body"], node.options["maps"], tensors[len(node.shape) :])
            outputs = [recorder.operand(x) for x in out]
        elif op.composite and recorder.expand:
            out = op(*tensors, **node.options)
            outputs = [recorder.operand(x) for x in (out if op.multiple else [out])]
        else:
            kinds = zip(node.shape, node.dtype, strict=True) if op.multiple else None
            outputs = [Var(*kind) for kind in kinds or [(node.shape, node.dtype)]]
            recorder.builder.add(op, operands, node.options, outputs)
        results = tuple(map(recorder.tensor, outputs))
        self.values[node] = outputs if op.multiple else outputs[0]
        clone.saved = [*tensors, results if op.multiple else results[0]]
        if not recorder.expand and (op is max_pool or _is_opaque(node)):
            caches = [x for x in results if x.dtype == object]
            clone.op = _as_one_call(node, caches or tensors)

    def backward(self, node: LabelledNode, g: Value, gradients: Sequence[Value]) -> None:
        if node not in self._originals:  # a rule may run a pass of its own, as checkpoint's does
            return
        for position, gradient in enumerate(gradients):
            if gradient is not None:
                use = self._originals[node], position
                self.contributions[use] = self._recorder.operand(gradient)


def _is_opaque(node: LabelledNode) -> bool:
    """Whether the rule cannot be recorded: it is native code, or reads a Python object's cache."""
    cached = is_tuple(node) and any(dtype == np.dtype(object) for dtype in node.dtype)
    return cached or (node.op is not None and node.op.name == "compiled")


def _as_one_call(node: LabelledNode, saved: list[Value]) -> Op:
    """A stand-in for the node's operation, whose whole rule reads `name_backward(g, *saved)`."""
    assert node.op is not None
    kinds = [(x.shape, x.dtype) for x, want in zip(node.inputs, node.wanted, strict=True) if want]
    call = Op(f"{node.op.label}_backward", node.op.forward, infer=lambda *_: kinds, multiple=True)

    def rule(g: Value) -> list[Value]:
        upstream = [x for x in g if x is not None] if is_tuple(node) else [g]
        gradients = iter(call(*upstream, *saved))
        return [next(gradients) if want else None for want in node.wanted]

    return Op(node.op.name, node.op.forward, backward=rule, multiple=node.op.multiple)
