from collections import OrderedDict, namedtuple

import pytest

from autograd_lite._objects.tree import flatten, subtrees, unflatten

Point = namedtuple("Point", "x y")


def test_a_tree_comes_back_with_its_containers():
    tree = {"b": [Point(1, None), ()], "a": OrderedDict(k="text")}
    leaves, structure = flatten(tree)
    assert leaves == [1, None, "text"]
    assert repr(unflatten(structure, leaves)) == repr(tree)


def test_structures_are_keys():
    assert len({flatten(tree)[1] for tree in ([1], [2], (1,), {"a": 1}, {"b": 1}, 1)}) == 5


def test_subtrees_stop_at_the_structures_leaves():
    structure = flatten({"a": 0, "b": (0, 0)})[1]
    assert subtrees(structure, {"b": [[1, 2], 3], "a": 4}) == [4, [1, 2], 3]
    with pytest.raises(ValueError, match=r"keys \['a', 'b'\], but got dict with the keys \['a'\]"):
        subtrees(structure, {"a": 4})
