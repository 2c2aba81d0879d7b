"""Apache Mesos as a cluster."""

import asyncio
import concurrent.futures
import functools
import json
import math
import os
import re
from collections.abc import Coroutine, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlencode

from skerry.clusters.base import Allocator, Site, convert_options
from skerry.clusters.shared import SharedCluster
from skerry.core.admission import check_fits
from skerry.model.errors import UsageError
from skerry.model.resources import Host, Resources, parse_memory
from skerry.model.roles import Ask, Limits, Role

if TYPE_CHECKING:
    from skerry import mesos


_OPTIONS = (
    *("master", "roles", "folder", "environment", "memory", "driver_memory", "address"),
    *("user", "principal", "secret_file", "ca_file"),
)
_OURS = {"name", "task_id", "agent_id", "resources", "command", "executor"}
_PATIENCE_SECONDS = 10.0
_ANY_SIZE = (Host("any", capacity=Resources(math.inf, math.inf, math.inf)),)


class Mesos(SharedCluster):
    """Runs evaluators as Mesos tasks. docs/mesos.md describes the options."""

    def __init__(
        self,
        master: str | None = None,
        *,
        roles: str | None = None,
        folder: str | os.PathLike[str] | None = None,
        environment: str | None = None,
        memory: str | int | None = None,
        driver_memory: str | int | None = None,
        address: str | None = None,
        user: str | None = None,
        principal: str | None = None,
        secret_file: str | os.PathLike[str] | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__("mesos", folder, environment or "pack")
        self.master = (master or os.environ.get("MESOS_MASTER", "")).strip()
        if not self.master:
            fix = "write mesos://HOST:5050, or set MESOS_MASTER"
            raise UsageError("no Mesos master is named", fix=fix)
        if re.match(r"zk://[^/]*@", self.master):
            fix = "put the zk:// address in a private file that agents share, and give file://PATH"
            raise UsageError("a cluster's string is shown, so it cannot hold a password", fix=fix)
        if bool(principal) != bool(secret_file):
            raise UsageError("principal and secret_file go together", fix="give both or neither")
        self.roles, self.address, self.user, self.principal = roles, address, user, principal
        self.secret_file, self.ca_file = (
            os.path.abspath(p) if p else None for p in (secret_file, ca_file)
        )
        self.memory, self.driver_memory = memory, driver_memory
        self.memory_bytes = parse_memory(memory or "1GiB")
        self.driver_memory_bytes = parse_memory(driver_memory or "512MiB", "driver_memory")

    @classmethod
    def parse(cls, address: str, options: Mapping[str, str]) -> Self:
        settings: dict[str, Any] = convert_options(options, dict.fromkeys(_OPTIONS, str))
        if address and "master" in settings:
            raise UsageError("the master is named twice", fix="name it once")
        return cls(**{"master": address, **settings})

    def __str__(self) -> str:
        given = {key: value for key in _OPTIONS if (value := getattr(self, key))}
        if self.environment == "pack":
            del given["environment"]
        plain = re.fullmatch(r"[\w.:,-]+", self.master)
        start = f"mesos://{given.pop('master')}" if plain else "mesos"
        return f"{start}?{urlencode(given, safe='/@:,*')}" if given else start

    def limits(self, role: Role) -> Limits:
        if taken := min(_OURS & role.managers.get("mesos", {}).keys(), default=None):
            raise UsageError(f"{role.name} cannot set mesos.{taken}", why="Skerry sets that itself")
        limits = Limits("Mesos", self._agents or _ANY_SIZE, complete=False)
        if not role.resources.memory_bytes:
            usual = Role(role.name, 1, Resources(0.001, self.memory_bytes))
            check_fits(usual, limits, "a container with the cluster's `memory`")
        return limits

    def preview(self, app: str, ask: Ask) -> str:
        from skerry.clusters.mesos.offers import needs

        size = self.sized(ask.resources)
        wanted = needs(size) | {"ports": [port or "any" for _, port in ask.ports]}
        task = {"name": ask.container, "resources": {k: v for k, v in wanted.items() if v}}
        return "a task, from the first offer that fits: " + json.dumps(
            ask.managers.get("mesos", {}) | task
        )

    def allocator(
        self, site: Site | None = None, *, commands: bool = False, lasting: bool = False
    ) -> Allocator:
        from skerry.clusters.mesos.allocator import MesosAllocator
        from skerry.clusters.mesos.site import MesosSite

        assert site is None or isinstance(site, MesosSite)
        return MesosAllocator(self, site, commands=commands, lasting=lasting)

    def site(self, name: str) -> Site:
        from skerry.clusters.mesos.site import MesosSite

        return MesosSite(self, name)

    def client(
        self, name: str, id: str | None, failover_seconds: float, *, patient: bool = False
    ) -> "mesos.SchedulerClient":
        """Its offers are suppressed."""
        from skerry import mesos

        roles = [role.strip() for role in (self.roles or "*").split(",")]
        able = "MULTI_ROLE", "PARTITION_AWARE", "RESERVATION_REFINEMENT", "GPU_RESOURCES"
        framework: mesos.FrameworkInfo = {
            "name": name,
            "user": self.user or "",
            "roles": roles,
            "capabilities": [{"type": each} for each in able],
            "checkpoint": True,
            "failover_timeout": failover_seconds,
        }
        if id:
            framework["id"] = {"value": id}
        patience = None if patient else _PATIENCE_SECONDS
        return mesos.SchedulerClient(
            framework, self.master, suppressed_roles=roles, patience=patience, **self._access()
        )

    def own_address(self) -> str:
        """This machine's address on the cluster's network."""
        from skerry.mesos.addresses import Ensemble, parse_masters, parse_server
        from skerry.wire.addresses import address_towards

        found = parse_masters(self.master, None)
        first = parse_server(found.hosts.split(",")[0]) if isinstance(found, Ensemble) else found[0]
        return address_towards(first.host, first.port)

    @property
    def spares_gpus(self) -> bool:
        """Whether there are agents without any, for the work that needs none."""
        return not all(agent.capacity.gpus for agent in self._agents)

    @functools.cached_property
    def _agents(self) -> tuple[Host, ...]:
        """Empty if the master will not tell."""
        from skerry import mesos
        from skerry.clusters.mesos.offers import capacity_of

        async def ask() -> dict[str, Any]:
            async with mesos.Master(self.master, **self._access()) as master:
                return await master.call("GET_AGENTS", patience=_PATIENCE_SECONDS)

        try:
            agents = blocking(ask()).get("agents", ())
        except mesos.AuthenticationError, mesos.Refused:  # that API has its own permissions
            return ()
        sizes = {capacity_of(agent.get("total_resources", ())) for agent in agents}
        return tuple(Host("an agent", capacity=size) for size in sizes)

    def _access(self) -> dict[str, Any]:
        from skerry import mesos

        access: dict[str, Any] = {}
        try:
            if self.secret_file:
                secret = Path(self.secret_file).read_text("utf-8-sig").strip()
                access["credential"] = {"principal": self.principal, "secret": secret}
            if self.ca_file:
                access["tls"] = mesos.tls_context(self.ca_file)
        except (OSError, UnicodeError) as error:
            files = " or ".join(filter(None, (self.secret_file, self.ca_file)))
            raise UsageError(f"cannot read {files}", why=str(error)) from None
        return access


def blocking[T](work: Coroutine[Any, Any, T]) -> T:
    """On a thread of its own, since this one may be running a loop."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)
            thread.submit(loop.close)
