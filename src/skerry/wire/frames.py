"""Framing, without I/O: bytes in, frames out.

A frame is a header (kind, ticket, two numbers and the body's length) and a body. Large buffers
go ahead of their frame as BUFFER frames, straight from and into their own memory.
"""

import io
import struct
from collections.abc import Sequence
from typing import Final

from skerry.wire.memory import LARGE_BYTES, allocate, allocate_bytes

type Bytes = bytes | memoryview
type Frame = tuple[int, int, int, int, Bytes, Sequence[Bytes]]

# A driver's tickets begin at its epoch times this, so that none is an earlier driver's.
TICKETS_PER_EPOCH: Final = 1 << 40

# Kinds. After each: what its two numbers are.
CONTROL: Final = 0  # the body is a control message, never a pickle
BUFFER: Final = 1  # whether it arrives as `bytes`
# To a worker.
SHARE: Final = 2  # shared value, whether tasks may use one loaded copy; its ticket is its scope
FORGET: Final = 3  # shared value
CALL: Final = 4  # function, context or 0
CHUNK: Final = 5  # function, count; the body is a column for each argument
ROWS: Final = 6  # function, count; the body is a list of pickled argument tuples
INITIALIZE: Final = 7  # function
OPEN: Final = 8  # function, parent context or 0; its number and name come before the arguments
CLOSE: Final = 9  # -, context
SUSPEND: Final = 10
# From a worker.
RESULT: Final = 11  # nanoseconds taken
FAILURE: Final = 12  # nanoseconds taken
RESULTS: Final = 13  # nanoseconds taken, count; the body is a list of plain values
BOXED_RESULTS: Final = 14  # the same, where a bytearray is a pickled value
SKIPPED: Final = 15  # the last ticket that will not run
OUTPUT: Final = 16  # file descriptor; the body is UTF-8
# Either way.
MESSAGE: Final = 17
LOG: Final = 18  # the body is the caller's levels, or a task's record

# Between the members of a group. MESSAGE is used there too.
PIECE: Final = 19  # whether more rounds must follow; its ticket is a digest of the call
WINDOW_PIECE: Final = 20  # the same, then its offset << 32 | its size, in shared memory

HANDSHAKE_LIMIT_BYTES: Final = 16 << 10
CONTROL_LIMIT_BYTES: Final = 64 << 20
TASK_LIMIT_BYTES: Final = 1 << 40

_HEADER: Final = struct.Struct("<BQQQQ")
_HEADER_BYTES: Final = _HEADER.size
_pack, _unpack_from = _HEADER.pack, _HEADER.unpack_from


class ProtocolError(ConnectionError):
    """The peer sent something that no Skerry would."""


def encode(
    kind: int, ticket: int, a: int, b: int, body: Bytes = b"", buffers: Sequence[Bytes] = ()
) -> list[Bytes]:
    header = _pack(kind, ticket, a, b, len(body))
    parts: list[Bytes] = [header + body] if len(body) < LARGE_BYTES else [header, body]
    if buffers:
        headers = [_pack(BUFFER, 0, type(each) is bytes, 0, len(each)) for each in buffers]
        parts[:0] = [part for pair in zip(headers, buffers, strict=True) for part in pair]
    return parts


class Decoder:
    """While `gap` is set, read into it and call `filled`. Otherwise call `feed`."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.gap: memoryview | None = None
        self._unparsed = b""
        self._buffers: list[Bytes] = []
        self._large: tuple[int, int, int, int, memoryview] | None = None
        self._bytes: io.BytesIO | None = None  # behind `gap`, if that is to become `bytes`

    def feed(self, data: bytes) -> list[Frame]:
        data = self._unparsed + data
        frames: list[Frame] = []
        at, available = 0, len(data)
        while available - at >= _HEADER_BYTES:
            kind, ticket, a, b, size = _unpack_from(data, at)
            if size > self.limit_bytes or (kind == BUFFER and self.limit_bytes < TASK_LIMIT_BYTES):
                raise ProtocolError(f"a frame of kind {kind} and {size:,} bytes is not allowed")
            start = at + _HEADER_BYTES
            if kind == BUFFER or size >= LARGE_BYTES:
                part = data[start : start + size]
                self._bytes = allocate_bytes(size) if kind == BUFFER and a and size else None
                body = self._bytes.getbuffer() if self._bytes else self._make_room(kind, size)
                body[: len(part)] = part
                self._large, self.gap = (kind, ticket, a, b, body), body
                frames += self.filled(len(part))
                at = start + len(part)
            elif start + size > available:
                break
            else:
                at = start + size
                buffers = self._take_buffers() if self._buffers else ()
                frames.append((kind, ticket, a, b, data[start:at], buffers))
        self._unparsed = data[at:]
        return frames

    def filled(self, count: int) -> list[Frame]:
        assert self.gap is not None
        assert self._large is not None
        if count < len(self.gap):
            self.gap = self.gap[count:]
            return []
        large, self._large, self.gap = self._large, None, None
        if large[0] != BUFFER:
            return [(*large, self._take_buffers())]
        room, self._bytes = self._bytes, None
        if room:
            large[4].release()
        self._buffers.append(room.getvalue() if room else large[4])
        return []

    def _make_room(self, kind: int, size: int) -> memoryview:
        return allocate(size)

    def _take_buffers(self) -> list[Bytes]:
        buffers, self._buffers = self._buffers, []
        return buffers
