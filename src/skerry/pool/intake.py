"""Reading a map's input, in segments that the dispatcher cuts into chunks as it measures the tasks.

However they are chunked, each task gets its own copy of its arguments as they were when read.
"""

import contextlib
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from skerry.driver import TaskQueue
from skerry.wire.memory import LARGE_BYTES
from skerry.wire.mirror import Snapshot
from skerry.wire.pickling import PLAIN, Pickled, dumps_arguments, flat_copy

_MAX_SEGMENT = 1 << 15
_SEGMENT_SECONDS = 0.005
_NUMBER_BYTES = 8
_NUMBERS = frozenset({int, float, bool, type(None)})


class Items(NamedTuple):
    """Consecutive items: either columns of values that need no care, or pickled rows."""

    first: int
    size: int
    bytes_each: int
    columns: Sequence[Sequence[Any]] = ()
    rows: Sequence[Pickled] = ()


class Unpicklable(Exception):
    """The next item, because of the error that is its argument."""


class Intake:
    def __init__(self, queue: TaskQueue, iterables: Sequence[Iterable[Any]], piece: int) -> None:
        self.read = 0  # items sent on
        self.exhausted = False
        self._queue, self._piece = queue, piece
        self._single = len(iterables) == 1
        self._input = iter(iterables[0]) if self._single else zip(*iterables, strict=False)
        self._numbers: Any = iterables[0] if self._single and _is_numbers(iterables[0]) else None
        self._is_inert = self._single and type(iterables[0]) in (list, tuple, str, bytes)
        self._snapshot: Snapshot = {}
        self._segment_size = piece or 1
        # What has been drawn and not sent on. Only one of the two has anything at a time.
        self._values: list[Any] = []
        self._rows: list[Pickled] = []
        self._sending = threading.Lock()
        self._drawing = self._watched = False

    def take(self, limit: int, send: Callable[[Items], None], wait: Callable[[], None]) -> None:
        """Until this many have been read in all. `wait` returns when there is room for more."""
        self._send, self._wait = send, wait
        try:
            self._take(limit)
        finally:
            del self._send, self._wait  # a cycle would keep the input alive

    def _take(self, limit: int) -> None:
        least = self._piece or 1
        while not self.exhausted and self.read < limit:
            self._wait()
            began, goal = time.monotonic(), min(self.read + self._segment_size, limit)
            if self._numbers is None:
                self._draw(islice(self._input, goal - self.read))
            elif size := len(part := self._numbers[self.read : goal]):
                part = part if type(part) is range else part.copy()
                self._send_on(size, getattr(part, "nbytes", 0) // size or _NUMBER_BYTES, [part])
            self.exhausted = self.read < goal
            self._queue.board.poll()  # keep the workers fed, however long the input is
            quick = time.monotonic() - began < _SEGMENT_SECONDS
            size = self._segment_size * 2 if quick else self._segment_size // 2
            self._segment_size = max(min(size, _MAX_SEGMENT) // least * least, least)

    def _draw(self, items: Iterator[Any]) -> None:
        if self._is_inert:
            if PLAIN.issuperset(map(type, drawn := list(items))):
                return self._send_values(drawn)
            items = iter(drawn)
        self._drawing = True
        try:
            if not (self._watched or self._is_inert):
                self._watched = True
                board = self._queue.board
                board.on_loop(board.loop.call_later, _SEGMENT_SECONDS, self._send_late)
            self._capture(items)
        finally:
            self._drawing = False
        return self._flush()

    def _capture(self, items: Iterator[Any]) -> None:
        """An item that can change is captured before the next is drawn, which might change it."""
        values, single = self._values, self._single
        for item in items:
            if type(item) in PLAIN if single else PLAIN.issuperset(map(type, item)):
                values.append(item)
            elif single and (copy := flat_copy(item)) is not None:
                values.append(copy)
            else:
                if not self._piece:  # a chunk of the user's size is not cut short
                    self._flush()
                with self._sending:
                    rest = chain([*values, item], items)
                    values.clear()
                return self._capture_rows(zip(rest) if single else rest)
        return None

    def _capture_rows(self, items: Iterator[tuple[Any, ...]]) -> None:
        complete = self._queue.mirror.complete
        for item in items:
            try:
                if (row := dumps_arguments(item))[3]:
                    row = complete(row, self._snapshot)
            except Exception as cause:
                self._flush()
                raise Unpicklable(cause) from None
            if row[1] or len(row[0]) >= LARGE_BYTES:  # it travels alone
                self._flush()
                self._send_rows([row])
                self._wait()
            else:
                self._rows.append(row)

    def _send_late(self) -> None:
        """On the loop. The input may be blocked, and even be waiting for the items before."""
        self._watched = False
        if self._drawing:
            self._watched = True
            self._queue.board.loop.call_later(_SEGMENT_SECONDS, self._send_late)
            with contextlib.suppress(Exception):  # the pool has closed, as the reader will find
                self._flush(self._piece or 1)

    def _flush(self, multiple: int = 1) -> None:
        with self._sending:
            for held, send in (self._values, self._send_values), (self._rows, self._send_rows):
                if count := len(held) // multiple * multiple:
                    send(held[:count])
                    del held[:count]

    def _send_values(self, values: list[Any]) -> None:
        if not values:
            return
        columns = [values] if self._single else [*zip(*values, strict=True)]
        if (bytes_each := sum(map(_bytes_each, columns))) < LARGE_BYTES:
            self._send_on(len(values), bytes_each, columns)
        else:
            for row in zip(*columns, strict=True):
                self._send_rows([dumps_arguments(row)])

    def _send_rows(self, rows: list[Pickled]) -> None:
        total = sum(len(row[0]) for row in rows) + sum(map(len, rows[0][1]))
        self._send_on(len(rows), total // len(rows), (), rows)

    def _send_on(self, size: int, bytes_each: int, *content: Any) -> None:
        self._send(Items(self.read, size, bytes_each, *content))
        self.read += size


def _is_numbers(values: Any) -> bool:
    """Whether it is a range, or a NumPy array of numbers or of small rows of them."""
    if type(values) is not getattr(sys.modules.get("numpy"), "ndarray", None):
        return type(values) is range
    return values.dtype.kind in "biufc" and values[:1].nbytes < LARGE_BYTES


def _bytes_each(column: Sequence[Any]) -> int:
    if (kinds := set(map(type, column))) <= _NUMBERS:
        return _NUMBER_BYTES
    total = sum(map(sys.getsizeof, column)) if kinds <= PLAIN else len(pickle.dumps(column, 5))
    return total // len(column) + 1
