"""A named app on Kubernetes.

Its record's ConfigMap owns what lasts until `destroy`. A Job owns what lasts for one run: the
detached driver's own, or else the lease that an attached one holds.
"""

import asyncio
import contextlib
import copy
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import msgspec

from skerry import staging
from skerry.clusters import resolve
from skerry.clusters.base import EVENTS, Cluster, Paths, Site
from skerry.clusters.claims import claiming
from skerry.clusters.kubernetes import access, boot, jobs, manifests, standing
from skerry.clusters.kubernetes.api import ApiError, Object, unless
from skerry.clusters.kubernetes.lease import Lease, LeaseLock
from skerry.clusters.kubernetes.logs import LogShipper, read_logs
from skerry.clusters.kubernetes.names import RUN_VARIABLE, Names, as_owner
from skerry.clusters.kubernetes.parcels import ROLE_FILES, Parcel, Shipment
from skerry.clusters.kubernetes.shipping import Shipper
from skerry.clusters.kubernetes.store import KubernetesStore
from skerry.clusters.shipments import DRIVER, Shipments
from skerry.core.facts import Ended
from skerry.model.definitions import Definition
from skerry.model.errors import AppError
from skerry.model.exits import Exit
from skerry.model.roles import Grant
from skerry.model.status import AppState
from skerry.staging import hook
from skerry.store.record import DriverInfo, Ledger, Record
from skerry.wire.link import Link
from skerry.wire.transport import Transport

if TYPE_CHECKING:
    from skerry.clusters.kubernetes import Kubernetes

_EPOCH = "skerry/epoch"  # on a driver's Job: the record's, when it was submitted
_OBITUARY = "skerry/obituary"
_GONE_SECONDS = 30.0
_QUIET_SECONDS = 5.0


