"""Holds the results of a chunk of `map`, to send them together."""

import contextlib
import pickle
import threading
import time

from skerry.evaluator.channel import Channel
from skerry.wire import frames

_MAX_HOLD_SECONDS = 0.02


class Courier:
    """If the chunk meets a slow task, a thread sends the results that would wait behind it."""

    def __init__(self, channel: Channel) -> None:
        self.values: list[object] = []
        self.boxed = False  # set before a bytearray, which is a pickled value, joins `values`
        self._channel = channel
        self._ticket = 0  # of the first value
        self._since_ns = 0
        self._active = threading.Event()
        threading.Thread(target=self._deliver_late, name="skerry-courier", daemon=True).start()

    def begin(self, ticket: int) -> None:
        self._ticket, self._since_ns, self.boxed = ticket, time.perf_counter_ns(), False
        if not self._active.is_set():
            self._active.set()

    def deliver(self) -> None:
        with self._channel.lock:
            if count := len(self.values):
                now = time.perf_counter_ns()
                kind = frames.BOXED_RESULTS if self.boxed else frames.RESULTS
                body = pickle.dumps(self.values[:count], 5)
                del self.values[:count]
                self._channel.send(kind, self._ticket, now - self._since_ns, count, body)
                self._ticket, self._since_ns = self._ticket + count, now

    def _deliver_late(self) -> None:
        with contextlib.suppress(OSError):
            while self._active.wait():
                self._active.clear()
                time.sleep(_MAX_HOLD_SECONDS)
                if time.perf_counter_ns() - self._since_ns > _MAX_HOLD_SECONDS * 0.5e9:
                    self.deliver()
                if self.values:
                    self._active.set()
