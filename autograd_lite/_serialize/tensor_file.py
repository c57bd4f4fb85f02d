"""One safetensors file, written and read a chunk at a time.

The library only checks files here. Its writer needs a contiguous copy of every array at once, its
reader has no bfloat16 or fp8 for NumPy, and both can abort the process when memory runs out.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np
import safetensors

from autograd_lite.errors import CheckpointError

_CHUNK = 2**18  # elements
_MAX_HEADER = 100_000_000  # bytes; the format's own limit
_DTYPES = {
    "BOOL": "?",
    "C64": "<c8",
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
}
_WIDENED = {  # NumPy has no such types, and float32 holds all their values
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}
_CODES = {np.dtype(dtype): code for code, dtype in _DTYPES.items()}

PICKLE_FIX = (
    "Pickles can run code, so they are never read. Convert it where PyTorch is installed, with "
    "safetensors.torch.save_file({k: v.contiguous().clone() for k, v in torch.load(path, "
    '"cpu").items()}, new_path).'
)
_OTHER_FORMATS = {  # by how they begin
    (b"PK\x03\x04", b"\x80"): "a pickle or a zip archive, as torch.save and np.savez write. For "
    f".npz, use np.load. {PICKLE_FIX}",
    (b"version https://git-lfs",): "a Git LFS pointer, not the weights. Fetch them with "
    "`git lfs pull`.",
    (b"\x93NUMPY",): "a .npy file. Use np.load.",
    (b"GGUF",): "a GGUF file. Get the model's safetensors files instead.",
    (b"\x89HDF",): "an HDF5 file, as Keras writes. Read its arrays with h5py.",
    (b"<!DOCTYPE", b"<!doctype", b"<html"): "a web page. Download the file that it links to.",
}


def write(file: BinaryIO, arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> None:
    """Write arrays of any strides, with no copy of more than a chunk."""
    names = sorted(arrays, key=lambda name: -arrays[name].itemsize)  # which keeps each aligned
    entries: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name in names:
        array = arrays[name]
        if array.dtype not in _CODES:
            raise CheckpointError(
                f"save: {name!r} is {array.dtype}, which safetensors cannot hold."
            )
        span = [end, end := end + array.nbytes]
        entries[name] = {"dtype": _CODES[array.dtype], "shape": array.shape, "data_offsets": span}
    header = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > _MAX_HEADER:
        raise CheckpointError(
            f"save: the state's structure takes {len(header):,} bytes, but safetensors allows "
            f"{_MAX_HEADER:,}. Keep long lists of numbers as arrays."
        )
    file.write(len(header).to_bytes(8, "little") + header)
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for name in names:
        for chunk in np.nditer(arrays[name], flags, order="C", buffersize=_CHUNK):
            file.write(np.ascontiguousarray(chunk).data)


def read(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """A file's arrays by name, and its metadata."""
    with path.open("rb") as file:
        try:
            with safetensors.safe_open(path, "numpy"):  # checks the header against the file's size
                pass
        except safetensors.SafetensorError as error:
            raise CheckpointError(f"{path} {_diagnosis(file.read(32), error)}") from None
        entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        metadata, start = entries.pop("__metadata__", None) or {}, file.tell()
        arrays = {}
        for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
            file.seek(start + entry["data_offsets"][0])
            arrays[name] = _read_array(file, name, entry["dtype"], entry["shape"])
    return dict(sorted(arrays.items())), metadata


def _read_array(file: BinaryIO, name: str, code: str, shape: list[int]) -> np.ndarray:
    if code not in _DTYPES and code not in _WIDENED:
        raise CheckpointError(
            f"{file.name}: {name!r} is quantised to {code}, with less than a byte for each value. "
            "Get the model in a type of 8 bits or more."
        )
    stored = np.dtype(_WIDENED.get(code) or _DTYPES[code])
    array = np.empty(shape, np.float32 if code in _WIDENED else stored.type)
    flat = array.reshape(-1)
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        data = file.read(chunk.size * stored.itemsize)
        if len(data) < chunk.size * stored.itemsize:
            raise CheckpointError(f"{file.name} was truncated while it was being read.")
        chunk[:] = np.frombuffer(data, stored)
    return array


def _diagnosis(start: bytes, error: Exception) -> str:
    """Why a file that begins with `start` is not one that safetensors reads."""
    if start[4:9] == b"\0\0\0\0{":
        return f"is truncated or damaged ({error})."
    for signatures, description in _OTHER_FORMATS.items():
        if start.startswith(signatures):
            return f"is {description}"
    return "is not a safetensors file." if start else "is empty."
