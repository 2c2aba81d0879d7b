#!/usr/bin/env python3
"""Time groups beside their peers, with two workers each.

    make bench-groups ARGS='[--measures small_model,all_reduce_far] [--rounds 3]'

Run as root. Each trial has namespaces of its own, with no route out; the far ones use two nodes of
a throwaway Slurm. All-reduce runs in the interpreter that has PyTorch, for Skerry too. Rounds are
interleaved, every result is checked, and the median is reported.
"""

import asyncio
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy
import trials
from systems import WORKERS, start
from trials import Measure, clock, expect, repeat

ROOT = Path(__file__).resolve().parent.parent
SECONDS = 1.5
ALL_REDUCE_SIZE = 16 << 20  # in float32s


class Partition:
    def __init__(self, index: int) -> None:
        self.offset = index + 1.0

    def map(self, model: numpy.ndarray) -> numpy.ndarray:
        return model + self.offset


def update(model: numpy.ndarray, total: numpy.ndarray) -> numpy.ndarray:
    return total / WORKERS


def check_model(model: numpy.ndarray, iterations: int) -> None:
    expect(numpy.unique(model), [iterations * (WORKERS + 1) / 2])


def iterate_skerry(model: numpy.ndarray) -> float:
    """The mean of one whole call, so linking up and fetching the result are counted."""
    import skerry

    async def drive(driver: skerry.Driver) -> float:
        evaluators = await driver.request(WORKERS, replace=True)
        partitions = await asyncio.gather(*(e.context(Partition, e.index) for e in evaluators))
        count = 10
        while True:
            began = clock()
            result = await skerry.iterate(
                partitions, model, map=Partition.map, update=update, iterations=count
            )
            took = clock() - began
            check_model(result, count)
            if took > SECONDS * 2 / 3:
                return took / count
            count *= 2

    return skerry.run(drive)


def iterate_actors(model: numpy.ndarray, map_all: Callable[[numpy.ndarray], list[Any]]) -> float:
    models = [model, 0]

    def step() -> None:
        first, *rest = map_all(models[0])
        models[:] = update(models[0], sum(rest, first)), models[1] + 1

    repeat(SECONDS / 3, step)
    seconds = repeat(SECONDS, step)
    check_model(*models)
    return seconds


def iterate_ray(model: numpy.ndarray) -> float:
    import ray

    def map_all(model: numpy.ndarray) -> list[Any]:
        shared = ray.put(model) if model.nbytes > 100_000 else model  # as Ray's manual advises
        return ray.get([actor.map.remote(shared) for actor in actors])

    with start("ray"):
        actors = [ray.remote(Partition).remote(index) for index in range(WORKERS)]
        return iterate_actors(model, map_all)


def iterate_distributed(model: numpy.ndarray) -> float:
    import distributed

    def map_all(model: numpy.ndarray) -> list[Any]:
        return [future.result() for future in [actor.map(model) for actor in actors]]

    with start("distributed"):
        client = distributed.get_client()
        actors = [
            client.submit(Partition, index, actor=True, workers=[worker]).result()
            for index, worker in enumerate(client.nthreads())
        ]
        return iterate_actors(model, map_all)


def time_all_reduce(rank: int, barrier: Callable[[], object], all_reduce: Any) -> float:
    array, times = numpy.empty(ALL_REDUCE_SIZE, "float32"), []
    for _ in range(12):
        array.fill(rank + 1)
        barrier()
        began = clock()
        total = all_reduce(array)
        barrier()
        times.append(clock() - began)
        expect([total.min(), total.max()], [WORKERS * (WORKERS + 1) / 2] * 2)
    return statistics.median(times[2:])


def all_reduce_skerry(member: Any) -> tuple[float, str]:
    import skerry

    seconds = time_all_reduce(member.rank, member.barrier, member.all_reduce)
    return seconds, skerry.current_task().host


def all_reduce_gloo() -> tuple[float, str]:
    import torch
    import torch.distributed as dist

    import skerry

    def in_place(array: numpy.ndarray) -> numpy.ndarray:
        dist.all_reduce(torch.from_numpy(array))
        return array

    dist.init_process_group("gloo")
    return time_all_reduce(dist.get_rank(), dist.barrier, in_place), skerry.current_task().host


def all_reduce(system: str, *, far: bool) -> float:
    import skerry

    async def drive(driver: skerry.Driver) -> list[tuple[float, str]]:
        memory = "3GiB" if far else None  # too much for two to share a node
        if system == "gloo":
            return await skerry.run_gang(driver, all_reduce_gloo, workers=WORKERS, memory=memory)
        group = skerry.Group(await driver.request(WORKERS, memory=memory))
        return await group.run(all_reduce_skerry)

    seconds, hosts = zip(*skerry.run(drive), strict=True)
    expect([len(set(hosts))], [WORKERS if far else 1])
    return max(seconds) * 1e3


def iterate(system: str, *, floats: int) -> float:
    return globals()[f"iterate_{system}"](numpy.zeros(floats)) * 1e3


ACTORS, TORCH = ["ray", "distributed"], [str(ROOT / ".venv-torch/bin/python")]
MEASURES = {
    "small_model": Measure("An iteration, small model, ms", partial(iterate, floats=100), ACTORS),
    "large_model": Measure(
        "An iteration, 16 MiB model, ms", partial(iterate, floats=2 << 20), ACTORS
    ),
    "all_reduce_near": Measure(
        "All-reduce of 64 MiB, one host, ms", partial(all_reduce, far=False), ["gloo"], python=TORCH
    ),
    "all_reduce_far": Measure(
        "All-reduce of 64 MiB between hosts, ms",
        partial(all_reduce, far=True),
        ["gloo"],
        python=[str(ROOT / "tools/with-cluster"), "slurm", *TORCH],
    ),
}

if __name__ == "__main__":
    trials.main(MEASURES)
