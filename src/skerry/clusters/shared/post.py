"""The folder through which a driver invites its supervisors, and hears their last words."""

import contextlib
import os
import shlex
import shutil

import msgspec
from msgspec.structs import replace

from skerry.clusters.shared import SharedCluster, code
from skerry.clusters.shared.site import SharedSite
from skerry.files.folders import last_words
from skerry.store.folder import FolderStore
from skerry.wire.messages import Invitation


class Post:
    """Its methods may block."""

    def __init__(
        self, cluster: SharedCluster, site: SharedSite | None, *, commands: bool, lasting: bool
    ) -> None:
        self._cluster, self._site = cluster, site
        self._program = "command_child" if commands else "worker"
        self.name = os.urandom(4).hex()
        self.folder = f"{site.folder if site else cluster.root}/runs/"
        self.folder += "lasting" if lasting else self.name
        self._shipment: code.Shipment | None = None

    def invite(self, invitation: Invitation) -> None:
        """A job that an earlier driver queued will find this one."""
        path = os.fsencode(f"{self.folder}/key") if invitation.listen_on else b""
        invitation = replace(invitation, single=True, renewed_in=path)
        FolderStore(self.folder).write("key", msgspec.json.encode(invitation))

    def script(self, revision: str, *, has_sandbox: bool) -> str:
        """It runs the supervisor that the shell variable `name` names."""
        if self._site:
            shipment = self._site.shipments.of(revision)
        else:
            shipment = self._shipment = self._shipment or code.ship(self._cluster, None)
        start = f'{code.enter(self.folder)}exec >>"$name.out" 2>&1 <key\n'
        tail = f'"$name" {shlex.quote(self._program)}'
        scratch = '"$OLDPWD"' if has_sandbox else '"$name.d"'
        return start + shipment.script("skerry.evaluator", tail=tail, scratch=scratch)

    def collect(self, name: str) -> str:
        """What a supervisor that has ended printed. Its files are deleted."""
        said = last_words(path := f"{self.folder}/{name}.out")
        shutil.rmtree(f"{self.folder}/{name}.d", ignore_errors=True)
        with contextlib.suppress(OSError):
            os.unlink(path)
        return said

    def status_of(self, name: str) -> int | None:
        """The exit status that a script has left under that name, if it has."""
        with contextlib.suppress(ValueError):
            return int(last_words(f"{self.folder}/{name}.status"))
        return None

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
