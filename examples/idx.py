"""Reads data sets in MNIST's IDX format, such as MNIST, Fashion-MNIST, KMNIST and EMNIST."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
SPLIT = re.compile(r"train(ing)?|t10k|test(ing)?", re.IGNORECASE)
# train-images-idx3-ubyte.gz, t10k-labels.idx1-ubyte, emnist-digits-test-images-idx3-ubyte, ...
NAME = re.compile(
    rf"((?P<prefix>[^.]*?)(?P<split>{SPLIT.pattern})[-_.])?(?P<kind>images|labels)"
    r"([-_.]idx\d?)?([-_.]u?byte)?(\.gz)?",
    re.IGNORECASE,
)
DEPTH = 5  # torchvision has EMNIST/raw/gzip/, and Kaggle puts each file in a folder of its own


class File(NamedTuple):
    """An IDX file. `home` is its folder, less those that are named for a split or a file."""

    path: Path
    home: tuple[str, ...]
    prefix: str
    split: str
    kind: str

    @property
    def data_set(self) -> str:
        return "/".join(filter(None, [*self.home, self.prefix])) or "."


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


def _files(folder: Path) -> Iterator[File]:
    """The IDX files in the folder and below it, the nearest first."""
    for depth in range(DEPTH):
        for path in sorted(folder.glob("*/" * depth + "*")):
            if not (name := NAME.fullmatch(path.name)) or not path.is_file():
                continue
            folders = path.relative_to(folder).parts[:-1]
            if splits := [*filter(SPLIT.fullmatch, [*folders, name["split"] or ""])]:
                yield File(
                    path,
                    tuple(x for x in folders if not (SPLIT.fullmatch(x) or NAME.fullmatch(x))),
                    (name["prefix"] or "").rstrip("-_ "),
                    "train" if splits[-1].lower().startswith("train") else "test",
                    name["kind"].lower(),
                )


def _choose(folder: Path, data_sets: list[File], name: str | None) -> File:
    """The data set of that name, or else the only one that is not in a subfolder of another's."""
    if name is None:
        homes = {x.home for x in data_sets}
        chosen = [x for x in data_sets if homes.isdisjoint(x.home[:i] for i in range(len(x.home)))]
    else:
        word = re.compile(rf"(^|[-_/]){re.escape(name)}($|[-_/])", re.IGNORECASE)
        chosen = [x for x in data_sets if x.data_set == name]
        chosen = chosen or [x for x in data_sets if word.search(x.data_set)]
    if len(chosen) != 1:
        problem = "several data sets" if chosen else f"no data set named {name!r}"
        names = ", ".join(x.data_set for x in chosen or data_sets)
        raise ValueError(f"{folder} holds {problem}. Pass --data-set with one of: {names}.")
    return chosen[0]


def _distance(a: File, b: File) -> tuple[int, int]:
    """Less if they share more of their path, and then if they are fewer folders apart."""
    shared = sum(a.home[: i + 1] == b.home[: i + 1] for i in range(len(a.home)))
    return -shared, len(a.home) + len(b.home)


def _is_related(file: File, training: File) -> bool:
    """Whether it has their prefix, and lies above them, below them or in a folder for its split."""
    shared = -_distance(file, training)[0]
    nested = shared == min(len(file.home), len(training.home))
    for_split = any(map(SPLIT.search, file.home[shared:]))
    return file.prefix == training.prefix and (nested or for_split)


def _find(folder: Path, name: str | None) -> dict[tuple[str, str], Path]:
    """One data set's files by (split, kind). A file goes with the nearest training images."""
    files = list(_files(folder))
    training = [x for x in files if (x.split, x.kind) == ("train", "images")]
    if not (data_sets := list({x.data_set: x for x in training}.values())):
        return {}
    chosen, found, strays = _choose(folder, data_sets, name), {}, []
    for file in sorted(files, key=lambda file: _distance(file, chosen)):
        owners = [x for x in data_sets if _is_related(file, x)]
        if not owners:
            strays.append(file)
        elif chosen in owners and all(
            _distance(file, chosen) <= _distance(file, x) for x in owners
        ):
            first = found.setdefault((file.split, file.kind), file)
            if first.home != file.home and _distance(first, chosen) == _distance(file, chosen):
                raise ValueError(f"{first.path} and {file.path} both fit. Move one of them away.")
    if strays and ("test", "images") not in found:
        raise ValueError(
            f"{strays[0].path} may not belong with {chosen.path}. If it does, put them in one "
            "folder and begin their names alike. Otherwise move it away."
        )
    return {key: file.path for key, file in found.items()}


def load(folder: Path, name: str | None = None) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """(images, labels) under "train" and, if there are such files, under "test".

    `name` chooses among several data sets, as "letters" does among EMNIST's.
    """
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder. Name the one that holds the IDX files.")
    found, splits = _find(folder, name), {}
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
