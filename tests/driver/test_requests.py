import asyncio
import os
import signal

import pytest
from support import driven, echo, notes, until, wait_until

import skerry
from skerry.driver.console import Waits

RACKS = "local?hosts=4&racks=2&labels=ssd:host-3,ssd:host-4,zone=a:host-4"


def variable(name):
    return os.environ.get(name)


def test_a_driver_that_does_nothing_completes():
    async def main(driver, value):
        return value, str(driver.cluster), await driver.request(0)

    assert skerry.run(main, 5) == (5, "local", [])


def test_run_works_inside_a_running_loop():
    async def main(driver, divisor):
        [evaluator] = await driver.request(1)
        return await evaluator.run(divmod, 7, divisor)

    async def notebook():
        with pytest.raises(ZeroDivisionError):
            skerry.run(main, 0)
        async with skerry.Driver() as driver:
            return skerry.run(main, 2), await main(driver, 3)

    assert asyncio.run(notebook()) == ((3, 1), (2, 1))


def test_misuse_shows_the_right_call():
    async def main(driver):
        pass

    with pytest.raises(skerry.UsageError, match=r"write skerry.run\(main"):
        skerry.run(main(None))
    with pytest.raises(skerry.UsageError, match="async def"):
        skerry.run(lambda driver: 1)
    with pytest.raises(skerry.UsageError, match="not open"):
        skerry.Driver().request(1)


def test_ctrl_c_ends_a_driver_and_cleans_up(python, tmp_path, survivors):
    script = python("""
        import contextlib, time, skerry
        @contextlib.contextmanager
        def state():
            yield
            print("cleaned up")
        async def main(driver):
            [evaluator] = await driver.request(1)
            context = await evaluator.context(state)
            await context.run(lambda _: open("started", "w").write("x") and time.sleep(60))
        skerry.run(main)
    """)
    wait_until(lambda: notes(tmp_path / "started"))
    os.killpg(script.pid, signal.SIGINT)
    out, err = script.communicate(timeout=20)
    assert (out, err.splitlines()[-1]) == ("cleaned up\n", "KeyboardInterrupt")
    assert survivors() == []


@driven
async def test_evaluators_can_be_closed_unused(driver, survivors):
    evaluators = await driver.request(16, cpus=64, memory="2 GiB")
    assert len({evaluator.pid for evaluator in evaluators}) == 16
    assert {(e.resources.cpus, e.resources.memory_bytes, e.rack) for e in evaluators} == {
        (64, 2 << 30, "default")
    }
    await asyncio.gather(*(evaluator.close() for evaluator in evaluators))
    assert len(survivors()) == 1


@driven(on=RACKS)
async def test_requests_choose_hosts_racks_and_labels(driver):
    async def hosts(**where):
        return {evaluator.host for evaluator in await driver.request(4, **where)}

    assert len(await hosts()) == 4
    assert await hosts(hosts="host-2") == {"host-2"}
    assert await hosts(racks=["rack-1"]) == {"host-1", "host-3"}
    assert await hosts(labels="ssd", racks="rack-1") == {"host-3"}
    assert await hosts(labels={"zone": "a"}) == {"host-4"}


