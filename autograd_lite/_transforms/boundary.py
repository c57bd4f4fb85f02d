"""How values cross into a transform and back out.

Inside, a transform works on values that nobody else holds: arrays, or tensors of lower levels.
What it hands out is new too, so no write by the caller can reach a graph.
"""

import functools
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from types import MethodType
from typing import Any, TypeVar

import numpy as np

from autograd_lite._core import TAPE, Op, Options, ThreadState, Trace, Value, mode, snapshot
from autograd_lite._core.dtypes import is_complex, is_inexact, is_number
from autograd_lite._objects.tree import Structure, field_names, flatten, subtrees, unflatten
from autograd_lite._ops.elementwise import cast
from autograd_lite._program.program import Var
from autograd_lite._tensor.context import context
from autograd_lite._tensor.deferred import computed
from autograd_lite._tensor.mutability import mutable
from autograd_lite._tensor.tensor import Tensor, as_array, duplicate, is_tensor, wrap
from autograd_lite.errors import GradientError, ShapeError, UnsupportedError

Function = Callable[..., Any]
T = TypeVar("T", bound=Trace)


class Handling(ThreadState):
    """Which special case a trace is handling, so that no lower level handles it again."""

    kink = False
    gauge = False


handling = Handling()


class Boxed:
    """What a trace's tensor wraps: a `value` one level down, to which a subclass adds fields."""

    __slots__ = ()
    shape = property(attrgetter("value.shape"))
    dtype = property(attrgetter("value.dtype"))
    ndim = property(attrgetter("value.ndim"))
    size = property(attrgetter("value.size"))


class Transformed:
    """The function `transform(f, *options)`, which unlike a closure can be pickled."""

    def __init__(self, transform: Function, f: Function, options: Any, call: Function) -> None:
        functools.update_wrapper(self, f, updated=())  # a module's attributes must not be copied
        self._recipe, self._call = (transform, (f, *options)), call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return global_name(self) or self._recipe

    def __repr__(self) -> str:
        transform, (f, *_) = self._recipe
        return f"{transform.__name__}({f!r})"


def transformed(transform: Function, f: Function, *options: Any) -> Callable[[Function], Function]:
    """A decorator for the function that `transform(f, *options)` gives."""
    if not callable(f):
        name = transform.__name__
        raise UnsupportedError(
            f"{name} takes a function, not {type(f).__name__}. Write ag.{name}(f)(x)."
        )
    return functools.partial(Transformed, transform, f, options)


def global_name(wrapper: Any) -> str | None:
    """The name to pickle a wrapper by, if as a decorator it has taken its function's place."""
    name, found = getattr(wrapper, "__qualname__", ""), sys.modules.get(wrapper.__module__)
    for part in name.split("."):
        found = getattr(found, part, None)
    return name if found is wrapper else None


def flatten_data(tree: Any, whole: Collection[int] = ()) -> tuple[list[Any], Structure]:
    """`flatten`, which also opens records, but not layers or those whose ids are in `whole`."""
    return flatten(tree, lambda x: None if callable(x) or id(x) in whole else _data_fields(x))


def _data_fields(record: Any) -> list[str]:
    """The fields that hold numbers to compute with, and not settings such as a name or a size."""
    declared = getattr(record, "__dataclass_fields__", {})

    def is_data(name: str) -> bool:
        leaves = flatten_data(getattr(record, name))[0]
        if leaves and all(isinstance(leaf, int) for leaf in leaves):
            return name in declared and "float" in str(declared[name].type)
        return any(map(is_array_like, leaves))

    return list(filter(is_data, field_names(record)))


@contextmanager
def running(trace: T) -> Iterator[T]:
    """After the block, the trace's tensors turn into what they wrap."""
    try:
        yield trace
    finally:
        trace.finished = True


def is_numeric(leaf: Any) -> bool:
    """Whether a leaf is a tensor, a number or an array of numbers."""
    if isinstance(leaf, np.ndarray | np.generic):
        return is_number(leaf)
    return isinstance(leaf, Tensor | int | float | complex)


def is_array_like(leaf: Any) -> bool:
    """Whether a leaf is numeric, or offers to turn into an array."""
    return is_numeric(leaf) or hasattr(leaf, "__array__")


def is_weak(value: Value) -> bool:
    """Whether a value promotes as a Python scalar does."""
    while isinstance(value, Tensor):
        value = value._data
    return value.weak if type(value) is Var else type(value) in (bool, int, float, complex)


