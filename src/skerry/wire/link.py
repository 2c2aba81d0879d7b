"""Frames over a connected socket, blocking or not, whichever side dialled."""

import contextlib
import select
import socket
from collections import deque

from skerry.wire.frames import HANDSHAKE_LIMIT_BYTES, Bytes, Decoder, Frame
from skerry.wire.memory import LARGE_BYTES

_READ_BYTES = 64 << 10


class Link:
    """Every method raises `OSError` once the link is broken or the peer has closed it."""

    would_block: tuple[type[OSError], ...] = (BlockingIOError,)

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self.decoder = Decoder(HANDSHAKE_LIMIT_BYTES)
        self.unsent: deque[Bytes] = deque()

    def fileno(self) -> int:
        return self.socket.fileno()

    def secure(self) -> bool:
        """Continue setting the link up. False means: call again when it is readable."""
        return True

    def send(self, parts: list[Bytes]) -> bool:
        """Send what the socket will take and keep the rest. True if nothing is left."""
        if len(parts) > 1 and sum(map(len, parts)) < LARGE_BYTES:
            self.unsent.append(b"".join(parts))
        else:
            self.unsent.extend(parts)
        return self.flush()

    def flush(self) -> bool:
        unsent = self.unsent
        try:
            while unsent:
                part = unsent[0]
                count = self.socket.send(part)
                if count == len(part):
                    unsent.popleft()
                else:
                    unsent[0] = memoryview(part)[count:]
        except self.would_block:
            return False
        return True

    def read(self) -> list[Frame]:
        """The frames that one read completes, which may be none."""
        decoder = self.decoder
        try:
            while decoder.gap is not None:
                if not (count := self.socket.recv_into(decoder.gap)):
                    break
                if frames := decoder.filled(count):
                    return frames
            else:
                if data := self.socket.recv(_READ_BYTES):
                    return decoder.feed(data)
        except self.would_block:
            return []
        raise ConnectionResetError("the peer closed the link")

    def readable(self, timeout: float | None = 0) -> bool:
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return bool(poll.poll(None if timeout is None else timeout * 1000))

    def sever(self) -> None:
        """End it for every process and thread that has it, even one that is blocked on it."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self.unsent.clear()
        self.socket.close()
