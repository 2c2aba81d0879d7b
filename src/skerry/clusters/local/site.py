"""A named app on this machine: a folder under SKERRY_HOME, and a keeper for its driver."""

import contextlib
import fcntl
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from skerry.clusters.base import Cluster, Paths, Site
from skerry.files.folders import locked, make_private, remove_tree, skerry_home
from skerry.files.logs import LogReader, LogWriter
from skerry.model.definitions import Definition
from skerry.model.roles import Grant
from skerry.model.status import AppState
from skerry.store.folder import FolderStore

if TYPE_CHECKING:
    from skerry.store.record import Record

_FOLLOW_SECONDS = 0.05


def apps_folder() -> str:
    return os.path.join(skerry_home(), "apps")


class LocalSite(Site):
    """Whoever holds the lock on `driver.lock` is the app's driver, or is about to start it."""

    ships_logs = False

    def __init__(self, name: str) -> None:
        self.name, self.folder = name, os.path.join(apps_folder(), name)
        self.store = FolderStore(self.folder)
        self._lock_path = os.path.join(self.folder, "driver.lock")
        self._lock: int | None = None
        self._driver_log: LogWriter | None = None

    @contextlib.contextmanager
    def claim(self, patience_seconds: float) -> Iterator[bool]:
        make_private(os.path.join(self.folder, "run"))
        with locked(self._lock_path, patience_seconds) as self._lock:
            yield self._lock is not None

    def stage_code(self, cluster: Cluster, modules_from: str | None) -> None:
        """It is here already."""

    def submit(self, record: "Record") -> None:
        from skerry.clusters.local.spawn import APP_MARK, MARK, run_python

        assert self._lock is not None
        with contextlib.closing(LogWriter(os.path.join(self.folder, "logs", "driver.log"))) as log:
            keeper = run_python(
                "skerry.clusters.local.keeper",
                [self.name, record.cluster],
                {APP_MARK: self.folder, MARK: "", "SKERRY_HOME": skerry_home()},
                stdout=log.fileno(),
                pass_fds=[self._lock],
                detach=True,
            )
        keeper.wait()

    def has_driver(self) -> bool:
        try:
            with locked(self._lock_path, 0, fcntl.LOCK_SH) as lock:
                return lock is None
        except FileNotFoundError:
            return False

    def delay(self) -> None:
        """Nothing queues."""

    def obituary(self) -> None:
        """Instances outlive the keeper."""

    def kill(self, driver_pid: int | None) -> None:
        from skerry.clusters.local.spawn import APP_MARK
        from skerry.processes import send
        from skerry.processes.trees import kill_marked

        kill_marked(APP_MARK, self.folder)
        if driver_pid and self.has_driver():  # an attached one, which has no mark
            send(os.kill, driver_pid)

    def find_data(self) -> list[tuple[str, str]]:
        from pathlib import Path

        folders = sorted(Path(self.folder).glob("data/*/*.*"), key=os.path.getmtime)
        return [(folder.name, folder.parent.name) for folder in folders]

    def log_names(self) -> list[str]:
        with contextlib.suppress(FileNotFoundError):
            files = os.listdir(os.path.join(self.folder, "logs"))
            return [file.removesuffix(".log") for file in files if file.endswith(".log")]
        return []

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
                time.sleep(_FOLLOW_SECONDS)
        finally:
            for reader in readers.values():
                reader.close()

    def destroy(self, record: "Record") -> None:
        # The record goes last, so that a destroy that is interrupted can be given again.
        self.store.prune("", {"record.json", "driver.lock"}, math.inf)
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
        self._driver_log = self._driver_log or LogWriter(f"{self.folder}/logs/{name}.log")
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
