"""A few numbers that a worker and its supervisor share.

Through them the supervisor learns which task is running and takes back those behind it, without
the worker's help, so also while a task holds the GIL. Before each task the worker writes TICKET
and then reads REVOKED. To recall, the supervisor writes REVOKED and then reads TICKET. Whichever
comes first, no later ticket than the one that the supervisor read can start.
"""

import mmap
import signal
from typing import Final

TICKET: Final = 0  # of the task most recently begun or skipped
REVOKED: Final = 1  # no ticket up to this one may begin
STATE: Final = 2

IDLE: Final = 0
IN_TASK: Final = 1
IN_SETUP: Final = 2  # opening or closing a context, which no time limit covers
SENDING: Final = 3  # in either, and perhaps waiting for a busy driver, which is not the task's time

# Python has no memory fence, so the supervisor waits this long between its write and its read.
FENCE_SECONDS: Final = 0.0005

# Ignored by default and unused by libraries, so it is harmless whenever it arrives.
INTERRUPT_SIGNAL: Final = signal.SIGURG


def new_slate() -> memoryview:
    return memoryview(mmap.mmap(-1, 24)).cast("q")
