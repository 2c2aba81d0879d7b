"""What follows when a container ends: a restart, a delay, or giving up."""

from msgspec.structs import replace

from skerry.core import containers, effects, expiry, plans
from skerry.core.placement import HOST_FAILURES
from skerry.core.state import Container, Instance, Phase
from skerry.core.world import Group, World
from skerry.model.exits import Cause, Exit

MAX_STRIKES = 5  # for a command that has not been known to work
MAX_LAUNCHES = 3  # for a worker
CLOSED = Exit(Cause.STOPPED, "was closed")
_FIRST_DELAY_SECONDS = 0.1
_SUCCESSOR_RETRY_SECONDS = 60.0
_KEPT_FAILURES = 32
_KEPT_OUTPUT = 2000


def ended(world: World, container: Container, exit: Exit, *, unresponsive: bool = False) -> None:
    group, instance = world.owner(container)
    expected = container in instance.leaving
    spare = group.role.is_worker and container is instance.successor
    containers.remove(world, container, unresponsive=unresponsive)
    if expected:
        world.remember(instance, "was stopped", "stopped", container, Cause.STOPPED.value)
    else:
        world.remember(instance, str(exit), "exited", container, exit.cause.value)
    if expected:
        if group.role.is_worker and instance.wanted and world.active:  # so it has drained
            world.effects.append(
                effects.Vacated(group.name, instance.index, expiry.EXPIRED, final=False)
            )
    elif spare:
        _back_off(world, group, instance, container, exit)
    elif group.role.is_worker:
        _worker_ended(world, group, instance, container, exit)
    else:
        _command_ended(world, group, instance, container, exit)


def refused(world: World, container: Container, reason: str, fix: str) -> None:
    group, instance = world.owner(container)
    exit = Exit(Cause.OWN_FAULT, f"was refused: {reason}")
    if container is instance.successor and expiry.is_due(world, group, instance):
        containers.remove(world, container)  # what runs may do so until its time is up
        instance.retry_at = world.now + _SUCCESSOR_RETRY_SECONDS
    elif group.role.is_worker:
        world.remember(instance, str(exit), "exited", container, exit.cause.value)
        _abandon(world, group, exit, fix or "change the request")
    else:
        instance.strikes = MAX_STRIKES
        ended(world, container, replace(exit, detail=f"{exit.detail}; {fix}") if fix else exit)


def vacate(world: World, group: Group, instance: Instance, exit: Exit, fix: str = "") -> None:
    """A worker's instance is gone for good."""
    for container in instance.containers:
        containers.remove(world, container)
    del group.instances[instance.index]
    world.touch(group.name, instance.index)
    world.effects.append(effects.Vacated(group.name, instance.index, exit, True, fix))


def forget_the_future(world: World, group: Group) -> None:
    """The last driver's clock may have been ahead of this one's."""

    def past(times: list[float]) -> list[float]:
        return [time for time in times if time <= world.now]

    saved, latest = group.saved, world.now + group.role.failures.max_delay_seconds
    saved.failures = past(saved.failures)
    saved.host_failures = {host: past(t) for host, t in saved.host_failures.items() if past(t)}
    for instance in group.instances.values():
        instance.failures = past(instance.failures)
        if instance.retry_at > latest + _SUCCESSOR_RETRY_SECONDS:
            instance.retry_at = 0.0


def _worker_ended(
    world: World, group: Group, instance: Instance, container: Container, exit: Exit
) -> None:
    if container.served and group.role.restart == "never":
        return vacate(world, group, instance, exit)
    if not container.served and _blames(container, exit):
        instance.strikes += 1
        if instance.strikes >= MAX_LAUNCHES and (group.role.gang or not group.up):
            return _abandon(world, group, exit, "mend what stops it from starting")
    instance.restarts += 1
    world.effects.append(effects.Vacated(group.name, instance.index, exit, final=False))
    # A task's crash is that task's failure, and must not slow the others.
    if _blames(container, exit) and not exit.ticket:
        _back_off(world, group, instance, container, exit)
        if instance.retry_at > world.now:
            reason = f"it will be started again after a delay; the last one {exit.with_output()}"
            world.effects.append(effects.Delayed(group.name, instance.index, reason))


def _abandon(world: World, group: Group, exit: Exit, fix: str) -> None:
    """Give up the workers that are not running, since they would only fail in the same way."""
    for instance in list(group.instances.values()):
        if not any(container.served for container in instance.containers):
            vacate(world, group, instance, exit, fix)


def _command_ended(
    world: World, group: Group, instance: Instance, container: Container, exit: Exit
) -> None:
    role, finished = group.role, exit.cause is Cause.FINISHED
    instance.last_exit = exit = replace(exit, output=exit.output[-_KEPT_OUTPUT:])
    if not world.active:
        return
    name = f"{group.name}.{instance.index}"
    if container.revision != role.revision:
        return  # it was about to be replaced anyway
    if finished and role.restart != "always":
        instance.outcome, instance.proven = "finished", role.revision
        instance.finished_as = [*instance.finished_as[-3:], role.revision]
        return
    if role.restart == "never" and container.phase >= Phase.STARTING:
        instance.outcome = "failed"
        return plans.give_up(world, group, f"{name} {exit.with_output()}")
    counts = finished or _blames(container, exit)
    instance.restarts += counts or container.phase >= Phase.STARTING
    if not counts:
        return
    _back_off(world, group, instance, container, exit)
    limit = role.failures.max_failures
    if limit is not None:
        group.saved.failures = _recent(world, group, group.saved.failures, limit + 1)
        if len(group.saved.failures) > limit:
            what = (
                f"{group.name} failed more than {limit} times in {role.failures.window_seconds:g} s"
            )
            return plans.end(world, "failed", f"{what}; {name} {exit.with_output()}")
    instance.strikes += 1
    if exit.timed_out:
        instance.strikes = max(instance.strikes, MAX_STRIKES)
    if instance.strikes >= MAX_STRIKES and (role.is_job or group.saved.proven != role.revision):
        if role.is_job:
            instance.outcome = "failed"
        if finished:
            exit = replace(
                exit, detail=f"{exit.detail}, though a service must stay in the foreground"
            )
        how = "" if exit.timed_out else " keeps failing: it"
        plans.give_up(world, group, f"{name}{how} {exit.with_output()}")


def _blames(container: Container, exit: Exit) -> bool:
    if container.inherited and container.phase <= Phase.GRANTED:
        return False
    # A supervisor that dies before it can say why would otherwise be relaunched without end.
    never_called = container.phase <= Phase.GRANTED and exit.cause is Cause.HOST_LOST
    return exit.cause.is_failure or never_called


def _back_off(
    world: World, group: Group, instance: Instance, container: Container, exit: Exit
) -> None:
    instance.failures = _recent(world, group, instance.failures, _KEPT_FAILURES)
    count = len(instance.failures)
    delay = _FIRST_DELAY_SECONDS * 2 ** (count - 2) if count > 1 else 0
    instance.retry_at = world.now + min(delay, group.role.failures.max_delay_seconds)
    if container.grant and exit.cause is not Cause.OUT_OF_MEMORY:  # which any host would see
        by_host, host = group.saved.host_failures, container.grant.host
        by_host[host] = _recent(world, group, by_host.get(host, []), HOST_FAILURES)


def _recent(world: World, group: Group, times: list[float], most: int) -> list[float]:
    """The failures within the sliding window, with one more now."""
    since = world.now - group.role.failures.window_seconds
    return [*(time for time in times if time > since), world.now][-most:]
