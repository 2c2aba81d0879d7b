"""Seeded kills in a running app, each followed by a wait for it to recover."""

import random
import time
from collections.abc import Callable, Collection, Iterator

from msgspec import Struct

from skerry.client.contact import Contact
from skerry.client.waiter import Waiter
from skerry.model.errors import AppError, UsageError, suggest
from skerry.model.status import ENDED, InstanceStatus, Status
from skerry.store.record import Record
from skerry.wire import orders

KINDS = ("instances", "evaluators", "driver")


class Kill(Struct):
    victim: str
    seconds: float  # until the app had recovered, or finished


def unleash(
    contact: Contact,
    *,
    seed: int,
    count: int,
    every: float,
    kinds: Collection[str] | None,
    timeout: float | None,
) -> Iterator[Kill]:
    chance, record = random.Random(seed), contact.look()[0]
    _check(record, kinds)
    for number in range(count):
        time.sleep(every * chance.uniform(0.5, 1.5) if number else 0)
        allowed = _survivable(contact.record()) if kinds is None else kinds
        kind, draw = chance.choice([kind for kind in KINDS if kind in allowed]), chance.random()
        try:
            status = contact.wait(lambda s, k=kind: bool(_victims(s, k)), Waiter(timeout))  # type: ignore[misc]
        except TimeoutError as error:
            raise AppError(f"{record.name} has no {kind} to kill", why=str(error)) from None
        if status:
            victims = _victims(status, kind)
            victim, order = victims[int(draw * len(victims))]
            waiter = Waiter(timeout)
            try:
                contact.order(order, None, waiter)
                status = contact.wait(_has_recovered_from(order), waiter)
            except TimeoutError as error:
                what = f"{record.name} did not recover from the kill of {victim}"
                raise AppError(what, why=str(error)) from None
            yield Kill(victim, round(waiter.elapsed, 3))
        if not status:
            if (state := contact.look()[0].state).phase == "failed":
                raise AppError(f"{record.name} has failed", why=state.reason or "")
            return


def _check(record: Record, kinds: Collection[str] | None) -> None:
    if record.state.phase in ENDED:
        raise AppError(f"{record.name} is not running", fix=f"`skerry start {record.name}`")
    for kind in KINDS if kinds is None else kinds or [""]:
        if kind not in KINDS:
            raise UsageError(f"there are no {kind!r} to kill", fix=suggest(kind, KINDS))


def _survivable(record: Record) -> list[str]:
    """A driver that would not be started again is spared."""
    job = record.function
    mortal = record.attached or (job and max(job.attempts, 1) > job.restarts + job.excused)
    return [kind for kind in KINDS if not (mortal and kind == "driver")]


def _victims(status: Status, kind: str) -> list[tuple[str, orders.Kill]]:
    if status.state != "running" or not status.driver:
        return []
    if kind == "driver":
        return [("the driver", orders.Kill(epoch=status.driver.epoch))]
    whole = kind == "evaluators"
    return [
        ("the evaluator of " * whole + name, orders.Kill(each.container, whole))
        for name, each in _instances(status)
        if each.state == "ready" and each.container
    ]


def _has_recovered_from(kill: orders.Kill) -> Callable[[Status], bool]:
    def has_recovered(status: Status) -> bool:
        return (
            status.driver is not None
            and status.driver.epoch != kill.epoch
            and all(role.settled for role in status.roles.values())
            and all(each.container != kill.container for _, each in _instances(status))
        )

    return has_recovered


def _instances(status: Status) -> Iterator[tuple[str, InstanceStatus]]:
    for name, role in status.roles.items():
        yield from ((f"{name}.{each.index}", each) for each in role.instances)
