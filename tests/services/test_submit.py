"""`skerry.submit`."""

import os
import signal

import pytest
from support import fail, hold, holders, logged, note, notes, wait_until

import skerry


async def square(driver, n):
    [evaluator] = await driver.request(1)
    return await evaluator.run(lambda: print("squaring") or n * n)


def test_a_result_is_there_for_any_process_after_the_driver_has_gone(cluster, output_of, survivors):
    assert skerry.submit(square, 7, name="fit", cluster=cluster).result() == 49
    wait_until(lambda: not survivors())
    assert output_of("import skerry; print(skerry.connect('fit').result())") == "49\n"
    assert logged(skerry.connect("fit")) == ["squaring"]
    assert skerry.submit(square, 8, name="fit").result() == 64


def test_a_scripts_function_outlives_the_script(output_of, tmp_path):
    output_of("""
        import dataclasses, os, time, skerry
        @dataclasses.dataclass
        class Model:
            weight: int
        def fit(model):
            while not os.path.exists("go"): time.sleep(0.01)
            return Model(model.weight * SCALE)
        async def main(driver):
            [evaluator] = await driver.request(1)
            return await evaluator.run(fit, Model(2))
        SCALE = 3
        skerry.submit(main, name="fit")
    """)
    with pytest.raises(TimeoutError):
        skerry.connect("fit").result(timeout=0.1)
    note("go")
    assert repr(skerry.connect("fit").result()) == "Model(weight=6)"


def test_an_exception_arrives_with_its_traceback():
    async def broken(driver):
        fail(KeyError("gone"))

    app = skerry.submit(broken)
    with pytest.raises(KeyError, match="gone") as caught:
        app.result()
    assert "in broken" in str(caught.value.__cause__)
    assert (app.status().state, app.status().reason) == ("failed", "it raised KeyError: 'gone'")


@pytest.mark.parametrize("restarts", [1, 2])
def test_a_function_runs_again_only_as_often_as_it_may(restarts):
    async def fragile(driver):
        await driver.request(1)
        note("attempts", driver.attempt)
        return "done" if driver.attempt == 3 else os.kill(os.getpid(), signal.SIGKILL)

    app = skerry.submit(fragile, restarts=restarts)
    if restarts == 2:
        assert app.result() == "done"
    else:
        with pytest.raises(skerry.AppError, match="driver died, and it has restarts=1"):
            app.result()
    assert notes("attempts") == ["1", "2", "3"][: restarts + 1]


def test_a_function_shows_its_evaluators_and_can_be_stopped(survivors):
    async def endless(driver):
        [evaluator] = await driver.request(1)
        await evaluator.run(hold, "gate")

    app = skerry.submit(endless, name="fit")
    [worker] = holders("gate")
    assert [i.pid for role in app.status().roles.values() for i in role.instances] == [worker]
    with pytest.raises(skerry.AppError, match="already running"):
        skerry.submit(endless, name="fit")
    app.stop()
    assert survivors() == []
    with pytest.raises(skerry.AppError, match="was stopped"):
        app.result()
