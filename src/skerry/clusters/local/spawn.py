"""Starting Skerry's own processes."""

import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence

from skerry.wire.transport import Door

# Inherited by every process under a supervisor, or of a named app, so that none can be lost.
MARK = "SKERRY_SUPERVISOR"
APP_MARK = "SKERRY_APP"
# The caller's import path comes along, since Skerry itself may be found only there.
_BOOT = "import sys; sys.path[:] = sys.argv[3:]; import {} as m; m.main(*sys.argv[1:3])"


def run_python(
    module: str,
    args: Sequence[str],
    env: Mapping[str, str],
    *,
    stdin: int = subprocess.DEVNULL,
    stdout: int,
    pass_fds: Sequence[int],
    detach: bool = False,
) -> subprocess.Popen[bytes]:
    """Call a module's `main` with two arguments, in a session that Ctrl-C does not reach."""
    boot = "import os; os.fork() and os._exit(0); " * detach + _BOOT.format(module)
    return subprocess.Popen(
        [sys.executable, "-P", "-c", boot, *args, *map(os.path.abspath, sys.path)],
        stdin=stdin,
        stdout=stdout,
        stderr=subprocess.STDOUT,
        pass_fds=pass_fds,
        bufsize=0,
        start_new_session=True,
        env={**os.environ, **env},
    )


class Spawned:
    """A supervisor's interpreter, which is waiting for its invitation."""

    def __init__(
        self, door: Door | None, marks: Mapping[str, str], *, commands: bool = False
    ) -> None:
        self.name = os.urandom(8).hex()
        self.outcome: subprocess.Popen[bytes] | OSError
        try:
            self.outcome = run_python(
                "skerry.evaluator",
                [self.name, "command_child" if commands else "worker"],
                {**marks, MARK: self.name},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[door.outside.fileno()] if door else [],
            )
        except OSError as error:
            self.outcome = error


def new_door() -> Door:
    return Door(*socket.socketpair())
