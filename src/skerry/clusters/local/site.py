"""A named app on this machine: a folder under SKERRY_HOME, and a keeper for its driver."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from skerry.clusters.base import Cluster
from skerry.clusters.folder import FolderSite
from skerry.files.folders import locked, make_private, skerry_home
from skerry.files.logs import LogWriter
from skerry.store.folder import FolderStore

if TYPE_CHECKING:
    from skerry.store.record import Record


def apps_folder() -> str:
    return os.path.join(skerry_home(), "apps")


class LocalSite(FolderSite):
    """Whoever holds the lock on `driver.lock` is the app's driver, or is about to start it."""

    _locks = ("driver.lock",)

    def __init__(self, name: str) -> None:
        super().__init__(name, folder := os.path.join(apps_folder(), name), FolderStore(folder))
        self._lock_path = os.path.join(self.folder, "driver.lock")
        self._lock: int | None = None

    @contextlib.contextmanager
    def claim(self, patience_seconds: float) -> Iterator[bool]:
        make_private(os.path.join(self.folder, "run"))
        with locked(self._lock_path, patience_seconds) as self._lock:
            yield self._lock is not None

    def stage_code(self, cluster: Cluster, modules_from: str | None) -> None:
        """It is here already."""

    def submit(self, record: Record) -> None:
        from skerry.clusters.local.spawn import APP_MARK, MARK, run_python

        assert self._lock is not None
        with contextlib.closing(LogWriter(os.path.join(self.folder, "logs", "driver.log"))) as log:
            keeper = run_python(
                "skerry.clusters.keeper",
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

    def delay(self) -> str | None:
        """Nothing queues, but a driver can do nothing that it cannot record."""
        with contextlib.suppress(OSError):
            if not os.statvfs(self.folder).f_bavail:
                return f"{os.strerror(errno.ENOSPC)}, for {self.folder}"
        return None

    def obituary(self) -> None:
        """Instances outlive the keeper."""

    def kill(self, driver_pid: int | None) -> None:
        from skerry.clusters.local.spawn import APP_MARK
        from skerry.processes import send
        from skerry.processes.trees import kill_marked

        kill_marked(APP_MARK, self.folder)
        if driver_pid and self.has_driver():  # an attached one, which has no mark
            send(os.kill, driver_pid)
