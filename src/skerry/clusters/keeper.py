"""Starts a detached driver again whenever it dies, where no manager does that."""

import contextlib
import gc
import importlib
import os
import signal
import sys
import time
from collections.abc import Callable

from skerry.model.exits import describe_status

_MAX_QUICK_FAILURES = 5
_QUICK_SECONDS = 10.0
_AFRESH = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "import skerry.services.detached as driver; driver.main(*sys.argv[1:3])"
)


def main(name: str, cluster: str) -> None:
    os.chdir("/")  # so that it keeps no folder in use
    keep(name, cluster)


def keep(
    name: str,
    cluster: str,
    tick: Callable[[], object] = lambda: None,
    is_needed: Callable[[], bool] = lambda: False,
) -> None:
    """Until the driver is done, or keeps failing and is not needed. `tick` is called often."""
    gc.disable()
    drive = importlib.import_module("skerry.services.detached").main
    importlib.import_module("skerry.services.specs")  # once, so that a restart is only a fork
    gc.freeze()
    gc.enable()
    failures = 0
    while failures < _MAX_QUICK_FAILURES or is_needed():
        began = time.monotonic()
        if (pid := os.fork()) == 0:
            if failures:  # Skerry may have been upgraded, and old modules cannot import new ones
                os.execv(sys.executable, [sys.executable, "-Pc", _AFRESH, name, cluster, *sys.path])
            sys.exit(drive(name, cluster))
        if (status := _wait(pid, tick)) == 0:
            return
        _say(f"the driver {describe_status(status)}")
        quick = time.monotonic() - began < _QUICK_SECONDS
        # Being killed says nothing against the next driver, so that never makes us give up.
        failures = failures + (status > 0) if quick else 0
        time.sleep(0.02 * 2 ** min(failures, 9) * quick)
        if failures >= _MAX_QUICK_FAILURES:
            tick()
    _say("the driver keeps failing, and will not be started again")


def _say(news: str) -> None:
    with contextlib.suppress(OSError):  # a full disk must not leave the app without a driver
        os.write(2, f"skerry: {news}\n".encode())


def _wait(pid: int, tick: Callable[[], object]) -> int:
    """With a timer and not a thread, which would make the next fork unsafe."""

    def ring(*_: object) -> None:
        tick()
        signal.alarm(1)

    before = signal.signal(signal.SIGALRM, ring)
    try:
        ring()
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)
