"""`np.pad`, in all its named modes."""

from typing import Any

import numpy as np

from autograd_lite._core import Value
from autograd_lite._core.dtypes import is_integer
from autograd_lite._numpy.registry import composes, refuse_option, values_of
from autograd_lite._numpy.shapes import broadcasted
from autograd_lite._ops.elementwise import cast
from autograd_lite._ops.indexing import along, lying_along, resized, take
from autograd_lite._ops.scans import flipped
from autograd_lite._ops.shapes import concatenate, pad_with
from autograd_lite._tensor.tensor import as_value
from autograd_lite.errors import ShapeError

_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "mean": np.mean,
    "median": np.median,
    "minimum": np.min,
}
# Each mode's keyword, and its default.
_KEYWORDS: dict[str, dict[str, Any]] = {
    "constant": {"constant_values": 0},
    "edge": {},
    "empty": {},
    "linear_ramp": {"end_values": 0},
    "reflect": {"reflect_type": "even"},
    "symmetric": {"reflect_type": "even"},
    "wrap": {},
    **{name: {"stat_length": None} for name in _STATISTICS},
}


def _widths(pad_width: Any, ndim: int) -> list[tuple[int, int]]:
    if isinstance(pad_width, dict):
        by_axis, pad_width = pad_width, np.zeros((ndim, 2), int)
        for axis, width in by_axis.items():
            pad_width[axis] = width
    widths = values_of(pad_width)
    if not is_integer(widths) or (widths < 0).any():
        raise ValueError(f"pad: the widths must be integers of at least 0, not {pad_width}.")
    return [(before, after) for before, after in broadcasted(widths, (ndim, 2)).tolist()]


def _side(a: Value, axis: int, width: int, mode: str, setting: Any, end: bool) -> Value:
    """The `width` elements that go before `a`, or after it if `end`, for a computed mode."""
    shape = resized(a.shape, axis, width)
    if mode == "constant":
        return broadcasted(cast(setting, a.dtype), shape)
    count = 1 if mode == "linear_ramp" else a.shape[axis] if setting is None else int(setting)
    if count < 1:
        raise ValueError(f"pad: stat_length must be at least 1, not {count}.")
    edge = a[along(axis, slice(-count, None) if end else slice(count))]
    if mode == "linear_ramp":
        steps = lying_along(np.arange(width) / max(width, 1), axis, a.ndim)
        ramp = setting + (edge - setting) * steps
        ramp = cast(np.floor(ramp) if is_integer(a) else ramp, a.dtype)
        return flipped(ramp, axis) if end else ramp
    value = _STATISTICS[mode](edge, axis, keepdims=True)
    return broadcasted(cast(np.rint(value) if is_integer(a) else value, a.dtype), shape)


def _copied_sides(a: Value, axis: int, widths: tuple[int, int], mode: Any, odd: bool) -> Any:
    """The elements before and after `a`, for a mode that takes them from it."""
    size = a.shape[axis]
    sources = np.pad(np.arange(size), widths, mode)
    sides = []
    for part in (slice(widths[0]), slice(widths[0] + size, None)):
        side = take(a, sources[part], axis=axis)
        if odd and size > 1:
            # Each reflection maps v to 2 * edge - v, and the two edges alternate.
            period = size - (mode == "reflect")
            folds = (np.arange(sources.size)[part] - widths[0]) // period
            folds = lying_along(folds, axis, a.ndim)
            first, last = a[along(axis, slice(1))], a[along(axis, slice(-1, None))]
            side = np.where(folds % 2, 2 * last - side, side) + folds // 2 * 2 * (last - first)
        sides.append(cast(side, a.dtype))
    return sides


@composes(np.pad)
def _pad(array: Value, pad_width: Any, mode: str = "constant", **kwargs: Any) -> Value:
    refuse_option("pad", "mode", mode, *_KEYWORDS)
    if unknown := kwargs.keys() - _KEYWORDS[mode].keys():
        raise ValueError(f"pad: mode={mode!r} does not take {unknown.pop()}=.")
    setting: Any = next(iter({**_KEYWORDS[mode], **kwargs}.values()), 0)
    widths = _widths(pad_width, array.ndim)
    if mode in ("constant", "empty") and isinstance(setting, int | float):
        return pad_with(array, widths, setting)
    copying = mode in ("edge", "wrap", "reflect", "symmetric")
    if mode in ("reflect", "symmetric"):
        refuse_option("pad", "reflect_type", setting, "even", "odd")
    elif setting is not None:
        setting = broadcasted(as_value(setting), (array.ndim, 2))
    for axis, pair in enumerate(widths):
        if not any(pair):
            continue
        if array.shape[axis] == 0 and mode != "constant":
            raise ShapeError(f"pad: mode={mode!r} has nothing to extend axis {axis} with.")
        if copying:
            odd = kwargs.get("reflect_type") == "odd"
            before, after = _copied_sides(array, axis, pair, mode, odd)
        else:
            start, end = (None, None) if setting is None else setting[axis]
            before = _side(array, axis, pair[0], mode, start, end=False)
            after = _side(array, axis, pair[1], mode, end, end=True)
        array = concatenate(before, array, after, axis=axis)
    return array
