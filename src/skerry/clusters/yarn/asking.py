"""The core's requests in YARN's terms, and YARN's answers in the core's. No I/O."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from skerry import yarn
from skerry.core import facts
from skerry.core.admission import tally
from skerry.model.exits import Cause, Exit, describe_status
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
}
_FROM_OUTSIDE = (0, 128 + 9, 128 + 15)  # a supervisor that was told to end, or killed


def exit_of(status: yarn.ContainerStatus) -> Exit:
    code, words = status.exit_status, status.diagnostics.strip()
    if cause := _CAUSES.get(code):  # type: ignore[call-overload]
        summary = words.splitlines()[0].rpartition("]")[2].strip() if words else f"status {code}"
        if cause is Cause.OUT_OF_MEMORY:
            summary = words[words.find("Current usage") :].partition(". Killing")[0] or summary
        return Exit(cause, f"was ended by YARN: {summary}")
    if code < 0:
        return Exit(Cause.OWN_FAULT, "could not be started by YARN", output=words)
    cause = Cause.HOST_LOST if code in _FROM_OUTSIDE else Cause.OWN_FAULT
    how = describe_status(128 - code if code > 128 else code)
    return Exit(cause, f"lost its supervisor, which {how}", code, words * cause.is_failure)


def resource_of(resources: Resources, default_memory_bytes: int) -> yarn.Resource:
    memory_mb = math.ceil((resources.memory_bytes or default_memory_bytes) / MIB)
    return yarn.Resource(memory_mb, math.ceil(resources.cpus), {yarn.GPU: int(resources.gpus)})


class Nodes:
    """The running nodes, as last listed."""

    def __init__(self, reports: Iterable[yarn.NodeReport] = ()) -> None:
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
        where, hosts = ask.where, dict[str, str]()
        strict = strict or bool(where.hosts or where.racks or where.avoid_racks)
        if strict or ask.spread:
            allowed = [name for name in self.hosts if not self.obstacle(ask, name)]
            if strict and not allowed:
                return None
            if ask.spread and allowed and not where.hosts:
                # Or one node's heartbeat would take them all, and the core would refuse them.
                def place(name: str) -> str:
                    return name if ask.spread == "host" else self.hosts[name].rack

                allowed.sort(key=lambda name: (peers[place(name)], not self._fits(name, size)))
                if self._fits(allowed[0], size) and not peers[place(allowed[0])]:
                    peers[place(allowed[0])] += 1
                    allowed, strict = allowed[:1], True
            hosts = {name: self.reports[name].rack for name in allowed} if strict else {}
        priority = yarn.container_priority(role, located=strict)
        label = min(where.labels, default=None)
        return yarn.ContainerRequest(number, size, priority, hosts, strict=strict, label=label)

    def waiting(
        self,
        ask: Ask,
        size: yarn.Resource,
        queue: str,
        headroom: yarn.Resource | None,
        *,
        counts_vcores: bool,
    ) -> facts.Waiting:
        def fits(room: yarn.Resource) -> bool:
            wanted = size if counts_vcores else yarn.Resource(size.memory_mb, 0, dict(size.others))
            return wanted.fits_in(room)

        if ask.where.hosts and ask.where.hosts.isdisjoint(self.hosts):
            return facts.Waiting(ask.container, f"YARN has no running node {min(ask.where.hosts)}")
        obstacles = [
            self.obstacle(ask, name) or (None if fits(self._free(name)) else "short of room")
            for name in self.hosts
        ]
        if None not in obstacles:
            reason = f"no node has room for {size}: {tally(filter(None, obstacles))}"
        elif headroom and not ask.where.labels and headroom.memory_mb < size.memory_mb:
            reason = f"the queue {queue} has {headroom} left for this user, and it needs {size}"
        else:
            return facts.Waiting(ask.container, f"the queue {queue} has not granted it yet", False)
        return facts.Waiting(ask.container, reason)

    def _fits(self, name: str, size: yarn.Resource) -> bool:
        return size.memory_mb <= self._free(name).memory_mb

    def _free(self, name: str) -> yarn.Resource:
        has, used = self.reports[name].capacity, self.reports[name].used
        others: Mapping[str, int] = {k: n - used.others.get(k, 0) for k, n in has.others.items()}
        return yarn.Resource(has.memory_mb - used.memory_mb, has.vcores - used.vcores, dict(others))
