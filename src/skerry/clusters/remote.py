"""What clusters have in common when their containers are on other machines."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from skerry.clusters.base import Cluster
from skerry.files.folders import skerry_home
from skerry.model.resources import Resources

if TYPE_CHECKING:
    from skerry.staging import Runtime


class RemoteCluster(Cluster):
    runs_images = False
    needs_tls = True
    environment: str
    memory_bytes: int  # for a container that asks for none

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"

    def shipping(self, environment: str | None, files: Sequence[str]) -> Self:
        twin = copy.copy(self)
        twin.environment, twin.files = environment or self.environment, files
        return twin

    def sized(self, resources: Resources) -> Resources:
        return replace(resources, memory_bytes=resources.memory_bytes or self.memory_bytes)

    def runtime(self, modules_from: str | None) -> Runtime:
        """What to ship. This reads the caller's folders, so it blocks."""
        from skerry import staging

        return staging.prepare(
            self.environment,
            files=self.files,
            modules_from=modules_from,
            cache=archives_folder(),
            images=self.runs_images,
        )


def archives_folder() -> Path:
    return Path(skerry_home(), "staged")
