"""What Skerry needs from a manager. A cluster reports and obeys; it decides nothing."""

import abc
import socket
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

import msgspec

from skerry.core.facts import ClusterFact
from skerry.model.errors import UsageError, suggest
from skerry.model.roles import Ask, Limits, Role
from skerry.wire.messages import Invitation

Report = Callable[[ClusterFact], None]


class Door(NamedTuple):
    """A socket pair through which the driver's own children call it. See `wire.handshake`."""

    inside: socket.socket
    outside: socket.socket


class Allocator(abc.ABC):
    """One app's dealings with a manager, on the driver's event loop.

    No method but `open` and `close` may wait: outcomes are reported as facts. Every container runs
    `skerry.evaluator`, which calls the driver to learn its work.
    """

    listen_on: str | Door  # the address at which supervisors can reach the driver
    # Whether containers see the caller's folders and should have the caller's variables.
    shares_environment: bool

    @abc.abstractmethod
    async def open(self, invitation: Invitation, report: Report) -> None:
        """Register with the manager. The invitation holds keys, and must reach each supervisor
        in a way that other users cannot read."""

    @abc.abstractmethod
    def limits(self, role: Role) -> Limits:
        """What could ever be granted to this role."""

    @abc.abstractmethod
    def request(self, asks: Sequence[Ask], *, gang: bool) -> None:
        """Ask for containers of one size. Report `Waiting`, with why, until each is `Granted`."""

    @abc.abstractmethod
    def launch(self, container: str) -> None:
        """Start a granted container's supervisor, if granting it did not."""

    @abc.abstractmethod
    def release(self, container: str, *, unresponsive: bool) -> None:
        """Cancel the request or give back the grant, whichever there is by now, if any."""

    @abc.abstractmethod
    async def close(self) -> None:
        """Leave nothing of the app running."""


class Cluster(abc.ABC):
    """The settings for one manager."""

    @classmethod
    @abc.abstractmethod
    def parse(cls, address: str, options: Mapping[str, str]) -> Self:
        """From the parts of a string like `name://address?option=value`."""

    @abc.abstractmethod
    def allocator(self) -> Allocator: ...

    def warmed(self) -> Self:
        """This cluster for one app that is about to open, with what is slow already begun."""
        return self


def convert_options(options: Mapping[str, str], types: Mapping[str, type]) -> dict[str, object]:
    converted: dict[str, object] = {}
    for key, text in options.items():
        if key not in types:
            raise UsageError(f"there is no option {key!r}", fix=suggest(key, types))
        try:
            converted[key] = msgspec.convert(text, types[key], strict=False)
        except msgspec.ValidationError:
            wanted = "a whole number" if types[key] is int else "a number"
            raise UsageError(f"{key} must be {wanted}, not {text!r}") from None
    return converted
