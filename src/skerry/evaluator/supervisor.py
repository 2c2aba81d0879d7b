"""The supervisor runs no user code, so it can always answer, enforce limits and kill."""

import contextlib
import functools
import gc
import os
import resource
import signal
import time
from typing import TYPE_CHECKING

from skerry import processes
from skerry.evaluator.child import MARK, Child, Stream
from skerry.evaluator.reactor import Reactor
from skerry.evaluator.slate import (
    FENCE_SECONDS,
    IN_TASK,
    INTERRUPT_SIGNAL,
    REVOKED,
    SENDING,
    STATE,
    TICKET,
)
from skerry.model.exits import Cause, Exit
from skerry.model.resources import format_memory
from skerry.wire import messages
from skerry.wire.frames import CONTROL_LIMIT_BYTES, Frame, ProtocolError
from skerry.wire.handshake import Dialler, doors

if TYPE_CHECKING:
    from skerry.processes.trees import Families

_PATROL_SECONDS = 0.05
_ORPHANED_GRACE_SECONDS = 1.0
_UNKILLABLE_SECONDS = 5.0
_EVICTED = Exit(Cause.PREEMPTED, "was killed, since its supervisor was told to end")
_LAST_READS = 32  # more than a pipe holds


class Supervisor:
    def __init__(self, name: str, invitation: messages.Invitation) -> None:
        self._invitation = invitation
        self._parent = os.getppid()
        self._children: dict[str, Child] = {}
        self._patrolling = False
        self._congested = False  # the driver is not reading, so output must wait in its pipes
        self._linked = True
        self._leaving = False
        self._file_limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._dialler = Dialler(invitation, name)
        self._link, self._first_frames = self._dialler.dial(CONTROL_LIMIT_BYTES)
        self._reactor = Reactor()

    @functools.cached_property
    def _families(self) -> "Families":
        from skerry.processes.trees import Families

        return Families()

    def run(self) -> None:
        processes.keep_orphans()
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (self._file_limits[1],) * 2)
        gc.freeze()  # or collections in the workers would copy the pages that they share with us
        gc.enable()
        self._link.socket.setblocking(False)
        self._reactor.watch(self._link.fileno(), self._serve_link)
        self._reactor.on_signal(signal.SIGCHLD, self._reap)
        self._reactor.on_signal(signal.SIGTERM, self._leave)
        self._beat()
        # Loaded once the first workers are up, and before the first death has to wait for it.
        self._reactor.after(_PATROL_SECONDS, lambda: self._families)
        self._obey(self._first_frames)
        while self._children or not self._leaving:
            self._reactor.turn()

    # The link

    def _serve_link(self) -> None:
        try:
            frames = self._link.read()
            if self._congested and self._link.flush():
                self._set_congested(False)
        except OSError:
            return self._hang_up()
        return self._obey(frames)

    def _obey(self, frames: list[Frame]) -> None:
        for message in map(messages.decode, frames):
            match message:
                case messages.Start():
                    self._start(message)
                case messages.Stop(container, grace_seconds, verdict):
                    if child := self._children.get(container):
                        self._stop(child, grace_seconds, verdict)
                case messages.Recall(container, ticket):
                    if child := self._children.get(container):
                        child.slate[REVOKED] = ticket
                        self._reactor.after(FENCE_SECONDS, self._answer_recall, child, ticket)
                case messages.Interrupt(container, ticket, grace_seconds):
                    if child := self._children.get(container):
                        child.slate[REVOKED] = ticket
                        self._reactor.after(FENCE_SECONDS, self._interrupt, child, ticket)
                        self._insist(child, ticket, grace_seconds)
                case _:
                    raise ProtocolError(f"a supervisor cannot take {type(message).__name__}")

    def _send(self, message: messages.Message) -> None:
        try:
            if self._linked and not self._link.send(messages.encode(message)):
                self._set_congested(True)
        except OSError:
            self._hang_up()

    def _set_congested(self, congested: bool) -> None:
        if congested != self._congested:
            self._congested = congested
            if self._linked:
                self._reactor.watch(self._link.fileno(), self._serve_link, write=congested)
            for child in self._children.values():
                self._watch_output(child)

    def _beat(self) -> None:
        # A fork of the driver can hold the link open after the driver itself has died.
        if os.getppid() != self._parent:
            self._hang_up()
        elif not self._congested:
            self._send(messages.Heartbeat())
        self._reactor.after(self._invitation.heartbeat_seconds, self._beat)

    def _hang_up(self) -> None:
        if self._linked:
            self._linked = False
            self._reactor.unwatch(self._link.fileno())
            self._link.close()
            self._set_congested(False)
            self._leave()

    def _leave(self) -> None:
        self._leaving = True
        for child in self._children.values():
            self._stop(child, _ORPHANED_GRACE_SECONDS, _EVICTED)

    # Children

    def _start(self, start: messages.Start) -> None:
        if start.container in self._children or self._leaving:
            return
        try:
            child = Child(start, self._dialler, self._detach)
        except OSError as error:
            if not self._linked:  # raised in the child
                raise
            exit = Exit(Cause.OWN_FAULT, f"could not be started: {error}")
            self._send(messages.Exited(start.container, exit))
            return
        self._children[start.container] = child
        self._watch_output(child)
        if not self._patrolling:
            self._patrol()

    def _detach(self) -> None:
        self._linked = False
        self._reactor.abandon()
        self._link.close()
        first = 3
        for kept in [
            *sorted(doors(self._invitation)),
            resource.getrlimit(resource.RLIMIT_NOFILE)[0],
        ]:
            os.closerange(first, kept)
            first = kept + 1
        resource.setrlimit(resource.RLIMIT_NOFILE, self._file_limits)

    def _stop(self, child: Child, grace_seconds: float, verdict: Exit) -> None:
        """A worker ends by itself when its link closes. This is for one that does not."""
        self._reactor.after(grace_seconds, child.kill, verdict)

    def _answer_recall(self, child: Child, last: int) -> None:
        self._send(messages.Recalled(child.start.container, child.slate[TICKET] + 1, last))

    def _interrupt(self, child: Child, ticket: int) -> None:
        if child.running(ticket):
            processes.send(os.kill, child.pid, INTERRUPT_SIGNAL)

    def _insist(self, child: Child, ticket: int, seconds: float) -> None:
        if seconds > 0:
            spent = (
                0 if child.running(ticket) and child.slate[STATE] == SENDING else _PATROL_SECONDS
            )
            self._reactor.after(_PATROL_SECONDS, self._insist, child, ticket, seconds - spent)
        elif child.running(ticket):
            child.kill(Exit(Cause.STOPPED, "was killed, since a cancelled task would not end"))

    def _patrol(self) -> None:
        limited = [
            child
            for child in self._children.values()
            if child.start.memory_bytes or child.start.program.task_timeout
        ]
        if any(child.start.memory_bytes for child in limited):
            self._families.refresh()
        for child in limited:
            self._check_time(child)
            self._check_memory(child)
        self._patrolling = bool(limited)
        if limited:
            self._reactor.after(_PATROL_SECONDS, self._patrol)

    def _check_time(self, child: Child) -> None:
        limit, ticket, now = child.start.program.task_timeout, child.slate[TICKET], time.monotonic()
        if ticket == child.watched[0] and child.slate[STATE] == SENDING:
            child.watched = (ticket, child.watched[1] + _PATROL_SECONDS)
        elif ticket != child.watched[0] or child.slate[STATE] != IN_TASK:
            child.watched = (ticket, now)
        elif limit and now - child.watched[1] >= limit:
            detail = f"was killed, since a task ran past its limit of {limit:g} s"
            child.kill(Exit(Cause.OWN_FAULT, detail, ticket=ticket, timed_out=True))

    def _check_memory(self, child: Child) -> None:
        limit = child.start.memory_bytes
        if limit and (used := self._families.memory_over(child.pid, limit)):
            detail = f"used {format_memory(used)}, over its limit of {format_memory(limit)}"
            child.kill(Exit(Cause.OUT_OF_MEMORY, detail))

    def _reap(self) -> None:
        by_pid = {child.pid: child for child in self._children.values() if child.status is None}
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if child := by_pid.pop(ended[0], None):
                    child.status = os.waitstatus_to_exitcode(ended[1])
                    child.ended_at = time.monotonic()
                    processes.send(os.killpg, child.pid)
                    if not processes.KEEPS_ORPHANS:
                        from skerry.processes.trees import kill_marked

                        kill_marked(MARK, child.mark)
        if not (dead := [child for child in self._children.values() if child.status is not None]):
            return
        # A living child keeps its own orphans, so any that have come to us belong to a dead one.
        strays = self._families.children() - by_pid.keys()
        for pid in strays:
            processes.send(os.kill, pid)
        if strays:
            self._reactor.after(_PATROL_SECONDS, self._reap)
        for child in dead:
            if not strays or time.monotonic() - child.ended_at > _UNKILLABLE_SECONDS:
                self._bury(child)

    def _bury(self, child: Child) -> None:
        del self._children[child.start.container]
        for stream in list(child.streams):
            for _ in range(_LAST_READS):
                if not self._forward(child, stream):
                    break
            self._close(child, stream)
        self._send(messages.Exited(child.start.container, child.exit()))

    # Output

    def _watch_output(self, child: Child) -> None:
        for stream in child.streams:
            if self._congested:
                self._reactor.unwatch(stream.pipe)
            else:
                self._reactor.watch(stream.pipe, functools.partial(self._forward, child, stream))

    def _forward(self, child: Child, stream: Stream) -> bool:
        text = stream.read()
        if text is None:
            self._close(child, stream)
        elif text:
            child.remember(text)
            self._send(messages.Output(child.start.container, stream.number, text))
        return bool(text)

    def _close(self, child: Child, stream: Stream) -> None:
        if stream in child.streams:
            child.streams.remove(stream)
            self._reactor.unwatch(stream.pipe)
            os.close(stream.pipe)
