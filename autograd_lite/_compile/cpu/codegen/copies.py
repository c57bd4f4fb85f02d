"""Copying between two memory orders, a square of vectors at a time."""

from collections.abc import Sequence

from autograd_lite._compile.cpu.codegen.body import Cursor, for_each_unit, walk
from autograd_lite._compile.cpu.spec import Spec
from autograd_lite._compile.ir.builder import Function, Val


def _transposed(rows: list[Val]) -> list[Val]:
    """Interleaving the two halves of the rows log2(n) times turns rows into columns."""
    n = len(rows)
    picks = [i // 2 + i % 2 * n for i in range(2 * n)]
    for _ in range(n.bit_length() - 1):
        pairs = zip(rows[: n // 2], rows[n // 2 :], strict=True)
        rows = [a.shuffle(b, half) for a, b in pairs for half in (picks[:n], picks[n:])]
    return rows


def copy_block(
    fn: Function, cursor: Cursor, extents: Sequence[int], inner: int, lanes: int
) -> None:
    """Copy from the cursor's first operand to its second, which is contiguous along `inner`."""
    dtype, (source, target) = cursor.dtypes[0], cursor.steps
    axes = [(axis, size) for axis, size in enumerate(extents) if size > 1 and axis != inner]
    lying = [(axis, size) for axis, size in axes if source[axis] == dtype.itemsize]
    if source[inner] == dtype.itemsize or not lying:

        def run(cursor: Cursor, count: int, _: Sequence[Val]) -> None:
            cursor.store(1, inner, cursor.load(0, inner, lanes, count).splat(lanes), count)

        walk(fn, cursor, [*axes, (inner, extents[inner])], (inner, lanes), run)
        return
    across = lying[0][0]

    def strip(cursor: Cursor, height: int, _: Sequence[Val]) -> None:
        def square(cursor: Cursor, width: int, _: Sequence[Val]) -> None:
            rows = [cursor.load(0, across, lanes, width, i * source[inner]) for i in range(height)]
            for i, column in enumerate(_transposed(rows + rows[:1] * (lanes - height))[:width]):
                cursor.store(1, inner, column, height, i * target[across])

        walk(
            fn,
            cursor,
            [*[axis for axis in axes if axis != lying[0]], lying[0]],
            (across, lanes),
            square,
        )

    walk(fn, cursor, [(inner, extents[inner])], (inner, lanes), strip)


def generate(fn: Function, spec: Spec) -> None:
    last = len(spec.sizes) - 1
    for_each_unit(
        fn, spec, lambda cursor, extents, _: copy_block(fn, cursor, extents, last, spec.lanes)
    )
