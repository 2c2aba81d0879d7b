"""Helpers for tests on the cluster that `tools/with-cluster` has started."""

import asyncio
import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from skerry.yarn import (
    Application,
    ApplicationMaster,
    Client,
    ContainerRequest,
    Credentials,
    Hdfs,
    Launch,
    Resource,
    TokenFile,
)

VARIANT = os.environ.get("SKERRY_CLUSTER_VARIANT")
RACKS = {"127.0.0.11": "/rack-1", "127.0.0.12": "/rack-1", "127.0.0.13": "/rack-2"}
NM1, NM2, NM3 = RACKS
SMALL = Resource(128)
LEND_TOKENS = """
cp "$HADOOP_TOKEN_FILE_LOCATION" "$0.new" && mv "$0.new" "$0"
while [ -e "$0" ]; do sleep 0.2; done
"""


async def run(*command, **variables):
    """The output of `cluster`, `yarn`, `hdfs` or any other command, which must succeed."""
    env = os.environ | variables
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


async def eventually(check, seconds=40):
    """The first true value of an async function."""
    async with asyncio.timeout(seconds):
        while not (value := await check()):
            await asyncio.sleep(0.02)
    return value


def login(user, **more):
    if VARIANT == "yarn-kerberos":
        keytab = f"{os.environ['SKERRY_KEYTABS']}/{user}.keytab"
        return Credentials(principal=user, keytab=keytab, **more)
    return Credentials(user=user, **more)


async def hdfs_tokens():
    async with Hdfs() as hdfs:
        token = await hdfs.delegation_token(renewer="yarn")
    return TokenFile((token,) if token else ())


@contextlib.asynccontextmanager
async def submitted(client, application):
    report = await client.submit(application)
    try:
        yield report
    finally:
        await client.kill(report.id)


class App:
    """A registered application, with everything that it has been told."""

    def __init__(self, client, master, registration):
        self.client, self.master, self.registration = client, master, registration
        self.id = master.attempt.application
        self.granted, self.ended, self.refused = {}, {}, {}
        self.nodes, self.preempting = [], set()

    async def until(self, condition, seconds=40):
        async def heartbeat():
            update = await self.master.allocate()
            for container in update.granted:
                assert container.request_id not in self.granted
                self.granted[container.request_id] = container
            self.ended |= {status.id: status for status in update.ended}
            self.refused |= update.refused
            self.nodes += update.nodes
            self.preempting.update(update.preempting)
            return condition()

        return await eventually(heartbeat, seconds)

    async def during(self, awaitable):
        """Keep up the heartbeat while something slow happens."""
        task = asyncio.ensure_future(awaitable)
        await self.until(task.done)
        return task.result()

    async def grant(self, id, resource=SMALL, **options):
        self.master.request(ContainerRequest(id, resource, **options))
        return await self.until(lambda: self.granted.get(id))

    async def end_of(self, container):
        return await self.until(lambda: self.ended.get(container.id))

    async def start(self, container, *command, **options):
        await self.master.nodes.start(container, Launch(command, **options))

    async def start_sleeper(self, container, pid_file):
        """Start a process that never ends, and return its id."""
        await self.start(container, "sh", "-c", 'echo $$ > "$0"; exec sleep 600', str(pid_file))
        return int(await self.until(lambda: pid_file.exists() and pid_file.read_text()))


@contextlib.asynccontextmanager
async def attached(config=None, credentials=None, **options):
    """An application whose master is this process."""
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(config, credentials))
        if client.config.uses_kerberos and not client.credentials.proxy_user:
            # It cannot be unmanaged, so a managed master lends its token and waits.
            file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "tokens")
            stand_in = Launch(["sh", "-c", LEND_TOKENS, str(file)])
            application = Application("test", stand_in, SMALL, **options)
            await stack.enter_async_context(submitted(client, application))
            await eventually(lambda: asyncio.to_thread(file.exists))
            tokens = TokenFile.from_bytes(file.read_bytes()).tokens
            master = ApplicationMaster(config, Credentials(tokens=tokens))
        else:
            application = Application("test", **options)
            report = await stack.enter_async_context(submitted(client, application))
            master = await client.unmanaged_master(report.id)
        await stack.enter_async_context(master)
        yield App(client, master, await master.register("localhost", 7, "http://localhost:7/app"))


def on_host(host):
    return {"hosts": {host: RACKS[host]}, "strict": True}
