"""Getting an answer from a master or an agent, through redirects, outages and elections."""

import asyncio
import contextlib
import logging
import random
import socket
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from urllib.parse import urlsplit

from skerry.mesos.addresses import parse_server
from skerry.mesos.errors import AuthenticationError, ProtocolError, Refused, Unreachable
from skerry.mesos.http import Address, Answer, Connection, describe

log = logging.getLogger("skerry.mesos")

_FIRST_BACKOFF_SECONDS = 0.1
_MAX_REDIRECTS = 5
# A server that is starting has no routes yet, so even 404 is worth another try.
_TRY_AGAIN = {404, 408, 429, 500, 502, 503, 504}


class Redirected(ConnectionError):
    def __init__(self, leader: Address) -> None:
        super().__init__(f"it redirects to {leader}")
        self.leader = leader


def check(answer: Answer, address: Address, what: str) -> None:
    """Raises `OSError` if asking again or elsewhere may succeed, and `MesosError` if not."""
    if answer.status < 300:
        return
    if answer.status == 307:
        try:
            leader = parse_server(urlsplit(answer.header(b"location")).netloc, address.port)
        except ValueError as error:
            raise ProtocolError(f"its redirect is broken: {error}") from None
        raise Redirected(leader._replace(tls=address.tls))  # never from TLS to plain text
    if answer.status in _TRY_AGAIN:
        raise ConnectionError(f"it answered {answer.status}: {answer.text}")
    if answer.status == 401:
        raise AuthenticationError(
            f"{address} refused the credentials",
            why=answer.text,
            fix="give a principal and secret that it knows",
        )
    raise Refused(f"{address} refused {what}", why=answer.text)


class Backoff:
    """Random waits that grow, so that clients which lost a server together return apart."""

    def __init__(self, longest_seconds: float) -> None:
        self._longest = longest_seconds
        self._bound = _FIRST_BACKOFF_SECONDS

    def next_seconds(self) -> float:
        bound = min(self._bound, self._longest)
        self._bound = 2 * bound
        return random.uniform(0, bound)


class Server:
    """One service, which may answer at any of several addresses."""

    def __init__(self, name: str, addresses: Sequence[Address], headers: Mapping[str, str]) -> None:
        self.name, self.headers = name, headers
        self.problem = ""
        """Why it cannot be reached just now, or nothing."""
        self._addresses = addresses
        self._answered = False

    async def candidates(self) -> Sequence[Address]:
        """Where to try next. Raises `OSError` if that is not known."""
        return self._addresses

    def moved(self) -> asyncio.Event:
        """An event that is set once the latest `candidates` are known to be out of date."""
        return asyncio.Event()

    def demote(self, failed: Address) -> None:
        """Try this address after the others from now on, as a silent one is slow to fail."""
        self._addresses = sorted(self._addresses, key=lambda address: address == failed)

    async def reach[T](
        self, ask: Callable[[Connection], Awaitable[T]], backoff: Backoff, patience: float | None
    ) -> T:
        """Call `ask` on new connections until it raises no `OSError`, for `patience` seconds."""
        deadline = None if patience is None else time.monotonic() + patience
        while True:
            failures: dict[str, OSError] = {}
            try:
                candidates = await self.candidates()
            except OSError as error:
                candidates, failures["ZooKeeper"] = [], error
            moved = self.moved()
            for address in candidates:
                for _ in range(_MAX_REDIRECTS):
                    try:
                        return await self._try(ask, address)
                    except Redirected as redirect:
                        failures[str(address)], address = redirect, redirect.leader
                    except OSError as error:
                        failures[str(address)] = error
                        self.demote(address)
                        break
            self._complain(failures, deadline)
            left = float("inf") if deadline is None else deadline - time.monotonic()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(backoff.next_seconds(), left)):
                    await moved.wait()

    async def _try[T](self, ask: Callable[[Connection], Awaitable[T]], address: Address) -> T:
        connection = await Connection.open(address)
        try:
            outcome = await ask(connection)
        except BaseException:
            connection.close()
            raise
        self._answered, self.problem = True, ""
        return outcome

    def _complain(self, failures: Mapping[str, OSError], deadline: float | None) -> None:
        problem = "; ".join(f"{where}: {describe(error)}" for where, error in failures.items())
        misnamed = all(isinstance(error, socket.gaierror) for error in failures.values())
        if (misnamed and not self._answered) or (deadline and time.monotonic() >= deadline):
            fix = "check its address, and that it is running"
            raise Unreachable(f"could not reach {self.name}", why=problem, fix=fix)
        if problem != self.problem:
            log.warning("waiting for %s (%s)", self.name, problem)
        self.problem = problem
