"""A simulated container: its supervisor, and a program that does as it is told to."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from skerry.core import effects, facts
from skerry.model.exits import Cause, Exit
from skerry.model.roles import Grant

if TYPE_CHECKING:
    from skerry.testing.simulation import Simulation

type Behaviour = Literal["serves", "finishes", "crashes", "hangs"]
type Order = effects.Prepare | effects.Start | effects.Stop

READY_LIMIT_SECONDS = 60.0
_LATENCY_SECONDS = 0.005


class SimulatedContainer:
    def __init__(self, simulation: Simulation, grant: Grant) -> None:
        self.grant = grant
        self.start: effects.Start | None = None
        self.running = self.ready = False
        self.linked = False
        self.ports: dict[str, int] | None = None
        self.exit: Exit | None = None
        self._simulation = simulation
        self._link = 0  # counts links, so that what was sent on a broken one is lost
        self._new_data = self._gone = self._ending = False

    def connect(self) -> None:
        simulation = self._simulation
        if not (self._gone or self.linked or self.grant.host in simulation.manager.cut_off):
            self.linked = True
            self._send(facts.Connected(self.grant.supervisor, self.grant.supervisor))
            self._report()

    def disconnect(self) -> None:
        if self.linked:
            self.linked, self._link = False, self._link + 1
            simulation = self._simulation
            simulation.after(0, lambda: simulation.tell(facts.Silent(self.grant.supervisor)))

    def vanish(self) -> None:
        self._gone, self.running, self.ready = True, False, False
        self.disconnect()

    def obey(self, order: Order) -> None:
        self._over_link(lambda: self._obey(order))

    def end(self, exit: Exit) -> None:
        if not (self.exit or self._gone):
            self.exit, self.running, self.ready = exit, False, False
            self._report()

    def _obey(self, order: Order) -> None:
        match order:
            case _ if self.exit:
                pass
            case effects.Prepare() if self.ports is None:
                self.ports = self._simulation.choose_ports(self, order)
            case effects.Start() if self.start is None:
                self._begin(order)
            case effects.Start() if self.ready and self._simulation.takes_signals(order.role):
                self.start = order
            case effects.Stop(_, grace_seconds) if not self._ending:
                self._ending, self.ready = True, False
                self._later(grace_seconds, lambda: self.end(Exit(Cause.STOPPED, "was stopped")))
                return
        self._report()

    def _begin(self, start: effects.Start) -> None:
        self.start, self.running = start, True
        self._new_data, behaviour = self._simulation.on_start(self)
        if behaviour == "crashes":
            self._later(0.1, lambda: self.end(Exit(Cause.OWN_FAULT, "exited with status 1", 1)))
        elif behaviour != "hangs":
            self._later(2, self._become_ready)
        elif start.on_trial:
            late = Exit(Cause.OWN_FAULT, "was not ready in time", timed_out=True)
            self._simulation.after(READY_LIMIT_SECONDS, lambda: self.end(late))
        if behaviour == "finishes":
            self._later(20, lambda: self.end(Exit(Cause.FINISHED, "exited with status 0", 0)))

    def _become_ready(self) -> None:
        if self.running and not self._ending:
            self.ready = True
            self._report()

    def _report(self) -> None:
        name, supervisor = self.grant.container, self.grant.supervisor
        if self.exit:
            self._send(facts.Reported(supervisor, facts.Ended(name, self.exit)))
        elif self.start:
            alive = facts.Alive(name, 1, self.ready, "", self.start.seen, self._new_data)
            self._send(facts.Reported(supervisor, alive))
        elif self.ports is not None:
            self._send(facts.Reported(supervisor, facts.Prepared(name, self.ports)))

    def _send(self, fact: facts.Fact) -> None:
        self._over_link(lambda: self._simulation.tell(fact))

    def _over_link(self, arrive: Callable[[], object]) -> None:
        link = self._link
        if self.linked:
            self._simulation.after(
                _LATENCY_SECONDS, lambda: arrive() if self._link == link else None
            )

    def _later(self, most_seconds: float, action: Callable[[], object]) -> None:
        self._simulation.after(self._simulation.chance.random() * most_seconds, action)
