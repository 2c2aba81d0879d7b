"""What the fleet decides. Each is safe to carry out twice, and only once the state is recorded."""

from msgspec import Struct

from skerry.model.exits import Exit
from skerry.model.roles import Address, Ask, Grant

# For the cluster.


class Request(Struct, frozen=True):
    asks: tuple[Ask, ...]
    gang: bool


class Launch(Struct, frozen=True):
    """Start the container's supervisor, where the grant has not done so already."""

    container: str


class Release(Struct, frozen=True):
    """Withdraw the request, or give back the container and kill whatever runs in it."""

    container: str
    supervisor: str = ""
    unresponsive: bool = False  # its supervisor cannot be trusted with that


class Survey(Struct, frozen=True):
    number: int


# For supervisors.


class Summon(Struct, frozen=True):
    """Call a supervisor that is not connected."""

    supervisor: str
    address: str


class Prepare(Struct, frozen=True):
    grant: Grant
    ports: tuple[tuple[str, int], ...]  # 0 for any
    preferred: dict[str, int]


class Start(Struct, frozen=True):
    """Run the role's program. If it is running already, give it these addresses."""

    role: str
    index: int
    grant: Grant
    revision: str
    ports: dict[str, int]
    views: dict[str, tuple[Address, ...]]
    seen: str  # the digest of `views`
    on_trial: bool  # it has not been ready at this revision, so it must be within its time limit
    upgrading: bool


class Stop(Struct, frozen=True):
    grant: Grant
    grace_seconds: float


# For whoever holds a worker's handle.


class Drain(Struct, frozen=True):
    """Give the worker no more tasks, and report `Drained` when it has none."""

    role: str
    index: int
    container: str


class Delayed(Struct, frozen=True):
    role: str
    index: int
    reason: str


class Running(Struct, frozen=True):
    role: str
    index: int
    grant: Grant


class Vacated(Struct, frozen=True):
    """The instance has lost its container. If this is final, it will get no other."""

    role: str
    index: int
    exit: Exit
    final: bool
    unlaunchable: str = ""  # set, as the fix to suggest, when it could not be started


type Notice = Delayed | Running | Vacated
type Effect = Request | Launch | Release | Survey | Summon | Prepare | Start | Stop | Drain | Notice
