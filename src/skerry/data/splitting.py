"""Dividing files into splits of about the same size."""

import glob
import heapq
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, get_args

from skerry.data.places import Location, codec_of, is_local, locate
from skerry.data.splits import Piece, Split, Unit, parquet_file
from skerry.model.errors import UsageError, suggest, summarize
from skerry.model.resources import whole_number


def split(source: Location | Iterable[Location], count: int, by: Unit = "lines") -> list[Split]:
    """Exactly `count` splits of the files that these paths, folders or globs name."""
    whole_number(count, "count", 1)
    if by not in get_args(Unit.__value__):
        raise UsageError(
            f"files cannot be split by {by!r}", fix=suggest(by, get_args(Unit.__value__))
        )
    sources = [source] if isinstance(source, str | os.PathLike) else list(source)
    found = (piece for each in sources for piece in _find(each))
    once = {p.url if "://" in p.url else os.path.realpath(p.url): p for p in found}
    if not (files := list(once.values())):
        raise UsageError("there is nothing to split", fix="name at least one file")
    if by == "lines":
        shares = _cut(files, count)
    else:
        units = _row_groups(files) if by == "row_groups" else ((f.file_bytes, f) for f in files)
        shares = _deal(list(units), count)
    splits = [Split(index, by, pieces) for index, pieces in enumerate(shares)]
    _choose_hosts(splits)
    return splits


def _find(source: Location) -> list[Piece]:
    files, path = locate(given := os.fspath(source))
    hidden: set[str] = set()
    if files.isfile(path):  # its name may have a glob's characters
        found = {path: files.info(path)}
    else:
        listed = _list(files, path)
        # As Hadoop does, leave out drafts and markers such as _SUCCESS.
        folder = path if files.isdir(path) else os.path.dirname(path)
        top = len(os.path.commonpath([folder, *listed]).rstrip("/"))
        hidden = {name for name in listed if "/." in name[top:] or "/_" in name[top:]}
        found = {n: i for n, i in listed.items() if n not in hidden and not files.isdir(n)}
    if not found:
        but = ", and left out names that begin with . or _" * bool(hidden)
        raise UsageError(f"no file matches {given}", why=f"looked for {path}{but}")

    def url(name: str) -> str:
        if "://" in given:
            return str(files.unstrip_protocol(name))
        # A relative path also finds what `files=` has shipped.
        return name if os.path.isabs(os.path.expanduser(given)) else os.path.relpath(name)

    sizes = {name: files.size(name) if i.get("islink") else i["size"] for name, i in found.items()}
    return [Piece(url(name), size, 0, size) for name, size in sorted(sizes.items())]


def _list(files: Any, path: str) -> dict[str, Any]:
    if not is_local(files):
        return dict((files.find if files.isdir(path) else files.glob)(path, detail=True))
    # Unlike fsspec's, this follows links to folders. A file that they lead to again counts once.
    pattern = f"{glob.escape(path)}/**" if os.path.isdir(path) else path
    names = sorted(
        filter(os.path.isfile, glob.glob(pattern, recursive=True)), key=len, reverse=True
    )
    once = {os.path.realpath(name): name for name in names}
    return {name: {"size": os.path.getsize(name)} for name in once.values()}


def _cut(files: list[Piece], count: int) -> list[list[Piece]]:
    """Into equal runs of bytes, in order. A compressed file goes whole to where it begins."""
    shares: list[list[Piece]] = [[] for _ in range(count)]
    width, before = max(-(-sum(file.file_bytes for file in files) // count), 1), 0
    for file in files:
        at = 0
        while at < file.file_bytes:
            index = (before + at) // width
            end = file.file_bytes if codec_of(file.url) else (index + 1) * width - before
            shares[index].append(file._replace(start=at, end=(at := min(end, file.file_bytes))))
        before += file.file_bytes
    return shares


def _deal(units: list[tuple[int, Piece]], count: int) -> list[list[Piece]]:
    """The largest first, each to the split that has least."""
    shares: list[list[Piece]] = [[] for _ in range(count)]
    loads = [(0, index) for index in range(count)]
    for size, piece in sorted(units, key=lambda unit: -unit[0]):
        load, index = loads[0]
        shares[index].append(piece)
        heapq.heapreplace(loads, (load + size + 1, index))
    return list(map(sorted, shares))


def _row_groups(pieces: list[Piece]) -> Iterator[tuple[int, Piece]]:
    for piece in pieces:
        files, path = locate(piece.url)
        with files.open(path, "rb") as file:
            try:
                metadata = parquet_file(file).metadata
            except UsageError:
                raise
            except ValueError as error:
                raise UsageError(f"{piece.url} is not Parquet", why=summarize(error)) from None
        for number in range(metadata.num_row_groups):
            size = metadata.row_group(number).total_byte_size
            yield size, piece._replace(start=number, end=number + 1)


def _choose_hosts(splits: list[Split]) -> None:
    """Among the replicas that hold most of each, the host that has been given fewest."""
    urls = {piece.url for each in splits for piece in each.pieces if piece.url.startswith("hdfs:")}
    blocks = {url: (place := locate(url))[0].blocks(place[1]) for url in urls}
    given = Counter[str]()
    for each in splits:
        held = Counter[str]()
        for piece in each.pieces:
            start, end = (piece.start, piece.end) if each.by == "lines" else (0, piece.file_bytes)
            for block in blocks.get(piece.url, ()):
                shared = min(end, block.offset + block.size) - max(start, block.offset)
                held.update(dict.fromkeys(block.hosts if shared > 0 else (), shared))
        if held:
            each.host = max(sorted(held), key=lambda host: (held[host], -given[host]))
            given[each.host] += 1
