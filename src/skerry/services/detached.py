"""What runs in a detached driver's process."""

import asyncio
import io
import os
import sys
from typing import TYPE_CHECKING, Any

from skerry import clusters
from skerry.clusters.base import Site
from skerry.model.errors import AppError
from skerry.model.status import ENDED
from skerry.store.record import Ledger, Record

if TYPE_CHECKING:
    from skerry.services.functions import FunctionCharter
    from skerry.services.specs import SpecCharter


def main(name: str, cluster: str) -> None:
    """If the process ends in any other way than by this returning, it needs a successor."""
    site = clusters.resolve(cluster).site(name)
    log = io.BufferedWriter(_Log(site))
    sys.stdout = sys.stderr = io.TextIOWrapper(
        log, "utf-8", "backslashreplace", line_buffering=True
    )
    try:
        asyncio.run(_drive(site))
    finally:
        site.flush_logs()


async def _drive(site: Site) -> None:
    try:
        ledger = Ledger(site.store)
        if (record := ledger.record) is None:
            raise AppError(f"the record of {site.name} is gone")
        charter = _charter(record)(site, ledger)
    except AppError as error:
        print(f"skerry: {error}", file=sys.stderr)
        return await site.finish("failed", str(error))
    if not (record.function and record.state.phase in ENDED):
        await charter.wait(running := asyncio.ensure_future(charter.run()))
        if charter.superseded.done():
            # At once, since even tidying up could undo its successor's work.
            os._exit(site.ends_with_driver or _lost_only_a_race(record, Ledger(site.store).record))
        running.result()
    await site.finish(record.state.phase, record.state.reason)


def _lost_only_a_race(ours: Record, stored: Record | None) -> bool:
    """Its claim crossed with a write by the driver before it, so it should try again."""
    same_run = stored and stored.state.began_at == ours.state.began_at
    return bool(stored and same_run and stored.epoch < ours.epoch)


def _charter(record: Record) -> type[FunctionCharter | SpecCharter]:
    """A service's driver lives long, and is smaller without what runs tasks."""
    if record.function:
        from skerry.services.functions import FunctionCharter

        return FunctionCharter
    from skerry.services.specs import SpecCharter

    return SpecCharter


class _Log(io.RawIOBase):
    def __init__(self, site: Site) -> None:
        self._site = site

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 2

    def write(self, data: Any) -> int:
        self._site.keep_log("driver", bytes(data))
        return len(data)
