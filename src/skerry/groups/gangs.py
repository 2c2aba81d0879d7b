"""Gangs for `torch.distributed`, which is set up by variables. PyTorch is not imported here."""

import asyncio
import os
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from skerry.groups.member import Member
from skerry.groups.restarts import LOSSES, Restarts
from skerry.model.resources import whole_number
from skerry.wire.addresses import interface_with

if TYPE_CHECKING:
    from skerry.driver import Driver


# PyTorch may report a death before the cluster does, and then it looks like the task's own error.
_GRACE_SECONDS = 5.0


async def run_gang[T](
    driver: "Driver",
    function: Callable[..., T],
    /,
    *args: Any,
    workers: int,
    restarts: int = 3,
    **resources: Any,
) -> list[T]:
    """Call `function(*args)` in new workers, as `torchrun` would, and give the results by rank.

    If one is lost, all start again in new processes. `resources` are those of `driver.request`.
    """
    from skerry.groups.group import Group  # workers load this module too, and have no use for it

    whole_number(workers, "workers", least=1)
    budget = Restarts("the gang", restarts)
    # So that it inherits no earlier attempt's workers, in which PyTorch is already set up.
    env = {**(resources.pop("env", None) or {}), "SKERRY_ATTEMPT": str(driver.attempt)}
    while True:
        evaluators = await driver.request(workers, gang=True, env=env, **resources)
        try:
            evaluators.sort(key=lambda each: each.host)  # a host's ranks are adjacent
            places = [(each.host, each.address) for each in evaluators]
            group = Group(evaluators, "gang", grace=_GRACE_SECONDS)
            return await group.run(_enter, places, budget.count, function, args)
        except LOSSES as loss:
            budget.allow(loss)
        finally:
            await asyncio.gather(*(each.close() for each in evaluators))


def _enter[T](
    member: Member,
    places: list[tuple[str, str]],
    restarts: int,
    function: Callable[..., T],
    args: tuple[Any, ...],
) -> T:
    hosts = [host for host, _ in places]
    host, address = places[member.rank]
    variables = {
        "RANK": member.rank,
        "WORLD_SIZE": member.size,
        "LOCAL_RANK": member.rank - hosts.index(host),
        "LOCAL_WORLD_SIZE": hosts.count(host),
        "MASTER_ADDR": places[0][1],
        "MASTER_PORT": member.broadcast(None if member.rank else _free_port()),
        "TORCHELASTIC_RESTART_COUNT": restarts,
    }
    os.environ.update({name: str(value) for name, value in variables.items()})
    if interface := interface_with(address):  # Gloo would go by the host's name, often wrongly
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    return function(*args)


def _free_port() -> int:
    with socket.socket() as sock:
        sock.bind(("", 0))
        return int(sock.getsockname()[1])
