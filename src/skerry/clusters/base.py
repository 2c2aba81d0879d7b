"""What Skerry needs from a manager. A cluster reports and obeys; it decides nothing.

It has two halves: a `Site` submits and finds one app, and an `Allocator` handles its containers.
"""

import abc
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Self

import msgspec

from skerry.model.errors import UsageError, suggest
from skerry.model.exits import Exit
from skerry.model.roles import Ask, Grant, Limits, Role

if TYPE_CHECKING:  # a pool loads this before it can start its first supervisor
    from skerry.core.facts import ClusterFact
    from skerry.model.definitions import Definition
    from skerry.model.status import AppState
    from skerry.store import Store
    from skerry.store.record import DriverInfo, Record
    from skerry.wire.link import Link
    from skerry.wire.messages import Invitation
    from skerry.wire.transport import Door, Transport

type Report = Callable[[ClusterFact], object]
EVENTS = "_events"  # the event log's name among the logs, which no role can have


def only_events(name: str) -> bool:
    """For `Site.logs`. Sites that have one stream for all output know it, and keep events apart."""
    return name == EVENTS


class Allocator(abc.ABC):
    """One app's dealings with a manager, on the driver's event loop.

    No method but `open` and `close` may wait: outcomes are reported as facts. Every container runs
    `skerry.evaluator`, which calls the driver to learn its work.
    """

    listen_on: str | Door  # where supervisors and clients can reach the driver; see `Listener`
    shares_folders: bool  # containers see the caller's folders
    shares_variables: bool  # and should have the caller's variables
    settings: Mapping[str, str] = {}  # variables that every container of the app has

    @property
    def needs_tls(self) -> bool:
        return isinstance(self.listen_on, str) and self.listen_on.startswith("tls:")

    def reachable(self, address: str) -> str:
        """The address at which a detached driver listens, as its containers must dial it."""
        return address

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

    def greeted(self, supervisor: str) -> None:  # noqa: B027
        """A supervisor has called, so a manager that is polled must have granted its container."""

    def suspect(self) -> None:  # noqa: B027
        """A supervisor has hung up, so a manager that is polled may soon have news."""

    @abc.abstractmethod
    async def close(self, failure: str | None) -> None:
        """Leave nothing of the app running."""


class Paths(NamedTuple):
    """Where one instance's things are, as its supervisor sees them."""

    folder: str  # in which it runs, unless it needs a sandbox
    sandbox: str
    files: str
    data: str
    log: str


class Site(abc.ABC):
    """One named app's place on a cluster, as a client sees it. Its methods may block."""

    name: str
    store: Store
    ships_logs: bool  # instances' output must go through the driver to `keep_log`
    ends_with_driver = False  # a driver that exits with 0 takes the whole run with it

    @abc.abstractmethod
    def claim(self, patience_seconds: float) -> AbstractContextManager[bool]:
        """The sole right to start a driver, or False while there is one."""

    @abc.abstractmethod
    def stage_code(self, cluster: Cluster, modules_from: str | None) -> None:
        """Put the caller's code where the app's next containers will find it."""

    @abc.abstractmethod
    def submit(self, record: Record) -> None:
        """Within a claim: start a detached driver, which is started again if it dies."""

    @abc.abstractmethod
    def has_driver(self) -> bool:
        """Whether a driver is running or will be without anyone's help."""

    def dial(self, driver: DriverInfo, transport: Transport, timeout: float) -> Link:
        return transport.connect(driver.address, timeout)

    @abc.abstractmethod
    def delay(self) -> str | None:
        """Why the manager has not started the driver yet, if it has not."""

    @abc.abstractmethod
    def obituary(self) -> str | None:
        """Given that it has no driver: why all of it has ended, unless instances may run on."""

    @abc.abstractmethod
    def kill(self, driver_pid: int | None) -> None:
        """End every process of the app by force."""

    @abc.abstractmethod
    def logs(
        self, wanted: Callable[[str], bool], tail: int | None, more: Callable[[], bool]
    ) -> Iterator[tuple[str, bytes]]:
        """The wanted logs' names and contents, in pieces, followed for as long as `more()`."""

    def find_data(self) -> list[tuple[str, str]]:
        """Instances and the hosts that have their data, oldest first, for a lost record."""
        return []

    def log_names(self) -> list[str]:
        return [name for name, _ in self.logs(lambda _: True, 0, lambda: False)]

    @abc.abstractmethod
    def destroy(self, record: Record) -> None:
        """Delete the record, the logs and the data."""

    # For its driver.

    def predecessor(self) -> Exit | None:
        """How the driver before this one ended, if the manager tells."""
        return None

    @abc.abstractmethod
    def paths(self, grant: Grant, name: str, definition: Definition) -> Paths: ...

    @abc.abstractmethod
    def keep_log(self, name: str, data: bytes) -> None:
        """This must not block."""

    @abc.abstractmethod
    def flush_logs(self) -> None: ...

    @abc.abstractmethod
    async def finish(self, outcome: AppState, reason: str | None) -> None:
        """Tell the manager that a detached driver is done, and is not to be started again."""


class Cluster(abc.ABC):
    """The settings for one manager. As a string, it parses back to itself."""

    runs_images: bool
    needs_tls: bool
    files: Sequence[str] = ()

    @classmethod
    @abc.abstractmethod
    def parse(cls, address: str, options: Mapping[str, str]) -> Self:
        """From the parts of a string like `name://address?option=value`."""

    @abc.abstractmethod
    def limits(self, role: Role) -> Limits:
        """What could ever be granted to this role.

        Raises `UsageError` if its `image`, or its block in `managers`, can never work here.
        """

    @abc.abstractmethod
    def allocator(
        self, site: Site | None = None, *, commands: bool = False, lasting: bool = False
    ) -> Allocator:
        """For workers, or else `commands`. With `lasting`, containers outlive the driver."""

    @abc.abstractmethod
    def site(self, name: str) -> Site: ...

    @abc.abstractmethod
    def app_names(self) -> list[str]: ...

    def shipping(self, environment: str | None, files: Sequence[str]) -> Self:
        """This cluster with that runtime. Where the caller's own is at hand, nothing is shipped."""
        if environment not in (None, "shared", "pack"):
            fix = 'use "shared" or "pack", or another cluster'
            raise UsageError(f"{self} cannot run in the environment {environment!r}", fix=fix)
        require_files(files)
        return self

    def preview(self, app: str, ask: Ask) -> str:
        """What the manager would be sent for this, less what only a real start can settle."""
        return f"a process of {ask.resources}"

    def warmed(self) -> Self:
        """This cluster for one pool that is about to open, with what is slow already begun."""
        return self


def require_files(files: Sequence[str]) -> None:
    if missing := [path for path in files if not os.path.exists(path)]:
        raise UsageError(f"files names {missing[0]!r}, which does not exist")


def convert_options(options: Mapping[str, str], types: Mapping[str, type]) -> dict[str, object]:
    converted: dict[str, object] = {}
    for key, text in options.items():
        if key not in types:
            raise UsageError(f"there is no option {key!r}", fix=suggest(key, types))
        try:
            converted[key] = msgspec.convert(text, types[key], strict=False)
        except msgspec.ValidationError:
            wanted = {int: "a whole number", bool: "true or false"}.get(types[key], "a number")
            raise UsageError(f"{key} must be {wanted}, not {text!r}") from None
    return converted
