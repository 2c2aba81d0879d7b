"""The scheduler driver, under the names that Mesos gives its callbacks and calls."""

import asyncio
import base64
import contextlib
import ssl
from collections.abc import Iterable, Sequence

from skerry.mesos.driver import Driver, Status, check_bytes
from skerry.mesos.errors import MesosError, Refused
from skerry.mesos.events import Event, Subscribed
from skerry.mesos.messages import (
    Credential,
    Filters,
    FrameworkInfo,
    Id,
    MasterInfo,
    Offer,
    Operation,
    Other,
    Request,
    TaskInfo,
    TaskReference,
    TaskStatus,
)
from skerry.mesos.scheduler_client import SchedulerClient
from skerry.mesos.server import log
from skerry.model.errors import UsageError


class Scheduler:
    """Callbacks run one at a time on the driver's thread. One that raises aborts the driver."""

    def registered(
        self, driver: MesosSchedulerDriver, frameworkId: Id, masterInfo: MasterInfo
    ) -> None:
        """This driver's first subscription, even if the framework already had an id."""

    def reregistered(self, driver: MesosSchedulerDriver, masterInfo: MasterInfo) -> None:
        """A later subscription. Updates may have been missed, so reconcile."""

    def disconnected(self, driver: MesosSchedulerDriver) -> None:
        """Every offer is void, and calls are dropped until `reregistered`."""

    def resourceOffers(self, driver: MesosSchedulerDriver, offers: list[Offer]) -> None:
        """No other framework can have these until each is accepted or declined."""

    def offerRescinded(self, driver: MesosSchedulerDriver, offerId: Id) -> None:
        """The offer is void."""

    def statusUpdate(self, driver: MesosSchedulerDriver, status: TaskStatus) -> None:
        """An update may come more than once."""

    def frameworkMessage(
        self, driver: MesosSchedulerDriver, executorId: Id, slaveId: Id, data: bytes
    ) -> None:
        """An executor has sent this."""

    def slaveLost(self, driver: MesosSchedulerDriver, slaveId: Id) -> None:
        """The master has lost an agent. Its tasks get updates of their own."""

    def executorLost(
        self, driver: MesosSchedulerDriver, executorId: Id, slaveId: Id, status: int
    ) -> None:
        """An executor has ended. `status` is as from `waitpid`, or -1 if it is not known."""

    def error(self, driver: MesosSchedulerDriver, message: str) -> None:
        """The driver has been aborted, and `driver.failure` is the exception."""


