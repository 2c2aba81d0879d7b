"""Where a named app keeps its record and its private files."""

import abc
from collections.abc import Mapping

from skerry.model.errors import AppError


class Conflict(AppError):
    """Someone else has written the record since it was read."""


class Store(abc.ABC):
    """Its methods may block. A write has reached lasting storage when it returns."""

    location: str  # of the record, for messages

    @abc.abstractmethod
    def load(self) -> bytes | None: ...

    @abc.abstractmethod
    def replace(self, old: bytes | None, new: bytes) -> None:
        """Write the record if it is still `old`. Otherwise raise `Conflict`."""

    @abc.abstractmethod
    def read(self, name: str) -> bytes | None:
        """A private file, which only the app's owner can read."""

    @abc.abstractmethod
    def write(self, name: str, content: bytes) -> None: ...

    @abc.abstractmethod
    def stage(self, name: str, sources: Mapping[str, str]) -> None:
        """Make a private folder, unless it exists, from the caller's files by their new names."""

    @abc.abstractmethod
    def prune(self, folder: str, keep: set[str], before: float) -> None:
        """Delete what else is in a private folder, if it was written before that time."""
