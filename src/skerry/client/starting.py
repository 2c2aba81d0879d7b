"""Starting detached apps, and recording a new run of a function."""

import contextlib
import os
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from skerry import clusters
from skerry.client import launching
from skerry.client.app import IN_SCRIPT, App
from skerry.clusters.base import Cluster, Site
from skerry.core import facts
from skerry.core.state import State
from skerry.model.errors import SerializationError, UsageError, summarize
from skerry.model.resources import whole_number
from skerry.model.roles import Plan
from skerry.store import private
from skerry.store.record import Function, Record

if TYPE_CHECKING:
    from skerry.spec.loading import SpecSource


def start(
    spec: "SpecSource",
    cluster: str | Cluster | None = None,
    *,
    environment: str | None = None,
    wait: bool = True,
    timeout: float | None = None,
) -> App:
    """Start a spec, detached. With `wait`, return once every role is ready."""
    from skerry.spec.loading import Loaded

    resolved, loaded = clusters.resolve(cluster, environment), Loaded(spec)
    with launching.launching(loaded, resolved, attached=False) as (site, record):
        site.submit(record)
    app = App(site.name, resolved)
    if wait:
        app.wait_ready(timeout)
    return app


def submit(
    function: Callable[..., Awaitable[Any]],
    /,
    *args: Any,
    name: str | None = None,
    cluster: str | Cluster | None = None,
    environment: str | None = None,
    files: Sequence[str] = (),
    restarts: int = 0,
) -> App:
    """Run the async `function(driver, *args)`, detached.

    If its driver dies, it runs again from the top, up to `restarts` times, with the
    evaluators that have survived.
    """
    resolved = clusters.resolve(cluster, environment, files)
    with recording(function, args, name, resolved, files, restarts, lasting=True) as (site, record):
        site.submit(record)
    return App(site.name, resolved)


@contextlib.contextmanager
def recording(
    function: Callable[..., Awaitable[Any]],
    args: tuple[Any, ...],
    name: str | None,
    resolved: Cluster,
    files: Sequence[str],
    restarts: int,
    *,
    attached: bool = False,
    lasting: bool = False,
) -> Iterator[tuple[Site, Record]]:
    """Record a new run of a function. The caller starts its driver, within the claim.

    With `lasting`, its evaluators wait for the next attempt, if there may be one.
    """
    import pickle

    from skerry.spec.roles import check_name
    from skerry.wire.functions import name_of
    from skerry.wire.outcomes import dumps_whole

    if not callable(function):
        raise UsageError("skerry.submit takes an async function", fix="pass it without calling it")
    label = name_of(function)
    name = check_name(name or f"job-{os.urandom(3).hex()}", "name")
    info = Function(label, whole_number(restarts, "restarts"))
    info.fleet = State("running") if lasting and restarts else None
    try:
        call = dumps_whole((function, args))
    except Exception as cause:
        raise SerializationError(f"{label} could not be pickled", why=summarize(cause)) from cause
    site = resolved.site(name)
    with launching.claimed(site) as ledger:
        record = launching.fresh_record(ledger, site, resolved)
        launching.decide_offline(record.state, facts.Planned(Plan()))
        record.function, record.definitions = info, {}
        surroundings = os.getcwd(), [os.path.abspath(entry) for entry in sys.path], sys.argv
        site.store.write(private.FUNCTION, pickle.dumps((*surroundings, list(files), call)))
        # Running its program again is the only way to start a named driver again.
        if ledger.record and (label != IN_SCRIPT or record.state.phase == "finished"):
            private.forget_checkpoint(site.store)
        site.stage_code(resolved, None)
        launching.begin(ledger, record, site, resolved, attached=attached)
        yield site, record
