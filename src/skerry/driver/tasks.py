"""The handle to a task on one evaluator."""

import asyncio
import reprlib
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from skerry.driver import events
from skerry.driver.jobs import Call, Handle, Unloadable
from skerry.driver.line import Line
from skerry.driver.queue import copy_of
from skerry.model.errors import (
    SerializationError,
    SkerryError,
    Suspended,
    TaskEnded,
    TaskError,
    summarize,
)
from skerry.wire import frames
from skerry.wire.frames import Bytes
from skerry.wire.pickling import Pickled, Shared, dumps_arguments

if TYPE_CHECKING:
    from skerry.driver.contexts import Context
    from skerry.driver.handles import Evaluator


MAX_KEPT_AFTER_EVENTS = 100  # messages, for a `receive` that has not been called and may never be


class Task[T](Handle, asyncio.Future[T]):
    """Await it for the task's result. It is a future, so `gather` and `wait` take it."""

    def __init__(self, name: str, evaluator: "Evaluator", context: "Context | None") -> None:
        super().__init__(loop=evaluator._tenant.queue.board.loop)
        self.name, self.evaluator, self.context = name, evaluator, context
        self.repeatable = True  # if not, it fails with its evaluator, even one that is replaced
        self._tenant = evaluator._tenant
        self._sent: tuple[Line, int] | None = None  # where it runs now, and its ticket there
        self._outbox: list[Pickled] = []
        self._needs: list[Shared[Any]] = []  # kept, since the task may read a message much later
        self._inbox: deque[Any] = deque()
        self._arrived: asyncio.Event | None = None
        self._suspending = self._receiving = False
        self._dropped = 0

    def __repr__(self) -> str:
        return f"<Task {self.name} on {self.evaluator.name}, {self._progress}>"

    def _repr_html_(self) -> str:
        from skerry.model.cards import card

        facts: dict[str, object] = {"state": self._progress, "evaluator": self.evaluator.name}
        facts["context"] = self.context and self.context.name
        if self._progress == "finished":
            facts["result"] = reprlib.repr(self.result())
        elif self._progress == "failed":
            facts["error"] = summarize(self._exception)  # type: ignore[arg-type]
        return card(f"Task {self.name}", facts)

    @property
    def _progress(self) -> str:
        if not self.done():
            return "running" if self._sent and self._sent[0] is self._tenant.line else "waiting"
        # Not `exception()`, after which asyncio would not warn that nobody has looked.
        return "cancelled" if self.cancelled() else "failed" if self._exception else "finished"

    def send(self, message: object) -> None:
        """Send a message, which the task reads with `skerry.current_task().receive()`."""
        if self.done():
            raise TaskEnded(f"task {self.name} has ended, so it can take no message")
        try:
            self._outbox.append(self._tenant.queue.mirror.complete(dumps_arguments(message)))
        except Exception as cause:
            what = f"a message for task {self.name} could not be pickled"
            raise SerializationError(what, why=summarize(cause)) from cause
        self._post()

    async def receive(self) -> Any:
        """The task's next message. With none left, raises the task's error or `TaskEnded`."""
        self._receiving = True
        if dropped := self._dropped:
            self._dropped = 0
            raise SkerryError(
                f"the first {dropped:,} messages of task {self.name} went only to driver.events()",
                fix="begin to receive sooner, or read them there",
            )
        while not self._inbox:
            if self.done():
                if not self.cancelled():
                    self.result()
                raise TaskEnded(f"task {self.name} has ended, and no message is left")
            if self._arrived is None:
                self._arrived = asyncio.Event()
                self.add_done_callback(Task._wake_receivers)
            self._arrived.clear()
            await self._arrived.wait()
        if type(message := self._inbox.popleft()) is Unloadable:
            raise message.error
        return message

    async def suspend(self) -> Any:
        """Ask the task to suspend, and return its value. Raises `TaskEnded` if it finished."""
        self._suspending = True
        self._post()
        try:
            await asyncio.shield(self)
        except Suspended as suspended:
            return suspended.value
        raise TaskEnded(f"task {self.name} finished before it suspended", fix="await its result")

    def cancel(self, msg: Any = None) -> bool:
        """End the task. If it ignores the exception raised in it, its evaluator is killed."""
        if not super().cancel(msg):
            return False
        if self._sent and self._sent[0] is self._tenant.line:
            self._tenant.interrupt(self._sent[1])
        self._tenant.around.bulletin.publish(events.TaskCancelled(self))
        return True

    def _wake_receivers(self) -> None:
        if self._arrived:
            self._arrived.set()

    def _post(self) -> None:
        if self._sent and self._sent[0] is self._tenant.line and not self.done():
            with self._tenant.queue.board:
                self._sent[0].send(self._mail(*self._sent))

    def _mail(self, line: Line, ticket: int) -> list[Bytes]:
        parts: list[Bytes] = []
        for body, buffers, needs, _ in self._outbox:
            self._needs += needs
            parts += line.provide(needs)
            parts += frames.encode(frames.MESSAGE, ticket, 0, 0, body, buffers)
        self._outbox.clear()
        return parts + frames.encode(frames.SUSPEND, ticket, 0, 0) * self._suspending

    def _succeed(self, value: T) -> None:
        if not self.done():
            self.set_result(value)
            self._tenant.around.bulletin.publish(events.TaskCompleted(self, value))

    def _fail(self, error: BaseException) -> None:
        suspended = isinstance(error, Suspended) and events.TaskSuspended(self, error.value)
        if not self.done():
            heard = self._tenant.around.bulletin.publish(
                suspended or events.TaskFailed(self, error)
            )
            set_error(self, error, heard=heard)


def set_error(future: asyncio.Future[Any], error: BaseException, *, heard: bool) -> None:
    if isinstance(error, StopIteration):  # a future cannot hold it
        cause, error = error, TaskError(f"the task raised {summarize(error)}")
        error.__cause__ = cause
    future.set_exception(error)
    if heard:  # through an event, so asyncio need not warn that nobody looked
        future.exception()


class TaskCall(Call):
    __slots__ = ("context", "task")

    def __init__(self, task: Task[Any], function: Shared[Any], arguments: Pickled) -> None:
        super().__init__(function, arguments)
        self.task = task
        self.context = task.context._number if task.context else 0

    @property
    def repeatable(self) -> bool:
        return self.task.repeatable

    def wanted(self) -> bool:
        return not self.task.done()

    def claim(self) -> bool:
        context = self.task.context
        if context and context._error:
            self.fail(copy_of(context._error))
        return not self.task.done()

    def encode(self, line: Line) -> list[Bytes]:
        task, parts = self.task, super().encode(line)
        task._sent = line, self.ticket
        task._tenant.around.bulletin.publish(events.TaskStarted(task))
        return parts + task._mail(line, self.ticket) if task._outbox or task._suspending else parts

    def receive(self, body: Bytes, buffers: Sequence[Bytes]) -> None:
        task, message = self.task, self.load(body, buffers)
        task._inbox.append(message)
        task._wake_receivers()
        publish = task._tenant.around.bulletin.publish
        heard = type(message) is not Unloadable and publish(events.TaskMessage(task, message))
        if heard and not task._receiving and len(task._inbox) > MAX_KEPT_AFTER_EVENTS:
            task._inbox.popleft()
            task._dropped += 1

    def succeed(self, value: Any) -> None:
        self.task._succeed(value)

    def fail(self, error: BaseException) -> None:
        self.task._fail(error)
