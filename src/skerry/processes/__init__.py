"""Keeping hold of processes. `trees` is apart from this, because psutil is slow to load."""

import contextlib
import ctypes
import signal
import sys
from collections.abc import Callable

# Where this holds, an orphan moves to its nearest Skerry ancestor, so none can hide.
KEEPS_ORPHANS = sys.platform == "linux"
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def keep_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def send(kill: Callable[[int, int], None], target: int, number: int = signal.SIGKILL) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        kill(target, number)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
