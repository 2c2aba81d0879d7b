"""Running a spec or a function with its driver in the caller's process."""

import asyncio
import signal
from collections.abc import Callable

from skerry import clusters
from skerry.client import App, launching
from skerry.clusters.base import Cluster, Site
from skerry.core import facts
from skerry.driver import console
from skerry.model.errors import UsageError
from skerry.services.specs import SpecCharter
from skerry.spec.loading import Loaded, SpecSource
from skerry.store.record import Ledger

_PROGRESS_SECONDS = 1.0


def run_spec(spec: SpecSource, cluster: str | Cluster | None = None) -> None:
    """Run a spec attached, showing its output, until it ends. Raises `AppError` if it fails."""
    resolved = clusters.resolve(cluster)
    with launching.launching(Loaded(spec), resolved, attached=True) as (site, _):
        interrupted = asyncio.run(_attend(site))
    if interrupted:
        raise KeyboardInterrupt
    app = App(site.name, resolved)
    if app.recorded_status().state != "stopped":
        app.result()


def attend_function(site: Site) -> None:
    """Be the driver of a function that has just been recorded, until it ends."""
    if asyncio.run(_attend_function(site)):
        raise KeyboardInterrupt


async def _attend_function(site: Site) -> bool:
    """Returns whether a signal ended it. After a second, the end is not recorded."""
    from skerry.services.functions import FunctionCharter

    charter = FunctionCharter(site, Ledger(site.store))
    running, interrupted = asyncio.ensure_future(charter.run()), False

    def interrupt() -> None:
        nonlocal interrupted
        running.cancel() if interrupted else charter.halt()
        interrupted = True

    _on_signals(interrupt)
    await charter.wait(running)
    if charter.superseded.done():
        raise UsageError(f"the record of {site.name} was changed by another process")
    if not running.cancelled():
        running.result()
    return interrupted


async def _attend(site: Site) -> bool:
    """Returns whether a signal ended it. The first stops it in order; a second kills it."""
    charter = SpecCharter(site, Ledger(site.store))
    running = asyncio.ensure_future(charter.run())
    signals, said = 0, ""

    def interrupt() -> None:
        nonlocal signals
        if (signals := signals + 1) > 1 or not hasattr(charter, "engine"):
            running.cancel()
        else:
            charter.engine.tell(facts.Ending("it was interrupted"))

    _on_signals(interrupt)
    while not (await asyncio.wait([running], timeout=_PROGRESS_SECONDS))[0]:
        status = charter.status()
        if status.state != "running" and (progress := status.progress()) != said:
            console.log.warning("skerry: %s", said := progress)
    charter.flush_output()
    if not running.cancelled():
        running.result()
    if charter.superseded.done():
        raise UsageError(f"the record of {site.name} was changed by another process")
    return signals > 0


def _on_signals(interrupt: Callable[[], None]) -> None:
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(number, interrupt)
