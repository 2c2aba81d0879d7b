"""The caller's interpreter and standard library, laid out to run from any folder."""

import contextlib
import os
import re
import sys
from functools import partial
from pathlib import Path

import msgspec

from skerry.staging import startup
from skerry.staging.contents import Contents, is_useful, listing

STANDARD_LIBRARY = os.path.dirname(os.__file__)

UNWANTED = re.compile(r"tests?|idlelib|turtledemo|config-3.*|(site|dist)-packages")
_UNWANTED_IN_CONDA = re.compile(
    r"lib/python\d|include/|(share/)?(man|doc|info)/|lib/(cmake|pkgconfig)/|.*\.a$"
)
_LIBRARY = re.compile(r"lib(?!python).*\.so[.\d]*")
_LIBPYTHON = "libpy.so"  # short, since its path must fit where the usual name was


class _CondaPackage(msgspec.Struct):
    files: list[str] = []


def collect() -> Contents:
    contents = Contents()
    library = f"{sys.platlibdir}/{os.path.basename(STANDARD_LIBRARY)}"
    contents.add(library, STANDARD_LIBRARY, _is_wanted)
    startup.add_hook(contents, library)
    # This keeps out the packages of whichever user the container runs as.
    contents.texts["pyvenv.cfg"] = "include-system-site-packages = false\n"

    programs = [f"bin/{name}" for name in startup.PYTHON_NAMES]
    for program in programs:
        contents.add(program, sys.executable)
    if libpython := _loaded_libpython():
        name = os.path.basename(libpython)
        contents.add(f"lib/{name}", libpython)
        if has_glibc():
            contents.add(_LIBPYTHON, libpython)
            contents.edits |= dict.fromkeys(programs, partial(_link_beside, name))
    for name in _conda_files() or _bundled_libraries():
        contents.add(name, f"{sys.base_prefix}/{name}")
    return contents


def _is_wanted(entry: os.DirEntry[str]) -> bool:
    return is_useful(entry) and not UNWANTED.fullmatch(entry.name)


def _loaded_libpython() -> str | None:
    # The build's settings are no guide: Debian's name a library that its program does not use.
    with contextlib.suppress(FileNotFoundError), open("/proc/self/maps", "rb") as maps:
        if match := re.search(rb" (/.*/libpython3\.[^/\n]*\.so[.\d]*)$", maps.read(), re.M):
            return os.fsdecode(match[1])
    return None


def has_glibc() -> bool:
    try:
        return bool(os.confstr("CS_GNU_LIBC_VERSION"))
    except ValueError, OSError:
        return False


def _link_beside(libpython: str, program: bytes) -> bytes:
    """Make a program ask for its library by a relative path, which glibc's loader allows.

    LD_LIBRARY_PATH would do too, but every program that a task starts would inherit it.
    """
    old, new = libpython.encode(), f"$ORIGIN/../{_LIBPYTHON}".encode()
    if len(new) > len(old):
        return program
    return program.replace(b"\0%b\0" % old, b"\0%b\0" % new.ljust(len(old), b"\0"), 1)


def _conda_files() -> list[str]:
    """Conda's programs and libraries. Extensions find these through the interpreter's RPATH."""
    names: list[str] = []
    for entry in listing(f"{sys.base_prefix}/conda-meta"):
        if entry.name.endswith(".json"):
            with open(entry, "rb") as file:
                names += msgspec.json.decode(file.read(), type=_CondaPackage).files
    return [name for name in names if not _UNWANTED_IN_CONDA.match(name)]


def _bundled_libraries() -> list[str]:
    """Those in a relocatable Python's own `lib` that it and its extensions name, or they do."""
    folder = f"{sys.base_prefix}/lib"
    unnamed = {entry.name for entry in listing(folder) if _LIBRARY.fullmatch(entry.name)}
    extensions = (entry.path for entry in listing(f"{STANDARD_LIBRARY}/lib-dynload"))
    users, found = [sys.executable, *extensions], list[str]()
    for path in users if unnamed else ():
        if b"$ORIGIN" in (code := Path(path).read_bytes()):  # or it could not find the copies
            names = unnamed & set(
                map(os.fsdecode, re.findall(rb"lib[\w.+-]+\.so[.\d]*(?=\0)", code))
            )
            unnamed -= names
            users += (f"{folder}/{name}" for name in names)
            found += (f"lib/{name}" for name in names)
    return sorted(found)
