"""The app as a whole: its counts, its upgrades and rollbacks, and its end."""

from itertools import count, islice

from msgspec.structs import replace

from skerry.core.state import GroupState, Instance, Phase, Rollout, State
from skerry.core.world import APP, Group, World
from skerry.model.events import Event
from skerry.model.roles import Plan, Role
from skerry.model.status import AppState


def define(world: World, role: Role) -> Group:
    saved = world.state.groups[role.name] = GroupState(role)
    group = world.groups[role.name] = Group(saved)
    return group


def upgrade(world: World, plan: Plan) -> None:
    state = world.state
    before = {role.name: role for role in state.plan.roles}
    roles = tuple(replace(r, count=count_after(before.get(r.name), r)) for r in plan.roles)
    last, previous = state.rollout, state.plan if state.phase == "running" else None
    if last and not (last.over and (last.reverted or not last.failure)):
        # One that began before the app was running has no plan to go back to, except its own.
        previous = last.previous or (None if last.failure else previous)
    state.rollout = Rollout(last.number + 1 if last else 1, previous, world.now)
    state.rollout.over = not world.active
    _apply(world, replace(plan, roles=roles))
    changed = ", ".join(state.rollout.changed) or "no role's instances"
    world.log("upgrading", f"began upgrade {state.rollout.number}, which changes {changed}")


def flex(world: World, group: Group, wanted: int) -> None:
    world.log("flexed", f"was flexed from {group.role.count} to {wanted}", role=group.name)
    group.saved.role = replace(group.role, count=wanted)
    resize(world, group, wanted)
    if (rollout := world.state.rollout) and rollout.previous:  # so that a rollback keeps it
        roles = [
            replace(r, count=wanted) if r.name == group.name else r for r in rollout.previous.roles
        ]
        rollout.previous = replace(rollout.previous, roles=tuple(roles))


def resize(world: World, group: Group, wanted: int) -> None:
    instances = group.instances
    present = [instance for instance in instances.values() if instance.wanted]
    located = group.role.placement != "anywhere" or group.role.holds_data

    def worth(instance: Instance) -> tuple[bool, int]:
        # Waiting ones go first, unless that would leave a gap among those that have a home.
        started = instance.current is not None and instance.current.phase >= Phase.STARTING
        return started or bool(instance.outcome or (located and instance.home)), -instance.index

    for instance in sorted(present, key=worth, reverse=True)[wanted:]:
        instance.wanted = False
        world.touch(group.name, instance.index)
    free = (index for index in count() if index not in instances or not instances[index].wanted)
    for index in islice(free, max(wanted - len(present), 0)):
        instance = instances.setdefault(index, Instance(index))
        instance.wanted = True
        _forgive(instance)
        world.touch(group.name, index)
    world.touch(group.name)


def give_up(world: World, group: Group, reason: str) -> None:
    """The role cannot be made to work. What that costs depends on what else is at stake."""
    state, rollout = world.state, world.state.rollout
    if state.phase == "running" and rollout and not rollout.over and group.name in rollout.changed:
        _fail_rollout(world, rollout, reason, revert=group.role.upgrade.rollback)
    elif state.phase == "starting" or not _has_service(world):
        end(world, "failed", reason)


def end(world: World, outcome: AppState, reason: str | None) -> None:
    state = world.state
    if not world.active:
        return
    state.phase, state.ending_as, state.reason = "stopping", outcome, reason
    world.log("stopping", "began to stop" + f": {reason}" * bool(reason))
    if (rollout := state.rollout) and not rollout.over:
        rollout.over = True
        if outcome != "finished":
            rollout.failure = rollout.failure or reason or "the app was stopped"
            if rollout.previous and not rollout.reverted:  # the next start must be of what works
                rollout.reverted = True
                _apply(world, rollout.previous)
    for group in world.groups.values():
        world.touch_all(group, group.instances)
    world.dirty[APP] = None


def _ending(outcome: AppState, reason: str | None) -> str:
    return ("was stopped" if outcome == "stopped" else outcome) + f": {reason}" * bool(reason)


def ended(outcome: AppState, reason: str | None, now: float) -> Event:
    """For an end that no fleet has decided."""
    return Event(round(now, 3), "ended", _ending(outcome, reason), cause=outcome)


def abandon(state: State, outcome: AppState, reason: str, now: float) -> None:
    """End a run whose driver and containers are known to be gone."""
    for instance in (each for group in state.groups.values() for each in group.instances.values()):
        instance.current, instance.successor, instance.leaving = None, None, []
    world = World(state, lost_after_seconds=0)
    world.now = now
    end(world, outcome, reason)
    state.phase, state.reason, state.supervisors = outcome, reason, {}


def recall_home(state: State, name: str, host: str) -> None:
    """For data that was found on a host, when the record of it has been lost."""
    role, _, index = name.rpartition(".")
    if role in state.groups and index.isdigit():
        instances = state.groups[role].instances
        instance = instances.setdefault(int(index), Instance(int(index), wanted=False))
        instance.home, instance.has_data = host, True
        instance.data_hosts.append(host)


