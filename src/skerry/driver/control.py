"""A link that carries control messages, on the event loop."""

import asyncio
from collections.abc import Callable

from skerry.wire import messages
from skerry.wire.frames import CONTROL_LIMIT_BYTES, Bytes, Frame, ProtocolError
from skerry.wire.link import Link


class ControlLink:
    def __init__(
        self, link: Link, receive: Callable[[Frame], None], hang_up: Callable[[], None]
    ) -> None:
        self.missed_beats = 0
        self._link, self._receive, self._hang_up = link, receive, hang_up
        self._descriptor = link.fileno()
        self._loop = asyncio.get_running_loop()
        self._open = True
        link.decoder.limit_bytes = CONTROL_LIMIT_BYTES
        self._loop.add_reader(self._descriptor, self._read)

    def send(self, message: messages.Tagged) -> None:
        self.send_frames(messages.encode(message))

    def send_frames(self, parts: list[Bytes]) -> None:
        if self._open:
            self._link.unsent += parts
            self._flush()

    def close(self) -> None:
        if self._open:
            self._open = False
            self._loop.remove_reader(self._descriptor)
            self._loop.remove_writer(self._descriptor)
            self._link.close()

    def _flush(self) -> None:
        try:
            flushed = self._link.flush()
        except OSError:  # reading will find the end, after the peer's last words
            self._link.unsent.clear()
            flushed = True
        if flushed:
            self._loop.remove_writer(self._descriptor)
        else:
            self._loop.add_writer(self._descriptor, self._flush)

    def _read(self) -> None:
        try:
            frames = self._link.read()
        except OSError:
            return self._lose()
        try:
            for frame in frames:
                self._receive(frame)
        except ProtocolError:
            self._lose()

    def _lose(self) -> None:
        self.close()
        self._hang_up()
