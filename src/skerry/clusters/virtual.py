"""A scheduler for virtual hosts, without I/O. It plays the manager where there is none."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, count

from skerry.core.admission import tally
from skerry.model.resources import Host, Resources
from skerry.model.roles import Ask, Grant

MACHINE = "localhost"
_BOUNDLESS = Resources(math.inf, math.inf, math.inf)


class Scheduler:
    """Places requests in turn round the hosts. One that must wait blocks no other.

    Given no hosts, it makes up whichever a request needs.
    """

    def __init__(self, hosts: Sequence[Host]) -> None:
        self.placed: dict[str, tuple[Ask, Host]] = {}
        self.waiting: dict[str, dict[str, Ask]] = {}  # by container: all that go with it
        self.down: set[str] = set()
        self._order = list(hosts)
        self._by_name = {host.name: host for host in hosts}
        self._turn = 0
        self._free = {host.name: host.capacity for host in hosts}
        self._peers: Counter[tuple[str, str, str]] = Counter()  # by role, and host or rack

    def restore(self, role: str, grant: Grant) -> None:
        host = self._by_name.get(grant.host) or Host(grant.host, grant.rack)
        self._take(Ask(grant.container, role, grant.resources), host, 1)

    def request(self, asks: Sequence[Ask], *, gang: bool) -> list[str]:
        """Returns the containers that were placed."""
        asks = [ask for ask in asks if ask.container not in self.placed]
        units = [asks] if gang else [[ask] for ask in asks]
        queued = [{ask.container: ask for ask in unit} for unit in units]
        self.waiting.update((container, unit) for unit in queued for container in unit)
        return self._try(queued)

    def release(self, container: str) -> list[str]:
        """Returns the containers that were placed in its stead."""
        if unit := self.waiting.pop(container, None):
            del unit[container]
            return self._try([unit])
        if container not in self.placed:
            return []
        self._unplace(container)
        return self.retry()

    def retry(self) -> list[str]:
        return self._try(list({id(unit): unit for unit in self.waiting.values()}.values()))

    def reasons(self, containers: Sequence[str]) -> dict[str, str]:
        """Why those of these containers that wait are waiting."""
        known: dict[object, str] = {}
        found = {}
        for container in containers:
            if unit := self.waiting.get(container):
                ask = unit[container]
                if (key := _shape(ask)) not in known:
                    known[key] = self._reason(ask, len(unit))
                found[container] = known[key]
        return found

    def _reason(self, ask: Ask, together: int) -> str:
        if ask.where.hosts and ask.where.hosts.isdisjoint(self._by_name) and self._order:
            return f"the cluster has no host {min(ask.where.hosts)}"
        obstacles = [self._obstacle(ask, host) for host in self._named(ask) or self._order]
        if None in obstacles:
            return (
                f"there is not yet room for all {together} of its gang, each with {ask.resources}"
            )
        return f"no host has room for {ask.resources}: {tally(filter(None, obstacles))}"

    def _obstacle(self, ask: Ask, host: Host) -> str | None:
        if excluded := ask.where.excludes(host):
            return excluded
        if host.name in self.down:
            return "down"
        if (
            ask.spread
            and self._peers[ask.role, ask.spread, host.name if ask.spread == "host" else host.rack]
        ):
            return f"{'running' if ask.spread == 'host' else 'in a rack with'} another {ask.role}"
        lacking = self._free.get(host.name, _BOUNDLESS).lacks(ask.resources)
        return lacking and f"short of {lacking}"

    def _try(self, units: list[dict[str, Ask]]) -> list[str]:
        placed: list[str] = []
        hopeless: set[object] = set()
        for unit in units:
            shape = tuple(map(_shape, unit.values()))
            if shape in hopeless:
                continue
            if all(map(self._place, unit.values())):
                placed += unit
                for container in unit:
                    del self.waiting[container]
            else:
                hopeless.add(shape)
                for container in unit.keys() & self.placed.keys():
                    self._unplace(container)
        return placed

    def _place(self, ask: Ask) -> bool:
        for host in self._candidates(ask):
            if not self._obstacle(ask, host):
                self._take(ask, host, 1)
                return True
        return False

    def _candidates(self, ask: Ask) -> Iterator[Host]:
        where = ask.where
        if where.hosts:
            yield from self._named(ask)
        elif self._order:
            for turn in chain(range(self._turn, len(self._order)), range(self._turn)):
                self._turn = turn + 1
                yield self._order[turn]
        elif where.racks and ask.spread == "rack":
            yield from (_made_up(f"{rack}-host", ask, rack) for rack in sorted(where.racks))
        else:
            yield from (_made_up(f"host-{n}" if n > 1 else MACHINE, ask) for n in count(1))

    def _named(self, ask: Ask) -> list[Host]:
        names = sorted(ask.where.hosts)
        if not self._order:
            return [_made_up(name, ask) for name in names]
        return [self._by_name[name] for name in names if name in self._by_name]

    def _unplace(self, container: str) -> None:
        self._take(*self.placed[container], -1)

    def _take(self, ask: Ask, host: Host, sign: int) -> None:
        if sign > 0:
            self.placed[ask.container] = (ask, host)
        else:
            del self.placed[ask.container]
        self._peers[ask.role, "host", host.name] += sign
        self._peers[ask.role, "rack", host.rack] += sign
        if host.name in self._free:
            self._free[host.name] = self._free[host.name].plus(ask.resources, -sign)


def _shape(ask: Ask) -> object:
    return ask.role, ask.resources, ask.where


def _made_up(name: str, ask: Ask, rack: str = "") -> Host:
    racks = ask.where.racks
    if not rack and name.removesuffix("-host") in racks:
        rack = name.removesuffix("-host")
    rack = rack or min(racks, default=f"rack-of-{name}" if ask.spread == "rack" else "default")
    return Host(name, rack, ask.where.labels, _BOUNDLESS)
