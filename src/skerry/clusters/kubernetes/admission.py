"""What a role could ever be granted, and whether the API server would take its pods."""

import json
import math
from typing import TYPE_CHECKING

from skerry.clusters.kubernetes import manifests, nodes, patches
from skerry.clusters.kubernetes.api import ApiError
from skerry.clusters.kubernetes.names import Names
from skerry.clusters.kubernetes.parcels import Shipment
from skerry.clusters.kubernetes.standing import TOO_LARGE_FIX
from skerry.model.errors import UsageError
from skerry.model.resources import Host, Resources
from skerry.model.roles import Ask, Limits, Role

if TYPE_CHECKING:
    from skerry.clusters.kubernetes import Kubernetes

_ANY_SIZE = Host("any", capacity=Resources(math.inf, math.inf, math.inf))


def limits(cluster: Kubernetes, role: Role) -> Limits:
    if block := role.managers.get("kubernetes"):
        patches.checked(block, "kubernetes", ("metadata", "spec", "claim"))
        _try_out(cluster, role)
    hosts = () if cluster.grows else nodes.hosts(cluster)
    return Limits("the Kubernetes cluster", hosts or (_ANY_SIZE,), bool(hosts), TOO_LARGE_FIX)


def preview(cluster: Kubernetes, app: str, ask: Ask) -> str:
    import yaml

    builder = manifests.Builder(cluster, names := Names(app), Shipment("amd64"), None)
    errand = manifests.Errand(names.of("keys"), commands=True, lasting=True)
    pod = builder.evaluator(ask, names.of(ask.role), errand)
    for container in pod["spec"]["containers"][:1]:
        container["command"] = ["<Skerry's supervisor>"]
    objects = [{"kind": "Pod", **pod}]
    if ask.holds_data:
        objects.append({"kind": "PersistentVolumeClaim", **builder.data_claim(ask)})
    return yaml.safe_dump_all(json.loads(json.dumps(objects)), sort_keys=False)  # with no aliases


def _try_out(cluster: Kubernetes, role: Role) -> None:
    """Only the server knows what a patch may hold."""
    ask = Ask("trial.0-0", role.name, role.resources, image=role.image, managers=role.managers)
    names = Names("trial")
    builder = manifests.Builder(cluster, names, Shipment("amd64"), None)
    try:
        pod = builder.evaluator(ask, names.of("pod"), manifests.Errand("trial"))
        cluster.api.create("pods", pod, trial=True)
        if role.holds_data:
            cluster.api.create("persistentvolumeclaims", builder.data_claim(ask), trial=True)
    except ApiError as error:
        if not error.may_pass:
            raise UsageError("is refused by Kubernetes", why=error.why, fix=error.fix) from None
