"""Fourier transforms, one in each lane of a vector, by Stockham's passes between two buffers."""

from __future__ import annotations

import cmath
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autograd_lite._compile.cpu.codegen.body import Cursor, for_each_unit
from autograd_lite._compile.cpu.codegen.copies import copy_block
from autograd_lite._compile.cpu.spec import Spec
from autograd_lite._compile.ir.builder import POINTER, Function, Val
from autograd_lite._compile.lower.kernel import Fourier
from autograd_lite._compile.rewrite.fourier import IN_REGISTERS, radices, working_length


class _Point(NamedTuple):
    real: Val
    imag: Val

    def plus(self, other: _Point) -> _Point:
        return _Point(self.real + other.real, self.imag + other.imag)

    def minus(self, other: _Point) -> _Point:
        return _Point(self.real - other.real, self.imag - other.imag)

    def times(self, real: Any, imag: Any) -> _Point:
        a, b = self
        return _Point(a.fma(real, -(b * imag)), a.fma(imag, b * real))

    def swapped(self) -> _Point:
        """Between two of these, a transform goes in the opposite direction."""
        return _Point(self.imag, self.real)

    def quarter_turned(self, sign: int) -> _Point:
        return _Point(-self.imag, self.real) if sign > 0 else _Point(self.imag, -self.real)


def _weighted(points: Sequence[_Point], weights: Sequence[float]) -> _Point:
    real, imag = points[0].real * weights[0], points[0].imag * weights[0]
    for point, weight in zip(points[1:], weights[1:], strict=True):
        real, imag = point.real.fma(weight, real), point.imag.fma(weight, imag)
    return _Point(real, imag)


def _butterfly(x: list[_Point], sign: int) -> list[_Point]:
    """The transform of a few points, in registers."""
    n, half = len(x), len(x) // 2
    roots = [cmath.exp(2j * cmath.pi * k / n) for k in range(n)]
    if n % 2 == 0:
        even, odd = _butterfly(x[::2], sign), _butterfly(x[1::2], sign)
        for k in range(1, half):
            turn = roots[k].real, sign * roots[k].imag
            odd[k] = odd[k].quarter_turned(sign) if 4 * k == n else odd[k].times(*turn)
        return [*map(_Point.plus, even, odd), *map(_Point.minus, even, odd)]
    # Points j and n - j meet equal cosines and opposite sines, and so do results k and n - k.
    sums = list(map(_Point.plus, x[1 : half + 1], x[:half:-1]))
    gaps = list(map(_Point.minus, x[1 : half + 1], x[:half:-1]))
    out = [functools.reduce(_Point.plus, sums, x[0])] * n
    for k in range(1, half + 1):
        turns = [roots[j * k % n] for j in range(1, half + 1)]
        cosines = x[0].plus(_weighted(sums, [turn.real for turn in turns]))
        sines = _weighted(gaps, [turn.imag for turn in turns]).quarter_turned(sign)
        out[k], out[n - k] = cosines.plus(sines), cosines.minus(sines)
    return out


