"""Random apps, changes and faults, all drawn from one seed."""

import random
from typing import Any

from skerry.model.exits import Cause
from skerry.model.status import ENDED
from skerry.testing import invariants
from skerry.testing.instances import Behaviour
from skerry.testing.manager import Faults
from skerry.testing.simulation import Simulation

_HOSTS = 5
_MOST_INSTANCES = 4
_MAY_BE_EMPTY = ("proxy", "extra")  # so a bad upgrade of one could not be found out
_HEALING_SECONDS = 3600


def simulate(seed: int) -> Simulation:
    """Safety is checked under faults, and then convergence once they have ended."""
    chance = random.Random(seed)
    lost, late, repeated = (chance.choice([0, 0, 0.02, 0.2]) for _ in range(3))
    killed, careless = chance.choice([0, 0.005, 0.03]), chance.random() < 0.3
    faults = Faults(lost, late, repeated, driver_killed=killed, ignores_spread=careless)
    simulation = Simulation(f"local?hosts={_HOSTS}&racks={_HOSTS}&cpus=6", seed=seed, faults=faults)
    roles = _roles(chance)
    simulation.start({"name": "app", "roles": roles})
    for version in range(chance.randint(3, 12)):
        simulation.run(chance.choice([0.01, 0.5, 5, 60]))
        if simulation.recorded().phase in ENDED:
            simulation.start()
        elif chance.random() < 0.45:
            _change(simulation, chance, roles, version)
        else:
            _harm(simulation, chance)
    simulation.heal()
    _converge(simulation)
    simulation.stop()
    _converge(simulation)
    return simulation


def _converge(simulation: Simulation) -> None:
    for _ in range(_HEALING_SECONDS // 30):
        simulation.run(30)
        if not (problem := invariants.check_converged(simulation)):
            return
    simulation.require(False, f"it did not converge: {problem}")


def _roles(chance: random.Random) -> dict[str, dict[str, Any]]:
    store: dict[str, Any] = {
        "command": "db ${instance.data}",
        "placement": chance.choice(["strict", "sticky"]),
    }
    if chance.random() < 0.5:
        store["env"] = {"PEERS": "${roles.store.main}"}
    web: dict[str, Any] = {
        "command": "web ${roles.store.main}",
        "after": ["store"] * chance.randrange(2),
    }
    web["upgrade"] = chance.choice([{}, {"surge": 2}, {"unavailable": 2}, {"unavailable": 0}])
    web["placement"] = chance.choice(["anywhere", "anywhere", "sticky"])
    proxy = {
        "command": "proxy ${roles.web.main}",
        "on_change": chance.choice(["SIGHUP", "restart"]),
    }
    roles: dict[str, dict[str, Any]] = {"store": store, "web": web, "proxy": proxy}
    for role in roles.values():
        role |= {
            "ports": ["main"],
            "instances": chance.randint(1, 3),
            "gang": chance.random() < 0.2,
        }
        role["spread"] = chance.choice([None, "host", "rack"])
    if chance.random() < 0.3:
        roles["migrate"] = {"command": "migrate", "restart": "on-failure", "after": ["store"]}
        roles["web"]["after"] = ["migrate"]
    return roles


def _change(
    simulation: Simulation, chance: random.Random, roles: dict[str, Any], version: int
) -> None:
    name = chance.choice(sorted(roles))
    match chance.choice(["flex", "flex", "upgrade", "upgrade", "bad upgrade", "extra", "stop"]):
        case "flex" if name in {role.name for role in simulation.recorded().plan.roles}:
            count = chance.randint(name not in _MAY_BE_EMPTY, _MOST_INSTANCES)
            simulation.flex(name, count)
            recorded = simulation.recorded().groups[name].role.count
            simulation.require(recorded == count, "a flex that was confirmed is lost")
        case "upgrade":
            roles[name] = roles[name] | {"env": roles[name].get("env", {}) | {"VERSION": version}}
            simulation.upgrade({"name": "app", "roles": roles})
        case "bad upgrade" if (
            simulation.recorded().phase == "running" and name not in _MAY_BE_EMPTY
        ):
            bad = roles[name] | {"command": f"{roles[name]['command']} --bad={version}"}
            behaviour: Behaviour = "crashes" if name == "migrate" or version % 2 else "hangs"
            if simulation.recorded().groups.get(name):
                simulation.upgrade(
                    {"name": "app", "roles": roles | {name: bad}}, **{name: behaviour}
                )
        case "extra":
            if not roles.pop("extra", None):
                roles["extra"] = {"command": "extra", "instances": 2}
            simulation.upgrade({"name": "app", "roles": roles})
        case "stop":
            simulation.stop()


def _harm(simulation: Simulation, chance: random.Random) -> None:
    host, later = f"host-{chance.randint(1, _HOSTS)}", chance.choice([1, 20, 100])
    victims = [each.start for each in simulation.containers.values() if each.start and each.running]
    match chance.choice(["crash", "preempt", "host", "cut", "link", "driver", "manager"]):
        case "crash" | "preempt" as how if victims:
            victim = chance.choice(victims)
            cause = Cause.OWN_FAULT if how == "crash" else Cause.PREEMPTED
            simulation.end_instance(victim.role, victim.index, cause)
        case "host" | "cut" as how:
            simulation.lose_host(host) if how == "host" else simulation.cut_off_host(host)
            simulation.after(later, lambda: simulation.restore_host(host))
        case "link" if victims:
            simulation.containers[chance.choice(victims).grant.container].disconnect()
        case "driver":
            simulation.kill_driver()
        case "manager":
            simulation.manager.silent = True
            simulation.after(later, lambda: setattr(simulation.manager, "silent", False))
