"""Each parser as a function of bytes, which raises only if the parser broke its promise.

test_fuzz.py drives these briefly, and tools/fuzz for as long as it is asked.
"""

import asyncio
import contextlib
import errno
import importlib
import itertools
import math
import pkgutil
import shlex
import struct
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from skerry import yarn
from skerry.client.logs import as_lines
from skerry.clusters.slurm import commands
from skerry.clusters.slurm.nodes import Nodes
from skerry.clusters.slurm.options import Options
from skerry.files.logs import Redactor
from skerry.mesos import codec, recordio
from skerry.mesos.errors import ProtocolError as BadRecord
from skerry.model.errors import SpecError, UsageError
from skerry.model.resources import MIB, Resources, format_memory, parse_memory, parse_seconds
from skerry.model.roles import Where
from skerry.spec import documents, references, shell
from skerry.spec.reading import Reader
from skerry.spec.roles import RoleCompiler, ports_of
from skerry.wire import frames, messages
from skerry.wire.handshake import make_hello
from skerry.yarn import protobuf
from skerry.yarn.config import Config
from skerry.yarn.credentials import Credentials
from skerry.yarn.digest import Digest
from skerry.yarn.errors import AuthenticationError, HadoopError, ProtocolError
from skerry.yarn.frames import Offer, ResponseHeader, Sasl, SaslState, Status, Stream
from skerry.yarn.handshake import Handshake, Service
from skerry.yarn.sasl import Protection
from skerry.yarn.tokens import HDFS_TOKEN, RM_TOKEN, Token, TokenFile


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: tuple[bytes, ...]


TARGETS = {}


def target(*seeds):
    def add(check):
        encoded = (seed if isinstance(seed, bytes) else seed.encode() for seed in seeds)
        TARGETS[check.__name__] = Target(check, tuple(encoded))
        return check

    return add


def as_text(data):
    return data.decode(errors="replace")


def in_pieces(data):
    """The input chooses its own split."""
    size = 1 + len(data) % 7
    return [data[at : at + size] for at in range(0, len(data), size)]


# Skerry's own wire.


def read_frames(pieces, limit_bytes):
    decoder, found = frames.Decoder(limit_bytes), []
    try:
        for piece in pieces:
            while piece and decoder.gap is not None:
                count = min(len(piece), len(decoder.gap))
                decoder.gap[:count], piece = piece[:count], piece[count:]
                found += decoder.filled(count)
            found += decoder.feed(piece) if piece else []
    except OSError as error:
        if isinstance(error, frames.ProtocolError) or error.errno == errno.ENOMEM:
            return None
        raise
    return [(*head, bytes(body), list(map(bytes, buffers))) for *head, body, buffers in found]


@target(
    b"".join(frames.encode(frames.CALL, 1, 2, 3, b"body") + frames.encode(frames.CLOSE, 4, 0, 5)),
    b"".join(frames.encode(frames.RESULT, 1, 2, 0, b"body", [b"first", b"", b"third"])),
)
def wire_frames(data):
    for limit_bytes in frames.HANDSHAKE_LIMIT_BYTES, frames.TASK_LIMIT_BYTES:
        whole = read_frames([data], limit_bytes)
        assert read_frames(in_pieces(data), limit_bytes) == whole
        assert data.startswith(b"".join(b"".join(frames.encode(*f)) for f in whole or ())) or (
            any(buffers for *_, buffers in whole)  # whose headers have numbers that nothing reads
        )


@target(
    messages.encode(msgspec.structs.replace(make_hello("token", "s"), pid=1))[0][33:],
    messages.encode(messages.Refusal("no"))[0][33:],
)
def control_messages(data):
    with contextlib.suppress(frames.ProtocolError):
        messages.decode((frames.CONTROL, 0, 0, 0, data, ()))


@target("one\ntwo\r\n\nhush-hush thrée, hushhush-hush\nhush")
def log_lines(data):
    pieces = in_pieces(data)
    lines = [line.text for line in as_lines(("a", piece) for piece in pieces)]
    assert lines == (as_text(data).removesuffix("\n").split("\n") if data else [])
    # One begins with another, and one ends as it begins.
    secrets = [b"hush", b"hush-hush", b"thr\xc3\xa9e\nfour"]
    redactor = Redactor(secrets)
    shown = b"".join(map(redactor.feed, [*pieces, b""]))
    assert shown == Redactor(secrets).feed(data + b"\0")[:-1]
    assert not any(secret in shown for secret in secrets)


# Hadoop.

for module in pkgutil.iter_modules(yarn.__path__, "skerry.yarn."):
    if not module.name.endswith(".kerberos"):
        importlib.import_module(module.name)
