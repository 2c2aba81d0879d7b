"""Slurm as a cluster."""

import functools
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlencode

from skerry.clusters.base import Allocator, Site, convert_options
from skerry.clusters.shared import SharedCluster
from skerry.clusters.slurm.options import Options
from skerry.model.errors import UsageError
from skerry.model.resources import parse_memory, positive_number, whole_number
from skerry.model.roles import Ask, Limits, Role

if TYPE_CHECKING:
    from skerry.clusters.slurm.nodes import Nodes

_TYPES: dict[str, type] = {"max_jobs": int, "driver_cpus": int} | dict.fromkeys(
    (
        *Options.__struct_fields__,
        *("memory", "driver_memory", "driver_time", "driver_partition", "driver_extra"),
        *("folder", "environment", "address"),
    ),
    str,
)


class Slurm(SharedCluster):
    """Runs evaluators as batch jobs. docs/slurm.md describes the options."""

    def __init__(
        self,
        *,
        partition: str | None = None,
        account: str | None = None,
        qos: str | None = None,
        time: str | int | None = None,
        constraint: str | None = None,
        gpu_type: str | None = None,
        extra: str | Sequence[str] | None = None,
        memory: str | int | None = None,
        max_jobs: int | None = None,
        driver_cpus: int | None = None,
        driver_memory: str | int | None = None,
        driver_time: str | int | None = None,
        driver_partition: str | None = None,
        driver_extra: str | None = None,
        folder: str | os.PathLike[str] | None = None,
        environment: str | None = None,
        address: str | None = None,
    ) -> None:
        super().__init__("slurm", folder, environment or "shared")
        given = {"partition": partition, "account": account, "qos": qos, "time": time}
        given |= {"constraint": constraint, "gpu_type": gpu_type}
        self.options = Options().updated(given | {"extra": extra})
        own = {"time": driver_time, "partition": driver_partition, "extra": driver_extra}
        # What suits the evaluators' partition may be refused in another.
        own |= {"qos": "", "constraint": ""} if driver_partition else {}
        self.driver_options, self.driver_extra = self.options.updated(own), driver_extra
        self.memory, self.driver_memory, self.address = memory, driver_memory, address
        self.memory_bytes = parse_memory(memory) if memory else 0
        self.driver_memory_bytes = driver_memory and parse_memory(driver_memory, "driver_memory")
        self.max_jobs = max_jobs if max_jobs is None else whole_number(max_jobs, "max_jobs", 1)
        self.driver_cpus = driver_cpus and positive_number(driver_cpus, "driver_cpus")
        self.driver_time, self.driver_partition = driver_time, driver_partition

    @classmethod
    def parse(cls, address: str, options: Mapping[str, str]) -> Self:
        if address:
            raise UsageError("slurm takes no address", fix="write it like slurm?partition=gpu")
        settings: dict[str, Any] = convert_options(options, _TYPES)
        return cls(**settings)

    def __str__(self) -> str:
        values = {
            key: getattr(self.options, key, None) or getattr(self, key, None) for key in _TYPES
        }
        given = {key: value for key, value in values.items() if value}
        if self.environment == "shared":
            del given["environment"]
        return f"slurm?{urlencode(given, safe='/:,')}" if given else "slurm"

    @functools.cached_property
    def nodes(self) -> Nodes:
        from skerry.clusters.slurm.nodes import Nodes

        return Nodes.listed()

    def limits(self, role: Role) -> Limits:
        partition = self.options.updated(role.managers.get("slurm", {})).partition
        source = f"the partition {partition}" if partition else "Slurm"
        hosts, sized = self.nodes.hosts(partition), bool(self.memory_bytes)
        return Limits(source, hosts, complete=True, default_memory=sized)

    def preview(self, app: str, ask: Ask) -> str:
        options = self.options.updated(ask.managers.get("slurm", {}))
        places = self.nodes.arguments(ask.where, options.partition) or ()
        return shlex.join(["sbatch", *places, *options.arguments(self.sized(ask.resources))])

    def allocator(
        self, site: Site | None = None, *, commands: bool = False, lasting: bool = False
    ) -> Allocator:
        from skerry.clusters.slurm.allocator import SlurmAllocator
        from skerry.clusters.slurm.site import SlurmSite

        assert site is None or isinstance(site, SlurmSite)
        return SlurmAllocator(self, site, commands=commands, lasting=lasting)

    def site(self, name: str) -> Site:
        from skerry.clusters.slurm.site import SlurmSite

        return SlurmSite(self, name)
