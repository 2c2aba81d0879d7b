"""Listening and dialling.

- `tls:HOST:PORT` is mutual TLS. HOST may be several addresses of one machine, with commas.
- `unix:PATH` is a socket in an owner-only folder.
- `door:FD` is an inherited socket, through which the caller hands over one end of a new socket
  pair. It has no name, so no other process can reach it and nothing is left on disk.
- `inlet:FD:GREETING` is mutual TLS with a peer that cannot be reached. It calls this inherited
  listening socket, and is sent the greeting. From then on it is as if we had dialled.
"""

import contextlib
import functools
import os
import socket
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from skerry.wire.link import Link

if TYPE_CHECKING:
    from skerry.wire.messages import Identity
    from skerry.wire.tls import Tls

_CONNECT_SECONDS = 10.0
_INLET_SECONDS = 120.0
_SEND_BUFFER_BYTES = 1 << 20
_BACKLOG = 4096


class Door(NamedTuple):
    inside: socket.socket
    outside: socket.socket


def doors(addresses: Iterable[str]) -> list[int]:
    """The descriptors that a child needs in order to dial them."""
    return [int(a.split(":")[1]) for a in addresses if a.startswith(("door:", "inlet:"))]


class Transport:
    def __init__(self, identity: Identity | None) -> None:
        self._identity = identity

    @functools.cached_property
    def dialling(self) -> Tls:
        return self._tls(serving=False)

    @functools.cached_property
    def serving(self) -> Tls:
        return self._tls(serving=True)

    def connect(self, address: str, timeout: float = _CONNECT_SECONDS) -> Link:
        scheme, _, place = address.partition(":")
        if scheme == "tls":
            host, _, port = place.rpartition(":")
            if "," in host:
                from skerry.wire.addresses import first_to_answer

                return self.dialling.wrap(first_to_answer(host.split(","), int(port), timeout))
            return self.dialling.wrap(socket.create_connection((host, int(port)), timeout))
        if scheme == "inlet":
            return self._await_call(*place.split(":", 1))
        if scheme == "unix":
            with _closed_on_failure(socket.socket(socket.AF_UNIX)) as sock, _short(place) as path:
                sock.settimeout(timeout)
                sock.connect(path)
            return _local(sock)
        ours, theirs = socket.socketpair()
        with _closed_on_failure(ours), theirs, socket.socket(fileno=os.dup(int(place))) as door:
            socket.send_fds(door, [b"."], [theirs.fileno()])
        return _local(ours)

    def _await_call(self, descriptor: str, greeting: str) -> Link:
        tls = self.dialling
        with socket.socket(fileno=os.dup(int(descriptor))) as inlet:
            inlet.settimeout(_INLET_SECONDS)
            while True:
                sock, _ = inlet.accept()
                # A call may have broken while it waited, and then another will come.
                with contextlib.suppress(OSError), _closed_on_failure(sock):
                    sock.settimeout(_INLET_SECONDS)
                    sock.sendall(f"{greeting}\n".encode())
                    with _closed_on_failure((link := tls.wrap(sock)).socket):
                        link.secure()
                        return link

    def _tls(self, *, serving: bool) -> Tls:
        from skerry.wire.tls import Tls

        assert self._identity
        return Tls(self._identity, serving=serving)


class Listener:
    """Listens on a door, on `unix:PATH`, or at any port of `tls:HOST`, or of every interface for
    `tls:`. It never blocks."""

    def __init__(self, place: str | Door, transport: Transport) -> None:
        self._transport = transport
        self._door = place if isinstance(place, Door) else None
        if isinstance(place, Door):
            self.socket, self.address = place.inside, f"door:{place.outside.fileno()}"
        elif place.startswith("tls:"):
            self.socket = socket.create_server((place.removeprefix("tls:"), 0), backlog=_BACKLOG)
            if place == "tls:":
                from skerry.wire.addresses import own_addresses

                place += ",".join(own_addresses())
            self.address = f"{place}:{self.socket.getsockname()[1]}"
        else:
            self.socket, self.address = socket.socket(socket.AF_UNIX), place
            with _closed_on_failure(self.socket), _short(place.removeprefix("unix:")) as path:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)
                self.socket.bind(path)
                os.chmod(path, 0o600)
                self.socket.listen(_BACKLOG)
        self.socket.setblocking(False)

    def accept(self) -> Link | None:
        """Raises `OSError` only when this process is out of some resource."""
        try:
            if self._door:
                _, descriptors, _, _ = socket.recv_fds(self.socket, 1, 1)
                if not descriptors:  # we have too many open; the caller sees its link close
                    return None
                sock = socket.socket(fileno=descriptors[0])
                sock.set_inheritable(False)
            else:
                sock, _ = self.socket.accept()
            with _closed_on_failure(sock):
                sock.setblocking(False)
                tls = self.address.startswith("tls:")
                return self._transport.serving.wrap(sock) if tls else _local(sock)
        except BlockingIOError, ConnectionError:
            return None

    def close(self) -> None:
        self.socket.close()
        if self._door:
            self._door.outside.close()
        elif self.address.startswith("unix:"):
            with contextlib.suppress(OSError):
                os.unlink(self.address.removeprefix("unix:"))


def _local(sock: socket.socket) -> Link:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
    return Link(sock)


@contextlib.contextmanager
def _closed_on_failure(sock: socket.socket) -> Iterator[socket.socket]:
    try:
        yield sock
    except BaseException:
        sock.close()
        raise


@contextlib.contextmanager
def _short(path: str) -> Iterator[str]:
    """A socket's path is limited to about 100 bytes, which a deep SKERRY_HOME would pass."""
    folder, name = os.path.split(path)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}" if sys.platform == "linux" else path
    finally:
        os.close(descriptor)
