"""`np.einsum`, as diagonals, sums and one matrix product per pair of operands."""

import functools
import math
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lite._core import Shape, Value
from autograd_lite._core.dtypes import dtype_of
from autograd_lite._numpy.building import diagonal
from autograd_lite._numpy.reductions import sum_
from autograd_lite._numpy.registry import check_cast, store
from autograd_lite._numpy.shapes import reshaped, transposed
from autograd_lite._ops.elementwise import cast
from autograd_lite._ops.products import matmul
from autograd_lite._tensor.context import scoped
from autograd_lite._tensor.overrides import implements
from autograd_lite._tensor.tensor import as_value, duplicate
from autograd_lite.errors import ShapeError

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
Term = tuple[Value, str]
"""An operand, with a letter for each axis."""


def _spelled(sublist: Sequence[Any]) -> str:
    if not all(label is ... or 0 <= label < len(_LETTERS) for label in sublist):
        raise ValueError(f"einsum: the labels {sublist} must lie between 0 and 51.")
    return "".join("..." if label is ... else _LETTERS[label] for label in sublist)


@functools.lru_cache(maxsize=1024)
def _parse(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str, dict[str, int]]:
    """The letters of each operand and of the result, with "..." spelled out, and their sizes."""
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs, problem = left.split(","), f"einsum: {subscripts!r} with shapes {list(shapes)}:"
    if any(set(term.replace("...", "", 1)) - set(_LETTERS) for term in (*inputs, output)):
        raise ValueError(f'{problem} a term may hold only letters and one "...".')
    if len(inputs) != len(shapes):
        raise ShapeError(f"{problem} there are {len(inputs)} terms for {len(shapes)} operands.")
    if not arrow:
        counts = Counter(left)
        output = "..." + "".join(letter for letter in _LETTERS if counts[letter] == 1)
    hidden = [len(s) - len(t.replace("...", "")) for t, s in zip(inputs, shapes, strict=True)]
    spare = "".join(letter for letter in _LETTERS if letter not in subscripts)[: max(0, *hidden)]
    inputs = [
        t.replace("...", spare[len(spare) - n :]) for t, n in zip(inputs, hidden, strict=True)
    ]
    sizes: dict[str, int] = {}
    for term, shape in zip(inputs, shapes, strict=True):
        if len(term) != len(shape):
            raise ShapeError(f"{problem} {term!r} does not name the axes of {shape}.")
        for letter, size in zip(term, shape, strict=True):
            known = sizes.get(letter, 1)
            if 1 != known != size != 1 or size != shape[term.index(letter)]:
                raise ShapeError(f"{problem} {letter!r} stands for both {known} and {size}.")
            sizes[letter] = known if size == 1 else size
    output = output.replace("...", spare)
    if len(set(output)) != len(output) or not set(spare) <= set(output) <= sizes.keys():
        raise ValueError(
            f'{problem} the output may name each letter of the inputs once, and needs their "...".'
        )
    return inputs, output, sizes


def _distinct(x: Value, letters: str, sizes: dict[str, int]) -> Term:
    """Take the diagonal for each repeated letter, and drop the axes that only broadcast."""
    while len(set(letters)) < len(letters):
        letter = next(letter for letter in letters if letters.count(letter) > 1)
        first = letters.index(letter)
        x = diagonal(x, 0, first, letters.index(letter, first + 1))
        letters = letters.replace(letter, "", 2) + letter
    kept = "".join(letter for letter, n in zip(letters, x.shape, strict=True) if n == sizes[letter])
    return reshaped(x, [sizes[letter] for letter in kept]), kept


def _summed(x: Value, letters: str, needed: str) -> Term:
    """Add up the axes that nothing else names."""
    axes = tuple(i for i, letter in enumerate(letters) if letter not in needed)
    kept = "".join(letter for letter in letters if letter in needed)
    return (sum_(x, axes, x.dtype) if axes else x), kept


def _grouped(term: Term, groups: Sequence[str], sizes: dict[str, int]) -> Value:
    """An operand with one axis for each group of letters."""
    x, letters = term
    x = transposed(x, [letters.index(letter) for group in groups for letter in group])
    return reshaped(x, [math.prod([sizes[letter] for letter in group]) for group in groups])


def _contracted(first: Term, second: Term, needed: str, sizes: dict[str, int]) -> Term:
    a, b = _summed(*first, needed + second[1]), _summed(*second, needed + first[1])
    batch = "".join(letter for letter in a[1] if letter in b[1] and letter in needed)
    inner = "".join(letter for letter in a[1] if letter not in needed)
    rows = "".join(letter for letter in a[1] if letter not in b[1])
    columns = "".join(letter for letter in b[1] if letter not in a[1])
    stack = [batch] if batch else []
    left = _grouped(a, [*stack, rows, inner], sizes)
    right = _grouped(b, [*stack, inner, columns], sizes)
    product, letters = matmul(left, right) if inner else left * right, batch + rows + columns
    return reshaped(product, [sizes[letter] for letter in letters]), letters


@functools.lru_cache(maxsize=1024)
def _path(subscripts: str, shapes: tuple[Shape, ...], strategy: str) -> list[tuple[int, ...]]:
    placeholders = [np.broadcast_to(0.0, shape) for shape in shapes]
    return np.einsum_path(subscripts, *placeholders, optimize=(strategy, 2**62))[0][1:]


@implements(np.einsum)
@scoped
def einsum(
    *operands: Any, out: Any = None, optimize: Any = False, dtype: Any = None, order: str = "K",
    casting: str = "safe",
) -> Value:  # fmt: skip
    if isinstance(operands[0], str):
        subscripts, given = operands[0], operands[1:]
    else:
        given, subscripts = operands[:-1:2], ",".join(map(_spelled, operands[1::2]))
        subscripts += f"->{_spelled(operands[-1])}" if len(operands) % 2 else ""
    values = [as_value(x) for x in given]
    shapes = tuple(x.shape for x in values)
    inputs, output, sizes = _parse(subscripts, shapes)
    dtype = dtype_of(*values) if dtype is None else np.dtype(dtype)
    for x in values:
        check_cast("einsum", x.dtype, dtype, casting)
    terms = [_distinct(cast(x, dtype), t, sizes) for x, t in zip(values, inputs, strict=True)]
    if isinstance(optimize, list):
        path = optimize[1:]
    elif len(terms) > 2:
        path = _path(subscripts, shapes, "optimal" if optimize == "optimal" else "greedy")
    else:
        path = [tuple(range(len(terms)))]
    for step in path:
        result, *others = [terms.pop(i) for i in sorted(step, reverse=True)][::-1]
        while others:
            other = others.pop(0)
            needed = output + "".join(letters for _, letters in terms + others)
            result = _contracted(result, other, needed, sizes)
        terms.append(result)
    if len(terms) != 1:
        raise ValueError(f"einsum: the path {path} does not combine all the operands.")
    x, letters = _summed(*terms[0], output)
    x = transposed(x, [letters.index(letter) for letter in output])
    if not x.ndim and not optimize:
        x = duplicate(x)  # a scalar, as NumPy's is
    return x if out is None else store("einsum", x, out, casting)
