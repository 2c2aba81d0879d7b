"""Containers on this machine: a share of a virtual host, and a child of that host's supervisor."""

import asyncio
import contextlib
import functools
import os
import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from skerry.clusters.base import Allocator, Report
from skerry.clusters.local.gpus import visible_devices
from skerry.clusters.local.process import Adopted, Started, SupervisorProcess
from skerry.clusters.local.spawn import APP_MARK, Spawned
from skerry.clusters.virtual import Scheduler
from skerry.core import facts
from skerry.model.exits import Exit
from skerry.model.resources import Host
from skerry.model.roles import Ask, Grant
from skerry.wire.messages import Invitation
from skerry.wire.transport import Door

if TYPE_CHECKING:
    from skerry.clusters.local import Local
    from skerry.clusters.local.site import LocalSite

LOOPBACK = "127.0.0.1"


class LocalAllocator(Allocator):
    shares_folders = shares_variables = True

    def __init__(
        self,
        cluster: Local,
        site: LocalSite | None,
        door: Door | None,
        first: Spawned | None,
        *,
        commands: bool,
        lasting: bool,
    ) -> None:
        self._cluster, self._door, self._first = cluster, door, first
        self._commands, self._lasting = commands, lasting
        # A named app's supervisors are listed here, as a manager would list them.
        self._run_folder = os.path.join(site.folder, "run") if site else None
        self._marks = {APP_MARK: site.folder} if site else {}
        self.listen_on = door or self._place("driver")
        self._scheduler = Scheduler(cluster.hosts)
        self._grants: dict[str, Grant] = {}
        self._without_gpus: dict[str, None] = {}  # placed, but the machine's GPUs are all taken
        self._processes: dict[str, SupervisorProcess] = {}  # by name
        self._supervisors: dict[str, str] = {}  # by host, or one for all made-up hosts
        self._dying: set[str] = set()  # containers whose supervisors are being killed
        self._unmet: set[str] = set()  # an earlier driver's supervisors, until they call

    async def open(
        self, invitation: Invitation, report: Report, held: Sequence[tuple[str, Grant]]
    ) -> None:
        self._report = report
        listen_on, parent = (self._place("{}"), 0) if self._lasting else ("", os.getpid())
        self._invitation = replace(invitation, listen_on=listen_on, parent=parent)
        for entry in os.listdir(self._run_folder) if self._run_folder else ():
            name, _, pid = entry.removesuffix(".pid").partition("-")
            if entry.endswith(".pid"):
                self._processes[name] = Adopted(name, int(pid), self._ended)
        for role, grant in held:
            if grant.supervisor in self._processes:
                self._grants[grant.container] = grant
                self._supervisors[self._shared_by(grant.host)] = grant.supervisor
                self._scheduler.restore(role, grant)
                self._unmet.add(grant.supervisor)
        # Nothing starts until these are dead, since they may be running an instance that has data.
        unrecorded = self._processes.keys() - {grant.supervisor for grant in self._grants.values()}
        await asyncio.gather(*(self._processes[name].close() for name in unrecorded))
        if self._first:
            hosts = self._cluster.hosts
            self._adopt(self._shared_by(hosts[0].name if hosts else ""), self._first)

    def request(self, asks: Sequence[Ask], *, gang: bool) -> None:
        self._grant(self._scheduler.request(asks, gang=gang))
        for container, reason in self._scheduler.reasons([a.container for a in asks]).items():
            self._report(facts.Waiting(container, reason))

    def launch(self, container: str) -> None:
        """Its supervisor was started when it was granted."""

    def release(self, container: str, *, unresponsive: bool) -> None:
        grant = self._grants.get(container)
        if grant and unresponsive and grant.supervisor in self._processes:
            self._dying.add(container)
            self._disuse(grant.supervisor)
            self._processes[grant.supervisor].signal(signal.SIGKILL)
        elif container not in self._dying:
            self._grants.pop(container, None)
            self._without_gpus.pop(container, None)
            if grant and grant.supervisor in self._unmet:
                self._end_if_unused(grant.supervisor)
            self._grant([*self._without_gpus, *self._scheduler.release(container)])

    def greeted(self, supervisor: str) -> None:
        self._unmet.discard(supervisor)

    def survey(self, number: int) -> None:
        waiting = frozenset((*self._scheduler.waiting, *self._without_gpus))
        self._report(facts.Surveyed(number, tuple(self._grants.values()), waiting))

    async def close(self, failure: str | None) -> None:
        await asyncio.gather(*(process.close() for process in self._processes.values()))

    @functools.cached_property
    def _devices(self) -> list[str]:
        return visible_devices()

    def _place(self, name: str) -> str:
        return f"tls:{LOOPBACK}" if self._cluster.needs_tls else f"unix:{self._run_folder}/{name}"

    def _shared_by(self, host: str) -> str:
        return host if self._cluster.hosts else ""

    def _grant(self, containers: list[str]) -> None:
        for container in containers:
            if container in self._grants or container not in self._scheduler.placed:
                continue
            ask, host = self._scheduler.placed[container]
            wanted = int(ask.resources.gpus)
            devices = self._free_devices(host)[:wanted] if wanted else []
            if len(devices) < wanted:
                self._without_gpus[container] = None
                reason = f"too few of this machine's {len(self._devices)} GPUs are free"
                self._report(facts.Waiting(container, reason))
                continue
            self._without_gpus.pop(container, None)
            key = self._shared_by(host.name)
            supervisor = self._supervisors.get(key) or self._adopt(
                key, Spawned(self._door, self._marks, commands=self._commands)
            )
            visible = tuple(devices) if devices or self._cluster.gpus_stated else None
            grant = Grant(
                container, host.name, host.rack, LOOPBACK, ask.resources, supervisor, visible
            )
            self._grants[container] = grant
            self._report(facts.Granted(grant))

    def _free_devices(self, host: Host) -> list[str]:
        devices = self._devices
        if self._cluster.gpus_stated:
            # Real devices are dealt to the hosts in order. Past the last, numbers are made up.
            each = int(host.capacity.gpus)
            first = self._cluster.hosts.index(host) * each
            spare = max((int(d) + 1 for d in devices if d.isdigit()), default=0)
            devices = [*devices, *map(str, range(spare, spare + first + each))][
                first : first + each
            ]
        taken = {device for grant in self._grants.values() for device in grant.devices or ()}
        return [device for device in devices if device not in taken]

    def _adopt(self, key: str, spawned: Spawned) -> str:
        process = self._processes[spawned.name] = Started(spawned, self._invitation, self._ended)
        self._supervisors[key] = spawned.name
        if self._run_folder:
            with contextlib.suppress(OSError):  # unlisted, it would only not be adopted
                os.close(os.open(self._listing(process), os.O_CREAT, 0o600))
        return spawned.name

    def _listing(self, process: SupervisorProcess) -> str:
        return f"{self._run_folder}/{process.name}-{process.pid}.pid"

    def _end_if_unused(self, name: str) -> None:
        """The driver calls an earlier one's supervisor only for the sake of its containers."""
        if name in self._processes and all(g.supervisor != name for g in self._grants.values()):
            self._disuse(name)
            self._processes[name].signal(signal.SIGTERM)

    def _disuse(self, name: str) -> None:
        self._supervisors = {key: each for key, each in self._supervisors.items() if each != name}

    def _ended(self, name: str, exit: Exit) -> None:
        self._disuse(name)
        process = self._processes.pop(name)
        for path in (
            (self._listing(process), f"{self._run_folder}/{name}") if self._run_folder else ()
        ):
            with contextlib.suppress(OSError):
                os.unlink(path)
        for container in [c for c, grant in self._grants.items() if grant.supervisor == name]:
            self._dying.discard(container)
            self.release(container, unresponsive=False)
            self._report(facts.Ended(container, exit))