def all_plain(leaves: Iterable[Any]) -> bool:
    """Whether no leaf is a tensor, but for a recorder's, which stand for arrays."""
    return not any(map(is_tensor, leaves))


def enter(leaf: Any) -> Value:
    """A leaf as it is now, with a shape and a definite dtype."""
    if isinstance(leaf, Tensor):
        return duplicate(leaf) if is_weak(leaf) else snapshot(leaf)
    array = as_array(leaf).copy(order="K")
    return wrap(array) if mode.observers else array  # observers see only operations on tensors


def enter_primal(name: str, leaf: Any) -> Value:
    """`enter` for a leaf to differentiate with respect to. None stays None."""
    if leaf is None:
        return None
    if not is_array_like(leaf):
        raise UnsupportedError(
            f"{name}: cannot differentiate with respect to a {type(leaf).__name__}. Pass arrays or "
            "tensors, in containers or dataclasses if you like, and leave the rest out of argnums."
        )
    value = enter(float(leaf) if type(leaf) is int else leaf)
    if not is_inexact(value):
        raise GradientError(
            f"{name}: cannot differentiate with respect to {value.dtype} values. "
            "Use a float type, such as x.astype(float)."
        )
    return value


def enter_like(what: str, tree: Any, structure: Structure, models: Sequence[Value]) -> list[Value]:
    """`enter` for tangents or cotangents, which must fit `models`. None where one has no use."""
    try:
        leaves = subtrees(structure, tree)
    except ValueError as mismatch:
        raise ShapeError(f"{what} is nested differently from its values: {mismatch}.") from None
    values: list[Value] = []
    for leaf, model in zip(leaves, models, strict=True):
        if leaf is None or model is None or not is_inexact(model):
            values.append(None)
            continue
        value = enter(leaf)
        if value.shape != model.shape:
            raise ShapeError(f"{what} has shape {value.shape}, but must have {model.shape}.")
        if is_complex(value) and not is_complex(model):
            raise GradientError(f"{what} is complex, but belongs to a {model.dtype} value.")
        values.append(cast(value, model.dtype))
    return values


def results_of(name: str, out: Any) -> tuple[list[Value], Structure]:
    """The leaves of a function's result, each up to date and safe from later writes."""
    leaves, structure = flatten_data(out)
    for leaf in leaves:
        if leaf is not None and not is_numeric(leaf):
            raise UnsupportedError(
                f"{name}: the function returned a {type(leaf).__name__}. It must return tensors, "
                "in containers or dataclasses if you like."
            )
    return [None if leaf is None else enter(leaf) for leaf in leaves], structure


def carries_gradient(value: Value) -> bool:
    """Whether any level tracks a derivative of `value`."""
    while is_tensor(value):
        value = value._current()
        if value._trace.carries_gradient(value):
            return True
        value = value._trace.lower(value) if value._trace.readable else None
    return False


def run(op: Op, values: Sequence[Value], options: Options) -> Value:
    """Apply a primitive one level down. Unlike NumPy's, a 0-d result is an array."""
    out = op(*values, **options)
    return tuple(map(_not_scalar, out)) if op.multiple else _not_scalar(out)


def _not_scalar(value: Value) -> Value:
    return value if isinstance(value, Tensor) else np.asarray(value)


def untaped(value: Value) -> Value:
    """What is inside an ordinary untracked tensor, not a copy. Anything else as it is."""
    if isinstance(value, Tensor):
        value = value._current()
        if value._trace is TAPE and value._node is None:
            return value._data
    return value


def leave(value: Value, plain: bool) -> Value:
    """A value for the caller: an array if `plain` and nothing tracks it, and otherwise a tensor."""
    if value is None:
        return None
    if isinstance(value, Tensor) and value._node is not None:
        value = duplicate(value)  # with a node of its own, a result can get its own `.grad`
        if value._node is not None:
            return mutable(value)
    value = computed(untaped(value)) if plain else untaped(value)
    if isinstance(value, Tensor):
        value = snapshot(value)
    elif context.recorder is None:
        value = np.array(value)
    else:
        value = context.recorder.tensor(np.array(value))
    value = value if plain else wrap(value)
    return mutable(value) if isinstance(value, Tensor) else value  # as the plain result would be


def leave_all(structure: Structure, values: Iterable[Value], plain: bool) -> Any:
    """`leave` for the leaves of a tree."""
    return unflatten(structure, [leave(value, plain) for value in values])
