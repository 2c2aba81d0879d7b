"""Choosing ports that stay free until a program binds them."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterable, Iterator, Mapping

# Below the ports that kernels give to outgoing connections, and Kubernetes to node ports.
_FIRST, _LAST = 20_000, 29_999


class PortsTaken(Exception):
    pass


class Reservation:
    """While it is open, no other Skerry on this host gives out the same ports."""

    def __init__(self, wanted: Iterable[tuple[str, int]], preferred: Mapping[str, int]) -> None:
        self.ports: dict[str, int] = {}
        self._claims = contextlib.ExitStack()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            for name, fixed in sorted(
                wanted, key=lambda port: (not port[1], port[0] not in preferred)
            ):
                choices = [fixed] if fixed else _choices(preferred.get(name))
                if not (number := next(filter(self._claim, choices), 0)):
                    everything = f"every port from {_FIRST} to {_LAST}"
                    raise PortsTaken(f"found {f'port {fixed}' if fixed else everything} in use")
                self.ports[name] = number
            on_failure.pop_all()

    def close(self) -> None:
        self._claims.close()

    def _claim(self, number: int) -> bool:
        if number in self.ports.values():
            return False
        with contextlib.ExitStack() as claim, socket.socket() as trial:
            try:
                if sys.platform == "linux":  # a name that vanishes with its holder, and has no file
                    claim.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0skerry/{number}")
                trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                trial.bind(("", number))
            except PermissionError:  # the program may have the right where we do not
                pass
            except OSError:
                return False
            self._claims.push(claim.pop_all())
        return True


def _choices(preferred: int | None) -> Iterator[int]:
    if preferred:
        yield preferred
    span = _LAST - _FIRST + 1
    start = int.from_bytes(os.urandom(4))
    yield from (_FIRST + (start + step) % span for step in range(span))
