"""A scheduler for virtual hosts, without I/O. It plays the manager where there is none."""

from collections.abc import Sequence
from itertools import chain

from skerry.core.admission import tally
from skerry.model.resources import Host, Resources
from skerry.model.roles import Ask


class Scheduler:
    """Places requests in turn round the hosts. One that must wait blocks no other."""

    def __init__(self, hosts: Sequence[Host]) -> None:
        self.hosts = {host.name: host for host in hosts}
        self.placed: dict[str, tuple[Ask, Host]] = {}
        self._order = list(hosts)
        self._turn = 0
        self._free = {host.name: host.capacity for host in hosts}
        self._waiting: dict[str, dict[str, Ask]] = {}  # by container: all that go with it

    def request(self, asks: Sequence[Ask], *, gang: bool) -> list[str]:
        """Returns the containers that were placed."""
        units = [asks] if gang else [[ask] for ask in asks]
        queued = [{ask.container: ask for ask in unit} for unit in units]
        self._waiting.update((container, unit) for unit in queued for container in unit)
        return self._try(queued)

    def release(self, container: str) -> list[str]:
        """Returns the containers that were placed in its stead."""
        if unit := self._waiting.pop(container, None):
            del unit[container]
            return self._try([unit])
        if container not in self.placed:
            return []
        self._unplace(container)
        return self.retry()

    def retry(self) -> list[str]:
        return self._try(list({id(unit): unit for unit in self._waiting.values()}.values()))

    def reasons(self, containers: Sequence[str]) -> dict[str, str]:
        """Why those of these containers that wait are waiting."""
        known: dict[object, str] = {}
        found = {}
        for container in containers:
            if unit := self._waiting.get(container):
                ask = unit[container]
                if (key := (ask.resources, ask.where)) not in known:
                    known[key] = self._reason(ask, len(unit))
                found[container] = known[key]
        return found

    def _reason(self, ask: Ask, together: int) -> str:
        obstacles = [self._obstacle(ask, host) for host in self._order]
        if None in obstacles:
            return (
                f"there is not yet room for all {together} of its gang, each with {ask.resources}"
            )
        return f"no host has room for {ask.resources}: {tally(filter(None, obstacles))}"

    def _obstacle(self, ask: Ask, host: Host) -> str | None:
        if excluded := ask.where.excludes(host):
            return excluded
        lacking = self._free[host.name].lacks(ask.resources)
        return lacking and f"short of {lacking}"

    def _try(self, units: list[dict[str, Ask]]) -> list[str]:
        placed: list[str] = []
        hopeless: set[object] = set()
        for unit in units:
            shape = tuple((ask.resources, ask.where) for ask in unit.values())
            if shape in hopeless:
                continue
            if all(map(self._place, unit.values())):
                placed += unit
                for container in unit:
                    del self._waiting[container]
            else:
                hopeless.add(shape)
                for container in unit.keys() & self.placed.keys():
                    self._unplace(container)
        return placed

    def _place(self, ask: Ask) -> bool:
        count = len(self._order)
        for turn in chain(range(self._turn, count), range(self._turn)):
            host = self._order[turn]
            if not self._obstacle(ask, host):
                self._turn = turn + 1
                self._adjust(host, ask.resources, -1)
                self.placed[ask.container] = (ask, host)
                return True
        return False

    def _unplace(self, container: str) -> None:
        ask, host = self.placed.pop(container)
        self._adjust(host, ask.resources, 1)

    def _adjust(self, host: Host, resources: Resources, sign: int) -> None:
        self._free[host.name] = self._free[host.name].plus(resources, sign)
