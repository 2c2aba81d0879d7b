"""Kerberos through GSSAPI (RFC 4752). Only this module needs `gssapi`, so import it late."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

from skerry.yarn.credentials import Credentials
from skerry.yarn.errors import AuthenticationError, ProtocolError
from skerry.yarn.sasl import Protection, agree

try:
    import gssapi
except ImportError as error:
    raise AuthenticationError(
        "this cluster uses Kerberos, and the gssapi package could not be loaded",
        why=str(error),
        fix="install Skerry with its `kerberos` extra, which needs a compiler and libkrb5-dev",
    ) from None

_BUFFER_BYTES = 65536
_NO_REASON = "Success", "Unknown error", "Unspecified GSS failure"


class Kerberos:
    """One connection's security context. Making it and its first step may wait for the KDC."""

    def __init__(
        self, credentials: Credentials, service: str, host: str, accepted: Sequence[Protection]
    ) -> None:
        self.complete, self.protection = False, Protection.AUTHENTICATION
        self._credentials, self._accepted, self._server = credentials, accepted, f"{service}/{host}"
        with self._explained():
            identity = _log_in(credentials)
            self.principal = str(identity.name)
            name = gssapi.Name(f"{service}@{host}", gssapi.NameType.hostbased_service)
            context: Any = gssapi.SecurityContext(
                name=name, creds=identity, mech=gssapi.MechType.kerberos, usage="initiate"
            )
        # By default an error that comes with a token is raised only by some later call.
        context.__DEFER_STEP_ERRORS__ = False
        self._context = context

    def step(self, challenge: bytes) -> bytes:
        with self._explained():
            if not self._context.complete:
                return bytes(self._context.step(challenge or None) or b"")
            layers = int.from_bytes(self._context.unwrap(challenge).message[:1])
            self.protection = agree(self._accepted, [p for p in Protection if p & layers])
            size = 0 if self.protection is Protection.AUTHENTICATION else _BUFFER_BYTES
            self.complete = True
            choice = bytes([self.protection]) + size.to_bytes(3)
            return bytes(self._context.wrap(choice, encrypt=False).message)

    def wrap(self, data: bytes) -> bytes:
        with self._explained():
            return bytes(self._context.wrap(data, self.protection is Protection.PRIVACY).message)

    def unwrap(self, data: bytes) -> bytes:
        with self._explained():
            unwrapped = self._context.unwrap(data)
        if self.protection is Protection.PRIVACY and not unwrapped.encrypted:
            raise ProtocolError("the server sent a message without the agreed encryption")
        return bytes(unwrapped.message)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except gssapi.raw.GSSError as error:
            reasons = error.get_all_statuses(error.maj_code, True)
            reasons += error.get_all_statuses(error.min_code, False)
            who, keytab = self._credentials.principal, self._credentials.keytab
            raise AuthenticationError(
                f"could not authenticate to {self._server} with Kerberos",
                why="; ".join(reason for reason in reasons if not reason.startswith(_NO_REASON)),
                fix=f"check the keytab with `kinit -kt {keytab} {who}`"
                if keytab
                else f"get a new ticket with `{f'kinit {who}'.strip()}`, or give a keytab",
            ) from None


def _log_in(credentials: Credentials) -> Any:
    store: dict[bytes | str, bytes | str] = {}
    if credentials.keytab:
        # A cache of this identity's own, which the library refills when a ticket grows old.
        keytab = os.path.abspath(credentials.keytab)
        label = hashlib.sha256(f"{credentials.principal} {keytab}".encode()).hexdigest()
        store = {"client_keytab": keytab, "ccache": f"MEMORY:skerry-{label}"}
    elif credentials.ticket_cache:
        store = {"ccache": credentials.ticket_cache}
    name = None
    if credentials.principal:
        name = gssapi.Name(credentials.principal, gssapi.NameType.kerberos_principal)
    return gssapi.Credentials(
        name=name, usage="initiate", mechs=[gssapi.MechType.kerberos], store=store or None
    )
