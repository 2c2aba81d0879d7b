import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from harm import PATIENCE_SECONDS, marked, wait_until
from support import note, notes

# Each round checks that every result is right, or without retries absent, and each ends once.
CALLER = """
import concurrent.futures, contextlib, os, sys, time, skerry
from skerry.pool.futures import Future

def count_end(future, *outcome, finish=Future._finish):
    future.ends = getattr(future, "ends", 0) + 1
    finish(future, *outcome)

Future._finish = count_end

def name(mark):
    with open("/proc/self/comm", "w") as comm:
        comm.write(mark)

def cube(n):
    time.sleep(0.002)
    return n**3

mark, cluster, retries = sys.argv[1:]
futures, excused = {}, () if retries else [skerry.EvaluatorLost]
with skerry.Pool(3, None, name, [mark], cluster=cluster, retries=retries) as pool:
    while not os.path.exists("enough"):
        earlier, first = futures, int(time.time())
        futures = {pool.submit(cube, n): n for n in range(first, first + 60)}
        mapped = pool.map(cube, range(first, first + 60))
        for future in concurrent.futures.as_completed(futures):
            with contextlib.suppress(*excused):
                assert future.result() == futures[future] ** 3
        with contextlib.suppress(*excused):
            for n, result in zip(futures.values(), mapped, strict=True):
                assert result == n**3
        assert {future.ends for future in (*earlier, *futures)} == {1}
        with open("rounds", "a") as rounds:
            print("right", file=rounds)
"""


@pytest.fixture
def caller(name, cluster, request):
    arguments = name, cluster, getattr(request, "param", 10)
    Path("caller.py").write_text(CALLER.replace("sys.argv[1:]", repr(arguments)))
    with open("errors", "w") as errors:
        process = subprocess.Popen([sys.executable, "caller.py"], stderr=errors)
    with process:
        yield process
        process.kill()
    print(Path("errors").read_text())


def await_progress(caller, name):
    rounds = len(notes("rounds"))

    def progressed():
        assert caller.poll() is None
        return len(notes("rounds")) > rounds + 1 and len(marked(name)) >= 3

    wait_until(progressed, "the pool is whole, and has gone on")


@pytest.mark.parametrize("caller", [10, 0], ids=["retries", "no retries"], indirect=True)
def test_a_pool_gives_every_result_right_and_once(caller, name, harm):
    spared = "kill driver", "kill keeper", "freeze keeper"
    await_progress(caller, name)
    while len(harm.done) < harm.count / 2:
        harm.strike(name, psutil.Process(caller.pid), spared=spared)
        await_progress(caller, name)
    note("enough")
    assert caller.wait(PATIENCE_SECONDS) == 0
    assert "Traceback" not in Path("errors").read_text()
    harm.require_nothing_left(name)


def test_nothing_outlasts_an_attached_driver(caller, name, harm):
    await_progress(caller, name)
    harm.notice(name)
    caller.kill()
    harm.done.append("kill driver")
    harm.require_nothing_left(name)
