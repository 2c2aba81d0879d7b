"""Keeping in touch with an app while its drivers come and go."""

import contextlib
from collections.abc import Callable, Generator

from skerry.client import launching
from skerry.client.calls import Caller
from skerry.client.logs import as_lines
from skerry.client.waiter import Waiter
from skerry.clusters.base import Site
from skerry.core import facts
from skerry.model.errors import AppError, AppNotFound
from skerry.model.status import ENDED, Status
from skerry.store.record import Ledger, Record
from skerry.wire import orders

COMEBACK_SECONDS = 2.0
_DEAF_SECONDS = 120.0
_ASK_SECONDS = 10.0

Offline = Callable[[Record], facts.Planned | facts.Flexed]


class Contact:
    def __init__(self, site: Site) -> None:
        self._site = site

    def record(self) -> Record:
        if record := Ledger(self._site.store).record:
            return record
        what = f"there is no app named {self._site.name}"
        raise AppNotFound(what, fix="`skerry list` shows them all")

    def look(self) -> tuple[Record, bool]:
        """The record, ended if the app is known to have died, and whether it has a driver."""
        had_driver, record = self._site.has_driver(), self.record()
        if had_driver or record.state.phase in ENDED:
            return record, had_driver
        if not (has_driver := self._site.has_driver()):  # or it was started between the two
            launching.end_if_dead(record, self._site)
        return record, has_driver

    def delay(self) -> str | None:
        """For a reader, which reports a driver that can never start and does not raise."""
        try:
            return self._site.delay()
        except AppError as refusal:
            return f"{refusal.what}: {refusal.why}"

    def query(self, query: orders.Query) -> Status | None:
        """None if the app has ended, or no driver answers soon."""
        with contextlib.closing(Caller(self._site)) as caller:
            return self._find(caller, query)

    def queries(self, query: orders.Query) -> Generator[Status | None]:
        """As `query`, each time that it is advanced, over one link for as long as that lasts."""
        with contextlib.closing(Caller(self._site)) as caller:
            while True:
                yield caller.call(None, query) or self._find(caller, query)

    def _find(self, caller: Caller, query: orders.Query) -> Status | None:
        waiter = Waiter()
        while (record := self.record()).state.phase not in ENDED:
            if status := caller.call(record.driver, query):
                return status
            if waiter.elapsed > COMEBACK_SECONDS or not self._site.has_driver() or self.delay():
                break
            waiter.pause()
        return None

    def order(self, order: orders.Order, offline: Offline | None, waiter: Waiter) -> Status | None:
        """Returns None if the app has ended, in which case `offline` has changed its record."""
        with contextlib.closing(Caller(self._site)) as caller:
            while True:
                record, has_driver = self.look()
                if record.state.phase in ENDED:
                    if offline is None or self._change_record(order, offline):
                        return None
                elif status := caller.call(record.driver, order):
                    return status
                self._await_driver(has_driver, waiter)

    def wait(self, done: Callable[[Status], bool], waiter: Waiter) -> Status | None:
        """Until `done`, or else None once the app has ended."""
        with contextlib.closing(Caller(self._site)) as caller:
            while True:
                if not caller.linked:
                    record, has_driver = self.look()
                    if record.state.phase in ENDED:
                        return None
                if status := caller.call(record.driver, orders.Query()):
                    waiter.deaf_since = None
                    if status.state in ("starting", "running") and done(status):
                        return status
                    waiter.pause(status.progress())
                else:
                    self._await_driver(has_driver, waiter)

    def wait_for_end(self, waiter: Waiter, reason: Callable[[Record], str] | None = None) -> Record:
        """Until this run has ended and its driver has gone, or another run has begun."""
        began_at, ask_at, holdup = self.record().state.began_at, _ASK_SECONDS / 5, ""
        while True:
            record, has_driver = self.look()
            ended = record.state.phase in ENDED
            if (ended and not has_driver) or record.state.began_at != began_at:
                return record
            if not has_driver:
                self._revive(waiter)
            if delay := None if ended or record.driver else self._site.delay():
                waiter.pause(f"waiting for the driver of {self._site.name}: {delay}")
                continue
            if not (reason or ended) and waiter.elapsed > ask_at:
                holdup, ask_at = self._holdup(record), waiter.elapsed + _ASK_SECONDS
            waiter.pause(reason(record) if reason else holdup)

    def _holdup(self, record: Record) -> str:
        """What keeps a running app from getting on, if anything does."""
        with contextlib.closing(Caller(self._site)) as caller:
            if not (status := caller.call(record.driver, orders.Query())):
                return self.delay() or ""
        instances = (each for role in status.roles.values() for each in role.instances)
        waits = any(each.state in ("waiting", "unknown") for each in instances)
        return status.reason or (status.progress() if waits else "")

    def _change_record(self, order: orders.Order, offline: Offline) -> bool:
        with contextlib.suppress(launching.AlreadyRunning), launching.claimed(self._site) as ledger:
            if (record := ledger.record) and record.state.phase in ENDED:
                if getattr(order, "id", None) not in record.orders:
                    launching.decide_offline(record.state, offline(record))
                    ledger.save(record)
                return True
        return False

    def _await_driver(self, has_driver: bool, waiter: Waiter) -> None:
        name = self._site.name
        if not has_driver:
            self._revive(waiter)
        # A manager may keep a driver in its queue for any length of time, and says why.
        if delay := self._site.delay():
            waiter.deaf_since = None
        elif waiter.deaf_since is None:
            waiter.deaf_since = waiter.elapsed
        elif waiter.elapsed - waiter.deaf_since > _DEAF_SECONDS:
            what = f"the driver of {name} has not answered for {_DEAF_SECONDS:g} s"
            raise AppError(what, fix=f"see `skerry logs {name} driver`, or stop it with --force")
        waiter.pause(f"waiting for the driver of {name}" + f": {delay}" * bool(delay))

    def _revive(self, waiter: Waiter) -> None:
        """Give a running app a driver, when its own has died and nothing will restart it."""
        site = self._site
        with contextlib.suppress(launching.AlreadyRunning), launching.claimed(site) as ledger:
            if (record := ledger.record) is None or record.state.phase in ENDED:
                return
            if waiter.revived:
                lines = as_lines(site.logs(lambda name: name == "driver", 12, lambda: False))
                last = "".join(f"\n    | {line.text}" for line in lines)
                raise AppError(f"the driver of {site.name} keeps failing", why=f"it said:{last}")
            waiter.revived = True
            site.submit(record)
