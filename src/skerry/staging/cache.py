"""The caller's own folder of archives, which several processes may use at once."""

import fcntl
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from skerry.files.folders import make_private
from skerry.model.errors import UsageError

_SYNC_SECONDS = 0.1
_KEPT_OF_A_KIND = 3
_IN_USE_SECONDS = 24 * 3600  # another process may still be uploading what it was given
_STALE_SECONDS = 30 * 24 * 3600


def fetch(cache: Path, kind: str, key: str, write: Callable[[IO[bytes]], object]) -> Path:
    """The path of an entry, which `write` fills if it is not there yet."""
    path = cache / f"{kind}.{key}"
    try:
        make_private(str(cache))
        # One lock for each kind: they are few, so none need be deleted, which would be a race.
        with open(cache / f".{kind}.lock", "wb", opener=_owner_only) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                _create(path, cache / f".{kind}.partial", write)
            path.touch()
            _prune(cache, kind)
    except OSError as error:
        what = f"cannot write to the cache of archives in {cache}"
        fix = "make room there, or set SKERRY_HOME to another folder"
        raise UsageError(what, why=error.strerror or str(error), fix=fix) from error
    return path


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _create(path: Path, partial: Path, write: Callable[[IO[bytes]], object]) -> None:
    try:
        with open(partial, "wb", buffering=1 << 20, opener=_owner_only) as file:
            _write_durably(file, write)  # or a crash could leave half an archive under a good name
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write_durably(file: IO[bytes], write: Callable[[IO[bytes]], object]) -> None:
    """Sync while it is being written, so that little is left to wait for at the end."""
    from concurrent.futures import ThreadPoolExecutor

    def sync_regularly() -> None:
        while not written.wait(_SYNC_SECONDS):
            os.fsync(file.fileno())

    written = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        try:
            syncing = thread.submit(sync_regularly)
            write(file)
            file.flush()
        finally:
            written.set()
    syncing.result()  # the kernel reports a failed write to only one sync
    os.fsync(file.fileno())


def _prune(cache: Path, kind: str) -> None:
    now = time.time()
    ages = sorted((now - path.stat().st_mtime, path) for path in cache.glob(f"{kind}.*"))
    for rank, (age, path) in enumerate(ages):
        if age > (_STALE_SECONDS if rank < _KEPT_OF_A_KIND else _IN_USE_SECONDS):
            path.unlink(missing_ok=True)
