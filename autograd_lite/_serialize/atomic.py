"""Replacing a file so that a kill, a full disk or a power cut leaves the old one or the new."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

_TEMPORARY_FILES = f".{'[0-9a-f]' * 16}.partial"
# Windows cannot open a folder, and some network file systems cannot sync one.
_CANNOT_SYNC = errno.EACCES, errno.EINVAL, errno.ENOTSUP


@contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `target` unless the block raises."""
    for leftover in target.parent.glob(_TEMPORARY_FILES):  # first, since their space may be needed
        with suppress(OSError), _lock(leftover) as held:
            if held:  # so its writer is dead
                leftover.unlink()
    temporary = target.with_name(f".{secrets.token_hex(8)}.partial")
    with _lock(temporary):
        try:
            with temporary.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, temporary)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    _fsync_folder(target.parent)


@contextmanager
def _lock(temporary: Path) -> Iterator[bool]:
    """Try to lock a temporary file. The OS releases the lock of a writer that dies."""
    lock = FileLock(temporary.with_suffix(".lock"))
    with suppress(OSError):  # it is taken, or the file system has no locks
        lock.acquire(blocking=False)
    try:
        yield lock.is_locked
    finally:
        lock.release()
        if not temporary.exists():
            with suppress(OSError):
                os.unlink(lock.lock_file)


def _fsync_folder(folder: Path) -> None:
    """Make the rename durable."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise
