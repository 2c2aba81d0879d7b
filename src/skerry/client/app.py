"""The handle to a named app."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Collection, Generator, Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from skerry import clusters
from skerry.client import launching
from skerry.client.contact import COMEBACK_SECONDS, Contact
from skerry.client.events import as_events
from skerry.client.logs import LogLine, as_lines
from skerry.client.waiter import Waiter
from skerry.clusters import directory
from skerry.clusters.base import EVENTS, Cluster, only_events
from skerry.core import facts, plans, report
from skerry.core.fleet import Fleet
from skerry.core.orders import flexing
from skerry.model.errors import AppError, SkerryError, UsageError, suggest
from skerry.model.events import Event
from skerry.model.status import ENDED, InstanceStatus, Status
from skerry.store import private
from skerry.store.record import Record
from skerry.wire import orders

if TYPE_CHECKING:
    from skerry.client.chaos import Kill
    from skerry.spec.loading import SpecSource

IN_SCRIPT = "in_script"  # as its function's name, for a named pool or driver in a caller's program


class App:
    """Get one from `skerry.connect`, `skerry.start` or `skerry.submit`.

    A method that changes the app returns once the change is recorded and, unless `wait=False`,
    complete. If the driver is being restarted, it waits for that. On `timeout` it raises
    `TimeoutError`, and the change goes on.
    """

    def __init__(self, name: str, cluster: Cluster, *, moved: bool = False) -> None:
        self.name = name
        self._site = cluster.site(name)
        self._contact = Contact(self._site)
        self._cluster = cluster if moved else None  # otherwise, the one that it last ran on

    def __repr__(self) -> str:
        return f"<App {self.name}>"

    def _repr_html_(self) -> str:
        from skerry.model.cards import card

        try:
            status = self.status()
        except SkerryError as error:
            return card(f"App {self.name}", {"problem": error})
        rows = [
            (f"{name}.{each.index}", each.state, each.host, each.restarts, each.reason)
            for name, role in status.roles.items()
            for each in role.instances
        ]
        facts = {"state": status.state, "cluster": status.cluster, "why": status.reason}
        header = "instance", "state", "host", "restarts", "why"
        return card(f"App {self.name}", facts, header, sorted(rows, key=lambda r: r[1] == "ready"))

    # Reading

    def exists_or_raise(self) -> None:
        if self._site.store.load() is None:  # one that is damaged can still be stopped by force
            self._contact.record()

    def status(self, *, detailed: bool = False, vitals: bool = False) -> Status:
        """With `detailed`, each instance has its history and its last exit.

        With `vitals`, it has counts of tasks, and CPU and memory; that may take a second.
        """
        answer = self._contact.query(orders.Query(detailed, vitals))
        return answer or self.recorded_status(detailed=detailed, answering=False)

    def statuses(self, *, vitals: bool = False) -> Generator[Status]:
        """A fresh `status` each time that it is advanced, over a link that it keeps open."""
        with contextlib.closing(self._contact.queries(orders.Query(vitals=vitals))) as answers:
            for answer in answers:
                yield answer or self.recorded_status(answering=False)

    def recorded_status(self, *, detailed: bool = False, answering: bool = True) -> Status:
        """From the record, without asking the driver."""
        record, has_driver = self._contact.look()
        fleet = Fleet(record.state, trusting=answering and has_driver)
        status = report.status(fleet.world, self.name, time.time(), detailed=detailed)
        status.cluster = record.cluster
        if status.state not in ENDED and not (has_driver and answering):
            status.state, status.reason = "unknown", "its driver is not answering"
            if not has_driver:
                status.reason = f"it has no driver; `skerry start {self.name}` gives it another"
            elif delay := self._contact.delay():
                status.state = "unknown" if record.driver else "starting"
                status.reason = f"its driver is waiting: {delay}"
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
        follow: bool | Callable[[], bool] = False,
        tail: int | None = None,
    ) -> Iterator[LogLine]:
        """Instance by instance. The role `driver` is the driver's own output, or a function's.

        With `follow`, it goes on until the app ends; or, given a function, while that says so.
        """
        return as_lines(self._log_pieces(role, index, follow, tail))

    def _log_pieces(
        self,
        role: str | None,
        index: int | None,
        follow: bool | Callable[[], bool],
        tail: int | None,
    ) -> Iterator[tuple[str, bytes]]:
        record = self._contact.record()
        if role not in (None, "driver", *record.state.groups):
            self._known(role or "", {"driver", *record.state.groups})
        if index is not None and not follow and f"{role}.{index}" not in self._site.log_names():
            self.explain(role or "", index)
        pattern = r"driver" if record.function else r".*\.\d+"
        if role is not None:
            pattern = rf"{role}(\.\d+)?" if index is None else rf"{role}\.{index}"

        def wanted(name: str) -> bool:
            return bool(re.fullmatch(pattern, name))

        return self._site.logs(wanted, tail, self._more(follow))

    def events(
        self, *, follow: bool | Callable[[], bool] = False, tail: int | None = None
    ) -> Iterator[Event]:
        """What has happened in all its runs, oldest first. `follow` is as for `logs`."""
        self._contact.record()
        return as_events(self._site.logs(only_events, tail, self._more(follow)))

    # Waiting

    def wait_ready(self, timeout: float | None = None) -> Status:
        """Until every role is ready, or the app has finished. Raises `AppError` if it fails."""
        return self._wait(
            lambda s: s.state == "running" and self._settled(s, s.roles), Waiter(timeout)
        )

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the app to end. A function's result is returned, or its exception raised."""
        waiter = Waiter(timeout)
        while (record := self._contact.wait_for_end(waiter)).state.phase not in ENDED:
            pass  # it was started again before we saw it end
        if record.function and record.function.answered:
            from skerry.wire.outcomes import unpack_outcome

            return unpack_outcome(self._site.store.read(private.RESULT) or b"", self.name)
        if record.state.phase != "finished":
            raise self._ended(self.recorded_status())
        return None

    # Changing

    def start(self, *, wait: bool = True, timeout: float | None = None) -> None:
        """Run it again as it last was, on the hosts that it had. Harmless if it is running."""
        if (function := self._contact.record().function) and function.name == IN_SCRIPT:
            what = f"{self.name} is a pool or a driver inside a program"
            raise UsageError(what, fix="run that program again")
        with contextlib.suppress(launching.AlreadyRunning), launching.claimed(self._site) as ledger:
            cluster = self._cluster or clusters.resolve(self._contact.record().cluster)
            record = launching.fresh_record(ledger, self._site, cluster)
            if record.function:
                if record.state.phase == "finished":
                    private.forget_checkpoint(self._site.store)
                record.function = record.function.afresh()
            launching.begin(ledger, record, self._site, cluster, attached=False)
            self._site.submit(record)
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

        if self._contact.order(order, offline, waiter := Waiter(timeout)) and wait:
            self._wait(lambda status: self._settled(status, status.roles.keys() & {role}), waiter)

    def upgrade(
        self, spec: "SpecSource", *, wait: bool = True, timeout: float | None = None
    ) -> None:
        """Roll the app over to this spec. Raises `AppError`, after any rollback, if that fails."""
        from skerry.spec.loading import Loaded

        loaded, record = Loaded(spec), self._contact.record()
        if loaded.spec.name != self.name or record.function:
            what = f"the spec is for {loaded.spec.name}, not for {self.name}"
            what = f"{self.name} is a function" if record.function else what
            raise UsageError(what, fix="start the spec as an app of its own")
        cluster = clusters.resolve(record.cluster)
        new = launching.compile_spec(
            loaded, self._site, cluster, record, attached=record.attached, write=True
        )
        hidden = loaded.secret_variables()
        order = orders.Upgrade(os.urandom(8).hex(), new.plan, new.definitions, hidden)

        def offline(record: Record) -> facts.Planned:
            record.learn(new.definitions, hidden)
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

        if (first := self._contact.order(order, offline, waiter := Waiter(timeout))) and wait:
            self._wait(done, waiter)

    def stop(self, *, wait: bool = True, force: bool = False, timeout: float | None = None) -> None:
        """End every instance, and keep the record, logs and data. `force` kills them at once."""
        if force or self._is_queued():
            return self._kill("it was stopped " + ("by force" if force else "before it began"))

        def progress(record: Record) -> str:
            instances = (
                i for group in record.state.groups.values() for i in group.instances.values()
            )
            left = sum(bool(instance.containers) for instance in instances)
            return f"{self.name} is stopping; instances left: {left}"

        self._contact.order(orders.Halt(), None, waiter := Waiter(timeout))
        if wait:
            self._contact.wait_for_end(waiter, progress)

    def destroy(self) -> None:
        """Stop the app if it is running, and delete its record, its logs and all its data."""
        self.stop()
        with launching.claimed(self._site) as ledger:
            if (record := ledger.record or self._contact.record()).state.phase not in ENDED:
                raise launching.AlreadyRunning(self.name)
            self._site.kill(None)  # an attached driver's instances may still be on their way out
            self._site.destroy(record)
        directory.forget(self.name)

    def chaos(
        self,
        *,
        seed: int = 0,
        count: int = 10,
        every: float = 5.0,
        kill: Collection[str] | None = None,
        timeout: float | None = 300.0,
    ) -> "Iterator[Kill]":
        """As it is iterated, kill `instances`, `evaluators` or the `driver`, one at a time.

        Raises `AppError` if the app fails, or does not recover from one within `timeout`.
        """
        from skerry.client.chaos import unleash

        return unleash(
            self._contact, seed=seed, count=count, every=every, kinds=kill, timeout=timeout
        )

    def _more(self, follow: bool | Callable[[], bool]) -> Callable[[], bool]:
        def goes_on() -> bool:
            record, has_driver = self._contact.look()
            return has_driver or record.state.phase not in ENDED

        return follow if callable(follow) else goes_on if follow else lambda: False

    def _kill(self, reason: str) -> None:
        """With no help from a driver, so the end is recorded here."""
        try:
            record = self._contact.record()
        except AppError:
            return self._site.kill(None)
        self._site.kill(record.driver.pid if record.attached and record.driver else None)
        with launching.claimed(self._site, COMEBACK_SECONDS) as ledger:
            if ledger.record and record.state.phase not in ENDED:
                plans.abandon(ledger.record.state, "stopped", reason, time.time())
                ledger.record.driver = None
                ledger.save(ledger.record)
                event = plans.ended("stopped", reason, time.time())
                self._site.keep_log(EVENTS, msgspec.json.encode(event) + b"\n")
                self._site.flush_logs()

    def _is_queued(self) -> bool:
        """Whether its first driver has yet to start, so that there is nobody to ask."""
        record = self._contact.record()
        if record.state.phase != "starting" or record.driver or record.attached:
            return False
        with contextlib.suppress(AppError):  # it never will
            return bool(self._site.delay()) or not self._site.has_driver()
        return True

    def _wait(self, done: Callable[[Status], bool], waiter: Waiter) -> Status:
        status = self._contact.wait(done, waiter) or self.recorded_status()
        if status.state in ("failed", "stopped"):
            raise self._ended(status)
        return status

    def _settled(self, status: Status, roles: Collection[str]) -> bool:
        for name in roles:
            if stuck := next((each for each in status.roles[name].instances if each.stuck), None):
                [detail] = self.explain(name, stuck.index)
                why = f"it {detail.last_exit.with_output()}" if detail.last_exit else ""
                raise AppError(f"{name}.{stuck.index} does not become ready", why=why)
        return all(status.roles[name].settled for name in roles)

    def _ended(self, status: Status) -> AppError:
        what = "failed" if status.state == "failed" else "was stopped"
        fix = f"deal with that, then `skerry start {self.name}`; any output is in `skerry logs`"
        fix = fix if status.state == "failed" else ""
        return AppError(f"{self.name} {what}", why=status.reason or "", fix=fix)

    def _known(self, role: str, roles: Collection[str]) -> str:
        if role not in roles:
            raise UsageError(f"{self.name} has no role {role!r}", fix=suggest(role, roles))
        return role
