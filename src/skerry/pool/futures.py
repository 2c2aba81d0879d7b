"""A future that is cheap to make, and whose `result` reads the workers' links itself."""

import concurrent.futures
import threading
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED, PENDING, RUNNING
from typing import Any

from skerry.driver import Call, TaskQueue

_DONE = frozenset({FINISHED, CANCELLED_AND_NOTIFIED})


class Future[T](concurrent.futures.Future[T]):
    """The standard future's condition costs as much as a whole task, so this one makes it only
    when `wait`, `as_completed` or a callback asks for it."""

    _state = PENDING
    _result: Any = None
    _exception: BaseException | None = None

    def __init__(self, queue: TaskQueue) -> None:
        self._queue = queue

    @property
    def _condition(self) -> threading.Condition:  # type: ignore[override]
        # No lock guards this, since a finalizer may run here and finish another future.
        own = vars(self)
        if "_observed" not in own:
            own.setdefault("_waiters", [])
            own.setdefault("_done_callbacks", [])
            own.setdefault("_observed", threading.Condition())
        if state := own.setdefault("_unobserved_end", None):  # `_settle` came first
            self._state = state
        return own["_observed"]  # type: ignore[no-any-return]

    def done(self) -> bool:
        return self._state in _DONE

    def running(self) -> bool:
        return self._state is RUNNING

    def cancelled(self) -> bool:
        return self._state is CANCELLED_AND_NOTIFIED

    def result(self, timeout: float | None = None) -> T:
        if self._state is not FINISHED:
            self._wait(timeout)
        if self._exception is None:
            return self._result  # type: ignore[no-any-return]
        try:
            raise self._exception
        finally:
            del self  # or the traceback would keep the future, and it the traceback

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return self._exception

    def cancel(self) -> bool:
        """As usual, and a task that a worker holds but has not started can be cancelled too."""
        if not self.done():
            queue = self._queue
            with queue.holding_back() if self._state is RUNNING else queue.board:
                callbacks = self._state is PENDING and self._settle(CANCELLED_AND_NOTIFIED)
                queue.sweep()
            if callbacks:
                self._invoke_callbacks()  # type: ignore[attr-defined]
        return self.cancelled()

    def _cancel_if_pending(self) -> None:
        if self._state is PENDING:
            self._finish(CANCELLED_AND_NOTIFIED, None, None)

    def _wait(self, timeout: float | None) -> None:
        queue = self._queue
        if not queue.board.wait(lambda: self._state in _DONE or queue.error, timeout):
            raise TimeoutError
        if self._state is not FINISHED:
            with queue.board:
                if not self.done():  # a fault in the driver lost it
                    self._finish(FINISHED, None, queue.error)
            if self.cancelled():
                raise concurrent.futures.CancelledError

    def _finish(self, state: str, result: Any, error: BaseException | None) -> None:
        self._result, self._exception = result, error
        if self._settle(state):
            self._queue.board.on_loop(self._invoke_callbacks)  # type: ignore[attr-defined]

    def _settle(self, state: str) -> bool:
        """Returns whether there are callbacks to run."""
        if self.__dict__.setdefault("_unobserved_end", state):
            self._state = state
            return False
        with self._condition:
            self._state = state
            for waiter in self._waiters:
                if state is not FINISHED:
                    waiter.add_cancelled(self)
                elif self._exception is None:
                    waiter.add_result(self)
                else:
                    waiter.add_exception(self)
        return bool(self._done_callbacks)  # type: ignore[attr-defined]


class Submission(Call):
    __slots__ = ("future",)
    future: Future[Any]

    def wanted(self) -> bool:
        return not self.future.done()

    def claim(self) -> bool:
        future = self.future
        if future._state is PENDING:
            future._state = RUNNING
        return future._state is RUNNING

    def unclaim(self) -> None:
        if not (self.crashes or self.interruptions):
            self.future._state = PENDING

    def succeed(self, value: Any) -> None:
        self.future._finish(FINISHED, value, None)

    def fail(self, error: BaseException) -> None:
        if not self.future.done():
            self.future._finish(FINISHED, None, error)
