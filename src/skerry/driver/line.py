"""The driver's end of one worker's link."""

import codecs
import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from skerry.core.dispatch import Lane
from skerry.driver import console
from skerry.driver.switchboard import Switchboard
from skerry.wire import frames
from skerry.wire.frames import Bytes, Frame
from skerry.wire.link import Link
from skerry.wire.pickling import Shared


class Owner(Protocol):
    """What a line needs done on the event loop."""

    def recall(self, line: Line, ticket: int) -> None: ...
    def line_spent(self, line: Line) -> None: ...
    def line_broken(self, line: Line) -> None: ...


class Line(Lane):
    """Use it only with the switchboard's lock."""

    def __init__(
        self,
        link: Link,
        host: str,
        owner: Owner,
        board: Switchboard,
        serve: Callable[[Line], None],
        allowance: int | None,
    ) -> None:
        super().__init__(allowance)
        self.host, self.owner = host, owner
        self.known: dict[int, weakref.ref[Shared[Any]]] = {}  # shared values that the worker has
        self.forgotten: list[int] = []
        self.connected = True
        self._link, self._board = link, board
        self._serve = functools.partial(serve, self)
        self._congested = False
        self._decoders = {n: codecs.getincrementaldecoder("utf-8")("replace") for n in (1, 2)}
        link.decoder.limit_bytes = frames.TASK_LIMIT_BYTES
        board.watch(link.fileno(), self._serve)

    def provide(self, values: Iterable[Shared[Any]]) -> list[Bytes]:
        """The frames that give the worker whichever of these it lacks."""
        parts: list[Bytes] = []
        for value in values:
            if (number := value.number) not in self.known:
                forget = self.forgotten.append
                self.known[number] = weakref.ref(value, lambda _, n=number, f=forget: f(n))  # type: ignore[misc]
                parts += self.provide(value.needs)
                parts += frames.encode(
                    frames.SHARE, value.scope, number, value.reusable, value.body, value.buffers
                )
        return parts

    def send(self, parts: list[Bytes]) -> None:
        while self.forgotten:
            del self.known[number := self.forgotten.pop()]
            parts += frames.encode(frames.FORGET, 0, number, 0)
        if not self.connected:
            return
        try:
            congested = not self._link.send(parts)
        except OSError:  # reading will find the end, after the worker's last results
            self._link.unsent.clear()
            congested = False
        if congested != self._congested:
            self._congested = congested
            self._board.want_write(self._link.fileno(), self._serve, congested)

    def read(self) -> list[Frame]:
        if not self.connected:
            return []
        if self._congested:
            self.send([])
        try:
            return self._link.read()
        except OSError:
            self.disconnect()
            self._board.on_loop(self.owner.line_broken, self)
            return []

    def readable(self) -> bool:
        return self.connected and self._link.readable()

    def show(self, descriptor: int, data: Bytes) -> None:
        console.show(descriptor, self._decoders[descriptor].decode(data))

    def disconnect(self) -> None:
        if self.connected:
            self.connected = False
            self._board.unwatch(self._link.fileno())
            self._link.sever()  # a fork of the caller may hold the socket open
            self._link.close()
