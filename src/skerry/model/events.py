"""An app's event log. Each event is stored as one line of JSON."""

from typing import Literal

from msgspec import Struct

FORMAT = 1

type Kind = Literal[
    # Of an instance.
    "started",
    "ready",
    "unready",
    "exited",
    "stopped",
    "note",
    # Of a host, a role and the app.
    "silent",
    "flexed",
    "driver",
    "running",
    "upgrading",
    "upgraded",
    "rolling back",
    "rolled back",
    "upgrade failed",
    "stopping",
    "ended",
]


class Event(Struct, frozen=True):
    time: float
    kind: str  # a `Kind`, or one that a later Skerry has added
    text: str  # completes a sentence about its instance, its role, its host or else the app
    role: str | None = None
    index: int | None = None
    host: str | None = None
    cause: str | None = None  # an exit's `Cause`, or the state in which the app ended
    format: int = FORMAT
