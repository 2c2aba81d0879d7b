"""What the fleet is told: by the app, by its cluster and by its supervisors."""

from typing import Self

from msgspec import Struct

from skerry.model.errors import SkerryError
from skerry.model.exits import Exit
from skerry.model.roles import Grant, Plan, Role

# From the app.


class Defined(Struct, frozen=True):
    """A new role of workers."""

    role: Role
    homes: tuple[str | None, ...] = ()  # the host that each is to try first


class Dismissed(Struct, frozen=True):
    """The app no longer wants this worker."""

    role: str
    index: int


class Drained(Struct, frozen=True):
    """A worker that was told to drain has no task left."""

    container: str


class Planned(Struct, frozen=True):
    """These are now the app's commands. If it is running, this is an upgrade."""

    plan: Plan


class Flexed(Struct, frozen=True):
    role: str
    count: int


class Ending(Struct, frozen=True):
    """The app is to stop."""

    reason: str | None = None


class Resumed(Struct, frozen=True):
    """A new driver has taken over the recorded state. This comes before any other fact."""


class Tick(Struct, frozen=True):
    """Time has passed."""


# From the cluster. These may be lost, late or repeated.


class Waiting(Struct, frozen=True):
    container: str
    reason: str  # in the manager's words
    no_room: bool = True  # as opposed to a wait that giving back a container would not end


class Refused(Struct, frozen=True):
    """The container can never run, and nor could another like it."""

    container: str
    reason: str
    fix: str = ""

    @classmethod
    def of(cls, container: str, error: SkerryError) -> Self:
        return cls(container, ": ".join(filter(None, (error.what, error.why))), error.fix)


class Granted(Struct, frozen=True):
    grant: Grant


class Expiring(Struct, frozen=True):
    """The manager will end the container when this time is up."""

    container: str
    seconds_left: float
    limit_seconds: float


class Ended(Struct, frozen=True):
    """Nothing runs in the container any more. Supervisors report this too."""

    container: str
    exit: Exit


class Surveyed(Struct, frozen=True):
    """All that the manager has for the app, in answer to a `Survey`."""

    number: int
    grants: tuple[Grant, ...]
    waiting: frozenset[str]


# From supervisors: in order, and repeated after each reconnection.


class Connected(Struct, frozen=True):
    supervisor: str
    address: str = ""  # at which a later driver can call it


class Incompatible(Struct, frozen=True):
    supervisor: str
    reason: str


class Silent(Struct, frozen=True):
    """Its containers are unknown, not gone, until it is connected again."""

    supervisor: str


class Prepared(Struct, frozen=True):
    container: str
    ports: dict[str, int]


class Alive(Struct, frozen=True):
    container: str
    pid: int
    ready: bool = True
    detail: str = ""  # why it is not ready
    seen: str = ""  # the digest of the addresses that it was last given
    new_data: bool = False  # its data folder did not exist before


class Reported(Struct, frozen=True):
    """A supervisor's word on a container, which it keeps until told to forget."""

    supervisor: str
    fact: Prepared | Alive | Ended


type ClusterFact = Waiting | Refused | Granted | Expiring | Ended | Surveyed
type ContainerFact = Waiting | Refused | Expiring | Drained | Ended | Prepared | Alive
type Fact = (
    (Defined | Dismissed | Planned | Flexed | Ending | Resumed | Tick)
    | (Connected | Incompatible | Silent | Reported)
    | ClusterFact
    | ContainerFact
)
