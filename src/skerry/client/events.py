"""Reading an app's event log."""

from collections.abc import Iterable, Iterator

import msgspec

from skerry.client.logs import as_lines
from skerry.model.errors import AppError
from skerry.model.events import FORMAT, Event


class _Version(msgspec.Struct):
    format: int


def as_events(pieces: Iterable[tuple[str, bytes]]) -> Iterator[Event]:
    for line in as_lines(pieces):
        try:
            if (version := msgspec.json.decode(line.text, type=_Version).format) > FORMAT:
                raise AppError(
                    "the event log was written by a newer Skerry",
                    why=f"it has format {version}, and this Skerry reads up to {FORMAT}",
                    fix="upgrade Skerry",
                )
            yield msgspec.json.decode(line.text, type=Event)
        except msgspec.DecodeError, RecursionError:
            continue  # cut short by a full disk, which must not hide the rest
