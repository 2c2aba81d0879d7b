"""A named app whose record, logs and data are in a folder that its containers see too."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from skerry.clusters.base import EVENTS, Paths, Site
from skerry.files.folders import names_in, remove_tree
from skerry.files.logs import LogReader, LogWriter
from skerry.model.definitions import Definition
from skerry.model.roles import Grant
from skerry.model.status import AppState
from skerry.store import Store

if TYPE_CHECKING:
    from skerry.store.record import Record


class FolderSite(Site):
    ships_logs = False
    _follow_seconds = 0.05
    _locks: tuple[str, ...]  # the files that keep others out while it is destroyed

    def __init__(self, name: str, folder: str, store: Store) -> None:
        self.name, self.folder, self.store = name, folder, store
        self._driver_log: LogWriter | None = None

    def find_data(self) -> list[tuple[str, str]]:
        from pathlib import Path

        folders = sorted(Path(self.folder).glob("data/*/*.*"), key=os.path.getmtime)
        return [(folder.name, folder.parent.name) for folder in folders]

    def log_names(self) -> list[str]:
        files = names_in(f"{self.folder}/logs")
        return [file.removesuffix(".log") for file in files if file.endswith(".log")]

    def logs(
        self, wanted: Callable[[str], bool], tail: int | None, more: Callable[[], bool]
    ) -> Iterator[tuple[str, bytes]]:
        readers: dict[str, LogReader] = {}
        try:
            while True:
                again = more()  # asked first, so that the last lines are not missed
                for name in sorted(filter(wanted, self.log_names()), key=_in_order):
                    if name not in readers:
                        readers[name] = LogReader(f"{self.folder}/logs/{name}.log", tail)
                    yield from ((name, block) for block in readers[name].read())
                    if not again:
                        readers.pop(name).close()
                if not again:
                    return
                tail = None
                time.sleep(self._follow_seconds)
        finally:
            for reader in readers.values():
                reader.close()

    def destroy(self, record: Record) -> None:
        # The record goes last, so that a destroy that is interrupted can be given again.
        self.store.prune("", {os.path.basename(self.store.location), *self._locks}, math.inf)
        remove_tree(self.folder)

    def paths(self, grant: Grant, name: str, definition: Definition) -> Paths:
        return Paths(
            folder=definition.folder,
            sandbox=f"{self.folder}/work/{grant.container}",
            files=f"{self.folder}/files/{definition.files}",
            data=f"{self.folder}/data/{grant.host}/{name}",
            log=f"{self.folder}/logs/{name}.log",
        )

    def keep_log(self, name: str, data: bytes) -> None:
        path = f"{self.folder}/logs/{name}.log"
        if name == EVENTS:
            # A full disk must not stop the driver.
            with contextlib.suppress(OSError), contextlib.closing(LogWriter(path)) as log:
                log.write(data)
            return
        self._driver_log = self._driver_log or LogWriter(path)
        self._driver_log.write(data)
        for number in 1, 2:  # so that they follow it when it rotates
            os.dup2(self._driver_log.fileno(), number)

    def flush_logs(self) -> None:
        """They are written as they come."""

    async def finish(self, outcome: AppState, reason: str | None) -> None:
        """The keeper goes by the driver's exit status."""


def _in_order(name: str) -> tuple[str, int]:
    role, _, index = name.partition(".")
    return role, int(index) if index.isdigit() else 0
