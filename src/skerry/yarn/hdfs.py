"""HDFS, as far as records and staged files need it: names over RPC, contents over WebHDFS."""

import asyncio
import contextlib
import os
import posixpath
import time
import zlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import quote, urlencode

from msgspec.structs import replace

from skerry.model.errors import UsageError
from skerry.yarn.config import Address, Config
from skerry.yarn.credentials import Credentials
from skerry.yarn.errors import (
    AuthenticationError,
    ConfigError,
    HadoopError,
    RemoteError,
    TransferBroken,
)
from skerry.yarn.handshake import Service
from skerry.yarn.launch import LocalResource, Visibility
from skerry.yarn.protobuf import Fields, Message, decode
from skerry.yarn.rpc import Channel
from skerry.yarn.tokens import HDFS_TOKEN, Token

_SERVICE = Service(
    "the NameNode",
    "org.apache.hadoop.hdfs.protocol.ClientProtocol",
    "dfs.namenode.kerberos.principal",
)
_PATIENCE_SECONDS = 120
_RETRY_SECONDS = 0.5
_TRANSFER_TRIES = 3
_DIRECTORY = 1
_INLINE = "skerry.zlib"  # an extended attribute in the `user` namespace
_INLINE_BYTES = 16_000  # the NameNode's usual limit


class NotFound(RemoteError):
    """There is no such file or directory."""


class AlreadyExists(RemoteError):
    """Something else has that name."""


_ERRORS = {
    "FileNotFoundException": NotFound,
    "FileAlreadyExistsException": AlreadyExists,
    "AlreadyBeingCreatedException": AlreadyExists,
}


class FileStatus(Message, frozen=True):
    type: Annotated[int, 1]
    name: Annotated[str, 2]
    size: Annotated[int, 3]
    mode: Annotated[int, 4, 1]
    owner: Annotated[str, 5]
    group: Annotated[str, 6]
    modified_ms: Annotated[int, 7]
    accessed_ms: Annotated[int, 8] = 0

    @property
    def is_directory(self) -> bool:
        return self.type == _DIRECTORY


class Block(Message, frozen=True):
    size: Annotated[int, 1, 4] = 0
    offset: Annotated[int, 2] = 0
    hosts: Annotated[tuple[str, ...], 3, 1, 2] = ()


class _Blocks(Message, frozen=True):
    found: Annotated[tuple[Block, ...], 1, 2] = ()


class _Found(Message, frozen=True):
    status: Annotated[FileStatus | None, 1] = None


class _Page(Message, frozen=True):
    entries: Annotated[tuple[FileStatus, ...], 1, 1] = ()
    remaining: Annotated[int | None, 1, 2] = None  # none if there is no such directory


class _Attributes(Message, frozen=True):
    names: Annotated[tuple[str, ...], 1, 2] = ()
    values: Annotated[tuple[bytes, ...], 1, 3] = ()


class _Number(Message, frozen=True):
    value: Annotated[int, 1] = 0


