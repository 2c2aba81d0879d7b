"""Connects the fleet to the world: facts in from the cluster and supervisors, effects out."""

import asyncio
import functools
from collections import deque
from typing import Protocol, assert_never

from skerry.clusters.base import Allocator
from skerry.core import effects, facts
from skerry.core.fleet import Fleet
from skerry.driver import console
from skerry.driver.control import ControlLink
from skerry.driver.gate import Gate
from skerry.model.roles import Grant, Role
from skerry.wire import messages
from skerry.wire.link import Link

_SILENT_BEATS = 3
_STOP_GRACE_SECONDS = 5.0


class Tenant(Protocol):
    """The driver's side of one instance, across all the containers that it has in turn."""

    def start_message(self, grant: Grant) -> messages.Start: ...
    def delayed(self, reason: str) -> None: ...
    def running(self, grant: Grant, link: Link, pid: int) -> None: ...
    def recalled(self, first: int, last: int) -> None: ...
    def stopping(self) -> None: ...
    def vacated(self, notice: effects.Vacated) -> None: ...


class Engine:
    def __init__(self, allocator: Allocator, *, lost_after_seconds: float) -> None:
        self.allocator = allocator
        self._loop = asyncio.get_running_loop()
        self._fleet = Fleet(lost_after_seconds=lost_after_seconds)
        self._facts: deque[facts.Fact] = deque()
        self._tenants: dict[tuple[str, int], Tenant] = {}
        self._occupants: dict[str, Tenant] = {}  # by container
        self._supervisors: dict[str, ControlLink] = {}
        self._arrivals: dict[str, tuple[Link, int]] = {}
        self._alarm: asyncio.TimerHandle | None = None
        self._beat_seconds = min(1.0, lost_after_seconds / _SILENT_BEATS)
        self._gate = Gate(allocator.listen_on, self._beat_seconds, self._admit, self._refuse)
        self._roll_call = self._loop.call_later(self._beat_seconds, self._call_roll)

    async def open(self) -> None:
        await self.allocator.open(self._gate.invitation, self.tell)

    async def close(self) -> None:
        self._roll_call.cancel()
        self._gate.close()
        for link in self._supervisors.values():
            link.close()
        try:
            await self.allocator.close()
        finally:
            if self._alarm:
                self._alarm.cancel()

    def define(self, role: Role, tenants: list[Tenant]) -> None:
        self._tenants.update(((role.name, i), tenant) for i, tenant in enumerate(tenants))
        self.tell(facts.Defined(role))

    def send(self, grant: Grant, message: messages.Message) -> None:
        if link := self._supervisors.get(grant.supervisor):
            link.send(message)

    def tell(self, fact: facts.Fact) -> None:
        """Facts that effects cause wait their turn, so the fleet sees one at a time."""
        self._facts.append(fact)
        if len(self._facts) > 1:
            return
        while self._facts:
            try:
                for effect in self._fleet.step(self._facts[0], self._loop.time()):
                    self._apply(effect)
            finally:
                self._facts.popleft()
        deadline = self._fleet.deadline
        if deadline is not None and (self._alarm is None or deadline < self._alarm.when()):
            if self._alarm:
                self._alarm.cancel()
            self._alarm = self._loop.call_at(deadline, self._ring)

    def _ring(self) -> None:
        self._alarm = None
        self.tell(facts.Tick())

    def _apply(self, effect: effects.Effect) -> None:
        match effect:
            case effects.Request(asks, gang):
                self.allocator.request(asks, gang=gang)
            case effects.Launch(container):
                self.allocator.launch(container)
            case effects.Start(role, index, grant):
                tenant = self._occupants[grant.container] = self._tenants[role, index]
                self.send(grant, tenant.start_message(grant))
            case effects.Stop(grant):
                self._occupants[grant.container].stopping()
                self.send(grant, messages.Stop(grant.container, _STOP_GRACE_SECONDS))
            case effects.Release(container, unresponsive):
                self._occupants.pop(container, None)
                self.allocator.release(container, unresponsive=unresponsive)
            case effects.Delayed(role, index, reason):
                self._tenants[role, index].delayed(reason)
            case effects.Running(role, index, grant):
                self._tenants[role, index].running(grant, *self._arrivals.pop(grant.container))
            case effects.Vacated(role, index, final=final):
                tenant = self._tenants.pop((role, index)) if final else self._tenants[role, index]
                tenant.vacated(effect)
            case _:
                assert_never(effect)

    def _admit(self, hello: messages.Hello, link: Link) -> None:
        if hello.container:
            self._arrivals[hello.container] = link, hello.pid
            self.tell(facts.Started(hello.container))
            if self._arrivals.pop(hello.container, None):  # nobody wants it any more
                link.close()
            return
        name = hello.supervisor
        if earlier := self._supervisors.get(name):
            earlier.close()
        receive, hang_up = (functools.partial(f, name) for f in (self._receive, self._hang_up))
        self._supervisors[name] = ControlLink(link, receive, hang_up)
        self.tell(facts.Connected(name))

    def _refuse(self, hello: messages.Hello, reason: str) -> None:
        self.tell(facts.Incompatible(hello.supervisor, reason))

    def _receive(self, supervisor: str, message: messages.Message) -> None:
        link = self._supervisors[supervisor]
        was_silent, link.missed_beats = link.missed_beats > _SILENT_BEATS, 0
        if was_silent:
            self.tell(facts.Connected(supervisor))
        match message:
            case messages.Output(_, descriptor, text):
                console.show(descriptor, text)
            case messages.Recalled(container, first, last):
                if tenant := self._occupants.get(container):
                    tenant.recalled(first, last)
            case messages.Exited(container, exit):
                self.tell(facts.Ended(container, exit))

    def _hang_up(self, supervisor: str) -> None:
        # Only the manager knows why, so its word is awaited.
        del self._supervisors[supervisor]
        self.tell(facts.Silent(supervisor))

    def _call_roll(self) -> None:
        # Counting calls, not seconds, means that a driver that was frozen blames nobody for it.
        self._roll_call = self._loop.call_later(self._beat_seconds, self._call_roll)
        for name, link in list(self._supervisors.items()):
            link.missed_beats += 1
            if link.missed_beats == _SILENT_BEATS + 1:
                self.tell(facts.Silent(name))
