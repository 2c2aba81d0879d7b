"""Which worker gets which tasks.

Every task sent to a worker has a ticket, counted up on that worker's lane. A lane holds a few
milliseconds of work, judged by the times that its worker reports, so short tasks travel in batches
and long ones singly. A lane that stalls is recalled: what it has not started is requeued.
"""

from collections import deque
from collections.abc import Iterable
from typing import Final, Self

from skerry.model.exits import Cause, Exit

STALL_CHECK_SECONDS: Final = 0.005
# A task is given up when this many workers in a row are lost under it through no fault of its own.
MAX_INTERRUPTIONS: Final = 20

_WINDOW_NANOSECONDS: Final = 12_000_000
_MAX_WINDOW: Final = 1 << 16
_MAX_BATCH: Final = 256
_PIECE_BYTES: Final = 256 << 10
_PATIENT_CHECKS: Final = 5


class Work:
    """A run of `count` tasks."""

    __slots__ = ("count", "crashes", "interruptions", "task_bytes", "ticket")
    piece = 0  # how many tasks to send at a time, if the user chose
    is_setup = False  # belongs to one worker, so it never joins the backlog

    def __init__(self, count: int, task_bytes: int) -> None:
        self.count, self.task_bytes = count, task_bytes
        self.crashes = self.interruptions = self.ticket = 0

    def wanted(self) -> bool:
        return True

    def claim(self) -> bool:
        """It is about to be sent. False drops it."""
        return self.wanted()

    def unclaim(self) -> None:
        """It came back without having started."""

    def split(self, count: int) -> Self:
        """Take off the first `count` tasks, fewer than all."""
        raise NotImplementedError


class Lane:
    """The work that one worker holds."""

    def __init__(self, allowance: int | None = None) -> None:
        self.flying: deque[Work] = deque()  # in ticket order
        self.load = 0  # tasks in `flying`
        self.load_bytes = 0
        self.window = 1
        self.last_ticket = 0
        self.allowance = 1 << 62 if allowance is None else allowance  # tasks it may still take
        self.recalling = False
        self.closed = False  # it takes no more, and its worker's exit is awaited
        self.stalled_on = (0, 0)  # a ticket, and how many checks have found it first in line

    @property
    def spent(self) -> bool:
        return not (self.allowance or self.load)


