"""Logs as lines."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

_MAX_LINE_BYTES = 1 << 20


class LogLine(NamedTuple):
    instance: str  # like web.0, or driver
    text: str


def as_lines(pieces: Iterable[tuple[str, bytes]]) -> Iterator[LogLine]:
    """A line longer than 1 MiB is cut into several."""
    partial: dict[str, bytes] = {}
    for name, piece in pieces:
        whole, newline, rest = (partial.pop(name, b"") + piece).rpartition(b"\n")
        if newline:
            yield from (LogLine(name, line) for line in whole.decode(errors="replace").split("\n"))
        if len(rest) > _MAX_LINE_BYTES:
            yield LogLine(name, rest.decode(errors="replace"))
        elif rest:
            partial[name] = rest
    yield from (LogLine(name, rest.decode(errors="replace")) for name, rest in partial.items())
