"""What is particular to Skerry's apps on Mesos. The conformance suite has the rest."""

import asyncio
import contextlib
import os
import signal
import subprocess
import uuid

import psutil
import pytest
from support import MANAGED, SLEEPER, alive, instances, pids, wait_until

import skerry
from skerry import mesos

MASTER = os.environ.get("MESOS_MASTER", "")


@pytest.fixture
def service(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with contextlib.ExitStack() as apps:

        def start(cluster=None, wait=True, **roles):
            spec = {"name": f"a{uuid.uuid4().hex[:8]}", "roles": roles}
            app = skerry.start(spec, cluster, wait=wait)
            apps.callback(app.destroy)
            return app

        yield start


@pytest.fixture(scope="module")
def _home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SKERRY_HOME", str(tmp_path_factory.mktemp("home")))
        yield


pytestmark = pytest.mark.usefixtures("_home")


def operator(kind, payload=None):
    async def ask():
        async with mesos.Master(MASTER) as master:
            return await master.call(kind, payload)

    return asyncio.run(ask())


def framework(app):
    found = operator("GET_FRAMEWORKS").get("frameworks", ())
    return next((each for each in found if each["framework_info"]["name"] == app.name), None)


def test_a_satisfied_service_leaves_the_offers_to_others_and_revives_to_grow(service):
    async def hosts_offered():
        agents = set()
        async with mesos.SchedulerClient({"name": "other"}, MASTER) as client, asyncio.timeout(20):
            async for event in client:
                for offer in event.get("offers", {}).get("offers", ()):
                    agents.add(offer["agent_id"]["value"])
                if len(agents) == 3:
                    assert not (await asyncio.to_thread(framework, app)).get("offers")
                    return await client.teardown()

    app = service(web=SLEEPER | {"instances": 2})
    asyncio.run(hosts_offered())
    app.flex("web", "+1", timeout=10)
    app.stop()
    wait_until(lambda: not framework(app))


def test_ports_and_a_roles_block_reach_its_task(service):
    labels = {"labels": [{"key": "team", "value": "$(reboot)"}]}
    app = service(web=SLEEPER | {"ports": ["http"], "mesos": {"labels": labels}})
    [task] = [each for each in operator("GET_TASKS")["tasks"] if each["name"].startswith("web.0")]
    [span] = [each["ranges"]["range"] for each in task["resources"] if each["name"] == "ports"]
    port = instances(app, "web")[0].ports["http"]
    assert (span, task["labels"]) == ([{"begin": port, "end": port}], labels)
    assert "PRIVATE KEY" not in str(operator("GET_STATE"))


def test_a_service_keeps_its_pids_through_a_restarted_master(service):
    app = service(web=SLEEPER | {"instances": 2})
    before = pids(app, "web")
    subprocess.run(["cluster", "kill", "master"], check=True)
    subprocess.run(["cluster", "start", "master"], check=True)
    app.flex("web", 3)
    assert pids(app, "web")[:2] == before


def test_a_task_that_has_no_work_yet_outlasts_a_change_of_driver(service):
    late = SLEEPER | {"ports": ["p"], "cpus": 5, "instances": 4}  # one more than there is room for
    app = service(wait=False, held=SLEEPER | {"env": {"LATE": "${roles.late.p}"}}, late=late)
    wait_until(lambda: "address" in (instances(app, "held")[0].reason or ""))
    before = instances(app, "held")[0].container
    os.kill(app.status().driver.pid, signal.SIGKILL)
    app.flex("late", 1)
    app.wait_ready()
    assert instances(app, "held")[0].container == before


def lose_driver_and_keeper(app):
    driver = psutil.Process(app.status().driver.pid)
    for process in driver.parent(), driver:
        process.kill()
    wait_until(lambda: "no driver" in (app.status().reason or ""))


def test_a_driver_whose_task_is_lost_is_replaced_by_the_next_command(service):
    app = service(web=SLEEPER)
    [before] = pids(app, "web")
    lose_driver_and_keeper(app)
    app.flex("web", 2)
    assert pids(app, "web")[0] == before


def test_an_app_whose_framework_was_removed_says_so_and_registers_anew(service, caplog):
    app = service(web=SLEEPER)
    [before], id = pids(app, "web"), framework(app)["framework_info"]["id"]
    lose_driver_and_keeper(app)
    operator("TEARDOWN", {"framework_id": id})
    wait_until(lambda: not alive(before))
    app.start()
    assert "registers anew" in caplog.text
    assert framework(app)["framework_info"]["id"] != id
    assert alive(*pids(app, "web"))


@contextlib.contextmanager
def no_offers():
    """Another framework holds all that there is."""
    client = mesos.SchedulerClient({"name": "hoarder"}, MASTER)

    async def hoard():
        await client.__aenter__()
        agents = set()
        async for event in client:
            offered = event.get("offers", {}).get("offers", ())
            agents |= {offer["agent_id"]["value"] for offer in offered}
            if len(agents) == 3:
                return

    wait_until(lambda: not operator("GET_TASKS").get("tasks"))
    with asyncio.Runner() as runner:
        runner.run(hoard())
        try:
            yield
        finally:
            runner.run(client.teardown())


def waiting_processes(app):
    lines = (each.info["cmdline"] or () for each in psutil.process_iter(["cmdline"]))
    return [line for line in lines if app.name in line and "mesos.placing" in str(line)]


def test_a_start_need_not_wait_for_an_offer_and_can_be_stopped_or_fail_later():
    def start(name, options=""):
        spec = {"name": name, "roles": {"web": SLEEPER}}
        app = skerry.start(spec, MANAGED + options, wait=False)
        apps.callback(app.destroy)
        return app

    with contextlib.ExitStack() as apps:
        with no_offers():
            late, stopped, bad = start("late"), start("stopped"), start("bad", "&user=nosuch")
            assert (late.status().state, len(waiting_processes(late))) == ("starting", 1)
            with pytest.raises(TimeoutError, match="Mesos has offered the role"):
                late.wait_ready(0)
            with pytest.raises(skerry.AppError, match="already running"):
                start("late")
            stopped.stop()
            wait_until(lambda: not (framework(stopped) or waiting_processes(stopped)))
        wait_until(lambda: late.status().state == "running")
        wait_until(lambda: bad.status().state == "failed")
        assert "No such user" in bad.status().reason
        assert stopped.status().state == "stopped"
        wait_until(lambda: not (waiting_processes(late) or waiting_processes(bad)))
        assert not framework(bad)


def test_an_instance_has_its_grace_when_its_agent_is_drained_but_not_from_force(service, tmp_path):
    slow = f"trap 'sleep $pause; touch {tmp_path}/saved; exit' TERM; pause=600; "
    slow += f"mkdir {tmp_path}/first && pause=4; touch {tmp_path}/$pause; sleep 600 & wait"
    app = service(db={"command": slow, "stop": {"grace": "10m"}})
    wait_until((tmp_path / "4").exists)
    [task] = [each for each in operator("GET_TASKS")["tasks"] if each["name"].startswith("db.0")]
    operator("DRAIN_AGENT", agent := {"agent_id": task["agent_id"]})
    try:
        wait_until((tmp_path / "saved").exists)
        app.start()  # the driver may have been there too
        wait_until((tmp_path / "600").exists)
        [pid] = pids(app, "db")
        app.stop(force=True)
        wait_until(lambda: not alive(pid))
    finally:
        wait_until(lambda: "'DRAINED'" in str(operator("GET_AGENTS")))
        operator("REACTIVATE_AGENT", agent)


@pytest.mark.parametrize(("deaths", "state"), [(1, "finished"), (2, "failed")])
def test_a_function_with_restarts_leaves_nothing_however_it_ends(deaths, state):
    async def main(driver):
        [evaluator] = await driver.request(1)
        print(await evaluator.run(os.getpid), flush=True)
        if driver.attempt <= deaths:
            os.kill(os.getpid(), signal.SIGKILL)

    app = skerry.submit(main, restarts=1)
    try:
        wait_until(lambda: app.status().state == state)
        [worker] = {int(line.text) for line in app.logs() if line.text.isdigit()}
        wait_until(lambda: not (framework(app) or alive(worker)))
    finally:
        app.destroy()


def test_a_pool_finishes_when_its_supervisor_is_killed():
    with skerry.Pool(1, retries=0) as pool:
        os.kill(pool.submit(os.getppid).result(), signal.SIGKILL)
        assert list(pool.map(abs, range(-50, 0))) == list(range(50, 0, -1))


@pytest.mark.parametrize(
    ("cluster", "role", "complaint"),
    [
        (f"{MANAGED}&roles=a b", {}, "(?i)role"),
        (f"{MANAGED}&driver_memory=1TiB", {}, "the driver can never be placed"),
        (f"{MANAGED}&user=nosuch", {}, "No such user"),
        (MANAGED, {"mesos": {"command": {}}}, "cannot set mesos.command"),
        ("mesos://no_such:host", {}, "not a Mesos master"),
    ],
)
def test_bad_input_leaves_nothing(cluster, role, complaint):
    with pytest.raises(skerry.SkerryError, match=complaint):
        skerry.start({"name": "refused", "roles": {"web": SLEEPER | role}}, cluster)
    assert "refused" not in [app.name for app in skerry.apps()]
    assert "refused" not in str(operator("GET_FRAMEWORKS").get("frameworks"))


@pytest.mark.secure
def test_credentials_tls_and_roles(service, tmp_path):
    principal, secret = os.environ["SKERRY_MESOS_CREDENTIAL"].split(":")
    (file := tmp_path / "secret").write_bytes(f"\ufeff{secret}\r\n".encode())
    access = f"principal={principal}&secret_file={file}"
    cluster = f"{MANAGED}&{access}&ca_file={os.environ['SKERRY_MESOS_CERTIFICATE']}"
    app = service(f"{cluster}&roles=web,batch", web=SLEEPER)
    assert secret not in str(app.status())
    with pytest.raises(skerry.SkerryError, match="nobody"):
        skerry.Pool(1, cluster=f"{cluster}&roles=nobody")
    with pytest.raises(skerry.SkerryError, match="refused the credentials"):
        skerry.Pool(1)