class Dispatcher:
    def __init__(self, *, retries: int, prefetch: bool) -> None:
        self.retries = retries
        self.backlog: deque[Work] = deque()
        self.waiting = 0  # tasks in the backlog
        self.waiting_bytes = 0
        self.flying = 0  # tasks on lanes
        self.lanes: dict[Lane, None] = {}
        self.idle: dict[Lane, None] = {}
        self.roomy: dict[Lane, None] = {}  # busy, with room for more
        self._max_window = _MAX_WINDOW if prefetch else 1

    def add(self, work: Work) -> None:
        self.backlog.append(work)
        self.waiting += work.count
        self.waiting_bytes += work.count * work.task_bytes

    def join(self, lane: Lane, setup: Iterable[Work] = ()) -> None:
        """Take a new worker. The caller sends it `setup`; it gets no more until that is done."""
        self.lanes[lane] = None
        for work in setup:
            self._load(lane, work)
        self._file(lane)

    def assign(self) -> tuple[Lane, list[Work]] | None:
        """The next batch to send. Call it until there is none."""
        backlog = self.backlog
        while backlog and (self.idle or self.roomy):
            # The latest to go idle has warm caches, and leaves the others free to be released.
            lane, _ = (self.idle or self.roomy).popitem()
            fair_share = self.waiting // len(self.lanes)
            room = (fair_share and min(lane.window >> 1, fair_share, lane.allowance)) or 1
            batch: list[Work] = []
            while backlog and room > 0 and len(batch) < _MAX_BATCH:
                work = backlog[0]
                if work.count > 1:
                    most = work.piece or min(room, _PIECE_BYTES // work.task_bytes) or 1
                    most = min(most, lane.allowance)
                    work = work.split(most) if most < work.count else backlog.popleft()
                else:
                    backlog.popleft()
                self.waiting -= work.count
                self.waiting_bytes -= work.count * work.task_bytes
                if work.claim():
                    self._load(lane, work)
                    batch.append(work)
                    lane.allowance -= work.count
                    room -= work.count
                    if lane.load_bytes > _PIECE_BYTES:
                        break
            self._file(lane)
            if batch:
                return lane, batch
        return None

    def finish(self, lane: Lane, ticket: int, count: int, nanoseconds: int) -> Work | None:
        """The work that a worker's reply is for."""
        flying = lane.flying
        if not flying or flying[0].ticket != ticket:
            return None
        work = self._split(flying[0], count) if count < flying[0].count else flying.popleft()
        lane.load -= count
        lane.load_bytes -= count * work.task_bytes
        self.flying -= count
        if not work.is_setup:
            fits = _WINDOW_NANOSECONDS * count // (nanoseconds + 1)
            lane.window = min(fits, lane.window + 3 * count, self._max_window)
        if lane.load * 2 <= lane.window:
            self._file(lane)
        return work

    def stalled(self) -> list[Lane]:
        """Lanes that should be recalled. Call it every STALL_CHECK_SECONDS."""
        found = []
        for lane in self.prefetching():
            head = lane.flying[0].ticket
            checks = lane.stalled_on[1] + 1 if lane.stalled_on[0] == head else 0
            lane.stalled_on = (head, checks)
            if checks >= (1 if self.idle else _PATIENT_CHECKS):
                found.append(lane)
        return found

    def prefetching(self) -> list[Lane]:
        """Lanes with tasks that could be taken back."""
        return [
            lane
            for lane in self.lanes
            if lane.load > 1
            and not (lane.recalling or lane.closed or lane.flying[0].is_setup)
            and (len(lane.flying) > 1 or not lane.flying[0].piece)
        ]

    def recall(self, lane: Lane) -> int:
        """The ticket to recall up to. The lane gets nothing more until `recalled`."""
        lane.recalling = True
        self.roomy.pop(lane, None)
        return lane.last_ticket

    def recalled(self, lane: Lane, first: int, last: int) -> None:
        lane.recalling = False
        self.take_back(lane, first, last)

    def take_back(self, lane: Lane, first: int, last: int) -> None:
        """Requeue tickets that will not run. Both the worker and its supervisor may report them."""
        returned = self._unload(lane, first, last)
        for work in returned:
            work.unclaim()
            lane.allowance += work.count
        self._requeue(returned)
        lane.window = 1
        self._file(lane)

    def exhaust(self, lane: Lane) -> None:
        """It gets no more than it has."""
        lane.allowance = 0
        self.idle.pop(lane, None)
        self.roomy.pop(lane, None)

    def close(self, lane: Lane) -> None:
        lane.closed = True
        self.idle.pop(lane, None)
        self.roomy.pop(lane, None)

    def lose(self, lane: Lane, exit: Exit) -> list[Work]:
        """Requeue a dead worker's tasks, except for the one returned, which has no try left."""
        self.close(lane)
        del self.lanes[lane]
        blamed = exit.cause.is_failure and any(
            0 <= exit.ticket - work.ticket < work.count for work in lane.flying
        )
        if not lane.flying:
            return []
        ticket = exit.ticket if blamed else lane.flying[0].ticket
        # A kernel may kill the supervisor too, and then nobody can name the task.
        blamed |= exit.cause is Cause.OUT_OF_MEMORY and not exit.ticket
        before = self._unload(lane, 0, ticket - 1)
        [victim] = self._unload(lane, ticket, ticket)
        after = self._unload(lane, ticket + 1, lane.last_ticket)
        for work in after:
            work.unclaim()
        victim.crashes += blamed
        victim.interruptions += not blamed
        hopeless = (
            (blamed and exit.timed_out)
            or victim.crashes > self.retries
            or victim.interruptions >= MAX_INTERRUPTIONS
        )
        self._requeue([*before, *([] if hopeless else [victim]), *after])
        return [victim] if hopeless else []

    def sweep(self) -> None:
        """Drop cancelled work from the front, so that a backlog of nothing else counts as empty."""
        while self.backlog and not self.backlog[0].wanted():
            work = self.backlog.popleft()
            self.waiting -= work.count
            self.waiting_bytes -= work.count * work.task_bytes

    def clear(self) -> list[Work]:
        """Give up all that has not finished."""
        unfinished = [w for lane in self.lanes for w in self._unload(lane, 0, lane.last_ticket)]
        unfinished += self.backlog
        self.backlog.clear()
        self.waiting = self.waiting_bytes = 0
        return unfinished

    def _file(self, lane: Lane) -> None:
        self.roomy.pop(lane, None)
        if lane.recalling or lane.closed or not lane.allowance:
            return
        if not lane.load:
            self.idle[lane] = None
        elif lane.load * 2 <= lane.window and lane.load_bytes <= _PIECE_BYTES:
            self.roomy[lane] = None

    def _load(self, lane: Lane, work: Work) -> None:
        work.ticket = lane.last_ticket + 1
        lane.last_ticket += work.count
        lane.flying.append(work)
        lane.load += work.count
        lane.load_bytes += work.count * work.task_bytes
        self.flying += work.count

    def _unload(self, lane: Lane, first: int, last: int) -> list[Work]:
        kept: deque[Work] = deque()
        taken: list[Work] = []
        for work in lane.flying:
            for edge in first, last + 1:
                if work.ticket < edge < work.ticket + work.count:
                    front = self._split(work, edge - work.ticket)
                    (taken if first <= front.ticket <= last else kept).append(front)
            (taken if first <= work.ticket <= last else kept).append(work)
        lane.flying = kept
        for work in taken:
            lane.load -= work.count
            lane.load_bytes -= work.count * work.task_bytes
            self.flying -= work.count
        return taken

    def _split(self, work: Work, count: int) -> Work:
        front = work.split(count)
        front.ticket = work.ticket
        work.ticket += count
        return front

    def _requeue(self, returned: list[Work]) -> None:
        for work in reversed(returned):
            if not work.is_setup:
                self.add(work)
                self.backlog.rotate()
