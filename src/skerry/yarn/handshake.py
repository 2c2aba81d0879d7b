"""The opening of a connection: choose a way to authenticate, carry it out, and say who calls."""

import asyncio
import fnmatch
import socket
from typing import NamedTuple

from msgspec.structs import replace

from skerry.yarn.config import Config
from skerry.yarn.credentials import Credentials
from skerry.yarn.digest import Digest
from skerry.yarn.errors import AuthenticationError, ProtocolError, refusal
from skerry.yarn.frames import (
    CONTEXT_CALL,
    SASL_CALL,
    Offer,
    Sasl,
    SaslState,
    Status,
    Stream,
    frame,
)
from skerry.yarn.protobuf import Fields, decode
from skerry.yarn.sasl import Mechanism, Protection, accepted_protections
from skerry.yarn.tokens import Token

_PLAIN, _WITH_SASL = b"hrpc\x09\x00\x00", b"hrpc\x09\x00\xdf"
_FALLBACK = "ipc.client.fallback-to-simple-auth-allowed"


class Service(NamedTuple):
    name: str  # as in "the NameNode"
    protocol: str
    principal_key: str = ""  # the setting that names its Kerberos principal


class Handshake(NamedTuple):
    stream: Stream
    host: str
    service: Service
    config: Config
    credentials: Credentials
    token: Token | None

    async def perform(self, client_id: bytes) -> None:
        user: Fields | None
        if self.token or self.config.uses_kerberos:
            self.stream.send(_WITH_SASL)
            user = await self._negotiate()
        else:
            self.stream.send(_PLAIN)
            user = self._simple_user()
        context = {2: user, 3: self.service.protocol}
        self.stream.send(frame(CONTEXT_CALL, context, client_id=client_id))

    async def _negotiate(self) -> Fields | None:
        reply = await self._exchange(Sasl(SaslState.NEGOTIATE))
        if reply.state is SaslState.SUCCESS:
            return self._simple_user()
        offers = {offer.method: offer for offer in reply.offers}
        accepted = accepted_protections(self.config)
        if self.token and (offer := offers.get("TOKEN")):
            if offer.mechanism != "DIGEST-MD5":
                raise AuthenticationError(
                    f"{self.service.name} checks tokens by {offer.mechanism}",
                    why="this client has only DIGEST-MD5",
                )
            uri = f"{offer.service}/{offer.host}"
            await self._authenticate(offer, Digest.for_token(self.token, uri, accepted))
            return None  # the token says who its owner is
        if self.config.uses_kerberos and (offer := offers.get("KERBEROS")):
            from skerry.yarn.kerberos import Kerberos

            await self._check_principal(offer)
            kerberos = await asyncio.to_thread(
                Kerberos, self.credentials, offer.service, offer.host, accepted
            )
            await self._authenticate(offer, kerberos)
            return {1: self.credentials.proxy_user or kerberos.principal}
        if offer := offers.get("SIMPLE"):
            user = self._simple_user()
            self.stream.send(frame(SASL_CALL, Sasl(SaslState.INITIATE, offers=(offer,))))
            return user
        raise AuthenticationError(
            f"there are no credentials that {self.service.name} accepts",
            why=f"it asks for one of: {', '.join(offers)}",
        )

    async def _authenticate(self, offer: Offer, mechanism: Mechanism) -> None:
        first = await asyncio.to_thread(mechanism.step, offer.challenge or b"")
        chosen = (replace(offer, challenge=None),)
        reply = await self._exchange(Sasl(SaslState.INITIATE, first, chosen))
        while reply.state is SaslState.CHALLENGE:
            response = mechanism.step(reply.token or b"")
            reply = await self._exchange(Sasl(SaslState.RESPONSE, response))
        if reply.token and not mechanism.complete:
            mechanism.step(reply.token)
        if reply.state is not SaslState.SUCCESS or not mechanism.complete:
            raise ProtocolError(f"{self.service.name} did not prove who it is")
        if mechanism.protection is not Protection.AUTHENTICATION:
            self.stream.wrapper = mechanism

    async def _exchange(self, message: Sasl) -> Sasl:
        self.stream.send(frame(SASL_CALL, message))
        header, body = await self.stream.receive()
        if header.status is not Status.SUCCESS:
            what = f"{self.service.name} refused the connection"
            raise refusal(what, header.exception, header.message)
        return decode(Sasl, body)

    def _simple_user(self) -> Fields:
        """The effective user, and the real one if they differ."""
        if self.config.uses_kerberos and not self.config.get_bool(_FALLBACK):
            raise AuthenticationError(
                f"{self.service.name} does not authenticate anyone",
                why="this client is configured for Kerberos, and so expects it to",
                fix=f"check the address, or set {_FALLBACK} to true",
            )
        login, proxied = self.credentials.login, self.credentials.proxy_user
        return {1: proxied, 2: login} if proxied else {1: login}

    async def _check_principal(self, offer: Offer) -> None:
        """The server names itself, so any holder of a key in the realm could pose as it."""
        key, offered = self.service.principal_key, f"{offer.service}/{offer.host}"
        if pattern := self.config.get(f"{key}.pattern"):
            matches = fnmatch.fnmatchcase(offered, pattern.partition("@")[0])
        else:
            pattern = self.config.get(key)
            service, _, host = pattern.partition("@")[0].partition("/")
            if host == "_HOST" and (host := self.host.lower()) != offer.host:
                host = (await asyncio.to_thread(socket.getfqdn, host)).lower()
            matches = offered == f"{service}/{host}"
        if not matches:
            raise AuthenticationError(
                f"{self.service.name} is not the one that the configuration names",
                why=f"it calls itself {offered}, and {key} is {pattern or 'not set'}",
                fix=f"correct {key}, or set {key}.pattern",
            )
