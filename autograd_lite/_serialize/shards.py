"""Models as the Hugging Face Hub has them: a folder, and in it one file or shards with an index."""

import json
from pathlib import Path

import numpy as np

from autograd_lite._serialize import tensor_file
from autograd_lite.errors import CheckpointError


def model_in(folder: Path) -> Path:
    """The file or the index of the one model in a folder."""
    indexes = _visible(folder, "*.safetensors.index*.json")
    shards = {folder / name for index in indexes for name in _weight_map(index).values()}
    models = indexes + [path for path in _visible(folder, "*.safetensors") if path not in shards]
    if numbered := [path for path in models if path.match("*-[0-9]*-of-[0-9]*.safetensors")]:
        raise CheckpointError(
            f"{numbered[0]} is a shard, but the folder has no index that lists it. Download the "
            "model's .safetensors.index.json too."
        )
    if len(models) > 1:
        names = ", ".join(path.name for path in models)
        raise CheckpointError(f"{folder} holds several models ({names}). Name one of these files.")
    if models:
        return models[0]
    if pickles := [x for suffix in ("bin", "pt", "pth") for x in _visible(folder, f"*.{suffix}")]:
        raise CheckpointError(
            f"{folder} has no .safetensors file, only {pickles[0].name}, which is how PyTorch "
            f"names a pickle. {tensor_file.PICKLE_FIX}"
        )
    raise CheckpointError(f"{folder} is a folder with no .safetensors file in it.")


def _visible(folder: Path, pattern: str) -> list[Path]:
    """macOS leaves a hidden `._name` file beside each file that it copies."""
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def is_index(path: Path) -> bool:
    """Whether it is JSON. A safetensors file of any name has zeros in its header's length."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".json" and file.read(8)[4:] != bytes(4)


def _weight_map(index: Path) -> dict[str, str]:
    """The name of each tensor's shard."""
    try:
        shard_of = json.loads(index.read_bytes())["weight_map"]
        outside = [
            name for name in shard_of.values() if Path(name).anchor or ".." in Path(name).parts
        ]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise CheckpointError(
            f'{index} is not an index of shards, with a "weight_map" ({error!r}). Name the '
            "model's folder, or its .safetensors file."
        ) from None
    if outside:
        raise CheckpointError(f"{index} names a shard outside its folder: {outside[0]}")
    return shard_of


def read(index: Path) -> dict[str, np.ndarray]:
    """The arrays of all the shards that an index lists."""
    shard_of = _weight_map(index)
    shards = sorted(set(shard_of.values()))
    if absent := [shard for shard in shards if not (index.parent / shard).is_file()]:
        raise CheckpointError(
            f"{len(absent)} of the {len(shards)} shards that {index} lists are not beside it, such "
            f"as {absent[0]}. Download them too."
        )
    arrays: dict[str, np.ndarray] = {}
    for shard in shards:
        found, _ = tensor_file.read(index.parent / shard)
        if absent := [name for name in shard_of if shard_of[name] == shard and name not in found]:
            raise CheckpointError(
                f"{index} lists {absent[0]!r} in {shard}, which does not hold it. Download the "
                "index and the shards of one revision."
            )
        arrays |= {name: x for name, x in found.items() if shard_of.get(name, shard) == shard}
    return dict(sorted(arrays.items()))
