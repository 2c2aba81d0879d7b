"""The driver: what a program holds to ask for evaluators."""

import asyncio
import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from msgspec import json, structs

from skerry import clusters
from skerry.clusters.base import Cluster
from skerry.core.admission import check_fits
from skerry.driver.console import Waits, log
from skerry.driver.engine import Charter, Engine
from skerry.driver.events import Bulletin, EventStream
from skerry.driver.handles import Evaluator, Request
from skerry.driver.jobs import Handle, Job
from skerry.driver.queue import TaskQueue
from skerry.driver.switchboard import Switchboard
from skerry.driver.tenant import Surroundings, WorkerTenant, caller_program, worker_env
from skerry.model.errors import SerializationError, SkerryError, UsageError, summarize
from skerry.model.resources import Resources, positive_number, whole_number
from skerry.model.roles import DEFAULT_RETRIES, LOST_AFTER_SECONDS, Role, Where
from skerry.model.status import Tasks
from skerry.store import Store
from skerry.wire.functions import Functions
from skerry.wire.pickling import Shared, dumps

_SLOW_CLOSE_SECONDS = 5.0
_NEAR_SECONDS = 3.0


class _Queue(TaskQueue):
    bygone: list[int]

    def __del__(self) -> None:
        self.bygone[0] += self.added


