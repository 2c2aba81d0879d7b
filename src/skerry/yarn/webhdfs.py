"""The contents of files, over WebHDFS. These calls block.

The DataNode that takes a request does the work of an HDFS client: checksums, replication
pipelines, erasure coding and encryption zones. So none of that is needed here.
"""

import contextlib
import http.client
import io
import json
import os
import socket
import ssl
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from skerry.yarn.errors import (
    AuthenticationError,
    ProtocolError,
    RemoteError,
    TransferBroken,
    refusal,
)

_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 1 << 20


def read(url: str) -> bytes:
    with _request_data("GET", url) as connection:
        return _answer(connection).read()


def write(
    url: str, source: bytes | Path, progress: Callable[[int], None], method: str = "PUT"
) -> None:
    with open(source, "rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        with _request_data(method, url, size) as connection:
            # A DataNode that refuses hangs up early, and its answer is the better error.
            with contextlib.suppress(ConnectionError, ssl.SSLError):
                while chunk := file.read(_CHUNK_BYTES):
                    connection.send(chunk)
                    progress(file.tell())
            _answer(connection)


@contextlib.contextmanager
def _request_data(method: str, url: str, size: int = 0) -> Iterator[http.client.HTTPConnection]:
    """The NameNode prefers the nearest DataNode, even for ten minutes after it has died."""
    location = _data_node(method, url)
    with contextlib.ExitStack() as stack:
        try:
            connection = stack.enter_context(_request(method, location, size))
        except TransferBroken as broken:
            try:
                down = socket.gethostbyname(urlsplit(location).hostname or "")
                location = _data_node(method, f"{url}&excludedatanodes={down}")
            except OSError, RemoteError:  # there is no other
                raise broken from None
            connection = stack.enter_context(_request(method, location, size))
        yield connection


def _data_node(method: str, url: str) -> str:
    with _request(method, url) as connection:
        location = _answer(connection).getheader("Location", "")
    if urlsplit(location).scheme != urlsplit(url).scheme:
        raise ProtocolError(f"{urlsplit(url).netloc} did not pass the request on to a DataNode")
    return location


@contextlib.contextmanager
def _request(method: str, url: str, size: int = 0) -> Iterator[http.client.HTTPConnection]:
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    try:
        with contextlib.closing(kind(parts.netloc, timeout=_TIMEOUT_SECONDS)) as connection:
            headers = {"Content-Length": str(size), "Content-Type": "application/octet-stream"}
            connection.request(method, f"{parts.path}?{parts.query}", headers=headers)
            yield connection
    except ssl.SSLCertVerificationError as error:
        raise AuthenticationError(
            f"could not verify the certificate of {parts.netloc}",
            why=error.verify_message,
            fix="set SSL_CERT_FILE to a file with the cluster's certificate authority",
        ) from None
    except (OSError, http.client.HTTPException) as error:
        raise TransferBroken(
            f"could not reach WebHDFS at {parts.netloc}",
            why=str(error),
            fix="check that the web ports of the NameNode and the DataNodes are open to this host",
        ) from None


def _answer(connection: http.client.HTTPConnection) -> http.client.HTTPResponse:
    response = connection.getresponse()
    if response.status < 400:
        return response
    what = "WebHDFS refused the request"
    try:
        with response:
            error = json.load(response)["RemoteException"]
        raise refusal(what, error["javaClassName"], error["message"] or "")
    except KeyError, TypeError, ValueError:
        raise RemoteError(what, why=f"{response.status} {response.reason}") from None
