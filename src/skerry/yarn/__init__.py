"""An asyncio client for Hadoop YARN and HDFS that needs no JVM. See docs/yarn-client.md."""

from skerry.yarn.client import Application, Client, NewApplication
from skerry.yarn.config import Config
from skerry.yarn.credentials import Credentials, container_tokens
from skerry.yarn.errors import (
    AttemptEnded,
    AuthenticationError,
    ConfigError,
    HadoopError,
    ProtocolError,
    RemoteError,
    Unreachable,
)
from skerry.yarn.hdfs import AlreadyExists, FileStatus, Hdfs, NotFound
from skerry.yarn.launch import Expanded, Launch, LocalResource, Visibility
from skerry.yarn.ledger import ContainerRequest
from skerry.yarn.master import ApplicationMaster, Registration, Update
from skerry.yarn.priority import container_priority, is_located, role_of
from skerry.yarn.records import (
    GPU,
    ApplicationId,
    ApplicationReport,
    ApplicationState,
    AttemptId,
    Container,
    ContainerId,
    ContainerState,
    ContainerStatus,
    ExitStatus,
    FinalStatus,
    NodeId,
    NodeReport,
    NodeState,
    Queue,
    Resource,
)
from skerry.yarn.tokens import HDFS_TOKEN, Token, TokenFile

__all__ = [
    "GPU",
    "HDFS_TOKEN",
    "AlreadyExists",
    "Application",
    "ApplicationId",
    "ApplicationMaster",
    "ApplicationReport",
    "ApplicationState",
    "AttemptEnded",
    "AttemptId",
    "AuthenticationError",
    "Client",
    "Config",
    "ConfigError",
    "Container",
    "ContainerId",
    "ContainerRequest",
    "ContainerState",
    "ContainerStatus",
    "Credentials",
    "ExitStatus",
    "Expanded",
    "FileStatus",
    "FinalStatus",
    "HadoopError",
    "Hdfs",
    "Launch",
    "LocalResource",
    "NewApplication",
    "NodeId",
    "NodeReport",
    "NodeState",
    "NotFound",
    "ProtocolError",
    "Queue",
    "Registration",
    "RemoteError",
    "Resource",
    "Token",
    "TokenFile",
    "Unreachable",
    "Update",
    "Visibility",
    "container_priority",
    "container_tokens",
    "is_located",
    "role_of",
]
