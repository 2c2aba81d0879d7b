"""An app's containers on YARN. The driver is its ApplicationMaster."""

import asyncio
import contextlib
import itertools
import math
import os
import sys
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from skerry import yarn
from skerry.clusters.base import Allocator, Report
from skerry.clusters.chores import Chores
from skerry.clusters.shipments import DRIVER
from skerry.clusters.yarn import asking, attaching, shipping
from skerry.clusters.yarn.attaching import INVITATION_SECRET
from skerry.clusters.yarn.launching import Launcher
from skerry.clusters.yarn.tokens import Issuer
from skerry.core import facts
from skerry.model.errors import SkerryError, UsageError
from skerry.model.exits import Cause, Exit
from skerry.model.resources import MIB
from skerry.model.roles import Ask, Grant
from skerry.wire.addresses import as_number
from skerry.wire.messages import Invitation

if TYPE_CHECKING:
    from skerry.clusters.yarn import Yarn
    from skerry.clusters.yarn.site import YarnSite

_QUICK_SECONDS = 0.02
_IDLE_SECONDS = 1.0
_PATIENCE_SECONDS = 1.0  # before a request counts as waiting
_NODES_SECONDS = 2.0
_SLOWEST_NODES_SECONDS = 30.0
_HEADROOM_SECONDS = 10.0  # it reads as zero until the scheduler has looked at the app
_RECOVERY_SECONDS = 30.0  # for a restarted ResourceManager to hear of an old container
_SIGKILL_SECONDS = 0.1  # a node kills a quarter of a second after it has asked


class _Wanted(Struct):
    ask: Ask
    size: yarn.Resource
    since: float
    number: int | None = None  # of its request, while YARN has one
    strict: bool = False
    choose_at: float = math.inf  # when to choose its hosts again, if they were our choice
    ask_at: float = 0.0  # not before, since it was too large for the nodes that were up


