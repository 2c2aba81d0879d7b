"""Finding, measuring and killing whole process trees."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable

import psutil

from skerry.processes import send


def kill_marked(variable: str, value: str) -> None:
    """Kill what inherited this variable, and its descendants. For when ancestry is lost."""
    marked = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(variable) == value:
                marked += [process, *process.children(recursive=True)]
    for process in marked:
        send(os.kill, process.pid)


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
        family = [self._processes[pid]] if pid in self._processes else []
        for member in family:
            family += self._children.get(member.pid, ())
        return family

    def memory_over(self, pid: int, limit_bytes: int) -> int | None:
        """What the family uses, if that is above the limit."""
        family = self.of(pid)
        if _total(family, lambda process: process.memory_info().rss) <= limit_bytes:
            return None
        used = _total(family, _fair_share)  # slower, but counts shared pages once
        return used if used > limit_bytes else None


def _fair_share(process: psutil.Process) -> int:
    memory = process.memory_full_info()
    return int(getattr(memory, "pss", memory.uss))


def _total(family: Iterable[psutil.Process], measure: Callable[[psutil.Process], int]) -> int:
    total = 0
    for process in family:
        with contextlib.suppress(psutil.Error):
            total += measure(process)
    return total
