"""Dotted references like `${port.http}`: finding, checking and expanding them."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from msgspec import Struct

from skerry.model.errors import SpecError, suggest
from skerry.model.roles import Address

NAMESPACES = ("instance", "port", "roles", "secret")
_OF_INSTANCE = ("index", "host", "address", "data", "heap_mb")
PATTERN = re.compile(r"\$\$\{|\$\{ *([A-Za-z_]\w*(?:\.[\w-]*)+) *\}")


class Scope(Struct, frozen=True):
    """What one instance's references stand for."""

    index: int
    host: str
    data: str
    ports: Mapping[str, int]
    roles: Mapping[str, Sequence[Address]]
    secrets: Mapping[str, str]
    heap_mb: int = 0
    address: str = ""

    def value(self, reference: str) -> str:
        match reference.split("."):
            case ["instance", name]:
                return str(getattr(self, name))
            case ["port", name]:
                return str(self.ports[name])
            case ["roles", role, port]:
                peers = (peer for peer in self.roles[role] if port in peer.ports)
                return ",".join(f"{peer.host}:{peer.ports[port]}" for peer in peers)
        return self.secrets[reference.removeprefix("secret.")]


def find(text: str) -> Iterator[str]:
    return (match[1] for match in PATTERN.finditer(text) if match[1])


def check(
    reference: str,
    key: str,
    role: str,
    ports: Mapping[str, Collection[str]],
    secrets: Collection[str],
) -> None:
    """`ports` has every role's. `secrets` is those that may be used here."""
    names = {"instance": _OF_INSTANCE, "port": ports[role], "secret": secrets}
    namespace, _, rest = reference.partition(".")
    other, _, port = rest.partition(".")
    if rest in names.get(namespace, ()) or (namespace == "roles" and port in ports.get(other, ())):
        return
    valid = {f"{namespace}.{name}" for namespace in names for name in names[namespace]}
    valid |= {f"roles.{other}.{name}" for other in ports for name in ports[other]}
    fix = suggest(reference, valid)
    if namespace in ("secret", "secrets") and not fix.startswith("did"):
        fix = "declare it under secrets, and write ${secret.NAME}"
    elif namespace not in NAMESPACES and not fix.startswith("did"):
        fix = f"write $${{{reference}}} to pass it on as it is"
    elif reference.startswith("port.") and not fix.startswith("did you mean 'port"):
        fix = f"add {reference.removeprefix('port.')} to the role's ports"
    raise SpecError(f"refers to ${{{reference}}}, which does not exist", key=key, fix=fix)


def expand(text: str, value: Callable[[str], str]) -> str:
    return PATTERN.sub(lambda match: value(match[1]) if match[1] else "${", text)
