"""The managers that grant containers, and the strings that name them."""

import importlib
import os
from collections.abc import Sequence
from urllib.parse import parse_qsl, urlsplit

from skerry.clusters import settings
from skerry.clusters.base import Cluster
from skerry.model.errors import UsageError, suggest

KINDS = ("local", "yarn", "mesos", "kubernetes", "slurm")


def resolve(
    cluster: str | Cluster | None, environment: str | None = None, files: Sequence[str] = ()
) -> Cluster:
    """The cluster that the caller named, or else `SKERRY_CLUSTER`, the configured one, or local."""
    if environment is not None or files:
        return resolve(cluster).shipping(environment, files)
    if isinstance(cluster, Cluster):
        return cluster
    source, text = ("cluster", cluster) if cluster is not None else _default()
    named = _named(text) if isinstance(text, str) else {}
    try:
        if not isinstance(text, str):
            raise UsageError("it is not a string", fix="write it like local?hosts=3&cpus=2")
        name, address, options = _split(text)
        if name in named:
            name, address, defaults = _split(named[name])
            options = defaults | options
        if name.lower() not in KINDS:
            raise UsageError(
                f"there is no cluster named {name!r}", fix=suggest(name, [*KINDS, *named])
            )
        module = importlib.import_module(f"{__name__}.{name.lower()}")
        kind: type[Cluster] = getattr(module, name.title())
        return kind.parse(address, options)
    except UsageError as error:
        raise UsageError(f"{source}={text!r} is not valid", why=error.what, fix=error.fix) from None


def _default() -> tuple[str, str]:
    if text := os.environ.get("SKERRY_CLUSTER", "").strip():
        return "SKERRY_CLUSTER", text
    found = settings.load()
    return f"{found.source}: cluster", found.cluster or "local"


def _named(text: str) -> dict[str, str]:
    """A manager's own name never depends on a file, since records and containers use those."""
    is_manager = text.strip().lower().partition("?")[0].partition(":")[0] in KINDS
    return {} if is_manager else settings.load().clusters


def _split(text: str) -> tuple[str, str, dict[str, str]]:
    try:
        url = urlsplit(text.strip(), allow_fragments=False)
        pairs = parse_qsl(url.query, keep_blank_values=True)
    except ValueError as error:
        raise UsageError(str(error), fix="write it like local?hosts=3&cpus=2") from None
    options = {key.strip(): value.strip() for key, value in pairs}
    if len(options) < len(pairs):
        raise UsageError("an option is given twice", fix="give each once")
    return url.scheme or url.path, url.netloc + url.path if url.scheme else "", options
