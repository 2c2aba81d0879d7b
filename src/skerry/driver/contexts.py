"""The handle to state in a worker, and the jobs that open and close it."""

import asyncio
import itertools
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Self, overload

from skerry.driver import events
from skerry.driver.jobs import Call, Handle
from skerry.driver.queue import copy_of
from skerry.driver.tasks import Task, set_error
from skerry.model.errors import (
    EvaluatorLost,
    SerializationError,
    SkerryError,
    UsageError,
    summarize,
)
from skerry.wire import frames
from skerry.wire.functions import name_of
from skerry.wire.pickling import Pickled, Shared

if TYPE_CHECKING:
    from skerry.driver.handles import Evaluator

_context_numbers = itertools.count(1)


class Context(Handle):
    """State in a worker. It is passed as the first argument to what runs on it."""

    def __init__(self, evaluator: "Evaluator", parent: Context | None) -> None:
        self.evaluator, self.parent = evaluator, parent
        self.name = ""
        self.survived = False  # its state is as an earlier attempt's tasks left it
        self._number = next(_context_numbers)
        self._children: list[Context] = []
        self._siblings = parent._children if parent else evaluator._roots
        self._error: BaseException | None = None  # why it could not be rebuilt
        self._closed: asyncio.Future[Any] | None = None

    def __repr__(self) -> str:
        return f"<Context {self.name} on {self.evaluator.name}>"

    @overload
    def run[T](
        self, function: Callable[..., Coroutine[Any, Any, T]], /, *args: Any, **kwargs: Any
    ) -> Task[T]: ...
    @overload
    def run[T](self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Task[T]: ...
    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Task[Any]:
        """Call `function(state, *args, **kwargs)` in the worker. It may be async."""
        self._check_open()
        return self.evaluator._run(self, function, args, kwargs)

    def context(
        self, factory: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> asyncio.Future[Context]:
        """Stack `factory(state, *args, **kwargs)` on this context."""
        self._check_open()
        return Context(self.evaluator, self)._open(factory, args, kwargs)

    async def close(self) -> None:
        """Once its tasks are done, close those stacked on it and then this one."""
        await asyncio.shield(self._close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise UsageError(f"context {self.name} is closed", fix="open another")

    def _open(
        self,
        factory: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        kept_as: str = "",
    ) -> asyncio.Future[Context]:
        self.evaluator._check_usable()
        self.name = name_of(factory)
        queue = self.evaluator._tenant.queue
        opened: asyncio.Future[Context] = queue.board.loop.create_future()
        try:
            prepared = queue.prepare(factory, (self._number, kept_as, *args), kwargs)
        except SerializationError as error:
            opened.set_exception(error)
        else:
            self._opening = Opening(self, opened, *prepared)
            self._siblings.append(self)
            queue.add(self._opening)
        return opened

    def _close(self) -> asyncio.Future[Any]:
        if self._closed is None:
            queue = self.evaluator._tenant.queue
            children = [child._close() for child in reversed(self._children)]
            own = queue.board.loop.create_future()
            self._closed = asyncio.gather(*children, own)
            queue.add(_Closing(self, own))
        return self._closed

    def _forget(self) -> None:
        if self in self._siblings:
            self._siblings.remove(self)
        if self._opening in (setup := self.evaluator._tenant.setup):
            setup.remove(self._opening)

    def _publish(self, event: events.Event) -> bool:
        return self.evaluator._tenant.around.bulletin.publish(event)


class Opening(Call):
    """Makes a context: once as a task, and then as setup for each replacement."""

    kind = frames.OPEN

    def __init__(
        self,
        handle: Context,
        opened: asyncio.Future[Context],
        factory: Shared[Any],
        arguments: Pickled,
    ) -> None:
        super().__init__(factory, arguments)
        self.handle, self.opened = handle, opened
        self.context = handle.parent._number if handle.parent else 0
        opened.add_done_callback(self._abandon_if_cancelled)

    def wanted(self) -> bool:
        return not self.opened.done()

    def claim(self) -> bool:
        if self.handle.parent and self.handle.parent._error:
            self.fail(copy_of(self.handle.parent._error))
        return self.wanted()

    def succeed(self, value: bool | None) -> None:
        self.crashes = self.interruptions = 0
        self.handle.survived = bool(value)
        if not self.is_setup and not self.opened.done():
            self.is_setup = True
            self.handle.evaluator._tenant.setup.append(self)
            self.opened.set_result(self.handle)
            self.handle._publish(events.ContextOpened(self.handle))

    def fail(self, error: BaseException) -> None:
        handle = self.handle
        handle._forget()
        if not self.opened.done():
            set_error(
                self.opened, error, heard=handle._publish(events.ContextFailed(handle, error))
            )
        elif self.is_setup:
            handle._error = (handle.parent and handle.parent._error) or error
            if not isinstance(handle._error, EvaluatorLost):
                what = f"context {handle.name} could not be rebuilt on a new evaluator"
                cause, handle._error = (
                    handle._error,
                    SkerryError(what, why=summarize(handle._error)),
                )
                handle._error.__cause__ = cause
            handle._publish(events.ContextFailed(handle, handle._error))

    def _abandon_if_cancelled(self, opened: asyncio.Future[Context]) -> None:
        if opened.cancelled():
            tenant = self.handle.evaluator._tenant
            if tenant.line and self in tenant.line.flying:
                tenant.interrupt(self.ticket)
            self.handle._close()  # in case it opens before the interruption arrives


class _Closing(Call):
    kind = frames.CLOSE

    def __init__(self, handle: Context, closed: asyncio.Future[None]) -> None:
        super().__init__(handle._opening.function, (b"", (), (), {}))
        self.handle, self.closed, self.context = handle, closed, handle._number

    def succeed(self, value: None) -> None:
        self.handle._forget()
        if not self.closed.done():
            self.closed.set_result(None)
        if self.handle._opening.is_setup:
            self.handle._publish(events.ContextClosed(self.handle))

    def fail(self, error: BaseException) -> None:
        if isinstance(error, EvaluatorLost) and not 0 < self.ticket == error.exit.ticket:
            return self.succeed(None)  # the state is gone, and its clean-up was not to blame
        self.handle._forget()
        heard = self.handle._publish(events.ContextFailed(self.handle, error))
        return None if self.closed.done() else set_error(self.closed, error, heard=heard)
