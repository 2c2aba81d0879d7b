"""A store in a folder."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from skerry.files.folders import foreign_owner, locked, make_private, remove_tree
from skerry.model.errors import AppError
from skerry.store import Conflict, Store

_LOCK_SECONDS = 10.0


class FolderStore(Store):
    def __init__(self, folder: str) -> None:
        for each in os.path.dirname(folder), folder:
            if (owner := foreign_owner(each)) is not None:
                raise AppError(
                    f"{each} belongs to another user, number {owner}",
                    why="its owner could replace the app's keys, code and results",
                    fix="run this as that user; or set SKERRY_HOME, or the cluster's `folder`,"
                    " to a folder of your own",
                )
        self._folder = folder
        self.location = os.path.join(folder, "record.json")

    def load(self) -> bytes | None:
        return self.read("record.json")

    def replace(self, old: bytes | None, new: bytes) -> None:
        if old is not None and not os.path.isdir(self._folder):
            raise Conflict(f"{self.location} has been deleted")
        with (
            self._draft(self.location, new) as draft,
            locked(f"{self.location}.lock", _LOCK_SECONDS) as lock,
        ):
            if lock is None:
                raise AppError(f"another process has locked {self.location} for too long")
            if self.load() != old:
                raise Conflict(f"{self.location} was changed by another process")
            os.replace(draft, self.location)

    def read(self, name: str) -> bytes | None:
        try:
            with open(os.path.join(self._folder, name), "rb") as file:
                return file.read()
        except FileNotFoundError, NotADirectoryError:
            return None

    def write(self, name: str, content: bytes) -> None:
        path = os.path.join(self._folder, name)
        with self._draft(path, content) as draft:
            os.replace(draft, path)

    def stage(self, name: str, sources: Mapping[str, str]) -> None:
        import shutil

        if os.path.isdir(path := os.path.join(self._folder, name)):
            return os.utime(path)
        draft = f"{path}.{os.urandom(4).hex()}.tmp"
        try:
            for new_name, source in sources.items():
                make_private(os.path.dirname(copy := os.path.join(draft, new_name)))
                shutil.copyfile(source, copy)
                os.chmod(copy, 0o700 if os.access(source, os.X_OK) else 0o600)
            os.rename(draft, path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def prune(self, folder: str, keep: set[str], before: float) -> None:
        with (
            contextlib.suppress(FileNotFoundError),
            os.scandir(f"{self._folder}/{folder}") as found,
        ):
            for entry in [
                e
                for e in found
                if e.name not in keep and e.stat(follow_symlinks=False).st_mtime < before
            ]:
                remove_tree(entry.path) if entry.is_dir() else os.unlink(entry.path)

    @contextlib.contextmanager
    def _draft(self, path: str, content: bytes) -> Iterator[str]:
        make_private(os.path.dirname(path))
        draft = f"{path}.{os.urandom(4).hex()}.tmp"
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            yield draft
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
        folder = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            os.fsync(folder)  # which makes the rename last
        finally:
            os.close(folder)
