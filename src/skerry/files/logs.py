"""Rotated log files: writing them without secrets, and reading them across rotations."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from skerry.files.folders import make_private

MAX_BYTES = 16 << 20
OLD_FILES = 3
_SHORTEST_SECRET = 4  # hiding shorter ones would blot out the whole log
_BLOCK_BYTES = 1 << 16  # with larger ones, malloc returns each to the kernel and faults it in again


class Redactor:
    def __init__(self, secrets: Iterable[bytes]) -> None:
        # Line by line too, since output is often cut into lines before it is seen.
        parts = {part for secret in secrets for part in (secret, *secret.splitlines())}
        long_enough = (secret for secret in parts if len(secret) >= _SHORTEST_SECRET)
        self._secrets = sorted(long_enough, key=len, reverse=True)
        self._pattern = (
            re.compile(b"|".join(map(re.escape, self._secrets))) if self._secrets else None
        )
        self._held = b""

    def redact_text(self, text: str) -> str:
        return self._redact(text.encode(errors="replace")).decode(errors="replace")

    def feed(self, data: bytes) -> bytes:
        """Holds back what may be the start of a secret, until more comes or b"" marks the end."""
        text, self._held = self._held + data, b""
        if data and self._pattern and (starts := set(self._unfinished(text))):
            for whole in self._pattern.finditer(text):
                starts.difference_update(range(whole.start() + 1, whole.end()))
            # Held as it came, since one secret may be the start of another.
            cut = min(starts, default=len(text))
            text, self._held = text[:cut], text[cut:]
        return self._redact(text)

    def _unfinished(self, text: bytes) -> Iterator[int]:
        """Each place from which the rest of the text is a part of a secret's beginning."""
        for secret in self._secrets:
            at = max(len(text) - len(secret), -1)
            while (at := text.find(secret[0], at + 1)) >= 0:
                if secret.startswith(memoryview(text)[at:]):
                    yield at

    def _redact(self, data: bytes) -> bytes:
        return self._pattern.sub(b"[secret]", data) if self._pattern else data


class LogWriter:
    """Two may share a path, as they do while an instance and its replacement overlap."""

    def __init__(self, path: str | bytes) -> None:
        self._path = os.fsdecode(path)
        self._descriptor = self._open()

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # a full disk must not stop the program
            if (stat := os.fstat(self._descriptor)).st_size >= MAX_BYTES:
                self._rotate(stat)
            os.write(self._descriptor, data)

    def close(self) -> None:
        os.close(self._descriptor)

    def _open(self) -> int:
        make_private(os.path.dirname(self._path))
        return os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def _rotate(self, full: os.stat_result) -> None:
        if _is_at(full, self._path):
            paths = _generations(self._path)
            for older, newer in itertools.pairwise(paths):
                with contextlib.suppress(FileNotFoundError):
                    os.replace(newer, older)
        fresh = self._open()
        os.dup2(fresh, self._descriptor, inheritable=False)
        os.close(fresh)


class LogReader:
    """Reads from the oldest file that is kept, or from the last `tail` lines."""

    def __init__(self, path: str, tail: int | None = None) -> None:
        self._path = path
        self._files: list[BinaryIO] = []
        self._open_after(None)
        if tail is not None:
            self._skip_to_tail(tail)

    def read(self) -> Iterator[bytes]:
        """All that has been written since the last call."""
        while self._files:
            file = self._files[0]
            # Asked first, so that nothing written just before a rotation is missed.
            rotated = not _is_at(os.fstat(file.fileno()), self._path)
            yield from iter(lambda: file.read(_BLOCK_BYTES), b"")  # noqa: B023
            if len(self._files) == 1 and rotated:
                self._open_after(os.fstat(file.fileno()))
            if len(self._files) == 1:
                return
            self._files.pop(0).close()

    def close(self) -> None:
        while self._files:
            self._files.pop().close()

    def _open_after(self, finished: os.stat_result | None) -> None:
        paths = _generations(self._path)
        read = [at for at, path in enumerate(paths) if finished and _is_at(finished, path)]
        for path in paths[read[0] + 1 if read else 0 :]:
            with contextlib.suppress(FileNotFoundError):
                self._files.append(open(path, "rb", buffering=0))  # noqa: SIM115

    def _skip_to_tail(self, lines: int) -> None:
        last_byte = True
        for at in reversed(range(len(self._files))):
            file = self._files[at]
            end = file.seek(0, os.SEEK_END)
            while end > 0:
                start = file.seek(max(end - _BLOCK_BYTES, 0))
                block = file.read(end - start)
                cut = len(block)
                if last_byte and lines:  # the final newline ends a line and starts none
                    cut, last_byte = cut - 1, False
                while lines and (cut := block.rfind(b"\n", 0, cut)) >= 0:
                    lines -= 1
                if not lines:
                    file.seek(min(start + cut + 1, end))
                    for earlier in self._files[:at]:
                        earlier.close()
                    del self._files[:at]
                    return
                end = start
            file.seek(0)


def _generations(path: str) -> list[str]:
    """Oldest first."""
    return [*(f"{path}.{age}" for age in range(OLD_FILES, 0, -1)), path]


def _is_at(stat: os.stat_result, path: str) -> bool:
    try:
        return os.path.samestat(stat, os.stat(path))
    except FileNotFoundError:
        return False
