"""A hold on an app that lapses by itself, and takes what it owns with it.

It is a Job that runs no pod. Its holder keeps moving its deadline, and once that passes, Kubernetes
deletes it. So a client that is killed leaves nothing behind, with no controller of ours.
"""

import contextlib
import functools
import logging
import math
import os
import threading
import time
from typing import TYPE_CHECKING

from skerry.clusters.kubernetes import manifests
from skerry.clusters.kubernetes.api import Api, ApiError, brief, unless
from skerry.clusters.kubernetes.names import Names, as_owner

if TYPE_CHECKING:
    from skerry.clusters.kubernetes import Kubernetes

SECONDS = 60
_RENEWALS = 6  # in that time
_HOLDER = "skerry/holder"


class Taken(Exception):
    pass


class Lease:
    def __init__(self, api: Api, names: Names, cluster: Kubernetes) -> None:
        """Raises `Taken` if another holds it."""
        self._api, self._began_at, token = api, time.time(), os.urandom(8).hex()
        spec = {"parallelism": 0, "activeDeadlineSeconds": SECONDS, "ttlSecondsAfterFinished": 0}
        metadata = names.metadata(names.lease, "lease", None, {_HOLDER: token})
        job = api.ensure(
            "jobs",
            {"metadata": metadata, "spec": spec | {"template": manifests.never_run(cluster)}},
        )
        if job["metadata"]["annotations"].get(_HOLDER) != token:
            raise Taken
        self.owner = as_owner("Job", job["metadata"])
        self.lapsed = False
        self._ended = threading.Event()
        threading.Thread(target=self._keep, name="skerry-lease", daemon=True).start()

    def end(self) -> None:
        self._ended.set()
        self._api.delete("jobs", self.owner["name"], uid=self.owner["uid"])

    def _keep(self) -> None:
        while not (self.lapsed or self._ended.wait(SECONDS / _RENEWALS)):
            # By the calendar, which unlike the monotonic clock goes on while a laptop sleeps.
            deadline = math.ceil(time.time() - self._began_at) + SECONDS
            changes = {"metadata": {"uid": self.owner["uid"]}}
            changes["spec"] = {"activeDeadlineSeconds": deadline}
            try:
                self._api.patch("jobs", self.owner["name"], changes)
            except ApiError as error:
                self.lapsed = error.code in (404, 409, 422)  # it is gone, or is another's
                if not (self.lapsed or self._ended.is_set()):
                    message = "skerry: the app ends within a minute, unless this passes: %s"
                    logging.getLogger("skerry").warning(message, brief(error))


class LeaseLock:
    """A named app's lease, as the lock of its claim."""

    def __init__(self, api: Api, names: Names, cluster: Kubernetes) -> None:
        self._new_lease = functools.partial(Lease, api, names, cluster)
        self.lease: Lease | None = None

    def take(self) -> bool:
        with contextlib.suppress(Taken), unless(409):  # which means that it has just been let go
            self.lease = self._new_lease()
        return self.lease is not None

    def is_ours(self) -> bool:
        return bool(self.lease and not self.lease.lapsed)

    def release(self) -> None:
        if lease := self.lease:
            self.lease = None
            lease.end()
