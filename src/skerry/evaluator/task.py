"""What a task can learn about itself, and say to its driver."""

import os
import pickle
import time
from collections import deque
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from skerry.evaluator.slate import IDLE, IN_SETUP, STATE, TICKET
from skerry.model.errors import SuspendRequested, TaskEnded, UsageError
from skerry.wire import frames, received
from skerry.wire.pickling import dumps_reply

if TYPE_CHECKING:
    from skerry.evaluator.channel import Channel

_worker: tuple[Channel, str, bool] | None = None
_latest: CurrentTask | None = None
# Simulated tasks share one process, so each has its own.
SIMULATED: ContextVar[Any] = ContextVar("simulated task", default=None)


def enter_worker(channel: Channel, host: str, *, pooled: bool) -> None:
    global _worker
    _worker = channel, host, pooled


def current_task() -> CurrentTask:
    """The task that is running in this worker."""
    global _latest
    if simulated := SIMULATED.get():
        return simulated  # type: ignore[no-any-return]
    if _worker is None:
        raise UsageError("current_task() was called outside a task")
    if _latest is None or _latest._ticket != _worker[0].slate[TICKET]:
        _latest = CurrentTask(*_worker)
    return _latest


class CurrentTask:
    def __init__(self, channel: "Channel", host: str, pooled: bool) -> None:
        self.host, self._channel, self._pooled = host, channel, pooled
        self._ticket = channel.slate[TICKET]
        self._mail: deque[frames.Frame] = deque()
        self._suspend_requested = False

    @property
    def heap_mb(self) -> int | None:
        """How much memory it may plan on, if the evaluator has a limit."""
        return int(os.environ.get("SKERRY_HEAP_MB", 0)) or None

    @property
    def suspend_requested(self) -> bool:
        """Whether the driver wants this task to `raise skerry.Suspended(value)`."""
        self._fetch(0)
        return self._suspend_requested

    def send(self, message: object) -> None:
        """Send a message to the task's handle in the driver."""
        body, buffers, *_ = dumps_reply(message)
        with self._channel.shielded(), self._channel.lock:
            self._check()
            self._channel.send(frames.MESSAGE, self._ticket, 0, 0, body, buffers)

    def receive(self, timeout: float | None = None) -> Any:
        """The driver's next message. Raises `TimeoutError`, or `SuspendRequested` if it is."""
        deadline = None if timeout is None else time.monotonic() + timeout
        self._fetch(0)
        while not self._mail:
            if self._suspend_requested:
                raise SuspendRequested
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError(f"no message came within {timeout:g} s")
            self._fetch(None if deadline is None else max(deadline - time.monotonic(), 0))
        *_, body, buffers = self._mail.popleft()
        return pickle.loads(body, buffers=buffers)

    async def receive_async(self) -> Any:
        """`receive`, for an async task."""
        import asyncio

        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        descriptor = self._channel.link.fileno()
        while not (self.suspend_requested or self._mail):
            readable.clear()
            loop.add_reader(descriptor, readable.set)
            try:
                await readable.wait()
            finally:
                loop.remove_reader(descriptor)
        return self.receive()

    def _check(self) -> None:
        slate = self._channel.slate
        if self._pooled or slate[STATE] == IN_SETUP:
            raise UsageError(
                "this task has no handle to exchange messages with",
                fix="start it with evaluator.run or context.run",
            )
        if slate[TICKET] != self._ticket or slate[STATE] == IDLE:
            raise TaskEnded("the task has ended, so it can exchange no more messages")

    def _fetch(self, timeout: float | None) -> None:
        channel = self._channel
        self._check()
        if timeout != 0 and not channel.inbox:
            channel.link.readable(timeout)
        with channel.shielded(), channel.lock:
            self._check()  # a thread may outlast its task, and then the link is the loop's
            if channel.link.readable():
                channel.inbox += channel.link.read()
            # An evaluator is sent one task at a time, so all that follows is for this one.
            while channel.inbox:
                kind, ticket, *_ = frame = channel.inbox.popleft()
                if kind == frames.MESSAGE and ticket == self._ticket:
                    self._mail.append(frame)
                elif kind == frames.SUSPEND and ticket == self._ticket:
                    self._suspend_requested = True
                else:
                    received.take(frame)
