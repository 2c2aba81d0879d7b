"""A named app on Mesos: a shared folder, and a framework of which its driver is one task."""

import contextlib
import logging
import os

from skerry import mesos
from skerry.clusters import keeper, resolve
from skerry.clusters.mesos import Mesos, blocking, placing, tasks
from skerry.clusters.shared.lease import Lease
from skerry.clusters.shared.site import SharedSite
from skerry.model.errors import AppError
from skerry.store.record import Record

_FRAMEWORK = "framework"
_FAILOVER_SECONDS = 7 * 24 * 3600.0  # for which instances run on without a driver
_log = logging.getLogger("skerry")


class MesosSite(SharedSite):
    def __init__(self, cluster: Mesos, name: str) -> None:
        super().__init__(cluster, name)
        self._cluster = cluster
        self.queued = Lease(f"{self.folder}/queued")  # by a process that waits for an offer
        app, _, task = os.environ.get(placing.TASK_VARIABLE, "").partition(" ")
        self.own_task = task if app == name else None  # in its detached driver's container

    def submit(self, record: Record) -> None:
        if self.store.read(placing.FAILURE):
            self.store.write(placing.FAILURE, b"")
        placing.submit(self, record)

    def delay(self) -> str | None:
        if not self.queued.is_held() or self.driven.is_held():
            return None
        return self.note(placing.DELAY) or None

    def obituary(self) -> str | None:
        """Instances outlive their driver, so only one that never began leaves nothing running."""
        return self.note(placing.FAILURE) or None

    def kill(self, driver_pid: int | None) -> None:
        self.queued.revoke()
        if framework := self._framework():
            blocking(self._tear_down(framework))
        self.remember_framework("")
        super().kill(driver_pid)

    def recorded_tasks(self) -> list[str]:
        """A damaged record names none."""
        with contextlib.suppress(AppError):
            return self.recorded_supervisors()
        return []

    def remember_framework(self, id: str) -> None:
        if id or self._framework():
            self.store.write(_FRAMEWORK, id.encode())

    async def subscribe(
        self, cluster: Mesos | None = None, *, patient: bool = False
    ) -> mesos.SchedulerClient:
        """As the app's framework, or as a new one if that is gone. The caller must close it."""
        while True:
            client = (cluster or self._cluster).client(
                self.name, self._framework(), _FAILOVER_SECONDS, patient=patient
            )
            async with contextlib.AsyncExitStack() as on_failure:
                await on_failure.enter_async_context(client)
                try:
                    subscribed = await anext(client)
                except mesos.FrameworkRemoved as removal:
                    _log.warning("skerry: %s, so it registers anew", removal.what)
                    self.remember_framework("")
                    continue
                self.remember_framework(subscribed["subscribed"]["framework_id"]["value"])
                self.submitted |= self.claimed.is_ours() and not self.own_task
                on_failure.pop_all()
                return client

    def drive(self, cluster: str) -> None:
        """In the driver's container. Tearing the framework down ends that too, so it comes last."""
        self.begin_driving()
        keeper.keep(self.name, cluster, self.driven.renew, self.has_instances)
        done = self.driven.is_ours() and self.has_ended()
        if framework := done and self._framework():
            self.remember_framework("")  # so that the next run is not torn down with it
        self.driven.release()
        if framework:
            blocking(self._tear_down(framework))

    def _framework(self) -> str | None:
        return self.note(_FRAMEWORK) or None

    async def _tear_down(self, framework: str) -> None:
        with contextlib.suppress(mesos.FrameworkRemoved):
            async with self._cluster.client(self.name, framework, _FAILOVER_SECONDS) as client:
                await anext(client)
                for task in self.recorded_tasks():  # or each would be given its role's grace
                    tasks.kill(client, task)
                await client.teardown()

    def _is_driven(self) -> bool:
        return self.queued.is_held() or super()._is_driven()  # in the order of their taking


def main(name: str, cluster: str) -> None:
    site = resolve(cluster).site(name)
    assert isinstance(site, MesosSite)
    site.drive(cluster)
