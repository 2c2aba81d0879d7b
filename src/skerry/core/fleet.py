"""Keeps each role's instances in containers.

A container goes asked -> granted -> starting -> running -> stopping, and may end at any point.
Managers repeat themselves and answer late, so a fact about an unknown container is never an error.
"""

import enum
import heapq
from collections import defaultdict
from typing import assert_never

from msgspec import Struct

from skerry.core import effects, facts
from skerry.core.effects import Effect
from skerry.model.exits import Cause, Exit
from skerry.model.roles import Ask, Grant, Role

MAX_LAUNCHES = 3  # in a row, while nothing of the role runs
START_SECONDS = 300.0
GANG_SECONDS = 120.0
STOP_SECONDS = 10.0
_SETTLED_SECONDS = 5.0
_FIRST_DELAY_SECONDS = 0.1
_MAX_DELAY_SECONDS = 30.0

_CLOSED = Exit(Cause.STOPPED, "was closed")


class Phase(enum.Enum):
    ASKED = enum.auto()
    GRANTED = enum.auto()
    STARTING = enum.auto()
    RUNNING = enum.auto()
    STOPPING = enum.auto()


class _Group(Struct, eq=False):
    role: Role
    instances: dict[int, "_Instance"]
    running: int = 0
    gathering: set[str] | None = None  # of a gang that has not started: the containers now ready


class _Instance(Struct, eq=False):
    group: _Group
    index: int
    container: "_Container | None" = None
    false_starts: int = 0  # in a row
    wanted: bool = True


class _Container(Struct, eq=False):
    name: str
    instance: _Instance
    phase: Phase = Phase.ASKED
    since: float = 0.0
    grant: Grant | None = None
    reason: str = ""
    unresponsive: bool = False


