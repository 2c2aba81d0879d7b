"""What is particular to Skerry on Slurm. The conformance suite has the rest."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from real_slurm import cluster, live_jobs, slurm
from support import MANAGED, SLEEPER, alive, instances, logged, notes, pids, wait_until

import skerry
from skerry.clusters.slurm.nodes import Nodes
from skerry.model.roles import Where

pytestmark = pytest.mark.usefixtures("no_job_is_left")


def variable(name):
    return os.environ.get(name)


def host():
    return skerry.current_task().host


def test_many_evaluators_are_one_array_and_a_gang_is_one_job(wrap):
    async def main(driver):
        apart, gang = await driver.request(6), await driver.request(3, gang=True)
        ids = [{await e.run(variable, "SLURM_JOB_ID") for e in each} for each in (apart, gang)]
        os.kill(await gang[0].run(os.getppid), signal.SIGKILL)
        exit = await asyncio.wait_for(gang[0].ended, 20)
        return list(map(len, ids)), exit.cause, await gang[1].run(abs, -1)

    calls = wrap("sbatch")
    assert skerry.run(main) == ([6, 1], skerry.Cause.HOST_LOST, 1)
    array, gang = notes(calls)
    assert ("--array=0-5" in array, "--ntasks=3" in gang) == (True, True)


def test_options_and_a_roles_block_reach_its_job(start):
    options = "partition=brief&account=lab&time=1&constraint=rack1&extra=--comment%3D'a+b'"
    roles = {"gpu": SLEEPER | {"gpus": 2, "slurm": {"partition": "main", "time": "2h"}}}
    app = start(f"{MANAGED}&{options}", **roles)
    [row] = [row for row in live_jobs("%j|%P|%a|%l|%f|%k|%b|%N") if "driver" not in row]
    assert row.split("|")[1:] == ["main", "lab", "2:00:00", "rack1", "a b", "gres:gpu:2", "node1"]
    assert [each.host for each in instances(app, "gpu")] == ["node1"]


def test_no_key_or_secret_is_handed_to_slurm(start, monkeypatch):
    monkeypatch.setenv("SOURCE", "made-up-value")
    start(web=SLEEPER | {"env": {"S": "${secret.s}"}, "secrets": {"s": {"env": "SOURCE"}}})
    state = Path(os.environ["SLURM_CONF"]).with_name("state")
    kept = b"".join(file.read_bytes() for file in state.glob("hash.*/job.*/*"))
    assert (b"skerry.evaluator" in kept, b"SLURM_CONF" in kept) == (True, True)
    assert not any(secret in kept for secret in (b"made-up-value", b"PRIVATE KEY"))


def test_a_pending_job_gives_slurms_reason(start):
    app = start(wait=False, web=SLEEPER | {"slurm": {"extra": "--begin=now+3600"}})
    reason = wait_until(
        lambda: [i.reason for i in instances(app, "web") if "job" in (i.reason or "")]
    )
    assert "pending (BeginTime), and is expected to start at 20" in reason[0]


def test_a_pool_finishes_through_a_crashed_node(tmp_path):
    def task(i):
        if i == 100 and not (tmp_path / "victim").exists():
            (tmp_path / "victim.new").write_text(host())
            (tmp_path / "victim.new").rename(tmp_path / "victim")
            threading.Event().wait()
        return i * i

    with skerry.Pool(2, retries=0, lost_after=3) as pool:
        results = pool.map(task, range(1000))
        wait_until((tmp_path / "victim").exists)
        cluster("crash", node := (tmp_path / "victim").read_text())
        try:
            assert list(results) == [i * i for i in range(1000)]
        finally:
            cluster("start", node)


def test_a_service_keeps_its_instances_when_its_drivers_job_is_cancelled(start):
    app = start(web=SLEEPER | {"instances": 2})
    before, epoch = pids(app, "web"), app.status().driver.epoch
    jobs = wait_until(
        lambda: len(d := [r for r in live_jobs("%T %j %i") if "driver" in r]) > 1 and d
    )
    slurm("scancel", max(jobs).split()[-1])  # the one that is running
    wait_until(lambda: (driver := app.status().driver) and driver.epoch > epoch)
    assert (pids(app, "web"), all(map(alive, before))) == (before, True)


def test_a_queued_job_keeps_its_place_through_a_killed_driver(start):
    app = start(wait=False, web=SLEEPER | {"slurm": {"extra": "--begin=now+8"}})
    [queued] = wait_until(lambda: [row for row in live_jobs("%i %r") if "BeginTime" in row])
    wait_until(lambda: "BeginTime" in (instances(app, "web")[0].reason or ""))
    os.kill(app.status().driver.pid, signal.SIGKILL)
    app.wait_ready()
    assert f"{queued.split()[0]} RUNNING" in live_jobs("%i %T")


def test_jobs_that_have_no_work_yet_outlast_a_change_of_driver(start):
    """The first is held for the second's address, and that one starts while there is no driver."""
    late = SLEEPER | {"ports": ["p"], "slurm": {"extra": "--begin=now+5"}}
    app = start(wait=False, held=SLEEPER | {"env": {"LATE": "${roles.late.p}"}}, late=late)
    wait_until(lambda: "BeginTime" in (instances(app, "late")[0].reason or ""))
    wait_until(lambda: "address" in (instances(app, "held")[0].reason or ""))
    jobs = [row.split()[0] for row in live_jobs("%i %j") if "driver" not in row]
    keeper = psutil.Process(driver := app.status().driver.pid).parent()
    keeper.suspend()
    try:
        os.kill(driver, signal.SIGKILL)
        wait_until(lambda: min(row for row in live_jobs("%M %j") if "driver" not in row) > "0:02")
    finally:
        keeper.resume()
    app.wait_ready()
    assert sorted(jobs) == sorted(r.split()[0] for r in live_jobs("%i %j") if "driver" not in r)
    assert [instances(app, role)[0].restarts for role in ("held", "late")] == [0, 0]


