"""The fleet's state in a user's words."""

from skerry.core import discovery, plans
from skerry.core.failures import MAX_STRIKES
from skerry.core.state import Container, Instance, Phase, Rollout
from skerry.core.world import Group, World
from skerry.model.status import ENDED, InstanceStatus, Requested, RoleStatus, Status, UpgradeStatus

_SAID_CHARACTERS = 120


def status(world: World, name: str, now: float, *, detailed: bool = False) -> Status:
    """With `detailed`, each instance has its history and its last exit."""
    state = world.state
    roles = {}
    for group in world.groups.values():
        listed = [i for _, i in sorted(group.instances.items()) if i.wanted or i.containers]
        if listed or not group.saved.removed:
            instances = [_instance(world, group, each, now, detailed) for each in listed]
            settled = plans.is_settled(group) and len(group.up) == len(group.wanted)
            ready = len(group.up) - len(group.finished)
            roles[group.name] = RoleStatus(len(group.wanted), ready, settled, instances)
    upgrade = _upgrade(state.rollout) if state.rollout else None
    return Status(name, state.phase, reason=state.reason, upgrade=upgrade, roles=roles)


def requests(world: World) -> dict[str, Requested]:
    asked = ((name, group.role.resources) for name, group in world.groups.items())
    return {name: Requested(r.cpus, int(r.memory_bytes), int(r.gpus)) for name, r in asked}


def _upgrade(rollout: Rollout) -> UpgradeStatus:
    number, failure = rollout.number, rollout.failure
    if not failure:
        return UpgradeStatus(number, "done" if rollout.over else "running")
    if not rollout.reverted:
        return UpgradeStatus(number, "failed", failure)
    return UpgradeStatus(number, "rolled back" if rollout.over else "rolling back", failure)


def _instance(
    world: World, group: Group, instance: Instance, now: float, detailed: bool
) -> InstanceStatus:
    container = next(iter(instance.containers), None)
    state, reason = (
        _occupied(world, group, instance, container)
        if container
        else _vacant(world, group, instance, now)
    )
    if instance.successor and container is not instance.successor:
        stage, why = _occupied(world, group, instance, instance.successor)
        reason = f"its replacement is {stage}" + (f": {why}" if why else "")
    grant = container.grant if container else None
    return InstanceStatus(
        instance.index,
        state,
        grant.host if grant else None,
        grant.published_address if grant else None,
        (container.pid or None) if container else None,
        container.ports if container else {},
        "; ".join(filter(None, (reason, instance.data_note))) or None,
        instance.restarts,
        up_to_date=instance.index not in group.outdated,
        stuck=instance.outcome == "failed"
        or (instance.strikes >= MAX_STRIKES and instance.proven != group.role.revision),
        last_exit=instance.last_exit if detailed else None,
        history=instance.history if detailed else [],
        container=container.name if container else None,
    )


def _vacant(world: World, group: Group, instance: Instance, now: float) -> tuple[str, str | None]:
    exit = instance.last_exit
    if instance.outcome:
        return instance.outcome, f"it {exit}" if instance.outcome == "failed" else None
    if world.state.phase in ENDED or world.state.phase == "stopping":
        return "stopped", None
    if instance.retry_at > now and instance.failures:
        policy = group.role.failures
        said = exit.output.strip().rpartition("\n")[2][:_SAID_CHARACTERS] if exit else ""
        return "waiting", (  # the cause comes first, since a narrow screen cuts off the end
            f"it {exit}{f': {said}' * bool(said)};"
            f" it restarts in {instance.retry_at - now:.1f} s, after a delay of"
            f" {instance.retry_at - instance.failures[-1]:.3g} s (at most"
            f" {policy.max_delay_seconds:g} s) for {len(instance.failures)} recent failures"
        )
    return "waiting", discovery.reason_not_to_ask(world, group) or "it is about to be requested"


def _occupied(
    world: World, group: Group, instance: Instance, container: Container
) -> tuple[str, str | None]:
    phase, reason = container.phase, container.reason
    if phase is Phase.ASKED:
        reason = reason or "the cluster has not answered yet"
        if container.preference == "home":
            seconds = group.role.sticky_seconds
            reason = f"it waits up to {seconds:g} s for its old host {instance.home}: {reason}"
        elif group.role.placement == "strict" and instance.home:
            reason = f"it must return to its old host {instance.home}: {reason}"
        return "waiting", reason
    if phase is Phase.GRANTED:
        return "starting", reason or "its supervisor has not called yet"
    if not world.known(container):
        then = f"it will be replaced after {world.lost_after_seconds:g} s of that"
        if container.holds_data:
            then = "it holds data, so it stays until the cluster says that it has ended"
        return "unknown", f"its supervisor is not answering; {then}"
    match phase:
        case Phase.PREPARED if obstacle := discovery.reason_not_to_start(world, group):
            return "waiting", obstacle
        case Phase.RUNNING if container.ready:
            stale = instance.index in group.stale
            return "ready", "an address that it uses has changed, and it waits its turn" * stale
        case Phase.RUNNING:
            return "unready" if container.served else "starting", reason or None
        case Phase.DRAINING:
            return "stopping", "it is draining"
        case Phase.STOPPING | Phase.RELEASING:
            return "stopping", f"it has up to {group.role.grace_seconds:g} s to end"
    return "starting", None