class Hdfs:
    """The file system at `url`, by default `fs.defaultFS`. Paths are absolute, and what is made is
    its owner's alone unless given another `mode`."""

    def __init__(
        self, config: Config | None = None, credentials: Credentials | None = None, url: str = ""
    ) -> None:
        self.config = config = config or Config.load()
        self.credentials = credentials or Credentials.from_environment()
        url = url or config.get("fs.defaultFS", "file:///")
        if not url.startswith("hdfs://"):
            raise ConfigError(f"{url} is not HDFS", fix="give a URL like hdfs://HOST:PORT")
        name = url.removeprefix("hdfs://").partition("/")[0]
        self.url = f"hdfs://{name}"
        ids = config.get_list(f"dfs.ha.namenodes.{name}")
        self._logical_service = f"ha-hdfs:{name}" if ids else ""
        # Each NameNode, with the ending that its settings have.
        self._suffixes = {
            config.get_address(f"dfs.namenode.rpc-address.{name}.{id}", 8020): f".{name}.{id}"
            for id in ids
        } or {Address.parse(name, 8020, source=url): ""}
        self._channel = Channel(
            _SERVICE, list(self._suffixes), config, self.credentials, patience=_PATIENCE_SECONDS
        )
        self._web_token: Token | None = None  # got by this client, which must cancel it
        self._getting_web_token = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        token, self._web_token = self._web_token, None
        try:
            if token:
                with contextlib.suppress(HadoopError, TimeoutError):  # it expires in any case
                    await asyncio.wait_for(self.cancel_token(token), 2)
        finally:
            await self._channel.close()

    async def status(self, path: str) -> FileStatus | None:
        answer = await self._call(f"look up {path}", "getFileInfo", {1: _checked(path)})
        status = decode(_Found, answer).status
        return status and replace(status, name=posixpath.basename(_checked(path)))

    async def list(self, path: str) -> Sequence[FileStatus]:
        """A directory's entries. Those with ASCII names are in order."""
        entries: list[FileStatus] = []
        while True:
            request = {1: _checked(path), 2: entries[-1].name if entries else "", 3: False}
            page = decode(_Page, await self._call(f"list {path}", "getListing", request))
            if page.remaining is None:
                raise NotFound(f"could not list {path}", why="it does not exist")
            entries += page.entries
            if not page.remaining:
                return entries

    async def mkdirs(self, path: str, mode: int = 0o700) -> None:
        """Missing parents get the same mode. Directories that exist are left as they are."""
        await self._call(f"make {path}", "mkdirs", {1: _checked(path), 2: {1: mode}, 3: True})

    async def chmod(self, path: str, mode: int) -> None:
        request = {1: _checked(path), 2: {1: mode}}
        await self._call(f"change the mode of {path}", "setPermission", request)

    async def set_times(self, path: str, *, modified_ms: int = -1, accessed_ms: int = -1) -> None:
        request = {1: _checked(path), 2: modified_ms, 3: accessed_ms}
        await self._call(f"change the times of {path}", "setTimes", request)

    async def rename(self, source: str, target: str, *, overwrite: bool = False) -> None:
        """Atomic. Of those who rename to one name without `overwrite`, exactly one succeeds."""
        request = {1: _checked(source), 2: _checked(target), 3: overwrite}
        await self._call(f"rename {source} to {target}", "rename2", request)

    async def delete(self, path: str, *, recursive: bool = False) -> bool:
        """Whether there was anything to delete."""
        answer = await self._call(f"delete {path}", "delete", {1: _checked(path), 2: recursive})
        return bool(decode(_Number, answer).value)

    async def read(self, path: str, *, offset: int = 0, length: int | None = None) -> bytes:
        from skerry.yarn import webhdfs

        query = {"op": "OPEN", "offset": str(offset)} | (
            {} if length is None else {"length": str(length)}
        )
        action, deadline = f"read {path}", time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return await _again(lambda: self._transfer(action, path, query, webhdfs.read))
            except RemoteError as error:  # one that is starting knows names before their blocks
                if not error.is_transient or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    async def blocks(self, path: str) -> Sequence[Block]:
        request = {1: _checked(path), 2: 0, 3: 1 << 62}
        return decode(
            _Blocks, await self._call(f"locate {path}", "getBlockLocations", request)
        ).found

    async def read_inline(self, path: str) -> bytes:
        """What was published with `inline`, wherever that went."""
        status = await self.status(path)
        if status and not status.size:
            answer = await self._call(f"read {path}", "getXAttrs", {1: _checked(path)})
            found = decode(_Attributes, answer)
            if _INLINE in found.names:
                return zlib.decompress(found.values[found.names.index(_INLINE)])
        if status is None:
            raise NotFound(f"could not read {path} on HDFS", why="it does not exist")
        return await self.read(path)

    async def append(self, path: str, content: bytes) -> None:
        from skerry.yarn import webhdfs

        def post(url: str) -> None:
            webhdfs.write(url, content, lambda _: None, "POST")

        await self._transfer(f"append to {path}", path, {"op": "APPEND"}, post)

    async def publish(
        self,
        path: str,
        source: bytes | Path,
        *,
        overwrite: bool = False,
        inline: bool = False,
        progress: Callable[[int], None] | None = None,
    ) -> None:
        """As `write`, but the file appears whole or not at all.

        With `inline`, small contents stay in the NameNode if it allows, for `read_inline`. That
        takes a few milliseconds, where closing a block often takes 400.
        """
        draft = f"{path}.{os.urandom(6).hex()}.tmp"
        try:
            if not (inline and isinstance(source, bytes) and await self._inline(draft, source)):
                await _again(lambda: self.write(draft, source, overwrite=True, progress=progress))
            await self.rename(draft, path, overwrite=overwrite)
        except BaseException:
            with contextlib.suppress(HadoopError, TimeoutError):
                await asyncio.wait_for(self.delete(draft), 2)
            raise

    async def write(
        self,
        path: str,
        source: bytes | Path,
        *,
        overwrite: bool = False,
        mode: int = 0o600,
        progress: Callable[[int], None] | None = None,
    ) -> None:
        """Create a file, from bytes or a local file. `progress` is told the bytes sent so far.

        Taking the name is atomic, but readers see the file grow, and a failure may leave part of
        it. To publish a file whole, use `publish`.
        """
        from skerry.yarn import webhdfs

        loop, abandoned = asyncio.get_running_loop(), False

        def sent(count: int) -> None:
            if abandoned:
                raise asyncio.CancelledError  # a thread cannot be stopped from outside
            if progress:
                loop.call_soon_threadsafe(progress, count)

        # WebHDFS would make missing parents too, but open to others.
        await self.mkdirs(posixpath.dirname(_checked(path)))
        query = {"op": "CREATE", "overwrite": str(overwrite).lower(), "permission": f"{mode:o}"}
        try:
            await self._transfer(
                f"write {path}", path, query, lambda url: webhdfs.write(url, source, sent)
            )
        finally:
            abandoned = True

    async def resource(
        self, path: str, *, unpack: bool = False, visibility: Visibility = Visibility.APPLICATION
    ) -> LocalResource:
        """This file as it now is, for a container to download."""
        if not (status := await self.status(path)):
            raise NotFound(f"could not give {path} to a container", why="it does not exist")
        url = self.url + _checked(path)
        return LocalResource(url, status.size, status.modified_ms, unpack, visibility)

    async def delegation_token(self, renewer: str = "") -> Token | None:
        """A token that stands for this client's Kerberos login; none under simple authentication.

        The ResourceManager keeps it alive for an application if `renewer` is its principal.
        """
        if not self.config.uses_kerberos:
            return None
        answer = await self._call("get a token", "getDelegationToken", {1: renewer})
        return replace(decode(Token, answer, 1), service=await self._token_service())

    async def renew_token(self, token: Token) -> int:
        """When it will now expire, in milliseconds since 1970. Only its renewer may do this."""
        answer = await self._call("renew a token", "renewDelegationToken", {1: token})
        return decode(_Number, answer).value

    async def cancel_token(self, token: Token) -> None:
        await self._call("cancel a token", "cancelDelegationToken", {1: token})

    async def _inline(self, path: str, content: bytes) -> bool:
        """Make an empty file with the content as an attribute, or say that it cannot be done."""
        if len(packed := zlib.compress(content, 1)) > _INLINE_BYTES:
            return False
        path, action, holder = _checked(path), f"write {path}", f"skerry-{os.urandom(8).hex()}"
        await self.mkdirs(posixpath.dirname(path))
        replicas = self.config.get_int("dfs.replication", 3)
        # Attributes are never encrypted. This names no cipher, so an encryption zone refuses it.
        create = {1: path, 2: {1: 0o600}, 3: holder, 4: 1, 5: False, 6: replicas, 7: 128 << 20}
        try:
            await self._call(action, "create", create)
            await self._call(action, "complete", {1: path, 2: holder})
            await self._call(action, "setXAttr", {1: path, 2: {1: 0, 2: _INLINE, 3: packed}, 3: 1})
        except RemoteError:
            return False
        return True

    async def _call(self, action: str, method: str, request: Fields) -> bytes:
        if not self._channel.token and self.credentials.token(HDFS_TOKEN):
            self._channel.token = self.credentials.token(HDFS_TOKEN, [await self._token_service()])
        with _explained(action):
            return await self._channel.call(method, request)

    async def _token_service(self) -> str:
        return self._logical_service or (await self._channel.service_names())[0]

    async def _transfer[T](
        self, action: str, path: str, query: dict[str, str], transfer: Callable[[str], T]
    ) -> T:
        async def attempt() -> T:
            await self.status("/")  # finds the active NameNode, and waits out a failover
            parameters = urlencode(query | await self._web_identity())
            url = f"{self._web_address()}/webhdfs/v1{quote(_checked(path))}?{parameters}"
            with _explained(action):
                return await asyncio.to_thread(transfer, url)

        try:
            return await attempt()
        except RemoteError as error:
            if error.kind == "StandbyException":
                return await attempt()
            if "InvalidToken" not in error.kind + error.why:
                raise
            if not self._web_token:
                fix = f"get a new {HDFS_TOKEN}"
                raise AuthenticationError(error.what, why=error.why, fix=fix) from None
            self._web_token = None  # it has expired
            return await attempt()

    async def _web_identity(self) -> dict[str, str]:
        if not self.config.uses_kerberos:
            proxied = self.credentials.proxy_user
            return {"user.name": self.credentials.login} | ({"doas": proxied} if proxied else {})
        # DataNodes take only tokens, and with one the NameNode needs no SPNEGO either.
        async with self._getting_web_token:
            if not (token := self._channel.token or self._web_token):
                token = self._web_token = await self.delegation_token()
        assert token
        return {"delegation": token.to_url()}

    def _web_address(self) -> str:
        active = self._channel.active
        plain = self.config.get("dfs.http.policy", "HTTP_ONLY").upper() == "HTTP_ONLY"
        scheme, port = ("http", 9870) if plain else ("https", 9871)
        key = f"dfs.namenode.{scheme}-address{self._suffixes[active]}"
        web = self.config.get_address(key, port, active.host)
        return f"{scheme}://{web._replace(host=active.host) if web.host == '0.0.0.0' else web}"


async def _again[T](transfer: Callable[[], Awaitable[T]]) -> T:
    """A DataNode may die in the middle of a transfer."""
    for _ in range(_TRANSFER_TRIES - 1):
        with contextlib.suppress(TransferBroken):
            return await transfer()
    return await transfer()


@contextlib.contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except RemoteError as error:
        kind = _ERRORS.get(error.kind, RemoteError)
        raise kind(f"could not {action} on HDFS", kind=error.kind, why=error.why) from None


def _checked(path: str) -> str:
    if not path.startswith("/") or ":" in path:
        raise UsageError(
            f"{path!r} is not a path on HDFS", why="one begins with / and has no colon"
        )
    return posixpath.normpath("/" + path.lstrip("/"))
