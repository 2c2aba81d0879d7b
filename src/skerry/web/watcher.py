"""What is known of one app, gathered once for all who look, and only while somebody does."""

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from skerry.client import App
from skerry.model.errors import SkerryError
from skerry.model.status import Status

_FRESH_SECONDS = 0.9  # just under the page's pace
_DRIVER_SHARE = 0.1  # of the time, at most, for which a large app's driver is kept answering
_STALEST_SECONDS = 5.0
_IDLE_SECONDS = 10.0
_FIRST_SECONDS = 2.0
_RETRY_SECONDS = 1.0
_KEPT_SAMPLES = 600


class Sample(msgspec.Struct, frozen=True):
    """The whole app at one moment. Null is for what was not reported."""

    time: float
    ready: int
    finished: int | None
    running: int | None
    waiting: int | None
    cpus: float | None
    memory_bytes: int | None


class Snapshot(NamedTuple):
    status: Status
    json: bytes


class Watcher:
    """Any thread may use it."""

    def __init__(self, app: App) -> None:
        self.samples: deque[Sample] = deque(maxlen=_KEPT_SAMPLES)
        self._app, self._lock = app, threading.Lock()
        self._latest: Snapshot | Exception
        self._stale_at, self._statuses = 0.0, app.statuses(vitals=True)

    def snapshot(self) -> Snapshot:
        with self._lock:
            if (began := time.monotonic()) >= self._stale_at:
                try:
                    self._latest = self._ask()
                except Exception as error:
                    self._latest, self._statuses = error, self._app.statuses(vitals=True)
                pause = min((time.monotonic() - began) / _DRIVER_SHARE, _STALEST_SECONDS)
                large = isinstance(self._latest, Snapshot) and len(self._latest.json) > 1 << 18
                self._stale_at = time.monotonic() + max(pause * large, _FRESH_SECONDS)
            if isinstance(self._latest, Exception):
                raise self._latest.with_traceback(None)
            return self._latest

    def close(self) -> None:
        with self._lock:
            self._statuses.close()
            self._latest, self._stale_at = SkerryError("the dashboard is closing"), math.inf

    def _ask(self) -> Snapshot:
        status = next(self._statuses)
        if vitals := status.vitals:
            tasks, usage, up = vitals.tasks, vitals.usage.values(), ("ready", "finished")
            self.samples.append(
                Sample(
                    vitals.time,
                    sum(i.state in up for role in status.roles.values() for i in role.instances),
                    tasks.finished if tasks else None,
                    tasks.running if tasks else None,
                    tasks.waiting if tasks else None,
                    round(sum(each.cpus for each in usage), 3) if usage else None,
                    sum(each.memory_bytes for each in usage) if usage else None,
                )
            )
        return Snapshot(status, msgspec.json.encode(status))


class Feed[T]:
    """The latest items of a stream, numbered, and followed for as long as they are asked for.

    `read(more)` gives the stream from its start or its tail, and follows it while `more()`, which
    it calls before each look. After a pause it is read afresh, and readers are told to start over.
    """

    _numbers = itertools.count(time.time_ns() // 1000)  # so that a cursor outlasts no server

    def __init__(self, read: Callable[[Callable[[], bool]], Iterator[T]], most: int) -> None:
        self._read, self._items = read, deque[T](maxlen=most)
        self._lock, self._caught_up = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._pass = self._count = self._looks = 0
        self._wanted_until = 0.0
        self._error: Exception | None = None

    @property
    def idle(self) -> bool:
        return time.monotonic() > self._wanted_until

    def since(self, cursor: str) -> tuple[list[T], str, bool]:
        """What is new, the next cursor, and whether this replaces all that the reader has."""
        with self._lock:
            self._wanted_until = time.monotonic() + _IDLE_SECONDS
            if not (self._thread and self._thread.is_alive()):
                self._pass, self._count, self._looks = next(self._numbers), 0, 0
                self._items.clear()
                self._caught_up.clear()
                self._thread = threading.Thread(target=self._follow, daemon=True)
                self._thread.start()
        self._caught_up.wait(_FIRST_SECONDS)
        with self._lock:
            if self._error:
                raise self._error.with_traceback(None)
            number, _, seen = cursor.partition("-")
            known = number == str(self._pass) and seen.isdecimal() and len(seen) < 19
            new = self._count - int(seen) if known else -1
            reset = not 0 <= new <= len(self._items)
            items = list(self._items)[0 if reset else len(self._items) - new :]
            return items, f"{self._pass}-{self._count}", reset

    def close(self) -> None:
        self._wanted_until = 0.0
        if self._thread:
            self._thread.join(_FIRST_SECONDS)

    def _more(self) -> bool:
        if (looks := self._looks) == 1:
            self._caught_up.set()
        self._looks = looks + 1
        time.sleep(0.25 * bool(looks))  # a page needs no more, and a site may look far more often
        return not self.idle

    def _follow(self) -> None:
        self._error = None
        try:
            for item in self._read(self._more):
                with self._lock:
                    self._items.append(item)
                    self._count += 1
        except (SkerryError, OSError) as error:
            self._error = error
            self._caught_up.set()
            time.sleep(_RETRY_SECONDS)
