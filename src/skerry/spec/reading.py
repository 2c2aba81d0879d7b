"""Checks a document against the spec's types, so that every error names its key."""

import json
import re
from typing import Any

from msgspec import inspect

from skerry.model.errors import SpecError, suggest
from skerry.spec.documents import MAX_DEPTH, Node, Scalar
from skerry.spec.types import Spec

_NOTHING = ("", "~", "null", "Null", "NULL")
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SYNONYMS = {
    "environment": "env",
    "replicas": "instances",
    "count": "instances",
    "depends_on": "after",
    "services": "roles",
}
_MOST_UNKNOWN = 20
_WHOLE = r"[-+]?(0|[1-9][0-9]{0,17})"
_SHAPES = {list: (inspect.ListType,), dict: (inspect.DictType, inspect.StructType)}
_NAMES = {
    inspect.StrType: "text",
    inspect.IntType: "a whole number",
    inspect.FloatType: "a number",
    inspect.BoolType: "true or false",
    inspect.ListType: "a list",
    inspect.DictType: "a mapping",
    inspect.StructType: "a mapping",
}


class Reader:
    def __init__(self) -> None:
        self.lines: dict[str, int] = {}  # by key
        self._unknown: list[tuple[str, str]] = []  # keys, each with its fix

    def read(self, document: Node) -> Spec:
        if not isinstance(document, dict):
            raise SpecError("it is not a mapping", fix="give it a name and roles")
        # Keys like these are a place to define anchors.
        own = {
            key: value for key, value in document.items() if not key.startswith(("x-", "$schema"))
        }
        spec: Spec = self._convert(own, inspect.type_info(Spec), "")
        if self._unknown:
            (first, fix), *others = self._unknown
            for key, advice in others:
                line = f", on line {self.lines[key]}," if self.lines[key] else ""
                fix += f"\n  also: {key}{line} is not a known key"
                fix += f"; {advice}" if advice.endswith("?") else ""
            raise SpecError("is not a known key", key=first, fix=fix)
        return spec

    def _convert(self, node: Node, wanted: inspect.Type, key: str) -> Any:
        options = wanted.types if isinstance(wanted, inspect.UnionType) else (wanted,)
        if isinstance(wanted, inspect.AnyType):
            return _untyped(node, key)
        if isinstance(node, Scalar):
            return self._scalar(node, options, key)
        shaped = next((each for each in options if isinstance(each, _SHAPES[type(node)])), None)
        if isinstance(shaped, inspect.ListType) and isinstance(node, list):
            return [self._convert(v, shaped.item_type, f"{key}[{i}]") for i, v in enumerate(node)]
        if isinstance(shaped, inspect.DictType) and isinstance(node, dict):
            return {
                str(k): self._convert(v, shaped.value_type, self._at(key, k))
                for k, v in node.items()
            }
        if isinstance(shaped, inspect.StructType) and isinstance(node, dict):
            return self._struct(node, shaped, key)
        found = "a list" if isinstance(node, list) else "a mapping"
        is_text = any(isinstance(each, inspect.StrType) for each in options)
        fix = "if it is meant as text, put quotes round it" if is_text else ""
        raise SpecError(f"must be {_describe(options)}, not {found}", key=key, fix=fix)

    def _struct(self, node: dict[str, Node], struct: inspect.StructType, key: str) -> Any:
        fields, values = {field.name: field for field in struct.fields}, {}
        for name, value in node.items():
            at = self._at(key, name)
            if name not in fields and len(self._unknown) < _MOST_UNKNOWN:
                fix = suggest(_SYNONYMS.get(name, name), fields)
                if not (key or "roles" in node or fix.endswith("?")):
                    fix += "; `skerry convert` reads other tools' files"
                self._unknown.append((at, fix))
            elif name in fields and not _is_nothing(value):
                try:
                    values[str(name)] = self._convert(value, fields[name].type, at)
                except SpecError:
                    if not self._unknown:
                        raise
        if self._unknown:  # from the first of those on, only more of them are looked for
            return None
        for field in struct.fields:
            if field.required and field.name not in values:
                raise SpecError("is missing", key=self._at(key, field.name), fix="add it")
        return struct.cls(**values)

    def _scalar(self, text: Scalar, options: tuple[inspect.Type, ...], key: str) -> Any:
        if any(isinstance(each, inspect.StrType) for each in options):
            if "\0" in text:
                raise SpecError("holds a NUL character, which no program can be given", key=key)
            return str(text)
        if re.search(r"(^|\.)secrets\.[^.]+$", key):  # which may well be the secret itself
            fix = "write {file: PATH} or {env: VARIABLE}"
            raise SpecError("must say where the secret is kept", key=key, fix=fix)
        fix, word = "", text.strip()
        for option in options:
            match option:
                case inspect.NoneType() if _is_nothing(text):
                    return None
                case inspect.BoolType() if word.lower() in _TRUTH:
                    return _TRUTH[word.lower()]
                case inspect.LiteralType(values) if word in values:
                    return word
                case inspect.LiteralType(values):
                    fix = suggest(word, map(str, values))
                case inspect.IntType() if re.fullmatch(_WHOLE, word):
                    return _within(int(word), option, key)
                case inspect.FloatType() if re.fullmatch(
                    rf"{_WHOLE}(\.\d+)?([eE][-+]?\d\d?)?|\.\d+", word
                ):
                    return _within(float(word), option, key)
                case inspect.IntType() | inspect.FloatType() if re.fullmatch(r"0\d+", word):
                    fix = "leave out the leading zero, which YAML may read as octal"
                case inspect.ListType() if word:
                    fix = f"write {{main: {word}}}" if word.isdigit() else f"write [{word}]"
        raise SpecError(f"must be {_describe(options)}, not {str(text)!r}", key=key, fix=fix)

    def _at(self, key: str, name: str) -> str:
        at = f"{key}.{name}" if key else str(name)
        if "\0" in name:
            raise SpecError(f"has the key {str(name)!r}, which holds a NUL character", key=key)
        self.lines[at] = getattr(name, "line", 0) or self.lines.get(key, 0)
        return at


