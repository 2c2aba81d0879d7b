"""A worker: a blocking loop that runs what its driver sends, one task at a time."""

import contextlib
import faulthandler
import functools
import os
import pickle
import signal
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from time import perf_counter_ns
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from skerry.evaluator import task
from skerry.evaluator.channel import Channel
from skerry.evaluator.contexts import Contexts
from skerry.evaluator.courier import Courier
from skerry.evaluator.slate import IDLE, IN_SETUP, IN_TASK, INTERRUPT_SIGNAL, REVOKED, STATE, TICKET
from skerry.model.errors import Cancelled, SerializationError, SkerryError, summarize
from skerry.wire import failures, frames, logs, messages, received
from skerry.wire.frames import CALL, CHUNK, FAILURE, RESULT, ROWS, Bytes, Frame
from skerry.wire.handshake import Dialler
from skerry.wire.memory import LARGE_BYTES
from skerry.wire.pickling import INLINE, dumps_reply, flat_copy
from skerry.wire.received import RECEIVED

if TYPE_CHECKING:
    import asyncio

Reply = tuple[int, bytes, Sequence[Bytes]]
_NO_KEYWORDS: dict[str, Any] = {}


def serve(start: messages.Start, slate: memoryview, dialler: Dialler, summons: int | None) -> None:
    """`summons` is a pipe that names each later driver, and is closed when there will be none."""
    program = start.program
    assert isinstance(program, messages.Worker)
    sys.path[:] = list(map(os.fsdecode, program.path)) or sys.path
    sys.argv[:] = map(os.fsdecode, program.argv)
    faulthandler.enable(2)
    received.namespace("__main__")
    dial = functools.partial(dialler.dial, frames.TASK_LIMIT_BYTES, start.container)
    with contextlib.suppress(ConnectionError):  # the driver is done with us
        channel = Channel(*dial(address=program.driver), slate)
        channel.capture_output()
        task.enter_worker(channel, start.host, pooled=program.pooled)
        worker = Worker(channel, program.epoch)
        worker.run()
        for line in () if summons is None else open(summons):  # noqa: SIM115
            epoch, address = line.split(" ", 1)
            worker.forget_driver(int(epoch))
            with contextlib.suppress(OSError, SkerryError):  # that one has died too
                channel.relink(*dial(address=address.removesuffix("\n")))
                worker.run()
        worker.contexts.close_all()


