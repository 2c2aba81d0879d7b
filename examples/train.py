"""Fit a line by gradient descent over loaded shards: skerry run train.py:train"""

import asyncio
import random

import skerry

Shard = list[tuple[float, float]]
Line = tuple[float, float]


def load_shard(index: int) -> Shard:
    noise = random.Random(index)
    xs = [noise.uniform(-1, 1) for _ in range(2_000)]
    return [(x, 3 * x + 2 + noise.gauss(0, 0.1)) for x in xs]


def gradient(shard: Shard, line: Line) -> Line:
    errors = [(line[0] * x + line[1] - y, x) for x, y in shard]
    return sum(e * x for e, x in errors) / len(shard), sum(e for e, _ in errors) / len(shard)


async def train(driver: skerry.Driver) -> str:
    evaluators = await driver.request(4, memory="256MiB", replace=True)
    shards = await asyncio.gather(*(e.context(load_shard, i) for i, e in enumerate(evaluators)))
    slope = offset = 0.0
    for _ in range(100):
        parts = await asyncio.gather(*(shard.run(gradient, (slope, offset)) for shard in shards))
        slope -= sum(part[0] for part in parts) / len(parts)
        offset -= sum(part[1] for part in parts) / len(parts)
    return f"y = {slope:.1f}x + {offset:.1f}"
