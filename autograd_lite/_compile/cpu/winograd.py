"""3×3 convolutions by Winograd's F(2×2, 3×3): 16 multiplications per 2×2 outputs in place of 36.

With d a 4×4 patch and w a filter, the outputs are Aᵀ[(G w Gᵀ) * (Bᵀ d B)]A, and summing over
channels turns the * into 16 matrix products. The filter gradient is the same map, transposed. The
matrices hold only 0, ±1 and ±1/2, so rounding errors stay at the level of the direct sum.

Differences of infinities would turn into NaNs, so each result is checked to be finite. If one is
not, the executable runs the program again with direct convolutions.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from autograd_lite._compile.cpu.contractions import CpuEmitter, Factor, contract
from autograd_lite._compile.cpu.contractions import conv_filter_grad as direct_filter_grad
from autograd_lite._compile.cpu.tiling import largest_divisor
from autograd_lite._compile.ir.elementwise import ADD, COPY, ISFINITE, MULTIPLY, SUBTRACT, Scalar
from autograd_lite._compile.lower.kernel import Check, Map, Statement
from autograd_lite._compile.lower.strides import Access, Buffer, View
from autograd_lite._core import Shape
from autograd_lite._ops.convolution import Geometry
from autograd_lite._ops.windows import Pair, Window

_BT = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_AT = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])


def suits(geometry: Geometry, image: Shape, filters: Shape) -> bool:
    """Whether the saved multiplications outweigh the transforms. `image` is the output's shape."""
    tiles = _Tiles.over(image, 1)
    used = image[1] * image[2] / (4 * tiles.rows * tiles.columns)
    return (
        geometry.window == Window((3, 3), (1, 1), (1, 1))
        and geometry.groups == 1
        and max(map(max, geometry.padding)) <= 2
        and min(filters[2:]) >= 32
        and tiles.size * image[0] >= 48
        and used > 0.7
    )


