"""Finding apps by name."""

import re

from skerry import clusters
from skerry.client.app import App
from skerry.clusters.base import Cluster
from skerry.model.errors import AppError, AppNotFound, UsageError
from skerry.model.status import NAME, Status


def connect(name: str, cluster: str | Cluster | None = None) -> App:
    """The handle to an app that has been started, whether or not it is still running."""
    if not re.fullmatch(NAME, name):
        raise UsageError(f"{name!r} is not an app's name", fix="`skerry list` shows the names")
    app = App(name, clusters.resolve(cluster), moved=cluster is not None)
    app.exists_or_raise()
    return app


def apps(cluster: str | Cluster | None = None) -> list[Status]:
    """The status of every app, as last recorded."""
    found, resolved = [], clusters.resolve(cluster)
    for name in resolved.app_names():
        try:
            found.append(App(name, resolved).recorded_status())
        except AppNotFound:
            continue
        except AppError as error:
            found.append(Status(name, "damaged", reason=error.what))
    return found
