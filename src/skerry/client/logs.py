"""Logs as lines."""

import codecs
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import NamedTuple

MAX_LINE_CHARACTERS = 1 << 20


class LogLine(NamedTuple):
    instance: str  # like web.0, or driver
    text: str


def as_lines(pieces: Iterable[tuple[str, bytes]]) -> Iterator[LogLine]:
    for name, block in as_blocks(pieces):
        yield from map(LogLine._make, zip(repeat(name), block.split("\n")))


def as_blocks(pieces: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, str]]:
    """Whole lines, without the last one's newline. One that is too long is cut into several."""
    decoder = codecs.getincrementaldecoder("utf-8")
    decoders = defaultdict[str, codecs.IncrementalDecoder](lambda: decoder("replace"))
    partial: dict[str, str] = {}
    for name, piece in pieces:
        text = _fold(partial.pop(name, "") + decoders[name].decode(piece))
        block, newline, partial[name] = text.rpartition("\n")
        if newline:
            yield name, block
    for name, rest in partial.items():
        if rest := rest + decoders[name].decode(b"", final=True):
            yield name, _fold(rest)


def _fold(text: str) -> str:
    if len(text) <= (most := MAX_LINE_CHARACTERS):
        return text
    lines = text.split("\n")
    return "\n".join(
        line[at : at + most] for line in lines for at in range(0, len(line) or 1, most)
    )
