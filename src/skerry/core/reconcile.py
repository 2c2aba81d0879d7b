"""Compares what is wanted with what is there, for the instances and roles that were touched."""

from skerry.core import containers, discovery, expiry, failures, placement, plans, rolling
from skerry.core.state import Container, Instance, Phase
from skerry.core.world import APP, Group, World


def reconcile(world: World) -> None:
    """Instances first, then their roles, then the app, until nothing is left to look at."""
    roles: dict[str, None] = {}
    app = False
    while world.dirty or roles or app:
        if world.dirty:
            touched, world.dirty = world.dirty, {}
            for name, index in touched:
                if group := world.groups.get(name):
                    if index >= 0:
                        _tend(world, group, index)
                    roles.update((each.name, None) for each in (group, *group.related))
                app |= (name, index) == APP or bool(group and not group.role.is_worker)
        elif roles:
            name = next(iter(roles))
            del roles[name]
            if group := world.groups.get(name):
                _review(world, group)
        else:
            app = False
            plans.review(world)


def _tend(world: World, group: Group, index: int) -> None:
    instance = group.instances.get(index)
    if instance:
        if instance.wanted and world.active:
            _keep(world, group, instance)
        else:
            _let_go(world, group, instance)
        for container in instance.containers:
            if container.name in world.containers:
                _advance(world, group, instance, container)
    tally(world, group, index)


def _keep(world: World, group: Group, instance: Instance) -> None:
    role = group.role
    for container in filter(None, (instance.successor, instance.current)):
        # One that is serving waits for its turn in `rolling`.
        serving = container is instance.current and container.served
        if container.revision != role.revision and not serving:
            containers.retire(world, instance, container, drain=False)
    if expiry.is_due(world, group, instance):
        expiry.prepare(world, group, instance)
    successor = instance.successor
    if successor and (instance.current is None or world.available(successor)):
        if instance.current:
            containers.retire(world, instance, instance.current)
        instance.current, instance.successor = successor, None
        if successor.phase >= Phase.STARTING:
            placement.move_in(world, instance, successor)
    if instance.outcome and instance.current:  # its successor has done the job
        containers.retire(world, instance, instance.current)
    # Waiting for the last container to go keeps its ports, and its data to one process.
    if not (instance.current or instance.outcome or instance.leaving):
        due = world.reached(instance.retry_at, (group.name, instance.index))
        if due and not discovery.reason_not_to_ask(world, group):
            instance.current = placement.ask(world, group, instance)
    if world.available(instance.current):
        _prove(world, group, instance)


def _prove(world: World, group: Group, instance: Instance) -> None:
    assert instance.current
    revision = instance.current.revision
    if instance.rolling or instance.proven != revision:
        instance.rolling, instance.excused, instance.proven = False, False, revision
        if rollout := world.state.rollout:
            rollout.progress_at = world.now
    role = group.role
    if role.is_worker or (revision == role.revision == group.saved.proven and not role.is_job):
        instance.strikes = 0


def _let_go(world: World, group: Group, instance: Instance) -> None:
    # When the app stops, a role outlasts those that started after it.
    outlasts = instance.wanted and _needed(group)
    for container in filter(None, (instance.successor, instance.current)):
        if not (outlasts and container.phase >= Phase.STARTING):
            containers.retire(world, instance, container)
    instance.rolling = False
    if not instance.wanted:
        discovery.publish(world, group, instance, None)
        if instance.containers:
            return
        if group.role.is_worker:
            failures.vacate(world, group, instance, failures.CLOSED)
        elif not (instance.data_hosts or (instance.home and group.role.placement != "anywhere")):
            del group.instances[instance.index]


def _needed(group: Group) -> bool:
    return any(group.name in other.role.after and other.present for other in group.related)


def _advance(world: World, group: Group, instance: Instance, container: Container) -> None:
    if container.phase is Phase.ASKED:
        return _compromise(world, group, instance, container)
    if container.standby and len(instance.containers) > 1:
        return None
    if exit := containers.advance(world, group, instance, container):
        return failures.ended(world, container, exit, unresponsive=True)
    if Phase.PREPARED <= container.phase <= Phase.RUNNING and not group.role.is_worker:
        discovery.offer_address(world, group, instance, container)
    gathering = group.role.gang and not group.saved.opened and len(group.held) < len(group.wanted)
    if gathering and container.phase is Phase.PREPARED:
        # Two gangs that each held a part of the cluster would wait for each other for ever.
        if world.reached(container.since + containers.GANG_SECONDS, (group.name, instance.index)):
            containers.remove(world, container)


