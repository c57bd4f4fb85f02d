"""`Report`: the findings of a check, in at most 12 lines."""

import textwrap
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from autograd_lite._gradcheck.causes import likely_cause, nonlinear_cause
from autograd_lite._gradcheck.culprit import Suspect
from autograd_lite._gradcheck.examination import KINK, UNCLEAR, WRONG, Examination, Finding
from autograd_lite._objects.source import SourceLine

Status: TypeAlias = Literal["pass", "fail", "inconclusive"]
Row: TypeAlias = tuple[str, str]

_MAX_LINES, _WIDTH, _LABEL = 12, 100, 16


@dataclass(frozen=True, repr=False)
class Report:
    """What `gradcheck` found. Print it; it is true only for a pass.

    Attributes:
        status: "pass", "fail" or "inconclusive".
        culprit: The name of the operation whose backward is wrong, or None.
        unjudged: By input name, the indices of the elements that could not be judged.
    """

    status: Status
    culprit: str | None
    unjudged: dict[str, list[tuple[int, ...]]]
    text: str

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__

    def __bool__(self) -> bool:
        return self.status == "pass"


def passed(findings: Sequence[Finding], title: str, notes: Sequence[Row] = ()) -> Report:
    """The report on gradients that are right."""
    rows = [("checked", _listed([_coverage(f) for f in findings])), *_doubts(findings), *notes]
    if zero := [f.name for f in findings if f.got.size and not f.got.any()]:
        rows.append(("note", f"the gradient of {_listed(zero)} is zero at these inputs."))
    headline = f"gradcheck passed: the {title} agree with finite differences."
    return _report("pass", None, findings, headline, rows)


def inconclusive(findings: Sequence[Finding], title: str, reason: str) -> Report:
    """The report on gradients that could not be judged."""
    headline = f"gradcheck inconclusive: the {title} could not be judged."
    rows = [("reason", reason), *_doubts(findings)]
    return _report("inconclusive", None, findings, headline, rows)


def failed(
    whole: Examination,
    title: str,
    culprit: str | None = None,
    blamed: tuple[Suspect, Examination] | None = None,
) -> Report:
    """The report on a fault. `blamed` is the operation that also fails alone, if it is a part."""
    step, own = blamed or (None, whole)
    rows = []
    if step:
        culprit = step.name
        inside = " > ".join(step.enclosing()[-3:])
        rows.append(("called at", _clipped(str(step.line) + f" (in {inside})" * bool(inside))))
    rows += _fault(own, alone=culprit is not None)
    if own.moved:
        rows.append(("note", "found at inputs moved slightly off their kinks and ties."))
    if step and whole.wrong_inputs:
        rows.append(("spoils", f"the gradient of {_listed([f.name for f in whole.wrong_inputs])}"))
    headline = f"gradcheck failed: the {title} are wrong."
    if culprit:
        what = "second derivative" if title.startswith("second") else "backward"
        headline = f"gradcheck failed: the {what} of {culprit} "
        headline += "raised an error." if own.error else "is wrong."
    return _report("fail", culprit, whole.findings, headline, rows)


def _fault(examination: Examination, alone: bool) -> Iterator[Row]:
    if (error := examination.error) is not None:
        yield "error", f"{type(error).__name__}: {error}"
        frames = traceback.walk_tb(error.__traceback__)
        for frame, line in reversed(list(frames)):
            if frame.f_globals.get("__name__", "").split(".")[0] not in ("autograd_lite", "numpy"):
                yield "raised at", _clipped(str(SourceLine(frame.f_code.co_filename, line)))
                break
    elif examination.non_finite:
        f, place = examination.non_finite
        count = np.count_nonzero(~np.isfinite(f.got))
        yield "wrong", f"{_gradient(f)}: not finite in {count} of {f.got.size} elements"
        yield "first element", f"{_element(f, place)}: got {f.got.flat[place]}"
        yield (
            "likely cause",
            "a division by zero or an overflow in backward, or a point where the slope is "
            "infinite, such as sqrt at 0. Add a small constant there, or rearrange the formula.",
        )
    elif examination.nonlinear:
        f, factor, scaled = examination.nonlinear
        place = int(np.argmax(np.nan_to_num(np.abs(scaled / factor - f.got), posinf=0)))
        numbers = _compared(factor * f.got.flat[place], scaled.flat[place])
        yield "wrong", f"{_gradient(f)}: not proportional to the upstream gradient"
        yield "worst element", f"{_element(f, place)}, upstream times {factor:.3g}: {numbers}"
        yield "likely cause", nonlinear_cause(examination)
    elif examination.drift:
        f, expected, got = examination.drift
        yield "wrong", f"{_gradient(f)}, as a whole; single elements are lost in rounding noise"
        yield "slope", f"with all elements moved together: {_compared(expected, got)}"
    elif tie := examination.tie:
        yield "wrong", f"{_gradient(tie.finding)}, where elements are tied"
        yield (
            "worst element",
            f"{_element(tie.finding, tie.place)} and {tie.count - 1} more of that value, added "
            f"up: {_compared(tie.expected, tie.got)}",
        )
        yield (
            "likely cause",
            "is every tied maximum (or minimum) given the whole gradient, or none of them any? The "
            "shares of a tie must add up to one: divide by the number of ties, or pick one winner.",
        )
    else:
        yield from _wrong_elements(examination, alone)


