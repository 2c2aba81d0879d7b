"""Reads the workers' links, on whichever thread is waiting for them.

Handing a result from one thread to another costs more than the rest of a round trip. So a thread
that waits for a result becomes the leader and reads the links itself, and others that wait follow
it. The event loop reads them whenever no thread has led for a moment.
"""

import asyncio
import contextlib
import os
import selectors
import threading
from collections.abc import Callable
from itertools import islice
from threading import get_ident
from time import monotonic

from skerry.driver import signals

_NAP_SECONDS = 0.001
_MAX_POLL_SECONDS = 3600.0


class Switchboard:
    """Also the lock for all task state, as a context manager.

    Signals are held back with it: a handler that raised would lose results that are half read.
    """

    def __init__(self, on_fault: Callable[[BaseException], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self.loop_thread = get_ident()
        self._on_fault = on_fault
        self._main_thread = threading.main_thread().ident
        self._lock = threading.RLock()
        self._depth = 0
        self._on_main = False  # whether the thread that holds the lock is the main one
        self._selector = selectors.DefaultSelector()
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._woken, False)
        os.set_blocking(self._wake, False)
        self._leaders: dict[int, int] = {}  # at most one; `setdefault` elects it atomically
        self._followers: dict[threading.Lock, Callable[[], object]] = {}  # and what each awaits
        self._led = False  # since the loop last looked
        self._parked = False  # the loop waits for the leader to hand back
        self._closed = False
        self._selector.register(self._woken, selectors.EVENT_READ)
        self._resume()

    def __enter__(self) -> None:
        if on_main := get_ident() == self._main_thread:
            signals.hold()
        self._lock.acquire()
        self._on_main = on_main
        self._depth += 1

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if error is not None and self._depth == 1:
                self._on_fault(error)
        finally:
            self._depth -= 1
            on_main = self._on_main
            self._lock.release()
            if on_main:
                signals.release()

    def watch(self, descriptor: int, serve: Callable[[], None]) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, serve)

    def want_write(self, descriptor: int, serve: Callable[[], None], wanted: bool) -> None:
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if wanted else 0)
        self._selector.modify(descriptor, events, serve)

    def unwatch(self, descriptor: int) -> None:
        self._selector.unregister(descriptor)

    def on_loop(self, callback: Callable[..., object], *args: object) -> None:
        """Call this soon on the event loop, without the lock."""
        if get_ident() == self.loop_thread:
            self.loop.call_soon(callback, *args)
        else:
            with contextlib.suppress(RuntimeError):  # the loop is closed, so nothing is left to do
                self.loop.call_soon_threadsafe(callback, *args)

    def announce(self) -> None:
        """Make waiting threads look again. Call it with the lock, after completing anything."""
        self._wake_followers()
        if self._leaders and self._leaders.get(0) != get_ident() and not self._closed:
            with contextlib.suppress(BlockingIOError):
                os.write(self._wake, b".")

    def poll(self) -> None:
        """Serve the links that are ready, without waiting."""
        with self:
            if not self._closed:
                self._serve(self._selector.select(0))

    def wait(self, ready: Callable[[], object], timeout: float | None) -> bool:
        """Block until `ready()`, serving the links meanwhile. False if time ran out."""
        me, leaders = get_ident(), self._leaders
        deadline = None if timeout is None else monotonic() + timeout
        seconds = _MAX_POLL_SECONDS
        try:
            while True:
                leading = leaders.setdefault(0, me) == me
                if (found := ready()) or self._closed:
                    return bool(found or ready())
                if deadline is not None:
                    if seconds <= 0:
                        return False
                    seconds = min(deadline - monotonic(), _MAX_POLL_SECONDS)
                if not leading:
                    self._follow(ready, seconds)
                    continue
                self._led = True
                events = self._selector.select(seconds)
                with self:
                    self._serve(events, leading=True)
        finally:
            if leaders.get(0) == me:
                del leaders[0]
                if self._followers or self._parked or self._closed:
                    self._hand_back()

    def close(self) -> None:
        with self:
            self.announce()
            self._closed = True
            self._wake_followers()
            self.loop_thread = 0  # a later thread may be given the same number
            self.loop.remove_reader(self._selector.fileno())
        if not self._leaders:  # or else it is about to poll them, and closes them as it leaves
            self._close_descriptors()

    def _close_descriptors(self) -> None:
        with self:
            if self._selector.get_map() is not None:
                self._selector.close()
                os.close(self._woken)
                os.close(self._wake)

    def _serve(
        self, events: list[tuple[selectors.SelectorKey, int]], *, leading: bool = False
    ) -> None:
        for key, _ in events:
            if key.data:
                key.data()
            elif leading or not self._leaders:
                with contextlib.suppress(BlockingIOError):
                    os.read(self._woken, 4096)
        if events and (self._followers or not leading):
            self.announce()

    def _follow(self, ready: Callable[[], object], seconds: float) -> None:
        turn = threading.Lock()
        turn.acquire()
        with self:
            self._followers[turn] = ready
        woken = False
        try:
            if self._leaders and not (self._closed or ready()):
                woken = turn.acquire(timeout=max(seconds, 0))
        finally:
            if not woken:
                with self:
                    self._followers.pop(turn, None)

    def _wake_followers(self, *, to_lead: bool = False) -> None:
        """Whichever of them wakes first will lead, or pass that on as it leaves."""
        followers = self._followers
        due = [turn for turn, ready in followers.items() if self._closed or ready()]
        for turn in due or [*islice(followers, to_lead)]:
            del followers[turn]
            turn.release()

    def _hand_back(self) -> None:
        with self:
            self._wake_followers(to_lead=True)
            parked, self._parked = self._parked, False
        if self._closed:
            self._close_descriptors()
        elif parked:
            self.on_loop(self._resume)

    def _on_readable(self) -> None:
        if self._led or self._leaders:
            self.loop.remove_reader(self._selector.fileno())
            self._nap()
        else:
            self.poll()

    def _nap(self) -> None:
        self._led = False
        self.loop.call_later(_NAP_SECONDS, self._resume)

    def _resume(self) -> None:
        if self._closed:
            return None
        if self._led:
            return self._nap()
        with self:
            # Set before looking, so that a leader that is just leaving sees it.
            self._parked = True
            if self._leaders:
                return None
            self._parked = False
        self.loop.add_reader(self._selector.fileno(), self._on_readable)
