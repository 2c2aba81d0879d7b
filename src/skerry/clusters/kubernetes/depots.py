"""Pods that serve a large archive to the app's others, so that it is uploaded only once."""

import contextlib
import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from skerry.clusters.kubernetes import jobs, manifests
from skerry.clusters.kubernetes.api import ApiError, Object, data_of
from skerry.clusters.kubernetes.names import Names
from skerry.clusters.kubernetes.parcels import Parcel, Shipment
from skerry.clusters.kubernetes.tunnel import Tunnel
from skerry.model.errors import LaunchError
from skerry.staging import Progress, depot
from skerry.wire.keys import make_keys
from skerry.wire.messages import Identity

if TYPE_CHECKING:
    from skerry.clusters.kubernetes import Kubernetes

_PATIENCE_SECONDS = 300.0
_QUIET_SECONDS = 5.0
_FIX = "large code and files need a storage class that makes volumes; or put them in an image"


class Depots:
    def __init__(
        self, cluster: Kubernetes, names: Names, shipment: Shipment, keeper: Object
    ) -> None:
        self._api, self._names, self._keeper = cluster.api, names, keeper
        self._grows = cluster.grows
        self._builder = manifests.Builder(cluster, names, shipment, None)

    def fill(self, folder: str, name: str, archive: Path, run: Object) -> Parcel:
        api, keys = self._api, make_keys(tls=True)
        parcel = Parcel(folder, name, size_bytes=archive.stat().st_size)
        parties = {"server": keys.driver, "reader": keys.evaluator}
        data = {party: msgspec.json.encode(identity) for party, identity in parties.items()}
        metadata = self._names.metadata(name, "code", self._keeper)
        secret = api.ensure("secrets", {"metadata": metadata, "data": data})
        claim, service, _ = self._builder.depot(parcel, self._keeper)
        api.ensure("persistentvolumeclaims", claim)
        address = api.ensure("services", service)["spec"]["clusterIP"]
        identity = msgspec.json.decode(data_of(secret, "reader") or b"", type=Identity)
        self._upload(self.open(parcel, run), identity, archive, folder.removeprefix("skerry-"))
        return replace(parcel, depot=address)

    def open(self, parcel: Parcel, run: Object) -> Object:
        """Have it served for as long as the run lasts. Returns the Job that does so."""
        _, _, template = self._builder.depot(parcel, self._keeper)
        job = manifests.job(self._names.metadata(parcel.name, "depot", run), template)
        jobs.try_out(self._api, job)
        return self._api.ensure("jobs", job, {"metadata": {"ownerReferences": [run]}})

    def _upload(self, job: Object, identity: Identity, archive: Path, label: str) -> None:
        began, said, why = time.monotonic(), "", ""
        while (waited := time.monotonic() - began) < _PATIENCE_SECONDS:
            if not self._api.get("jobs", job["metadata"]["name"]):
                raise LaunchError(f"the app ended before it had the {label}")
            outlook = jobs.outlook(self._api, job, grows=self._grows)
            if outlook.hopeless:
                raise LaunchError(
                    f"no pod can take the {label}", why=outlook.reason, fix=outlook.fix
                )
            if not (why := outlook.reason):
                with (
                    contextlib.suppress(OSError, ApiError),  # it is not listening yet
                    Progress(f"uploading {label}", archive.stat().st_size) as progress,
                ):
                    near_end = Tunnel(self._api, outlook.pod, depot.PORT).as_socket()
                    return depot.upload(near_end, identity, archive, progress.advance)
                why = "it does not answer"
            if waited > _QUIET_SECONDS and why != said:
                message = "skerry: waiting for the pod that takes the %s: %s"
                logging.getLogger("skerry").warning(message, label, said := why)
            time.sleep(0.2)
        raise LaunchError(f"no pod took the {label} in {waited:.0f} s", why=why, fix=_FIX)
