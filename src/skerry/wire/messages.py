"""Control messages: typed MessagePack, never pickles."""

from typing import TypeAlias

import msgspec
from msgspec import Struct

from skerry.model.exits import Cause, Exit
from skerry.wire import frames

PROTOCOL = 1


class Identity(Struct, frozen=True):
    """A party's TLS key and certificate, and the certificates that it trusts, as PEM."""

    key: str
    certificate: str
    trusted: str

    def __repr__(self) -> str:
        return "Identity(...)"


class Invitation(Struct, frozen=True):
    """All that a supervisor starts with. It holds keys, so it never goes in a command line."""

    addresses: tuple[str, ...]
    token: str
    identity: Identity | None
    heartbeat_seconds: float


class _Message(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


# The handshake. Later protocols may add fields to these three, and change nothing else in them.


class Hello(_Message, frozen=True):
    protocol: int
    version: str
    python: str
    token: str
    supervisor: str
    container: str = ""  # set by a worker
    pid: int = 0


class Welcome(_Message, frozen=True):
    pass


class Refusal(_Message, frozen=True):
    reason: str


# From the driver to a supervisor.


class Worker(Struct, frozen=True):
    """What makes a forked worker look like the caller."""

    path: list[bytes]
    argv: list[bytes]
    pooled: bool = False
    task_timeout: float | None = None


class Start(_Message, frozen=True):
    container: str
    host: str
    program: Worker
    folder: bytes  # paths and variables need not be UTF-8
    env: dict[bytes, bytes]
    memory_bytes: int = 0


class Stop(_Message, frozen=True):
    """End the container, by force once the grace is over."""

    container: str
    grace_seconds: float
    verdict: Exit = Exit(Cause.STOPPED, "was killed")


class Recall(_Message, frozen=True):
    """Start no more tasks up to this ticket, and answer with `Recalled`."""

    container: str
    ticket: int


class Interrupt(_Message, frozen=True):
    """Cancel this task, by killing its worker once the grace is over."""

    container: str
    ticket: int
    grace_seconds: float


# From a supervisor to the driver.


class Heartbeat(_Message, frozen=True):
    pass


class Recalled(_Message, frozen=True):
    """These tickets have not started and never will."""

    container: str
    first: int
    last: int


class Output(_Message, frozen=True):
    container: str
    descriptor: int
    text: str


class Exited(_Message, frozen=True):
    """The container's program has ended, and so has every process that it started."""

    container: str
    exit: Exit


Message: TypeAlias = (
    Hello
    | Welcome
    | Refusal
    | Start
    | Stop
    | Recall
    | Interrupt
    | Heartbeat
    | Recalled
    | Output
    | Exited
)

_encode = msgspec.msgpack.Encoder().encode
_decoder: msgspec.msgpack.Decoder[Message] = msgspec.msgpack.Decoder(Message)


def encode(message: Message) -> list[frames.Bytes]:
    return frames.encode(frames.CONTROL, 0, 0, 0, _encode(message))


def decode(frame: frames.Frame) -> Message:
    if frame[0] != frames.CONTROL:
        raise frames.ProtocolError(f"expected a control message, not a frame of kind {frame[0]}")
    try:
        return _decoder.decode(frame[4])
    except msgspec.DecodeError as error:
        raise frames.ProtocolError(f"a control message is malformed: {error}") from None
