"""The disk cache of plans and their object code. Whatever goes wrong with it costs only time."""

import contextlib
import functools
import hashlib
import os
import pickle
import stat
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import llvmlite
import numpy as np
from platformdirs import user_cache_dir

T = TypeVar("T")
MAX_BYTES = 256 * 2**20
SOURCES = "_core", "_ops", "_program", *[f"_compile/{x}" for x in ("ir", "rewrite", "lower", "cpu")]
"""The folders with all the code that can run while a plan is made."""
_PACKAGE = Path(__file__).parents[2]


@functools.cache
def _build() -> str:
    """What the entries depend on besides their key, the source that made them included."""
    files = [file for name in SOURCES for file in sorted((_PACKAGE / name).rglob("*.py"))]
    source = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return f"{source} {sys.version} {np.__version__} {llvmlite.__version__}"


def _folder() -> Path:
    """The cache's folder. Its files get executed, so nobody else may be able to write there."""
    folder = (
        Path(os.environ.get("AUTOGRAD_LITE_CACHE") or user_cache_dir("autograd_lite")) / "plans"
    )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if os.name == "posix" and (
        status.st_uid != os.getuid() or stat.S_IMODE(status.st_mode) & 0o077
    ):
        raise PermissionError(f"{folder} is not private")
    return folder


def cached(key: str, make: Callable[[], T]) -> T:
    """The value stored under `key`, or `make()`, which is then stored."""
    name = hashlib.sha256(f"{_build()} {key}".encode()).hexdigest()

    def digest(payload: bytes) -> bytes:
        return hashlib.sha256(name.encode() + payload).digest()

    with contextlib.suppress(OSError):
        path = _folder() / name
        content = path.read_bytes()
        if content[:32] == digest(content[32:]):
            with contextlib.suppress(OSError):
                path.touch()
            return pickle.loads(content[32:])
    value = make()
    with contextlib.suppress(OSError):
        folder, payload = _folder(), pickle.dumps(value)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(digest(payload) + payload)
        os.replace(file.name, folder / name)
        # A trim looks at every file, so it comes once for about each 64th of the limit written.
        if int(name[:8], 16) / 16**8 < 64 * len(payload) / MAX_BYTES:
            trim(folder)
    return value


def trim(folder: Path) -> None:
    """Delete the least recently used files beyond `MAX_BYTES`."""
    files = sorted(
        ((entry.stat(), entry.path) for entry in os.scandir(folder)), key=lambda f: -f[0].st_mtime
    )
    total = 0
    for status, path in files:
        total += status.st_size
        if total > MAX_BYTES:
            os.unlink(path)
