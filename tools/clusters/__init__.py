"""What every throwaway cluster needs: packages, ports, daemons, and an end to all of them."""

import contextlib
import ctypes
import os
import random
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "skerry-clusters")
_PR_SET_CHILD_SUBREAPER = 36
_CLONE_NEWNET, _CLONE_NEWNS_AND_UTS = 0x40000000, 0x04020000

# The `cluster` command. Its work is done by the process that owns the daemons.
_CONTROL = """#!{python}
import socket, sys
with socket.socket(socket.AF_UNIX) as link:
    link.connect({path!r})
    link.sendall(" ".join(sys.argv[1:]).encode() + b"\\n")
    sys.exit(link.makefile().read() or 0)
"""


class Failure(Exception):
    """The cluster could not be installed, started or changed."""


def run(*command: str | Path, env: Mapping[str, str] | None = None) -> None:
    done = subprocess.run(
        command,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        raise Failure(f"{shlex.join(map(str, command))} failed:\n{done.stdout[-4000:]}")


def install_packages(*packages: str) -> None:
    sudo = [] if os.geteuid() == 0 else ["sudo", "-n"]
    if not all(map(shutil.which, ["apt-get", *sudo[:1]])):
        raise Failure(f"install these Debian packages, or their like: {' '.join(packages)}")
    print(f"with-cluster: installing {' '.join(packages)}", file=sys.stderr)
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qy"]
    run(*apt, "update")
    run(*apt, "install", "--no-install-recommends", *packages)


def own_network(*, mounts: bool = False) -> None:
    """Move this thread, and all that it starts, to a network of its own.

    With `mounts`, it has its own host name and mounts too.
    """
    if ctypes.CDLL(None).unshare(_CLONE_NEWNET | _CLONE_NEWNS_AND_UTS * mounts):
        raise Failure("cannot make a network namespace")
    if mounts:
        run("mount", "--make-rprivate", "/")
    run("/usr/sbin/ip", "link", "set", "lo", "up")


def descendants(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(stat.read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    found = [root]
    for pid in found:
        found += children.get(pid, [])
    return found[1:]


def _kill(pids: Sequence[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


class Daemon:
    """A server that can be killed and started again. It is up once its log says `ready`."""

    def __init__(
        self, log: Path, command: Sequence[str | Path], ready: str, env: Mapping[str, str]
    ) -> None:
        self._log, self._command, self._ready, self._env = log, command, ready, env
        self._process: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        if self.running:
            return
        with self._log.open("ab") as log:
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                self._command,
                env=self._env,
                cwd=self._log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_ready(self) -> None:
        deadline = time.monotonic() + 180
        while self._ready.encode() not in (said := self._log.read_bytes()[self._log_start :]):
            if not self.running or time.monotonic() > deadline:
                tail = said[-4000:].decode(errors="replace")
                raise Failure(f"{self._log.stem} did not start; its log ends:\n{tail}")
            time.sleep(0.1)

    def kill(self, *, children: bool = False) -> None:
        if self._process and self.running:
            _kill([self._process.pid, *(descendants(self._process.pid) if children else [])])
            self._process.wait()


class Site:
    """One cluster's folder and processes. Leaving it ends every process that began inside."""

    def __enter__(self) -> Self:
        # Containers outlive a killed daemon. As a subreaper, this process inherits them.
        if sys.platform != "linux" or ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
            raise Failure("throwaway clusters need Linux")
        self.root = Path(tempfile.mkdtemp(prefix="skerry-cluster-"))
        self.bin, self.logs = self.root / "bin", self.root / "logs"
        self.bin.mkdir()
        self.logs.mkdir()
        self.daemons: dict[str, Daemon] = {}
        self.cleanups = contextlib.ExitStack()  # for when every process has ended
        self.actions: dict[str, Callable[..., None]] = {
            "kill": lambda name: self.daemons[name].kill(),
            "crash": lambda name: self.daemons[name].kill(children=True),
            "start": self.start,
        }
        # Below the ephemeral range, so that no outgoing connection takes a stopped daemon's port.
        self._ports = iter(random.sample(range(20_000, 32_000), 1000))
        self._acting = threading.Lock()
        listener = socket.create_server(str(self.root / "control"), family=socket.AF_UNIX)
        threading.Thread(target=self._serve, args=[listener], daemon=True).start()
        self.script("cluster", _CONTROL.format(python=sys.executable, path=listener.getsockname()))
        return self

    def __exit__(self, *_: object) -> None:
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            signal.signal(number, signal.SIG_IGN)
        with contextlib.suppress(ChildProcessError):
            while True:
                _kill(descendants(os.getpid()))
                os.wait()
        self.cleanups.close()
        if keep := os.environ.get("SKERRY_CLUSTER_LOGS"):
            shutil.copytree(self.logs, keep, dirs_exist_ok=True)
        run("chmod", "-R", "u+rwX", self.root)  # managers make some folders read-only
        shutil.rmtree(self.root)

    def port(self) -> int:
        for port in self._ports:
            with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port
        raise Failure("there is no free port")

    def write(self, name: str, text: str) -> Path:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def script(self, name: str, text: str) -> None:
        """Put a program on the command's PATH."""
        self.write(f"bin/{name}", text).chmod(0o755)

    def launch(
        self, name: str, command: Sequence[str | Path], *, ready: str, env: Mapping[str, str]
    ) -> None:
        self.daemons[name] = Daemon(self.logs / f"{name}.log", command, ready, env)
        self.daemons[name].start()

    def start(self, *names: str) -> None:
        """Start those of the daemons that are down, and wait until all are up."""
        for name in names:
            self.daemons[name].start()
        self.wait_ready(*names)

    def wait_ready(self, *names: str) -> None:
        for name in names:
            self.daemons[name].wait_ready()

    def reap_until(self, child: subprocess.Popen[bytes]) -> int:
        """Wait for `child`, collecting orphans meanwhile: a zombie would look alive to tests."""
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return child.wait(0.1)
            # Not during an action, which needs the exit statuses of its own children.
            if self._acting.acquire(blocking=False):
                flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
                while (ended := os.waitid(os.P_ALL, 0, flags)) and ended.si_pid != child.pid:
                    os.waitpid(ended.si_pid, 0)
                self._acting.release()

    def _serve(self, listener: socket.socket) -> None:
        while True:
            with contextlib.suppress(OSError), listener.accept()[0] as link, self._acting:
                try:
                    action, *arguments = link.makefile().readline().split()
                    self.actions[action](*arguments)
                except Failure as failure:
                    link.sendall(str(failure).encode())
                except KeyError, TypeError, ValueError:
                    usage = f"cluster {'|'.join(self.actions)} [{'|'.join(self.daemons)}]"
                    link.sendall(f"usage: {usage}".encode())
