"""Waiting for an app."""

import time


class Waiter:
    """Paces a wait, and says what it is for once it has lasted."""

    def __init__(self, timeout: float | None = None) -> None:
        self._began = self._said_at = time.monotonic()
        self._timeout, self._said = timeout, ""
        self.deaf_since: float | None = None  # how far into the wait its driver stopped answering
        self.revived = False  # it has had to start a driver

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def pause(self, reason: str = "") -> None:
        elapsed, now = self.elapsed, time.monotonic()
        if self._timeout is not None and elapsed >= self._timeout:
            raise TimeoutError(f"gave up after {self._timeout:g} s" + f": {reason}" * bool(reason))
        if reason and now - self._said_at >= (1 if reason != self._said else 30):
            import logging

            self._said, self._said_at = reason, now
            logging.getLogger("skerry").warning("skerry: %s", reason)
        time.sleep(min(0.01 + elapsed / 50, 0.25))
