"""What every named app's driver does: claim the record, keep it, and answer clients."""

import asyncio
import os
import signal
import socket
import time
from typing import Any

import msgspec

from skerry import clusters
from skerry.clusters.base import EVENTS, Allocator, Cluster, Site
from skerry.core import report
from skerry.driver import Charter, Engine
from skerry.driver.console import log
from skerry.driver.control import ControlLink
from skerry.model.errors import SkerryError, UsageError
from skerry.model.events import Event
from skerry.model.status import DriverStatus, Status, Tasks, Vitals
from skerry.model.version import VERSION
from skerry.store import Conflict, private
from skerry.store.record import DriverInfo, Ledger, Record
from skerry.wire import messages, orders
from skerry.wire.frames import Frame, ProtocolError
from skerry.wire.link import Link

_RETRY_SECONDS = 1.0
_CONFIRMED_SECONDS = 0.1  # by a write, which no successor can have begun to act before


class AppCharter(Charter):
    engine: Engine

    def __init__(self, site: Site, ledger: Ledger) -> None:
        """Claims the next epoch, which no earlier driver's write can follow."""
        assert ledger.record
        self.site, self.store, self._ledger = site, site.store, ledger
        self.app: Record = ledger.record
        self.cluster = clusters.resolve(self.app.cluster)
        self.keys = private.read_keys(site.store)
        self.epoch = self.app.epoch = self.app.epoch + 1
        self.app.driver = None
        self.superseded: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._host = socket.gethostname()
        self._clients: set[ControlLink] = set()
        self._answers: set[asyncio.Task[None]] = set()
        self._writing = asyncio.Lock()
        self._unsaved = ""  # why the last write failed, if it did
        self._written_at = 0.0

    def allocator(self, cluster: Cluster) -> Allocator:
        return cluster.allocator(self.site)

    def serve(self, engine: Engine) -> None:
        self.engine = engine
        self.app.driver = DriverInfo(self._host, os.getpid(), engine.gate.address)

    def close(self) -> None:
        for client in self._clients:
            client.close()

    async def record(self) -> None:
        content = self._ledger.encode(self.app)
        async with self._writing:
            while content is not None:
                began_at = time.monotonic()
                writing = asyncio.ensure_future(asyncio.to_thread(self._ledger.write, content))
                try:
                    await asyncio.shield(writing)
                    self._unsaved, self._written_at = "", began_at
                    return
                except asyncio.CancelledError:
                    await asyncio.wait([writing])  # or it could land after the next run has begun
                    raise
                except Conflict as conflict:
                    await self._give_way(str(conflict))
                except (OSError, SkerryError) as error:
                    await self._await_store(error)

    async def _await_store(self, error: Exception) -> None:
        if (problem := str(error).partition("\n  try:")[0]) != self._unsaved:
            log.error("skerry: nothing can change until the record is saved: %s", error)
        self._unsaved = problem
        await asyncio.sleep(_RETRY_SECONDS)

    def chronicle(self, events: list[Event]) -> None:
        self.site.keep_log(EVENTS, msgspec.json.Encoder().encode_lines(events))

    def announce(self) -> None:
        """Once its claim is recorded."""
        text = f"got driver {self.epoch}, as process {os.getpid()} on {self._host}"
        self.chronicle([Event(round(time.time(), 3), "driver", text)])

    def count_tasks(self) -> Tasks | None:
        return None

    async def confirm(self) -> None:
        while time.monotonic() - self._written_at > _CONFIRMED_SECONDS:
            try:
                stored = (await asyncio.to_thread(Ledger, self.site.store)).record
            except (OSError, SkerryError) as error:  # one that is cut off may have been replaced
                await self._await_store(error)
                continue
            if stored and stored.epoch > self.epoch:
                await self._give_way(f"driver {stored.epoch} has claimed the record")
            if not self._writing.locked():
                self._unsaved = ""
            return

    async def wait(self, *work: asyncio.Future[Any], timeout: float | None = None) -> None:
        """Until any of the work is done, or another driver has the app."""
        waits = *work, self.superseded
        await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)

    async def _give_way(self, why: str) -> None:
        log.error("skerry: this driver is leaving, for a successor: %s", why)
        if not self.superseded.done():
            self.superseded.set_result(None)
        await asyncio.Future()  # nothing that it has decided may happen

    def status(self, order: orders.Order | None = None) -> Status:
        engine, detailed = self.engine, isinstance(order, orders.Query) and order.detailed
        status = report.status(engine.fleet.world, self.app.name, engine.now, detailed=detailed)
        status.cluster = self.app.cluster
        status.driver = DriverStatus(self._host, os.getpid(), self.epoch)
        return status

    async def obey(self, order: orders.Order) -> Status:
        """Carry it out, and return the status once that is recorded."""
        raise NotImplementedError

    def admit_client(self, link: Link) -> None:
        def receive(frame: Frame) -> None:
            try:
                order = orders.decode_order(frame)
            except ProtocolError:  # it has the key, so it is a later Skerry's
                name = self.app.name
                reason = (
                    f"the driver of {name} has Skerry {VERSION}, which does not know that order"
                )
                fix = f"`skerry stop {name}` and `skerry start {name}` give it this Skerry"
                return client.send(messages.Refusal(reason, fix))
            answering = asyncio.ensure_future(self._answer(client, order))
            self._answers.add(answering)
            answering.add_done_callback(self._answers.discard)

        client = ControlLink(link, receive, lambda: self._clients.discard(client))
        self._clients.add(client)

    async def _answer(self, client: ControlLink, order: orders.Order) -> None:
        if self._unsaved:
            status = self.status(order)
            status.reason = f"nothing can change until its record is saved: {self._unsaved}"
            return client.send(orders.Answer(status, self._unsaved))
        if isinstance(order, orders.Kill):
            if order.epoch == self.epoch:
                os.kill(os.getpid(), signal.SIGKILL)
            self.engine.kill(order.container, whole=order.whole)
            order = orders.Query()
        try:
            looking = isinstance(order, orders.Query) and order.vitals
            usage = await self.engine.gauges.read() if looking else {}
            status = await self.obey(order)
            if looking:
                requests = report.requests(self.engine.fleet.world)
                status.vitals = Vitals(self.engine.now, self.count_tasks(), requests, usage)
            client.send(orders.Answer(status))
        except UsageError as error:
            client.send(
                messages.Refusal(": ".join(filter(None, (error.what, error.why))), error.fix)
            )
