"""Hadoop YARN as a cluster."""

import functools
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlencode

from skerry.clusters.base import Allocator, Site, convert_options
from skerry.clusters.remote import RemoteCluster
from skerry.model.errors import UsageError
from skerry.model.resources import MIB, Host, Resources, parse_memory, whole_number
from skerry.model.roles import Ask, Limits, Role

if TYPE_CHECKING:
    from skerry.clusters.yarn.session import Session

Provider = Callable[[], Mapping[str, str]]

_TYPES: dict[str, type] = {"priority": int, "memory_slack": float} | dict.fromkeys(
    (
        *("queue", "environment", "memory", "driver_memory", "data", "address"),
        *("user", "proxy_user", "principal", "keytab", "config"),
    ),
    str,
)
_RESERVED = r"SKERRY_.*|HADOOP_(CONF_DIR|USER_NAME|TOKEN_FILE_LOCATION)|CLASSPATH"


class Yarn(RemoteCluster):
    """Runs evaluators in YARN containers. docs/yarn.md describes the options."""

    def __init__(
        self,
        *,
        queue: str | None = None,
        priority: int | None = None,
        memory_slack: float | None = None,
        providers: Sequence[Provider] = (),
        environment: str | None = None,
        memory: str | int | None = None,
        driver_memory: str | int | None = None,
        data: str | None = None,
        address: str | None = None,
        user: str | None = None,
        proxy_user: str | None = None,
        principal: str | None = None,
        keytab: str | os.PathLike[str] | None = None,
        config: str | os.PathLike[str] | None = None,
    ) -> None:
        self.queue, self.data, self.address = queue or "default", data, address
        self.priority = whole_number(priority or 0, "priority")
        self.memory_slack = memory_slack or 0.0
        if not (isinstance(self.memory_slack, int | float) and 0 <= self.memory_slack < 1):
            raise UsageError(f"memory_slack must be from 0 up to 1, not {memory_slack!r}")
        if data is not None and not os.path.isabs(data):
            raise UsageError(f"data must be an absolute path on the nodes, not {data!r}")
        if keytab and not principal:
            raise UsageError("a keytab needs a principal", fix=f"`klist -k {keytab}` lists them")
        if callable(providers) or not all(map(callable, providers)):
            raise UsageError("providers must be a list of functions", fix="write providers=[f]")
        self.memory_bytes = parse_memory(memory or "1GiB")
        self.driver_memory_bytes = parse_memory(driver_memory or "512MiB", "driver_memory")
        self.user, self.proxy_user, self.principal = user, proxy_user, principal
        self.keytab, self.config = (os.path.abspath(p) if p else None for p in (keytab, config))
        self.providers, self.environment = tuple(providers), environment or "pack"
        self._memory_options = {"memory": memory, "driver_memory": driver_memory}

    @classmethod
    def parse(cls, address: str, options: Mapping[str, str]) -> Self:
        if address:
            fix = "set HADOOP_CONF_DIR, or write yarn?config=FOLDER"
            raise UsageError("yarn takes its address from Hadoop's configuration", fix=fix)
        settings: dict[str, Any] = convert_options(options, _TYPES)
        return cls(**settings)

    def __str__(self) -> str:
        values = {key: getattr(self, key, None) for key in _TYPES} | self._memory_options
        defaults = {"queue": "default", "environment": "pack"}
        given = {
            key: value for key, value in values.items() if value and value != defaults.get(key)
        }
        return f"yarn?{urlencode(given, safe='/@')}" if given else "yarn"

    @functools.cached_property
    def settings(self) -> dict[str, str]:
        """What the providers give, merged."""
        merged: dict[str, str] = {}
        givers: dict[str, str] = {}
        for provider in self.providers:
            giver = getattr(provider, "__qualname__", repr(provider))
            if not isinstance(given := provider(), Mapping):
                raise UsageError(f"the provider {giver} returned {given!r}, not a mapping")
            for key, value in given.items():
                if not re.fullmatch(r"[A-Za-z_]\w*", str(key), re.ASCII):
                    raise UsageError(f"the provider {giver} set {key!r}, which no variable can be")
                if not isinstance(value, str):
                    raise UsageError(f"the provider {giver} must set {key} to a string")
                if key in merged or re.fullmatch(_RESERVED, key):
                    what = f"{givers.get(key, 'Skerry')} and {giver} both set {key}"
                    raise UsageError(what, fix="leave it to one of them")
                merged[key], givers[key] = value, giver
        return merged

    @property
    def session(self) -> "Session":
        from skerry.clusters.yarn.session import session_for

        return session_for(self)

    def own_address(self) -> str:
        return self.address or self.session.own_address()

    def heap_mb(self, granted_mb: int) -> int:
        return math.trunc((1 - Decimal(str(self.memory_slack))) * granted_mb)

    def limits(self, role: Role) -> Limits:
        from skerry.yarn import GPU

        if role.managers.get("yarn"):
            fix = "give options in the cluster's string, as in yarn?queue=ml"
            raise UsageError(f"the role {role.name} has a yarn block, which takes no keys", fix=fix)
        most = self.session.maximum(self.queue)
        largest = Resources(most.vcores, most.memory_mb * MIB, most.others.get(GPU, 0))
        hosts, source = (Host("the largest", capacity=largest),), f"YARN queue {self.queue!r}"
        return Limits(source, hosts, complete=False, keeps_data=bool(self.data), max_labels=1)

    def preview(self, app: str, ask: Ask) -> str:
        from skerry.clusters.yarn.asking import resource_of

        size, where = resource_of(self.sized(ask.resources)), ask.where
        fields = {"queue": self.queue, "memory-mb": size.memory_mb, "vcores": size.vcores}
        fields |= {"yarn.io/gpu": int(ask.resources.gpus), "label": min(where.labels, default="")}
        fields |= {"hosts": ",".join(sorted(where.hosts)), "racks": ",".join(sorted(where.racks))}
        return "a container request: " + " ".join(f"{k}={v}" for k, v in fields.items() if v)

    def allocator(
        self, site: Site | None = None, *, commands: bool = False, lasting: bool = False
    ) -> Allocator:
        from skerry.clusters.yarn.allocator import YarnAllocator
        from skerry.clusters.yarn.site import YarnSite

        assert site is None or isinstance(site, YarnSite)
        return YarnAllocator(self, site, commands=commands, lasting=lasting)

    def site(self, name: str) -> Site:
        from skerry.clusters.yarn.site import YarnSite

        return YarnSite(self, name)

    def app_names(self) -> list[str]:
        return self.session.names_in(f"{self.session.home}/apps")
