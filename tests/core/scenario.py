"""Short ways to set up a simulation and to see what the core did in it."""

from skerry.core import effects
from skerry.testing import Simulation


def spec(**roles):
    return {
        "name": "app",
        "roles": {name: {"command": "run"} | role for name, role in roles.items()},
    }


def started(cluster="local?hosts=3", **roles):
    simulation = Simulation(cluster)
    simulation.start(spec(**roles))
    simulation.run(12)
    simulation.effects.clear()
    return simulation


def instances(simulation, role):
    return simulation.status().roles[role].instances


def hosts(simulation, role):
    return [instance.host for instance in instances(simulation, role)]


def states(simulation, role):
    return [instance.state for instance in instances(simulation, role)]


def asks(simulation):
    return [a for e in simulation.effects if isinstance(e, effects.Request) for a in e.asks]


def did(simulation, seconds=15):
    """The requests, starts, stops and releases since the last call, once this time has passed."""
    simulation.run(seconds)
    words = []
    for effect in simulation.effects:
        match effect:
            case effects.Request(asked):
                words += [f"ask {_instance(ask.container)}" for ask in asked]
            case effects.Start(grant=grant) | effects.Stop(grant):
                words.append(f"{type(effect).__name__.lower()} {_instance(grant.container)}")
            case effects.Release(container):
                words.append(f"release {_instance(container)}")
    simulation.effects.clear()
    return words


def _instance(container):
    return container.rpartition("-")[0]
