"""Another tool's file, as a tree that knows which of its values have been read.

A format takes values only through a `Setting`, so whatever it leaves is reported without its help.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from skerry.model.errors import UsageError
from skerry.spec.documents import Node, Scalar

MARK = "\ufdd0"  # Unicode keeps it for a program's own use; see `variables`
_FORBIDDEN = re.compile(f"[\0{MARK}\ud800-\udfff]")


class Setting:
    """One key's value. A key that is absent or null is a `Setting` too, and is false."""

    def __init__(self, node: Node | None, file: Path, path: str = "") -> None:
        is_null = isinstance(node, Scalar) and node.plain and node in ("", "~", "null")
        self.file, self.path, self._node = file, path, None if is_null else node
        self._read = self._left = False
        self._hint = ""
        self._changes: list[str] = []
        self._children: dict[str, Setting] = {}
        self._absent: dict[str, Setting] = {}  # asked for, and kept for their notes
        if isinstance(node, dict):
            self._children = {str(k): Setting(v, file, self._at(k)) for k, v in node.items()}
        elif isinstance(node, list):
            self._children = {str(i): Setting(v, file, f"{path}[{i}]") for i, v in enumerate(node)}

    def __bool__(self) -> bool:
        return self._node is not None

    def __contains__(self, key: str) -> bool:
        return key in self._children

    def __getitem__(self, key: str) -> Setting:
        self._expect(dict, "a mapping")
        self._read = True
        if key in self:
            found = self._children[key]
        else:
            found = self._absent.setdefault(key, Setting(None, self.file, self._at(key)))
        found._read |= not found  # a known key that is set to nothing loses nothing
        return found

    def __iter__(self) -> Iterator[Setting]:
        self._expect(list, "a list")
        self._read = True
        return iter(self._children.values())

    def items(self) -> list[tuple[str, Setting]]:
        self._expect(dict, "a mapping")
        self._read = True
        return list(self._children.items())

    @property
    def folder(self) -> Path:
        return Path(os.path.abspath(self.file.parent))

    @property
    def is_list(self) -> bool:
        return isinstance(self._node, list)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self._node, dict)

    def peek(self) -> str:
        """The text, for a decision. It still counts as not carried over."""
        return str(self._node) if isinstance(self._node, str) else ""

    def text(self, default: str = "") -> str:
        self._expect(str, "text or a number")
        if _FORBIDDEN.search(self.path + self.peek()):
            raise self.error("holds a character that no program can be given", "remove it")
        self._read = True
        return self.peek() if self else default

    def number(self, default: float = 0) -> float:
        if not re.fullmatch(
            r"[-+]?(\d{1,15}(\.\d*)?|\.\d+)([eE][-+]?\d\d?)?", self.text("0").strip()
        ):
            raise self.error(f"must be a number, not {self.peek()!r}")
        value = float(self.peek()) if self else default
        return int(value) if value == int(value) else value

    def whole(self, default: int = 0) -> int:
        if not isinstance(value := self.number(default), int):
            raise self.error(f"must be a whole number, not {self.peek()!r}")
        return value

    def flag(self) -> bool:
        if (word := self.text("false").strip().lower()) not in ("true", "false", "yes", "no"):
            raise self.error(f"must be true or false, not {self.peek()!r}")
        return word in ("true", "yes")

    def positive(self, default: float | None = None) -> float | None:
        """For an amount that the other tool lets be 0, and a spec does not."""
        if (value := self.number()) > 0:
            return value
        self.leave("Skerry needs a number above 0")
        return default

    def changed(self, how: str) -> None:
        if how not in self._changes:
            self._changes.append(how)

    def leave(self, hint: str) -> None:
        """Counts all of this as not carried over, even if it has been read, and says what to do."""
        is_empty = self._node in (None, [], {})
        self._read, self._left, self._hint = is_empty, not is_empty, hint
        for child in self._children.values():
            child.leave(hint)

    def error(self, what: str, fix: str = "") -> UsageError:
        return UsageError(printable(f"{self.file}: {self.path or 'it'} {what}"), fix=fix)

    def notes(self) -> Iterator[str]:
        """Never the values, which may be passwords."""
        for how in self._changes:
            yield printable(f"changed: {self.file}: {self.path or 'the file'}: {how}")
        children = self._children.values()
        is_one_value = not children or (self.is_list and all(map(Setting._is_unread, children)))
        if is_one_value and (children or self._left or not self._read):
            hint = next((each._hint for each in (self, *children) if each._hint), "")
            yield printable(f"dropped: {self.file}: {self.path}: {hint}".removesuffix(": "))
        else:
            for child in children:
                yield from child.notes()
        for each in self._absent.values():
            yield from each.notes()

    def _is_unread(self) -> bool:
        return (self._left or not self._read) and not (self._children or self._changes)

    def _at(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else str(key)

    def _expect(self, shape: type, name: str) -> None:
        if self and not isinstance(self._node, shape):
            raise self.error(f"must be {name}")


def first(*settings: Setting) -> Setting:
    """The one that applies, where a setting overrides those after it."""
    return next(filter(None, settings), settings[0])


def printable(text: str) -> str:
    """One line, with no codes for the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
