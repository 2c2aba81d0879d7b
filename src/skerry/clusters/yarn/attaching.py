"""Making this process the ApplicationMaster of a new application."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from typing import TYPE_CHECKING

import msgspec

from skerry import yarn
from skerry.clusters.yarn import tokens
from skerry.clusters.yarn.asking import brief
from skerry.clusters.yarn.launching import Launcher
from skerry.clusters.yarn.shipping import Shipment
from skerry.wire import frames
from skerry.wire.keys import make_keys
from skerry.wire.link import Link
from skerry.wire.messages import Invitation
from skerry.wire.transport import Listener, Transport

if TYPE_CHECKING:
    from skerry.clusters.yarn import Yarn

TYPE = "Skerry"
INVITATION_SECRET = "skerry.invitation"
_LENDER_MB = 128
_MAX_CALLERS = 64
_POLL_SECONDS = 0.02


@contextlib.asynccontextmanager
async def attached(
    cluster: Yarn, name: str, shipment: Shipment, tags: Sequence[str] = ()
) -> AsyncIterator[AsyncIterator[yarn.ApplicationMaster]]:
    """Gives a master for each attempt. On leaving, the application is killed unless finished."""
    session = cluster.session
    config, credentials = session.config, session.credentials
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(yarn.Client(config, credentials))
        lender = listener = None
        # Under Kerberos the ResourceManager gives an unmanaged master's token only to a proxy user.
        if config.uses_kerberos and not credentials.proxy_user:
            keys = make_keys(tls=True)
            listener = Listener(f"tls:{cluster.own_address()}", Transport(keys.driver))
            stack.callback(listener.close)
            invitation = Invitation((listener.address,), "", keys.evaluator, 0)
            given = yarn.TokenFile(
                await session.ask(tokens.for_submission(session)),
                {INVITATION_SECRET: msgspec.json.encode(invitation)},
            )
            lender = await session.ask(Launcher(session).launch(shipment, (__name__,), given))
        application = yarn.Application(
            name,
            lender,
            yarn.Resource(_LENDER_MB),
            cluster.queue,
            cluster.priority,
            TYPE,
            tags,
            max_attempts=2,  # losing the lender's node does not count, unless this is 1
            keep_containers=lender is not None,
        )
        new = await client.new_application()
        stack.push_async_callback(_end, client, new.id)
        await client.submit(application, new)

        async def masters() -> AsyncGenerator[yarn.ApplicationMaster]:
            while True:
                explaining = asyncio.ensure_future(_explain(client, new.id))
                try:
                    if listener:
                        link, lent = await _borrow(listener, client, new.id)
                        stack.callback(link.close)  # the lender lives for as long as this is open
                        master = yarn.ApplicationMaster(config, yarn.Credentials(tokens=lent))
                    else:
                        master = await client.unmanaged_master(new.id)
                finally:
                    explaining.cancel()
                yield await stack.enter_async_context(master)
                if not listener:
                    raise _ended(await client.wait(new.id))

        yield await stack.enter_async_context(contextlib.aclosing(masters()))


def _ended(report: yarn.ApplicationReport) -> yarn.HadoopError:
    return yarn.HadoopError(f"{report.id} is {report.state.name}", why=report.diagnostics.strip())


async def _end(client: yarn.Client, application: yarn.ApplicationId) -> None:
    with contextlib.suppress(yarn.HadoopError):
        if not (await client.report(application)).final_status:
            await client.kill(application, "its driver has left")


async def _explain(client: yarn.Client, application: yarn.ApplicationId) -> None:
    said, pause = "", 2
    with contextlib.suppress(yarn.HadoopError):
        while True:
            await asyncio.sleep(pause)
            if (reason := brief((await client.report(application)).diagnostics)) != said:
                said = reason
                logging.getLogger("skerry").warning(
                    "skerry: %s is waiting: %s", application, reason
                )


async def _borrow(
    listener: Listener, client: yarn.Client, application: yarn.ApplicationId
) -> tuple[Link, tuple[yarn.Token, ...]]:
    """Only the lender has a certificate that the listener takes."""
    links: list[Link] = []
    ending = asyncio.ensure_future(client.wait(application))
    try:
        while not (await asyncio.wait([ending], timeout=_POLL_SECONDS))[0]:
            links += itertools.islice(iter(listener.accept, None), _MAX_CALLERS)
            while len(links) > _MAX_CALLERS:
                links.pop(0).close()
            for link in list(links):
                try:
                    if link.secure() and (received := link.read()):
                        links.remove(link)
                        return link, yarn.TokenFile.from_bytes(bytes(received[0][4])).tokens
                except OSError:
                    links.remove(link)
                    link.close()
    finally:
        ending.cancel()
        for link in links:
            link.close()
    raise _ended(ending.result())


def main() -> None:
    """Be a managed master in name only: lend the token to the driver, and last as long as it."""
    given = yarn.container_tokens()
    invitation = msgspec.json.decode(given.secrets[INVITATION_SECRET], type=Invitation)
    link = Transport(invitation.identity).connect(invitation.addresses[0])
    link.socket.settimeout(None)
    link.secure()
    lent = yarn.TokenFile(given.tokens)
    link.send(frames.encode(frames.CONTROL, 0, 0, 0, lent.to_bytes()))
    with contextlib.suppress(OSError):
        link.read()