MESSAGES = sorted(
    (each for each in protobuf.Message.__subclasses__() if each.__module__.startswith("skerry.")),
    key=lambda each: (each.__module__, each.__name__),
)
TOKEN = Token(b"\0\2me\4yarn\0\x8a\1\2\3\4\5\6\x8a\1\2\3\4\5\7", b"password", HDFS_TOKEN, "a:1")
CHALLENGE = b'realm="default",nonce="abc",qop="auth-conf,auth",charset=utf-8,cipher="3des,rc4"'
OFFERS = Offer("TOKEN", "DIGEST-MD5", "", "default", CHALLENGE), Offer("SIMPLE", "")


def reply(*parts, status=Status.SUCCESS):
    header = ResponseHeader(1, status, "a.B$C", "no\n\tat D")
    body = b"".join(protobuf.delimited(protobuf.encode(part)) for part in (header, *parts))
    return struct.pack(">I", len(body)) + body


@target(
    protobuf.encode(Sasl(SaslState.NEGOTIATE, b"token", OFFERS)),
    protobuf.encode({1: {1: 7, 2: 2**40}, 2: "text", 3: [{1: "key", 2: b"value"}], 4: -1, 5: 0.5}),
)
def hadoop_messages(data):
    """Every field has its declared type, and is written back as it was read."""
    first = sum(data) % len(MESSAGES)  # all of them each time would be slow
    for kind in itertools.islice(itertools.cycle(MESSAGES), first, first + 6):
        try:
            message = protobuf.decode(kind, data)
        except ProtocolError:
            continue
        plain = msgspec.to_builtins(message, builtin_types=[bytes])
        typed = msgspec.convert(plain, kind, builtin_types=[bytes])
        again = protobuf.decode(kind, protobuf.encode(message))
        assert protobuf.encode(again) == protobuf.encode(typed)


class Unheard:
    """A writer, and a protection that changes nothing."""

    def write(self, data):
        pass

    def unwrap(self, data):
        return data


def with_stream(data, use):
    async def run():
        reader = asyncio.StreamReader()
        reader.feed_data(data)
        reader.feed_eof()
        with contextlib.suppress(HadoopError, ConnectionResetError):
            await use(Stream(reader, Unheard()))

    asyncio.run(run())


@target(
    reply({1: "answer"}) + reply(status=Status.FATAL),
    reply(Sasl(SaslState.WRAP, reply({1: 2})[:9])) + reply(Sasl(SaslState.WRAP, reply({1: 2})[9:])),
)
def hadoop_replies(data):
    async def read(stream):
        stream.wrapper = wrapper
        while True:
            assert isinstance((await stream.receive()).header.status, Status)

    for wrapper in None, Unheard():  # noqa: B007
        with_stream(data, read)


@target(
    reply(Sasl(SaslState.NEGOTIATE, None, OFFERS))
    + reply(Sasl(SaslState.CHALLENGE, b"rspauth=00"))
    + reply(Sasl(SaslState.SUCCESS)),
    reply(Sasl(SaslState.NEGOTIATE, None, OFFERS[1:])),
    reply(status=Status.FATAL),
)
def sasl_handshake(data):
    async def shake(stream):
        config = Config({"hadoop.rpc.protection": "privacy,authentication"})
        service = Service("the server", "protocol")
        await Handshake(stream, "a", service, config, Credentials(user="me"), TOKEN).perform(b"id")
        assert stream.wrapper is None  # no input here can know the password

    with_stream(data, shake)


@target(CHALLENGE + b"\nrspauth=0123", b'nonce="a",qop="auth-int"\n' + bytes(20))
def sasl_digest(data):
    challenge, _, rest = data.partition(b"\n")
    digest = Digest("user", "password", "/default", list(Protection)[::-1], "cnonce")
    with contextlib.suppress(AuthenticationError, ProtocolError):
        if digest.step(challenge):
            with contextlib.suppress(ProtocolError):
                digest.unwrap(rest)
                raise AssertionError("an unsigned message was accepted")
            digest.step(rest)
    assert not digest.complete


@target(
    TokenFile((TOKEN, Token(b"\x0a\2me\x28\5", b"", RM_TOKEN)), {"key": bytes(200)}).to_bytes(),
    b"HDTS\1" + protobuf.delimited(protobuf.encode({1: {1: "a", 2: TOKEN}, 2: {1: "k", 3: b"v"}})),
)
def token_files(data):
    with contextlib.suppress(ProtocolError):
        found = TokenFile.from_bytes(data)
        assert TokenFile.from_bytes(found.to_bytes()) == found
        for token in found.tokens:
            assert token.delegation().expires_at < math.inf


# Mesos.


def read_records(pieces):
    decoder, found = recordio.Decoder(100), []
    try:
        for piece in pieces:
            found += decoder.feed(piece)
    except BadRecord:
        return found, False
    return found, True


