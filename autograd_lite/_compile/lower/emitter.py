"""`Emitter`: collects kernels, one statement each, and chooses their results' memory order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lite._compile.ir.elementwise import ADD, COPY, Scalar
from autograd_lite._compile.lower.kernel import (
    Action,
    Fallback,
    Kernel,
    Map,
    Reduce,
    Scan,
    Statement,
    Transpose,
)
from autograd_lite._compile.lower.strides import Access, Buffer, View

Argument = View | np.generic


class Emitter:
    """The operations on views that lowering is written in."""

    def __init__(self) -> None:
        self.kernels: list[Kernel | Fallback] = []
        self.origin = 0  # the instruction being lowered
        self._born: dict[Buffer, int] = {}
        self._copies: dict[Any, View] = {}

    def emit(self, size: int, *statements: Statement, overwrites: bool = False) -> None:
        if size:
            kernel = Kernel(size, list(statements), [self.origin], overwrites)
            self._born.update(dict.fromkeys(kernel.writes(), len(self.kernels)))
            self.kernels.append(kernel)

    def leader(self, views: Sequence[View]) -> View:
        """The view whose memory order a result should take: the largest, then the newest."""
        return max(views, key=lambda view: (view.distinct, self._born.get(view.buffer, -1)))

    def map(self, action: Map, operands: Sequence[Argument], dtype: np.dtype) -> View:
        """An elementwise operation on scalars and on views of one shape."""
        views = [x for x in operands if isinstance(x, View)]
        shape = views[0].shape
        moving = {axis for view in views for axis in view.strided_axes()}
        needed = tuple(size if axis in moving else 1 for axis, size in enumerate(shape))
        order = self.leader(views).order()
        out = View.dense(needed, dtype, order)
        args = [
            self.walk(x._replace(shape=needed), order) if isinstance(x, View) else x
            for x in operands
        ]
        self.emit(out.size, Statement(action, tuple(args), out.access(order)))
        return out.broadcast_to(shape)

    def walk(self, view: View, order: Sequence[int]) -> Access:
        """An access in `order`, to a copy if the view is transposed against it."""
        if _is_transposed(view, order):
            view = self.reordered(view, order)
        return view.access(order)

    def reordered(self, view: View, order: Sequence[int]) -> View:
        """A copy of the view in another memory order. Broadcast axes stay broadcast."""
        moving = view.strided_axes()
        key = (view, tuple(axis for axis in order if axis in moving))
        if key not in self._copies:
            needed = tuple(size if axis in moving else 1 for axis, size in enumerate(view.shape))
            copy = View.dense(needed, view.dtype, order)
            self.copy(view._replace(shape=needed), copy)
            self._copies[key] = copy.broadcast_to(view.shape)
        return self._copies[key]

    def reshaped(self, view: View, shape: tuple[int, ...]) -> View:
        """The view in another shape, copied if it has to be."""
        result = view.reshape(shape)
        if result is None:
            dense = View.dense(view.shape, view.dtype)
            self.copy(view, dense)
            result = dense.reshape(shape)
        assert result is not None
        return result

    def copy(self, source: Argument, out: View, overwrites: bool = False) -> None:
        """Write a view, which may need broadcasting or casting, or a scalar to `out`."""
        action: Action = Map(COPY, out.dtype)
        arg: Any = source
        order = out.order()
        if isinstance(source, View):
            source = source.broadcast_to(out.shape)
            inner = out.access(order).runs[-1:]
            if _is_transposed(source, order) and inner[0][1] == 1 and source.dtype == out.dtype:
                action = Transpose()
            elif source.order()[-1:] == order[-1:]:
                order = source.order()  # so that it can join the kernel that makes the source
            arg = source.access(order)
        self.emit(out.size, Statement(action, (arg,), out.access(order)), overwrites=overwrites)

    def add_to(self, total: View, part: View) -> None:
        order = total.order()
        place = total.access(order)
        statement = Statement(Map(ADD, total.dtype), (place, self.walk(part, order)), place)
        self.emit(total.size, statement, overwrites=True)

    def reduce(self, reduction: Reduce, x: View, axes: Sequence[int], dtype: np.dtype) -> View:
        """A reduction that keeps its axes."""
        order = x.order()
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        out = View.dense(shape, dtype, order)
        action = reduction if out.size < x.size else Map(COPY, dtype)
        statement = Statement(action, (x.access(order),), out.broadcast_to(x.shape).access(order))
        self.emit(x.size, statement)
        return out

    def scan(self, name: str, combine: Scalar, x: View, axis: int, out: View) -> View:
        order = x.order()
        totals = View.dense((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype, order)
        walk = totals.broadcast_to(x.shape).access(order).runs
        action = Scan(name, combine, walk) if x.shape[axis] > 1 else Map(COPY, x.dtype)
        self.emit(x.size, Statement(action, (x.access(order),), out.access(order)))
        return out

    def padded(self, x: View, widths: Sequence[tuple[int, int]], order: Sequence[int]) -> View:
        """A copy of `x` in `order`, with (before, after) zeros on each axis."""
        key = (x, tuple(widths), tuple(order))
        if key not in self._copies:
            shape = tuple(size + sum(width) for size, width in zip(x.shape, widths, strict=True))
            inside = self._copies[key] = View.dense(shape, x.dtype, order)
            for axis, (before, after) in enumerate(widths):
                axes = list(zip(inside.shape, inside.strides, strict=True))
                size, stride = x.shape[axis], inside.strides[axis]
                borders = [[(before, stride)], [(after, stride)]]
                if before == after:  # both in one kernel
                    borders = [[(2, (before + size) * stride), (before, stride)]]
                for start, border in zip((0, before + size), borders, strict=False):
                    zeros = inside.restrided(
                        [*axes[:axis], *border, *axes[axis + 1 :]], start * stride
                    )
                    self.copy(x.dtype.type(0), zeros)
                axes[axis] = (size, stride)
                inside = inside.restrided(axes, before * stride)
            self.copy(x, inside)
        return self._copies[key]


def _is_transposed(view: View, order: Sequence[int]) -> bool:
    """Whether walking in `order` would gather what a transposing copy could move in blocks."""
    runs = view.access(order).runs
    return (
        len(runs) > 1
        and runs[-1][1] not in (0, 1)
        and view.dtype.itemsize >= 4
        and view.size >= 256
        and any(stride == 1 and size * runs[-1][0] >= 16 for size, stride in runs)
    )
