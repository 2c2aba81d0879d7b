"""HDFS for fsspec, through `skerry.yarn`."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from skerry import yarn
from skerry.clusters.yarn import Yarn

_READ_BYTES = 16 << 20


class HdfsFiles(AbstractFileSystem):  # type: ignore[misc]
    protocol, root_marker = "hdfs", "/"

    def __init__(self, name: str) -> None:
        """`name` is a NameNode or name service, or empty for the default."""
        super().__init__()
        session = Yarn().session
        self._name, self._run, self._hdfs = name, session.run, session.hdfs
        if name and f"hdfs://{name}" != session.hdfs.url:
            self._hdfs = yarn.Hdfs(session.config, session.credentials, f"hdfs://{name}")

    def unstrip_protocol(self, name: str) -> str:
        return f"hdfs://{self._name}{name}"

    def info(self, path: str, **_: object) -> dict[str, Any]:
        if not (status := self._run(self._hdfs.status(path))):
            raise FileNotFoundError(path)
        return _describe(path, status)

    def ls(self, path: str, detail: bool = True, **_: object) -> list[Any]:
        found = [self.info(path)]
        if found[0]["type"] == "directory":
            entries = self._run(self._hdfs.list(path))
            found = [_describe(f"{path.rstrip('/')}/{each.name}", each) for each in entries]
        return found if detail else [each["name"] for each in found]

    def blocks(self, path: str) -> list[yarn.Block]:
        return list(self._run(self._hdfs.blocks(path)))

    def cat_file(self, path: str, start: int = 0, end: int | None = None, **_: object) -> bytes:
        start = start or 0
        length = None if end is None else end - start
        return b"" if length == 0 else self._run(self._hdfs.read(path, offset=start, length=length))

    def makedirs(self, path: str, exist_ok: bool = True) -> None:
        self._run(self._hdfs.mkdirs(path))

    def mv(self, source: str, target: str, **_: object) -> None:
        self._run(self._hdfs.rename(source, target, overwrite=True))

    def rm_file(self, path: str) -> None:
        self._run(self._hdfs.delete(path))

    def open(self, path: str, mode: str = "rb", **_: object) -> Any:
        if mode == "rb":
            return AbstractBufferedFile(self, path, block_size=_READ_BYTES)
        return self._written(path)

    @contextlib.contextmanager
    def _written(self, path: str) -> Iterator[IO[bytes]]:
        """By way of the local disk, since a write must know its size."""
        descriptor, spool = tempfile.mkstemp()
        try:
            with open(descriptor, "wb") as file:
                yield file
            self._run(self._hdfs.write(path, Path(spool)))
        finally:
            os.unlink(spool)


def _describe(path: str, status: yarn.FileStatus) -> dict[str, Any]:
    kind = "directory" if status.is_directory else "file"
    return {"name": path, "size": status.size, "type": kind}
