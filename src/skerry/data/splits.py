"""One evaluator's share of some files, and reading it."""

import codecs
from collections.abc import Iterator
from typing import IO, Any, Literal, NamedTuple

from skerry.data.places import codec_of, locate
from skerry.model.errors import SkerryError, UsageError, summarize

type Unit = Literal["lines", "files", "row_groups"]

_BLOCK_BYTES = 1 << 20


class Piece(NamedTuple):
    """A range of a file's bytes, or of its row groups."""

    url: str
    file_bytes: int
    start: int
    end: int


class Split:
    """Iterating gives lines without their endings, open binary files, or Arrow tables."""

    def __init__(self, index: int, by: Unit, pieces: list[Piece], host: str | None = None) -> None:
        self.index, self.by, self.pieces = index, by, pieces
        self.host = host  # the one that stores most of it, where the file system tells

    def __repr__(self) -> str:
        return f"<Split {self.index} of {self.by}, from {len(self.pieces)} files>"

    def __iter__(self) -> Iterator[Any]:
        for piece in self.pieces:
            files, path = locate(piece.url)
            if (size := files.size(path)) != piece.file_bytes:
                raise SkerryError(
                    f"{piece.url} has changed since it was split",
                    why=f"it had {piece.file_bytes:,} bytes, and has {size:,}",
                    fix="load files that are no longer being written",
                )
            with files.open(path, "rb") as file:
                if self.by == "files":
                    yield file
                elif self.by == "row_groups":
                    yield from map(parquet_file(file).read_row_group, range(piece.start, piece.end))
                else:
                    yield from _text(file, piece)


def _text(file: IO[bytes], piece: Piece) -> Iterator[str]:
    try:
        if codec := codec_of(piece.url):
            yield from _lines(codec(file, mode="rb"), 0, None)
        else:
            yield from _lines(file, piece.start, piece.end)
    except Exception as error:  # each codec has its own
        raise SkerryError(f"{piece.url} cannot be read as lines", why=summarize(error)) from error


def parquet_file(file: IO[bytes]) -> Any:
    try:
        from pyarrow import parquet
    except ImportError:
        raise UsageError("row groups need the package pyarrow", fix="pip install pyarrow") from None
    return parquet.ParquetFile(file)


def _lines(file: IO[bytes], start: int, end: int | None) -> Iterator[str]:
    """Those that begin in the range, so that each belongs to exactly one."""
    at = 0
    if start:
        file.seek(start - 1)
        at = start - 1 + len(file.readline())
    while end is None or at < end:
        block = file.read(_BLOCK_BYTES if end is None else min(_BLOCK_BYTES, end - at))
        if not block:
            return
        if not block.endswith(b"\n"):
            block += file.readline()
        if not at and block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise ValueError("it is UTF-16; save it as UTF-8, or split by files")
        whole = block if at else block.removeprefix(codecs.BOM_UTF8)
        at += len(block)
        if text := whole.decode(errors="surrogateescape").replace("\r\n", "\n"):
            yield from text.removesuffix("\n").split("\n")
