"""An ApplicationMaster's dealings with NodeManagers."""

import asyncio
from typing import Annotated

from skerry.model.errors import UsageError
from skerry.yarn.config import Address, Config
from skerry.yarn.credentials import Credentials
from skerry.yarn.errors import RemoteError, refusal
from skerry.yarn.handshake import Service
from skerry.yarn.launch import Launch, launch_context
from skerry.yarn.protobuf import Message, decode
from skerry.yarn.records import Container, ContainerStatus, NodeId
from skerry.yarn.rpc import Channel
from skerry.yarn.tokens import Token

_PROTOCOL = "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB"
_PATIENCE_SECONDS = 10  # another node is a better hope than this one's return


class NodeToken(Message, frozen=True):
    node: Annotated[NodeId, 1]
    token: Annotated[Token, 2]


class _Failure(Message, frozen=True):
    message: Annotated[str, 2, 1] = ""
    java_class: Annotated[str, 2, 3] = ""


class NodeManagers:
    """Calls may overlap. Each node has one connection, made when it is first needed."""

    def __init__(self, config: Config, credentials: Credentials) -> None:
        self._config, self._credentials = config, credentials
        self._channels: dict[NodeId, Channel] = {}

    def admit(self, grant: NodeToken) -> None:
        """Keep a node's token, which comes only with its first container or a new key."""
        if grant.node not in self._channels:
            self._channels[grant.node] = Channel(
                Service(f"the NodeManager on {grant.node.host}", _PROTOCOL),
                [Address(grant.node.host, grant.node.port)],
                self._config,
                self._credentials,
                patience=_PATIENCE_SECONDS,
            )
        self._channels[grant.node].token = grant.token

    async def start(self, container: Container, launch: Launch) -> None:
        """This only queues the work: a failed download or command is reported as an end."""
        request = {1: {1: launch_context(launch), 2: container.token}}
        answer = await self._channel(container).call("startContainers", request)
        try:
            _check(f"could not start {container.id}", decode(_Failure, answer, 3))
        except RemoteError as error:  # the call may have been repeated after a lost answer
            if "already is running" not in error.why and "relaunch the same" not in error.why:
                raise

    async def stop(self, container: Container) -> None:
        """SIGTERM, and by default SIGKILL a quarter of a second later."""
        answer = await self._channel(container).call("stopContainers", {1: container.id})
        _check(f"could not stop {container.id}", decode(_Failure, answer, 2))

    async def status(self, container: Container) -> ContainerStatus:
        answer = await self._channel(container).call("getContainerStatuses", {1: container.id})
        _check(f"could not get the status of {container.id}", decode(_Failure, answer, 2))
        return decode(ContainerStatus, answer, 1)

    async def close(self) -> None:
        await asyncio.gather(*(channel.close() for channel in self._channels.values()))

    def _channel(self, container: Container) -> Channel:
        if container.node not in self._channels:
            raise UsageError(f"{container.id} was not granted to this ApplicationMaster")
        return self._channels[container.node]


def _check(what: str, failure: _Failure) -> None:
    if failure != _Failure():
        raise refusal(what, failure.java_class, failure.message)