def _prime_butterfly(
    spec: Spec, leg: Callable[[Any], Val], roots: Val, n: int, put: Callable[[Any, _Point], None]
) -> None:
    """`_butterfly` for an odd number of points too large for registers. It overwrites them."""
    fn, first, step = roots.fn, _load(spec, leg(0)), working_length(spec.body[0].action.points) // n

    def fold(j: Val, total: Sequence[Val]) -> _Point:
        a, b = _load(spec, leg(j)), _load(spec, leg(n - j))
        _store(leg(j), a.plus(b))
        _store(leg(n - j), a.minus(b))
        return _Point(*total).plus(a.plus(b))

    def two_results(k: Val, _: Any) -> None:
        def add(j: Val, state: Sequence[Val]) -> list[Val]:
            *totals, turn = state
            cosine, sine = _root(spec, roots, turn * step)
            terms = zip([*_load(spec, leg(j)), *_load(spec, leg(n - j))], totals, strict=True)
            totals = [x.fma(sine if i > 1 else cosine, total) for i, (x, total) in enumerate(terms)]
            return [*totals, (turn + k < n).choose(turn + k, turn + k - n)]

        zero = first.real.like(0)
        totals = fn.loop(1, n // 2 + 1, add, [*first, zero, zero, k])
        cosines, sines = _Point(*totals[:2]), _Point(*totals[2:4]).quarter_turned(1)
        put(k, cosines.plus(sines))
        put(n - k, cosines.minus(sines))

    put(0, _Point(*fn.loop(1, n // 2 + 1, fold, first)))
    fn.loop(1, n // 2 + 1, two_results)


def _load(spec: Spec, place: Val) -> _Point:
    dtype, lanes = spec.dtypes[0], spec.lanes
    return _Point(place.load(dtype, lanes), place.plus(lanes * dtype.itemsize).load(dtype, lanes))


def _store(place: Val, point: _Point) -> None:
    place.store(point.real)
    place.plus(point.real.lanes * point.real.dtype.itemsize).store(point.imag)


def _root(spec: Spec, roots: Val, number: Any) -> _Point:
    dtype = spec.dtypes[0]
    places = [roots.plus((2 * number + i) * dtype.itemsize) for i in (0, 1)]
    return _Point(*[place.load(dtype).splat(spec.lanes) for place in places])


def _pass(spec: Spec, source: Val, target: Val, roots: Val, radix: int, done: int) -> None:
    """From points [radix, left, done] to [left, radix, done]: `done` grows by the radix."""
    fn, spectrum = source.fn, spec.body[0].action
    size = 2 * spec.lanes * spec.dtypes[0].itemsize
    left = working_length(spectrum.points) // (radix * done)

    def butterfly(row: Any, column: Any) -> None:
        first = source.plus((row * done + column) * size)
        place = target.plus((row * (radix * done) + column) * size)

        def leg(j: Any) -> Val:
            return first.plus(j * (left * done * size))

        def put(k: Any, point: _Point) -> None:
            if left > 1 and k != 0:
                point = point.times(*_root(spec, roots, row * (k * done)))
            elif left == 1 and spectrum.scale != 1:
                point = _weighted([point], [spectrum.scale])
            _store(place.plus(k * (done * size)), point)

        if radix not in IN_REGISTERS:
            return _prime_butterfly(spec, leg, roots, radix, put)
        points = [_load(spec, leg(j)) for j in range(radix)]
        for k, point in enumerate(_butterfly(points, spectrum.sign)):
            put(k, point)

    fn.loop(0, left, lambda row, _: fn.loop(0, done, lambda column, _: butterfly(row, column)))


def _move(spec: Spec, cursor: Cursor, operand: int, buffer: Val, count: int) -> None:
    """Copy `count` transforms from the source to a buffer, or from a buffer to the result."""
    spectrum: Fourier = spec.body[0].action
    dtype, size, lanes = spec.dtypes[0], spec.dtypes[0].itemsize, spec.lanes
    point, part = (stride * size for stride in (spectrum.result if operand else spectrum.source))
    across, vector = cursor.steps[operand][-1], lanes * size
    in_rows = (point, part) == (2 * size, size)  # then it is one transposing copy of real numbers
    steps = (
        [(size, across), (vector, size)]
        if in_rows
        else [(point, across, part), (2 * vector, size, vector)]
    )
    way = -1 if operand else 1
    block = Cursor([cursor.pointers[operand], buffer][::way], steps[::way], [dtype] * 2)
    if in_rows:
        return copy_block(buffer.fn, block, [2 * spectrum.points, count], 1 - operand, lanes)

    def both_parts(j: Any, _: Any) -> None:
        for i in (0, 1):
            here = block.moved(0, j).moved(2, i)
            here.store(1, 1, here.load(0, 1, lanes, count).splat(lanes), count)

    buffer.fn.loop(0, spectrum.points, both_parts)


def _convolve(spec: Spec, buffers: list[Val], tables: Val, transform: Callable[..., Val]) -> Val:
    """Bluestein's way: jk = (j² + k² - (k - j)²) / 2 turns a transform into a convolution."""
    fn, spectrum = tables.fn, spec.body[0].action
    n, size = spectrum.points, working_length(spectrum.points)
    step = 2 * spec.lanes * spec.dtypes[0].itemsize

    def update(buffer: Val, count: int, change: Callable[[_Point, Any], _Point]) -> None:
        def point(j: Any, _: Any) -> None:
            _store(buffers[0].plus(j * step), change(_load(spec, buffer.plus(j * step)), j))

        fn.loop(0, count, point)

    def chirped(point: _Point, j: Any) -> _Point:
        return point.times(*_root(spec, tables, j + size))

    def filtered(point: _Point, j: Any) -> _Point:
        return point.times(*_root(spec, tables, j + size + n)).swapped()

    update(buffers[0], n, chirped)
    zero = fn.constant(0, spec.dtypes[0], spec.lanes)
    fn.loop(n, size, lambda j, _: _store(buffers[0].plus(j * step), _Point(zero, zero)))
    update(transform(), size, filtered)
    update(transform(), n, lambda point, j: chirped(point.swapped(), j))
    return buffers[0]


def generate(fn: Function, spec: Spec) -> None:
    """The operands are the source, the result, the tables and room for two buffers."""
    points = spec.body[0].action.points
    size = working_length(points)
    passes = radices(size) or []
    room = fn.parameters[0].plus(8 * len(spec.dtypes)).load(POINTER)
    buffers = [room, room.plus(2 * size * spec.lanes * spec.dtypes[0].itemsize + 64)]

    def all_passes(_: Function, pointers: list[Val]) -> None:
        *ends, roots = pointers
        done = 1
        for number, radix in enumerate(passes):
            _pass(spec, ends[number % 2], ends[1 - number % 2], roots, radix, done)
            done *= radix

    call_passes = fn.subroutine(3, all_passes)

    def block(cursor: Cursor, extents: list[int], _: Val) -> None:
        def transform() -> Val:
            call_passes([*buffers, cursor.pointers[2]])
            return buffers[len(passes) % 2]

        _move(spec, cursor, 0, buffers[0], extents[-1])
        done = (
            transform()
            if size == points
            else _convolve(spec, buffers, cursor.pointers[2], transform)
        )
        _move(spec, cursor, 1, done, extents[-1])

    for_each_unit(fn, spec, block)
