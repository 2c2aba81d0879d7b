"""Running a real driver function on simulated evaluators."""

import asyncio
import itertools
import random
import selectors
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Self

from skerry import clusters
from skerry.clusters.base import Allocator, Cluster, Report, Site
from skerry.clusters.local.spawn import new_door
from skerry.driver import Driver, Evaluator
from skerry.model.errors import UsageError
from skerry.model.exits import Cause, Exit
from skerry.model.roles import Ask, Grant, Limits, Role
from skerry.testing.evaluators import SimulatedEvaluator
from skerry.testing.manager import Faults, Manager
from skerry.testing.simulation import virtual_hosts
from skerry.wire.messages import Invitation


class SimulatedCluster(Cluster):
    """Its hosts are written as a local cluster's are. One seed fixes all that happens.

    `preemptions` is the chance that an evaluator is taken away as each task starts.
    """

    runs_images = needs_tls = False

    def __init__(
        self,
        hosts: str = "local",
        *,
        seed: int = 0,
        preemptions: float = 0.0,
        faults: Faults | None = None,
    ) -> None:
        self.seed, self.preemptions, self.faults = seed, preemptions, faults or Faults()
        self.hosts = virtual_hosts(hosts)
        self._like = clusters.resolve(hosts)

    def __str__(self) -> str:
        return f"simulated {self._like}"

    def kill(self, evaluator: Evaluator, cause: Cause = Cause.OWN_FAULT) -> None:
        for each in list(self._allocator.evaluators.values()):
            if each.pid == evaluator.pid:
                each.end(Exit(cause, "was ended by the simulation"))

    def lose_host(self, host: str) -> None:
        self._allocator.manager.lose_host(host)

    def restore_host(self, host: str) -> None:
        self._allocator.manager.restore_host(host)

    def limits(self, role: Role) -> Limits:
        return self._like.limits(role)

    def allocator(
        self, site: Site | None = None, *, commands: bool = False, lasting: bool = False
    ) -> Allocator:
        self._allocator = _Allocator(self)
        return self._allocator

    @classmethod
    def parse(cls, address: str, options: Mapping[str, str]) -> Self:
        raise UsageError("a simulated cluster has no string form")

    def site(self, name: str) -> Site:
        raise UsageError("a simulated cluster has no named apps", fix="use testing.Simulation")

    def app_names(self) -> list[str]:
        return []


class _Allocator(Allocator):
    shares_folders = shares_variables = False

    def __init__(self, cluster: SimulatedCluster) -> None:
        self.listen_on = new_door()
        self.evaluators: dict[str, SimulatedEvaluator] = {}
        self._cluster, self._chance = cluster, random.Random(cluster.seed)
        self._pids = itertools.count(1 << 30)  # which no real process has

    async def open(
        self, invitation: Invitation, report: Report, held: Sequence[tuple[str, Grant]]
    ) -> None:
        after = asyncio.get_running_loop().call_later
        hosts, self._invitation = self._cluster.hosts, invitation
        self.manager = Manager(hosts, self._chance, after, report, self._launch, self._kill)
        self.manager.faults = self._cluster.faults

    def request(self, asks: Sequence[Ask], *, gang: bool) -> None:
        self.manager.request(asks, gang=gang)

    def launch(self, container: str) -> None:
        self.manager.launch(container)

    def release(self, container: str, *, unresponsive: bool) -> None:
        self.manager.release(container)

    def survey(self, number: int) -> None:
        self.manager.survey(number)

    async def close(self, failure: str | None) -> None:
        for container in list(self.evaluators):
            self._kill(container)

    def _launch(self, grant: Grant) -> None:
        if grant.container not in self.evaluators:
            self.evaluators[grant.container] = SimulatedEvaluator(
                grant,
                next(self._pids),
                self._invitation,
                preempted=lambda: self._chance.random() < self._cluster.preemptions,
            )

    def _kill(self, container: str) -> None:
        if evaluator := self.evaluators.pop(container, None):
            evaluator.vanish()


class _Leaping(selectors.DefaultSelector):
    """Moves the clock on, where it would have waited."""

    now = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if not (events := super().select(None if timeout is None else 0)):
            self.now += timeout or 0
        return events


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._leaping = _Leaping()
        super().__init__(self._leaping)

    def time(self) -> float:
        return self._leaping.now


def run[T](
    function: Callable[..., Awaitable[T]],
    /,
    *args: Any,
    cluster: SimulatedCluster | str = "local",
    timeout: float = 3600,
) -> T:
    """As `skerry.run`, with tasks run in this process. `timeout` is in virtual seconds."""
    simulated = SimulatedCluster(cluster) if isinstance(cluster, str) else cluster

    async def main() -> T:
        async with Driver(simulated) as driver, asyncio.timeout(timeout):
            return await function(driver, *args)

    with asyncio.Runner(loop_factory=_VirtualLoop) as runner:
        try:
            return runner.run(main())
        except Exception as error:
            error.add_note(f"replay it with seed={simulated.seed}")
            raise
