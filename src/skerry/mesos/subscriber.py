"""What schedulers and executors share: staying subscribed, with events in and calls out.

A subscription is two connections: the answer to SUBSCRIBE, which streams events, and a pipeline of
calls. When either fails, both are closed and another is made. An `OSError` ends a subscription,
and any other error ends the client.
"""

import asyncio
import contextlib
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NoReturn, Self, cast

from skerry.mesos.codec import decode, encode
from skerry.mesos.errors import Overloaded, ProtocolError, Refused
from skerry.mesos.http import Answer, Connection, describe, request_head
from skerry.mesos.pipeline import Pipeline
from skerry.mesos.recordio import Decoder
from skerry.mesos.server import Backoff, Server, check, log
from skerry.model.errors import UsageError

Message = dict[str, Any]

MAX_BACKLOG = 100_000
# With this many events untaken, reading stops; with this many calls unanswered, events wait.
_HIGH_WATER = 2048
_TURN_SECONDS = 0.002
_STEADY_SECONDS = 10
_FAREWELL_SECONDS = 5
_SUBSCRIBE_BEAT_SECONDS = 4
# How Mesos says that a call was sound, but its subscription is over.
_UNSUBSCRIBED = "cannot be found", "is not subscribed", "is not connected via HTTP"


class _Stream:
    def __init__(self, connection: Connection, answer: Answer) -> None:
        self.connection, self.answer = connection, answer
        self._decoder = Decoder()
        self._records = self._decoder.feed(b"")

    async def next(self) -> Message:
        while (record := next(self._records, None)) is None:
            self._records = self._decoder.feed(await self.connection.read(self.answer))
        return decode(record)


