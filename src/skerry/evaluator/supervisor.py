"""The supervisor runs no user code, so it can always answer, enforce limits and kill.

It keeps what it knows of each container until told to forget it, and says it all again to each
driver that calls. Every order is safe to give twice.
"""

import functools
import gc
import os
import signal
import time
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from skerry.evaluator.child import PATROL_SECONDS, Child
from skerry.evaluator.nursery import Nursery
from skerry.evaluator.ports import PortsTaken, Reservation
from skerry.evaluator.reactor import Reactor
from skerry.evaluator.uplink import Uplink
from skerry.evaluator.worker_child import WorkerChild
from skerry.files.folders import private_view
from skerry.model.errors import SkerryError
from skerry.model.exits import Cause, Exit
from skerry.wire import messages
from skerry.wire.frames import ProtocolError

if TYPE_CHECKING:
    from skerry.evaluator.command_child import CommandChild
    from skerry.evaluator.meter import Meter

_SIGNAL_SECONDS = 0.1
_HANDOVER_TRIES = 30
_HANDOVER_PAUSE_SECONDS = 0.5
_EVICTED = Exit(Cause.PREEMPTED, "was ended, since its supervisor was told to end")


def supervise(name: str, invitation: messages.Invitation) -> None:
    """A container may have queued for hours, so it is not given up when drivers change over.

    One with no work yet may be in no record, so it calls the next driver and does not wait for it.
    """
    for tries_left in reversed(range(_HANDOVER_TRIES if invitation.renewed_in else 1)):
        try:
            supervisor = Supervisor(name, invitation)
        except SkerryError, OSError:
            if not tries_left:
                raise
        else:
            supervisor.run()
            if not (supervisor.stranded and tries_left):
                return
        time.sleep(_HANDOVER_PAUSE_SECONDS)
        try:
            with open(invitation.renewed_in, "rb") as file:
                invitation = msgspec.json.decode(file.read(), type=messages.Invitation)
        except FileNotFoundError:  # the app has ended
            return


