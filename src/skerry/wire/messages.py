"""Control messages: typed MessagePack, never pickles."""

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


class Keys(Struct, frozen=True):
    """An app's keys. A token says which party a peer is; the identities are for TLS links."""

    evaluator_token: str
    client_token: str
    driver: Identity | None = None
    evaluator: Identity | None = None
    client: Identity | None = None
    member: Identity | None = (
        None  # for groups, since a driver's container may be unable to make one
    )

    def __repr__(self) -> str:
        return "Keys(...)"


class Invitation(Struct, frozen=True):
    """All that a supervisor starts with. It holds keys, so it never goes in a command line."""

    addresses: tuple[str, ...]
    token: str
    identity: Identity | None
    heartbeat_seconds: float
    # If set, it outlives its driver, and listens here for the next. `{}` stands for its name,
    # and `{address}` for the variable SKERRY_ADDRESS.
    listen_on: str = ""
    renewed_in: bytes = b""  # a file in which each later driver leaves its own invitation
    parent: int = 0  # the driver's process, if that is its parent and it must not outlive it
    single: bool = False  # it serves one container, and ends with that
    grace_seconds: float = 1.0  # for its children, when it must end
    frozen_seconds: float = 30.0  # a child that stays suspended for this long is killed


class Tagged(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


# The handshake. Later protocols may add fields to these four, and change nothing else in them.


class Hello(Tagged, frozen=True):
    protocol: int
    version: str
    python: str
    token: str
    supervisor: str
    container: str = ""  # set by a worker
    pid: int = 0
    address: str = ""  # set by a supervisor that listens


class Welcome(Tagged, frozen=True):
    epoch: int = 0


class Knock(Tagged, frozen=True):
    """Comes first when a driver has dialled a supervisor."""

    token: str
    epoch: int


class Refusal(Tagged, frozen=True):
    reason: str
    fix: str = ""


# From the driver to a supervisor.


class Worker(Tagged, frozen=True):
    """What makes a forked worker look like the caller."""

    path: list[bytes]
    argv: list[bytes]
    pooled: bool = False
    task_timeout: float | None = None
    # If set, it outlives this driver. A `Start` with a later epoch then sends it to the next.
    epoch: int = 0
    driver: str = ""


class Probe(Struct, frozen=True):
    """Runs `argv` if there is one, gets `path` if there is one, and otherwise only connects."""

    interval_seconds: float
    timeout_seconds: float  # how long it may go without passing
    host: str = ""
    port: int = 0
    path: str = ""
    argv: list[bytes] = []


class Command(Tagged, frozen=True):
    argv: list[bytes]
    log: bytes
    echo: bool  # send its output to the driver too
    data: bytes  # a folder to make, if any
    sandbox: bool  # its folder is its own: made now, and deleted when it ends
    files: bytes  # a folder to copy into its sandbox, if any
    templates: dict[str, bytes]
    secrets: list[bytes]  # to keep out of its output
    hidden: list[bytes]  # variables that it must not inherit
    ready: Probe | None
    live: Probe | None
    settle_seconds: float  # with no probe, it is ready when it has run this long
    on_trial: bool
    stop_signal: str
    change_signal: str
    seen: str


class Prepare(Tagged, frozen=True):
    container: str
    ports: tuple[tuple[str, int], ...]
    preferred: dict[str, int]


class Start(Tagged, frozen=True):
    """For a command that is running, this rewrites its templates and signals it."""

    container: str
    host: str
    program: Worker | Command
    folder: bytes  # paths and variables need not be UTF-8
    env: dict[bytes, bytes]
    memory_bytes: int = 0


class Stop(Tagged, frozen=True):
    """End the container, by force once the grace is over."""

    container: str
    grace_seconds: float
    verdict: Exit = Exit(Cause.STOPPED, "was killed")


class Forget(Tagged, frozen=True):
    """The driver has recorded that the container is gone. Kill it if it is not."""

    container: str


class Recall(Tagged, frozen=True):
    """Start no more tasks up to this ticket, and answer with `Recalled`."""

    container: str
    ticket: int
    # If set, report usage for this long. It rides here because a supervisor of any version
    # ignores a recall that names no container, while a new message would end an older one.
    measure_seconds: float = 0.0


class Interrupt(Tagged, frozen=True):
    """Cancel this task, by killing its worker once the grace is over."""

    container: str
    ticket: int
    grace_seconds: float


# From a supervisor to the driver.


class Heartbeat(Tagged, frozen=True):
    usage: dict[str, tuple[float, float, int]] | None = None  # by container, as in `Usage`


class Prepared(Tagged, frozen=True):
    container: str
    ports: dict[str, int]


class Alive(Tagged, frozen=True):
    container: str
    pid: int
    ready: bool
    detail: str
    seen: str
    new_data: bool


class Recalled(Tagged, frozen=True):
    """These tickets have not started and never will."""

    container: str
    first: int
    last: int


class Output(Tagged, frozen=True):
    container: str
    descriptor: int
    text: str


class Exited(Tagged, frozen=True):
    """The container's program has ended, and so has every process that it started."""

    container: str
    exit: Exit


type Message = (
    (Hello | Welcome | Knock | Refusal)
    | (Prepare | Start | Stop | Forget | Recall | Interrupt)
    | (Heartbeat | Prepared | Alive | Recalled | Output | Exited)
)

_encode = msgspec.msgpack.Encoder().encode
_decoder: msgspec.msgpack.Decoder[Message] = msgspec.msgpack.Decoder(Message)


def encode(message: Tagged) -> list[frames.Bytes]:
    return frames.encode(frames.CONTROL, 0, 0, 0, _encode(message))


def decode(frame: frames.Frame) -> Message:
    return decode_with(_decoder, frame)


def decode_with[M](decoder: msgspec.msgpack.Decoder[M], frame: frames.Frame) -> M:
    if frame[0] != frames.CONTROL:
        raise frames.ProtocolError(f"expected a control message, not a frame of kind {frame[0]}")
    try:
        return decoder.decode(frame[4])
    except (msgspec.DecodeError, RecursionError) as error:
        raise frames.ProtocolError(f"a control message is malformed: {error}") from None
