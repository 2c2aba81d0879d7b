"""The driver of a detached function."""

import asyncio
import inspect
import itertools
import os
import pickle
import sys
import time
import traceback

from skerry.clusters.base import Allocator, Cluster, Site
from skerry.core import plans
from skerry.driver import Driver, console
from skerry.files.folders import private_view
from skerry.model.errors import BatchFailed, SkerryError, UsageError, summarize
from skerry.model.exits import Cause
from skerry.model.status import ENDED, AppState, Status, Tasks
from skerry.services.charter import AppCharter
from skerry.store import private
from skerry.store.record import Ledger
from skerry.wire import orders, outcomes


class FunctionCharter(AppCharter):
    _driver: Driver
    _call: asyncio.Future[tuple[bytes, str | None]]

    def __init__(self, site: Site, ledger: Ledger) -> None:
        super().__init__(site, ledger)
        assert self.app.function
        self.state = None if self.app.attached else self.app.function.fleet

    def allocator(self, cluster: Cluster) -> Allocator:
        return cluster.allocator(self.site, lasting=self.state is not None)

    async def run(self) -> None:
        function = self.app.function
        assert function
        if self.app.state.phase == "stopping":
            return await self._forgo("stopped", None)
        last = await asyncio.to_thread(self.site.predecessor)
        last = last if function.attempts else None
        # One that may be run again at all is not charged for what its manager chose to do.
        excused = last and last.cause in (Cause.EXPIRED, Cause.PREEMPTED) and function.restarts
        function.excused += bool(excused)
        if function.attempts > function.restarts + function.excused:
            reason = f"its driver {last or 'died'}, and it has restarts={function.restarts}"
            full = last and last.cause is Cause.OUT_OF_MEMORY
            return await self._forgo("failed", reason + "; raise driver_memory" * bool(full))
        function.attempts += 1
        self.app.state.phase = "running"
        self._call = asyncio.ensure_future(self._attempt(function.attempts))
        await asyncio.wait([self._call])
        self.close()
        if self._call.cancelled():
            return await self._end("stopped", None)
        outcome, error = self._call.result()
        try:
            await self._keep(outcome)
        except UsageError as refusal:  # it is too large, and so would another attempt's be
            return await self._end("failed", str(refusal))
        function.answered = True
        await self._end("failed" if error else "finished", error and f"it raised {error}")

    def count_tasks(self) -> Tasks:
        return self._driver._count_tasks()

    def halt(self) -> None:
        """For a signal, which cannot wait for the record."""
        if self.app.state.phase not in ENDED:
            begun, self.app.state.phase = hasattr(self, "_call"), "stopping"
            if begun:
                self._call.cancel()

    async def obey(self, order: orders.Order) -> Status:
        if isinstance(order, orders.Halt) and self.app.state.phase == "running":
            self.app.state.phase = "stopping"
            await self.record()
            self._call.cancel()
        elif isinstance(order, orders.Flex | orders.Upgrade):
            raise UsageError(f"{self.app.name} is a function, which chooses its own evaluators")
        status = self.status(order)
        status.state = self.app.state.phase
        return status

    async def _keep(self, outcome: bytes) -> None:
        """However long that takes, since the function has already had its effects."""
        for tries in itertools.count():
            try:
                return await asyncio.to_thread(self.site.store.write, private.RESULT, outcome)
            except (OSError, SkerryError) as error:
                if isinstance(error, UsageError):
                    raise
                if not tries:
                    console.log.error("skerry: the result is not saved yet: %s", error)
            await asyncio.sleep(1)

    async def _attempt(self, number: int) -> tuple[bytes, str | None]:
        await self.record()  # first, so that a function that kills its driver is counted
        self.announce()
        try:
            stored = await asyncio.to_thread(self.site.store.read, private.FUNCTION)
            folder, path, sys.argv[:], files, call = pickle.loads(stored or b"")
            self.cluster.files = files
            async with Driver(self.cluster, charter=self) as driver:
                if driver.engine.allocator.shares_folders:
                    sys.path[:] = path
                    os.chdir(folder)
                elif files and not self.app.attached:
                    os.chdir(private_view("files"))
                function, args = pickle.loads(call)
                self._driver, driver.attempt = driver, number
                driver.engine.crashed.add_done_callback(_crash)
                self.serve(driver.engine)
                await self.record()
                if not inspect.isawaitable(result := function(driver, *args)):
                    raise UsageError("the function is not async", fix="define it with `async def`")
                return outcomes.pack_result(await result), None
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and self.app.state.phase == "stopping":
                raise
            if not (self.app.attached or isinstance(error, BatchFailed)):  # those are reported
                traceback.print_exc()
            return outcomes.pack_error(error), summarize(error)

    async def _forgo(self, phase: AppState, reason: str | None) -> None:
        """End with no more attempts, and give back the evaluators that the last one left."""
        if self.state and self.state.groups:
            await self.record()  # the claim comes before anything is done
            async with Driver(self.cluster, charter=self):
                pass
        await self._end(phase, reason)

    async def _end(self, phase: AppState, reason: str | None) -> None:
        await asyncio.to_thread(self.site.flush_logs)
        self.app.state.phase, self.app.state.reason, self.app.driver = phase, reason, None
        if self.state:
            self.state.groups, self.state.supervisors = {}, {}
        await self.record()
        self.chronicle([plans.ended(phase, reason, time.time())])
        await asyncio.to_thread(self.site.flush_logs)


def _crash(crashed: asyncio.Future[None]) -> None:
    """The function would wait for ever on an engine that can decide no more."""
    traceback.print_exception(crashed.exception())
    os._exit(1)
