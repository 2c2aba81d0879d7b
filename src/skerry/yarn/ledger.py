"""What an ApplicationMaster wants, and how much of it the ResourceManager has been told. No I/O.

The ResourceManager keeps a table for each request id, with a row for each host and rack and one
for anywhere, and counts it down as it grants. With one container to an id, each request is sent
once and each grant matches exactly. Only a ResourceManager that has restarted is told again.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Annotated, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from skerry.model.errors import UsageError
from skerry.yarn.protobuf import Message
from skerry.yarn.records import Container, ContainerId, Resource

_ANYWHERE = "*"
_MOST_REQUESTS = 4096  # in one call


class ContainerRequest(Struct, frozen=True):
    id: int  # comes back on the container; never use one twice
    resource: Resource
    priority: int = 0  # smaller goes first, and then the smaller id
    hosts: Mapping[str, str] = field(default_factory=dict)  # each with its rack
    racks: Sequence[str] = ()  # preferred
    strict: bool = False  # whether the hosts are required, or only preferred
    label: str | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.id < 2**63 or not 0 <= self.priority < 2**31:
            raise UsageError("a request's id must be from 0 to 2^63 - 1, its priority to 2^31 - 1")
        if self.strict and (self.racks or not self.hosts):
            raise UsageError(
                "a strict request must name hosts, and no racks",
                why="the CapacityScheduler never grants one for a whole rack",
                fix="name each host of the rack",
            )


class Row(Message, frozen=True):
    priority: Annotated[int, 1, 1]
    place: Annotated[str, 2]
    resource: Annotated[Resource, 3]
    count: Annotated[int, 4]
    usable: Annotated[bool, 5]  # false if the row only leads to narrower ones
    label: Annotated[str | None, 6]
    request_id: Annotated[int, 8]


class Changes(NamedTuple):
    """What one call tells the ResourceManager."""

    requests: Sequence[ContainerRequest]
    cancellations: Sequence[ContainerRequest]
    releases: Sequence[ContainerId]
    barred: Sequence[str]
    unbarred: Sequence[str]

    def rows(self) -> Iterator[Row]:
        for request in self.cancellations:
            # The least size and no label, so that a change of the queue's rules cannot void it.
            yield from _rows(replace(request, resource=Resource(1), label=None), count=0)
        for request in self.requests:
            yield from _rows(request, count=1)


def _rows(request: ContainerRequest, count: int) -> Iterator[Row]:
    loose = not request.strict
    places = dict.fromkeys(request.hosts.values(), loose)
    places |= dict.fromkeys([*request.racks, *request.hosts], True)
    for place, usable in (places | {_ANYWHERE: loose}).items():
        label = request.label if place == _ANYWHERE else None
        yield Row(request.priority, place, request.resource, count, usable, label, request.id)


class Ledger:
    def __init__(self) -> None:
        self.wanted: dict[int, ContainerRequest] = {}
        self._unsent: dict[int, ContainerRequest] = {}  # always part of `wanted`
        self._cancellations: list[ContainerRequest] = []
        self._held: set[ContainerId] = set()  # until their ends are reported, even if released
        self._released: set[ContainerId] = set()  # always part of `_held`
        self._surplus: set[ContainerId] = set()  # always part of `_released`
        self._unsent_releases: list[ContainerId] = []
        self._blacklist: set[str] = set()
        self._sent_blacklist: set[str] = set()
        self._batch_size = _MOST_REQUESTS

    def request(self, request: ContainerRequest) -> None:
        if request.id in self.wanted:
            raise UsageError(f"request {request.id} is already waiting", fix="give each its own id")
        self.wanted[request.id] = self._unsent[request.id] = request

    def cancel(self, request_id: int) -> None:
        request = self.wanted.pop(request_id, None)
        if request and not self._unsent.pop(request_id, None):
            self._cancellations.append(request)

    def release(self, container: ContainerId) -> None:
        self._unsent_releases.append(container)
        if container in self._held:
            self._released.add(container)

    def set_blacklist(self, places: Collection[str]) -> None:
        if isinstance(places, str) or _ANYWHERE in places:
            raise UsageError(f"a blacklist is a collection of hosts and racks, not {places!r}")
        self._blacklist = set(places)

    def take(self) -> Changes:
        """What has not been sent, which from now on counts as sent."""
        ids = list(itertools.islice(self._unsent, self._batch_size))
        changes = Changes(
            [self._unsent.pop(id) for id in ids],
            self._cancellations,
            self._unsent_releases,
            sorted(self._blacklist - self._sent_blacklist),
            sorted(self._sent_blacklist - self._blacklist),
        )
        self._cancellations, self._unsent_releases = [], []
        self._sent_blacklist = self._blacklist
        self._batch_size = min(2 * self._batch_size, _MOST_REQUESTS)
        return changes

    def rejected(self, changes: Changes) -> ContainerRequest | None:
        """One bad request voids a whole call. Send halves until it stands alone, and return it."""
        self._sent_blacklist = (self._sent_blacklist - {*changes.barred}) | {*changes.unbarred}
        self._unsent_releases += changes.releases
        self._cancellations += changes.cancellations
        if len(changes.requests) == 1:
            return self.wanted.pop(changes.requests[0].id, None)
        self._unsent = {r.id: r for r in changes.requests if r.id in self.wanted} | self._unsent
        self._batch_size = len(changes.requests) // 2
        return None

    def resync(self) -> None:
        """The ResourceManager has forgotten everything but the running containers."""
        self._unsent, self._cancellations = dict(self.wanted), []
        self._unsent_releases = list(self._released.union(self._unsent_releases))
        self._sent_blacklist = set()

    def granted(self, container: Container) -> bool:
        """Whether it is wanted. One whose request was cancelled as it came is given back."""
        if container.id in self._held:
            return False
        self._held.add(container.id)
        if self.wanted.pop(container.request_id, None):
            self._unsent.pop(container.request_id, None)
            return True
        self._surplus.add(container.id)
        self.release(container.id)
        return False

    def recovered(self, container: Container) -> bool:
        """Whether this container of an earlier attempt is news."""
        known = container.id in self._held
        self._held.add(container.id)
        return not known

    def ended(self, container: ContainerId) -> bool:
        """Whether the caller should hear of it."""
        surplus = container in self._surplus
        for containers in self._held, self._released, self._surplus:
            containers.discard(container)
        return not surplus
