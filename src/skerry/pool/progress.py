"""A line of progress on standard error."""

import asyncio
import contextlib
import io
import sys
import time
from collections.abc import Callable, Iterator
from typing import TextIO

from skerry.driver import console

_TERMINAL_SECONDS = 0.1
_LOG_SECONDS = 2.0
_WIDTH = 24


class Progress:
    """Redraws in a terminal, and prints a line now and then elsewhere. Runs on the event loop."""

    def __init__(self, counts: Callable[[], tuple[int, int]], noun: str = "tasks") -> None:
        self._counts, self._noun = counts, noun
        self._began = time.monotonic()
        self._shown = (0, 0)
        self._redraws = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._timer: asyncio.TimerHandle | None = None

    def start(self, showing: set[Progress]) -> None:
        self._showing = showing
        showing.add(self)
        self._draw()
        seconds = _TERMINAL_SECONDS if self._redraws else _LOG_SECONDS
        self._timer = asyncio.get_running_loop().call_later(seconds, self.start, showing)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._showing.remove(self)
            self._draw()
            if self._redraws and self._shown[0] < self._shown[1]:
                console.show(2, "\n")

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        """For a program that has the terminal to itself: what it prints goes above the bar."""
        with contextlib.ExitStack() as stack:
            if self._redraws:
                stack.enter_context(contextlib.redirect_stderr(_AboveBar(sys.stderr, self)))
                if sys.stdout.isatty():
                    stack.enter_context(contextlib.redirect_stdout(_AboveBar(sys.stdout, self)))
            self.start(set())
            stack.callback(self.stop)
            yield

    def erase(self, terminal: TextIO) -> None:
        """Until it is next drawn."""
        if self._shown[0] < self._shown[1]:
            terminal.write("\r\x1b[K")
            self._shown = (0, 0)

    def _draw(self) -> None:
        done, total = counts = self._counts()
        if counts == self._shown or not total:
            return
        self._shown, elapsed = counts, time.monotonic() - self._began
        text = f"{done:,}/{total:,} {self._noun}, {elapsed:.1f} s"
        if 0 < done < total:
            text += f", about {elapsed / done * (total - done):.0f} s left"
        if self._redraws:
            bar = ("#" * (_WIDTH * done // total)).ljust(_WIDTH, "-")
            console.show(2, f"\r[{bar}] {text:48}" + "\n" * (done == total))
        else:
            console.show(2, f"skerry: {text}\n")


class _AboveBar(io.TextIOBase):
    def __init__(self, terminal: TextIO, progress: Progress) -> None:
        self._terminal, self._progress = terminal, progress

    def write(self, text: str) -> int:
        if not text.startswith(("\r[", "\n")):  # which are the bar's own
            self._progress.erase(self._terminal)
        return self._terminal.write(text)

    def flush(self) -> None:
        self._terminal.flush()
