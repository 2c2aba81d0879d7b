"""The pods, claims, Services and Jobs that Skerry asks for. Nothing here does I/O."""

import itertools
import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from skerry.clusters.kubernetes import boot
from skerry.clusters.kubernetes.api import Object
from skerry.clusters.kubernetes.names import (
    INSTANCE_LABEL,
    ROLE_LABEL,
    RUN_VARIABLE,
    SPREAD_LABEL,
    ZONE_LABEL,
    Names,
    safe,
)
from skerry.clusters.kubernetes.nodes import NO_ZONE
from skerry.clusters.kubernetes.parcels import DRIVER_KIT, KIT, Parcel, Shipment
from skerry.clusters.kubernetes.patches import merge
from skerry.clusters.kubernetes.standing import MAIN
from skerry.model.resources import MIB, Resources
from skerry.model.roles import Ask, Where
from skerry.staging import depot, hook, lending, startup
from skerry.wire.handshake import python_version

if TYPE_CHECKING:
    from skerry.clusters.kubernetes import Kubernetes

DATA = "/skerry-data"
EVERYWHERE = "0.0.0.0"  # where a detached driver listens: tunnels come in on the loopback
GRACE_SECONDS = 15
_BOOT = Path(boot.__file__).read_text("utf-8")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_LENT = f"{boot.ROOT}/skerry-lent"
_USER = 65532
_UNPRIVILEGED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": _USER,
    "runAsGroup": _USER,
    "fsGroup": _USER,
    "fsGroupChangePolicy": "OnRootMismatch",  # databases check their files' modes
    "seccompProfile": {"type": "RuntimeDefault"},
}
_HELPER_CPUS = 0.1  # what a driver or a depot is sure of; it may use a whole one
# By default a pod stays on a dead node for five minutes.
_IMPATIENT = [
    {"key": f"node.kubernetes.io/{state}", "operator": "Exists", "effect": "NoExecute"}
    | {"tolerationSeconds": 20}
    for state in ("not-ready", "unreachable")
]


class Errand(Struct, frozen=True):
    """What all of one driver's evaluators have in common."""

    invitation: str  # the name of the Secret
    commands: bool = False
    lasting: bool = False
    called: bool = False  # they cannot reach the driver, so it calls them


