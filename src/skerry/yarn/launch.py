"""What a container is to run, and how to get it through the NodeManager's shell unchanged."""

import enum
import re
from collections.abc import Mapping, Sequence
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Struct, field

from skerry.model.errors import UsageError
from skerry.yarn.protobuf import Message
from skerry.yarn.tokens import TokenFile


class Visibility(enum.IntEnum):
    """With whom a node shares its downloaded copy."""

    PUBLIC = 1
    USER = 2
    APPLICATION = 3


class LocalResource(Struct, frozen=True):
    """A file that the node downloads before it starts the container."""

    url: str  # not percent-encoded
    size: int
    modified_ms: int  # the download fails unless this is exact
    unpack: bool = False  # by its suffix: .zip, .jar, .tar, .tar.gz or .tgz
    visibility: Visibility = Visibility.APPLICATION


class Expanded(str):
    """A word or value in which the node expands `$VARIABLE` and `<LOG_DIR>`."""


class Launch(Struct, frozen=True):
    """Words and values arrive as they are, unless marked `Expanded`. The command's output goes to
    the logs `stdout` and `stderr`."""

    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    resources: Mapping[str, LocalResource] = field(default_factory=dict)  # by name in its folder
    tokens: TokenFile = field(default_factory=TokenFile)


class _Url(Message, frozen=True):
    scheme: Annotated[str, 1]
    host: Annotated[str | None, 2]
    port: Annotated[int, 3]
    path: Annotated[str, 4]


class _Resource(Message, frozen=True):
    url: Annotated[_Url, 1]
    size: Annotated[int, 2]
    modified_ms: Annotated[int, 3]
    type: Annotated[int, 4]
    visibility: Annotated[Visibility, 5]


class LaunchContext(Message, frozen=True):
    resources: Annotated[dict[str, _Resource], 1] = field(default_factory=dict)
    tokens: Annotated[bytes | None, 2] = None
    environment: Annotated[dict[str, str], 4] = field(default_factory=dict)
    command: Annotated[tuple[str, ...], 5] = ()


def launch_context(launch: Launch) -> LaunchContext:
    if isinstance(launch.command, str) or not launch.command:
        raise UsageError("a command is a list of words", fix="for a script: ['sh', '-c', script]")
    for name in launch.environment:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise UsageError(f"{name!r} cannot be the name of a variable in a container")
    return LaunchContext(
        {name: _resource(resource) for name, resource in launch.resources.items()},
        launch.tokens.to_bytes(),
        {name: _value(value) for name, value in launch.environment.items()},
        ("exec", *map(_word, launch.command), "1><LOG_DIR>/stdout", "2><LOG_DIR>/stderr"),
    )


def _value(text: str) -> str:
    """The node pastes this between double quotes in a script, after replacing `{{`, `}}` and
    words such as `<LOG_DIR>`. An empty pair of quotes breaks those up, and the shell drops it."""
    if "\0" in text:
        raise UsageError(f"{text!r} cannot be given to a process, as it has a null character")
    if isinstance(text, Expanded):
        return re.sub(r'["`\\]', r"\\\g<0>", text)
    return re.sub(r"[{}<]", r'\g<0>""', re.sub(r'["`\\$]', r"\\\g<0>", text))


def _word(text: str) -> str:
    """A word is read by two shells: as part of a value, and then as an argument."""
    if isinstance(text, Expanded):
        return _value(Expanded(f'"{_value(text)}"')).replace("$", r"\$")
    return _value("'" + text.replace("'", r"'\''") + "'")


def _resource(resource: LocalResource) -> _Resource:
    url = urlsplit(resource.url)
    if not url.scheme:
        raise UsageError(f"{resource.url!r} is not a URL", fix="begin it with hdfs:// or file://")
    # A name service's case matters, and its path may have `?` or `#`. Java takes -1 for no port.
    host = url.netloc.rpartition(":")[0] if url.port else url.netloc
    path = resource.url.partition(":")[2].removeprefix(f"//{url.netloc}")
    return _Resource(
        _Url(url.scheme, host or None, url.port or -1, path),
        resource.size,
        resource.modified_ms,
        1 if resource.unpack else 2,
        resource.visibility,
    )
