"""`Subject`: what is being checked, as a map from real float64 arrays to one real vector."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from autograd_lite._core import TAPE, Reverse, Shape, backward, snapshot
from autograd_lite._core.dtypes import is_complex, is_inexact
from autograd_lite._gradcheck.state import SavedState
from autograd_lite._objects.tree import flatten
from autograd_lite._tensor.labels import LabelledNode
from autograd_lite._tensor.ownership import set_data
from autograd_lite._tensor.tensor import Tensor, wrap
from autograd_lite._transforms.boundary import is_numeric, running

Point: TypeAlias = Sequence[np.ndarray]
"""A value for each input. A complex one has a last axis for its real and imaginary parts."""


class Subject:
    """A call and the tensors to vary in it.

    Values are put into the tensors themselves, so it does not matter how the call gets at them:
    as arguments, as a module's parameters or through a closure.

    Attributes:
        point: The inputs' own values.
        indices: Integer inputs, by name; they are not varied, but can explain a fault.
        shapes: Of the floating outputs of the latest call.
        epsilon: The machine epsilon of the narrowest type among them.
    """

    def __init__(
        self,
        call: Callable[[], Any],
        cells: dict[str, Tensor],
        indices: dict[str, np.ndarray],
        state: SavedState,
    ) -> None:
        self.call, self.cells, self.indices, self.state = call, cells, indices, state
        self.point = [as_real(cell._array()) for cell in cells.values()]
        self.in_pairs = [is_complex(cell) for cell in cells.values()]
        self.shapes: list[Shape] = []
        self.epsilon = 0.0
        # A pass must not run on into the graphs of tensors that the call merely refers to.
        self._computed = [x for x in state.tensors if not x.is_leaf and x._view is None]

    def run(self, point: Point, tracked: bool) -> tuple[list[Any], list[Any]]:
        """Call from the saved state. Returns the floating outputs and the inputs' nodes."""
        self.state.restore()
        for tensor in self._computed:
            tensor._node = None
        for cell, values, in_pairs in zip(self.cells.values(), point, self.in_pairs, strict=True):
            set_data(cell, _as_complex(values) if in_pairs else values)
            cell._trace, cell._view = TAPE, None
            cell._adopt(LabelledNode(cell.shape, cell.dtype) if tracked else None)
        nodes = [cell._node for cell in self.cells.values()]
        outputs = floating_leaves(self.call())
        self.shapes = [y.shape + (2,) * is_complex(y) for y in outputs]
        self.epsilon = max((float(np.finfo(y.dtype).eps) for y in outputs), default=0.0)
        return outputs, nodes

    def outputs(self, point: Point) -> np.ndarray:
        """All the outputs, flattened and concatenated."""
        outputs, _ = self.run(point, tracked=False)
        return joined([y._array() for y in outputs])

    def gradients(self, point: Point, upstream: np.ndarray) -> list[np.ndarray | None]:
        """The vector-Jacobian product, with None for an input that backward does not reach."""
        outputs, nodes = self.run(point, tracked=True)
        seeds, start = [], 0
        for y, shape in zip(outputs, self.shapes, strict=True):
            part = upstream[start : (start := start + int(np.prod(shape)))].reshape(shape)
            if y._node is not None:
                part = _as_complex(part) if is_complex(y) else part
                seeds.append((y._node, part.astype(y.dtype)))
        found = backward(seeds, set(nodes).__contains__, retain_graph=True)
        return [as_real(np.asarray(found[node])) if node in found else None for node in nodes]

    def derivative(self) -> "Subject":
        """The subject whose outputs are this one's gradients, and which varies the upstream too."""
        rng = np.random.default_rng(2)
        outputs, _ = self.run(self.point, tracked=False)
        upstream = [Tensor(rng.standard_normal(y.shape), dtype=y.dtype) for y in outputs]
        self.state.restore()

        def call() -> list[Tensor]:
            with running(Reverse()) as trace:
                for cell in self.cells.values():
                    set_data(cell, snapshot(cell))
                    cell._trace = trace
                    cell._adopt(LabelledNode(cell.shape, cell.dtype))
                nodes = [cell._node for cell in self.cells.values()]
                pairs = zip(floating_leaves(self.call()), upstream, strict=True)
                seeds = [(y._node, g) for y, g in pairs if trace.owns(y) and y._node]
            found = backward(seeds, set(nodes).__contains__, retain_graph=False)
            return [wrap(found[node]) for node in nodes if node in found]

        cells = dict(self.cells)
        for i, g in enumerate(upstream):
            cells["upstream gradient" + f" {i}" * (len(upstream) > 1)] = g
        return Subject(call, cells, self.indices, self.state)


def floating_leaves(tree: Any) -> list[Tensor]:
    """The real and complex values in a result, as up-to-date tensors."""
    leaves = [wrap(leaf)._current() for leaf in flatten(tree)[0] if is_numeric(leaf)]
    return [leaf for leaf in leaves if is_inexact(leaf)]


def as_real(array: np.ndarray) -> np.ndarray:
    """An array in float64 and C order, with a last axis of two if it was complex."""
    if is_complex(array):
        array = np.stack([array.real, array.imag], axis=-1)
    return np.asarray(array, np.float64, order="C")


def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Real and complex arrays as one real vector."""
    parts = [as_real(array).ravel() for array in arrays]
    return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0), *parts])


def _as_complex(pairs: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pairs).view(np.complex128).reshape(pairs.shape[:-1])