@driven
async def test_the_plain_cluster_makes_up_what_is_asked_for(driver):
    [evaluator] = await driver.request(1, hosts="db-7", racks="east", labels="ssd")
    assert (evaluator.host, evaluator.rack) == ("db-7", "east")


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"cpus": 8}, "asks for cpus=8; the largest host of .* has cpus=2 memory=1GiB"),
        ({"memory": "2g"}, "memory=2GiB; the largest"),
        ({"gpus": 1}, "has no GPUs"),
        ({"hosts": "host-9"}, "(?s)no host 'host-9'.*did you mean"),
        ({"labels": "ssd"}, "no label 'ssd'"),
        ({"count": 3, "cpus": 2, "gang": True}, "all 3 must start together.*room for 2"),
        ({"count": 10**9}, "the limit is 100,000"),
        ({"count": -1}, "whole number"),
        ({"cpus": float("nan")}, "above 0"),
        ({"hosts": [1]}, "list of names"),
    ],
)
@driven(on="local?hosts=2&cpus=2&memory=1g")
async def test_an_impossible_request_fails_at_once(driver, asked, message, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(skerry.UsageError, match=message):
        driver.request(**asked)


def test_reasons_that_name_many_hosts_take_a_few_lines(caplog):
    async def main():
        waits = Waits()
        for number in range(1000):
            waits.begin(number, f"host-{number // 2} is slow")
        waits.begin("brief", "it has only just been asked for")
        waits.end("brief")
        await until(lambda: caplog.messages)

    asyncio.run(main())
    first = [f"skerry: 2 evaluators are waiting: host-{number} is slow" for number in range(5)]
    assert caplog.messages == [*first, "skerry: 990 evaluators are waiting: for other reasons"]


@driven(on="local?hosts=2&cpus=2")
async def test_a_request_that_waits_says_why_and_starts_when_there_is_room(driver, caplog):
    request = driver.request(3, cpus=2)
    await until(lambda: caplog.messages)
    reason = "no host has room for cpus=2: 2 hosts are short of CPUs"
    assert caplog.messages == [f"skerry: 1 evaluator is waiting: {reason}"]
    assert request.reason == reason
    await request.evaluators[0].close()
    assert await (await request)[2].run(echo, 1) == 1


@driven(on="local?hosts=2&cpus=1")
async def test_a_gang_takes_nothing_until_all_of_it_fits(driver):
    [first] = await driver.request(1)
    gang = driver.request(2, gang=True)
    [second] = await driver.request(1)
    await first.close()
    assert not any(evaluator.running for evaluator in gang.evaluators)
    await second.close()
    assert {evaluator.host for evaluator in await gang} == {"host-1", "host-2"}


@driven(on="local?cpus=2")
async def test_a_cancelled_request_gives_back_what_it_got(driver):
    request = driver.request(3)
    await until(lambda: sum(evaluator.running for evaluator in request.evaluators) == 2)
    request.cancel()
    assert len(await driver.request(2)) == 2


@driven
async def test_evaluators_that_cannot_start_fail_the_request(driver, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.executable", str(tmp_path / "missing"))
    with pytest.raises(skerry.LaunchError, match="No such file"):
        await driver.request(2)


@driven
async def test_cpus_set_the_thread_counts_unless_the_user_has(driver, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    monkeypatch.setenv("MKL_NUM_THREADS", "7")
    [evaluator] = await driver.request(1, cpus=2.5, env={"MODE": "test"})
    names = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "MODE"
    assert [await evaluator.run(variable, name) for name in names] == ["3", "3", "7", "test"]


async def devices(evaluators):
    return await asyncio.gather(*(e.run(variable, "CUDA_VISIBLE_DEVICES") for e in evaluators))


@driven
async def test_the_machines_gpus_are_handed_out_and_taken_back(driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    [pair], [single] = await driver.request(1, gpus=2), await driver.request(1, gpus=1)
    assert await devices([pair, single]) == ["4,6", "7"]
    waiting = driver.request(2, gpus=1)
    assert "3 GPUs" in waiting.reason
    await pair.close()
    assert await devices(await waiting) == ["4", "6"]
    with pytest.raises(skerry.UsageError, match="room for 3"):
        driver.request(4, gpus=1, gang=True)


@driven(on="local?hosts=2&gpus=2")
async def test_virtual_hosts_have_gpus_of_their_own(driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert sorted(await devices(await driver.request(4, gpus=1))) == ["0", "1", "2", "3"]
    assert await devices(await driver.request(1)) == [""]


@driven
async def test_another_cluster_that_fails_to_open_fails_only_its_requests(driver, monkeypatch):
    async def refuse(*_):
        raise skerry.SkerryError("the manager is down")

    monkeypatch.setattr("skerry.clusters.local.allocator.LocalAllocator.open", refuse)
    for _ in range(2):
        with pytest.raises(skerry.LaunchError, match="the manager is down"):
            await driver.request(2, cluster="local?hosts=2")
    [own] = await driver.request(1)
    assert await own.run(abs, -1) == 1
