#!/usr/bin/env python3
"""Time pools beside their peers on many kinds of task, caller and value.

make bench-pools ARGS='[--peers ray,loky] [--measures threads,bytes_1KiB] [--rounds 3]'
"""

import asyncio
import contextlib
import dataclasses
import os
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import trials
from systems import WORKERS, System, start
from trials import Measure, clock, expect, rate, repeat

SIZES = {"1KiB": 1 << 10, "1MiB": 1 << 20, "64MiB": 64 << 20, "1GiB": 1 << 30}
_RECORD_BYTES = 50  # as JSON


@dataclasses.dataclass
class Point:
    x: int
    y: float


def echo(value: Any) -> Any:
    return value


def scale(value: int, *, by: int) -> int:
    return value * by


def refuse(value: int) -> None:
    raise ValueError(value)


def say(value: int) -> int:
    print("task", value, flush=True)
    return value


def whole(number: Any) -> int:
    return int(number)


def shift(point: Point) -> Point:
    return Point(point.x + 1, point.y)


def doze(seconds: float) -> tuple[float, int]:
    began = time.perf_counter()
    time.sleep(seconds)
    return time.perf_counter() - began, os.getpid()


def each(system: System, submit: Callable[[int], Any]) -> float:
    return rate(lambda n: expect(system.gather([submit(i) for i in range(n)]), range(n)))


def empty(system: System) -> float:
    return each(system, partial(system.submit, echo))


def closures(system: System) -> float:
    return each(system, lambda i: system.submit(lambda: i))


def keywords(system: System) -> float:
    return each(system, lambda i: system.submit(scale, i, by=1))


def prints(system: System) -> float:
    return each(system, partial(system.submit, say))


def raises(system: System) -> float:
    def batch(count: int) -> None:
        for future in [system.submit(refuse, i) for i in range(count)]:
            with contextlib.suppress(ValueError):
                system.gather([future])
                raise AssertionError("it did not raise")

    return rate(batch)


def busy(system: System, *, seconds: float, workers: int) -> float:
    """The percentage of a second or so that workers spend inside tasks."""
    began = clock()
    done = system.gather([system.submit(doze, seconds) for _ in range(round(workers / seconds))])
    return 100 * sum(took for took, _ in done) / workers / (clock() - began)


def round_trip(system: System) -> float:
    return repeat(1, lambda: expect([system.call(echo, 1)], [1])) * 1e6


def slowest(system: System) -> float:
    times, end = [], clock() + 1.5
    while (began := clock()) < end or len(times) < 200:
        expect([system.call(echo, 1)], [1])
        times.append(clock() - began)
    return statistics.quantiles(times, n=100)[-1] * 1e6


def threads(system: System) -> float:
    def call_in_turn(count: int) -> None:
        expect((system.call(echo, i) for i in range(count)), range(count))

    with ThreadPoolExecutor(20) as callers:
        return rate(lambda n: list(callers.map(call_in_turn, [n // 20] * 20)))


def awaited(system: System) -> float:
    async def in_turn(count: int) -> None:
        expect([await system.awaitable(echo, i) for i in range(count)], range(count))

    return 1e6 / rate(lambda n: asyncio.run(in_turn(n)))


def gathered(system: System) -> float:
    async def at_once(count: int) -> None:
        waits = [system.awaitable(echo, i) for i in range(count)]
        expect(await asyncio.gather(*waits), range(count))

    return rate(lambda n: asyncio.run(at_once(n)))


def records(count: int) -> list[dict[str, Any]]:
    return [{"id": n, "name": f"item-{n}", "score": random.random()} for n in range(count)]


def map_over(system: System, *, objects: bool) -> float:
    count = 1000
    while True:
        items = [Point(n, 0.5) for n in range(count)] if objects else records(count)
        began = clock()
        found = system.map(shift if objects else echo, items)
        took = clock() - began
        expect(found, map(shift, items) if objects else items)
        if took > 0.5:
            return count / took
        count *= 3


def map_array(system: System) -> float:
    import numpy

    return rate(lambda n: expect(system.map(whole, numpy.arange(n)), range(n)))


def make(kind: str, size: int) -> Any:
    if kind == "dicts":
        return records(size // _RECORD_BYTES)
    import numpy

    numbers = numpy.random.default_rng().random(size // 8)
    if kind == "pandas":
        import pandas

        return pandas.DataFrame(numbers.reshape(-1, 4), columns=list("abcd"))
    return numbers.tobytes() if kind == "bytes" else numbers


def carry(system: System, *, kind: str, size: int) -> float:
    value = make(kind, size)
    same = system.call(echo, value) == value
    expect([same if isinstance(same, bool) else same.all(axis=None)], [True])
    del same
    return repeat(0.7, lambda: system.call(echo, value), least=1) * 1e3


def warm(system: System, workers: int) -> None:
    seen: set[int] = set()
    while len(seen) < workers:
        naps = [system.submit(doze, 0.1) for _ in range(2 * workers)]
        seen.update(pid for _, pid in system.gather(naps))


def of(title: str, measure: Callable[[System], float], peers: list[str], workers: int = WORKERS):
    def run(name: str) -> float:
        with start(name, workers) as system:
            warm(system, workers)
            return measure(system)

    return Measure(title, run, peers, "a second" in title or "%" in title)


LIGHT = ["concurrent", "multiprocessing", "loky"]  # 128 workers of the others swamp two cores
PEERS, AWAITABLE = [*LIGHT, "ray", "distributed"], ["concurrent", "loky", "ray"]
MEASURES = {
    "p99": of("One empty task, 99th percentile, µs", slowest, PEERS),
    "threads": of("20 threads that each wait, tasks a second", threads, PEERS),
    "awaited": of("asyncio, one task, µs", awaited, AWAITABLE),
    "gathered": of("asyncio, tasks a second", gathered, AWAITABLE),
    "closures": of("New closures a second", closures, PEERS[2:]),
    "keywords": of("With a keyword, tasks a second", keywords, PEERS),
    "raises": of("Tasks that raise, a second", raises, PEERS),
    "prints": of("Tasks that print, a second", prints, PEERS),
    "map_dicts": of("`map`, dicts a second", partial(map_over, objects=False), PEERS),
    "map_objects": of("`map`, dataclasses a second", partial(map_over, objects=True), PEERS),
    "map_array": of("`map`, NumPy scalars a second", map_array, PEERS),
}
for count in 2, 16, 128:
    peers = PEERS if count < 128 else LIGHT
    if count != WORKERS:  # the yardstick has that one
        MEASURES[f"empty_{count}"] = of(f"{count} workers, tasks a second", empty, peers, count)
    for ms in 1, 100:
        measure = partial(busy, seconds=ms / 1e3, workers=count)
        title = f"{count} workers, tasks of {ms} ms, % busy"
        MEASURES[f"{ms}ms_{count}"] = of(title, measure, peers, count)
for kind in "bytes", "dicts", "numpy", "pandas":
    # A GiB of dicts would fill 20 GiB of memory, and Dask takes a second for each MiB of them.
    for label in "1KiB", "1MiB", "64MiB" if kind == "dicts" else "1GiB":
        peers = PEERS[:-1] if label == "64MiB" else PEERS
        measure = partial(carry, kind=kind, size=SIZES[label])
        MEASURES[f"{kind}_{label}"] = of(f"{label} of {kind} there and back, ms", measure, peers)

if __name__ == "__main__":
    trials.main(MEASURES)