class Worker:
    def __init__(self, channel: Channel, epoch: int) -> None:
        self._channel, self._slate, self._epoch = channel, channel.slate, epoch
        self._streams = sys.stdout, sys.stderr
        self.contexts = Contexts(self._finish)
        self._courier: Courier | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._coroutine: asyncio.Future[Any] | None = None
        self._interruptible = False
        self._skipped_to = 0
        signal.signal(INTERRUPT_SIGNAL, lambda *_: self._interrupt())

    def run(self) -> None:
        """Until the link ends."""
        channel = self._channel
        inbox, read = channel.inbox, channel.link.read
        try:
            while True:
                while inbox:
                    self._handle(inbox.popleft())
                inbox += read()
        except OSError:
            if channel.forked:  # a task forked, and the copy has returned from it
                os._exit(0)
        self._slate[STATE] = IDLE

    def forget_driver(self, next_epoch: int) -> None:
        self._epoch = next_epoch
        self.contexts.set_aside()
        received.forget_all()

    def _handle(self, frame: Frame) -> None:
        kind, ticket, a, b, body, buffers = frame
        if kind == CALL or frames.INITIALIZE <= kind <= frames.CLOSE:
            slate = self._slate
            slate[TICKET] = ticket
            slate[STATE] = IN_TASK if kind == CALL else IN_SETUP
            if ticket <= slate[REVOKED]:
                return self._skip(ticket)
            began = perf_counter_ns()
            kind, answer, buffers = self._perform(kind, a, b, body, buffers)
            self._flush_output()
            with self._channel.lock:
                self._channel.send(kind, ticket, perf_counter_ns() - began, 0, answer, buffers)
                slate[STATE] = IDLE
        elif kind in (CHUNK, ROWS):
            self._run_chunk(kind, ticket, a, b, body)
        elif kind == frames.LOG:
            logs.forward(body, lambda record: self._channel.offer(frames.LOG, 0, record))
        else:  # which drops a message for a task that has ended
            received.take(frame)

    def _perform(
        self, kind: int, number: int, context: int, body: Bytes, buffers: Sequence[Bytes]
    ) -> Reply:
        value = None
        try:
            try:
                self._interruptible = True
                if kind == frames.CLOSE:
                    self.contexts.close(context)
                else:
                    function, args, kwargs = _load(number, body, buffers)
                    if kind == frames.OPEN:
                        opening, name, *args = args
                        if name and self.contexts.reclaim(opening, name):
                            return RESULT, pickle.dumps(True), ()
                    if context:
                        args = (self.contexts.states[context], *args)
                    value = function(*args, **kwargs)
                    if type(value) is CoroutineType:
                        value = self._finish(value)
                    if kind == frames.OPEN:
                        self.contexts.open(opening, name, value)
                    if kind != CALL:
                        value = None
            finally:
                self._interruptible = False
        except BaseException as error:
            return _failure(error)
        return (RESULT, pickle.dumps(value, 5), ()) if type(value) in INLINE else _result(value)

    def _run_chunk(self, kind: int, first: int, number: int, count: int, body: Bytes) -> None:
        slate, channel = self._slate, self._channel
        slate[TICKET], slate[STATE] = first, IN_TASK
        if first <= slate[REVOKED]:
            return self._skip(first)
        courier = self._courier = self._courier or Courier(channel)
        courier.begin(first)
        function, rows, single = _plan_chunk(kind, number, count, body)
        keep = courier.values.append
        for ticket, args in enumerate(rows, first):
            slate[TICKET] = ticket
            if ticket <= slate[REVOKED]:
                courier.deliver()
                return self._skip(ticket)
            try:
                value = function(args) if single else function(*args)
                if type(value) in INLINE or (type(value) is bytes and len(value) < LARGE_BYTES):
                    keep(value)
                    continue
                # Copied or pickled now, because the next task may change it.
                if (copy := flat_copy(value)) is not None:
                    keep(copy)
                    continue
                reply = _result(self._finish(value) if type(value) is CoroutineType else value)
            except BaseException as error:
                reply = _failure(error)
            if reply[0] == RESULT and not reply[2] and len(reply[1]) < LARGE_BYTES:
                courier.boxed = True
                keep(bytearray(reply[1]))
            else:
                courier.deliver()
                with channel.lock:
                    channel.send(reply[0], ticket, _UNMEASURED_NS, 0, *reply[1:])
                courier.begin(ticket + 1)
        self._flush_output()
        courier.deliver()
        with channel.lock:
            slate[STATE] = IDLE
        return None

    def _skip(self, ticket: int) -> None:
        revoked = self._slate[REVOKED]
        with self._channel.lock:
            self._slate[STATE] = IDLE
            if revoked > self._skipped_to:
                self._skipped_to = revoked
                self._channel.send(frames.SKIPPED, ticket, revoked, 0, b"")

    def _flush_output(self) -> None:
        for stream in self._streams:
            try:  # noqa: SIM105
                stream.flush()
            except ValueError:  # a task closed it
                pass

    def _finish(self, awaitable: Awaitable[Any]) -> Any:
        """All async tasks share one loop, so that contexts can hold connections."""
        import asyncio

        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self._loop)
        self._coroutine = asyncio.ensure_future(awaitable, loop=self._loop)
        try:
            return self._loop.run_until_complete(self._coroutine)
        finally:
            self._coroutine = None

    def _interrupt(self) -> None:
        if self._slate[REVOKED] // frames.TICKETS_PER_EPOCH > self._epoch:
            self._channel.link.sever()  # a driver that froze, or lost its host, never closes it
        if not self._interruptible or self._slate[TICKET] > self._slate[REVOKED]:
            return
        if self._loop and self._coroutine:
            self._loop.call_soon_threadsafe(self._coroutine.cancel)
        elif self._channel.postponed is not None:
            self._channel.postponed.append(self._interrupt)
        else:
            self._interruptible = False
            raise Cancelled


# Reported for a reply that interrupts a chunk: enough to keep the chunks that follow it small.
_UNMEASURED_NS = 100_000


def _load(number: int, body: Bytes, buffers: Sequence[Bytes] = ()) -> tuple[Any, Any, Any]:
    part = "function"
    try:
        function = RECEIVED[number].load()
        part = "arguments"
        args = pickle.loads(body, buffers=buffers)
    except Exception as error:
        raise SerializationError(
            f"the task's {part} could not be loaded in the worker",
            why=summarize(error),
            fix="make that module importable there" if isinstance(error, ImportError) else "",
        ) from error
    return (function, args, _NO_KEYWORDS) if type(args) is tuple else (function, *args)


def _plan_chunk(
    kind: int, number: int, count: int, body: Bytes
) -> tuple[Callable[..., Any], Iterable[Any], bool]:
    """What to call, on what, and whether each of those is its only argument, which is quicker."""

    def call_pickled(row: Bytes) -> Any:
        function, args, _ = _load(number, row)
        return function(*args)

    try:
        items = pickle.loads(body)
    except Exception:  # it has no NumPy, as each task will say
        return call_pickled, [body] * count, True
    if kind == ROWS:
        return call_pickled, items, True
    rows, single = zip(*items, strict=True), len(items) == 1
    if RECEIVED[number].reusable:
        with contextlib.suppress(BaseException):  # each task will say why
            return RECEIVED[number].load(), items[0] if single else rows, single
    return call_pickled, map(pickle.dumps, rows), True


def _result(value: object) -> Reply:
    try:
        body, buffers, *_ = dumps_reply(value)
    except BaseException as error:
        return _failure(
            SerializationError(
                f"the task's result, a {type(value).__qualname__}, could not be carried back",
                why=summarize(error),
                fix="return something that can be pickled",
            )
        )
    return RESULT, body, buffers


def _failure(error: BaseException) -> Reply:
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals is globals():
        trace = trace.tb_next
    return FAILURE, failures.pack(error.with_traceback(trace)), ()
