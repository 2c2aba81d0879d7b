"""Code in a shared folder, and the shell scripts that start Python from it."""

import contextlib
import os
import shlex
import subprocess
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from skerry.clusters.shipments import Shipments
from skerry.files.folders import make_private, names_in, remove_tree
from skerry.model.errors import AppError, UsageError
from skerry.store.shared import SharedStore

if TYPE_CHECKING:
    from skerry import staging
    from skerry.clusters.shared import SharedCluster

UNSEEN = 78  # a script's status when its node does not have the folder
_STALE_SECONDS = 30 * 24 * 3600


class Shipment(Struct, frozen=True):
    launcher: tuple[str, ...]
    folders: tuple[str, ...] = ()  # unpacked archives, each with the name that it is linked under

    def script(self, *entry: str, scratch: str, tail: str = "") -> str:
        """The end of a script, which calls a module's `main`.

        With archives it moves on to `scratch`, to link them. That and `tail` are shell words.
        """
        lines = []
        if self.folders:
            links = shlex.join(self.folders)
            lines += [f"mkdir -p {scratch} && cd {scratch} && ln -s {links} . || exit"]
        else:
            lines += [f"PATH={shlex.quote(os.path.dirname(self.launcher[0]))}:$PATH"]
        return "\n".join([*lines, f"exec {shlex.join([*self.launcher, *entry])} {tail}\n"])


def enter(folder: str) -> str:
    """The start of a script."""
    return f"cd {shlex.quote(folder)} || exit {UNSEEN}\n"


def unseen(cluster: SharedCluster) -> str:
    return f"could not enter {cluster.root}; give the cluster a `folder` that its nodes share"


def ship(cluster: SharedCluster, modules_from: str | None) -> Shipment:
    if cluster.environment == "shared":
        from skerry.staging.startup import shared_command

        return Shipment(shared_command(modules_from))
    runtime = cluster.runtime(modules_from)
    folders = tuple(f"{cluster.root}/cache/{each.digest}/{each.name}" for each in runtime.archives)
    missing = [pair for pair in zip(runtime.archives, folders, strict=True) if not _use(pair[1])]
    for archive, folder in missing:
        _unpack(archive, os.path.dirname(folder))
    if missing:
        _prune(cluster.root)
    return Shipment(runtime.launcher, folders)


def _use(folder: str) -> bool:
    with contextlib.suppress(FileNotFoundError):
        os.utime(os.path.dirname(folder))
    return os.path.isdir(folder)


def _unpack(archive: staging.Archive, entry: str) -> None:
    from skerry import staging

    make_private(target := f"{(draft := f'{entry}.{os.urandom(4).hex()}')}/{archive.name}")
    try:
        file = archive.build()
        unpack = ["unzip", "-q", file] if archive.suffix == ".zip" else ["tar", "-xof", file]
        with staging.Progress(f"unpacking {archive.name}", size := file.stat().st_size) as progress:
            for command in unpack, ["chmod", "-R", "a-w", "."]:  # other apps will use it too
                _run(list(map(str, command)), target, lambda: progress.advance(0))
            progress.advance(size)
        with contextlib.suppress(OSError):  # another process has done the same
            os.rename(draft, entry)
    except (OSError, subprocess.CalledProcessError) as error:
        why = os.fsdecode(getattr(error, "stderr", b""))[-500:].strip() or str(error)
        fix = "make room there, or give the cluster another `folder`"
        raise UsageError(f"cannot unpack {archive.name} in {entry}", why=why, fix=fix) from None
    finally:
        if os.path.isdir(draft):
            remove_tree(draft)


def _run(command: list[str], folder: str, tick: Callable[[], None]) -> None:
    """A network folder can take minutes, and `tar` does not say how far it is."""
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE) as process:
        while True:
            try:
                said = process.communicate(timeout=1)[1]
                break
            except subprocess.TimeoutExpired:
                tick()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command, stderr=said)


def _prune(root: str) -> None:
    """Delete what no run has started with for a month, unless a named app could need it again."""
    entries = (f"{root}/cache/{name}" for name in names_in(f"{root}/cache"))
    with contextlib.suppress(OSError):  # another process is at it too
        stale = {e for e in entries if time.time() - os.path.getmtime(e) > _STALE_SECONDS}
        for name in names_in(f"{root}/apps") if stale else ():
            with contextlib.suppress(AppError, msgspec.DecodeError):
                for shipment in Shipments(SharedStore(f"{root}/apps/{name}"), Shipment).in_use():
                    stale -= set(map(os.path.dirname, shipment.folders))
        for entry in stale:
            os.rename(entry, doomed := f"{entry}.old")  # so that half of one is never used
            remove_tree(doomed)
