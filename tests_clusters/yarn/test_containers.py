"""Asking for containers, running things in them, and each way in which they end."""

import asyncio
import io
import json
import sys
import tarfile

import psutil
import pytest
from hadoop import NM1, NM2, NM3, SMALL, VARIANT, attached, hdfs_tokens, on_host, run

from skerry import UsageError
from skerry.yarn import (
    GPU,
    ContainerRequest,
    ContainerState,
    ExitStatus,
    Expanded,
    Hdfs,
    LocalResource,
    NodeState,
    Resource,
    container_priority,
)

AWKWARD = ["", "a b", "it's", '"q"', "$HOME", "`id`", "{{HOME}}", '{"a":{"b":1}}', "\\", "\\n"]
AWKWARD += ["<LOG_DIR>", "<CPS>", "one\ntwo", "é☃", "!*;&|#~"]


async def test_words_and_values_arrive_unchanged(tmp_path):
    script = (
        "import json, os, sys; json.dump([sys.argv[2:], {**os.environ}], open(sys.argv[1], 'w'))"
    )
    environment = {f"V{index}": text for index, text in enumerate(AWKWARD)}
    expanded = Expanded('"$CONTAINER_ID" \\ `x`')
    async with attached() as app:
        container = await app.grant(1)
        command = sys.executable, "-c", script, str(tmp_path / "seen"), *AWKWARD, expanded
        await app.start(container, *command, environment=environment | {"E": expanded})
        status = await app.end_of(container)
    assert status.exit_status == 0, status.diagnostics
    words, variables = json.loads((tmp_path / "seen").read_text())
    assert words == [*AWKWARD, f'"{container.id}" \\ `x`']
    assert {name: variables[name] for name in environment} == environment
    assert variables["E"] == words[-1]


