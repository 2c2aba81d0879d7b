"""YARN's records, with the fields that are of use here. See `protobuf` for the numbers."""

import enum
import re
from typing import Annotated, Self

from msgspec import field

from skerry.model.errors import UsageError
from skerry.yarn.protobuf import Message
from skerry.yarn.tokens import Token

GPU = "yarn.io/gpu"
_EPOCH_SHIFT = 40


class ApplicationId(Message, frozen=True):
    number: Annotated[int, 1]
    cluster_timestamp: Annotated[int, 2]

    def __str__(self) -> str:
        return f"application_{self.cluster_timestamp}_{self.number:04}"

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"application_(\d+)_(\d+)", text)):
            raise UsageError(f"{text!r} is not an id like application_1700000000000_0001")
        return cls(int(match[2]), int(match[1]))


class AttemptId(Message, frozen=True):
    application: Annotated[ApplicationId, 1]
    number: Annotated[int, 2]

    def __str__(self) -> str:
        return f"{self.application}_{self.number:06}".replace("application", "appattempt")


class ContainerId(Message, frozen=True):
    attempt: Annotated[AttemptId, 2]
    number: Annotated[int, 3]  # its high bits count the ResourceManager's restarts

    def __str__(self) -> str:
        epoch, number = divmod(self.number, 1 << _EPOCH_SHIFT)
        prefix = f"container_e{epoch:02}" if epoch else "container"
        application = str(self.attempt.application).removeprefix("application")
        return f"{prefix}{application}_{self.attempt.number:02}_{number:06}"

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"container_(?:e(\d+)_)?(\d+)_(\d+)_(\d+)_(\d+)", text)):
            raise UsageError(f"{text!r} is not an id like container_1700000000000_0001_01_000001")
        epoch, timestamp, application, attempt, number = map(int, match.groups("0"))
        attempt_id = AttemptId(ApplicationId(application, timestamp), attempt)
        return cls(attempt_id, epoch << _EPOCH_SHIFT | number)


class NodeId(Message, frozen=True):
    host: Annotated[str, 1]
    port: Annotated[int, 2]

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Resource(Message, frozen=True):
    memory_mb: Annotated[int, 1] = 0
    vcores: Annotated[int, 2] = 1
    others: Annotated[dict[str, int], 3] = field(default_factory=dict)  # such as {GPU: 1}

    def __post_init__(self) -> None:
        # YARN repeats the first two here and lists zeros, which would make equal sizes differ.
        for name, amount in list(self.others.items()):
            if not amount or name in ("memory-mb", "vcores"):
                del self.others[name]

    def __str__(self) -> str:
        others = "".join(f", {amount} {name}" for name, amount in self.others.items())
        return f"{self.memory_mb} MB, {self.vcores} vcores{others}"

    def fits_in(self, limit: Resource) -> bool:
        return (
            self.memory_mb <= limit.memory_mb
            and self.vcores <= limit.vcores
            and all(amount <= limit.others.get(name, 0) for name, amount in self.others.items())
        )


class ApplicationState(enum.IntEnum):
    UNKNOWN = 0
    NEW = 1
    NEW_SAVING = 2
    SUBMITTED = 3
    ACCEPTED = 4
    RUNNING = 5
    FINISHED = 6  # see the final status for whether it succeeded
    FAILED = 7
    KILLED = 8

    @property
    def ended(self) -> bool:
        return self >= ApplicationState.FINISHED

    @classmethod
    def live(cls) -> list[ApplicationState]:
        return [state for state in cls if state is not cls.UNKNOWN and not state.ended]


class FinalStatus(enum.IntEnum):
    UNDEFINED = 0
    SUCCEEDED = 1
    FAILED = 2
    KILLED = 3
    ENDED = 4


