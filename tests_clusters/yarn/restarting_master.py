"""A managed ApplicationMaster that dies once, and then reports what it finds."""

import asyncio
import json
import os
import sys
from pathlib import Path

from skerry import yarn


async def first_attempt(master, folder):
    priority = yarn.container_priority(5, located=False)
    master.request(yarn.ContainerRequest(41, yarn.Resource(128), priority))
    while not (granted := (await master.allocate()).granted):
        await asyncio.sleep(0.02)
    note = folder / "container"
    script = 'printf %s "$CONTAINER_ID" > "$0"; exec sleep 600'
    await master.nodes.start(granted[0], yarn.Launch(["sh", "-c", script, str(note)]))
    while not note.exists():
        await asyncio.sleep(0.02)
    sys.exit(1)


async def main():
    async with yarn.ApplicationMaster() as master, yarn.Hdfs() as hdfs:
        recovered = (await master.register()).recovered
        if master.attempt.number == 1:
            await first_attempt(master, Path(sys.argv[1]))
        [container] = recovered
        path = f"/{master.attempt}"
        await hdfs.write(path, b"")
        found = {
            "attempt": master.attempt.number,
            "container": str(container.id),
            "request_id": container.request_id,
            "role": yarn.role_of(container.priority),
            "state": (await master.nodes.status(container)).state.name,
            "key": yarn.container_tokens().secrets["key"].hex(),
            "hdfs_user": (await hdfs.status(path)).owner,
        }
        await master.finish(yarn.FinalStatus.SUCCEEDED, json.dumps(found))


os.environ["HADOOP_USER_NAME"] = os.environ["USER"]  # without Kerberos, all run as the node's user
asyncio.run(main())
