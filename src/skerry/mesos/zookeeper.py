"""Following the masters' election in ZooKeeper."""

import asyncio
import contextlib
import re
import ssl
from collections.abc import Callable
from typing import Any

from skerry.mesos.addresses import Ensemble
from skerry.mesos.codec import decode
from skerry.mesos.errors import AuthenticationError, ProtocolError, missing_extra
from skerry.mesos.http import Address

try:
    from kazoo import exceptions
    from kazoo.client import KazooClient
    from kazoo.retry import KazooRetry
except ImportError as error:
    raise missing_extra(error) from None

_SESSION_SECONDS = 10
_FIRST_ANSWER_SECONDS = 2
_CONTENDER = re.compile(r"json\.info_\d+")


class Election:
    """Losing ZooKeeper changes nothing here: the last known leader may well still lead."""

    def __init__(self, ensemble: Ensemble, tls: ssl.SSLContext | None) -> None:
        self.changed = asyncio.Event()
        """Set, and replaced, when the leader is no longer the one that `leader` last gave."""
        self._ensemble, self._tls = ensemble, tls
        self._contender: str | None = None
        self._outcome: Address | Exception = ConnectionError(f"{ensemble.hosts} does not answer")
        self._loop, self._stirred = asyncio.get_running_loop(), asyncio.Event()
        self._looked = asyncio.Event()
        self._client = KazooClient(
            ensemble.hosts,
            timeout=_SESSION_SECONDS,
            auth_data=[("digest", ensemble.login)] if ensemble.login else None,
            connection_retry=KazooRetry(max_tries=-1, max_delay=2),
        )
        self._client.add_listener(self._stir)
        self._client.start_async()
        self._watching = asyncio.create_task(self._watch())

    async def leader(self) -> Address:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_ANSWER_SECONDS):
                await self._looked.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome.with_traceback(None)
        return self._outcome

    async def close(self) -> None:
        self._watching.cancel()
        await asyncio.wait([self._watching])
        await asyncio.to_thread(lambda: (self._client.stop(), self._client.close()))

    async def _watch(self) -> None:
        while True:
            await self._stirred.wait()
            self._stirred.clear()
            try:
                await self._look()
            except exceptions.NoAuthError, exceptions.AuthFailedError:
                fix = "give its login, as in zk://USER:PASSWORD@HOSTS/PATH"
                self._settle("", AuthenticationError(f"may not read {self._ensemble}", fix=fix))
            except exceptions.NoNodeError:  # it went between two reads
                self._stirred.set()
            except exceptions.KazooException:
                pass  # a new connection stirs this again

    async def _look(self) -> None:
        client, path, contenders = self._client, self._ensemble.path, []
        if await self._result(client.exists_async(path, watch=self._stir)):
            children = await self._result(client.get_children_async(path, watch=self._stir))
            contenders = list(filter(_CONTENDER.fullmatch, children))
        if not contenders:
            return self._settle(None, ConnectionError(f"no master has joined {self._ensemble}"))
        first = min(contenders)  # their numbers are padded
        data, _ = await self._result(client.get_async(f"{path}/{first}"))
        try:
            address = decode(data or b"")["address"]
            # A certificate holds the name, but only the number is sure to mean something here.
            host = address.get("hostname" if self._tls else "ip") or address["ip"]
            self._settle(first, Address(host, address["port"], self._tls))
        except ProtocolError, LookupError, AttributeError:
            self._settle(first, ProtocolError(f"{path}/{first} does not hold a master's address"))

    def _settle(self, contender: str | None, outcome: Address | Exception) -> None:
        self._outcome = outcome
        self._looked.set()
        if contender != self._contender:
            self._contender = contender
            self.changed.set()
            self.changed = asyncio.Event()

    async def _result(self, request: Any) -> Any:
        done = asyncio.Event()
        request.rawlink(lambda _: self._from_kazoo(done.set))
        await done.wait()
        return request.get_nowait()

    def _stir(self, _: object) -> None:
        self._from_kazoo(self._stirred.set)

    def _from_kazoo(self, action: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(action)