class ApplicationReport(Message, frozen=True):
    id: Annotated[ApplicationId, 1]
    user: Annotated[str, 2] = ""
    queue: Annotated[str, 3] = ""
    name: Annotated[str, 4] = ""
    host: Annotated[str, 5] = ""  # this and the port are as the ApplicationMaster registered them
    port: Annotated[int, 6] = -1
    state: Annotated[ApplicationState, 8] = ApplicationState.UNKNOWN
    proxied_tracking_url: Annotated[str, 9] = ""
    diagnostics: Annotated[str, 10] = ""
    started_ms: Annotated[int, 11] = 0
    finished_ms: Annotated[int, 12] = 0
    final_status: Annotated[FinalStatus, 13] = FinalStatus.UNDEFINED
    tracking_url: Annotated[str, 15] = ""
    attempt: Annotated[AttemptId | None, 16] = None
    progress: Annotated[float, 17] = 0.0
    type: Annotated[str, 18] = ""
    master_token: Annotated[Token | None, 19] = None  # only until an unmanaged master registers
    tags: Annotated[tuple[str, ...], 20] = ()
    priority: Annotated[int, 23, 1] = 0


class NodeState(enum.IntEnum):
    UNKNOWN = 0
    NEW = 1
    RUNNING = 2
    UNHEALTHY = 3
    DECOMMISSIONED = 4
    LOST = 5
    REBOOTED = 6
    DECOMMISSIONING = 7
    SHUTDOWN = 8


class NodeReport(Message, frozen=True):
    id: Annotated[NodeId, 1]
    http_address: Annotated[str, 2] = ""
    rack: Annotated[str, 3] = ""
    used: Annotated[Resource, 4] = field(default_factory=lambda: Resource(0, 0))
    capacity: Annotated[Resource, 5] = field(default_factory=lambda: Resource(0, 0))
    state: Annotated[NodeState, 7] = NodeState.UNKNOWN
    health: Annotated[str, 8] = ""
    labels: Annotated[tuple[str, ...], 10] = ()


class Queue(Message, frozen=True):
    name: Annotated[str, 1]
    capacity: Annotated[float, 2] = 0.0  # this and the next are fractions of the parent's
    maximum_capacity: Annotated[float, 3] = 0.0
    used: Annotated[float, 4] = 0.0  # a fraction of `capacity`
    labels: Annotated[tuple[str, ...], 8] = ()
    path: Annotated[str, 15] = ""

    @property
    def names(self) -> set[str]:
        """What a submission may call it. The FairScheduler's `name` is a whole path."""
        return {self.name, self.name.removeprefix("root."), self.path} - {""}


class Container(Message, frozen=True):
    id: Annotated[ContainerId, 1]
    node: Annotated[NodeId, 2]
    node_http_address: Annotated[str, 3] = ""
    resource: Annotated[Resource, 4] = field(default_factory=Resource)
    priority: Annotated[int, 5, 1] = 0
    token: Annotated[Token | None, 6] = None
    request_id: Annotated[int, 8] = -1


class ContainerState(enum.IntEnum):
    UNKNOWN = 0
    NEW = 1
    RUNNING = 2
    COMPLETE = 3


class ExitStatus(enum.IntEnum):
    """What YARN reports in place of a process's own status."""

    NONE_YET = -1000
    ABORTED = -100  # released, or its node was lost
    DISKS_FAILED = -101
    PREEMPTED = -102
    OVER_VIRTUAL_MEMORY = -103
    OVER_PHYSICAL_MEMORY = -104
    STOPPED_BY_MASTER = -105
    STOPPED_BY_RESOURCE_MANAGER = -106
    APPLICATION_ENDED = -107
    STOPPED_BY_NODE = -108
    TOO_MUCH_LOG = -109
    LOST = 154  # its NodeManager restarted, and could not find it again


class ContainerStatus(Message, frozen=True):
    id: Annotated[ContainerId, 1]
    state: Annotated[ContainerState, 2] = ContainerState.UNKNOWN
    diagnostics: Annotated[str, 3] = ""
    exit_status: Annotated[int, 4] = ExitStatus.NONE_YET