def _compromise(world: World, group: Group, instance: Instance, container: Container) -> None:
    """Ask again for any allowed host, when holding out for a better one has failed."""
    instance.crowded |= container.no_room and container is instance.current
    match container.preference:
        case "home":
            patience = group.role.sticky_seconds
        case "healthy" if container.no_room:
            patience = 0
        case "peers" if container.no_room:
            patience = containers.REFRESH_SECONDS
        case "healthy" | "peers" if not container.reason:  # word that there is no room may be lost
            patience = containers.UNEXPLAINED_SECONDS
        case "apart":
            patience = containers.REASK_SECONDS
        case _:
            return
    if world.reached(container.since + patience, (group.name, instance.index)):
        if placement.would_ask_the_same(world, group, instance, container):
            container.since = world.now  # asking again would only lose its place in a queue
            return _compromise(world, group, instance, container)
        is_current = container is instance.current
        containers.remove(world, container)
        another = placement.ask(world, group, instance, choosy=False, standby=container.standby)
        another.reason = container.reason if container.preference != "home" else ""
        if is_current:
            instance.current = another
        else:
            instance.successor = another


def tally(world: World, group: Group, index: int) -> None:
    instance = group.instances.get(index) or Instance(index, wanted=False)
    current, successor, wanted = instance.current, instance.successor, instance.wanted
    finished = wanted and instance.outcome == "finished"
    up = finished or (wanted and world.available(current))
    outdated = current is not None and current.revision != group.role.revision
    stale = current is not None and containers.is_stale(world, group, current)
    all_containers = instance.containers
    for members, belongs in (
        (group.wanted, wanted),
        (group.up, up),
        (group.finished, finished),
        (group.awaited, wanted and not (up or instance.outcome or instance.excused)),
        (group.unplaced, _is_unplaced(group, instance)),
        (group.present, all_containers),
        (group.started, current and current.phase >= Phase.STARTING),
        (group.addressed, wanted and instance.address),
        (group.held, any(c.phase is Phase.PREPARED and world.known(c) for c in all_containers)),
        (group.unasked, wanted and not (all_containers or instance.outcome)),
        (group.outdated, outdated),
        (group.stale, stale),
        (group.expiring, successor and successor.standby and world.known(successor)),
        (group.unsignalled, stale and current and containers.needs_signal(world, group, current)),
        (group.rolling, instance.rolling and not instance.outcome),
        (group.doubled, wanted and ((successor and not successor.standby) or instance.leaving)),
        (
            group.draining,
            any(c.phase is Phase.DRAINING and c.drained_at is None for c in instance.leaving),
        ),
        (group.crowded_out, successor and successor.no_room),
    ):
        if belongs:
            members.add(index)
        else:
            members.discard(index)


def _is_unplaced(group: Group, instance: Instance) -> bool:
    # A missing member of a quorum still counts against it.
    counts = instance.rolling or (group.role.holds_data and instance.proven is not None)
    return instance.crowded and not counts


def _review(world: World, group: Group) -> None:
    role, saved = group.role, group.saved
    if role.is_worker and not group.instances:
        del world.groups[group.name], world.state.groups[group.name]
        return
    if not world.active:
        if group.started and not _needed(group):
            world.touch_all(group, group.started)
        return
    _open_gates(world, group)
    if role.is_worker:
        return
    done = group.finished if role.is_job else group.up
    if len(done) == len(group.wanted) and not group.outdated:
        saved.proven = role.revision
    _check_health(world, group)
    rolling.finish_draining(world, group)
    rolling.replace_next(world, group)


def _open_gates(world: World, group: Group) -> None:
    complete = bool(group.role.refers) and not discovery.missing_addresses(world, group)
    if complete != group.has_addresses:
        world.touch_all(group, group.started)  # staleness is judged only against a whole set
    group.has_addresses = complete
    may_ask = not discovery.reason_not_to_ask(world, group)
    if may_ask and not group.could_ask:
        world.touch_all(group, group.unasked)
    group.could_ask = may_ask
    if group.held and not discovery.reason_not_to_start(world, group):
        for index in sorted(group.held):
            instance = group.instances[index]
            # A worker's handle has one container at a time, so its successor must wait.
            if group.role.is_worker and len(instance.containers) > 1:
                continue
            for container in instance.containers:
                if container.phase is Phase.PREPARED and world.known(container):
                    containers.start(world, container)


def _check_health(world: World, group: Group) -> None:
    policy, saved = group.role.failures, group.saved
    if saved.proven is None or len(group.up) >= policy.min_ready * len(group.wanted):
        saved.unhealthy_since = None
        return
    if saved.unhealthy_since is None:
        saved.unhealthy_since = world.now
    if world.reached(saved.unhealthy_since + policy.min_ready_seconds, (group.name, -1)):
        share = f"fewer than {policy.min_ready:.0%} of {group.name} were ready"
        plans.end(world, "failed", f"{share} for {policy.min_ready_seconds:g} s")
