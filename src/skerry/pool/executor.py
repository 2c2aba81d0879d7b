"""The pool's public face."""

import concurrent.futures
import os
import sys
import weakref
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from skerry import clusters
from skerry.clusters.base import Cluster
from skerry.model.errors import UsageError
from skerry.model.resources import positive_number, whole_number
from skerry.model.roles import DEFAULT_RETRIES, LOST_AFTER_SECONDS

if TYPE_CHECKING:
    from skerry.wire.pickling import Shared


class Pool(concurrent.futures.Executor):
    """Runs tasks on evaluators, in place of `ProcessPoolExecutor`.

    A task whose worker dies runs again, up to `retries` times; one that raises does not. With
    `min_workers`, the pool grows with its backlog and shrinks when idle. A task that runs for more
    than `task_timeout` seconds is killed. `mp_context` is ignored: the caller is never forked.
    With a `name`, it is an app that `skerry list`, `status`, `ui` and `stop` can find.
    The other arguments are those of `ProcessPoolExecutor` and `Driver.request`.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
        cluster: str | Cluster | None = None,
        min_workers: int | None = None,
        retries: int = DEFAULT_RETRIES,
        task_timeout: float | None = None,
        progress: bool = False,
        cpus: float = 1,
        memory: str | int | None = None,
        gpus: int = 0,
        hosts: str | Iterable[str] = (),
        racks: str | Iterable[str] = (),
        labels: str | Iterable[str] | Mapping[str, str] = (),
        env: Mapping[str, str] | None = None,
        environment: str | None = None,
        files: Sequence[str] = (),
        lost_after: float = LOST_AFTER_SECONDS,
        name: str | None = None,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        if max_tasks_per_child is not None and not isinstance(max_tasks_per_child, int):
            raise TypeError("max_tasks_per_child must be an integer")
        if max_tasks_per_child is not None and max_tasks_per_child <= 0:
            raise ValueError("max_tasks_per_child must be >= 1")
        if isinstance(mp_context, str):
            raise UsageError(
                "the second argument is mp_context", fix=f"write cluster={mp_context!r}"
            )
        least = None if min_workers is None else whole_number(min_workers, "min_workers")
        most = max(os.process_cpu_count() or 1, least or 0) if max_workers is None else max_workers
        self._max_workers = whole_number(most, "max_workers", 1)  # libraries read this name
        if least is not None and least > most:
            raise UsageError(f"min_workers={least} is more than max_workers={most}")
        request: dict[str, Any] = {"cpus": cpus, "memory": memory, "gpus": gpus, "env": env}
        request |= {"hosts": hosts, "racks": racks, "labels": labels, "task_timeout": task_timeout}
        positive_number(lost_after, "lost_after")
        if name is None:
            self._cluster = clusters.resolve(cluster, environment, files).warmed()

        # Imported only now, so that the first supervisor starts meanwhile.
        from skerry.driver import Driver
        from skerry.pool.crew import Crew
        from skerry.pool.desk import Desk

        if name is None:
            driver = Driver(self._cluster, lost_after=lost_after)
        else:
            from skerry.services.named import NamedDriver

            driver = NamedDriver(
                name, cluster, files, environment=environment, lost_after=lost_after
            )
            self._cluster = driver.cluster
        self._crew = Crew(
            driver,
            (most if least is None else least, most),
            (initializer, tuple(initargs)) if initializer else None,
            {"retries": retries, "tasks_per_worker": max_tasks_per_child},
            request,
            progress=progress,
        )
        self._desk = Desk(self._crew)
        weakref.finalize(self, self._crew.drain).atexit = False

    def __repr__(self) -> str:
        unfinished = f"{self._crew.queue.unfinished:,} tasks unfinished"
        state = "shut down" if self._desk.closed else unfinished
        return f"<Pool of {self._max_workers} on {self._cluster}, {state}>"

    def _repr_html_(self) -> str:
        from skerry.driver import card_of

        queue, evaluators = self._crew.queue, self._crew.driver.evaluators
        facts: dict[str, object] = {
            "cluster": self._cluster,
            "workers": f"{sum(each.running for each in evaluators):,} of {self._max_workers:,}",
            "tasks": f"{queue.finished:,} finished, {queue.unfinished:,} unfinished",
            "state": "shut down" if self._desk.closed else None,
        }
        return card_of("Pool", facts, evaluators)

    @property
    def max_workers(self) -> int:
        return self._max_workers

    def submit[T](
        self, fn: Callable[..., T], /, *args: Any, **kwargs: Any
    ) -> concurrent.futures.Future[T]:
        """Run `fn(*args, **kwargs)`, with the function and arguments as they are now."""
        return self._desk.submit(fn, args, kwargs)

    def map[T](
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int | None = None,
        buffersize: int | None = None,
        ordered: bool = True,
        progress: bool = False,
    ) -> Generator[T]:
        """As `Executor.map`. Without `chunksize`, chunks are sized from the tasks' measured times.

        With `ordered=False`, results come in order of completion.
        """
        if chunksize is not None and chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if buffersize is not None and not isinstance(buffersize, int):
            raise TypeError("buffersize must be an integer or None")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        return self._desk.map(
            fn,
            iterables,
            # A map that reads its input late keeps the pool from being collected meanwhile.
            keep=self if buffersize else None,
            progress=progress,
            timeout=timeout,
            chunksize=None if chunksize is None else whole_number(chunksize, "chunksize"),
            buffersize=buffersize,
            ordered=ordered,
        )

    def put[T](self, value: T) -> "Shared[T]":
        """A handle to `value` as it is now. It goes to each worker once, as the value."""
        return self._crew.driver.put(value)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        try:
            if cancel_futures and isinstance(sys.exception(), KeyboardInterrupt):
                self._desk.terminate()  # as Ctrl-C would have, if it could reach the workers
            else:
                self._desk.close(cancel=cancel_futures)
            if wait:
                self._crew.join()
        except KeyboardInterrupt:
            self.kill_workers()
            raise

    def kill_workers(self) -> None:
        """Shut down now: cancel the waiting tasks, and kill the running ones."""
        self._desk.terminate()
        self._crew.join()

    terminate_workers = kill_workers

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> Literal[False]:
        # Workers are out of Ctrl-C's reach, so it is passed on here.
        self.kill_workers() if isinstance(error, KeyboardInterrupt) else self.shutdown()
        return False
