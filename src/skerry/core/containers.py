"""A container's life, from its request to its end. `state.Phase` lists the steps."""

from skerry.core import discovery, effects, placement
from skerry.core.state import Container, Instance, Phase
from skerry.core.world import Group, World
from skerry.model.exits import Cause, Exit
from skerry.model.roles import Grant

START_SECONDS = 300.0  # for a supervisor to call in, and to start the program
SLOW_SECONDS = 5.0  # after which a start that nothing has explained is worth a word
GANG_SECONDS = 120.0
STOP_SLACK_SECONDS = 10.0  # beyond the grace, for a supervisor to report that it has stopped one
CATCH_UP_SECONDS = 60.0  # for dependents to let go of an address
REASK_SECONDS = 1.0
UNEXPLAINED_SECONDS = 60.0  # to hold out for better hosts, while the manager says nothing
REFRESH_SECONDS = 30.0  # for a list of hosts to avoid, which goes out of date

UNANSWERED = Exit(Cause.HOST_LOST, "stopped answering")


def accept(world: World, container: Container, grant: Grant) -> None:
    group, instance = world.owner(container)
    if placement.clashes(world, group, instance, grant):
        container.no_room = True
        container.reason = f"it was offered {grant.host}, which another instance has or needs"
        container.preference = "apart"
        world.effects.append(effects.Release(container.name))
        world.touch(group.name, instance.index)
        return
    container.grant, container.no_room, instance.crowded = grant, False, False
    placement.reserve_home(world, group, instance, reserved=False)
    world.occupy(container, 1)
    world.enter(container, Phase.GRANTED)
    world.effects.append(effects.Launch(container.name))


def advance(world: World, group: Group, instance: Instance, container: Container) -> Exit | None:
    """Take every step that is now possible. Returns an exit if it must be given up as lost."""
    subject, role = (group.name, instance.index), group.role
    if container.grant is None:
        return None
    if world.known(container):
        if container.phase is Phase.GRANTED:
            world.enter(container, Phase.PREPARING if role.ports else Phase.PREPARED)
            repeat(world, container)
    elif Phase.GRANTED < container.phase < Phase.STOPPING:
        # What holds data may still be writing it, so only the manager can say that it has ended.
        if not (container.holds_data and container.phase >= Phase.STARTING):
            since = world.silent_since.get(container.grant.supervisor, world.now)
            if world.reached(since + world.lost_after_seconds, subject):
                return UNANSWERED

    match container.phase:
        case Phase.GRANTED | Phase.PREPARING | Phase.STARTING if not (
            container.holds_data and container.phase is Phase.STARTING
        ):
            if world.reached(container.since + START_SECONDS, subject):
                return Exit(Cause.HOST_LOST, f"did not start within {START_SECONDS:g} s")
            unexplained = role.is_worker and not container.reason and container is instance.current
            if unexplained and world.reached(container.since + SLOW_SECONDS, subject):
                who = "supervisor" if container.phase is Phase.GRANTED else "worker"
                container.reason = f"its {who} on {container.grant.host} has not called yet"
                world.effects.append(effects.Delayed(*subject, container.reason))
        case Phase.DRAINING:
            if container.drained_at is None and world.reached(
                container.since + CATCH_UP_SECONDS, subject
            ):
                container.drained_at = world.now + role.drain_seconds
            drained_at = container.drained_at
            if not world.active or (drained_at is not None and world.reached(drained_at, subject)):
                _stop(world, container)
        case Phase.STOPPING:
            if world.reached(container.since + role.grace_seconds + STOP_SLACK_SECONDS, subject):
                if not container.holds_data:
                    return UNANSWERED
                world.enter(container, Phase.RELEASING)
                repeat(world, container)
    return None


def start(world: World, container: Container) -> None:
    group, instance = world.owner(container)
    group.saved.opened = True
    if container is instance.current:
        placement.move_in(world, instance, container)
    world.enter(container, Phase.STARTING)
    repeat(world, container)


def retire(world: World, instance: Instance, container: Container, *, drain: bool = True) -> None:
    """End a container that is no longer wanted, as gently as its phase calls for."""
    if container.phase < Phase.STARTING:
        return remove(world, container)
    _unseat(instance, container)
    instance.leaving.append(container)
    group = world.groups[container.role]
    in_use = container.served and (group.role.drain_seconds or discovery.dependents(group))
    if container.phase < Phase.DRAINING and drain and in_use and world.active:
        world.enter(container, Phase.DRAINING)
    elif container.phase < Phase.STOPPING:
        _stop(world, container)


def remove(world: World, container: Container, *, unresponsive: bool = False) -> None:
    group, instance = world.owner(container)
    _unseat(instance, container)
    if container.phase >= Phase.STARTING and not instance.containers:
        placement.reserve_home(world, group, instance, reserved=instance.wanted and world.active)
    del world.containers[container.name]
    world.signalled.pop(container.name, None)
    world.occupy(container, -1)
    world.touch(container.role, container.index)
    supervisor = container.grant.supervisor if container.grant else ""
    world.effects.append(effects.Release(container.name, supervisor, unresponsive))


def repeat(world: World, container: Container) -> None:
    """Give the order that goes with its phase, for the first time or in case it was lost."""
    group, instance = world.owner(container)
    grant, role = container.grant, group.role
    assert grant
    match container.phase:
        case Phase.PREPARING:
            # A successor cannot have the old ports, which are still in use.
            preferred = instance.ports if container is instance.current else {}
            world.effects.append(effects.Prepare(grant, grant.ports or role.ports, preferred))
        case Phase.STARTING:
            _send_start(world, group, container)
        case Phase.RUNNING:
            world.signalled.pop(container.name, None)
        case Phase.STOPPING:
            world.effects.append(effects.Stop(grant, role.grace_seconds))
        case Phase.RELEASING:
            world.effects.append(effects.Release(container.name, grant.supervisor, True))


def is_stale(world: World, group: Group, container: Container) -> bool:
    role = group.role
    return (
        group.has_addresses
        and role.on_change != "ignore"
        and container.phase is Phase.RUNNING
        and container.revision == role.revision
        and not role.is_job
        and container.seen != discovery.digest(world, group)
    )


def needs_signal(world: World, group: Group, container: Container) -> bool:
    return (
        group.role.on_change == "signal"
        and world.available(container)  # any earlier, it may have no handler for the signal
        and world.signalled.get(container.name) != discovery.digest(world, group)
    )


def signal(world: World, group: Group, container: Container) -> None:
    world.signalled[container.name] = discovery.digest(world, group)
    world.touch(container.role, container.index)
    _send_start(world, group, container)


def _send_start(world: World, group: Group, container: Container) -> None:
    assert container.grant
    rollout = world.state.rollout
    world.effects.append(
        effects.Start(
            group.name,
            container.index,
            container.grant,
            container.revision,
            container.ports,
            discovery.views(world, group),
            discovery.digest(world, group),
            on_trial=group.instances[container.index].proven != container.revision,
            upgrading=rollout is not None and not rollout.over,
        )
    )


def _stop(world: World, container: Container) -> None:
    world.enter(container, Phase.STOPPING)
    repeat(world, container)


def _unseat(instance: Instance, container: Container) -> None:
    if container is instance.current:
        instance.current = None
    elif container is instance.successor:
        instance.successor = None
    else:
        instance.leaving.remove(container)
