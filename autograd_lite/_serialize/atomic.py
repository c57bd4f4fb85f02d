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

_DRAFTS = f".{'[0-9a-f]' * 16}.partial"
# Windows cannot open a folder, and some network file systems cannot sync one.
_CANNOT_SYNC = errno.EACCES, errno.EINVAL, errno.ENOTSUP


@contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `target` if the block ends well."""
    for earlier in target.parent.glob(_DRAFTS):  # first, since their space may be needed
        with suppress(OSError), _lock(earlier) as held:
            if held:  # so its writer is dead
                earlier.unlink()
    draft = target.with_name(f".{secrets.token_hex(8)}.partial")
    with _lock(draft):
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    _sync_folder(target.parent)


@contextmanager
def _lock(draft: Path) -> Iterator[bool]:
    """Try for a draft's lock, which the system takes from a writer that dies."""
    lock = FileLock(draft.with_suffix(".lock"))
    with suppress(OSError):  # it is taken, or the file system has no locks
        lock.acquire(blocking=False)
    try:
        yield lock.is_locked
    finally:
        lock.release()
        if not draft.exists():
            with suppress(OSError):
                os.unlink(lock.lock_file)


def _sync_folder(folder: Path) -> None:
    """Make the rename outlast a power cut."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise
