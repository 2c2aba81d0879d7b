"""A line of progress on standard error."""

import asyncio
import sys
import time
from collections.abc import Callable

from skerry.driver import console

_TERMINAL_SECONDS = 0.1
_LOG_SECONDS = 2.0
_WIDTH = 24


class Progress:
    """Redraws in a terminal, and prints a line now and then elsewhere. Runs on the event loop."""

    def __init__(self, counts: Callable[[], tuple[int, int]]) -> None:
        self._counts = counts
        self._began = time.monotonic()
        self._shown = (0, 0)
        self._redraws = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._timer: asyncio.TimerHandle | None = None

    def start(self, showing: set["Progress"]) -> None:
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

    def _draw(self) -> None:
        done, total = counts = self._counts()
        if counts == self._shown:
            return
        self._shown, elapsed = counts, time.monotonic() - self._began
        text = f"{done:,}/{total:,} tasks, {elapsed:.1f} s"
        if 0 < done < total:
            text += f", about {elapsed / done * (total - done):.0f} s left"
        if self._redraws:
            bar = ("#" * (_WIDTH * done // total)).ljust(_WIDTH, "-")
            console.show(2, f"\r[{bar}] {text:48}" + "\n" * (done == total))
        else:
            console.show(2, f"skerry: {text}\n")
