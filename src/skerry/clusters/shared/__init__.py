"""What clusters have in common when their nodes share a folder with the caller."""

import os
from collections.abc import Sequence
from typing import Self

from skerry.clusters.base import require_files
from skerry.clusters.remote import RemoteCluster
from skerry.files.folders import folders_in, skerry_home


class SharedCluster(RemoteCluster):
    def __init__(self, kind: str, folder: str | os.PathLike[str] | None, environment: str) -> None:
        self.folder = os.path.abspath(os.path.expanduser(folder)) if folder else None
        self.root = self.folder or os.path.join(skerry_home(), kind)
        self.environment = environment

    def shipping(self, environment: str | None, files: Sequence[str]) -> Self:
        twin = super().shipping(environment, files)
        if twin.environment == "shared":
            require_files(files)
        return twin

    def app_names(self) -> list[str]:
        return folders_in(f"{self.root}/apps")
