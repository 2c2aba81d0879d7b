"""What happens in an app, for programs that react rather than wait. Use `match` on them."""

import asyncio
import weakref
from collections import deque
from typing import TYPE_CHECKING, Any, Self

from msgspec import Struct

from skerry.model.errors import SkerryError
from skerry.model.exits import Exit

if TYPE_CHECKING:
    from skerry.driver.contexts import Context
    from skerry.driver.handles import Evaluator
    from skerry.driver.tasks import Task

MAX_UNREAD = 1_000_000


class Event(Struct, frozen=True):
    pass


class EvaluatorWaiting(Event, frozen=True):
    evaluator: Evaluator
    reason: str


class EvaluatorStarted(Event, frozen=True):
    """For the first time, or again after it was replaced."""

    evaluator: Evaluator


class EvaluatorEnded(Event, frozen=True):
    evaluator: Evaluator
    exit: Exit
    replaced: bool


class ContextOpened(Event, frozen=True):
    context: Context


class ContextClosed(Event, frozen=True):
    context: Context


class ContextFailed(Event, frozen=True):
    """Its factory or its clean-up raised."""

    context: Context
    error: BaseException


class TaskStarted(Event, frozen=True):
    task: Task[Any]


class TaskMessage(Event, frozen=True):
    task: Task[Any]
    message: Any


class TaskCompleted(Event, frozen=True):
    task: Task[Any]
    result: Any


class TaskSuspended(Event, frozen=True):
    task: Task[Any]
    value: Any


class TaskFailed(Event, frozen=True):
    task: Task[Any]
    error: BaseException


class TaskCancelled(Event, frozen=True):
    task: Task[Any]


class EventStream:
    """Every event from when it was made until the driver closes."""

    def __init__(self) -> None:
        self._unread: deque[Event] = deque()
        self._changed = asyncio.Event()
        self._ended = self._overflowed = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._unread:
            if self._overflowed:
                raise SkerryError(
                    f"more than {MAX_UNREAD:,} events went unread, so later ones were dropped",
                    fix="keep reading the stream, or drop it",
                )
            if self._ended:
                raise StopAsyncIteration
            self._changed.clear()
            await self._changed.wait()
        return self._unread.popleft()

    def _push(self, event: Event | None) -> None:
        self._overflowed |= len(self._unread) >= MAX_UNREAD
        self._ended = event is None
        if event is not None and not self._overflowed:
            self._unread.append(event)
        self._changed.set()


class Bulletin:
    def __init__(self) -> None:
        self._streams: list[weakref.ref[EventStream]] = []

    def subscribe(self) -> EventStream:
        stream = EventStream()
        self._streams.append(weakref.ref(stream, self._streams.remove))
        return stream

    def publish(self, event: Event | None) -> bool:
        """None ends the streams. Returns whether anyone is listening."""
        if not self._streams:
            return False
        for reference in list(self._streams):
            if stream := reference():
                stream._push(event)
        return True
