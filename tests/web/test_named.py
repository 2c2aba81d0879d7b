"""Pools and drivers in a program, which commands can find by a name."""

import asyncio
import signal

import pytest
from support import SLEEPER, alive, app_of, die_once, echo, hold, holders

import skerry
from skerry import data
from skerry.model.status import Tasks


def test_a_pool_is_listed_counted_and_may_be_run_again(cluster, tmp_path):
    for run in 1, 2:
        with skerry.Pool(1, name="crunch", cluster=cluster) as pool:
            assert sum(pool.map(echo, range(100))) == 4950
            pool.submit(die_once, tmp_path / f"died-{run}").result()
            assert [(app.name, app.state) for app in skerry.apps()] == [("crunch", "running")]
            status = (app := skerry.connect("crunch")).status(vitals=True)
            [[worker]] = (role.instances for role in status.roles.values())
            assert (worker.state, worker.restarts) == ("ready", 1)
            assert status.vitals.tasks == Tasks(finished=101, running=0, waiting=0)
            with pytest.raises(skerry.AppError, match="already running"):
                skerry.Pool(1, name="crunch", cluster=cluster)
        assert app.status().state == "finished"
    one_run = ["driver", "started", "exited", "started", "stopped", "ended"]
    assert [event.kind for event in app.events()] == one_run * 2
    with pytest.raises(skerry.UsageError, match="run that program again"):
        app.start()
    app.destroy()
    assert skerry.apps() == []


def test_stopping_a_pool_kills_its_workers_and_fails_its_tasks(tmp_path):
    with skerry.Pool(1, name="crunch") as pool:
        futures = [pool.submit(hold, tmp_path / "gate") for _ in range(2)]
        [worker] = holders(tmp_path / "gate")
        (app := skerry.connect("crunch")).stop()
        assert (app.status().state, alive(worker)) == ("stopped", False)
        for attempt in (*(f.result for f in futures), lambda: pool.submit(echo, 1)):
            with pytest.raises(skerry.AppError, match="crunch was stopped"):
                attempt()


def test_a_driver_returns_fails_or_is_stopped(tmp_path):
    async def divide(driver, by):
        [evaluator] = await driver.request()
        return await evaluator.run(divmod, 7, by)

    async def stopped(driver):
        [evaluator] = await driver.request()
        task = evaluator.run(hold, tmp_path / "gate")
        await asyncio.to_thread(app.stop, wait=False)
        await task

    assert skerry.run(divide, 2, name="sums") == (3, 1)
    app = skerry.connect("sums")
    assert app.status().state == "finished"
    with pytest.raises(ZeroDivisionError):
        skerry.run(divide, 0, name="sums")
    assert app.status().reason.startswith("it raised ZeroDivisionError")
    with pytest.raises(skerry.AppError, match="sums was stopped"):
        skerry.run(stopped, name="sums")
    assert app.status().state == "stopped"


def test_a_killed_program_frees_its_name(python):
    script = "import skerry; pool = skerry.Pool(1, name='crunch'); print(flush=True); input()"
    program = python(script, stdin=-1)
    program.stdout.readline()
    program.send_signal(signal.SIGKILL)
    program.wait()
    assert skerry.connect("crunch").status().reason == "its attached driver died"
    with skerry.Pool(1, name="crunch") as pool:
        assert pool.submit(echo, 1).result() == 1


def test_a_name_must_be_valid_and_not_a_services():
    skerry.start(app_of(web=SLEEPER)).stop()
    for name, complaint in ("app", "name of a service"), ("a/b", "a/b"), (3, "a string"):
        with pytest.raises(skerry.UsageError, match=complaint):
            skerry.Pool(1, name=name)
    assert list(skerry.connect("app").status().roles) == ["web"]


def test_a_pool_with_no_name_loads_nothing_for_one(output_of):
    script = """
        import sys, skerry
        skerry.Pool(1).shutdown()
        print([m for m in sys.modules if m.startswith(("skerry.client", "skerry.services"))])
    """
    assert output_of(script) == "[]\n"


def test_a_driver_that_is_run_again_finds_its_checkpoint_until_it_has_finished():
    async def count(driver, fail):
        checkpoint = data.Checkpoint(driver)
        await checkpoint.save(runs := await checkpoint.load(default=0) + 1)
        return runs // (not fail)

    with pytest.raises(ZeroDivisionError):
        skerry.run(count, True, name="sums")
    assert [skerry.run(count, False, name="sums") for _ in range(2)] == [2, 1]
