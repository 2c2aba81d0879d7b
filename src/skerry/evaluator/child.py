"""One container's process, as its supervisor sees it."""

import codecs
import os
import signal
from collections.abc import Callable

from skerry import processes
from skerry.evaluator.slate import IDLE, STATE, TICKET, new_slate
from skerry.model.exits import Cause, Exit, describe_status
from skerry.wire.handshake import Dialler
from skerry.wire.messages import Start

MARK = "SKERRY_CONTAINER"
_TAIL_CHARACTERS = 4000


class Forked(BaseException):
    """Unwinds a new worker out of its supervisor's loop, so that it can end as any program does."""

    def __init__(self, start: Start, slate: memoryview, dialler: Dialler) -> None:
        self.start, self.slate, self.dialler = start, slate, dialler


class Stream:
    """A child's standard output or standard error."""

    def __init__(self, number: int, pipe: int) -> None:
        self.number, self.pipe = number, pipe
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        os.set_blocking(pipe, False)

    def read(self) -> str | None:
        """What there is now, or None at the end."""
        try:
            data = os.read(self.pipe, 1 << 16)
        except BlockingIOError:
            return ""
        return self._decoder.decode(data) if data else None


class Child:
    def __init__(self, start: Start, dialler: Dialler, detach: Callable[[], None]) -> None:
        """Fork. In the child, call `detach` to shed the supervisor's state, and raise `Forked`."""
        self.start = start
        self.slate = new_slate()
        self.mark = f"{os.getpid()}-{start.container}"
        self.tail = ""
        self.verdict: Exit | None = None  # why the supervisor killed it
        self.status: int | None = None
        self.ended_at = 0.0
        self.watched = (0, 0.0)  # a ticket, and when it was first seen running
        pipes = {number: os.pipe() for number in (1, 2)}
        self.pid = os.fork()
        if self.pid == 0:
            os.setsid()
            processes.die_with_parent()
            processes.keep_orphans()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            for number, (_, writable) in pipes.items():
                os.dup2(writable, number)
            detach()
            self._adopt_environment()
            raise Forked(start, self.slate, dialler)
        self.streams = []
        for number, (readable, writable) in pipes.items():
            os.close(writable)
            self.streams.append(Stream(number, readable))

    def running(self, ticket: int) -> bool:
        return self.status is None and self.slate[STATE] != IDLE and self.slate[TICKET] == ticket

    def remember(self, text: str) -> None:
        self.tail = (self.tail + text)[-_TAIL_CHARACTERS:]

    def kill(self, verdict: Exit) -> None:
        if self.status is None:
            self.verdict = self.verdict or verdict
            processes.send(os.kill, self.pid)

    def exit(self) -> Exit:
        assert self.status is not None
        verdict = Exit(Cause.OWN_FAULT, describe_status(self.status))
        if self.verdict and self.status == -signal.SIGKILL:
            verdict = self.verdict
        ticket = verdict.ticket or (self.slate[TICKET] if self.slate[STATE] != IDLE else 0)
        return Exit(
            verdict.cause, verdict.detail, self.status, self.tail, ticket, verdict.timed_out
        )

    def _adopt_environment(self) -> None:
        os.environb.update(self.start.env)
        os.environ[MARK] = self.mark
        if self.start.folder:
            os.chdir(self.start.folder)
