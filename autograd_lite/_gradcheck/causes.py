"""Name the likely cause of a wrong gradient. Each heuristic yields only if its pattern fits."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np

from autograd_lite._gradcheck.examination import KINK, RIGHT, WRONG, Examination, Finding


class _Evidence:
    """An input's wrong gradient, next to the slopes that were measured for it."""

    def __init__(self, examination: Examination, finding: Finding) -> None:
        self.examination, self.finding, self.name = examination, finding, finding.name
        self.shape, self.gradient = finding.got.shape, finding.got
        self.wrong, self.right = finding.places(WRONG), finding.places(RIGHT)
        self.places = [p for p in finding.places(WRONG, RIGHT) if not finding.slopes[p].spread]
        self.expected = np.array([finding.slopes[p].value for p in self.places])
        self.errors = np.array([finding.slopes[p].error for p in self.places])
        self.got = finding.got.ravel()[self.places]
        self.informative = np.count_nonzero(np.abs(self.expected) > 10 * self.errors)
        self.others = [f for f in examination.findings if f is not finding]
        shapes = examination.shapes  # the upstream gradient takes the shape of a single output
        self.upstream = examination.upstream.reshape(shapes[0] if len(shapes) == 1 else -1)

    def fits(self, candidate: np.ndarray, rtol: float = 1e-5) -> bool:
        """Whether `candidate`, of the input's size, is the gradient that was expected."""
        difference = np.abs(np.ravel(candidate)[self.places] - self.expected)
        close = difference <= 10 * rtol * np.abs(self.expected) + 2 * self.errors
        return bool(self.informative and close.all())

    def rerun(self, upstream: np.ndarray, changed: dict[int, np.ndarray]) -> np.ndarray:
        """The gradient for another upstream gradient or other inputs; NaN if that raises."""
        point = [
            np.array(changed.get(i, x), order="C") for i, x in enumerate(self.examination.point)
        ]
        try:
            return self.examination.gradients(upstream.ravel(), point)[self.finding.index]
        except Exception:
            return np.full(self.shape, np.nan)

    def coordinates(self, places: list[int]) -> np.ndarray:
        """Flat indices as rows of coordinates."""
        return np.array(np.unravel_index(np.array(places, int), self.shape or (1,))).T

    def on_border(self, places: list[int]) -> np.ndarray:
        """Per place, whether it is first or last along an axis that has an interior."""
        index, sizes = self.coordinates(places), np.array(self.shape)
        return (((index == 0) | (index == sizes - 1)) & (sizes > 2)).any(axis=1)


def likely_cause(examination: Examination, finding: Finding) -> str | None:
    """A sentence or two on why `finding` has wrong elements, if a known pattern fits."""
    evidence = _Evidence(examination, finding)
    return next((cause for heuristic in _HEURISTICS for cause in heuristic(evidence)), None)


def _absent(e: _Evidence) -> Iterator[str]:
    if e.finding.missing:
        yield (
            f"backward gives {e.name} no gradient (None), but the output depends on it. If "
            f"{e.name} is data that needs none, hold it fixed: gradcheck(lambda x: f(x, data), x)."
        )
    if not e.gradient.any():
        yield f"the gradient is zero everywhere, but the output depends on {e.name}."


def _flat(e: _Evidence) -> Iterator[str]:
    if e.places and not e.expected.any():
        yield (
            f"small changes of {e.name} do not change the output, so its true gradient is zero. "
            "A deliberate stand-in, such as a straight-through estimator, cannot pass this check."
        )


def _swapped(e: _Evidence) -> Iterator[str]:
    for other in e.others:
        if other.got.shape == e.shape and other.places(WRONG) and e.fits(other.got):
            yield (
                f"the gradient returned for {other.name} is the one that {e.name} needs: they are "
                "swapped. Return the gradients in the order of the inputs."
            )


def _scaled(e: _Evidence) -> Iterator[str]:
    if not e.informative:
        return
    most_precise = np.argmax(np.abs(e.expected) / (e.errors + 1e-300))
    ratio = e.got[most_precise] / e.expected[most_precise]
    excess = abs(ratio - 1)
    if ratio == 0 or excess < 1e-6 or not e.fits(e.gradient / ratio, min(1e-4, excess / 100)):
        return
    factor = abs(ratio) if abs(ratio) > 1 else 1 / abs(ratio)
    whole = round(factor) if abs(factor - round(factor)) < 2e-4 * factor and factor < 1e9 else None
    if ratio < 0 and whole == 1:
        yield "the sign is wrong: every element is the negative of what it should be."
    elif e.informative == 1 and not whole:
        return  # any two numbers have a ratio
    elif ratio < 0:
        yield f"every element is {ratio:.4g} times what it should be: a wrong sign, and a factor."
    size = whole and _describe_size(e, whole)
    direction = "large" if ratio > 1 else "small"
    if size and ratio > 1:
        yield (
            f"too large by a constant {whole}, {size}: a missing 1/m? If forward takes a mean, "
            "backward must divide by the same count." + " Or a stray factor of 2?" * (whole == 2)
        )
    elif size:
        yield (
            f"too small by a constant {whole}, {size}: an extra 1/m, or a mean where a sum "
            "belongs? The textbook's dW and db include 1/m, but here the upstream gradient already "
            "does (it comes from the loss), so leave it out." + " Or a missing 2?" * (whole == 2)
        )
    elif whole == 2:
        yield f"too {direction} by a constant factor of 2. Check the 2 in d(x²) = 2x, and any 1/2."
    elif factor < 1.05:
        yield f"every element is {excess * 100:.2g}% too {direction}: a rounded constant?"
    yield f"too {direction} by a constant factor of {factor:.4g}: is a constant lost, or extra?"


