"""This machine as a cluster."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, cast
from urllib.parse import quote

from msgspec.structs import replace

from skerry.clusters.base import Allocator, Cluster, Site, convert_options
from skerry.clusters.virtual import MACHINE
from skerry.files.folders import folders_in
from skerry.model.errors import UsageError, suggest
from skerry.model.resources import Host, Resources, parse_memory, positive_number, whole_number
from skerry.model.roles import Limits, Role
from skerry.wire.transport import Door

if TYPE_CHECKING:
    from skerry.clusters.local.site import LocalSite
    from skerry.clusters.local.spawn import Spawned

_MAX_HOSTS = 10_000


class Local(Cluster):
    """Runs evaluators on this machine.

    With no settings it makes up hosts as they are asked for. With any, it has exactly `hosts`
    virtual hosts, `host-1` and so on, dealt in turn into `rack-1` and so on. Each has the given
    `cpus`, `memory` and `gpus`, and its own supervisor, linked by TLS as on a real cluster.
    `labels` maps a label to the hosts that carry it.
    """

    runs_images = False

    def __init__(
        self,
        *,
        hosts: int | None = None,
        racks: int | None = None,
        cpus: float | None = None,
        memory: str | int | None = None,
        gpus: int | None = None,
        labels: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        settings = {"hosts": hosts, "racks": racks, "cpus": cpus, "memory": memory, "gpus": gpus}
        options = [f"{key}={value}" for key, value in settings.items() if value is not None]
        pairs = [(label, host) for label, hosts in (labels or {}).items() for host in hosts]
        if pairs:
            options.append(
                "labels=" + ",".join(f"{quote(label, '=/')}:{host}" for label, host in pairs)
            )
        self._text = f"local?{'&'.join(options)}" if options else "local"
        self.needs_tls = bool(options)
        self.gpus_stated = gpus is not None
        self.hosts: tuple[Host, ...] = ()
        self._head_start: tuple[Door | None, Spawned] | None = None
        if not options:
            return
        rack_count = 1 if racks is None else whole_number(racks, "racks", 1)
        count = rack_count if hosts is None else whole_number(hosts, "hosts", 1)
        if count > _MAX_HOSTS:
            raise UsageError(f"hosts must be at most {_MAX_HOSTS:,}, not {count:,}")
        capacity = Resources(
            math.inf if cpus is None else positive_number(cpus, "cpus"),
            math.inf if memory is None else parse_memory(memory),
            math.inf if gpus is None else whole_number(gpus, "gpus"),
        )
        names = [f"host-{n + 1}" for n in range(count)]
        if unknown := min({host for _, host in pairs}.difference(names), default=None):
            raise UsageError(f"labels names no host: {unknown!r}", fix=suggest(unknown, names))
        self.hosts = tuple(
            Host(
                name,
                "default" if racks is None else f"rack-{n % rack_count + 1}",
                frozenset(label for label, host in pairs if host == name),
                capacity,
            )
            for n, name in enumerate(names)
        )

    @classmethod
    def parse(cls, address: str, options: Mapping[str, str]) -> Self:
        if address:
            raise UsageError("local takes no address", fix="write it like local?hosts=3&cpus=2")
        types = {"hosts": int, "racks": int, "cpus": float, "gpus": int}
        settings: dict[str, Any] = convert_options(options, types | {"memory": str, "labels": str})
        labels: dict[str, list[str]] = {}
        for pair in filter(None, settings.pop("labels", "").split(",")):
            label, colon, host = pair.strip().rpartition(":")
            if not colon:
                raise UsageError(
                    f"the label {pair!r} names no host", fix=f"write labels={pair}:host-1"
                )
            labels.setdefault(label, []).append(host)
        return cls(**settings, labels=labels)

    def limits(self, role: Role) -> Limits:
        hosts, fix = self.hosts or (Host(MACHINE),), "ask for less, or give the hosts more"
        total_gpus = None
        if role.resources.gpus and not self.gpus_stated:
            from skerry.clusters.local.gpus import visible_devices

            total_gpus = len(visible_devices())
            hosts = tuple(replace(h, capacity=replace(h.capacity, gpus=total_gpus)) for h in hosts)
            fix = "ask for fewer GPUs, or pretend to have them with the cluster local?gpus=N"
        return Limits(
            str(self),
            hosts,
            bool(self.hosts),
            fix,
            total_gpus,
            one_network=True,
            default_memory=False,
        )

    def allocator(
        self, site: Site | None = None, *, commands: bool = False, lasting: bool = False
    ) -> Allocator:
        from skerry.clusters.local.allocator import LocalAllocator
        from skerry.clusters.local.spawn import new_door

        own = cast("LocalSite | None", site)
        door, first = self._head_start or (None if self.hosts or site else new_door(), None)
        return LocalAllocator(self, own, door, first, commands=commands, lasting=lasting)

    def site(self, name: str) -> Site:
        from skerry.clusters.local.site import LocalSite

        return LocalSite(name)

    def app_names(self) -> list[str]:
        from skerry.clusters.local.site import apps_folder

        return folders_in(apps_folder())

    def warmed(self) -> Self:
        from skerry.clusters.local.spawn import Spawned, new_door

        twin = copy.copy(self)
        door = None if self.hosts else new_door()
        twin._head_start = door, Spawned(door, {})
        return twin

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<Local {self}>"
