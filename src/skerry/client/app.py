"""The handle to a named app."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any

from skerry import clusters
from skerry.client import launching
from skerry.client.calls import Caller, Waiter
from skerry.client.logs import LogLine, as_lines
from skerry.clusters.base import Cluster
from skerry.core import facts, report
from skerry.core.fleet import Fleet
from skerry.core.orders import flexing
from skerry.model.errors import AppError, AppNotFound, UsageError, suggest
from skerry.model.status import ENDED, InstanceStatus, Status
from skerry.store import private
from skerry.store.record import Ledger, Record
from skerry.wire import orders

if TYPE_CHECKING:
    from skerry.spec.loading import SpecSource

_COMEBACK_SECONDS = 2.0
_DEAF_SECONDS = 120.0


class App:
    """Get one from `skerry.connect`, `skerry.start` or `skerry.submit`.

    A method that changes the app returns once the change is recorded and, unless `wait=False`,
    complete. If the driver is being restarted, it waits for that. On `timeout` it raises
    `TimeoutError`, and the change goes on.
    """

    def __init__(self, name: str, cluster: Cluster, *, moved: bool = False) -> None:
        self.name = name
        self._site = cluster.site(name)
        self._cluster = cluster if moved else None  # otherwise, the one that it last ran on

    def __repr__(self) -> str:
        return f"<App {self.name}>"

    # Reading

    def exists_or_raise(self) -> None:
        if self._site.store.load() is None:
            raise self._not_found()

    def status(self, *, detailed: bool = False) -> Status:
        """With `detailed`, each instance has its history and its last exit."""
        waiter = Waiter()
        with contextlib.closing(Caller(self._site)) as caller:
            while (record := self._record()).state.phase not in ENDED:
                if status := caller.call(record.driver, orders.Query(detailed)):
                    return status
                if waiter.elapsed > _COMEBACK_SECONDS or not self._site.has_driver():
                    break
                waiter.pause("", quiet=True)
        return self.recorded_status(detailed=detailed, answering=False)

    def recorded_status(self, *, detailed: bool = False, answering: bool = True) -> Status:
        """From the record, without asking the driver."""
        has_driver, record = self._site.has_driver(), self._record()
        if record.state.phase not in ENDED and record.attached and not has_driver:
            record.state.abandon("its attached driver died")
        fleet = Fleet(record.state, trusting=answering and has_driver)
        status = report.status(fleet.world, self.name, time.time(), detailed=detailed)
        status.cluster = record.cluster
        if status.state not in ENDED and not (has_driver and answering):
            status.state, status.reason = "unknown", "its driver is not answering"
            if not has_driver:
                status.reason = f"it has no driver; `skerry start {self.name}` gives it another"
            for instance in (i for role in status.roles.values() for i in role.instances):
                instance.reason = None if instance.state == "unknown" else instance.reason
        return status

    def endpoints(self, role: str | None = None) -> dict[str, dict[str, list[str]]]:
        """By role and port name, the `host:port` of each ready instance."""
        status = self.status()
        if status.state == "unknown":
            raise AppError(f"the endpoints of {self.name} are not known", why=status.reason or "")
        found = status.endpoints()
        return found if role is None else {role: found[self._known(role, found)]}

    def explain(self, role: str, index: int | None = None) -> list[InstanceStatus]:
        """Why each instance is waiting, where it is, and how it has ended before."""
        roles = self.status(detailed=True).roles
        instances = roles[self._known(role, roles)].instances
        if index is not None and not (instances := [i for i in instances if i.index == index]):
            raise UsageError(
                f"{role} has no instance {index}", fix=f"see `skerry status {self.name}`"
            )
        return instances

    def logs(
        self,
        role: str | None = None,
        index: int | None = None,
        *,
        follow: bool = False,
        tail: int | None = None,
    ) -> Iterator[LogLine]:
        """Instance by instance. The role `driver` is the driver's own output, or a function's.

        With `follow`, it goes on until the app ends.
        """
        record = self._record()
        names = {name.partition(".")[0] for name in self._site.log_names()}
        if role is not None:
            self._known(role, {"driver", *record.state.groups, *names})
        if index is not None and f"{role}.{index}" not in self._site.log_names() and not follow:
            self.explain(role or "", index)
        pattern = r"driver" if record.function else r".*\.\d+"
        if role is not None:
            pattern = rf"{role}(\.\d+)?" if index is None else rf"{role}\.{index}"
        return as_lines(
            self._site.logs(
                lambda name: bool(re.fullmatch(pattern, name)),
                tail,
                lambda: (
                    follow and (self._site.has_driver() or not launching.is_over(self._record()))
                ),
            )
        )

    # Waiting

    def wait_ready(self, timeout: float | None = None) -> Status:
        """Until every role is ready, or the app has finished. Raises `AppError` if it fails."""
        return self._wait(lambda s: s.state == "running" and self._settled(s, s.roles), timeout)

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the app to end. A function's result is returned, or its exception raised."""
        waiter = Waiter(timeout)
        while (record := self._record()).state.phase not in ENDED:
            if not self._site.has_driver():
                self._revive(waiter)
            waiter.pause(f"{self.name} is still {record.state.phase}", quiet=True)
        if record.function and record.function.answered:
            from skerry.wire.outcomes import unpack_outcome

            return unpack_outcome(self._site.store.read(private.RESULT) or b"", self.name)
        if record.state.phase != "finished":
            raise self._ended(self.recorded_status())
        return None

    # Changing

    def start(self, *, wait: bool = True, timeout: float | None = None) -> None:
        """Run it again as it last was, on the hosts that it had. Harmless if it is running."""
        self._record()
        with contextlib.suppress(launching.AlreadyRunning), launching.claimed(self._site) as ledger:
            cluster = self._cluster or clusters.resolve(self._record().cluster)
            record = launching.fresh_record(ledger, self._site, cluster)
            if record.function:
                record.function.attempts, record.function.answered = 0, False
            launching.begin(ledger, record, self._site, cluster, attached=False)
            self._site.submit(str(cluster))
        if wait:
            self.wait_ready(timeout)

    def flex(
        self, role: str, count: int | str, *, wait: bool = True, timeout: float | None = None
    ) -> None:
        """Set a role's count, or change it by a string like "+2" or "-1"."""
        if not (match := re.fullmatch(r"([+-]?)\d{1,9}", str(count).strip())) or (
            isinstance(count, int) and count < 0
        ):
            raise UsageError(f"{count!r} is not a count", fix="write it like 3, '+2' or '-1'")
        order = orders.Flex(os.urandom(8).hex(), role, int(count), relative=bool(match[1]))

        def offline(record: Record) -> facts.Flexed:
            limits = clusters.resolve(record.cluster).limits
            return flexing(record.state, role, order.count, order.relative, limits)

        if self._order(order, offline, timeout) and wait:
            self._wait(lambda status: self._settled(status, status.roles.keys() & {role}), timeout)

    def upgrade(
        self, spec: "SpecSource", *, wait: bool = True, timeout: float | None = None
    ) -> None:
        """Roll the app over to this spec. Raises `AppError`, after any rollback, if that fails."""
        from skerry.spec.loading import Loaded

        loaded, record = Loaded(spec), self._record()
        if loaded.spec.name != self.name or record.function:
            what = (
                "a function" if record.function else f"not {loaded.spec.name}, which the spec names"
            )
            raise UsageError(f"{self.name} is {what}", fix="start the spec as an app of its own")
        restart = launching.default_restart(attached=record.attached)
        cluster = clusters.resolve(record.cluster)
        new = launching.compile_spec(loaded, self._site, cluster, restart, write=True)
        hidden = loaded.secret_variables()
        order = orders.Upgrade(os.urandom(8).hex(), new.plan, new.definitions, hidden)

        def offline(record: Record) -> facts.Planned:
            record.definitions |= new.definitions
            record.hidden = sorted({*record.hidden, *hidden})
            return facts.Planned(new.plan)

        def done(status: Status) -> bool:
            assert first
            assert first.upgrade
            if not status.upgrade or status.upgrade.number != first.upgrade.number:
                raise AppError(f"the upgrade of {self.name} was overtaken by a later one")
            if status.upgrade.state in ("rolled back", "failed"):
                outcome = "and was rolled back" if status.upgrade.state != "failed" else "part-way"
                what = f"the upgrade of {self.name} failed {outcome}"
                raise AppError(what, why=status.upgrade.reason or "")
            return status.upgrade.state == "done"

        if (first := self._order(order, offline, timeout)) and wait:
            self._wait(done, timeout)

    def stop(self, *, wait: bool = True, force: bool = False, timeout: float | None = None) -> None:
        """End every instance, and keep the record, logs and data. `force` kills them at once."""
        if force:
            record = self._record()
            self._site.kill(record.driver.pid if record.attached and record.driver else None)
            with launching.claimed(self._site, _COMEBACK_SECONDS) as ledger:
                if ledger.record and ledger.record.state.phase not in ENDED:
                    ledger.record.state.abandon("it was stopped by force", "stopped")
                    ledger.record.driver = None
                    ledger.save(ledger.record)
            return
        self._order(orders.Halt(), None, timeout)
        waiter = Waiter(timeout)
        epoch = self._record().epoch
        while wait and (self._site.has_driver() or not launching.is_over(self._record())):
            status = self.recorded_status()
            if status.state in ("starting", "running") and self._record().epoch != epoch:
                return  # someone has started it again already
            if status.state == "unknown":
                self._revive(waiter)
            left = sum(
                i.state != "stopped" for role in status.roles.values() for i in role.instances
            )
            waiter.pause(f"{self.name} is stopping; {left} instances are left")

    def destroy(self) -> None:
        """Stop the app if it is running, and delete its record, its logs and all its data."""
        self.stop()
        with launching.claimed(self._site) as ledger:
            if ledger.record and not launching.is_over(ledger.record):
                raise launching.AlreadyRunning(self.name)
            self._site.kill(None)  # an attached driver's instances may still be on their way out
            self._site.destroy()

    # Reaching the driver

    def _order(
        self,
        order: orders.Order,
        offline: Callable[[Record], facts.Planned | facts.Flexed] | None,
        timeout: float | None,
    ) -> Status | None:
        """Returns None if the app has ended, in which case `offline` has changed its record."""
        waiter = Waiter(timeout)
        with contextlib.closing(Caller(self._site)) as caller:
            while True:
                has_driver, record = self._site.has_driver(), self._record()
                if record.state.phase in ENDED or (record.attached and not has_driver):
                    if offline is None or self._change_record(order, offline):
                        return None
                elif status := caller.call(record.driver, order):
                    return status
                else:
                    self._await_driver(waiter)

    def _change_record(
        self, order: orders.Order, offline: Callable[[Record], facts.Planned | facts.Flexed]
    ) -> bool:
        with contextlib.suppress(launching.AlreadyRunning), launching.claimed(self._site) as ledger:
            if (record := ledger.record) and launching.is_over(record):
                if getattr(order, "id", None) not in record.orders:
                    launching.decide_offline(record.state, offline(record))
                    ledger.save(record)
                return True
        return False

    def _wait(self, done: Callable[[Status], bool], timeout: float | None) -> Status:
        waiter, unanswered = Waiter(timeout), None
        with contextlib.closing(Caller(self._site)) as caller:
            while True:
                record = None if caller.linked else self._record()
                if record and record.state.phase in ENDED:
                    if (status := self.recorded_status()).state == "finished":
                        return status
                    raise self._ended(status)
                if answer := caller.call(record.driver if record else None, orders.Query()):
                    unanswered = None
                    if answer.state in ("starting", "running") and done(answer):
                        return answer
                    waiter.pause(answer.progress())
                elif record:
                    unanswered = unanswered or Waiter()
                    self._await_driver(unanswered)
                    waiter.pause("", quiet=True) if timeout else None

    def _settled(self, status: Status, roles: Collection[str]) -> bool:
        for name in roles:
            if stuck := next((each for each in status.roles[name].instances if each.stuck), None):
                [detail] = self.explain(name, stuck.index)
                why = f"it {detail.last_exit.with_output()}" if detail.last_exit else ""
                raise AppError(f"{name}.{stuck.index} does not become ready", why=why)
        return all(status.roles[name].settled for name in roles)

    def _await_driver(self, waiter: Waiter) -> None:
        if not self._site.has_driver():
            self._revive(waiter)
        if waiter.elapsed > _DEAF_SECONDS:
            what = f"the driver of {self.name} has not answered for {_DEAF_SECONDS:g} s"
            raise AppError(
                what, fix=f"see `skerry logs {self.name} driver`, or stop it with --force"
            )
        waiter.pause(f"waiting for the driver of {self.name}")

    def _revive(self, waiter: Waiter) -> None:
        """Give a running app a driver, when its own has died together with its keeper."""
        with contextlib.suppress(launching.AlreadyRunning), launching.claimed(self._site) as ledger:
            if (record := ledger.record) is None or record.state.phase in ENDED:
                return
            if record.attached:
                record.state.abandon("its attached driver died")
                return ledger.save(record)
            if waiter.revived:
                last = "".join(f"\n    | {line.text}" for line in self.logs("driver", tail=12))
                raise AppError(f"the driver of {self.name} keeps failing", why=f"it said:{last}")
            waiter.revived = True
            self._site.submit(record.cluster)

    def _record(self) -> Record:
        if record := Ledger(self._site.store).record:
            return record
        raise self._not_found()

    def _not_found(self) -> AppNotFound:
        return AppNotFound(f"there is no app named {self.name}", fix="`skerry list` shows them all")

    def _ended(self, status: Status) -> AppError:
        what = "failed" if status.state == "failed" else "was stopped"
        fix = f"see `skerry logs {self.name}`" if status.state == "failed" else ""
        return AppError(f"{self.name} {what}", why=status.reason or "", fix=fix)

    def _known(self, role: str, roles: Collection[str]) -> str:
        if role not in roles:
            raise UsageError(f"{self.name} has no role {role!r}", fix=suggest(role, roles))
        return role
