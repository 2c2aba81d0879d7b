"""The cluster's nodes, for those who may list them."""

import contextlib
import platform
import re
import time
from typing import TYPE_CHECKING

from skerry.clusters.kubernetes.api import Api, ApiError, Object
from skerry.clusters.kubernetes.names import ZONE_LABEL
from skerry.model.resources import Host, Resources

if TYPE_CHECKING:
    from skerry.clusters.kubernetes import Kubernetes

NO_ZONE = "default"
_FRESH_SECONDS = 60.0
_SCALES = {"": 1, "m": 1e-3, "k": 1e3} | {
    unit + binary: (1024 if binary else 1000) ** power
    for power, unit in enumerate("KMGTPE", 1)
    for binary in ("", "i")
}


def hosts(cluster: Kubernetes) -> tuple[Host, ...]:
    """Empty if they cannot be listed."""
    return tuple(_host(node, cluster.gpu) for node in _nodes(cluster.api))


def architecture(cluster: Kubernetes) -> str:
    """The one that was asked for; or this machine's, if the nodes have it; or else theirs."""
    if cluster.arch:
        return cluster.arch
    ours = "arm64" if platform.machine() in ("arm64", "aarch64") else "amd64"
    theirs = {node["status"]["nodeInfo"]["architecture"] for node in _nodes(cluster.api)}
    if not theirs:  # a Linux machine is probably like its cluster, and a Mac probably is not
        return ours if platform.system() == "Linux" else "amd64"
    return ours if ours in theirs else "arm64" if "arm64" in theirs else "amd64"


def quantity(text: str) -> float:
    match = re.fullmatch(r"([\d.]+(?:[eE][-+]?\d+)?)(\w*)", text)
    return float(match[1]) * _SCALES.get(match[2], 0) if match else 0


def _nodes(api: Api) -> list[Object]:
    asked_at, found = api.server.nodes or (-_FRESH_SECONDS, [])
    if api.server.nodes is None or time.monotonic() - asked_at > _FRESH_SECONDS:
        # The last list will do, or none. The first decides the architecture and the zones.
        with contextlib.suppress(ApiError):
            found = api.listing("nodes", patient=api.server.nodes is None)["items"]
        api.server.nodes = time.monotonic(), found
    return found


def _host(node: Object, gpu: str) -> Host:
    labels, room = node["metadata"].get("labels", {}), node["status"].get("allocatable", {})
    return Host(
        node["metadata"]["name"],
        labels.get(ZONE_LABEL, NO_ZONE),
        frozenset([*labels, *(f"{key}={value}" for key, value in labels.items())]),
        Resources(*(quantity(room.get(key, "0")) for key in ("cpu", "memory", gpu))),
    )