class Driver(Handle):
    """Get one from `skerry.run`, or with `async with skerry.Driver(cluster) as driver`.

    An evaluator whose host has not answered for `lost_after` seconds is taken to be lost.
    """

    _on_stop: Callable[[SkerryError], object] | None = None  # for a pool that has a name

    def __init__(
        self,
        cluster: str | Cluster | None = None,
        *,
        environment: str | None = None,
        files: Sequence[str] = (),
        lost_after: float = LOST_AFTER_SECONDS,
        charter: Charter | None = None,
    ) -> None:
        self.attempt = 1  # counts up when a detached function is run again
        self._charter = charter or Charter()
        self.cluster = clusters.resolve(cluster, environment, files)
        self._lost_after_seconds = positive_number(lost_after, "lost_after")
        self._engine: Engine | None = None
        self._others: dict[str, tuple[Cluster, Engine, asyncio.Future[None]]] = {}
        self._closed = False
        self._bulletin, self._waits, self._functions = Bulletin(), Waits(), Functions()
        self._evaluators: dict[Evaluator, None] = {}
        self._queues: weakref.WeakSet[TaskQueue] = weakref.WeakSet()
        self._bygone: list[int] = [0]  # the tasks of queues that have been collected
        earlier = set(self._charter.state.groups if self._charter.state else ())
        self._names = (name for n in itertools.count(1) if (name := f"request-{n}") not in earlier)

    @property
    def evaluators(self) -> list[Evaluator]:
        """All that have been requested and have not ended for good."""
        return list(self._evaluators)

    @property
    def settings(self) -> Mapping[str, str]:
        """What the cluster's providers gave. Every evaluator has these as variables."""
        return self.engine.allocator.settings

    @property
    def store(self) -> Store | None:
        """Its app's private files, if the app has a name."""
        return self._charter.store

    @property
    def engine(self) -> Engine:
        """The level below requests, where roles of commands are kept. Services are built on it."""
        if self._engine is None or self._closed:
            raise UsageError(
                "the driver is not open",
                fix="use skerry.run(function), or `async with skerry.Driver() as driver`",
            )
        return self._engine

    def _count_tasks(self) -> Tasks:
        """All that it has been given. One that a worker holds but has not begun is waiting."""
        with self._board:
            queues = list(self._queues)
            running = sum(lane.load > 0 for queue in queues for lane in queue.dispatcher.lanes)
            finished = self._bygone[0] + sum(queue.finished for queue in queues)
            return Tasks(finished, running, sum(queue.unfinished for queue in queues) - running)

    def request(
        self,
        count: int = 1,
        *,
        cpus: float = 1,
        memory: str | int | None = None,
        gpus: int = 0,
        hosts: str | Iterable[str] = (),
        racks: str | Iterable[str] = (),
        labels: str | Iterable[str] | Mapping[str, str] = (),
        near: Sequence[str | None] = (),
        replace: bool = False,
        gang: bool = False,
        retries: int = DEFAULT_RETRIES,
        task_timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        queue: TaskQueue | None = None,
        cluster: str | Cluster | None = None,
    ) -> Request:
        """Ask for evaluators, each on any of `hosts`, in any of `racks` and with all of `labels`.

        `near` names a host for each, which it tries first.

        With `replace`, a lost evaluator is replaced, its contexts are rebuilt, and its task runs
        again, up to `retries` times if it was at fault. With `gang`, all start together or none
        does. With `queue`, they serve that queue instead of taking tasks of their own.
        """
        engine, cluster = self.engine, self.cluster if cluster is None else self._resolve(cluster)
        if isinstance(labels, Mapping):
            labels = [f"{key}={value}" for key, value in labels.items()]
        role = Role(
            next(self._names),
            whole_number(count, "count"),
            Resources.parse(cpus, memory, gpus),
            Where(_names(hosts, "hosts"), _names(racks, "racks"), _names(labels, "labels")),
            "always" if replace else "never",
            gang,
            placement="sticky" if any(near) else "anywhere",
            sticky_seconds=_NEAR_SECONDS,
        )
        if isinstance(near, str) or len(near) not in (0, role.count):
            raise UsageError("near must be a list with a host, or None, for each evaluator")
        whole_number(retries, "retries")
        timeout = None if task_timeout is None else positive_number(task_timeout, "task_timeout")
        check_fits(role, cluster.limits(role), "the request")
        engine = engine if cluster is self.cluster else self._engine_for(cluster)
        allocator, variables = engine.allocator, _variables(env or {})
        if clash := min(variables.keys() & allocator.settings.keys(), default=None):
            raise UsageError(f"env and a provider both set {clash}", fix="leave it to one of them")
        shared = allocator.shares_folders
        program = caller_program(shared=shared, pooled=queue is not None, task_timeout=timeout)
        if self._charter.state and engine is self.engine:  # its evaluators outlive this driver
            address = allocator.reachable(engine.gate.address)
            program = structs.replace(program, driver=address, epoch=self._charter.epoch)
            signature = "" if queue else _signature(role, variables, timeout)
            role = structs.replace(role, signature=signature)
        around = Surroundings(
            engine,
            self._bulletin,
            self._waits,
            role.name,
            program,
            os.getcwdb() if shared else b"files" * bool(cluster.files),
            worker_env(cpus, variables, inherit=allocator.shares_variables),
        )
        tenants = [
            WorkerTenant(around, index, queue or self._new_queue(retries=retries, prefetch=False))
            for index in range(role.count)
        ]
        request = Request(tenants)
        for evaluator, tenant in zip(request.evaluators, tenants, strict=True):
            self._evaluators[evaluator] = None
            tenant.ended.add_done_callback(lambda _, e=evaluator: self._evaluators.pop(e))  # type: ignore[misc]
        if tenants:
            engine.define(role, [*tenants], tuple(near))
        return request

    def queue(
        self,
        *,
        retries: int = DEFAULT_RETRIES,
        tasks_per_worker: int | None = None,
        setup: Callable[[], Job] | None = None,
    ) -> TaskQueue:
        """A backlog that several evaluators can serve. This is what a pool is built on."""
        whole_number(retries, "retries")
        return self._new_queue(
            retries=retries, prefetch=True, tasks_per_worker=tasks_per_worker, setup=setup
        )

    def put[T](self, value: T) -> Shared[T]:
        """A handle to `value` as it is now. It goes to each worker once, as the value."""
        try:
            return Shared(dumps(value))
        except Exception as cause:
            raise SerializationError(
                "the value could not be pickled", why=summarize(cause)
            ) from cause

    def events(self) -> EventStream:
        """An async iterator over everything that happens from now on."""
        return self._bulletin.subscribe()

    async def __aenter__(self) -> Self:
        if self._engine:
            raise UsageError("a driver can be opened only once", fix="make another")
        allocator = self._charter.allocator(self.cluster)
        self._engine = Engine(allocator, self._charter, self._lost_after_seconds)
        self._board = Switchboard(self._fault)
        try:
            await self._engine.open()
        except BaseException as error:
            await self._take_down(error)
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._closed = True
        slow = self._board.loop.call_later(
            _SLOW_CLOSE_SECONDS, log.warning, "skerry: waiting for contexts to finish cleaning up"
        )
        try:
            closing = (evaluator.close() for evaluator in self.evaluators)
            outcomes = await asyncio.gather(*closing, return_exceptions=True)
        finally:
            slow.cancel()
            await self._take_down(error)
        problems = [outcome for outcome in outcomes if outcome is not None]
        first = problems.pop(0) if problems and error is None else None
        for problem in problems:
            log.error("skerry: a context failed to clean up", exc_info=problem)
        if first:
            raise first

    async def _take_down(self, error: BaseException | None) -> None:
        assert self._engine
        for queue in list(self._queues):
            queue.abort(SkerryError("the driver has closed"))
        for evaluator in self._evaluators:
            evaluator._tenant.stopping()
        self._board.close()
        self._functions.clear()
        self._bulletin.publish(None)
        failure = None if error is None else summarize(error)
        await asyncio.gather(*(opening for _, _, opening in self._others.values()))
        engines = self._engine, *(engine for _, engine, _ in self._others.values())
        await asyncio.gather(*(engine.close(failure) for engine in engines))

    def _resolve(self, given: str | Cluster) -> Cluster:
        """Each cluster once, with the app's `files`."""
        cluster = clusters.resolve(given, None, self.cluster.files)
        known = {str(self.cluster): self.cluster} | {k: v[0] for k, v in self._others.items()}
        return known.get(str(cluster), cluster)

    def _engine_for(self, cluster: Cluster) -> Engine:
        """To that cluster, this is an attached driver with no name."""
        from skerry.clusters.late import LateAllocator

        if (key := str(cluster)) not in self._others:
            engine = Engine(LateAllocator(cluster.allocator()), Charter(), self._lost_after_seconds)
            self._others[key] = cluster, engine, asyncio.ensure_future(engine.open())
        return self._others[key][1]

    def _new_queue(self, **options: Any) -> TaskQueue:
        queue = _Queue(self._board, self._functions, **options)
        queue.bygone = self._bygone
        self._queues.add(queue)
        return queue

    def _fault(self, cause: BaseException) -> None:
        """Something was raised in the middle of dispatch, so its state cannot be trusted."""
        error = SkerryError("the driver was interrupted while it moved tasks", why=summarize(cause))
        error.__cause__ = cause
        for queue in list(self._queues):
            queue.abort(error)


def _names(given: str | Iterable[str], key: str) -> frozenset[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) and name for name in names):
        raise UsageError(f"{key} must be a name or a list of names, not {given!r}")
    return frozenset(names)


def _signature(role: Role, variables: Mapping[str, str], timeout: float | None) -> str:
    import hashlib

    settings = structs.replace(role, name=""), dict(variables), timeout
    return hashlib.sha256(json.encode(settings, order="deterministic")).hexdigest()[:32]


def _variables(env: Mapping[str, str]) -> Mapping[str, str]:
    for key, value in env.items():
        texts = isinstance(key, str) and isinstance(value, str)
        if not texts or not key or "=" in key or "\0" in key + value:
            raise UsageError(f"env must map names to strings, not {key!r} to {value!r}")
    return env
