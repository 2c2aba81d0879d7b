"""Mutual TLS. Each party holds its own key and trusts only the certificates that it was given."""

import contextlib
import os
import socket
import ssl
from collections.abc import Callable, Iterator
from typing import Any

from skerry.wire.frames import Frame
from skerry.wire.link import Link
from skerry.wire.messages import Identity


class Socket(ssl.SSLSocket):
    """One whose failure is its own, and that does not fail for another's.

    Python can leave a broken pipe in OpenSSL's queue of errors, which the whole thread shares. The
    next call that would block, on any socket, then raises it (CPython's gh-148594).
    """

    def read(self, *args: Any) -> Any:
        return _apart(super().read, args)

    def send(self, *args: Any) -> Any:
        return _apart(super().send, args)


def _apart(call: Callable[..., Any], args: tuple[Any, ...], *, retry: bool = True) -> Any:
    try:
        return call(*args)
    except ssl.SSLError:
        raise
    except OSError as error:
        with contextlib.suppress(ssl.SSLError):  # raising one is what empties the queue
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none")
        if not (retry and error.errno):  # a socket's own timeout has no number
            raise
    return _apart(call, args, retry=False)


class TlsLink(Link):
    would_block = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
    socket: ssl.SSLSocket

    def secure(self) -> bool:
        try:
            self.socket.do_handshake()
        except self.would_block:
            return False
        return True

    def read(self) -> list[Frame]:
        frames = super().read()
        while self.socket.pending():  # already decrypted, so no poll would report it
            frames += super().read()
        return frames


class Tls:
    def __init__(self, identity: Identity, *, serving: bool) -> None:
        self._serving = serving
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if serving else ssl.PROTOCOL_TLS_CLIENT)
        context.sslsocket_class = Socket
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False  # the certificate itself is pinned
        context.verify_mode = ssl.CERT_REQUIRED
        if serving:
            context.num_tickets = 0
        context.load_verify_locations(cadata=identity.trusted)
        with _as_path(identity.certificate) as certificate, _as_path(identity.key) as key:
            context.load_cert_chain(certificate, key)
        self._context = context

    def wrap(self, sock: socket.socket) -> TlsLink:
        try:
            sock.getpeername()
            if sock.family != socket.AF_UNIX:  # the near end of a tunnel
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            secured = self._context.wrap_socket(sock, self._serving, do_handshake_on_connect=False)
        except OSError as error:
            sock.close()
            _close_abandoned(error)
            raise ConnectionResetError("the peer closed the link") from None
        return TlsLink(secured)


def _close_abandoned(error: OSError) -> None:
    """Some versions of `ssl` take over the descriptor, meet a reset, and leave it open."""
    import traceback

    for frame, _ in traceback.walk_tb(error.__traceback__):
        if isinstance(made := frame.f_locals.get("self"), ssl.SSLSocket):
            made.close()


@contextlib.contextmanager
def _as_path(pem: str) -> Iterator[str]:
    """`ssl` loads keys only by path. A pipe has one, and keeps the key off the disk."""
    readable, writable = os.pipe()
    with open(writable, "w") as pipe:
        pipe.write(pem)
    with open(readable):
        yield f"/dev/fd/{readable}"