def _describe_size(e: _Evidence, count: int) -> str | None:
    """What `count` is the size of. An axis that the input itself lacks is a batch axis."""
    shapes = {f.name: f.values.shape for f in [*e.others, e.finding]}
    shapes |= {name: x.shape for name, x in e.examination.subject.indices.items()}
    shapes |= zip(["the output"], e.examination.shapes, strict=False)
    for name, shape in shapes.items():
        if count in shape:
            where = f"axis {shape.index(count)} of {name}"
            return f"the size of {where}" if count in e.shape else f"the batch size ({where})"
    for name, shape in shapes.items():
        for length in range(len(shape), 1, -1):
            for axes in combinations(range(len(shape)), length):
                if np.prod([shape[axis] for axis in axes]) == count:
                    part = "" if length == len(shape) else f"axes {axes} of "
                    return f"the number of elements in {part}{name}"
    return None


def _flips(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """An axis or two neighbouring ones, as a kernel has."""
    yield from ((i, i + 1) for i in range(len(shape) - 1) if min(shape[i : i + 2]) > 1)
    yield from ((i,) for i in range(len(shape)) if shape[i] > 1)


def _is_square(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and shape[-1] == shape[-2] > 1


def _rearranged(e: _Evidence) -> Iterator[str]:
    if _is_square(e.shape) and e.fits(e.gradient.mT):
        yield "it equals the transpose of the right gradient: a .T is missing, or extra."
    if len(e.shape) > 1 and e.fits(e.gradient.reshape(e.shape[::-1]).T):
        yield "it is the transpose of the right gradient, reshaped: use .T, not .reshape."
    for axes in _flips(e.shape):
        if e.fits(np.flip(e.gradient, axes)):
            yield f"it equals the right gradient flipped along {_axes(axes)}."


def _misread_operand(e: _Evidence) -> Iterator[str]:
    """Experiment: does backward give the right answer when another input is rearranged?"""
    for f in e.examination.findings[:6]:
        if _is_square(f.values.shape) and e.fits(e.rerun(e.upstream, {f.index: f.values.mT})):
            yield (
                f"backward uses {f.name} where it needs its transpose, {f.name}.T (or the "
                f"reverse). No shape error warned of it, since {f.name} is square."
            )
        for axes in _flips(f.values.shape):
            if e.fits(e.rerun(e.upstream, {f.index: np.flip(f.values, axes)})):
                yield (
                    f"the result is right for {f.name} flipped along {_axes(axes)}: is the kernel "
                    "not flipped? A convolution's backward runs it in the opposite direction."
                )
    if _is_square(e.upstream.shape) and e.fits(e.rerun(e.upstream.mT, {})):
        yield "backward uses the upstream gradient where it needs its transpose (or the reverse)."


def _not_summed(e: _Evidence) -> Iterator[str]:
    upstream = e.upstream
    for axis, size in enumerate(upstream.shape):
        for which, index in (("first", 0), ("last", -1)) if size > 1 else ():
            one = np.zeros_like(upstream)
            np.moveaxis(one, axis, 0)[index] = np.moveaxis(upstream, axis, 0)[index]
            if np.array_equal(e.rerun(one, {}), e.gradient):
                yield (
                    f"only the {which} of the {size} entries along axis {axis} of the upstream "
                    "gradient counts: is the gradient not summed over the batch (or = for +=)?"
                )


def _repeated_indices(e: _Evidence) -> Iterator[str]:
    wrong = e.coordinates(e.wrong)
    for name, indices in e.examination.subject.indices.items():
        for axis, size in enumerate(e.shape):
            values, counts = np.unique(indices.astype(np.int64) % size, return_counts=True)
            in_range = indices.size and -size <= indices.min() <= indices.max() < size
            if in_range and e.right and np.isin(wrong[:, axis], values[counts > 1]).all():
                yield (
                    f"wrong only where {name} repeats an index: the gradients are not accumulated. "
                    "d[index] += g counts a repeated index once; use np.add.at(d, index, g)."
                )


def _wrong_variable(e: _Evidence) -> Iterator[str]:
    upstream, x = e.upstream, e.finding.values
    if upstream.shape != e.shape:
        return
    if np.array_equal(e.gradient, upstream):
        yield "backward returns the upstream gradient unchanged: the local derivative is missing."
    y, scale = e.examination.base.reshape(e.shape), np.abs(upstream)
    sigmoid = 1 / (1 + np.exp(-y))
    formulas = {
        f"{e.name} * (1 - {e.name})": ("input", "output", x * (1 - x)),
        f"1 - {e.name}²": ("input", "output", 1 - x * x),
        "sigmoid'(output)": ("output", "input", sigmoid * (1 - sigmoid)),
        "tanh'(output)": ("output", "input", 1 - np.tanh(y) ** 2),
    }
    for formula, (used, needed, local) in formulas.items():
        if np.allclose(e.gradient / scale, upstream * local / scale, 1e-5, 1e-6):
            yield (
                f"the derivative is taken of the wrong variable: backward multiplies by {formula}, "
                f"which has the layer's {used} where its {needed} belongs. Check the cache."
            )


def _at_kinks(e: _Evidence) -> Iterator[str]:
    if all(e.finding.slopes[place].spread for place in e.wrong):
        yield (
            "wrong only at kinks or ties. Any value between the two one-sided slopes would do "
            "there, but this one is outside them."
        )


def _region(e: _Evidence) -> Iterator[str]:
    """Is there a simple description of where the wrong elements are?"""
    if not e.right:
        return
    x, wrong = e.finding.values.ravel(), e.coordinates(e.wrong)
    lost = not e.gradient.ravel()[e.wrong].any()
    note = " The gradient is zero there." * lost
    if len(e.wrong) > 3:
        for words, holds in (("< 0", x < 0), ("> 0", x > 0), ("== 0", x == 0)):
            if holds[e.wrong].all() and not holds[e.right].any():
                yield f"wrong only where {e.name} {words}: check that branch's derivative.{note}"
    for axis, size in enumerate(e.shape):
        if len(e.wrong) > 1 and size > 1 and (wrong[:, axis] == wrong[0, axis]).all():
            index = wrong[0, axis]
            where = "on the border, " * (index in (0, size - 1))
            yield f"wrong only {where}at index {index} of axis {axis}: an off-by-one range?{note}"
    if e.on_border(e.wrong).all() and not e.on_border(e.right).all():
        yield f"wrong only on the border: check the padding and the ends of slices or loops.{note}"
    if len(e.wrong) > 3 and (limit := np.abs(x[e.right]).max()) < np.abs(x[e.wrong]).min():
        yield f"wrong only where |{e.name}| is above about {limit:.2g}: is a clip left out?{note}"


def _permuted(e: _Evidence) -> Iterator[str]:
    if len(e.places) < e.gradient.size or e.finding.places(KINK) or len(e.wrong) < 2:
        return
    if np.allclose(np.sort(e.got), np.sort(e.expected), 1e-4, 2 * np.median(e.errors)):
        yield "the right numbers are in the wrong places: check reshapes, transposes and indices."


def _redrawn(e: _Evidence) -> Iterator[str]:
    subject, point = e.examination.subject, e.examination.point
    subject.outputs(point)
    after_forward = repr(np.random.get_state(legacy=False)["state"])
    subject.gradients(point, e.examination.upstream)
    if repr(np.random.get_state(legacy=False)["state"]) != after_forward:
        yield "backward draws new random numbers. It needs forward's own: keep them in the cache."


def _axes(axes: tuple[int, ...]) -> str:
    return f"axis {axes[0]}" if len(axes) == 1 else f"axes {axes[0]} and {axes[1]}"


_HEURISTICS: list[Callable[[_Evidence], Iterator[str]]] = [
    _absent,
    _redrawn,
    _swapped,
    _scaled,
    _at_kinks,
    _flat,
    _rearranged,
    _repeated_indices,
    _wrong_variable,
    _misread_operand,
    _not_summed,
    _permuted,
    _region,
]


def nonlinear_cause(examination: Examination) -> str:
    """Why scaling the upstream gradient did not scale the result."""
    assert examination.nonlinear
    finding, factor, scaled = examination.nonlinear
    if factor < 0:
        return (
            "backward treats positive and negative upstream gradients differently. Is an abs, or a "
            "mask such as > 0, applied to the upstream gradient instead of to the cached input?"
        )
    if np.array_equal(scaled, finding.got):
        return (
            "backward ignores the upstream gradient, or at least its size. By the chain rule it "
            "must multiply the local derivative by it."
        )
    if np.abs(scaled).max() < 0.5 * factor * np.abs(finding.got).max() and factor > 1:
        return (
            "large gradients are clipped or normalised, or one term ignores the upstream gradient. "
            "A backward must be linear in it; clip afterwards, before the optimizer's step."
        )
    return (
        "backward is not linear in the upstream gradient. Each term must contain it exactly once, "
        "as a factor."
    )
