"""A named app in a folder that the nodes share, whose detached driver runs under a keeper."""

import contextlib
import os
import shlex
import signal
import sys
from contextlib import AbstractContextManager
from typing import NoReturn

from skerry.clusters.base import Cluster, Paths
from skerry.clusters.claims import claiming
from skerry.clusters.folder import FolderSite
from skerry.clusters.shared import SharedCluster, code
from skerry.clusters.shared.lease import Lease
from skerry.clusters.shipments import DRIVER, Shipments
from skerry.files.folders import last_words, make_private, remove_tree, skerry_home
from skerry.model.definitions import Definition
from skerry.model.errors import SkerryError
from skerry.model.roles import Grant
from skerry.model.status import ENDED
from skerry.processes import send
from skerry.store.record import Ledger, Record
from skerry.store.shared import SharedStore


class SharedSite(FolderSite):
    """An attached driver holds `claimed` for as long as it runs, and a keeper holds `driven`."""

    _locks = ("claimed",)
    _follow_seconds = 0.5

    def __init__(self, cluster: SharedCluster, name: str) -> None:
        super().__init__(name, folder := f"{cluster.root}/apps/{name}", SharedStore(folder))
        self.shipments = Shipments(self.store, code.Shipment)
        self.claimed, self.driven = Lease(f"{folder}/claimed"), Lease(f"{folder}/driven")
        self.submitted = False  # as far as is known, the manager has something of it
        self._environment = cluster.environment

    def claim(self, patience_seconds: float) -> AbstractContextManager[bool]:
        new = not os.path.exists(self.folder)

        def undo() -> None:
            if new and not self.submitted:
                remove_tree(self.folder)

        return claiming(self.claimed, self._is_driven, patience_seconds, undo)

    def stage_code(self, cluster: Cluster, modules_from: str | None) -> None:
        assert isinstance(cluster, SharedCluster)
        running = not self.claimed.is_ours()  # so this is an upgrade
        self.shipments.replace(code.ship(cluster, modules_from), running=running)

    def has_driver(self) -> bool:
        return self.claimed.is_held() or self._is_driven()

    def kill(self, driver_pid: int | None) -> None:
        if driver_pid and driver_pid == self.claimed.local_holder():
            send(os.kill, driver_pid)
        self.driven.revoke()

    def paths(self, grant: Grant, name: str, definition: Definition) -> Paths:
        paths = super().paths(grant, name, definition)
        return paths if self._environment == "shared" else paths._replace(folder="skerry-modules")

    def driver_script(self, module: str, record: Record, scratch: str) -> str:
        """It calls the module's `main` with the app's name and cluster."""
        make_private(f"{self.folder}/logs")
        start = f"{code.enter(self.folder)}exec >>logs/driver.log 2>&1\n"
        start += f"export SKERRY_HOME={shlex.quote(skerry_home())}\n"
        shipment = self.shipments.of(DRIVER)
        return start + shipment.script(module, self.name, record.cluster, scratch=scratch)

    def driver_output(self) -> str:
        return last_words(f"{self.folder}/logs/driver.log")

    def begin_driving(self) -> None:
        """In a keeper. If the manager ends it, clients need not wait for its lease to lapse."""

        def leave(number: int, _: object) -> None:
            self.driven.release()
            os._exit(128 + number)

        self.driven.seize()
        signal.signal(signal.SIGTERM, leave)
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))

    def leave_if_deposed(self) -> None:
        """Before a detached driver acts on what it alone knows: a successor may have begun."""
        if not self.claimed.is_ours() and self.driven.is_held():
            if self.driven.local_holder() != os.getppid():
                os._exit(0)

    def restart_driver(self, error: SkerryError) -> NoReturn:
        self.leave_if_deposed()
        print(f"skerry: {error}", file=sys.stderr, flush=True)
        os._exit(1)

    def has_instances(self) -> bool:
        """Whether a driver that keeps failing is still needed."""
        with contextlib.suppress(OSError):
            return bool(self.recorded_supervisors() and self.driven.is_ours())
        return True

    def recorded_supervisors(self) -> list[str]:
        if not (record := Ledger(self.store).record):
            return []
        fleet = record.function and record.function.fleet
        return [*(fleet or record.state).supervisors]

    def note(self, name: str) -> str:
        """A private file's text, or nothing."""
        return (self.store.read(name) or b"").decode()

    def has_ended(self) -> bool:
        record = Ledger(self.store).record
        return record is None or record.state.phase in ENDED

    def _is_driven(self) -> bool:
        return self.driven.is_held()
