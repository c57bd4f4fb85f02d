"""Slopes by finite differences, each with an error bar that is measured, not assumed.

No one step size suits every function: a large step has truncation error and a small one rounding
error. So central differences are taken at a geometric sequence of steps, and Richardson
extrapolation combines them. How well neighbouring steps agree gives the error, and a gap between
the one-sided slopes that does not shrink with the step reveals a kink.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from autograd_lite._gradcheck.subject import Point, Subject

_RATIO = 3.7  # between steps; not a power of two, whose rounding errors would repeat
_FLOAT32 = float(np.finfo(np.float32).eps)


class Move(NamedTuple):
    """A part of a direction: these flat indices of one input change at these rates."""

    input: int
    places: np.ndarray
    rates: np.ndarray


Direction = Sequence[Move]


class Difference(NamedTuple):
    """The differences at one step size, over the outputs that moved."""

    step: float
    slope: float  # the central difference
    gap: float  # between the one-sided differences, added up output by output
    magnitude: float  # the size of the outputs, which their rounding errors are relative to
    epsilon: float  # the machine epsilon of the narrowest float type that holds them all
    moved: int  # how many outputs
    base_magnitude: float  # `magnitude` before the step
    sides: tuple[bool, bool]  # whether anything moved on the way up, and down


class Estimate(NamedTuple):
    """A slope of `value` ± `error`. At a kink, one-sided slopes lie `spread` to either side."""

    value: float
    error: float
    spread: float = 0.0
    step: float = 0.0

    def allows(self, slope: float, atol: float) -> bool:
        """Whether `slope`, itself uncertain by `atol`, could be right."""
        return abs(slope - self.value) <= self.error + self.spread + atol

    def is_resolved(self, rtol: float) -> bool:
        """Whether this is a smooth slope with a relative error of at most `rtol`."""
        return not self.spread and self.error <= rtol * abs(self.value)


UNKNOWN = Estimate(0.0, np.inf)


class Slopes:
    """Measures slopes of `upstream @ outputs` at a point."""

    def __init__(self, subject: Subject, point: Point, base: np.ndarray, upstream: np.ndarray):
        self.subject, self.point = subject, point
        self.size, self.epsilon = base.size, subject.epsilon
        self.live = slice(None) if upstream.all() else np.flatnonzero(upstream)
        self.base, self.upstream = base[self.live], upstream[self.live]
        self.magnitude = float(np.abs(self.base * self.upstream).max(initial=0))

    def _outputs(self, direction: Direction, step: float) -> np.ndarray:
        point = list(self.point)
        for index, places, rates in direction:
            point[index] = point[index].copy()
            point[index].reshape(-1)[places] += step * rates
        try:
            outputs = self.subject.outputs(point)
        except Exception:  # the step has left the function's domain
            outputs = np.zeros(0)
        return outputs[self.live] if outputs.size == self.size else self.base * np.nan

    def difference(self, direction: Direction, step: float) -> Difference:
        """Evaluate one step to either side."""
        above, below = self._outputs(direction, step), self._outputs(direction, -step)
        # Outputs that stay as they are add no noise, however large they are.
        moved = np.flatnonzero((above != self.base) | (below != self.base))
        if not moved.size:
            return Difference(step, 0.0, 0.0, 0.0, 0.0, 0, 0.0, (False, False))
        above, below, base, weights = (x[moved] for x in (above, below, self.base, self.upstream))
        up, down, sizes = above - base, base - below, np.abs(weights)
        narrow = (above.astype(np.float32) == above).all() and (above != base).any()
        return Difference(
            step,
            slope=float(weights @ (up + down)) / (2 * step),
            gap=float(sizes @ np.abs(up - down)) / step,
            magnitude=float(sizes @ np.maximum(np.abs(above), np.abs(below))) / moved.size**0.5,
            epsilon=max(self.epsilon, _FLOAT32 if narrow else 0.0),
            moved=moved.size,
            base_magnitude=float(sizes @ np.abs(base)) / moved.size**0.5,
            sides=(bool(up.any()), bool(down.any())),
        )

    def measure(self, direction: Direction, scale: float, analytic: float, atol: float) -> Estimate:
        """The slope along `direction`, for inputs of about size `scale`.

        A function can have different slopes at different scales: float32 inside it is a staircase
        from close up. If one of them is `analytic` (± `atol`), that one is returned.
        """
        diffs: list[Difference] = []
        for step in _steps(scale):
            diff = self.difference(direction, step)
            diffs = [*diffs, diff] if np.isfinite(diff.slope + diff.gap + diff.magnitude) else []
            if len(diffs) > 1 and not diffs[-1].moved and not diffs[-2].moved:
                break
        flat = []
        while diffs and not diffs[-1].moved:
            flat.append(diffs.pop())
        best = _choose(_estimates(diffs), scale, analytic, atol)
        return self._on_plateau(diffs, flat[-1].step, best, scale, analytic) if flat else best

    def _on_plateau(
        self, diffs: list[Difference], width: float, coarse: Estimate, scale: float, analytic: float
    ) -> Estimate:
        """Steps below `width` change nothing: is the function flat here, or only rounded?"""
        fraction = width / max(scale, 1.0)
        two_sided = any(d.sides[0] for d in diffs) and any(d.sides[1] for d in diffs)
        if two_sided and coarse.is_resolved(0.3):  # stairs, which add up to a slope
            if analytic != 0 or fraction < 2e-6:
                return coarse
            if fraction < 2e-3:  # either float16, or steps that are meant
                return UNKNOWN
        elif two_sided and analytic != 0 and fraction < 2e-3:
            return coarse
        magnitude = diffs[-1].magnitude if diffs else self.magnitude
        reach = width if two_sided or not diffs else diffs[0].step
        error = self.epsilon * magnitude / reach
        if abs(analytic) * width <= 4 * _FLOAT32 * magnitude:  # too small to show through float32
            error = max(error, abs(analytic))
        return Estimate(0.0, error, step=width)


def _steps(scale: float) -> Iterator[float]:
    """From coarse to fine, since the function may vary on the scale of 1 or of its input."""
    step = 0.47 * max(scale, 1.0)
    while step > max(1e-10 * min(scale, 1.0), 1e-14 * scale, 1e-305):
        yield step
        step /= _RATIO
        if scale < step < 1e-10:
            step = 0.47 * scale


def _estimates(diffs: list[Difference]) -> list[Estimate]:
    """One estimate from each pair of neighbouring steps, by Richardson extrapolation."""
    if len(diffs) < 4:
        return []
    step, slope, gap, magnitude, epsilon, count, base = np.array([d[:7] for d in diffs]).T
    # An output that a coarse step moved and a fine one does not has a slope that rounding hides.
    magnitude = np.maximum(magnitude, np.maximum.accumulate(base))
    ratio = step[:-1] / step[1:]
    value = slope[1:] + (slope[1:] - slope[:-1]) / (ratio**2 - 1)
    kink = gap[1:] + (gap[1:] - gap[:-1]) / (ratio - 1)

    def uncertainty(series: np.ndarray) -> np.ndarray:
        # Two steps may agree by luck, but the noise that any finer step shows is here too.
        noise = np.abs(np.diff(series)) * step[2:]
        return np.maximum.accumulate(noise[::-1])[::-1] / step[2:]

    kink_error = uncertainty(kink)
    rounding = (epsilon * magnitude / step)[1:-1]
    error = np.maximum(uncertainty(value) + kink_error / (2 * np.sqrt(count[1:-1])), 2 * rounding)
    kinked = kink[:-1] > 3 * kink_error + 8 * rounding * np.sqrt(count[1:-1])
    spread = np.where(kinked, kink[:-1] / 2 + kink_error, 0.0)
    found = zip(value, 1.5 * error, spread, step[1:-2], strict=False)  # the last has no error bar
    return [Estimate(*map(float, row)) for row in found if np.isfinite(row).all()]


def _choose(estimates: list[Estimate], scale: float, analytic: float, atol: float) -> Estimate:
    best, *others = sorted(estimates, key=lambda estimate: estimate.error) or [UNKNOWN]
    if best.allows(analytic, atol):
        return best
    for other in others:
        distance = abs(other.value - best.value)
        if not other.allows(analytic, atol):
            continue
        if other.spread:
            if other.step < best.step:  # a kink that curvature hid from the coarser step
                return other
        elif distance > other.error + best.error:
            # A second plateau counts if it is sharp, or if float32's stairs explain its noise.
            stairs = other.error * other.step < 1e-5 * scale * distance
            if other.is_resolved(0.1) or (stairs and other.error < 0.1 * distance):
                return other
    return best