class MesosSchedulerDriver(Driver[SchedulerClient]):
    """Every method may be called from any thread, and only `join` and `run` wait."""

    def __init__(
        self,
        scheduler: Scheduler,
        framework: FrameworkInfo,
        master: str | Sequence[str],
        *,
        implicit_acknowledgements: bool = True,
        credential: Credential | None = None,
        suppressed_roles: Iterable[str] = (),
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__()
        self._scheduler, self._framework, self._master = scheduler, framework, master
        self._credential, self._suppressed_roles, self._tls = credential, suppressed_roles, tls
        self._implicit_acknowledgements = implicit_acknowledgements
        self._was_registered = self._failover = False

    def stop(self, failover: bool = False) -> Status:
        """End the framework and its tasks, or with `failover`, leave them for another driver."""
        with self._lock:
            if self._status is not Status.DRIVER_STOPPED:
                self._failover = failover
            return self._stop()

    def launchTasks(
        self, offerIds: Id | Iterable[Id], tasks: Iterable[TaskInfo], filters: Filters | None = None
    ) -> Status:
        return self._call(SchedulerClient.launch, offerIds, tasks, filters)

    def acceptOffers(
        self,
        offerIds: Id | Iterable[Id],
        operations: Iterable[Operation],
        filters: Filters | None = None,
    ) -> Status:
        operations = list(operations)
        if self._status is Status.DRIVER_RUNNING and any("id" in each for each in operations):
            why = "an id asks for feedback, and a driver has no callback for it"
            fix = "leave it out, or use SchedulerClient"
            raise UsageError("an operation cannot have an `id`", why=why, fix=fix)
        return self._call(SchedulerClient.accept, offerIds, operations, filters)

    def declineOffer(self, offerId: Id | Iterable[Id], filters: Filters | None = None) -> Status:
        return self._call(SchedulerClient.decline, offerId, filters)

    def killTask(self, taskId: Id) -> Status:
        return self._call(SchedulerClient.kill, taskId)

    def acknowledgeStatusUpdate(self, status: TaskStatus) -> Status:
        if self._status is Status.DRIVER_RUNNING and self._implicit_acknowledgements:
            fix = "make the driver with implicit_acknowledgements=False"
            raise UsageError("this driver acknowledges updates itself", fix=fix)
        return self._call(SchedulerClient.acknowledge, status)

    def sendFrameworkMessage(self, executorId: Id, slaveId: Id, data: bytes) -> Status:
        return self._call(SchedulerClient.message, executorId, slaveId, check_bytes(data))

    def requestResources(self, requests: Iterable[Request]) -> Status:
        return self._call(SchedulerClient.request, requests)

    def reconcileTasks(self, statuses: Iterable[TaskReference] = ()) -> Status:
        return self._call(SchedulerClient.reconcile, statuses)

    def reviveOffers(self, roles: Iterable[str] | None = None) -> Status:
        return self._call(SchedulerClient.revive, roles)

    def suppressOffers(self, roles: Iterable[str] | None = None) -> Status:
        return self._call(SchedulerClient.suppress, roles)

    def updateFramework(
        self,
        frameworkInfo: FrameworkInfo,
        suppressedRoles: Iterable[str] = (),
        offerConstraints: Other | None = None,
    ) -> Status:
        roles = [suppressedRoles] if isinstance(suppressedRoles, str) else list(suppressedRoles)
        if self._status is Status.DRIVER_RUNNING and len(set(roles)) < len(roles):
            raise UsageError(f"the suppressed roles {roles} repeat", fix="name each role once")
        return self._call(SchedulerClient.update_framework, frameworkInfo, roles, offerConstraints)

    def _make_client(self) -> SchedulerClient:
        return SchedulerClient(
            self._framework,
            self._master,
            credential=self._credential,
            suppressed_roles=self._suppressed_roles,
            tls=self._tls,
        )

    def _dispatch(self, event: Event) -> None:
        scheduler = self._scheduler
        match event["type"]:
            case "UPDATE":
                status = event["update"]["status"]
                untouched = status.copy()
                scheduler.statusUpdate(self, status)
                if self._implicit_acknowledgements and self._status is Status.DRIVER_RUNNING:
                    self._client.acknowledge(untouched)
            case "OFFERS":
                scheduler.resourceOffers(self, event["offers"]["offers"])
            case "RESCIND":
                scheduler.offerRescinded(self, event["rescind"]["offer_id"])
            case "MESSAGE":
                message = event["message"]
                data = base64.b64decode(message["data"])
                scheduler.frameworkMessage(self, message["executor_id"], message["agent_id"], data)
            case "FAILURE" if "executor_id" in (failure := event["failure"]):
                code = failure.get("status", -1)
                scheduler.executorLost(self, failure["executor_id"], failure["agent_id"], code)
            case "FAILURE":
                scheduler.slaveLost(self, event["failure"]["agent_id"])
            case "SUBSCRIBED":
                self._on_subscribed(event["subscribed"])
            case "DISCONNECTED":
                scheduler.disconnected(self)
            case "REFUSED":
                kind, why = event["refused"]["call"]["type"], event["refused"]["message"]
                error = Refused(f"the Mesos master refused {kind}", why=why)
                if kind == "UPDATE_FRAMEWORK":
                    self._fail(error)
                else:
                    log.error("%s", error)

    def _on_subscribed(self, subscribed: Subscribed) -> None:
        master = subscribed.get("master_info", {})
        if self._was_registered:
            return self._scheduler.reregistered(self, master)
        self._was_registered = True
        self._scheduler.registered(self, subscribed["framework_id"], master)

    def _on_error(self, message: str) -> None:
        self._scheduler.error(self, message)

    async def _wind_down(self) -> None:
        if self._status is Status.DRIVER_ABORTED and self._client.subscribed:
            idling = asyncio.create_task(self._idle())
            idling.add_done_callback(lambda _: self._stopped.set())
            await self._stopped.wait()
            idling.cancel()
            await asyncio.wait([idling])
        if self._status is Status.DRIVER_STOPPED and not self._failover:
            await self._client.teardown()

    async def _idle(self) -> None:
        """Hold no offers but stay subscribed, so that tasks live on and `stop` can end them."""
        client = self._client
        with contextlib.suppress(MesosError):
            client.suppress()
            client.decline(client.held_offers)
            await client.flush()
            self._quiet.set()
            async for _ in client:
                if not client.subscribed:
                    return
                client.decline(client.held_offers)
