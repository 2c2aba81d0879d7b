"""Measuring what a supervisor's children use, for as long as somebody is looking."""

import contextlib
import sys
import time
from collections.abc import Callable, Mapping

import psutil

from skerry.evaluator.child import Child
from skerry.evaluator.nursery import Nursery
from skerry.wire import messages

_FIRST_SECONDS = 0.25  # a rate needs two samples
_SAMPLE_SECONDS = 2.0
_SLOWEST_SECONDS = 10.0
_SHARE = 0.005  # of one CPU, that measuring may take


class Meter:
    def __init__(
        self,
        children: Mapping[str, Child],
        nursery: Nursery,
        send: Callable[[messages.Heartbeat], None],
    ) -> None:
        self._children, self._nursery, self._send = children, nursery, send
        self._until, self._round = 0.0, 0

    def watch(self, seconds: float) -> None:
        if (now := time.monotonic()) > self._until:  # the driver has dropped the last samples
            self._round += 1
            self._nursery.reactor.after(_FIRST_SECONDS, self._report, self._round, now, self._cpu())
        self._until = now + seconds

    def _report(self, number: int, then: float, before: dict[str, float]) -> None:
        if (now := time.monotonic()) > self._until or number != self._round:
            return
        began, spent, usage = time.process_time(), self._cpu(), {}
        for name, child in self._children.items():
            cpus = max(spent[name] - before.get(name, 0), 0) / (now - then)
            limit = child.start.memory_bytes or sys.maxsize
            usage[name] = cpus, spent[name], self._nursery.families.memory(child.process.pid, limit)
        pause = min(max((time.process_time() - began) / _SHARE, _SAMPLE_SECONDS), _SLOWEST_SECONDS)
        self._nursery.reactor.after(pause, self._report, number, now, spent)
        self._send(messages.Heartbeat(usage))

    def _cpu(self) -> dict[str, float]:
        """Seconds so far, with those of descendants that have ended."""
        families, spent = self._nursery.families, dict.fromkeys(self._children, 0.0)
        families.refresh()
        for name, child in self._children.items():
            for process in families.of(child.process.pid):
                with contextlib.suppress(psutil.Error):
                    spent[name] += sum(process.cpu_times()[:4])
        return spent
