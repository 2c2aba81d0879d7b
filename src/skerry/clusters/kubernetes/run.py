"""One driver's footing in its namespace, from which it creates pods. Its methods block."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import msgspec

from skerry.clusters.kubernetes import manifests
from skerry.clusters.kubernetes.api import ApiError, Object
from skerry.clusters.kubernetes.lease import Lease
from skerry.clusters.kubernetes.names import INSTANCE_LABEL, Names
from skerry.clusters.kubernetes.parcels import Parcel, Shipment
from skerry.clusters.kubernetes.shipping import Shipper
from skerry.model.errors import LaunchError
from skerry.model.roles import Ask, Grant
from skerry.wire.messages import Invitation

if TYPE_CHECKING:
    from skerry.clusters.kubernetes import Kubernetes
    from skerry.clusters.kubernetes.site import KubernetesSite


class Run:
    """An app with no name takes a lease of its own, which then owns all of it."""

    def __init__(
        self, cluster: Kubernetes, site: KubernetesSite | None, errand: manifests.Errand
    ) -> None:
        self._cluster, self._api, self._site, self.errand = cluster, cluster.api, site, errand
        script = os.path.basename(sys.argv[0]).removesuffix(".py").strip("-") or "python"
        self.names = site.names if site else Names(f"{script}-{os.urandom(6).hex()}")
        self._lease = site.lease if site else None
        self._staged: dict[str, Parcel] = {}
        self._token = os.urandom(2).hex()  # an earlier driver's pods may have the same numbers

    @property
    def lapsed(self) -> bool:
        return bool(self._lease and self._lease.lapsed)

    def open(self, invitation: Invitation) -> None:
        if site := self._site:
            self._owner, self._keeper = site.run, site.store.keeper()
        else:
            self._lease = Lease(self._api, self.names, self._cluster)
            self._owner = self._keeper = self._lease.owner
        metadata = self.names.metadata(self.names.of("keys", self._token), "keys", self._owner)
        data = {"invitation": msgspec.json.encode(invitation)}
        self.errand = msgspec.structs.replace(self.errand, invitation=metadata["name"])
        with ThreadPoolExecutor() as threads:
            secret = {"metadata": metadata, "immutable": True, "data": data}
            inviting = threads.submit(self._api.ensure, "secrets", secret)
            if not site:
                self._shipment = Shipper(self._cluster, self.names, self._owner, self._owner).ship()
            elif site.lease:  # a detached driver's were opened when it was submitted
                site.open_depots(self._owner)
            self.refresh()
            inviting.result()

    def close(self) -> None:
        if self._lease and not self._site:
            self._lease.end()

    def refresh(self) -> None:
        """An upgrade may have brought new code."""
        if self._site:
            self._shipment, self._staged = self._site.code()

    def pod_name(self, ask: Ask) -> str:
        return self.names.of(ask.container.replace(".", "-"), self._token)

    def create(self, ask: Ask, name: str) -> str:
        """Create the pod and what it needs. Returns the address of its Service, if it has one."""
        if self.lapsed:
            what = "the app's hold on the cluster has lapsed"
            why = "this process was out of touch for a minute, or the app was stopped by force"
            raise LaunchError(what, why=why, fix="run it again")
        shipment = self._site.shipments.of(ask.revision) if self._site else self._shipment
        api, builder, address = self._api, self._builder(shipment), ""
        if ask.holds_data:
            claim = api.ensure("persistentvolumeclaims", builder.data_claim(ask))["metadata"]
            if "deletionTimestamp" in claim:
                raise ApiError(f"an earlier claim {claim['name']} is still being deleted", 409)
            self._require_sole_use(ask, name)
        if manifests.has_service(ask):
            wanted = builder.service(ask, self._keeper)
            address = api.ensure("services", wanted, {"spec": wanted["spec"]})["spec"]["clusterIP"]
        api.ensure("pods", builder.evaluator(ask, name, self.errand, self._staged.get(ask.files)))
        return address

    def grant(self, ask: Ask, pod: Object, address: str, service: str) -> Grant:
        node = pod["spec"]["nodeName"]
        # A node that could not be listed counts as a zone of its own. Affinity keeps the real ones.
        guess = min(racks) if len(racks := ask.where.racks) == 1 else f"zone-of-{node}"[:63]
        return Grant(
            ask.container,
            node,
            self._shipment.zones.get(node, guess),
            address,
            self._cluster.sized(ask.resources),
            pod["metadata"]["name"],
            ports=manifests.ports_of(ask),
            stable_address=service,
            carries_data=ask.holds_data,
        )

    def _require_sole_use(self, ask: Ask, name: str) -> None:
        """A volume does not keep out a second pod on its node, nor any if it is on NFS."""
        instance = self._builder(self._shipment).instance(ask)
        for pod in self._api.items("pods", f"{INSTANCE_LABEL}={instance}"):
            ended = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
            if not ended and (other := pod["metadata"]["name"]) != name:
                raise ApiError(f"the pod {other} may still be using its data", 409)

    def _builder(self, shipment: Shipment) -> manifests.Builder:
        return manifests.Builder(self._cluster, self.names, shipment, self._owner)
