"""A backlog of tasks, and the workers that serve it."""

import contextlib
import copy
import pickle
from collections.abc import Callable, Iterator, Sequence
from threading import get_ident
from typing import Any, cast

from skerry.core.dispatch import MAX_INTERRUPTIONS, STALL_CHECK_SECONDS, Dispatcher, Lane
from skerry.driver.jobs import Job, Unloadable, unsendable
from skerry.driver.line import Line, Owner
from skerry.driver.switchboard import Switchboard
from skerry.model.errors import EvaluatorLost, TaskTimeout
from skerry.model.exits import Cause, Exit
from skerry.wire import failures, frames, logs
from skerry.wire.frames import FAILURE, RESULT, Frame
from skerry.wire.functions import Functions, name_of
from skerry.wire.link import Link
from skerry.wire.pickling import INLINE, NO_WANTS, Pickled, Shared, dumps_arguments

MAX_BACKLOG_BYTES = 512 << 20
_RECALL_SECONDS = 1.0


class TaskQueue:
    """Any thread may use it. Make one with `Driver.queue`."""

    def __init__(
        self,
        board: Switchboard,
        functions: Functions,
        *,
        retries: int,
        prefetch: bool,
        tasks_per_worker: int | None = None,
        setup: Callable[[], Job] | None = None,
    ) -> None:
        self.board, self.setup = board, setup
        self.dispatcher = Dispatcher(retries=retries, prefetch=prefetch)
        self.error: BaseException | None = None  # once set, every task fails with it
        self.added = 0
        self.mirror, self._functions = functions.mirror, functions
        self._tasks_per_worker = tasks_per_worker
        self._pauses = 0
        self._watching_stalls = False

    @property
    def unfinished(self) -> int:
        return self.dispatcher.waiting + self.dispatcher.flying

    @property
    def finished(self) -> int:
        with self.board:
            return max(self.added - self.unfinished, 0)

    @property
    def demand(self) -> int:
        """How many workers could be busy now."""
        with self.board:
            return self.dispatcher.waiting + sum(lane.load > 0 for lane in self.dispatcher.lanes)

    def share_function(self, function: Callable[..., object]) -> Shared[Any]:
        try:
            return self._functions.share(function)
        except Exception as cause:
            raise unsendable(name_of(function), "function", cause) from cause

    def prepare(
        self, function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Shared[Any], Pickled]:
        """Capture a call as it is now. Raises `SerializationError`."""
        shared = self.share_function(function)
        if not kwargs:
            for argument in args:
                if type(argument) not in INLINE:
                    break
            else:
                return shared, (pickle.dumps(args, 5), (), (), NO_WANTS)
        try:
            return shared, self.mirror.complete(dumps_arguments([args, kwargs] if kwargs else args))
        except Exception as cause:
            raise unsendable(shared.name, "arguments", cause) from cause

    def add(self, job: Job) -> None:
        dispatcher = self.dispatcher
        with self.board:
            self.added += job.count
            if self.error:
                return job.fail(copy_of(self.error))
            dispatcher.add(job)
            if dispatcher.idle:  # a busy worker is sent more, in one batch, when it next reports
                self._dispatch()
        return None

    def wait_for_room(self, timeout: float | None = None) -> bool:
        """Block while the backlog's arguments take more than MAX_BACKLOG_BYTES."""
        return (
            self._has_room()
            or get_ident() == self.board.loop_thread
            or self.board.wait(self._has_room, timeout)
        )

    def _has_room(self) -> bool:
        return self.dispatcher.waiting_bytes <= MAX_BACKLOG_BYTES

    @contextlib.contextmanager
    def holding_back(self) -> Iterator[None]:
        """Take back the tasks that workers hold but have not started, and hold the lock."""
        lanes = self.dispatcher.lanes
        with self.board:
            self._pauses += 1
            self._recall(self.dispatcher.prefetching())
        try:
            if get_ident() != self.board.loop_thread:  # the answers come through the loop
                self.board.wait(
                    lambda: not any(lane.recalling for lane in [*lanes]), _RECALL_SECONDS
                )
            with self.board:
                yield
        finally:
            with self.board:
                self._pauses -= 1
                self.sweep()

    def sweep(self) -> None:
        """Call it after cancelling."""
        with self.board:
            self.dispatcher.sweep()
            self._dispatch()
            self.board.announce()

    def abort(self, error: BaseException) -> None:
        with self.board:
            self.error = self.error or error
            for job in self.dispatcher.clear():
                cast(Job, job).fail(copy_of(error))
            self.board.announce()

    # For the tenants of its evaluators, on the event loop.

    def connect(
        self, link: Link, host: str, owner: Owner, setup: Sequence[Job], last_ticket: int
    ) -> Line:
        with self.board:
            line = Line(link, host, owner, self.board, self._serve, self._tasks_per_worker)
            line.last_ticket = last_ticket
            self.dispatcher.join(line, setup)
            if levels := logs.levels():
                line.send(frames.encode(frames.LOG, 0, 0, 0, levels))
            self._send(line, setup)
            self._dispatch()
            self.board.announce()
        return line

    def retire_if_idle(self, line: Line) -> None:
        with self.board:
            if line in self.dispatcher.idle:
                self._retire(line)

    def drain(self, line: Line) -> None:
        with self.board:
            self.dispatcher.exhaust(line)
            if line.spent and not line.closed:
                self._retire(line)

    def recalled(self, line: Line, first: int, last: int) -> None:
        with self.board:
            self.dispatcher.recalled(line, first, last)
            self.sweep()

    def disconnect(self, line: Line) -> None:
        with self.board:
            self.dispatcher.close(line)
            while line.readable():
                self._serve(line)
            line.disconnect()

    def lose(self, line: Line, exit: Exit, *, rerun: bool) -> None:
        with self.board:
            self.disconnect(line)
            for job in cast(list[Job], [*line.flying] if rerun else self.dispatcher.clear()):
                if not (rerun and job.repeatable):
                    job.fail(_lost(job, exit, line.host, ""))
            for job in cast(list[Job], self.dispatcher.lose(line, exit)):
                tries = job.crashes if job.interruptions < MAX_INTERRUPTIONS else job.interruptions
                job.fail(_lost(job, exit, line.host, f" on each of {tries} tries" * (tries > 1)))
            self.sweep()

    def _serve(self, line: Line) -> None:
        for frame in line.read():
            kind, ticket, a, _, body, buffers = frame
            if kind != RESULT:
                self._take(line, frame)
            elif job := cast(Job, self.dispatcher.finish(line, ticket, 1, a)):
                value = job.load(body, buffers)
                if type(value) is Unloadable:
                    job.fail(value.error)
                else:
                    job.succeed(value)
        if not line.connected:
            self.dispatcher.close(line)
        elif not line.allowance and line.spent and not line.closed:
            self._retire(line)
        if self.dispatcher.backlog:
            self._dispatch()

    def _take(self, line: Line, frame: Frame) -> None:
        kind, ticket, a, b, body, buffers = frame
        if kind == frames.OUTPUT:
            line.show(a, body)
        elif kind == frames.LOG:
            logs.handle(body)
        elif kind == frames.SKIPPED:
            self.dispatcher.take_back(line, ticket, a)
        elif kind == frames.MESSAGE:
            if line.flying and line.flying[0].ticket == ticket:
                cast(Job, line.flying[0]).receive(body, buffers)
        elif job := cast(Job, self.dispatcher.finish(line, ticket, b or 1, a)):
            if kind == FAILURE:
                job.fail(failures.unpack(body, job.function.name, line.host))
            elif kind == frames.RESULTS:
                job.succeed_all(pickle.loads(body))
            else:
                _unbox(job, pickle.loads(body))

    def _dispatch(self) -> None:
        dispatcher = self.dispatcher
        while dispatcher.backlog and not self._pauses and (assigned := dispatcher.assign()):
            line, batch = cast("tuple[Line, list[Job]]", assigned)  # quoted, it costs nothing
            self._send(line, batch)
            if line.load > 1 and not self._watching_stalls:
                self._watching_stalls = True
                self.board.on_loop(self._check_stalls)

    def _send(self, line: Line, batch: Sequence[Job]) -> None:
        parts = []
        for job in batch:
            if job.needs or job.function.number not in line.known:
                parts += line.provide((job.function, *job.needs))
            parts += job.encode(line)
        line.send(parts)

    def _check_stalls(self) -> None:
        with self.board:
            self.board.poll()  # a worker whose results we have not read has not stalled
            self._recall(self.dispatcher.stalled())
            self._watching_stalls = bool(self.dispatcher.prefetching())
        if self._watching_stalls:
            self.board.loop.call_later(STALL_CHECK_SECONDS, self._check_stalls)

    def _recall(self, lanes: list[Lane]) -> None:
        for line in cast(list[Line], lanes):
            self.board.on_loop(line.owner.recall, line, self.dispatcher.recall(line))

    def _retire(self, line: Line) -> None:
        self.dispatcher.close(line)
        self.board.on_loop(line.owner.line_spent, line)


def copy_of(error: BaseException) -> BaseException:
    """Raising one exception from many futures would pile all their tracebacks on it."""
    try:
        twin = copy.copy(error)
        twin.__cause__ = error.__cause__
    except Exception:  # a user's class may refuse either
        return error
    return twin


def _unbox(job: Job, values: list[Any]) -> None:
    values = [job.load(value) if type(value) is bytearray else value for value in values]
    if Unloadable not in map(type, values):
        return job.succeed_all(values)
    for value in values:
        single = job.split(1) if job.count > 1 else job
        single.fail(value.error) if type(value) is Unloadable else single.succeed(value)
    return None


def _lost(job: Job, exit: Exit, host: str, how_often: str) -> Exception:
    if exit.timed_out and job.ticket == exit.ticket:
        why = f"the evaluator on {host} {exit}"
        return TaskTimeout(
            f"task {job.function.name} took too long", why=why, fix="raise task_timeout"
        )
    fix = "ask for more memory" if exit.cause is Cause.OUT_OF_MEMORY else ""
    return EvaluatorLost(
        f"task {job.function.name} lost its evaluator{how_often}", exit, host, fix=fix
    )
