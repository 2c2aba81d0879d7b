"""An app's containers on Mesos. The app is a framework, and its driver is the scheduler."""

import asyncio
import logging
import os
import random
import sys
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from skerry import mesos
from skerry.clusters.base import Allocator, Report
from skerry.clusters.chores import Chores
from skerry.clusters.mesos import offers, tasks
from skerry.clusters.shared import code
from skerry.clusters.shared.post import Post
from skerry.core import facts
from skerry.model.errors import SkerryError
from skerry.model.exits import Cause, Exit
from skerry.model.resources import Host
from skerry.model.roles import Ask, Grant
from skerry.wire.messages import Invitation

if TYPE_CHECKING:
    from skerry.clusters.mesos import Mesos
    from skerry.clusters.mesos.site import MesosSite

_ATTACHED_FAILOVER_SECONDS = 120.0  # to outlast a master's election
_PATIENCE_SECONDS = 1.0  # before a request counts as waiting
_REFUSE_SECONDS = 60.0  # an agent that has more by then is offered sooner
_OBSTACLE_SECONDS = 2 * _REFUSE_SECONDS  # for which a declined offer explains a wait
_PORTS_SECONDS = 10.0
_SURVEYS_TO_RECONCILE = 60
_ANY_GRACE_SECONDS = 86_400.0  # the task's kill policy ends it
_log = logging.getLogger("skerry")


