"""Work as the driver holds it: what to send, and whom to tell."""

import pickle
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from skerry.core.dispatch import Work
from skerry.model.errors import SerializationError, summarize
from skerry.wire import frames
from skerry.wire.frames import Bytes
from skerry.wire.pickling import Pickled, Shared

if TYPE_CHECKING:
    from skerry.driver.line import Line


class Job(Work):
    """Its methods are called with the switchboard's lock, on any thread, and must not raise."""

    __slots__ = ("function", "needs")
    function: Shared[Any]
    needs: Sequence[Shared[Any]]

    @property
    def repeatable(self) -> bool:
        """Whether it may be sent again, if the worker that has it is lost."""
        return True

    def encode(self, line: Line) -> list[Bytes]:
        raise NotImplementedError

    def succeed(self, value: Any) -> None:
        raise NotImplementedError

    def succeed_all(self, values: list[Any]) -> None:
        """One value for each of its tasks."""
        raise NotImplementedError

    def fail(self, error: BaseException) -> None:
        raise NotImplementedError

    def receive(self, body: Bytes, buffers: Sequence[Bytes]) -> None:
        """The task sent a message."""

    def load(self, body: Bytes | bytearray, buffers: Sequence[Bytes] = ()) -> Any:
        """A result, or the `Unloadable` that says why there is none."""
        try:
            return pickle.loads(body, buffers=buffers) if buffers else pickle.loads(body)
        except BaseException as cause:
            error = SerializationError(
                f"the result of task {self.function.name} could not be carried back",
                why=f"loading it raised {summarize(cause)}",
            )
            error.__cause__ = cause
            return Unloadable(error)


class Handle:
    """What the driver holds for something in the cluster."""

    def __reduce__(self) -> str:
        raise pickle.PicklingError(
            f"{type(self).__name__} handles work only in the driver, so pass the task what it "
            "needs from one, such as evaluator.index or an awaited result, or use context.run"
        )


class Unloadable:
    def __init__(self, error: Exception) -> None:
        self.error = error


class Call(Job):
    """One call of a function."""

    __slots__ = ("body", "buffers")
    kind = frames.CALL
    context = 0

    def __init__(self, function: Shared[Any], arguments: Pickled) -> None:
        self.function = function
        self.body, self.buffers, self.needs, _ = arguments
        Work.__init__(
            self, 1, len(self.body) + (sum(map(len, self.buffers)) if self.buffers else 0)
        )

    def encode(self, line: Line) -> list[Bytes]:
        number = self.function.number
        return frames.encode(self.kind, self.ticket, number, self.context, self.body, self.buffers)


def unsendable(name: str, part: str, cause: Exception) -> SerializationError:
    why, fix = summarize(cause), "create that object in the task, an initializer or a context"
    if "through inheritance" in why:  # multiprocessing's words for its queues, locks and values
        fix = "workers inherit nothing, so use one from multiprocessing.Manager() instead"
    what = f"the {part} of task {name} could not be pickled"
    error = SerializationError(what, why=why, fix=fix)
    error.__cause__ = cause
    return error
