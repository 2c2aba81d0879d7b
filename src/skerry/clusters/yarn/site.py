"""A named app on YARN: a folder on HDFS, and the application that has its tag."""

import asyncio
import contextlib
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from skerry import yarn
from skerry.clusters import resolve
from skerry.clusters.base import Cluster, Paths, Site
from skerry.clusters.claims import claiming
from skerry.clusters.shipments import DRIVER, Shipments
from skerry.clusters.yarn import asking, attaching, shipping, tokens
from skerry.clusters.yarn.launching import Launcher
from skerry.clusters.yarn.lock import HdfsLock
from skerry.clusters.yarn.logs import LogShipper, read_logs
from skerry.clusters.yarn.session import HOME_VARIABLE, KEYTAB
from skerry.clusters.yarn.shipping import Shipment
from skerry.clusters.yarn.store import HdfsStore
from skerry.model.definitions import Definition
from skerry.model.errors import AppError, UsageError
from skerry.model.exits import Exit
from skerry.model.resources import MIB
from skerry.model.roles import Grant
from skerry.model.status import AppState
from skerry.store.record import Record

if TYPE_CHECKING:
    from skerry.clusters.yarn import Yarn

_ROLE_FILES = "skerry-role-files"
_DEAF_ATTEMPTS = 3
_WATCH_SECONDS = 10.0
_FAILURE_WINDOW_MS = 10_000  # YARN's few attempts are for a driver that cannot even start
_THRIFTY = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": "32768",
    "MALLOC_TOP_PAD_": "0",
    "PYTHONNODEBUGRANGES": "1",
}
_LIVE = yarn.ApplicationState.live()
_FINAL = {"failed": yarn.FinalStatus.FAILED, "stopped": yarn.FinalStatus.ENDED}


