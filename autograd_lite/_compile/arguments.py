"""Arguments and results as leaves: the containers of `_tree`, and objects that only hold fields."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any

from autograd_lite._tree import LEAF, Structure, flatten, unflatten


def is_record(kind: type) -> bool:
    """Whether objects of this class are only their fields, as a batch often is."""
    return dataclasses.is_dataclass(kind) or kind is SimpleNamespace


def take_apart(tree: Any, opens: Callable[[type], bool]) -> tuple[list[Any], Structure]:
    """As `flatten`, but the records whose classes `opens` accepts are containers too."""
    found, outline = flatten(tree)
    remaining, leaves = iter(found), []

    def refine(structure: Structure) -> Structure:
        if structure.kind is not None:
            return structure._replace(children=tuple(map(refine, structure.children)))
        leaf = next(remaining)
        if not opens(type(leaf)):
            leaves.append(leaf)
            return LEAF
        names = vars(leaf) if hasattr(leaf, "__dict__") else leaf.__dataclass_fields__
        inner, fields = take_apart({name: getattr(leaf, name) for name in names}, opens)
        leaves.extend(inner)
        return fields._replace(kind=type(leaf))

    return leaves, refine(outline)


def put_together(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The inverse of `take_apart`. No record's constructor runs."""
    remaining = iter(leaves)
    kind: Any = structure.kind
    if kind is None:
        return next(remaining)
    children = [put_together(child, remaining) for child in structure.children]
    if not is_record(kind):
        return unflatten(structure._replace(children=(LEAF,) * len(children)), children)
    record = kind.__new__(kind)
    for name, child in zip(structure.keys, children, strict=True):
        object.__setattr__(record, str(name), child)
    return record


def kinds(structure: Structure) -> Iterator[type]:
    """The class of each container."""
    if structure.kind is not None:
        yield structure.kind
    for child in structure.children:
        yield from kinds(child)