class Fleet:
    def __init__(self, *, lost_after_seconds: float) -> None:
        self._lost_after_seconds = lost_after_seconds
        self._groups: dict[str, _Group] = {}
        self._containers: dict[str, _Container] = {}
        self._by_supervisor: defaultdict[str, dict[str, _Container]] = defaultdict(dict)
        self._connected: set[str] = set()
        self._alarms: list[tuple[float, int, _Container | _Instance]] = []
        self._due: dict[_Container | _Instance, float] = {}  # an alarm not listed here is stale
        self._serial = 0
        self._now = 0.0
        self._effects: list[Effect] = []

    @property
    def deadline(self) -> float | None:
        """When the next `Tick` is needed."""
        return self._alarms[0][0] if self._alarms else None

    def step(self, fact: facts.Fact, now: float) -> list[Effect]:
        self._now = now
        match fact:
            case facts.Defined(role):
                group = self._groups[role.name] = _Group(role, {})
                group.instances.update((i, _Instance(group, i)) for i in range(role.count))
                group.gathering = set() if role.gang else None
                self._ask(*group.instances.values())
            case facts.Dismissed(name, index):
                if name in self._groups and (instance := self._groups[name].instances.get(index)):
                    self._dismiss(instance)
            case facts.Granted(grant):
                self._granted(grant)
            case facts.Connected(supervisor):
                self._connected.add(supervisor)
                for container in self._served_by(supervisor):
                    self._heard(container)
            case facts.Silent(supervisor):
                self._connected.discard(supervisor)
                for container in self._served_by(supervisor):
                    self._alarm(container, self._lost_after_seconds, unless_sooner=True)
                    self._explain(container, "its supervisor has stopped answering")
            case facts.Incompatible(supervisor, reason):
                for container in self._served_by(supervisor):
                    self._give_up(container, reason, "use the same versions on both sides")
            case facts.Waiting() | facts.Refused() | facts.Started() | facts.Ended():
                if known := self._containers.get(fact.container):
                    self._update(known, fact)
            case facts.Tick():
                self._ring()
            case _:
                assert_never(fact)
        decided, self._effects = self._effects, []
        return decided

    def _update(
        self,
        container: _Container,
        fact: facts.Waiting | facts.Refused | facts.Started | facts.Ended,
    ) -> None:
        match fact:
            case facts.Waiting(_, reason) if container.phase is Phase.ASKED:
                self._explain(container, reason)
            case facts.Refused(_, reason, fix):
                self._give_up(container, reason, fix)
            case facts.Started() if container.phase is Phase.STARTING:
                assert container.grant
                self._enter(container, Phase.RUNNING)
                self._due.pop(container, None)
                instance = container.instance
                role = instance.group.role.name
                self._effects.append(effects.Running(role, instance.index, container.grant))
            case facts.Ended(_, exit):
                self._ended(container, exit)

    def _served_by(self, supervisor: str) -> list[_Container]:
        return list(self._by_supervisor.get(supervisor, {}).values())

    def _ask(self, *instances: _Instance) -> None:
        asks = []
        for instance in instances:
            role = instance.group.role
            self._serial += 1
            name = f"{role.name}.{instance.index}-{self._serial}"
            instance.container = self._containers[name] = _Container(name, instance)
            asks.append(Ask(name, role.resources, role.where))
        if asks:
            together = instances[0].group.gathering is not None
            self._effects.append(effects.Request(tuple(asks), together))

    def _granted(self, grant: Grant) -> None:
        container = self._containers.get(grant.container)
        if container is None:
            self._effects.append(effects.Release(grant.container))
        elif container.phase is Phase.ASKED:
            container.grant = grant
            self._enter(container, Phase.GRANTED)
            self._by_supervisor[grant.supervisor][container.name] = container
            self._effects.append(effects.Launch(container.name))
            self._alarm(container, START_SECONDS)
            if grant.supervisor in self._connected:
                self._heard(container)

    def _heard(self, container: _Container) -> None:
        group = container.instance.group
        container.reason = ""
        if container.phase is Phase.RUNNING:
            self._due.pop(container, None)
        elif container.phase is Phase.GRANTED and group.gathering is not None:
            group.gathering.add(container.name)
            self._alarm(container, GANG_SECONDS)
            self._start_gang(group)
        elif container.phase is Phase.GRANTED:
            self._start(container)

    def _start_gang(self, group: _Group) -> None:
        if group.gathering is not None and len(group.gathering) == len(group.instances):
            ready, group.gathering = group.gathering, None
            for name in sorted(ready):
                self._start(self._containers[name])

    def _start(self, container: _Container) -> None:
        assert container.grant
        self._enter(container, Phase.STARTING)
        self._alarm(container, START_SECONDS)
        instance = container.instance
        role = instance.group.role.name
        self._effects.append(effects.Start(role, instance.index, container.grant))

    def _dismiss(self, instance: _Instance) -> None:
        instance.wanted = False
        container = instance.container
        if container and container.phase in (Phase.STARTING, Phase.RUNNING):
            assert container.grant
            self._enter(container, Phase.STOPPING)
            self._alarm(container, STOP_SECONDS)
            self._effects.append(effects.Stop(container.grant))
        elif not container or container.phase is not Phase.STOPPING:
            self._retire(instance, _CLOSED)

    def _ended(self, container: _Container, exit: Exit) -> None:
        instance, phase = container.instance, container.phase
        group = instance.group
        if not instance.wanted:
            return self._retire(instance, _CLOSED)
        if phase is Phase.RUNNING and not group.role.replace:
            return self._retire(instance, exit)
        self._release(container)
        if phase is Phase.RUNNING:
            # Dying idle and young would make a hot loop. A task's crash must cause no delay.
            young = self._now - container.since < _SETTLED_SECONDS
            false_start = young and exit.cause.is_failure and not exit.ticket
            instance.false_starts = instance.false_starts + 1 if false_start else 0
        else:
            instance.false_starts += exit.cause.is_failure or exit.cause is Cause.HOST_LOST
            if instance.false_starts >= MAX_LAUNCHES and (group.role.gang or not group.running):
                return self._abandon(group, exit, "mend what stops it from starting")
        self._effects.append(effects.Vacated(group.role.name, instance.index, exit, final=False))
        if instance.false_starts < 2:
            return self._ask(instance)
        delay = min(
            _FIRST_DELAY_SECONDS * 2 ** min(instance.false_starts - 2, 20), _MAX_DELAY_SECONDS
        )
        self._alarm(instance, delay)
        reason = f"it will be started again after a delay; the last one {exit.with_output()}"
        self._effects.append(effects.Delayed(group.role.name, instance.index, reason))
        return None

    def _give_up(self, container: _Container, reason: str, fix: str) -> None:
        if container.name in self._containers:
            exit = Exit(Cause.OWN_FAULT, f"was refused: {reason}")
            self._abandon(container.instance.group, exit, fix or "change the request")

    def _abandon(self, group: _Group, exit: Exit, fix: str) -> None:
        """Retire the instances that are not running, since they would only fail in the same way."""
        group.gathering = None
        for instance in list(group.instances.values()):
            phase = instance.container.phase if instance.container else None
            if phase not in (Phase.RUNNING, Phase.STOPPING):
                self._retire(instance, exit, unlaunchable=fix)

    def _retire(self, instance: _Instance, exit: Exit, unlaunchable: str = "") -> None:
        group = instance.group
        if instance.container:
            self._release(instance.container)
        self._due.pop(instance, None)
        del group.instances[instance.index]
        if not group.instances:
            del self._groups[group.role.name]
        notice = effects.Vacated(group.role.name, instance.index, exit, True, unlaunchable)
        self._effects.append(notice)
        self._start_gang(group)

    def _release(self, container: _Container) -> None:
        self._enter(container, Phase.STOPPING)
        container.instance.container = None
        del self._containers[container.name]
        self._due.pop(container, None)
        if gathering := container.instance.group.gathering:
            gathering.discard(container.name)
        if container.grant:
            served = self._by_supervisor[container.grant.supervisor]
            del served[container.name]
            if not served:
                del self._by_supervisor[container.grant.supervisor]
        self._effects.append(effects.Release(container.name, container.unresponsive))

    def _enter(self, container: _Container, phase: Phase) -> None:
        group = container.instance.group
        group.running += (phase is Phase.RUNNING) - (container.phase is Phase.RUNNING)
        if phase is not Phase.STOPPING:
            container.since = self._now
        container.phase, container.reason = phase, ""

    def _explain(self, container: _Container, reason: str) -> None:
        if reason != container.reason:
            container.reason, instance = reason, container.instance
            self._effects.append(effects.Delayed(instance.group.role.name, instance.index, reason))

    def _alarm(
        self, subject: _Container | _Instance, seconds: float, *, unless_sooner: bool = False
    ) -> None:
        due = self._now + seconds
        if not unless_sooner or due < self._due.get(subject, due + 1):
            self._serial += 1
            self._due[subject] = due
            heapq.heappush(self._alarms, (due, self._serial, subject))

    def _ring(self) -> None:
        while self._alarms and self._alarms[0][0] <= self._now:
            due, _, subject = heapq.heappop(self._alarms)
            if self._due.get(subject) != due:
                continue
            del self._due[subject]
            if isinstance(subject, _Instance):
                self._ask(subject)
            else:
                self._ended(subject, self._overdue(subject))

    def _overdue(self, container: _Container) -> Exit:
        if container.name in (container.instance.group.gathering or ()):
            # Two gangs that each held a part of the cluster would wait for each other for ever.
            return Exit(Cause.STOPPED, "was given back, since the rest of its gang did not come")
        container.unresponsive = True
        if container.phase is Phase.RUNNING or container.reason:
            return Exit(Cause.HOST_LOST, "stopped answering")
        return Exit(Cause.OWN_FAULT, f"did not call the driver within {START_SECONDS:g} s")
