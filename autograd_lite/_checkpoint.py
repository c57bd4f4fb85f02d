"""`save` and `load`: nested state in a safetensors file. docs/checkpoints.md gives the format."""

import json
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from autograd_lite import _random
from autograd_lite._tensor.tensor import Tensor, as_array, as_tensor, wrap
from autograd_lite.errors import CheckpointError

VERSION = 1
MAX_DEPTH = 100
_VERSION_KEY, _STRUCTURE_KEY = "autograd_lite.version", "autograd_lite.structure"
_DTYPES = {
    "BOOL": "?",
    "C64": "<c8",
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
}


def get_rng_state() -> Tensor:
    """The state behind initialisation, dropout and shuffling, for a checkpoint.

    >>> set_rng_state(get_rng_state())
    """
    return _random.state.detach()


def set_rng_state(state: Any) -> None:
    """Go back to a state from `get_rng_state`."""
    state = as_tensor(state)
    if state.shape != _random.state.shape or state.dtype != _random.state.dtype:
        raise CheckpointError(
            f"set_rng_state: a {state.dtype} tensor of shape {state.shape} is not from "
            "ag.get_rng_state()."
        )
    _random.state.assign(state)


def _flatten(value: Any, path: tuple[Any, ...], arrays: dict[str, np.ndarray]) -> Any:
    """`value` in JSON's types, with its arrays moved to `arrays`."""
    name = ".".join(map(str, path))
    if len(path) > MAX_DEPTH:
        raise CheckpointError(
            f"save: the state contains itself, or is over {MAX_DEPTH} levels deep."
        )
    if isinstance(value, Tensor | np.ndarray):
        array = value._array() if isinstance(value, Tensor) else as_array(value)
        if array.dtype not in map(np.dtype, _DTYPES.values()):
            raise CheckpointError(
                f"save: {name!r} is {array.dtype}, which safetensors cannot hold."
            )
        while name in arrays or name == "__metadata__":  # {"a.b": x, "a": {"b": y}}
            name += "'"
        arrays[name] = np.asarray(array, order="C")  # the library writes memory as it lies
        return {"tensor": name}
    if isinstance(value, Mapping):
        return {
            "dict": [
                [_key(key, name), _flatten(x, (*path, key), arrays)] for key, x in value.items()
            ]
        }
    if isinstance(value, list | tuple):
        items = [_flatten(x, (*path, i), arrays) for i, x in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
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


def _rebuild(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    match node:
        case {"tensor": name}:
            return wrap(arrays[name])
        case {"dict": entries}:
            return {key: _rebuild(value, arrays) for key, value in entries}
        case {"tuple": items}:
            return tuple(_rebuild(item, arrays) for item in items)
        case list():
            return [_rebuild(item, arrays) for item in node]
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
    structure = json.dumps(_flatten(state, (), arrays))
    try:
        data = safetensors.numpy.save(
            arrays, {_VERSION_KEY: str(VERSION), _STRUCTURE_KEY: structure}
        )
    except safetensors.SafetensorError as error:
        raise CheckpointError(f"save: {error}. Keep long lists of numbers as arrays.") from None
    draft = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _diagnosis(start: bytes, error: Exception) -> str:
    """Why a file that begins with `start` is not one that safetensors reads."""
    if start[8:9] == b"{":
        return f"is truncated or damaged ({error})."
    if start.startswith((b"PK\x03\x04", b"\x80")):
        return (
            "is a pickle or a zip archive, as torch.save and np.savez write. Pickles can run code, "
            "so they are never read. Convert it where PyTorch is installed, with "
            "safetensors.torch.save_file(torch.load(path), new_path), or use np.load for .npz."
        )
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the weights. Fetch them with `git lfs pull`."
    return "is not a safetensors file." if start else "is empty."


def _decoded(path: Path, name: str, entry: Mapping[str, Any]) -> np.ndarray:
    if entry["dtype"] == "BF16":  # the upper half of a float32
        flat = np.left_shift(np.frombuffer(entry["data"], "<u2"), 16, dtype=np.uint32).view("f4")
    elif entry["dtype"] in _DTYPES:
        flat = np.frombuffer(entry["data"], _DTYPES[entry["dtype"]])
    else:
        raise CheckpointError(f"{path}: {name!r} is {entry['dtype']}, which NumPy has no type for.")
    return as_array(flat).reshape(entry["shape"])


def load(path: str | os.PathLike[str]) -> dict[Any, Any]:
    """Read what `save` wrote, or any safetensors file as a dict of tensors.

    bfloat16 becomes float32, exactly. Nothing in the file is ever run.
    """
    path = Path(path).expanduser()
    with path.open("rb") as file:
        start = file.read(32)
        try:
            safetensors.safe_open(path, "numpy")  # refuses a wrong file without reading it all
            file.seek(0)
            data = file.read()
            entries = dict(safetensors.deserialize(data))  # safe_open cannot give bfloat16
        except safetensors.SafetensorError as error:
            raise CheckpointError(f"{path} {_diagnosis(start, error)}") from None
    metadata = (
        json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__") or {}
    )
    del data
    arrays = {name: _decoded(path, name, entries.pop(name)) for name in sorted(entries)}
    if _VERSION_KEY not in metadata:
        return {name: wrap(array) for name, array in arrays.items()}
    if metadata[_VERSION_KEY] != str(VERSION):
        raise CheckpointError(
            f"{path} has format version {metadata[_VERSION_KEY]}, but this autograd_lite reads "
            f"version {VERSION}. Upgrade it."
        )
    try:
        return dict(_rebuild(json.loads(metadata[_STRUCTURE_KEY]), arrays))
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise CheckpointError(
            f"{path} is damaged: its structure is unreadable ({error!r})."
        ) from None
