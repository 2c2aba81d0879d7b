"""The state, with the indexes that let a step revisit only what has changed."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from skerry.core.effects import Effect
from skerry.core.state import Container, GroupState, Instance, Phase, State
from skerry.model.events import Event, Kind
from skerry.model.roles import Address, Ask, Role
from skerry.model.status import Happening

# What to look at again: an instance, a whole role (index -1) or the app (no role).
type Subject = tuple[str, int]
APP: Subject = ("", -1)
_HISTORY = 12


class Group:
    """A role's state, and which of its instances are in each condition that others wait on."""

    def __init__(self, saved: GroupState) -> None:
        self.saved, self.instances = saved, saved.instances
        self.name = saved.role.name
        self.wanted: set[int] = set()
        self.up: set[int] = set()  # ready or finished
        self.finished: set[int] = set()
        self.awaited: set[int] = set()  # not up, and neither failed for good nor excused
        self.unplaced: set[int] = set()  # awaited, but only for want of room
        self.present: set[int] = set()  # with any container
        self.started: set[int] = set()
        self.addressed: set[int] = set()
        self.held: set[int] = set()  # prepared, and kept from starting
        self.unasked: set[int] = set()  # kept from asking
        self.outdated: set[int] = set()  # running an earlier revision
        self.stale: set[int] = set()  # running with addresses that have changed
        self.expiring: set[int] = set()  # near their time limits, with successors standing by
        self.unsignalled: set[int] = set()  # stale, and not yet told
        self.rolling: set[int] = set()
        self.doubled: set[int] = set()  # with a container beside the current one
        self.draining: set[int] = set()  # waiting for dependents to let go
        self.crowded_out: set[int] = set()  # whose successor finds no room
        self.domains: Counter[str] = Counter()  # containers on each host and rack
        self.could_ask = self.has_addresses = False  # when last looked at
        self.related: list[Group] = []  # through `after` or references, either way
        self.view: tuple[tuple[Address, ...], str] | None = None  # cached, with its digest

    @property
    def role(self) -> Role:
        return self.saved.role


class World:
    def __init__(self, state: State, lost_after_seconds: float) -> None:
        self.state, self.lost_after_seconds = state, lost_after_seconds
        self.now = 0.0
        self.groups = {name: Group(saved) for name, saved in state.groups.items()}
        self.containers: dict[str, Container] = {}
        self.served: defaultdict[str, dict[str, Container]] = defaultdict(dict)  # by supervisor
        self.connected: set[str] = set()
        self.silent_since: dict[str, float] = {}
        self.signalled: dict[str, str] = {}  # by container: the digest last sent to it
        self.reserved: dict[str, dict[Subject, float]] = {}  # homes, with who is due back and until
        # An earlier attempt's roles of workers, which no request has claimed.
        self.stranded = [name for name, group in self.groups.items() if group.role.is_worker]
        self.stranded_until = self.crowding_at = math.inf
        self.effects: list[Effect] = []
        self.events: list[Event] | None = None  # kept only for an owner that takes them away
        self.asks: defaultdict[str, list[Ask]] = defaultdict(list)  # of this step, by role
        self.dirty: dict[Subject, None] = {}
        self._alarms: list[tuple[float, Subject]] = []
        self._earliest: dict[Subject, float] = {}
        for group in self.groups.values():
            for instance in group.instances.values():
                for container in instance.containers:
                    self.containers[container.name] = container
                    self.occupy(container, 1)
        self.relate()

    @property
    def active(self) -> bool:
        return self.state.phase in ("starting", "running")

    @property
    def deadline(self) -> float | None:
        return self._alarms[0][0] if self._alarms else None

    def relate(self) -> None:
        commands = [group for group in self.groups.values() if not group.role.is_worker]
        for group in commands:
            group.related = []
        for group in commands:
            for name in dict.fromkeys((*group.role.after, *group.role.refers)):
                group.related.append(self.groups[name])
                self.groups[name].related.append(group)

    def owner(self, container: Container) -> tuple[Group, Instance]:
        group = self.groups[container.role]
        return group, group.instances[container.index]

    def known(self, container: Container) -> bool:
        return container.grant is not None and container.grant.supervisor in self.connected

    def available(self, container: Container | None) -> bool:
        return bool(
            container
            and container.phase is Phase.RUNNING
            and container.ready
            and self.known(container)
        )

    def occupy(self, container: Container, change: int) -> None:
        """Index a container's grant, or with -1 take it out again."""
        if grant := container.grant:
            domains = self.groups[container.role].domains
            domains[f"host {grant.host}"] += change
            domains[f"rack {grant.rack}"] += change
            served = self.served[grant.supervisor]
            if change > 0:
                served[container.name] = container
            elif served.pop(container.name) and not served:
                del self.served[grant.supervisor]
                if grant.supervisor not in self.connected:
                    self.forget(grant.supervisor)

    def forget(self, supervisor: str) -> None:
        self.silent_since.pop(supervisor, None)
        self.state.supervisors.pop(supervisor, None)

    def enter(self, container: Container, phase: Phase) -> None:
        container.phase, container.since, container.reason = phase, self.now, ""
        self.touch(container.role, container.index)

    def remember(
        self,
        instance: Instance,
        text: str,
        kind: Kind = "note",
        container: Container | None = None,
        cause: str | None = None,
    ) -> None:
        """Log what has happened in one of its containers. A command keeps it in its history too."""
        container = container or instance.containers[0]
        if not self.groups[container.role].role.is_worker:
            instance.history = [*instance.history[1 - _HISTORY :], Happening(self.now, text)]
        host = container.grant.host if container.grant else None
        self.log(kind, text, role=container.role, index=instance.index, host=host, cause=cause)

    def log(self, kind: Kind, text: str, **about: Any) -> None:
        if self.events is not None:
            self.events.append(Event(round(self.now, 3), kind, text, **about))

    def touch(self, role: str, index: int = -1) -> None:
        self.dirty[role, index] = None

    def touch_all(self, group: Group, indexes: Iterable[int]) -> None:
        self.dirty.update(((group.name, index), None) for index in sorted(indexes))

    def reached(self, time: float, subject: Subject) -> bool:
        """Whether that time has come. If not, the subject is looked at again when it does."""
        if time <= self.now:
            return True
        if time < self._earliest.get(subject, time + 1):
            self._earliest[subject] = time
            heapq.heappush(self._alarms, (time, subject))
        return False

    def ring(self) -> None:
        while self._alarms and self._alarms[0][0] <= self.now:
            time, subject = heapq.heappop(self._alarms)
            if self._earliest.get(subject) == time:
                del self._earliest[subject]
                self.dirty[subject] = None
