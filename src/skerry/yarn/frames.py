"""The framing of Hadoop RPC version 9: a length, a header, and then delimited messages."""

import asyncio
import enum
from typing import Annotated, NamedTuple

from skerry.yarn.errors import ProtocolError
from skerry.yarn.protobuf import Fields, Message, decode, delimited, encode, split
from skerry.yarn.sasl import Mechanism

CONTEXT_CALL, SASL_CALL = -3, -33
_MOST_BYTES = 128 << 20  # Hadoop's own limit
_PIECE_BYTES = 60_000  # with its wrapping, this fits a server's 64 KiB buffer


class RequestHeader(Message, frozen=True, kw_only=True):
    kind: Annotated[int, 1] = 2  # Protocol Buffers
    operation: Annotated[int, 2] = 0  # a whole call
    zigzag_call_id: Annotated[int, 3]
    client_id: Annotated[bytes, 4]
    zigzag_retries: Annotated[int, 5]


class Status(enum.IntEnum):
    SUCCESS = 0
    ERROR = 1
    FATAL = 2  # the server closes the connection


class ResponseHeader(Message, frozen=True):
    call_id: Annotated[int, 1]
    status: Annotated[Status, 2]
    exception: Annotated[str, 4] = ""
    message: Annotated[str, 5] = ""


class Response(NamedTuple):
    header: ResponseHeader
    body: bytes


class SaslState(enum.IntEnum):
    SUCCESS = 0
    NEGOTIATE = 1
    INITIATE = 2
    CHALLENGE = 3
    RESPONSE = 4
    WRAP = 5


class Offer(Message, frozen=True):
    method: Annotated[str, 1]
    mechanism: Annotated[str, 2]
    service: Annotated[str, 3] = ""
    host: Annotated[str, 4] = ""
    challenge: Annotated[bytes | None, 5] = None


class Sasl(Message, frozen=True):
    state: Annotated[SaslState, 2]
    token: Annotated[bytes | None, 3] = None
    offers: Annotated[tuple[Offer, ...], 4] = ()


def frame(
    call_id: int, *messages: Message | Fields, client_id: bytes = b"", retries: int = -1
) -> bytes:
    header = RequestHeader(
        zigzag_call_id=_zigzag(call_id), client_id=client_id, zigzag_retries=_zigzag(retries)
    )
    body = b"".join(delimited(encode(message)) for message in (header, *messages))
    return len(body).to_bytes(4) + body


class Stream:
    """Frames over TCP. Once `wrapper` is set, their bytes travel in pieces inside SASL frames."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self.wrapper: Mechanism | None = None
        self._unwrapped = bytearray()

    def send(self, data: bytes) -> None:
        if wrapper := self.wrapper:
            pieces = (data[at : at + _PIECE_BYTES] for at in range(0, len(data), _PIECE_BYTES))
            data = b"".join(frame(SASL_CALL, Sasl(SaslState.WRAP, wrapper.wrap(p))) for p in pieces)
        self._writer.write(data)

    async def receive(self) -> Response:
        if self.wrapper is None:
            return await self._receive_plain()
        buffer = self._unwrapped
        while len(buffer) < 4 or len(buffer) < (end := 4 + _size(buffer[:4])):
            outer = await self._receive_plain()
            if outer.header.status is Status.FATAL:  # may come before the server wraps anything
                return outer
            piece = decode(Sasl, outer.body)
            if piece.state is not SaslState.WRAP:
                raise ProtocolError("the server sent a message without the agreed protection")
            buffer += self.wrapper.unwrap(piece.token or b"")
        data = bytes(buffer[4:end])
        del buffer[:end]
        return _parse(data)

    def close(self) -> None:
        self._writer.transport.abort()

    async def _receive_plain(self) -> Response:
        try:
            size = _size(await self._reader.readexactly(4))
            return _parse(await self._reader.readexactly(size))
        except asyncio.IncompleteReadError:
            raise ConnectionResetError("the server closed the connection") from None


def _zigzag(number: int) -> int:
    return (number << 1) ^ (number >> 31)


def _size(prefix: bytes | bytearray) -> int:
    if not 0 < (size := int.from_bytes(prefix)) <= _MOST_BYTES:
        raise ProtocolError(
            "the server does not speak Hadoop RPC",
            why=f"its answer begins with {bytes(prefix)!r}",
            fix="check that the address has the RPC port, and not that of a web page",
        )
    return size


def _parse(data: bytes) -> Response:
    header, *rest = split(data)
    return Response(decode(ResponseHeader, header), b"".join(rest))
