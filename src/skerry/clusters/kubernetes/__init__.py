"""Kubernetes as a cluster: plain pods, with no operator and no custom resource."""

import functools
import json
import re
from collections.abc import Mapping, Sequence
from os import PathLike
from os.path import abspath, expanduser
from typing import TYPE_CHECKING, Any, Self, cast
from urllib.parse import urlencode

from skerry.clusters.base import Allocator, Site, convert_options
from skerry.clusters.kubernetes import patches
from skerry.clusters.kubernetes.api import Api
from skerry.clusters.kubernetes.names import APP_LABEL, NAME_ANNOTATION
from skerry.clusters.remote import RemoteCluster
from skerry.model.errors import UsageError, suggest
from skerry.model.resources import parse_memory
from skerry.model.roles import Ask, Limits, Role
from skerry.wire.handshake import python_version

if TYPE_CHECKING:
    from skerry.clusters.kubernetes.site import KubernetesSite

_TYPES: dict[str, type] = {"grows": bool} | dict.fromkeys(
    (
        *("namespace", "context", "config", "image", "environment", "memory", "driver_memory"),
        *("data_size", "storage_class", "service_account", "gpu", "arch", "pod"),
    ),
    str,
)
ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}  # as Kubernetes and Linux name them


class Kubernetes(RemoteCluster):
    """Runs evaluators in pods. docs/kubernetes.md describes the options."""

    runs_images = True

    def __init__(
        self,
        *,
        namespace: str | None = None,
        context: str | None = None,
        config: str | PathLike[str] | None = None,
        image: str | None = None,
        environment: str | None = None,
        memory: str | int | None = None,
        driver_memory: str | int | None = None,
        data_size: str | int | None = None,
        storage_class: str | None = None,
        service_account: str | None = None,
        gpu: str | None = None,
        arch: str | None = None,
        grows: bool = False,
        pod: Mapping[str, Any] | None = None,
    ) -> None:
        if namespace and not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
            fix = "`kubectl get namespaces` lists them"
            raise UsageError(f"{namespace!r} cannot be the name of a namespace", fix=fix)
        if arch and arch not in ARCHITECTURES:
            raise UsageError(f"arch cannot be {arch!r}", fix=suggest(arch, ARCHITECTURES))
        self.namespace, self.context = namespace, context
        self.config = abspath(expanduser(config)) if config else None
        self.image = image or f"python:{python_version()}-slim"
        self.environment = _checked(environment or "image")
        self.memory_bytes = parse_memory(memory or "1GiB")
        self.driver_memory_bytes = parse_memory(driver_memory or "512MiB", "driver_memory")
        self.data_bytes = parse_memory(data_size or "10GiB", "data_size")
        self.storage_class, self.service_account = storage_class, service_account
        self.gpu, self.arch, self.grows = gpu or "nvidia.com/gpu", arch, bool(grows)
        self.pod = patches.checked(pod or {}, "pod", ("metadata", "spec"))
        self._as_given = {
            "image": image,
            "memory": memory,
            "driver_memory": driver_memory,
            "data_size": data_size,
            "gpu": gpu,
            "grows": grows and "true",
            "pod": pod and json.dumps(self.pod, separators=(",", ":")),
        }

    @classmethod
    def parse(cls, address: str, options: Mapping[str, str]) -> Self:
        if address:
            fix = "write kubernetes?context=NAME, or kubernetes?config=FILE"
            raise UsageError("kubernetes takes its address from a kubeconfig", fix=fix)
        settings: dict[str, Any] = convert_options(options, _TYPES)
        try:
            return cls(**settings | {"pod": json.loads(settings.get("pod") or "{}")})
        except json.JSONDecodeError as error:
            fix = 'write it like pod={"spec":{"priorityClassName":"low"}}'
            raise UsageError(f"pod is not JSON ({error})", fix=fix) from None

    def __str__(self) -> str:
        values = {key: getattr(self, key, None) for key in _TYPES} | self._as_given
        given = {key: v for key, v in values.items() if v and (key, v) != ("environment", "image")}
        return f"kubernetes?{urlencode(given, safe='/@:')}" if given else "kubernetes"

    @functools.cached_property
    def api(self) -> Api:
        try:
            from skerry.clusters.kubernetes.config import connect
        except ModuleNotFoundError as error:
            what = f"Kubernetes needs the package {error.name}"
            raise UsageError(
                what, fix="install Skerry with its extra: skerry[kubernetes]"
            ) from None
        return connect(self.config, self.context, self.namespace)

    def shipping(self, environment: str | None, files: Sequence[str]) -> Self:
        return super().shipping(_checked(environment or self.environment), files)

    def limits(self, role: Role) -> Limits:
        from skerry.clusters.kubernetes import admission

        return admission.limits(self, role)

    def preview(self, app: str, ask: Ask) -> str:
        from skerry.clusters.kubernetes import admission

        return admission.preview(self, app, ask)

    def allocator(
        self, site: Site | None = None, *, commands: bool = False, lasting: bool = False
    ) -> Allocator:
        from skerry.clusters.kubernetes.allocator import KubernetesAllocator

        ours = cast("KubernetesSite | None", site)  # its module is more than a pool needs
        return KubernetesAllocator(self, ours, commands=commands, lasting=lasting)

    def site(self, name: str) -> Site:
        from skerry.clusters.kubernetes.site import KubernetesSite

        return KubernetesSite(self, name)

    def app_names(self) -> list[str]:
        records = self.api.metadata("configmaps", APP_LABEL)
        return [record["annotations"][NAME_ANNOTATION] for record in records]


def _checked(environment: str) -> str:
    if environment == "shared":
        fix = 'put your packages in an image, or use environment="pack"'
        raise UsageError("pods cannot share this machine's environment", fix=fix)
    return environment
