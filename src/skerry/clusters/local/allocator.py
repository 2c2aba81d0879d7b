"""Containers on this machine: a share of a virtual host, and a child of that host's supervisor."""

import asyncio
import functools
import math
from collections.abc import Sequence

from msgspec.structs import replace

from skerry.clusters.base import Allocator, Door, Report
from skerry.clusters.local.gpus import visible_devices
from skerry.clusters.local.process import SupervisorProcess
from skerry.clusters.local.spawn import Spawned
from skerry.clusters.virtual import Scheduler
from skerry.core import facts
from skerry.model.exits import Exit
from skerry.model.resources import Host, Resources
from skerry.model.roles import Ask, Grant, Limits, Role, Where
from skerry.wire.messages import Invitation

_MACHINE = "localhost"


class LocalAllocator(Allocator):
    shares_environment = True

    def __init__(
        self,
        hosts: Sequence[Host],
        source: str,
        door: Door | None,
        first: Spawned | None,
        *,
        gpus_stated: bool,
    ) -> None:
        self.listen_on = door or "127.0.0.1"
        self._door, self._first = door, first
        self._hosts, self._source, self._gpus_stated = tuple(hosts), source, gpus_stated
        self._scheduler = Scheduler(hosts or [Host(_MACHINE, capacity=Resources(*[math.inf] * 3))])
        self._wheres: dict[str, Where] = {}  # on the plain cluster, what each made-up host is like
        self._grants: dict[str, Grant] = {}
        self._without_gpus: dict[str, None] = {}  # placed, but the machine's GPUs are all taken
        self._processes: dict[str, SupervisorProcess] = {}  # by name
        self._supervisors: dict[str, str] = {}  # by host

    async def open(self, invitation: Invitation, report: Report) -> None:
        self._invitation, self._report = invitation, report
        if self._first:
            self._adopt(self._hosts[0].name if self._hosts else _MACHINE, self._first)

    def limits(self, role: Role) -> Limits:
        hosts, fix = self._hosts or (Host(_MACHINE),), "ask for less, or give the hosts more"
        gang_on_real_gpus = False
        if role.resources.gpus and not self._gpus_stated:
            count = len(self._devices)
            gang_on_real_gpus = role.gang and role.resources.gpus * role.count > count
            # The hosts share the machine's GPUs, so a gang can count them only once.
            hosts = tuple(
                replace(host, capacity=replace(host.capacity, gpus=count))
                for host in (hosts[:1] if gang_on_real_gpus else hosts)
            )
            fix = "ask for fewer GPUs, or pretend to have them with the cluster local?gpus=N"
        return Limits(self._source, hosts, bool(self._hosts) or gang_on_real_gpus, fix)

    def request(self, asks: Sequence[Ask], *, gang: bool) -> None:
        if not self._hosts:
            self._wheres.update((ask.container, ask.where) for ask in asks)
            asks = [replace(ask, where=Where()) for ask in asks]
        self._grant(self._scheduler.request(asks, gang=gang))
        for container, reason in self._scheduler.reasons([a.container for a in asks]).items():
            self._report(facts.Waiting(container, reason))

    def launch(self, container: str) -> None:
        """Its supervisor was started when it was granted."""

    def release(self, container: str, *, unresponsive: bool) -> None:
        self._wheres.pop(container, None)
        self._without_gpus.pop(container, None)
        grant = self._grants.pop(container, None)
        if grant and unresponsive and grant.supervisor in self._processes:
            self._disuse(grant.supervisor)
            self._processes[grant.supervisor].kill()
        self._grant([*self._without_gpus, *self._scheduler.release(container)])

    async def close(self) -> None:
        await asyncio.gather(*(process.close() for process in self._processes.values()))

    @functools.cached_property
    def _devices(self) -> list[str]:
        return visible_devices()

    def _grant(self, containers: list[str]) -> None:
        for container in containers:
            ask, host = self._scheduler.placed[container]
            devices = (
                self._free_devices(host)[: int(ask.resources.gpus)] if ask.resources.gpus else []
            )
            if len(devices) < ask.resources.gpus:
                self._without_gpus[container] = None
                reason = f"too few of this machine's {len(self._devices)} GPUs are free"
                self._report(facts.Waiting(container, reason))
                continue
            self._without_gpus.pop(container, None)
            where = self._wheres.get(container, Where())
            rack = min(where.racks, default=host.rack)
            name = min(where.hosts, default=f"{rack}-host" if where.racks else host.name)
            hidden = devices or self._gpus_stated
            grant = self._grants[container] = Grant(
                container,
                name,
                rack,
                ask.resources,
                self._supervisors.get(host.name) or self._adopt(host.name, Spawned(self._door)),
                tuple(devices) if hidden else None,
            )
            self._report(facts.Granted(grant))

    def _free_devices(self, host: Host) -> list[str]:
        devices = self._devices
        if self._gpus_stated:
            # Real devices are dealt to the hosts in order. Past the last, numbers are made up.
            each = int(host.capacity.gpus)
            first = self._hosts.index(host) * each
            spare = max((int(d) + 1 for d in devices if d.isdigit()), default=0)
            devices = [*devices, *map(str, range(spare, spare + first + each))][
                first : first + each
            ]
        taken = {device for grant in self._grants.values() for device in grant.devices or ()}
        return [device for device in devices if device not in taken]

    def _adopt(self, host: str, spawned: Spawned) -> str:
        self._processes[spawned.name] = SupervisorProcess(spawned, self._invitation, self._ended)
        self._supervisors[host] = spawned.name
        return spawned.name

    def _disuse(self, name: str) -> None:
        self._supervisors = {host: each for host, each in self._supervisors.items() if each != name}

    def _ended(self, name: str, exit: Exit) -> None:
        self._disuse(name)
        del self._processes[name]
        for grant in [grant for grant in self._grants.values() if grant.supervisor == name]:
            self._report(facts.Ended(grant.container, exit))
