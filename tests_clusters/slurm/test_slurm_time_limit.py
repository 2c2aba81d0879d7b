"""Three minutes of work under a limit of one. They run side by side, with `pytest -n 3`."""

import asyncio
import os
import time
from pathlib import Path

import pytest
from support import MANAGED, instances, notes

import skerry

BRIEF = f"{MANAGED}&time=1"
pytestmark = pytest.mark.timeout(420)


def test_a_pool_outlasts_it_with_no_task_interrupted(tmp_path):
    def task(i):
        with open(tmp_path / "begun", "a") as file:
            print(i, file=file)
        time.sleep(1)
        return os.environ["SLURM_JOB_ID"]

    with skerry.Pool(2, cluster=BRIEF, retries=0) as pool:
        jobs = list(pool.map(task, range(360)))
    assert len(set(jobs)) >= 6
    assert sorted(map(int, notes(tmp_path / "begun"))) == list(range(360))


def test_a_detached_job_and_its_service_outlast_it(start):
    count = 'until [ "$(wc -l < ticks)" -ge 180 ]; do sleep 1; echo >> ticks; done'
    Path("ticks").touch()
    job = {"command": count, "restart": "on-failure", "failures": {"limit": 0}}
    app = start(BRIEF, job=job, web={"command": "sleep 600", "failures": {"limit": 0}})
    while instances(app, "job")[0].state != "finished":
        assert "no driver" not in ((status := app.status()).reason or "")
        assert status.state != "failed", status.reason
        time.sleep(1)
    assert app.status().driver.epoch >= 4
    assert str(app.explain("job")[0].history).count("(expired)") >= 2
    assert instances(app, "web")[0].restarts == 0, list(app.events())


def test_a_function_that_may_restart_is_not_charged_for_it(tmp_path):
    async def main(driver):
        if driver.attempt == 1:
            os._exit(1)
        await asyncio.sleep(600 * (driver.attempt == 2))
        return driver.attempt

    app = skerry.submit(main, cluster=BRIEF, restarts=1)
    assert app.result() == 3
    app.destroy()
