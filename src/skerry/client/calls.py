"""Giving orders to an app's driver, whichever process that is by now."""

from skerry.clusters.base import Site
from skerry.model.errors import AppError, UsageError
from skerry.model.status import Status
from skerry.model.version import VERSION
from skerry.store.private import read_keys
from skerry.store.record import DriverInfo
from skerry.wire import messages, orders
from skerry.wire.frames import CONTROL_LIMIT_BYTES, ProtocolError
from skerry.wire.handshake import Refused, introduce, make_hello
from skerry.wire.link import Link
from skerry.wire.transport import Transport

ANSWER_SECONDS = 3.0


class Caller:
    """Keeps its link from one call to the next, until it is closed."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._link: Link | None = None

    @property
    def linked(self) -> bool:
        return self._link is not None

    def call(self, driver: DriverInfo | None, order: orders.Order) -> Status | None:
        """None if that driver is dead, or does not answer."""
        try:
            link = self._link = self._link or (self._dial(driver) if driver else None)
            if link is None:
                return None
            link.send(messages.encode(order))
            while not (frames := link.read()):
                pass
            reply = orders.decode_reply(frames[0])
        except BaseException as error:
            self.close()  # or the answer would be taken for that of the next order
            if isinstance(error, Refused):
                raise self._mismatch(error.why) from None
            if isinstance(error, ProtocolError):
                why = f"the client has Skerry {VERSION}, and cannot read the answer: {error}"
                raise self._mismatch(why) from None
            if isinstance(error, OSError):
                return None
            raise
        if isinstance(reply, messages.Refusal):
            raise UsageError(reply.reason, fix=reply.fix)
        if reply.unsaved and not isinstance(order, orders.Query):
            name = self._site.name
            raise AppError(
                f"the driver of {name} cannot save its record, so the change is not confirmed",
                why=reply.unsaved,
                fix=f"mend that; or run `skerry stop --force {name}` and `skerry start {name}`",
            )
        return reply.status

    def close(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def _mismatch(self, why: str) -> AppError:
        """Stopping by force needs nothing of the driver, so every version can do that."""
        name = self._site.name
        return AppError(
            f"{name} was started by another version of Skerry",
            why=why,
            fix=f"use that version; or run `skerry stop --force {name}`, which kills its instances"
            f" and keeps their data, and then `skerry start {name}`",
        )

    def _dial(self, driver: DriverInfo) -> Link:
        keys = read_keys(self._site.store)
        if driver.address.startswith("tls:") and not keys.client:
            raise ConnectionError("the keys are those of a later run")
        link = self._site.dial(driver, Transport(keys.client), ANSWER_SECONDS)
        introduce(link, make_hello(keys.client_token), CONTROL_LIMIT_BYTES)
        return link
