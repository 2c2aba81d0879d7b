"""What Skerry needs from a manager. A cluster reports and obeys; it decides nothing.

It has two halves: a `Site` submits and finds one app, and an `Allocator` handles its containers.
"""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Self

import msgspec

from skerry.core.facts import ClusterFact
from skerry.model.errors import UsageError, suggest
from skerry.model.roles import Ask, Grant, Limits, Role
from skerry.store import Store
from skerry.wire.messages import Invitation
from skerry.wire.transport import Door

Report = Callable[[ClusterFact], object]


class Allocator(abc.ABC):
    """One app's dealings with a manager, on the driver's event loop.

    No method but `open` and `close` may wait: outcomes are reported as facts. Every container runs
    `skerry.evaluator`, which calls the driver to learn its work.
    """

    listen_on: str | Door  # where supervisors and clients can reach the driver; see `Listener`
    # Whether containers see the caller's folders and should have the caller's variables.
    shares_environment: bool

    @property
    def needs_tls(self) -> bool:
        return isinstance(self.listen_on, str) and self.listen_on.startswith("tls:")

    @abc.abstractmethod
    async def open(
        self, invitation: Invitation, report: Report, held: Sequence[tuple[str, Grant]]
    ) -> None:
        """Register with the manager. `held` is what an earlier driver recorded, with each role.

        The invitation holds keys, and must reach each supervisor unseen by other users.
        """

    @abc.abstractmethod
    def request(self, asks: Sequence[Ask], *, gang: bool) -> None:
        """Ask for containers of one role. Report `Waiting`, with why, until each is `Granted`."""

    @abc.abstractmethod
    def launch(self, container: str) -> None:
        """Start a granted container's supervisor, if granting it did not."""

    @abc.abstractmethod
    def release(self, container: str, *, unresponsive: bool) -> None:
        """Cancel the request or give back the grant, whichever there is by now, if any.

        If its supervisor is `unresponsive`, kill it by force, and report `Ended` once it is dead.
        """

    @abc.abstractmethod
    def survey(self, number: int) -> None:
        """Report `Surveyed`, from the manager's own list. If it does not answer, report nothing."""

    @abc.abstractmethod
    async def close(self) -> None:
        """Leave nothing of the app running."""


class Site(abc.ABC):
    """One named app's place on a cluster, as a client sees it. Its methods may block."""

    name: str
    store: Store
    folder: str  # the app's private folder, as its containers see it

    @abc.abstractmethod
    def claim(self, patience_seconds: float) -> AbstractContextManager[bool]:
        """The sole right to start a driver, or False while there is one."""

    @abc.abstractmethod
    def submit(self, cluster: str) -> None:
        """Within a claim: start a detached driver, which is started again if it dies."""

    @abc.abstractmethod
    def has_driver(self) -> bool:
        """Whether a driver is running or will be without anyone's help."""

    @abc.abstractmethod
    def kill(self, driver_pid: int | None) -> None:
        """End every process of the app by force."""

    @abc.abstractmethod
    def logs(
        self, wanted: Callable[[str], bool], tail: int | None, more: Callable[[], bool]
    ) -> Iterator[tuple[str, bytes]]:
        """The wanted logs' names and contents, in pieces, followed for as long as `more()`."""

    @abc.abstractmethod
    def log_names(self) -> list[str]: ...

    @abc.abstractmethod
    def destroy(self) -> None:
        """Delete the record, the logs and the data."""


class Cluster(abc.ABC):
    """The settings for one manager. As a string, it parses back to itself."""

    runs_images: bool
    needs_tls: bool

    @classmethod
    @abc.abstractmethod
    def parse(cls, address: str, options: Mapping[str, str]) -> Self:
        """From the parts of a string like `name://address?option=value`."""

    @abc.abstractmethod
    def limits(self, role: Role) -> Limits:
        """What could ever be granted to this role."""

    @abc.abstractmethod
    def allocator(
        self, site: Site | None = None, *, commands: bool = False, lasting: bool = False
    ) -> Allocator:
        """For workers, or else `commands`. With `lasting`, containers outlive the driver."""

    @abc.abstractmethod
    def site(self, name: str) -> Site: ...

    @abc.abstractmethod
    def app_names(self) -> list[str]: ...

    def warmed(self) -> Self:
        """This cluster for one pool that is about to open, with what is slow already begun."""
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
