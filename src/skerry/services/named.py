"""A driver in the caller's own program that has a name, so that commands can find it."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Self

from skerry.client.app import IN_SCRIPT
from skerry.client.starting import recording
from skerry.clusters.base import Cluster
from skerry.driver import Driver
from skerry.model.errors import AppError, UsageError, summarize
from skerry.model.status import AppState
from skerry.services.functions import FunctionCharter
from skerry.spec.roles import check_name
from skerry.store.record import Ledger

_RECORD_SECONDS = 30.0  # a store that is away must not keep the program from ending


async def in_script(driver: Driver) -> None:
    """Stands in the record for the caller's program, which is not stored."""
    raise UsageError("only its own program can start this app again")


class NamedDriver(Driver):
    """`skerry stop` calls `_on_stop`. Unless that is set, it cancels the task that opened this."""

    _charter: _Charter

    def __init__(
        self, name: str, cluster: str | Cluster | None, files: Sequence[str], **options: Any
    ) -> None:
        super().__init__(cluster, files=files, **options)
        if not isinstance(name, str):
            raise UsageError(f"name must be a string, not {name!r}")
        self.name, self._files = check_name(name, "name"), files
        self._stopped: AppError | None = None

    async def __aenter__(self) -> Self:
        old = Ledger(self.cluster.site(self.name).store).record
        if old and not (old.function and old.function.name == IN_SCRIPT):
            raise UsageError(
                f"{self.name} is the name of a service, a batch or a detached function",
                fix=f"choose another name, or run `skerry destroy {self.name}`",
            )
        self._opener = asyncio.current_task()
        with contextlib.ExitStack() as stack:
            site, _ = stack.enter_context(
                recording(in_script, (), self.name, self.cluster, self._files, 0, attached=True)
            )
            self._charter = _Charter(site, Ledger(site.store))
            try:
                await self._charter.begin()
                await super().__aenter__()
            except BaseException as error:
                if not self._charter.ended:
                    await self._charter.end("failed", f"it could not start: {summarize(error)}")
                raise
            self._claim = stack.pop_all()
        try:
            await self._charter.open(self, self._stop)
        except BaseException as error:
            await self.__aexit__(None, error, None)
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._claim:
            self._charter.close()
            await super().__aexit__(kind, error, trace)
        if self._stopped and self._opener and isinstance(error, asyncio.CancelledError):
            self._opener.uncancel()
            raise self._stopped from None

    async def _take_down(self, error: BaseException | None) -> None:
        """The end is recorded before the manager is told, or it would look like a death."""
        try:
            if self._stopped or isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
                await self._charter.end("stopped", None)
            elif error:
                await self._charter.end("failed", f"it raised {summarize(error)}")
            else:
                await self._charter.end("finished", None)
        finally:
            await super()._take_down(None if self._stopped else error)
            await asyncio.to_thread(self._charter.site.flush_logs)

    def _stop(self) -> None:
        self._stopped = AppError(f"{self.name} was stopped", why="someone ran `skerry stop`")
        if self._closed:
            return
        if self._on_stop:
            self._on_stop(self._stopped)
        elif self._opener:
            self._opener.cancel()


class _Charter(FunctionCharter):
    ended = False

    async def begin(self) -> None:
        self.app.state.phase = "running"
        await self.record()
        self.announce()

    async def open(self, driver: Driver, stop: Callable[[], None]) -> None:
        self._driver, self._call = driver, asyncio.get_running_loop().create_future()
        self._call.add_done_callback(lambda _: stop())  # an order to stop cancels it
        self.serve(driver.engine)
        await self.record()

    async def end(self, phase: AppState, reason: str | None) -> None:
        self.ended = True
        ending = asyncio.ensure_future(self._end(phase, reason))
        await self.wait(ending, timeout=_RECORD_SECONDS)
        ending.cancel()