class MesosAllocator(Allocator):
    def __init__(
        self, cluster: Mesos, site: MesosSite | None, *, commands: bool, lasting: bool
    ) -> None:
        self._cluster, self._site, self._lasting = cluster, site, lasting
        self._graceful = commands and lasting  # the others also end when Mesos has not killed them
        self._own_task = site.own_task if site else None
        given = None if self._own_task else cluster.address
        self.listen_on = f"tls:{given or cluster.own_address()}"
        self.shares_folders, self.shares_variables = cluster.environment == "shared", False
        self._post = Post(cluster, site, commands=commands, lasting=lasting)
        self._chores = Chores(self._fail)
        self._wanted: dict[str, Ask] = {}
        self._obstacles: dict[str, dict[str, tuple[str, float]]] = {}  # by container, then host
        self._held: dict[str, tuple[str, Grant]] = {}  # with its role, by task
        self._tasks: dict[str, str] = {}  # by container
        self._doomed: set[str] = set()  # tasks to kill until they have ended
        self._unheard: set[str] = set()  # tasks to ask about until the master answers
        self._failure: SkerryError | None = None
        self._suppressed, self._surveys = True, 0
        self._chance = random.Random()

    async def open(
        self, invitation: Invitation, report: Report, held: Sequence[tuple[str, Grant]]
    ) -> None:
        self._report, self._loop = report, asyncio.get_running_loop()
        for role, grant in held:
            self._hold(role, grant)
        await self._subscribe()
        self._spares_gpus = await asyncio.to_thread(lambda: self._cluster.spares_gpus)
        listen_on = "tls:{address}" * self._lasting
        if self._graceful:
            invitation = replace(invitation, grace_seconds=_ANY_GRACE_SECONDS)
        await asyncio.to_thread(self._post.invite, replace(invitation, listen_on=listen_on))
        if not self._site:  # now, so that no offer is held while the code is packed
            await asyncio.to_thread(self._post.script, "", has_sandbox=True)
        self._chores.start(self._listen())
        self._chores.start(self._explain())

    def request(self, asks: Sequence[Ask], *, gang: bool) -> None:
        for ask in asks:
            if self._failure:
                self._report(facts.Refused.of(ask.container, self._failure))
            elif ask.container not in self._tasks:
                size = self._cluster.sized(ask.resources)
                self._wanted[ask.container] = ask = replace(ask, resources=size)
                if ask.last_ports and len(ask.where.hosts) == 1:
                    self._insist_on_ports(ask)
        if self._wanted:
            self._suppressed = False
            self._client.revive()  # which also clears what declining has filtered

    def launch(self, container: str) -> None:
        """Accepting the offer did."""

    def release(self, container: str, *, unresponsive: bool) -> None:
        self._withdraw(container)
        if task := self._tasks.get(container):
            self._doomed.add(task)
            tasks.kill(self._client, task)
            if not unresponsive:
                self._drop(task)

    def survey(self, number: int) -> None:
        """Mesos reports every change, so the books are its list once it has answered for each."""
        if self._client.subscribed:
            self._surveys += 1
            self._reconcile(everything=self._surveys % _SURVEYS_TO_RECONCILE == 0)
            grants = tuple(grant for _, grant in self._held.values())
            self._report(facts.Surveyed(number, grants, frozenset(self._wanted)))

    async def close(self, failure: str | None) -> None:
        await self._chores.close()
        if hasattr(self, "_client"):
            if self._own_task:  # its keeper tears the framework down, once the driver is done
                for task in self._held:
                    tasks.kill(self._client, task)
                await self._client.close()
            else:
                await self._client.teardown()
                if self._site:
                    await asyncio.to_thread(self._site.remember_framework, "")
        await asyncio.to_thread(self._post.close)

    async def _subscribe(self) -> None:
        site, first = self._site, not hasattr(self, "_client")
        if site:
            self._client = await site.subscribe(patient=not first or bool(self._own_task))
        else:
            name = os.path.basename(sys.argv[0]) or "python"
            client = self._cluster.client(name, None, _ATTACHED_FAILOVER_SECONDS, patient=not first)
            self._client = await client.__aenter__()
            await anext(client)
        self._client.patience, self._suppressed = None, True
        self._subscribed()

    def _subscribed(self) -> None:
        if self._site:
            self._site.leave_if_deposed()
        self._reconcile(everything=True)
        self.request((), gang=False)

    async def _listen(self) -> None:
        while True:
            try:
                async for event in self._client:
                    if event["type"] == "SUBSCRIBED":
                        self._subscribed()
                    elif event["type"] == "OFFERS":
                        await self._consider(event["offers"]["offers"])
                    elif event["type"] == "UPDATE":
                        self._update(event["update"]["status"])
            except mesos.FrameworkRemoved as removal:
                _log.warning("skerry: %s, so it registers anew", removal.what)
                await self._client.close()
                await self._subscribe()

    async def _consider(self, given: list[mesos.Offer]) -> None:
        scripts = {
            revision: await asyncio.to_thread(self._post.script, revision, has_sandbox=True)
            for revision in {ask.revision for ask in self._wanted.values()}
        }
        asks = [ask for ask in self._wanted.values() if ask.revision in scripts]
        peers = Counter(
            place
            for role, grant in self._held.values()
            for place in offers.places(role, Host(grant.host, grant.rack))
        )
        matches, left = offers.match(given, asks, peers, self._chance, self._spares_gpus)
        launches: dict[str, list[mesos.TaskInfo]] = {}
        grants = []
        for match in matches:
            ask, host, task = match.ask, match.host, tasks.new_id(match)
            launch = tasks.describe(match, task, scripts[ask.revision])
            launches.setdefault(match.offer["id"]["value"], []).append(launch)
            place = host.name, host.rack, offers.address_of(match.offer)
            grants.append(
                grant := Grant(ask.container, *place, ask.resources, task, ports=match.ports)
            )
            self._withdraw(ask.container)
            self._hold(ask.role, grant)
            self._unheard.add(task)
        for offer, launched in launches.items():
            self._client.launch({"value": offer}, launched)
        unused = [each["id"] for each in given if each["id"]["value"] not in launches]
        self._client.decline(unused, {"refuse_seconds": _REFUSE_SECONDS})
        for container, obstacles in left.items():
            dated = {host: (why, self._loop.time()) for host, why in obstacles.items()}
            self._obstacles.setdefault(container, {}).update(dated)
        for grant in grants:
            self._report(facts.Granted(grant))

    def _update(self, status: mesos.TaskStatus) -> None:
        task = status["task_id"]["value"]
        self._unheard.discard(task)
        if tasks.has_ended(status):
            self._doomed.discard(task)
            output = self._post.collect(task)
            if grant := self._drop(task):
                self._report(self._outcome(grant.container, status, output))
            self.request((), gang=False)  # a host that `spread` ruled out may do now
        elif task not in self._held and task != self._own_task:
            self._doomed.add(task)  # it was given up, or its driver did not live to record it
            if status["state"] != "TASK_UNREACHABLE":  # which is also how a kill is answered
                tasks.kill(self._client, task)
        self._client.acknowledge(status)

    def _outcome(
        self, container: str, status: mesos.TaskStatus, output: str
    ) -> facts.Refused | facts.Ended:
        if status["state"] == "TASK_ERROR":
            return facts.Refused(container, f"Mesos says: {status.get('message')}")
        if tasks.status_code(status) == code.UNSEEN:
            return facts.Ended(container, Exit(Cause.OWN_FAULT, code.unseen(self._cluster)))
        return facts.Ended(container, tasks.exit_of(status, output))

    def _reconcile(self, *, everything: bool) -> None:
        if everything:
            self._unheard.update(self._held)
            self._client.reconcile()
        if unheard := self._unheard & self._held.keys():
            self._client.reconcile(map(tasks.reference, unheard))
        for task in self._doomed:
            tasks.kill(self._client, task)

    async def _explain(self) -> None:
        waited: set[str] = set()
        while True:
            await asyncio.sleep(_PATIENCE_SECONDS)
            for container in waited & self._wanted.keys():
                if ask := self._wanted.get(container):
                    self._report(self._waiting(ask))
            waited = set(self._wanted)

    def _waiting(self, ask: Ask) -> facts.Waiting:
        if not self._client.subscribed:
            reason = f"the Mesos master cannot be reached: {self._client.problem}"
            return facts.Waiting(ask.container, reason, no_room=False)
        since = self._loop.time() - _OBSTACLE_SECONDS
        seen = [why for why, at in self._obstacles.get(ask.container, {}).values() if at > since]
        return facts.Waiting(ask.container, offers.no_room(ask, seen, self._cluster.roles or "*"))

    def _insist_on_ports(self, ask: Ask) -> None:
        """For a while, since they are offered again only once the last task has gone."""

        def relent() -> None:
            if ask.container in self._wanted:
                self._wanted[ask.container] = ask
                self._client.revive()

        last = dict(ask.last_ports)
        ports = tuple((name, fixed or last.get(name, 0)) for name, fixed in ask.ports)
        self._wanted[ask.container] = replace(ask, ports=ports)
        self._loop.call_later(_PORTS_SECONDS, relent)

    def _withdraw(self, container: str) -> None:
        self._wanted.pop(container, None)
        self._obstacles.pop(container, None)
        if not (self._wanted or self._suppressed):
            self._suppressed = True
            self._client.suppress()

    def _fail(self, error: SkerryError) -> None:
        if self._site and self._own_task:
            self._site.restart_driver(error)
        self._failure = error
        wanted, self._wanted = self._wanted, {}
        self.request(list(wanted.values()), gang=False)

    def _hold(self, role: str, grant: Grant) -> None:
        self._held[grant.supervisor], self._tasks[grant.container] = (role, grant), grant.supervisor

    def _drop(self, task: str) -> Grant | None:
        if task not in self._held:
            return None
        _, grant = self._held.pop(task)
        del self._tasks[grant.container]
        return grant
