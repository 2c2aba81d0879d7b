"""Deleting an app's data, which only a container on each node can do."""

import asyncio
from collections.abc import Collection
from typing import TYPE_CHECKING

from skerry import yarn
from skerry.clusters.yarn.attaching import attached
from skerry.clusters.yarn.shipping import Shipment
from skerry.model.errors import AppError

if TYPE_CHECKING:
    from skerry.clusters.yarn import Yarn

_SECONDS = 120
_REMOVE = 'test ! -e "$0" || { chmod -R u+rwX "$0"; rm -rf "$0"; }'


async def delete_on_nodes(
    cluster: Yarn, name: str, shipment: Shipment, folder: str, hosts: Collection[str]
) -> None:
    def failure(host: str, why: str) -> AppError:
        home = f"{cluster.session.home}/apps/{name}"
        fix = f"destroy it again when {host} is back; or delete {folder} there, and {home} on HDFS"
        return AppError(f"the data of {name} on {host} was not deleted", why=why, fix=fix)

    nodes = {node.id.host: node for node in await cluster.session.client.nodes()}
    left, running = dict(enumerate(nodes.keys() & hosts)), {}
    async with attached(cluster, f"destroy {name}", shipment) as masters:
        master = await anext(masters)
        await master.register()
        for number, host in left.items():
            node = nodes[host]
            label = min(node.labels, default=None)
            master.request(
                yarn.ContainerRequest(
                    number, yarn.Resource(128), hosts={host: node.rack}, strict=True, label=label
                )
            )
        deadline = asyncio.get_running_loop().time() + _SECONDS
        while left:
            update = await master.allocate()
            for container in update.granted:
                running[container.id] = container.request_id
                command = ["sh", "-c", _REMOVE, f"{folder}/{container.node.host}"]
                await master.nodes.start(container, yarn.Launch(command))
            for status in update.ended:
                if status.id not in running:  # preempted before its grant came, or said twice
                    continue
                host = left.pop(running.pop(status.id))
                if status.exit_status:
                    raise failure(host, status.diagnostics.strip())
            if left and asyncio.get_running_loop().time() > deadline:
                raise failure(min(left.values()), f"no container was granted there in {_SECONDS} s")
            await asyncio.sleep(0.05)
        await master.finish(yarn.FinalStatus.SUCCEEDED)
    if down := sorted(set(hosts) - nodes.keys()):
        raise failure(" and ".join(down), "YARN has no running node of that name")