def test_a_restarted_function_is_not_swept_up_with_its_predecessor():
    async def main(driver):
        [evaluator] = await driver.request(1)
        if driver.attempt == 1:
            os._exit(1)
        return await evaluator.run(time.sleep, 3), driver.attempt

    app = skerry.submit(main, restarts=1)
    assert app.result() == (None, 2)
    app.destroy()


def test_a_function_that_loses_its_job_and_the_successor_goes_on_and_can_be_run_again():
    async def main(driver):
        [evaluator] = await driver.request(1)
        if driver.attempt == 1:
            await asyncio.sleep(600)
        return await evaluator.run(abs, -7)

    app = skerry.submit(main, name="orphan", restarts=1)
    jobs = wait_until(
        lambda: len(d := [r for r in live_jobs("%T %j %i") if "driver" in r]) > 1 and d
    )
    slurm("scancel", *(job.split()[-1] for job in sorted(jobs)))  # the pending one first
    assert app.result() == 7

    async def again(driver):
        return len(await driver.request(1))

    assert skerry.submit(again, name="orphan", restarts=1).result() == 1
    assert [event for event in app.events() if event.cause == "own fault"] == []
    app.destroy()


def test_a_killed_attached_driver_takes_its_queued_jobs_with_it():
    script = "import skerry, time; pool = skerry.Pool(3, cluster=sys.argv[1]); time.sleep(600)"
    command = [sys.executable, "-c", f"import sys; {script}", f"{MANAGED}&extra=--begin=now%2B3600"]
    with subprocess.Popen(command) as attached:
        wait_until(lambda: live_jobs("%T") == ["PENDING"] * 3)
        attached.kill()
    wait_until(lambda: not live_jobs())


def test_an_outer_jobs_settings_are_not_inherited(tmp_path):
    Path("inner.py").write_text(
        "import os, skerry\n"
        "with skerry.Pool(1, cpus=4) as pool:\n"
        "    names = 'SLURM_CPU_BIND', 'SLURM_CPUS_PER_TASK', 'OMP_NUM_THREADS', 'MINE'\n"
        "    print(*pool.submit(lambda: list(map(os.environ.get, names))).result())\n"
    )
    outer = "env", "SLURM_CPU_BIND=mask_cpu:1", "MINE=kept", sys.executable, "inner.py"
    assert slurm("srun", "--cpus-per-task=1", *outer) == "None 4 4 kept"


