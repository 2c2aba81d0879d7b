"""Private folders, and locks."""

import contextlib
import fcntl
import os
import sys
import time
from collections.abc import Iterator


def skerry_home() -> str:
    home = os.path.expanduser(os.environ.get("SKERRY_HOME") or _default_home())
    return os.path.realpath(home)


def _default_home() -> str:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    if sys.platform == "linux" and os.path.isabs(state):
        return f"{state}/skerry"  # as platformdirs says, but without the 15 ms of importing it
    import platformdirs

    return platformdirs.user_state_dir("skerry", appauthor=False)


def make_private(folder: str) -> None:
    """`os.makedirs` would give its mode to the last folder only."""
    if not os.path.isdir(folder):
        make_private(os.path.dirname(folder))
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder, 0o700)


def foreign_owner(folder: str) -> int | None:
    """The user who has it, unless that is this one or root, or there is no such folder."""
    try:
        owner = os.lstat(folder).st_uid
    except OSError:
        return None
    if owner in (0, os.geteuid()):
        return None
    import tempfile

    # Some mounts show every file as one user's, ours too.
    with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=folder) as ours:
        if os.fstat(ours.fileno()).st_uid == owner:
            return None
    return owner


def names_in(folder: str) -> list[str]:
    """None, if there is no such folder."""
    with contextlib.suppress(FileNotFoundError):
        return sorted(os.listdir(folder))
    return []


def folders_in(folder: str) -> list[str]:
    return [name for name in names_in(folder) if os.path.isdir(f"{folder}/{name}")]


def last_words(path: str) -> str:
    """The end of a log, if there is one."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 4000, 0))
        return file.read().decode(errors="replace")
    return ""


def private_view(folder: str) -> str:
    """A place to work in. A container's links lead into a cache, which other apps will use."""
    if os.path.isabs(folder) or not os.path.islink(folder):
        return folder
    _link_all(os.path.abspath(folder), view := f"{folder}.{os.urandom(4).hex()}")
    return view


def _link_all(source: str, target: str) -> None:
    os.mkdir(target, 0o700)
    for name in os.listdir(source):
        path = f"{source}/{name}"
        is_code = name == "__pycache__" or os.path.exists(f"{path}/__init__.py")
        (_link_all if os.path.isdir(path) and not is_code else os.symlink)(path, f"{target}/{name}")


def remove_tree(folder: str) -> None:
    """Also where a program has made its own folders read-only."""
    import shutil

    for parent, folders, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders):
            if not os.path.islink(path) and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(path, 0o700)
    shutil.rmtree(folder)


@contextlib.contextmanager
def locked(path: str, patience_seconds: float, mode: int = fcntl.LOCK_EX) -> Iterator[int | None]:
    """The lock's descriptor, or None. It is held until every copy of that has been closed."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + patience_seconds
    try:
        while not (held := _try_lock(descriptor, mode)) and time.monotonic() < deadline:
            time.sleep(0.002)
        yield descriptor if held else None
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
