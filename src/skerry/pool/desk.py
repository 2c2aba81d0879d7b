"""Where a pool takes its work in, until it is shut down."""

from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures._base import FINISHED
from typing import Any

from skerry.driver import Job
from skerry.driver.queue import copy_of
from skerry.model.errors import SerializationError
from skerry.pool.crew import Crew
from skerry.pool.futures import Future, Submission
from skerry.pool.mapping import Mapping, Segment
from skerry.pool.progress import Progress


class Desk:
    def __init__(self, crew: Crew) -> None:
        self.closed = False
        self._crew, self._queue = crew, crew.queue

    def submit[T](
        self, function: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Future[T]:
        queue = self._queue
        future: Future[T] = Future(queue)
        try:
            job = Submission(*queue.prepare(function, args, kwargs))
        except SerializationError as error:
            self._check_open()
            future._finish(FINISHED, None, error)
            return future
        job.future = future
        self._add(job)
        queue.wait_for_room()
        return future

    def map[T](
        self,
        function: Callable[..., T],
        iterables: Sequence[Iterable[Any]],
        *,
        keep: object,
        progress: bool,
        **options: Any,
    ) -> Generator[T]:
        self._check_open()
        mapping = Mapping(self._queue, lambda job, _=keep: self._add(job), iterables, **options)  # type: ignore[misc]
        if progress:
            mapping.display = Progress(lambda: (mapping.finished, mapping.intake.read))
            self._queue.board.on_loop(mapping.display.start, self._crew.displays)
        return mapping.start(function)

    def close(self, *, cancel: bool) -> None:
        self.closed = True
        if cancel:
            with self._queue.holding_back():
                self._cancel_backlog()
        self._crew.drain()

    def terminate(self) -> None:
        self.closed = True
        with self._queue.board:
            self._cancel_backlog()
            self._crew.terminate()

    def _check_open(self) -> None:
        if self.closed:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if self._queue.error:
            raise copy_of(self._queue.error)

    def _add(self, job: Job) -> None:
        if self.closed or self._queue.error:
            self._check_open()
        self._queue.add(job)
        if self._crew.may_grow:
            self._crew.grow()

    def _cancel_backlog(self) -> None:
        for job in self._queue.dispatcher.backlog:
            if isinstance(job, Submission):
                job.future._cancel_if_pending()
            elif isinstance(job, Segment):
                job.cancel()
