"""Running a driver function in the caller's process."""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from skerry.clusters.base import Cluster
from skerry.driver import Driver
from skerry.model.errors import UsageError
from skerry.model.roles import LOST_AFTER_SECONDS
from skerry.wire.functions import name_of


def run[T](
    function: Callable[..., Awaitable[T]],
    /,
    *args: Any,
    cluster: str | Cluster | None = None,
    environment: str | None = None,
    files: Sequence[str] = (),
    lost_after: float = LOST_AFTER_SECONDS,
    name: str | None = None,
) -> T:
    """Call the async `function(driver, *args)` and return its result, leaving nothing running.

    With a `name`, it is an app that `skerry list`, `status`, `ui` and `stop` can find.
    """
    if inspect.iscoroutine(function):
        function.close()
        raise UsageError(
            "skerry.run takes a function, not the result of calling one",
            fix=f"write skerry.run({function.__name__}, *args)",
        )
    if name is None:
        driver = Driver(cluster, environment=environment, files=files, lost_after=lost_after)
    else:
        from skerry.services.named import NamedDriver

        driver = NamedDriver(name, cluster, files, environment=environment, lost_after=lost_after)

    async def main() -> T:
        async with driver:
            if not inspect.isawaitable(result := function(driver, *args)):
                name = name_of(function)
                raise UsageError(f"{name} is not async", fix=f"write `async def {name}(driver)`")
            return await result

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _run_beside(main)
    return asyncio.run(main())


def _run_beside[T](main: Callable[[], Awaitable[T]]) -> T:
    """For notebooks, whose own loop is running on this thread."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()
    task = asyncio.ensure_future(main(), loop=loop)
    finished = threading.Event()

    def drive() -> None:
        with contextlib.suppress(BaseException), runner:  # the task keeps it
            loop.run_until_complete(task)
        finished.set()

    threading.Thread(target=drive, name="skerry-driver", daemon=True).start()
    try:
        finished.wait()
    except BaseException:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(task.cancel)
        finished.wait()
        raise
    return task.result()