@pytest.mark.parametrize("environment", ["shared", "pack"])
def test_folders_with_awkward_names(start, tmp_path, monkeypatch, environment):
    (odd := tmp_path / """a b'c"d$e%j""").mkdir()
    monkeypatch.chdir(odd)
    monkeypatch.setenv("SKERRY_HOME", str(odd / "home"))
    with skerry.Pool(1, cluster="slurm", environment=environment) as pool:
        assert pool.submit(abs, -1).result() == 1
    job = {"command": ["echo", "${instance.data}"], "restart": "never"}
    app = start(f"slurm?environment={environment}", job=job)
    app.result()
    assert os.path.isdir(data := logged(app)[0])
    assert data.startswith(str(odd))


def test_a_silent_squeue_changes_nothing_and_a_forgotten_job_is_replaced(wrap, tmp_path):
    polls, submissions = wrap("squeue", f". {tmp_path}/fault"), wrap("sbatch")
    Path("fault").write_text("echo 'squeue: error: Socket timed out on send/recv' >&2; exit 1")

    async def main(driver):
        first, second = await driver.request(2, replace=True)
        before = [await each.run(os.getpid) for each in (first, second)]
        await asyncio.to_thread(wait_until, lambda: len(notes(polls)) >= 2)
        assert len(notes(submissions)) == 1
        job = await first.run(
            lambda: "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format(**os.environ)
        )
        Path("fault").write_text(f"""/usr/bin/squeue "$@" | grep -v '^{job}|'; exit 0""")
        os.kill(await first.run(os.getppid), signal.SIGKILL)
        await asyncio.to_thread(wait_until, lambda: not alive(before[0]))
        after = [await each.run(os.getpid) for each in (first, second)]
        return [old == new for old, new in zip(before, after, strict=True)]

    assert skerry.run(main) == [False, True]


def test_a_queued_job_that_is_held_after_a_restart_is_replaced(wrap):
    # As when a prolog fails: the first job is requeued before its supervisor has called.
    hold = """[ -e held ] || { touch held
        id=$(printf '#!/bin/sh\\nexec sleep 600\\n' | /usr/bin/sbatch "$@" --requeue)
        until [ "$(/usr/bin/squeue -h -j $id -o %T)" = RUNNING ]; do sleep 0.1; done
        /usr/bin/scontrol requeuehold $id; echo $id; exit; }"""

    async def main(driver):
        async with asyncio.timeout(30):
            [evaluator] = await driver.request(1)
            return await evaluator.run(abs, -1)

    calls = wrap("sbatch", hold)
    assert skerry.run(main) == 1
    assert len(notes(calls)) == 2


def test_slurm_reads_ranges_of_nodes_as_they_were_meant():
    names = {
        "x",
        "n",
        "n8",
        "n9",
        "n10",
        "n010",
        "r1n1",
        *(f"c-{n:05}" for n in range(9990, 10020)),
    }
    nodes = Nodes("".join(f"{name}||p|8|1||\n" for name in ("a", "b", *names)))
    [argument] = nodes.arguments(Where(hosts=frozenset("ab")), "")
    listed = slurm("scontrol", "show", "hostnames", argument.removeprefix("--exclude="))
    assert set(listed.split()) == names


def test_an_idle_app_asks_less_and_less(wrap):
    polls = wrap("squeue", f"date +%s.%N >> {os.getcwd()}/times")
    with skerry.Pool(8):
        wait_until(lambda: len(notes(polls)) >= 5 and len(notes("times")) >= 5)
    *_, a, b, c = map(float, notes("times")[:5])
    assert c - b > 1.5 * (b - a)


