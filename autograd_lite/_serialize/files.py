"""Nested state, as named arrays and a description of the containers around them."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from autograd_lite._functions import randomness
from autograd_lite._objects.tree import Structure, flatten
from autograd_lite._serialize import atomic, shards, tensor_file
from autograd_lite._tensor.tensor import Tensor, as_array, as_tensor, wrap
from autograd_lite.errors import CheckpointError

VERSION = 1
MAX_DEPTH = 100
_VERSION_KEY, _STRUCTURE_KEY = "autograd_lite.version", "autograd_lite.structure"


def get_rng_state() -> Tensor:
    """The state behind initialisation, dropout and shuffling, for a checkpoint.

    >>> set_rng_state(get_rng_state())
    """
    return randomness.state.detach()


def set_rng_state(state: Any) -> None:
    """Go back to a state from `get_rng_state`."""
    state = as_tensor(state)
    if state.shape != randomness.state.shape or state.dtype != randomness.state.dtype:
        raise CheckpointError(
            f"set_rng_state: a {state.dtype} tensor of shape {state.shape} is not from "
            "ag.get_rng_state()."
        )
    randomness.state.assign(state)


def _encode(
    structure: Structure,
    leaves: Iterator[Any],
    path: tuple[Any, ...],
    arrays: dict[str, np.ndarray],
) -> Any:
    """A tree in JSON's types, with its arrays moved to `arrays`."""
    name, (kind, keys, children, _) = ".".join(map(str, path)), structure
    if len(path) > MAX_DEPTH:
        raise RecursionError
    if kind is not None:
        steps = [_key(key, name) for key in keys] or range(len(children))
        pairs = zip(steps, children, strict=True)
        items = [(key, _encode(child, leaves, (*path, key), arrays)) for key, child in pairs]
        values = [value for _, value in items]
        return {"dict": items} if kind is dict else {"tuple": values} if kind is tuple else values
    value = next(leaves)
    if isinstance(value, Tensor | np.ndarray):
        while name in arrays or name == "__metadata__":  # {"a.b": x, "a": {"b": y}}
            name += "'"
        arrays[name] = value._array() if isinstance(value, Tensor) else as_array(value)
        return {"tensor": name}
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, int | float | str | None):
        raise CheckpointError(
            f"save: {name!r} is a {type(value).__name__}. A state holds tensors, arrays, numbers, "
            "strings and None, in dicts, lists and tuples. For a model, save its .state_dict()."
        )
    return value


def _key(key: Any, parent: str) -> int | str:
    if not isinstance(key, int | str | np.integer):
        raise CheckpointError(f"save: the key {key!r} in {parent!r} is not a string or an integer.")
    return int(key) if isinstance(key, np.integer) else key


def _decode(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    match node:
        case {"tensor": name}:
            return wrap(arrays[name])
        case {"dict": entries}:
            return {key: _decode(value, arrays) for key, value in entries}
        case {"tuple": items}:
            return tuple(_decode(item, arrays) for item in items)
        case list():
            return [_decode(item, arrays) for item in node]
        case dict():
            raise ValueError(f"unknown entry {list(node)}")
    return node


def save(state: Mapping[Any, Any], path: str | os.PathLike[str]) -> None:
    """Write a dict, such as a `state_dict` or several of them, to a safetensors file.

    The file appears whole or not at all, so a kill or a full disk leaves an earlier one intact.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save({"w": Tensor([1.0]), "epoch": 3}, f"{folder}/run.safetensors")
    ...     load(f"{folder}/run.safetensors")
    {'w': Tensor([1.]), 'epoch': 3}
    """
    if not isinstance(state, Mapping):
        raise CheckpointError(
            f"save: expected a dict and then a path, as in ag.save(model.state_dict(), path), but "
            f"the first argument is a {type(state).__name__}."
        )
    target = Path(path).expanduser().resolve()  # a link is written through, not replaced
    if not target.parent.is_dir():
        raise FileNotFoundError(f"save: the folder {target.parent} does not exist")
    if target.exists() and not target.is_file():
        raise CheckpointError(f"save: {path} is not an ordinary file. Give the name of one.")
    arrays: dict[str, np.ndarray] = {}
    try:
        leaves, outline = flatten(state, plain=True)
        structure = json.dumps(_encode(outline, iter(leaves), (), arrays))
    except RecursionError:
        raise CheckpointError(
            f"save: the state contains itself, or is over {MAX_DEPTH} levels deep."
        ) from None
    with atomic.replacing(target) as file:
        tensor_file.write(file, arrays, {_VERSION_KEY: str(VERSION), _STRUCTURE_KEY: structure})


def load(path: str | os.PathLike[str]) -> dict[Any, Any]:
    """Read what `save` wrote, or any safetensors file as a dict of tensors.

    `path` may also be a model's folder, or the index of its shards. bfloat16 and fp8 become
    float32, exactly. Nothing in the file is ever run.
    """
    path = Path(path).expanduser()
    path = shards.model_in(path) if path.is_dir() else path
    arrays, metadata = (shards.read(path), {}) if shards.is_index(path) else tensor_file.read(path)
    if _VERSION_KEY not in metadata:
        return {name: wrap(array) for name, array in arrays.items()}
    if metadata[_VERSION_KEY] != str(VERSION):
        raise CheckpointError(
            f"{path} has format version {metadata[_VERSION_KEY]}, but this autograd_lite reads "
            f"version {VERSION}. Upgrade it."
        )
    try:
        return dict(_decode(json.loads(metadata[_STRUCTURE_KEY]), arrays))
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise CheckpointError(
            f"{path} is damaged: its structure is unreadable ({error!r})."
        ) from None
