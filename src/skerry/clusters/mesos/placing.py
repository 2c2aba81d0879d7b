"""Finding an offer for a detached driver.

Mesos has no queue: only a subscribed scheduler can take an offer. So if none comes soon, the wait
goes on in a process of its own on this machine, which holds the app's `queued` lease.
"""

import asyncio
import contextlib
import logging
import os
import random
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from skerry import mesos
from skerry.clusters import resolve
from skerry.clusters.mesos import Mesos, blocking, offers, tasks
from skerry.clusters.shared import code
from skerry.core.admission import check_fits
from skerry.model.errors import AppError, SkerryError
from skerry.model.resources import Resources
from skerry.model.roles import Ask, Role
from skerry.store.record import Ledger, Record

if TYPE_CHECKING:
    from skerry.clusters.mesos.site import MesosSite

TASK_VARIABLE = "SKERRY_MESOS_DRIVER"
DELAY, FAILURE = "delay", "failure"  # files in the store, written by the process that waits
_DRIVER_CPUS = 0.1
_OFFER_SECONDS = 2.0  # by default a master makes offers every second
_LOOK_SECONDS = 0.02
_QUEUED_LOOK_SECONDS = 0.25
_log = logging.getLogger("skerry")


def submit(site: MesosSite, record: Record) -> None:
    """Return once the driver runs, or another process is waiting for its offer."""
    if blocking(_Placer(site, record).try_now()):
        return
    from skerry.clusters.local.spawn import run_python

    arguments = site.name, record.cluster
    waiter = run_python(__name__, arguments, {}, stdout=subprocess.PIPE, pass_fds=(), detach=True)
    said = waiter.communicate()[0]  # it lets go of the pipe once it has subscribed
    if not (site.queued.is_held() or site.driven.is_held() or site.obituary() or site.has_ended()):
        what = f"nothing could wait for an offer for the driver of {site.name}"
        raise AppError(what, why=said.decode(errors="replace")[-1000:].strip(), fix="try again")


def main(name: str, cluster: str) -> None:
    site = cast("MesosSite", resolve(cluster).site(name))
    os.chdir("/")  # so that it keeps no folder in use
    if (record := Ledger(site.store).record) and site.queued.take():
        try:
            asyncio.run(_Placer(site, record).queue())
        finally:
            site.queued.release()


class _Placer:
    def __init__(self, site: MesosSite, record: Record) -> None:
        self._site, self._cluster = site, cast(Mesos, resolve(record.cluster))
        size = Resources(_DRIVER_CPUS, self._cluster.driver_memory_bytes)
        check_fits(role := Role("driver", 1, size), self._cluster.limits(role), "the driver")
        self._ask = Ask("driver", "driver", size)
        self._script = f'export {TASK_VARIABLE}="{site.name} $name"\n'
        self._script += site.driver_script(type(site).__module__, record, '"$OLDPWD"')
        self._launched = ""  # the task that was launched for the driver
        self._obstacles: dict[str, str] = {}  # by host

    async def try_now(self) -> bool:
        """False if no offer would do."""
        client, clock = await self._site.subscribe(self._cluster), asyncio.get_running_loop().time
        give_up_at = explain_at = clock() + _OFFER_SECONDS

        def goes_on() -> bool:
            nonlocal explain_at
            if self._launched and clock() > explain_at:
                explain_at = clock() + 30
                name, reason = self._site.name, self._reason(client)
                _log.warning("skerry: waiting for the driver of %s: %s", name, reason)
            return bool(self._launched) or clock() < give_up_at

        try:
            if not (placed := await self._watch(client, goes_on, _LOOK_SECONDS)):
                self._site.store.write(DELAY, self._reason(client).encode())
            return placed
        except BaseException:
            await self._give_up(client)
            raise
        finally:
            await client.close()

    async def queue(self) -> None:
        """Until the driver runs or cannot, or the lease is revoked."""
        site, client = self._site, await self._site.subscribe(self._cluster)
        client.patience, said = None, offers.no_room(self._ask, (), self._cluster.roles or "*")
        with open(f"{site.folder}/logs/driver.log", "ab") as log:
            for output in 1, 2:
                os.dup2(log.fileno(), output)

        def goes_on() -> bool:
            nonlocal said
            if (ours := site.queued.is_ours()) and (reason := self._reason(client)) != said:
                site.store.write(DELAY, (said := reason).encode())
            return ours

        try:
            await self._watch(client, goes_on, _QUEUED_LOOK_SECONDS)
        except SkerryError as error:
            if site.queued.is_ours():
                print(f"skerry: {error}", file=sys.stderr, flush=True)
                if await self._give_up(client):
                    site.store.write(FAILURE, f"{error.what}: {error.why}".encode())
        finally:
            await client.close()

    async def _watch(
        self, client: mesos.SchedulerClient, goes_on: Callable[[], bool], look_seconds: float
    ) -> bool:
        """Whether the driver has begun."""
        placing = asyncio.ensure_future(self._place(client))
        try:
            while not self._site.driven.is_held():
                if (await asyncio.wait([placing], timeout=look_seconds))[0]:
                    placing.result()
                    break
                if not goes_on():
                    return False
            return True
        finally:
            placing.cancel()

    async def _give_up(self, client: mesos.SchedulerClient) -> bool:
        """End the framework, unless something else of the app runs in it."""
        if idle := not self._site.recorded_tasks():
            await client.teardown()
            self._site.remember_framework("")
            self._site.submitted = False
        return idle

    def _reason(self, client: mesos.SchedulerClient) -> str:
        if not client.subscribed:
            return f"the Mesos master cannot be reached: {client.problem}"
        if self._launched:
            return "its task is starting"
        obstacles = list(self._obstacles.values())
        return offers.no_room(self._ask, obstacles, self._cluster.roles or "*")

    async def _place(self, client: mesos.SchedulerClient) -> None:
        """Until the driver takes the framework over."""
        spares_gpus = self._cluster.spares_gpus
        client.revive()
        with contextlib.suppress(mesos.FrameworkReplaced):
            async for event in client:
                if event["type"] == "OFFERS":
                    given, asks = event["offers"]["offers"], [] if self._launched else [self._ask]
                    matches, left = offers.match(
                        given, asks, Counter(), random.Random(), spares_gpus
                    )
                    self._obstacles |= left.get(self._ask.container, {})
                    for match in matches:
                        self._launched = tasks.new_id(match)
                        task = tasks.describe(match, self._launched, self._script)
                        client.launch(match.offer["id"], [task])
                        client.suppress()
                    client.decline(client.held_offers)
                elif event["type"] == "UPDATE":
                    self._heed(client, event["update"]["status"])
                elif self._launched:  # the launch may have been lost with a master
                    client.reconcile([tasks.reference(self._launched)])

    def _heed(self, client: mesos.SchedulerClient, status: mesos.TaskStatus) -> None:
        """Other tasks' updates are left for the driver."""
        if status["task_id"]["value"] == self._launched:
            client.acknowledge(status)
            if tasks.status_code(status) is not None or (
                tasks.has_ended(status) and tasks.exit_of(status, "").cause.is_failure
            ):
                raise self._unstarted(status)
            if tasks.has_ended(status) or status["state"] == "TASK_UNREACHABLE":
                self._launched = ""
                client.revive()

    def _unstarted(self, status: mesos.TaskStatus) -> AppError:
        why = tasks.exit_of(status, self._site.driver_output()).with_output()
        if tasks.status_code(status) == code.UNSEEN:
            why = code.unseen(self._cluster)
        return AppError(f"the driver of {self._site.name} did not start", why=f"it {why}")
