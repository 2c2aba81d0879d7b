"""What the fleet decides. Each is safe to carry out twice."""

from typing import TypeAlias

from msgspec import Struct

from skerry.model.exits import Exit
from skerry.model.roles import Ask, Grant


class Request(Struct, frozen=True):
    asks: tuple[Ask, ...]
    gang: bool


class Launch(Struct, frozen=True):
    """Start the container's supervisor, where the grant has not done so already."""

    container: str


class Start(Struct, frozen=True):
    """Tell the supervisor to run the role's program."""

    role: str
    index: int
    grant: Grant


class Stop(Struct, frozen=True):
    grant: Grant


class Release(Struct, frozen=True):
    """Withdraw the request, or give back the container and kill whatever runs in it."""

    container: str
    unresponsive: bool = False  # its supervisor cannot be trusted with that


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


Notice: TypeAlias = Delayed | Running | Vacated
Effect: TypeAlias = Request | Launch | Start | Stop | Release | Notice