class Supervisor:
    def __init__(self, name: str, invitation: messages.Invitation) -> None:
        self._invitation = invitation
        self._uplink = Uplink(name, invitation, self)
        self._reactor = Reactor()
        self._nursery = Nursery(self._reactor)
        self._children: dict[str, Child] = {}
        self._commands: dict[str, CommandChild] = {}
        self._reservations: dict[str, Reservation] = {}
        self._exits: dict[str, Exit] = {}
        self._patrolling = self._leaving = False
        self.stranded = False  # its driver went before giving it any work

    def run(self) -> None:
        gc.freeze()  # or collections in the workers would copy the pages that they share with us
        gc.enable()
        self._reactor.on_signal(signal.SIGTERM, self._leave)
        self._uplink.begin(self._reactor)
        while self._children or not self._leaving:
            self._reactor.turn()
        self._uplink.close()
        if self.stranded:
            self._reactor.close()

    def obey(self, message: messages.Message) -> None:
        if isinstance(message, messages.Welcome):
            for container in [*self._reservations | self._children | self._exits]:
                self._report(container)
            for each in self._children.values():
                if isinstance(each, WorkerChild):
                    each.supersede(message.epoch)
            return
        container = getattr(message, "container", "")
        child = self._children.get(container)
        match message:
            case messages.Prepare() | messages.Start() | messages.Stop() if (
                container in self._exits
            ):
                self._report(container)
            case messages.Prepare():
                self._prepare(message)
            case messages.Start(program=messages.Command() as command) if (
                container in self._commands
            ):
                self._commands[container].update(command)
            case messages.Start(program=messages.Worker() as worker) if isinstance(
                child, WorkerChild
            ):
                child.rejoin(worker)
            case messages.Start():
                if not (child or self._leaving):
                    self._start(message)
            case messages.Stop(_, grace_seconds, verdict):
                child.stop(grace_seconds, verdict) if child else self._ended(container, verdict)
            case messages.Forget():
                self._forget(container)
                if self._invitation.single:
                    self._leave()
            case messages.Recall(measure_seconds=seconds) if seconds:
                self._meter.watch(seconds)
            case messages.Recall(_, ticket):
                if isinstance(child, WorkerChild):
                    child.recall(ticket)
            case messages.Interrupt(_, ticket, grace_seconds):
                if isinstance(child, WorkerChild):
                    child.interrupt(ticket, grace_seconds)
            case _:
                raise ProtocolError(f"a supervisor cannot take {type(message).__name__}")

    def unlinked(self) -> None:
        has_work = self._children or self._reservations or self._exits
        if not (self._uplink.can_return and has_work):
            self.stranded |= not (has_work or self._leaving)
            self._leave()

    def congestion_changed(self) -> None:
        for child in self._children.values():
            child.watch_output()

    @functools.cached_property
    def _meter(self) -> Meter:
        from skerry.evaluator.meter import Meter

        return Meter(self._children, self._nursery, self._uplink.send)

    def _leave(self) -> None:
        if not self._leaving:
            self._leaving = True
            for child in list(self._children.values()):
                child.stop(self._invitation.grace_seconds, _EVICTED)

    def _report(self, container: str) -> None:
        if container in self._exits:
            self._uplink.send(messages.Exited(container, self._exits[container]))
        elif container in self._commands:
            self._commands[container].report()
        elif container in self._reservations:
            self._uplink.send(messages.Prepared(container, self._reservations[container].ports))
        elif container in self._children:  # a worker, which a new driver may not want
            self._uplink.send(messages.Prepared(container, {}))

    def _prepare(self, order: messages.Prepare) -> None:
        try:
            if order.container not in self._reservations:
                self._reservations[order.container] = Reservation(order.ports, order.preferred)
        except (PortsTaken, OSError) as error:
            return self._ended(order.container, Exit(Cause.OWN_FAULT, str(error)))
        self._report(order.container)

    def _start(self, start: messages.Start) -> None:
        container = start.container
        try:
            start = replace(start, folder=os.fsencode(private_view(os.fsdecode(start.folder))))
            parts = start, self._nursery, self._uplink, functools.partial(self._exited, container)
            if isinstance(start.program, messages.Worker):
                self._children[container] = WorkerChild(*parts)
            else:
                from skerry.evaluator.command_child import CommandChild

                self._children[container] = self._commands[container] = CommandChild(*parts)
        except Exception as error:  # whatever it is, the other containers must not suffer
            return self._ended(container, Exit(Cause.OWN_FAULT, f"could not be started: {error}"))
        if self._children[container].patrol_at is not None and not self._patrolling:
            self._patrolling = True
            self._reactor.after(PATROL_SECONDS, self._patrol)

    def _exited(self, container: str, exit: Exit) -> None:
        """A manager may signal a whole container, and the child may act on that before we do."""

        def judge() -> None:
            evicted = replace(exit, cause=_EVICTED.cause, detail=_EVICTED.detail)
            self._ended(container, evicted if self._leaving else exit)

        child = self._children.get(container)
        terminated = exit.status in (-signal.SIGTERM, 128 + signal.SIGTERM)
        suspect = child and not child.verdict and (terminated or container in self._commands)
        if self._invitation.single and suspect:
            self._reactor.after(_SIGNAL_SECONDS * (5 if terminated else 1), judge)
        else:
            self._ended(container, exit)

    def _ended(self, container: str, exit: Exit) -> None:
        self._children.pop(container, None)
        self._commands.pop(container, None)
        self._forget(container)
        self._exits[container] = exit
        self._report(container)

    def _forget(self, container: str) -> None:
        self._exits.pop(container, None)
        if child := self._children.get(container):
            child.kill(Exit(Cause.STOPPED, "was killed"))
        elif reservation := self._reservations.pop(container, None):
            reservation.close()

    def _patrol(self) -> None:
        limited = [child for child in self._children.values() if child.patrol_at is not None]
        now = time.monotonic()
        due = [child for child in limited if (child.patrol_at or 0) <= now]
        if any(child.start.memory_bytes for child in due):
            self._nursery.families.refresh()
        for child in due:
            child.patrol()
        self._patrolling = bool(limited)
        if limited:
            self._reactor.after(PATROL_SECONDS, self._patrol)
