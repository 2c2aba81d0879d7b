"""What the two ways of authenticating have in common."""

import enum
from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

from skerry.yarn.config import Config
from skerry.yarn.errors import AuthenticationError, ConfigError

_KEY = "hadoop.rpc.protection"


class Protection(enum.IntEnum):
    """Numbered as the bits in RFC 4752."""

    AUTHENTICATION = 1
    INTEGRITY = 2
    PRIVACY = 4


class Mechanism(Protocol):
    complete: bool  # whether the server has proved who it is
    protection: Protection

    def step(self, challenge: bytes) -> bytes: ...

    def wrap(self, data: bytes) -> bytes: ...

    def unwrap(self, data: bytes) -> bytes: ...


def accepted_protections(config: Config) -> list[Protection]:
    try:
        return [Protection[name.upper()] for name in config.get_list(_KEY, "authentication")]
    except KeyError:
        raise ConfigError(
            f"{_KEY} cannot be {config.get(_KEY)!r}", fix=f"list some of: {_names(Protection)}"
        ) from None


def agree(accepted: Sequence[Protection], offered: Collection[Protection]) -> Protection:
    for protection in accepted:
        if protection in offered:
            return protection
    raise AuthenticationError(
        "could not agree with the server on wire protection",
        why=f"it offers {_names(offered)}, and this client accepts {_names(accepted)}",
        fix=f"set {_KEY} as it is set on the cluster",
    )


def _names(protections: Iterable[Protection]) -> str:
    return ", ".join(protection.name.lower() for protection in protections)
