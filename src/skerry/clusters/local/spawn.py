"""Starting a supervisor's interpreter, which then waits for its invitation."""

import os
import socket
import subprocess
import sys

from skerry.clusters.base import Door

MARK = "SKERRY_SUPERVISOR"
# The caller's import path comes along, since Skerry itself may be found only there.
_BOOT = "import sys; sys.path[:] = sys.argv[2:]; import skerry.evaluator as e; e.main(sys.argv[1])"


class Spawned:
    """It is in a session of its own, out of reach of Ctrl-C, and ends when its driver does."""

    def __init__(self, door: Door | None) -> None:
        self.name = os.urandom(8).hex()
        self.outcome: subprocess.Popen[bytes] | OSError
        try:
            self.outcome = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, self.name, *map(os.path.abspath, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                pass_fds=[door.outside.fileno()] if door else [],
                start_new_session=True,
                env=os.environ | {MARK: self.name},
            )
        except OSError as error:
            self.outcome = error


def new_door() -> Door:
    return Door(*socket.socketpair())
