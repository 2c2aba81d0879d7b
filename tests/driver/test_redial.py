"""A supervisor that starts while drivers change over. Slurm's tests have the real thing."""

import socket
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from skerry.evaluator import supervisor
from skerry.wire.keys import make_keys
from skerry.wire.messages import Invitation


@pytest.mark.parametrize("heard_bytes", [1, 65536], ids=["reset", "closed"])
def test_it_calls_the_next_driver_and_ends_with_the_app(tmp_path, monkeypatch, heard_bytes):
    monkeypatch.setattr(supervisor, "_HANDOVER_PAUSE_SECONDS", 0)
    keys, file = make_keys(tls=True), tmp_path / "key"

    def invitation(server):
        server.settimeout(10)
        address = f"tls:127.0.0.1:{server.getsockname()[1]}"
        return Invitation((address,), "token", keys.evaluator, 1, renewed_in=bytes(file))

    with (
        socket.create_server(("127.0.0.1", 0)) as first,
        socket.create_server(("127.0.0.1", 0)) as second,
        ThreadPoolExecutor() as threads,
    ):
        file.write_bytes(msgspec.json.encode(invitation(second)))
        supervising = threads.submit(supervisor.supervise, "name", invitation(first))
        with first.accept()[0] as link:
            link.recv(heard_bytes)
        with second.accept()[0]:
            file.unlink()
        assert supervising.result(10) is None
