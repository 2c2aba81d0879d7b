"""The default cluster and the named ones, from the user's file and then the project's."""

import os

import msgspec
from msgspec import Struct

from skerry.model.errors import UsageError, suggest


class Settings(Struct):
    cluster: str | None = None
    clusters: dict[str, str] = {}
    source: str = ""  # the file that set `cluster`


def load() -> Settings:
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    user, project = _read(os.path.join(home, "skerry", "config.toml"), ()), _of_project()
    default = project if project.cluster else user
    return Settings(default.cluster, user.clusters | project.clusters, default.source)


def _of_project() -> Settings:
    """The nearest pyproject.toml counts, unless another user put it there, as any can in /tmp."""
    try:
        folder = os.getcwd()
        while not os.path.isfile(path := os.path.join(folder, "pyproject.toml")):
            if folder == (folder := os.path.dirname(folder)):
                return Settings()
        is_public = os.stat(folder).st_mode & 0o002 and os.stat(path).st_uid != os.getuid()
    except FileNotFoundError:  # the working folder has been deleted
        return Settings()
    return Settings() if is_public else _read(path, ("tool", "skerry"))


def _read(path: str, table: tuple[str, ...]) -> Settings:
    if not os.path.isfile(path):  # nor is it, under another user's home
        return Settings()
    try:
        with open(path, "rb") as file:
            content = file.read()
        if table and b"tool.skerry" not in content and b"[tool]" not in content:
            return Settings()  # parsing it would add a tenth to a pool's start
        import tomllib

        found = tomllib.loads(content.decode("utf-8-sig"))
        for key in table:
            found = found.get(key, {})
        settings = msgspec.convert(found, Settings)
    except OSError as error:
        fix = "make it readable, or remove it"
        raise UsageError(f"{path} cannot be read", why=str(error), fix=fix) from None
    except (ValueError, AttributeError) as error:
        fix = 'save it as UTF-8, with lines like cluster = "slurm?partition=gpu"'
        raise UsageError(f"{path} cannot be read", why=str(error), fix=fix) from None
    if unknown := min(found.keys() - (keys := ("cluster", "clusters")), default=None):
        raise UsageError(f"{path} has the unknown setting {unknown!r}", fix=suggest(unknown, keys))
    settings.source = path
    return settings
