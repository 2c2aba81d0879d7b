"""What runs in a detached driver's process."""

import asyncio
import contextlib
import os
import sys

from skerry import clusters
from skerry.model.errors import AppError
from skerry.model.status import ENDED
from skerry.services.functions import FunctionCharter, print_to
from skerry.services.specs import SpecCharter
from skerry.store.record import Ledger


def serve(name: str, cluster: str) -> int:
    """Returns 0 unless another driver should be started."""
    site = clusters.resolve(cluster).site(name)
    print_to(f"{site.folder}/logs/driver.log")
    try:
        ledger = Ledger(site.store)
        if ledger.record is None or (ledger.record.function and ledger.record.state.phase in ENDED):
            return 0
        charter = (FunctionCharter if ledger.record.function else SpecCharter)(site, ledger)
    except AppError as error:
        print(f"skerry: {error}", file=sys.stderr)
        return 0
    with contextlib.suppress(OSError):
        os.chdir("/")  # so that it keeps no folder in use
    asyncio.run(_run(charter))
    return 0


async def _run(charter: FunctionCharter | SpecCharter) -> None:
    running = asyncio.ensure_future(charter.run())
    leaving = asyncio.ensure_future(charter.superseded.wait())
    await asyncio.wait([running, leaving], return_when=asyncio.FIRST_COMPLETED)
    if leaving.done():
        os._exit(0)  # at once, since even tidying up could undo its successor's work
    running.result()
