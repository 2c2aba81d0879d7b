"""A Python worker, as its supervisor sees it."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import NoReturn

from msgspec.structs import replace

from skerry.evaluator.child import PATROL_SECONDS, Child
from skerry.evaluator.nursery import MARK, Nursery
from skerry.evaluator.slate import (
    FENCE_SECONDS,
    IDLE,
    IN_TASK,
    INTERRUPT_SIGNAL,
    REVOKED,
    SENDING,
    STATE,
    TICKET,
    new_slate,
)
from skerry.evaluator.uplink import Uplink
from skerry.model.exits import Cause, Exit
from skerry.wire import messages
from skerry.wire.frames import TICKETS_PER_EPOCH

_ORPHAN_GRACE_SECONDS = 10.0


class Forked(BaseException):
    """Unwinds a new worker out of its supervisor's loop, so that it can end as any program does.

    Its arguments are those of `worker.serve`.
    """


class WorkerChild(Child):
    """It ends by itself when its link closes, so stopping it is only a matter of time."""

    def __init__(
        self, start: messages.Start, nursery: Nursery, uplink: Uplink, done: Callable[[Exit], None]
    ) -> None:
        super().__init__(start, nursery, uplink, done)
        assert isinstance(start.program, messages.Worker)
        self._limit_seconds = start.program.task_timeout
        self._slate = new_slate()
        self._watched = (0, 0.0)  # a ticket, and when it was first seen running
        if self._limit_seconds:
            self.patrol_at = 0.0
        self._epoch = start.program.epoch
        self._summons = os.pipe() if self._epoch else ()  # names each later driver
        try:
            self._adopt(nursery.fork(self._become, self._ended, streams=2))
        except OSError:
            self._summon_no_more()
            raise

    def stop(self, grace_seconds: float, verdict: Exit) -> None:
        self._summon_no_more()
        super().stop(grace_seconds, verdict)

    def supersede(self, epoch: int) -> None:
        """If that driver is a later one, the task and the link that it has are of no more use."""

        def insist() -> None:
            if self.process.status is None and 0 < self._running() <= fence:
                self.kill(Exit(Cause.STOPPED, "was killed, since its task outlasted its driver"))

        fence, after = epoch * TICKETS_PER_EPOCH, self._nursery.reactor.after
        if self._summons and self._epoch < epoch:
            self._slate[REVOKED] = fence
            after(FENCE_SECONDS, self.process.signal, INTERRUPT_SIGNAL)
            after(_ORPHAN_GRACE_SECONDS, insist)

    def rejoin(self, program: messages.Worker) -> None:
        if self._summons and self._epoch < program.epoch:
            self._epoch = program.epoch
            os.write(self._summons[1], os.fsencode(f"{program.epoch} {program.driver}\n"))

    def recall(self, last: int) -> None:
        def answer() -> None:
            first = self._slate[TICKET] + 1
            self._uplink.send(messages.Recalled(self.start.container, first, last))

        self._slate[REVOKED] = last
        self._nursery.reactor.after(FENCE_SECONDS, answer)

    def interrupt(self, ticket: int, grace_seconds: float) -> None:
        def ask() -> None:
            if self._running() == ticket:
                self.process.signal(INTERRUPT_SIGNAL)

        def insist(seconds_left: float) -> None:
            if seconds_left > 0:
                # Waiting for a busy driver to read is not the task's doing.
                sending = self.process.status is None and self._slate[STATE] == SENDING
                after(PATROL_SECONDS, insist, seconds_left - PATROL_SECONDS * (not sending))
            elif self._running() == ticket:
                self.kill(Exit(Cause.STOPPED, "was killed, since a cancelled task would not end"))

        self._slate[REVOKED], after = ticket, self._nursery.reactor.after
        after(FENCE_SECONDS, ask)
        insist(grace_seconds)

    def patrol(self) -> None:
        super().patrol()
        limit, ticket, now = self._limit_seconds, self._slate[TICKET], time.monotonic()
        if ticket == self._watched[0] and self._slate[STATE] == SENDING:
            self._watched = (ticket, self._watched[1] + PATROL_SECONDS)
        elif ticket != self._watched[0] or self._slate[STATE] != IN_TASK:
            self._watched = (ticket, now)
        elif limit and now - self._watched[1] >= limit:
            detail = f"was killed, since a task ran past its limit of {limit:g} s"
            self.kill(Exit(Cause.OWN_FAULT, detail, ticket=ticket, timed_out=True))

    def _running(self) -> int:
        return self._slate[TICKET] if self._slate[STATE] != IDLE else 0

    def _judge(self, natural: Exit) -> Exit:
        exit = self.verdict if self.verdict and self._killed_by_us() else natural
        ticket = exit.ticket or self._running()
        return replace(exit, status=natural.status, output=natural.output, ticket=ticket)

    def _ended(self) -> None:
        self._summon_no_more()
        super()._ended()

    def _summon_no_more(self) -> None:
        ends, self._summons = self._summons, ()
        for end in ends:
            os.close(end)

    def _become(self, mark: str) -> NoReturn:
        dialler = self._uplink.dialler
        self._nursery.reactor.close()
        self._uplink.abandon()
        kept = {0, 1, 2, *dialler.doors, *self._summons[:1]}
        # Some builds of Python would close a range one number at a time, up to a billion of them.
        for descriptor in set(map(int, os.listdir("/dev/fd"))) - kept:
            with contextlib.suppress(OSError):  # that of the listing itself
                os.close(descriptor)
        os.environb.update(self.start.env)
        os.environ[MARK] = mark
        raise Forked(self.start, self._slate, dialler, self._summons[0] if self._summons else None)
