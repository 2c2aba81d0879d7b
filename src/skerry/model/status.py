"""What `status`, `explain` and `endpoints` report. These types are the JSON that they print."""

from typing import Literal

from msgspec import Struct

from skerry.model.exits import Exit
from skerry.model.text import printable

type AppState = Literal["starting", "running", "stopping", "stopped", "finished", "failed"]
NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}"  # of an app, a role or a port
ENDED = frozenset({"stopped", "finished", "failed"})


class Happening(Struct, frozen=True):
    time: float
    text: str


class InstanceStatus(Struct):
    index: int
    # waiting, starting, ready, unready, unknown, stopping, stopped, finished or failed
    state: str
    host: str | None = None
    address: str | None = None
    pid: int | None = None
    ports: dict[str, int] = {}
    reason: str | None = None
    restarts: int = 0
    up_to_date: bool = True
    stuck: bool = False  # it keeps failing, and has never been ready
    last_exit: Exit | None = None
    history: list[Happening] = []
    container: str | None = None  # its name, which a restart changes


class RoleStatus(Struct):
    desired: int
    ready: int
    settled: bool  # nothing about it is waiting to change
    instances: list[InstanceStatus]


class UpgradeStatus(Struct):
    number: int
    state: Literal["running", "rolling back", "done", "rolled back", "failed"]
    reason: str | None = None


class DriverStatus(Struct):
    host: str
    pid: int
    epoch: int  # how many drivers the app has had


class Tasks(Struct, frozen=True):
    finished: int  # whether they returned, raised or were cancelled
    running: int
    waiting: int


class Requested(Struct, frozen=True):
    """For each instance of a role."""

    cpus: float
    memory_bytes: int  # 0 for no limit
    gpus: int


class Usage(Struct, frozen=True):
    """Of a container's program and all its descendants."""

    cpus: float  # lately
    cpu_seconds: float  # since it started
    memory_bytes: int


class Vitals(Struct):
    time: float  # by the driver's clock, as events' times are
    tasks: Tasks | None = None  # a spec has none
    requests: dict[str, Requested] = {}  # by role
    usage: dict[str, Usage] = {}  # by container


class Status(Struct):
    name: str
    state: str  # an AppState, or "unknown" while its driver does not answer
    cluster: str = ""
    reason: str | None = None
    driver: DriverStatus | None = None
    upgrade: UpgradeStatus | None = None
    roles: dict[str, RoleStatus] = {}
    vitals: Vitals | None = None  # only if they were asked for, and a driver has answered

    def progress(self) -> str:
        """In one line, what the app is waiting for."""
        parts = []
        for name, role in self.roles.items():
            if not role.settled:
                text = f"{name} has {role.ready} of {role.desired} ready"
                if old := sum(not instance.up_to_date for instance in role.instances):
                    text += f", {old} to replace"
                slow = next((i for i in role.instances if i.reason and i.state != "finished"), None)
                parts.append(f"{text} ({name}.{slow.index}: {slow.reason})" if slow else text)
        return printable("; ".join(parts)) or f"{self.name} is {self.state}"

    def endpoints(self) -> dict[str, dict[str, list[str]]]:
        """By role and port name, the `host:port` of each ready instance."""
        found: dict[str, dict[str, list[str]]] = {name: {} for name in self.roles}
        for name, role in self.roles.items():
            for instance in role.instances:
                for port, number in instance.ports.items() if instance.state == "ready" else ():
                    found[name].setdefault(port, []).append(f"{instance.address}:{number}")
        return found


class Change(Struct):
    """What `plan` says of one role, or as the role "(app)", of a new lifetime."""

    role: str
    action: Literal["add", "remove", "replace", "scale", "keep"]
    before: int
    after: int
    resources: str = ""
    keys: list[str] = []  # the settings that differ
    differences: list[str] = []  # each, from its old value to its new
    request: str = ""  # in the manager's own terms, if it was asked for
