"""Finding, measuring and killing whole process trees."""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

import psutil

from skerry.processes import send

_KILL_SECONDS = 5.0


def is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def kill_marked(variable: str, value: str) -> None:
    """Kill what inherited this variable, and its descendants. For when ancestry is lost."""
    deadline = time.monotonic() + _KILL_SECONDS
    while time.monotonic() < deadline:  # again and again, since they may be forking
        family = _with_descendants(variable, value)
        if not family:
            return
        for process in family:
            send(os.kill, process.pid)
        while any(map(is_running, family)) and time.monotonic() < deadline:
            time.sleep(0.002)


def _with_descendants(variable: str, value: str) -> list[psutil.Process]:
    found, children = {}, defaultdict(list)
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            children[process.ppid()].append(process)
            if process.environ().get(variable) == value:
                found[process.pid] = process
    family = list(found.values())
    for member in family:
        family += (child for child in children[member.pid] if child.pid not in found)
    return [member for member in family if member.pid != os.getpid() and is_running(member)]


class Families:
    """This process's children, each with its descendants."""

    def __init__(self) -> None:
        self._pids: list[int] = []
        self._children: dict[int, list[psutil.Process]] = {}
        self._processes: dict[int, psutil.Process] = {}

    def children(self) -> set[int]:
        return {child.pid for child in psutil.Process().children()}

    def refresh(self) -> None:
        if (pids := psutil.pids()) == self._pids:  # far cheaper than reading every parent
            return
        self._pids, self._children = pids, defaultdict(list)
        self._processes = {p.pid: p for p in psutil.Process().children(recursive=True)}
        for process in self._processes.values():
            with contextlib.suppress(psutil.Error):
                self._children[process.ppid()].append(process)

    def of(self, pid: int) -> list[psutil.Process]:
        """As of the last `refresh`."""
        family = [self._processes[pid]] if pid in self._processes else []
        for member in family:
            family += self._children.get(member.pid, ())
        return family

    def memory(self, pid: int, limit_bytes: int) -> int:
        """What the family uses: roughly, unless that would be over the limit."""
        family = self.of(pid)
        used = _total(family, lambda process: process.memory_info().rss)
        return used if used <= limit_bytes else _total(family, _fair_share)

    def listens(self, pid: int, port: int) -> bool:
        self.refresh()

        def listening(process: psutil.Process) -> int:
            sockets = process.net_connections("tcp")
            return any(s.status == psutil.CONN_LISTEN and s.laddr.port == port for s in sockets)

        return any(_total([process], listening) for process in self.of(pid))


def _fair_share(process: psutil.Process) -> int:
    """Slow to read, but it counts shared pages once."""
    memory = process.memory_full_info()
    return int(getattr(memory, "pss", memory.uss))


def _total(family: Iterable[psutil.Process], measure: Callable[[psutil.Process], int]) -> int:
    total = 0
    for process in family:
        with contextlib.suppress(psutil.Error):
            total += measure(process)
    return total
