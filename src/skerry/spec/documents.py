"""YAML and JSON as trees of lists, mappings and strings, with no value interpreted."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, Self

import msgspec

from skerry.model.errors import SpecError

MAX_BYTES = 4 << 20
MAX_VALUES = 200_000  # with aliases expanded
MAX_DEPTH = 32
_CHARACTERS_A_VALUE = 64  # long text counts as several

type Node = Scalar | list[Node] | dict[str, Node]


class Scalar(str):
    plain: bool  # written without quotes, so it may stand for a number, a truth value or nothing
    line: int

    def __new__(cls, text: str, plain: bool = True, line: int = 0) -> Self:
        if not text.isascii() and (half := re.search("[\ud800-\udfff]", text)):
            around = text[max(half.start() - 20, 0) : half.end() + 20]
            raise SpecError(f"{around!a} is not valid Unicode", fix=f"remove the {half[0]!a}")
        scalar = super().__new__(cls, text)
        scalar.plain, scalar.line = plain, line
        return scalar


def from_python(value: object) -> Node:
    _check_size(value)
    try:
        plain = msgspec.to_builtins(value, enc_hook=_plain)
    except (TypeError, RecursionError) as error:
        raise SpecError("it is not made of plain values", why=str(error)) from None
    return _as_node(plain)


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else str(value)


def _check_size(whole: object) -> None:
    """Before anything is copied: one list may be in it many times, as an alias can."""
    level, count = [whole], 0
    for _ in range(MAX_DEPTH + 1):
        below: list[object] = []
        for value in level:
            count += 1 + (len(value) // _CHARACTERS_A_VALUE if isinstance(value, str) else 0)
            if isinstance(value, Mapping):
                below += [*value.keys(), *value.values()]
            elif isinstance(value, list | tuple | set | frozenset):
                below += value
            elif isinstance(value, msgspec.Struct):
                below += msgspec.structs.astuple(value)
            if count + len(below) > MAX_VALUES:
                raise _too_many()
        if not (level := below):
            return
    raise _too_deep()


def _as_node(value: object) -> Node:
    if isinstance(value, dict):
        return {Scalar(str(key)): _as_node(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_node(item) for item in value]
    if isinstance(value, str):
        return value if isinstance(value, Scalar) else Scalar(value, plain=False)
    return Scalar(json.dumps(value))


def from_json(content: bytes) -> Node:
    def unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
        mapping: dict[str, Any] = {}
        for key, value in pairs:
            _add(mapping, Scalar(key), value)
        return mapping

    def number(text: str) -> Scalar:
        if next(numbers_read) > MAX_VALUES:
            raise _too_many()
        return Scalar(text)

    numbers_read = itertools.count()
    try:
        numbers: dict[str, Any] = dict.fromkeys(
            ("parse_int", "parse_float", "parse_constant"), number
        )
        _check_size(whole := json.loads(content, object_pairs_hook=unique, **numbers))
        return _as_node(whole)
    except RecursionError:
        raise _too_deep() from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        fix = "give it one object, with no comments and no comma before a closing bracket"
        raise SpecError("it is not valid JSON", why=str(error), fix=fix) from None


def from_yaml(content: bytes) -> Node:
    import yaml

    events = yaml.parse(content, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    composer = _Composer(events)
    try:
        documents = [
            composer.compose(next(events), 0)
            for event in events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        line = b"".join(content.splitlines()[number : number + 1])
        fix = "check the indentation, and put quotes round values that hold `: `, `#` or brackets"
        if b"\t" in line:
            fix = "indent with spaces, not tabs"
        elif line.startswith(b"```"):
            fix = "remove the lines of backticks"
        elif b"\xc2\xa0" in b"".join(content.splitlines()[max(number - 1, 0) : number + 1]):
            fix = "replace the no-break spaces, as web pages have them, with plain ones"
        elif b"${" in line:
            fix = 'inside [...] or {...}, put quotes round a reference: "${port.http}"'
        why = f"line {number + 1}: {error.problem}"
        raise SpecError("it is not valid YAML", why=why, fix=fix) from None
    except yaml.YAMLError as error:
        why = str(error).splitlines()[0]
        raise SpecError("it is not readable text", why=why, fix="save it as UTF-8") from None
    documents = [document for document in documents if document != ""]
    if len(documents) != 1:
        what = f"it holds {len(documents)} documents" if documents else "it is empty"
        raise SpecError(what, fix="give it one spec, with a name and roles")
    return documents[0]


class _Composer:
    """Builds the tree from events, so that limits apply before anything large is made."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._values = 0

    def compose(self, event: Any, depth: int) -> Node:
        kind, line, before = type(event).__name__, event.start_mark.line + 1, self._values
        if depth > MAX_DEPTH:
            raise _too_deep()
        if kind == "AliasEvent":
            if event.anchor not in self._anchors:
                raise SpecError(f"line {line}: *{event.anchor} names no anchor", fix=_QUOTE)
            node, size = self._anchors[event.anchor]
            self._count(size)
            return node
        if event.tag and not event.tag.endswith((":str", ":map", ":seq")):
            raise SpecError(f"line {line}: the tag {event.tag} is not supported", fix=_QUOTE)
        self._count(1)
        if kind == "ScalarEvent":
            node = Scalar(event.value, not (event.style or event.tag), line)
            self._count(len(node) // _CHARACTERS_A_VALUE)
        elif kind == "SequenceStartEvent":
            node = list(self._children(depth))
        else:
            node = self._mapping(depth, line)
        if event.anchor:
            self._anchors[event.anchor] = node, self._values - before
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not type(event := next(self._events)).__name__.endswith("EndEvent"):
            yield self.compose(event, depth + 1)

    def _mapping(self, depth: int, line: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        sources: list[dict[str, Node]] = []
        children = self._children(depth)
        for key, value in zip(children, children, strict=True):
            if not isinstance(key, Scalar):
                raise SpecError(f"line {line}: a key is not a plain name", fix=_QUOTE)
            if key != "<<":
                _add(own, key, value)
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise SpecError(f"line {key.line}: only a mapping can be merged with <<")
                sources.append(source)
        merged = {key: value for source in reversed(sources) for key, value in source.items()}
        return {key: value for key, value in merged.items() if key not in own} | own

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise _too_many()


_QUOTE = "if it is meant as text, put quotes round it"


def _add(mapping: dict[str, Any], key: Scalar, value: object) -> None:
    if key in mapping:
        where = f"line {key.line}: " if key.line else ""
        raise SpecError(f"{where}the key {key} is given twice", fix="remove one")
    mapping[key] = value


def _too_many() -> SpecError:
    what = f"it has more than {MAX_VALUES:,} values once its aliases are expanded"
    return SpecError(what, fix="move large data to files, and do not nest aliases deeply")


def _too_deep() -> SpecError:
    return SpecError(f"it is nested more than {MAX_DEPTH} levels deep")
