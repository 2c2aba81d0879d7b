"""A simulated manager: virtual hosts behind an unreliable line."""

import random
from collections.abc import Callable, Sequence

from msgspec import Struct

from skerry.clusters.base import Report
from skerry.clusters.virtual import Scheduler
from skerry.core import facts
from skerry.model.errors import UsageError, suggest
from skerry.model.exits import Cause, Exit
from skerry.model.resources import Host
from skerry.model.roles import Ask, Grant

After = Callable[[float, Callable[[], object]], object]


class Faults(Struct, frozen=True):
    """The chance of each, for each message."""

    lost: float = 0.0  # between the driver and the manager
    late: float = 0.0  # by up to `late_seconds`
    repeated: float = 0.0
    late_seconds: float = 20.0
    driver_killed: float = 0.0  # before a step is recorded, or before any of its effects
    ignores_spread: bool = False  # as managers do that cannot express it

    def __post_init__(self) -> None:
        if not all(
            0 <= each < 1 for each in (self.lost, self.late, self.repeated, self.driver_killed)
        ):
            raise UsageError("the chance of a fault must be from 0 up to 1")


class Manager:
    def __init__(
        self,
        hosts: Sequence[Host],
        chance: random.Random,
        after: After,
        report: Report,
        launch: Callable[[Grant], None],
        kill: Callable[[str], None],
    ) -> None:
        self.faults = Faults()
        self.silent = False
        self.grants: dict[str, Grant] = {}
        self.cut_off: set[str] = set()  # hosts that run on, out of everyone's reach
        self.scheduler = Scheduler(hosts)
        self._chance, self._after, self._deliver = chance, after, report
        self._launch, self._kill = launch, kill
        self._names = [host.name for host in hosts]
        self._doomed: set[str] = set()  # to be killed once their hosts can be reached

    # The driver's calls.

    def request(self, asks: Sequence[Ask], *, gang: bool) -> None:
        if self._gets_through():
            if self.faults.ignores_spread:
                asks = [Ask(ask.container, ask.role, ask.resources, ask.where) for ask in asks]
            self._grant(self.scheduler.request(asks, gang=gang))
            for container, reason in self.scheduler.reasons([a.container for a in asks]).items():
                self._report(facts.Waiting(container, reason))

    def launch(self, container: str) -> None:
        if self._gets_through() and container in self.grants:
            self._launch(self.grants[container])

    def release(self, container: str) -> None:
        if not self._gets_through():
            return
        if (grant := self.grants.get(container)) and grant.host in self.cut_off:
            self._doomed.add(container)
        else:
            self.end(container, Exit(Cause.STOPPED, "was killed"))

    def survey(self, number: int) -> None:
        if self._gets_through():
            waiting = frozenset(self.scheduler.waiting)
            self._report(facts.Surveyed(number, tuple(self.grants.values()), waiting))

    # What befalls the cluster.

    def end(self, container: str, exit: Exit) -> None:
        self._doomed.discard(container)
        if self.grants.pop(container, None):
            self._kill(container)
            self._report(facts.Ended(container, exit))
        self._grant(self.scheduler.release(container))

    def lose_host(self, host: str) -> None:
        self._take_down(host)
        for container in [c for c, grant in self.grants.items() if grant.host == host]:
            self.end(container, Exit(Cause.HOST_LOST, "lost its host"))

    def cut_off_host(self, host: str) -> None:
        self._take_down(host)
        self.cut_off.add(host)

    def restore_host(self, host: str) -> None:
        self.scheduler.down.discard(host)
        self.cut_off.discard(host)
        for container in sorted(self._doomed):
            if self.grants[container].host == host:
                self.end(container, Exit(Cause.STOPPED, "was killed"))
        self._grant(self.scheduler.retry())

    def _take_down(self, host: str) -> None:
        if host not in self._names:
            fix = suggest(host, self._names) if self._names else "give the cluster hosts=N"
            raise UsageError(f"there is no host {host!r}", fix=fix)
        self.scheduler.down.add(host)

    def _grant(self, containers: list[str]) -> None:
        for name in containers:
            ask, host = self.scheduler.placed[name]
            self.grants[name] = Grant(name, host.name, host.rack, host.name, ask.resources, name)
            self._report(facts.Granted(self.grants[name]))

    def _gets_through(self) -> bool:
        return not self.silent and self._chance.random() >= self.faults.lost

    def _report(self, fact: facts.ClusterFact) -> None:
        chance, faults = self._chance, self.faults
        for _ in range(self._gets_through() * (1 + (chance.random() < faults.repeated))):
            delay = faults.late_seconds if chance.random() < faults.late else 0.02
            self._after(chance.random() * delay, lambda: self._deliver(fact))
