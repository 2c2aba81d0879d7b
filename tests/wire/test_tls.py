import contextlib
import socket
import ssl

import pytest

from skerry.wire.keys import make_group_identity
from skerry.wire.tls import Tls


@pytest.fixture
def pair():
    identity = make_group_identity()
    with contextlib.ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as listener:

        def pair():
            ends = socket.create_connection(listener.getsockname()), listener.accept()[0]
            for end in ends:
                end.setblocking(False)
            links = [Tls(identity, serving=end is ends[1]).wrap(end) for end in ends]
            while not links[0].secure() & links[1].secure():
                pass
            return [stack.enter_context(contextlib.closing(link)) for link in links]

        yield pair


@pytest.mark.parametrize("ours", [True, False], ids=["Skerry's", "another library's"])
def test_a_broken_pipe_does_not_break_the_threads_other_links(pair, ours):
    (doomed, dead), (healthy, _) = pair(), pair()
    doomed.send([b"unread"])
    dead.close()
    doomed.readable(10)
    with pytest.raises(ConnectionError):
        (type(doomed.socket) if ours else ssl.SSLSocket).send(doomed.socket, b"more")
    assert healthy.read() == []
