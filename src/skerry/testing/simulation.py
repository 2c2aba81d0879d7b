"""The real core, run against a simulated cluster on a virtual clock."""

import heapq
import itertools
import random
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, get_args

import msgspec

from skerry import clusters
from skerry.core import effects, facts, report
from skerry.core.fleet import Fleet
from skerry.core.orders import flexing
from skerry.core.state import State
from skerry.model.errors import UsageError, suggest
from skerry.model.exits import Cause, Exit
from skerry.model.resources import Host
from skerry.model.roles import Grant, Limits, Plan, Role
from skerry.model.status import ENDED, Status
from skerry.testing import invariants
from skerry.testing.instances import Behaviour, SimulatedContainer
from skerry.testing.manager import Faults, Manager

if TYPE_CHECKING:
    from skerry.spec.loading import SpecSource

_ATTEMPTS = 1000


class SimulationFailure(AssertionError):
    pass


def virtual_hosts(cluster: str) -> Sequence[Host]:
    hosts: Sequence[Host] = getattr(clusters.resolve(cluster), "hosts", ())
    return hosts


class Simulation:
    """Runs a spec with no process and no waiting. One seed fixes all that happens.

    The cluster is written as a local one is. A role's program serves, or finishes if it is a job,
    unless `behaviours` says otherwise. With `checked`, the state is recorded and the invariants are
    checked after every step.
    """

    def __init__(
        self,
        cluster: str = "local?hosts=3",
        *,
        seed: int = 0,
        faults: Faults | None = None,
        checked: bool = True,
    ) -> None:
        self.seed, self.chance, self.now = seed, random.Random(seed), 1_000_000.0
        self.cluster = clusters.resolve(cluster)
        self.manager = Manager(
            virtual_hosts(cluster), self.chance, self.after, self.tell, self._launch, self._kill
        )
        self.manager.faults = faults or Faults()
        self.containers: dict[str, SimulatedContainer] = {}
        self.fleet: Fleet | None = None  # None while the driver is dead
        self.effects: list[effects.Effect] = []  # all that were carried out, if `checked`
        self.data: dict[tuple[str, int], list[str]] = {}  # the hosts where each instance has some
        self._checked = checked
        self._behaviours: dict[str, Behaviour] = {}  # by revision
        self._roles = Plan().roles
        self._record = msgspec.json.encode(State())
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._ports_in_use: Counter[tuple[str, int]] = Counter()
        self._next_port = itertools.count(20_000)
        self._story: deque[object] = deque(maxlen=40)

    # What a user does. Each returns once it is recorded.

    def start(self, spec: "SpecSource | None" = None, **behaviours: Behaviour) -> None:
        """With no spec, start again as it last was."""
        state = self.recorded()
        assert state.phase in ENDED, "the app is already running"
        if spec is not None:
            Fleet(state).step(facts.Planned(self._plan(spec, behaviours)), self.now)
        state.begin(self.now)
        self._record, self.fleet = msgspec.json.encode(state), None
        self._restart_driver()

    def upgrade(self, spec: "SpecSource", **behaviours: Behaviour) -> None:
        self._insist(facts.Planned(self._plan(spec, behaviours)))

    def flex(self, role: str, count: int | str) -> None:
        relative = str(count).startswith(("+", "-"))
        self._insist(flexing(self.recorded(), role, int(count), relative, self._limits))

    def stop(self) -> None:
        self._insist(facts.Ending())

    def status(self) -> Status:
        fleet = self.fleet or Fleet(self.recorded())
        return report.status(fleet.world, "simulated", self.now, detailed=True)

    # What befalls it.

    def end_instance(self, role: str, index: int, cause: Cause = Cause.OWN_FAULT) -> None:
        if not (running := self.running(role, index)):
            raise UsageError(f"{role}.{index} is not running")
        for container in running:
            container.end(Exit(cause, "was ended by the simulation"))

    def kill_driver(self, for_seconds: float | None = None) -> None:
        if self.fleet:
            self.fleet = None
            self._story.append("the driver is killed")
            for container in self.containers.values():
                container.disconnect()
            self.after(for_seconds or self.chance.uniform(0.1, 5), self._restart_driver)

    def lose_host(self, host: str) -> None:
        self.manager.lose_host(host)

    def cut_off_host(self, host: str) -> None:
        """Its containers run on, but neither the driver nor the manager can reach them."""
        self.manager.cut_off_host(host)
        for container in self.containers.values():
            if container.grant.host == host:
                container.disconnect()

    def restore_host(self, host: str) -> None:
        self.manager.restore_host(host)

    def heal(self) -> None:
        """End every fault."""
        self.manager.faults = Faults(ignores_spread=self.manager.faults.ignores_spread)
        self.manager.silent = False
        for host in sorted(self.manager.scheduler.down):
            self.restore_host(host)

    # Time.

    def run(self, seconds: float, until: Callable[[], object] | None = None) -> bool:
        """Let time pass. Returns early, with True, as soon as `until()` holds."""
        end = self.now + seconds
        while not (until and until()):
            alarm = self.fleet.deadline if self.fleet else None
            due = self._agenda[0][0] if self._agenda else end + 1
            if alarm is not None and alarm < due and alarm <= end:
                self.now = max(self.now, alarm)
                self.tell(facts.Tick())
            elif due <= end:
                self.now, _, action = heapq.heappop(self._agenda)
                action()
            else:
                self.now = end
                return False
        return True

    def running(self, role: str, index: int | None = None) -> list[SimulatedContainer]:
        """The programs that really run, whatever the driver believes."""
        return [
            each
            for each in self.containers.values()
            if each.running and each.start and each.start.role == role
            if index in (None, each.start.index)
        ]

    def recorded(self) -> State:
        if self.fleet and not self._checked:
            self._record = msgspec.json.encode(self.fleet.world.state)
        return msgspec.json.decode(self._record, type=State)

    def require(self, holds: object, problem: str) -> None:
        if not holds:
            raise SimulationFailure(f"{problem}\n{self._replay()}")

    def _replay(self) -> str:
        story = "".join(f"\n  {entry}" for entry in self._story)
        return f"replay it with seed={self.seed}; last came:{story}"

    # For the manager and the containers.

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action))

    def tell(self, fact: facts.Fact) -> bool:
        """Returns whether the driver lived to record it."""
        if (fleet := self.fleet) is None:
            return False
        self._story.append(f"{self.now:.3f} {fact}" if self._checked else fact)
        try:
            decided = fleet.step(fact, self.now)
        except Exception as error:
            error.add_note(self._replay())
            raise
        if self._dies():
            return False
        if self._checked:
            self._record = msgspec.json.encode(fleet.world.state)
            invariants.check_state(self, fleet)
        for effect in decided:
            if self._dies():
                break
            self._apply(effect)
        return True

    def choose_ports(self, container: SimulatedContainer, order: effects.Prepare) -> dict[str, int]:
        host, ports = container.grant.host, {}
        for name, fixed in order.ports:
            old = order.preferred.get(name)
            is_free = (
                old
                and not self._ports_in_use[host, old]
                and self.chance.random() > self.manager.faults.lost
            )
            ports[name] = fixed or (old if is_free and old else next(self._next_port))
            self._ports_in_use[host, ports[name]] += 1
        return ports

    def takes_signals(self, name: str) -> bool:
        return any(role.name == name and role.on_change == "signal" for role in self._roles)

    def on_start(self, container: SimulatedContainer) -> tuple[bool, Behaviour]:
        """Whether its data folder is new, and what its program does."""
        start = container.start
        assert start
        role = next(role for role in self._roles if role.revision == start.revision)
        if self._checked:
            invariants.check_start(self, container, role)
        hosts = self.data.setdefault((start.role, start.index), []) if role.holds_data else []
        if is_new := role.holds_data and container.grant.host not in hosts:
            hosts.append(container.grant.host)
        return is_new, self._behaviours.get(start.revision, "finishes" if role.is_job else "serves")

    def _plan(self, spec: SpecSource, behaviours: Mapping[str, Behaviour]) -> Plan:
        from skerry.spec.loading import Loaded

        plan = Loaded(spec).compile("always", b"", self._limits).plan
        names = [role.name for role in plan.roles]
        for name, behaviour in behaviours.items():
            for word, valid in (name, names), (behaviour, get_args(Behaviour.__value__)):
                if word not in valid:
                    raise UsageError(f"{name}={behaviour!r} is not valid", fix=suggest(word, valid))
        self._roles = (*plan.roles, *self._roles)
        self._behaviours |= {
            r.revision: behaviours[r.name] for r in plan.roles if r.name in behaviours
        }
        return plan

    def _limits(self, role: Role) -> Limits:
        return msgspec.structs.replace(self.cluster.limits(role), one_network=False)

    def _insist(self, fact: facts.Fact) -> None:
        for _ in range(_ATTEMPTS):
            if self.tell(fact):
                return
            self.run(1)
        self.require(False, f"no driver took {fact}")

    def _dies(self) -> bool:
        if self.chance.random() < self.manager.faults.driver_killed:
            self.kill_driver()
        return self.fleet is None

    def _restart_driver(self) -> None:
        if self.fleet is None:
            self.fleet = Fleet(self.recorded())
            self.tell(facts.Resumed())

    def _apply(self, effect: effects.Effect) -> None:
        if self._checked:
            self.effects.append(effect)
            self._story.append(f"    {effect}")
        match effect:
            case effects.Request(asks, gang):
                self.manager.request(asks, gang=gang)
            case effects.Launch(name):
                self.manager.launch(name)
            case effects.Release(name):
                self.manager.release(name)
            case effects.Survey(number):
                self.manager.survey(number)
            case effects.Summon(name) if name in self.containers:
                self.containers[name].connect()
            case effects.Prepare(grant) | effects.Start(grant=grant) | effects.Stop(grant):
                if container := self.containers.get(grant.container):
                    container.obey(effect)

    def _launch(self, grant: Grant) -> None:
        if grant.container not in self.containers:
            container = self.containers[grant.container] = SimulatedContainer(self, grant)
            fleet = self.fleet  # it has only this driver's address
            self.after(
                self.chance.random(), lambda: container.connect() if self.fleet is fleet else None
            )

    def _kill(self, name: str) -> None:
        if container := self.containers.pop(name, None):
            container.vanish()
            self._ports_in_use.subtract(
                (container.grant.host, n) for n in (container.ports or {}).values()
            )
