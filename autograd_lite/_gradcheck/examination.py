"""Compare what backward returns with finite differences, element by element."""

from __future__ import annotations

import enum
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from autograd_lite._gradcheck.slopes import Direction, Estimate, Move, Slopes
from autograd_lite._gradcheck.subject import Point, Subject

_RTOL = 1e-6  # relative error that a backward may have, so that float32 inside it passes
_PRECISION = 5e-3  # a slope with a larger relative error confirms nothing
_COARSE = 1e-2  # a step of this fraction of the input may cross a kink
_MIN_SAMPLE, _MAX_ELEMENTS, _MAX_TIES = 12, 2000, 24
_CONFIRMED = 3  # after so many wrong elements, one difference is enough to describe the others


class Verdict(enum.Enum):
    """What is known about one element."""

    RIGHT = enum.auto()
    WRONG = enum.auto()
    KINK = enum.auto()  # no slope exists, and the gradient is a valid subgradient
    UNCLEAR = enum.auto()


RIGHT, WRONG, KINK, UNCLEAR = Verdict


@dataclass(eq=False)
class Finding:
    """One input's gradient, and the verdicts on the examined places (flat indices)."""

    index: int  # among the subject's inputs
    name: str
    values: np.ndarray
    got: np.ndarray
    missing: bool  # backward gave it no gradient at all
    noise: np.ndarray | float = 0.0  # backward's own rounding error
    verdicts: dict[int, Verdict] = field(default_factory=dict)
    slopes: dict[int, Estimate] = field(default_factory=dict)
    overall: Verdict | None = None  # along a random direction, if only a sample was examined

    def __post_init__(self) -> None:
        self.scale = _typical(self.values) or 1.0
        self.typical, self.peak = _typical(self.got), float(np.abs(self.got).max(initial=0))

    def places(self, *verdicts: Verdict) -> list[int]:
        """The places that got one of these verdicts."""
        return sorted(place for place, verdict in self.verdicts.items() if verdict in verdicts)

    def is_decided(self) -> bool:
        """Whether most of what was examined is known to be right."""
        return 2 * len(self.places(RIGHT)) >= len(self.verdicts) and self.overall is not WRONG


@dataclass
class Tie:
    """Equal elements whose gradients do not add up to the slope of moving them together."""

    finding: Finding
    place: int
    count: int
    expected: float
    got: float


