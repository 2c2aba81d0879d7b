"""One user's connections to one Hadoop, for callers that block."""

import asyncio
import atexit
import contextlib
import os
import threading
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from skerry import yarn
from skerry.model.errors import UsageError, suggest
from skerry.wire.addresses import address_towards
from skerry.yarn.tokens import Delegation

if TYPE_CHECKING:
    from skerry.clusters.yarn import Yarn


KEYTAB = "skerry.keytab"  # in a detached driver's container
# Set in a detached driver's container, where the caller's own files and names do not apply.
HOME_VARIABLE = "SKERRY_YARN_HOME"

_sessions: dict[object, Session] = {}
_making = threading.Lock()


def session_for(cluster: Yarn) -> Session:
    credentials, folder = yarn.Credentials.from_environment(), cluster.config
    if HOME_VARIABLE in os.environ:
        credentials, folder = _in_container(cluster, credentials), None
    else:
        credentials = replace(
            credentials,
            user=cluster.user or credentials.user,
            proxy_user=cluster.proxy_user or credentials.proxy_user,
            principal=cluster.principal or "",
            keytab=cluster.keytab or "",
        )
    variables = map(
        os.environ.get, ("HADOOP_CONF_DIR", "YARN_CONF_DIR", "HADOOP_HOME", "KRB5CCNAME")
    )
    key = (os.getpid(), folder, credentials, *variables)
    with _making:
        if key not in _sessions:
            _sessions[key] = Session(yarn.Config.load(folder), credentials)
        return _sessions[key]


def _in_container(cluster: Yarn, given: yarn.Credentials) -> yarn.Credentials:
    if not (cluster.keytab and cluster.principal and given.token(yarn.HDFS_TOKEN)):
        return given
    return yarn.Credentials(principal=cluster.principal, keytab=f"{os.environ['PWD']}/{KEYTAB}")


class Session:
    def __init__(self, config: yarn.Config, credentials: yarn.Credentials) -> None:
        self.config, self.credentials = config, credentials
        given = urlsplit(os.environ.get(HOME_VARIABLE, ""))  # the node may default to another HDFS
        self.client = yarn.Client(config, credentials)
        self.hdfs = yarn.Hdfs(config, credentials, given.netloc and f"hdfs://{given.netloc}")
        self._maxima: dict[str, yarn.Resource] = {}
        self._pid = os.getpid()
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self._serve, name="skerry-hadoop", daemon=True).start()
        try:
            self.home = self._find_home()
        except BaseException:
            self._close()
            self.loop.call_soon_threadsafe(self.loop.stop)
            raise
        atexit.register(self._close)

    def run[T](self, call: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(call, self.loop)
        try:
            return future.result()
        finally:
            future.cancel()

    async def ask[T](self, call: Coroutine[Any, Any, T]) -> T:
        """`run`, for another event loop."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self.loop))

    def _find_home(self) -> str:
        """Skerry's folder on HDFS."""
        if given := urlsplit(os.environ.get(HOME_VARIABLE, "")).path:
            return given
        user = self.credentials.proxy_user or self.credentials.login
        if self.config.uses_kerberos and not self.credentials.proxy_user:
            user = self.run(self._owner())
        return f"{self.config.get('dfs.user.home.dir.prefix', '/user')}/{user}/.skerry"

    @property
    def user(self) -> str:
        return self.home.split("/")[-2]

    async def prepare_home(self) -> None:
        """Made along with this user's private folders, the homes' parent would shut others out."""
        with contextlib.suppress(yarn.RemoteError):
            await self.hdfs.mkdirs(self.home.rsplit("/", 2)[0] or "/", 0o755)

    def maximum(self, queue: str) -> yarn.Resource:
        """The largest container. This also finds out whether the queue exists."""
        if queue not in self._maxima:
            names = {name for q in self.run(self.client.queues()) for name in q.names}
            # Placement rules may send `default` elsewhere, and may make a queue on demand.
            if queue != "default" and queue not in names and not self._makes(queue):
                raise UsageError(f"YARN has no queue {queue!r}", fix=suggest(queue, names))
            self._maxima[queue] = self.run(self.client.new_application()).maximum
        return self._maxima[queue]

    def names_in(self, folder: str) -> list[str]:
        try:
            return [entry.name for entry in self.run(self.hdfs.list(folder))]
        except yarn.NotFound:
            return []

    def own_address(self) -> str:
        """This machine's address on the cluster's network."""
        if host := os.environ.get("NM_HOST"):
            return host
        manager = self.config.resource_managers("address", 8032)[0]
        return address_towards(manager.host, manager.port)

    def _makes(self, queue: str) -> bool:
        """Whether the scheduler might. If it does not, it refuses the submission."""
        scheduler = self.config.get("yarn.resourcemanager.scheduler.class")
        return "FairScheduler" in scheduler or "." in queue.removeprefix("root.")

    async def _owner(self) -> str:
        """The login's short name. The NameNode applies its rules for that to a token's renewer."""
        if given := self.credentials.token(yarn.HDFS_TOKEN):
            return given.delegation().owner.partition("@")[0].partition("/")[0]
        return (await self._probe((await self._probe("")).owner)).renewer

    async def _probe(self, renewer: str) -> Delegation:
        token = await self.hdfs.delegation_token(renewer)
        assert token
        await self.hdfs.cancel_token(token)
        return token.delegation()

    def _serve(self) -> None:
        with contextlib.closing(self.loop):
            self.loop.run_forever()

    def _close(self) -> None:
        async def close() -> None:
            await asyncio.gather(self.client.close(), self.hdfs.close(), return_exceptions=True)

        if os.getpid() == self._pid:
            self.run(close())
