"""Which code each of a named app's containers runs.

A revision of a role keeps the code that it first ran with, so that a rollback brings that back.
"""

import logging
import math
import time

import msgspec

from skerry.model.errors import AppError
from skerry.store import Store
from skerry.store.record import Ledger

DRIVER = "driver"  # stands for a revision: the manager restarts a driver as it was submitted
_LATEST = "shipment.json"
_TRUSTED_SECONDS = 1.0  # so that many launches share one read


class Shipments[S]:
    """A shipment is a cluster's own description of staged code."""

    def __init__(self, store: Store, kind: type[S]) -> None:
        self._store, self._kind = store, kind
        self._known: dict[str, tuple[float, S]] = {}

    def latest(self) -> S | None:
        return self._read(_LATEST)

    def replace(self, shipment: S, *, running: bool) -> None:
        record = Ledger(self._store).record if running else None
        if record and self.latest() not in (None, shipment):
            logging.getLogger("skerry").warning(
                "skerry: your code has changed, and only the roles that this upgrade replaces will"
                " get it; to replace another, change one of its keys, such as a variable in env"
            )
        self._store.prune("code", {DRIVER, *record.revisions()} if record else set(), math.inf)
        self._store.write(_LATEST, msgspec.json.encode(shipment))
        self._known.clear()

    def of(self, revision: str) -> S:
        """Workers have no revision, and run their driver's code."""
        revision, now = revision or DRIVER, time.monotonic()
        if revision not in self._known or now > self._known[revision][0]:
            if not (shipment := self._read(f"code/{revision}")):
                if not (shipment := self.latest()):
                    what = f"the code beside {self._store.location} is missing"
                    raise AppError(what, fix="start the app from its spec")
                self._store.write(f"code/{revision}", msgspec.json.encode(shipment))
            self._known[revision] = now + _TRUSTED_SECONDS, shipment
        return self._known[revision][1]

    def in_use(self) -> list[S]:
        """All that the app could need again."""
        record = Ledger(self._store).record
        names = [f"code/{each}" for each in (DRIVER, *(record.revisions() if record else ()))]
        return list(filter(None, map(self._read, (_LATEST, *names))))

    def _read(self, name: str) -> S | None:
        content = self._store.read(name)
        return msgspec.json.decode(content, type=self._kind) if content else None
