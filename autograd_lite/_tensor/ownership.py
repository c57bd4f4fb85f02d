"""When an array may be overwritten, and how a tensor takes a new value."""

import itertools
import sys
from typing import Any

IN_PLACE_SIZE = 2**14
"""The elements from which an eager write tries to avoid the copy."""

next_version = itertools.count(1).__next__
references = sys.getrefcount
UNSHARED = 2
"""`references(owner.attribute)` if only that attribute holds the object: it and the argument.

Keep that form, since whether a local variable counts depends on Python's version.
"""


class Allocation:
    """The base of the one array that can reach its memory. Views of that array keep it alive."""

    __slots__ = ()


def is_exclusive(tensor: Any) -> bool:
    """Whether no node, view, snapshot or user can see the tensor's array."""
    if references(tensor._data) != UNSHARED:
        return False
    array = tensor._data
    return array.flags.writeable and (array.flags.owndata or isinstance(array.base, Allocation))


def set_data(tensor: Any, data: Any) -> None:
    """Change a tensor's value, and nothing else about it."""
    tensor._data = data
    tensor._version = next_version()


def become(tensor: Any, fresh: Any) -> None:
    """Take over another tensor's value and its place in the graph."""
    tensor._trace = fresh._trace
    tensor._adopt(fresh._node)
    set_data(tensor, fresh._data)
