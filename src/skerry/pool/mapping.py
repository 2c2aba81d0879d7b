"""`Pool.map`, with no future for each item.

Input is captured in segments, which the dispatcher cuts into chunks as it measures the tasks.
However they are chunked, each task gets its own copy of its arguments as they were when read.
"""

import concurrent.futures
import pickle
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any, Self

from skerry.driver import Job, TaskQueue
from skerry.driver.jobs import unsendable
from skerry.driver.line import Line
from skerry.model.errors import SerializationError
from skerry.pool.progress import Progress
from skerry.wire import frames
from skerry.wire.frames import Bytes
from skerry.wire.memory import LARGE_BYTES
from skerry.wire.mirror import Snapshot
from skerry.wire.pickling import PLAIN, Pickled, Shared, dumps_arguments, flat_copy

_MAX_SEGMENT = 1 << 15
_SEGMENT_SECONDS = 0.005
_NUMBER_BYTES = 8
_NUMBERS = frozenset({int, float, bool, type(None)})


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
        self.read = 0  # items taken from the input
        self.finished = 0
        self.wanted = True
        self.display: Progress | None = None
        self._queue, self._add, self._ordered = queue, add, ordered
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._ahead = buffersize * (chunksize or 1) if buffersize else sys.maxsize
        self._single = len(iterables) == 1
        self._input = iter(iterables[0]) if self._single else zip(*iterables, strict=False)
        self._all_plain = all(type(each) in (range, str, bytes) for each in iterables)
        self._range = iterables[0] if self._single and type(iterables[0]) is range else None
        self._is_inert = self._single and type(iterables[0]) in (list, tuple)
        self._exhausted = False
        self._yielded = 0
        self._snapshot: Snapshot = {}
        self._segment_size = chunksize or 1
        self._runs: dict[int, list[Any] | BaseException] = {}  # by the index of their first item

    def start(self, function: Callable[..., Any]) -> Generator[Any]:
        try:
            self._function = self._queue.share_function(function)
            self._take_input()
        except SerializationError as error:
            self._exhausted = True
            self.deliver(self.read, error)
            self.read += 1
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
            while self._yielded < self.read:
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
        if self.finished < self.read:
            self._queue.board.on_loop(self._queue.sweep)

    def _take_input(self) -> None:
        while not self._exhausted and (room := self._ahead - (self.read - self._yielded)) > 0:
            if not self._queue.wait_for_room(self._time_left()):
                raise TimeoutError
            began, size = time.monotonic(), min(self._segment_size, room)
            goal = self.read + size
            if self._range is None:
                self._capture(islice(self._input, size))
            elif part := self._range[self.read : goal]:
                self._enqueue([part], [], len(part), _NUMBER_BYTES)
            self._exhausted |= self.read < goal
            self._queue.board.poll()  # keep the workers fed, however long the input is
            # A slow source's items must not wait for each other.
            quick = time.monotonic() - began < _SEGMENT_SECONDS
            size = self._segment_size * 2 if quick else self._segment_size // 2
            least = self.piece or 1
            self._segment_size = max(min(size, _MAX_SEGMENT) // least * least, least)

    def _capture(self, items: Iterator[Any]) -> None:
        """An item that can change is captured before the next is drawn, which might change it."""
        plain = list(items) if self._all_plain or self._is_inert else []
        if self._is_inert and not PLAIN.issuperset(map(type, plain)):
            plain, items = [], iter(plain)
        for item in items:
            if type(item) in PLAIN if self._single else PLAIN.issuperset(map(type, item)):
                plain.append(item)
            elif self._single and (copy := flat_copy(item)) is not None:
                plain.append(copy)
            else:
                rest = chain([item], items)
                if plain and not self.piece:
                    self._capture_columns(plain)
                else:  # a chunk of the user's size is not cut short
                    rest = chain(plain, rest)
                return self._capture_rows(zip(rest) if self._single else rest)
        if plain:
            self._capture_columns(plain)

    def _capture_columns(self, items: list[Any]) -> None:
        columns: Sequence[Sequence[Any]] = [items] if self._single else [*zip(*items, strict=True)]
        task_bytes = sum(map(_bytes_each, columns))
        if task_bytes < LARGE_BYTES:
            self._enqueue(columns, [], len(items), task_bytes)
        else:
            self._capture_rows(zip(*columns, strict=True))

    def _capture_rows(self, items: Iterator[tuple[Any, ...]]) -> None:
        rows: list[Pickled] = []
        complete = self._queue.mirror.complete
        for item in items:
            try:
                row = dumps_arguments(item)
                rows.append(row := complete(row, self._snapshot) if row[3] else row)
            except Exception as cause:
                self._enqueue_rows(rows)
                self.deliver(self.read, unsendable(self._function.name, "arguments", cause))
                self.read += 1
                self._exhausted = True  # results end at the first error
                return None
            if row[1] or len(row[0]) >= LARGE_BYTES:  # it travels alone
                self._enqueue_rows(rows[:-1])
                self._enqueue_rows(rows[-1:])
                self._queue.wait_for_room(self._time_left())
                rows = []
        return self._enqueue_rows(rows)

    def _enqueue_rows(self, rows: list[Pickled]) -> None:
        if rows:
            total = sum(len(row[0]) for row in rows) + sum(map(len, rows[0][1]))
            self._enqueue((), rows, len(rows), total // len(rows))

    def _enqueue(
        self, columns: Sequence[Sequence[Any]], rows: list[Pickled], count: int, task_bytes: int
    ) -> None:
        index, self.read = self.read, self.read + count
        self._add(Segment(self, self._function, (index, columns, rows), index, count, task_bytes))


def _bytes_each(column: Sequence[Any]) -> int:
    if (kinds := set(map(type, column))) <= _NUMBERS:
        return _NUMBER_BYTES
    total = sum(map(sys.getsizeof, column)) if kinds <= PLAIN else len(pickle.dumps(column, 5))
    return total // len(column) + 1


class Segment(Job):
    """Consecutive items of a map: columns of plain values and flat copies, or pickled rows."""

    __slots__ = ("cancelled", "index", "mapping", "piece", "source")

    def __init__(
        self,
        mapping: Mapping,
        function: Shared[Any],
        source: tuple[int, Sequence[Sequence[Any]], list[Pickled]],
        index: int,
        count: int,
        task_bytes: int,
    ) -> None:
        super().__init__(count, task_bytes)
        self.mapping, self.function, self.source, self.index = mapping, function, source, index
        self.piece, self.needs, self.cancelled = mapping.piece, (), False

    def wanted(self) -> bool:
        return self.mapping.wanted and not self.cancelled

    def split(self, count: int) -> Self:
        front = type(self)(
            self.mapping, self.function, self.source, self.index, count, self.task_bytes
        )
        front.cancelled = self.cancelled
        self.index += count
        self.count -= count
        return front

    def encode(self, line: Line) -> list[Bytes]:
        first, columns, rows = self.source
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
        self.mapping.deliver(self.index, error)

    def cancel(self) -> None:
        self.cancelled = True
        self.fail(concurrent.futures.CancelledError())
