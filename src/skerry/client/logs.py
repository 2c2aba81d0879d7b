"""Logs as lines."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import NamedTuple

MAX_LINE_CHARACTERS = 1 << 20


class LogLine(NamedTuple):
    instance: str  # like web.0, or driver
    text: str


def as_lines(pieces: Iterable[tuple[str, bytes]]) -> Iterator[LogLine]:
    for name, block in as_blocks(pieces):
        lines = block[:-1].decode(errors="replace").split("\n")
        yield from map(LogLine._make, zip(repeat(name), lines))


def as_blocks(pieces: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
    """Whole lines, each with its newline. One that is too long is cut into several."""
    partial: dict[str, bytes] = {}
    for name, piece in pieces:
        held = partial.get(name, b"")
        if len(held) + len(piece) > MAX_LINE_CHARACTERS:
            held, piece = b"", _fold(held + piece)
        if end := piece.rfind(b"\n") + 1:
            yield name, held + memoryview(piece)[:end]  # copied only once
            held = b""
        partial[name] = held + piece[end:]
    yield from ((name, _fold(rest + b"\n")) for name, rest in partial.items() if rest)


def _fold(data: bytes) -> bytes:
    text, used = codecs.utf_8_decode(data, "replace")  # the last character may be incomplete
    most, lines = MAX_LINE_CHARACTERS, text.split("\n")
    parts = (line[at : at + most] for line in lines for at in range(0, len(line) or 1, most))
    return "\n".join(parts).encode() + data[used:]