class Examination:
    """One check of a subject at one point. At most one kind of fault is found.

    Attributes:
        obstacle: Why nothing could be judged.
        error: What backward raised.
        non_finite: An input and a place at which its gradient is NaN or infinite.
        nonlinear: An input, a factor on the upstream gradient, and the gradient that gave.
        tie: Equal elements that share a gradient wrongly.
        drift: An input that is wrong as a whole, with the expected slope and backward's.
        moved: This is not the caller's point, but one nearby.
    """

    def __init__(
        self, subject: Subject, point: Point, seconds: float, mask: np.ndarray | None = None
    ) -> None:
        self.subject, self.point, self.seconds, self.mask = subject, point, seconds, mask
        self.findings: list[Finding] = []
        self.obstacle: str | None = None
        self.error: Exception | None = None
        self.non_finite: tuple[Finding, int] | None = None
        self.nonlinear: tuple[Finding, float, np.ndarray] | None = None
        self.tie: Tie | None = None
        self.drift: tuple[Finding, float, float] | None = None
        self.moved = point is not subject.point
        self._rng = np.random.default_rng(0)
        self._noisy = False  # rounding errors dominate at small steps
        self._wrong = 0
        self.base = subject.outputs(point)
        if self._run_backward() and self._is_linear():
            self._examine_all()

    @property
    def failed(self) -> bool:
        """Whether a fault was found."""
        faults = self.error, self.non_finite, self.nonlinear, self.tie, self.drift
        return any(x is not None for x in faults) or bool(self.wrong_inputs)

    @property
    def passed(self) -> bool:
        """Whether every input was judged, and found right."""
        return not self.failed and not self.obstacle and all(f.is_decided() for f in self.findings)

    @property
    def wrong_inputs(self) -> list[Finding]:
        """The findings that have a wrong element."""
        return [f for f in self.findings if f.places(WRONG)]

    @property
    def has_only_slope_faults(self) -> bool:
        """Whether every fault rests on a finite difference."""
        return all(x is None for x in (self.error, self.non_finite, self.nonlinear))

    @property
    def has_only_coarse_faults(self) -> bool:
        """Whether each wrong element's slope needed a step that is not small next to the input."""
        steps = (f.slopes[place].step / f.scale for f in self.findings for place in f.places(WRONG))
        return all(step > _COARSE for step in steps)

    @property
    def has_doubts(self) -> bool:
        """Whether anything could not be judged."""
        return any(f.places(KINK, UNCLEAR) or f.overall not in (None, RIGHT) for f in self.findings)

    def gradients(self, upstream: np.ndarray, point: Point | None = None) -> list[np.ndarray]:
        """Run forward and backward. What backward does not reach gets zeros."""
        found = self.subject.gradients(point or self.point, upstream)
        pairs = zip(found, self.point, strict=True)
        return [np.zeros(x.shape) if g is None else g for g, x in pairs]

    def nearby(self, everything: bool = False) -> Examination:
        """Examine a point at which the elements in doubt have moved off their kinks and ties."""
        for signs in ([-1.0, 1.0], [1.0]):  # zero may be the edge of the domain
            point = []
            for f in self.findings:
                values = f.values.ravel().copy()
                whole = everything or f.overall is not None
                places = np.arange(values.size) if whole else f.places(KINK, UNCLEAR)
                sizes = np.abs(values[places])
                sizes = np.where(sizes > 1e-6 * f.scale, sizes, f.scale)
                fractions = self._rng.uniform(0.01, 0.1, sizes.size)
                values[places] += sizes * fractions * self._rng.choice(signs, sizes.size)
                moved = values.reshape(f.values.shape)
                point.append(np.where(np.isfinite(f.values), moved, f.values))
            try:
                if np.isfinite(self.subject.outputs(point)[np.isfinite(self.base)]).all():
                    return Examination(self.subject, point, self.seconds, self.mask)
            except Exception:  # outside the domain, or of another shape
                continue
        return self

    # Checks of backward alone

    def _run_backward(self) -> bool:
        started = time.process_time()
        repeatable = np.array_equal(self.base, self.subject.outputs(self.point), equal_nan=True)
        self._call_seconds = time.process_time() - started + 1e-4
        self.shapes, finite = self.subject.shapes, np.isfinite(self.base)
        # Random, since ones would hide a transposition; away from zero, so every output counts.
        sizes = self._rng.uniform(0.5, 1.5, self.base.size).astype(np.float32)
        self.upstream = sizes * self._rng.choice([-1.0, 1.0], self.base.size) * finite
        if self.mask is not None:
            self.upstream *= self.mask
        try:
            gradients = self.subject.gradients(self.point, self.upstream)
        except Exception as error:
            self.error = error
            return False
        for index, (name, got) in enumerate(zip(self.subject.cells, gradients, strict=True)):
            values = self.point[index]
            gradient = np.where(np.isfinite(values), 0.0 if got is None else got, 0.0)
            self.findings.append(Finding(index, name, values, gradient, missing=got is None))
        bad = [f for f in self.findings if not np.isfinite(f.got).all()]
        broken = ~finite if self.mask is None else ~finite & self.mask
        if not self.upstream.any() and not broken.any():
            self.obstacle = "the function returned no floating-point values to differentiate."
        elif not repeatable:
            self.obstacle = (
                "two calls on the same inputs gave different outputs, so no slope can be measured. "
                "Draw random numbers from np.random or from a generator made outside the function, "
                "and keep no state that changes from call to call."
            )
        elif broken.any() and (bad or np.isnan(self.base[broken]).any() or not finite.any()):
            self.obstacle = (
                f"the forward pass gives NaN or infinity in {broken.sum()} of {broken.size} "
                "outputs. Check at inputs inside the function's domain; ag.detect_anomaly() finds "
                "the operation that makes a NaN."
            )
        elif bad:
            self.non_finite = bad[0], int(np.argmin(np.isfinite(bad[0].got)))
        return not self.obstacle and not bad

    def _is_linear(self) -> bool:
        """Check that backward is linear in the upstream gradient, and measure its rounding."""
        # Powers of two scale without rounding, so even a gradient that is all noise must follow.
        for factor in (2.0**20, -1.0, 2.0**-10, 3.0, 0.7):
            try:
                gradients = self.gradients(factor * self.upstream)
            except Exception as error:
                self.error = error
                return False
            for f, scaled in zip(self.findings, gradients, strict=True):
                change = np.abs(scaled / factor - f.got)
                change = np.where(np.isfinite(change + f.values), change, 0.0)  # overflow
                if factor in (3.0, 0.7):
                    f.noise = np.maximum(f.noise, change)
                elif change.max(initial=0) > 0.02 * f.peak + 1e-30:
                    self.nonlinear = f, factor, scaled
                    return False
        for f in self.findings:
            if (noise := np.max(f.noise, initial=0)) > 0.1 * f.peak:  # nothing but rounding
                f.noise = np.full(f.got.shape, noise)
        return True

    # Finite differences

    def _examine_all(self) -> None:
        self.slopes = Slopes(self.subject, self.point, self.base, self.upstream)
        self._largest = max(f.typical for f in self.findings)
        seconds = self.seconds
        by_size = sorted(self.findings, key=lambda f: f.values.size)
        for done, f in enumerate(by_size):
            started = time.process_time()
            self._examine_input(f, max(seconds, 0) / (len(by_size) - done))
            seconds -= time.process_time() - started
        self._examine_ties()

    def _examine_input(self, f: Finding, seconds: float) -> None:
        deadline = time.process_time() + seconds
        candidates = np.flatnonzero(np.isfinite(f.values))
        affordable = int(min(_MAX_ELEMENTS, seconds / (4 * self._call_seconds)))
        count = candidates.size if candidates.size <= affordable else min(affordable, 200)
        for seen, place in enumerate(self._sample(f, candidates, max(count, _MIN_SAMPLE))):
            if seen >= _MIN_SAMPLE and time.process_time() > deadline:
                break
            self._examine_element(f, place)
        if len(f.verdicts) < candidates.size:
            f.overall = WRONG if f.places(WRONG) else self._examine_direction(f, candidates)
            if not f.places(WRONG) and not f.is_decided():
                self._examine_drift(f, candidates)

    def _sample(self, f: Finding, candidates: np.ndarray, count: int) -> Iterator[int]:
        """`count` places: the ends and extremes, where faults are likeliest, then random ones."""
        if candidates.size:
            got, values = np.abs(f.got.ravel()[candidates]), f.values.ravel()[candidates]
            extremes = [0, -1, got.argmax(), got.argmin(), values.argmax(), values.argmin()]
            others = self._rng.choice(candidates, min(count, candidates.size), replace=False)
            yield from dict.fromkeys([*candidates[extremes].tolist(), *others.tolist()])

    def _examine_element(self, f: Finding, place: int) -> None:
        size = abs(float(f.values.flat[place]))
        direction = [Move(f.index, np.array([place]), np.ones(1))]
        f.verdicts[place], f.slopes[place] = self._judge(direction, size or f.scale, single=True)
        self._wrong += f.verdicts[place] is WRONG

    def _examine_direction(self, f: Finding, places: np.ndarray) -> Verdict:
        """Move every element at once. If that disagrees, bisect down to one element."""
        sizes = np.abs(f.values.ravel()[places]) / f.scale  # so that none changes its sign
        rates = np.where(sizes, sizes, 1.0) * self._rng.uniform(0.5, 1, places.size)
        move = Move(f.index, places, rates * self._rng.choice([-1.0, 1.0], places.size))
        verdict, estimate = self._judge([move], f.scale)
        if verdict is not WRONG:
            return verdict

        def excess(part: Move) -> float:
            measured = self.slopes.difference([part], min(estimate.step, 1e-3 * f.scale)).slope
            return measured - self._analytic([part])[0]

        total = excess(move)
        while (half := move.places.size // 2) > 0:
            first = Move(f.index, move.places[:half], move.rates[:half])
            second = Move(f.index, move.places[half:], move.rates[half:])
            share = excess(first)
            larger = abs(share) >= abs(total - share)
            move, total = (first, share) if larger else (second, total - share)
        self._examine_element(f, int(move.places[0]))
        return WRONG

    def _examine_drift(self, f: Finding, places: np.ndarray) -> None:
        """Slopes that are each lost in noise may show along a direction in which they add up."""
        values = f.values.ravel()[places] / f.scale
        for rates in (np.abs(values) * np.sign(f.got.ravel()[places]), values, np.abs(values)):
            direction = [Move(f.index, places, rates)]
            verdict, estimate = self._judge(direction, f.scale)
            if verdict is WRONG and estimate.is_resolved(_PRECISION):
                self.drift = f, estimate.value, self._analytic(direction)[0]
                return

    def _examine_ties(self) -> None:
        """One at a time, tied elements allow a range of gradients. Moved together they do not."""
        suspects: dict[float, list[tuple[Finding, int]]] = {}
        for verdict in (WRONG, KINK):
            for f in self.findings:
                for place in f.places(verdict):
                    suspects.setdefault(abs(float(f.values.flat[place])), []).append((f, place))
        deadline = time.process_time() + self.seconds
        for seen, (size, members) in enumerate(suspects.items()):
            wrong = [(f, place) for f, place in members if f.verdicts[place] is WRONG]
            if not wrong and seen > 2 and (seen > _MAX_TIES or time.process_time() > deadline):
                return
            direction = [
                Move(f.index, places, np.where(f.values.ravel()[places] < 0, -1.0, 1.0))
                for f in self.findings
                if (places := np.flatnonzero(np.abs(f.values) == size)).size
            ]
            count, (f, place) = sum(move.places.size for move in direction), members[0]
            verdict = UNCLEAR
            if count > 1:
                verdict, estimate = self._judge(direction, size or f.scale)
            if wrong and verdict is not RIGHT:
                return
            if verdict is WRONG:
                sign = -1.0 if f.values.flat[place] < 0 else 1.0
                analytic = self._analytic(direction)[0]
                self.tie = Tie(f, place, count, sign * estimate.value, sign * analytic)
                return
            # The middle one of three tied values in a sort has neither one-sided slope.
            for f, place in wrong:
                f.verdicts[place] = KINK

    def _analytic(self, direction: Direction) -> tuple[float, float, float]:
        """The analytic directional derivative, the size of its terms, and its rounding noise."""
        analytic = size = noise = 0.0
        for index, places, rates in direction:
            f = self.findings[index]
            terms = f.got.ravel()[places] * rates
            root = places.size**0.5
            analytic += float(terms.sum())
            size += float(np.abs(terms).sum()) / root + f.typical
            noise += float(np.ravel(f.noise)[places] @ np.abs(rates)) / root
        return analytic, size, noise

    def _judge(
        self, direction: Direction, scale: float, single: bool = False
    ) -> tuple[Verdict, Estimate]:
        """Compare both directional derivatives. With `single`, the direction is one element."""
        f = self.findings[direction[0].input]
        analytic, size, noise = self._analytic(direction)
        atol = _RTOL * size + 4 * noise
        # Terms of the outputs' size may cancel in backward, as in a saturated softmax.
        atol += 8 * self.slopes.epsilon * min(self.slopes.magnitude, 1) / max(scale / 100, 1)
        shortcut = single and self._wrong >= _CONFIRMED and not self._noisy
        if analytic != 0 or shortcut:
            # A wrong gradient does not match a difference to six digits by chance.
            fraction, allowed = (4e-3, 30 * atol) if self._noisy else (4e-6, atol)
            reach = max(scale, 0.1 * f.scale)
            diff = self.slopes.difference(direction, fraction * reach)
            smooth = diff.gap <= (5e-2 if self._noisy else 1e-3) * abs(diff.slope)
            estimate = Estimate(diff.slope, allowed, step=diff.step)
            if smooth and diff.moved and estimate.allows(analytic, 0):
                return RIGHT, estimate
            if smooth and diff.moved and shortcut and not estimate.allows(analytic, 100 * atol):
                return WRONG, estimate
        estimate = self.slopes.measure(direction, scale, analytic, atol)
        self._noisy |= estimate.is_resolved(_PRECISION) and estimate.error > _RTOL * size
        if not estimate.allows(analytic, atol):
            return WRONG, estimate
        if estimate.spread:
            return KINK, estimate
        if estimate.error <= max(_PRECISION * size, _RTOL * f.peak):
            return RIGHT, estimate
        # A gradient that is zero but for rounding has no size of its own to be measured against.
        noise = max(float(np.max(self.findings[move.input].noise)) for move in direction)
        vanishes = abs(analytic) <= 30 * noise and estimate.error <= max(
            _PRECISION * self._largest, 1e-9, min(1e3 * noise, 1e-3)
        )
        return RIGHT if vanishes else UNCLEAR, estimate


def _typical(array: np.ndarray) -> float:
    """The median size of the finite elements that are not zero."""
    sizes = np.abs(array[np.isfinite(array) & (array != 0)])
    return float(np.median(sizes[:: 1 + sizes.size // 10_000])) if sizes.size else 0.0
