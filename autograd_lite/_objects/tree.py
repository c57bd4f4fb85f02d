"""Nested lists, tuples, dicts and records, taken apart into their leaves and put together again."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple


class Structure(NamedTuple):
    """The containers of a tree without its leaves. A leaf has `kind` None.

    `static` has the names and values of a record's fields that are not among its children.
    """

    kind: type | None = None
    keys: tuple[Hashable, ...] = ()
    children: tuple[Structure, ...] = ()
    static: tuple[tuple[str, Any], ...] = ()


LEAF = Structure()


Fields = Callable[[Any], Iterable[str] | None]


def is_record(kind: type) -> bool:
    """Whether objects of this class are only their fields, as a batch often is."""
    return dataclasses.is_dataclass(kind) or kind is SimpleNamespace


def field_names(record: Any) -> Iterable[str]:
    """The attributes of a record."""
    return (
        vars(record)
        if hasattr(record, "__dict__")
        else [f.name for f in dataclasses.fields(record)]
    )


def flatten(
    tree: Any, fields: Fields | None = None, plain: bool = False
) -> tuple[list[Any], Structure]:
    """The leaves of `tree` in order, and the structure that `unflatten` needs to rebuild it.

    Lists, tuples, named tuples and dicts are containers. Anything else, None included, is a leaf.
    A record is a container too if `fields(record)` names the attributes that are its children.
    With `plain`, any mapping counts as a dict, and any kind of list or tuple as an ordinary one.

    >>> leaves, structure = flatten({"w": [1, 2], "b": None})
    >>> leaves
    [1, 2, None]
    >>> unflatten(structure, "xyz")
    {'w': ['x', 'y'], 'b': 'z'}
    """
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves, fields, plain)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The tree with the containers of `structure` around `leaves`. No record's constructor runs."""
    return _put_together(structure, iter(leaves))


def kinds(structure: Structure) -> Iterator[type]:
    """The class of each container."""
    if structure.kind is not None:
        yield structure.kind
    for child in structure.children:
        yield from kinds(child)


def subtrees(structure: Structure, tree: Any) -> list[Any]:
    """The parts of `tree` that lie where `structure` has leaves. Dicts are matched by key.

    Raises:
        ValueError: If `tree` does not begin with the containers of `structure`.
    """
    if structure.kind is None:
        return [tree]
    if is_record(structure.kind):
        fits = type(tree) is structure.kind
        expected, keys = f"a {structure.kind.__name__}", structure.keys
        tree = {name: getattr(tree, name) for name in field_names(tree)} if fits else tree
    elif issubclass(structure.kind, dict):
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


def _take_apart(tree: Any, leaves: list[Any], fields: Fields | None, plain: bool) -> Structure:
    kind = type(tree)
    if plain and isinstance(tree, Mapping | list | tuple):
        kind = dict if isinstance(tree, Mapping) else list if isinstance(tree, list) else tuple
    if kind in (dict, OrderedDict, defaultdict):
        children = tuple([_take_apart(x, leaves, fields, plain) for x in tree.values()])
        return Structure(dict if kind is defaultdict else kind, tuple(tree), children)
    if kind in (list, tuple) or (isinstance(tree, tuple) and hasattr(kind, "_fields")):
        return Structure(kind, (), tuple([_take_apart(x, leaves, fields, plain) for x in tree]))
    if fields and is_record(kind) and (names := fields(tree)) is not None:
        keys = tuple(names)
        children = tuple([_take_apart(getattr(tree, key), leaves, fields, plain) for key in keys])
        static = [(name, getattr(tree, name)) for name in field_names(tree) if name not in keys]
        return Structure(kind, keys, children, tuple(static))
    leaves.append(tree)
    return LEAF


def _put_together(structure: Structure, leaves: Iterator[Any]) -> Any:
    kind: Any = structure.kind
    if kind is None:
        return next(leaves)
    children = [_put_together(child, leaves) for child in structure.children]
    if issubclass(kind, dict):
        return kind(zip(structure.keys, children, strict=True))
    if issubclass(kind, list | tuple):
        return kind(children) if kind in (list, tuple) else kind(*children)
    record = kind.__new__(kind)
    for name, child in (*zip(structure.keys, children, strict=True), *structure.static):
        object.__setattr__(record, str(name), child)
    return record
