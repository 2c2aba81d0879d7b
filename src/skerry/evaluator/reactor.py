"""The supervisor's event loop. asyncio would double its size, and does not survive a fork."""

import errno
import heapq
import itertools
import os
import selectors
import signal
import time
from collections.abc import Callable
from typing import Any

RETRY_SECONDS = 0.2


class Reactor:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._timers: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._order = itertools.count()
        self._handlers: dict[int, Callable[[], None]] = {}
        self._signalled, self._wakeup = os.pipe()
        os.set_blocking(self._wakeup, False)
        signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        self.watch(self._signalled, self._handle_signals)

    def watch(
        self, descriptor: int, callback: Callable[[], object], *, write: bool = False
    ) -> None:
        self.unwatch(descriptor)
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if write else 0)
        self._selector.register(descriptor, events, callback)

    def unwatch(self, descriptor: int) -> None:
        if descriptor in self._selector.get_map():
            self._selector.unregister(descriptor)

    def after(self, seconds: float, callback: Callable[..., object], *args: object) -> None:
        heapq.heappush(
            self._timers, (time.monotonic() + seconds, next(self._order), callback, args)
        )

    def on_signal(self, number: int, callback: Callable[[], None]) -> None:
        self._handlers[number] = callback
        signal.signal(number, lambda *_: None)  # the wake-up pipe carries the number

    def turn(self) -> None:
        timeout = max(self._timers[0][0] - time.monotonic(), 0) if self._timers else None
        for key, _ in self._selector.select(timeout):
            if (
                self._selector.get_map().get(key.fd) is key
            ):  # an earlier callback may have closed it
                key.data()
        now = time.monotonic()
        while self._timers and self._timers[0][0] <= now:
            _, _, callback, args = heapq.heappop(self._timers)
            self.attempt(callback, *args)

    def attempt(self, callback: Callable[..., object], *args: object) -> None:
        """Call it, and again later if no file can be opened now."""
        try:
            callback(*args)
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                raise
            self.after(RETRY_SECONDS, callback, *args)

    def fork(self) -> int:
        """In the child, signals have their defaults and no longer reach this loop."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._handlers)
        try:
            if (pid := os.fork()) == 0:
                self._restore_signals()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return pid

    def _restore_signals(self) -> None:
        signal.set_wakeup_fd(-1)
        for number in self._handlers:
            signal.signal(number, signal.SIG_DFL)

    def close(self) -> None:
        self._restore_signals()
        self._selector.close()
        os.close(self._signalled)
        os.close(self._wakeup)

    def _handle_signals(self) -> None:
        for number in set(os.read(self._signalled, 4096)) & self._handlers.keys():
            self.attempt(self._handlers[number])
