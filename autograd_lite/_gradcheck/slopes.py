"""Slopes by finite differences, each with an error bar that is measured, not assumed.

No one step size suits every function: a large step feels the curvature and a small one the
rounding. So a slope is measured on a ladder of steps. How well neighbouring rungs agree gives the
error, and a gap between the one-sided slopes that does not shrink with the step reveals a kink.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from autograd_lite._gradcheck.subject import Point, Subject

_RATIO = 3.7  # between steps; not a power of two, whose rounding errors would repeat
_FLOAT32 = float(np.finfo(np.float32).eps)


class Move(NamedTuple):
    """A part of a direction: these flat places of one input change at these rates."""

    input: int
    places: np.ndarray
    rates: np.ndarray


Direction = Sequence[Move]


class Rung(NamedTuple):
    """The differences at one step size, over the outputs that moved."""

    step: float
    slope: float  # the central difference
    gap: float  # between the one-sided differences, added up output by output
    level: float  # the size of the outputs, which their rounding errors are relative to
    epsilon: float  # the rounding error of the narrowest float type that holds them all
    moved: int  # how many outputs
    resting: float  # `level` before the step
    sides: tuple[bool, bool]  # whether anything moved on the way up, and down


class Estimate(NamedTuple):
    """A slope of `value` ± `error`. At a kink, one-sided slopes lie `spread` to either side."""

    value: float
    error: float
    spread: float = 0.0
    step: float = 0.0

    def allows(self, slope: float, slack: float) -> bool:
        """Whether `slope`, itself uncertain by `slack`, could be right."""
        return abs(slope - self.value) <= self.error + self.spread + slack

    def is_resolved(self, share: float) -> bool:
        """Whether this is a smooth slope, known to that share of itself."""
        return not self.spread and self.error <= share * abs(self.value)


UNKNOWN = Estimate(0.0, np.inf)


class Slopes:
    """Measures slopes of `upstream @ outputs` at a point."""

    def __init__(self, subject: Subject, point: Point, base: np.ndarray, upstream: np.ndarray):
        self.subject, self.point = subject, point
        self.size, self.epsilon = base.size, subject.epsilon
        self.live = slice(None) if upstream.all() else np.flatnonzero(upstream)
        self.base, self.upstream = base[self.live], upstream[self.live]
        self.level = float(np.abs(self.base * self.upstream).max(initial=0))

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

    def rung(self, direction: Direction, step: float) -> Rung:
        """Evaluate one step to either side."""
        above, below = self._outputs(direction, step), self._outputs(direction, -step)
        # Outputs that stay as they are add no noise, however large they are.
        moved = np.flatnonzero((above != self.base) | (below != self.base))
        if not moved.size:
            return Rung(step, 0.0, 0.0, 0.0, 0.0, 0, 0.0, (False, False))
        above, below, base, weights = (x[moved] for x in (above, below, self.base, self.upstream))
        up, down, sizes = above - base, base - below, np.abs(weights)
        narrow = (above.astype(np.float32) == above).all() and (above != base).any()
        return Rung(
            step,
            slope=float(weights @ (up + down)) / (2 * step),
            gap=float(sizes @ np.abs(up - down)) / step,
            level=float(sizes @ np.maximum(np.abs(above), np.abs(below))) / moved.size**0.5,
            epsilon=max(self.epsilon, _FLOAT32 if narrow else 0.0),
            moved=moved.size,
            resting=float(sizes @ np.abs(base)) / moved.size**0.5,
            sides=(bool(up.any()), bool(down.any())),
        )

    def measure(self, direction: Direction, scale: float, claim: float, slack: float) -> Estimate:
        """The slope along `direction`, for inputs of about size `scale`.

        A function can have different slopes at different scales: float32 inside it is a staircase
        from close up. If one of them is backward's `claim` (± `slack`), that one is returned.
        """
        rungs: list[Rung] = []
        for step in _steps(scale):
            rung = self.rung(direction, step)
            rungs = [*rungs, rung] if np.isfinite(rung.slope + rung.gap + rung.level) else []
            if len(rungs) > 1 and not rungs[-1].moved and not rungs[-2].moved:
                break
        flat = []
        while rungs and not rungs[-1].moved:
            flat.append(rungs.pop())
        best = _choose(_estimates(rungs), scale, claim, slack)
        return self._on_plateau(rungs, flat[-1].step, best, scale, claim) if flat else best

    def _on_plateau(
        self, rungs: list[Rung], width: float, coarse: Estimate, scale: float, claim: float
    ) -> Estimate:
        """Steps below `width` change nothing: is the function flat here, or only rounded?"""
        share = width / max(scale, 1.0)
        two_sided = any(r.sides[0] for r in rungs) and any(r.sides[1] for r in rungs)
        if two_sided and coarse.is_resolved(0.3):  # stairs, which add up to a slope
            if claim != 0 or share < 2e-6:
                return coarse
            if share < 2e-3:  # either float16, or steps that are meant
                return UNKNOWN
        elif two_sided and claim != 0 and share < 2e-3:
            return coarse
        level = rungs[-1].level if rungs else self.level
        reach = width if two_sided or not rungs else rungs[0].step
        error = self.epsilon * level / reach
        if abs(claim) * width <= 4 * _FLOAT32 * level:  # too small to show through float32
            error = max(error, abs(claim))
        return Estimate(0.0, error, step=width)


def _steps(scale: float) -> Iterator[float]:
    """From coarse to fine, since the function may vary on the scale of 1 or of its input."""
    step = 0.47 * max(scale, 1.0)
    while step > max(1e-10 * min(scale, 1.0), 1e-14 * scale, 1e-305):
        yield step
        step /= _RATIO
        if scale < step < 1e-10:
            step = 0.47 * scale


def _estimates(rungs: list[Rung]) -> list[Estimate]:
    """One estimate from each pair of neighbouring rungs, extrapolated to a step of zero."""
    if len(rungs) < 4:
        return []
    step, slope, gap, level, epsilon, count, resting = np.array([rung[:7] for rung in rungs]).T
    # An output that a coarse step moved and a fine one does not has a slope that rounding hides.
    level = np.maximum(level, np.maximum.accumulate(resting))
    ratio = step[:-1] / step[1:]
    value = slope[1:] + (slope[1:] - slope[:-1]) / (ratio**2 - 1)
    kink = gap[1:] + (gap[1:] - gap[:-1]) / (ratio - 1)

    def uncertainty(series: np.ndarray) -> np.ndarray:
        # Two rungs may agree by luck, but the noise that any finer rung shows is here too.
        noise = np.abs(np.diff(series)) * step[2:]
        return np.maximum.accumulate(noise[::-1])[::-1] / step[2:]

    kink_error = uncertainty(kink)
    rounding = (epsilon * level / step)[1:-1]
    error = np.maximum(uncertainty(value) + kink_error / (2 * np.sqrt(count[1:-1])), 2 * rounding)
    kinked = kink[:-1] > 3 * kink_error + 8 * rounding * np.sqrt(count[1:-1])
    spread = np.where(kinked, kink[:-1] / 2 + kink_error, 0.0)
    found = zip(value, 1.5 * error, spread, step[1:-2], strict=False)  # the finest has no witness
    return [Estimate(*map(float, row)) for row in found if np.isfinite(row).all()]


def _choose(estimates: list[Estimate], scale: float, claim: float, slack: float) -> Estimate:
    best = min(estimates, key=lambda estimate: estimate.error, default=UNKNOWN)
    if best.allows(claim, slack):
        return best
    for other in sorted(estimates, key=lambda estimate: estimate.error):
        distance = abs(other.value - best.value)
        if not other.allows(claim, slack):
            continue
        if other.spread:
            if other.step < best.step:  # a kink that curvature hid from the coarser rung
                return other
        elif distance > other.error + best.error:
            # A second plateau counts if it is sharp, or if float32's stairs explain its noise.
            stairs = other.error * other.step < 1e-5 * scale * distance
            if other.is_resolved(0.1) or (stairs and other.error < 0.1 * distance):
                return other
    return best
