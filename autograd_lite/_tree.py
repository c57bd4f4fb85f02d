"""Nested lists, tuples and dicts, taken apart into their leaves and put together again."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple


class Structure(NamedTuple):
    """The containers of a tree without its leaves. A leaf has `kind` None."""

    kind: type | None = None
    keys: tuple[Hashable, ...] = ()
    children: tuple[Structure, ...] = ()


LEAF = Structure()


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of `tree` in order, and the structure that `unflatten` needs to rebuild it.

    Lists, tuples, named tuples and dicts are containers. Anything else, None included, is a leaf.

    >>> leaves, structure = flatten({"w": [1, 2], "b": None})
    >>> leaves
    [1, 2, None]
    >>> unflatten(structure, "xyz")
    {'w': ['x', 'y'], 'b': 'z'}
    """
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The tree with the containers of `structure` around `leaves`."""
    return _put_together(structure, iter(leaves))


def _take_apart(tree: Any, leaves: list[Any]) -> Structure:
    kind = type(tree)
    if kind in (dict, OrderedDict, defaultdict):
        children = tuple(_take_apart(child, leaves) for child in tree.values())
        return Structure(dict if kind is defaultdict else kind, tuple(tree), children)
    if kind in (list, tuple) or (isinstance(tree, tuple) and hasattr(kind, "_fields")):
        return Structure(kind, (), tuple(_take_apart(child, leaves) for child in tree))
    leaves.append(tree)
    return LEAF


def _put_together(structure: Structure, leaves: Iterator[Any]) -> Any:
    kind = structure.kind
    if kind is None:
        return next(leaves)
    children = [_put_together(child, leaves) for child in structure.children]
    if issubclass(kind, dict):
        return kind(zip(structure.keys, children, strict=True))
    return kind(children) if kind in (list, tuple) else kind(*children)
