"""Writing contents as a tar file that works wherever it is unpacked."""

import io
import marshal
import os
import re
import stat
import struct
import tarfile
import warnings
from importlib.util import MAGIC_NUMBER, source_hash
from sys import implementation
from typing import IO

from skerry.staging.contents import Contents, unreadable
from skerry.staging.progress import Progress

_CHUNK_BYTES = 1 << 20
_UNCHECKED_HASH = struct.pack("<I", 0b01)
# The second form is what pip writes where the interpreter's path is long or has a space.
_PYTHON_SHEBANG = re.compile(
    rb"#![^\n]*/python[\d.t]*\"?( -\w+)?\n|#!/bin/sh\n'''exec' [^\n]*python[^\n]*\n' ?'''[^\n]*\n"
)


def write(contents: Contents, output: IO[bytes], progress: Progress) -> None:
    packer = _Packer(output, contents, progress)
    for name, text in contents.texts.items():
        packer.add_text(name, text)
    for name, (path, status) in contents.files.items():
        if name not in contents.texts:
            packer.add_file(name, path, status)
    output.write(bytes(2 * tarfile.BLOCKSIZE))
    output.write(bytes(-output.tell() % tarfile.RECORDSIZE))


class _Packer:
    """Only the headers are tarfile's, since `TarFile` copies and keeps each, which is slow."""

    def __init__(self, output: IO[bytes], contents: Contents, progress: Progress) -> None:
        self._output, self._contents, self._progress = output, contents, progress
        self._first_names: dict[object, str] = {}

    def add_text(self, name: str, text: str) -> None:
        self._add_bytes(_header(name, text.startswith("#!")), text.encode())
        if name.endswith(".py"):
            self._add_bytecode(name, text.encode(), None)

    def add_file(self, name: str, path: str, status: os.stat_result) -> None:
        header = _header(name, bool(status.st_mode & stat.S_IXUSR), status.st_mtime)
        edit = self._contents.edits.get(name)
        if stat.S_ISDIR(status.st_mode):
            header.type = tarfile.DIRTYPE
            self._add_bytes(header, b"")
        elif self._contents.code and name.endswith(".py") and not name.startswith("bin/"):
            with _open(path) as file:
                source = file.read()
            self._add_bytes(header, source)
            self._add_bytecode(name, source, _cached_code(path, status))
        elif (first := self._first_names.setdefault((os.path.realpath(path), edit), name)) != name:
            # Libraries go by several names. Unlike a symbolic link, a hard one cannot dangle.
            header.type, header.linkname = tarfile.LNKTYPE, first
            return self._add_bytes(header, b"")
        else:
            with _open(path) as file:
                if self._contents.code and name.startswith("bin/") and file.peek()[:2] == b"#!":
                    edit = _relocate_script
                if not edit:
                    return self._add_stream(header, file)
                self._add_bytes(header, edit(file.read()))
        self._progress.advance(status.st_size)

    def _add_stream(self, header: tarfile.TarInfo, file: io.BufferedReader) -> None:
        header.size = left = os.fstat(file.fileno()).st_size
        self._output.write(header.tobuf(tarfile.GNU_FORMAT))
        while left:
            if not (data := file.read(min(left, _CHUNK_BYTES))):
                raise unreadable(file.name, "it shrank while it was being packed")
            left -= self._output.write(data)
            self._progress.advance(len(data))
        self._output.write(_padding(header))

    def _add_bytes(self, header: tarfile.TarInfo, data: bytes) -> None:
        header.size = len(data)
        self._output.writelines((header.tobuf(tarfile.GNU_FORMAT), data, _padding(header)))

    def _add_bytecode(self, name: str, source: bytes, code: bytes | None) -> None:
        """Python trusts this kind without a look at times, which unpacking may change."""
        if code := code or _compile(name, source):
            data = MAGIC_NUMBER + _UNCHECKED_HASH + source_hash(source) + code
            self._add_bytes(_header(_bytecode_path(name), False), data)


def _open(path: str) -> io.BufferedReader:
    try:
        return open(path, "rb")
    except OSError as error:
        raise unreadable(path, error.strerror) from None


def _header(name: str, executable: bool, mtime: float = 1e9) -> tarfile.TarInfo:
    header = tarfile.TarInfo(name)
    header.mode, header.mtime = 0o755 if executable else 0o644, int(mtime)
    return header


def _padding(header: tarfile.TarInfo) -> bytes:
    return bytes(-header.size % tarfile.BLOCKSIZE)


def _relocate_script(script: bytes) -> bytes:
    match = _PYTHON_SHEBANG.match(script)
    return b"#!/usr/bin/env python\n" + script[match.end() :] if match else script


def _bytecode_path(source_path: str) -> str:
    # Not `cache_from_source`, which follows the caller's -O and PYTHONPYCACHEPREFIX.
    folder, name = os.path.split(source_path)
    return os.path.join(folder, "__pycache__", f"{name[:-3]}.{implementation.cache_tag}.pyc")


def _cached_code(path: str, source: os.stat_result) -> bytes | None:
    """The caller's own bytecode, if it is current: compiling is most of the cost of packing."""
    stamp = struct.pack("<3I", 0, int(source.st_mtime) % 2**32, source.st_size % 2**32)
    try:
        with open(_bytecode_path(path), "rb") as file:
            # The stamp has whole seconds, so alone it would miss a quick edit.
            newer = os.fstat(file.fileno()).st_mtime_ns >= source.st_mtime_ns
            return file.read() if newer and file.read(16) == MAGIC_NUMBER + stamp else None
    except OSError:
        return None


def _compile(name: str, source: bytes) -> bytes | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return marshal.dumps(compile(source, name, "exec", dont_inherit=True, optimize=0))
    except SyntaxError, ValueError, RecursionError:  # packages hold templates and broken examples
        return None