class Builder:
    def __init__(
        self, cluster: Kubernetes, names: Names, shipment: Shipment, run: Object | None
    ) -> None:
        self._cluster, self._names, self._shipment, self._run = cluster, names, shipment, run

    def evaluator(self, ask: Ask, name: str, errand: Errand, files: Parcel | None = None) -> Object:
        shipment = self._shipment
        unused = {DRIVER_KIT, *((hook.PYTHON, hook.PACKAGES) if ask.image else ())}
        parcels = [
            each for each in (*shipment.parcels, files) if each and each.folder not in unused
        ]
        program = "command_child" if errand.commands else "worker"
        call = "skerry.evaluator.on_kubernetes", program, f"{boot.GIVEN}/invitation"
        port = inlet_port(name) * errand.called
        spec = self._spec(parcels, call, self._cluster.sized(ask.resources), port, ask.image)
        spec["volumes"][1]["projected"]["sources"].append({"secret": {"name": errand.invitation}})
        metadata = self._names.metadata(name, "evaluator", self._run)
        metadata["labels"][ROLE_LABEL] = safe(ask.role)
        spec["terminationGracePeriodSeconds"] += max(math.ceil(ask.grace_seconds) - 10, 0)
        if has_service(ask) or ask.holds_data:
            metadata["labels"][INSTANCE_LABEL] = self.instance(ask)
        if ask.holds_data:
            spec = merge(spec, _mounting(self.instance(ask)))
        elif not errand.lasting:
            spec["tolerations"] = _IMPATIENT
        if ask.spread:
            domain = ZONE_LABEL if ask.spread == "rack" else "kubernetes.io/hostname"
            # Only pods that are spread too. The scheduler is slow to notice room for any other.
            metadata["labels"] |= (peers := {SPREAD_LABEL: self._names.of(ask.role)})
            apart = [{"topologyKey": domain, "labelSelector": {"matchLabels": peers}}]
            spec["affinity"] = {"podAntiAffinity": {_REQUIRED: apart}}
        own = {key: value for key, value in _block(ask).items() if key != "claim"}
        pod = merge(merge({"metadata": metadata, "spec": spec}, self._cluster.pod), own)
        return _confined(pod, ask.where)

    def data_claim(self, ask: Ask) -> Object:
        """It has no owner, so that only `destroy` can cost the data."""
        claim = self._claim(self.instance(ask), "data", None, self._cluster.data_bytes)
        return dict(merge(claim, {"spec": _block(ask).get("claim", {})}))

    def service(self, ask: Ask, record: Object | None) -> Object:
        """Data may hold its peers' addresses, so those last as long as it does."""
        assert self._run
        instance = self.instance(ask)
        name = instance if ask.holds_data else safe(f"{instance}-{self._run['uid'][:5]}")
        metadata = self._names.metadata(name, "address", record if ask.holds_data else self._run)
        return _service(metadata, {INSTANCE_LABEL: instance}, [n for _, n in ports_of(ask)])

    def driver(self, cluster: str, account: str, *, function: bool) -> Object:
        """The template of its pod. A spec's driver runs none of the user's code."""
        kits = KIT, DRIVER_KIT
        parcels = [each for each in self._shipment.parcels if function or each.folder in kits]
        call = "skerry.services.detached", self._names.app, cluster
        spec = self._helper(parcels, call, self._cluster.driver_memory_bytes)
        spec |= {"serviceAccountName": account, "automountServiceAccountToken": True}
        uid = _field(RUN_VARIABLE, "metadata.labels['batch.kubernetes.io/controller-uid']")
        spec["containers"][0]["env"].append(uid)
        return {"metadata": self._template_metadata("driver"), "spec": spec}

    def depot(self, parcel: Parcel, keeper: Object) -> tuple[Object, Object, Object]:
        """Its claim, its Service and the template of its pod."""
        names, name = self._names, parcel.name
        kit = [each for each in self._shipment.parcels if each.folder == KIT]
        call = depot.__name__, f"{boot.GIVEN}/server", f"{DATA}/archive"
        spec = merge(self._helper(kit, call, 128 * MIB), _mounting(name))
        spec["volumes"][1]["projected"]["sources"].append({"secret": {"name": name}})
        metadata = self._template_metadata("depot")
        metadata["labels"][INSTANCE_LABEL] = name
        return (
            self._claim(name, "code", keeper, parcel.size_bytes * 5 // 4 + 1024 * MIB),
            _service(names.metadata(name, "code", keeper), {INSTANCE_LABEL: name}, [depot.PORT]),
            {"metadata": metadata, "spec": spec},
        )

    def _template_metadata(self, part: str) -> Object:
        return dict(
            merge({"labels": self._names.labels(part)}, self._cluster.pod.get("metadata", {}))
        )

    def _helper(self, parcels: Sequence[Parcel], call: Sequence[str], memory_bytes: int) -> Object:
        """A pod of a Job. Restarting in place is quicker than a Job's replacement."""
        spec = self._spec(parcels, call, Resources(1, memory_bytes))
        spec["containers"][0]["resources"]["requests"]["cpu"] = _HELPER_CPUS
        spec |= {"restartPolicy": "OnFailure", "tolerations": _IMPATIENT}
        return dict(merge(spec, self._cluster.pod.get("spec", {})))

    def _spec(
        self,
        parcels: Sequence[Parcel],
        call: Sequence[str],
        resources: Resources,
        port: int = 0,
        image: str = "",
    ) -> Object:
        size: Object = {"cpu": f"{max(round(resources.cpus * 1000), 1)}m"}
        size |= {"memory": _bytes(resources.memory_bytes)}
        size |= {self._cluster.gpu: int(resources.gpus)} if resources.gpus else {}
        volumes = {
            boot.ROOT: {"name": "skerry", "emptyDir": {}},
            boot.GIVEN: {"name": "skerry-given", "projected": _projection(parcels)},
            "/dev/shm": {
                "name": "shm",
                "emptyDir": {"medium": "Memory", "sizeLimit": size["memory"]},
            },
        }
        main = {
            "name": MAIN,
            "image": image or self._cluster.image,
            "command": [
                *(lending.command(_LENT) if image else ["python3"]),
                *_boot(parcels, call, port),
            ],
            "workingDir": boot.ROOT,
            "env": [
                _field("SKERRY_POD", "metadata.name"),
                _field("SKERRY_POD_IP", "status.podIP"),
                # The image has no account for this user, so programs need to be told these.
                {"name": "HOME", "value": boot.ROOT},
                {"name": "USER", "value": "skerry"},
                {"name": "SKERRY_HOME", "value": f"{boot.ROOT}/.state"},
            ],
            "resources": {"requests": dict(size), "limits": size},
            "volumeMounts": [{"name": v["name"], "mountPath": path} for path, v in volumes.items()],
            "securityContext": _UNPRIVILEGED,
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        lender = main | {"name": "lend-python", "image": self._cluster.image}
        lender["command"] = ["python3", *_boot(parcels, [lending.__name__, _LENT], 0)]
        return {
            "containers": [main],
            "initContainers": [lender] if image else [],
            "volumes": list(volumes.values()),
            "restartPolicy": "Never",
            "nodeSelector": {
                "kubernetes.io/os": "linux",
                "kubernetes.io/arch": self._shipment.arch,
            },
            "securityContext": _RESTRICTED,
            "shareProcessNamespace": True,  # so that nothing of ours is process 1, deaf to signals
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": GRACE_SECONDS,
        }

    def _claim(self, name: str, part: str, owner: Object | None, size_bytes: int) -> Object:
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": _bytes(size_bytes)}},
            "storageClassName": self._cluster.storage_class,
        }
        return {"metadata": self._names.metadata(name, part, owner), "spec": spec}

    def instance(self, ask: Ask) -> str:
        index = ask.container.rpartition(".")[2].partition("-")[0]
        return self._names.of(ask.role, index)


def job(metadata: Object, template: Object, **spec: object) -> Object:
    """One that is tried for ever, and deleted as soon as it has ended."""
    lasting = {"backoffLimit": 2**31 - 1, "ttlSecondsAfterFinished": 0}
    return {"metadata": metadata, "spec": {"template": template, **lasting, **spec}}


def never_run(cluster: Kubernetes) -> Object:
    """A template for a Job with no pods, which admission policies judge all the same."""
    size = {"cpu": "10m", "memory": "64Mi"}
    main: Object = {"name": MAIN, "image": cluster.image, "securityContext": _UNPRIVILEGED}
    main["resources"] = {"requests": size, "limits": size}
    spec = {"restartPolicy": "Never", "containers": [main], "securityContext": _RESTRICTED}
    return dict(merge({"spec": spec}, cluster.pod))


def has_service(ask: Ask) -> bool:
    """One address cannot stand for two containers, of which only one may be ready."""
    return bool(ask.ports) and not ask.overlaps


def ports_of(ask: Ask) -> tuple[tuple[str, int], ...]:
    """A pod has every port to itself, so each name can always have the same number."""
    chosen = dict(ask.ports)
    for name in sorted(name for name, fixed in ask.ports if not fixed):
        first = zlib.crc32(name.encode())
        numbers = (20_000 + (first + step) % 10_000 for step in itertools.count())
        chosen[name] = next(number for number in numbers if number not in chosen.values())
    return tuple(chosen.items())


def inlet_port(pod: str) -> int:
    """Above the ports of outgoing connections, and varied in case pods share a host's network."""
    return 61_000 + zlib.crc32(pod.encode()) % 4000


def _boot(parcels: Sequence[Parcel], call: Sequence[str], port: int) -> list[str]:
    folders = [parcel.folder for parcel in parcels]
    order = {
        "version": python_version(),
        "inlet_port": port,
        "paths": [folder for folder in (DRIVER_KIT, KIT, hook.MODULES) if folder in folders],
        "parcels": [(parcel.folder, parcel.parts, parcel.depot) for parcel in parcels],
        "launcher": [*startup.SHIPPED_COMMAND] if hook.PYTHON in folders else [],
        "call": [*call],
    }
    return ["-c", _BOOT + f"main(**{order!a})".replace("$", r"\x24")]  # a kubelet expands $(NAME)


def _projection(parcels: Sequence[Parcel]) -> Object:
    files = [
        (name, "part", f"{parcel.folder}.{number}")
        for parcel in parcels
        for number, name in enumerate(parcel.part_names)
    ]
    files += [(each.name, "reader", f"{each.folder}.reader") for each in parcels if each.depot]
    sources = [{"secret": {"name": n, "items": [{"key": k, "path": p}]}} for n, k, p in files]
    return {"sources": sources, "defaultMode": 0o400}


def _mounting(claim: str) -> Object:
    return {
        "volumes": [{"name": "skerry-data", "persistentVolumeClaim": {"claimName": claim}}],
        "containers": [
            {"name": MAIN, "volumeMounts": [{"name": "skerry-data", "mountPath": DATA}]}
        ],
    }


def _confined(pod: Object, where: Where) -> Object:
    """A node need match only one term, so each of ours is joined with each of the patch's."""
    if where == Where():
        return pod
    fields = [_test("metadata.name", "NotIn", host) for host in sorted(where.avoid_hosts)]
    labels = [_test(ZONE_LABEL, "NotIn", rack) for rack in sorted(where.avoid_racks)]
    for key, equals, value in (label.partition("=") for label in sorted(where.labels)):
        labels.append(_test(key, "In", value) if equals else _test(key, "Exists"))
    hosts = [{"matchFields": [_test("metadata.name", "In", host)]} for host in sorted(where.hosts)]
    zones = [
        _test(ZONE_LABEL, "DoesNotExist") if rack == NO_ZONE else _test(ZONE_LABEL, "In", rack)
        for rack in sorted(where.racks)
    ]
    racks = [{"matchExpressions": [zone]} for zone in zones]
    affinity = pod["spec"].get("affinity", {})
    given = affinity.get("nodeAffinity", {}).get(_REQUIRED, {}).get("nodeSelectorTerms")
    terms = [{"matchFields": fields, "matchExpressions": labels}]
    for choices in filter(None, (hosts, racks, given)):
        terms = [merge(term, choice) for term in terms for choice in choices]
    nodes = affinity.get("nodeAffinity", {}) | {_REQUIRED: {"nodeSelectorTerms": terms}}
    return pod | {"spec": pod["spec"] | {"affinity": affinity | {"nodeAffinity": nodes}}}


def _service(metadata: Object, selector: dict[str, str], ports: Sequence[int]) -> Object:
    named = [{"name": f"port-{number}", "port": number} for number in ports]
    return {"metadata": metadata, "spec": {"selector": selector, "ports": named}}


def _block(ask: Ask) -> Object:
    return ask.managers.get("kubernetes", {})


def _test(key: str, operator: str, *values: str) -> Object:
    return {"key": key, "operator": operator, "values": list(values)}


def _field(variable: str, path: str) -> Object:
    return {"name": variable, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def _bytes(count: float) -> str:
    return f"{-(-int(count) // MIB)}Mi"