class YarnAllocator(Allocator):
    def __init__(
        self, cluster: Yarn, site: YarnSite | None, *, commands: bool, lasting: bool
    ) -> None:
        self._cluster, self._site, self._session = cluster, site, cluster.session
        self._program, self._lasting = "command_child" if commands else "worker", lasting
        here = self._session.own_address() if self._managed else cluster.own_address()
        self.listen_on = f"tls:{here}"
        self.shares_folders, self.shares_variables = cluster.environment == "shared", False
        self._wanted: dict[str, _Wanted] = {}
        self._by_number: dict[int, str] = {}
        self._grants: dict[str, Grant] = {}
        self._by_supervisor: dict[str, str] = {}
        self._unlaunched: dict[str, tuple[yarn.Container, Ask]] = {}
        self._launcher = Launcher(self._session)
        self._issuer = Issuer(self._session, site.store if site else None)
        self._masters: AsyncIterator[yarn.ApplicationMaster] | None = None
        self._roles: dict[str, int] = {}
        self._nodes, self._nodes_at = asking.Nodes(), -math.inf
        self._master: yarn.ApplicationMaster | None = None
        self._failure: SkerryError | None = None
        self._busy_at = self._explained_at = 0.0
        self._wake = asyncio.Event()
        self._chores = Chores(self._fail)
        self._stack = contextlib.AsyncExitStack()

    @property
    def _managed(self) -> bool:
        return self._site is not None and self._site.is_master

    async def open(
        self, invitation: Invitation, report: Report, held: Sequence[tuple[str, Grant]]
    ) -> None:
        self._report, self._loop = report, asyncio.get_running_loop()
        self._invitation = replace(invitation, single=True, grace_seconds=_SIGKILL_SECONDS)
        await asyncio.to_thread(self._session.maximum, self._cluster.queue)
        if self._site:
            self._shipment = await asyncio.to_thread(self._site.shipments.of, DRIVER)
            self.settings = self._shipment.settings
        else:
            self.settings = self._cluster.settings
            self._runtime = await asyncio.to_thread(self._cluster.runtime, None)
        for _, grant in held:
            self._hold(grant)
        # A pool's application is made by its first request, so that a bad one leaves none.
        if self._site:
            await self._register()
        self._chores.start(self._beat())

    def request(self, asks: Sequence[Ask], *, gang: bool) -> None:
        for ask in asks:
            if self._failure:
                self._refuse(ask.container, self._failure)
            elif ask.container not in self._wanted and ask.container not in self._grants:
                size = asking.resource_of(self._cluster.sized(ask.resources))
                self._wanted[ask.container] = _Wanted(ask, size, self._loop.time())
        self._hurry()

    def launch(self, container: str) -> None:
        if unlaunched := self._unlaunched.pop(container, None):
            self._chores.start(self._launch(*unlaunched))

    def release(self, container: str, *, unresponsive: bool) -> None:
        if wanted := self._wanted.pop(container, None):
            self._withdraw(wanted)
        elif (grant := self._grants.get(container)) and self._master:
            self._unlaunched.pop(container, None)
            self._master.release(yarn.ContainerId.parse(grant.supervisor))
            if not unresponsive:
                self._drop(container)
        self._hurry()

    def survey(self, number: int) -> None:
        self._report(facts.Surveyed(number, tuple(self._grants.values()), frozenset(self._wanted)))

    def suspect(self) -> None:
        self._hurry()

    async def close(self, failure: str | None) -> None:
        await self._chores.close()
        async with self._stack:
            if self._master and not (self._managed or self._failure):
                status = yarn.FinalStatus.FAILED if failure else yarn.FinalStatus.SUCCEEDED
                if self._site:
                    await asyncio.to_thread(self._site.linger)
                with contextlib.suppress(yarn.HadoopError):
                    await self._master.finish(status, failure or "")

    async def _register(self) -> None:
        cluster, site, first = self._cluster, self._site, self._master is None
        if site and site.is_master:
            master, registration = await site.register()
        else:
            if not self._masters:
                if not site:
                    self._shipment = await self._session.ask(shipping.ship(cluster, self._runtime))
                name = site.name if site else os.path.basename(sys.argv[0]) or "python"
                tags = site.tags if site else ()
                attached = attaching.attached(cluster, name, self._shipment, tags)
                self._masters = await self._stack.enter_async_context(attached)
            master = await anext(self._masters)
            registration = await master.register(str(self.listen_on).removeprefix("tls:"))
            if site:
                await asyncio.to_thread(site.lock.release)
        self._master, self._registration, self._resyncs = master, registration, 0
        self._registered_at = self._loop.time()
        self._numbers = itertools.count(master.attempt.number << 32)  # never an earlier attempt's
        for wanted in self._wanted.values():
            wanted.number = None
        self._recover(registration.recovered)
        self._chores.start(self._audit())
        if first:
            self._chores.start(self._session.ask(self._issuer.renew_regularly()))

    async def _beat(self) -> None:
        if not self._master:
            await self._wake.wait()
            await self._register()
        while True:
            assert self._master
            self._wake.clear()
            await self._send_requests()
            try:
                self._take(await self._master.allocate())
            except yarn.AttemptEnded:
                if self._managed:
                    raise
                await self._register()
            idle = self._loop.time() - self._busy_at
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(_QUICK_SECONDS + idle / 20, _IDLE_SECONDS)):
                    await self._wake.wait()

    async def _audit(self) -> None:
        """YARN says nothing of a container that ended while it had no master or manager to tell.

        The wait is YARN's own for a silent node, which may yet report the container.
        """
        held, config = dict(self._grants), self._session.config
        expiry_ms = config.get_int("yarn.nm.liveness-monitor.expiry-interval-ms", 600_000)
        while held:
            await asyncio.sleep(expiry_ms / 1000 if self._resyncs else _RECOVERY_SECONDS)
            assert self._master
            with contextlib.suppress(yarn.HadoopError):
                live = await self._session.ask(
                    self._session.client.containers(self._master.attempt)
                )
                for name, grant in held.items():
                    known = yarn.ContainerId.parse(grant.supervisor) in live
                    if name in self._grants and not known:
                        self._end(name, Exit(Cause.HOST_LOST, "is no longer known to YARN"))
                return

    async def _send_requests(self) -> None:
        assert self._master
        now = self._loop.time()
        unsent = [w for w in self._wanted.values() if w.number is None and w.ask_at <= now]
        pause = min(_NODES_SECONDS + (now - self._busy_at) / 10, _SLOWEST_NODES_SECONDS)
        if self._wanted and now - self._nodes_at > pause:
            self._nodes_at = now
            with contextlib.suppress(yarn.HadoopError):  # the last list will do
                reports = await self._session.ask(self._session.client.nodes())
                self._nodes = asking.Nodes(reports, counts_vcores=self._registration.counts_vcores)
        # The blacklist is the whole app's, so it can hold only what every waiting request avoids.
        avoided = [wanted.ask.where.avoid_hosts for wanted in self._wanted.values()]
        blacklist = frozenset.intersection(*avoided) if avoided else frozenset[str]()
        self._master.set_blacklist(blacklist)
        peers: dict[str, Counter[str]] = {}
        for wanted in (each for each in unsent if each.ask.container in self._wanted):
            ask, number = wanted.ask, next(self._numbers)
            role = self._roles.setdefault(ask.role, len(self._roles) + 1)
            strict = wanted.strict or ask.where.avoid_hosts != blacklist
            if ask.spread and ask.role not in peers:
                peers[ask.role] = self._places_of(ask)
            taken = peers.get(ask.role, Counter())
            if request := self._nodes.request(ask, number, role, wanted.size, taken, strict=strict):
                try:
                    self._master.request(request)
                except UsageError as error:
                    self._refuse(ask.container, error)
                    continue
                wanted.number, self._by_number[number] = number, ask.container
                narrowed = self._nodes.narrows(ask, wanted.size, request)
                wanted.choose_at = now + pause if narrowed else math.inf

    def _take(self, update: yarn.Update) -> None:
        assert self._master
        now = self._loop.time()
        self._recover(update.recovered)
        if update.nodes:
            self._nodes_at = -math.inf
        for number, reason in update.refused.items():
            if wanted := self._wanted.get(self._by_number.pop(number, "")):
                # It fitted at registration. YARN lowers the limit while its largest nodes are down.
                if "greater than maximum allowed allocation" in reason:
                    pause = min(_NODES_SECONDS + (now - wanted.since) / 10, _SLOWEST_NODES_SECONDS)
                    wanted.number, wanted.ask_at = None, now + pause
                else:
                    self._refuse(wanted.ask.container, SkerryError(reason))
        for granted in update.granted:
            self._granted(granted)
        for status in update.ended:
            if container := self._by_supervisor.get(str(status.id)):
                self._end(container, asking.exit_for(status.exit_status, status.diagnostics))
        if self._master.resyncs > self._resyncs:
            self._resyncs = self._master.resyncs
            self._chores.start(self._audit())
        if now - self._explained_at > _PATIENCE_SECONDS:
            self._explained_at = now
            for wanted in [w for w in self._wanted.values() if now - w.since > _PATIENCE_SECONDS]:
                self._explain(wanted, update.headroom)

    def _explain(self, wanted: _Wanted, headroom: yarn.Resource | None) -> None:
        if self._loop.time() > wanted.choose_at:  # they may have filled up
            self._withdraw(wanted)
        asked_at = max(wanted.since, self._registered_at)
        if not self._grants and self._loop.time() - asked_at < _HEADROOM_SECONDS:
            headroom = None
        queue = self._registration.queue
        self._report(self._nodes.waiting(wanted.ask, wanted.size, queue, headroom))

    def _granted(self, container: yarn.Container) -> None:
        assert self._master
        wanted = self._wanted.get(self._by_number.pop(container.request_id, ""))
        host = self._nodes.host(container.node.host)
        if wanted is None or host.name in wanted.ask.where.avoid_hosts:
            self._master.release(container.id)
            if wanted:  # the blacklist has changed under it
                wanted.number, wanted.strict = None, True
            return
        ask, memory_mb = self._wanted.pop(wanted.ask.container).ask, container.resource.memory_mb
        # The CPUs are those asked for: a scheduler that counts only memory says one in every grant.
        resources = replace(ask.resources, memory_bytes=memory_mb * MIB)
        heap_mb = self._cluster.heap_mb(memory_mb)
        grant = Grant(
            ask.container,
            host.name,
            host.rack,
            as_number(host.name),
            resources,
            str(container.id),
            heap_mb=heap_mb,
        )
        self._hold(grant)
        self._unlaunched[ask.container], self._busy_at = (container, ask), self._loop.time()
        self._report(facts.Granted(grant))

    async def _launch(self, container: yarn.Container, ask: Ask) -> None:
        assert self._master
        listen_on = f"tls:{container.node.host}" * self._lasting
        secrets = {
            INVITATION_SECRET: msgspec.json.encode(replace(self._invitation, listen_on=listen_on))
        }
        try:
            shipment, archives = self._shipment, {}
            if self._site:
                shipment = await asyncio.to_thread(self._site.shipments.of, ask.revision)
                archives = self._site.role_archives(ask.files)
            given = yarn.TokenFile(await self._session.ask(self._issuer.for_container()), secrets)
            entry = "skerry.evaluator.on_yarn", self._program, INVITATION_SECRET
            launch = self._launcher.launch(shipment, entry, given, archives)
            await self._master.nodes.start(container, await self._session.ask(launch))
            reason = "its node is downloading and unpacking its code, or starting Python"
            self._report(facts.Waiting(ask.container, reason, no_room=False))
        except SkerryError as error:
            ours = isinstance(error, yarn.AuthenticationError | yarn.NotFound | UsageError)
            self._master.release(container.id)
            detail = f"could not be started: {error}"
            self._end(ask.container, Exit(Cause.OWN_FAULT if ours else Cause.HOST_LOST, detail))

    def _recover(self, containers: Sequence[yarn.Container]) -> None:
        assert self._master
        for container in containers:
            if str(container.id) not in self._by_supervisor:  # its attempt did not record it
                self._master.release(container.id)

    def _fail(self, error: SkerryError) -> None:
        if self._site and self._managed:
            print(f"skerry: {error}", file=sys.stderr, flush=True)
            self._site.flush_logs()
            os._exit(1)  # YARN starts another attempt, if the application still has one
        self._failure = error
        for container in list(self._wanted):
            self._refuse(container, error)
        for container in list(self._grants):
            self._end(container, Exit(Cause.STOPPED, f"was ended, since {error.what}: {error.why}"))

    def _places_of(self, ask: Ask) -> Counter[str]:
        peers = (grant for name, grant in self._grants.items() if name.startswith(f"{ask.role}."))
        return Counter(grant.host if ask.spread == "host" else grant.rack for grant in peers)

    def _withdraw(self, wanted: _Wanted) -> None:
        if wanted.number is not None and self._master:
            self._master.cancel(wanted.number)
            self._by_number.pop(wanted.number, None)
            wanted.number = None

    def _refuse(self, container: str, error: SkerryError) -> None:
        self._wanted.pop(container, None)
        self._report(facts.Refused.of(container, error))

    def _hold(self, grant: Grant) -> None:
        self._grants[grant.container] = grant
        self._by_supervisor[grant.supervisor] = grant.container

    def _drop(self, container: str) -> None:
        if grant := self._grants.pop(container, None):
            del self._by_supervisor[grant.supervisor]
        self._unlaunched.pop(container, None)

    def _end(self, container: str, exit: Exit) -> None:
        self._drop(container)
        self._report(facts.Ended(container, exit))

    def _hurry(self) -> None:
        self._busy_at = self._loop.time()
        self._wake.set()
