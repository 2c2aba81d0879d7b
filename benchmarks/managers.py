#!/usr/bin/env python3
"""Time what a driver waits for on a real manager, and say whose time it is.

    make bench-managers

The manager's share runs from Skerry's request until the last container's supervisor exists as a
process, which the test clusters' one kernel can tell. The rest is Skerry's: starting Python,
linking up and running a task. A first round warms the caches; the median of the others is reported.
"""

import asyncio
import os
import signal
import statistics
import sys
import tempfile
import time

import skerry

ROUNDS = 3
SIZE = {"cpus": 1, "memory": "256MiB"}
STEPS = "First result", "Grow by 20", "Replace a container"


def now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def supervisor_born() -> float:
    with open(f"/proc/{os.getppid()}/stat") as stat:
        return int(stat.read().rpartition(")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")


def outlive(killed_at: float) -> float:
    if supervisor_born() < killed_at - 0.02:
        os.kill(os.getppid(), signal.SIGKILL)
        signal.pause()
    return supervisor_born()


async def steps(driver: skerry.Driver, began: float) -> list[tuple[float, float]]:
    """Each one's whole time, and the manager's share."""
    allocator, asked = driver.engine.allocator, []
    request = allocator.request
    allocator.request = lambda *args, **kw: (asked.append(now()), request(*args, **kw))

    async def grow(count: int) -> tuple[list[skerry.Evaluator], float]:
        asked.clear()
        evaluators = await driver.request(count, replace=True, **SIZE)
        born = await asyncio.gather(*(each.run(supervisor_born) for each in evaluators))
        return evaluators, max(born) - asked[0]

    [first], share = await grow(1)
    found = [(now() - began, share)]
    began = now()
    _, share = await grow(20)
    found.append((now() - began, share))
    born = await first.run(outlive, began := now())
    return [*found, (now() - began, born - began)]  # noticing the loss is the manager's job too


def main() -> None:
    for name in "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED":
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as home:
        os.environ["SKERRY_HOME"] = home
        _, *rounds = (skerry.run(steps, now()) for _ in range(ROUNDS + 1))
    cells = [
        "{:.2f} ({:.2f})".format(*map(statistics.median, zip(*step, strict=True)))
        for step in zip(*rounds, strict=True)
    ]
    print("Seconds, and the manager's share:", ", ".join(STEPS), file=sys.stderr)
    print(f"| {os.environ['SKERRY_CLUSTER_VARIANT']} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
