"""`gradcheck`: examine the whole function, and if that fails, each of its operations."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autograd_lite._core import TAPE, mode
from autograd_lite._core.dtypes import is_inexact, is_integer
from autograd_lite._gradcheck import report
from autograd_lite._gradcheck.culprit import Suspect, suspects
from autograd_lite._gradcheck.examination import Examination
from autograd_lite._gradcheck.report import Report
from autograd_lite._gradcheck.state import SavedState
from autograd_lite._gradcheck.subject import Subject
from autograd_lite._objects.tree import Structure, flatten, unflatten
from autograd_lite._tensor.context import context
from autograd_lite._tensor.tensor import Tensor, as_array
from autograd_lite._transforms.custom_call import is_number_list, positional_names
from autograd_lite._transforms.custom_op import CustomOp, UserOp
from autograd_lite.errors import GradcheckError, UnsupportedError

# Processor time for examining elements one by one. Past it, random directions cover the rest.
_SECONDS, _SECONDS_PER_OPERATION = 3.0, 0.3
_TINY = 1e-4
_TOO_SMALL = (
    "the inputs are so small that a step which shows above rounding may cross kinks or ties inside "
    "the function. The gradients differ from the slopes here, but agree at inputs of size about 1."
)
_TOO_NOISY = (
    "most slopes cannot be measured here or nearby: the outputs change too little next to their "
    "size or rounding noise, or they jump. Try inputs of size about 1, and float64 throughout the "
    "function."
)


def gradcheck(
    f: Callable[..., Any], /, *inputs: Any, raise_exception: bool = True, order: int = 1,
    **options: Any,
) -> Report:  # fmt: skip
    """Check the gradients of `f(*inputs, **options)` against finite differences.

    The check runs in float64, whatever the inputs' types. It leaves tensors, gradients, module
    state and random state as they were.

    Args:
        f: A function of tensors, a custom op, or a module, whose parameters are checked too.
        inputs: Arrays or tensors of any shape, also in lists and dicts. The floating ones are
            checked; everything else is passed on as it is.
        raise_exception: Raise `GradcheckError` for anything but a pass.
        order: 2 also checks second derivatives.

    Returns:
        A report to print, with `status` ("pass", "fail" or "inconclusive") and `culprit`.

    >>> import autograd_lite as ag
    >>> square = ag.custom_op(lambda x: (x**2, x), lambda g, x: -2 * x * g, name="square")
    >>> report = gradcheck(square, np.array([1.0, 2.0]), raise_exception=False)
    >>> report.status, report.culprit, "the sign is wrong" in str(report)
    ('fail', 'square', True)
    """
    if not callable(f):
        raise UnsupportedError(
            f"gradcheck takes a function, not {type(f).__name__}. Write ag.gradcheck(f, x)."
        )
    if order not in (1, 2):
        raise ValueError(f"gradcheck: order must be 1 or 2, not {order!r}.")
    if context.recorder is not None:
        raise UnsupportedError("gradcheck cannot run inside a compiled function.")
    subject = _subject(f, inputs, options)
    name = getattr(f, "__name__", type(f).__name__).replace("<lambda>", "the function")
    custom = f.name if isinstance(f, CustomOp) else None
    try:
        # Large steps overflow and leave domains on purpose.
        with (
            mode.setting(no_grad_level=-1, observers=()),
            np.errstate(all="ignore"),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            result = _check(subject, f"gradients of {name}", custom)
            if result and order == 2:
                result = _check(subject.derivative(), f"second derivatives of {name}", custom)
    finally:
        subject.state.restore()
    if raise_exception and not result:
        raise GradcheckError(result)
    return result


def _check(subject: Subject, title: str, custom: str | None) -> Report:
    if not any(x.size for x in subject.point):
        reason = "there is no floating-point input to vary. Pass floats, such as x.astype(float)."
        return report.inconclusive([], title, reason)
    first, last = _examine(subject, _SECONDS)
    if last.failed and custom:
        if last.has_only_coarse_faults and _is_right_when_enlarged(last):
            return report.inconclusive(last.findings, title, _TOO_SMALL)
        return report.failed(last, title, custom)
    if last.failed:
        return _blame(last, title)
    if first.obstacle:
        return report.inconclusive(first.findings, title, first.obstacle)
    pairs = zip(first.findings, first.findings if last.obstacle else last.findings, strict=True)
    decided = all(here.is_decided() or nearby.is_decided() for here, nearby in pairs)
    # A tie among intermediate values is a tie among the inputs of the operation that meets it.
    doubtful = not custom and (first.has_doubts or not decided)
    if doubtful and (fault := _faulty_operation(first, only_custom=True)):
        return report.failed(first, title, blamed=fault)
    if not decided:
        return report.inconclusive(first.findings, title, _TOO_NOISY)
    note = ("note", "the check was repeated slightly off those points, and found no fault.")
    return report.passed(first.findings, title, [note] * (last is not first))


def _examine(
    subject: Subject, seconds: float, mask: np.ndarray | None = None
) -> tuple[Examination, Examination]:
    """Examine the subject at its point and, if that leaves doubts, at one nearby."""
    first = Examination(subject, subject.point, seconds, mask)
    return first, first.nearby() if first.has_doubts and not first.failed else first


def _is_right_when_enlarged(examination: Examination) -> bool:
    """Whether some inputs are tiny, and no fault shows once they are scaled to a size of 1."""
    findings = examination.findings
    if not examination.has_only_slope_faults or all(f.scale > _TINY for f in findings):
        return False
    point = [f.values / f.scale if f.scale <= _TINY else f.values for f in findings]
    try:
        return Examination(examination.subject, point, examination.seconds).passed
    except Exception:  # outside the function's domain
        return False


def _faulty_operation(whole: Examination, only_custom: bool) -> tuple[Suspect, Examination] | None:
    """The first operation that fails a check of its own, and that check."""
    for step in suspects(whole):
        if isinstance(step.op, UserOp) or not only_custom:
            _, own = _examine(step.subject(whole.subject.state), _SECONDS_PER_OPERATION, step.mask)
            if own.failed:
                return step, own
    return None


def _blame(whole: Examination, title: str) -> Report:
    if fault := _faulty_operation(whole, only_custom=False):
        return report.failed(whole, title, blamed=fault)
    if whole.tie or whole.wrong_inputs:
        # The chain rule does not hold at kinks: relu(x) - relu(-x) gets 0 at 0, not 1.
        nearby = whole.nearby(everything=True)
        if nearby.passed:
            note = (
                "these inputs put an inner operation on a kink or tie, where the chain rule need "
                "not give the slope. Each operation is right there, and the whole is right nearby."
            )
            return report.passed(nearby.findings, title, [("not judged", note)])
    if _is_right_when_enlarged(whole):
        return report.inconclusive(whole.findings, title, _TOO_SMALL)
    return report.failed(whole, title)


def _subject(f: Callable[..., Any], inputs: tuple[Any, ...], options: dict[str, Any]) -> Subject:
    names = positional_names(getattr(f, "forward", f))
    if len(inputs) == 1 and type(inputs[0]) is tuple and len(inputs[0]) == len(names):
        inputs = inputs[0]  # PyTorch's way of passing them
    names += [f"input{i}" for i in range(len(names), len(inputs))]
    leaves, structure = flatten([as_array(x) if is_number_list(x) else x for x in inputs])
    pairs = zip(names, structure.children, strict=False)
    labelled = [label for name, child in pairs for label in _labels(name, child)]
    module = getattr(f, "__self__", f)
    parameters = list(module.named_parameters()) if hasattr(module, "named_parameters") else []
    # A Python float is a setting, such as a dropout rate, unless there is nothing else to check.
    floats_count = not parameters and not any(map(_is_floating, leaves))
    cells: dict[str, Tensor] = {}
    indices = {}
    for i, (label, x) in enumerate(zip(labelled, leaves, strict=True)):
        if _is_floating(x) or (floats_count and isinstance(x, float | complex)):
            leaves[i] = x = x if isinstance(x, Tensor) else Tensor(x)
            _add(cells, x.name or label, x)
        elif isinstance(x, Tensor | np.ndarray) and is_integer(x):
            indices[label] = np.asarray(x)
    for label, parameter in parameters:
        if parameter.requires_grad:
            _add(cells, label, parameter)
    buffers = list(module.named_buffers()) if hasattr(module, "named_buffers") else []
    state = SavedState(*cells.values(), f, leaves, options, parameters, buffers)
    return Subject(lambda: f(*unflatten(structure, leaves), **options), cells, indices, state)


def _is_floating(x: Any) -> bool:
    return isinstance(x, Tensor | np.ndarray) and is_inexact(x)


def _add(cells: dict[str, Tensor], name: str, tensor: Tensor) -> None:
    if tensor._current()._trace is not TAPE:
        raise UnsupportedError("gradcheck cannot run inside a transform such as grad or vmap.")
    if not any(tensor is cell for cell in cells.values()):
        while name in cells:
            name += "'"
        cells[name] = tensor


def _labels(name: str, structure: Structure) -> Iterator[str]:
    """A name for each leaf of an argument."""
    if structure.kind is None:
        yield name
    for i, child in enumerate(structure.children):
        yield from _labels(f"{name}[{structure.keys[i] if structure.keys else i!r}]", child)
