"""An environment that the user has packed, with venv-pack, conda-pack or the like."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from skerry.model.errors import UsageError, suggest
from skerry.staging.cache import fetch
from skerry.staging.contents import digest_of, fingerprint, unreadable

_FIX = 'make a .tar.gz, .tar or .zip with venv-pack or conda-pack, or use environment="pack"'


def inspect(path: str, cache: Path) -> tuple[str, str]:
    """The archive's digest and suffix, once it is known to hold a Python that will do."""
    if not os.path.isfile(path):
        raise _not_a_file(path)
    try:
        with open(path, "rb") as file:
            magic, status = file.read(4), os.fstat(file.fileno())
    except OSError as error:
        raise unreadable(path, error.strerror) from None
    suffix = ".zip" if magic == b"PK\3\4" else ".tar.gz" if magic[:2] == b"\x1f\x8b" else ".tar"
    digest = digest_of(f"{os.path.realpath(path)} {fingerprint(status)}")
    # Looking inside may mean decompressing all of it, so an empty entry records that it passed.
    fetch(cache, "checked", digest, lambda _: _check(path, suffix))
    return digest, suffix


def _not_a_file(path: str) -> UsageError:
    if os.path.isdir(path):
        return UsageError(f"environment {path!r} is not an archive", why="it is a folder", fix=_FIX)
    if "/" in path or "." in path:
        why = f"there is no file {os.path.abspath(path)}"
        return UsageError(f"environment {path!r} does not exist", why=why, fix=_FIX)
    why = "it must be 'pack', 'shared' or the path of an archive"
    return UsageError(
        f"unknown environment {path!r}", why=why, fix=suggest(path, ["pack", "shared"])
    )


def _check(path: str, suffix: str) -> None:
    ours = "{}.{}".format(*sys.version_info)
    has_python, versions = False, set()
    for name in map(os.path.normpath, _names(path, suffix)):
        has_python |= name == "bin/python"
        if match := re.match(r"lib(?:64)?/python(\d\.\d+)t?/", name):
            versions.add(match[1])
        if has_python and ours in versions:
            return
    if not has_python:
        why = "there is no bin/python at the top of the archive"
        raise UsageError(f"environment {path!r} has no Python", why=why, fix=_FIX)
    if versions:
        raise UsageError(
            f"environment {path!r} is for another version of Python",
            why=f"it has Python {min(versions)}, and this is Python {ours}",
            fix=f"pack an environment of Python {ours}, or submit from Python {min(versions)}",
        )


def _names(path: str, suffix: str) -> Iterator[str]:
    import tarfile
    import zipfile
    import zlib

    try:
        if suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                yield from archive.namelist()
        else:
            with tarfile.open(path, "r:gz" if suffix == ".tar.gz" else "r:") as tar:
                yield from (member.name for member in tar)
    except (OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile) as error:
        why = f"it is damaged, or in another format ({error})"
        raise UsageError(f"environment {path!r} cannot be read", why=why, fix=_FIX) from None
