"""Handles to requests and evaluators."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn, Self, overload

from skerry.core import effects
from skerry.driver import events
from skerry.driver.contexts import Context, Opening
from skerry.driver.engine import Engine
from skerry.driver.jobs import Handle
from skerry.driver.tasks import Task, TaskCall, set_error
from skerry.driver.tenant import WorkerTenant
from skerry.model.errors import (
    SerializationError,
    SkerryError,
    UsageError,
)
from skerry.model.exits import Exit
from skerry.model.resources import Resources
from skerry.model.roles import Grant
from skerry.wire.functions import name_of
from skerry.wire.outcomes import digest

COLUMNS = "evaluator", "state", "host", "pid", "size", "why"


class Evaluator(Handle):
    """A worker in a container. It runs one task at a time, in the order given.

    With `replace=True` the handle stays the same when its container is replaced.
    """

    def __init__(self, tenant: WorkerTenant, request: Request) -> None:
        self.name = f"{tenant.around.role}.{tenant.index}"
        self.index = tenant.index
        self._tenant, self._request = tenant, request
        self._roots: list[Context] = []
        self._closing: asyncio.Task[None] | None = None
        tenant.on_notice = self._noticed

    def __repr__(self) -> str:
        place = f"on {self.host}" if self._tenant.line else self.reason or "not running"
        return f"<Evaluator {self.name} {place}>"

    def _repr_html_(self) -> str:
        from skerry.model.cards import card

        return card(f"Evaluator {self.name}", dict(zip(COLUMNS[1:], self._row()[1:], strict=True)))

    def _row(self) -> tuple[object, ...]:
        state = "running" if self.running else "ended" if self._tenant.ended.done() else "waiting"
        grant = self._tenant.grant if self.running else None
        place = (grant.host, self.pid, grant.resources) if grant else (None, None, None)
        return self.name, state, *place, self.reason

    @property
    def engine(self) -> Engine:
        """That of its cluster."""
        return self._tenant.around.engine

    @property
    def running(self) -> bool:
        return self._tenant.line is not None

    @property
    def reason(self) -> str | None:
        """Why it is waiting, if it is."""
        return self._tenant.reason

    @property
    def host(self) -> str:
        return self._grant.host

    @property
    def address(self) -> str:
        """Where the app's other evaluators reach it."""
        return self._grant.address

    @property
    def rack(self) -> str:
        return self._grant.rack

    @property
    def resources(self) -> Resources:
        return self._grant.resources

    @property
    def pid(self) -> int:
        """Its worker's process id on its host, or 0 before it has started."""
        return self._tenant.pid

    @property
    def ended(self) -> asyncio.Future[Exit]:
        """Resolves when it has ended and will not be replaced."""
        return asyncio.shield(self._tenant.ended)

    @property
    def error(self) -> Exception | None:
        """Once it has ended for good, what its tasks raise."""
        return self._tenant.error

    @property
    def leaving(self) -> bool:
        """Its worker takes no more tasks, and has not ended yet."""
        return bool((line := self._tenant.line) and line.closed)

    @property
    def idle_mark(self) -> int | None:
        """None while there is work for it; otherwise a number that changes with each task."""
        line = self._tenant.line
        if line is None:
            return None if self._tenant.queue.unfinished else -1
        return None if line.load else line.last_ticket

    @overload
    def run[T](
        self, function: Callable[..., Coroutine[Any, Any, T]], /, *args: Any, **kwargs: Any
    ) -> Task[T]: ...
    @overload
    def run[T](self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Task[T]: ...
    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Task[Any]:
        """Call `function(*args, **kwargs)` in the worker. It may be async."""
        return self._run(None, function, args, kwargs)

    def context(
        self, factory: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> asyncio.Future[Context]:
        """Keep `factory(*args, **kwargs)` in the worker. A context manager is entered first."""
        return Context(self, None)._open(factory, args, kwargs)

    def keep(
        self, factory: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> asyncio.Future[Context]:
        """As `context`, unless an earlier attempt kept the same call's here: then it is that."""
        outlives = self._tenant.around.program.epoch
        return Context(self, None)._open(
            factory, args, kwargs, digest((factory, args, kwargs)) if outlives else ""
        )

    async def close(self) -> None:
        """Cancel its tasks, close its contexts and give back its container."""
        self._closing = self._closing or asyncio.ensure_future(self._close())
        await asyncio.shield(self._closing)

    def release_if_idle(self) -> None:
        """Give back its container, unless another thread has just given it a task."""
        if line := self._tenant.line:
            self._tenant.queue.retire_if_idle(line)
        else:
            self._tenant.dismiss()

    def kill(self) -> None:
        """End it at once, with no clean-up and no replacement."""
        self._tenant.kill()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def _grant(self) -> Grant:
        if self._tenant.grant is None:
            raise SkerryError(f"evaluator {self.name} has not started", fix="await its request")
        return self._tenant.grant

    def _check_usable(self) -> None:
        if self._tenant.around.program.pooled:
            raise UsageError(f"evaluator {self.name} serves a queue", fix="add the task to that")
        if self._closing:
            raise UsageError(f"evaluator {self.name} is closed", fix="request another")

    def _run(
        self,
        context: Context | None,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Task[Any]:
        self._check_usable()
        queue = self._tenant.queue
        task: Task[Any] = Task(name_of(function), self, context)
        try:
            queue.add(TaskCall(task, *queue.prepare(function, args, kwargs)))
        except SerializationError as error:
            task._fail(error)
        return task

    async def _close(self) -> None:
        tenant = self._tenant
        try:
            if not tenant.around.program.pooled:
                flying = tenant.line.flying if tenant.line else ()
                for job in [*tenant.queue.dispatcher.backlog, *flying]:
                    if isinstance(job, TaskCall):
                        job.task.cancel()
                    elif isinstance(job, Opening):
                        job.opened.cancel()
                if tenant.line:  # or else a replacement would rebuild them only to close them
                    await asyncio.gather(*(root._close() for root in reversed(self._roots)))
        finally:
            tenant.dismiss()
            await self.ended

    def _noticed(self, notice: effects.Notice) -> None:
        publish = self._tenant.around.bulletin.publish
        match notice:
            case effects.Delayed(reason=reason):
                publish(events.EvaluatorWaiting(self, reason))
            case effects.Running():
                publish(events.EvaluatorStarted(self))
                self._request._settle(self)
            case effects.Vacated(exit=exit, final=final, unlaunchable=unlaunchable):
                heard = publish(events.EvaluatorEnded(self, exit, replaced=not final))
                if unlaunchable and self._tenant.error:
                    self._request._fail(self._tenant.error, heard=heard)
                elif final:
                    self._request._settle(self)
                elif self._closing:
                    self._tenant.dismiss()


def card_of(title: str, facts: dict[str, object], evaluators: list[Evaluator]) -> str:
    """For a notebook. Those that are waiting come first."""
    from skerry.model.cards import card

    rows = [each._row() for each in sorted(evaluators, key=lambda each: each.running)]
    return card(title, facts, COLUMNS, rows)


class Request(Handle, asyncio.Future[list[Evaluator]]):
    """Await it for the evaluators, once all have started. Cancelling it gives them back."""

    def __init__(self, tenants: list[WorkerTenant]) -> None:
        super().__init__()
        self.evaluators = [Evaluator(tenant, self) for tenant in tenants]
        self._awaited = set(self.evaluators)
        self._settle(None)

    def __iter__(self) -> NoReturn:
        raise UsageError(
            "a request is not yet its evaluators", fix="write `await driver.request(...)`"
        )

    def _repr_html_(self) -> str:
        started = sum(each.running for each in self.evaluators)
        facts: dict[str, object] = {"running": f"{started:,} of {len(self.evaluators):,}"}
        return card_of("Request", facts, self.evaluators)

    @property
    def reason(self) -> str | None:
        """Why it is waiting, if the cluster has said."""
        return next(filter(None, (evaluator.reason for evaluator in self.evaluators)), None)

    def cancel(self, msg: Any = None) -> bool:
        if cancelled := super().cancel(msg):
            self._dismiss()
        return cancelled

    def _settle(self, evaluator: Evaluator | None) -> None:
        self._awaited.discard(evaluator)
        if not (self._awaited or self.done()):
            self.set_result(list(self.evaluators))

    def _fail(self, error: Exception, *, heard: bool) -> None:
        if not self.done():
            pooled = self.evaluators[0]._tenant.around.program.pooled
            set_error(self, error, heard=heard or pooled)
            if not pooled:  # nobody will get the handles, so nobody could close them
                self._dismiss()

    def _dismiss(self) -> None:
        for evaluator in self.evaluators:
            evaluator._tenant.dismiss()
