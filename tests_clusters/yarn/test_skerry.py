"""What is particular to Skerry on YARN. The conformance suite has the rest."""

import asyncio
import contextlib
import os
import subprocess
import threading
import uuid

import pytest
from hadoop import NM2, RACKS
from support import SLEEPER, alive, instances, logged, pids, wait_until

import skerry
from skerry import yarn

SMALL = {"memory": "256MiB", "driver_memory": "256MiB"}


@pytest.fixture(autouse=True)
def _own_home(monkeypatch, tmp_path):
    monkeypatch.setenv("SKERRY_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start():
    with contextlib.ExitStack() as apps:

        def start(cluster=None, **roles):
            app = skerry.start({"name": f"a{uuid.uuid4().hex[:8]}", "roles": roles}, cluster)
            apps.callback(app.destroy)
            return app

        yield start


def ask(question):
    async def asking():
        async with yarn.Client() as client:
            return await question(client)

    return asyncio.run(asking())


def applications():
    return sorted(ask(lambda client: client.applications()), key=lambda each: each.started_ms)


def cluster(*words):
    subprocess.run(["cluster", *words], check=True)


@pytest.mark.on("yarn")
def test_options_reach_yarn_and_the_containers():
    def look():
        names = "GREETING", "HADOOP_CONF_DIR", "CLASSPATH"
        return skerry.current_task().heap_mb, *(os.environ[name] for name in names)

    async def main(driver):
        [evaluator] = await driver.request(1, memory="512MiB")
        return driver.settings, await evaluator.run(look)

    options = {"queue": "ml", "priority": 3, "memory_slack": 0.1}
    chosen = skerry.Yarn(**options, providers=[lambda: {"GREETING": "hi"}])
    settings, (heap_mb, greeting, folder, class_path) = skerry.run(main, cluster=chosen)
    assert (settings, heap_mb, greeting) == ({"GREETING": "hi"}, 460, "hi")
    assert os.path.exists(f"{folder}/yarn-site.xml")
    assert folder in class_path.split(":")
    last = applications()[-1]
    assert (last.queue, last.priority, last.final_status.name) == ("root.ml", 3, "SUCCEEDED")


@pytest.mark.on("yarn")
def test_a_second_run_uploads_nothing():
    def cached_after_a_run():
        with skerry.Pool(1, cluster=(chosen := skerry.Yarn(**SMALL))) as pool:
            assert pool.submit(abs, -1).result() == 1
        session = chosen.session
        return session.run(session.hdfs.list(f"{session.home}/cache"))

    assert cached_after_a_run() == cached_after_a_run() != []


@pytest.mark.on("yarn")
@pytest.mark.parametrize(
    ("options", "memory", "complaint"),
    [
        ({"queue": "mll"}, None, r"(?s)mll.*ml"),
        ({}, "500GiB", "memory=4GiB"),
        ({"providers": [lambda: {"A": "1"}, lambda: {"A": "2"}]}, None, "both set A"),
    ],
)
def test_bad_input_leaves_no_application(options, memory, complaint):
    before = len(applications())
    with pytest.raises(skerry.SkerryError, match=complaint):
        skerry.Pool(1, cluster=skerry.Yarn(**options), memory=memory).shutdown()
    assert len(applications()) == before


@pytest.mark.on("yarn")
def test_a_kill_from_outside_ends_a_wait_with_the_diagnostics():
    async def main(driver):
        await driver.request(1, hosts=[NM2])
        waiting = asyncio.ensure_future(driver.request(1, memory="4GiB", hosts=[NM2]))
        mine = (await asyncio.to_thread(applications))[-1]
        await asyncio.to_thread(ask, lambda client: client.kill(mine.id, "by the operator"))
        await waiting

    with pytest.raises(skerry.SkerryError, match="by the operator"):
        skerry.run(main)


@pytest.mark.on("yarn")
def test_a_detached_app_ends_with_its_status_and_keeps_its_log(start):
    app = start(job={"command": "echo done", "restart": "never"})
    app.result()
    application = applications()[-1].id
    last = ask(lambda client: client.wait(application))
    assert (last.name, last.final_status.name, logged(app)) == (app.name, "SUCCEEDED", ["done"])


@pytest.mark.on("yarn-ha")
def test_a_service_keeps_its_pids_through_a_failover(start):
    # Unpacking an environment would take longer than this variant lets a master be silent.
    app = start(skerry.Yarn(environment="shared", **SMALL), web=SLEEPER | {"instances": 2})
    before, driver = pids(app, "web"), app.status().driver.pid
    cluster("failover")
    app.flex("web", "+1")
    assert (pids(app, "web")[:2], app.status().driver.pid) == (before, driver)
    assert [each.state for each in instances(app, "web")] == ["ready"] * 3
    assert all(map(alive, before))


@pytest.mark.on("yarn")
def test_a_pool_finishes_through_a_lost_node(tmp_path):
    def task(i):
        if i == 100 and not (tmp_path / "victim").exists():
            (tmp_path / "victim.new").write_text(os.environ["NM_HOST"])
            (tmp_path / "victim.new").rename(tmp_path / "victim")
            threading.Event().wait()
        return i * i

    with skerry.Pool(2) as pool:
        results = pool.map(task, range(1000))
        wait_until((tmp_path / "victim").exists, seconds=120)
        node = f"nm{list(RACKS).index((tmp_path / 'victim').read_text()) + 1}"
        cluster("crash", node)
        try:
            assert list(results) == [i * i for i in range(1000)]
        finally:
            cluster("start", node)


@pytest.mark.on("yarn-kerberos")
def test_a_pool_runs_for_a_proxy_user_with_a_token_for_hdfs():
    def write():
        async def owner():
            async with yarn.Hdfs() as hdfs:
                await hdfs.write(path := f"/test-{uuid.uuid4().hex}", b"")
                return (await hdfs.status(path)).owner

        return os.path.exists(os.environ.get("KRB5CCNAME", "")), asyncio.run(owner())

    env = {"SSL_CERT_FILE": os.environ["SSL_CERT_FILE"]}
    with skerry.Pool(1, cluster=skerry.Yarn(proxy_user="bob", **SMALL), env=env) as pool:
        assert pool.submit(write).result() == (False, "bob")
    assert applications()[-1].user == "bob"


@pytest.mark.on("yarn-kerberos")
@pytest.mark.parametrize("with_keytab", [False, True])
def test_a_service_says_when_it_expires_unless_it_has_a_keytab(start, caplog, with_keytab):
    login = {"principal": "alice", "keytab": f"{os.environ['SKERRY_KEYTABS']}/alice.keytab"}
    app = start(skerry.Yarn(**SMALL, **login if with_keytab else {}), web=SLEEPER)
    app.flex("web", 2)
    assert [each.state for each in instances(app, "web")] == ["ready"] * 2
    assert ("tokens expire" in caplog.text) != with_keytab
