"""A named app on this machine: a folder under SKERRY_HOME, and a keeper for its driver."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator

from skerry.clusters.base import Site
from skerry.files.folders import locked, make_private, remove_tree
from skerry.files.logs import LogReader, LogWriter
from skerry.store.folder import FolderStore

_FOLLOW_SECONDS = 0.05


def apps_folder() -> str:
    if not (home := os.environ.get("SKERRY_HOME")):
        import platformdirs

        home = platformdirs.user_state_dir("skerry", appauthor=False)
    return os.path.join(os.path.realpath(os.path.expanduser(home)), "apps")


class LocalSite(Site):
    """Whoever holds the lock on `driver.lock` is the app's driver, or is about to start it."""

    def __init__(self, name: str) -> None:
        self.name, self.folder = name, os.path.join(apps_folder(), name)
        self.store = FolderStore(self.folder)
        self._lock_path = os.path.join(self.folder, "driver.lock")
        self._lock: int | None = None

    @contextlib.contextmanager
    def claim(self, patience_seconds: float) -> Iterator[bool]:
        make_private(os.path.join(self.folder, "run"))
        with locked(self._lock_path, patience_seconds) as self._lock:
            yield self._lock is not None

    def submit(self, cluster: str) -> None:
        from skerry.clusters.local.spawn import APP_MARK, MARK, run_python

        assert self._lock is not None
        with contextlib.closing(LogWriter(os.path.join(self.folder, "logs", "driver.log"))) as log:
            keeper = run_python(
                "skerry.clusters.local.keeper",
                [self.name, cluster],
                {APP_MARK: self.folder, MARK: "", "SKERRY_HOME": os.path.dirname(apps_folder())},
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

    def kill(self, driver_pid: int | None) -> None:
        from skerry.clusters.local.spawn import APP_MARK
        from skerry.processes import send
        from skerry.processes.trees import kill_marked

        kill_marked(APP_MARK, self.folder)
        if driver_pid and self.has_driver():  # an attached one, which has no mark
            send(os.kill, driver_pid)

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

    def destroy(self) -> None:
        # The record goes last, so that a destroy that is interrupted can be given again.
        self.store.prune("", {"record.json", "driver.lock"})
        remove_tree(self.folder)


def _in_order(name: str) -> tuple[str, int]:
    role, _, index = name.partition(".")
    return role, int(index) if index.isdigit() else 0
