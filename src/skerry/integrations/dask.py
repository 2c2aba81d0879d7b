"""A Dask cluster whose scheduler is in this process, and whose workers are on evaluators."""

import asyncio
import contextlib
import logging
import math
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from skerry.clusters.base import Cluster
from skerry.clusters.local import Local
from skerry.driver import Driver
from skerry.evaluator.task import current_task
from skerry.integrations import needing_extra
from skerry.model.errors import EvaluatorLost, LaunchError
from skerry.model.resources import MIB, parse_memory, positive_number, whole_number
from skerry.model.threads import thread_variables
from skerry.wire import tls
from skerry.wire.addresses import own_addresses

with needing_extra("dask"):
    import distributed
    from distributed.deploy import Cluster as DaskCluster
    from distributed.deploy.spec import ProcessInterface

_LOOPBACK = "127.0.0.1"
_DIAL_SECONDS = 15.0
_MOST_FALSE_STARTS = 3
_log = logging.getLogger("skerry")
_open: weakref.WeakSet[SkerryCluster] = weakref.WeakSet()


def _close_all() -> None:
    for each in list(_open):
        each.close()


# Dask would do it in `atexit`, by which time a cluster could no longer use threads.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]


class _Security(distributed.Security):  # type: ignore[misc]
    """With plain sockets, a worker's death could end the scheduler's other links."""

    def _get_tls_context(self, *args: Any) -> Any:
        context = super()._get_tls_context(*args)
        context.sslsocket_class = tls.Socket
        return context


class SkerryCluster(distributed.SpecCluster):  # type: ignore[misc]
    """Give it to `distributed.Client`. It has Dask's usual `scale`, `adapt` and `close`.

    Each worker has a thread for each of its `cpus`, and is replaced if it is lost. Workers reach
    the scheduler at `host`, or else at whichever of this machine's addresses answers. The other
    arguments are those of `skerry.Pool`, and Dask's own.
    """

    def __init__(
        self,
        n_workers: int = 0,
        *,
        cluster: str | Cluster | None = None,
        cpus: float = 1,
        memory: str | int | None = None,
        gpus: int = 0,
        env: Mapping[str, str] | None = None,
        environment: str | None = None,
        files: Sequence[str] = (),
        host: str | None = None,
        dashboard_address: str = f"{_LOOPBACK}:0",
        worker_options: Mapping[str, Any] | None = None,
        asynchronous: bool = False,
    ) -> None:
        self.status = distributed.Status.closed  # for Dask's finalizer, if an argument is refused
        whole_number(n_workers, "n_workers")
        self._driver = Driver(cluster, environment=environment, files=files)
        self._driving = False
        self._failure: Exception | None = None  # of the last worker that could not start
        host = host or (_LOOPBACK if isinstance(self._driver.cluster, Local) else None)
        self._hosts = [host] if host else own_addresses()
        # Dask runs a task on each CPU, so libraries must not do so again within each.
        env = {**thread_variables(1, env or {}), **(env or {})}
        self._request: dict[str, Any] = {"cpus": cpus, "memory": memory, "gpus": gpus, "env": env}
        security = _Security.temporary()
        listen_on = self._hosts[0] if len(self._hosts) == 1 else "0.0.0.0"
        scheduler = {"protocol": "tls", "host": listen_on, "port": 0, "security": security}
        scheduler |= {"dashboard": True, "dashboard_address": dashboard_address}
        worker = {"nthreads": math.ceil(positive_number(cpus, "cpus")), "security": security}
        worker |= {"memory_limit": parse_memory(memory)} if memory else {}
        spec = {"cls": self._new_worker, "options": worker | dict(worker_options or {})}
        super().__init__(
            workers=dict.fromkeys(range(n_workers), spec),
            scheduler={"cls": distributed.Scheduler, "options": scheduler},
            worker=spec,
            security=security,
            silence_logs=logging.WARNING,
            asynchronous=asynchronous,
        )
        if not asynchronous:
            _open.add(self)

    @property
    def dashboard_link(self) -> str:
        """Dask's own would name the scheduler's host, where the dashboard does not listen."""
        server = self.scheduler.http_server
        return str(distributed.utils.format_dashboard_link(server.address, server.port))

    async def _start(self) -> None:
        if self.status is not distributed.Status.created:
            return await super()._start()  # type: ignore[no-any-return]
        await self._driver.__aenter__()
        self._driving = True
        try:
            self._driver.request(0, **self._request)  # which refuses what can never be placed
            await super()._start()
        except BaseException:
            await self._close()
            raise

    async def _close(self) -> None:
        _open.discard(self)
        try:
            await super()._close()
        finally:
            if self._driving:
                self._driving = False
                await self._driver.__aexit__(None, None, None)

    async def _wait_for_workers(self, n_workers: int = 0, timeout: float | None = None) -> None:
        """Raises why, once too few are left that could arrive."""
        waiting = asyncio.ensure_future(super()._wait_for_workers(n_workers, timeout))
        while not (await asyncio.wait([waiting], timeout=0.1))[0]:
            if self._failure and len(self.worker_spec) < n_workers:
                waiting.cancel()
                raise self._failure
        waiting.result()

    def _update_worker_status(self, op: str, msg: Any) -> None:
        """Not `SpecCluster`'s, which would cancel a replacement that has to queue."""
        DaskCluster._update_worker_status(self, op, msg)

    def _new_worker_name(self, worker_number: int) -> int:
        self._i = worker_number + 1  # so that none is named like one that is still leaving
        return worker_number

    def _new_worker(self, address: str, **options: Any) -> _Worker:
        def ended(failure: Exception | None) -> None:
            self.worker_spec.pop(options["name"], None)
            self.workers.pop(options["name"], None)
            if failure:
                self._failure = failure
                _log.error("skerry: Dask worker %s cannot start: %s", options["name"], failure)

        arguments = self._hosts, self.scheduler.port, options
        return _Worker(self._driver, self._request, arguments, ended)