def _wrong_elements(examination: Examination, alone: bool) -> Iterator[Row]:
    f, *others = examination.wrong_inputs
    wrong = f.places(WRONG)
    place = max(wrong, key=lambda p: abs(f.got.flat[p] - f.slopes[p].value))
    sampled = "sampled " * (f.overall is not None)
    yield "wrong", f"{_gradient(f)}: {len(wrong)} of {len(f.verdicts)} {sampled}elements"
    slope, got = f.slopes[place], f.got.flat[place]
    numbers = _compared(slope.value, got)
    if slope.spread:
        low, high = np.round([slope.value - slope.spread, slope.value + slope.spread], 9) + 0.0
        numbers = f"expected between {low:.4g} and {high:.4g}, got {got:.4g}"
    yield "worst element", f"{_element(f, place)}: {numbers}"
    if not alone:
        yield (
            "likely cause",
            "every operation is right on its own, so a gradient is lost between them. Does a value "
            "go through .detach(), .data, .numpy(), .item() or no_grad on its way to the output?",
        )
    elif cause := likely_cause(examination, f):
        yield "likely cause", cause
    if others:
        yield "also wrong", _listed([other.name for other in others])
    right = [f.name for f in examination.findings if not f.places(WRONG) and f.is_decided()]
    if right:
        yield "right", _listed(right)


def _doubts(findings: Sequence[Finding]) -> Iterator[Row]:
    reasons = {
        KINK: "at a kink or tie, where the gradient is one of the acceptable ones",
        UNCLEAR: "the slope is lost in rounding noise, or the function jumps or ends there",
    }
    for verdict, reason in reasons.items():
        if elements := [_indexed(f, place) for f in findings for place in f.places(verdict)]:
            yield "not judged", f"{_listed(elements)}: {reason}."


def _report(
    status: Status, culprit: str | None, findings: Sequence[Finding], headline: str, rows: list[Row]
) -> Report:
    lines = [" ".join(headline.split())]
    for label, text in rows:
        first = f"  {label}".ljust(_LABEL) + " "
        indent = " " * len(first)
        if label.endswith(" at"):  # a line of source stays in one piece
            lines.append(first + text)
        else:
            lines += textwrap.wrap(
                text, _WIDTH, initial_indent=first, subsequent_indent=indent, max_lines=5,
                break_on_hyphens=False,
            )  # fmt: skip
    unjudged = {
        f.name: [_index(f, place) for place in places]
        for f in findings
        if (places := f.places(KINK, UNCLEAR))
    }
    return Report(status, culprit, unjudged, "\n".join(lines[:_MAX_LINES]))


def _coverage(f: Finding) -> str:
    sample = f" by {len(f.verdicts)} elements and a random direction" * (f.overall is not None)
    return f"{f.name} {f.values.shape}{sample}"


def _gradient(f: Finding) -> str:
    return f"the gradient of {f.name}, shape {f.values.shape}"


def _index(f: Finding, place: int) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(place, f.values.shape)))


def _indexed(f: Finding, place: int) -> str:
    return f.name + (str(list(_index(f, place))) if f.values.ndim else "")


def _element(f: Finding, place: int) -> str:
    return f"{_indexed(f, place)} = {f.values.flat[place]:.4g}"


def _compared(expected: float, got: float) -> str:
    """Both numbers, with enough digits to tell them apart."""
    digits = next((n for n in range(4, 10) if f"{expected:.{n - 1}g}" != f"{got:.{n - 1}g}"), 10)
    return f"expected {expected + 0.0:.{digits}g}, got {got + 0.0:.{digits}g}"


def _listed(items: Sequence[str], most: int = 4) -> str:
    rest = len(items) - most
    return ", ".join(items[:most]) + f" and {rest} more" * (rest > 0)


def _clipped(text: str) -> str:
    return text if len(text) <= 160 else text[:157] + "..."
