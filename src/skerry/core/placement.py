"""Where to ask for an instance's container, and whether to keep what is granted."""

import zlib

from msgspec.structs import replace

from skerry.core.state import Container, Instance, Preference
from skerry.core.world import Group, World
from skerry.model.roles import Ask, Grant, Where

HOST_FAILURES = 3  # within the role's window, after which it avoids the host
_RETURN_SECONDS = 30.0


def ask(
    world: World, group: Group, instance: Instance, *, choosy: bool = True, standby: bool = False
) -> Container:
    """Unless `choosy`, it asks for any host that it is allowed, and for none that a peer has."""
    role = group.role
    world.state.serial += 1
    name = f"{role.name}.{instance.index}-{world.state.serial}"
    container = Container(
        name, role.name, instance.index, role.revision, role.holds_data, world.now
    )
    where, container.preference = _where(world, group, instance, choosy=choosy)
    container.avoids = _digest(where) if container.preference == "peers" else 0
    world.containers[name], container.standby = container, standby
    world.asks[role.name].append(
        Ask(
            name,
            role.name,
            role.resources,
            where,
            None if standby and len(where.hosts) == 1 else role.spread,  # beside its own
            role.files,
            role.image,
            role.managers,
            role.holds_data,
            role.ports,
            role.revision,
            () if instance.current else tuple(instance.ports.items()),
            role.grace_seconds,
            overlaps=role.upgrade.surge > 0,
        )
    )
    return container


def would_ask_the_same(
    world: World, group: Group, instance: Instance, container: Container
) -> bool:
    where, preference = _where(world, group, instance, choosy=False)
    return preference == container.preference == "peers" and _digest(where) == container.avoids


def _digest(where: Where) -> int:
    return zlib.crc32(repr((sorted(where.avoid_hosts), sorted(where.avoid_racks))).encode())


def _where(
    world: World, group: Group, instance: Instance, *, choosy: bool
) -> tuple[Where, Preference | None]:
    role, where = group.role, group.role.where
    preference: Preference | None = None
    failing = _failing_hosts(world, group)
    # One that moved would make its peers stale in turn, without end.
    stays = role.placement != "anywhere" or (instance.rolling and role.name in role.refers)
    home = instance.home if stays else None
    if home and where.hosts and home not in where.hosts:
        home = None
    if home and role.placement == "strict":
        where = replace(where, hosts=frozenset([home]))
    elif home and choosy and (role.holds_data or home not in failing):
        where, preference = replace(where, hosts=frozenset([home])), "home"
    else:
        avoided = _homes_of_peers(group, instance)
        if choosy and (failing := failing - {instance.home if role.holds_data else ""}):
            avoided, preference = avoided | failing, "healthy"
        elif not choosy and role.spread == "host":
            avoided |= _taken(group, "host", but=instance)
        racks = _taken(group, "rack", but=instance) if role.spread == "rack" and not choosy else ()
        if (avoided or racks) and not preference:
            preference = "peers"
        where = replace(where, avoid_hosts=frozenset(avoided), avoid_racks=frozenset(racks))
    return where, preference


def clashes(world: World, group: Group, instance: Instance, grant: Grant) -> bool:
    """Whether keeping the grant would break `spread`, or keep another instance from its home."""
    spread, host = group.role.spread, grant.host
    if spread:
        place, old = getattr(grant, spread), instance.current and instance.current.grant
        standby = instance.successor and instance.successor.standby
        own = bool(standby and old and getattr(old, spread) == place)  # they will not overlap
        if group.domains[f"{spread} {place}"] > own:
            return True
    if host == instance.home:
        return False
    # One that has been waiting for room would take just the room that a restart needs back.
    reserved = any(until > world.now for until in world.reserved.get(host, {}).values())
    return (reserved and instance.crowded) or host in _homes_of_peers(group, instance)


def reserve_home(world: World, group: Group, instance: Instance, *, reserved: bool) -> None:
    key, role = (group.name, instance.index), group.role
    if instance.home and reserved and (role.placement != "anywhere" or instance.rolling):
        until = world.now + role.failures.max_delay_seconds + _RETURN_SECONDS
        world.reserved.setdefault(instance.home, {})[key] = until
    elif instance.home:
        world.reserved.get(instance.home, {}).pop(key, None)


def move_in(world: World, instance: Instance, container: Container) -> None:
    """Called before the program starts, so that no data is ever written where we would not look."""
    assert container.grant
    host = container.grant.host
    if container.grant.carries_data:
        return
    if instance.data_hosts and not container.holds_data:  # a rollback may need that data again
        return
    if container.holds_data and instance.home not in (None, host):
        found = "with older data" if host in instance.data_hosts else "empty"
        instance.data_note = f"it came up {found} on {host}; its data is still on {instance.home}"
        world.remember(instance, instance.data_note)
        instance.has_data = False
    if container.holds_data:
        instance.data_hosts = sorted({*instance.data_hosts, host})
    instance.home, instance.ports = host, container.ports


def check_data(world: World, instance: Instance, *, is_new: bool) -> None:
    if is_new and instance.has_data:
        place = instance.home or "its volume"
        instance.data_note = f"it came up empty, since its data was no longer on {place}"
        world.remember(instance, instance.data_note)
    instance.has_data = True


def _failing_hosts(world: World, group: Group) -> set[str]:
    since = world.now - group.role.failures.window_seconds
    failures = group.saved.host_failures
    for host in [host for host, times in failures.items() if times[-1] <= since]:
        del failures[host]
    return {
        host
        for host, times in failures.items()
        if len(times) >= HOST_FAILURES and times[-HOST_FAILURES] > since
    }


def _homes_of_peers(group: Group, instance: Instance) -> set[str]:
    """Taking the home of a peer that is away would keep it out for good."""
    if group.role.spread is None or group.role.placement == "anywhere":
        return set()
    away = (group.instances[index] for index in group.wanted - group.started)
    return {peer.home for peer in away if peer.home and peer is not instance and not _moves(peer)}


def _moves(instance: Instance) -> bool:
    grant = instance.current and instance.current.grant
    return bool(grant and grant.host != instance.home)


def _taken(group: Group, domain: str, *, but: Instance) -> set[str]:
    own = {getattr(container.grant, domain) for container in but.containers if container.grant}
    taken = (key.partition(" ") for key, count in group.domains.items() if count)
    return {name for kind, _, name in taken if kind == domain} - own
