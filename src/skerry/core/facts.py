"""What the fleet is told: by the app, by its cluster and by its supervisors."""

from typing import TypeAlias

from msgspec import Struct

from skerry.model.exits import Exit
from skerry.model.roles import Grant, Role


class Defined(Struct, frozen=True):
    role: Role


class Dismissed(Struct, frozen=True):
    """The app no longer wants this instance."""

    role: str
    index: int


class Waiting(Struct, frozen=True):
    container: str
    reason: str  # in the manager's words


class Refused(Struct, frozen=True):
    """The container can never run, and nor could another like it."""

    container: str
    reason: str
    fix: str = ""


class Granted(Struct, frozen=True):
    grant: Grant


class Connected(Struct, frozen=True):
    supervisor: str


class Incompatible(Struct, frozen=True):
    supervisor: str
    reason: str


class Silent(Struct, frozen=True):
    """Its containers are unknown, not gone, until it is connected again."""

    supervisor: str


class Started(Struct, frozen=True):
    container: str


class Ended(Struct, frozen=True):
    container: str
    exit: Exit


class Tick(Struct, frozen=True):
    """Time has passed."""


ClusterFact: TypeAlias = Waiting | Refused | Granted | Ended
Fact: TypeAlias = (
    Defined | Dismissed | ClusterFact | Connected | Incompatible | Silent | Started | Tick
)
