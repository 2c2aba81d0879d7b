"""Just enough of Protocol Buffers, with the fields declared where they are used.

    class Node(Message):
        port: Annotated[int, 2] = 0         # field 2
        rank: Annotated[int, 5, 1] = 0      # field 1 of the message in field 5
        tags: Annotated[tuple[str, ...], 6] = ()

A field is an int, bool, float (32 bits), str, bytes, IntEnum or Message, a tuple of those, or a
dict. `None` is left out, and everything else is written, as Hadoop's defaults are not all zero.
Unknown fields and enum values are skipped.
"""

import enum
import functools
import struct
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, get_args, get_origin

from msgspec import Struct

from skerry.yarn.errors import ProtocolError

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


class Message(Struct, frozen=True):
    pass


# A message too slight to deserve a class, by field number.
Fields = Mapping[int, object]


class _Field(NamedTuple):
    name: str
    path: tuple[int, ...]
    shape: type | None  # tuple, dict, or None for one value
    type: Any


@functools.cache
def _fields(message: type[Message]) -> list[_Field]:
    fields = []
    for name, annotation in message.__annotations__.items():
        kind, path = annotation.__origin__, annotation.__metadata__
        if get_origin(kind) is types.UnionType:
            kind = get_args(kind)[0]
        if shape := get_origin(kind):
            kind = get_args(kind)[shape is dict]
        fields.append(_Field(name, path, shape, kind))
    return fields


def varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)


def delimited(data: bytes) -> bytes:
    return varint(len(data)) + data


def encode(message: Message | Fields) -> bytes:
    if not isinstance(message, Message):
        return b"".join(_encode_field(number, value) for number, value in message.items())
    parts = []
    for name, path, shape, _ in _fields(type(message)):
        value = getattr(message, name)
        if shape is dict:
            value = [{1: key, 2: item} for key, item in value.items()]
        data = _encode_field(path[-1], value)
        for number in reversed(path[:-1]):  # a reader merges wrappers that share a number
            data = data and _encode_field(number, data)
        parts.append(data)
    return b"".join(parts)


def _encode_field(number: int, value: Any) -> bytes:
    match value:
        case None:
            return b""
        case int():
            return varint(number << 3 | _VARINT) + varint(value)
        case float():
            return varint(number << 3 | _FIXED32) + struct.pack("<f", value)
        case bytes():
            return varint(number << 3 | _BYTES) + delimited(value)
        case str():
            return _encode_field(number, value.encode())
        case tuple() | list():
            return b"".join(_encode_field(number, item) for item in value)
    return _encode_field(number, encode(value))


def decode[M: Message](message: type[M], data: bytes, *path: int) -> M:
    """Read `data`, or the message that lies at `path` inside it."""
    try:
        return _decode(message, b"".join(_follow([data], path)))
    except (AttributeError, TypeError, ValueError, struct.error) as error:
        raise ProtocolError(f"could not read a {message.__name__}", why=str(error)) from None


def split(data: bytes) -> Iterator[bytes]:
    """The messages in a series of delimited ones."""
    at = 0
    while at < len(data):
        size, at = _read_varint(data, at)
        part, at = _read_bytes(data, at, size)
        yield part


def _decode[M: Message](message: type[M], data: bytes) -> M:
    found = _scan(data)
    values: dict[str, Any] = {}
    for name, path, shape, kind in _fields(message):
        raw = _follow(found.get(path[0], []), path[1:])
        if not raw:
            continue
        if shape is dict:
            entries = (entry for entry in map(_scan, raw) if 1 in entry and 2 in entry)
            pairs = ((entry[1][0].decode(), _convert(kind, entry[2][0])) for entry in entries)
            values[name] = {key: value for key, value in pairs if value is not None}
        elif shape is tuple:
            values[name] = tuple(v for item in raw if (v := _convert(kind, item)) is not None)
        elif (value := _convert(kind, raw[-1])) is not None:
            values[name] = value
    return message(**values)


def _follow(values: list[Any], path: tuple[int, ...]) -> list[Any]:
    for number in path:
        values = [inner for value in values for inner in _scan(value).get(number, ())]
    return values


def _convert(kind: Any, raw: Any) -> object:
    if issubclass(kind, int) != isinstance(raw, int):
        raise TypeError(f"a field of type {kind.__name__} has another wire type")
    if issubclass(kind, enum.IntEnum):
        return next((member for member in kind if member == raw), None)
    if issubclass(kind, int):
        return kind(raw - (raw >> 63 << 64))
    if issubclass(kind, Message):
        return _decode(kind, raw)
    if kind is float:
        return struct.unpack("<f", raw)[0]
    return raw.decode(errors="replace") if kind is str else raw


def _scan(data: bytes) -> dict[int, list[Any]]:
    found: dict[int, list[Any]] = {}
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        value: int | bytes
        if (wire := tag & 7) == _VARINT:
            value, at = _read_varint(data, at)
        elif wire == _BYTES:
            size, at = _read_varint(data, at)
            value, at = _read_bytes(data, at, size)
        elif wire in (_FIXED32, _FIXED64):
            value, at = _read_bytes(data, at, 4 if wire == _FIXED32 else 8)
        else:
            raise ProtocolError("a message is damaged", why=f"it has a field of wire type {wire}")
        found.setdefault(tag >> 3, []).append(value)
    return found


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number & (1 << 64) - 1, at + index + 1
    raise ProtocolError("a message is damaged", why="a number in it does not end")


def _read_bytes(data: bytes, at: int, size: int) -> tuple[bytes, int]:
    if at + size > len(data):
        raise ProtocolError("a message is damaged", why="it ends in the middle of a field")
    return data[at : at + size], at + size
