"""Putting the caller's code in a cache on HDFS, and keeping that small."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from skerry import yarn
from skerry.clusters.shipments import Shipments
from skerry.clusters.yarn.session import Session
from skerry.clusters.yarn.store import HdfsStore
from skerry.model.errors import AppError

if TYPE_CHECKING:
    from skerry import staging
    from skerry.clusters.yarn import Yarn

_DAY_MS = 24 * 3600 * 1000
_STALE_MS = 30 * _DAY_MS


class Shipment(Struct, frozen=True):
    """Code that is on HDFS."""

    launcher: tuple[str, ...]
    archives: dict[str, str]  # their paths, by their names in a container
    settings: dict[str, str]


async def ship(cluster: Yarn, runtime: staging.Runtime) -> Shipment:
    """On the session's loop: upload those of the archives that are not on HDFS yet."""
    session, settings, paths = cluster.session, cluster.settings, {}
    now_ms, uploaded = time.time_ns() // 10**6, False
    for archive in runtime.archives:
        path = paths[archive.name] = f"{session.home}/cache/{archive.digest}{archive.suffix}"
        if not (status := await session.hdfs.status(path)):
            await _upload(session, archive, path)
            uploaded = True
        elif now_ms - status.accessed_ms > _DAY_MS:  # nodes that have a copy do not read it
            await session.hdfs.set_times(path, accessed_ms=now_ms)
    if uploaded:
        await asyncio.to_thread(_prune, session, now_ms - _STALE_MS)
    return Shipment(runtime.launcher, paths, settings)


async def _upload(session: Session, archive: staging.Archive, path: str) -> None:
    from skerry import staging

    file, label = await asyncio.to_thread(archive.build), archive.name.removeprefix("skerry-")
    await session.prepare_home()
    with (
        staging.Progress(f"uploading {label}", file.stat().st_size) as progress,
        contextlib.suppress(yarn.AlreadyExists),
    ):
        await session.hdfs.publish(path, file, progress=_in_steps(progress))


def _prune(session: Session, before_ms: int) -> None:
    """Delete the archives last used before then, unless a named app could need them again."""
    run, hdfs, home = session.run, session.hdfs, session.home
    stale = {
        f"{home}/cache/{file.name}"
        for file in run(hdfs.list(f"{home}/cache"))
        if max(file.accessed_ms, file.modified_ms) < before_ms
    }
    for name in session.names_in(f"{home}/apps") if stale else ():
        with contextlib.suppress(AppError, msgspec.DecodeError):
            for shipment in Shipments(HdfsStore(session, f"{home}/apps/{name}"), Shipment).in_use():
                stale -= set(shipment.archives.values())
    for path in stale:
        run(hdfs.delete(path))


def _in_steps(progress: staging.Progress) -> Callable[[int], None]:
    before = 0

    def advance(total: int) -> None:
        nonlocal before
        progress.advance(total - before)
        before = total

    return advance
