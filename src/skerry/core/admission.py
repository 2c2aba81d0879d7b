"""Refusing now what would otherwise wait for ever."""

from collections import Counter
from collections.abc import Iterable

from skerry.model.errors import UsageError, suggest
from skerry.model.resources import Host, Resources
from skerry.model.roles import MAX_INSTANCES, Limits, Role


def check_fits(role: Role, limits: Limits, what: str) -> None:
    def refuse(why: str, fix: str = limits.fix) -> UsageError:
        return UsageError(f"{what} can never be placed", why=why, fix=fix)

    if role.count > MAX_INSTANCES:
        raise refuse(f"it asks for {role.count:,}; the limit is {MAX_INSTANCES:,}", "ask for fewer")
    hosts = limits.hosts
    if limits.complete:
        where = role.where
        for kind, wanted, known in (
            ("host", where.hosts, {host.name for host in hosts}),
            ("rack", where.racks, {host.rack for host in hosts}),
            ("label", where.labels, {label for host in hosts for label in host.labels}),
        ):
            if unknown := min(wanted - known, default=None):
                fix = suggest(unknown, known) if known else limits.fix
                raise refuse(f"{limits.source} has no {kind} {unknown!r}", fix)
        hosts = tuple(host for host in hosts if not where.excludes(host))
        if not hosts:
            raise refuse(tally(filter(None, map(where.excludes, limits.hosts))))
    if all(host.capacity.lacks(role.resources) for host in hosts):
        largest = max((host.capacity for host in hosts), key=lambda c: _fill(c, role.resources))
        offer = "no GPUs" if role.resources.gpus and not largest.gpus else largest
        raise refuse(
            f"it asks for {role.resources}; the largest host of {limits.source} has {offer}"
        )
    together = role.gang or role.name in role.refers  # none of these starts until all are placed
    room = _room(hosts, role.resources) if limits.complete else MAX_INSTANCES
    if limits.total_gpus is not None and role.resources.gpus:
        room = min(room, int(limits.total_gpus // role.resources.gpus))
    if together and room < role.count:
        raise refuse(
            f"all {role.count} must start together, each with {role.resources};"
            f" {limits.source} has room for {room}"
        )
    if limits.max_labels is not None and len(role.where.labels) > limits.max_labels:
        raise refuse(f"{limits.source} takes at most {limits.max_labels} label", "name only one")
    if role.holds_data and not limits.keeps_data:
        why = f"it uses ${{instance.data}}, and {limits.source} has nowhere to keep that"
        raise refuse(why, "give the cluster a folder on its nodes, as in yarn?data=/srv/skerry")
    fixed = [name for name, number in role.ports if number]
    if fixed and role.count > 1 and limits.one_network:
        raise refuse(
            f"its {role.count} instances would all need one port, and the hosts of"
            f" {limits.source} share their ports",
            f"let Skerry choose the number: ports: [{fixed[0]}]",
        )


def tally(reasons: Iterable[str]) -> str:
    """Says how many hosts each reason ruled out."""
    counts = Counter(reasons).most_common()
    return ", ".join(f"{n} {'host is' if n == 1 else 'hosts are'} {why}" for why, n in counts)


def _fill(capacity: Resources, wanted: Resources) -> float:
    """How many times `wanted` fits."""
    pairs = (
        (capacity.cpus, wanted.cpus),
        (capacity.memory_bytes, wanted.memory_bytes),
        (capacity.gpus, wanted.gpus),
    )
    return round(min(MAX_INSTANCES, *(has / needs for has, needs in pairs if needs)), 6)


def _room(hosts: Iterable[Host], wanted: Resources) -> int:
    return sum(int(_fill(host.capacity, wanted)) for host in hosts)
