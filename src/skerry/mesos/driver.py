"""What both drivers share: a thread that runs a client and its callbacks, and their statuses."""

import asyncio
import atexit
import enum
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from skerry.mesos.codec import snapshot
from skerry.mesos.errors import Overloaded, Refused
from skerry.mesos.server import log
from skerry.mesos.subscriber import MAX_BACKLOG, Subscriber
from skerry.model.errors import SkerryError, UsageError, summarize

_EXIT_SECONDS = 10


class Status(enum.IntEnum):
    DRIVER_NOT_STARTED = 1
    DRIVER_RUNNING = 2
    DRIVER_ABORTED = 3
    DRIVER_STOPPED = 4

    def __str__(self) -> str:
        return self.name


class _InPlace(ThreadPoolExecutor):
    """Looks up names on the driver's own thread: a pool refuses work once the main thread ends."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **_: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)
        return future


class Driver[C: Subscriber[Any]](ABC):
    """Only the driver's thread touches the client. Others leave their calls in a queue."""

    _client: C

    def __init__(self) -> None:
        self.failure: BaseException | None = None
        """The error, or the exception from a callback, that aborted the driver."""
        self._status = Status.DRIVER_NOT_STARTED
        self._lock = threading.RLock()  # re-entrant, as signal handlers call `stop`
        self._pending: deque[tuple[Callable[..., object], list[Any]]] = deque()
        self._unreported: Exception | None = None
        self._thread = threading.Thread(target=self._main, name="mesos-driver", daemon=True)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._halted, self._stopped = asyncio.Event(), asyncio.Event()
        self._quiet = threading.Event()  # set once halted, with the earlier calls sent

    def start(self) -> Status:
        with self._lock:
            if self._status is not Status.DRIVER_NOT_STARTED:
                return self._status
            try:
                self._client = self._make_client()
            except UsageError as error:
                self._status, self.failure, self._unreported = Status.DRIVER_ABORTED, error, error
            else:
                self._status, self._loop = Status.DRIVER_RUNNING, asyncio.new_event_loop()
                self._thread.start()
                return Status.DRIVER_RUNNING
        self._quiet.set()
        self._report()
        return Status.DRIVER_ABORTED

    def abort(self) -> Status:
        """Silence the callbacks and ignore further calls."""
        with self._lock:
            if self._status is Status.DRIVER_RUNNING:
                self._status = Status.DRIVER_ABORTED
                self._soon(self._halted.set)
            return self._status

    def join(self) -> Status:
        """Wait until the driver is stopped or aborted, and its calls have been sent."""
        if self._status is not Status.DRIVER_NOT_STARTED:
            if threading.current_thread() is self._thread:
                raise UsageError("a callback cannot wait for its own driver", fix="call `stop`")
            self._quiet.wait()
            if self._status is Status.DRIVER_STOPPED and self._thread.ident:
                self._thread.join()
        return self._status

    def run(self) -> Status:
        status = self.start()
        return self.join() if status is Status.DRIVER_RUNNING else status

    @abstractmethod
    def _make_client(self) -> C: ...

    @abstractmethod
    def _dispatch(self, event: Any) -> None:
        """Run the event's callback."""

    @abstractmethod
    def _on_error(self, message: str) -> None: ...

    async def _wind_down(self) -> None:  # noqa: B027
        """The last use of the client, once the driver has been stopped or aborted."""

    def _stop(self) -> Status:
        with self._lock:
            if (was := self._status) in (Status.DRIVER_NOT_STARTED, Status.DRIVER_STOPPED):
                return was
            self._status = Status.DRIVER_STOPPED
            if self._loop:
                atexit.register(self._finish_before_exit)
                self._soon(self._stopped.set)
                self._soon(self._halted.set)
            return was if was is Status.DRIVER_ABORTED else Status.DRIVER_STOPPED

    def _call(self, method: Callable[..., object], *arguments: object) -> Status:
        """Have `method` called on the client, with the arguments as they are now."""
        if (status := self._status) is not Status.DRIVER_RUNNING:
            return status
        copies = snapshot(arguments)
        with self._lock:
            if (status := self._status) is not Status.DRIVER_RUNNING:
                return status
            if len(self._pending) + self._client.backlog >= MAX_BACKLOG // 2:
                what = f"{MAX_BACKLOG // 2} calls are waiting for Mesos"
                raise Overloaded(what, fix="make fewer at a time, and keep callbacks short")
            self._pending.append((method, copies))
            if threading.get_ident() != self._thread.ident:
                if len(self._pending) == 1:
                    self._soon(self._perform)
                return status
        self._perform()
        return status

    def _perform(self) -> None:
        while self._pending:
            method, arguments = self._pending.popleft()
            try:
                method(self._client, *arguments)
            except Exception as error:
                self._fail(error)

    def _soon(self, action: Callable[[], None]) -> None:
        with self._lock:
            if self._loop:
                self._loop.call_soon_threadsafe(action)

    def _fail(self, error: Exception) -> None:
        """Abort now, and call `error` once no other callback is running."""
        with self._lock:
            if self._status is Status.DRIVER_RUNNING:
                self.failure = self._unreported = error
                Driver.abort(self)

    def _report(self) -> None:
        error, self._unreported = self._unreported, None
        if error:
            text = str(error) if isinstance(error, SkerryError) else summarize(error)
            log.error("%s", text, exc_info=None if isinstance(error, SkerryError) else error)
            # Frameworks compare the message with Mesos's own words.
            self._guard(self._on_error, error.why if isinstance(error, Refused) else text)

    def _guard(self, callback: Callable[..., None], *arguments: object) -> None:
        try:
            callback(*arguments)
        except BaseException as error:  # even SystemExit, which would end only this thread
            log.exception("a callback raised, so the driver is aborted")
            self.failure = self.failure or error
            Driver.abort(self)

    def _main(self) -> None:
        loop = self._loop
        assert loop
        loop.set_default_executor(_InPlace())
        try:
            loop.run_until_complete(self._serve())
        finally:
            with self._lock:
                self._loop = None
            loop.close()
            Driver.abort(self)
            atexit.unregister(self._finish_before_exit)
            self._quiet.set()

    async def _serve(self) -> None:
        async with self._client:
            delivering = asyncio.create_task(self._deliver())
            await self._halted.wait()
            delivering.cancel()
            await asyncio.wait([delivering])
            self._perform()
            self._report()
            await self._wind_down()

    async def _deliver(self) -> None:
        try:
            async for event in self._client:
                if self._status is not Status.DRIVER_RUNNING:
                    return
                self._guard(self._dispatch, event)
        except Exception as error:
            self._fail(error)

    def _finish_before_exit(self) -> None:
        """A program may end straight after `stop`, and the last calls must still go out."""
        self._thread.join(_EXIT_SECONDS)


def check_bytes(data: bytes) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise UsageError(f"a message must be bytes, not {type(data).__name__}", fix="encode it")
    return data
