"""What an app wants from a cluster, and what it is granted."""

from typing import Any, Literal

from msgspec import Struct

from skerry.model.resources import Host, Resources

MAX_INSTANCES = 100_000
DEFAULT_RETRIES = 2
LOST_AFTER_SECONDS = 30.0

type Restart = Literal["always", "on-failure", "never"]
type Placement = Literal["anywhere", "sticky", "strict"]
type Domain = Literal["host", "rack"]
# A role's blocks of managers' own settings, by manager. Each cluster reads and checks its own.
type Managers = dict[str, dict[str, Any]]


class Where(Struct, frozen=True, omit_defaults=True):
    """Which hosts will do. An empty field allows all."""

    hosts: frozenset[str] = frozenset()  # any of these
    racks: frozenset[str] = frozenset()  # any of these
    labels: frozenset[str] = frozenset()  # all of these
    avoid_hosts: frozenset[str] = frozenset()
    avoid_racks: frozenset[str] = frozenset()

    def excludes(self, host: Host) -> str | None:
        """Why the host will not do, if it will not."""
        if self.hosts and host.name not in self.hosts:
            return f"not {' or '.join(sorted(self.hosts))}"
        if self.racks and host.rack not in self.racks:
            return "in another rack"
        if not self.labels <= host.labels:
            return f"without the label {min(self.labels - host.labels)}"
        avoided = host.name in self.avoid_hosts or host.rack in self.avoid_racks
        return "avoided" if avoided else None


class FailurePolicy(Struct, frozen=True, omit_defaults=True):
    window_seconds: float = 300.0
    max_delay_seconds: float = 10.0
    max_failures: int | None = None  # of the whole role in the window; one more ends the app
    min_ready: float = 0.0  # the fraction of instances below which the app ends...
    min_ready_seconds: float = 600.0  # ...after this long


class UpgradePolicy(Struct, frozen=True, omit_defaults=True):
    surge: int = 0  # instances that may have a second container while it gets ready
    unavailable: int = 1  # instances that may be down at once
    surge_first: bool = False  # take one down only when a second container finds no room
    rollback: bool = True
    stall_seconds: float = 600.0


class Role(Struct, frozen=True, omit_defaults=True):
    """A kind of container and its wanted count: all that the core needs to decide."""

    name: str
    count: int
    resources: Resources = Resources()
    where: Where = Where()
    restart: Restart = "always"
    gang: bool = False
    # The rest is for commands. A role without a revision runs Python workers.
    revision: str = ""  # changes whenever its instances must be replaced
    declared: int = 0  # the count in its spec, which flexing leaves alone
    is_job: bool = False  # roles after it wait for it to finish, not to be ready
    placement: Placement = "anywhere"
    sticky_seconds: float = 30.0
    spread: Domain | None = None
    holds_data: bool = False
    files: str = ""  # the digest of the files that its containers need
    ports: tuple[tuple[str, int], ...] = ()  # 0 for any
    after: tuple[str, ...] = ()
    refers: tuple[str, ...] = ()  # the roles whose addresses it is given
    on_change: Literal["restart", "signal", "ignore"] = "restart"
    drain_seconds: float = 0.0
    grace_seconds: float = 5.0
    failures: FailurePolicy = FailurePolicy()
    upgrade: UpgradePolicy = UpgradePolicy()
    image: str = ""
    managers: Managers = {}
    signature: str = ""  # for workers: a later attempt's request with the same one inherits them

    @property
    def is_worker(self) -> bool:
        return not self.revision


class Plan(Struct, frozen=True, omit_defaults=True):
    roles: tuple[Role, ...] = ()
    lifetime_seconds: float | None = None


class Address(Struct, frozen=True):
    index: int
    host: str
    ports: dict[str, int]


class Ask(Struct, frozen=True):
    """A request for one container. The driver names it, so that asking twice is harmless."""

    container: str
    role: str
    resources: Resources
    where: Where = Where()
    spread: Domain | None = None  # a hint to keep the role's containers apart; the core checks
    files: str = ""
    image: str = ""
    managers: Managers = {}
    holds_data: bool = False
    ports: tuple[tuple[str, int], ...] = ()  # 0 for any
    revision: str = ""
    last_ports: tuple[tuple[str, int], ...] = ()  # its instance's, which it would like again
    grace_seconds: float = 0.0
    overlaps: bool = False  # its instance may have two containers at once


class Grant(Struct, frozen=True, omit_defaults=True):
    container: str
    host: str
    rack: str
    address: str  # at which the app's other containers reach its host
    resources: Resources
    supervisor: str  # the name that its supervisor will call in with; one may serve many
    devices: tuple[str, ...] | None = None  # its GPUs, unless the manager hides the others
    heap_mb: int = 0  # how much of its memory a program may plan on, if not all
    ports: tuple[tuple[str, int], ...] = ()  # the role's, if the cluster has chosen their numbers
    stable_address: str = ""  # one that leads to its instance's later containers too
    carries_data: bool = False  # the manager brings its instance's data, so it needs no home

    @property
    def published_address(self) -> str:
        return self.stable_address or self.address

    @property
    def usable_mb(self) -> int:
        return self.heap_mb or int(self.resources.memory_bytes) >> 20


class Limits(Struct, frozen=True):
    """What a cluster could grant if it were empty, and what it cannot do."""

    source: str  # names the cluster in messages
    hosts: tuple[Host, ...]
    complete: bool  # False when `hosts` gives only the largest sizes, not names or numbers
    fix: str = "ask for less, or choose another cluster"
    total_gpus: int | None = None  # where hosts share them
    one_network: bool = False  # all hosts share one set of ports
    keeps_data: bool = True
    max_labels: int | None = None  # in one request
    default_memory: bool = True  # a container that states no memory is given some
