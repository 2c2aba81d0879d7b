"""What must hold after every step, and once the faults have ended."""

from collections import Counter
from typing import TYPE_CHECKING

from skerry.core.fleet import Fleet
from skerry.core.reconcile import tally
from skerry.core.state import Phase
from skerry.core.world import Group
from skerry.model.roles import Role
from skerry.model.status import ENDED

if TYPE_CHECKING:
    from skerry.testing.instances import SimulatedContainer
    from skerry.testing.simulation import Simulation


def check_start(simulation: Simulation, container: SimulatedContainer, role: Role) -> None:
    """Against what really runs."""
    start, require = container.start, simulation.require
    assert start
    name, host = f"{start.role}.{start.index}", container.grant.host
    if role.holds_data:
        require(len(simulation.running(start.role, start.index)) == 1, f"{name} runs twice")
        if (homes := simulation.data.get((start.role, start.index))) and homes != [host]:
            require(role.placement != "strict", f"{name} left its data on {homes[0]}")
            instance = simulation.recorded().groups[start.role].instances[start.index]
            require(instance.data_note, f"{name} moved to {host} and nothing says so")


def check_state(simulation: Simulation, fleet: Fleet) -> None:
    """Against what the driver believes."""
    world, require = fleet.world, simulation.require
    held = [c for g in world.groups.values() for i in g.instances.values() for c in i.containers]
    require({c.name for c in held} == world.containers.keys(), "a container has no instance")
    require(world.state.phase not in ENDED or not held, "an app that has ended has containers")
    for group in world.groups.values():
        role, name, fresh = group.role, group.name, Group(group.saved)
        fresh.related, fresh.has_addresses = group.related, group.has_addresses
        for index in group.instances:
            tally(world, fresh, index)
        kept = vars(group)
        for key, members in vars(fresh).items():
            if type(members) is set and members != kept[key]:
                require(False, f"{name}'s {key} is out of date")
        if not group.saved.removed:
            require(len(group.wanted) == role.count, f"{name} wants the wrong number")
        for instance in group.instances.values():
            live = [c for c in instance.containers if c.phase >= Phase.STARTING and c.holds_data]
            require(len(live) < 2, f"{name}.{instance.index} has data in two containers")
        if role.spread:
            own = (c for c in held if c.role == name and c.revision == role.revision)
            places = Counter(
                getattr(c.grant, role.spread)
                for c in own
                if c.grant and not (c.standby and c.phase is Phase.GRANTED)
            )
            require(max(places.values(), default=0) < 2, f"two of {name} share a {role.spread}")


def check_converged(simulation: Simulation) -> str | None:
    """What still differs between the plan and what really runs, if anything."""
    status = simulation.status()
    state = simulation.recorded()
    if status.state not in ("running", *ENDED) or (state.rollout and not state.rollout.over):
        return f"it is still {status.state}: {status.progress()}"
    expected = 0
    for name, group in state.groups.items() if status.state == "running" else ():
        for index, instance in group.instances.items():
            copies = simulation.running(name, index)
            wanted = instance.wanted and not instance.outcome
            if len(copies) != wanted or (wanted and not copies[0].ready):
                return f"{name}.{index} has {len(copies)} programs running: {status.progress()}"
            expected += wanted
            if wanted and (problem := _out_of_date(simulation, copies[0], group.role)):
                return f"{name}.{index} has {problem}"
    manager = simulation.manager
    if len(manager.grants) != expected or manager.scheduler.waiting:
        return f"the manager holds {[*manager.grants]}, and {[*manager.scheduler.waiting]} wait"
    return None


def _out_of_date(simulation: Simulation, container: SimulatedContainer, role: Role) -> str | None:
    assert container.start
    if container.start.revision != role.revision:
        rollout = simulation.recorded().rollout
        # One that failed before the app had ever worked has nothing to go back to, and halts.
        halted = rollout and rollout.failure and not (rollout.reverted or rollout.previous)
        return None if halted else "an old revision"
    for other in role.refers if role.on_change != "ignore" and not role.is_job else ():
        real = {
            (c.start.index, c.grant.host, str(c.ports))
            for c in simulation.running(other)
            if c.start
        }
        told = {(a.index, a.host, str(a.ports)) for a in container.start.views[other]}
        if real != told:
            return f"the wrong addresses for {other}"
    return None
