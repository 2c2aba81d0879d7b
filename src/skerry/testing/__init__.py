"""A simulated cluster on a virtual clock, for testing drivers and specs without processes."""

from skerry.testing.drivers import SimulatedCluster, run
from skerry.testing.manager import Faults
from skerry.testing.scenarios import simulate
from skerry.testing.simulation import Simulation, SimulationFailure

__all__ = ["Faults", "SimulatedCluster", "Simulation", "SimulationFailure", "run", "simulate"]
