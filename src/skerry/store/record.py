"""An app's record: one JSON document, replaced whole by conditional writes."""

import msgspec
from msgspec import Struct

from skerry.core.state import State
from skerry.model.definitions import Definition
from skerry.model.errors import AppError
from skerry.store import Store

FORMAT = 1


class DriverInfo(Struct, frozen=True):
    host: str
    pid: int
    address: str


class Function(Struct):
    """A detached function. It and its result are private files."""

    name: str
    restarts: int
    attempts: int = 0
    excused: int = 0  # attempts that the manager cut short
    answered: bool = False  # the stored result is this run's
    fleet: State | None = None  # its evaluators, if they are to outlive a driver

    def afresh(self) -> Function:
        return Function(self.name, self.restarts, fleet=self.fleet and State("running"))


class Record(Struct):
    format: int
    name: str
    cluster: str
    state: State
    epoch: int = 0  # counts the drivers that have claimed it
    attached: bool = False
    driver: DriverInfo | None = None
    function: Function | None = None
    definitions: dict[str, Definition] = {}  # by revision
    hidden: list[str] = []  # the variables that secrets came from, which no instance inherits
    orders: list[str] = []  # the ids of the latest that were carried out

    def learn(self, definitions: dict[str, Definition], hidden: list[str]) -> None:
        self.definitions |= definitions
        self.hidden = sorted({*self.hidden, *hidden})

    def revisions(self) -> set[str]:
        """Those that are running, wanted, or could be rolled back to."""
        state, groups = self.state, self.state.groups.values()
        previous = state.rollout.previous.roles if state.rollout and state.rollout.previous else ()
        running = (c for group in groups for i in group.instances.values() for c in i.containers)
        roles = (*(group.role for group in groups), *previous)
        return {role.revision for role in roles} | {container.revision for container in running}


class _Version(Struct):
    format: int


class Ledger:
    """The record as this process last saw it, which is what its next write depends on."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._stored = store.load()
        self.record = None if self._stored is None else self._decode(self._stored)

    def encode(self, record: Record) -> bytes | None:
        """What `write` needs, or None if nothing has changed."""
        content = msgspec.json.encode(record)
        return None if content == self._stored else content

    def write(self, content: bytes | None) -> None:
        if content is not None:
            self._store.replace(self._stored, content)
            self._stored = content

    def save(self, record: Record) -> None:
        self.write(self.encode(record))
        self.record = record

    def _decode(self, content: bytes) -> Record:
        location = self._store.location
        try:
            if (version := msgspec.json.decode(content, type=_Version).format) > FORMAT:
                raise AppError(
                    f"{location} was written by a newer Skerry",
                    why=f"it has format {version}, and this Skerry reads up to {FORMAT}",
                    fix="upgrade Skerry; until then, `skerry stop --force` ends the app",
                )
            return msgspec.json.decode(content, type=Record)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise AppError(
                f"the record {location} is damaged, and has been left as it is",
                why=str(error),
                fix="restore it from a backup; or stop the app with --force, move the record aside"
                " and start the app from its spec",
            ) from None
