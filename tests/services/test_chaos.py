import asyncio

import pytest
from support import SLEEPER, app_of, pids

import skerry


def test_each_kind_is_killed_and_the_app_recovers(cli):
    app = skerry.start(app_of(a=SLEEPER))
    [first] = pids(app, "a")
    quickly = "chaos", "app", "--count", 1, "--kill"
    assert cli(*quickly, "driver", "--json")["victim"] == "the driver"
    assert (pids(app, "a"), app.status().driver.epoch) == ([first], 2)
    assert cli(*quickly, "instances").startswith("killed a.0;")
    assert "killed by skerry chaos" in cli("explain", "app", "a")
    [second] = pids(app, "a")
    assert cli(*quickly, "evaluators").startswith("killed the evaluator of a.0;")
    assert len({first, second, *pids(app, "a")}) == 3


def test_a_seed_fixes_the_victims():
    app = skerry.start(app_of(a=SLEEPER | {"instances": 3}))
    runs = [[k.victim for k in app.chaos(seed=s, count=3, every=0)] for s in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


def test_an_app_that_does_not_survive_is_reported_with_its_reason():
    async def main(driver):
        [evaluator] = await driver.request(1)
        await evaluator.run(asyncio.sleep, 600)

    app = skerry.submit(main)
    with pytest.raises(skerry.AppError, match=r"(?s)has failed.*EvaluatorLost"):
        list(app.chaos(every=0))


def test_misuse_kills_nothing(cli):
    app = skerry.start(app_of(a=SLEEPER))
    assert "instances" in cli("chaos", "app", "--kill", "instance", expect=2)
    assert "not a duration" in cli("chaos", "app", "--every", "often", expect=2)
    assert app.status().roles["a"].instances[0].restarts == 0
    app.stop()
    assert "is not running" in cli("chaos", "app", expect=1)


def test_by_default_a_driver_is_killed_only_as_often_as_it_may_restart():
    async def main(driver):
        await driver.request(1, replace=True, retries=100)
        await asyncio.sleep(600)

    app = skerry.submit(main, restarts=1)
    victims = [kill.victim for kill in app.chaos(seed=5, count=4, every=0)]
    assert (victims.count("the driver"), app.status().state) == (1, "running")


def test_an_app_with_nothing_to_kill_says_so(cli):
    skerry.start(app_of(a=SLEEPER | {"instances": 0}))
    said = cli("chaos", "app", "--kill", "instances", "--timeout", "0.3", expect=1)
    assert "app has no instances to kill" in said
