"""Users' own drivers, with no process and no waiting."""

import asyncio
import contextlib

import psutil
import pytest

import skerry
from skerry import testing


async def slow_sum(shard):
    await asyncio.sleep(60)
    return sum(shard)


async def job(driver, replace):
    evaluators = await driver.request(4, replace=replace)
    shards = await asyncio.gather(*(e.context(range, e.index, 1000, 4) for e in evaluators))
    totals = [sum(await asyncio.gather(*(s.run(slow_sum) for s in shards))) for _ in range(5)]
    assert psutil.Process().children() == []
    return totals, [evaluator.pid for evaluator in evaluators], asyncio.get_running_loop().time()


def test_a_driver_survives_seeded_faults_in_virtual_time():
    def run(seed):
        faults = testing.Faults(lost=0.2, late=0.2, repeated=0.2)
        cluster = testing.SimulatedCluster(
            "local?hosts=2", seed=seed, preemptions=0.3, faults=faults
        )
        return testing.run(job, True, cluster=cluster)

    totals, pids, seconds = run(1)
    assert totals == [sum(range(1000))] * 5
    assert seconds >= 300
    assert run(1) == (totals, pids, seconds) != run(2)


def test_a_driver_that_cannot_survive_fails_with_the_seed():
    with pytest.raises(skerry.EvaluatorLost, match="seed=3") as caught:
        testing.run(job, False, cluster=testing.SimulatedCluster(seed=3, preemptions=0.5))
    assert caught.value.cause is skerry.Cause.PREEMPTED


def test_evaluators_and_hosts_can_be_lost_on_cue():
    cluster, closed = testing.SimulatedCluster("local?hosts=2&cpus=1"), []

    async def main(driver):
        [evaluator] = await driver.request(1, replace=True)
        context = await evaluator.context(contextlib.nullcontext, driver.put("state"))
        cluster.lose_host(evaluator.host)
        await asyncio.sleep(1)
        closed.append(await context.run(lambda state: (state, skerry.current_task().host)))
        cluster.kill(evaluator, skerry.Cause.OUT_OF_MEMORY)
        await asyncio.sleep(1)
        await driver.request(1)

    with pytest.raises(TimeoutError):
        testing.run(main, cluster=cluster, timeout=100)
    assert closed == [("state", "host-2")]


def test_tasks_exchange_messages_suspend_and_are_cancelled():
    async def echo():
        task = skerry.current_task()
        try:
            while True:
                task.send(await task.receive_async())
        except skerry.SuspendRequested:
            raise skerry.Suspended("memento") from None

    async def main(driver):
        [evaluator] = await driver.request(1, task_timeout=100)
        stuck, task = evaluator.run(asyncio.sleep, 1e6), evaluator.run(echo)
        stuck.cancel()
        task.send("hello")
        answers = [await task.receive(), await task.suspend()]
        with pytest.raises(ZeroDivisionError):
            await evaluator.run(divmod, 1, 0)
        with pytest.raises(skerry.TaskTimeout):
            await evaluator.run(asyncio.sleep, 101)
        return answers

    assert testing.run(main) == ["hello", "memento"]


def test_a_scripts_classes_and_globals_are_left_as_they_were(output_of):
    assert (
        output_of("""
        import dataclasses, skerry.testing
        RATE = 1
        @dataclasses.dataclass
        class Price:
            net: int
            def gross(self): return self.net * RATE
        def double(price): return Price(price.gross() * 2)
        async def main(driver):
            [evaluator] = await driver.request(1)
            return await evaluator.run(double, Price(3))
        price = skerry.testing.run(main)
        RATE = 10
        print(price == Price(6), price.gross())
        """)
        == "True 60\n"
    )