def _is_nothing(node: Node) -> bool:
    return isinstance(node, Scalar) and node.plain and node in _NOTHING


def _within(number: float, kind: inspect.IntType | inspect.FloatType, key: str) -> float:
    for bound, words, holds in (
        (kind.gt, "above", number.__gt__),
        (kind.ge, "at least", number.__ge__),
        (kind.le, "at most", number.__le__),
    ):
        if bound is not None and not holds(bound):
            raise SpecError(f"must be {words} {bound:,}, not {number:g}", key=key)
    return number


def _describe(options: tuple[inspect.Type, ...]) -> str:
    if any(isinstance(each, inspect.StrType) for each in options):  # which takes any scalar
        options = tuple(
            o for o in options if isinstance(o, (inspect.StrType, *_SHAPES[list], *_SHAPES[dict]))
        )
    names = [
        " or ".join(map(str, each.values))
        if isinstance(each, inspect.LiteralType)
        else _NAMES[type(each)]
        for each in options
        if not isinstance(each, inspect.NoneType)
    ]
    return " or ".join(dict.fromkeys(names))


def _untyped(node: Node, key: str, depth: int = 0) -> Any:
    """For a manager's own settings: a value changes type only if JSON would write it that way."""
    if depth > MAX_DEPTH:
        raise SpecError("is nested too deeply", key=key)
    if isinstance(node, dict):
        return {str(name): _untyped(value, key, depth + 1) for name, value in node.items()}
    if isinstance(node, list):
        return [_untyped(value, key, depth + 1) for value in node]
    if (
        node.plain
        and re.fullmatch(rf"true|false|null|{_WHOLE}(\.[0-9]*[1-9])?", node)
        and node[0] != "+"
    ):
        return json.loads(node)
    return str(node)
