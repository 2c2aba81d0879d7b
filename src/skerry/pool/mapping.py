"""`Pool.map`, with no future for each item."""

import concurrent.futures
import pickle
import sys
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, Self

from skerry.driver import Job, TaskQueue
from skerry.driver.jobs import unsendable
from skerry.driver.line import Line
from skerry.model.errors import EvaluatorLost, SerializationError, TaskTimeout
from skerry.pool.intake import Intake, Items, Unpicklable
from skerry.pool.progress import Progress
from skerry.wire import frames
from skerry.wire.frames import Bytes


class Mapping:
    def __init__(
        self,
        queue: TaskQueue,
        add: Callable[[Job], None],
        iterables: Sequence[Iterable[Any]],
        *,
        timeout: float | None,
        chunksize: int | None,
        buffersize: int | None,
        ordered: bool,
    ) -> None:
        self.piece = chunksize or 0
        self.finished = 0
        self.wanted = True
        self.display: Progress | None = None
        self.intake = Intake(queue, iterables, self.piece)
        self._queue, self._add, self._ordered = queue, add, ordered
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._ahead = buffersize * (chunksize or 1) if buffersize else sys.maxsize
        self._yielded = 0
        self._runs: dict[int, list[Any] | BaseException] = {}  # by the index of their first item

    def start(self, function: Callable[..., Any]) -> Generator[Any]:
        try:
            self.function = self._queue.share_function(function)
            self._take_input()
        except SerializationError as error:
            self._end_with(error)
        except BaseException:
            self._abandon()
            raise
        return self._results()

    def deliver(self, index: int, run: list[Any] | BaseException) -> None:
        self.finished += len(run) if isinstance(run, list) else 1
        if self.wanted:
            self._runs[index] = run

    def _results(self) -> Generator[Any]:
        try:
            while self._yielded < self.intake.read:
                run = self._next_run()
                if not isinstance(run, list):
                    raise run
                self._yielded += len(run)
                run.reverse()  # popped as they go, so that only the caller keeps them alive
                yield from map(list.pop, repeat(run, len(run)))
                self._take_input()
        finally:
            run = []  # or a raised error would keep this frame, and it the error
            self._abandon()

    def _next_run(self) -> list[Any] | BaseException:
        runs, queue, index = self._runs, self._queue, self._yielded
        ready = (lambda: index in runs) if self._ordered else runs.__len__
        if not ready() and not queue.board.wait(lambda: ready() or queue.error, self._time_left()):
            raise TimeoutError
        with queue.board:
            if ready():
                return runs.pop(index if self._ordered else next(iter(runs)))
        assert queue.error
        return queue.error

    def _time_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def _abandon(self) -> None:
        # This can run from the garbage collector, at any point, so it must not take the lock.
        self.wanted = False
        self._runs = {}
        if self.display:
            self._queue.board.on_loop(self.display.stop)
        if self.finished < self.intake.read:
            self._queue.board.on_loop(self._queue.sweep)

    def _take_input(self) -> None:
        try:
            self.intake.take(self._yielded + self._ahead, self._enqueue, self._wait_for_room)
        except Unpicklable as error:
            self._end_with(unsendable(self.function.name, "arguments", *error.args))

    def _end_with(self, error: SerializationError) -> None:
        self.deliver(self.intake.read, error)
        self.intake.read += 1
        self.intake.exhausted = True

    def _wait_for_room(self) -> None:
        if not self._queue.wait_for_room(self._time_left()):
            raise TimeoutError

    def _enqueue(self, items: Items) -> None:
        self._add(Segment(self, items, items.first, items.size))


class Segment(Job):
    """A run of a map's items."""

    __slots__ = ("cancelled", "index", "items", "mapping", "piece")

    def __init__(self, mapping: Mapping, items: Items, index: int, count: int) -> None:
        super().__init__(count, items.bytes_each)
        self.mapping, self.items, self.index = mapping, items, index
        self.function, self.piece = mapping.function, mapping.piece
        self.needs, self.cancelled = (), False

    def wanted(self) -> bool:
        return self.mapping.wanted and not self.cancelled

    def split(self, count: int) -> Self:
        front = type(self)(self.mapping, self.items, self.index, count)
        front.cancelled = self.cancelled
        self.index += count
        self.count -= count
        return front

    def encode(self, line: Line) -> list[Bytes]:
        first, _, _, columns, rows = self.items
        span = slice(self.index - first, self.index - first + self.count)
        ticket, function = self.ticket, self.function.number
        if columns:
            body = pickle.dumps([column[span] for column in columns], 5)
            return frames.encode(frames.CHUNK, ticket, function, self.count, body)
        rows = rows[span]
        parts = line.provide(dict.fromkeys(chain.from_iterable(map(itemgetter(2), rows))))
        if self.count == 1:
            return parts + frames.encode(frames.CALL, ticket, function, 0, *rows[0][:2])
        body = pickle.dumps([row[0] for row in rows], 5)
        return parts + frames.encode(frames.ROWS, ticket, function, self.count, body)

    def succeed(self, value: Any) -> None:
        self.mapping.deliver(self.index, [value])

    def succeed_all(self, values: list[Any]) -> None:
        self.mapping.deliver(self.index, values)

    def fail(self, error: BaseException) -> None:
        if self.count == 1 and isinstance(error, EvaluatorLost | TaskTimeout):
            error.add_note(f"The task was for item {self.index:,} of the map, counting from 0.")
        self.mapping.deliver(self.index, error)

    def cancel(self) -> None:
        self.cancelled = True
        self.fail(concurrent.futures.CancelledError())
