"""Getting code to containers: the archives to ship, and how to start Python from them.

A cluster unpacks each archive, read-only if it likes, and links it under its name in the
container's working folder. Nothing here depends on which manager does that.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from msgspec import Struct

from skerry.model.errors import UsageError
from skerry.staging import hook, interpreter, modules, packages, startup, supplied
from skerry.staging.cache import fetch
from skerry.staging.contents import Contents, unreadable
from skerry.staging.progress import Progress

__all__ = ["Archive", "Progress", "Runtime", "bundle", "kit", "prepare"]


class Archive(Struct, frozen=True):
    name: str
    digest: str  # known without building, so that a second run builds and uploads nothing
    suffix: str  # ".tar.gz", ".tar" or ".zip"
    build: Callable[[], Path]  # makes it, or finds it in the cache


class Runtime(Struct, frozen=True):
    archives: tuple[Archive, ...]
    launcher: tuple[str, ...] = startup.SHIPPED_COMMAND

    def command(self, module: str, *args: str) -> list[str]:
        """The arguments that call `module.main(*args)`, from the container's working folder."""
        return [*self.launcher, module, *args]


def prepare(
    environment: str,
    *,
    files: Sequence[str] = (),
    modules_from: str | None = None,
    cache: Path,
    images: bool = False,
) -> Runtime:
    """Decide what to ship for `environment`: "pack", "shared" or the path of an archive.

    A cluster that runs `images` may also ask for "image", and then brings Skerry in a `kit`.
    """
    if modules_from is not None and not os.path.isdir(modules_from):
        what = f"cannot ship the modules in {modules_from!r}"
        raise UsageError(what, why="it is not a folder", fix="name the folder that holds them")
    cache = cache.absolute()
    extras = (_archive("files", _collect_files(files), cache),) if files else ()
    if environment == "shared":
        return Runtime(extras, startup.shared_command(modules_from))

    if environment == "image" and images:
        own = modules.collect(modules_from, packed=False, with_skerry=False)
        return Runtime((_archive(hook.MODULES, own, cache), *extras))
    if environment == "pack":
        python, installed = _archive(hook.PYTHON, interpreter.collect(), cache), packages.collect()
    else:
        digest, suffix = supplied.inspect(given := os.path.expanduser(environment), cache)
        path = Path(given).absolute()
        python = Archive(hook.PYTHON, digest, suffix, lambda: path)
        installed = packages.collect_dependencies()
    local = modules.collect(modules_from, packed=environment == "pack")
    code = _archive(hook.PACKAGES, installed, cache), _archive(hook.MODULES, local, cache)
    return Runtime((python, *code, *extras))


def kit(name: str, distributions: Sequence[str], machine: str, cache: Path) -> Archive:
    """A folder for the import path, with these packages as Linux on that machine needs them."""
    from skerry.staging import kits

    return _archive(name, kits.collect(distributions, machine, cache), cache)


def bundle(name: str, sources: Mapping[str, str], cache: Path) -> Archive:
    """The caller's files, by their new names."""
    contents = Contents(code=False)
    for new_name, path in sorted(sources.items()):
        contents.add(new_name, path, lambda _: True)
    return _archive(name, contents, cache)


def _archive(name: str, contents: Contents, cache: Path) -> Archive:
    def write(output: IO[bytes]) -> None:
        from skerry.staging import packing

        with Progress(f"packing {name.removeprefix('skerry-')}", contents.size_bytes) as progress:
            packing.write(contents, output, progress)

    # Not compressed: even gzip's fastest level doubles the time to pack and unpack.
    digest = contents.digest()
    return Archive(name, digest, ".tar", lambda: fetch(cache, name, f"{digest}.tar", write))


def _collect_files(files: Sequence[str]) -> Contents:
    if isinstance(files, str):
        why = "a string would be read one letter at a time"
        raise UsageError("files must be a list of paths", why=why, fix=f"use files=[{files!r}]")
    contents, sources = Contents(code=False), dict[str, str]()
    for given in files:
        path = os.path.abspath(os.path.expanduser(given))
        if not (given and (os.path.isfile(path) or os.path.isdir(path))):
            raise unreadable(repr(given), "there is no such file or folder")
        near = os.path.relpath(path)  # so that one path works here and in a container
        name = os.path.basename(path) if near.split(os.sep)[0] in (".", "..") else near
        if sources.get(name, path) != path:
            raise UsageError(
                f"two of the files are named {name!r}",
                why=f"{sources[name]} and {path} would both arrive as {name}",
                fix="rename one, or pass a folder that holds both",
            )
        sources[name] = path
    for name, path in sorted(sources.items()):
        contents.add(name, path, lambda _: True)
    contents.check_readable()
    return contents
