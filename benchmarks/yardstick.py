#!/usr/bin/env python3
"""Time Skerry beside its peers on the same work, with two workers each and default settings.

make bench-yardstick ARGS='[--peers ray,loky] [--measures round_trip,map] [--rounds 3]'
"""

import functools
import itertools
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import trials
from systems import WORKERS, System, start, start_ray
from trials import Measure, clock, expect, rate, repeat


def echo(x: Any) -> Any:
    return x


def nap(seconds: float) -> float:
    import time

    time.sleep(seconds)
    return seconds


def bump(array: Any) -> Any:
    return array + 1


def run_true(_: int) -> int:
    import subprocess

    return subprocess.call(["true"])


def die_once(marker: str) -> str:
    import os

    if not os.path.exists(marker):
        open(marker, "w").close()
        os.kill(os.getpid(), 9)
    return marker


def cold_start(system: System) -> float:
    expect([system.call(echo, 1)], [1])
    return (time.time() - float(os.environ["YARDSTICK_LAUNCHED"])) * 1e3


def round_trip(system: System) -> float:
    return repeat(1.5, lambda: expect([system.call(echo, 1)], [1])) * 1e6


def submit(system: System) -> float:
    return rate(
        lambda n: expect(system.gather([system.submit(echo, i) for i in range(n)]), range(n))
    )


def map_(system: System) -> float:
    return rate(lambda n: expect(system.map(echo, range(n)), range(n)))


def uneven(system: System) -> float:
    work = [0.0] * 200 + [0.5] * 4 + [0.0] * 200
    began = clock()
    expect(system.map(nap, work), work)
    return (clock() - began) / (sum(work) / WORKERS)


def payload(system: System) -> float:
    import numpy

    array = numpy.arange(8 << 20, dtype="int64")
    return repeat(2, lambda: expect([system.call(bump, array)[-1]], [array.size])) * 1e3


def commands(system: Any) -> float:
    if isinstance(system, System):
        return rate(lambda n: expect(system.map(run_true, range(n)), [0] * n))

    from hyperqueue import Job

    def batch(count: int) -> None:
        job = Job()
        for _ in range(count):
            job.program(["true"], stdout=None, stderr=None)
        expect([system.wait_for_jobs([system.submit(job)])], [True])

    return rate(batch)


def memory(system: System) -> float:
    import psutil

    everyone = [p for p in psutil.process_iter() if p.status() != psutil.STATUS_ZOMBIE]
    return sum(p.memory_full_info().pss for p in everyone) / 2**20


def recovery(system: System) -> float:
    marker, began = os.path.abspath("died"), clock()
    expect([system.call(die_once, marker)], [marker])
    return (clock() - began) * 1e3


class Tally:
    def __init__(self) -> None:
        self.total = 0

    def add(self, amount: int) -> int:
        self.total += amount
        return self.total


def context_call(system: str) -> float:
    if system == "ray":
        import ray

        with start_ray():
            actor, totals = ray.remote(Tally).remote(), itertools.count(1)
            return repeat(1.5, lambda: expect([ray.get(actor.add.remote(1))], [next(totals)])) * 1e6

    import skerry

    async def drive(driver: skerry.Driver) -> float:
        evaluators = await driver.request(WORKERS)
        context = await evaluators[0].context(Tally)
        times, end = [], clock() + 1.5
        while (began := clock()) < end:
            expect([await context.run(Tally.add, 1)], [len(times) + 1])
            times.append(clock() - began)
        return statistics.median(times) * 1e6

    return skerry.run(drive)


def on_warm(measure: Callable[[Any], float], name: str) -> float:
    with start(name) as system:
        if measure is not cold_start and isinstance(system, System):
            system.map(nap, [0.05] * 4 * WORKERS)
        return measure(system)


def of(title: str, measure: Callable[[Any], float], peers: list[str]) -> Measure:
    return Measure(title, functools.partial(on_warm, measure), peers, "a second" in title)


RECOVERING = ["ray", "distributed", "parsl"]  # a killed worker breaks or hangs the others
PEERS = ["concurrent", "multiprocessing", "loky", *RECOVERING]
MEASURES = {
    "round_trip": of("`round_trip`: one empty task, µs", round_trip, PEERS),
    "submit": of("`submit`: empty tasks a second", submit, PEERS),
    "map": of("`map`: empty items a second", map_, PEERS),
    "uneven": of("`uneven`: time over the ideal", uneven, PEERS),
    "payload": of("`payload`: 64 MiB there and back, ms", payload, PEERS),
    "commands": of("`commands`: runs of `true` a second", commands, [*PEERS, "hyperqueue"]),
    "cold_start": of("`cold_start`: to the first result, ms", cold_start, PEERS),
    "memory": of("`memory`: idle, proportional MiB", memory, PEERS),
    "recovery": of("`recovery` from a killed worker, ms", recovery, RECOVERING),
    "context_call": Measure("`context_call`: on state in a worker, µs", context_call, ["ray"]),
}

if __name__ == "__main__":
    trials.main(MEASURES)
