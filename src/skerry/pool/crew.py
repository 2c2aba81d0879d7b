"""A pool's driver, on a thread of its own, keeping as many evaluators as the backlog needs."""

import asyncio
import concurrent.futures.thread
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from skerry.driver import Call, Driver, Evaluator, TaskQueue
from skerry.model.errors import LaunchError, SkerryError, summarize
from skerry.pool.progress import Progress
from skerry.wire import frames
from skerry.wire.pickling import Pickled, Shared

IDLE_SECONDS = 5.0
_DRAIN_CHECK_SECONDS = 0.01
_open: set[Crew] = set()


def _finish_all() -> None:
    for crew in list(_open):
        crew.finish_at_exit()


# As the standard pools do. By the time of `atexit`, a cluster could no longer use threads.
threading._register_atexit(_finish_all)  # type: ignore[attr-defined]


class Crew:
    """It does not refer to its pool, so that a pool that is dropped can be shut down."""

    def __init__(
        self,
        driver: Driver,
        size: tuple[int, int],
        initializer: tuple[Callable[..., object], tuple[Any, ...]] | None,
        queue_options: dict[str, Any],
        request_options: dict[str, Any],
        *,
        progress: bool,
    ) -> None:
        self.driver = driver
        self.least, self.most = size
        self.may_grow = self.least < self.most
        self.displays: set[Progress] = set()
        self._initializer, self._progress = initializer, progress
        self._queue_options, self._request_options = queue_options, request_options
        self._idle_at: dict[Evaluator, int | None] = {}
        self._draining = False
        self._pid = os.getpid()
        self._finished = threading.Event()
        self._opened: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._thread = threading.Thread(target=self._run, name="skerry-pool", daemon=True)
        self._thread.start()
        try:
            self._opened.result()
        except KeyboardInterrupt:
            self._opened.add_done_callback(lambda f: None if f.exception() else self.drain())
            raise

    def grow(self) -> None:
        self.may_grow = False  # until the loop has looked, so that a burst asks once
        self.queue.board.on_loop(self._resize)

    def drain(self) -> None:
        """End once no task is left."""
        self.queue.board.on_loop(self._end_if_drained)

    def join(self) -> None:
        if threading.current_thread() is not self._thread:
            self._finished.wait()

    def terminate(self, error: SkerryError | None = None) -> None:
        """End now, killing the tasks that are running."""
        self.queue.abort(error or SkerryError("the pool was terminated before the task finished"))
        self.queue.board.on_loop(self._interrupt_all)
        self.drain()

    def finish_at_exit(self) -> None:
        if os.getpid() == self._pid and not self._opened.exception():
            interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
            self.terminate() if interrupted else self.drain()
            self.join()

    def _run(self) -> None:
        _open.add(self)
        try:
            asyncio.run(self._main())
        except BaseException as error:
            if not self._opened.done():
                self._opened.set_exception(error)
            elif error is not self.queue.error:
                raise
        finally:
            _open.discard(self)
            self._finished.set()

    async def _main(self) -> None:
        async with self.driver as driver:
            self._ending = asyncio.Event()
            self.queue: TaskQueue = driver.queue(**self._queue_options)
            driver._on_stop = self.terminate
            if self._initializer:
                prepared = self.queue.prepare(*self._initializer, {})
                self.queue.setup = lambda: _Initializing(self, *prepared)
            self._request(self.least)  # with none, this still refuses what can never be placed
            if self._progress:
                queue = self.queue
                Progress(lambda: (queue.finished, queue.added)).start(self.displays)
            self._opened.set_result(None)
            if self.least < self.most:
                self._release_idle()
            await self._ending.wait()
            for display in list(self.displays):
                display.stop()
            if self.queue.error:
                raise self.queue.error  # so that the manager lists it as failed

    def _request(self, count: int) -> None:
        request = self.driver.request(
            count, replace=True, queue=self.queue, **self._request_options
        )
        for evaluator in request.evaluators:
            evaluator.ended.add_done_callback(lambda _, e=evaluator: self._ended(e))  # type: ignore[misc]

    def _ended(self, evaluator: Evaluator) -> None:
        error = evaluator.error
        if not isinstance(error, LaunchError):
            self._resize()
        elif not self.driver.evaluators:
            self.break_down(error.what, error.why, error.fix, error)

    def _resize(self) -> None:
        if self._ending.is_set() or self.queue.error:
            return
        self.may_grow = self.least < self.most  # before counting, so that no task is missed
        present = len(self.driver.evaluators)
        wanted = min(max(self.queue.demand, 0 if self._draining else self.least), self.most)
        if wanted > present:
            try:
                self._request(wanted - present)
            except Exception as error:
                if not present:  # or else they carry on, and it tries again when one ends
                    self.break_down("it could not get a worker", summarize(error), "", error)
        if max(wanted, present) == self.most:
            self.may_grow = False

    def _release_idle(self) -> None:
        """An evaluator goes when it has had no task from one call to the next."""
        before, evaluators = self._idle_at, [e for e in self.driver.evaluators if not e.leaving]
        self._idle_at = {evaluator: evaluator.idle_mark for evaluator in evaluators}
        idle = [
            e for e, mark in self._idle_at.items() if mark is not None and before.get(e) == mark
        ]
        for evaluator in idle[: max(len(evaluators) - self.least, 0)]:
            evaluator.release_if_idle()
        self.queue.board.loop.call_later(IDLE_SECONDS, self._release_idle)

    def _end_if_drained(self) -> None:
        self._draining = True
        if self.queue.unfinished:
            self.queue.board.loop.call_later(_DRAIN_CHECK_SECONDS, self._end_if_drained)
        else:
            self._ending.set()

    def _interrupt_all(self) -> None:
        for evaluator in self.driver.evaluators:
            evaluator.kill()

    def break_down(self, what: str, why: str, fix: str, cause: BaseException) -> None:
        from skerry.pool.broken import BrokenPool

        error = BrokenPool(f"the pool is not usable anymore: {what}", why=why, fix=fix)
        error.__cause__ = cause
        self.queue.abort(error)
        self.queue.board.on_loop(self._interrupt_all)


class _Initializing(Call):
    kind = frames.INITIALIZE
    is_setup = True

    def __init__(self, crew: Crew, function: Shared[Any], arguments: Pickled) -> None:
        super().__init__(function, arguments)
        self._crew = crew

    def succeed(self, value: None) -> None:
        self.crashes = self.interruptions = 0

    def fail(self, error: BaseException) -> None:
        if not self._crew.queue.error:
            what = f"its initializer {self.function.name} failed"
            self._crew.break_down(what, summarize(error), "", error)