class YarnSite(Site):
    ships_logs = True

    def __init__(self, cluster: Yarn, name: str) -> None:
        self._cluster, self._session = cluster, cluster.session
        self.name, self._folder = name, f"{self._session.home}/apps/{name}"
        self.store = HdfsStore(self._session, self._folder)
        where = f"{self._session.hdfs.url}{self._folder}".encode()
        self.tags = [f"skerry-{hashlib.sha256(where).hexdigest()[:24]}"]
        self.is_master = HOME_VARIABLE in os.environ and os.environ.get("SKERRY_NAME") == name
        self.lock = HdfsLock(self._session, f"{self._folder}/lock")
        self.shipments = Shipments(self.store, Shipment)
        self._submitted = False
        self._watched = (0, 0.0)  # the attempt at which a client began to wait, and its last look
        self._shipper: LogShipper | None = None
        self._master: yarn.ApplicationMaster | None = None

    # For clients.

    def claim(self, patience_seconds: float) -> contextlib.AbstractContextManager[bool]:
        """The lock covers the time until YARN lists the application, which then stands for it."""
        run, hdfs = self._session.run, self._session.hdfs
        if new := not run(hdfs.status(self._folder)):
            run(self._session.prepare_home())

        def undo() -> None:
            if new and not self._submitted:
                run(hdfs.delete(self._folder, recursive=True))

        return claiming(self.lock, lambda: self._applications(_LIVE), patience_seconds, undo)

    def linger(self) -> None:
        """For an attached driver, which would seem dead between YARN's end and its record's."""
        self._submitted = True  # so what it has stored is not undone with the claim
        with contextlib.suppress(yarn.HadoopError):
            self.lock.take()

    def stage_code(self, cluster: Cluster, modules_from: str | None) -> None:
        assert isinstance(cluster, type(self._cluster))
        most = self._session.maximum(cluster.queue)
        if cluster.driver_memory_bytes > most.memory_mb * MIB:
            why = f"the queue {cluster.queue} grants at most {most}"
            raise UsageError("driver_memory is too large", why=why, fix="ask for less")
        shipment = self._session.run(shipping.ship(cluster, cluster.runtime(modules_from)))
        if (running := bool(self._applications(_LIVE))) and not cluster.providers:
            # An upgrade from the command line cannot name the providers that it was started with.
            shipment = replace(shipment, settings=self.shipments.of(DRIVER).settings)
        self.shipments.replace(shipment, running=running)

    def submit(self, record: Record) -> None:
        cluster, session = resolve(record.cluster), self._session
        assert isinstance(cluster, type(self._cluster))
        keytab, given = self._stage_keytab(cluster), session.run(tokens.for_submission(session))
        if session.config.uses_kerberos and not keytab:
            renewer = tokens.resource_manager(session)
            given += (session.run(session.client.delegation_token(renewer)),)
        variables = {HOME_VARIABLE: session.hdfs.url + session.home, "SKERRY_NAME": self.name}
        variables |= {
            key: os.environ[key] for key in ("SSL_CERT_FILE", "KRB5_CONFIG") if key in os.environ
        }
        if not record.function:  # it runs none of the user's code, and lives long
            variables |= _THRIFTY
        entry = "skerry.services.detached", self.name, record.cluster
        shipment, file = self.shipments.of(DRIVER), yarn.TokenFile(given)
        launch = session.run(Launcher(session).launch(shipment, entry, file, variables=variables))
        application = yarn.Application(
            self.name,
            replace(launch, resources={**launch.resources, **keytab}),
            yarn.Resource(cluster.driver_memory_bytes // MIB),
            cluster.queue,
            cluster.priority,
            attaching.TYPE,
            self.tags,
            failure_window_ms=_FAILURE_WINDOW_MS,
            keep_containers=not record.function or record.function.fleet is not None,
        )
        self._submitted = True  # as far as is known, should the answer be lost
        try:
            session.run(session.client.submit(application))
        except yarn.RemoteError, UsageError:
            self._submitted = False
            raise
        if not keytab:
            tokens.warn_of_expiry(self.name, given)

    def has_driver(self) -> bool:
        return self.lock.is_held() or bool(self._applications(_LIVE))

    def delay(self) -> str | None:
        queued = self._applications([s for s in _LIVE if s is not yarn.ApplicationState.RUNNING])
        if not queued:
            return None
        self._check_attempts(queued[0])
        return asking.brief(queued[0].diagnostics) or f"{queued[0].id} is accepted"

    def obituary(self) -> str:
        if not (last := max(self._applications(), key=lambda a: a.started_ms, default=None)):
            return "YARN has no application for it"
        return f"{last.id} is {last.state.name}: {last.diagnostics.strip()}"

    def kill(self, driver_pid: int | None) -> None:
        for application in self._applications(_LIVE):
            self._session.run(self._session.client.kill(application.id, "stopped by force"))
        self._delete_keytab()

    def logs(
        self, wanted: Callable[[str], bool], tail: int | None, more: Callable[[], bool]
    ) -> Iterator[tuple[str, bytes]]:
        return read_logs(self._session, f"{self._folder}/logs", wanted, tail, more)

    def destroy(self, record: Record) -> None:
        cluster = resolve(record.cluster)
        assert isinstance(cluster, type(self._cluster))
        if cluster.data and (hosts := record.state.hosts_with_data()):
            from skerry.clusters.yarn.sweeping import delete_on_nodes

            folder, shipment = self._data_folder(cluster), self.shipments.of(DRIVER)
            self._session.run(delete_on_nodes(cluster, self.name, shipment, folder, hosts))
        self._session.run(self._session.hdfs.delete(self._folder, recursive=True))

    # For its driver.

    def predecessor(self) -> Exit | None:
        if not self.is_master:
            return None
        container = yarn.ContainerId.parse(os.environ["CONTAINER_ID"])
        before = replace(container.attempt, number=container.attempt.number - 1)
        with contextlib.suppress(yarn.HadoopError):
            words = self._session.run(self._session.client.attempt_diagnostics(before))
            if code := re.search(r"exitCode: (-\d+)", words):  # YARN's own are negative
                return asking.exit_for(int(code[1]), words.partition("Diagnostics:")[2] or words)
        return None

    def paths(self, grant: Grant, name: str, definition: Definition) -> Paths:
        """Relative ones start from the container's folder, and a log's from its log folder."""
        shared = self._cluster.environment == "shared"
        return Paths(
            folder=definition.folder if shared else "skerry-modules",
            sandbox="work",
            files=_ROLE_FILES,
            data=f"{self._data_folder(self._cluster)}/{grant.host}/{name}",
            log=f"{name}.log",
        )

    def role_archives(self, files: str) -> dict[str, str]:
        return {_ROLE_FILES: f"{self._folder}/files/{files}/files.tar"} if files else {}

    def keep_log(self, name: str, data: bytes) -> None:
        self._shipper = self._shipper or LogShipper(self._session, f"{self._folder}/logs")
        self._shipper.write(name, data)
        if name == "driver":
            os.write(2, data)

    def flush_logs(self) -> None:
        if shipper := self._shipper:
            self._shipper = None
            shipper.close()

    async def register(self) -> tuple[yarn.ApplicationMaster, yarn.Registration]:
        """In a detached driver's container."""
        master = self._master = yarn.ApplicationMaster(self._session.config)
        env, https = os.environ, self._session.config.get("yarn.http.policy") == "HTTPS_ONLY"
        node = f"http{'s' * https}://{env['NM_HOST']}:{env['NM_HTTP_PORT']}"
        logs = f"{node}/node/containerlogs/{env['CONTAINER_ID']}/{self._session.user}"
        return master, await master.register(env["NM_HOST"], tracking_url=logs)

    async def finish(self, outcome: AppState, reason: str | None) -> None:
        await asyncio.to_thread(self.flush_logs)
        await asyncio.to_thread(self._delete_keytab)
        async with self._master or (await self.register())[0] as master:
            await master.finish(_FINAL.get(outcome, yarn.FinalStatus.SUCCEEDED), reason or "")

    def _data_folder(self, cluster: Yarn) -> str:
        return f"{cluster.data}/{self._session.user}/{self.name}"

    def _applications(
        self, states: Sequence[yarn.ApplicationState] = ()
    ) -> Sequence[yarn.ApplicationReport]:
        session = self._session
        # By user too, since anyone may give an application any tag.
        query = session.client.applications(states=states, users=[session.user], tags=self.tags)
        return session.run(query)

    def _check_attempts(self, application: yarn.ApplicationReport) -> None:
        """Attempts that each take longer to fail than YARN remembers would go on for ever."""
        number = application.attempt.number if application.attempt else 1
        (first, looked_at), now = self._watched, time.monotonic()
        first = first if first and now - looked_at < _WATCH_SECONDS else number
        self._watched = first, now
        if number - first >= _DEAF_ATTEMPTS:
            what = f"the driver of {self.name} did not start in {_DEAF_ATTEMPTS} attempts"
            fix = f"see `yarn logs -applicationId {application.id}`, and stop it with --force"
            raise AppError(what, why=application.diagnostics.strip(), fix=fix)

    def _stage_keytab(self, cluster: Yarn) -> dict[str, yarn.LocalResource]:
        """As a private file, since the ResourceManager stores a submission where others look."""
        if not (cluster.keytab and self._session.config.uses_kerberos):
            return {}
        if cluster.proxy_user:
            raise UsageError(
                "a detached app cannot have both keytab and proxy_user",
                why=f"its container runs as {cluster.proxy_user}, who could read the keytab",
                fix=f"log in with kinit, or use a keytab of {cluster.proxy_user}",
            )
        run, hdfs, path = self._session.run, self._session.hdfs, f"{self._folder}/{KEYTAB}"
        run(hdfs.publish(path, Path(cluster.keytab), overwrite=True))
        return {KEYTAB: run(hdfs.resource(path))}

    def _delete_keytab(self) -> None:
        if self._session.config.uses_kerberos:
            with contextlib.suppress(yarn.HadoopError):
                self._session.run(self._session.hdfs.delete(f"{self._folder}/{KEYTAB}"))
