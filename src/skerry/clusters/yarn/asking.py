"""The core's requests in YARN's terms, and YARN's answers in the core's. No I/O."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable

from skerry import yarn
from skerry.core import facts
from skerry.core.admission import tally
from skerry.model.exits import Cause, Exit, supervisor_exit
from skerry.model.resources import MIB, Host, Resources
from skerry.model.roles import Ask

_CAUSES = {
    yarn.ExitStatus.ABORTED: Cause.HOST_LOST,
    yarn.ExitStatus.DISKS_FAILED: Cause.HOST_LOST,
    yarn.ExitStatus.PREEMPTED: Cause.PREEMPTED,
    yarn.ExitStatus.OVER_VIRTUAL_MEMORY: Cause.OUT_OF_MEMORY,
    yarn.ExitStatus.OVER_PHYSICAL_MEMORY: Cause.OUT_OF_MEMORY,
    yarn.ExitStatus.STOPPED_BY_MASTER: Cause.STOPPED,
    yarn.ExitStatus.STOPPED_BY_RESOURCE_MANAGER: Cause.STOPPED,
    yarn.ExitStatus.APPLICATION_ENDED: Cause.STOPPED,
    yarn.ExitStatus.STOPPED_BY_NODE: Cause.PREEMPTED,
    yarn.ExitStatus.TOO_MUCH_LOG: Cause.OWN_FAULT,
    yarn.ExitStatus.LOST: Cause.HOST_LOST,
}
_NAMED_HOSTS = 32  # in one request, since each is a row in the scheduler


def brief(diagnostics: str) -> str:
    """An application's, without the time before it or the table of figures after it."""
    return re.sub(r"^\[[^]]*\]\s*|\s*Details :.*", "", diagnostics.strip(), flags=re.S)


def exit_for(code: int, diagnostics: str) -> Exit:
    words = diagnostics.strip()
    if cause := _CAUSES.get(code):  # type: ignore[call-overload]
        summary = words.splitlines()[0].rpartition("]")[2].strip() if words else f"status {code}"
        if cause is Cause.OUT_OF_MEMORY and "Current usage" in words:
            summary = words[words.index("Current usage") :].partition(". Killing")[0]
        return Exit(cause, f"was ended by YARN: {summary}")
    if code < 0:
        return Exit(Cause.OWN_FAULT, "could not be started by YARN", output=words)
    return supervisor_exit(code, words)


def resource_of(resources: Resources) -> yarn.Resource:
    memory_mb = math.ceil(resources.memory_bytes / MIB)
    return yarn.Resource(memory_mb, math.ceil(resources.cpus), {yarn.GPU: int(resources.gpus)})


def _some(names: list[str], count: int) -> list[str]:
    """From a random place, so that asking again may find others."""
    first = int.from_bytes(os.urandom(4)) % len(names)
    return [*names[first:], *names[:first]][:count]


class Nodes:
    """The running nodes, as last listed."""

    def __init__(
        self, reports: Iterable[yarn.NodeReport] = (), *, counts_vcores: bool = True
    ) -> None:
        self._counts_vcores = counts_vcores
        self._surveys: dict[object, tuple[list[str], list[str], str]] = {}
        self.reports = {report.id.host: report for report in reports}
        self.hosts = {
            name: Host(name, report.rack.lstrip("/"), frozenset(report.labels))
            for name, report in self.reports.items()
        }

    def host(self, name: str) -> Host:
        return self.hosts.get(name) or Host(name)

    def obstacle(self, ask: Ask, name: str) -> str | None:
        host = self.host(name)
        if excluded := ask.where.excludes(host):
            return excluded
        # A label is a partition, which takes only the requests that name it.
        return f"in the partition {min(host.labels)}" if host.labels - ask.where.labels else None

    def request(
        self,
        ask: Ask,
        number: int,
        role: int,
        size: yarn.Resource,
        peers: Counter[str],
        *,
        strict: bool,
    ) -> yarn.ContainerRequest | None:
        """None while no node will do. With `strict`, hosts to avoid are left out by name."""
        where, chosen = ask.where, list[str]()
        strict = strict or bool(where.hosts or where.racks or where.avoid_racks)
        allowed, roomy, _ = self._survey(ask, size) if strict or ask.spread else ([], [], "")
        if strict and not allowed:
            return None
        if ask.spread and not where.hosts:
            # Or one node's heartbeat would take them all, and the core would refuse them.
            def place(name: str) -> str:
                return name if ask.spread == "host" else self.hosts[name].rack

            if apart := [name for name in roomy if not peers[place(name)]]:
                chosen = _some(apart, 1)
                peers[place(chosen[0])] += 1
        if strict and not chosen:
            among = allowed if len(allowed) <= _NAMED_HOSTS else roomy or allowed
            chosen = _some(among, _NAMED_HOSTS)
        hosts = {name: self.reports[name].rack for name in chosen}
        priority = yarn.container_priority(role, located=bool(hosts))
        label = min(where.labels, default=None)
        return yarn.ContainerRequest(number, size, priority, hosts, strict=bool(hosts), label=label)

    def narrows(self, ask: Ask, size: yarn.Resource, request: yarn.ContainerRequest) -> bool:
        """Whether the request names only some of the nodes that would do."""
        return bool(request.hosts) and len(request.hosts) < len(self._survey(ask, size)[0])

    def waiting(
        self, ask: Ask, size: yarn.Resource, queue: str, headroom: yarn.Resource | None
    ) -> facts.Waiting:
        if ask.where.hosts and ask.where.hosts.isdisjoint(self.hosts):
            return facts.Waiting(ask.container, f"YARN has no running node {min(ask.where.hosts)}")
        _, roomy, obstacles = self._survey(ask, size)
        if not roomy:
            reason = f"no node has room for {size}: {obstacles}"
        elif headroom and not ask.where.labels and headroom.memory_mb < size.memory_mb:
            reason = f"the queue {queue} has {headroom} left for this user, and it needs {size}"
        else:
            return facts.Waiting(ask.container, f"the queue {queue} has not granted it yet", False)
        return facts.Waiting(ask.container, reason)

    def _survey(self, ask: Ask, size: yarn.Resource) -> tuple[list[str], list[str], str]:
        """The nodes that are allowed, those of them with room, and what rules out the rest."""
        if (key := (ask.where, str(size))) not in self._surveys:
            barred = {name: self.obstacle(ask, name) for name in self.hosts}
            allowed = [name for name, why in barred.items() if not why]
            barred |= {name: "short of room" for name in allowed if not self._fits(name, size)}
            roomy = [name for name in allowed if not barred[name]]
            self._surveys[key] = allowed, roomy, tally(filter(None, barred.values()))
        return self._surveys[key]

    def _fits(self, name: str, size: yarn.Resource) -> bool:
        has, used = self.reports[name].capacity, self.reports[name].used
        others = {kind: count - used.others.get(kind, 0) for kind, count in has.others.items()}
        vcores = has.vcores - used.vcores if self._counts_vcores else size.vcores
        return size.fits_in(yarn.Resource(has.memory_mb - used.memory_mb, vcores, others))
