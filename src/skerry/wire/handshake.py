"""How a supervisor or worker reaches its driver, and what makes the two compatible.

An address is `tls:HOST:PORT`, or `door:FD` on the driver's own host. A door is an inherited socket
through which a caller hands over one end of a new socket pair. It has no name, so no other process
can reach it and nothing is left on disk.
"""

import contextlib
import os
import socket
import sys
from typing import TYPE_CHECKING

from skerry.model.errors import SkerryError
from skerry.model.version import VERSION
from skerry.wire import messages
from skerry.wire.frames import Frame
from skerry.wire.link import Link
from skerry.wire.messages import PROTOCOL, Hello, Invitation, Refusal

if TYPE_CHECKING:
    from skerry.wire.tls import Tls

_CONNECT_SECONDS = 10
_SEND_BUFFER_BYTES = 1 << 20


def python_version() -> str:
    return f"{sys.version_info[0]}.{sys.version_info[1]}"


def incompatibility(hello: Hello) -> str | None:
    if hello.protocol != PROTOCOL:
        return (
            f"the evaluator has Skerry {hello.version} (protocol {hello.protocol})"
            f" and the driver has Skerry {VERSION} (protocol {PROTOCOL})"
        )
    if hello.python != python_version():  # functions travel as bytecode
        return (
            f"the evaluator has Python {hello.python} and the driver has Python {python_version()}"
        )
    return None


def doors(invitation: Invitation) -> list[int]:
    return [int(a.removeprefix("door:")) for a in invitation.addresses if a.startswith("door:")]


class Dialler:
    def __init__(self, invitation: Invitation, supervisor: str) -> None:
        self._invitation, self._supervisor = invitation, supervisor
        self._addresses = invitation.addresses
        self._tls: Tls | None = None
        if invitation.identity:
            from skerry.wire import tls

            self._tls = tls.Tls(invitation.identity, serving=False)

    def dial(self, limit_bytes: int, container: str = "") -> tuple[Link, list[Frame]]:
        """A blocking link that the driver has welcomed, and the frames that came with that."""
        link = self._connect()
        token = self._invitation.token
        hello = Hello(
            PROTOCOL, VERSION, python_version(), token, self._supervisor, container, os.getpid()
        )
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(link.close)
            link.socket.settimeout(None)  # a busy driver is slow to answer; a dead one hangs up
            link.secure()
            link.decoder.limit_bytes = limit_bytes
            link.send(messages.encode(hello))
            while not (frames := link.read()):
                pass
            if isinstance(answer := messages.decode(frames[0]), Refusal):
                raise SkerryError("the driver refused this evaluator", why=answer.reason)
            on_failure.pop_all()
        return link, frames[1:]

    def _connect(self) -> Link:
        failures = []
        for address in self._addresses:
            try:
                link = self._open(address)
            except OSError as error:
                failures.append(f"{address} ({error})")
            else:
                self._addresses = (address,)  # workers need not search again
                return link
        raise SkerryError("cannot reach the driver", why=f"tried {', '.join(failures)}")

    def _open(self, address: str) -> Link:
        scheme, _, place = address.partition(":")
        if scheme == "tls":
            assert self._tls
            host, _, port = place.rpartition(":")
            return self._tls.wrap(socket.create_connection((host, int(port)), _CONNECT_SECONDS))
        ours, theirs = socket.socketpair()
        with theirs, socket.socket(fileno=os.dup(int(place))) as door:
            for end in ours, theirs:
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
            socket.send_fds(door, [b"."], [theirs.fileno()])
        return Link(ours)
