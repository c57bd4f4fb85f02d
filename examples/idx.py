"""Reads data sets in MNIST's IDX format, such as MNIST, Fashion-MNIST, KMNIST and EMNIST."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
# train-images-idx3-ubyte.gz, t10k-labels.idx1-ubyte, emnist-digits-test-images-idx3-ubyte, ...
NAME = re.compile(
    r"(?P<prefix>[^.]*?)(?P<split>train|t10k|test)[-_.](?P<kind>images|labels)"
    r"([-_.]idx\d?)?([-_.]u?byte)?(\.gz)?",
    re.IGNORECASE,
)


def read(path: Path) -> np.ndarray:
    """The array in one file. Its contents say whether it is gzipped, since names often lie."""
    contents = path.read_bytes()
    if contents.startswith(b"\x1f\x8b"):
        try:
            contents = gzip.decompress(contents)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is damaged or only partly downloaded: {error}") from None
    if len(contents) < 4 or any(contents[:2]) or contents[2] not in DTYPES:
        raise ValueError(f"{path} is not an IDX file: it starts with {contents[:16]!r}.")
    dtype, start = np.dtype(DTYPES[contents[2]]), 4 + 4 * contents[3]
    if len(contents) < start:
        raise ValueError(f"{path} is cut off inside its header.")
    shape = struct.unpack(f">{contents[3]}I", contents[4:start])
    if len(contents) - start != math.prod(shape) * dtype.itemsize:
        raise ValueError(
            f"{path} is damaged or only partly downloaded: its header promises shape {shape}, "
            f"but {len(contents) - start:,} bytes follow."
        )
    return np.frombuffer(contents, dtype, offset=start).reshape(shape)


def _find(folder: Path) -> dict[tuple[str, str], Path]:
    """The files by (split, kind), in the folder or, as torchvision and Kaggle have them, below."""
    for pattern in ("*", "*/*", "*/*/*"):
        found, data_sets = {}, set()
        for path in sorted(folder.glob(pattern)):
            if path.is_file() and (name := NAME.fullmatch(path.name)):
                split = "train" if name["split"].lower() == "train" else "test"
                found.setdefault((split, name["kind"].lower()), path)
                home = path.parent.parent if NAME.fullmatch(path.parent.name) else path.parent
                data_sets.add(f"{home / name['prefix']}*")
        if len(data_sets) > 1:
            raise ValueError(
                f"{folder} holds several data sets ({', '.join(sorted(data_sets))}). "
                "Name a folder that holds only one."
            )
        if found:
            return found
    return {}


def load(folder: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """(images, labels) under "train" and, if there are such files, under "test"."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder. Name the one that holds the IDX files.")
    found, splits = _find(folder), {}
    for split in dict.fromkeys(["train", *(split for split, _ in found)]):
        for kind, axes in [("images", 3), ("labels", 1)]:
            if (split, kind) not in found:
                raise ValueError(f"{folder} has no file like {split}-{kind}-idx{axes}-ubyte(.gz).")
        paths = found[split, "images"], found[split, "labels"]
        images, labels = map(read, paths)
        if images.ndim not in (3, 4) or labels.shape != images.shape[:1] or not images.size:
            raise ValueError(
                f"{paths[0]} and {paths[1]} have shapes {images.shape} and {labels.shape}, "
                "but must be (count, height, width) and (count,), and not empty."
            )
        if labels.dtype.kind == "f" or labels.min() < 0:
            raise ValueError(f"{paths[1]} must hold class numbers, counted from 0.")
        if not np.isfinite(images).all():
            raise ValueError(f"{paths[0]} has pixels that are NaN or infinite.")
        splits[split] = images, labels
    if len(sizes := {images.shape[1:] for images, _ in splits.values()}) > 1:
        raise ValueError(f"the training and test images in {folder} differ in size: {sizes}.")
    return splits