class KubernetesSite(Site):
    ships_logs = ends_with_driver = True
    store: KubernetesStore

    def __init__(self, cluster: Kubernetes, name: str) -> None:
        self._cluster, self._api = cluster, cluster.api
        self.name, self.names = name, Names(name)
        self.store = KubernetesStore(self._api, self.names, self._ship_files)
        self._lock = LeaseLock(self._api, self.names, cluster)
        self.shipments = Shipments(self.store, Shipment)
        self._shippers: dict[str, LogShipper] = {}  # by ring

    # For clients.

    @property
    def lease(self) -> Lease | None:
        """While this holds the claim."""
        return self._lock.lease

    def claim(self, patience_seconds: float) -> AbstractContextManager[bool]:
        def is_driven() -> bool:
            return self._lives(self._api.get("jobs", self.names.driver))

        def undo() -> None:
            if self.store.load() is None:  # it never began, so `destroy` would not find it
                self._api.delete("configmaps", self.names.record)

        return claiming(self._lock, is_driven, patience_seconds, undo)

    def stage_code(self, cluster: Cluster, modules_from: str | None) -> None:
        self._take_settings(cluster)
        known = kept.parcels if (kept := self.shipments.latest()) else ()
        with self._shipping() as shipper:
            shipment = shipper.ship(modules_from, driver=True, known=known)
        self.shipments.replace(shipment, running=not self.lease)

    def submit(self, record: Record) -> None:
        assert self.lease
        cluster, api, names = self._take_settings(resolve(record.cluster)), self._api, self.names
        account = cluster.service_account or names.of("driver", os.urandom(3).hex())
        builder = manifests.Builder(cluster, names, self.shipments.of(DRIVER), None)
        template = builder.driver(record.cluster, account, function=record.function is not None)
        # Until it has all that it needs it is suspended, and ends with the lease.
        notes = {_EPOCH: str(record.epoch)}
        metadata = names.metadata(names.driver, "driver", self.lease.owner, notes)
        job = api.ensure("jobs", manifests.job(metadata, template, suspend=True))
        run = as_owner("Job", job["metadata"])
        try:
            if not cluster.service_account:
                access.grant(api, names, self.store, record, account, run)
            jobs.try_out(api, job)
            self.open_depots(run)
        except ApiError as error:
            self._bury(job, f"its driver was not started: {error}")
            raise
        self._prune_code()
        api.patch("configmaps", names.record, {"metadata": {"annotations": {_OBITUARY: None}}})
        keeper = {"ownerReferences": [self.store.keeper()]}
        api.patch("jobs", names.driver, {"metadata": keeper, "spec": {"suspend": False}})

    def has_driver(self) -> bool:
        found = self._jobs()
        return self.names.lease in found or self._lives(found.get(self.names.driver))

    def dial(self, driver: DriverInfo, transport: Transport, timeout: float) -> Link:
        from skerry.clusters.kubernetes.tunnel import Tunnel

        _, host, port = driver.address.split(":")
        if host != manifests.EVERYWHERE:  # it is attached, and perhaps on this machine
            return super().dial(driver, transport, timeout)
        try:
            near_end = Tunnel(self._api, driver.host, int(port), timeout).as_socket()
        except ApiError as error:
            raise (error if error.code in (401, 403) else ConnectionError(error.what)) from None
        near_end.settimeout(timeout)
        return transport.dialling.wrap(near_end)

    def delay(self) -> str | None:
        job = self._api.get("jobs", self.names.driver)
        outlook = self._outlook(job) if job else jobs.Outlook()
        return None if outlook.crashed else outlook.reason or None

    def obituary(self) -> str:
        record = self._api.get("configmaps", self.names.record)
        notes = record["metadata"].get("annotations", {}) if record else {}
        return str(
            notes.get(_OBITUARY, "its start was interrupted, or its driver's Job was deleted")
        )

    def kill(self, driver_pid: int | None) -> None:
        self._api.delete("jobs", self.names.driver)
        if not self.lease:
            self._api.delete("jobs", self.names.lease)
        self._api.delete_all("pods", self.names.selector, grace=1)
        self._await_none("pods", self.names.select("evaluator"))

    def logs(
        self, wanted: Callable[[str], bool], tail: int | None, more: Callable[[], bool]
    ) -> Iterator[tuple[str, bytes]]:
        return read_logs(self._api, self.names, wanted, tail, more)

    def destroy(self, record: Record) -> None:
        # The collector would be too late for a new app of the same name.
        self._api.delete_all("jobs", self.names.select("depot"))
        for kind in "persistentvolumeclaims", "services", "secrets":
            self._api.delete_all(kind, self.names.selector)
        self._api.delete("configmaps", self.names.record)
        self._await_none("persistentvolumeclaims", self.names.selector)

    # For its driver.

    @property
    def run(self) -> Object:
        """The Job that owns this run."""
        if self.lease:
            return self.lease.owner
        return as_owner("Job", {"name": self.names.driver, "uid": os.environ[RUN_VARIABLE]})

    def code(self) -> tuple[Shipment, dict[str, Parcel]]:
        """The latest, with each role's files by their digest."""
        files = self.store.files()
        if not (shipment := self.shipments.latest()):
            what = f"the code of {self.name} is not on the cluster"
            raise AppError(what, fix="start it from its spec")
        staged = {
            name.removeprefix("files/"): msgspec.json.decode(content, type=Parcel)
            for name, content in files.items()
            if name.startswith("files/")
        }
        return shipment, staged

    def open_depots(self, run: Object) -> None:
        if large := [each for each in self._parcels() if each.depot]:
            from skerry.clusters.kubernetes.depots import Depots

            depots = Depots(self._cluster, self.names, self.code()[0], self.store.keeper())
            for parcel in large:
                depots.open(parcel, run)

    def predecessor(self) -> Exit | None:
        """A crash restarts the driver in place, so a new pod means that the last was taken away."""
        if self.lease:
            return None
        if not os.path.exists(mark := f"{boot.ROOT}/.driven"):
            os.mkdir(mark)
            return standing.DELETED
        with contextlib.suppress(ApiError):
            match standing.last_crash(self._api.get("pods", os.environ["SKERRY_POD"]) or {}):
                case Ended(exit=exit), _:
                    return exit
        return None

    def paths(self, grant: Grant, name: str, definition: Definition) -> Paths:
        """The data is a folder inside its volume, so that it can be new, and starts empty."""
        return Paths(hook.MODULES, "work", ROLE_FILES, f"{manifests.DATA}/{name}", "/dev/stdout")

    def keep_log(self, name: str, data: bytes) -> None:
        if (ring := "events" if name == EVENTS else "log") not in self._shippers:
            self._shippers[ring] = LogShipper(self._api, self.names, self.store, ring)
        self._shippers[ring].write(name, data)
        if name == "driver":
            os.write(2, data)

    def flush_logs(self) -> None:
        shippers, self._shippers = self._shippers, {}
        for shipper in shippers.values():
            shipper.close()

    async def finish(self, outcome: AppState, reason: str | None) -> None:
        await asyncio.to_thread(self.flush_logs)
        await asyncio.to_thread(self._api.delete, "jobs", self.names.driver, uid=self.run["uid"])

    def _take_settings(self, cluster: Cluster) -> Kubernetes:
        """The app's, with our own login and namespace, which the recorded string may not name."""
        assert isinstance(cluster, type(self._cluster))
        self._cluster = copy.copy(cluster)
        self._cluster.api = self._api
        return self._cluster

    def _jobs(self) -> dict[str, Object]:
        return {
            job["metadata"]["name"]: job for job in self._api.items("jobs", self.names.selector)
        }

    def _lives(self, job: Object | None) -> bool:
        """A Job tries for ever, so one whose driver never has started, and never will, is ended."""
        if job and not job["status"].get("ready") and (outlook := self._outlook(job)).hopeless:
            record = Ledger(self.store).record
            if record and str(record.epoch) == job["metadata"]["annotations"][_EPOCH]:
                reason = "; ".join(filter(None, (outlook.reason, outlook.fix)))
                self._bury(job, f"its driver cannot start: {reason}")
                return False
        return job is not None

    def _outlook(self, job: Object) -> jobs.Outlook:
        return jobs.outlook(self._api, job, grows=self._cluster.grows)

    def _bury(self, job: Object, reason: str) -> None:
        with unless(404):
            notes = {"annotations": {_OBITUARY: reason}}
            self._api.patch("configmaps", self.names.record, {"metadata": notes})
        self._api.delete("jobs", self.names.driver, uid=job["metadata"]["uid"])

    @contextlib.contextmanager
    def _shipping(self) -> Iterator[Shipper]:
        """Depots need a run to belong to. For an app that has ended, a claim stands in."""
        with contextlib.ExitStack() as stack:
            while not self.lease:
                found = self._jobs()
                if job := found.get(self.names.driver) or found.get(self.names.lease):
                    break
                stack.enter_context(self.claim(0))
            run = self.lease.owner if self.lease else as_owner("Job", (job or {})["metadata"])
            yield Shipper(self._cluster, self.names, self.store.keeper(), run)

    def _ship_files(self, name: str, sources: Mapping[str, str]) -> bytes:
        with self._shipping() as shipper:
            archive = staging.bundle(ROLE_FILES, sources, shipper.cache)
            return msgspec.json.encode(shipper.add(archive, self.code()[0]))

    def _parcels(self) -> set[Parcel]:
        shipped = (each for shipment in self.shipments.in_use() for each in shipment.parcels)
        return {*shipped, *self.code()[1].values()}

    def _prune_code(self) -> None:
        """Between runs, no pod needs what earlier ones were given."""
        needed = {name for parcel in self._parcels() for name in (parcel.name, *parcel.part_names)}
        for kind in "secrets", "services", "persistentvolumeclaims":
            for each in self._api.metadata(kind, self.names.select("code")):
                if each["name"] not in needed:
                    self._api.delete(kind, each["name"])

    def _await_none(self, kind: str, labels: str) -> None:
        """What is on a dead node stays until that returns or is deleted, so the wait is limited."""
        began, log = time.monotonic(), logging.getLogger("skerry")
        for seconds, message in (
            (_QUIET_SECONDS, "skerry: waiting for Kubernetes to delete %s/%s"),
            (_GONE_SECONDS, "skerry: %s/%s is still being deleted; its node may be down"),
        ):
            while (left := self._api.metadata(kind, labels)) and time.monotonic() < began + seconds:
                time.sleep(0.1)
            if not left:
                return
            log.warning(message, kind, left[0]["name"])
