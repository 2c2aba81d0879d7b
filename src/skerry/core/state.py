"""All that the fleet must remember. It is stored as it stands, so a change needs a migration."""

import enum
from typing import Literal

from msgspec import Struct

from skerry.model.exits import Exit
from skerry.model.roles import Address, Grant, Plan, Role
from skerry.model.status import AppState, Happening

type Preference = Literal["home", "healthy", "peers", "apart"]


class Phase(enum.IntEnum):
    """A container only moves down this list, and may end at any point."""

    ASKED = 1
    GRANTED = 2  # its supervisor has not called yet
    PREPARING = 3  # its supervisor is finding ports
    PREPARED = 4
    STARTING = 5  # from here on, its program may be running
    RUNNING = 6
    DRAINING = 7
    STOPPING = 8
    RELEASING = 9  # its supervisor did not stop it, so the manager must


class Container(Struct, eq=False, omit_defaults=True):
    name: str
    role: str
    index: int
    revision: str
    holds_data: bool
    since: float  # when it entered its phase
    phase: Phase = Phase.ASKED
    # What it holds out for: its old host, one where the role is not failing, or one that its peers
    # did not have when it asked. "apart" means that its grant was given back, to ask again.
    preference: Preference | None = None
    avoids: int = 0  # for "peers", a digest of where they were
    no_room: bool = False
    reason: str = ""
    grant: Grant | None = None
    ports: dict[str, int] = {}
    pid: int = 0
    ready: bool = False
    served: bool = False  # it has been ready
    seen: str = ""
    drained_at: float | None = None
    expires_at: float = 0.0  # if its manager has set a time limit
    renew_at: float = 0.0
    standby: bool = False  # it must not begin until its instance's last container has gone
    inherited: bool = False  # an earlier driver asked for it, so it may call that one in vain


class Instance(Struct, eq=False, omit_defaults=True):
    index: int
    wanted: bool = True
    current: Container | None = None
    successor: Container | None = None  # getting ready beside `current`, to take over from it
    leaving: list[Container] = []
    address: Address | None = None  # as other instances are told it
    # Kept across stop and start.
    home: str | None = None
    ports: dict[str, int] = {}
    has_data: bool = False  # at its home
    data_hosts: list[str] = []  # every one where it may have left some
    data_note: str | None = None
    history: list[Happening] = []
    last_exit: Exit | None = None
    # For this run.
    outcome: Literal["finished", "failed"] | None = None
    proven: str | None = None  # the revision at which it was last ready
    finished_as: list[str] = []  # the latest revisions at which it finished
    rolling: bool = False  # taken down to be replaced, and not ready again yet
    excused: bool = False  # it has never found room, so an upgrade does not wait for it
    crowded: bool = False  # it has had to wait for room, and has no container yet
    failures: list[float] = []
    strikes: int = 0  # failures since it was last known to be good
    restarts: int = 0
    retry_at: float = 0.0

    @property
    def containers(self) -> list[Container]:
        return [*filter(None, (self.current, self.successor)), *self.leaving]


class GroupState(Struct, eq=False, omit_defaults=True):
    role: Role
    instances: dict[int, Instance] = {}
    removed: bool = False  # from the plan; its history is kept in case it returns
    opened: bool = False  # an instance has started, so `after` and `gang` have had their say
    proven: str | None = None  # the revision at which all of it was last ready
    failures: list[float] = []
    host_failures: dict[str, list[float]] = {}
    unhealthy_since: float | None = None


class Rollout(Struct, omit_defaults=True):
    number: int
    previous: Plan | None  # the last plan that was known to work
    progress_at: float
    changed: list[str] = []
    failure: str | None = None
    reverted: bool = False
    over: bool = False


class State(Struct, omit_defaults=True):
    phase: AppState = "stopped"
    ending_as: AppState = "stopped"
    reason: str | None = None
    began_at: float = 0.0
    lifetime_seconds: float | None = None
    groups: dict[str, GroupState] = {}
    supervisors: dict[str, str] = {}  # their addresses
    rollout: Rollout | None = None
    serial: int = 0

    @property
    def plan(self) -> Plan:
        roles = tuple(group.role for group in self.groups.values() if not group.removed)
        return Plan(roles, self.lifetime_seconds)

    def hosts_with_data(self) -> list[str]:
        instances = (each for group in self.groups.values() for each in group.instances.values())
        return sorted({host for each in instances for host in each.data_hosts})

    def begin(self, now: float) -> None:
        """Forget the last run, except for where each instance lived."""
        self.phase, self.ending_as, self.reason = "starting", "stopped", None
        self.began_at, self.rollout = now, None
        for name, group in self.groups.items():
            instances = {
                index: Instance(
                    index,
                    old.wanted and not group.removed,
                    home=old.home,
                    ports=old.ports,
                    has_data=old.has_data,
                    data_hosts=old.data_hosts,
                    data_note=old.data_note,
                    history=old.history,
                    last_exit=old.last_exit,
                )
                for index, old in group.instances.items()
            }
            self.groups[name] = GroupState(group.role, instances, group.removed)
