"""A line of progress on standard error, for work that is measured in bytes."""

import contextlib
import sys
import threading
from time import monotonic
from typing import Self

from skerry.model.resources import format_memory

_QUIET_SECONDS = 1.0
_TERMINAL_SECONDS = 0.1
_LOG_SECONDS = 5.0
_WIDTH = 24


class Progress:
    """Silent for a second; then a bar in a terminal, and a line now and then elsewhere."""

    def __init__(self, label: str, total_bytes: int) -> None:
        self._label, self._total_bytes, self._done_bytes = label, total_bytes, 0
        self._redraws = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._began = monotonic()
        self._due = self._began + _QUIET_SECONDS
        self._shown = self._finished = False
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._shown and not self._finished:
            self._draw(end="\n")

    def advance(self, nbytes: int) -> None:
        """Count more bytes as done. Any thread may call it."""
        with self._lock:
            self._done_bytes += nbytes
            if (now := monotonic()) >= self._due:
                self._due = now + (_TERMINAL_SECONDS if self._redraws else _LOG_SECONDS)
                self._draw(end="" if self._redraws else "\n")

    def _draw(self, end: str) -> None:
        done, total = self._done_bytes, max(self._total_bytes, self._done_bytes, 1)
        self._shown, self._finished = True, done == total and end == "\n"
        sizes = f"{format_memory(done)} of {format_memory(total)}"
        text = f"{self._label}: {sizes}, {monotonic() - self._began:.1f} s"
        bar = ("#" * (_WIDTH * done // total)).ljust(_WIDTH, "-")
        line = f"\r[{bar}] {text:52}" if self._redraws else f"skerry: {text}"
        if sys.stderr:
            with contextlib.suppress(OSError, ValueError):  # a closed stream must not stop the work
                print(line, end=end, file=sys.stderr, flush=True)
