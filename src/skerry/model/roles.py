"""What an app wants from a cluster, and what it is granted."""

from msgspec import Struct

from skerry.model.resources import Host, Resources

MAX_INSTANCES = 100_000
DEFAULT_RETRIES = 2
LOST_AFTER_SECONDS = 30.0


class Where(Struct, frozen=True, omit_defaults=True):
    """Which hosts will do. An empty field allows all."""

    hosts: frozenset[str] = frozenset()  # any of these
    racks: frozenset[str] = frozenset()  # any of these
    labels: frozenset[str] = frozenset()  # all of these
    avoid: frozenset[str] = frozenset()  # none of these hosts

    def excludes(self, host: Host) -> str | None:
        """Why the host will not do, if it will not."""
        if self.hosts and host.name not in self.hosts:
            return "not named in hosts"
        if self.racks and host.rack not in self.racks:
            return "in another rack"
        if not self.labels <= host.labels:
            return f"without the label {min(self.labels - host.labels)}"
        return "avoided" if host.name in self.avoid else None


class Role(Struct, frozen=True):
    """A kind of container and its wanted count."""

    name: str
    count: int
    resources: Resources = Resources()
    where: Where = Where()
    replace: bool = False
    gang: bool = False


class Ask(Struct, frozen=True):
    """A request for one container. The driver names it, so that asking twice is harmless."""

    container: str
    resources: Resources
    where: Where = Where()


class Grant(Struct, frozen=True):
    container: str
    host: str
    rack: str
    resources: Resources
    supervisor: str  # the name that its supervisor will call in with; one may serve many
    devices: tuple[str, ...] | None = None  # its GPUs, unless the manager hides the others


class Limits(Struct, frozen=True):
    """What a cluster could grant if it were empty."""

    source: str  # names the cluster in messages
    hosts: tuple[Host, ...]
    complete: bool  # False when `hosts` gives only the largest sizes, not names or numbers
    fix: str = "ask for less, or choose another cluster"
