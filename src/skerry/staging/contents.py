"""What an archive will hold, and its digest, found without opening any file."""

import hashlib
import os
import stat
from collections.abc import Callable
from importlib.util import MAGIC_NUMBER
from operator import attrgetter

from skerry.model.errors import UsageError

# Raise this when the same files would be packed differently, or stale archives will be used.
_FORMAT = 1

Edit = Callable[[bytes], bytes]
Filter = Callable[[os.DirEntry[str]], bool]


def unreadable(path: str, why: str | None) -> UsageError:
    fix = "check the path and its permissions, or move it out of what is shipped"
    return UsageError(f"{path} cannot be shipped", why=why or "it cannot be read", fix=fix)


def fingerprint(status: os.stat_result) -> str:
    # Tools can put the time of modification back, but not the time of change.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def digest_of(text: str) -> str:
    salted = os.fsencode(f"{_FORMAT} {MAGIC_NUMBER.hex()} {text}")
    return hashlib.sha256(salted).hexdigest()[:32]


def listing(folder: str) -> list[os.DirEntry[str]]:
    """What a folder holds, in order; nothing if it is not there to be read."""
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=attrgetter("name"))
    except OSError:
        return []


def is_useful(entry: os.DirEntry[str]) -> bool:
    """False for static libraries, and for bytecode, which is written anew."""
    return entry.name != "__pycache__" and not entry.name.endswith(".a")


class Contents:
    """Files by their names in the archive. Links are followed, and the first of a name is kept."""

    def __init__(self, *, code: bool = True) -> None:
        self.code = code  # whether Python files get bytecode, and scripts a new first line
        self.files: dict[str, tuple[str, os.stat_result]] = {}
        self.texts: dict[str, str] = {}
        self.edits: dict[str, Edit] = {}  # each follows from the files, so is not in the digest

    @property
    def size_bytes(self) -> int:
        """A file with several names counts once."""
        return sum({(s.st_dev, s.st_ino): s.st_size for _, s in self.files.values()}.values())

    def digest(self) -> str:
        lines = [f"{name}\0{fingerprint(status)}" for name, (_, status) in self.files.items()]
        return digest_of("\0".join([*lines, repr(self.texts)]))

    def add(
        self, name: str, path: str, keep: Filter = is_useful, above: tuple[str, ...] = ()
    ) -> None:
        """Add a file, or what `keep` accepts in a folder. Pipes and broken links are left out."""
        try:
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                self.files.setdefault(name, (path, status))
            elif stat.S_ISDIR(status.st_mode):
                identity = f"{status.st_dev} {status.st_ino}"
                if identity in above:  # a link to a folder that holds it
                    return
                with os.scandir(path) as found:
                    entries = sorted(found, key=attrgetter("name"))
                if not entries:
                    self.files.setdefault(name, (path, status))
                above = (*above, identity)
                for entry in filter(keep, entries):
                    self.add(f"{name}/{entry.name}", entry.path, keep, above)
        except FileNotFoundError:
            return
        except OSError as error:
            raise unreadable(path, error.strerror) from None

    def check_readable(self) -> None:
        """Fail now, before anything has been uploaded. It costs a system call for each file."""
        for path, _ in self.files.values():
            if not os.access(path, os.R_OK):
                raise unreadable(path, "you have no permission to read it")