class _Worker(ProcessInterface):  # type: ignore[misc]
    """Keeps one Dask worker running, on one evaluator after another."""

    def __init__(
        self,
        driver: Driver,
        request: dict[str, Any],
        arguments: tuple[Any, ...],
        ended: Callable[[Exception | None], None],
    ) -> None:
        super().__init__()
        self._driver, self._request, self._arguments = driver, request, arguments
        self._ended = ended

    async def start(self) -> None:
        self._keeping = asyncio.ensure_future(self._keep())
        await super().start()

    async def close(self) -> None:
        self._keeping.cancel()
        await asyncio.wait([self._keeping])
        await super().close()

    async def _keep(self) -> None:
        try:
            await self._run_until_retired()
        except Exception as failure:
            self._ended(failure)
        else:
            self._ended(None)
        await super().close()

    async def _run_until_retired(self) -> None:
        false_starts = 0
        while True:
            [evaluator] = await self._driver.request(1, **self._request)
            async with evaluator:
                task = evaluator.run(_serve, *self._arguments)
                false_starts += 1
                try:
                    await task.receive()
                    false_starts = 0
                    return await task
                except EvaluatorLost as lost:
                    if false_starts >= _MOST_FALSE_STARTS:
                        raise
                    _log.warning("skerry: replacing a Dask worker: %s", lost.why)


async def _serve(hosts: list[str], port: int, options: dict[str, Any]) -> None:
    logging.getLogger("distributed").setLevel(logging.WARNING)
    here, scheduler = await _find_scheduler(hosts, port, options["security"])
    task = current_task()
    defaults = {"host": here, "protocol": "tls", "dashboard_address": f"{_LOOPBACK}:0"}
    defaults |= {"memory_limit": str(task.heap_mb * MIB)} if task.heap_mb else {}
    async with distributed.Worker(scheduler, **defaults | options) as worker:
        task.send("joined")
        await worker.finished()


async def _find_scheduler(hosts: list[str], port: int, security: Any) -> tuple[str, str]:
    """This host's number and the scheduler's address, on the first way there that works."""

    async def dial(address: str) -> tuple[str, str]:
        arguments = security.get_connection_args("worker")
        link = await distributed.comm.connect(address, _DIAL_SECONDS, **arguments)
        await link.close()
        return distributed.comm.get_address_host(link.local_address), address

    attempts = [asyncio.ensure_future(dial(f"tls://{host}:{port}")) for host in hosts]
    try:
        for attempt in asyncio.as_completed(attempts):
            with contextlib.suppress(OSError):
                return await attempt
    finally:
        for each in attempts:
            each.cancel()
    raise LaunchError(
        f"{current_task().host} cannot reach Dask's scheduler",
        why=f"it tried port {port} of {', '.join(hosts)} for {_DIAL_SECONDS:g} s",
        fix="run this where the cluster's nodes can reach it, or give host=",
    )
