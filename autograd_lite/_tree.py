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


def subtrees(structure: Structure, tree: Any) -> list[Any]:
    """The parts of `tree` that lie where `structure` has leaves. Dicts are matched by key.

    Raises:
        ValueError: If `tree` does not begin with the containers of `structure`.
    """
    if structure.kind is None:
        return [tree]
    if issubclass(structure.kind, dict):
        fits = isinstance(tree, dict) and tree.keys() == set(structure.keys)
        expected, keys = f"a dict with the keys {list(structure.keys)}", structure.keys
    else:
        count = len(structure.children)
        fits = isinstance(tree, list | tuple) and len(tree) == count
        expected, keys = f"a list or tuple of length {count}", tuple(range(count))
    if not fits:
        found = f" of length {len(tree)}" if isinstance(tree, list | tuple) else ""
        found = f" with the keys {list(tree)}" if isinstance(tree, dict) else found
        raise ValueError(f"expected {expected}, but got {type(tree).__name__}{found}")
    pairs = zip(structure.children, keys, strict=True)
    return [part for child, key in pairs for part in subtrees(child, tree[key])]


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
