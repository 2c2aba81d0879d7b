"""Submitting, finding and ending applications, checked against Hadoop's own tools."""

import json
import os
import sys
from pathlib import Path

import pytest
from hadoop import NM1, RACKS, attached, eventually, hdfs_tokens, login, run, submitted

from skerry import UsageError
from skerry.yarn import (
    Application,
    ApplicationId,
    ApplicationState,
    AttemptEnded,
    AuthenticationError,
    Client,
    Expanded,
    FinalStatus,
    Launch,
    RemoteError,
    Resource,
    TokenFile,
)

LIVE = ApplicationState.live()


@pytest.mark.on("yarn")
async def test_the_example_in_the_manual_needs_no_java():
    page = (Path(__file__).parents[2] / "docs/yarn-client.md").read_text()
    example = page.partition("```python")[2].partition("```")[0]
    assert await run(sys.executable, "-c", example, PATH="", JAVA_HOME="") == "exit status 0\n"


async def test_nodes_and_queues():
    async with Client() as client:
        nodes = await client.nodes()
        assert {node.id.host: node.rack for node in nodes} == RACKS
        assert next(n for n in nodes if n.id.host == NM1).capacity.memory_mb == 4096
        queues = {queue.path: queue.capacity for queue in await client.queues()}
        assert queues == {"root.default": 0.5, "root.ml": 0.5}


async def test_hadoop_sees_what_was_submitted_and_how_it_ended():
    async with attached(queue="ml", priority=3, type="skerry", tags=["Shop"]) as app:
        [report] = await app.client.applications(tags=["Shop"], types=["skerry"], states=LIVE)
        assert (report.id, report.user, report.priority) == (app.id, "alice", 3)
        assert (report.host, report.port, report.attempt) == ("localhost", 7, app.master.attempt)
        await app.master.finish(FinalStatus.FAILED, "as planned")
        assert (await app.client.wait(app.id)).final_status is FinalStatus.FAILED
    said = await run("yarn", "application", "-status", str(app.id))
    for line in "Queue : root.ml", "Priority : 3", "Final-State : FAILED", ": as planned":
        assert line in said
    assert "Tracking-URL : http://localhost:7/app" in said


async def test_a_managed_master_restarts_and_keeps_its_container(tmp_path):
    """The first attempt starts a container and dies. The second finds it, running."""
    master = Launch(
        [sys.executable, str(Path(__file__).with_name("restarting_master.py")), str(tmp_path)],
        {name: value for name, value in os.environ.items() if name == "SSL_CERT_FILE"},
        tokens=TokenFile((await hdfs_tokens()).tokens, {"key": bytes(range(256))}),
    )
    application = Application("twice", master, Resource(256), max_attempts=2, keep_containers=True)
    async with Client() as client, submitted(client, application) as report:
        report = await client.wait(report.id)
    assert report.final_status is FinalStatus.SUCCEEDED, report.diagnostics
    assert json.loads(report.diagnostics) == {
        "attempt": 2,
        "container": (tmp_path / "container").read_text(),
        "request_id": 41,
        "role": 5,
        "state": "RUNNING",
        "key": bytes(range(256)).hex(),
        "hdfs_user": "alice",
    }


@pytest.mark.on("yarn")
async def test_logs_can_be_read_after_the_end():
    master = Launch(["echo", "said by", Expanded("$USER")])
    async with Client() as client:
        report = await client.submit(Application("brief", master, max_attempts=1))
        report = await client.wait(report.id)
    assert report.state is ApplicationState.FAILED  # as it never registered

    async def aggregated():
        return "said by alice" in await run("sh", "-c", f"yarn logs -applicationId {report.id}; :")

    assert await eventually(aggregated)


@pytest.mark.on("yarn")
async def test_a_failed_attempt_is_followed_by_another():
    application = Application("idle", Launch(["sleep", "600"]), max_attempts=2)
    async with Client() as client, submitted(client, application) as report:
        report = await client.wait(report.id, lambda r: "launched" in r.diagnostics)
        await client.fail_attempt(report.attempt)
        report = await client.wait(report.id, lambda r: r.attempt.number == 2)
        assert report.state is ApplicationState.ACCEPTED


async def test_a_master_learns_that_it_was_killed():
    async with attached() as app:
        await app.client.kill(app.id, "no longer needed")
        with pytest.raises(AttemptEnded):
            await app.until(lambda: False)
        assert "no longer needed" in (await app.client.report(app.id)).diagnostics


async def test_bad_submissions_say_why_and_leave_nothing_running():
    async with Client() as client:
        with pytest.raises(RemoteError, match=r"(?s)unknown queue: mll.*did you mean 'ml'"):
            await client.submit(Application("lost", Launch(["true"]), queue="mll"))
        with pytest.raises(UsageError, match=r"needs 512000 MB.*the most is 4096 MB"):
            await client.submit(Application("huge", Launch(["true"]), Resource(512_000)))
        with pytest.raises(RemoteError) as raised:
            await client.report(ApplicationId(1, 1))
        assert raised.value.kind == "ApplicationNotFoundException"
        assert await client.applications(states=LIVE) == ()


async def test_one_process_is_several_users_at_once():
    async with (
        attached(credentials=login("alice")) as alice,
        attached(credentials=login("bob")) as bob,
        attached(credentials=login("alice", proxy_user="bob")) as proxied,
    ):
        users = [(await app.client.report(app.id)).user for app in (alice, bob, proxied)]
        assert users == ["alice", "bob", "bob"]
    async with Client(credentials=login("bob", proxy_user="alice")) as client:
        with pytest.raises(AuthenticationError, match="not allowed to impersonate alice"):
            await client.nodes()


@pytest.mark.on("yarn")
async def test_distributed_shell_runs_here_and_is_seen_by_the_client():
    sizes = "-master_memory", "512", "-container_memory", "128", "-num_containers", "2"
    await run("yarn", "distributed-shell", "-appname", "peer", "-shell_command", "true", *sizes)
    async with Client() as client:
        [report] = [r for r in await client.applications() if r.name == "peer"]
    assert report.final_status is FinalStatus.SUCCEEDED