@target('20\n{"type":"HEARTBEAT"}17\n{"a":["\\n",1e99]}3\nab')
def mesos_records(data):
    records, _ = whole = read_records([data])
    assert read_records(in_pieces(data)) == whole
    assert read_records([b"%d\n%b" % (len(each), each) for each in records]) == (records, True)
    for record in records:
        with contextlib.suppress(BadRecord):
            assert isinstance(codec.decode(record), dict)


# What users type.

SPEC = """name: a
x-a: &a {cpus: 0.5, memory: 1GiB, stop: {grace: 1h30m, signal: INT}}
roles:
  web:
    <<: [*a]
    command: [run, "${port.http}", '${roles.web.http}']
    ports: {http: 80}
    env: {A: "${instance.data}"}
    ready: {http: /, interval: 1}
    slurm: {time: 5, extra: [-1.5, true]}
"""


def check_spec(read, data):
    with contextlib.suppress(SpecError):
        spec = Reader().read(read(data))
        ports = {name: ports_of(spec, name) for name in spec.roles}
        for name, role in spec.roles.items():
            if not (role.files or role.templates or role.secrets or spec.secrets):  # no I/O
                RoleCompiler(spec, name, "/", ports).compile("always", b"")


@target(SPEC)
def yaml_specs(data):
    check_spec(documents.from_yaml, data)


@target(
    '{"name": "a", "roles": {"w": {"command": "a \\u00e9 \\ud83d\\ude00 ${port.p}", "cpus": 1e1,'
    ' "ports": ["p"], "instances": 12, "yarn": {"a": [10, null]}}}}'
)
def json_specs(data):
    check_spec(documents.from_json, data)


@target(
    """a "${instance.data}" '${port.a}' $${roles.web.a} $(b ${ secret.k }) `c ${roles.web.a}`""",
    "cat <<-'E' # it's\n${instance.data}\n\tE\necho \\${HOME} ${roles.}",
)
def spec_references(data):
    text, value = as_text(data), "\0'; $(x)"
    for reference in references.find(text):
        with contextlib.suppress(SpecError):
            references.check(reference, "key", "web", {"web": {"a": 0}}, {"k"})
            peers = {"web": []}
            references.Scope(0, "h", "/d", {"a": 1}, peers, {"k": "v"}).value(reference)
    assert references.expand(text.replace("${", "$${"), None) == text
    # With a newline, a value may appear nowhere in a script.
    script = shell.command_line(text.replace("\0", ""), lambda _: f"{value}\n", env := {})[2]
    assert "\0" not in script
    assert set(env.values()) <= {f"{value}\n"}


@target("512MiB", " 2.5 gb", "1048576", "1Ki")
def sizes(data):
    with contextlib.suppress(UsageError):
        count = parse_memory(as_text(data))
        assert MIB <= count < 1 << 63  # a record holds no more
        assert math.isclose(parse_memory(format_memory(count)), count, rel_tol=0.01)


@target("90", "1h30m", "1.5 min 250ms", "0.001")
def durations(data):
    if (seconds := parse_seconds(as_text(data))) is not None:
        assert 0 <= seconds < math.inf
        if seconds < 1e9:  # a spec from Python gives numbers
            assert math.isclose(parse_seconds(seconds), seconds, abs_tol=1e-9)


# Slurm.


@target(
    "CLUSTER: a\n7_1|PENDING||2030-01-02T03:04:05|1-02:00:00|UNLIMITED||1|p|n|Nodes a|b|\n",
    "8|RUNNING|a|N/A|INVALID|1:00|0:0|0|p|n|None|\n9|FAILED|a|N/A|0:30|1:00|768|0|p|n|None|\n",
)
def slurm_jobs(data):
    with contextlib.suppress(commands.Unanswered):
        for job in commands.parse_jobs(as_text(data)).values():
            assert float(job.seconds_left) >= 0 <= float(job.limit_seconds)
            assert job.waiting()
            assert job.exit("").detail
            assert not (job.is_hopeless and job.has_ended)


@target(
    "a|10.0.0.1|p|8|4096|gpu:a100:2(S:0,1),gpu:1K,mps:200|rack1,ssd\nb1|b|p|1|1|(null)|\nb2||p|1|1||"
)
def slurm_nodes(data):
    nodes = Nodes(as_text(data))
    for host in nodes.hosts(""):
        assert str(host.capacity)
        assert nodes.arguments(Where(hosts=frozenset([host.name])), "")
    nodes.arguments(Where(labels=frozenset(["ssd"])), "")


@target("1-12:00\n--comment 'a b' --mem-per-cpu=2G", "90m\n-p a")
def slurm_options(data):
    time, _, extra = as_text(data).partition("\n")
    with contextlib.suppress(UsageError):
        arguments = Options().updated({"time": time, "extra": extra}).arguments(Resources())
        assert arguments[3:] == shlex.split(extra.strip())
        assert "\0" not in "".join(arguments)