async def test_files_are_downloaded_and_archives_unpacked(folder, tmp_path):
    archive = io.BytesIO()
    (local := tmp_path / "local").write_text("three")
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.add(local, "inner")
    async with Hdfs() as hdfs, attached() as app:
        await hdfs.write(f"{folder}/a file", b"one")
        await hdfs.write(f"{folder}/env.tar.gz", archive.getvalue())
        resources = {
            "file": await hdfs.resource(f"{folder}/a file"),
            "env": await hdfs.resource(f"{folder}/env.tar.gz", unpack=True),
            "local": LocalResource(f"file://{local}", 5, local.stat().st_mtime_ns // 10**6),
        }
        container = await app.grant(1)
        script = 'test "$(cat file env/inner local)" = onethreethree && exit 7'
        tokens = await hdfs_tokens()
        await app.start(container, "sh", "-c", script, resources=resources, tokens=tokens)
        status = await app.end_of(container)
    assert status.exit_status == 7, status.diagnostics


async def test_each_grant_matches_its_request():
    async with attached() as app:
        for id in range(8):
            priority = container_priority(id % 3, located=False)
            app.master.request(ContainerRequest(id, Resource(128 * (1 + id % 4), 2), priority))
        await app.until(lambda: len(app.granted) == 8)
    assert app.registration.counts_vcores == (VARIANT != "yarn-ha")
    for id, container in app.granted.items():
        vcores = 2 if app.registration.counts_vcores else 1
        assert container.resource == Resource(128 * (1 + id % 4), vcores)
        assert container.priority == id % 3 | 1 << 30


@pytest.mark.on("yarn")
async def test_hosts_racks_and_the_blacklist():
    async with attached() as app:
        for id, host in enumerate([NM1, NM2, NM3]):
            assert (await app.grant(id, **on_host(host))).node.host == host
        either = {"gone": "/rack-1", NM3: "/rack-2"}
        assert (await app.grant(3, hosts=either, strict=True)).node.host == NM3
        preferring = await app.grant(4, hosts={"gone": "/rack-9"}, racks=["/rack-8"])
        assert preferring.node.host in (NM1, NM2, NM3)
        for first, barred, left in (10, [NM1, NM3], NM2), (20, ["/rack-1"], NM3):
            app.master.set_blacklist(barred)
            assert {(await app.grant(first + n)).node.host for n in range(4)} == {left}


@pytest.mark.on("yarn")
async def test_a_waiting_strict_request_blocks_no_other_and_can_be_cancelled():
    async with attached() as app:
        whole = await app.grant(1, Resource(4096), **on_host(NM3))
        app.master.request(ContainerRequest(2, Resource(4096), 0, **on_host(NM3)))
        app.master.request(ContainerRequest(3, SMALL, 0, {"gone": "/rack-1"}, strict=True))
        await app.grant(4, priority=container_priority(0, located=False))
        app.master.cancel(2)
        app.master.release(whole.id)
        assert (await app.end_of(whole)).exit_status == ExitStatus.ABORTED
        await app.grant(5, Resource(4096), **on_host(NM3))
        assert set(app.granted) == {1, 4, 5}


@pytest.mark.on("yarn")
async def test_gpus_and_sizes_that_can_never_be_granted():
    async with attached() as app:
        container = await app.grant(1, Resource(128, 1, {GPU: 2}))
        assert (container.node.host, container.resource.others) == (NM1, {GPU: 2})
        for size in Resource(4097), Resource(128, 99), Resource(128, 1, {"yarn.io/fpga": 1}):
            with pytest.raises(UsageError, match="at most 4096 MB"):
                app.master.request(ContainerRequest(2, size))


@pytest.mark.on("yarn")
async def test_labels_and_a_bad_request_among_good_ones():
    await run("yarn", "rmadmin", "-addToClusterNodeLabels", "ssd")
    await run("yarn", "rmadmin", "-replaceLabelsOnNode", f"{NM2}=ssd")
    try:
        async with attached() as app:
            assert [n.labels for n in await app.client.nodes() if n.id.host == NM2] == [("ssd",)]
            for id in range(7):
                app.master.request(ContainerRequest(id, SMALL, label="tape" if id == 4 else "ssd"))
            await app.until(lambda: len(app.granted) == 6 and app.refused)
            assert {container.node.host for container in app.granted.values()} == {NM2}
            assert list(app.refused) == [4]
            assert "tape" in app.refused[4]
    finally:
        await run("yarn", "rmadmin", "-replaceLabelsOnNode", f"{NM2}=")


async def test_starting_twice_and_stopping(tmp_path):
    async with attached() as app:
        container = await app.grant(1)
        pid = await app.start_sleeper(container, tmp_path / "pid")
        await app.start(container, "false")
        assert (await app.master.nodes.status(container)).state is ContainerState.RUNNING
        await app.master.nodes.stop(container)
        assert (await app.end_of(container)).exit_status == ExitStatus.STOPPED_BY_MASTER
        await app.until(lambda: not psutil.pid_exists(pid))


@pytest.mark.on("yarn")
async def test_using_too_much_memory():
    async with attached() as app:
        container = await app.grant(1)
        script = "import time; held = b'x' * 400_000_000; time.sleep(600)"
        await app.start(container, sys.executable, "-c", script)
        assert (await app.end_of(container)).exit_status == ExitStatus.OVER_PHYSICAL_MEMORY


@pytest.mark.on("yarn")
async def test_preemption_is_announced_and_then_carried_out():
    async with attached() as greedy, attached(queue="ml") as owed:
        for id in range(6):
            await greedy.grant(id, Resource(2048))
        await greedy.during(owed.grant(1, Resource(2048)))
        [status] = await greedy.until(lambda: list(greedy.ended.values()))
        assert status.exit_status == ExitStatus.PREEMPTED
        assert status.id in greedy.preempting


@pytest.mark.on("yarn")
async def test_cancelled_heartbeats_lose_nothing():
    async with attached() as app:
        for id in range(10):
            app.master.request(ContainerRequest(id, SMALL))
            heartbeat = asyncio.create_task(app.master.allocate())
            await asyncio.sleep(0)  # it has been sent, and cannot yet have been answered
            heartbeat.cancel()
            await asyncio.wait([heartbeat])
        await app.until(lambda: len(app.granted) == 10)
        assert sorted(app.granted) == list(range(10))


@pytest.mark.on("yarn")
async def test_a_lost_node_and_its_return(tmp_path):
    async with attached() as app:
        container = await app.grant(1, **on_host(NM2))
        await app.start_sleeper(container, tmp_path / "pid")
        await run("cluster", "crash", "nm2")
        try:
            status = await app.end_of(container)
            assert status.exit_status == ExitStatus.ABORTED
            assert "*lost* node" in status.diagnostics
            await app.until(
                lambda: (NM2, NodeState.LOST) in [(n.id.host, n.state) for n in app.nodes]
            )
        finally:
            await run("cluster", "start", "nm2")
        container = await app.grant(2, **on_host(NM2))
        await app.start(container, "true")
        assert (await app.end_of(container)).exit_status == 0
