"""Where supervisors and workers call in. Nothing passes without the app's keys."""

import asyncio
import contextlib
import hmac
import os
import socket
from collections.abc import Callable

from skerry.clusters.base import Door
from skerry.wire import messages
from skerry.wire.handshake import incompatibility
from skerry.wire.link import Link
from skerry.wire.messages import Hello, Invitation

_HANDSHAKE_SECONDS = 60
_MAX_STRANGERS = 512
_ACCEPT_PAUSE_SECONDS = 0.5


class Gate:
    def __init__(
        self,
        listen_on: str | Door,
        heartbeat_seconds: float,
        admit: Callable[[Hello, Link], None],
        refuse: Callable[[Hello, str], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._admit, self._refuse = admit, refuse
        self._strangers: dict[Link, asyncio.TimerHandle] = {}
        self._door: socket.socket | None = None
        token = os.urandom(24).hex()
        if isinstance(listen_on, Door):
            self._listener, self._door = listen_on
            address, identity = f"door:{self._door.fileno()}", None
        else:
            from skerry.wire.keys import make_identities
            from skerry.wire.tls import Tls

            own, identity = make_identities()
            self._tls = Tls(own, serving=True)
            self._listener = socket.create_server((listen_on, 0), backlog=4096)
            address = f"tls:{listen_on}:{self._listener.getsockname()[1]}"
        self.invitation = Invitation((address,), token, identity, heartbeat_seconds)
        self._listener.setblocking(False)
        self._listen()

    def close(self) -> None:
        self._loop.remove_reader(self._listener)
        self._listener.close()
        if self._door:
            self._door.close()
        for link in list(self._strangers):
            self._drop(link)

    def _listen(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        try:
            if self._door:
                _, descriptors, _, _ = socket.recv_fds(self._listener, 1, 1)
                if not descriptors:  # we have too many open; the caller sees its link close
                    return
                sock = socket.socket(fileno=descriptors[0])
                sock.set_inheritable(False)
            else:
                sock, _ = self._listener.accept()
            sock.setblocking(False)
            link = Link(sock) if self._door else self._tls.wrap(sock)
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # out of descriptors: trying again at once would only spin
            self._loop.remove_reader(self._listener)
            self._loop.call_later(_ACCEPT_PAUSE_SECONDS, self._listen)
            return
        if len(self._strangers) >= _MAX_STRANGERS:
            self._drop(next(iter(self._strangers)))
        self._strangers[link] = self._loop.call_later(_HANDSHAKE_SECONDS, self._drop, link)
        self._loop.add_reader(link.fileno(), self._greet, link)

    def _greet(self, link: Link) -> None:
        try:
            if not (link.secure() and (frames := link.read())):
                return None
            hello = messages.decode(frames[0])
        except OSError:
            return self._drop(link)
        token = self.invitation.token.encode()
        if not (isinstance(hello, Hello) and hmac.compare_digest(hello.token.encode(), token)):
            return self._drop(link)
        reason = incompatibility(hello)
        with contextlib.suppress(OSError):  # whoever reads the link next will find that out
            link.send(messages.encode(messages.Refusal(reason) if reason else messages.Welcome()))
        if reason:
            self._drop(link)
            return self._refuse(hello, reason)
        self._forget(link)
        return self._admit(hello, link)

    def _forget(self, link: Link) -> None:
        self._strangers.pop(link).cancel()
        self._loop.remove_reader(link.fileno())

    def _drop(self, link: Link) -> None:
        self._forget(link)
        link.close()