class Subscriber[E](ABC):
    _EVENTS: ClassVar[Mapping[str, set[str]]]
    """The types of event to pass on, with the fields that each one's payload must have."""

    def __init__(self, server: Server, path: str) -> None:
        self._server, self._path = server, path
        self._events: deque[Message] = deque()
        self._calls: Pipeline | None = None
        self._task: asyncio.Task[NoReturn] | None = None
        self._changed = asyncio.Event()
        self._turn_ends = 0.0
        self._closing = False

    @property
    def subscribed(self) -> bool:
        return self._calls is not None

    @property
    def backlog(self) -> int:
        """How many calls are still to be answered."""
        calls = self._calls  # read once: a driver asks from other threads
        return calls.backlog if calls else 0

    @property
    def problem(self) -> str:
        """Why there is no subscription, if that is known."""
        return self._server.problem

    async def __aenter__(self) -> Self:
        if self._task:
            raise UsageError("a client can be opened only once", fix="make another")
        self._task = asyncio.create_task(self._stay_subscribed())
        self._task.add_done_callback(lambda _: self._changed.set())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> E:
        """The next event. After the last, raises whatever ended the client. Safe to cancel."""
        if not self._task:
            raise UsageError("the client is not open", fix="use it in `async with`")
        if time.monotonic() > self._turn_ends:  # a long run of events must not starve the calls
            await asyncio.sleep(0)
            self._turn_ends = time.monotonic() + _TURN_SECONDS
        while not self._events or self.backlog > _HIGH_WATER:
            if self._task.cancelled():
                raise StopAsyncIteration
            if self._task.done():
                self._task.result()
            await self._change()
            self._turn_ends = time.monotonic() + _TURN_SECONDS
        if len(self._events) == _HIGH_WATER:
            self._changed.set()
        return cast(E, self._events.popleft())

    async def flush(self) -> None:
        """Wait until every call has been answered, or lost with its subscription."""
        await self._until(lambda: not self.backlog)

    async def close(self) -> None:
        """Give the calls already made a few seconds to be answered, and hang up."""
        if self._task:
            self._closing = True
            try:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_FAREWELL_SECONDS):
                        await self.flush()
            finally:
                self._task.cancel()
                await asyncio.gather(self._task, return_exceptions=True)

    @abstractmethod
    def _subscription(self) -> Message:
        """The SUBSCRIBE call, as things now stand."""

    @abstractmethod
    def _limits(self) -> tuple[float | None, float]:
        """In seconds: how long to go on trying to subscribe, and the longest wait between tries."""

    @abstractmethod
    def _observe(self, event: Message) -> bool:
        """Take note of an event as it arrives, and say whether to pass it on."""

    @abstractmethod
    def _refused(self, call: Message, error: Refused) -> None:
        """Deal with a call that can never succeed. Raising ends the client."""

    def _ending(self, reason: str) -> Refused:
        """What an ERROR event means."""
        return Refused(f"{self._server.name} refused or ended the subscription", why=reason)

    def _send(self, call: Mapping[str, Any]) -> bool:
        body = encode(call)
        if self.backlog + len(self._events) >= MAX_BACKLOG:
            what = f"{MAX_BACKLOG} calls are waiting for {self._server.name}"
            raise Overloaded(what, fix="make calls more slowly, or await `flush()` between batches")
        if self._calls:
            self._calls.send(body)
        return self._calls is not None

    def _emit(self, event: Message) -> None:
        try:
            if self._observe(event):
                self._events.append(event)
        except (LookupError, TypeError) as error:
            raise ProtocolError(f"it sent a malformed {event['type']}: {error!r}") from None
        self._changed.set()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._change()

    async def _stay_subscribed(self) -> NoReturn:
        backoff = Backoff(self._limits()[1])
        while True:
            subscription = await self._server.reach(self._subscribe, backoff, self._limits()[0])
            began = time.monotonic()
            reason = await self._follow(*subscription)
            if self._closing:  # the master hangs up after a TEARDOWN
                raise asyncio.CancelledError
            log.warning("lost %s (%s)", self._server.name, reason)
            self._server.problem = reason
            self._emit({"type": "DISCONNECTED", "disconnected": {"message": reason}})
            # A subscription that breaks at once counts as one more failure, or it would spin.
            if time.monotonic() - began > _STEADY_SECONDS:
                backoff = Backoff(self._limits()[1])
            await asyncio.sleep(backoff.next_seconds())
            await self._until(lambda: len(self._events) < _HIGH_WATER)

    async def _subscribe(self, connection: Connection) -> tuple[_Stream, Message, asyncio.Event]:
        moved, address = self._server.moved(), connection.address
        connection.beat_seconds = _SUBSCRIBE_BEAT_SECONDS
        head = request_head(address, self._path, self._server.headers)
        connection.post(head, encode(self._subscription()))
        stream = _Stream(connection, await connection.answer(endless=True))
        check(stream.answer, address, "the subscription")
        while True:
            if self._is_wanted(event := await stream.next()) and event["type"] == "SUBSCRIBED":
                beat = event["subscribed"].get("heartbeat_interval_seconds")
                connection.beat_seconds = beat if isinstance(beat, int | float) and beat else None
                return stream, event, moved

    async def _follow(self, stream: _Stream, subscribed: Message, moved: asyncio.Event) -> str:
        """Serve one subscription, and say why it ended."""
        address, headers, tasks = stream.connection.address, dict(self._server.headers), []
        if stream_id := stream.answer.header(b"mesos-stream-id"):
            headers["Mesos-Stream-Id"] = stream_id
        head = request_head(address, self._path, headers)
        self._calls = calls = Pipeline(address, head, self._on_refusal, self._changed.set)
        try:
            self._emit(subscribed)
            # The stream comes first: if it ends too, it has the better reason.
            work = self._read(stream), calls.run(), _until_moved(moved)
            tasks = [asyncio.create_task(each) for each in work]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return next(task for task in tasks if task.done()).result()
        except OSError as error:
            self._server.demote(address)
            return f"{address}: {describe(error)}"
        finally:
            self._calls = None
            stream.connection.close()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _read(self, stream: _Stream) -> NoReturn:
        while True:
            while len(self._events) >= _HIGH_WATER:
                await self._change()
            if self._is_wanted(event := await stream.next()):
                self._emit(event)

    def _is_wanted(self, event: Message) -> bool:
        if not isinstance(kind := event.get("type", ""), str):
            raise ProtocolError("it sent an event whose type is not a name")
        if not isinstance(payload := event.get(kind.lower(), {}), dict):
            return False
        if kind == "ERROR":
            raise self._ending(str(payload.get("message", "")))
        return kind in self._EVENTS and self._EVENTS[kind] <= payload.keys()

    def _on_refusal(self, body: bytes, answer: Answer) -> None:
        assert self._calls
        call = decode(body)
        try:
            check(answer, self._calls.address, call.get("type", "a call"))
        except Refused as error:
            if error.why.endswith(_UNSUBSCRIBED):
                raise ConnectionError(error.why) from None
            self._refused(call, error)


async def _until_moved(moved: asyncio.Event) -> NoReturn:
    await moved.wait()
    raise ConnectionError("ZooKeeper no longer names it as the leader")
