"""The packages that are installed in the caller's environment."""

import os
import re
import site
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from skerry.staging import startup
from skerry.staging.contents import Contents, is_useful, listing
from skerry.staging.hook import OTHER_SITES, SITE, VENV_MARK

if TYPE_CHECKING:
    from importlib.metadata import Distribution

# Python 3.14 adds a link that begins with pi, which a NodeManager in the C locale cannot unpack.
_VENV_MACHINERY = re.compile(r"(py|\U0001d70b)thon[\d.t]*|[aA]ctivate(\..*|_this\.py)?")


def site_folders() -> list[str]:
    """Where packages are installed, in the order of the import path."""
    known = {*site.getsitepackages(), site.getusersitepackages()}
    return [folder for folder in dict.fromkeys(sys.path) if folder in known]


def collect() -> Contents:
    contents = Contents()
    for number, folder in enumerate(site_folders()):
        # What these point at travels with the local modules, so they would only mislead.
        hooks = {
            path
            for editable in editables(folder)
            for path in re.findall(r"^[^/,\n]+\.pth(?=,)", read(f"{editable}/RECORD"), re.M)
        }
        place = f"{OTHER_SITES}/{number}" if number else SITE
        for entry in listing(folder):
            if is_useful(entry) and entry.name not in hooks:
                contents.add(f"{place}/{entry.name}", entry.path)
        _add_scripts_and_data(contents, folder)
    if sys.prefix != sys.base_prefix:
        contents.texts[VENV_MARK] = ""
        contents.add("bin", f"{sys.prefix}/bin", _is_program)
    startup.add_start(contents)
    return contents


def collect_dependencies() -> Contents:
    """Only what Skerry needs, for an environment that the user has packed."""
    contents = Contents()
    # A detached driver on Mesos needs the last two.
    for distribution in with_requirements(["skerry", "httptools", "kazoo"]):
        if distribution.name != "skerry":  # which travels with the local modules
            add_distribution(contents, distribution, f"{SITE}/")
    startup.add_start(contents)
    startup.add_wrapper(contents)
    return contents


def with_requirements(names: Iterable[str]) -> list[Distribution]:
    """Those that are installed, of these and of all that they require without extras."""
    from importlib import metadata

    found, wanted = [], list(names)
    for name in wanted:
        try:
            found.append(distribution := metadata.distribution(name))
        except metadata.PackageNotFoundError:  # it is for another platform or version of Python
            continue
        for requirement in distribution.requires or ():
            needed = re.split(r"[^\w.-]", requirement)[0].lower()
            if not re.search(r"\bextra\s*==", requirement) and needed not in wanted:
                wanted.append(needed)
    return found


def add_distribution(contents: Contents, distribution: Distribution, prefix: str) -> None:
    tops = {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}
    for top in sorted(tops):
        contents.add(prefix + top, str(distribution.locate_file(top)))


def editables(folder: str) -> Iterator[str]:
    """The metadata folders of the editable installs in a site folder."""
    for path in _metadata_folders(folder):
        if re.search(r'"editable":\s*true', read(f"{path}/direct_url.json")):
            yield path


def read(path: str) -> str:
    """The text of a file of metadata, all of which are optional."""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _metadata_folders(folder: str) -> list[str]:
    return [entry.path for entry in listing(folder) if entry.name.endswith(".dist-info")]


def _add_scripts_and_data(contents: Contents, folder: str) -> None:
    # By the installer's records, since the prefix may be all of /usr/local.
    for path in _metadata_folders(folder):
        for name in re.findall(r"\n\.\./\.\./\.\./([^,\n]+),", "\n" + read(f"{path}/RECORD")):
            if not name.startswith("../") and not name.endswith((".pyc", ".a")):
                contents.add(name, f"{folder}/../../../{name}")


def _is_program(entry: os.DirEntry[str]) -> bool:
    return is_useful(entry) and not _VENV_MACHINERY.fullmatch(entry.name)