class _Tiles(NamedTuple):
    """The 2×2 tiles of a batch, in groups of images whose transforms fit the cache together."""

    groups: int
    images: int
    rows: int
    columns: int

    @staticmethod
    def over(shape: Shape, images: int) -> "_Tiles":
        return _Tiles(shape[0] // images, images, -(-shape[1] // 2), -(-shape[2] // 2))

    @staticmethod
    def fitting(emitter: CpuEmitter, shape: Shape, filters: Shape) -> "_Tiles":
        each = _Tiles.over(shape, 1).size
        wanted = max(emitter.target.cache_bytes // (128 * sum(filters[2:])), 64, filters[2] // 2)
        most = min(wanted // each, shape[0] // emitter.threads)
        return _Tiles.over(shape, largest_divisor(shape[0], most))

    @property
    def size(self) -> int:
        return self.images * self.rows * self.columns

    def corners(self, image: View, n: int) -> list[View]:
        """For each pixel of an n×n patch, that pixel of every tile."""
        batch, row, column, channel = image.strides
        axes = [
            *zip(self, (batch * self.images, batch, 2 * row, 2 * column), strict=True),
            (image.shape[3], channel),
        ]
        return [image.restrided(axes, i * row + j * column) for i, j in product(range(n), repeat=2)]

    def planes(self, stack: View) -> list[View]:
        """The 16 planes of a (group, plane, tile, channel) stack, with the axes of `corners`."""
        planes = [stack.slice((slice(None), i)).reshape((*self, stack.shape[3])) for i in range(16)]
        return [plane for plane in planes if plane]


def _transform(
    emitter: CpuEmitter,
    matrix: np.ndarray,
    sources: Sequence[View],
    targets: Sequence[View],
    check: bool = False,
) -> None:
    """One kernel for targets = matrix @ sources @ matrix.T, each a square in reading order."""
    size, dtype, order = sources[0].size, sources[0].dtype, range(len(sources[0].shape))
    statements: list[Statement] = []

    def compute(scalar: Scalar, *args: Any, result: np.dtype = dtype) -> Access:
        out = Access(Buffer(size, result), 0, ((size, 1),))
        statements.append(Statement(Map(scalar, dtype), args, out))
        return out

    def combined(weights: np.ndarray, values: Sequence[Access]) -> Access:
        terms = sorted(
            [(w, v) for w, v in zip(weights, values, strict=True) if w], key=lambda t: -t[0]
        )
        scale, total = terms[0]
        for weight, value in terms[1:]:
            if abs(weight) != abs(scale):
                total, scale = (
                    compute(MULTIPLY, total, dtype.type(scale / abs(weight))),
                    abs(weight),
                )
            total = compute(ADD if weight == scale else SUBTRACT, total, value)
        return total if scale == 1 else compute(MULTIPLY, total, dtype.type(scale))

    n, loads = matrix.shape[1], [source.access(order) for source in sources]
    half = [[combined(weights, loads[j::n]) for j in range(n)] for weights in matrix]
    results = [combined(weights, row) for row in half for weights in matrix]
    for result, target in zip(results, targets, strict=True):
        statements.append(Statement(Map(COPY, dtype), (result,), target.access(order)))
    if check:
        finite = compute(ISFINITE, combined(np.ones(len(results)), results), result=np.dtype(bool))
        statements.append(Statement(Check(), (finite,), None))
    emitter.emit(size, *statements)


def _channels_last(emitter: CpuEmitter, x: View, widths: Sequence[Pair]) -> View:
    if any(map(any, widths)):
        return emitter.padded(x, [(0, 0), *widths, (0, 0)], range(4))
    return x if x.strides[3] == 1 else emitter.reordered(x, range(4))


def _transformed(emitter: CpuEmitter, matrix: np.ndarray, image: View, tiles: _Tiles) -> View:
    """A (group, plane, tile, channel) stack. A spare tile keeps planes off the same cache sets."""
    stack = View.dense((tiles.groups, 16, tiles.size + 1, image.shape[3]), image.dtype)
    stack = stack.slice((slice(None), slice(None), slice(tiles.size)))
    _transform(emitter, matrix, tiles.corners(image, matrix.shape[1]), tiles.planes(stack))
    return stack


def _patches(
    emitter: CpuEmitter, x: View, padding: Sequence[Pair], shape: Shape, tiles: _Tiles
) -> View:
    widths = [
        (before, after + n % 2) for (before, after), n in zip(padding, shape[1:3], strict=True)
    ]
    return _transformed(emitter, _BT, _channels_last(emitter, x, widths), tiles)


def _taps(w: View) -> list[View]:
    return [w.slice(tap) for tap in product(range(w.shape[0]), range(w.shape[1]))]


def _convolve(emitter: CpuEmitter, x: View, w: View, shape: Shape, padding: Sequence[Pair]) -> View:
    tiles = _Tiles.fitting(emitter, shape, w.shape)
    filters = View.dense((16, *w.shape[2:]), w.dtype)
    w = w if w.strides[3] == 1 else emitter.reordered(w, (*[i for i in w.order() if i != 3], 3))
    _transform(emitter, _G, _taps(w), [filters.slice((i,)) for i in range(16)])
    patches = _patches(emitter, x, padding, shape, tiles)
    full = (tiles.groups, 16, tiles.size, w.shape[3], w.shape[2])
    left = Factor(patches, lambda v: v.slice((*[slice(None)] * 3, None)).broadcast_to(full))
    right = Factor(
        filters, lambda u: u.transpose((0, 2, 1)).slice((slice(None), None)).broadcast_to(full)
    )
    products = contract(emitter, left, right, 4, wanted=3)
    out = View.dense((shape[0], 2 * tiles.rows, 2 * tiles.columns, shape[3]), x.dtype)
    _transform(emitter, _AT, tiles.planes(products), tiles.corners(out, 2), check=True)
    return out.slice((slice(None), slice(shape[1]), slice(shape[2])))


def conv(
    emitter: CpuEmitter, x: View, w: View, shape: Shape, geometry: Geometry, wanted: int | None
) -> View:
    return _convolve(emitter, x, w, shape, geometry.padding)


def conv_input_grad(
    emitter: CpuEmitter, z: View, w: View, shape: Shape, geometry: Geometry, wanted: int | None
) -> View:
    flipped = w.slice((slice(None, None, -1),) * 2).transpose((0, 1, 3, 2))
    return _convolve(emitter, z, flipped, shape, [(2 - a, 2 - b) for a, b in geometry.padding])


def conv_filter_grad(
    emitter: CpuEmitter, x: View, z: View, shape: Shape, geometry: Geometry, wanted: int | None
) -> View:
    tiles = _Tiles.fitting(emitter, z.shape, shape)
    if tiles.groups * tiles.size < 512:  # over few tiles the direct sum is clearly more accurate
        return direct_filter_grad(emitter, x, z, shape, geometry, wanted)
    patches = _patches(emitter, x, geometry.padding, z.shape, tiles)
    even = _channels_last(emitter, z, [(0, n % 2) for n in z.shape[1:3]])
    outputs = _transformed(emitter, _AT.T, even, tiles)
    full = (16, *shape[2:], tiles.groups, tiles.size)

    def spread(stack: View, key: tuple[Any, ...]) -> Factor:
        return Factor(stack, lambda v: v.transpose((1, 3, 0, 2)).slice(key).broadcast_to(full))

    whole = slice(None)
    products = contract(
        emitter, spread(patches, (whole, whole, None)), spread(outputs, (whole, None)), 3, wanted=2
    )
    out = View.dense(shape, x.dtype)
    _transform(emitter, _G.T, [products.slice((i,)) for i in range(16)], _taps(out), check=True)
    return out