def test_a_limit_on_submitted_jobs_is_honoured(wrap):
    # The test cluster has no accounting, so this stands in for a QOS.
    limit = """n=$(echo "$*" | sed -n 's/.*--array=0-\\([0-9]*\\).*/\\1/p')
    [ $(($(/usr/bin/squeue -hr | wc -l) + ${n:-0})) -lt 3 ] ||
        { echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1; }"""

    async def main(driver):
        stream, request = driver.events(), driver.request(5)
        async for event in stream:
            if "QOSMaxSubmitJobPerUserLimit" in getattr(event, "reason", ""):
                break
        for evaluator in request.evaluators:
            assert await evaluator.run(abs, -1) == 1
            await evaluator.close()

    calls = wrap("sbatch", limit)
    skerry.run(main)
    assert len(notes(calls)) < 15


def test_max_jobs_caps_what_is_submitted():
    with skerry.Pool(6, cluster=f"{MANAGED}&max_jobs=2") as pool:
        assert len(set(pool.map(lambda _: time.sleep(0.1) or os.getpid(), range(20)))) == 2
        assert len(live_jobs()) == 2


def test_a_site_that_demands_memory_by_the_cpu(wrap):
    wrap("sbatch", """case "$*" in *--mem=*) echo 'use --mem-per-cpu here' >&2; exit 1; esac""")
    with (
        skerry.Pool(1, memory="300MiB") as pool,
        pytest.raises(skerry.BrokenPool, match="-cpu here"),
    ):
        pool.submit(abs, -1).result()
    with skerry.Pool(1, cluster=f"{MANAGED}&extra=--mem-per-cpu=300", memory="300MiB") as pool:
        assert pool.submit(abs, -1).result() == 1


@pytest.mark.parametrize(
    ("options", "role", "complaint"),
    [
        ("partition=mian", {}, "(?s)no partition 'mian'.*main"),
        ("constraint=nothing", {}, "Invalid feature"),
        ("partition=brief&time=5", {}, "Partition(TimeLimit|Config)"),
        ("", {"cpus": 9}, "largest host"),
        ("", {"slurm": {"tme": 5}}, "did you mean 'time'"),
        ("", {"slurm": {"partition": "brief", "time": 5}}, "Partition(TimeLimit|Config)"),
    ],
)
def test_bad_input_fails_in_slurms_words(options, role, complaint):
    with pytest.raises(skerry.SkerryError, match=complaint):
        skerry.start({"name": "refused", "roles": {"web": SLEEPER | role}}, f"{MANAGED}&{options}")
    if "refused" in [app.name for app in skerry.apps()]:
        skerry.connect("refused").destroy()


def test_a_driver_that_can_never_start_ends_a_wait_for_its_result_and_can_be_destroyed():
    first, second = (
        skerry.submit(asyncio.sleep, cluster=f"{MANAGED}&driver_cpus=99") for _ in "ab"
    )
    with pytest.raises(skerry.AppError, match="can never start"):
        first.result()
    wait_until(lambda: "could never start" in first.status().reason)
    first.destroy()
    second.destroy()


def test_a_folder_that_nodes_lack_is_named(wrap, tmp_path):
    wrap("sbatch", """sed 's,^cd [^ ]*,cd /nowhere,' | /usr/bin/sbatch "$@"; exit""")
    with skerry.Pool(1) as pool, pytest.raises(skerry.BrokenPool, match="that its nodes share"):
        pool.submit(abs, -1).result()
    with pytest.raises(skerry.AppError, match="that its nodes share"):
        skerry.start({"name": "unseen", "roles": {"web": SLEEPER}})
    skerry.connect("unseen").destroy()


def test_an_address_that_nodes_cannot_reach_is_named():
    pool = skerry.Pool(1, cluster=f"{MANAGED}&address=127.0.0.1")
    with pool, pytest.raises(skerry.BrokenPool, match=r"tried tls:127\.0\.0\.1"):
        pool.submit(abs, -1).result()


def test_the_logistic_example_runs_across_nodes():
    example = Path(__file__).parents[2] / "examples" / "logistic.py"
    command = [sys.executable, "-m", "skerry", "run", f"{example}:main", "3GiB"]  # one to a node
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Partitions are on node1, node2, node3" in ran.stdout
    assert "weights match the one-process fit" in ran.stdout
    assert "restarting the iteration" in ran.stderr
