"""Putting code where pods will find it, although they cannot reach the caller."""

import marshal
import os
import re
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from skerry import staging
from skerry.clusters.kubernetes import ARCHITECTURES, nodes
from skerry.clusters.kubernetes.api import Object
from skerry.clusters.kubernetes.names import Names
from skerry.clusters.kubernetes.parcels import DRIVER_KIT, KIT, PART_BYTES, Parcel, Shipment, cut
from skerry.clusters.remote import archives_folder
from skerry.model.version import VERSION
from skerry.staging.cache import fetch

if TYPE_CHECKING:
    from skerry.clusters.kubernetes import Kubernetes

_EVALUATORS_NEED = ("skerry", "cloudpickle", "msgspec", "psutil")
_DRIVERS_NEED = ("skerry", "jinja2", "lightkube", "wsproto")
# Every pod unpacks the evaluators' kit, so that has bytecode only for what all of them import.
_SELDOM_IMPORTED = re.compile(
    r"skerry/(?!__pycache__|evaluator|files|model|processes|wire).*\.pyc"
    r"|psutil/.*(_ps(aix|bsd|osx|sunos|windows)|tests/).*|.*\.(pyi|dist-info/RECORD)"
)
_MOST_PARTS = 4  # Secrets are kept in the API server's memory, so larger archives go to a depot
_WORTH_SQUEEZING_BYTES = 24 << 20


class Shipper:
    """What it makes lasts as long as the `keeper`, and its depots' pods as long as the `run`."""

    def __init__(self, cluster: Kubernetes, names: Names, keeper: Object, run: Object) -> None:
        self._cluster, self._names, self._keeper, self._run = cluster, names, keeper, run
        self.cache = archives_folder()

    def ship(
        self, modules_from: str | None = None, *, driver: bool = False, known: Iterable[Parcel] = ()
    ) -> Shipment:
        cluster = self._cluster
        runtime = cluster.runtime(modules_from)
        arch = nodes.architecture(cluster)
        kits = {KIT: _EVALUATORS_NEED} | ({DRIVER_KIT: _DRIVERS_NEED} if driver else {})
        archives = [staging.kit(*each, ARCHITECTURES[arch], self.cache) for each in kits.items()]
        archives += runtime.archives
        there = {parcel.name: parcel for parcel in known}
        with ThreadPoolExecutor() as threads:
            small = list(
                threads.map(lambda a: there.get(self._name(a)) or self._as_secrets(a), archives)
            )
        zones = {host.name: host.rack for host in nodes.hosts(cluster)}
        so_far = Shipment(arch, tuple(filter(None, small)), zones)
        parcels = (p or self._to_depot(a, so_far) for p, a in zip(small, archives, strict=True))
        return replace(so_far, parcels=tuple(parcels))

    def add(self, archive: staging.Archive, shipment: Shipment) -> Parcel:
        return self._as_secrets(archive) or self._to_depot(archive, shipment)

    def _as_secrets(self, archive: staging.Archive) -> Parcel | None:
        """None if it is too large."""
        path = archive.build()
        if archive.suffix != ".tar" or path.stat().st_size > _WORTH_SQUEEZING_BYTES:
            return None
        kind, lean = f"{archive.name}-squeezed", archive.name == KIT
        squeezed = fetch(
            self.cache,
            kind,
            f"{VERSION}-{archive.digest}",
            lambda f: f.write(squeeze(path, lean=lean)),
        )
        is_kit = archive.name in (KIT, DRIVER_KIT)  # which a depot's own pod starts from
        if squeezed.stat().st_size > _MOST_PARTS * PART_BYTES and not is_kit:
            return None
        parts = cut(squeezed.read_bytes())
        parcel = Parcel(archive.name, self._name(archive), len(parts))

        def upload(name: str, part: bytes) -> None:
            metadata = self._names.metadata(name, "code", self._keeper)
            secret = {"metadata": metadata, "immutable": True, "data": {"part": part}}
            self._cluster.api.ensure("secrets", secret)

        with ThreadPoolExecutor() as threads:
            list(threads.map(upload, parcel.part_names, parts))
        return parcel

    def _to_depot(self, archive: staging.Archive, shipment: Shipment) -> Parcel:
        from skerry.clusters.kubernetes.depots import Depots

        depots = Depots(self._cluster, self._names, shipment, self._keeper)
        return depots.fill(archive.name, self._name(archive), archive.build(), self._run)

    def _name(self, archive: staging.Archive) -> str:
        return self._names.of(archive.name.removeprefix("skerry-"), archive.digest[:12])


def squeeze(archive: Path, *, lean: bool = False) -> bytes:
    """A tar file's content, in a form that a pod unpacks without loading tarfile."""
    import tarfile

    folders, files = set(), []
    with tarfile.open(archive) as tar:
        for member in tar:
            if not (content := tar.extractfile(member)):
                folders.add(member.name)
            elif not (lean and _SELDOM_IMPORTED.fullmatch(member.name)):
                folders.add(os.path.dirname(member.name))
                files.append((member.name, member.mode, content.read()))
    return zlib.compress(marshal.dumps((sorted(folders), files)))