def count_after(old: Role | None, new: Role) -> int:
    """A count that was flexed stands until the spec's own count changes."""
    return old.count if old and old.declared == new.declared else new.count


def review(world: World) -> None:
    state = world.state
    groups = [group for group in world.groups.values() if not group.role.is_worker]
    if state.phase == "stopping" and not world.containers:
        state.phase = state.ending_as
        world.log("ended", _ending(state.phase, state.reason), cause=state.phase)
    if not world.active:
        return
    lifetime = state.lifetime_seconds
    if lifetime is not None and world.reached(state.began_at + lifetime, APP):
        return end(world, "stopped", f"its lifetime of {lifetime:g} s is over")
    if state.phase == "starting" and all(len(g.up) == len(g.wanted) for g in groups):
        state.phase = "running"
        world.log("running", "had every role ready")
    if (rollout := state.rollout) and not rollout.over:
        _review_rollout(world, rollout, groups)
    finished = sum(len(group.finished) for group in groups)
    if 0 < finished == sum(len(group.wanted) for group in groups) and not _has_service(world):
        end(world, "finished", None)


def is_settled(group: Group) -> bool:
    return not (group.awaited or group.outdated or group.doubled or group.present - group.wanted)


def _review_rollout(world: World, rollout: Rollout, groups: list[Group]) -> None:
    changed = [group for group in groups if group.name in rollout.changed]
    if busy := [g for g in changed if not g.saved.removed and not has_rolled(g)]:
        limit = max(group.role.upgrade.stall_seconds for group in busy)
        if world.reached(rollout.progress_at + limit, APP):
            reason = f"{busy[0].name} made no progress for {limit:g} s"
            waiting = (c for i in busy[0].instances.values() for c in i.containers if c.reason)
            reason += "".join(f": {container.reason}" for container in islice(waiting, 1))
            _fail_rollout(world, rollout, reason, revert=busy[0].role.upgrade.rollback)
        return
    # Removed roles go last, so that a rollback finds them untouched.
    removed = [group for group in groups if group.saved.removed]
    for group in removed:
        if group.wanted:
            resize(world, group, 0)
    if not any(group.present or group.wanted for group in removed):
        rollout.over, rollout.previous = True, None
        if rollout.reverted:
            world.log("rolled back", f"had upgrade {rollout.number} rolled back")
        else:
            world.log("upgraded", f"finished upgrade {rollout.number}")


def has_rolled(group: Group) -> bool:
    unfinished = group.role.is_job and len(group.finished) < len(group.wanted)
    blocks_others = any(group.name in other.role.after for other in group.related)
    return is_settled(group) and not (unfinished and blocks_others)


def _fail_rollout(world: World, rollout: Rollout, reason: str, *, revert: bool) -> None:
    if rollout.reverted:
        rollout.failure = f"{rollout.failure}\n  and then the rollback failed too: {reason}"
        rollout.reverted, rollout.over = False, True
    elif revert and rollout.previous:
        rollout.failure, rollout.reverted, rollout.progress_at = reason, True, world.now
        _apply(world, rollout.previous)
    else:
        rollout.failure, rollout.over = reason, True
    if rollout.over:
        world.log("upgrade failed", f"gave up upgrade {rollout.number} part-way: {reason}")
    else:
        world.log("rolling back", f"began to roll back upgrade {rollout.number}: {reason}")


def _apply(world: World, plan: Plan) -> None:
    rollout, names = world.state.rollout, {role.name for role in plan.roles}
    assert rollout
    world.state.lifetime_seconds = plan.lifetime_seconds
    for role in plan.roles:
        is_new = role.name not in world.groups
        group = define(world, role) if is_new else world.groups[role.name]
        old, group.saved.role, was_removed = group.role, role, group.saved.removed
        group.saved.removed = False
        differs = (old.revision, old.count) != (role.revision, role.count)
        if (
            is_new or was_removed or differs or group.outdated
        ) and role.name not in rollout.changed:
            rollout.changed.append(role.name)
        for instance in group.instances.values():
            current = instance.current
            unplaced = current is not None and current.phase is Phase.ASKED and current.no_room
            instance.excused = unplaced and instance.proven is None and bool(group.up)
            if old.revision != role.revision or (
                old.restart != role.restart and role.restart == "always"
            ):
                _forgive(instance)
            if rollout.reverted and role.revision in instance.finished_as:
                instance.outcome = "finished"  # a rollback does not do an old job again
        resize(world, group, role.count)
        world.touch_all(group, group.instances)
    for group in world.groups.values():
        if group.name not in names and not group.role.is_worker:
            group.saved.removed = True
            if rollout.reverted or rollout.previous is None or not world.active:
                resize(world, group, 0)
    world.relate()
    world.dirty[APP] = None


def _forgive(instance: Instance) -> None:
    instance.outcome, instance.failures, instance.strikes, instance.retry_at = None, [], 0, 0.0


def _has_service(world: World) -> bool:
    return any(role.restart == "always" for role in world.state.plan.roles)
